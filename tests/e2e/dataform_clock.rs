//! Actions whose JavaScript reads the clock.

use crate::support::{Project, Report};

fn project() -> Project {
    let project = Project::of_actions(&[
        ("days", "config { type: 'incremental', uniqueKey: ['day'] }\nSELECT '${dates.today}' AS day, 'first' AS note"),
        ("month", "config { type: 'table' }\nSELECT ${new Date().getMonth() + 1} AS month"),
        ("timeless", "config { type: 'table' }\nSELECT 1 AS n"),
    ]);
    project.write("includes/dates.js", "module.exports = { today: new Date().toISOString().slice(0, 10) };");
    project
}

fn refresh_at(project: &Project, now: &str) -> Report {
    project.report(&format!("refresh --actions days,month --now {now}"), 0)
}

#[test]
fn midnight_and_a_months_end_are_no_edits() {
    let project = project();
    project.report("run --now 2027-01-30T23:59:59Z", 0).did("days:full month:full timeless:full");
    project.report("run --now 2027-01-30T23:59:59.5Z", 0).did("");
    project.report("run --now 2027-01-31T00:00:01Z", 0).did("month:full").says("month", "the date changed");
    refresh_at(&project, "2027-01-31T00:00:01Z").did("days:incremental month:full");
    project.report("run --now 2027-02-01T00:00:01Z", 0).did("month:full");
    refresh_at(&project, "2027-02-01T00:00:01Z").did("days:incremental month:full");
    assert_eq!(project.rows("SELECT day FROM days"), "2027-01-30 2027-01-31 2027-02-01");
    assert_eq!(project.rows("FROM month"), "2");
}

#[test]
fn an_edit_made_on_another_day_is_still_found() {
    let project = project();
    project.report("run --now 2027-01-31T12:00:00Z", 0);
    project.edit("definitions/days.sqlx", "first", "second");
    project.report("run --now 2027-02-01T12:00:00Z", 1).did("days:held month:full").says("days", "its SQL changed");
    project.report("refresh --actions days --full-refresh --now 2027-02-01T12:00:00Z", 0).did("days:full");
    refresh_at(&project, "2027-02-02T12:00:00Z").did("days:incremental month:full");
    assert_eq!(project.rows("FROM days"), "2027-02-01,second 2027-02-02,second");
}

#[test]
fn a_daemon_compiles_afresh_for_each_scheduled_run() {
    let project = Project::of_actions(&[("ticks", "config { type: 'incremental' }\nSELECT ${Date.now()} AS millis")]);
    project.write("downriver.yaml", "dialect: duckdb\nschedules: [{cron: '@every 1s', actions: [ticks]}]");
    let mut daemon = project.daemon("watch");
    daemon.next_work().did("ticks:full");
    daemon.next_work().did("ticks:incremental");
    daemon.next_work().did("ticks:incremental");
    daemon.stop();
    assert_eq!(project.rows("SELECT count(*) >= 3 AND count(*) = count(DISTINCT millis) FROM ticks"), "true");
}
