//! Puts in the place of each read of a statement what reads its files whole and alike.

use std::io::{BufRead, BufReader};
use std::ops::Range;

use itertools::Itertools;

use super::Reading;
use super::csv_calls::CsvCall;
use super::options::{Options, Typing};
use super::reader::{Located, Reader};
use super::schema::{Column, Schema, Surveyed};
use super::spelling::{self, Extent, Spelled, Spelling};
use super::survey::{Layout, Local};
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::{SchemaChange, Strategy};
use crate::inputs::File;
use crate::sql::hidden_columns::Enclosing;
use crate::sql::reads::{Format, Place};
use crate::sql::references::is_remote;
use crate::sql::{Dialect, comma_list, identifier, tokens};

type Edit = (Range<usize>, String);

impl Reader<'_> {
    pub(super) fn respelled(&self, sql: &str, reads: &[Located], reading: &Reading, is_stored: bool) -> Result<String> {
        let mut edits = Vec::new();
        for located in reads {
            let known = reading.schemas.get(&located.key);
            let edit = match &located.options {
                // It says its own types, and there is nothing to compare them with.
                Some(_) if known.is_none() && is_one_plain_parquet_file(located) => continue,
                Some(options) => self.by_survey(sql, located, options, known, is_stored)?,
                None => None,
            };
            edits.extend(edit.unwrap_or_else(|| Vec::from_iter(by_engine(located))));
        }
        Ok(tokens::splice(sql, edits))
    }

    /// `None` if the files turn out to be of a kind that is left to the engine.
    fn by_survey(
        &self,
        sql: &str,
        located: &Located,
        options: &Options,
        known: Option<&Schema>,
        is_stored: bool,
    ) -> Result<Option<Vec<Edit>>> {
        let read = &located.read;
        // This fails at once if they do not all fit in the cache.
        for pattern in read.patterns.iter().filter(|pattern| is_remote(pattern)) {
            self.files.fetch(pattern, self.pins, self.cancel)?;
        }
        let files: Vec<Surveyed> = self.survey(std::slice::from_ref(located))?.into_iter().flatten().try_collect()?;
        let mut schema = known.cloned().unwrap_or_else(|| Schema::new(read.format.unwrap_or(Format::Csv)));
        let is_partition = self.node.partitioning.is_some() && !located.is_constant;
        for file in &files {
            // An incremental run may take a file of other columns by their places.
            if let Some(clash) =
                schema.clash(file).filter(|_| is_partition || known.is_none() || schema.shares_columns(file))
            {
                return Err(clash);
            }
            schema.add(file);
        }
        // The engine would make up a column, and such a table would keep it.
        if self.node.accumulates()
            && self.node.loading.strategy != Strategy::OwnRows
            && schema.columns().iter().all(|column| column.is_folder)
            && files.iter().all(|file| file.survey.layout == Layout::Empty)
        {
            return Err(
                Fault::in_data(format!("{} is empty, and no file has shown the columns yet", files[0].name)).into()
            );
        }
        if !schema.can_be_named() || files.iter().any(|file| file.survey.layout == Layout::Unknown) {
            return Ok(None);
        }
        let filled = Vec::from_iter(files.iter().filter(|file| file.survey.layout != Layout::Empty));
        let mut columns = schema.columns();
        // The engine says that a type is given for a column that is not there.
        let is_there = |name: &String| columns.iter().any(|column| column.name.to_lowercase() == *name);
        if options.typing != Typing::ByEngine
            && !options.types.keys().all(|name| is_there(name) || read.replaced_columns.contains(name))
        {
            return Ok(None);
        }
        // Under any other policy, a partition's own columns must show.
        let pads = is_partition && self.node.loading.on_schema_change == SchemaChange::AppendNewColumns;
        if known.is_some() && !pads && filled.iter().any(|file| !file.survey.fields.is_empty()) {
            columns = own_columns(columns, &filled);
        }
        let has_exact_patterns = !located.has_by_products && filled.len() == files.len();
        let spelling = Spelling { read, options, schema: &schema, columns, has_exact_patterns, is_stored };
        let spelled = match &read.place {
            Place::Copy { table, columns } => {
                return copy(&spelling, &filled, table, columns).map(|edit| Some(vec![edit]));
            }
            _ if options.typing == Typing::ByEngine && filled.is_empty() => return Ok(None),
            _ if options.typing == Typing::ByEngine => as_the_engine_types(&spelling, &filled)?,
            _ => spelling.of(&filled)?,
        };
        edits_for(spelled, &spelling, sql).map(Some)
    }
}

fn is_one_plain_parquet_file(located: &Located) -> bool {
    located.read.format == Some(Format::Parquet)
        && !located.has_by_products
        && matches!(located.files.as_slice(), [only] if !only.path.contains('='))
}

fn by_engine(located: &Located) -> Option<Edit> {
    let read = &located.read;
    if matches!(read.place, Place::Copy { .. }) || read.format.is_none() && !located.has_by_products {
        return None;
    }
    let paths = Vec::from_iter(located.files.iter().map(|file| file.path.clone()));
    let is_several = read.patterns.len() > 1 || paths.len() > 1 || paths.is_empty() && read.patterns[0].contains('*');
    let first_line = |file: &File| {
        let (text, _) = Local { location: file.location()?, name: &file.path }.open().ok()?;
        BufReader::new(text).lines().next()?.ok()
    };
    let extent = match read.format {
        _ if !is_several => Extent::One,
        Some(Format::Csv)
            if located.files.iter().map(first_line).all_equal_value().is_ok_and(|line| line.is_some()) =>
        {
            Extent::Alike
        }
        _ => Extent::Unlike,
    };
    let patterns = if located.has_by_products { &paths } else { &read.patterns };
    Some(read.replaced_by(&spelling::with_full_sample(read, patterns, extent)))
}

/// Those that any of the files has, in their own order.
fn own_columns<'a>(mut columns: Vec<Column<'a>>, files: &[&Surveyed]) -> Vec<Column<'a>> {
    let fields = files.iter().flat_map(|file| file.survey.fields.iter().map(|field| &field.name)).unique();
    let folders = files.iter().flat_map(|file| file.folders.keys()).sorted().dedup();
    let take =
        |name: &String| Some(columns.remove(columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))?));
    fields.chain(folders).filter_map(take).collect()
}

fn csv_call<'a>(spelling: &'a Spelling<'a>, run: &'a spelling::Run<'a>) -> Option<CsvCall<'a>> {
    match &run.first.survey.layout {
        Layout::Csv(layout) => Some(CsvCall { spelling, run, layout }),
        _ => None,
    }
}

fn as_the_engine_types(spelling: &Spelling<'_>, files: &[&Surveyed]) -> Result<Spelled> {
    let runs = spelling.runs(files);
    let calls = runs.iter().filter_map(|run| csv_call(spelling, run));
    let calls: Vec<(String, String)> = calls.map(|call| call.as_the_engine_types()).try_collect()?;
    Ok(match calls.as_slice() {
        [(call, filter)] if filter.is_empty() => Spelled::Call(call.clone()),
        _ => Spelled::Union(
            calls.iter().map(|(call, filter)| (vec!["*".to_owned()], format!("FROM {call}{filter}"))).collect(),
        ),
    })
}

/// Where no `COPY` can read the files, their values are inserted. A column of text takes them as they are written.
fn copy(spelling: &Spelling<'_>, files: &[&Surveyed], table: &str, columns: &str) -> Result<Edit> {
    let runs = spelling.runs(files);
    if let [only] = runs.as_slice()
        && let Some(statement) = csv_call(spelling, only).and_then(|call| call.copy(&format!("{table} {columns}")))
    {
        return Ok((spelling.read.range.clone(), statement));
    }
    let names = columns.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or("*");
    let filled = format!("SELECT {names} FROM {table}");
    let mut branches = Vec::new();
    for call in runs.iter().filter_map(|run| csv_call(spelling, run)) {
        let value = |(place, column): (usize, &Column<'_>)| {
            if call.run.first.field(column.name).is_none() {
                return "NULL".to_owned();
            }
            let is_text = format!("typeof((SELECT #{} FROM ({filled}) LIMIT 0)) = 'VARCHAR'", place + 1);
            format!("CASE WHEN {is_text} THEN {} ELSE ({})::VARCHAR END", identifier(column.name), call.value(column))
        };
        branches.push(format!(
            "SELECT {} {}",
            comma_list(spelling.columns.iter().enumerate().map(value)),
            call.as_text()?
        ));
    }
    Ok(spelling.read.replaced_by(&format!("({})", branches.join(" UNION ALL "))))
}

fn edits_for(spelled: Spelled, spelling: &Spelling<'_>, sql: &str) -> Result<Vec<Edit>> {
    let read = spelling.read;
    let mut branches = match spelled {
        Spelled::Call(call) => return Ok(vec![read.replaced_by(&call)]),
        Spelled::Union(branches) => branches,
    };
    let all = tokens::tokenize(sql, Dialect::DuckDb)?;
    let enclosing = Enclosing::of(&all, &read.range);
    let is_shown = |name: &str| {
        read.options.contains_key(name) || spelling.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
    };
    let mut hidden =
        if read.format == Some(Format::Parquet) { vec!["filename", "file_row_number"] } else { vec!["filename"] };
    hidden.retain(|name| !is_shown(name) && enclosing.can_use(name));
    for (list, rest) in &mut branches {
        let reads_files = rest.starts_with("FROM");
        list.extend(hidden.iter().map(|name| if reads_files { (*name).to_owned() } else { format!("NULL AS {name}") }));
    }
    let mut edits = if hidden.is_empty() { Vec::new() } else { enclosing.hiding(&hidden.join(", ")) };
    let mut branches = branches.iter().map(|(list, rest)| format!("SELECT {} {rest}", list.join(", ")));
    edits.push(read.replaced_by(&format!("({})", branches.join(" UNION ALL BY NAME "))));
    Ok(edits)
}
