//! `dev` and `watch`: starts the daemon and its web page.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use super::context::{self, Context};
use super::report::Reporter;
use super::{arguments, progress};
use crate::daemon::status::Status;
use crate::daemon::{self, Call, Role, Service, signals};
use crate::error::{Result, refuse};
use crate::graph::Selection;
use crate::web;

const SHORTEST_TOKEN: usize = 16;

pub enum Mode {
    Dev(Selection),
    Watch { poll: Duration },
}

pub fn serve(context: &Context, arguments: &arguments::Daemon, mode: Mode) -> Result<u8> {
    context.require_project()?;
    let setting = &context.setting;
    let lock = take_lock(context)?;
    let service = Arc::new(Service::new(Role::Daemon, setting, Some(Box::new(Reporter::new(context.json)))));
    let serves_http = matches!(mode, Mode::Dev(_)) || arguments.listen.is_some();
    signals::handle(&service, || if serves_http { start_http(context, &service, arguments) } else { Ok(()) })?;
    progress::follow(&service);

    // An error comes again, and is reported, with the first run.
    let _ = daemon::locate(&service);
    match (&setting.remote, service.workspace().target()) {
        (Some(remote), None) => tracing::info!("following {}", remote.branch),
        (Some(remote), Some(_)) => tracing::info!("following {}; the warehouse is {}", remote.branch, service.place()),
        (None, _) => tracing::info!("following {}; the warehouse is {}", setting.folder.display(), service.place()),
    }
    let notify_url = arguments.notify_url.clone().or(context::secret("DOWNRIVER_NOTIFY_URL")?);
    let (selection, poll) = match mode {
        Mode::Dev(selection) => (selection, Duration::ZERO),
        Mode::Watch { poll } => (Selection::default(), poll),
    };
    daemon::keep_up_to_date(
        &service,
        lock,
        &daemon::Settings { poll, notify_url, selection, force: arguments.force.force },
    )?;
    Ok(0)
}

/// A single command will soon let go of it. Another daemon will not.
fn take_lock(context: &Context) -> Result<std::fs::File> {
    let home = &context.setting.home;
    loop {
        if let Some(lock) = home.try_lock()? {
            return Ok(lock);
        }
        if let Ok(Some(Status { daemon: Some(process), .. })) = context.ask(&Call::Status) {
            refuse!("a daemon is already running on {}, as process {process}", home.database.display());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn start_http(context: &Context, service: &Arc<Service>, arguments: &arguments::Daemon) -> Result<()> {
    let file = context.setting.home.state.join("token");
    let given = context::secret("DOWNRIVER_TOKEN")?;
    let place = given.as_ref().map_or_else(|| file.display().to_string(), |_| "DOWNRIVER_TOKEN".to_owned());
    let token = given.map_or_else(|| web::stored_token(&file), Ok)?;
    if token.len() < SHORTEST_TOKEN {
        refuse!("the token in {place} must have at least {SHORTEST_TOKEN} characters");
    }
    crate::secrets::register(&token);
    let listener = web::bind(arguments.listen)?;
    let mut address = listener.local_addr()?;
    // A log outlives a terminal and has other readers, so only a terminal is given the token.
    if std::io::stderr().is_terminal() {
        address.set_ip(if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() });
        eprintln!(
            "the page is at {}",
            url::Url::parse_with_params(&format!("http://{address}/"), [("token", &token)])?
        );
    } else {
        tracing::info!("listening on http://{address} (the page is at /?token=, with the token in {place})");
    }
    let webhook_secret = context::secret("DOWNRIVER_WEBHOOK_SECRET")?;
    let hosts = arguments.allow_host.clone();
    web::serve(listener, web::Site { service: service.clone(), webhook_secret, token, hosts })
}
