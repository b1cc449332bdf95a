//! In BigQuery, only what changed is read: shards, partitions, and the days within a model's reach.

use crate::cloud::Site;
use crate::cloud::api::API;
use crate::cloud::proxy::{Call, Fault};

fn queries(site: &Site) -> Vec<Call> {
    site.proxy().take_calls().into_iter().filter(|call| call.job().is_some()).collect()
}

const BY_SHARD: &str =
    "SELECT PARSE_DATE('%Y%m%d', _TABLE_SUFFIX) AS day, n FROM `events_*` WHERE _TABLE_SUFFIX NOT LIKE 'intraday%'";

fn sharded(days: u64) -> Site {
    let site = Site::in_bigquery();
    let shard = |day| format!("CREATE TABLE events_{} AS SELECT {day} AS n;", crate::support::Export::date(day));
    site.sql(&String::from_iter((0..days).map(shard)));
    site.table("loaded", BY_SHARD);
    site.write("models/loaded.yaml", "bigquery: {partition_by: day}");
    site
}

#[test]
fn no_change_costs_one_query_and_takes_no_lease() {
    let site = sharded(2);
    site.source("dated PARTITION BY day", "day", "@'2027-01-01'");
    (0..12).for_each(|index| site.table(&format!("m{index}"), &format!("SELECT n + {index} AS n FROM loaded, dated")));
    site.run();
    site.proxy().take_calls();
    site.elsewhere().run().did("");
    let writes: Vec<Call> = site.proxy().take_calls().into_iter().filter(|call| call.method != "GET").collect();
    assert!(writes.len() == 1 && writes[0].runs("SELECT"), "{writes:#?}");
}

#[test]
fn rewriting_one_of_90_shards_loads_that_shard_alone() {
    let site = sharded(90);
    site.table("daily", "SELECT day, SUM(n) AS n FROM loaded GROUP BY day");
    site.run();
    site.source("events_20261111", "n", "1000 2000");
    site.proxy().take_calls();
    let report = site.run().did("daily:slice loaded:slice");
    assert_eq!(report.node("loaded")["rows_written"], 2);
    let reads: Vec<Call> = queries(&site).into_iter().filter(|call| call.sql().contains("events_*")).collect();
    assert!(reads.len() == 1 && reads[0].sql().contains("_TABLE_SUFFIX IN ('20261111')"), "{reads:#?}");
    assert_eq!(site.rows("SELECT n FROM daily WHERE n > 88"), "3000 89");

    site.source("events_intraday_20261230", "n", "5");
    site.run().did("");
    site.sql("DROP TABLE events_20261001");
    site.run().did("daily:slice loaded:slice");
    assert_eq!(site.rows("SELECT COUNT(*) FROM daily"), "89");
}

#[test]
fn a_partitioned_source_is_followed_by_partition() {
    let site = Site::in_bigquery();
    site.source("raw PARTITION BY day", "day,n", "@'2027-01-01',1 @'2027-01-02',2 @'2027-01-03',3 @'2027-01-04',4");
    site.table("daily", "SELECT day, SUM(n) AS n FROM raw GROUP BY day");
    // The emulator does not say when a partition was written.
    let dated = || Fault::Rewrite("SELECT *", "SELECT *, TIMESTAMP '2020-01-01' AS last_modified_time");
    site.proxy().inject(move |call| (API.is_emulator() && call.runs("INFORMATION_SCHEMA.PARTITIONS")).then(dated));
    site.run();
    site.sql("INSERT INTO raw VALUES ('2027-01-02', 20)");
    site.proxy().take_calls();
    assert_eq!(site.run().did("daily:slice").node("daily")["rows_written"], 1);
    assert!(queries(&site).iter().any(|call| call.sql().contains("`day` IN (CAST('2027-01-02' AS DATE))")));
    assert_eq!(site.rows("SELECT n FROM daily"), "1 22 3 4");
}

#[test]
fn a_daemon_checks_at_an_interval_lets_shards_settle_and_says_when_they_stop() {
    let site = sharded(5);
    site.configure("sources:\n  events_*: {check_every: 1s, settle: 4s, ignore: ['2025*'], stale_after: 8s}");
    let daemon = site.daemon("watch");
    daemon.next_work().did("loaded:full");
    site.source("events_20250101", "n", "7");
    let written = std::time::Instant::now();
    site.source("events_20261002", "n", "100");
    assert_eq!(daemon.next_work().did("loaded:slice").node("loaded")["rows_written"], 1);
    assert!(written.elapsed().as_secs() >= 4);
    daemon.logs("has not changed since");
}

#[test]
fn reach_bounds_a_slice_by_user_and_verify_checks_it() {
    let site = Site::in_bigquery();
    let hits = |more: &str| {
        format!("'a',@'2027-01-01' 'a',@'2027-03-01' 'b',@'2027-02-01' 'c',@'2027-02-02' 'd',@'2027-02-03'{more}")
    };
    site.source("raw", "who,day", &hits(""));
    site.table("hits", "SELECT * FROM raw");
    site.write("models/hits.yaml", "bigquery: {partition_by: day}");
    let recent =
        "SELECT who, day, COUNT(*) OVER (PARTITION BY who ORDER BY UNIX_DATE(day) RANGE 3 PRECEDING) AS n FROM hits";
    site.table("recent", recent);
    site.write("models/recent.yaml", "reach: 3d\nbigquery: {partition_by: day}");
    site.run();
    site.source("raw", "who,day", &hits(" 'a',@'2027-02-27'"));
    site.proxy().take_calls();
    assert_eq!(site.run().did("hits:full recent:slice").node("recent")["rows_written"], 2);
    assert!(queries(&site).iter().any(|call| call.sql().contains("BETWEEN DATE '2027-02-21' AND DATE '2027-03-05'")));
    assert_eq!(site.rows("SELECT day, n FROM recent WHERE who = 'a'"), "2027-01-01,1 2027-02-27,1 2027-03-01,2");
    site.cli("verify").exits(0);
    site.edit("models/recent.sql", "3 PRECEDING", "300 PRECEDING");
    site.run();
    site.cli("verify").exits(1).says("reach");
}
