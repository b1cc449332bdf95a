//! The views of `INFORMATION_SCHEMA` that DuckDB's catalog can answer.

use super::Resolver;
use crate::sql::translate::Result;
use crate::sql::translate::tree::Heading;
use crate::sql::translate::types::{Field, Type};
use crate::sql::{comma_list, literal};

/// Each view with the one that it is read from, the column that names the dataset, and its columns.
const VIEWS: [(&str, &str, &str, &str); 5] = [
    ("schemata", "schemata", "schema_name", "catalog_name schema_name"),
    ("tables", "tables", "table_schema", "table_catalog table_schema table_name table_type"),
    ("views", "views", "table_schema", "table_catalog table_schema table_name"),
    (
        "columns",
        "columns",
        "table_schema",
        "table_catalog table_schema table_name column_name ordinal_position is_nullable data_type",
    ),
    // Keys are passed over, so there are none.
    (
        "table_constraints",
        "table_constraints WHERE false",
        "table_schema",
        "constraint_name table_catalog table_schema table_name constraint_type",
    ),
];

impl Resolver<'_> {
    /// The query that stands for it, in brackets. `None` for a path that names no metadata.
    pub(super) fn metadata(&mut self, path: &[String]) -> Result<Option<(String, Heading)>> {
        let lower = Vec::from_iter(path.iter().map(|part| part.to_lowercase()));
        let (dataset, view) = match &lower[..] {
            [.., dataset, schema, view] if schema == "information_schema" => (Some(dataset), view),
            [schema, view] if schema == "information_schema" => (None, view),
            [.., view] if view == "__tables__" => return self.refuse("__TABLES__"),
            _ => return Ok(None),
        };
        let Some((_, own, schema, columns)) = VIEWS.into_iter().find(|(name, ..)| name == view) else {
            return self.refuse(format!("INFORMATION_SCHEMA.{}", view.to_uppercase()));
        };
        let mut fields = Vec::new();
        let mut items = Vec::new();
        for name in columns.split(' ') {
            let (data_type, sql) = match name {
                "ordinal_position" => (Type::Int64, "ordinal_position::BIGINT"),
                "data_type" => (Type::String, "googlesql('type_name', data_type)"),
                _ => (Type::String, name),
            };
            fields.push(Field { name: Some(name.to_owned()), data_type });
            items.push(format!("{sql} AS {name}"));
        }
        let condition = match dataset.filter(|dataset| !dataset.starts_with("region-") && view != "schemata") {
            Some(dataset) => format!("lower({schema}) = {}", literal(dataset)),
            None => format!("NOT starts_with({schema}, '_downriver')"),
        };
        let sql =
            format!("(SELECT {} FROM (SELECT * FROM information_schema.{own}) WHERE {condition})", comma_list(items));
        Ok(Some((sql, Heading { fields, ..Heading::default() })))
    }
}
