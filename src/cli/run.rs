//! The commands that write: `run`, `refresh`, `adopt`, `restore` and `prune`.

use super::arguments::RefreshArguments;
use super::context::Context;
use super::output::{print, print_json};
use super::plan;
use super::report::Reporter;
use crate::daemon::runs::Maintained;
use crate::daemon::{Call, Caller, Listener};
use crate::error::{Result, refuse};
use crate::graph::Selection;
use crate::reconcile::maintenance::Maintenance;
use crate::reconcile::{Refresh, Report, Request};

pub fn run(context: &Context, request: Request) -> Result<u8> {
    let is_of_everything = request.selection.is_everything();
    let report: Report = context.call(&Call::Run(request, Caller::of(&context.setting)))?;
    Reporter::new(context.json).run_ended(&report);
    // An environment that defers to production has no nodes until one is edited.
    let may_defer = context.setting.options.profile().defers_to_production && report.bytes_billed.is_some();
    if report.ok && report.nodes.is_empty() && report.untouched == 0 && is_of_everything && !may_defer {
        tracing::warn!("{} has no models; `downriver init` starts a project", context.setting.folder.display());
    }
    Ok(report.exit_status())
}

pub fn refresh(context: &Context, arguments: RefreshArguments) -> Result<u8> {
    let selection = Selection::from(arguments.select);
    if arguments.full_refresh && selection.is_everything() && !arguments.all {
        refuse!("--full-refresh needs a selection: --model, --tags or --all");
    }
    let refresh = Refresh {
        full: arguments.full_refresh,
        keep_history: arguments.keep_history,
        partitions: arguments.partition.into_iter().collect(),
        errored_partitions: arguments.errored_partitions,
    };
    let request = Request {
        force: arguments.force.force,
        confirmed: arguments.confirm.id,
        ..Request::refreshing(selection, refresh)
    };
    if arguments.dry_run { plan::dry_run(context, request) } else { run(context, request) }
}

pub fn maintain(context: &Context, maintenance: Maintenance, force: bool) -> Result<u8> {
    let maintained: Maintained = context.call(&Call::Maintain { maintenance, force })?;
    if context.json {
        print_json(&maintained);
    } else if maintained.done.is_empty() {
        print("nothing to prune");
    } else {
        maintained.done.iter().for_each(print);
    }
    let Some(report) = maintained.report else { return Ok(0) };
    Reporter::default().run_ended(&report);
    Ok(report.exit_status())
}
