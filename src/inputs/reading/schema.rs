//! The union of what the files of one read hold, and the columns that it gives.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::seen::{self, Field, Seen};
use super::survey::{Layout, Survey};
use super::text::{Forms, Text};
use crate::error::Error;
use crate::fault::Fault;
use crate::plan::partitions::Drift;
use crate::sql::reads::Format;
use crate::sql::types::Type;

/// A file, with what its content and its path give.
#[derive(Clone)]
pub struct Surveyed {
    /// As SQL names it.
    pub path: String,
    /// As messages and the ledger do.
    pub name: String,
    pub survey: Arc<Survey>,
    pub folders: BTreeMap<String, Option<String>>,
}

impl Surveyed {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.survey.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Whether a reader takes the column from the content, and not from a folder's name alone.
    pub fn is_read_for(&self, column: &Column<'_>) -> bool {
        !column.is_folder || self.field(column.name).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    format: Format,
    fields: Vec<Field>,
    folders: BTreeMap<String, Seen>,
    /// Whether a file shows beyond doubt that the comma marks decimals.
    has_decimal_commas: bool,
    has_doubtful_numbers: bool,
}

pub struct Column<'a> {
    pub name: &'a str,
    pub data_type: Type,
    pub seen: &'a Seen,
    pub order: Order,
    pub is_folder: bool,
}

/// In which order a column's dates have their parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// It has no date that would be another in another order.
    Any,
    /// One of [`Forms::ORDERS`].
    Settled(Forms),
    Unsettled,
}

/// The orders that all of a column's dates allow, if that matters.
fn orders(seen: &Seen) -> Option<Forms> {
    let text = seen.text.as_ref().filter(|text| !text.forms.intersects(Forms::GIVEN_DATE | Forms::GIVEN_TIMESTAMP))?;
    (text.is_date() && !text.forms.contains(Forms::ORDERS | Forms::ONE_DATE)).then_some(text.forms & Forms::ORDERS)
}

fn is_one(orders: Forms) -> bool {
    orders.bits().is_power_of_two()
}

impl Schema {
    pub fn new(format: Format) -> Self {
        let folders = BTreeMap::new();
        Self { format, fields: Vec::new(), folders, has_decimal_commas: false, has_doubtful_numbers: false }
    }

    pub fn add(&mut self, file: &Surveyed) {
        let survey = &file.survey;
        seen::add_fields(&mut self.fields, &survey.fields, &file.name, self.format);
        for (key, value) in &file.folders {
            let seen = self.folders.entry(key.clone()).or_default();
            if let Some(value) = value {
                seen.text.get_or_insert_with(Text::any).add_folder_value(value);
            }
        }
        self.has_doubtful_numbers |= survey.doubt.is_some();
        self.has_decimal_commas |=
            survey.doubt.is_none() && matches!(survey.layout, Layout::Csv(layout) if layout.decimal_mark == b',');
    }

    pub fn has_decimal_commas(&self) -> bool {
        self.has_decimal_commas
    }

    /// Whether the engine can be told its columns.
    pub fn can_be_named(&self) -> bool {
        seen::can_be_named(&self.fields)
    }

    /// Each of the file's fields that it has too, after its own.
    fn shared<'a>(&'a self, file: &'a Surveyed) -> impl Iterator<Item = (&'a Field, &'a Field)> {
        let own = |(place, other): (usize, &'a Field)| {
            Some((&self.fields[seen::place_of(&self.fields, &other.name, place, self.format)?], other))
        };
        file.survey.fields.iter().enumerate().filter_map(own)
    }

    pub fn shares_columns(&self, file: &Surveyed) -> bool {
        self.shared(file).next().is_some()
    }

    /// Why the file cannot be of the same table as those so far.
    pub fn clash(&self, file: &Surveyed) -> Option<Error> {
        let refusal = |message: String| Some(Fault::in_data(format!("{}: {message}", file.name)).into());
        let is_unrelated = self.format != Format::Json && !self.shares_columns(file);
        if let (Some(own), Some(other), true) = (self.fields.first(), file.survey.fields.first(), is_unrelated) {
            let hint = "if it has no header, or another, pass header and names to the reader";
            return refusal(format!(
                "it shares no column with {}, and starts with {}\n{hint}",
                own.origin.0, other.name
            ));
        }
        let are_opposed = |(own, other): &(&Field, &Field)| {
            orders(&own.seen).zip(orders(&other.seen)).is_some_and(|(own, other)| !own.intersects(other))
        };
        let (_, field) = self.shared(file).find(are_opposed)?;
        let hint = "mend it, or read the column as text: pass types to read_csv";
        refusal(format!(
            "the dates of the column {} have day and month in another order than in other files\n{hint}",
            field.name
        ))
    }

    /// The names of the columns whose values have a type.
    pub fn typed_names(&self) -> impl Iterator<Item = &str> {
        let is_typed = |field: &&Field| field.seen.has_values() && !field.seen.is_untyped(self.format);
        self.fields.iter().filter(is_typed).map(|field| field.name.as_str())
    }

    pub fn is_untyped(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name.eq_ignore_ascii_case(name) && field.seen.is_untyped(self.format))
    }

    /// The columns of earlier paths that a CSV or Parquet file lacks. JSON leaves keys out as a matter of course.
    pub fn lacking_in(&self, file: &Surveyed) -> Vec<&str> {
        let others = &file.survey.fields;
        if self.format == Format::Json || others.is_empty() || others.len() == self.fields.len() {
            return Vec::new();
        }
        let names = self.fields.iter().filter(|field| field.origin.0 < file.name).map(|field| field.name.as_str());
        names.filter(|name| seen::place_of(others, name, 0, self.format).is_none()).collect()
    }

    /// Those of the files, and then those of folders. A folder's takes the place of a file's of the same name.
    pub fn columns(&self) -> Vec<Column<'_>> {
        // A column whose dates show their order speaks for those whose dates do not.
        let shown = self.fields.iter().filter_map(|field| orders(&field.seen)).filter(|orders| is_one(*orders));
        let usual = shown.fold(Forms::ORDERS, Forms::intersection);
        let order = |seen: &Seen| match orders(seen) {
            None => Order::Any,
            Some(own) if is_one(own) => Order::Settled(own),
            Some(own) if is_one(own & usual) => Order::Settled(own & usual),
            Some(_) if seen.text.as_ref().is_some_and(|text| text.forms.contains(Forms::ONE_DATE)) => Order::Any,
            Some(_) => Order::Unsettled,
        };
        let mut columns = Vec::new();
        for Field { name, seen, .. } in &self.fields {
            columns.push(Column {
                name,
                data_type: seen.data_type(self.format),
                seen,
                order: order(seen),
                is_folder: false,
            });
        }
        for (name, seen) in &self.folders {
            let column =
                Column { name, data_type: seen.data_type(Format::Csv), seen, order: Order::Any, is_folder: true };
            match columns.iter_mut().find(|known| known.name.eq_ignore_ascii_case(name)) {
                Some(known) => *known = Column { name: known.name, ..column },
                None => columns.push(column),
            }
        }
        columns
    }

    /// What becomes of rows that were read under `earlier`, when they are read under this.
    pub fn drift_from(&self, earlier: &Self) -> Drift {
        let doubts = |schema: &Self| schema.has_doubtful_numbers.then_some(schema.has_decimal_commas);
        if doubts(earlier).is_some() && doubts(self).is_some() && doubts(earlier) != doubts(self) {
            return Drift::Changed;
        }
        let columns = self.columns();
        let earlier = earlier.columns();
        let has_same_names = columns.iter().map(|column| column.name).eq(earlier.iter().map(|column| column.name));
        let drift = |old: &Column<'_>| {
            let Some(new) = columns.iter().find(|new| new.name == old.name) else { return Drift::Changed };
            let reads_dates_alike = old.order == new.order || old.order == Order::Any && new.order != Order::Unsettled;
            let is_now_settled = old.order == Order::Unsettled && new.seen.text.as_ref().is_some_and(Text::is_date);
            let is_wider = reads_dates_alike && old.data_type.union(&new.data_type).as_ref() == Some(&new.data_type);
            if old.data_type == new.data_type && reads_dates_alike {
                Drift::None
            } else if !old.seen.has_values() || is_now_settled || is_wider {
                Drift::Widened
            } else {
                Drift::Changed
            }
        };
        earlier.iter().map(drift).fold(if has_same_names { Drift::None } else { Drift::Widened }, Drift::max)
    }

    /// The columns that have another type than under `earlier`.
    pub fn retyped_since(&self, earlier: &Self) -> Vec<String> {
        let columns = self.columns();
        let is_as_before =
            |old: &Column<'_>| columns.iter().any(|new| new.name == old.name && new.data_type == old.data_type);
        earlier.columns().iter().filter(|old| !is_as_before(old)).map(|old| old.name.to_owned()).collect()
    }

    /// Whether it has seen all that `other` has, wherever that was first seen.
    pub fn covers(&self, other: &Self) -> bool {
        let mut both = self.clone();
        // No path sorts after this one, so each field keeps its origin.
        let last = char::MAX.to_string();
        seen::add_fields(&mut both.fields, &seen::without_origins(&other.fields), &last, self.format);
        for (key, seen) in &other.folders {
            both.folders.entry(key.clone()).or_default().add(seen, &last, self.format);
        }
        both.has_decimal_commas |= other.has_decimal_commas;
        both.has_doubtful_numbers |= other.has_doubtful_numbers;
        both == *self
    }
}
