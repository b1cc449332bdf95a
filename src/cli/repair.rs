//! `repair`: recovers a damaged warehouse, and says what came of it.

use serde_json::json;

use super::context::Context;
use super::output::{print, print_json, table};
use crate::cancel::Cancel;
use crate::error::{Result, refuse};
use crate::warehouse::duckdb::repair::{self, RecoveredTable, Repair};
use crate::wording::count;

pub fn repair(context: &Context) -> Result<u8> {
    let home = &context.setting.home;
    if !home.database.exists() {
        refuse!("there is no warehouse file at {}", home.database.display());
    }
    let Some(_lock) = home.try_lock()? else {
        refuse!("another downriver is working on this warehouse\n  hint: stop it first");
    };
    let repair = repair::repair(&home.database, &home.state, &Cancel::default())?;
    if context.json {
        let mut value = json!(repair);
        value["ok"] = json!(repair.is_whole());
        print_json(&value);
    } else {
        print(account(&repair));
    }
    Ok(u8::from(!repair.is_whole()))
}

fn account(repair: &Repair) -> String {
    let Some(original) = &repair.original else { return "nothing to repair: every table can be read".to_owned() };
    let outcome = |found: &RecoveredTable| match found {
        RecoveredTable { is_rebuilt: true, .. } => "left out, to be built again".to_owned(),
        RecoveredTable { rows, rows_lost: 0, .. } => format!("recovered {}", count(*rows, "row")),
        RecoveredTable { rows, rows_lost, .. } => {
            format!("recovered {}, and lost up to {rows_lost}", count(*rows, "row"))
        }
    };
    let mut lines =
        vec![table(&["TABLE", "OUTCOME"], repair.tables.iter().map(|found| [found.name.clone(), outcome(found)]))];
    if repair.commits_recovered + repair.commits_lost > 0 {
        let recovered = count(repair.commits_recovered, "commit");
        lines.push(format!("recovered {recovered} of the write-ahead log, and lost the last {}", repair.commits_lost));
    }
    if repair.unproved_blocks > 0 {
        lines.push(format!(
            "{} of the catalog had a wrong checksum, and had to be taken as found. A kill during a checkpoint does \
             that and harms nothing; after any other cause, a recovered table may hold a wrong value",
            count(repair.unproved_blocks, "block")
        ));
    }
    if repair.tables.iter().any(|found| found.rows_lost > 0) {
        lines.push(
            "partitions that replace their own rows are loaded again by the next run; for other lost rows that \
             their sources still have: downriver refresh --model MODEL --partition FROM..TO"
                .to_owned(),
        );
    }
    lines.push(format!(
        "the damaged file is kept as {}; `downriver run` brings the new one up to date",
        original.display()
    ));
    lines.join("\n")
}
