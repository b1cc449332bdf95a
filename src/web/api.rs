//! The JSON API. `docs/web.md` describes it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lineage::{Focus, Lineage};
use super::{Site, node};
use crate::cancel::{Cancel, Stop};
use crate::daemon::{self, Service, partitions, pause, plans, reading, runs};
use crate::digest::Digest;
use crate::error::{Error, Result, refuse};
use crate::graph::Selection;
use crate::reconcile::{Refresh, Request};
use crate::secrets::redact;
use crate::sql::TableId;

const MOST_ITEMS: usize = 1000;
const LOOK_INTERVAL: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// A paused daemon makes no run of an edit, so nothing tells of one.
const LONGEST_WAIT_WHILE_PAUSED: Duration = Duration::from_secs(1);

pub struct Failure(pub StatusCode, pub String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::OutdatedPlan(_) => StatusCode::CONFLICT,
            Error::Locked(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ if error.is_users_mistake() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, format!("{error}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": redact(&self.1)}))).into_response()
    }
}

type Answer = Result<Json<Value>, Failure>;
type Shared = State<Arc<Site>>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/api/status", get(status))
        .route("/api/graph", get(graph))
        .route("/api/nodes/{id}", get(detail))
        .route("/api/nodes/{id}/rows", get(rows))
        .route("/api/nodes/{id}/partitions", get(list_partitions))
        .route("/api/runs", get(history).post(run))
        .route("/api/plan", post(plan))
        .route("/api/pause", post(pause))
        .route("/api/resume", post(resume))
        .route("/api/stop", post(stop))
        .route("/api/{*rest}", get(async || Failure(StatusCode::NOT_FOUND, "the API has no such path".to_owned())))
        .layer(axum::middleware::map_response(error_as_json))
}

/// Axum words its own refusals, such as that of a bad parameter, as plain text.
async fn error_as_json(response: Response) -> Response {
    let status = response.status();
    let is_json = response.headers().get("content-type").is_some_and(|kind| kind == "application/json");
    if is_json {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
    Failure(status, String::from_utf8_lossy(&text).into_owned()).into_response()
}

struct StopsWhenDropped(Cancel);

impl Drop for StopsWhenDropped {
    fn drop(&mut self) {
        self.0.stop(Stop::Requested);
    }
}

/// Does the work on a thread of its own. The `Cancel` stops when the caller goes away.
async fn answer<T: Serialize>(
    site: Shared,
    work: impl FnOnce(&Service, &Cancel) -> Result<T> + Send + 'static,
) -> Answer {
    let (guard, (sender, result)) = (StopsWhenDropped(Cancel::default()), tokio::sync::oneshot::channel());
    let cancel = guard.0.clone();
    let thread = crate::runtime::big_thread().spawn(move || {
        drop(sender.send(work(&site.service, &cancel).map(|value| json!(value))));
    });
    thread.map_err(Error::from)?;
    Ok(Json(result.await.map_err(|_| Error::other("downriver hit an internal error"))??))
}

/// Changes when the answer to `/api/status` does.
fn version(service: &Service) -> String {
    let workspace = service.workspace();
    let activity = workspace.scheduler.activity();
    let progress = activity.progress.map(|progress| (progress.running, progress.finished.len()));
    let surroundings = (std::process::id(), pause::is_paused(service), workspace.warehouse().blocked_by());
    let health = service.health();
    Digest::of_json(&(surroundings, health.changes, progress, activity.queued)).to_string()
}

#[derive(Deserialize)]
struct After {
    after: Option<String>,
}

async fn status(site: Shared, Query(After { after }): Query<After>) -> Answer {
    let started = Instant::now();
    let longest = if pause::is_paused(&site.service) { LONGEST_WAIT_WHILE_PAUSED } else { LONGEST_WAIT };
    while after == Some(version(&site.service)) && started.elapsed() < longest {
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
    answer(site, |service, _| {
        let version = version(service);
        let mut status = json!(daemon::status::of(service)?);
        status["version"] = json!(version);
        status["graph"] = json!(Lineage::of(service)?.digest());
        status["last_run"] = json!(service.health().last_report);
        Ok(status)
    })
    .await
}

async fn graph(site: Shared, Query(focus): Query<Focus>) -> Answer {
    answer(site, move |service, _| Ok(Lineage::of(service)?.drawn(&focus))).await
}

async fn detail(site: Shared, Path(id): Path<TableId>) -> Answer {
    answer(site, move |service, _| node::detail(service, &id)).await
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

impl Page {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(50).min(MOST_ITEMS)
    }
}

async fn rows(site: Shared, Path(id): Path<TableId>, Query(page): Query<Page>) -> Answer {
    answer(site, move |service, cancel| {
        let Some(built) = service.store()?.node(&id).built.clone().filter(|built| !built.is_absent) else {
            refuse!("`{}` has no table", id.short());
        };
        reading::preview(service, &built.definition.table, page.limit(), cancel)
    })
    .await
}

async fn list_partitions(
    site: Shared,
    Path(id): Path<TableId>,
    Query(page): Query<Page>,
    Query(filter): Query<partitions::Filter>,
) -> Answer {
    answer(site, move |service, _| {
        let record = service.store()?.node(&id);
        let none = partitions::Filter::default();
        let all = partitions::listed(&record);
        let admitted = |filter: partitions::Filter| all.iter().filter(move |(_, partition)| filter.admits(partition));
        let shown = admitted(filter).skip(page.offset).take(page.limit());
        Ok(json!({
            "all": all.len(),
            "errored": admitted(partitions::Filter { errored: true, ..none }).count(),
            "pending": admitted(partitions::Filter { pending: true, ..none }).count(),
            "missing": admitted(partitions::Filter { missing: true, ..none }).count(),
            "matching": admitted(filter).count(),
            "partitions": Vec::from_iter(shown.map(|(key, partition)| partitions::to_json(key, partition))),
        }))
    })
    .await
}

async fn history(site: Shared, Query(page): Query<Page>) -> Answer {
    answer(site, move |service, cancel| reading::history(service, page.limit(), cancel)).await
}

/// The options of `refresh`. With none, it is `run`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wish {
    actions: Vec<String>,
    tags: Vec<String>,
    all: bool,
    include_deps: bool,
    include_dependents: bool,
    full_refresh: bool,
    keep_history: bool,
    partitions: BTreeSet<String>,
    errored_partitions: bool,
    /// The id of the plan that the user has seen.
    confirm: Option<String>,
}

fn parse<Body: DeserializeOwned>(body: &[u8]) -> Result<Body> {
    serde_json::from_slice(body).map_err(|error| Error::Refused(format!("the request is not valid: {error}")))
}

fn request(body: &[u8]) -> Result<Request> {
    let mut wish: Wish = parse(body)?;
    let confirmed = wish.confirm.take();
    if wish == Wish::default() {
        return Ok(Request { confirmed, ..Request::default() });
    }
    let selection = Selection {
        names: wish.actions,
        tags: wish.tags,
        include_dependencies: wish.include_deps,
        include_dependents: wish.include_dependents,
    };
    if selection.is_everything() != wish.all && !wish.errored_partitions {
        refuse!("choose actions or tags, or else all");
    }
    if wish.full_refresh && (!wish.partitions.is_empty() || wish.errored_partitions || wish.keep_history) {
        refuse!("a full refresh replaces everything, so it takes no partitions and keeps no history");
    }
    let Wish { full_refresh: full, keep_history, partitions, errored_partitions, .. } = wish;
    Ok(Request {
        confirmed,
        ..Request::refreshing(selection, Refresh { full, keep_history, partitions, errored_partitions })
    })
}

async fn plan(site: Shared, body: Bytes) -> Answer {
    answer(site, move |service, cancel| plans::of_request(service, &request(&body)?, cancel)).await
}

/// It goes on when the caller goes away, as when a page is loaded again. `/api/stop` ends it.
async fn run(site: Shared, body: Bytes) -> Answer {
    answer(site, move |service, _| runs::on_request(service, &request(&body)?, &Cancel::default(), &|_| {})).await
}

async fn pause(site: Shared) -> Answer {
    answer(site, |service, cancel| pause::pause(service, pause::Wait::Briefly, cancel)).await
}

async fn resume(site: Shared) -> Answer {
    answer(site, pause::resume).await
}

/// With no model, all work.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Stopping {
    model: Option<String>,
}

async fn stop(site: Shared, body: Bytes) -> Answer {
    answer(site, move |service, cancel| {
        let Stopping { model } = if body.is_empty() { Stopping::default() } else { parse(&body)? };
        daemon::stop::stop(service, model.as_deref(), cancel)
    })
    .await
}
