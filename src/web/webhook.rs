//! The push webhook of GitHub or GitLab. It only makes the daemon look: its body is not believed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Site;

pub async fn receive(State(site): State<Arc<Site>>, headers: HeaderMap, body: Bytes) -> (StatusCode, &'static str) {
    let Some(secret) = &site.webhook_secret else {
        return (StatusCode::FORBIDDEN, "the webhook is off: set DOWNRIVER_WEBHOOK_SECRET\n");
    };
    let header = |name: &str| headers.get(name).map(|value| value.as_bytes());
    let is_signed = header("x-hub-signature-256")
        .and_then(|value| hex::decode(value.strip_prefix(b"sha256=")?).ok())
        .is_some_and(|signature| {
            Hmac::<Sha256>::new_from_slice(secret.as_bytes())
                .is_ok_and(|mac| mac.chain_update(&body).verify_slice(&signature).is_ok())
        });
    if is_signed || header("x-gitlab-token").is_some_and(|token| token.ct_eq(secret.as_bytes()).into()) {
        site.service.request_fetch();
        return (StatusCode::ACCEPTED, "looking\n");
    }
    tracing::warn!("a webhook call had no valid signature");
    (StatusCode::UNAUTHORIZED, "the signature does not match\n")
}
