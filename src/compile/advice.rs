//! Warnings about what compiles, and is unlikely to do what its author means.

use super::settings::{self, Settings};
use super::yaml::File;
use crate::graph::{Graph, Node, Profile, Start};
use crate::snapshot::{Snapshot, file_name};

pub fn add(graph: &mut Graph, settings: &Settings, snapshot: &Snapshot, profile: Profile) {
    let is_never_refreshed = |node: &Node| {
        let policy = &node.policy;
        node.kind().is_table()
            && policy.schedule.is_none()
            && policy.disabled.is_none()
            && policy.start != Start::Manual
    };
    for node in graph.nodes.values().filter(|node| profile.runs_schedules && is_never_refreshed(node)) {
        if let Some(source) = &node.hidden.unversioned {
            let warning = node.error(format!("`{}` reads {source}, whose changes a daemon cannot see", node.name()));
            graph
                .warnings
                .push(warning.hint("give the model a schedule; without one, only `run` and `refresh` read it again"));
        }
    }
    // What does not compile may be what reads the source.
    if !graph.errors.is_empty() || settings.sources.is_empty() {
        return;
    }
    let file = File::new(settings::FILE, &snapshot.text(settings::FILE).ok().flatten().cloned().unwrap_or_default());
    let names = names_read(graph);
    for pattern in settings.sources.keys() {
        if !names.iter().any(|name| settings::is_meant(pattern, name)) {
            let line = file.text.lines().position(|line| line.contains(pattern.as_str())).map_or(1, |index| index + 1);
            graph.warnings.push(
                file.error_at(
                    line,
                    format!("sources: `{pattern}` matches no table, path or URL that the project reads"),
                ),
            );
        }
    }
}

fn names_read(graph: &Graph) -> Vec<String> {
    let mut names = Vec::from_iter(graph.declared.iter().map(ToString::to_string));
    for node in graph.nodes.values() {
        // A declaration that stands for local files is a view.
        names.push(node.id.to_string());
        names.extend(node.definition.reads().map(ToString::to_string));
        names.extend(node.watched_files().flat_map(|path| [path.clone(), file_name(path).to_owned()]));
    }
    names
}
