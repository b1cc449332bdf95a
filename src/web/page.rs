//! The page: one document, with its style and script within it.

use axum::http::header;
use axum::response::{Html, IntoResponse};

use super::access::random_hex;
use super::api::Failure;

macro_rules! joined {
    ($($name:literal)*) => { concat!($(include_str!(concat!("page/", $name))),*) };
}

const SCRIPT: &str =
    joined!("elements.js" "state.js" "graph.js" "search.js" "node.js" "partitions.js" "start.js" "runs.js" "main.js");

pub async fn page() -> Result<impl IntoResponse, Failure> {
    let nonce = random_hex()?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let document = include_str!("page/index.html")
        .replace("<!-- style -->", &format!("<style nonce=\"{nonce}\">{}</style>", include_str!("page/style.css")))
        .replace("<!-- script -->", &format!("<script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>"));
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], Html(document)))
}
