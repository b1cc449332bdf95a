//! Writes a read again, so that it leaves the engine nothing to guess.
//!
//! Where options can say it all, the read stays one call. Otherwise it becomes a subquery, with a
//! call for each run of files that are laid out alike.

use itertools::Itertools;

use super::csv_calls::CsvCall;
use super::csv_columns::unclear_number;
use super::options::{self, Folders, Options, Typing};
use super::schema::{Column, Schema, Surveyed};
use super::survey::Layout;
use crate::error::Result;
use crate::sql::reads::{Format, Read};

use crate::sql::types::Type;
use crate::sql::{comma_list, identifier, literal};

/// With more runs than this, like files are read together, and rows no longer come in the order of their paths.
const MOST_RUNS: usize = 64;

pub struct Spelling<'a> {
    pub read: &'a Read,
    pub options: &'a Options,
    pub schema: &'a Schema,
    /// Those that the read gives.
    pub columns: Vec<Column<'a>>,
    /// Whether the read's own patterns name just the files that are to be read.
    pub has_exact_patterns: bool,
    /// Whether the SQL is kept, as a view's is, and so may meet other files than these.
    pub is_stored: bool,
}

pub enum Spelled {
    Call(String),
    /// Each branch is a select list, and all that follows it.
    Union(Vec<(Vec<String>, String)>),
}

/// The files of a read that is left to the engine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    One,
    /// Several that start with the same line.
    Alike,
    Unlike,
}

/// What one call reads.
pub struct Run<'a> {
    pub first: &'a Surveyed,
    pub patterns: Vec<String>,
}

fn are_alike(one: &Surveyed, other: &Surveyed) -> bool {
    let folders =
        |file: &Surveyed| Vec::from_iter(file.folders.iter().map(|(key, value)| (key.clone(), value.is_none())));
    let is_laid_out_alike = match (&one.survey.layout, &other.survey.layout) {
        (Layout::Json(one), Layout::Json(other)) => {
            one == other || !one.has_byte_order_mark && !other.has_byte_order_mark
        }
        (own, others) => {
            let names = one.survey.fields.iter().map(|field| &field.name);
            own == others && names.eq(other.survey.fields.iter().map(|field| &field.name))
        }
    };
    is_laid_out_alike && folders(one) == folders(other)
}

fn folder_value<'f>(file: &'f Surveyed, name: &str) -> Option<&'f Option<String>> {
    file.folders.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

pub fn pairs(names_and_types: impl Iterator<Item = (impl AsRef<str>, String)>) -> String {
    let pairs = names_and_types.map(|(name, data_type)| format!("{}: {}", literal(name.as_ref()), literal(&data_type)));
    format!("{{{}}}", comma_list(pairs))
}

/// Whether one of `options`, each a name with its value, has this name.
pub fn is_among(name: &str, options: &[String]) -> bool {
    options.iter().any(|option| option.split(' ').next() == Some(name))
}

/// For a read that no survey can help: the engine looks at every row of every file.
pub fn with_full_sample(read: &Read, patterns: &[String], files: Extent) -> String {
    let is_off = |name: &str| read.options.get(name).is_some_and(|given| given.flag() == Some(false));
    let is_given = read.option(&["columns", "schema"]).is_some() || is_off("auto_detect");
    let mut further = Vec::new();
    if !is_given && matches!(read.format, Some(Format::Csv | Format::Json)) {
        further.push("sample_size = -1".to_owned());
    }
    match read.format {
        _ if is_given || files == Extent::One => {}
        Some(Format::Json) if read.options.contains_key("maximum_sample_files") => {}
        Some(Format::Json) => further.push("maximum_sample_files = -1".to_owned()),
        Some(Format::Parquet) if !read.options.contains_key("union_by_name") => {
            further.push("union_by_name = true".to_owned())
        }
        // It would drop the columns that the first file lacks. But with this, it guesses each file's dates alone.
        Some(Format::Csv)
            if files == Extent::Unlike && read.option(&["union_by_name", "names", "store_rejects"]).is_none() =>
        {
            further.push("union_by_name = true".to_owned());
        }
        Some(Format::Csv) => further.push("files_to_sniff = -1".to_owned()),
        Some(Format::Parquet) | None => {}
    }
    read.call(patterns, |name| !is_among(name, &further), &further)
}

impl Spelling<'_> {
    /// `files` have columns.
    pub fn of(&self, files: &[&Surveyed]) -> Result<Spelled> {
        for file in files {
            if let (Some(doubt), Layout::Csv(layout)) = (&file.survey.doubt, &file.survey.layout)
                && (layout.decimal_mark == b',') != self.schema.has_decimal_commas()
            {
                return Err(unclear_number(&file.name, doubt));
            }
        }
        let runs = self.runs(files);
        if let [only] = runs.as_slice()
            && let Some(call) = self.single_call(only)
        {
            return Ok(Spelled::Call(call));
        }
        if runs.is_empty() {
            let nulls = self.select_list(|_| None, "NULL::VARCHAR");
            return Ok(Spelled::Union(vec![(nulls, "LIMIT 0".to_owned())]));
        }
        Ok(Spelled::Union(runs.iter().map(|run| self.branch(run)).try_collect()?))
    }

    pub fn runs<'f>(&self, files: &[&'f Surveyed]) -> Vec<Run<'f>> {
        let mut runs = Vec::from_iter(files.chunk_by(|one, other| are_alike(one, other)).map(<[_]>::to_vec));
        if runs.len() > MOST_RUNS {
            for run in std::mem::take(&mut runs) {
                match runs.iter_mut().find(|known| are_alike(known[0], run[0])) {
                    Some(known) => known.extend(run),
                    None => runs.push(run),
                }
            }
        }
        let is_all = runs.len() == 1 && self.has_exact_patterns;
        let patterns = |run: &[&Surveyed]| match is_all {
            true => self.read.patterns.clone(),
            false => run.iter().map(|file| file.path.clone()).collect(),
        };
        runs.iter().map(|run| Run { first: run[0], patterns: patterns(run) }).collect()
    }

    pub fn type_of(&self, column: &Column<'_>) -> String {
        let is_text = if column.is_folder {
            self.options.folders == Folders::AllText
        } else {
            self.options.typing == Typing::AllText
        };
        match self.options.type_of(column.name) {
            Some(given) => given.to_owned(),
            None if is_text => "VARCHAR".to_owned(),
            None => column.data_type.to_string(),
        }
    }

    /// A call on the run's files, with the read's own options that still hold, and those for its folders.
    pub fn call(&self, run: &Run<'_>, mut further: Vec<String>) -> String {
        let folders = self.columns.iter().filter(|column| folder_value(run.first, column.name).is_some());
        let folders = Vec::from_iter(folders.map(|column| (column.name, self.type_of(column))));
        if !folders.is_empty() {
            further.push(format!("hive_partitioning = true, hive_types = {}", pairs(folders.into_iter())));
        } else if self.options.folders == Folders::Ignored {
            further.push("hive_partitioning = false".to_owned());
        }
        self.read.call(&run.patterns, |name| options::is_kept(name) && !is_among(name, &further), &further)
    }

    /// `None` unless options alone make the run give the read's columns.
    fn single_call(&self, run: &Run<'_>) -> Option<String> {
        let file = run.first;
        let has_folder = |column: &Column<'_>| folder_value(file, column.name).is_some_and(Option::is_some);
        if !self.columns.iter().all(|column| !column.is_folder || has_folder(column)) {
            return None;
        }
        let in_file = Vec::from_iter(self.columns.iter().filter(|column| file.is_read_for(column)));
        let has_same_names =
            in_file.iter().map(|column| column.name).eq(file.survey.fields.iter().map(|field| &field.name));
        match &file.survey.layout {
            Layout::Json(_) => Some(self.json_call(run)),
            Layout::Csv(layout) if has_same_names => CsvCall { spelling: self, run, layout }.with_types(&in_file),
            Layout::Parquet(types) if has_same_names => {
                let is_same =
                    |(column, own): (&&Column<'_>, &String)| column.is_folder || column.data_type == Type::parse(own);
                in_file.iter().zip(types).all(is_same).then(|| self.call(run, Vec::new()))
            }
            _ => None,
        }
    }

    fn json_call(&self, run: &Run<'_>) -> String {
        let columns = self.columns.iter().filter(|column| run.first.is_read_for(column));
        let mut further =
            vec![format!("columns = {}", pairs(columns.map(|column| (column.name, self.type_of(column)))))];
        further.push("records = true".to_owned());
        // The engine passes over a byte order mark only in these two.
        if let Layout::Json(layout) = run.first.survey.layout
            && layout.has_byte_order_mark
        {
            further.push(format!("format = '{}'", if layout.is_array { "array" } else { "unstructured" }));
        }
        self.call(run, further)
    }

    fn branch(&self, run: &Run<'_>) -> Result<(Vec<String>, String)> {
        let file = run.first;
        let filename = self.read.filename_column().map(identifier).unwrap_or_default();
        let list = |of_field: &dyn Fn(&Column<'_>) -> Option<String>| {
            let value = |column: &Column<'_>| match folder_value(file, column.name) {
                Some(value) => value.as_ref().map(|_| identifier(column.name)),
                None => of_field(column),
            };
            self.select_list(value, &filename)
        };
        Ok(match &file.survey.layout {
            Layout::Csv(layout) => {
                let csv = CsvCall { spelling: self, run, layout };
                (list(&|column| file.field(column.name).map(|_| csv.value(column))), csv.as_text()?)
            }
            Layout::Json(_) => {
                let value = |column: &Column<'_>| file.is_read_for(column).then(|| identifier(column.name));
                (list(&value), format!("FROM {}", self.json_call(run)))
            }
            _ => (list(&|column| parquet_value(file, column)), format!("FROM {}", self.call(run, Vec::new()))),
        })
    }

    /// As in a call, the column for a file's name stands before those of folders.
    fn select_list(&self, value: impl Fn(&Column<'_>) -> Option<String>, filename: &str) -> Vec<String> {
        let item = |column: &Column<'_>| {
            let value = value(column).unwrap_or_else(|| "NULL".to_owned());
            format!("CAST({value} AS {}) AS {}", self.type_of(column), identifier(column.name))
        };
        let mut list = Vec::from_iter(self.columns.iter().map(item));
        if let Some(name) = self.read.filename_column() {
            let place = self.columns.iter().rposition(|column| !column.is_folder).map_or(0, |last| last + 1);
            list.insert(place, format!("{filename} AS {}", identifier(name)));
        }
        list
    }
}

fn parquet_value(file: &Surveyed, column: &Column<'_>) -> Option<String> {
    let field = file.field(column.name)?;
    let name = identifier(column.name);
    let own = field.seen.data_type(Format::Parquet);
    if !field.seen.has_values() {
        return None;
    }
    let [own, wide] = [&own, &column.data_type].map(Type::to_string);
    if own == wide || !wide.contains("DOUBLE") || !(own.contains("BIGINT") || own.contains("DECIMAL")) {
        return Some(name);
    }
    let is_rounded = format!("TRY_CAST(CAST({name} AS {wide}) AS {own}) IS DISTINCT FROM {name}");
    let message = literal(&format!("the column {} has doubles in another file, which would round ", column.name));
    Some(format!("CASE WHEN {is_rounded} THEN error({message} || {name}::VARCHAR) ELSE {name} END"))
}
