//! What the engine is told of CSV files that are laid out alike.

use itertools::Itertools;

use super::csv::{Layout, Quirks};
use super::options::{self, DATE_FORMAT, TIMESTAMP_FORMAT, UnevenRows};
use super::schema::{Column, Order};
use super::spelling::{Run, Spelling, is_among, pairs};
use super::text::Forms;
use crate::error::Result;
use crate::fault::Fault;
use crate::sql::{Family, comma_list, identifier, literal};

pub struct CsvCall<'a> {
    pub spelling: &'a Spelling<'a>,
    pub run: &'a Run<'a>,
    pub layout: &'a Layout,
}

/// How a column's text becomes a date or a time.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Dates {
    /// By a cast.
    Iso,
    Formats {
        formats: Vec<String>,
        has_iso: bool,
    },
    Unsettled,
}

fn character(byte: u8) -> String {
    literal(&char::from(byte).to_string())
}

fn unsettled(column: &Column<'_>) -> String {
    let option =
        if column.data_type.is("DATE") { "dateformat = '%d/%m/%Y'" } else { "timestampformat = '%d/%m/%Y %H:%M'" };
    format!(
        "no date in the column {} shows whether its day or its month comes first; say which to read_csv, as with {option}",
        column.name
    )
}

impl CsvCall<'_> {
    /// Each option with its value.
    fn layout(&self) -> Vec<(&'static str, String)> {
        let Layout { dialect, skip, has_header, decimal_mark, quirks } = *self.layout;
        let space = if dialect.is_spaced && !quirks.contains(Quirks::SOME_SPACES) { " " } else { "" };
        let mut options = vec![
            ("delim", literal(&format!("{}{space}", char::from(dialect.separator)))),
            ("quote", character(dialect.quote)),
            ("escape", character(dialect.escape)),
            ("header", has_header.to_string()),
        ];
        // Only a single thread can both pad rows and tell a line break within quotes.
        let optional = [
            (skip > 0, "skip", skip.to_string()),
            (decimal_mark != b'.', "decimal_separator", character(decimal_mark)),
            (quirks.contains(Quirks::COMMENTS), "comment", "'#'".to_owned()),
            (quirks.contains(Quirks::LOOSE_ENDS), "strict_mode", "false".to_owned()),
            (quirks.contains(Quirks::SHORT_ROWS), "null_padding", "true".to_owned()),
            (quirks.contains(Quirks::SHORT_ROWS), "parallel", "false".to_owned()),
        ];
        options.extend(optional.into_iter().filter(|(is_needed, ..)| *is_needed).map(|(_, name, value)| (name, value)));
        options
    }

    fn options(&self, further: Vec<(&'static str, String)>) -> Vec<String> {
        self.layout().into_iter().chain(further).map(|(name, value)| format!("{name} = {value}")).collect()
    }

    /// `None` unless the column is read as dates or times.
    fn dates(&self, column: &Column<'_>) -> Option<(Family, Dates)> {
        let options = self.spelling.options;
        let data_type = self.spelling.type_of(column).to_ascii_uppercase();
        let family = Some(Family::of(&data_type)).filter(|family| family.is_temporal() && !column.is_folder)?;
        let text = column.seen.text.as_ref()?;
        let given = if family == Family::Date { &options.date_format } else { &options.timestamp_format };
        let is_typed_by_user = options.type_of(column.name).is_some() && !text.is_date();
        let has_given = is_typed_by_user || text.forms.intersects(Forms::GIVEN_DATE | Forms::GIVEN_TIMESTAMP);
        let order = match (given, column.order) {
            (Some(given), _) if has_given => {
                return Some((family, Dates::Formats { formats: vec![given.clone()], has_iso: false }));
            }
            _ if text.patterns.is_empty() => return Some((family, Dates::Iso)),
            (_, Order::Unsettled) => return Some((family, Dates::Unsettled)),
            (_, Order::Settled(order)) => order,
            (_, Order::Any) => (text.forms & Forms::ORDERS).iter().next()?,
        };
        let formats = text.patterns.iter().map(|pattern| pattern.format(order)).collect();
        Some((family, Dates::Formats { formats, has_iso: !text.forms.contains(Forms::NOT_ISO) }))
    }

    /// The option for the columns of one family. `Err` if no single format serves them all.
    fn format_option(&self, family: Family) -> Result<Option<(&'static str, String)>, &'static str> {
        let name = if family == Family::Date { DATE_FORMAT[0] } else { TIMESTAMP_FORMAT[0] };
        let each =
            self.spelling.columns.iter().filter_map(|column| self.dates(column)).filter(|(own, _)| *own == family);
        match Vec::from_iter(each.map(|(_, dates)| dates).unique()).as_slice() {
            [] | [Dates::Iso] => Ok(None),
            [Dates::Formats { formats, has_iso: false }] if formats.len() == 1 => {
                Ok(Some((name, literal(&formats[0]))))
            }
            _ => Err(name),
        }
    }

    /// One call that gives `columns`, which are the files' own.
    pub fn with_types(&self, columns: &[&Column<'_>]) -> Option<String> {
        let spelling = self.spelling;
        if self.layout.quirks.intersects(Quirks::BLANK_ROWS | Quirks::SOME_SPACES) {
            return None;
        }
        let mut further = Vec::from_iter(self.format_option(Family::Date).ok()?);
        further.extend(self.format_option(Family::Timestamp).ok()?);
        let types = pairs(columns.iter().map(|column| (column.name, spelling.type_of(column))));
        // A view goes by names, since it may meet a changed file before it is made again.
        if spelling.is_stored
            && self.layout.has_header
            && self.layout.quirks.is_empty()
            && spelling.options.names.is_empty()
        {
            further.extend([("types", types), ("comment", "''".to_owned()), ("union_by_name", "true".to_owned())]);
        } else {
            further.extend([("auto_detect", "false".to_owned()), ("columns", types)]);
        }
        Some(spelling.call(self.run, self.options(further)))
    }

    /// The `FROM` clause of a query that takes each value as text, and leaves out blank rows.
    pub fn as_text(&self) -> Result<String> {
        let spelling = self.spelling;
        if spelling.is_stored {
            self.require_settled_dates()?;
        }
        let file = self.run.first;
        let types = pairs(file.survey.fields.iter().map(|field| (&field.name, "VARCHAR".to_owned())));
        let call = spelling.call(self.run, self.options(vec![("auto_detect", "false".to_owned()), ("columns", types)]));
        let own = file.survey.fields.iter().filter(|field| !file.folders.contains_key(&field.name));
        Ok(format!("FROM {call}{}", self.filter(own.map(|field| identifier(&field.name)))))
    }

    /// The same where the engine names and types the columns.
    pub fn as_the_engine_types(&self) -> Result<(String, String)> {
        let read = self.spelling.read;
        self.require_settled_dates()?;
        let mut further = vec![("sample_size", "-1".to_owned()), ("files_to_sniff", "-1".to_owned())];
        for (family, names) in [(Family::Date, DATE_FORMAT), (Family::Timestamp, TIMESTAMP_FORMAT)] {
            if read.option(names).is_none() {
                further.extend(self.format_option(family).unwrap_or_default());
            }
        }
        let mut options = self.options(further);
        if !self.layout.quirks.contains(Quirks::COMMENTS) {
            options.push("comment = ''".to_owned());
        }

        let call =
            read.call(&self.run.patterns, |name| !options::is_of_layout(name) && !is_among(name, &options), &options);
        Ok((call, self.filter((1..=self.run.first.survey.fields.len()).map(|place| format!("#{place}")))))
    }

    fn require_settled_dates(&self) -> Result<()> {
        let is_unsettled = |column: &&Column<'_>| matches!(self.dates(column), Some((_, Dates::Unsettled)));
        self.spelling
            .columns
            .iter()
            .find(is_unsettled)
            .map_or(Ok(()), |column| Err(Fault::in_data(unsettled(column)).into()))
    }

    fn filter(&self, values: impl Iterator<Item = String>) -> String {
        if !self.layout.quirks.contains(Quirks::BLANK_ROWS) {
            return String::new();
        }
        // Where another text stands for NULL, a NULL is a value and an empty text is none.
        let has_nulls = self.spelling.options.nulls.iter().any(|null| !null.is_empty());
        let is_padded =
            self.layout.quirks.contains(Quirks::SHORT_ROWS) || self.spelling.options.uneven_rows == UnevenRows::Padded;
        let value =
            |value: String| if has_nulls && !is_padded { format!("coalesce({value}::VARCHAR, '-')") } else { value };
        format!(" WHERE trim(concat({}), ' \t') <> ''", comma_list(values.map(value)))
    }

    /// What is cast to the column's type, where [`Self::as_text`] reads the files.
    pub fn value(&self, column: &Column<'_>) -> String {
        let mut name = identifier(column.name);
        if self.layout.quirks.contains(Quirks::SOME_SPACES) {
            name = format!("nullif(regexp_replace({name}, '^ ', ''), '')");
        }
        let data_type = self.spelling.type_of(column).to_ascii_uppercase();
        let is_number = matches!(Family::of(&data_type), Family::Float | Family::Decimal) || data_type == "REAL";
        match self.dates(column).map(|(_, dates)| dates) {
            Some(Dates::Formats { formats, has_iso }) => {
                let formats = comma_list(formats.iter().map(|format| literal(format)));
                if has_iso {
                    format!("coalesce(try_strptime({name}, [{formats}])::VARCHAR, {name})")
                } else {
                    format!("strptime({name}, [{formats}])")
                }
            }
            // The engine leaves out a column that the query does not use, and its error with it.
            Some(Dates::Unsettled) => {
                format!("CASE WHEN {name} IS NOT NULL THEN error({}) END", literal(&unsettled(column)))
            }
            _ if is_number && self.layout.decimal_mark == b',' => format!("replace({name}, ',', '.')"),
            _ => name,
        }
    }

    /// A `COPY` into `target`. Its table gives the types, so a format bears only on the columns that are dates there.
    pub fn copy(&self, target: &str) -> Option<String> {
        let [path] = self.run.patterns.as_slice() else { return None };
        if self.layout.quirks.contains(Quirks::BLANK_ROWS) {
            return None;
        }
        let read = self.spelling.read;
        let mut options = self.layout();
        options.push(("auto_detect", "false".to_owned()));
        for (family, names) in [(Family::Date, DATE_FORMAT), (Family::Timestamp, TIMESTAMP_FORMAT)] {
            if read.option(names).is_none() {
                // No value has this format, so the engine refuses the first that it must convert.
                let refusal = |name| Some((name, literal("unsettled")));
                options.extend(self.format_option(family).unwrap_or_else(refusal));
            }
        }
        let is_replaced = |name: &str| options::is_of_layout(name) || options.iter().any(|(own, _)| *own == name);
        let own = read.options.iter().filter(|(name, _)| !is_replaced(name));
        let own = own.map(|(name, value)| format!("{} {}", identifier(name), value.sql));
        let all = comma_list(options.iter().map(|(name, value)| format!("{name} {value}")).chain(own));
        Some(format!("COPY {target} FROM {} (FORMAT csv, {all})", literal(path)))
    }
}
