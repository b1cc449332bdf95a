//! What comes with an installation.

use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Project};

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_installed_copy_can_be_moved_and_completes_its_commands() {
    let project = Project::new(&[]);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/install.sh");
    succeeds(Command::new(script).arg(BINARY).arg(project.path("first")));
    std::fs::rename(project.path("first"), project.path("moved")).unwrap();
    let shell = |line: &str| {
        let path = format!("{}:/usr/bin:/bin", project.path("moved/bin").display());
        succeeds(Command::new("bash").args(["-ec", line]).env_clear().env("PATH", path).current_dir(&project.root))
    };
    assert_eq!(shell("downriver --version"), format!("downriver {}\n", env!("CARGO_PKG_VERSION")));
    let count =
        shell("downriver init shop >&2; cd shop; downriver run; downriver query --csv 'SELECT count(*) FROM orders'");
    assert_eq!(count.lines().last(), Some("5"));
    let complete = "source moved/share/bash-completion/completions/downriver
        COMP_WORDS=(downriver refresh --keep); COMP_CWORD=2; _downriver downriver --keep refresh; echo ${COMPREPLY[@]}";
    assert_eq!(shell(complete), "--keep-history\n");
}

#[test]
fn the_schema_takes_the_settings_that_the_binary_takes() {
    let project = Project::of_tables(&[("a", "-- @tags: daily\nSELECT 1")]);
    project.write("schema.json", project.cli("schema").exits(0).stdout);
    let validate = "const settings = require('js-yaml').load(fs.readFileSync('downriver.yaml', 'utf8'));
        const validator = new (require('ajv'))({unknownFormats: 'ignore', logger: false});
        console.log(validator.validate(require('./schema.json'), settings))";
    let cases = [
        ("threads: 2\nmemory_limit: 1GB\ncache_size: 5GiB\nvars: {a: 1, b: x}\ndev: {history: 3}", true),
        ("schedules: [{name: n, cron: '0 6 * * *', models: [a], tags: daily}]\nmanual: a", true),
        ("sources: {raw.*: data/x.parquet, 's3://b/*': {check_every: 5m, ignore: [a]}}", true),
        ("environments: {qa: {engine: duckdb, bigquery: {lease: 90}}}\nchange_mode: {a: manual}", true),
        ("thread: 2", false),
        ("threads: 0", false),
        ("prod: {engine: snowflake}", false),
        ("schedules: [{actions: a}]", false),
        ("sources: {x: {settel: 5m}}", false),
    ];
    for (settings, is_valid) in cases {
        project.write("downriver.yaml", settings);
        project.cli("compile").exits(if is_valid { 0 } else { 2 });
        let mut node = Command::new("node");
        node.env("NODE_PATH", concat!(env!("CARGO_MANIFEST_DIR"), "/target/js/node_modules"));
        assert_eq!(
            succeeds(node.args(["-e", validate]).current_dir(&project.root)),
            format!("{is_valid}\n"),
            "{settings}"
        );
    }
}
