//! BigQuery behind a bad network, with crashes and rival hosts: nothing is lost, and nothing is done twice.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::json;

use crate::cloud::Site;
use crate::cloud::api::API;
use crate::cloud::proxy::{Call, Fault};
use crate::support::{Daemon, eventually, http};

/// `log` appends all of `raw` at each change, so a statement that ran twice shows. `copy` changes
/// its columns with `raw`, and so is built on the side.
fn appending() -> Site {
    let site = Site::in_bigquery();
    site.write("models/log.yaml", "incremental: true\nsql: SELECT n FROM raw");
    site.table("copy", "SELECT * FROM raw");
    site.source("raw", "n", "0");
    site.run();
    site
}

fn change(site: &Site, number: usize) {
    site.source("raw", &format!("n,extra_{number}"), &format!("{number},1"));
}

#[track_caller]
fn assert_loaded_once(site: &Site, last: usize) {
    let mut expected: Vec<String> = (0..=last).map(|number| number.to_string()).collect();
    expected.sort();
    assert_eq!(site.rows("SELECT n FROM log"), expected.join(" "));
    assert_eq!(site.rows(&format!("SELECT n, extra_{last} FROM copy")), format!("{last},1"));
    assert_eq!(site.tables(""), ["copy", "log", "raw"]);
}

/// Gives each distinct request a fault the first time that it comes.
fn at_first(fault: fn(&Call) -> Option<Fault>) -> impl Fn(&Call) -> Option<Fault> {
    let seen = Mutex::new(HashSet::new());
    move |call| fault(call).filter(|_| seen.lock().insert(format!("{} {} {}", call.method, call.path, call.body)))
}

fn once(is_meant: fn(&Call) -> bool, fault: fn() -> Fault) -> impl Fn(&Call) -> Option<Fault> {
    let count = AtomicUsize::new(0);
    move |call| (is_meant(call) && count.fetch_add(1, Ordering::SeqCst) == 0).then(fault)
}

#[test]
fn every_request_may_fail_once() {
    let site = appending();
    let faults: [fn(&Call) -> Option<Fault>; 2] = [
        |_| Some(Fault::LoseReply),
        |call| match call.path.len() % 4 + call.sql().len() % 2 {
            0 => Some(Fault::Refuse(403, "rateLimitExceeded")),
            1 => Some(Fault::Refuse(503, "backendError")),
            2 => Some(Fault::Refuse(429, "rateLimitExceeded")),
            3 => Some(Fault::Refuse(500, "internalError")),
            _ => Some(Fault::LoseRequest),
        },
    ];
    for (fault, number) in faults.into_iter().zip(1..) {
        change(&site, number);
        site.proxy().inject(at_first(fault));
        site.run().did("copy:full log:incremental");
        assert_loaded_once(&site, number);
    }
}

#[test]
fn a_job_that_fails_under_http_200_is_a_failure() {
    let site = appending();
    change(&site, 1);
    site.proxy().inject(|call| {
        call.runs("INSERT INTO")
            .then_some(())
            .filter(|()| call.sql().contains("(`n`)"))
            .map(|()| Fault::FailJob("invalidQuery"))
    });
    site.report("run", 1).did("copy:full log:failed").says("log", "an injected fault");
    assert_eq!(site.rows("SELECT n FROM log"), "0");
    site.proxy().inject(once(|call| call.runs("(`n`)"), || Fault::FailJob("rateLimitExceeded")));
    site.run().did("log:incremental");
    assert_loaded_once(&site, 1);
}

#[test]
fn a_commit_in_doubt_is_looked_up() {
    let site = appending();
    let faults: [fn() -> Fault; 2] = [|| Fault::FailJobLate("backendError"), || Fault::FailJob("backendError")];
    for (fault, number) in faults.into_iter().zip(1..) {
        change(&site, number);
        site.proxy().inject(once(|call| call.runs("COMMIT TRANSACTION"), fault));
        site.run().did("copy:full log:incremental");
        assert_loaded_once(&site, number);
    }
}

#[test]
fn listings_and_results_are_read_to_their_last_page() {
    let site = Site::in_bigquery();
    (1..=5).for_each(|day| site.source(&format!("hits_2027010{day}"), "n", &day.to_string()));
    (1..=4).for_each(|index| site.table(&format!("m{index}"), "SELECT _TABLE_SUFFIX AS day, n FROM `hits_*`"));
    site.proxy().inject(|_| Some(Fault::Trickle));
    site.run();
    site.run().did("");
    site.source("hits_20270105", "n", "50");
    site.run().did("m1:slice m2:slice m3:slice m4:slice");
    assert_eq!(site.call(&["query", "SELECT * FROM m4", "--json"]).json().as_array().unwrap().len(), 5);
    assert!(site.proxy().has_seen(|call| call.path.contains("/tables?")
        && call.path.contains("pageToken=")
        && !call.path.contains("pageToken=&")));
}

#[test]
fn a_listing_that_fails_is_no_empty_one() {
    let site = appending();
    site.proxy().inject(|call| call.path.contains("/tables?").then_some(Fault::Refuse(403, "accessDenied")));
    assert_ne!(site.cli("run").says("an injected fault").status, 0);
    site.proxy().heal();
    site.run().did("");
}

/// The run is killed as it sends its nth request that changes something. That request arrives.
#[test]
fn a_crash_at_any_request_loses_and_repeats_nothing() {
    let site = appending();
    site.proxy().shared.rules.has_least_roles.store(true, Ordering::SeqCst);
    for number in 1.. {
        change(&site, number);
        let (count, (sender, reached)) = (AtomicUsize::new(0), std::sync::mpsc::channel());
        site.proxy().inject(move |call| {
            let place = (call.method != "GET" && !call.is_dry_run() && !call.path.contains(":get"))
                .then(|| count.fetch_add(1, Ordering::SeqCst) + 1);
            let is_dead = count.load(Ordering::SeqCst) >= number;
            is_dead.then(|| {
                if place == Some(number) {
                    sender.send(()).map(|()| Fault::LoseReply).unwrap()
                } else {
                    Fault::LoseRequest
                }
            })
        });
        let mut run = Daemon::start(site.command(&["run", "--json"]));
        let mut has_crashed = false;
        eventually("it ends or gets there", || {
            has_crashed = reached.try_recv().is_ok();
            has_crashed || run.child.try_wait().unwrap().is_some()
        });
        drop(run);
        site.proxy().heal();
        site.run();
        assert_loaded_once(&site, number);
        if !has_crashed {
            return assert!(number > 8, "a run sends more requests than {number}");
        }
    }
}

#[test]
fn a_second_host_waits_and_takes_over_when_the_lease_expires() {
    let site = appending();
    site.configure("  lease: 3s");
    change(&site, 1);
    site.proxy().inject(once(|call| call.runs("COMMIT TRANSACTION"), || Fault::Hang));
    site.proxy().take_calls();
    let first = site.daemon("run");
    eventually("the commit hangs", || site.proxy().has_seen(|call| call.runs("COMMIT TRANSACTION")));
    let other = site.elsewhere();
    let second = other.daemon("run");
    second.logs("waiting for downriver on");
    // Longer than the lease, which the first host renews.
    second.stays_quiet(4000);
    assert_eq!(site.rows("SELECT n FROM log"), "0");
    drop(first);
    assert_eq!(second.next().node("log")["outcome"], "built");
    assert_loaded_once(&site, 1);
    site.run().did("");
}

#[test]
fn an_account_that_may_not_list_jobs_still_ends_those_of_its_crash() {
    let site = appending();
    site.proxy().shared.rules.has_least_roles.store(true, Ordering::SeqCst);
    change(&site, 1);
    site.proxy().inject(|call| call.runs("COMMIT TRANSACTION").then_some(Fault::Hang));
    site.proxy().take_calls();
    let run = site.daemon("run");
    eventually("the commit hangs", || site.proxy().has_seen(|call| call.runs("COMMIT TRANSACTION")));
    drop(run);
    let hung = site.proxy().take_calls().into_iter().find(|call| call.runs("COMMIT TRANSACTION")).unwrap();
    site.proxy().heal();
    site.run();
    assert!(site.proxy().has_seen(|call| call.path.contains(&format!("{}/cancel", hung.job().unwrap()))));
    assert!(site.proxy().has_seen(|call| call.runs("ABORT_SESSION('")));
    assert_loaded_once(&site, 1);
}

#[test]
fn two_hosts_that_start_at_once_apply_a_change_once() {
    let site = appending();
    change(&site, 1);
    let other = site.elsewhere();
    let runs = [site.daemon("run"), other.daemon("run")];
    let reports = runs.each_ref().map(Daemon::next);
    assert!(reports.iter().all(|report| report.0["ok"] == true), "{reports:?}");
    assert_loaded_once(&site, 1);
}

#[test]
fn shutdown_cancels_the_running_job() {
    let site = appending();
    change(&site, 1);
    site.proxy().inject(|call| call.runs("(`n`)").then_some(Fault::Hang));
    site.proxy().take_calls();
    let mut daemon = site.daemon("watch");
    eventually("the job hangs", || site.proxy().has_seen(|call| call.runs("(`n`)")));
    assert_eq!(daemon.stop(), Some(0), "{}", daemon.log());
    let calls = site.proxy().take_calls();
    let job = calls.iter().find(|call| call.runs("(`n`)")).unwrap();
    assert_eq!(job.body["configuration"]["labels"]["downriver-node"], "log");
    assert!(calls.iter().any(|call| call.path.contains(&format!("{}/cancel", job.job().unwrap()))));
    site.proxy().heal();
    site.elsewhere().run();
    assert_loaded_once(&site, 1);
}

#[test]
fn independent_nodes_run_at_once() {
    let site = Site::in_bigquery();
    (1..=4).for_each(|index| site.table(&format!("m{index}"), &format!("SELECT {index} AS slow_{index}")));
    site.proxy().inject(|call| call.runs("AS slow_").then_some(Fault::Hang));
    let _run = site.daemon("run");
    eventually("all four are running", || {
        (1..=4).all(|index| site.proxy().has_seen(|call| call.runs(&format!("AS slow_{index}"))))
    });
}

#[test]
fn the_proxy_refuses_what_bigquery_refuses() {
    let site = Site::in_bigquery();
    site.source("days PARTITION BY day", "day", "@'2027-01-01'");
    site.proxy().shared.rules.counts_partitions.store(true, Ordering::SeqCst);
    let table = format!("`{}.{}.days`", API.project, site.dataset());
    let cases = [
        (format!("BEGIN TRANSACTION; ALTER TABLE {table} ADD COLUMN n INT64"), "not supported in a transaction"),
        (format!("CREATE OR REPLACE TABLE {table} AS SELECT 1 AS n"), "different partitioning"),
        (
            format!(
                "INSERT INTO {table} (day) SELECT day FROM UNNEST(GENERATE_DATE_ARRAY('2000-01-01', '2012-01-01')) AS day"
            ),
            "Too many partitions",
        ),
        (format!("SELECT '{}'", "x".repeat(1 << 20)), "too large"),
    ];
    for ((sql, refusal), number) in cases.iter().zip(0..) {
        let id = format!("{}_{number}", site.dataset());
        let job =
            json!({"jobReference": {"jobId": id}, "configuration": {"query": {"query": sql, "useLegacySql": false}}});
        let url = format!("{}/bigquery/v2/projects/{}/jobs", site.proxy().url, API.project);
        let (_, mut answer) = http(&url, &[], Some(&job.to_string()));
        while answer.contains("\"RUNNING\"") || answer.contains("\"PENDING\"") {
            answer = http(&format!("{url}/{id}"), &[], None).1;
        }
        assert!(answer.contains(refusal), "{refusal}");
    }
}

#[test]
fn partitioning_can_change_and_span_over_4000_days() {
    let site = Site::in_bigquery();
    site.proxy().shared.rules.counts_partitions.store(true, Ordering::SeqCst);
    site.table("days", "SELECT day, 1 AS n FROM UNNEST(GENERATE_DATE_ARRAY('2000-01-01', '2012-01-01')) AS day");
    site.run();
    site.write("models/days.yaml", "bigquery: {partition_by: day}");
    site.run().did("days:full");
    assert_eq!(site.metadata("days")["timePartitioning"]["field"], "day");
    site.edit("models/days.sql", "1 AS n", "2 AS n");
    site.run().did("days:full");
    assert_eq!(site.rows("SELECT COUNT(*), MIN(n) FROM days"), "4384,2");
    assert_eq!(site.tables(""), ["days"]);
}

#[test]
fn a_slice_of_more_keys_than_fit_in_a_statement_is_still_a_slice() {
    let site = Site::in_bigquery();
    let users = "SELECT CONCAT(REPEAT('u', 80), CAST(n AS STRING)) AS who, IF(n <= 15000, 1, 0) AS v FROM UNNEST(GENERATE_ARRAY(1, 70000)) AS n";
    site.table("users", users);
    site.table("totals", "SELECT who, SUM(v) AS v FROM users GROUP BY who");
    site.run();
    site.edit("models/users.sql", "1, 0)", "2, 0)");
    site.run().did("totals:slice users:full");
    assert_eq!(site.rows("SELECT COUNT(*), SUM(v) FROM totals"), "70000,30000");
}
