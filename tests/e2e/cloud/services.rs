//! Starts the servers that `make test` installs. They end with the test process.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::support::eventually;

pub const MINIO_USER: &str = "tester";
pub const MINIO_PASSWORD: &str = "a-password-for-tests";

pub struct Server {
    pub url: String,
    /// Its shell stops the server and removes its data when this pipe closes.
    _shell: Child,
}

fn installed() -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/services");
    assert!(folder.join(".installed").exists(), "the emulator and MinIO are missing; `make test` installs them");
    folder
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// `line` finds its data folder in `$data`, and its ports in `$port` and `$other`.
fn start(line: &str, variables: &[(&str, &str)]) -> Server {
    let port = free_port();
    let script = format!("data=$(mktemp -d); {line} >/dev/null 2>&1 & read -r _; kill -9 $!; wait; rm -rf \"$data\"");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script]).env_clear().envs(variables.iter().copied()).current_dir(installed());
    command.env("PATH", "/usr/bin:/bin").env("HOME", installed().join("home"));
    command.env("port", port.to_string()).env("other", free_port().to_string());
    let shell = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    Server { url: format!("http://127.0.0.1:{port}"), _shell: shell }
}

pub static EMULATOR: LazyLock<Server> = LazyLock::new(|| {
    start("bin/local-bigquery --host 127.0.0.1 --port $port --grpc-port $other --project tests --data-dir $data", &[])
});

pub static MINIO: LazyLock<Server> = LazyLock::new(|| {
    let variables = [
        ("MINIO_ROOT_USER", MINIO_USER),
        ("MINIO_ROOT_PASSWORD", MINIO_PASSWORD),
        ("MINIO_UPDATE", "off"),
        ("MINIO_BROWSER", "off"),
    ];
    let server = start("bin/minio server --quiet --address 127.0.0.1:$port $data", &variables);
    eventually("MinIO is ready", || {
        crate::support::http(&format!("{}/minio/health/cluster", server.url), &[], None).0 == 200
    });
    server
});
