//! `init`: writes a project from a template.

use std::path::Path;

use clap::ValueEnum;
use include_dir::{Dir, DirEntry, File, include_dir};

use super::output::{print, print_json};
use crate::compile::settings::Engine;
use crate::error::{Context, Result, refuse};
use crate::wording::shell_word;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/cli/templates");

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// Orders in CSV files, a few models and a test
    Starter,
    /// Sessions and attribution from GA4 export files
    Ga4,
    /// The same sessions, kept by ordered operations
    Ga4Operations,
}

impl Template {
    /// The folders of `templates` that make it up.
    fn parts(self, engine: Engine) -> &'static [&'static str] {
        match (self, engine) {
            (Self::Starter, Engine::DuckDb) => &["starter"],
            (Self::Ga4, Engine::DuckDb) => &["ga4-events", "ga4"],
            (Self::Ga4Operations, Engine::DuckDb) => &["ga4-events", "ga4-operations"],
            (Self::Starter, Engine::BigQuery) => &["bigquery/starter"],
            (Self::Ga4, Engine::BigQuery) => &["bigquery/ga4-events", "bigquery/ga4"],
            (Self::Ga4Operations, Engine::BigQuery) => &["bigquery/ga4-events", "bigquery/ga4-operations"],
        }
    }
}

fn files<'a>(folder: &'a Dir<'a>) -> Vec<&'a File<'a>> {
    let each = folder.entries().iter().map(|entry| match entry {
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => vec![file],
    });
    each.flatten().collect()
}

pub fn init(folder: &Path, template: Template, engine: Engine, json: bool) -> Result<u8> {
    let mut targets = Vec::new();
    for part in template.parts(engine) {
        for file in files(TEMPLATES.get_dir(part).context("the template is missing from this build")?) {
            targets.push((folder.join(file.path().strip_prefix(part)?), file.contents()));
        }
    }
    if let Some((taken, _)) = targets.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        refuse!("{} exists, so nothing was written\n  hint: give an empty folder", taken.display());
    }
    for (path, content) in &targets {
        let write =
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(path, content));
        write.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let paths: Vec<_> = targets.iter().map(|(path, _)| path.display().to_string()).collect();
    if json {
        print_json(&serde_json::json!({ "files": paths }));
    } else {
        paths.iter().for_each(print);
        let project = if folder == Path::new(".") {
            String::new()
        } else {
            format!(" --project {}", shell_word(&folder.to_string_lossy()))
        };
        let first = if engine == Engine::BigQuery { "name your project in downriver.yaml, then " } else { "" };
        tracing::info!("next: {first}downriver dev{project}");
    }
    Ok(0)
}
