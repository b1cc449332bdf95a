//! Puts in the place of each read of a statement what reads its files whole and alike.

use std::ops::Range;

use itertools::Itertools;

use super::Reading;
use super::csv_calls::CsvCall;
use super::options::{Options, Typing};
use super::reader::{Located, Reader};
use super::schema::{Column, Schema, Surveyed};
use super::spelling::{self, Spelled, Spelling};
use super::survey::Layout;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::SchemaChange;
use crate::sql::reads::{Format, Place};
use crate::sql::references::is_remote;
use crate::sql::{Dialect, comma_list, tokens};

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
            edits.extend(edit.or_else(|| by_engine(located)));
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
    ) -> Result<Option<Edit>> {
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
        if !schema.can_be_named() || files.iter().any(|file| file.survey.layout == Layout::Unknown) {
            return Ok(None);
        }
        let filled = Vec::from_iter(files.iter().filter(|file| file.survey.layout != Layout::Empty));
        let mut columns = schema.columns();
        // Under any other policy, a partition's own columns must show.
        let pads = is_partition && self.node.loading.on_schema_change == SchemaChange::AppendNewColumns;
        if known.is_some() && !pads && !filled.is_empty() {
            columns = own_columns(columns, &filled);
        }
        let has_exact_patterns = !located.has_by_products && filled.len() == files.len();
        let spelling = Spelling { read, options, schema: &schema, columns, has_exact_patterns, is_stored };
        let spelled = match &read.place {
            Place::Copy(target) => return copy(&spelling, &filled, target).map(Some),
            _ if options.typing == Typing::ByEngine => as_the_engine_types(&spelling, &filled),
            _ => spelling.of(&filled)?,
        };
        Ok(Some(read.replaced_by(&rows(spelled, &spelling, sql)?)))
    }
}

fn is_one_plain_parquet_file(located: &Located) -> bool {
    located.read.format == Some(Format::Parquet)
        && !located.has_by_products
        && matches!(located.files.as_slice(), [only] if !only.path.contains('='))
}

fn by_engine(located: &Located) -> Option<Edit> {
    let read = &located.read;
    if matches!(read.place, Place::Copy(_)) || read.format.is_none() && !located.has_by_products {
        return None;
    }
    let paths = Vec::from_iter(located.files.iter().map(|file| file.path.clone()));
    let is_several = read.patterns.len() > 1 || paths.len() > 1 || paths.is_empty() && read.patterns[0].contains('*');
    let patterns = if located.has_by_products { &paths } else { &read.patterns };
    Some(read.replaced_by(&spelling::with_full_sample(read, patterns, is_several)))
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

fn as_the_engine_types(spelling: &Spelling<'_>, files: &[&Surveyed]) -> Spelled {
    let runs = spelling.runs(files);
    let calls = Vec::from_iter(runs.iter().filter_map(|run| Some(csv_call(spelling, run)?.as_the_engine_types())));
    match calls.as_slice() {
        [(call, filter)] if filter.is_empty() => Spelled::Call(call.clone()),
        _ => Spelled::Union(
            calls.iter().map(|(call, filter)| (vec!["*".to_owned()], format!("FROM {call}{filter}"))).collect(),
        ),
    }
}

/// Where no `COPY` can read the files, their values are inserted as text. Only what no cast could read is converted.
fn copy(spelling: &Spelling<'_>, files: &[&Surveyed], target: &str) -> Result<Edit> {
    let runs = spelling.runs(files);
    if let [only] = runs.as_slice()
        && let Some(statement) = csv_call(spelling, only).and_then(|call| call.copy(target))
    {
        return Ok((spelling.read.range.clone(), statement));
    }
    let mut branches = Vec::new();
    for call in runs.iter().filter_map(|run| csv_call(spelling, run)) {
        let value = |column: &Column<'_>| match spelling::has_field(call.run.first, column.name) {
            true => format!("({})::VARCHAR", call.value(column)),
            false => "NULL".to_owned(),
        };
        branches.push(format!("SELECT {} {}", comma_list(spelling.columns.iter().map(value)), call.as_text()?));
    }
    Ok(spelling.read.replaced_by(&format!("({})", branches.join(" UNION ALL "))))
}

fn rows(spelled: Spelled, spelling: &Spelling<'_>, sql: &str) -> Result<String> {
    let mut branches = match spelled {
        Spelled::Call(call) => return Ok(call),
        Spelled::Union(branches) => branches,
    };
    // A call has a hidden column for the name of each row's file, and a subquery can hide none.
    let all = tokens::tokenize(sql, Dialect::DuckDb)?;
    let is_hidden = spelling.read.filename_column().is_none()
        && !spelling.columns.iter().any(|column| column.name.eq_ignore_ascii_case("filename"));
    let is_column = |(place, token): (usize, &tokens::Token)| {
        token.is("filename")
            && !all[place - 1].is("as")
            && !all.get(place + 1).is_some_and(|next| next.is_any(&["=", ":="]) && all[place - 1].is(","))
    };
    if is_hidden && all.iter().enumerate().skip(1).any(is_column) {
        let has_star =
            all.windows(2).any(|two| two[1].is("*") && two[0].is_any(&["select", ",", "."])) || all[0].is("from");
        if has_star {
            let message = "these files are not all read alike, so their `filename` must be asked for";
            return Err(Fault::in_data(format!("{message}\npass filename = true to {}", spelling.read.reader)).into());
        }
        for (list, rest) in &mut branches {
            list.push(if rest.starts_with("FROM") { "filename" } else { "NULL::VARCHAR AS filename" }.to_owned());
        }
    }
    let mut branches = branches.iter().map(|(list, rest)| format!("SELECT {} {rest}", list.join(", ")));
    Ok(format!("({})", branches.join(" UNION ALL BY NAME ")))
}
