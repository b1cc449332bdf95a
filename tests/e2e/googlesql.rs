//! Dataform projects in GoogleSQL, run on DuckDB.

use serde_json::Value;

use crate::cloud::Site;
use crate::support::{Export, Project};

const CASES: &str = include_str!("googlesql_cases.txt");

fn project(actions: &[(&str, &str)]) -> Project {
    let project = Project::of_actions(actions);
    project.write("downriver.yaml", "engine: duckdb\n");
    project
}

#[test]
fn each_construct_has_the_value_that_google_documents() {
    let cases: Vec<(&str, &str)> =
        CASES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(" => ")).collect();
    let project = project(&[]);
    let publish = |(index, (sql, _)): (usize, &(&str, &str))| {
        format!(
            "publish('c{index}', {{ type: 'table' }}).query({});\n",
            Value::from(format!("SELECT {} AS v", sql.trim_start_matches("TYPE ")))
        )
    };
    project.write("definitions/cases.js", String::from_iter(cases.iter().enumerate().map(publish)));
    let report = project.report("run", 2);
    let connection = crate::support::open(&project.database(), duckdb::AccessMode::ReadOnly);
    connection.execute_batch("SET TimeZone = 'UTC'").unwrap();
    let is_wrong = |(index, (sql, expected)): (usize, &(&str, &str))| {
        let node = report.node(&format!("c{index}"));
        let shown = if sql.starts_with("TYPE ") { "typeof(v)" } else { "coalesce(to_json(v)::VARCHAR, 'null')" };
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
fn every_listed_function_has_a_case() {
    let listed = include_str!("../../src/sql/translate/functions.txt").lines().filter_map(|line| line.split_once('/'));
    let names = listed.map(|(name, _)| name.to_uppercase()).filter(|name| !name.starts_with(['#', '_']));
    assert_eq!(Vec::from_iter(names.filter(|name| !CASES.contains(&format!("{name}(")))), [""; 0]);
}

#[test]
fn what_is_not_translated_is_an_error_at_its_line() {
    let project = project(&[("places", "config { type: 'table' }\nSELECT\n  1 AS id,\n  ST_GEOGPOINT(1, 2) AS place")]);
    project.cli("run").exits(2).says("definitions/places.sqlx:4").says("ST_GEOGPOINT is not translated");
    project.action("places", "config { type: 'operations' }\nSELECT 1;\nWHILE true DO\n  SELECT 1;\nEND WHILE");
    project.cli("run").exits(2).says("definitions/places.sqlx:3").says("WHILE");
}

#[test]
fn scripts_branch_merge_and_call_functions() {
    let script = "config { type: 'operations', hasOutput: true }
        DECLARE size, other INT64 DEFAULT 2;
        DECLARE label STRING;
        CREATE TEMP FUNCTION twice(x INT64) AS (x * 2);
        CREATE OR REPLACE FUNCTION tools.shout(text ANY TYPE) RETURNS STRING AS ((SELECT UPPER(text)));
        CREATE OR REPLACE TABLE ${self()} (id INT64 NOT NULL, note STRING) CLUSTER BY id OPTIONS (description = 'x');
        SET (size, label) = (SELECT AS STRUCT twice(size), 'b');
        IF size = 2 THEN
          RAISE USING MESSAGE = 'not this branch';
        ELSEIF size = 4 THEN
          IF other > 5 THEN SET label = 'no'; ELSE INSERT INTO ${self()} VALUES (1, 'a'), (2, label), (8, 'y'), (9, 'z'); END IF;
        ELSE
          SET label = 'nor this';
        END IF;
        DELETE ${self()} WHERE id = 8;
        UPDATE ${self()} AS t SET t.note = o.note FROM (SELECT 9 AS id, 'x' AS note) AS o WHERE t.id = o.id;
        MERGE ${self()} AS t USING (SELECT id, 'c' AS note FROM UNNEST([1, 2, 3]) AS id) AS s ON t.id = s.id
          WHEN MATCHED AND t.id = 1 THEN UPDATE SET note = tools.shout(t.note)
          WHEN NOT MATCHED THEN INSERT ROW
          WHEN NOT MATCHED BY SOURCE THEN DELETE;
        EXECUTE IMMEDIATE FORMAT('UPDATE %s SET note = note || \"!\" WHERE id = %d', '${self()}', size - 1);
        ASSERT (SELECT COUNT(*) FROM ${self()}) = 3 AS 'three rows';
        ALTER TABLE ${self()} ADD PRIMARY KEY (id) NOT ENFORCED;
        GRANT `roles/bigquery.dataViewer` ON TABLE ${self()} TO 'domain:example.com'";
    let project = project(&[("notes", script)]);
    project.write("downriver.yaml", "auto: [notes]");
    project.cli("run --engine duckdb").exits(0).says("only for BigQuery: grants, keys, table options");
    assert_eq!(project.rows("FROM notes"), "1,A 2,b 3,c!");
    project.edit("definitions/notes.sqlx", "= 3 AS", "= 4 AS");
    project.report("run --engine duckdb", 1).says("notes", "three rows");
}

#[test]
fn a_variable_that_a_column_would_hide_is_an_error() {
    let project = project(&[
        ("base", "config { type: 'table' }\nSELECT 1 AS size"),
        (
            "top",
            "config { type: 'table' }\npre_operations { DECLARE size INT64 DEFAULT 2 }\nSELECT size FROM ${ref('base')}",
        ),
    ]);
    project.report("run", 1).says("top", "both a variable and a column");
}

#[test]
fn a_model_in_googlesql_is_not_taken_for_duckdbs() {
    let project = Project::of_tables(&[("one", "SELECT 1 AS n")]);
    project.write(
        "downriver.yaml",
        "engine: bigquery\nbigquery: {project: p, dataset: d, endpoint: 'http://127.0.0.1:1'}",
    );
    project.cli("run --engine duckdb").exits(2).says("only Dataform actions");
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
    write(Export::date(3), 3);
    let summary = project.run().summary();
    assert!(summary.contains("events:incremental") && summary.contains("visits:incremental"), "{summary}");
    assert_agrees();
    project.edit("definitions/visits.sqlx", "1 AS edition", "2 AS edition");
    project.run().did("check:full countries:full visits:full");
    project.edit("downriver.yaml", "'1'", "'2'");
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
