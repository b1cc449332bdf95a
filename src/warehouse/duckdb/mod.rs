//! The DuckDB engine. The file is open only while something uses it, so other programs can read it.

mod batch;
mod compare;
mod connection;
mod file;
mod fit;
mod googlesql;
mod hooks;
mod init_objects;
mod journal;
mod ledger;
mod log;
mod one_scan;
mod order;
pub mod repair;
mod session;
mod setup;
mod syntax;
mod write;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use duckdb::{Config, Connection};
use parking_lot::Mutex;

use super::{Access, LedgerLog, Session, Stored, Warehouse};
use crate::cancel::Cancel;
use crate::capabilities::{Capabilities, Costs};
use crate::error::{Context, Error, Result, bail};
use crate::fault::Fault;
use crate::graph::{InitStatement, Lifetime, Setup};
use crate::runtime::in_parallel;
use crate::sql::{DEFAULT_SCHEMA, Dialect, identifier, literal};
use crate::stamp::Stamp;
use connection::Link;
use session::DuckDbSession;
use setup::{Extent, Preparation};

/// The file is attached under a fixed name. Its own name could clash with a schema's.
const CATALOG: &str = "_downriver_warehouse";

const LOCKED: &str = "Could not set lock";

pub const CAPABILITIES: Capabilities = Capabilities {
    dialect: Dialect::DuckDb,
    has_transactional_ddl: true,
    is_shared: false,
    keeps_journals: true,
    costs: Costs::Time { nanos_per_compared_value: 40 },
};

pub struct DuckDb {
    path: PathBuf,
    access: Access,
    /// How long to wait for another program to let go of the file.
    patience: Option<Duration>,
    state: Mutex<State>,
    blocked_by: Mutex<Option<String>>,
    /// That of the ledger, or 0 while there is none.
    format: AtomicU32,
}

#[derive(Default)]
struct State {
    /// An in-memory database, to which the file is attached.
    instance: Option<Connection>,
    is_attached: bool,
    /// Sessions, and whatever else keeps the file open.
    users: usize,
    sessions: usize,
    idle: Vec<Connection>,
    /// Schemas that are known to exist.
    schemas: HashSet<String>,
    setup: Setup,
    applied: Option<Setup>,
    must_repeat_init_sql: bool,
    /// The files that `init_sql` has attached, each with its inode.
    attached_files: Vec<(PathBuf, Option<u64>)>,
    /// The statements of `init_sql` that waited for nodes, and have run since the file was opened.
    late_statements: HashSet<String>,
    has_init_objects: bool,

    /// The file and its write-ahead log as we left them.
    left_as: Option<[Option<Stamp>; 2]>,
    /// Of the file that is attached.
    inode: Option<u64>,
    /// Whether it was found changed on opening, and the ledger has not been read since.
    is_unread: bool,
}

impl DuckDb {
    pub fn new(path: &Path, access: Access, patience: Option<Duration>) -> Self {
        let (state, blocked_by, format) = Default::default();
        Self { path: path.to_owned(), access, patience, state, blocked_by, format }
    }

    fn instance<'s>(&self, state: &'s mut State) -> Result<&'s Connection> {
        let instance = match state.instance.take() {
            Some(instance) => instance,
            None => {
                let spill = match self.access {
                    Access::Write => self.path.with_added_extension("tmp"),
                    Access::Read => std::env::temp_dir().join(format!("downriver-{}", std::process::id())),
                };
                // That cache trusts a file's date, and an older copy can be put back under the same one.
                let config = Config::default()
                    .with("enable_external_file_cache", "false")?
                    .with("temp_directory", spill.to_string_lossy())?;
                let instance = Connection::open_in_memory_with_flags(config)?;
                googlesql::register(&instance)?;
                // Closing checkpoints anyway, and one in the middle of a pass would hold up every node.
                instance.execute_batch("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL checkpoint_threshold = '64MB'")?;
                instance
            }
        };
        Ok(state.instance.insert(instance))
    }

    /// Gives the program that holds the file, if that is what prevents it.
    fn attach(&self, state: &mut State) -> Result<Option<String>> {
        if state.is_attached {
            return Ok(None);
        }
        state.is_unread |= state.left_as != Some(file::stamps(&self.path));
        let mode = if self.access == Access::Read { ", READ_ONLY" } else { "" };
        let statement = format!("ATTACH {} AS {CATALOG} (TYPE duckdb{mode})", literal(&self.path.to_string_lossy()));

        let instance = self.instance(state)?;
        let attach = || {
            file::check_logs(&self.path)?;
            instance.execute_batch(&statement).map_err(|error| error.to_string())
        };
        let has_made_way = |message: &str| {
            self.access == Access::Write && !message.contains(LOCKED) && file::make_way(&self.path, message)
        };
        match attach().or_else(|message| if has_made_way(&message) { attach() } else { Err(message) }) {
            Ok(()) => (state.is_attached, state.inode) = (true, file::inode(&self.path)),
            Err(message) if message.contains(LOCKED) => {
                let holder = message.split_once("is held in ").and_then(|(_, rest)| rest.split_inclusive(')').next());
                return Ok(Some(holder.unwrap_or("another program").to_owned()));
            }
            Err(message) if file::is_damage(&message) => {
                bail!("{} is damaged, and is left as it is: {message}\n  hint: {}", self.path.display(), file::WAY_ON)
            }
            Err(message) => bail!("cannot open {}: {message}", self.path.display()),
        }
        Ok(None)
    }

    /// A connection to the file. The caller must end it with [`Self::end_session`].
    fn connect(&self, cancel: &Cancel, prepare: impl FnOnce(&mut State) -> Result<Connection>) -> Result<Connection> {
        let started = Instant::now();
        loop {
            let mut state = self.state.lock();
            let Some(holder) = self.attach(&mut state)? else {
                *self.blocked_by.lock() = None;
                let connection = prepare(&mut state);
                state.users += 1;
                state.sessions += 1;
                drop(state);
                return connection.inspect_err(|_| drop(self.end_session(None)));
            };
            drop(state);
            if self.patience.is_some_and(|patience| started.elapsed() > patience) {
                bail!("{} is held by {holder}; close it there and try again", self.path.display());
            }
            if started.elapsed() > Duration::from_millis(200)
                && self.blocked_by.lock().replace(holder.clone()).is_none()
            {
                tracing::warn!("waiting for {holder} to let go of {}", self.path.display());
            }
            let pause = (started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(500));
            cancel.sleep(pause).inspect_err(|_| *self.blocked_by.lock() = None)?;
        }
    }

    fn plain_connection(&self, state: &mut State) -> Result<Connection> {
        let connection = self.instance(state)?.try_clone()?;
        connection.execute_batch(&format!("USE {CATALOG}"))?;
        Ok(connection)
    }

    fn prepared_connection(&self, state: &mut State, cancel: &Cancel) -> Result<Connection> {
        let is_new_setup = state.must_repeat_init_sql || state.applied.as_ref() != Some(&state.setup);
        // A variable or temporary table must hold what its files and tables hold now.
        let reads_data = |statement: &InitStatement| {
            statement.lifetime == Lifetime::Connection
                && statement.nodes.is_empty()
                && !(statement.files.is_empty() && statement.tables.is_empty())
        };
        if is_new_setup || state.setup.statements().iter().any(reads_data) {
            state.idle.clear();
        }
        if let Some(connection) = state.idle.pop() {
            return Ok(connection);
        }
        let connection = self.plain_connection(state)?;
        let extent = if is_new_setup || self.access == Access::Read {
            Extent::Database(self.access)
        } else {
            Extent::Connection
        };
        let preparation = Preparation { setup: &state.setup, extent, has_init_objects: state.has_init_objects };
        let connection = preparation.apply(connection, cancel)?;
        if is_new_setup {
            state.has_init_objects |= state.setup.statements().iter().any(|statement| statement.object.is_some());
            state.late_statements.clear();
            state.applied = Some(state.setup.clone());
            state.must_repeat_init_sql = false;
            if !state.setup.statements().is_empty() {
                state.attached_files = attached_files(&connection)?;
            }
        }
        Ok(connection)
    }

    /// Creates it outside any node's transaction, since two of those would conflict over it.
    fn ensure_schema(&self, schema: &str) -> Result<()> {
        let mut state = self.state.lock();
        if ![DEFAULT_SCHEMA, "temp", session::SCRATCH].contains(&schema) && !state.schemas.contains(schema) {
            self.instance(&mut state)?
                .execute_batch(&format!("CREATE SCHEMA IF NOT EXISTS {CATALOG}.{}", identifier(schema)))?;
            state.schemas.insert(schema.to_owned());
        }
        Ok(())
    }

    fn end_session(&self, reusable: Option<Connection>) -> Result<()> {
        let mut state = self.state.lock();
        state.idle.extend(reusable);
        state.sessions -= 1;
        self.end_use(&mut state)
    }

    /// The last use to end closes the file.
    fn end_use(&self, state: &mut State) -> Result<()> {
        state.users -= 1;
        if state.users > 0 { Ok(()) } else { self.close(state) }
    }

    fn close(&self, state: &mut State) -> Result<()> {
        if !state.is_attached {
            return Ok(());
        }
        state.idle.clear();
        state.attached_files.clear();
        // A new instance each time, so that nothing which a hook set or attached outlives the run.
        let closed = state.instance.take().map(|instance| instance.execute_batch(&format!("DETACH {CATALOG}")));
        state.is_attached = false;
        state.applied = None;
        state.schemas.clear();
        let is_in_place = self.access == Access::Read || file::inode(&self.path) == state.inode;
        state.left_as = (is_in_place && closed.as_ref().is_some_and(Result::is_ok)).then(|| file::stamps(&self.path));
        if !is_in_place {
            bail!("{} was deleted or replaced during the run, which must be made again", self.path.display());
        }
        closed.transpose().map(drop).with_context(|| format!("cannot close {}", self.path.display()))
    }
}

fn attached_files(connection: &Connection) -> Result<Vec<(PathBuf, Option<u64>)>> {
    let query = format!("SELECT path FROM duckdb_databases() WHERE path IS NOT NULL AND database_name <> '{CATALOG}'");
    let paths: Vec<String> = connection.prepare(&query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(paths.into_iter().map(|path| (PathBuf::from(&path), file::inode(path.as_ref()))).collect())
}

/// The part of a set-up that another cannot undo. Objects are tracked, and replaced or dropped.
fn lasting_part(setup: &Setup) -> impl PartialEq {
    let statements = setup.statements().iter().filter(|statement| statement.object.is_none());
    (&setup.time_zone, &setup.memory_limit, setup.threads, Vec::from_iter(statements.map(|statement| &statement.sql)))
}

impl Warehouse for DuckDb {
    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn repeat_init_sql(&self) {
        self.state.lock().must_repeat_init_sql = true;
    }

    fn must_restart_for(&self, setup: &Setup) -> bool {
        let state = self.state.lock();
        state.applied.as_ref().is_some_and(|applied| lasting_part(applied) != lasting_part(setup))
            || state.attached_files.iter().any(|(path, inode)| file::inode(path) != *inode)
    }

    fn restart(&self, cancel: &Cancel) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            if state.sessions == 0 {
                return self.close(&mut state);
            }
            drop(state);
            cancel.sleep(Duration::from_millis(20))?;
        }
    }
    fn configure(&self, setup: &Setup) {
        self.state.lock().setup = setup.clone();
    }

    fn session(&self, cancel: &Cancel) -> Result<Box<dyn Session + '_>> {
        cancel.check()?;
        let connection = self.connect(cancel, |state| self.prepared_connection(state, cancel))?;
        Ok(Box::new(DuckDbSession::new(self, Link::new(connection, cancel))))
    }

    fn read_ledger(&self, cancel: &Cancel) -> Result<Stored> {
        let connection = self.connect(cancel, |state| self.plain_connection(state))?;
        let mut session = DuckDbSession::new(self, Link::new(connection, cancel));
        session.is_reusable = false;
        session.read_ledger()
    }

    fn add_user(&self) {
        self.state.lock().users += 1;
    }

    fn remove_user(&self) -> Result<()> {
        self.end_use(&mut self.state.lock())
    }

    fn warm_up(&self) {
        // An error here comes again, and is reported, when a session needs the instance.
        let _ = self.instance(&mut self.state.lock());
    }

    fn open_now(&self) -> Result<()> {
        match self.attach(&mut self.state.lock())? {
            Some(holder) => Err(Error::Locked(holder)),
            None => Ok(()),
        }
    }

    fn may_have_changed(&self) -> bool {
        let state = self.state.lock();
        state.is_unread || (!state.is_attached && state.left_as != Some(file::stamps(&self.path)))
    }

    fn blocked_by(&self) -> Option<String> {
        self.blocked_by.lock().clone()
    }

    fn syntax_errors(&self, queries: &[&str]) -> Result<Vec<Option<Fault>>> {
        let shares = Vec::from_iter(queries.chunks(queries.len().div_ceil(self.concurrency()).max(32)));
        let each = in_parallel(&shares, |share| {
            let connection = self.instance(&mut self.state.lock())?.try_clone()?;
            syntax::errors(&connection, share)
        });
        Ok(each.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    fn concurrency(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        // One more than the cores, since a commit waits for the disk.
        self.state.lock().setup.threads.unwrap_or(cores + 1)
    }
}
