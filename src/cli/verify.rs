//! `verify`: says which tables differ from a build from scratch.

use itertools::Itertools;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{print, print_json, rows_table};
use crate::daemon::Call;
use crate::error::Result;
use crate::graph::Selection;
use crate::reconcile::verify::{Verdict, Verified};
use crate::warehouse::Rows;
use crate::wording::count;

pub fn verify(context: &Context, selection: Selection) -> Result<u8> {
    let results: Vec<Verified> = context.call(&Call::Verify(selection))?;
    let with = |verdict: Verdict| results.iter().filter(|result| result.verdict == verdict).count();
    let wrong = with(Verdict::Different) + with(Verdict::Failed);
    if context.json {
        print_json(&json!({"ok": wrong == 0, "nodes": results.iter().map(to_json).collect_vec()}));
        return Ok(u8::from(wrong > 0));
    }
    for result in results.iter().filter(|result| result.verdict != Verdict::Equal) {
        print(format!("{} {}: {}", result.verdict, result.name, result.detail));
        if let Some(sample) = &result.sample {
            print(format!("{}\n", rows_table(sample)));
        }
    }
    let equal = count(with(Verdict::Equal), "model");
    print(format!("{equal} equal to a build from scratch, {wrong} not, {} skipped", with(Verdict::Skipped)));
    Ok(u8::from(wrong > 0))
}

fn to_json(result: &Verified) -> Value {
    let mut value = json!(result);
    value["sample"] = json!(result.sample.as_ref().map(Rows::objects));
    value
}
