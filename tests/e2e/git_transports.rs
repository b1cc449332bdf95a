//! Fetching over HTTP, HTTPS and SSH, from real git servers on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::git::repository;
use crate::support::{Project, Repository, eventually};

const TOKEN: &str = "s3cr3t-t0ken";
/// `x-access-token:` and the token, in Base64.
const AUTHORIZATION: &str = "Basic eC1hY2Nlc3MtdG9rZW46czNjcjN0LXQwa2Vu";
const UP: u8 = 0;
const DOWN: u8 = 1;
const HANGING: u8 = 2;

/// Serves a repository by `git http-backend`. Returns its address, and the switch for its mood.
fn serve(repository: &Repository, tls: Option<native_tls::TlsAcceptor>) -> (String, Arc<AtomicU8>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "http{}://localhost:{}/origin.git",
        if tls.is_some() { "s" } else { "" },
        listener.local_addr().unwrap().port()
    );
    let (root, mood) = (repository.bare.parent().unwrap().to_owned(), Arc::new(AtomicU8::new(UP)));
    let switch = mood.clone();
    std::thread::spawn(move || {
        let mut hung = Vec::new();
        for stream in listener.incoming().flatten() {
            match (mood.load(Ordering::SeqCst), &tls) {
                (DOWN, _) => {}
                (HANGING, _) => hung.push(stream),
                (_, Some(tls)) => drop(tls.accept(stream).map(|stream| answer(stream, &root))),
                (_, None) => drop(answer(stream, &root)),
            }
        }
    });
    (url, switch)
}

/// The head's lines and the body of one HTTP request.
pub fn read_request(stream: &mut impl BufRead) -> Option<(Vec<String>, Vec<u8>)> {
    let head: Vec<String> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut body = vec![0; header(&head, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    while header(&head, "transfer-encoding").is_some() {
        let size = usize::from_str_radix(&stream.by_ref().lines().next()?.ok()?, 16).ok()?;
        let mut chunk = vec![0; size + 2];
        stream.read_exact(&mut chunk).ok()?;
        body.extend(&chunk[..size]);
        if size == 0 {
            break;
        }
    }
    (!head.is_empty()).then_some((head, body))
}

pub fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    head.iter()
        .filter_map(|line| line.split_once(": "))
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

fn answer(stream: impl Read + Write, root: &Path) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let (head, body) = read_request(&mut stream)?;
    if header(&head, "authorization") != Some(AUTHORIZATION) {
        let refusal = "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
        return stream.get_mut().write_all(refusal.as_bytes()).ok();
    }
    let request: Vec<&str> = head[0].split(' ').collect();
    let (path, query) = request[1].split_once('?').unwrap_or((request[1], ""));
    let content_type = header(&head, "content-type").unwrap_or_default();
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.envs([
        ("REQUEST_METHOD", request[0]),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", content_type),
    ]);
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let length = output.len() - output.windows(4).position(|window| window == b"\r\n\r\n")? - 4;
    let start = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n");
    stream.get_mut().write_all(&[start.as_bytes(), &output].concat()).ok()
}

fn host_with_token(token: &str) -> Project {
    let mut host = Project::new(&[]);
    host.variables.push(("DOWNRIVER_GIT_TOKEN".into(), token.into()));
    host
}

fn tool(folder: &Path, line: &str) {
    let words: Vec<&str> = line.split(' ').map(|word| word.trim_matches('"')).collect();
    let output = Command::new(words[0]).args(&words[1..]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

#[test]
fn a_token_is_needed_and_appears_nowhere() {
    let repository = repository();
    let (url, _) = serve(&repository, None);
    Project::new(&[]).cli(&format!("run --git {url}")).exits(1).says("set DOWNRIVER_GIT_TOKEN");
    let wrong = host_with_token("wr0ng-t0ken").cli(&format!("run --git {url}")).exits(1).says("the token was refused");
    assert!(!wrong.stderr.contains("wr0ng"));

    let host = Project::new(&[]);
    let output =
        host.cli(&format!("run --json --git {}", url.replace("//", &format!("//x-access-token:{TOKEN}@")))).exits(0);
    let everything = [
        output.stdout,
        output.stderr,
        host.cli("status").stdout,
        host.rows("FROM _downriver.log"),
        host.read(".downriver/prod.duckdb.state/clone/config"),
    ];
    assert!(!everything.concat().contains(TOKEN));
    assert_eq!(host.rows("FROM b"), "1");
}

#[test]
fn a_token_that_is_renewed_in_its_file_is_used() {
    let repository = repository();
    let (url, _) = serve(&repository, None);
    let mut host = Project::new(&[]);
    let file = host.scratch.path().join("token");
    std::fs::write(&file, "an-expired-token").unwrap();
    host.variables.push(("DOWNRIVER_GIT_TOKEN_FILE".into(), file.display().to_string()));
    let daemon = host.daemon(&format!("watch --git {url} --poll 100ms"));
    daemon.logs("the token was refused");
    std::fs::write(&file, TOKEN).unwrap();
    assert_eq!(daemon.next_work().node("b")["outcome"], "built");
}

#[test]
fn a_certificate_is_checked() {
    let repository = repository();
    let folder = repository.work.scratch.path();
    tool(
        folder,
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -days 2 -subj /CN=localhost -addext subjectAltName=DNS:localhost",
    );
    let identity = native_tls::Identity::from_pkcs8(
        &fs::read(folder.join("certificate.pem")).unwrap(),
        &fs::read(folder.join("key.pem")).unwrap(),
    );
    let (url, _) = serve(&repository, Some(native_tls::TlsAcceptor::new(identity.unwrap()).unwrap()));
    let mut host = host_with_token(TOKEN);
    host.cli(&format!("run --git {url}")).exits(1).says("certificate");
    host.variables.push(("SSL_CERT_FILE".into(), folder.join("certificate.pem").display().to_string()));
    host.report(&format!("run --git {url}"), 0).did("a:full b:full");
}

#[test]
fn a_damaged_clone_is_made_again() {
    let repository = repository();
    let (url, _) = serve(&repository, None);
    let host = host_with_token(TOKEN);
    let daemon = host.daemon(&format!("watch --git {url} --poll 100ms"));
    daemon.next();
    let clone = host.path(".downriver/prod.duckdb.state/clone");
    let spoil_packs = || {
        for pack in fs::read_dir(clone.join("objects/pack")).unwrap().flatten() {
            fs::remove_file(pack.path()).and_then(|()| fs::write(pack.path(), "junk")).ok();
        }
    };
    let damages: [&dyn Fn(); 3] =
        [&|| fs::write(clone.join("refs/downriver/tip.lock"), "").unwrap(), &spoil_packs, &|| {
            fs::write(clone.join("HEAD"), "junk").and_then(|()| fs::write(clone.join("config"), "[")).unwrap()
        }];
    for (n, damage) in (2..).zip(damages) {
        damage();
        repository.work.table("a", &format!("SELECT {n} AS n"));
        repository.push("Count");
        daemon.next_work().did("a:full b:full");
    }
}

#[test]
fn schedules_go_on_while_the_remote_is_down_or_hangs() {
    let repository = repository();
    repository.work.write("models/ticks.yaml", "incremental: true\nrefresh: {every: 1s}\nsql: SELECT now()");
    repository.push("Tick");
    let (url, mood) = serve(&repository, None);
    let (host, line) = (host_with_token(TOKEN), format!("watch --git {url} --poll 100ms"));
    let mut daemon = host.daemon(&line);
    daemon.next();
    mood.store(DOWN, Ordering::SeqCst);
    daemon.logs("trying again in 400ms");
    host.cli("status").says("cannot read the default branch");
    daemon.next_work().did("ticks:incremental");
    mood.store(UP, Ordering::SeqCst);
    daemon.logs("the remote answers again");

    mood.store(HANGING, Ordering::SeqCst);
    assert_eq!(daemon.stop(), Some(0));
    let mut daemon = host.daemon(&line);
    daemon.next_work().did("ticks:incremental");
    assert!(!daemon.log().contains("cannot read"), "the schedule waited for the fetch to time out");
    assert_eq!(daemon.stop(), Some(0));
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn ssh_checks_the_host_key_and_takes_a_key_or_an_agent() {
    let (repository, mut host) = (repository(), Project::new(&[]));
    let home = host.scratch.path().to_owned();
    ["host_key", "client_key", "other_key"]
        .iter()
        .for_each(|name| tool(&home, &format!("ssh-keygen -q -t ed25519 -N \"\" -f {name}")));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {0}/host_key\nAuthorizedKeysFile {0}/client_key.pub\nStrictModes no\nPidFile none\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\n",
        home.display()
    );
    fs::write(home.join("sshd_config"), settings).unwrap();
    // Run as root, sshd needs this folder. Other users cannot make it, and do without.
    let _ = fs::create_dir_all("/run/sshd");
    let _server = Server(Command::new("/usr/sbin/sshd").arg("-Df").arg(home.join("sshd_config")).spawn().unwrap());
    eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let user = String::from_utf8(Command::new("whoami").output().unwrap().stdout).unwrap();
    let line = format!("run --git ssh://{}@127.0.0.1:{port}{}", user.trim(), repository.bare.display());
    let with_key = |name: &str| format!("{line} --ssh-key {}/{name}", home.display());
    let trust = |name: &str| {
        fs::create_dir_all(home.join(".ssh")).unwrap();
        fs::write(
            home.join(".ssh/known_hosts"),
            format!("[127.0.0.1]:{port} {}", fs::read_to_string(home.join(name)).unwrap()),
        )
        .unwrap();
    };

    host.cli(&with_key("client_key")).exits(1).says("known_hosts");
    trust("other_key.pub");
    host.cli(&with_key("client_key")).exits(1).says("known_hosts");
    trust("host_key.pub");
    host.cli(&with_key("other_key")).exits(1).says("no SSH key was accepted");
    host.report(&with_key("client_key"), 0).did("a:full b:full");

    let socket = home.join("agent");
    let _agent = Server(Command::new("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent listens", || socket.exists());
    tool(&home, &format!("env SSH_AUTH_SOCK={} ssh-add client_key", socket.display()));
    host.variables.push(("SSH_AUTH_SOCK".into(), socket.display().to_string()));
    repository.work.table("b", "SELECT -n FROM a");
    repository.push("Negate");
    host.report(&line, 0).did("b:full");
}
