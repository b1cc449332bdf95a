//! Google's client, with our credentials and our retries.

use std::path::Path;
use std::time::Duration;

use google_cloud_auth::credentials::{self, CacheableResource, Credentials, anonymous, service_account};
use google_cloud_bigquery_v2::client::{DatasetService, JobService, TableService};
use google_cloud_gax::error::rpc::StatusDetails;
use google_cloud_gax::retry_policy::NeverRetry;
use serde::Deserialize;
use serde_json::Value;

use crate::backoff::Backoff;
use crate::cancel::Cancel;
use crate::compile::Connection;
use crate::error::{Context, Error, Result, bail};
use crate::fault::{Cause, Fault};
use crate::runtime::wait;
use crate::secrets::redact;

const ENDPOINT: &str = "https://bigquery.googleapis.com";
const DATAFORM_CREDENTIALS: &str = ".df-credentials.json";
const NO_CREDENTIALS: &str = "cannot sign in to Google; run `gcloud auth application-default login`, \
    or name a key file as `bigquery: {credentials: …}` in downriver.yaml";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(32) };
/// This many take about a minute.
const MOST_ATTEMPTS: u32 = 9;
const MOST_ATTEMPTS_TO_CONNECT: u32 = 5;

/// The least role that has a permission, by the start of its name.
const ROLES: [(&str, &str); 7] = [
    ("bigquery.jobs.create", "jobUser"),
    ("bigquery.datasets.create", "user"),
    ("bigquery.rowAccessPolicies.", "dataOwner"),
    ("bigquery.tables.setIamPolicy", "dataOwner"),
    ("bigquery.tables.get", "dataViewer"),
    ("bigquery.tables.list", "dataViewer"),
    ("bigquery.tables.", "dataEditor"),
];
/// Tables that are backed by Google Sheets need the second.
const SCOPES: [&str; 2] = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/drive"];

pub struct Client {
    pub jobs: JobService,
    pub tables: TableService,
    pub datasets: DatasetService,
    /// The one that runs jobs.
    pub project: String,
    pub location: String,
    endpoint: String,
    credentials: Credentials,
}

/// Why BigQuery refused a request or failed a job.
fn reason_of(error: &Error) -> Option<&str> {
    error.fault()?.code.as_deref()
}

pub fn has_reason(error: &Error, reason: &str) -> bool {
    reason_of(error) == Some(reason)
}

/// `None` where the request failed for `reason`.
pub fn unless<T>(reason: &str, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if has_reason(&error, reason) => Ok(None),
        other => other.map(Some),
    }
}

pub fn failure(reason: &str, message: &str) -> Error {
    let is_conflict = ["concurrent update", "Could not serialize access"].iter().any(|text| message.contains(text));
    let cause = match reason {
        "backendError" | "internalError" | "rateLimitExceeded" | "connectionError" => Cause::Passing,
        "jobBackendError" | "jobInternalError" | "jobRateLimitExceeded" => Cause::Passing,
        _ if is_conflict => Cause::Passing,
        "quotaExceeded" => Cause::Resources,
        "invalidQuery" | "notFound" | "accessDenied" => Cause::Query,
        _ => Cause::Data,
    };
    let lacking = ROLES.iter().find(|(permission, _)| reason == "accessDenied" && message.contains(permission));
    let hint = lacking.map(|(_, role)| format!("; the role roles/bigquery.{role} gives it")).unwrap_or_default();
    Fault { code: Some(reason.to_owned()), ..Fault::new(cause, redact(message) + &hint) }.into()
}

pub fn may_pass(error: &Error) -> bool {
    error.has_cause(Cause::Passing)
}

fn refusal(error: &google_cloud_gax::error::Error) -> Error {
    let given = error.status().into_iter().flat_map(|status| &status.details).find_map(|detail| match detail {
        StatusDetails::ErrorInfo(info) => Some(info.reason.as_str()),
        _ => None,
    });
    let reason = match error.http_status_code() {
        Some(409) => "duplicate",
        Some(412) => "conditionNotMet",
        Some(429) => "rateLimitExceeded",
        Some(500 | 502..) => given.filter(|reason| reason.starts_with("job")).unwrap_or("backendError"),
        Some(404) => "notFound",
        None if error.is_authentication() && !error.is_transient_and_before_rpc() => "authError",
        // A reply that was cut short does not decode.
        None if !error.is_binding() && !error.is_serialization() => "connectionError",
        _ => given.unwrap_or("invalid"),
    };
    failure(reason, &error.status().map_or_else(|| format!("BigQuery: {error}"), |status| status.message.clone()))
}

/// Runs `work` again after each error that `is_worth_repeating`, with growing pauses.
pub fn backing_off<T>(
    cancel: &Cancel,
    is_worth_repeating: impl Fn(&Error) -> bool,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    for attempt in 1.. {
        let limit = |error| if has_reason(error, "connectionError") { MOST_ATTEMPTS_TO_CONNECT } else { MOST_ATTEMPTS };
        match work() {
            Err(error) if is_worth_repeating(&error) && attempt < limit(&error) => {
                tracing::debug!("trying again: {error}")
            }
            other => return other,
        }
        cancel.sleep(BACKOFF.after(attempt).mul_f64(0.75 + fastrand::f64() / 2.0))?;
    }
    unreachable!("the attempts are limited")
}

/// Sends a request that does no harm if it arrives twice.
pub fn send<T, Sent>(cancel: &Cancel, request: impl Fn() -> Sent) -> Result<T>
where
    Sent: Future<Output = google_cloud_gax::Result<T>>,
{
    // Such a reason is a job's outcome, and asking again will not change it.
    let is_of_the_request =
        |error: &Error| may_pass(error) && reason_of(error).is_some_and(|reason| !reason.starts_with("job"));
    backing_off(cancel, is_of_the_request, || wait(cancel, request())?.map_err(|error| refusal(&error)))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataformCredentials {
    project_id: Option<String>,
    location: Option<String>,
    /// A service account's key, as JSON in a string.
    credentials: Option<String>,
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || Ok::<_, Error>(serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Client {
    /// `folder` is where relative paths start.
    pub fn connect(connection: &Connection, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let dataform = folder.join(DATAFORM_CREDENTIALS);
        let dataform: DataformCredentials = if dataform.exists() { read_json(&dataform)? } else { Default::default() };
        let key: Option<Value> = match (&connection.credentials, &dataform.credentials) {
            (Some(path), _) => Some(read_json(&folder.join(path))?),
            (None, key) => key.as_deref().map(serde_json::from_str).transpose().context(DATAFORM_CREDENTIALS)?,
        };
        let endpoint = connection.endpoint.as_deref().unwrap_or(ENDPOINT).trim_end_matches('/').to_owned();
        let mut client = wait(cancel, async {
            let credentials = match key {
                _ if endpoint.starts_with("http:") => anonymous::Builder::new().build(),
                Some(key) => service_account::Builder::new(key)
                    .with_access_specifier(service_account::AccessSpecifier::from_scopes(SCOPES))
                    .build()
                    .context("the service account's key is not valid")?,
                None => credentials::Builder::default().build().context(NO_CREDENTIALS)?,
            };
            // With no key, the client asks a metadata server for a minute, also where there is none.
            let token = tokio::time::timeout(TOKEN_TIMEOUT, credentials.headers(Default::default())).await;
            token.context(NO_CREDENTIALS)?.context(NO_CREDENTIALS)?;
            macro_rules! service {
                ($name:ident) => {
                    ($name::builder().with_endpoint(&endpoint).with_credentials(credentials.clone()))
                        .with_retry_policy(NeverRetry)
                        .with_attempt_timeout(REQUEST_TIMEOUT)
                        .build()
                        .await?
                };
            }
            Ok::<_, Error>(Self {
                jobs: service!(JobService),
                tables: service!(TableService),
                datasets: service!(DatasetService),
                project: connection.project.clone().or(dataform.project_id).unwrap_or(connection.home.project.clone()),
                location: connection.location.clone().or(dataform.location).unwrap_or_default(),
                endpoint: endpoint.clone(),
                credentials,
            })
        })??;
        if client.project.is_empty() {
            bail!("no Google Cloud project is named; set `bigquery: {{project: …}}` in downriver.yaml");
        }
        if client.location.is_empty() {
            let home = &connection.home;
            let get = || client.datasets.get_dataset().set_project_id(&home.project).set_dataset_id(&home.name).send();
            client.location =
                unless("notFound", send(cancel, get))?.map_or_else(|| "US".to_owned(), |found| found.location);
        }
        Ok(client)
    }

    /// For access control and table data, where Google's client lacks methods. A body makes it a POST.
    pub fn request(&self, cancel: &Cancel, path: &str, body: Option<&Value>) -> Result<Value> {
        let CacheableResource::New { data: headers, .. } = wait(cancel, self.credentials.headers(Default::default()))??
        else {
            bail!("the credentials gave no token");
        };
        backing_off(cancel, may_pass, || {
            let request = ureq::http::Request::builder().uri(format!("{}/bigquery/v2/{path}", self.endpoint));
            let request =
                request.method(if body.is_some() { "POST" } else { "GET" }).header("content-type", "application/json");
            let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            let request = request.body(body.map(Value::to_string).unwrap_or_default())?;
            let exchange = || {
                let mut response = crate::http::agent(REQUEST_TIMEOUT).run(request)?;
                Ok::<_, ureq::Error>((
                    response.status(),
                    response.body_mut().with_config().limit(u64::MAX).read_to_string()?,
                ))
            };
            let (status, text) = exchange().map_err(|error| failure("connectionError", &error.to_string()))?;
            let answer: Value = match serde_json::from_str(&text) {
                // To take this for an empty answer would drop a table's protection.
                Err(error) if status.is_success() => return Err(failure("connectionError", &error.to_string())),
                answer => answer.unwrap_or_default(),
            };
            let reason = answer["error"]["errors"][0]["reason"].as_str().unwrap_or("invalid");
            match status.is_success() {
                true => Ok(answer),
                false => Err(failure(
                    if status.is_server_error() { "backendError" } else { reason },
                    answer["error"]["message"].as_str().unwrap_or(status.as_str()),
                )),
            }
        })
    }
}
