//! The BigQuery that tests run on: the emulator or, with `DOWNRIVER_TEST_KEY` set to a service
//! account's key file, that account's own project.

use std::sync::LazyLock;

use google_cloud_auth::credentials::{CacheableResource, service_account};
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use super::services::EMULATOR;

pub struct Api {
    url: String,
    pub project: String,
    key: Option<Value>,
}

pub static API: LazyLock<Api> = LazyLock::new(|| match std::env::var_os("DOWNRIVER_TEST_KEY") {
    None => Api { url: EMULATOR.url.clone(), project: "tests".to_owned(), key: None },
    Some(file) => {
        let key: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let project = key["project_id"].as_str().unwrap().to_owned();
        Api { url: "https://bigquery.googleapis.com".to_owned(), project, key: Some(key) }
    }
});

impl Api {
    pub fn is_emulator(&self) -> bool {
        self.key.is_none()
    }

    fn authorization(&self) -> HeaderMap {
        let Some(key) = self.key.clone() else { return HeaderMap::new() };
        let headers = async { service_account::Builder::new(key).build().unwrap().headers(Default::default()).await };
        match tokio::runtime::Runtime::new().unwrap().block_on(headers).unwrap() {
            CacheableResource::New { data, .. } => data,
            CacheableResource::NotModified => unreachable!("no earlier token was given"),
        }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, Value) {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        *request.headers_mut().unwrap() = self.authorization();
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response =
            downriver::http::agent(10 * crate::support::PATIENCE).run(request.body(body).unwrap()).unwrap();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_vec().unwrap();
        (response.status().as_u16(), serde_json::from_slice(&text).unwrap_or(json!({})))
    }

    /// `path` is within the project.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let path = format!("/bigquery/v2/projects/{}/{path}", self.project);
        self.send(method, &path, &[("content-type", "application/json")], body.as_bytes())
    }

    /// The rows of the last statement, or the error.
    pub fn query(&self, dataset: &str, sql: &str) -> Result<Vec<Vec<Value>>, String> {
        let default = json!({"projectId": self.project, "datasetId": dataset});
        let request = json!({"query": sql, "useLegacySql": false, "defaultDataset": default, "timeoutMs": 200_000, "maxResults": 100_000});
        let (_, answer) = self.call("POST", "queries", &request);
        if answer["jobComplete"] != true || answer["errors"].is_array() {
            return Err(answer.to_string());
        }
        let cells = |row: &Value| row["f"].as_array().unwrap().iter().map(|cell| cell["v"].clone()).collect();
        Ok(answer["rows"].as_array().into_iter().flatten().map(cells).collect())
    }

    pub fn load_parquet(&self, dataset: &str, table: &str, content: &[u8]) {
        let destination = json!({"projectId": self.project, "datasetId": dataset, "tableId": table});
        let load = json!({"destinationTable": destination, "sourceFormat": "PARQUET", "writeDisposition": "WRITE_TRUNCATE", "parquetOptions": {"enableListInference": true}});
        let job = json!({"configuration": {"load": load}});
        let start = format!(
            "--part\r\ncontent-type: application/json\r\n\r\n{job}\r\n--part\r\ncontent-type: application/octet-stream\r\n\r\n"
        );
        let path = format!("/upload/bigquery/v2/projects/{}/jobs?uploadType=multipart", self.project);
        let body = [start.as_bytes(), content, b"\r\n--part--"].concat();
        let (_, mut job) = self.send("POST", &path, &[("content-type", "multipart/related; boundary=part")], &body);
        let id = job["jobReference"]["jobId"].as_str().unwrap_or_else(|| panic!("{job}")).to_owned();
        crate::support::eventually("the load ends", || {
            job = self.call("GET", &format!("jobs/{id}"), &Value::Null).1;
            job["status"]["state"] == "DONE"
        });
        assert!(job["status"]["errorResult"].is_null(), "{job}");
        // Until then, the emulator gives the present as a loaded table's time.
        self.call("PATCH", &format!("datasets/{dataset}/tables/{table}"), &json!({"description": "loaded"}));
    }
}
