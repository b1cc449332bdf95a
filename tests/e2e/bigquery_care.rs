//! What downriver looks after in BigQuery: tables that others built, production, access and money.

use serde_json::{Value, json};

use crate::cloud::Site;
use crate::cloud::api::API;
use crate::cloud::proxy::Fault;

const GIB: u64 = 1 << 30;

#[test]
fn a_warehouse_that_dataform_built_waits_for_adopt() {
    let site = Site::in_bigquery().with_dataform();
    site.action("raw", "config { type: 'declaration' }");
    let newer = "${when(incremental(), `WHERE id > (SELECT MAX(id) FROM ${self()})`)}";
    site.action("events", &format!("config {{ type: 'incremental' }}\nSELECT id FROM ${{ref('raw')}} {newer}"));
    site.action("total", "config { type: 'table' }\nSELECT COUNT(*) AS n FROM ${ref('events')}");
    site.source("raw", "id", "2 3");
    site.source("events", "id", "1 2");
    site.source("total", "n", "2");
    site.report("run", 1).did("events:held total:held").says("events", "adopted").says("total", "replaced");
    site.cli("plan").says("adopted, with its rows");
    assert!(!site.proxy().has_seen(|call| call.method != "GET" && !call.is_dry_run()));
    site.report("adopt", 0).did("events:incremental total:full");
    assert_eq!((site.rows("SELECT * FROM events"), site.rows("SELECT * FROM total")), ("1 2 3".into(), "3".into()));
    let kept = site.tables("").into_iter().find(|name| name.contains("total") && name != "total").unwrap();
    assert_eq!(site.rows(&format!("SELECT * FROM {kept}")), "2");
    site.run().did("");
}

#[test]
fn dev_builds_the_edit_and_its_readers_beside_production() {
    let site = Site::in_bigquery().with_dataform();
    site.action("base", "config { type: 'table' }\nSELECT 1 AS n");
    site.action("middle", "config { type: 'table' }\nSELECT n + 1 AS n FROM ${ref('base')}");
    site.action("top", "config { type: 'table' }\nSELECT m.n + b.n AS n FROM ${ref('middle')} m, ${ref('base')} b");
    site.run();
    let daemon = site.daemon("dev");
    daemon.next().did("");
    site.edit("definitions/middle.sqlx", "+ 1", "+ 10");
    daemon.next_work().did("middle:full top:full");
    assert_eq!(site.tables("_dev"), ["middle", "top"]);
    assert_eq!(site.rows(&format!("SELECT * FROM {}_dev.top", site.dataset())), "12");
    assert_eq!(site.rows("SELECT * FROM top"), "3");
    drop(daemon);

    site.action("wipe", &format!("config {{ type: 'operations' }}\nDELETE FROM {}.base WHERE true", site.dataset()));
    site.cli("run --env dev");
    assert_eq!(site.rows("SELECT * FROM base"), "1");
}

#[test]
fn tables_get_their_layout_and_descriptions_and_an_edit_to_those_rebuilds_nothing() {
    let site = Site::in_bigquery().with_dataform();
    let config = "type: 'table', description: 'Sales', columns: { n: 'A count' }, bigquery: { partitionBy: 'DATE(seen)', \
        clusterBy: ['n'], labels: { team: 'shop' }, partitionExpirationDays: 9000, requirePartitionFilter: true }";
    site.action("sales", &format!("config {{ {config} }}\nSELECT TIMESTAMP '2027-01-01' AS seen, 1 AS n"));
    site.action(
        "shown",
        "config { type: 'view', description: 'Shown' }\nSELECT n FROM ${ref('sales')} WHERE seen > '2020-01-01'",
    );
    site.run();
    let table = site.metadata("sales");
    assert_eq!(table["timePartitioning"], json!({"type": "DAY", "field": "seen", "expirationMs": "777600000000"}));
    assert_eq!((&table["clustering"]["fields"], &table["labels"]), (&json!(["n"]), &json!({"team": "shop"})));
    assert_eq!(
        (&table["description"], &table["schema"]["fields"][1]["description"]),
        (&json!("Sales"), &json!("A count"))
    );
    assert_eq!(site.metadata("shown")["description"], "Shown");
    site.edit("definitions/sales.sqlx", "'Sales'", "'It\\'s all sales'");
    site.run().did("");
    assert_eq!(site.metadata("sales")["description"], "It's all sales");
    site.edit("definitions/sales.sqlx", "1 AS n", "2 AS n");
    site.run().did("sales:full");
    site.cli("verify").exits(0);
}

fn protection(site: &Site, table: &str) -> Value {
    let grants = site.api("POST", &format!("/tables/{table}:getIamPolicy"), &json!({}));
    let policies = site.api("GET", &format!("/tables/{table}/rowAccessPolicies"), &Value::Null);
    let metadata = site.metadata(table);
    json!([
        grants["bindings"],
        policies["rowAccessPolicies"][0]["filterPredicate"],
        metadata["schema"]["fields"][1]["policyTags"],
        metadata["timePartitioning"]["expirationMs"]
    ])
}

#[test]
fn a_rebuilt_table_and_its_kept_copy_keep_their_protection() {
    let site = Site::in_bigquery();
    site.source("raw", "day,email", "@'2027-01-01','private'");
    site.write(
        "models/people.yaml",
        "incremental: true\nbigquery: {partition_by: day}\nsql: SELECT day, email FROM raw",
    );
    site.run();
    let grant =
        json!({"policy": {"bindings": [{"role": "roles/bigquery.dataViewer", "members": ["domain:example.com"]}]}});
    site.api("POST", "/tables/people:setIamPolicy", &grant);
    site.sql("CREATE ROW ACCESS POLICY everyone ON people GRANT TO ('allAuthenticatedUsers') FILTER USING (true)");
    let mut table = site.metadata("people");
    table["schema"]["fields"][1]["policyTags"] =
        json!({"names": [format!("projects/{}/locations/us/taxonomies/1/policyTags/2", API.project)]});
    table["timePartitioning"]["expirationMs"] = json!("777600000000");
    site.api("PUT", "/tables/people", &table);
    let before = protection(&site, "people");
    assert!(before.as_array().unwrap().iter().all(|part| !part.is_null()), "{before}");

    site.edit("models/people.yaml", "email FROM", "email, 1 AS more FROM");
    site.report("refresh --model people --full-refresh", 0).did("people:full");
    assert_eq!(site.rows("SELECT more FROM people"), "1");
    let kept = site.tables("").into_iter().find(|name| name.contains("people") && name != "people").unwrap();
    assert_eq!((protection(&site, "people"), protection(&site, &kept)), (before.clone(), before));
}

#[test]
fn a_rebuilt_table_keeps_its_encryption_key_and_starts_its_expiry_afresh() {
    let site = Site::in_bigquery();
    site.source("raw", "n", "1");
    site.table("secret", "SELECT n FROM raw");
    site.run();
    let key = "projects/p/locations/us/keyRings/r/cryptoKeys/k";
    let mut table = site.metadata("secret");
    table["encryptionConfiguration"] = json!({"kmsKeyName": key});
    table["expirationTime"] = json!("4000000000000");
    site.api("PUT", "/tables/secret", &table);
    site.source("raw", "n", "2");
    site.proxy().take_calls();
    site.run();
    assert_eq!(site.rows("SELECT n FROM secret"), "2");
    assert!(site.proxy().has_seen(|call| call.runs("kms_key_name") && call.runs(key)));
    assert!(site.proxy().has_seen(|call| {
        call.body["configuration"]["copy"]["destinationEncryptionConfiguration"]["kmsKeyName"] == key
    }));
    assert_eq!(site.metadata("secret")["expirationTime"], Value::Null);
}

#[test]
fn a_refusal_names_the_role_that_is_missing() {
    let site = Site::in_bigquery();
    site.table("shared", "SELECT 1 AS n");
    site.run();
    let grant = json!({"role": "roles/bigquery.dataViewer", "members": ["domain:example.com"]});
    site.api("POST", "/tables/shared:setIamPolicy", &json!({"policy": {"bindings": [grant]}}));
    site.proxy().shared.rules.has_least_roles.store(true, std::sync::atomic::Ordering::SeqCst);
    site.table("shared", "SELECT 2 AS other");
    let report = site.report("run", 1);
    let message = report.node("shared")["error"]["message"].to_string();
    assert!(message.contains("roles/bigquery.dataOwner"), "{message}");
    assert_eq!(site.rows("SELECT n FROM shared"), "1");
}

#[test]
fn plans_show_costs_and_automatic_work_stops_at_the_budget() {
    let site = Site::in_bigquery();
    site.configure("  daily_budget: 1000GiB");
    site.table("heavy", "SELECT 1 AS costly");
    site.proxy().inject(|call| {
        let is_read = call.sql().contains("AS costly") && !call.sql().contains("LIMIT 0");
        is_read.then_some(Fault::Cost(512 * GIB))
    });
    site.cli("plan").exits(0).says("512.0 GiB, $3.12");
    let mut daemon = site.daemon("watch");
    let report = daemon.next_work().did("heavy:full");
    assert_eq!(report.node("heavy")["bytes_billed"], 512 * GIB);
    daemon.stop();

    // What was spent is in the ledger, so another host knows of it.
    site.edit("models/heavy.sql", "1", "2");
    let other = site.elsewhere();
    let daemon = other.daemon("watch");
    daemon.next_work().did("heavy:held").says("heavy", "budget");
    assert_eq!(site.rows("SELECT * FROM heavy"), "1");
    other.run().did("heavy:full");
    assert_eq!(site.rows("SELECT * FROM heavy"), "2");
}

#[test]
fn a_slice_that_would_cost_more_than_the_whole_is_not_taken() {
    let site = Site::in_bigquery();
    site.table("base", "SELECT n, IF(n = 1, 1, 0) AS v FROM UNNEST(GENERATE_ARRAY(1, 20)) AS n");
    site.table("reader", "SELECT n, SUM(v) AS v FROM base GROUP BY n");
    site.run();
    site.proxy().inject(|call| call.is_dry_run().then_some(Fault::Cost(GIB)));
    site.edit("models/base.sql", "1, 0)", "2, 0)");
    site.run().did("base:full reader:full").says("reader", "would be billed more");
}

#[test]
fn credentials_go_to_no_other_host() {
    let site = Site::in_bigquery();
    site.table("one", "SELECT 1 AS n");
    site.edit("downriver.yaml", &site.proxy().url, "https://bigquery.invalid");
    site.cli("compile").exits(2).says("downriver.yaml:5").says("googleapis.com");
}

#[test]
fn the_starter_template_builds() {
    let site = Site::in_bigquery().with_template("starter");
    site.run().did("daily_sales:full orders:full");
    assert_eq!(site.rows("SELECT large_orders, revenue FROM daily_sales"), "0,60 1,165");
}
