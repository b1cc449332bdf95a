//! Reads `s3://` and `gs://`, with each cloud's standard credentials or with none.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, resolve_bucket_region};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;

use super::File;
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::{Context, Result, bail};
use crate::runtime::wait;

pub type Properties = BTreeMap<String, BTreeMap<String, String>>;
type Store = Arc<dyn ObjectStore>;

/// For each bucket and its settings, the ways in that are left to try. The first is the one in use.
#[derive(Default)]
pub struct Buckets(Mutex<HashMap<Digest, Vec<Store>>>);

/// A URL as its scheme with its bucket, and its key.
fn split(url: &str) -> (&str, &str) {
    let key = url.match_indices('/').nth(2).map_or(url.len(), |(slash, _)| slash);
    (&url[..key], url[key..].trim_start_matches('/'))
}

fn file(bucket: &str, object: ObjectMeta) -> File {
    // A generation changes with each upload, and an ETag only with the content.
    let version = object.e_tag.clone().or(object.version).unwrap_or_else(|| object.last_modified.to_rfc3339());
    File {
        path: format!("{bucket}/{}", object.location),
        version: Digest::of([version.trim_matches('"')]).and(object.size.to_le_bytes()),
        modified: object.last_modified,
        size: object.size,
        tag: object.e_tag,
        local: None,
    }
}

impl Buckets {
    /// `None` if the object is not there, or not as the request demands.
    fn with_store<T, Work>(
        &self,
        url: &str,
        properties: &Properties,
        cancel: &Cancel,
        work: impl Fn(Store, Path) -> Work,
    ) -> Result<Option<T>>
    where
        Work: Future<Output = object_store::Result<T>>,
    {
        let (bucket, key) = split(url);
        let id = Digest::of_json(&(bucket, properties));
        let known = self.0.lock().get(&id).cloned();
        let mut stores = known.map_or_else(|| wait(cancel, stores(bucket, properties))?, Ok)?;
        let mut refusal = None;
        loop {
            match wait(cancel, work(stores[0].clone(), Path::parse(key)?))? {
                Err(error) if stores.len() > 1 && is_denied(&error) => {
                    refusal = Some(error);
                    stores.remove(0);
                }
                Err(error) if !matches!(error, Error::NotFound { .. } | Error::Precondition { .. }) => {
                    // Its keys may have been rotated, so the next try reads them anew.
                    self.0.lock().remove(&id);
                    return Err(refusal.unwrap_or(error).into());
                }
                result => {
                    self.0.lock().insert(id, stores);
                    return Ok(result.ok());
                }
            }
        }
    }

    /// The objects in a folder or, with `is_deep`, all below it.
    pub fn list(&self, folder: &str, is_deep: bool, properties: &Properties, cancel: &Cancel) -> Result<Vec<File>> {
        let objects = self.with_store(folder, properties, cancel, |store, prefix| async move {
            match is_deep {
                true => store.list(Some(&prefix)).try_collect().await,
                false => Ok(store.list_with_delimiter(Some(&prefix)).await?.objects),
            }
        })?;
        // Consoles and Hadoop mark a folder with an empty object.
        let is_data = |object: &ObjectMeta| object.size > 0 || object.location.extension().is_some();
        let objects: Vec<ObjectMeta> = objects.context("there is no such bucket")?;
        Ok(objects.into_iter().filter(is_data).map(|object| file(split(folder).0, object)).collect())
    }

    pub fn head(&self, url: &str, properties: &Properties, cancel: &Cancel) -> Result<Option<File>> {
        let found = self.with_store(url, properties, cancel, |store, path| async move { store.head(&path).await })?;
        Ok(found.map(|object| file(split(url).0, object)))
    }

    /// Returns false if the object is no longer as it was listed.
    pub fn fetch(&self, file: &File, into: &mut dyn Write, properties: &Properties, cancel: &Cancel) -> Result<bool> {
        let get = |store: Store, path: Path| async move {
            store.get_opts(&path, GetOptions { if_match: file.tag.clone(), ..GetOptions::default() }).await
        };
        let Some(response) = self.with_store(&file.path, properties, cancel, get)? else { return Ok(false) };
        let mut body = response.into_stream();
        while let Some(bytes) = wait(cancel, body.try_next())?? {
            into.write_all(&bytes)?;
        }
        Ok(true)
    }
}

/// A listing that is refused has no variant of its own.
fn is_denied(error: &Error) -> bool {
    matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. })
        || ["401 Unauthorized", "403 Forbidden"].iter().any(|status| error.to_string().contains(status))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn client_options(endpoint: Option<&String>) -> ClientOptions {
    let allows_http = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    ClientOptions::new().with_allow_http(allows_http).with_timeout_disabled().with_read_timeout(Duration::from_secs(60))
}

fn retries() -> RetryConfig {
    RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() }
}

/// With no credentials at hand, a bucket is first taken to be public. Only if it refuses is the
/// machine asked for its own, which takes long where there is no cloud.
async fn stores(bucket: &str, properties: &Properties) -> Result<Vec<Store>> {
    let (scheme, name) = bucket.split_once("://").context("a bucket's address has a scheme")?;
    let is_s3 = scheme.starts_with("s3");
    let mut given = properties.get(if is_s3 { "s3" } else { "gcs" }).cloned().unwrap_or_default();
    // Both become part of a host's name, where `/`, `#` or `@` would lead to another host.
    let is_plain =
        |text: &str, marks: &str| text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter));
    if !is_plain(name, "-._") {
        bail!("`{name}` is not the name of a bucket");
    }
    if given.get("region").is_some_and(|region| !is_plain(region, "-_")) {
        bail!("the connector's region is not the name of one");
    }
    if is_s3 {
        s3(name, &given).await
    } else if given.contains_key("access_key_id") {
        given.entry("endpoint".to_owned()).or_insert_with(|| "https://storage.googleapis.com".to_owned());
        s3(name, &given).await
    } else {
        gcs(name, &given)
    }
}

/// The settings of the host: its `AWS_*` variables and, unless those have a key, its profile.
fn host_settings() -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    let file = variable("AWS_SHARED_CREDENTIALS_FILE")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".aws/credentials")));
    let has_key = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
    if let Some(file) = file.filter(|file| !has_key && file.exists()) {
        let profiles = ini::Ini::load_from_file(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let profile = profiles.section(Some(variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned())));
        builder = configured(builder, profile.into_iter().flat_map(ini::Properties::iter));
    }
    Ok(builder)
}

fn configured<'p>(mut builder: AmazonS3Builder, options: impl Iterator<Item = (&'p str, &'p str)>) -> AmazonS3Builder {
    for (name, value) in options {
        if let Ok(key) = name.parse() {
            builder = builder.with_config(key, value);
        }
    }
    builder
}

fn endpoint_of(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint).or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint))
}

/// The host's credentials go only to the host's own endpoint. For another, the project brings its
/// own key, or the requests are not signed.
async fn s3(name: &str, given: &BTreeMap<String, String>) -> Result<Vec<Store>> {
    use AmazonS3ConfigKey as Key;
    let host = host_settings()?;
    let is_hosts_endpoint = given.get("endpoint").is_none_or(|endpoint| Some(endpoint) == endpoint_of(&host).as_ref());
    let mut builder = match (is_hosts_endpoint, given.contains_key("access_key_id")) {
        (true, false) => host,
        // The host's session token belongs to the host's key.
        (true, true) => [Key::S3Endpoint, Key::Endpoint, Key::Region, Key::RequestPayer]
            .into_iter()
            .filter_map(|key| Some((key, host.get_config_value(&key)?)))
            .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value)),
        (false, _) => {
            AmazonS3Builder::new().with_region(host.get_config_value(&Key::Region).unwrap_or("us-east-1".to_owned()))
        }
    };
    builder = configured(builder, given.iter().map(|(name, value)| (name.as_str(), value.as_str())));

    let endpoint = endpoint_of(&builder);
    let options = client_options(endpoint.as_ref());
    // The host's default region need not be this bucket's.
    if endpoint.is_none() && !given.contains_key("region") {
        let found = resolve_bucket_region(name, &options).await;
        let region = found.or_else(|error| builder.get_config_value(&Key::Region).ok_or(error))?;
        builder = builder.with_region(region);
    }
    let sources = [
        Key::AccessKeyId,
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
    ];
    let is_unsigned = given.get("skip_signature").is_some_and(|value| value == "true");
    let has_credentials = !is_unsigned && sources.iter().any(|key| builder.get_config_value(key).is_some());
    let asks_the_machine =
        endpoint.is_none() && variable("AWS_EC2_METADATA_DISABLED").is_none_or(|value| value != "true");
    let builder = builder.with_bucket_name(name).with_client_options(options).with_retry(retries());
    let ways = [(!has_credentials).then_some(true), (has_credentials || asks_the_machine).then_some(false)];
    ways.into_iter()
        .flatten()
        .map(|is_anonymous| Ok(Arc::new(builder.clone().with_skip_signature(is_anonymous).build()?) as Store))
        .collect()
}

fn gcs(name: &str, given: &BTreeMap<String, String>) -> Result<Vec<Store>> {
    let endpoint = given.get("endpoint").cloned().or_else(|| variable("STORAGE_EMULATOR_HOST"));
    let endpoint = endpoint.map(|host| if host.contains("://") { host } else { format!("http://{host}") });
    let builder =
        if endpoint.is_some() { GoogleCloudStorageBuilder::new() } else { GoogleCloudStorageBuilder::from_env() };
    let mut builder =
        builder.with_bucket_name(name).with_retry(retries()).with_client_options(client_options(endpoint.as_ref()));
    // A token would be as good to another host as it is to Google.
    if let Some(endpoint) = endpoint {
        return Ok(vec![Arc::new(
            builder.with_base_url(endpoint.trim_end_matches('/')).with_skip_signature(true).build()?,
        )]);
    }
    let key = given.get("google_application_credentials");
    builder = match key {
        Some(key) if key.trim_start().starts_with('{') => builder.with_service_account_key(key),
        Some(path) => builder.with_application_credentials(path),
        None => builder,
    };
    let has_credentials = key.is_some()
        || std::env::vars_os().any(|(name, _)| {
            ["GOOGLE_APPLICATION_", "GOOGLE_SERVICE_"].iter().any(|start| name.to_string_lossy().starts_with(start))
        })
        || std::env::home_dir()
            .is_some_and(|home| home.join(".config/gcloud/application_default_credentials.json").exists());
    let ways = (!has_credentials).then_some(true).into_iter().chain([false]);
    ways.map(|is_anonymous| Ok(Arc::new(builder.clone().with_skip_signature(is_anonymous).build()?) as Store)).collect()
}
