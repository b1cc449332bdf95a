//! HTTP: health, metrics and the push webhook.

mod metrics;
mod webhook;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::routing::{get, post};

use crate::daemon::Service;

/// GitHub's own limit on a webhook's body.
const LARGEST_WEBHOOK: usize = 25 << 20;

pub struct Site {
    pub service: Arc<Service>,
    pub webhook_secret: Option<String>,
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

/// Starts serving on the current runtime. Returns the address, which tells the port if it was 0.
pub fn serve(address: SocketAddr, site: Site) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/webhook", post(webhook::receive).layer(DefaultBodyLimit::max(LARGEST_WEBHOOK)))
        .with_state(Arc::new(site));
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future());
    Ok(address)
}

/// A failed model is no reason to restart the daemon, so only a failed reconcile counts.
async fn health(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    match site.service.health.lock().error {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the last reconcile could not run; see `downriver status`\n"),
    }
}

async fn metrics(State(site): State<Arc<Site>>) -> impl axum::response::IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&site.service))
}
