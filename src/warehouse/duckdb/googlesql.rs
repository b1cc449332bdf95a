//! The functions of GoogleSQL that no SQL of DuckDB's can stand for.

use std::error::Error;
use std::sync::Arc;

use duckdb::Connection;
use duckdb::arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use duckdb::arrow::compute::cast;
use duckdb::arrow::datatypes::DataType;
use duckdb::vscalar::{ArrowFunctionSignature, VArrowScalar};

use crate::sql::translate::runtime;

type Outcome = Result<Arc<dyn Array>, Box<dyn Error>>;

fn each<T, Results: FromIterator<Option<T>> + Array + 'static>(
    input: &RecordBatch,
    work: impl Fn(&[u8]) -> Option<T>,
) -> Outcome {
    let bytes = cast(input.column(0), &DataType::Binary)?;
    Ok(Arc::new(Results::from_iter(bytes.as_binary::<i32>().iter().map(|value| work(value?)))))
}

fn of_text_or_bytes(result: &DataType) -> Vec<ArrowFunctionSignature> {
    [DataType::Utf8, DataType::Binary]
        .map(|argument| ArrowFunctionSignature::exact(vec![argument], result.clone()))
        .into()
}

struct Fingerprint;

impl VArrowScalar for Fingerprint {
    type State = ();

    fn invoke((): &(), input: RecordBatch) -> Outcome {
        each::<_, Int64Array>(&input, |bytes| Some(farmhash::fingerprint64(bytes) as i64))
    }

    fn signatures() -> Vec<ArrowFunctionSignature> {
        of_text_or_bytes(&DataType::Int64)
    }
}

type ToText = fn(&[u8]) -> Option<String>;

struct Text;

impl VArrowScalar for Text {
    type State = Option<ToText>;

    fn invoke(work: &Option<ToText>, input: RecordBatch) -> Outcome {
        each::<_, StringArray>(&input, work.ok_or("the function has no body")?)
    }

    fn signatures() -> Vec<ArrowFunctionSignature> {
        of_text_or_bytes(&DataType::Utf8)
    }
}

/// Calls the function of the translator's runtime that its first argument names.
struct Dispatcher;

#[derive(Clone, Copy, Default)]
enum Errors {
    #[default]
    Raised,
    AreNull,
}

impl VArrowScalar for Dispatcher {
    type State = Errors;

    fn invoke(errors: &Errors, input: RecordBatch) -> Outcome {
        let columns =
            input.columns().iter().map(|column| cast(column, &DataType::Utf8)).collect::<Result<Vec<_>, _>>()?;
        let columns = Vec::from_iter(columns.iter().map(|column| column.as_string::<i32>()));
        let result = |row: usize| {
            let values = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
            let Some(values) = values.collect::<Option<Vec<_>>>() else { return Ok(None) };
            let (name, arguments) = values.split_first().ok_or("no function is named")?;
            match errors {
                Errors::Raised => runtime::call(name, arguments),
                Errors::AreNull => Ok(runtime::call(name, arguments).unwrap_or_default()),
            }
        };
        Ok(Arc::new((0..input.num_rows()).map(result).collect::<Result<StringArray, String>>()?))
    }

    fn signatures() -> Vec<ArrowFunctionSignature> {
        vec![ArrowFunctionSignature::variadic(DataType::Utf8, DataType::Utf8)]
    }
}

/// A host's public suffix, with as many labels before it. BigQuery leaves out the list's private part.
fn ending(host: &[u8], labels: usize) -> Option<String> {
    let host = std::str::from_utf8(host).ok().filter(|host| !host.contains(".."))?;
    let mut name = host.trim_end_matches('.').to_lowercase();
    let count = loop {
        let suffix = psl::suffix(name.as_bytes())?;
        let suffix_text = String::from_utf8_lossy(suffix.as_bytes());
        match suffix.typ()? {
            psl::Type::Icann => break suffix_text.split('.').count() + labels,
            psl::Type::Private => name = suffix_text.split_once('.')?.1.to_owned(),
        }
    };
    let all: Vec<&str> = host.split('.').collect();
    let start = all.len().checked_sub(count + usize::from(host.ends_with('.')))?;
    (!all[start].is_empty()).then(|| all[start..].join("."))
}

pub fn register(connection: &Connection) -> duckdb::Result<()> {
    let texts: [(&str, ToText); 3] = [
        ("googlesql_lossy_text", |bytes| Some(String::from_utf8_lossy(bytes).into_owned())),
        ("googlesql_public_suffix", |host| ending(host, 0)),
        ("googlesql_registered_domain", |host| ending(host, 1)),
    ];
    texts
        .iter()
        .try_for_each(|(name, work)| connection.register_scalar_function_with_state::<Text>(name, &Some(*work)))?;
    connection.register_scalar_function_with_state::<Dispatcher>("googlesql", &Errors::Raised)?;
    connection.register_scalar_function_with_state::<Dispatcher>("googlesql_safe", &Errors::AreNull)?;
    connection.register_scalar_function::<Fingerprint>("googlesql_farm_fingerprint")
}
