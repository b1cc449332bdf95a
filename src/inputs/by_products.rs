//! What editors, downloads, Spark and Hadoop leave among data files.

const NAMES: &[&str] = &[
    "_temporary",
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_delta_log",
    "_spark_metadata",
    "__MACOSX",
    "Thumbs.db",
    "desktop.ini",
];
const STARTS: &[&str] = &[".", "~", "_started_", "_committed_"];
const ENDS: &[&str] =
    &["~", ".tmp", ".part", ".crdownload", ".crc", ".md5", ".checksum", ".sha1", ".sha256", ".sha512", "_$folder$"];

/// Whether a file is no data. `path` is the part of its path that `glob` matched. What the glob
/// spells out is meant, as in `.export/*.csv` or `*.tmp`.
pub fn is_by_product(path: &str, glob: &str) -> bool {
    let spells = |is_meant: &dyn Fn(&str) -> bool| glob.split('/').any(is_meant);
    let is_hidden = |name: &str| {
        let has_start = |start: &&str| name.starts_with(start) && !spells(&|part| part.starts_with(start));
        NAMES.contains(&name) && !spells(&|part| part == name) || STARTS.iter().any(has_start)
    };
    path.split('/').any(is_hidden) || ENDS.iter().any(|end| path.ends_with(end) && !glob.ends_with(end))
}
