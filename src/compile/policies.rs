//! Applies what `downriver.yaml` says of particular nodes: schedules, change modes, `auto` and `manual`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::settings::{self, Settings};
use super::yaml::File;
use crate::diagnostic::Diagnostic;
use crate::graph::{self, Graph, Node, Policy, Profile, Schedule, Selection, Start};
use crate::snapshot::Snapshot;
use crate::sql::TableId;

/// Call on a linked graph.
pub fn apply(graph: &mut Graph, settings: &Settings, snapshot: &Snapshot, profile: Profile) {
    let file = File::new(settings::FILE, &snapshot.text(settings::FILE).ok().flatten().cloned().unwrap_or_default());
    let mut change = |key: &str, selection: Selection, edit: &dyn Fn(&mut Node) -> Result<(), String>| {
        let ids: BTreeSet<TableId> = match selection.resolve(graph) {
            Ok(ids) => ids,
            // What does not compile has its own error, and may be what the name means.
            Err(_) if !graph.errors.is_empty() && graph.errors.iter().all(|error| error.file != settings::FILE) => {
                BTreeSet::new()
            }
            Err(error) => return graph.errors.push(file.error(key, format!("{key}: {error}"))),
        };
        for (_, node) in graph.nodes.iter_mut().filter(|(id, _)| ids.contains(*id)) {
            graph.errors.extend(edit(Arc::make_mut(node)).err().map(|message| file.error(key, message)));
        }
    };
    let mut errors: Vec<Diagnostic> = Vec::new();
    for entry in &settings.schedules {
        let zone = graph::parse_zone(entry.time_zone.as_deref().unwrap_or("UTC"));
        let Ok(schedule) = zone
            .and_then(|zone| Schedule::cron(&entry.cron, zone))
            .map_err(|message| errors.push(file.error("schedules.cron", message)))
        else {
            continue;
        };
        let selection = Selection {
            names: entry.actions.0.clone(),
            tags: entry.tags.0.clone(),
            include_dependencies: entry.include_deps,
            include_dependents: entry.include_dependents,
        };
        change(
            "schedules",
            selection,
            &of_policy(|policy| {
                policy.start = Start::Scheduled;
                if profile.runs_schedules || entry.run_in_dev {
                    policy.schedule =
                        Some(policy.schedule.take().map_or_else(|| schedule.clone(), |own| own.or(schedule.clone())));
                }
            }),
        );
    }
    let named = |name: &String| match name.strip_prefix("tag:") {
        Some(tag) => Selection { tags: vec![tag.to_owned()], ..Selection::default() },
        None => Selection { names: vec![name.clone()], ..Selection::default() },
    };
    settings
        .auto
        .0
        .iter()
        .for_each(|name| change("auto", named(name), &of_policy(|policy| policy.start = Start::Automatic)));
    settings.manual.0.iter().for_each(|name| {
        change("manual", named(name), &of_policy(|policy| (policy.start, policy.schedule) = (Start::Manual, None)))
    });
    settings
        .change_mode
        .iter()
        .for_each(|(name, mode)| change("change_mode", named(name), &of_policy(|policy| policy.change_mode = *mode)));
    settings.reach.iter().for_each(|(name, reach)| change("reach", named(name), &|node| node.claim_reach(reach.0)));
    graph.errors.extend(errors);
    // An operation that cannot leave its own environment's warehouse needs no permission.
    for node in graph.nodes.values_mut() {
        if profile.is_confined && node.changes_data() && node.policy.start == Start::Unnamed {
            Arc::make_mut(node).policy.start = Start::Automatic;
        }
    }
    // With a `manual:` that cannot be followed, running anything could run what it was meant to stop.
    graph.is_unusable |= graph.errors.iter().any(|error| error.file == settings::FILE);
}

fn of_policy(edit: impl Fn(&mut Policy)) -> impl Fn(&mut Node) -> Result<(), String> {
    move |node| {
        edit(&mut node.policy);
        Ok(())
    }
}
