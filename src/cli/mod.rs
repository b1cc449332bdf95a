//! Arguments in, text and an exit status out.

mod arguments;
mod compile;
mod context;
mod init;
mod logs;
mod look;
mod output;
mod plan;
mod repair;
mod sample;
mod serve;
mod test;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::compile::settings::{Engine, Settings};
use crate::daemon::{self, Call, Operated};
use crate::diagnostic::is_users_mistake;
use crate::reconcile::operate::{Operation, Prune};
use crate::reconcile::{Refresh, Report, Request, Trigger};
use crate::refuse;
use arguments::{Arguments, Command, Git};
use context::Context;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    logs::start(arguments.global.log_format, matches!(arguments.command, Command::Dev(_) | Command::Watch { .. }));
    let prints_report = arguments.global.json
        && matches!(arguments.command, Command::Run { .. } | Command::Refresh(_) | Command::Adopt { .. });
    let worker = daemon::big_thread().spawn(|| execute(arguments));
    let result = worker.map_err(anyhow::Error::from).and_then(|worker| worker.join().unwrap_or(Ok(101)));
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        if prints_report {
            output::print_json(&Report::of_failure(Trigger::Run, &error));
        }
        if is_users_mistake(&error) { 2 } else { 1 }
    }))
}

fn execute(Arguments { command, global }: Arguments) -> Result<u8> {
    let no_git = Git::default();
    let git = match &command {
        Command::Run { git, .. } | Command::Watch { git, .. } | Command::Adopt { git, .. } => git,
        _ => &no_git,
    };
    let context = &Context::new(&global, if matches!(command, Command::Dev(_)) { "dev" } else { "prod" }, git)?;
    match command {
        Command::Run { force, .. } => reconcile(context, Request { force: force.force, ..Request::default() }),
        Command::Adopt { force, .. } => {
            reconcile(context, Request { force: force.force, adopt: true, ..Request::default() })
        }
        Command::Refresh(arguments) => {
            let (force, all, refresh) = (arguments.force.force, arguments.all, Refresh::from(arguments));
            if refresh.full && refresh.selection.is_everything() && !all {
                refuse!("--full-refresh needs a selection: --model, --tags or --all");
            }
            reconcile(context, Request { trigger: Trigger::Refresh, refresh: Some(refresh), force, adopt: false })
        }
        Command::Dev(daemon) => serve::serve(context, &daemon, Duration::ZERO, true),
        Command::Watch { daemon, poll, .. } => serve::serve(context, &daemon, poll, daemon.listen.is_some()),
        Command::Plan(arguments) => plan::plan(context, &arguments),
        Command::Status => look::status(context),
        Command::History { limit } => look::history(context, limit),
        Command::Partitions(arguments) => look::partitions(context, arguments),
        Command::Query { sql, limit, csv } => look::query(context, sql, limit, csv),
        Command::Verify(select) => look::verify(context, select.into()),
        Command::Sample(arguments) => sample::sample(context, &arguments),
        Command::Test => test::test(context),
        Command::Compile => compile::compile(context),
        Command::Init { folder, template } => init::init(
            &folder.unwrap_or(global.project),
            template,
            global.engine.unwrap_or(Engine::DuckDb),
            context.json,
        ),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "downriver", &mut script);
            output::print(String::from_utf8(script)?);
            Ok(0)
        }
        Command::Schema => {
            output::print(format!("{:#}", Settings::schema()));
            Ok(0)
        }
        Command::Repair => repair::repair(context),
        Command::Pause => set_paused(context, true),
        Command::Resume => set_paused(context, false),
        Command::Restore { model, force } => operate(context, Operation::Restore { model: model.name() }, force.force),
        Command::Prune { models, missing, dry_run, force } => {
            operate(context, Operation::Prune(Prune { models, missing, dry_run }), force.force)
        }
    }
}

fn reconcile(context: &Context, request: Request) -> Result<u8> {
    let report: Report = context.call(Call::Reconcile(request, Box::new(context.caller())))?;
    output::tell(&report, context.json);
    if report.ok
        && report.nodes.is_empty()
        && report.untouched == 0
        && !(context.options.is_dev() && report.bytes_billed.is_some())
    {
        tracing::warn!("{} has no models; `downriver init` starts a project", context.project.display());
    }
    Ok(report.exit_status())
}

fn operate(context: &Context, operation: Operation, force: bool) -> Result<u8> {
    let operated: Operated = context.call(Call::Operate { operation, force })?;
    if context.json {
        output::print_json(&operated);
    } else if operated.done.is_empty() {
        output::print("nothing to prune");
    } else {
        operated.done.iter().for_each(output::print);
    }
    Ok(operated.report.inspect(|report| output::tell(report, false)).map_or(0, |report| report.exit_status()))
}

fn set_paused(context: &Context, paused: bool) -> Result<u8> {
    context.call::<()>(Call::SetPaused(paused))?;
    match context.json {
        true => output::print_json(&serde_json::json!({ "paused": paused })),
        false => {
            output::print(if paused { "paused; `downriver resume` starts automatic work again" } else { "resumed" })
        }
    }
    Ok(0)
}
