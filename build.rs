//! Lets a binary that links the prebuilt DuckDB find it with no environment variable set.

fn main() {
    // These are compiled in, and cargo would not notice a file that is added.
    println!("cargo:rerun-if-changed=src/cli/templates");
    if std::env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let origin = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "@executable_path",
        _ => "$ORIGIN",
    };
    // Where `make install` puts the library, and where `make build` leaves it.
    for folder in ["../lib/downriver", "../duckdb"] {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{origin}/{folder}");
    }
}
