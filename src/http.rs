//! The client for plain HTTP requests.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

/// A reply of any status is no error. `patience` is for each step but the reading of the body.
pub fn agent(patience: Duration) -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config =
        Agent::config_builder().tls_config(tls).http_status_as_error(false).timeout_recv_body(Some(patience * 60));
    config
        .timeout_connect(Some(patience))
        .timeout_send_body(Some(patience))
        .timeout_recv_response(Some(patience))
        .build()
        .into()
}
