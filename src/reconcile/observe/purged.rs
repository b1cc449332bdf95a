//! Counts the rows of an accumulating table that the SQL which loaded them can no longer produce.

use super::observer::Observer;
use super::partitions;
use crate::error::Result;
use crate::graph::{Bindings, Node, Script, Strategy};
use crate::inputs::Pins;
use crate::inputs::reading::Reading;
use crate::ledger::Built;
use crate::plan::partitions::MOST_IN_ONE_STATEMENT;
use crate::plan::replaced::Replaced;
use crate::plan::{ancestry, history};
use crate::sql::references::with_queries;
use crate::sql::statement;
use crate::warehouse::{Access, Change, Write};

/// `None` if that SQL cannot be run now. With hooks, it needs to write, and takes that back.
pub fn count(
    observer: Observer<'_>,
    node: &Node,
    old: &Built,
    replaced: &Replaced,
    access: Access,
) -> Result<Option<u64>> {
    let Some(earlier) = observer.files.project().revive(node, &old.definition) else { return Ok(None) };
    // Each partition that is still listed has the rows that it would give again.
    let mirrors_partitions = earlier.loading.strategy == Strategy::OwnRows
        && !old.definition.branches
        && earlier.hidden.unversioned.is_none();
    // Ordered steps run again on a copy of the rows, and not from nothing.
    if mirrors_partitions || node.policy.reruns_on_its_rows || old.rows == 0 {
        return Ok(Some(0));
    }
    match run_earlier_sql(observer, &earlier, old, replaced, access) {
        Err(error) if !error.is_stop() => {
            tracing::debug!("{}: its earlier SQL does not run: {error}", node.name());
            Ok(None)
        }
        result => result,
    }
}

fn run_earlier_sql(
    observer: Observer<'_>,
    earlier: &Node,
    old: &Built,
    replaced: &Replaced,
    access: Access,
) -> Result<Option<u64>> {
    let ledger = observer.store.ledger().clone();
    let upstream = replaced.queries_above(old, &ledger);
    let mut session = observer.session_for(earlier)?;
    let listed = partitions::list(observer, earlier, Bindings::default(), Default::default(), Some(&mut *session))?;
    if listed.len() > MOST_IN_ONE_STATEMENT {
        return Ok(None);
    }
    let each_partition = match earlier.partitioning {
        Some(_) => listed.iter().map(|listed| Some(&listed.data)).collect(),
        None => vec![None],
    };
    let pins = Pins::default();
    let dialect = earlier.dialect();
    let reading = Reading::of(old).unwrap_or_default();
    let mut scripts: Vec<Script> = Vec::new();
    for partition in each_partition {
        let mut script = earlier.template.script(Bindings { partition, ..Bindings::default() })?;
        script.query = with_queries(&script.query, dialect, upstream.as_deref().unwrap_or_default())?;
        script.after.retain(|sql| !statement::publishes(sql, dialect));
        scripts.push(observer.read(earlier, &pins, |reader| reader.script(&script, &reading))?);
    }
    let queries = match scripts.as_slice() {
        _ if !scripts.iter().any(Script::has_hooks) => scripts.into_iter().map(|script| script.query).collect(),
        [script] if access == Access::Write && !writes_other_tables(earlier, script) => {
            let table = earlier.table().sibling("earlier", old.generation);
            let script = script.redirected(earlier, &table)?;
            session.write(&Write::new(&table, Change::Table(&script.query)).with_hooks(&script))?;
            vec![session.select_all(&table)?]
        }
        _ => return Ok(None),
    };
    if upstream.is_some() {
        let columns = history::identifying_columns(earlier, old, old.ancestry.as_ref());
        return session.lost_rows(&old.definition.table, &queries, &columns).map(Some);
    }
    // It ran on edited tables. In the columns that they left alone, a new row can pass for a purged one.
    let now = ancestry::of(&old.definition, &ledger, None);
    let columns = history::identifying_columns(earlier, old, Some(&now));
    let lost = session.lost_rows(&old.definition.table, &queries, &columns)?;
    Ok((lost > 0).then_some(lost))
}

fn writes_other_tables(node: &Node, script: &Script) -> bool {
    let mut effects = script.before.iter().chain(&script.after).flat_map(|sql| statement::effects(sql, node.dialect()));
    effects.any(|effect| effect.writes_other_than(&node.id))
}
