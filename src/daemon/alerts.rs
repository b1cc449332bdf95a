//! Posts failures, holds and recoveries to a webhook, once for each change of state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::service::Service;
use super::status;
use crate::backoff::Backoff;
use crate::error::{Result, bail};
use crate::ledger::{Project, Trouble};
use crate::plan::state::State;
use crate::reconcile::history;
use crate::secrets;
use crate::wording::staleness;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(640) };
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The problems of one run go in one message, unless it takes longer than this.
const LONGEST_GATHERING: Duration = Duration::from_secs(5);
const MOST_LINES: usize = 20;

/// What is wrong now, by subject.
#[derive(Default)]
struct Findings {
    troubles: BTreeMap<String, (Trouble, String)>,
    /// The subjects that have yet to be tried, and so have neither failed nor recovered. `None` is all others.
    undecided: Option<BTreeSet<String>>,
}

/// Returns at a shutdown.
pub fn keep_posting(service: &Service, url: &str) {
    let workspace = &service.workspace;
    let mut seen = 0;
    let mut failures = 0;
    let mut posted = None;
    while workspace.shutdown.sleep(if failures > 0 { RETRY.after(failures) } else { CHECK_INTERVAL }).is_ok() {
        if service.health().changes == seen && failures == 0 {
            continue;
        }
        workspace.scheduler.wait_until_idle(LONGEST_GATHERING);
        if workspace.shutdown.check().is_err() {
            return;
        }
        seen = service.health().changes;
        match update(service, url, &mut posted) {
            Ok(()) => failures = 0,
            Err(error) => {
                failures += 1;
                tracing::warn!("the notification was not delivered, and will be sent again: {error}");
            }
        }
    }
}

/// `posted` is what the webhook was last told. The ledger has it too, for after a restart.
fn update(service: &Service, url: &str, posted: &mut Option<BTreeMap<String, Trouble>>) -> Result<()> {
    let workspace = &service.workspace;
    let project = workspace.last_store().map(|store| store.ledger().project.clone()).unwrap_or_default();
    let before = posted.as_ref().unwrap_or(&project.notified);
    let findings = findings(service, &project);

    let mut now = before.clone();
    now.retain(|subject, _| findings.undecided.as_ref().is_none_or(|undecided| undecided.contains(subject)));
    let mut lines = Vec::new();
    for (subject, (trouble, text)) in findings.troubles {
        if before.get(&subject) != Some(&trouble) {
            lines.push(format!("{subject} {trouble}: {text}"));
        }
        now.insert(subject, trouble);
    }
    lines.extend(
        before.keys().filter(|subject| !now.contains_key(*subject)).map(|subject| format!("{subject} recovered")),
    );
    if lines.is_empty() {
        return Ok(());
    }

    let source = project.branch.as_ref().map(ToString::to_string).or(project.folder).unwrap_or_default();
    post(url, &format!("downriver ({source})"), lines)?;
    *posted = Some(now.clone());
    let gate = workspace.gate(&workspace.shutdown)?;
    if let Err(error) = history::update_project(workspace, &gate, None, |project| project.notified = now) {
        tracing::debug!("the notification was not recorded: {error}");
    }
    Ok(())
}

fn findings(service: &Service, project: &Project) -> Findings {
    let health = service.health().clone();
    let mut findings = Findings::default();
    let mut failures = vec![("the remote".to_owned(), health.remote_error), ("the reconcile".to_owned(), health.error)];
    if let Some(refused) = &project.refused {
        let commit = &refused.commit;
        let error = refused.errors.first().map(ToString::to_string).unwrap_or_default();
        failures.push((
            "the branch".to_owned(),
            Some(format!("{} by {} was refused: {error}", commit.short_id(), commit.author)),
        ));
    }
    failures.extend(
        health.stale_sources.iter().map(|(name, since)| (format!("the source {name}"), Some(staleness(*since)))),
    );
    if let Some(deployment) = &health.applied {
        let graph = &deployment.project.graph;
        let mut other_errors =
            graph.errors.iter().filter(|error| graph.broken.values().all(|own| own.file != error.file));
        failures.push(("the project".to_owned(), other_errors.next().map(ToString::to_string)));
        let undecided = findings.undecided.insert(BTreeSet::new());
        for node in status::of_applied_nodes(service) {
            let trouble = match node.state {
                State::Failed => Trouble::Failed,
                State::Held => Trouble::Held,
                State::Stopped => Trouble::Stopped,
                State::Stale | State::Pending | State::Building => {
                    undecided.insert(node.name);
                    continue;
                }
                State::Built | State::Pinned | State::Disabled | State::Orphan => continue,
            };
            findings.troubles.insert(node.name, (trouble, node.headline.unwrap_or_default()));
        }
    }
    findings
        .troubles
        .extend(failures.into_iter().filter_map(|(subject, text)| Some((subject, (Trouble::Failed, text?)))));
    findings
}

fn post(url: &str, heading: &str, mut lines: Vec<String>) -> Result<()> {
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more"));
    }
    let text = secrets::redact(&format!("{heading}\n{}", lines.join("\n")));
    // These three would let an error's text mention a channel or forge a link in Slack.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let request = crate::http::agent(TIMEOUT).post(url).content_type("application/json");
    // Slack sends a wrong address on to a page that answers 200.
    let request = request.config().max_redirects(0).build();
    let response = request.send(serde_json::json!({ "text": text }).to_string())?;
    if !response.status().is_success() {
        bail!("it answers {}", response.status());
    }
    Ok(())
}
