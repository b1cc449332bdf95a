//! Asks a git remote where a branch or tag stands, and fetches it into a clone that is only a cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use git2::{
    AutotagOption, Cred, CredentialType, Direction, ErrorClass, ErrorCode, FetchOptions, Oid, ProxyOptions,
    RemoteCallbacks, RemoteRedirect, Repository,
};
use url::{Host, Url};

use crate::error::{Context, Error, Result, bail, refuse};
use crate::ledger::Branch;
use crate::secrets;

/// Starts the full name of a tag.
pub const TAGS: &str = "refs/tags/";
const TIMEOUT_MILLIS: i32 = 20_000;
/// Each fetch leaves a pack, and many packs make every read slow. Past this, the clone is made anew.
const MOST_PACK_FILES: usize = 400;

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Option<String>,
    pub token: Option<String>,
    /// Read again at each fetch, since a token may last only an hour.
    pub token_file: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    pub ssh_passphrase: Option<String>,
}

#[derive(Clone)]
pub struct Remote {
    pub branch: Branch,
    credentials: Credentials,
    clone: PathBuf,
}

/// Library-wide options. They must be set before any other call to it.
pub fn prepare_library() {
    static ONCE: Once = Once::new();
    // SAFETY: every path to libgit2 calls this first, and `Once` holds other threads back meanwhile.
    ONCE.call_once(|| unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(TIMEOUT_MILLIS);
        let _ = git2::opts::set_server_timeout_in_milliseconds(TIMEOUT_MILLIS);
        // That check guards against a repository's hooks and filters, and only objects are read here.
        let _ = git2::opts::set_verify_owner_validation(false);
    });
}

impl Remote {
    /// Moves any password out of `address`, and makes a local path absolute.
    pub fn new(
        address: &str,
        name: Option<String>,
        subdir: &str,
        mut credentials: Credentials,
        clone: &Path,
    ) -> Result<Self> {
        prepare_library();
        let is_scp_like = address.split('/').next().is_some_and(|start| start.contains(':'));
        let url = match Url::parse(address) {
            Ok(url) if url.scheme() == "file" => url
                .to_file_path()
                .map_err(|()| Error::Other(format!("{url} is not a local path")))?
                .to_string_lossy()
                .into_owned(),
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                let decoded = |text: &str| {
                    url::form_urlencoded::parse(text.replace('+', "%2B").as_bytes())
                        .map(|(text, _)| text.into_owned())
                        .next()
                };
                match (decoded(url.username()), url.password().and_then(decoded)) {
                    (user, Some(password)) => {
                        credentials = Credentials { user, token: Some(password), token_file: None, ..credentials }
                    }
                    (Some(only), None) if credentials.token.is_none() => credentials.token = Some(only),
                    (user, None) => credentials.user = user.or(credentials.user),
                }
                let _ = url.set_password(None).and(url.set_username(""));
                if url.scheme() == "http" && credentials.token.is_some() && !is_loopback(&url) {
                    refuse!("a token is not sent over plain HTTP; use an https:// address");
                }
                url.into()
            }
            _ if is_scp_like => address.to_owned(),
            _ => fs::canonicalize(address).or_else(|_| std::path::absolute(address))?.to_string_lossy().into_owned(),
        };
        credentials.token.iter().chain(&credentials.ssh_passphrase).for_each(|secret| secrets::register(secret));
        let parts: Vec<&str> = subdir.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            refuse!("--subdir must be a folder within the repository");
        }
        Ok(Self { branch: Branch { url, name, subdir: parts.join("/") }, credentials, clone: clone.to_owned() })
    }

    fn is_local(&self) -> bool {
        self.branch.url.starts_with('/')
    }

    /// A repository on this machine is read where it is.
    pub fn repository(&self) -> Result<Repository, git2::Error> {
        if self.is_local() { Repository::open(&self.branch.url) } else { Repository::open_bare(&self.clone) }
    }

    pub fn discard_clone(&self) {
        let _ = fs::remove_dir_all(&self.clone);
    }

    fn no_such_branch(&self) -> git2::Error {
        let message = match &self.branch.name {
            Some(name) if name.starts_with(TAGS) => format!("it has no tag `{}`", &name[TAGS.len()..]),
            Some(name) => format!("it has no branch or tag `{name}`"),
            None => "its default branch has no commit; name a branch with --branch".to_owned(),
        };
        git2::Error::new(ErrorCode::NotFound, ErrorClass::Callback, message)
    }

    /// The commit at the tip. Its objects are in [`Self::repository`] afterwards.
    pub fn fetch(&self) -> Result<Oid> {
        let result = if self.is_local() {
            self.local_tip()
        } else {
            self.fetch_into_clone().or_else(|error| {
                if is_about_the_remote(&error) {
                    return Err(error);
                }
                tracing::warn!("the clone is damaged, and is made again: {error}");
                self.discard_clone();
                self.fetch_into_clone()
            })
        };
        result.map_err(|error| explained(&error)).with_context(|| format!("cannot read {}", self.branch))
    }

    fn local_tip(&self) -> Result<Oid, git2::Error> {
        let repository = self.repository()?;
        let names = reference_names(self.branch.name.as_deref());
        let reference = names.iter().find_map(|name| repository.find_reference(name).ok());
        let commit = reference.and_then(|found| found.peel_to_commit().ok());
        commit.map(|commit| commit.id()).ok_or_else(|| self.no_such_branch())
    }

    /// The remote's references. A repository on this machine is asked like any other.
    fn heads(&self, repository: &Repository) -> Result<Vec<Head>, git2::Error> {
        let mut remote = repository.remote_anonymous(&self.branch.url)?;
        let connection = remote.connect_auth(Direction::Fetch, Some(self.callbacks()), Some(proxy()))?;
        let head = |head: &git2::RemoteHead<'_>| Head {
            name: head.name().to_owned(),
            target: head.symref_target().unwrap_or(head.name()).to_owned(),
            id: head.oid(),
        };
        Ok(connection.list()?.iter().map(head).collect())
    }

    /// Whether `other` is this branch, perhaps by another name: `main` may be the default branch.
    pub fn is_same_branch(&self, other: &Branch) -> bool {
        if (&self.branch.url, &self.branch.subdir) != (&other.url, &other.subdir) {
            return false;
        }
        if self.branch.name == other.name {
            return true;
        }
        let repository = if self.is_local() { self.repository() } else { self.open_clone() };
        let heads = repository.and_then(|repository| self.heads(&repository)).unwrap_or_default();
        let target = |branch: &Branch| head_named(&heads, branch.name.as_deref()).map(|head| &head.target);
        target(&self.branch).is_some() && target(&self.branch) == target(other)
    }

    fn fetch_into_clone(&self) -> Result<Oid, git2::Error> {
        let repository = self.open_clone()?;
        let heads = self.heads(&repository)?;
        let Head { name, id, .. } =
            head_named(&heads, self.branch.name.as_deref()).ok_or_else(|| self.no_such_branch())?;
        if let Ok(commit) = repository.find_object(*id, None).and_then(|object| object.peel_to_commit()) {
            return Ok(commit.id());
        }
        let repository = if fs::read_dir(self.clone.join("objects/pack")).map_or(0, Iterator::count) > MOST_PACK_FILES {
            self.discard_clone();
            self.open_clone()?
        } else {
            repository
        };
        self.download(&repository, &format!("+{name}:refs/downriver/tip"))?;
        Ok(repository.find_reference("refs/downriver/tip")?.peel_to_commit()?.id())
    }

    /// Fetches a commit that the branch no longer leads to, if the remote still gives it out.
    pub fn fetch_commit(&self, id: Oid) -> Result<()> {
        if self.is_local() { Ok(()) } else { Ok(self.download(&self.open_clone()?, &id.to_string())?) }
    }

    fn open_clone(&self) -> Result<Repository, git2::Error> {
        if self.clone.exists() { Repository::open_bare(&self.clone) } else { Repository::init_bare(&self.clone) }
    }

    fn download(&self, repository: &Repository, refspec: &str) -> Result<(), git2::Error> {
        let mut options = FetchOptions::new();
        options.remote_callbacks(self.callbacks()).proxy_options(proxy()).download_tags(AutotagOption::None);
        options.follow_redirects(RemoteRedirect::None).update_fetchhead(false);
        repository.remote_anonymous(&self.branch.url)?.fetch(&[refspec], Some(&mut options), None)
    }

    /// Certificates and host keys are left to the library, which checks them against the system's
    /// roots and `~/.ssh/known_hosts`.
    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let credentials = &self.credentials;
        let default_keys = ["id_ed25519", "id_ecdsa", "id_rsa"]
            .map(|name| std::env::home_dir().unwrap_or_default().join(".ssh").join(name));
        // `None` is the agent.
        let mut ssh_keys: Vec<Option<PathBuf>> = match &credentials.ssh_key {
            Some(key) => vec![Some(key.clone())],
            None => default_keys
                .into_iter()
                // A key that cannot be opened ends the connection, and no later one is tried.
                .filter(|key| {
                    fs::read_to_string(key)
                        .is_ok_and(|text| credentials.ssh_passphrase.is_some() || !is_encrypted(&text))
                })
                .map(Some)
                .rev()
                .chain(std::env::var_os("SSH_AUTH_SOCK").map(|_| None))
                .collect(),
        };
        let renewed = credentials.token_file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let renewed = renewed.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let mut token = renewed.inspect(|token| secrets::register(token)).or_else(|| credentials.token.clone());
        let mut callbacks = RemoteCallbacks::new();
        callbacks.credentials(move |asking_url, user, allowed| {
            let denied = |message: &str| git2::Error::new(ErrorCode::Auth, ErrorClass::Callback, message);
            let origin = |text: &str| Url::parse(text).ok().map(|url| url.origin());
            if allowed.contains(CredentialType::USERNAME) {
                Cred::username("git")
            } else if allowed.contains(CredentialType::SSH_KEY) {
                match ssh_keys.pop().ok_or_else(|| {
                    denied("no SSH key was accepted; give one with --ssh-key, or add one to the agent")
                })? {
                    Some(key) => {
                        Cred::ssh_key(user.unwrap_or("git"), None, &key, credentials.ssh_passphrase.as_deref())
                    }
                    None => Cred::ssh_key_from_agent(user.unwrap_or("git")),
                }
            } else if origin(asking_url) != origin(&self.branch.url) {
                Err(denied("the remote redirects to another host, which is not given the token"))
            } else {
                let problem = if credentials.token.is_some() {
                    "authentication failed: the token was refused; it is DOWNRIVER_GIT_TOKEN, or else the name in the address"
                } else {
                    "authentication is needed: set DOWNRIVER_GIT_TOKEN"
                };
                Cred::userpass_plaintext(
                    credentials.user.as_deref().unwrap_or("x-access-token"),
                    &token.take().ok_or_else(|| denied(problem))?,
                )
            }
        });
        callbacks
    }
}

fn is_encrypted(key: &str) -> bool {
    // In base64, the start of a key in OpenSSH's format whose cipher is `none`.
    const OPEN: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU";
    key.contains("ENCRYPTED") || key.contains("BEGIN OPENSSH") && !key.contains(OPEN)
}

/// A reference of the remote.
struct Head {
    name: String,
    /// For `HEAD`, the default branch. Otherwise the same as the name.
    target: String,
    id: Oid,
}

/// What a branch's name can mean, best first.
fn reference_names(name: Option<&str>) -> Vec<String> {
    match name {
        None => vec!["HEAD".to_owned()],
        Some(name) if name.starts_with("refs/") => vec![name.to_owned()],
        Some(name) => vec![format!("refs/heads/{name}"), format!("{TAGS}{name}")],
    }
}

fn head_named<'h>(heads: &'h [Head], name: Option<&str>) -> Option<&'h Head> {
    reference_names(name).into_iter().find_map(|name| heads.iter().find(|head| head.name == name))
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn is_about_the_remote(error: &git2::Error) -> bool {
    use ErrorClass::{Callback, Http, Net, Os, Ssh, Ssl};
    let is_network = matches!(error.class(), Net | Http | Ssh | Ssl | Callback)
        || (error.class() == Os && error.message().contains("connect"));
    is_network || matches!(error.code(), ErrorCode::Auth | ErrorCode::Certificate | ErrorCode::Timeout)
}

fn explained(cause: &git2::Error) -> Error {
    let hint = match (cause.code(), cause.class()) {
        (ErrorCode::Certificate, ErrorClass::Ssh) => "; its host key must be in ~/.ssh/known_hosts",
        (ErrorCode::Certificate, _) => "; for a private authority, set SSL_CERT_FILE",
        _ => "",
    };
    Error::Other(format!("{}{hint}", cause.message()))
}

/// Finds the repository that holds `folder`, and the folder's path within it.
pub fn discover(folder: &Path) -> Result<(Repository, String)> {
    prepare_library();
    let Ok(repository) = Repository::discover(folder) else {
        refuse!("{} is not in a git repository", folder.display())
    };
    let Some(top) = repository.workdir().map(fs::canonicalize).transpose()? else {
        return Ok((repository, String::new()));
    };
    let Ok(subdir) = fs::canonicalize(folder)?.strip_prefix(top).map(|subdir| subdir.to_string_lossy().into_owned())
    else {
        bail!("{} is not in its repository's work tree", folder.display())
    };
    Ok((repository, subdir))
}
