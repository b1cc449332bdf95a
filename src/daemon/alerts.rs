//! Posts failures, holds and recoveries to a webhook, once for each change of state.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Service;
use super::health::Problem;
use crate::secrets;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const MOST_LINES: usize = 20;

pub struct Alerts {
    url: String,
    agent: ureq::Agent,
    /// The state last posted for each subject. The ledger has it too, for after a restart.
    posted: Option<BTreeMap<String, String>>,
    failures: u32,
    not_before: Instant,
}

impl Alerts {
    pub fn new(url: &str) -> Self {
        // Whoever has the address can post to the channel.
        secrets::register(url);
        let agent = crate::http::agent(TIMEOUT);
        Self { url: url.to_owned(), agent, posted: None, failures: 0, not_before: Instant::now() }
    }

    /// The caller holds the turn.
    pub fn update(&mut self, service: &Service) {
        let project = service.workspace.last_store().map(|store| store.ledger().project.clone()).unwrap_or_default();
        let health = service.health.lock().clone();
        let posted = self.posted.get_or_insert_with(|| project.notified.clone());
        let failure = |subject: &str, text: Option<String>| {
            text.map(|text| (subject.to_owned(), Problem { is_hold: false, text }))
        };
        let refusal = project.refused.as_ref().map(|refused| {
            let (commit, first) =
                (&refused.commit, refused.errors.first().map(ToString::to_string).unwrap_or_default());
            format!("{} by {} was refused: {first}", commit.short_id(), commit.author)
        });
        let has_looked = health.problems.is_some();
        let mut problems = health.problems.unwrap_or_default();
        problems.extend(
            [
                failure("the branch", refusal),
                failure("the remote", health.remote_error),
                failure("the reconcile", health.error),
            ]
            .into_iter()
            .flatten(),
        );

        let stale = health.stale_sources.iter().map(|(name, since)| (name, crate::wording::staleness(*since)));
        problems.extend(stale.filter_map(|(name, text)| failure(&format!("the source {name}"), Some(text))));

        let state = |problem: &Problem| if problem.is_hold { "is held" } else { "failed" }.to_owned();
        let mut current: BTreeMap<String, String> = if has_looked { BTreeMap::new() } else { posted.clone() };
        current.extend(problems.iter().map(|(subject, problem)| (subject.clone(), state(problem))));
        let changed = problems.iter().filter(|(subject, problem)| posted.get(*subject) != Some(&state(problem)));
        let mut lines: Vec<String> =
            changed.map(|(subject, problem)| format!("{subject} {}: {}", state(problem), problem.text)).collect();
        lines.extend(
            posted
                .keys()
                .filter(|subject| !current.contains_key(*subject))
                .map(|subject| format!("{subject} recovered")),
        );
        if lines.is_empty() || Instant::now() < self.not_before {
            return;
        }
        let source = project.branch.as_ref().map(ToString::to_string).or(project.folder).unwrap_or_default();
        if let Err(error) = self.post(&format!("downriver ({source})"), lines) {
            self.not_before = Instant::now() + RETRY_AFTER * (1 << self.failures.min(7));
            self.failures += 1;
            return tracing::warn!("the notification was not delivered, and will be sent again: {error:#}");
        }
        (self.posted, self.failures) = (Some(current.clone()), 0);
        if let Err(error) =
            service.workspace.record(&service.control.shutdown, None, |project| project.notified = current)
        {
            tracing::debug!("the notification was not recorded: {error:#}");
        }
    }

    fn post(&self, heading: &str, mut lines: Vec<String>) -> Result<()> {
        let more = lines.split_off(lines.len().min(MOST_LINES)).len();
        lines.extend((more > 0).then(|| format!("and {more} more")));
        // These three would let an error's text mention a channel or forge a link in Slack.
        let text = secrets::redact(&format!("{heading}\n{}", lines.join("\n")))
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let response = self
            .agent
            .post(&self.url)
            .content_type("application/json")
            .send(serde_json::json!({ "text": text }).to_string())?;
        anyhow::ensure!(response.status().is_success(), "it answers {}", response.status());
        Ok(())
    }
}
