//! Bad input gets its file, line and cause.

use crate::support::Project;

#[track_caller]
fn refused(path: &str, text: &str, expected: &[&str]) {
    let output = Project::new(&[(path, text)]).cli("compile").exits(2);
    expected.iter().fold(output, |output, text| output.says(text));
}

#[test]
fn wrong_keys_are_named_with_a_suggestion() {
    refused(
        "models/a.yaml",
        "sql: SELECT 1\nincrementl: true",
        &["a.yaml:2", "`incrementl`", "did you mean `incremental`?"],
    );
    refused("models/a.yaml", "sql: SELECT 1\noutput:\n  unique_keys: [a]", &["a.yaml:3", "did you mean `unique_key`?"]);
    refused(
        "models/a.yaml",
        "sql: SELECT 1\noutput:\n  incremental_strategy: merg",
        &["a.yaml:3", "did you mean `merge`?"],
    );
    refused("models/a.yaml", "sql: SELECT 1\nunique_key: [a]", &["belongs under `output:`"]);
    refused("models/a.yaml", "sql: SELECT 1\nstage: {connector: s3}", &["a.yaml:2", "`stage` is not a supported key"]);
    refused("models/a.yaml", "type: modle\nsql: SELECT 1", &["did you mean `model`?"]);
    refused("models/a.yaml", "sql: SELECT 1\nconnector: clickhouse", &["a.yaml:2", "`clickhouse` is not supported"]);
    refused("models/a.sql", "\n-- @materialise: true\nSELECT 1", &["a.sql:2", "did you mean `materialize`?"]);
    refused("downriver.yaml", "timezone: UTC", &["downriver.yaml:1", "did you mean `time_zone`?"]);
}

#[test]
fn wrong_values_point_at_their_line() {
    refused("models/a.yaml", "sql: SELECT 1\nrefresh:\n  cron: 0 8 * *", &["a.yaml:3", "five fields"]);
    refused("models/a.yaml", "sql: SELECT 1\nincremental: true\nmaterialize: false", &["a.yaml:3", "cannot be false"]);
    refused(
        "models/a.yaml",
        "type: model\nsql: |\n  SELECT 1,\n    {{ .env.nope }}",
        &["a.yaml:4", "`nope` has no value"],
    );
    refused("models/a.yaml", "type: model\nsql: |\n  SELECT 1\n  FROM WHERE", &["a.yaml:4", "syntax error"]);
    refused("models/a.sql", "SELECT 1;\nSELECT 2", &["a.sql:2", "one query"]);
    refused("models/a.sql", "SELECT\n'open", &["a.sql:2", "Unterminated"]);
    refused("models/a.sql", "SELECT {{ if }}", &["a.sql:1", "template"]);
    refused("models/a.sql", "-- nothing", &["has no SQL"]);
    refused(".env", "ok=1\nsecret value here\n", &[".env:2"]);
}

#[test]
fn all_errors_come_at_once_and_the_rest_is_built() {
    let project = Project::of_tables(&[
        ("x", "FROM y"),
        ("y", "FROM z"),
        ("z", "FROM x"),
        ("typo", "SELEC 1"),
        ("fine", "SELECT 1"),
        ("after", "FROM x"),
    ]);
    project.write("other/fine_too.sql", "SELECT 2");
    project.write("models/latin.sql", b"SELECT\n'caf\xe9'");
    project
        .cli("run")
        .exits(2)
        .says("x -> y -> z -> x")
        .says("models/typo.sql:2")
        .says("models/latin.sql:2: the file is not valid UTF-8")
        .says("skipped after");
    assert_eq!(project.rows("FROM fine, fine_too"), "1,2");
}

#[test]
fn two_models_cannot_share_a_name() {
    Project::new(&[("models/a.sql", "SELECT 1"), ("other/A.SQL", "SELECT 2")])
        .cli("run")
        .exits(2)
        .says("also defined in models/a.sql");
}

#[test]
fn an_engine_error_has_its_line_and_the_engines_hint() {
    let project = Project::of_tables(&[("a", "SELECT 1 AS amount"), ("b", "SELECT\n  1,\n  amuont\nFROM a")]);
    project.cli("run").exits(1).says("models/b.sql:4").says("hint: Candidate bindings: \"amount\"");
}

#[test]
fn a_wrong_call_exits_with_two() {
    let project = Project::of_tables(&[("sessions", "SELECT 1")]);
    project.call(&["query", "SELECT 1"]).exits(2).says("there is no warehouse");
    project.run();
    project.cli("refresh --model sesions").exits(2).says("did you mean `sessions`?");
    project.cli("refresh --tags nope").exits(2).says("no model has the tag");
    project.cli("refresh --full-refresh").exits(2).says("needs a selection");
    project.cli("run --project missing").exits(2).says("does not exist");
    assert!(!project.path("missing").exists());
    project.call(&["query", "DROP TABLE sessions"]).exits(2).says("only reads");
    project.call(&["query", "FROM nothing"]).exits(2);
}
