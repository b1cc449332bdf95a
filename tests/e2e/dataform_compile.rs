//! Compiling Dataform projects, with Dataform's own compiler as the judge.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Project, official_compile};

fn fixture() -> Project {
    let project = Project::new(&[]);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dataform/.");
    assert!(std::process::Command::new("cp").args(["-R", source]).arg(&project.root).status().unwrap().success());
    project
}

/// Drops the fields that hold their default, and one that differs between Dataform's own releases.
fn essence(value: &Value) -> Value {
    let is_default = |value: &Value| [json!(false), json!(""), json!([]), json!({})].contains(value);
    match value {
        Value::Array(items) => items.iter().map(essence).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| (key.clone(), essence(field)));
            fields.filter(|(key, field)| key != "hermeticity" && !is_default(field)).collect()
        }
        _ => value.clone(),
    }
}

fn actions(graph: &Value) -> BTreeMap<String, Value> {
    let lists = ["tables", "operations", "assertions", "declarations", "tests", "notebooks"];
    let each = lists.iter().flat_map(|list| graph[list].as_array().into_iter().flatten().map(move |one| (list, one)));
    each.map(|(list, action)| (format!("{list} {}", action["target"]["name"]), essence(action))).collect()
}

#[track_caller]
fn assert_same_as_official(project: &Project, flags: &str) {
    let output = official_compile(project, "@dataform/core").args(flags.split_whitespace()).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    let expected = actions(&serde_json::from_slice(&output.stdout).unwrap());
    let own = actions(&project.cli(format!("compile --json {flags}").trim()).exits(0).json());
    assert_eq!(own.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    assert_eq!(own.len(), 22);
    own.iter().for_each(|(name, action)| assert_eq!(*action, expected[name], "{name}"));
}

#[test]
fn every_action_is_what_the_official_compiler_makes() {
    assert_same_as_official(&fixture(), "");
}

#[test]
fn overrides_give_the_same_names_as_in_the_official_compiler() {
    assert_same_as_official(
        &fixture(),
        "--schema-suffix dev --database-suffix eu --table-prefix mine --vars currency=GBP",
    );
}

#[test]
fn the_older_settings_file_and_windows_line_ends_give_the_same_actions() {
    let project = fixture();
    let expected = actions(&project.json("compile"));
    project.remove("workflow_settings.yaml");
    let settings = json!({"warehouse": "bigquery", "defaultDatabase": "shop", "defaultSchema": "core",
        "defaultLocation": "EU", "assertionSchema": "checks", "vars": {"currency": "EUR", "days": "3"}});
    project.write("dataform.json", format!("\u{feff}{settings}"));
    project.edit("definitions/orders.sqlx", "\n", "\r\n");
    assert_eq!(actions(&project.json("compile")), expected);
}

#[test]
fn a_run_with_a_key_file_that_is_missing_says_so() {
    let project = fixture();
    project.write("downriver.yaml", "bigquery: {endpoint: 'http://127.0.0.1:1', credentials: key.json}");
    project.cli("run").exits(1).says("key.json");
}

#[test]
fn errors_name_the_file_and_line() {
    let cases = [
        (
            "config { type: 'table' }\n\nSELECT * FROM ${ref('ordrs')}",
            "definitions/bad.sqlx:3",
            "did you mean \"orders\"",
        ),
        (
            "config { type: 'table' }\njs {\n  const a = 1;\n  missing();\n}\nSELECT 1",
            "definitions/bad.sqlx:4",
            "missing",
        ),
        ("config {\n type: 'table'\n tags: []\n}\nSELECT 1", "definitions/bad.sqlx:3", "Unexpected identifier"),
        ("config { type: 'table', uniqeKey: [] }\nSELECT 1", "definitions/bad.sqlx:1", "did you mean `uniqueKey`"),
        (
            "config { type: 'table' }\nSELECT ${helpers.fail()}",
            "includes/helpers.js:2",
            "called from definitions/bad.sqlx:2",
        ),
        ("config { type: 'table' }\nSELECT 1;", "definitions/bad.sqlx", "semicolon"),
        ("config { type: 'table', name: 'orders' }\nSELECT 1", "definitions/bad.sqlx", "also defined in"),
        ("config { type: 'table' }\n\njs { const open = 1;\nSELECT 1", "definitions/bad.sqlx:3", "never closed"),
    ];
    for (sqlx, place, cause) in cases {
        let project = Project::of_actions(&[("orders", "config { type: 'table' }\nSELECT 1 AS id"), ("bad", sqlx)]);
        project.write("includes/helpers.js", "module.exports = {\n  fail() { throw new Error('no way'); },\n};");
        project.cli("compile").exits(2).says(place).says(cause);
    }
}

#[test]
fn javascript_reaches_nothing_outside_the_project_and_has_limits() {
    let cases = [
        ("require('fs')", "cannot find the module \"fs\""),
        ("require('../../outside.js')", "cannot find the module"),
        ("fetch", "fetch is not defined"),
        ("const deeper = () => deeper() + 1; deeper()", "stack"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1 << 28))", "memory"),
        ("for (;;) try { for (;;); } catch {}", "over 10 seconds"),
    ];
    for (code, cause) in cases {
        let project = Project::of_actions(&[]);
        project.write("../outside.js", "module.exports = 1");
        project.write("definitions/greedy.js", code);
        project.cli("compile").exits(2).says("definitions/greedy.js:1").says(cause);
    }
}

#[test]
fn a_daemon_sees_edits_to_actions_includes_and_state_that_files_share() {
    let project = Project::of_actions(&[
        ("first", "config { type: 'table', tags: [counter.claim('a')] }\nSELECT ${counter.step} AS n"),
        ("second", "config { type: 'table' }\nSELECT '${counter.claimed()}' AS claimed"),
        ("third", "config { type: 'table' }\nSELECT 3 AS n"),
    ])
    .in_dev();
    let include = "const names = [];\nmodule.exports = { step: 1, claim: (name) => (names.push(name), name), claimed: () => names.join() };";
    project.write("includes/counter.js", include);
    let daemon = project.daemon("dev");
    daemon.next().did("first:full second:full third:full");
    project.edit("definitions/third.sqlx", "3", "4");
    daemon.next_work().did("third:full");
    project.edit("includes/counter.js", "step: 1", "step: 2");
    daemon.next_work().did("first:full");
    project.edit("definitions/first.sqlx", "'a'", "'b'");
    daemon.next_work().did("second:full");
    assert_eq!(project.rows("FROM first, second, third"), "2,b,4");
}

#[test]
fn a_locale_is_followed_or_refused() {
    let evening = "new Date(Date.UTC(2024, 0, 15, 20))";
    let cases = [
        (format!("{evening}.toLocaleDateString('sv-SE', {{timeZone: 'Asia/Tokyo'}})"), 0, "2024-01-16"),
        (format!("{evening}.toLocaleString('en-US', {{timeZone: 'America/New_York'}})"), 0, "1/15/2024, 3:00:00 PM"),
        (
            format!("new Date({evening}.toLocaleString('en-US', {{timeZone: 'Asia/Tokyo'}})).toISOString()"),
            0,
            "2024-01-16T05:00",
        ),
        ("['b', 'A', 'a', '1', '_x'].sort((a, b) => a.localeCompare(b))".to_owned(), 0, "_x,1,a,A,b"),
        (format!("{evening}.toLocaleString('en-US', {{month: 'long'}})"), 2, "is not supported"),
    ];
    for (code, status, text) in cases {
        let mut project = Project::of_actions(&[("a", &format!("config {{ type: 'view' }}\nSELECT '${{{code}}}'"))]);
        project.variables.push(("TZ".into(), "Europe/Oslo".into()));
        project.cli("compile --json").exits(status).says(text);
    }
}
