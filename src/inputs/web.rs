//! Reads one file over HTTP.

use std::io::{Read, Write};
use std::time::Duration;

use chrono::{DateTime, Utc};
use ureq::Body;
use ureq::http::Response;

use super::File;
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::{Result, bail};

const PATIENCE: Duration = Duration::from_secs(60);

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn tag(response: &Response<Body>) -> Option<String> {
    let dated = || Some(format!("{} {}", header(response, "last-modified")?, header(response, "content-length")?));
    header(response, "etag").map(str::to_owned).or_else(dated)
}

fn get(url: &str) -> Result<Response<Body>> {
    let response = crate::http::agent(PATIENCE).get(url).call()?;
    if !response.status().is_success() {
        bail!("the server answers {}", response.status());
    }
    Ok(response)
}

/// Where the server tells no version, the content is the version.
pub fn head(url: &str) -> Result<File> {
    let response = crate::http::agent(PATIENCE).head(url).call()?;
    let mut response = if response.status().is_success() && tag(&response).is_some() { response } else { get(url)? };
    let tag = tag(&response);
    let size = header(&response, "content-length").and_then(|length| length.parse().ok());
    let modified = header(&response, "last-modified").and_then(|time| DateTime::parse_from_rfc2822(time).ok());
    Ok(File {
        path: url.to_owned(),
        version: tag
            .as_ref()
            .map_or_else(|| Digest::of_reader(response.body_mut().as_reader()), |tag| Ok(Digest::of([tag])))?,
        modified: modified.map_or_else(Utc::now, |time| time.to_utc()),
        size: size.unwrap_or(0),
        tag,
        local: None,
    })
}

/// Returns false if the file is no longer as it was seen.
pub fn fetch(file: &File, into: &mut dyn Write, cancel: &Cancel) -> Result<bool> {
    let mut response = get(&file.path)?;
    if file.tag.is_some() && tag(&response).is_some_and(|tag| Some(tag) != file.tag) {
        return Ok(false);
    }
    let mut body = response.body_mut().as_reader();
    while std::io::copy(&mut (&mut body).take(1 << 20), into)? > 0 {
        cancel.check()?;
    }
    Ok(true)
}
