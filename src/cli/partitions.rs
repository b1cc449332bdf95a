//! `partitions`: a model's partitions, and how the last load of each went.

use itertools::Itertools;
use serde_json::json;

use super::arguments::Partitions;
use super::context::Context;
use super::output::{print, print_json, table};
use crate::daemon::{Call, partitions};
use crate::error::{Result, refuse};
use crate::ledger::{Ledger, NodeRecord, Partition};
use crate::warehouse::Stored;
use crate::wording::{did_you_mean, duration, time};

pub fn partitions(context: &Context, arguments: Partitions) -> Result<u8> {
    let Partitions { model, errored, pending, missing } = arguments;
    let ledger: Ledger = context.call::<Stored>(&Call::Stored)?.entries.into_iter().collect();
    let name = model.name();
    let mut shown = partitions::listed(find(context, &ledger, &name)?);
    if shown.is_empty() {
        refuse!("`{name}` has no partitions");
    }
    shown.retain(|(_, partition)| partitions::Filter { errored, pending, missing }.admits(partition));
    if context.json {
        print_json(&shown.iter().map(|(key, partition)| partitions::to_json(key, partition)).collect_vec());
    } else {
        let header = [&format!("KEY ({})", shown.len()), "DATA", "EXECUTED ON", "ELAPSED", "ERROR"];
        print(table(&header, shown.into_iter().map(|(key, partition)| row(key, partition))));
    }
    Ok(0)
}

fn find<'l>(context: &Context, ledger: &'l Ledger, name: &str) -> Result<&'l NodeRecord> {
    let mut known = Vec::new();
    for (id, record) in ledger.nodes() {
        let Some(built) = record.built.as_ref().or(record.staging.as_ref()) else { continue };
        if built.definition.name.eq_ignore_ascii_case(name) || id.as_str().eq_ignore_ascii_case(name) {
            return Ok(record);
        }
        known.push(built.definition.name.as_str());
    }
    let hint = did_you_mean(name, known).map(|hint| format!("; {hint}")).unwrap_or_default();
    refuse!("no model named `{name}` has been built in the {} warehouse{hint}", context.setting.options.environment);
}

fn row(key: &str, partition: &Partition) -> [String; 5] {
    [
        key.to_owned(),
        json!(partition.data).to_string(),
        partition.executed_on.map(time).unwrap_or_default(),
        if partition.executed_on.is_some() { duration(partition.elapsed_millis) } else { String::new() },
        if partition.is_missing { "missing".to_owned() } else { partition.error.clone().unwrap_or_default() },
    ]
}
