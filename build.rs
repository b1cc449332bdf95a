//! Links DuckDB's prebuilt library, so that every way to install gives the same engine.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const FETCH_SCRIPT: &str = "scripts/fetch-duckdb.sh";

fn main() {
    // These are compiled in, and cargo would not notice a file that is added.
    println!("cargo:rerun-if-changed=src/cli/templates");
    println!("cargo:rerun-if-changed={FETCH_SCRIPT}");
    println!("cargo:rerun-if-env-changed=DUCKDB_LIB_DIR");
    if env::var_os("DUCKDB_LIB_DIR").is_none() {
        let folder = fetched_library();
        println!("cargo:rustc-link-search={}", folder.display());
        println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
        return;
    }
    let origin = match env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "@executable_path",
        _ => "$ORIGIN",
    };
    // Where `make install` puts the library, and where `make build` leaves it.
    for folder in ["../lib/downriver", "../duckdb"] {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{origin}/{folder}");
    }
}

/// `cargo install` keeps only the binary, so the library goes in cargo's own folder, which lasts.
fn fetched_library() -> PathBuf {
    let script = include_str!("scripts/fetch-duckdb.sh");
    let version = script.lines().find_map(|line| line.strip_prefix("version=")).expect("the script names a version");
    let cargo_home = env::var_os("CARGO_HOME").expect("cargo sets CARGO_HOME");
    let folder = PathBuf::from(cargo_home).join("lib/downriver").join(format!("duckdb-{version}"));
    // The script puts the licence in place last.
    if !folder.join("LICENSE").exists() {
        let status = Command::new("bash").arg(FETCH_SCRIPT).arg(&folder).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "cannot download DuckDB's library; that takes bash and npm"
        );
    }
    folder
}
