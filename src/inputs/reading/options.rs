//! What a read's options say of how its files are to be read.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::sql::functions::lists;
use crate::sql::reads::{Argument, Format, Place, Read};

const SEPARATOR: &[&str] = &["delim", "sep", "delimiter", "separator"];
pub const DATE_FORMAT: &[&str] = &["dateformat", "date_format"];
pub const TIMESTAMP_FORMAT: &[&str] = &["timestampformat", "timestamp_format"];
const TYPES: &[&str] = &["types", "dtypes", "column_types"];

/// These bear on no survey, and stay in the call.
const KEPT: &str = "filename parallel max_line_size maximum_line_size buffer_size maximum_object_size allow_empty \
    can_have_nan nullstr null ignore_errors null_padding format compression encoding";
/// The surveys take their place.
const OF_SAMPLES: &str = "sample_size files_to_sniff maximum_sample_files";
const OF_ANY_FORMAT: &str = "hive_partitioning hive_types hive_types_autocast union_by_name auto_detect";
const OF_CSV_LAYOUT: &str = "delim sep delimiter separator quote escape header skip decimal_separator";
const OF_CSV_TYPES: &str = "names column_names types dtypes column_types all_varchar dateformat date_format \
    timestampformat timestamp_format";
/// With one of these, a survey still gives the layout, and the engine names and types the columns.
const OF_THE_ENGINES_TYPES: &str = "normalize_names thousands auto_type_candidates force_not_null allow_quoted_nulls";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Options {
    pub separator: Option<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub has_header: Option<bool>,
    pub skip: Option<u64>,
    pub decimal_mark: Option<u8>,
    pub is_latin_1: bool,
    pub names: Vec<String>,
    /// The values that stand for NULL, if not the empty one.
    pub nulls: Vec<String>,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
    pub uneven_rows: UnevenRows,
    pub typing: Typing,
    /// By column name in lower case. Those of folders too.
    pub types: BTreeMap<String, String>,
    pub folders: Folders,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum UnevenRows {
    #[default]
    Refused,
    Ignored,
    Padded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Typing {
    #[default]
    BySurvey,
    AllText,
    ByEngine,
}

/// What becomes of folders named `key=value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Folders {
    #[default]
    Typed,
    AllText,
    Ignored,
}

pub fn is_kept(name: &str) -> bool {
    lists(KEPT, name)
}

pub fn is_of_layout(name: &str) -> bool {
    lists(OF_CSV_LAYOUT, name) || name == "auto_detect"
}

fn one_byte(argument: &Argument) -> Option<u8> {
    match argument.text()?.as_bytes() {
        b"\\t" => Some(b'\t'),
        [only] => Some(*only),
        _ => None,
    }
}

impl Options {
    /// `None` where the read says something that a survey cannot follow, so that it is left to the engine.
    pub fn of(read: &Read) -> Option<Self> {
        let format = read.format?;
        let is_of_csv =
            |name: &str| [OF_CSV_LAYOUT, OF_CSV_TYPES, OF_THE_ENGINES_TYPES].iter().any(|of| lists(of, name));
        let is_known = |name: &String| {
            is_kept(name)
                || lists(OF_SAMPLES, name)
                || lists(OF_ANY_FORMAT, name)
                || format == Format::Csv && is_of_csv(name)
        };
        // The outer `None` is a value that is not understood, and the inner one an option that is not given.
        fn given<T>(read: &Read, names: &[&str], value: impl Fn(&Argument) -> Option<T>) -> Option<Option<T>> {
            read.option(names).map_or(Some(None), |argument| value(argument).map(Some))
        }
        let flag = |name: &str| given(read, &[name], Argument::flag);
        let text = |names: &[&str]| given(read, names, |argument| argument.text().map(str::to_owned));
        let is_on = |name: &str| flag(name) == Some(Some(true));
        if !read.options.keys().all(is_known) || flag("auto_detect")? == Some(false) {
            return None;
        }
        let is_latin_1 = match text(&["encoding"])?.map(|name| name.to_ascii_lowercase()).as_deref() {
            None | Some("utf-8" | "utf8") => false,
            Some("latin-1") => true,
            Some(_) => return None,
        };
        let types = given(read, TYPES, Argument::pairs);
        let typing = if types.is_none() || read.options.keys().any(|name| lists(OF_THE_ENGINES_TYPES, name)) {
            Typing::ByEngine
        } else if flag("all_varchar")? == Some(true) {
            Typing::AllText
        } else {
            Typing::BySurvey
        };
        let uneven_rows = match (is_on("null_padding"), is_on("ignore_errors")) {
            (true, _) => UnevenRows::Padded,
            (false, true) => UnevenRows::Ignored,
            (false, false) => UnevenRows::Refused,
        };
        let is_copy = matches!(read.place, Place::Copy { .. });
        let folders = match (flag("hive_partitioning")?, flag("hive_types_autocast")?) {
            _ if is_copy => Folders::Ignored,
            (Some(false), _) => Folders::Ignored,
            (_, Some(false)) => Folders::AllText,
            _ => Folders::Typed,
        };
        let folder_types = given(read, &["hive_types"], Argument::pairs)?;
        // A model may turn decimal commas into points by itself.
        let replaced = if format == Format::Csv { read.replaced_columns.as_slice() } else { &[] };
        let replaced = replaced.iter().map(|name| (name.clone(), "VARCHAR".to_owned()));
        Some(Self {
            separator: given(read, SEPARATOR, one_byte)?,
            quote: given(read, &["quote"], one_byte)?,
            escape: given(read, &["escape"], one_byte)?,
            has_header: flag("header")?,
            skip: given(read, &["skip"], |argument| argument.text()?.parse().ok())?,
            decimal_mark: given(read, &["decimal_separator"], one_byte)?,
            names: given(read, &["names", "column_names"], Argument::texts)?.unwrap_or_default(),
            nulls: given(read, &["nullstr", "null"], Argument::texts)?.unwrap_or_default(),
            date_format: text(DATE_FORMAT)?,
            timestamp_format: text(TIMESTAMP_FORMAT)?,
            is_latin_1,
            uneven_rows,
            typing,
            types: replaced.chain(types.flatten().into_iter().chain(folder_types).flatten()).collect(),
            folders,
        })
    }

    pub fn type_of(&self, column: &str) -> Option<&str> {
        self.types.get(&column.to_lowercase()).map(String::as_str)
    }
}
