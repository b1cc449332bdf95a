//! Gives a reader's `filename` column a remote file's URL, where the engine gives the path of its copy.

use crate::error::Result;
use crate::sql::reads::Read;
use crate::sql::references::escape_glob;
use crate::sql::{identifier, literal, tokens};

/// Where the files of one URL or glob are, each under its host and path.
pub struct Copies {
    pub folder: String,
    pub scheme: String,
}

pub fn with_urls(sql: &str, all_copies: &[Copies]) -> Result<String> {
    let mut edits = Vec::new();
    for read in Read::all_in(sql)? {
        let Some(column) = read.filename_column().map(identifier) else { continue };
        let mut url = column.clone();
        for Copies { folder, scheme } in all_copies {
            if read.patterns.iter().any(|pattern| pattern.starts_with(&escape_glob(folder))) {
                url =
                    format!("replace({url}, {}, {})", literal(&format!("{folder}/")), literal(&format!("{scheme}://")));
            }
        }
        if url != column {
            let rows = format!("(SELECT * REPLACE ({url} AS {column}) FROM {})", &sql[read.range.clone()]);
            edits.push(read.replaced_by(&rows));
        }
    }
    Ok(tokens::splice(sql, edits))
}
