//! `sample`: copies the first rows of each declared source from BigQuery to its local files.

use std::path::Path;

use serde_json::json;

use super::context::Context;
use super::output::{print, print_json};
use crate::cancel::Cancel;
use crate::compile::settings::{self, Engine};
use crate::compile::{Compiler, Options};
use crate::daemon::{Role, open_warehouse};
use crate::error::{Context as _, Result, refuse};
use crate::reconcile::Deployment;
use crate::source::folder::Folder;
use crate::sql::translate;
use crate::sql::{comma_list, identifier, literal};
use crate::warehouse::Rows;
use crate::wording::count;

pub fn sample(context: &Context, arguments: &super::arguments::Sample) -> Result<u8> {
    let setting = &context.setting;
    let options = Options { engine: Some(Engine::BigQuery), ..setting.options.clone() };
    let project =
        Deployment::compile(&mut Compiler::default(), &Folder::new(&setting.folder).snapshot()?, &options, None)
            .project;
    if let Some(error) = project.graph.errors.first().or(project.cannot_run()) {
        return Err(error.clone().into());
    }
    let warehouse = open_warehouse(&project.target, Role::Reader, &setting.home, &setting.folder);
    let cancel = Cancel::default();
    let mut session = warehouse.session(&cancel)?;
    let watcher = warehouse.source_watcher().context("the project is not for BigQuery")?;
    let mut written = Vec::new();
    for table in project.declarations() {
        let source = project.settings.source(table.id().as_str());
        let Some(files) = &source.files else {
            tracing::warn!("{} is left out; give it files under `sources` in {}", table.name, settings::FILE);
            continue;
        };
        let is_within = Path::new(files).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        if !is_within
            || !files.ends_with(".parquet")
            || files.matches('*').count() > 1
            || files.contains(['?', '[', ':'])
        {
            refuse!("`{files}` cannot be written: name Parquet files in the project, with one `*` at most");
        }
        let found = watcher.inspect(&cancel, &table)?;
        let found =
            found.with_context(|| format!("{} is missing, or is a view, which is billed to read", table.name))?;
        let parts = match table.shard_prefix() {
            None => vec![(table.clone(), "sample")],
            Some(prefix) => {
                let shards = found.shards.keys().filter(|suffix| !source.ignores(suffix));
                // Dated shards count before those such as `intraday_…`, which would sort last.
                let mut shards = Vec::from_iter(
                    shards.map(|suffix| (table.dataset().table(&format!("{prefix}{suffix}")), suffix.as_str())),
                );
                shards.sort_by_key(|(_, suffix)| {
                    std::cmp::Reverse((suffix.starts_with(|first: char| first.is_ascii_digit()), *suffix))
                });
                shards.into_iter().take(arguments.shards).collect()
            }
        };
        for (part, suffix) in parts {
            let name = files.replace('*', suffix);
            if setting.folder.join(&name).exists() && !arguments.replace {
                tracing::info!("{name} is there already; --replace writes it again");
                continue;
            }
            let rows = session.preview(&part, arguments.rows)?;
            write_parquet(&rows, &setting.folder.join(&name)).with_context(|| format!("cannot write {name}"))?;
            if !context.json {
                print(format!("{name}: {}", count(rows.rows.len(), "row")));
            }
            written.push(json!({"file": name, "rows": rows.rows.len()}));
        }
    }
    if context.json {
        print_json(&json!({"files": written}));
    }
    Ok(0)
}

fn write_parquet(rows: &Rows, path: &Path) -> Result<()> {
    let mut types = Vec::new();
    let mut outputs = Vec::new();
    for column in &rows.columns {
        let name = identifier(&column.name);
        let is_bytes = column.data_type == "BYTES";
        let data_type = translate::stored_type(if is_bytes { "STRING" } else { &column.data_type });
        let Some(data_type) = data_type.filter(|data_type| !data_type.contains("BLOB")) else {
            refuse!("the column {} has a type that cannot be copied: {}", column.name, column.data_type);
        };
        types.push(format!("{name}: {}", literal(&data_type)));
        outputs.push(if is_bytes { format!("from_base64({name}) AS {name}") } else { name });
    }
    let folder = path.parent().context("the path has no folder")?;
    std::fs::create_dir_all(folder)?;
    // A daemon must not see half a file.
    let lines = tempfile::NamedTempFile::new()?;
    let new = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&lines, String::from_iter(rows.objects().iter().map(|row| format!("{}\n", json!(row)))))?;
    let [from, to] = [&lines, &new].map(|file| literal(&file.path().to_string_lossy()));
    let read = format!("read_json({from}, format = 'newline_delimited', columns = {{{}}})", comma_list(types));
    let copy =
        format!("COPY (SELECT {} FROM {read}) TO {to} (FORMAT parquet, USE_TMP_FILE false)", comma_list(outputs));
    duckdb::Connection::open_in_memory()?.execute_batch(&format!("SET TimeZone = 'UTC'; {copy}"))?;
    Ok(new.persist(path).map(drop)?)
}
