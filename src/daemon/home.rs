//! Where a warehouse and downriver's own files for it are, and the lock that allows one writer.

use crate::error::{Context, Result};
use std::fs::{self, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub const DEFAULT_FOLDER: &str = ".downriver";
const LONGEST_SOCKET_PATH: usize = 100;

#[derive(Clone, Debug)]
pub struct Home {
    pub database: PathBuf,
    /// Holds the lock, the socket and caches. All of it can be made again.
    pub state: PathBuf,
}

impl Home {
    pub fn new(project: &Path, database: Option<&Path>, environment: &str) -> Result<Self> {
        let given =
            database.map_or_else(|| project.join(DEFAULT_FOLDER).join(format!("{environment}.duckdb")), Path::to_owned);
        // Two spellings of one file must find the same lock, also before the file exists.
        let given = std::path::absolute(given)?;
        let resolved = given
            .ancestors()
            .find_map(|known| Some(fs::canonicalize(known).ok()?.join(given.strip_prefix(known).ok()?)));
        let database: PathBuf = resolved.unwrap_or(given).components().collect();
        Ok(Self { state: database.with_added_extension("state"), database })
    }

    pub fn create(&self) -> Result<()> {
        let parent = self.state.parent().unwrap_or(&self.state);
        let create = || {
            fs::create_dir_all(parent)?;
            // Whoever can reach the socket can run SQL as this user.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.state)?;
            fs::write(self.state.join("CACHEDIR.TAG"), "Signature: 8a477f597d28d172789f06886806bc55\n")?;
            if parent.ends_with(DEFAULT_FOLDER) { fs::write(parent.join(".gitignore"), "*\n") } else { Ok(()) }
        };
        if self.state.join("CACHEDIR.TAG").exists() {
            Ok(())
        } else {
            create().with_context(|| format!("cannot create {}", self.state.display()))
        }
    }

    /// `None` if another process has it. It is held until the file is dropped.
    pub fn try_lock(&self) -> Result<Option<File>> {
        self.create()?;
        let file = File::create(self.state.join("lock"))
            .with_context(|| format!("cannot write in {}", self.state.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Of the git remote.
    pub fn clone_folder(&self) -> PathBuf {
        self.state.join("clone")
    }

    /// While it exists, automatic work is paused. It cannot be made again, so it is not in `state`.
    pub fn pause_file(&self) -> PathBuf {
        self.database.with_added_extension("paused")
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join("control.sock")
    }

    /// Calls `connect` with a path to the socket that is short enough for the system.
    pub fn with_socket<T>(&self, connect: impl FnOnce(&Path) -> std::io::Result<T>) -> std::io::Result<T> {
        if self.socket().as_os_str().len() <= LONGEST_SOCKET_PATH {
            return connect(&self.socket());
        }
        let folder = File::open(&self.state)?;
        connect(Path::new(&format!("/proc/self/fd/{}/control.sock", folder.as_raw_fd())))
    }
}
