//! Hooks and operations in BigQuery mean what they would as one script.

use crate::cloud::Site;

/// `@` stands for the dataset, which has the table `log` with one row.
fn site(actions: &[(&str, &str)]) -> Site {
    let site = Site::in_bigquery().with_dataform();
    site.source("log", "n", "0");
    site.configure(&format!("auto: {:?}", Vec::from_iter(actions.iter().map(|(name, _)| name))));
    actions.iter().for_each(|(name, sqlx)| site.action(name, &sqlx.replace('@', site.dataset())));
    site
}

#[test]
fn an_operation_can_roll_back_and_return() {
    let site = site(&[
        (
            "undone",
            "config { type: 'operations' }\nBEGIN TRANSACTION; DELETE FROM @.log WHERE true; ROLLBACK TRANSACTION;",
        ),
        (
            "guarded",
            "config { type: 'operations', dependencies: ['undone'] }\nIF 1 = 1 THEN RETURN; END IF; INSERT INTO @.log VALUES (1)",
        ),
    ]);
    site.run();
    assert_eq!(site.rows("SELECT * FROM log"), "0");
}

#[test]
fn a_return_before_a_tables_query_is_refused() {
    let site =
        site(&[("one", "config { type: 'table' }\npre_operations { IF true THEN RETURN; END IF }\nSELECT 1 AS n")]);
    site.report("run", 1).says("one", "RETURN");
}

#[test]
fn later_hooks_find_the_new_table_and_keep_their_order() {
    let hooks = "post_operations { CALL @.scrub(); CREATE OR REPLACE VIEW @.helper AS SELECT id FROM ${self()}; \
        INSERT INTO @.log SELECT id FROM @.helper }";
    let site = site(&[
        ("people", &format!("config {{ type: 'table' }}\n{hooks}\nSELECT id FROM UNNEST([1, 2]) AS id")),
        ("ids", "config { type: 'table' }\nSELECT id FROM ${ref('people')}"),
    ]);
    site.sql(&format!("CREATE PROCEDURE scrub() BEGIN DELETE FROM {}.people WHERE id = 1; END", site.dataset()));
    site.run();
    site.edit("definitions/people.sqlx", "SELECT id FROM UNNEST([1, 2])", "SELECT id, 0 AS more FROM UNNEST([1, 3])");
    site.run();
    assert_eq!((site.rows("SELECT * FROM ids"), site.rows("SELECT * FROM log")), ("3".into(), "0 2 3".into()));
}

#[test]
fn a_failed_assert_after_a_view_is_a_failure() {
    let site = site(&[(
        "shown",
        "config { type: 'view' }\npost_operations { ASSERT false AS 'already shipped' }\nSELECT 1 AS n",
    )]);
    site.report("run", 1).says("shown", "already shipped");
}

#[test]
fn a_model_that_failed_after_writing_elsewhere_waits_to_be_named() {
    let hooks = "pre_operations { CREATE TABLE IF NOT EXISTS @.audit (n INT64); INSERT INTO @.audit VALUES (1) }";
    let site = site(&[(
        "checked",
        &format!("config {{ type: 'incremental' }}\n{hooks}\nSELECT IF(n < 0, ERROR('negative'), n) AS n FROM @.log"),
    )]);
    site.run();
    site.source("log", "n", "-1");
    site.report("run", 1).did("checked:failed");
    let audited = site.rows("SELECT count(*) FROM audit");
    site.source("log", "n", "1");
    for _ in 0..2 {
        site.report("run", 1).did("checked:held").says("checked", "cannot be undone");
    }
    assert_eq!(site.rows("SELECT count(*) FROM audit"), audited);
    site.report("refresh --model checked", 0).did("checked:incremental");
}
