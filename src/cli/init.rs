//! `init`: writes a project from a template.

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use include_dir::{Dir, DirEntry, File, include_dir};

use super::output::{print, print_json};
use crate::refuse;
use crate::wording::shell_word;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/cli/templates");

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// Orders in CSV files, a few models and a test
    Starter,
    /// Sessions and attribution from GA4 export files
    Ga4,
}

fn files<'a>(folder: &'a Dir<'a>) -> Vec<&'a File<'a>> {
    let each = folder.entries().iter().map(|entry| match entry {
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => vec![file],
    });
    each.flatten().collect()
}

pub fn init(folder: &Path, template: Template, json: bool) -> Result<u8> {
    let name = template.to_possible_value().context("a template has a name")?.get_name().to_owned();
    let source = TEMPLATES.get_dir(&name).context("the template is missing from this build")?;
    let targets =
        files(source).into_iter().map(|file| Ok((folder.join(file.path().strip_prefix(&name)?), file.contents())));
    let targets = targets.collect::<Result<Vec<_>>>()?;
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
        tracing::info!("next: downriver dev{project}");
    }
    Ok(0)
}
