//! Scheduled runs. What a cron line means is tested beside its parser.

use std::time::Duration;

use crate::support::Project;

const TICKS: &str = "incremental: true\nrefresh: {every: 1s}\nsql: SELECT now() AS seen";

#[test]
fn a_schedule_rebuilds_only_what_cannot_be_observed() {
    let project = Project::of_tables(&[
        ("steady", "-- @refresh.cron: @every 1s\nFROM 'a.csv'"),
        ("unscheduled", "SELECT now()"),
        ("reader", "SELECT count(*) FROM ticks"),
    ]);
    project.write("models/ticks.yaml", TICKS);
    project.write("a.csv", "n\n1\n");
    let daemon = project.daemon("watch");
    daemon.next();
    for _ in 0..2 {
        assert_eq!(daemon.next_work().did("reader:full ticks:incremental").0["trigger"], "schedule");
    }
}

#[test]
fn downtime_is_caught_up_once() {
    let project = Project::new(&[("models/ticks.yaml", &TICKS.replace("1s", "2s"))]);
    project.run();
    std::thread::sleep(Duration::from_millis(6100));
    let daemon = project.daemon("watch");
    daemon.next().did("ticks:incremental");
    let report = daemon.next_work();
    let times = project.rows("SELECT epoch_ms(seen) FROM ticks");
    let times: Vec<u64> = times.split(' ').map(|time| time.parse().unwrap()).collect();
    assert!(times[2] - times[1] > 1000, "{times:?} after {}", report.0);
}

#[test]
fn runs_of_one_model_never_overlap_whoever_asks() {
    let project =
        Project::new(&[("models/ticks.yaml", &TICKS.replace("AS seen", "AS seen, sleep_ms(700)::INT AS nap"))]);
    let mut daemon = project.daemon("watch");
    daemon.next_work();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| project.report("refresh --model ticks", 0).did("ticks:incremental"));
        }
    });
    daemon.stop();
    let gaps = "SELECT seen - lag(seen) OVER (ORDER BY seen) AS gap FROM ticks";
    assert_eq!(
        project.rows(&format!("SELECT count(*) >= 4, min(gap) >= INTERVAL 700 MILLISECOND FROM ({gaps})")),
        "true,true"
    );
}

#[test]
fn dev_runs_a_schedule_only_if_asked() {
    let project = Project::new(&[("models/ticks.yaml", TICKS)]);
    let daemon = project.daemon("dev");
    daemon.next();
    daemon.stays_quiet(1500);
    project.edit("models/ticks.yaml", "1s", "1s, run_in_dev: true");
    daemon.next_work().did("ticks:incremental");
}
