//! A model's partitions, as `partitions` and the web page list them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::ledger::{NodeRecord, Partition};
use crate::wording::{duration, time};

/// With none set, every partition.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub errored: bool,
    pub pending: bool,
    pub missing: bool,
}

impl Filter {
    pub fn admits(self, partition: &Partition) -> bool {
        !(self.errored || self.pending || self.missing)
            || self.errored && partition.error.is_some()
            || self.pending && partition.executed_on.is_none()
            || self.missing && partition.is_missing
    }
}

/// By key, in the order of their data.
pub fn listed(record: &NodeRecord) -> Vec<(&String, &Partition)> {
    // While a rebuild is unfinished, its partitions are the ones that need attention.
    let unfinished = record.staging.iter().flat_map(|staging| record.partitions_of(staging.generation));
    let unfinished = unfinished.filter(|(_, partition)| !partition.is_loaded);
    let mut all = Vec::from_iter(record.partitions().iter().chain(unfinished).collect::<BTreeMap<_, _>>());
    all.sort_by_cached_key(|(_, partition)| serde_json::to_string(&partition.data).ok());
    all
}

pub fn to_json(key: &str, partition: &Partition) -> Value {
    json!({
        "key": key,
        "data": partition.data,
        "executed_on": partition.executed_on.map(time),
        "elapsed": partition.executed_on.map(|_| duration(partition.elapsed_millis)),
        "elapsed_ms": partition.elapsed_millis,
        "error": partition.error,
        "missing": partition.is_missing,
        "watermark": partition.watermark,
    })
}
