//! Recovers what can be read of a damaged warehouse into a new file. The damaged one is kept as it is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use duckdb::Connection;
use serde::Serialize;

use super::connection::Link;
use super::{CATALOG, LOCKED, file, googlesql, log};
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::{Context, Error, Result, bail};
use crate::graph::{Kind, PARTITION_COLUMN};
use crate::ledger::{Built, Entry, Ledger, OWN_SCHEMA, Partition};
use crate::sql::{TableId, TableName, comma_list, identifier, literal};
use crate::warehouse::check_format;

const BLOCK_SIZE: u64 = 256 * 1024;
/// A row group, which is the least that a damaged block takes with it.
const ROWS_AT_ONCE: u64 = 122_880;
const MOST_ATTEMPTS: usize = 100;
const DAMAGED: &str = "_downriver_damaged";

#[derive(Default, Serialize)]
pub struct Repair {
    /// Where the damaged file now is. `None` if nothing was wrong.
    pub original: Option<PathBuf>,
    pub commits_recovered: usize,
    pub commits_lost: usize,
    /// Blocks of the catalog that were taken as they are, though their checksums are wrong.
    pub unproved_blocks: usize,
    pub tables: Vec<RecoveredTable>,
}

#[derive(Serialize)]
pub struct RecoveredTable {
    pub name: String,
    pub rows: u64,
    pub rows_lost: u64,
    /// Whether it was left out, for the next run to build it again.
    pub is_rebuilt: bool,
}

impl Repair {
    /// Whether all that cannot be computed again is known to be as it was.
    pub fn is_whole(&self) -> bool {
        let is_sure = |table: &RecoveredTable| table.is_rebuilt || table.rows_lost == 0 && self.unproved_blocks == 0;
        self.commits_lost == 0 && self.tables.iter().all(is_sure)
    }
}

/// The caller holds the lock that admits one writer. `scratch` is a folder on the same file system.
pub fn repair(database: &Path, scratch: &Path, cancel: &Cancel) -> Result<Repair> {
    let is_sound = match check(database, cancel) {
        Err(error) if error.to_string().contains(LOCKED) => {
            bail!("another program holds {}; close it there first", database.display())
        }
        // The next run sets that log aside.
        Err(error) => file::was_replaced(database, &error.to_string()),
        Ok(()) => true,
    };
    if is_sound {
        return Ok(Repair::default());
    }
    let folder = tempfile::tempdir_in(scratch)?;
    let mut salvage = Salvage {
        database,
        copy: folder.path().join("copy.duckdb"),
        repaired: folder.path().join("repaired.duckdb"),
        log_limits: [usize::MAX; 2],
        has_sound_header: true,
        accepted: BTreeSet::new(),
        cancel,
    };
    fs::copy(database, &salvage.copy)?;
    let mut repair =
        salvage.run().with_context(|| format!("nothing could be recovered from {}", database.display()))?;

    let original = database.with_added_extension(format!("damaged-{}", chrono::Utc::now().format("%Y%m%dT%H%M%S")));
    fs::hard_link(database, &original)?;
    for (log, kept) in file::logs_of(database).iter().zip(file::logs_of(&original)).filter(|(log, _)| log.exists()) {
        fs::copy(log, kept)?;
    }
    fs::set_permissions(&salvage.repaired, fs::metadata(database)?.permissions())?;
    fs::File::open(&salvage.repaired)?.sync_all()?;
    fs::rename(&salvage.repaired, database)?;
    for log in file::logs_of(database).iter().filter(|log| log.exists()) {
        fs::remove_file(log)?;
    }
    repair.original = Some(original);
    Ok(repair)
}

fn open(database: &Path, cancel: &Cancel) -> Result<Link> {
    let connection = Connection::open_in_memory()?;
    googlesql::register(&connection)?;
    let link = Link::new(connection, cancel);
    link.execute(&format!("ATTACH {} AS {DAMAGED} (TYPE duckdb, READ_ONLY)", literal(&database.to_string_lossy())))?;
    Ok(link)
}

/// Each table, with about how many rows it has.
fn tables(link: &Link) -> Result<Vec<(TableName, u64)>> {
    let listing = format!(
        "SELECT schema_name, table_name, estimated_size::VARCHAR FROM duckdb_tables() WHERE database_name = '{DAMAGED}' ORDER BY table_oid"
    );
    let table = |row: Vec<Option<String>>| {
        let [schema, name, rows] = std::array::from_fn(|index| row[index].clone().unwrap_or_default());
        (TableName::new(&schema, &name), rows.parse().unwrap_or(0))
    };
    Ok(link.texts(&listing)?.into_iter().map(table).collect())
}

fn read_all(link: &Link, table: &TableName) -> Result<()> {
    link.texts(&format!("SELECT max(hash(_row))::VARCHAR FROM {DAMAGED}.{table} AS _row")).map(drop)
}

fn check(database: &Path, cancel: &Cancel) -> Result<()> {
    file::check_logs(database).map_err(Error::Other)?;
    let link = open(database, cancel)?;
    tables(&link)?.iter().try_for_each(|(table, _)| read_all(&link, table))
}

fn number_after(error: &Error, words: &str) -> Option<u64> {
    error.to_string().split_once(words)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// The offset of the block whose checksum is wrong, and the checksum that its content has.
fn bad_block(error: &Error) -> Option<(u64, u64)> {
    let offset = number_after(error, "in block at location ")?;
    let is_header = offset < file::HEADERS_LENGTH && offset.is_multiple_of(4096);
    let is_block = offset >= file::HEADERS_LENGTH && (offset - file::HEADERS_LENGTH).is_multiple_of(BLOCK_SIZE);
    (is_header || is_block).then_some((offset, number_after(error, "computed checksum ")?))
}

/// Corrects the record of a table that has lost rows. Where each partition replaces its own rows, the next
/// run loads all that are still listed.
fn after_loss(ledger: &Ledger, id: &TableId, rows: u64) -> Vec<Entry> {
    let record = ledger.node(id);
    let Some(built) = &record.built else { return Vec::new() };
    let mut built = Built { rows, undoable: Vec::new(), ..built.clone() };
    let mut entries = Vec::new();
    if built.columns.iter().any(|column| column.is_named(PARTITION_COLUMN)) {
        built.inputs.partitions = None;
        entries.extend(record.partitions().iter().map(|(key, known)| {
            let stale = Partition { version: Digest::default(), ..known.clone() };
            Entry::partition(id, built.generation, key, stale)
        }));
    }
    entries.push(Entry::built(id, built));
    entries
}

struct Salvage<'a> {
    database: &'a Path,
    copy: PathBuf,
    repaired: PathBuf,
    /// How far each log can be replayed.
    log_limits: [usize; 2],
    has_sound_header: bool,
    /// The blocks that were given the checksum of their content.
    accepted: BTreeSet<u64>,
    cancel: &'a Cancel,
}

impl Salvage<'_> {
    fn run(&mut self) -> Result<Repair> {
        self.has_sound_header = file::check_logs(self.database).is_ok();
        for _ in 0..MOST_ATTEMPTS {
            let mut repair = self.write_logs()?;
            match open(&self.copy, self.cancel) {
                Err(error) => self.get_past(error)?,
                Ok(link) => match self.bad_catalog_block(&link)? {
                    Some(block) => self.accept(block)?,
                    None => {
                        repair.unproved_blocks = self.accepted.len();
                        repair.tables = self.copy_tables(&link)?;
                        return Ok(repair);
                    }
                },
            }
        }
        bail!("it is damaged in more than {MOST_ATTEMPTS} places")
    }

    /// Gives the copy as much of the logs as is thought to be sound.
    fn write_logs(&self) -> Result<Repair> {
        let mut repair = Repair::default();
        for ((log, copy), limit) in
            file::logs_of(self.database).iter().zip(file::logs_of(&self.copy)).zip(self.log_limits)
        {
            let Ok(whole) = fs::read(log) else { continue };
            let mut sound = if self.has_sound_header { whole.clone() } else { log::salvage(&whole, limit) };
            // A commit builds on those before it.
            if repair.commits_lost > 0 {
                sound.clear();
            }
            repair.commits_recovered += log::count_commits(&sound);
            repair.commits_lost += log::count_commits(&whole).saturating_sub(log::count_commits(&sound));
            // The end of the last commit can itself be what is damaged.
            if limit != usize::MAX {
                repair.commits_lost = repair.commits_lost.max(1);
            }
            fs::write(copy, sound)?;
        }
        Ok(repair)
    }

    fn get_past(&mut self, error: Error) -> Result<()> {
        if let Some(block) = bad_block(&error) {
            return self.accept(block);
        }
        if !error.to_string().contains("WAL") {
            return Err(error);
        }
        if std::mem::take(&mut self.has_sound_header) {
            return Ok(());
        }
        let log = usize::from(error.to_string().contains(".wal.checkpoint"));
        let length = fs::metadata(&file::logs_of(&self.copy)[log])?.len();
        // Where the error does not say, one commit less is tried.
        let limit = number_after(&error, "byte position ").unwrap_or(u64::MAX).min(length.checked_sub(1).ok_or(error)?);
        self.log_limits[log] = limit as usize;
        Ok(())
    }

    /// Nothing can be read without the catalog, so its blocks are taken as they are. A kill during a
    /// checkpoint leaves such a block, with all that matters in it unharmed.
    fn accept(&mut self, (offset, checksum): (u64, u64)) -> Result<()> {
        if !self.accepted.insert(offset) {
            bail!("the block at byte {offset} cannot be read");
        }
        Ok(fs::File::options().write(true).open(&self.copy)?.write_all_at(&checksum.to_le_bytes(), offset)?)
    }

    /// Parts of the catalog are read only with the table that they describe.
    fn bad_catalog_block(&self, link: &Link) -> Result<Option<(u64, u64)>> {
        let offsets = format!(
            "SELECT ({} + block_id * {BLOCK_SIZE})::VARCHAR FROM pragma_metadata_info('{DAMAGED}')",
            file::HEADERS_LENGTH
        );
        let catalog = link.first_column(&offsets)?;
        let errors = tables(link)?.into_iter().filter_map(|(table, _)| read_all(link, &table).err());
        Ok(errors.filter_map(|error| bad_block(&error)).find(|(offset, _)| catalog.contains(&Some(offset.to_string()))))
    }

    fn copy_tables(&self, link: &Link) -> Result<Vec<RecoveredTable>> {
        let ledger = self.ledger(link)?;
        let tables = tables(link)?;
        let has_damaged_rows =
            !self.accepted.is_empty() || tables.iter().any(|(table, _)| read_all(link, table).is_err());
        link.execute(&format!("ATTACH {} AS {CATALOG} (TYPE duckdb)", literal(&self.repaired.to_string_lossy())))?;
        link.execute_all(&format!("COPY FROM DATABASE {DAMAGED} TO {CATALOG} (SCHEMA)"))?;
        let mut recovered = Vec::new();
        let mut corrections = Vec::new();
        for (table, size) in tables {
            let is_derived = ledger.definition(&table.id()).is_some_and(|definition| definition.kind == Kind::Table);
            let name = table.id().to_string();
            let mut found = RecoveredTable { name, rows: 0, rows_lost: 0, is_rebuilt: is_derived && has_damaged_rows };
            let stored = link.first_column(&format!(
                "SELECT column_name FROM duckdb_columns() WHERE NOT is_generated AND database_name = '{DAMAGED}'
                 AND schema_name = {} AND table_name = {} ORDER BY column_index",
                literal(&table.schema),
                literal(&table.name)
            ))?;
            let columns = comma_list(stored.iter().flatten().map(|name| identifier(name)));
            let insert = format!("INSERT INTO {CATALOG}.{table} ({columns}) SELECT {columns} FROM {DAMAGED}.{table}");
            if found.is_rebuilt {
                link.execute(&format!("DROP TABLE {CATALOG}.{table}"))?;
            } else if read_all(link, &table).is_ok() {
                found.rows = link.execute(&insert)?;
            } else {
                for start in (0..size).step_by(ROWS_AT_ONCE as usize) {
                    match link.execute(&format!("{insert} WHERE rowid >= {start} AND rowid < {}", start + ROWS_AT_ONCE))
                    {
                        Ok(rows) => found.rows += rows,
                        Err(error) if file::is_damage(&error.to_string()) => {
                            found.rows_lost += ROWS_AT_ONCE.min(size - start)
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
            if found.rows_lost > 0 {
                corrections.extend(after_loss(&ledger, &table.id(), found.rows));
            }
            if table.schema != OWN_SCHEMA || found.rows_lost > 0 {
                recovered.push(found);
            }
        }
        if !corrections.is_empty() {
            let log = format!("{CATALOG}.{OWN_SCHEMA}.log");
            let entries = serde_json::to_string(&corrections)?;
            link.execute(&format!("INSERT INTO {log} SELECT max(sequence) + 1, {} FROM {log}", literal(&entries)))?;
        }
        link.execute(&format!("DETACH {CATALOG}"))?;
        Ok(recovered)
    }

    /// Empty if it cannot be read. Then no table is known to be derived.
    fn ledger(&self, link: &Link) -> Result<Ledger> {
        if let Ok(format) = link.number(&format!("SELECT max(version) FROM {DAMAGED}.{OWN_SCHEMA}.format")) {
            check_format(format)?;
        }
        let log = link.first_column(&format!("SELECT entries FROM {DAMAGED}.{OWN_SCHEMA}.log ORDER BY sequence"));
        let commits = log.unwrap_or_default().into_iter().flatten();
        Ok(commits.filter_map(|entries| serde_json::from_str::<Vec<Entry>>(&entries).ok()).flatten().collect())
    }
}
