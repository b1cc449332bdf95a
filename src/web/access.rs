//! Who may use the page and the API: the holder of the token, and no other web site.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Site;
use super::api::Failure;
use crate::error::{Context, Error, Result};

pub fn random_hex() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| Error::Other(format!("the system gives no random bytes: {error}")))?;
    Ok(hex::encode(bytes))
}

/// It is kept, so that an open page outlasts a restart.
pub fn stored_token(file: &Path) -> Result<String> {
    if let Some(token) = std::fs::read_to_string(file).ok().filter(|token| !token.trim().is_empty()) {
        return Ok(token.trim().to_owned());
    }
    let token = random_hex()?;
    // Only its owner can read a temporary file.
    let write = || {
        let new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        std::fs::write(&new, &token)?;
        Ok::<_, Error>(new.persist(file)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    Ok(token)
}

fn header_of(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A site can point a name of its own at this machine, but it cannot be an address or a known name.
pub async fn require_own_site(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let host = header_of(&request, header::HOST).unwrap_or_default();
    let name = host.parse::<Authority>().map(|authority| authority.host().to_ascii_lowercase()).unwrap_or_default();
    let is_allowed = |name: &str| site.hosts.iter().any(|known| known.eq_ignore_ascii_case(name));
    if name != "localhost" && name.trim_matches(['[', ']']).parse::<IpAddr>().is_err() && !is_allowed(&name) {
        let message = format!("`{name}` is not a name of this daemon; start it with --allow-host to make it one");
        return Failure(StatusCode::FORBIDDEN, message).into_response();
    }
    // Behind a proxy, the page's origin can be an allowed name while the Host is the proxy's target.
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, own)| own == host || own.parse().is_ok_and(|own: Authority| is_allowed(own.host())))
    };
    if !header_of(&request, header::ORIGIN).is_none_or(is_own) {
        return Failure(StatusCode::FORBIDDEN, "the request comes from another site".to_owned()).into_response();
    }
    next.run(request).await
}

/// Only the page takes it from its address. No link or form can then call the API.
pub async fn require_token(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let query = if request.uri().path() == "/" { request.uri().query().unwrap_or_default() } else { "" };
    let in_address = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "token");
    let in_header = header_of(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let given = in_header.or(in_address.as_ref().map(|(_, token)| &**token)).unwrap_or_default();
    if !bool::from(given.as_bytes().ct_eq(site.token.as_bytes())) {
        let message = "this needs the token; open the link that the daemon printed when it started".to_owned();
        return ([(header::WWW_AUTHENTICATE, "Bearer")], Failure(StatusCode::UNAUTHORIZED, message)).into_response();
    }
    next.run(request).await
}
