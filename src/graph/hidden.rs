//! What decides a node's rows beside the text of its SQL and the rows that it names.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate, Utc};
use chrono_tz::Tz;

use crate::digest::Digest;
use crate::sql::TableId;
use crate::sql::clock::ClockUse;

#[derive(Clone, Debug, Default)]
pub struct HiddenInputs {
    /// The first source of outside data that has no version.
    pub unversioned: Option<String>,
    pub clock: ClockUse,
    /// The columns in which it only notes the time, in lower case.
    pub stamps: BTreeSet<String>,
    /// The zones in which it may ask for today's date.
    pub zones: Vec<Tz>,
    /// The date that its JavaScript was given, if that shows in its SQL.
    pub compiled_on: Option<NaiveDate>,
    /// The schemas in which its bare table names are looked for, before `main`.
    pub search_path: Vec<String>,
    /// The tables that it reads in attached database files.
    pub attached_tables: BTreeSet<TableId>,
    /// The functions that it calls which are neither built in nor from `init_sql`.
    pub functions: BTreeSet<String>,
    /// Whether it computes the name of a table, which could be any.
    pub computes_table_names: bool,
    /// The fingerprint of the views and macros that it uses and that were made by hand.
    pub hand_made: Option<Digest>,
}

impl HiddenInputs {
    /// Today's date, as far as it decides anything.
    pub fn date(&self, now: DateTime<Utc>) -> Option<String> {
        let mut dates = Vec::new();
        if self.clock == ClockUse::Date {
            dates.extend(self.zones.iter().map(|zone| now.with_timezone(zone).date_naive().to_string()));
        }
        dates.extend(self.compiled_on.map(|date| date.to_string()));
        (!dates.is_empty()).then(|| dates.join(" "))
    }
}

/// A node's part in keeping rows in the order that a build from scratch gives them.
#[derive(Clone, Debug, Default)]
pub struct RowOrder {
    /// Whether its SQL, or that of a view which it reads, relies on the order of a table or a file.
    pub relies: bool,
    /// The tables and views on whose order its own SQL relies.
    pub reads: BTreeSet<TableId>,
    /// A node downstream that relies on this one's order.
    pub relied_on_by: Option<String>,
    /// The nodes whose order can show in its rows, or in an order that is relied on.
    pub inputs: BTreeSet<TableId>,
}
