//! Dataform projects in GoogleSQL, run on DuckDB.

use serde_json::Value;

use crate::cloud::Site;
use crate::support::{Export, Project};

const CASES: &str = include_str!("googlesql_cases.txt");

pub fn project(actions: &[(&str, &str)]) -> Project {
    let project = Project::of_actions(actions);
    project.write("downriver.yaml", "engine: duckdb\n");
    project
}

fn cases() -> Vec<(&'static str, &'static str)> {
    CASES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(" => ")).collect()
}

/// With a table for each case.
fn project_of_cases() -> Project {
    let project = project(&[]);
    let publish = |(index, (sql, _)): (usize, &(&str, &str))| {
        let query = Value::from(match sql.strip_prefix("SHOW ") {
            Some(values) => format!("SELECT FORMAT('%t', STRUCT({values})) AS v"),
            None => format!("SELECT {} AS v", sql.trim_start_matches("TYPE ")),
        });
        format!("publish('c{index}', {{ type: 'table' }}).query({query});\n")
    };
    project.write("definitions/cases.js", String::from_iter(cases().iter().enumerate().map(publish)));
    project
}

#[test]
fn each_construct_has_the_value_that_google_documents() {
    let cases = cases();
    let project = project_of_cases();
    let report = project.report("run", 2);
    let connection = crate::support::open(&project.database(), duckdb::AccessMode::ReadOnly);
    connection.execute_batch("SET TimeZone = 'UTC'").unwrap();
    let is_wrong = |(index, (sql, expected)): (usize, &(&str, &str))| {
        let node = report.node(&format!("c{index}"));
        let shown = match sql.split(' ').next() {
            Some("TYPE") => "typeof(v)",
            Some("SHOW") => "v",
            _ => "coalesce(to_json(v)::VARCHAR, 'null')",
        };
        let actual = match node["error"]["message"].as_str() {
            Some(message) => format!("{} {message}", if node["reason"] == "it does not compile" { '?' } else { '!' }),
            None => crate::support::rows_of(&connection, &format!("SELECT {shown} FROM c{index}")),
        };
        let is_right = match expected.split_at(1) {
            (sign @ ("!" | "?"), text) => actual.starts_with(sign) && actual.contains(text.trim()),
            _ => actual == *expected,
        };
        (!is_right).then(|| format!("{sql}\n  gives {actual}\n  and not {expected}\n"))
    };
    let wrong = String::from_iter(cases.iter().enumerate().filter_map(is_wrong));
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn every_form_of_every_listed_function_has_a_case() {
    let project = project_of_cases();
    let log =
        project.command(&["compile"]).env("DOWNRIVER_LOG", "downriver::sql::translate=trace").output().unwrap().stderr;
    let log = String::from_utf8_lossy(&log);
    let mut lacking = Vec::new();
    for (number, line) in (1..).zip(include_str!("../../src/sql/translate/functions.txt").lines()) {
        let (Some((names, rest)), false) = (line.split_once('('), line.starts_with('#')) else { continue };
        let first = rest.split([',', ')']).next().unwrap();
        let types = if first.starts_with(char::is_uppercase) { first } else { "" };
        for (choice, data_type) in types.split('|').enumerate() {
            if !log.contains(&format!("takes the form ({number}, {choice})")) {
                lacking.push(format!("{number}: {names} of {data_type}"));
            }
        }
        lacking.extend(names.split(", ").filter(|name| !log.contains(&format!(" {name} takes"))).map(str::to_owned));
    }
    assert!(lacking.is_empty(), "{}", lacking.join("\n"));
}

#[test]
fn what_is_not_translated_is_an_error_at_its_line() {
    let project = project(&[("places", "config { type: 'table' }\nSELECT\n  1 AS id,\n  ST_GEOGPOINT(1, 2) AS place")]);
    project.cli("run").exits(2).says("definitions/places.sqlx:4").says("ST_GEOGPOINT is not translated");
    project.action("places", "config { type: 'operations' }\nSELECT 1;\nEXPORT DATA OPTIONS (uri = 'x') AS SELECT 1");
    project.cli("run").exits(2).says("definitions/places.sqlx:3").says("EXPORT DATA is not translated");
    // This one shows only once the table's types are known.
    project.action("base", "config { type: 'table' }\nSELECT 'a' AS name");
    project.action("places", "config { type: 'table' }\nSELECT\n  name,\n  name + 1 AS next\nFROM ${ref('base')}");
    project.cli("run").exits(1).says("definitions/places.sqlx:4").says("(STRING, INT64)");
}

fn checkpoint(column: &str) -> String {
    format!(
        "pre_operations {{
          DECLARE since DATE DEFAULT '2020-01-01';
          SET @@query_label = 'version:${{dataform.projectConfig.vars.version}}';
          ${{when(incremental(), `SET since = (SELECT MAX({column}) FROM ${{self()}}); DELETE FROM ${{self()}} WHERE {column} >= since`)}}
        }}"
    )
}

#[test]
fn a_ga4_pipeline_follows_its_local_files() {
    let config = "config { type: 'incremental', bigquery: { partitionBy: 'day' } }";
    let events = "SELECT PARSE_DATE('%Y%m%d', _TABLE_SUFFIX) AS day, TIMESTAMP_MICROS(event_timestamp) AS seen, STRUCT(geo.country) AS place,
          FARM_FINGERPRINT(user_pseudo_id || (SELECT value.int_value FROM UNNEST(event_params) WHERE key = 'ga_session_id')) AS visit,
          (SELECT SUM(quantity) FROM UNNEST(items)) AS items
        FROM (SELECT *, _TABLE_SUFFIX FROM ${ref('events_*')} WHERE CONTAINS_SUBSTR(_TABLE_SUFFIX, 'INTRADAY') IS FALSE)
        WHERE PARSE_DATE('%Y%m%d', _TABLE_SUFFIX) >= since";
    let visits =
        "SELECT day, visit, 1 AS edition, ARRAY_AGG(place IGNORE NULLS ORDER BY seen LIMIT 1)[SAFE_OFFSET(0)].*
        FROM ${ref('events')} WHERE visit IS NOT NULL AND day >= since GROUP BY day, visit";
    let check = "config { type: 'table' }
        pre_operations { DECLARE found INT64 DEFAULT (SELECT COUNTIF(visit IS NULL) FROM ${ref('visits')}) }
        SELECT 'checked' AS placeholder
        post_operations { IF true THEN DROP TABLE ${self()}; IF found > 0 THEN RAISE USING MESSAGE = FORMAT('%d', found); END IF; END IF }";
    let project = project(&[
        ("export", "config { type: 'declaration', schema: 'analytics', name: 'events_*' }"),
        ("events", &format!("{config}\n{}\n{events}", checkpoint("day"))),
        ("visits", &format!("{config}\n{}\n{visits}", checkpoint("day"))),
        (
            "countries",
            "config { type: 'table' }\nSELECT country, edition, COUNT(DISTINCT visit) AS n FROM ${ref('visits')} GROUP BY ALL",
        ),
        ("check", check),
    ]);
    project
        .write("downriver.yaml", "engine: duckdb\nvars: {version: '1'}\nsources:\n  events_*: data/events_*.parquet");
    project.write("data/README.md", "");
    let export = Export::new();
    let write = |name: String, day: u64| {
        export.write(&project.path(&format!("data/events_{name}.parquet")), &format!("FROM ga4_full_day({day}, 40)"))
    };
    (0..3).for_each(|day| write(Export::date(day), day));
    write(format!("intraday_{}", Export::date(3)), 3);
    let assert_agrees = || {
        let id = "list_filter(event_params, lambda p: p.key = 'ga_session_id')[1].value.int_value";
        let files = project.path("data/events_2*.parquet");
        let visits =
            format!("SELECT DISTINCT geo.country, user_pseudo_id AS who, {id} AS id FROM '{}'", files.display());
        let expected =
            format!("SELECT country, count(*) FROM ({visits}) WHERE who IS NOT NULL AND id IS NOT NULL GROUP BY ALL");
        assert_eq!(project.rows("SELECT country, n FROM countries"), project.rows(&expected));
    };
    let notes = project.run().0["notes"].to_string();
    assert!(notes.matches("only for BigQuery").count() == 1 && notes.contains("labels, table options"), "{notes}");
    assert_agrees();
    write(format!("intraday_{}", Export::date(4)), 4);
    project.run().did("events_*:full");
    write(Export::date(3), 3);
    let summary = project.run().summary();
    assert!(summary.contains("events:incremental") && summary.contains("visits:incremental"), "{summary}");
    assert_agrees();
    project.edit("definitions/visits.sqlx", "1 AS edition", "2 AS edition");
    project.run().did("check:full countries:full visits:full");
    project.edit("downriver.yaml", "'1'", "'2'");
    project.run().did("");
    project.edit("definitions/events.sqlx", "AS items", "AS items, 1 AS extra");
    project.report("refresh --model events --full-refresh", 0).did("events:full");
    project.run().did("");
}

#[test]
fn sample_copies_sources_from_bigquery_to_their_files() {
    let site = Site::in_bigquery().with_dataform();
    site.configure("sources:\n  hits_*: data/hits_*.parquet");
    site.action("hits", "config { type: 'declaration', name: 'hits_*' }");
    let query = "SELECT _TABLE_SUFFIX AS day, UNIX_MICROS(seen) AS seen, page.tags[OFFSET(0)] AS tag, TO_HEX(raw) AS raw FROM ${ref('hits_*')}";
    site.action("pages", &format!("config {{ type: 'table' }}\n{query}"));
    for day in 1..=3 {
        let row = "TIMESTAMP_MICROS(1500001) AS seen, STRUCT(['a'] AS tags) AS page, FROM_HEX('ff') AS raw";
        site.sql(&format!("CREATE TABLE hits_2027010{day} AS SELECT {row} FROM UNNEST([1, 2, 3]) AS n"));
    }
    site.cli("sample --rows 1 --shards 2").exits(0).says("data/hits_20270103.parquet: 1 row");
    assert!(!site.proxy().has_seen(|call| call.job().is_some()));
    site.cli("sample --rows 2 --shards 2").exits(0).says("--replace");
    site.report("run --engine duckdb", 0);
    assert_eq!(
        Project::rows(&site, &format!("FROM {}.pages", site.dataset())),
        "20270102,1500001,a,ff 20270103,1500001,a,ff"
    );
}

#[test]
fn a_change_of_type_upstream_is_translated_anew() {
    let project = project(&[
        ("base", "config { type: 'table' }\nSELECT 1 AS n, CAST(NULL AS ARRAY<INT64>) AS list"),
        ("third", "config { type: 'table' }\nSELECT n / 3 AS part, ARRAY_LENGTH(list) AS size FROM ${ref('base')}"),
    ]);
    project.run();
    assert_eq!(project.rows("FROM third"), "0.3333333333333333,0");
    project.edit("definitions/base.sqlx", "1 AS n", "NUMERIC '100000000000000000' AS n");
    project.run().did("base:full third:full");
    assert_eq!(project.rows("FROM third"), "33333333333333333.333333333,0");
    assert_eq!(project.json("plan")["nodes"], serde_json::json!([]));
    project.cli("verify").exits(0);
    project.run().did("");
}

#[test]
fn a_change_of_translation_rebuilds_derived_tables_alone() {
    let function = |body: &str| {
        format!("config {{ type: 'operations' }}\nCREATE OR REPLACE FUNCTION tools.next(n INT64) AS ({body})")
    };
    let project = project(&[
        ("next", &function("n + 1")),
        ("derived", "config { type: 'table' }\nSELECT tools.next(1) AS n"),
        ("log", "config { type: 'incremental' }\nSELECT tools.next(1) AS n"),
    ]);
    project.run();
    project.action("next", &function("n + 2"));
    let report = project.run().says("derived", "its translation to DuckDB changed");
    assert!(!report.summary().contains("log:full") && !report.summary().contains("held"), "{}", report.summary());
    assert_eq!(project.rows("FROM derived"), "3");
    assert_eq!(project.rows("SELECT min(n) FROM log"), "2");
}

#[test]
fn a_renamed_chain_keeps_its_history() {
    let log =
        |base: &str| format!("config {{ type: 'incremental' }}\nSELECT MAX(n) * 1.5 AS n FROM ${{ref('{base}')}}");
    let base = "config { type: 'incremental' }\nSELECT n FROM ${ref('numbers')}";
    let project = project(&[("numbers", "config { type: 'declaration' }"), ("base", base), ("log", &log("base"))]);
    project.write("downriver.yaml", "engine: duckdb\nsources: {numbers: numbers.csv}");
    for number in [2, 4] {
        project.write("numbers.csv", format!("n\n{number}\n"));
        project.run();
    }
    project.remove("definitions/base.sqlx");
    project.remove("definitions/log.sqlx");
    project.action("staged", base);
    project.action("history", &log("staged"));
    project.run();
    assert_eq!(project.rows("SELECT DISTINCT n FROM history"), "3.0 6.0");
}

#[test]
fn an_increment_gives_a_struct_its_fields_by_position() {
    let value = "${incremental() ? 'STRUCT(3 AS b, 4 AS a)' : 'STRUCT(1 AS a, 2 AS b)'}";
    let project = project(&[("log", &format!("config {{ type: 'incremental' }}\nSELECT {value} AS pair"))]);
    project.run();
    project.cli("refresh --model log").exits(0);
    assert_eq!(project.rows("SELECT pair.a, pair.b FROM log"), "1,2 3,4");
}

#[test]
fn windows_over_wide_rows_give_what_they_do_over_narrow_ones() {
    let query = |kind: &str, width: usize| {
        let fields = Vec::from_iter(
            (0..width).map(|place| format!("(SELECT v FROM UNNEST(p) WHERE key = 'k{place}') AS f{place}")),
        )
        .join(", ");
        format!(
            "config {{ type: '{kind}' }}
             WITH base AS (SELECT n, MOD(n, 3) AS k, STRUCT({fields}) AS s FROM (
               SELECT n, [STRUCT('k0' AS key, 0 AS v), (IF(n = 9, 'other', 'k1'), n)] AS p FROM UNNEST(GENERATE_ARRAY(1, 40)) AS n)),
             kept AS (SELECT * FROM base WHERE s.f1 > 3 QUALIFY ROW_NUMBER() OVER (PARTITION BY DIV(n, 2) ORDER BY n) = 1)
             SELECT * EXCEPT (k), LAG(s.f1, 2, -1) OVER (PARTITION BY k ORDER BY n DESC) + COUNT(*) OVER () AS w FROM kept"
        )
    };
    let project = project(&[("wide", &query("incremental", 120)), ("narrow", &query("table", 2))]);
    let log = project.command(&["run"]).env("DOWNRIVER_LOG", "downriver::warehouse=trace").output().unwrap().stderr;
    let count = |text: &str| String::from_utf8_lossy(&log).matches(text).count();
    assert_eq!((count("uuid()"), count("AS NOT MATERIALIZED"), count("list_contains(_keys")), (1, 2, 120));
    assert_eq!(project.rows("SELECT n, s.f1, w FROM wide"), project.rows("SELECT n, s.f1, w FROM narrow"));
    assert_eq!(project.rows("SELECT count(*) FROM (DESCRIBE wide)"), "3");
}

#[test]
fn a_column_wins_over_the_last_part_of_a_quoted_table() {
    let project = project(&[
        ("visits", "config { type: 'table', schema: 'web' }\nSELECT 7 AS visits"),
        ("total", "config { type: 'table' }\nSELECT SUM(visits) AS n FROM ${ref('visits')}"),
    ]);
    project.run();
    assert_eq!(project.rows("FROM total"), "7");
}

#[test]
fn a_file_stands_in_for_an_action() {
    let project = project(&[
        ("places", "config { type: 'table' }\nSELECT 1 AS id, ST_GEOGPOINT(1, 2) AS place"),
        ("total", "config { type: 'table' }\nSELECT SUM(id) AS n FROM ${ref('places')} JOIN `p.raw.kinds` USING (id)"),
    ]);
    project.write("downriver.yaml", "engine: duckdb\nsources: {places: places.csv, raw.kinds: kinds.csv}");
    project.write("places.csv", "id\n4\n5\n");
    project.write("kinds.csv", "id\n5\n");
    project.run();
    assert_eq!(project.rows("FROM total"), "5");
}

#[test]
fn rill_models_in_googlesql_are_translated() {
    let project = Project::of_tables(&[("days", "SELECT day, n FROM raw.days")]);
    let log = "type: model
incremental: true
state:
  sql: SELECT FORMAT_DATE('%F', MAX(day)) AS last FROM log
sql: |
  SELECT day, IF(n > 1, STRUCT(n AS size), STRUCT(0)).size FROM {{ ref \"days\" }}
  {{ if incremental }} WHERE day > \"{{ .state.last }}\" {{ end }}
tests:
  - {name: small, assert: \"size IN UNNEST([0, 2, 3])\"}";
    project.write("models/log.yaml", log);
    let steps = "type: operations
steps:
  - {kind: append, sql: 'SELECT DIV(n, 2) AS half FROM days'}
  - {kind: update, sql: 'UPDATE halves SET half = half << 1 WHERE true'}";
    project.write("models/halves.yaml", steps);
    let settings = "engine: bigquery\nbigquery: {project: p, dataset: d, endpoint: 'http://127.0.0.1:1'}";
    project
        .write("downriver.yaml", format!("{settings}\nsources: {{days: data/days.csv}}").replace("{days", "{raw.days"));
    project.write("data/days.csv", "day,n\n2027-01-01,1\n2027-01-02,2\n");
    project.report("run --engine duckdb", 0);
    assert_eq!(project.rows("FROM halves"), "0 2");
    project.write("data/days.csv", "day,n\n2027-01-02,2\n2027-01-03,3\n");
    project.report("run --engine duckdb", 0);
    assert_eq!(project.rows("FROM log"), "2027-01-01,0 2027-01-02,2 2027-01-03,3");
    project.write("data/days.csv", "day,n\n2027-01-04,4\n");
    project.cli("run --engine duckdb").exits(1).says("`small`");
}

#[test]
fn query_takes_the_projects_sql() {
    let project = project(&[("base", "config { type: 'table' }\nSELECT [10, 20] AS list")]);
    project.run();
    let first =
        |arguments: &[&str]| project.call(&[&["query", "--json"], arguments].concat()).exits(0).json()[0].clone();
    assert_eq!(first(&["SELECT list[1] AS n, COUNT(*) OVER () FROM base"]), serde_json::json!({"n": 20, "f0_": 1}));
    assert_eq!(first(&["--dialect", "duckdb", "SELECT list[1] AS n FROM base"])["n"], 10);
    assert_eq!(first(&["DESCRIBE base"])["column_type"], "BIGINT[]");
    project.call(&["query", "SELECT lst FROM base"]).exits(2).says("did you mean `list`");
}
