//! Tests that drive the binary, one file for each behaviour.

mod backfill;
mod columns;
mod commands;
mod crash;
mod errors;
mod ga4;
mod git;
mod git_transports;
mod history;
mod incremental;
mod partitions;
mod random_graphs;
mod rebuilds;
mod rill_files;
mod schedules;
mod service;
mod slices;
mod support;
mod watching;
