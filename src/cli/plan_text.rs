//! A plan as a table for a terminal, or as Markdown for a pull request.

use bytesize::ByteSize;
use itertools::Itertools;

use super::output::{one_line, table};
use crate::plan::Scope;
use crate::plan::preview::{Planned, Verdict};
use crate::reconcile::preview::Plan;
use crate::wording::{count, duration};

pub fn text(plan: &Plan) -> String {
    let header = header(plan).map(str::to_uppercase);
    let mut lines = Vec::new();
    if !plan.nodes.is_empty() {
        lines.push(table(&header.each_ref().map(String::as_str), plan.nodes.iter().map(|node| row(plan, node))) + "\n");
    }
    lines.extend(remarks(plan));
    lines.push(summary(plan));
    if builds(plan).next().is_some() && plan.errors.is_empty() && !plan.id.is_empty() {
        lines.push(format!("to run just this, or else nothing, add: --confirm {}", plan.id));
    }
    lines.join("\n")
}

pub fn markdown(plan: &Plan) -> String {
    let mut lines = vec!["### downriver plan".to_owned(), String::new(), summary(plan), String::new()];
    if !plan.nodes.is_empty() {
        lines.extend([format!("| {} |", header(plan).join(" | ")), "|-|-|-|-|-|".to_owned()]);
        lines.extend(
            plan.nodes.iter().map(|node| format!("| {} |", row(plan, node).map(|cell| escape(&cell)).join(" | "))),
        );
        lines.push(String::new());
    }
    let errors = plan.errors.iter().map(|error| format!("error: {}:{}: {}", error.file, error.line, error.message));
    lines.extend(errors.chain(remarks(plan)).map(|remark| format!("- {}", escape(&remark))));
    lines.join("\n").trim_end().to_owned()
}

/// Names and errors come from the pull request, and must stay text on its page.
fn escape(text: &str) -> String {
    let is_inside_a_word = |index: usize| {
        text[..index].ends_with(char::is_alphanumeric) && text[index + 1..].starts_with(char::is_alphanumeric)
    };
    let escaped = text.char_indices().map(|(index, letter)| match letter {
        '_' if is_inside_a_word(index) => "_".to_owned(),
        '@' => "@\u{200B}".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    one_line(&escaped.collect::<String>())
}

fn builds(plan: &Plan) -> impl Iterator<Item = &Planned> {
    plan.nodes.iter().filter(|node| node.action == Verdict::Build)
}

fn is_priced(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| node.estimated_bytes.is_some())
}

fn header(plan: &Plan) -> [&'static str; 5] {
    ["Model", "Action", "Scope", if is_priced(plan) { "Estimate" } else { "Last whole build" }, "Why"]
}

fn price(bytes: u64, cost: f64) -> String {
    format!("{}, ${cost:.2}", ByteSize(bytes))
}

fn row(plan: &Plan, node: &Planned) -> [String; 5] {
    let cost = if is_priced(plan) { estimate(node) } else { last_whole_build(node) };
    [node.name.clone(), node.action.to_string(), scope(node), cost.unwrap_or_default(), node.reason.clone()]
}

fn scope(node: &Planned) -> String {
    let Some(scope) = node.scope else { return String::new() };
    if node.action != Verdict::Build {
        return format!("{scope}, under its earlier SQL");
    }
    let at_worst = node.may_be_full.then(|| "at worst full".to_owned());
    [scope.to_string()].iter().chain(&node.notes).chain(&at_worst).join(", ")
}

fn estimate(node: &Planned) -> Option<String> {
    let price = price(node.estimated_bytes?, node.estimated_cost?);
    Some(match (node.action, node.scope) {
        (Verdict::Hold, _) => format!("{price} to rebuild"),
        (_, Some(Scope::Slice)) => format!("up to {price}"),
        _ => price,
    })
}

fn last_whole_build(node: &Planned) -> Option<String> {
    Some(format!("{}, {}", duration(node.last_whole_millis?), count(node.rows?, "row")))
}

fn summary(plan: &Plan) -> String {
    let conditional = builds(plan).filter(|node| !node.if_changed.is_empty()).count();
    let counts = [
        (builds(plan).count() - conditional, "to build"),
        (conditional, "more if their inputs change"),
        (plan.nodes.iter().filter(|node| node.action == Verdict::Hold).count(), "held"),
        (plan.untouched, "unchanged"),
    ];
    let mut parts = counts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{number} {what}"))
        .collect_vec();
    if is_priced(plan) {
        let bytes = builds(plan).filter_map(|node| node.estimated_bytes).sum();
        let cost = builds(plan).filter_map(|node| node.estimated_cost).fold(0.0, |sum, cost| sum + cost);
        parts.push(format!("estimated at {}", price(bytes, cost)));
        let unpriced = builds(plan).filter(|node| node.estimated_bytes.is_none()).count();
        if unpriced > 0 {
            parts.push(format!("without {unpriced} that no dry run could price"));
        }
    }
    format!("{}{}", if plan.nodes.is_empty() { "Nothing to build. " } else { "" }, parts.join(", "))
        .trim_end()
        .to_owned()
}

fn remarks(plan: &Plan) -> impl Iterator<Item = String> {
    let held =
        plan.nodes.iter().filter(|node| node.action == Verdict::Hold).flat_map(|node| node.notes.iter().cloned());
    held.chain(
        plan.orphans.iter().map(|name| format!("{name} is no longer a model; its table stays until `downriver prune`")),
    )
}
