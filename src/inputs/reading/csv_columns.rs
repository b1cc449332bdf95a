//! The columns of a CSV file: their names, what their values are, and how their numbers mark decimals.

use std::collections::HashSet;

use csv::ByteRecord;

use super::csv_head::{self, Dialect};
use super::dates;
use super::options::{Options, Typing};
use super::seen::{Field, Seen};
use super::survey::misread;
use super::text::{Forms, Text};
use crate::error::{Error, Result};
use crate::sql::Family;

const YEARS: std::ops::Range<i32> = 1800..2200;

pub struct Columns<'a> {
    /// The header, or else a row.
    pub first: ByteRecord,
    options: &'a Options,
    /// Spreadsheets put semicolons between values where the comma marks decimals.
    may_have_decimal_commas: bool,
    /// The formats that the read gives, each with the form of a value that has it.
    formats: Vec<(Forms, String)>,
    columns: Vec<Column>,
    has_rows: bool,
}

#[derive(Clone, Default)]
struct Column {
    /// `None` until it has a value.
    text: Option<Text>,
    /// Where the first row starts in which it has a number with a point or a comma.
    first_mark: Option<u64>,
}

pub struct Found {
    pub fields: Vec<Field>,
    pub has_header: bool,
    pub decimal_mark: u8,
    pub doubt: Option<(String, u64)>,
    /// Whether the read takes a column for dates, and not all its values are any that are known here.
    pub has_odd_dates: bool,
}

pub fn unclear_number(file: &str, (column, line): &(String, u64)) -> Error {
    let message = format!("it cannot be told whether a number here has decimals or thousands, in the column {column}");
    misread(file, *line, &message, "pass decimal_separator and thousands to read_csv")
}

impl<'a> Columns<'a> {
    pub fn new(first: ByteRecord, options: &'a Options, dialect: Dialect) -> Self {
        let given = [(Forms::GIVEN_DATE, &options.date_format), (Forms::GIVEN_TIMESTAMP, &options.timestamp_format)];
        let formats = given.into_iter().filter_map(|(form, format)| Some((form, dates::for_chrono(format.as_ref()?))));
        Self {
            columns: vec![Column::default(); first.len()],
            first,
            options,
            may_have_decimal_commas: dialect.separator == b';' && options.typing != Typing::AllText,
            formats: formats.collect(),
            has_rows: false,
        }
    }

    /// `start` is the row's offset.
    pub fn add(&mut self, row: &ByteRecord, start: u64) {
        self.has_rows = true;
        let nulls = &self.options.nulls;
        for (column, value) in self.columns.iter_mut().zip(row) {
            if if nulls.is_empty() { value.is_empty() } else { nulls.iter().any(|null| null.as_bytes() == value) } {
                continue;
            }
            let text = column.text.get_or_insert_with(|| before_any_value(&self.formats));
            if text.forms.is_empty() {
                continue;
            }
            text.add_field(value);
            for (form, format) in &self.formats {
                if text.forms.contains(*form) && !dates::has_format(value, format) {
                    text.forms -= *form;
                }
            }
            if column.first_mark.is_none() && !text.forms.contains(Forms::NUMBERS) {
                column.first_mark = Some(start);
            }
        }
    }

    pub fn finish(mut self, file: &str, line_at: impl Fn(u64) -> Result<u64>) -> Result<Found> {
        let has_header = self.options.has_header.unwrap_or_else(|| self.has_header());
        if has_header {
            // A separator at the end of each line makes no column.
            while self.columns.last().is_some_and(|last| last.text.is_none())
                && self.first[self.columns.len() - 1].is_empty()
            {
                self.columns.pop();
            }
        } else {
            self.add(&self.first.clone(), 0);
        }
        let Some(names) = self.names(has_header) else {
            return Err(misread(file, line_at(0)?, "the header is not in UTF-8", "pass encoding to read_csv"));
        };
        let (decimal_mark, unclear) = self.decimal_mark(&names);
        let doubt = |place: usize| {
            Ok::<_, Error>((names[place].clone(), line_at(self.columns[place].first_mark.unwrap_or(0))?))
        };
        let doubt = unclear.map(doubt).transpose()?;
        if let Some(doubt) = &doubt
            && decimal_mark == b','
            && unclear.is_some_and(|place| self.has_only(place, Forms::NUMBER))
        {
            return Err(unclear_number(file, doubt));
        }
        let mut fields = Vec::new();
        let given_order = self.formats.iter().find_map(|(_, format)| dates::order_of(format));
        let mut has_odd_dates = false;
        for (place, (name, mut column)) in names.into_iter().zip(self.columns).enumerate() {
            // Where the read gives the type, the values matter only for how dates are written.
            let given = self.options.type_of(&name).or((self.options.typing == Typing::AllText).then_some("VARCHAR"));
            if given.is_some_and(|given| !Family::of(&given.to_ascii_uppercase()).is_temporal()) {
                column.text = Some(Text { forms: Forms::empty(), ..Text::any() });
            }
            if let Some(text) = &mut column.text {
                if decimal_mark == b',' {
                    text.forms.set(Forms::NUMBER, text.forms.contains(Forms::COMMA_NUMBER));
                }
                text.forms -= Forms::COMMA_NUMBER | Forms::MAY_BE_GROUPED | Forms::DIGITS;
                if let Some(order) = given_order.filter(|order| text.forms.contains(*order | Forms::NOT_ISO)) {
                    text.forms -= Forms::ORDERS - order;
                }
                let is_date = text.is_date() || !self.formats.is_empty();
                has_odd_dates |=
                    !is_date && given.is_some_and(|given| Family::of(&given.to_ascii_uppercase()).is_temporal());
                text.tidy();
            }
            fields.push(Field::new(name, place, Seen { text: column.text, ..Seen::default() }));
        }
        Ok(Found { fields, has_header, decimal_mark, doubt, has_odd_dates })
    }

    /// The first row is a header unless it has a value of its column's type, and none of another.
    fn has_header(&self) -> bool {
        if !self.has_rows {
            return !csv_head::has_number(&self.first);
        }
        let is_typed =
            |text: &Text| text.data_type() != "VARCHAR" || text.forms.intersects(Forms::COMMA_NUMBER | Forms::DIGITS);
        let mut alone =
            Self { columns: self.columns.clone(), first: ByteRecord::new(), formats: self.formats.clone(), ..*self };
        alone.add(&self.first, 0);
        let mut fitting = Vec::new();
        for ((below, with_first), value) in self.columns.iter().zip(&alone.columns).zip(&self.first) {
            if below.text.as_ref().is_some_and(is_typed) && !value.is_empty() {
                if !with_first.text.as_ref().is_some_and(is_typed) {
                    return true;
                }
                fitting.push(String::from_utf8_lossy(value).trim().parse::<i32>().unwrap_or(0));
            }
        }
        let are_years =
            fitting.len() > 1 && fitting.windows(2).all(|two| YEARS.contains(&two[0]) && two[1] == two[0] + 1);
        fitting.is_empty() || are_years
    }

    /// As the engine would give them. `None` if the header is no text.
    fn names(&self, has_header: bool) -> Option<Vec<String>> {
        let digits = (self.first.len() - 1).to_string().len();
        let mut taken = HashSet::new();
        let mut names = Vec::new();
        for (place, written) in self.first.iter().take(self.columns.len()).enumerate() {
            let wanted = match self.options.names.get(place) {
                Some(given) => given.clone(),
                None if has_header && !written.trim_ascii().is_empty() && self.options.is_latin_1 => {
                    encoding_rs::mem::decode_latin1(written).trim().to_owned()
                }
                None if has_header && !written.trim_ascii().is_empty() => {
                    str::from_utf8(written).ok()?.trim().to_owned()
                }
                None => format!("column{place:0digits$}"),
            };
            let mut candidates = [wanted.clone()].into_iter().chain((1..).map(|number| format!("{wanted}_{number}")));
            names.extend(candidates.find(|name| taken.insert(name.to_ascii_lowercase())));
        }
        Some(names)
    }

    /// Whether a column is numbers with this one of the two marks, and not with the other.
    fn has_only(&self, place: usize, mark: Forms) -> bool {
        self.columns[place].text.as_ref().is_some_and(|text| text.forms & Forms::NUMBERS == mark)
    }

    /// The likelier mark, and a column whose numbers could be read otherwise.
    fn decimal_mark(&self, names: &[String]) -> (u8, Option<usize>) {
        if self.options.decimal_mark.is_some() || !self.may_have_decimal_commas {
            return (self.options.decimal_mark.unwrap_or(b'.'), None);
        }
        let is_text = |place: usize| {
            self.options.type_of(&names[place]).is_some_and(|given| given.eq_ignore_ascii_case("varchar"))
        };
        let find = |mark: Forms, is_unclear: bool| {
            let may_be_grouped = |place: usize| {
                self.columns[place].text.as_ref().is_some_and(|text| text.forms.contains(Forms::MAY_BE_GROUPED))
            };
            (0..names.len())
                .find(|place| self.has_only(*place, mark) && may_be_grouped(*place) == is_unclear && !is_text(*place))
        };
        let unclear_point = find(Forms::NUMBER, true);
        let unclear_comma = find(Forms::COMMA_NUMBER, true);
        if find(Forms::NUMBER, false).is_some() {
            (b'.', None)
        } else if find(Forms::COMMA_NUMBER, false).is_some() {
            (b',', unclear_point)
        } else if unclear_comma.is_some() {
            (b',', unclear_point.or(unclear_comma))
        } else {
            (b'.', unclear_point)
        }
    }
}

fn before_any_value(formats: &[(Forms, String)]) -> Text {
    let mut text = Text::any();
    text.forms -= Forms::GIVEN;
    for (form, format) in formats {
        text.forms |= *form;
        text.forms.set(
            Forms::GIVEN_ZONE,
            *form == Forms::GIVEN_TIMESTAMP && (format.contains("%#z") || format.contains("%Z")),
        );
    }
    text
}
