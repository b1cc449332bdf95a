//! GoogleSQL's scripts and routines, run on DuckDB.

use crate::googlesql::project;
use crate::support::Project;

/// A project whose one action, `script`, is an operation that runs by itself.
fn operation(sql: &str) -> Project {
    let project = project(&[("script", &format!("config {{ type: 'operations', hasOutput: true }}\n{sql}"))]);
    project.write("downriver.yaml", "engine: duckdb\nauto: [script]");
    project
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
fn a_column_hides_a_variable() {
    let hook = "pre_operations { DECLARE size, other INT64 DEFAULT 2 }";
    let project = project(&[
        ("base", "config { type: 'table' }\nSELECT 1 AS size"),
        ("top", &format!("config {{ type: 'table' }}\n{hook}\nSELECT size, other FROM ${{ref('base')}}")),
    ]);
    project.run();
    assert_eq!(project.rows("FROM top"), "1,2");
}

#[test]
fn loops_run_and_end() {
    let project = operation(
        "DECLARE seen ARRAY<INT64> DEFAULT [];
        DECLARE n INT64 DEFAULT 0;
        DECLARE deadline DEFAULT DATETIME_ADD(CURRENT_DATETIME, INTERVAL 2 SECOND);
        SET @@reservation = 'none';
        outside: WHILE true DO
          SET n = n + 1;
          IF n = 2 THEN CONTINUE; END IF;
          LOOP
            IF n > 3 THEN LEAVE outside; END IF;
            BREAK;
          END LOOP;
          SET seen = seen || [n];
        END WHILE;
        REPEAT SET seen = seen || [10]; UNTIL true END REPEAT;
        FOR row IN (SELECT x AS size FROM UNNEST([30, 20]) AS x ORDER BY x) DO
          CASE row.size WHEN 20 THEN SET seen = seen || [row.size]; ELSE SET seen = seen || [-row.size]; END CASE;
        END FOR;
        WHILE CURRENT_DATETIME < deadline DO SET n = 0; END WHILE;
        CREATE OR REPLACE TABLE ${self()} AS SELECT TO_JSON_STRING(seen) AS seen;
        RETURN;
        DROP TABLE ${self()}",
    );
    project.cli("run").exits(0).says("billing settings");
    assert_eq!(project.rows("FROM script"), "[1,3,10,20,-30]");
}

#[test]
fn an_endless_loop_can_be_stopped() {
    let project = operation("LOOP SELECT 1; END LOOP");
    let mut daemon = project.daemon("watch");
    daemon.stays_quiet(1000);
    assert_eq!(daemon.stop(), Some(0));
}

#[test]
fn routines_of_other_actions_are_called() {
    let project = operation(
        "DECLARE total INT64 DEFAULT 1;
        CALL tools.add(4, total);
        CALL tools.add(0, total);
        CREATE OR REPLACE TABLE ${self()} AS
        SELECT total, n, tools.param([STRUCT('a' AS key, n AS value)], 'a') AS found FROM tools.up_to(2)
        UNION ALL SELECT * FROM tools.doubled(TABLE tools.base, factor => 3)",
    );
    project.edit("definitions/script.sqlx", "hasOutput: true", "hasOutput: true, dependencies: ['tools']");
    let tools = "config { type: 'operations' }
        CREATE OR REPLACE TABLE tools.base AS SELECT 7 AS n;
        CREATE OR REPLACE PROCEDURE tools.add(n INT64, INOUT sum INT64)
        BEGIN
          DECLARE total DEFAULT n * 10;
          IF n = 0 THEN RETURN; END IF;
          SET sum = sum + total + 1;
        EXCEPTION WHEN ERROR THEN
          ROLLBACK TRANSACTION;
          RAISE USING MESSAGE = @@error.message;
        END;
        CREATE OR REPLACE FUNCTION tools.param(params ANY TYPE, name STRING) AS ((SELECT value FROM UNNEST(params) WHERE key = name));
        CREATE OR REPLACE TABLE FUNCTION tools.up_to(last INT64) AS SELECT n FROM UNNEST(GENERATE_ARRAY(1, last)) AS n;
        CREATE OR REPLACE TABLE FUNCTION tools.doubled(input TABLE<n INT64>, factor INT64) AS SELECT 0, n * factor, 0 FROM input";
    project.action("tools", tools);
    project.cli("run").exits(0).says("exception handlers");
    assert_eq!(project.rows("FROM script"), "0,21,0 42,1,1 42,2,2");
    assert_eq!(project.rows("FROM tools.up_to(1)"), "1");
    project.edit("definitions/tools.sqlx", "SET sum =", "CALL tools.add(n, sum); SET sum =");
    project.cli("run").exits(2).says("script.sqlx:3").says("a procedure that calls itself");
}

#[test]
fn javascript_functions_take_and_give_each_type() {
    let project = operation(
        r#"CREATE TEMP FUNCTION split_up(text STRING, n INT64, day DATE, point STRUCT<x FLOAT64>, extra JSON)
        RETURNS STRUCT<words ARRAY<STRING>, n INT64, day DATE, x FLOAT64, extra JSON, none BOOL> LANGUAGE js AS r"""
          if (text === null) return null;
          return {words: text.split(/\s+/), n: Number(n) + 1, day: new Date(+day + 864e5), x: point.x / 2, extra: extra.a};
        """;
        CREATE OR REPLACE TABLE ${self()} AS
        SELECT FORMAT('%t', split_up(text, 1, '2027-01-31', STRUCT(3), JSON '{"a":[1]}')) AS v FROM UNNEST(['a  b', NULL]) AS text"#,
    );
    project.run();
    assert_eq!(project.rows("FROM script"), "([a, b], 2, 2027-02-01, 1.5, [1], NULL) NULL");
    project.edit("definitions/script.sqlx", "return null", "throw new Error('no text')");
    project.cli("run").exits(1).says("no text");
    project.edit("definitions/script.sqlx", "throw new Error('no text')", "(function f() { f(); })()");
    project.cli("run").exits(1).says("stack");
}

#[test]
fn computed_statements_find_what_others_made() {
    let project = operation(
        "DECLARE a, b INT64;
        EXECUTE IMMEDIATE 'CREATE TEMP TABLE made AS SELECT CAST(? AS NUMERIC) AS n, STRUCT(1 AS x, 2 AS y) AS s' USING 10;
        EXECUTE IMMEDIATE 'SELECT @first + 1, COUNT(*) FROM made;' INTO a, b USING 4 AS first;
        UPDATE made SET s.y = a + b WHERE true;
        CREATE OR REPLACE TABLE ${self()} AS SELECT n / 3 AS third, s.y FROM made;
        ALTER TABLE ${self()} ADD COLUMN types STRING;
        UPDATE ${self()} SET types = (
          SELECT STRING_AGG(data_type, ' ' ORDER BY ordinal_position) FROM main.INFORMATION_SCHEMA.COLUMNS WHERE table_name = 'script'
        ) WHERE true",
    );
    project.run();
    assert_eq!(project.rows("FROM script"), "3.333333333,6,NUMERIC INT64 STRING");
}
