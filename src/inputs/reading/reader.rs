//! Finds the reads in a node's SQL, and has their files surveyed.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::options::{Folders, Options};
use super::schema::Surveyed;
use super::survey::{Layout, Local, Survey};
use super::{AskEngine, Finding, Reading, csv, folders, json, parquet};
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::graph::{Kind, Node, Script};
use crate::inputs::{File, Files, Pattern, Pins, remote, shown};
use crate::runtime::in_parallel;
use crate::snapshot::extension;
use crate::sql::reads::{Format, Read};
use crate::sql::references::{is_remote, is_url};
use crate::sql::{Dialect, statement};

const PARQUET_FILES_AT_ONCE: usize = 2000;

/// Makes a node's SQL ready to run.
pub struct Reader<'a> {
    pub files: &'a Files<'a>,
    pub node: &'a Node,
    pub pins: &'a Pins,
    pub cancel: &'a Cancel,
    pub ask: AskEngine<'a>,
}

/// A read, with the files that it names now.
pub(super) struct Located {
    pub read: Read,
    /// See [`Reading::schemas`].
    pub key: String,
    /// Whether it names the same files in each execution of the node.
    pub is_constant: bool,
    /// `None` if it is left to the engine.
    pub options: Option<Options>,
    pub files: Vec<File>,
    /// Whether the engine would take other files for its patterns too.
    pub has_by_products: bool,
}

/// A file to survey.
struct Wanted<'a> {
    file: &'a File,
    format: Format,
    options: &'a Options,
    key: Digest,
}

type Outcome<'a> = (&'a Wanted<'a>, Result<Arc<Survey>>);

impl Reader<'_> {
    /// For SQL that is not the node's own script, such as a test.
    pub fn query(&self, sql: &str) -> Result<String> {
        let script = Script { query: sql.to_owned(), ..Script::default() };
        Ok(self.prepare(&script, &Reading::default(), false)?.query)
    }

    pub fn script(&self, script: &Script, reading: &Reading) -> Result<Script> {
        self.prepare(script, reading, self.node.kind() == Kind::View)
    }

    fn prepare(&self, script: &Script, reading: &Reading, is_stored: bool) -> Result<Script> {
        if self.node.dialect() == Dialect::GoogleSql {
            return Ok(script.clone());
        }
        let mut statements = Vec::new();
        for (sql, reads) in script.statements().zip(self.locate(script)?) {
            let sql = self.respelled(sql, &reads, reading, is_stored)?;
            statements.push(self.files.localized(&sql, is_stored, self.pins, self.cancel)?);
        }
        let after = statements.split_off(script.before.len() + 1);
        let query = statements.pop().unwrap_or_default();
        Ok(Script { before: statements, query, after })
    }

    /// The files of the scripts' reads. One that cannot be surveyed shows nothing, and fails when it is read.
    pub fn findings(&self, scripts: &[Script]) -> Result<Vec<Finding>> {
        if self.node.dialect() == Dialect::GoogleSql {
            return Ok(Vec::new());
        }
        let located = in_parallel(scripts, |script| self.locate(script).unwrap_or_default());
        let mut reads = Vec::from_iter(located.into_iter().flatten().flatten());
        // What all partitions read is read whole by each.
        reads.retain(|read| !(read.is_constant && self.node.partitioning.is_some()));

        let mut findings = Vec::new();
        for (read, files) in reads.iter().zip(self.survey(&reads)?) {
            let unknown = |file: &File| Surveyed {
                path: file.path.clone(),
                name: shown(&file.path),
                survey: Arc::new(Survey::without_fields(Layout::Unknown)),
                folders: BTreeMap::new(),
            };
            let files = files.into_iter().zip(&read.files).map(|(found, file)| found.unwrap_or_else(|_| unknown(file)));
            let format = read.read.format.unwrap_or(Format::Csv);
            findings.extend(files.map(|file| Finding { read: read.key.clone(), format, file }));
        }
        Ok(findings)
    }

    /// The reads of each statement.
    fn locate(&self, script: &Script) -> Result<Vec<Vec<Located>>> {
        let mut counts: HashMap<Digest, usize> = HashMap::new();
        let mut written = Vec::new();
        let mut statements = Vec::new();
        for sql in script.statements() {
            let mut reads = Vec::new();
            for read in Read::all_in(sql)? {
                let is_constant = read.patterns.iter().all(|pattern| self.node.files.contains(pattern));
                let mut located = Located {
                    key: String::new(),
                    is_constant,
                    options: Options::of(&read),
                    files: Vec::new(),
                    has_by_products: false,
                    read,
                };
                self.list(&mut located, &written)?;
                let patterns =
                    is_constant.then(|| Vec::from_iter(located.read.patterns.iter().map(|pattern| shown(pattern))));
                let kind = Digest::of_json(&(patterns, located.read.format, &located.options));
                let count = counts.entry(kind).or_default();
                *count += 1;
                located.key = format!("{kind}-{count}");
                reads.push(located);
            }
            statements.push(reads);
            written.extend(statement::written_file(sql).map(|path| self.files.root.join(path)));
        }
        Ok(statements)
    }

    /// `written` are the files that earlier statements are about to write.
    fn list(&self, located: &mut Located, written: &[impl AsRef<Path>]) -> Result<()> {
        let mut is_known = true;
        for pattern in &located.read.patterns {
            if is_remote(pattern) {
                located.files.extend(self.files.list(pattern)?.iter().cloned());
                continue;
            }
            let local = if is_url(pattern) { None } else { Pattern::new(&self.files.root, pattern).ok() };
            // Of a folder, the engine picks the files itself.
            let Some(local) = local.filter(|local| local.is_glob() || !local.location.is_dir()) else {
                is_known = false;
                continue;
            };
            // A node upstream may have written files since the run listed them.
            let listing = self.files.list_local(pattern)?;
            is_known &= !listing.files.is_empty() && !written.iter().any(|path| local.is_affected_by(path.as_ref()));
            located.has_by_products |= listing.has_by_products;
            located.files.extend(listing.files);
        }
        if !is_known || located.files.is_empty() {
            located.options = None;
            located.has_by_products = false;
        }
        Ok(())
    }

    /// The files of each read that is not left to the engine.
    pub(super) fn survey(&self, reads: &[Located]) -> Result<Vec<Vec<Result<Surveyed>>>> {
        let mut wanted = Vec::new();
        for read in reads {
            let (Some(options), Some(format)) = (&read.options, read.read.format) else { continue };
            let manner = Digest::of_json(&(format, options));
            wanted.extend(read.files.iter().map(|file| Wanted {
                file,
                format,
                options,
                key: manner.and(file.content()),
            }));
        }
        let surveys = &self.files.caches.surveys;
        let mut found: HashMap<Digest, Arc<Survey>> = HashMap::new();
        found.extend(wanted.iter().filter_map(|wanted| Some((wanted.key, surveys.get(wanted.key)?))));
        let missing = Vec::from_iter(wanted.iter().filter(|wanted| !found.contains_key(&wanted.key)));
        let mut errors: HashMap<(&str, Digest), Error> = HashMap::new();
        for (wanted, survey) in self.survey_anew(missing)? {
            match survey {
                Err(error) => drop(errors.insert((&wanted.file.path, wanted.key), error)),
                // What was seen may not be the content that has this digest.
                Ok(survey) if wanted.file.has_moved() => drop(found.insert(wanted.key, survey)),
                Ok(survey) => drop(found.insert(wanted.key, surveys.put(wanted.key, survey))),
            }
        }
        self.cancel.check()?;
        let unknown = Arc::new(Survey::without_fields(Layout::Unknown));
        let mut each = wanted.iter().map(|wanted| match errors.get(&(wanted.file.path.as_str(), wanted.key)) {
            Some(error) => Err(error.clone()),
            None => Ok(surveyed(wanted, found.get(&wanted.key).unwrap_or(&unknown).clone())),
        });
        let count = |read: &Located| if read.options.is_some() { read.files.len() } else { 0 };
        Ok(reads.iter().map(|read| each.by_ref().take(count(read)).collect()).collect())
    }

    /// Leaves out a file that cannot be opened, since the engine says better why.
    fn survey_anew<'w>(&self, missing: Vec<&'w Wanted<'w>>) -> Result<Vec<Outcome<'w>>> {
        let (local, remote): (Vec<_>, Vec<_>) =
            missing.into_iter().partition(|wanted| wanted.file.location().is_some());
        let (parquet, text): (Vec<_>, Vec<_>) =
            local.into_iter().partition(|wanted| wanted.format == Format::Parquet && wanted.file.size > 0);
        let location = |wanted: &&'w Wanted<'w>| wanted.file.location().unwrap_or(Path::new(""));
        let at = |wanted: &&'w Wanted<'w>| self.survey_at(wanted, location(wanted));
        let mut surveys =
            if text.len() > 1 { text.par_iter().map(at).collect() } else { Vec::from_iter(text.iter().map(at)) };
        for some in parquet.chunks(PARQUET_FILES_AT_ONCE) {
            surveys.extend(parquet::survey(&Vec::from_iter(some.iter().map(location)), self.ask)?.into_iter().map(Ok));
        }
        if !remote.is_empty() {
            surveys.extend(in_parallel(&remote, |wanted| {
                let pins = Pins::default();
                self.survey_at(wanted, &self.files.copy_of(wanted.file, &pins, self.cancel)?)
            }));
        }
        let all = text.into_iter().chain(parquet).chain(remote);
        Ok(all.zip(surveys).filter_map(|(wanted, survey)| Some((wanted, survey.transpose()?))).collect())
    }

    fn survey_at(&self, wanted: &Wanted<'_>, location: &Path) -> Result<Option<Arc<Survey>>> {
        let name = shown(&wanted.file.path);
        let file = Local { location, name: &name };
        let survey = match wanted.format {
            _ if location.metadata().is_ok_and(|found| found.len() == 0) => Ok(Survey::without_fields(Layout::Empty)),
            Format::Parquet => return Ok(parquet::survey(&[location], self.ask)?.remove(0)),
            _ if extension(&name) == "zst" => return Ok(None),
            Format::Csv => csv::survey(file, wanted.options, self.cancel),
            Format::Json => json::survey(file, wanted.options, self.cancel),
        };
        match survey {
            Err(error) if error.fault().is_none() && !error.is_stop() => Ok(None),
            survey => Ok(Some(Arc::new(survey?))),
        }
    }
}

fn surveyed(wanted: &Wanted<'_>, survey: Arc<Survey>) -> Surveyed {
    let path = &wanted.file.path;
    let name = shown(path);
    let mut pairs = BTreeMap::new();
    if wanted.options.folders != Folders::Ignored {
        let folder = if remote::is_on_the_web(path) { &name } else { path }.rsplit_once('/').unwrap_or_default().0;
        for (key, value) in folders::pairs(folder) {
            // Where the read gives the type, it only matters whether there is a value.
            let is_given = wanted.options.folders == Folders::AllText || wanted.options.type_of(key).is_some();
            pairs.insert(
                key.to_owned(),
                folders::decoded(value).map(|value| if is_given { String::new() } else { value }),
            );
        }
    }
    Surveyed { path: path.clone(), name, survey, folders: pairs }
}
