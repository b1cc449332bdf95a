//! `history`: the last runs, with what each built and why.

use super::context::Context;
use super::output::{one_line, print, print_json};
use super::report::{node_line, summary};
use crate::daemon::Call;
use crate::error::Result;
use crate::reconcile::Report;
use crate::wording::time;

pub fn history(context: &Context, limit: usize) -> Result<u8> {
    let reports: Vec<Report> = context.call(&Call::History { limit })?;
    if context.json {
        print_json(&reports);
        return Ok(0);
    }
    for report in &reports {
        let cause = report.request.clone().unwrap_or_else(|| report.trigger.to_string());
        print(format!("{}  {}  {}", time(report.started_at), one_line(&cause), summary(report)));
        for node in &report.nodes {
            print(format!("  {}", node_line(node)));
        }
        let of_nodes = report.nodes.iter().flat_map(|node| &node.error).filter(|error| !report.errors.contains(error));
        for error in report.errors.iter().chain(of_nodes) {
            print(format!("  {}:{}: {}", error.file, error.line, one_line(&error.message)));
        }
        if let Some(error) = &report.error {
            print(format!("  {}", one_line(error)));
        }
    }
    Ok(0)
}
