//! Warehouses that other releases wrote.

use std::fs;

use serde_json::{Value, json};

use crate::cloud::Site;
use crate::cloud::api::API;
use crate::support::Project;

/// Each `tests/format-1*` holds a project with the warehouse that release 0.1.0 wrote for it. Every
/// later release must open these as they are, so never write them again.
fn copy_fixture(name: &str, project: &Project) {
    let fixture = format!("{}/tests/{name}", env!("CARGO_MANIFEST_DIR"));
    for file in walkdir::WalkDir::new(&fixture).into_iter().flatten().filter(|file| file.file_type().is_file()) {
        let path = file.path().strip_prefix(&fixture).unwrap().to_str().unwrap();
        project.write(&path.replace("warehouse.duckdb", ".downriver/prod.duckdb"), fs::read(file.path()).unwrap());
    }
}

fn fixture(name: &str) -> Project {
    let project = Project::new(&[]);
    copy_fixture(name, &project);
    project
}

/// `data/1.csv` has gone since it was loaded, `orders` was once rebuilt, `waiting` has a debt, and
/// `removed` is an orphan.
fn format_1() -> Project {
    fixture("format-1")
}

#[test]
fn a_warehouse_of_format_1_opens_whole_and_needs_no_rebuild() {
    let project = format_1();
    project.cli("history").exits(0).says("first build").says("its SQL changed");
    project.cli("partitions orders --missing").exits(0).says("data/1.csv");
    project.cli("status").exits(0).says("orphan").says("stale").says("kept: _downriver_kept_");
    project.run().did("");
    project.cli("verify --model daily").exits(0).says("1 model equal");
    project.report("refresh --model waiting", 0).did("waiting:full");
    project.write("data/4.csv", "id,day,amount\n6,2027-01-04,6\n");
    project.run().did("daily:slice latest:incremental orders:partitions");
    assert_eq!(project.rows("SELECT amount FROM orders"), "100 200 300 400 500 600");
    assert_eq!(project.rows("SELECT id FROM latest"), "2 4 5 6");
    project.cli("restore orders").says("restored orders");
    assert_eq!(project.rows("SELECT min(amount) FROM orders"), "1");
}

#[test]
fn a_table_that_other_rules_read_is_built_again() {
    let project = Project::of_tables(&[("read", "FROM 'a.csv'"), ("made", "SELECT 1 AS n")]);
    project.write("a.csv", "n\n1\n");
    project.run();
    project.sql("UPDATE _downriver.log SET entries = replace(entries, '\"reading_rules\":', '\"reading_rules\":9')");
    project.run().did("read:full").says("read", "reads its files otherwise");
    project.run().did("");
}

#[test]
fn a_warehouse_of_a_newer_format_is_refused_untouched() {
    let project = format_1();
    project.write("connectors/duckdb.yaml", "type: connector\ndriver: duckdb\ninit_sql: CREATE MACRO one() AS 1");
    let daemon = project.daemon("watch");
    daemon.next();
    project.sql("DROP MACRO IF EXISTS one; UPDATE _downriver.format SET version = 3");
    let before = fs::read(project.database()).unwrap();
    project.table("new", "SELECT 1");
    daemon.logs("this warehouse has ledger format 3");
    drop(daemon);
    for line in
        ["run", "run --force", "refresh --all --full", "watch", "prune", "restore orders", "pause", "status", "verify"]
    {
        project.cli(line).exits(2).says("upgrade downriver");
    }
    assert!(fs::read(project.database()).unwrap() == before);
}

/// It has an export hook and a search path, which that release counted otherwise than later ones.
#[test]
fn a_hold_and_a_failure_of_format_1_stand_until_their_edits_are_undone() {
    let project = fixture("format-1-held");
    project.cli("status").says("would lose 1 partition: data/1.csv").says("amont");
    project.report("run", 1).did("failed:failed held:held");
    project.edit("models/held.yaml", "amount * 10 AS amount", "amount");
    project.edit("models/failed.sql", "amont", "amount");
    project.write("data/3.csv", "id,amount\n3,3\n");
    project.run().did("appended:incremental exported:partitions failed:full held:partitions");
    assert_eq!(project.rows("FROM appended, failed"), "1,26,6 2,27,6 3,28,6");
    assert_eq!(project.read("exported.csv").lines().count(), 4);
}

#[test]
fn a_translated_incremental_table_of_format_1_goes_on_loading() {
    let project = fixture("format-1-dataform");
    // The view of the file has the path at which the fixture was made.
    project.run().did("monthly:full order_log:incremental orders:full").says("monthly", "its translation");
    project.run().did("");
    project.write("data/orders.csv", "id,day,amount,items\n4,2027-02-01,8,1\n");
    project.run().did("monthly:slice order_log:incremental orders:full");
    assert_eq!(project.rows("SELECT id, price FROM sales.order_log"), "1,5.0 2,NULL 3,2.0 4,8.0");
}

#[test]
fn an_edit_to_a_translated_table_of_format_1_is_not_taken_for_the_upgrade() {
    let project = fixture("format-1-dataform");
    project.edit("definitions/order_log.sqlx", "AS price,", "* 100 AS price,");
    // It is held, and goes on loading with the SQL that the release stored.
    project.write("data/orders.csv", "id,day,amount,items\n4,2027-02-01,8,1\n");
    project.report("run", 1).says("order_log", "its SQL changed");
    assert_eq!(project.rows("SELECT id, price FROM sales.order_log"), "1,5.0 2,NULL 3,2.0 4,8.0");
}

#[test]
fn a_ledger_of_format_1_in_bigquery_needs_no_rebuild() {
    let site = Site::in_dataset("format_one".to_owned());
    copy_fixture("format-1-bigquery", &site);
    API.call("POST", "datasets", &json!({"datasetReference": {"datasetId": "format_one_downriver"}, "location": "US"}));
    for table in serde_json::from_str::<Vec<Value>>(&site.read("warehouse.json")).unwrap() {
        let (dataset, name) = (table["dataset"].as_str().unwrap(), table["table"].as_str().unwrap());
        let reference = json!({"projectId": API.project, "datasetId": dataset, "tableId": name});
        let created =
            json!({"tableReference": reference, "schema": table["schema"], "description": table["description"]});
        assert_eq!(API.call("POST", &format!("datasets/{dataset}/tables"), &created).0, 200);
        for row in table["rows"].as_array().unwrap() {
            let cells = row.as_array().unwrap().iter().zip(table["schema"]["fields"].as_array().unwrap());
            let literal = |(cell, field): (&Value, &Value)| match cell.as_str() {
                Some(number) if field["type"] == "INTEGER" => number.to_owned(),
                _ => cell.to_string(),
            };
            site.sql(&format!(
                "INSERT INTO {dataset}.{name} VALUES ({})",
                Vec::from_iter(cells.map(literal)).join(", ")
            ));
        }
    }
    site.run().did("");
    site.cli("history").exits(0).says("first build");
    site.report("refresh --model order_log", 0).did("order_log:incremental");
    site.write("models/all_orders.yaml", site.read("models/order_log.yaml").replace("order_log", "all_orders"));
    site.remove("models/order_log.yaml");
    site.edit("models/totals.sql", "order_log", "all_orders");
    site.run().did("totals:full").says("all_orders", "it was order_log");
    assert_eq!(site.rows("SELECT * FROM totals"), "1,10 2,20");
}
