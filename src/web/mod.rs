//! HTTP: the page and its API, health, metrics and the push webhook.

mod access;
mod api;
mod layout;
mod lineage;
mod metrics;
mod node;
mod page;
mod webhook;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};

use crate::daemon::Service;
use crate::error::{Context, Result};
pub use access::stored_token;

const USUAL_PORT: u16 = 9180;
/// GitHub's own limit on a webhook's body.
const LARGEST_WEBHOOK: usize = 25 << 20;

pub struct Site {
    pub service: Arc<Service>,
    pub webhook_secret: Option<String>,
    pub token: String,
    /// The names by which browsers may reach it, beside `localhost` and addresses.
    pub hosts: Vec<String>,
}

/// A bare port means loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut found| found.next())
            .ok_or_else(|| "give a port, or host:port".to_owned()),
    }
}

/// With no address, loopback at the usual port or any that is free.
pub fn bind(address: Option<SocketAddr>) -> Result<TcpListener> {
    let on_loopback = [USUAL_PORT, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let addresses = address.as_ref().map_or(&on_loopback[..], std::slice::from_ref);
    TcpListener::bind(addresses).with_context(|| format!("cannot listen on {}", addresses[0]))
}

/// Starts serving on the current runtime.
pub fn serve(listener: TcpListener, site: Site) -> Result<()> {
    listener.set_nonblocking(true)?;
    let site = Arc::new(site);
    let own_site = from_fn_with_state(site.clone(), access::require_own_site);
    let private =
        api::routes().route("/", get(page::page)).layer(from_fn_with_state(site.clone(), access::require_token));
    let open = Router::new().route("/healthz", get(health)).route("/metrics", get(metrics));
    // Off loopback these are meant for other machines, under whatever name those use.
    let open = if listener.local_addr()?.ip().is_loopback() { open.layer(own_site.clone()) } else { open };
    let routes = (open.merge(private.layer(own_site)))
        .route("/webhook", post(webhook::receive).layer(DefaultBodyLimit::max(LARGEST_WEBHOOK)))
        .layer(map_response(keep_private))
        .with_state(site);
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future());
    Ok(())
}

async fn keep_private(mut response: Response) -> Response {
    let headers = [
        ("cache-control", "no-store"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, header::HeaderValue::from_static(value));
    }
    response
}

/// A failed model is no reason to restart the daemon, so only a failed reconcile counts.
async fn health(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    match site.service.health().error {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the last reconcile could not run; see `downriver status`\n"),
    }
}

async fn metrics(State(site): State<Arc<Site>>) -> impl axum::response::IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&site.service))
}
