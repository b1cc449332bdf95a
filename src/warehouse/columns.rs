//! Pairs the columns of new rows with those of their table, as the node's policy allows.

use super::Fit;
use crate::fault::Fault;
use crate::graph::SchemaChange;
use crate::sql::Column;
use crate::wording::some_of;

pub struct Matching<'a> {
    /// For each column of the table, the one of the new rows that fills it.
    pub sources: Vec<Option<&'a Column>>,
    /// What the table gains and loses.
    pub added: Vec<&'a Column>,
    pub dropped: Vec<&'a Column>,
}

impl<'a> Matching<'a> {
    pub fn of(existing: &'a [Column], found: &'a [Column], fit: Fit) -> Result<Self, Fault> {
        let (Fit::ByName(policy) | Fit::ByNameOrPosition(policy)) = fit else {
            return Err(Fault::in_data("the rows have other columns than the table".to_owned()));
        };
        let in_found = |column: &Column| found.iter().find(|other| other.is_named(&column.name));
        let mut sources: Vec<Option<&Column>> = existing.iter().map(in_found).collect();
        let is_out_of_place =
            sources.iter().zip(found).any(|(source, at_place)| source.is_some_and(|source| source != at_place));
        if matches!(fit, Fit::ByNameOrPosition(_)) && existing.len() == found.len() && !is_out_of_place {
            sources = found.iter().map(Some).collect();
        }
        let added: Vec<&Column> = found.iter().filter(|column| !sources.contains(&Some(column))).collect();
        let lacking: Vec<&Column> =
            existing.iter().zip(&sources).filter(|(_, source)| source.is_none()).map(|(column, _)| column).collect();
        let is_refused = match policy {
            SchemaChange::Fail | SchemaChange::Refuse => !added.is_empty() || !lacking.is_empty(),
            SchemaChange::Extend => !lacking.is_empty(),
            _ => false,
        };
        if is_refused {
            let list = |verb: &str, columns: &[&Column]| {
                (!columns.is_empty()).then(|| format!("{verb} {}", some_of(columns.iter().map(|column| &column.name))))
            };
            let differences: Vec<String> =
                [list("add", &added), list("lack", &lacking)].into_iter().flatten().collect();
            let message = format!(
                "the new rows have other columns than the table: they {}{}",
                differences.join(" and "),
                if policy == SchemaChange::Fail {
                    "; to allow it, set `output.on_schema_change: append_new_columns`"
                } else {
                    ""
                }
            );
            return Err(Fault::in_data(message));
        }
        Ok(Self {
            sources,
            added: if policy == SchemaChange::Ignore { Vec::new() } else { added },
            dropped: if policy == SchemaChange::Synchronize { lacking } else { Vec::new() },
        })
    }
}
