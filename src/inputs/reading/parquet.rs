//! Asks the engine for the columns of Parquet files.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::AskEngine;
use super::seen::{Field, Seen};
use super::survey::{Layout, Survey};
use crate::error::Result;
use crate::sql::references::escape_glob;
use crate::sql::types::Type;
use crate::sql::{comma_list, literal};

/// The survey of each file, or `None` for one that the engine cannot read.
pub fn survey(locations: &[&Path], ask: AskEngine<'_>) -> Result<Vec<Option<Arc<Survey>>>> {
    match survey_together(locations, ask) {
        Ok(surveys) => Ok(surveys),
        Err(error) if error.is_stop() => Err(error),
        Err(_) if locations.len() == 1 => Ok(vec![None]),
        Err(_) => {
            let (first, second) = locations.split_at(locations.len() / 2);
            Ok([survey(first, ask)?, survey(second, ask)?].concat())
        }
    }
}

fn survey_together(locations: &[&Path], ask: AskEngine<'_>) -> Result<Vec<Option<Arc<Survey>>>> {
    let paths = Vec::from_iter(locations.iter().map(|location| location.to_string_lossy()));
    let list = comma_list(paths.iter().map(|path| literal(&escape_glob(path))));
    let kinds = ask(&format!(
        "WITH footers AS (
           SELECT parquet_file_metadata[1].file_name AS file,
             [[f.name, f.duckdb_type, f.converted_type, f.num_children::VARCHAR, f.repetition_type] FOR f IN parquet_schema[2:]] AS fields,
             list_sort(list_distinct([c.path_in_schema FOR c IN parquet_metadata IF c.num_values > coalesce(c.stats_null_count, 0)])) AS filled
           FROM parquet_full_metadata([{list}])
         )
         SELECT to_json(list(file))::VARCHAR, to_json(filled)::VARCHAR FROM footers GROUP BY fields, filled"
    ))?;
    let mut surveys = HashMap::new();
    for kind in kinds {
        let names = |place: usize| serde_json::from_str::<Vec<String>>(kind[place].as_deref().unwrap_or("[]"));
        let files = names(0)?;
        let survey = Arc::new(describe(&files[0], &names(1)?, ask)?);
        surveys.extend(files.into_iter().map(|file| (file, survey.clone())));
    }
    Ok(paths.iter().map(|path| surveys.get(&**path).cloned()).collect())
}

/// `filled` are the paths of the columns and fields that have a value.
fn describe(file: &str, filled: &[String], ask: AskEngine<'_>) -> Result<Survey> {
    let rows = format!("FROM read_parquet({}, hive_partitioning = false)", literal(&escape_glob(file)));
    let mut fields = Vec::new();
    let mut types = Vec::new();
    for (place, column) in ask(&format!("SELECT column_name, column_type FROM (DESCRIBE {rows})"))?.iter().enumerate() {
        let name = column[0].clone().unwrap_or_default();
        let data_type = column[1].clone().unwrap_or_default();
        let mut seen = Seen::of_type(&Type::parse(&data_type));
        // The engine renames a column whose name is taken, and that one is no longer found here.
        let may_be_filled = filled.iter().any(|path| path.starts_with(&name) || name.starts_with(&format!("{path}_")));
        if !may_be_filled {
            seen.declared = std::mem::take(&mut seen.scalars);
        }
        fields.push(Field::new(name, place, seen));
        types.push(data_type);
    }
    Ok(Survey { fields, layout: Layout::Parquet(types), doubt: None })
}
