//! Tables as the API shows them: their metadata and their descriptions.

use google_cloud_bigquery_v2::model::table_field_schema::PolicyTagList;
use google_cloud_bigquery_v2::model::{Clustering, ListFormatTable, Table, TableFieldSchema};
use google_cloud_gax::options::RequestOptionsBuilder;
use serde_json::{Value, json};

use super::client::{Client, backing_off, has_reason, send, unless};
use super::values::{self, quoted};
use crate::cancel::Cancel;
use crate::error::{Context, Result};
use crate::graph::{Layout, Partitioned};
use crate::sql::{Column, Dataset, TableName};
use crate::warehouse::Object;

const MILLIS_PER_DAY: f64 = 86_400_000.0;

/// Fills in the table that a request is about.
macro_rules! about {
    ($request:expr, $table:expr) => {
        $request.set_project_id($table.dataset().project).set_dataset_id(&$table.schema).set_table_id(&$table.name)
    };
}

pub fn reference(table: &TableName) -> Value {
    json!({"projectId": table.project, "datasetId": table.schema, "tableId": table.name})
}

pub fn object(kind: &str) -> Object {
    if kind.ends_with("VIEW") { Object::View } else { Object::Table }
}

pub fn columns(table: &Table) -> Vec<Column> {
    table.schema.as_ref().map(values::columns).unwrap_or_default()
}

pub fn fields(table: &Table) -> &[TableFieldSchema] {
    table.schema.as_ref().map_or(&[], |schema| &schema.fields)
}

pub fn has_policy_tags(fields: &[TableFieldSchema]) -> bool {
    fields.iter().any(|field| {
        field.policy_tags.iter().any(|tags| !tags.names.is_empty())
            || !field.data_policies.is_empty()
            || has_policy_tags(&field.fields)
    })
}

/// The customer's key, without the version that BigQuery may add to its name.
pub fn encryption_key(table: &Table) -> Option<&str> {
    table.encryption_configuration.as_ref()?.kms_key_name.as_deref()?.split("/cryptoKeyVersions/").next()
}

/// What a copy of `source` over `table` is not promised to bring with it.
pub fn take_settings(table: &mut Table, source: &Table) {
    table.description.clone_from(&source.description);
    table.labels.clone_from(&source.labels);
    table.expiration_time = source.expiration_time;
    table.require_partition_filter =
        source.require_partition_filter.or(table.require_partition_filter.and(Some(false)));
}

pub fn partitioned(table: &Table) -> Option<Partitioned> {
    let by_time = table.time_partitioning.as_ref().map(|by| Partitioned {
        column: by.field.as_deref().unwrap_or("_partitiontime").to_lowercase(),
        unit: by.r#type.clone(),
    });
    by_time.or_else(|| {
        let by = table.range_partitioning.as_ref()?;
        let range = by.range.as_ref()?;
        Some(Partitioned {
            column: by.field.to_lowercase(),
            unit: format!("{},{},{}", range.start, range.end, range.interval),
        })
    })
}

pub fn clustering(table: &Table) -> Vec<String> {
    table.clustering.iter().flat_map(|by| &by.fields).map(|name| name.to_lowercase()).collect()
}

/// A condition that every row meets, for a table that refuses a query with no partition filter.
pub fn any_partition(table: &Table) -> Option<String> {
    if table.require_partition_filter != Some(true) {
        return None;
    }
    let by = partitioned(table)?;
    let column = quoted(&by.column);
    let least = if by.is_by_time() { "'0001-01-02'" } else { "-9223372036854775808" };
    Some(format!("({column} IS NULL OR {column} >= {least} OR {column} < {least})"))
}

/// Gives `table` what `layout` says, and takes away what only `earlier` said.
pub fn describe(table: &mut Table, earlier: &Layout, layout: &Layout) {
    fn changed<T: Clone>(own: Option<T>, earlier: &Option<T>, now: &Option<T>) -> Option<T> {
        if now.is_some() || earlier.is_some() { now.clone() } else { own }
    }
    fn describe_fields(fields: &mut [TableFieldSchema], parent: &str, earlier: &Layout, layout: &Layout) {
        for field in fields {
            let path = format!("{parent}{}", field.name.to_lowercase());
            let [then, now] = [earlier, layout].map(|layout| layout.columns.get(&path).cloned().unwrap_or_default());
            field.description = changed(field.description.take(), &then.description, &now.description);
            // A tag is never taken away: that would open the column to more readers.
            if !now.policy_tags.is_empty() {
                field.policy_tags = Some(PolicyTagList::new().set_names(now.policy_tags));
            }
            describe_fields(&mut field.fields, &format!("{path}."), earlier, layout);
        }
    }
    table.description = changed(table.description.take(), &earlier.description, &layout.description);
    table.labels.retain(|name, _| !earlier.labels.contains_key(name));
    table.labels.extend(layout.labels.clone());
    if table.materialized_view.is_none() {
        table.schema.iter_mut().for_each(|schema| describe_fields(&mut schema.fields, "", earlier, layout));
    }
    if table.r#type != "TABLE" {
        return;
    }
    let [then, now] = [earlier, layout].map(|layout| {
        let clustering =
            (!layout.cluster_by.is_empty()).then(|| Clustering::new().set_fields(layout.cluster_by.clone()));
        let expiry = layout.partition_expiration_days.map(|days| (days * MILLIS_PER_DAY) as i64);
        (clustering, expiry, layout.require_partition_filter.then_some(true))
    });
    table.clustering = changed(table.clustering.take(), &then.0, &now.0);
    table.time_partitioning.iter_mut().for_each(|by| by.expiration_ms = changed(by.expiration_ms, &then.1, &now.1));
    table.require_partition_filter = now.2.or(then.2.and(Some(false))).or(table.require_partition_filter);
}

/// Gives `table` what has been set on the one whose place it will take.
pub fn inherit(table: &mut Table, predecessor: &Table) {
    fn inherit_fields(fields: &mut [TableFieldSchema], earlier: &[TableFieldSchema]) {
        for field in fields {
            if let Some(old) = earlier.iter().find(|old| old.name.eq_ignore_ascii_case(&field.name)) {
                field.description = old.description.clone().or(field.description.take());
                field.policy_tags = old.policy_tags.clone();
                field.data_policies = old.data_policies.clone();
                inherit_fields(&mut field.fields, &old.fields);
            }
        }
    }
    table.schema.iter_mut().for_each(|schema| inherit_fields(&mut schema.fields, fields(predecessor)));
    table.description = table.description.take().or(predecessor.description.clone());
    table.labels.extend(predecessor.labels.clone());
    if let Some((own, old)) = table.time_partitioning.as_mut().zip(predecessor.time_partitioning.as_ref()) {
        own.expiration_ms = old.expiration_ms.or(own.expiration_ms);
    }
}

impl Client {
    pub fn table(&self, cancel: &Cancel, table: &TableName) -> Result<Option<Table>> {
        unless("notFound", send(cancel, || about!(self.tables.get_table(), table).send()))
    }

    /// Empty if there is no such dataset.
    pub fn list(&self, cancel: &Cancel, dataset: &Dataset) -> Result<Vec<(TableName, ListFormatTable)>> {
        let mut tables = Vec::new();
        let mut token = String::new();
        loop {
            let request = || {
                let request = self.tables.list_tables().set_project_id(&dataset.project).set_dataset_id(&dataset.name);
                request.set_max_results(1000_u32).set_page_token(&token).send()
            };
            let page = match send(cancel, request) {
                Err(error) if token.is_empty() && has_reason(&error, "notFound") => return Ok(tables),
                page => page?,
            };
            let name = |listed: &ListFormatTable| Some(dataset.table(&listed.table_reference.as_ref()?.table_id));
            tables.extend(page.tables.into_iter().filter_map(|listed| Some((name(&listed)?, listed))));
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(tables);
            }
        }
    }

    pub fn ensure_dataset(&self, cancel: &Cancel, dataset: &Dataset) -> Result<()> {
        // Someone who may not create datasets can still work in one that exists.
        let get = || self.datasets.get_dataset().set_project_id(&dataset.project).set_dataset_id(&dataset.name).send();
        if unless("notFound", send(cancel, get))?.is_some() {
            return Ok(());
        }
        let wanted = json!({"datasetReference": {"projectId": dataset.project, "datasetId": dataset.name}, "location": self.location});
        let wanted: google_cloud_bigquery_v2::model::Dataset = serde_json::from_value(wanted)?;
        let insert =
            || self.datasets.insert_dataset().set_project_id(&dataset.project).set_dataset(wanted.clone()).send();
        unless("duplicate", send(cancel, insert)).map(drop)
    }

    /// `None` if the name is taken.
    pub fn create(&self, cancel: &Cancel, name: &TableName, mut table: Table) -> Result<Option<Table>> {
        table.table_reference = Some(serde_json::from_value(reference(name))?);
        let request = || self.tables.insert_table().set_project_id(name.dataset().project).set_dataset_id(&name.schema);
        unless("duplicate", send(cancel, || request().set_table(table.clone()).send()))
    }

    pub fn delete(&self, cancel: &Cancel, table: &TableName) -> Result<()> {
        unless("notFound", send(cancel, || about!(self.tables.delete_table(), table).send())).map(drop)
    }

    /// Stores `table`, unless it has changed since it was read.
    pub fn replace_metadata(&self, cancel: &Cancel, name: &TableName, table: &Table) -> Result<Table> {
        let etag: ureq::http::HeaderValue = table.etag.parse()?;
        let mut fields = json!(table);
        // An older twin of the table's own setting, which would overrule it.
        if let Some(Value::Object(partitioning)) = fields.get_mut("timePartitioning") {
            partitioning.remove("requirePartitionFilter");
        }
        let mut table: Table = serde_json::from_value(fields)?;
        // BigQuery refuses a materialized view that comes with a schema.
        table.schema.take_if(|_| table.materialized_view.is_some());
        let request =
            || about!(self.tables.update_table(), name).with_custom_header(ureq::http::header::IF_MATCH, etag.clone());
        send(cancel, || request().set_table(table.clone()).send())
    }

    /// Changes a table's metadata, and gives it as it then is.
    pub fn amend(&self, cancel: &Cancel, name: &TableName, change: impl Fn(&mut Table)) -> Result<Table> {
        backing_off(
            cancel,
            |error| has_reason(error, "conditionNotMet"),
            || {
                let found = self.table(cancel, name)?.with_context(|| format!("{name} is gone"))?;
                let mut wanted = found.clone();
                change(&mut wanted);
                if wanted == found { Ok(found) } else { self.replace_metadata(cancel, name, &wanted) }
            },
        )
    }
}
