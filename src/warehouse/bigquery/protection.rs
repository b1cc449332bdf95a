//! Who may read a table: its grants and its row policies. Policy tags are in its schema.

use google_cloud_bigquery_v2::model::Table;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{Client, has_reason, unless};
use super::tables::{any_partition, reference};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::sql::TableName;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Protection {
    grants: Vec<Value>,
    row_policies: Vec<RowPolicy>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RowPolicy {
    name: String,
    filter: Value,
    grantees: Vec<Value>,
}

impl Protection {
    pub fn filters_rows(&self) -> bool {
        !self.row_policies.is_empty()
    }
}

fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn path(table: &TableName) -> String {
    format!("projects/{}/datasets/{}/tables/{}", table.dataset().project, table.schema, escaped(&table.name))
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

impl Client {
    fn grants(&self, cancel: &Cancel, resource: &str) -> Result<Vec<Value>> {
        let options = json!({"options": {"requestedPolicyVersion": 1}});
        Ok(items(&self.request(cancel, &format!("{resource}:getIamPolicy"), Some(&options))?["bindings"]))
    }

    fn row_policies(&self, cancel: &Cancel, table: &TableName) -> Result<Vec<RowPolicy>> {
        let all = format!("{}/rowAccessPolicies", path(table));
        let mut policies = Vec::new();
        let mut token = String::new();
        loop {
            let page = self.request(cancel, &format!("{all}?pageToken={}", escaped(&token)), None)?;
            for policy in items(&page["rowAccessPolicies"]) {
                let name: String = serde_json::from_value(policy["rowAccessPolicyReference"]["policyId"].clone())?;
                // A listing may leave the grantees out.
                let mut grantees = items(&policy["grantees"]);
                if grantees.is_empty() {
                    let grants = self.grants(cancel, &format!("{all}/{name}"))?;
                    grantees.extend(grants.iter().flat_map(|grant| items(&grant["members"])));
                }
                policies.push(RowPolicy { name, filter: policy["filterPredicate"].clone(), grantees });
            }
            page["nextPageToken"].as_str().unwrap_or_default().clone_into(&mut token);
            if token.is_empty() {
                return Ok(policies);
            }
        }
    }

    fn filters_rows(&self, cancel: &Cancel, name: &TableName, table: &Table) -> Result<bool> {
        let query = format!("SELECT 1 FROM {name} WHERE {}", any_partition(table).unwrap_or_else(|| "TRUE".to_owned()));
        let found = self.statistics_of(cancel, &query)?.row_level_security_statistics;
        Ok(found.is_some_and(|found| found.row_level_security_applied))
    }

    pub fn protection(&self, cancel: &Cancel, name: &TableName, table: &Table) -> Result<Protection> {
        let listed = if table.r#type == "TABLE" { self.row_policies(cancel, name) } else { Ok(Vec::new()) };
        let row_policies = match listed {
            // Data Editor may not list them, which matters only if there are any.
            Err(error) if has_reason(&error, "accessDenied") && !self.filters_rows(cancel, name, table)? => Vec::new(),
            listed => listed?,
        };
        Ok(Protection { grants: self.grants(cancel, &path(name))?, row_policies })
    }

    /// Adds what `table` lacks of `protection`. Rows are filtered before anyone is let in.
    pub fn protect(&self, cancel: &Cancel, table: &TableName, protection: &Protection) -> Result<()> {
        for RowPolicy { name, filter, grantees } in &protection.row_policies {
            let mut policy =
                json!({"rowAccessPolicyReference": reference(table), "filterPredicate": filter, "grantees": grantees});
            policy["rowAccessPolicyReference"]["policyId"] = json!(name);
            unless("duplicate", self.request(cancel, &format!("{}/rowAccessPolicies", path(table)), Some(&policy)))?;
        }
        if protection.grants.is_empty() {
            return Ok(());
        }
        let present = self.grants(cancel, &path(table))?;
        let lacking: Vec<Value> = protection.grants.iter().filter(|grant| !present.contains(grant)).cloned().collect();
        if !lacking.is_empty() {
            let all = [present, lacking].concat();
            self.request(
                cancel,
                &format!("{}:setIamPolicy", path(table)),
                Some(&json!({"policy": {"bindings": all}})),
            )?;
        }
        Ok(())
    }
}
