//! Arguments in, text and an exit status out.

mod arguments;
mod compile;
mod context;
mod control;
mod history;
mod init;
mod logs;
mod output;
mod partitions;
mod plan;
mod plan_text;
mod progress;
mod query;
mod repair;
mod report;
mod run;
mod sample;
mod serve;
mod status;
mod test;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::compile::settings::{Engine, Settings};
use crate::daemon::pause::Wait;
use crate::error::{Error, Result};
use crate::graph::{DEV, PROD};
use crate::reconcile::maintenance::{Maintenance, Prune};
use crate::reconcile::{Report, Request, Trigger};
use arguments::{Arguments, Command, Git};
use context::Context;
use serve::Mode;

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    logs::start(arguments.global.log_format, matches!(arguments.command, Command::Dev { .. } | Command::Watch { .. }));
    let makes_report = match &arguments.command {
        Command::Refresh(refresh) => !refresh.dry_run,
        command => matches!(command, Command::Run { .. } | Command::Adopt { .. }),
    };
    let prints_report = makes_report && arguments.global.json;
    let worker = crate::runtime::big_thread().spawn(|| execute(arguments));
    let result = worker.map_err(Error::from).and_then(|worker| worker.join().unwrap_or(Ok(101)));
    progress::end();
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::error!("{error}");
        if prints_report {
            output::print_json(&Report::of_failure(Trigger::Run, &error));
        }
        if error.is_users_mistake() { 2 } else { 1 }
    }))
}

fn execute(Arguments { command, global }: Arguments) -> Result<u8> {
    let no_git = Git::default();
    let git = match &command {
        Command::Run { git, .. } | Command::Watch { git, .. } | Command::Adopt { git, .. } => git,
        _ => &no_git,
    };
    let context = &Context::new(&global, if matches!(command, Command::Dev { .. }) { DEV } else { PROD }, git)?;
    match command {
        Command::Run { select, confirm, force, .. } => run::run(
            context,
            Request { selection: select.into(), confirmed: confirm.id, force: force.force, ..Request::default() },
        ),
        Command::Adopt { force, .. } => {
            run::run(context, Request { force: force.force, adopt: true, ..Request::default() })
        }
        Command::Refresh(arguments) => run::refresh(context, arguments),
        Command::Dev { select, daemon } => serve::serve(context, &daemon, Mode::Dev(select.into())),
        Command::Watch { daemon, poll, .. } => serve::serve(context, &daemon, Mode::Watch { poll }),
        Command::Plan(arguments) => plan::plan(context, arguments),
        Command::Status => status::status(context),
        Command::History { limit } => history::history(context, limit),
        Command::Partitions(arguments) => partitions::partitions(context, arguments),
        Command::Query { sql, limit, csv, dialect } => query::query(context, sql, dialect, limit, csv),
        Command::Verify(select) => verify::verify(context, select.into()),
        Command::Sample(arguments) => sample::sample(context, &arguments),
        Command::Test(arguments) => test::test(context, &arguments),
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
        Command::Pause { wait } => control::pause(context, if wait { Wait::UntilIdle } else { Wait::Briefly }),
        Command::Resume => control::resume(context),
        Command::Stop { positional, named } => control::stop(context, positional.or(named)),
        Command::Restore { model, force } => {
            run::maintain(context, Maintenance::Restore { model: model.name() }, force.force)
        }
        Command::Prune { models, missing, dry_run, force } => {
            run::maintain(context, Maintenance::Prune(Prune { models, missing, dry_run }), force.force)
        }
    }
}
