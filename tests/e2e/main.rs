//! Tests that drive the binary, one file for each behaviour.

mod backfill;
mod columns;
mod commands;
mod crash;
mod dataform_clock;
mod dataform_compile;
mod dataform_operations;
mod dataform_run;
mod errors;
mod ga4;
mod git;
mod git_transports;
mod history;
mod incremental;
mod ordered_operations;
mod partitions;
mod random_graphs;
mod rebuilds;
mod rill_files;
mod schedules;
mod service;
mod slices;
mod support;
mod watching;
