//! `dev` and `watch`: starts the daemon and its web page.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::context::{self, Context};
use super::{arguments, output};
use crate::daemon::status::Status;
use crate::daemon::{self, Call, Role, Service, signals, socket};
use crate::{refuse, web};

const SHORTEST_TOKEN: usize = 16;

pub fn serve(context: &Context, arguments: &arguments::Daemon, poll: Duration, serves_http: bool) -> Result<u8> {
    context.require_project()?;
    let lock = loop {
        if let Some(lock) = context.home.try_lock()? {
            break lock;
        }
        // A single command will soon let go. Another daemon will not.
        let status = socket::ask(&context.home, &Call::Status)
            .and_then(|answer| serde_json::from_value::<Status>(answer.ok()?).ok());
        if let Some(process) = status.and_then(|status| status.daemon) {
            refuse!("a daemon is already running on {}, as process {process}", context.home.database.display());
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    let (mut service, json) = (context.service(Role::Daemon), context.json);
    service.listeners.push(Box::new(move |report| output::tell(report, json)));
    let service = Arc::new(service);
    signals::handle(&service, || if serves_http { start_http(&service, arguments) } else { Ok(()) })?;
    let followed = context
        .remote
        .as_ref()
        .map_or_else(|| context.project.display().to_string(), |remote| remote.branch.to_string());
    // An error comes again, and is reported, with the first reconcile.
    let _ = service.locate(false);
    match context.remote.is_some() && service.workspace.target().is_none() {
        true => tracing::info!("following {followed}"),
        false => tracing::info!("following {followed}; the warehouse is {}", service.place()),
    }
    let notify_url = context::secret("DOWNRIVER_NOTIFY_URL")?
        .filter(|_| arguments.notify_url.is_none())
        .or(arguments.notify_url.clone());
    daemon::run(&service, lock, &daemon::Settings { poll, notify_url, force: arguments.force.force })?;
    Ok(0)
}

fn start_http(service: &Arc<Service>, arguments: &arguments::Daemon) -> Result<()> {
    let (file, given) = (service.home.state.join("token"), context::secret("DOWNRIVER_TOKEN")?);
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
    let (webhook_secret, hosts) = (context::secret("DOWNRIVER_WEBHOOK_SECRET")?, arguments.allow_host.clone());
    web::serve(listener, web::Site { service: service.clone(), webhook_secret, token, hosts })
}
