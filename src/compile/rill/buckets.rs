//! What a project may say of buckets. A commit must not choose where the host's credentials go.

use std::collections::BTreeMap;

use super::project::Context;

pub const DRIVERS: &[&str] = &["s3", "gcs"];

/// By driver, then by property.
pub type Settings = BTreeMap<String, BTreeMap<String, String>>;

/// Parts of the names of options that would have a file, a token or a request sent elsewhere.
const HOST_ONLY: &[&str] =
    &["web_identity", "container_", "metadata_endpoint", "sts", "proxy", "role_", "imds", "certificate"];

/// The property that a name stands for. `None` for one that is not used.
fn property(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    Some(match name.strip_prefix("aws_").unwrap_or(&name) {
        "endpoint" | "endpoint_url" | "endpoint_url_s3" => "endpoint",
        "region" | "default_region" => "region",
        "access_key_id" | "key_id" => "access_key_id",
        "secret_access_key" | "secret" => "secret_access_key",
        "access_token" | "session_token" | "token" => "session_token",
        "virtual_hosted_style_request" => "virtual_hosted_style_request",
        "request_payer" => "request_payer",
        "skip_signature" => "skip_signature",
        "google_application_credentials" => "google_application_credentials",
        _ => return None,
    })
}

pub fn check(name: &str, value: &str) -> Result<(), String> {
    let lowercase = name.to_ascii_lowercase();
    if !value.is_empty() && property(name).is_none() && HOST_ONLY.iter().any(|part| lowercase.contains(part)) {
        return Err(format!("a connector cannot set `{name}`; set it in the environment that downriver runs in"));
    }
    Ok(())
}

/// The connectors' properties, which variables can also give, as `connector.s3.region` or `AWS_REGION`.
pub fn settings(context: &Context) -> Settings {
    let mut settings = Settings::new();
    for (driver, properties) in &context.buckets {
        properties.iter().for_each(|(name, value)| add(&mut settings, driver, name, value));
    }
    let variables = &context.variables;
    let starting = |start: &'static str| {
        variables
            .values
            .iter()
            .filter(move |(name, value)| name.to_ascii_lowercase().starts_with(start) && !value.is_empty())
    };
    for (name, value) in starting("connector.") {
        if let [_, connector, name] = name.to_ascii_lowercase().splitn(3, '.').collect::<Vec<_>>()[..] {
            add(&mut settings, context.driver(connector), name, value);
        }
    }
    starting("google_").for_each(|(name, value)| add(&mut settings, "gcs", name, value));

    // A key under Amazon's own name is meant for Amazon, or for the endpoint that is given beside it.
    let connector_has_endpoint = settings.get("s3").is_some_and(|s3| s3.contains_key("endpoint"));
    let endpoint = starting("aws_").find(|(name, _)| property(name) == Some("endpoint"));
    let origin = |name: &String| variables.from_dotenv.get(name);
    for (name, value) in starting("aws_") {
        let is_key = matches!(property(name), Some("access_key_id" | "secret_access_key" | "session_token"));
        let is_meant_for_it =
            !connector_has_endpoint && endpoint.is_none_or(|(endpoint, _)| origin(endpoint) == origin(name));
        if !is_key || is_meant_for_it {
            add(&mut settings, "s3", name, value);
        }
    }
    settings
}

/// The first value of a property stands.
fn add(settings: &mut Settings, driver: &str, name: &str, value: &str) {
    if let Some(property) = property(name)
        && DRIVERS.contains(&driver)
        && !value.is_empty()
    {
        if crate::secrets::is_secret_name(property) {
            crate::secrets::register(value);
        }
        settings.entry(driver.to_owned()).or_default().entry(property.to_owned()).or_insert_with(|| value.to_owned());
    }
}
