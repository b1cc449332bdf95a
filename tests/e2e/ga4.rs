//! The GA4 template, checked against a row-by-row calculation that shares no SQL with it.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::support::{Export, Project};

const DAY: i64 = 86_400_000_000;

fn project(days: u64, sessions: u64) -> (Project, Export) {
    let (project, export) = (Project::new(&[]), Export::new());
    project.cli("init --template ga4").exits(0);
    project.edit("rill.yaml", "lookback_days: 90", "lookback_days: 5");
    (0..days).for_each(|day| drop(export.write_day(&project, day, sessions)));
    (project, export)
}

type Source = (String, String, String);

struct Session {
    started: i64,
    id: i64,
    source: Option<Source>,
    /// The date, and the rest of the expected row but for the source.
    date: String,
    facts: String,
    cents: i64,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn parameter<'a>(event: &'a Value, name: &str) -> &'a Value {
    event["event_params"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["key"] == name)
        .map_or(&Value::Null, |entry| &entry["value"])
}

fn source_of(event: &Value) -> Option<Source> {
    let of = |name: &str| text(&parameter(event, name)["string_value"]);
    let campaign = of("campaign").unwrap_or("(not set)".into());
    let is_click = of("gclid").is_some() || of("page_location").unwrap().contains("gclid=");
    if is_click && of("medium").is_none_or(|medium| medium == "organic") {
        return Some(("google".into(), "cpc".into(), "(not set)".into()));
    }
    let (source, medium) = (of("source")?, of("medium")?);
    let is_ignored = ["example.com", "paypal.com", "stripe.com"]
        .iter()
        .any(|domain| source == *domain || source.ends_with(&format!(".{domain}")));
    (medium != "referral" || !is_ignored).then_some((source, medium, campaign))
}

/// The expected rows of `sessions` and of `daily_report`.
fn calculate(project: &Project) -> (String, String) {
    let connection = duckdb::Connection::open_in_memory().unwrap();
    let mut statement = connection
        .prepare(&format!("SELECT to_json(e)::VARCHAR FROM '{}' e", project.path("data/*.parquet").display()))
        .unwrap();
    let mut grouped: BTreeMap<(String, i64), Vec<Value>> = BTreeMap::new();
    for line in statement.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if let Some(key) = text(&event["user_pseudo_id"]).zip(parameter(&event, "ga_session_id")["int_value"].as_i64())
        {
            grouped.entry(key).or_default().push(event);
        }
    }
    let (mut users, mut bots): (BTreeMap<String, Vec<Session>>, Vec<String>) = Default::default();
    for ((user, id), mut events) in
        grouped.into_iter().filter(|(_, events)| events.iter().any(|event| event["event_name"] != "user_engagement"))
    {
        let page = |event: &Value| text(&parameter(event, "page_location")["string_value"]).unwrap();
        let time = |event: &Value| event["event_timestamp"].as_i64().unwrap();
        events.sort_by_key(|event| (time(event), page(event)));
        let (first, last) = (&events[0], &events[events.len() - 1]);
        let cents = events
            .iter()
            .filter_map(|event| event["ecommerce"]["purchase_revenue"].as_f64())
            .map(|amount| (amount * 100.0).round() as i64)
            .sum();
        let (device, country) = (text(&first["device"]["category"]).unwrap(), text(&first["geo"]["country"]).unwrap());
        let facts = format!(
            "{user}.{id},{},{},{},{device},{country},{},{cents}",
            time(first),
            time(last),
            page(first).split('?').next().unwrap(),
            events.len()
        );
        bots.extend((events.len() > 300).then(|| user.clone()));
        let source = events.iter().find_map(source_of);
        users.entry(user).or_default().push(Session {
            started: time(first),
            id,
            source,
            date: text(&first["event_date"]).unwrap(),
            facts,
            cents,
        });
    }
    assert!(!bots.is_empty(), "the data should have bots");
    let (mut rows, mut report) = (Vec::new(), HashMap::<String, (usize, i64)>::new());
    for (_, mut sessions) in users.into_iter().filter(|(user, _)| !bots.contains(user)) {
        sessions.sort_by_key(|session| (session.started, session.id));
        let mut last_click: Option<(i64, Source)> = None;
        for session in sessions {
            last_click = session.source.map(|source| (session.started, source)).or(last_click);
            let credited =
                last_click.clone().filter(|(then, _)| session.started - then <= 5 * DAY).map(|(_, source)| source);
            let (source, medium, campaign) =
                credited.unwrap_or(("(direct)".into(), "(none)".into(), "(not set)".into()));
            rows.push(format!("{},{source},{medium},{campaign}", session.facts));
            let totals = report.entry(format!("{},{source},{medium},{campaign}", session.date)).or_default();
            *totals = (totals.0 + 1, totals.1 + session.cents);
        }
    }
    let mut report: Vec<String> =
        report.into_iter().map(|(key, (sessions, cents))| format!("{key},{sessions},{cents}")).collect();
    rows.sort();
    report.sort();
    (rows.join(" "), report.join(" "))
}

#[track_caller]
fn assert_agrees(project: &Project) {
    let (sessions, report) = calculate(project);
    let columns = "session_id, epoch_us(started_at), epoch_us(ended_at), landing_page, device_category, country, hits, (revenue * 100)::INT, source, medium, campaign";
    assert!(project.rows(&format!("SELECT {columns} FROM sessions")) == sessions, "the sessions differ");
    assert_eq!(project.rows("SELECT strftime(session_date, '%Y%m%d'), source, medium, campaign, sessions, (revenue * 100)::INT FROM daily_report"), report);
}

#[test]
fn the_numbers_agree_with_an_independent_calculation() {
    let (project, export) = project(12, 300);
    project.run();
    assert_agrees(&project);
    assert_eq!(
        project.rows("SELECT count(*) > 20 FROM sessions WHERE session_source = '(direct)' AND source <> '(direct)'"),
        "true"
    );
    export.write(
        &project.path("data/events_20261004.parquet"),
        "FROM ga4_day(3, 300) UNION ALL FROM ga4_sessions(3, 300, 320, 300)",
    );
    export.write_day(&project, 12, 300);
    project.run().says("visits", "values of user_pseudo_id").says("sessions", "slice");
    assert_agrees(&project);
    project.edit("rill.yaml", "lookback_days: 5", "lookback_days: 1");
    assert_eq!(project.run().summary().replace(":slice", ":full"), "daily_report:full sessions:full");
}

/// Writes a shard of hand-made events: user, session, time, name and source.
fn shard(project: &Project, export: &Export, name: &str, events: &str) {
    let replaced = "strftime(seen::TIMESTAMP, '%Y%m%d') AS event_date, epoch_us(seen::TIMESTAMP) AS event_timestamp, what AS event_name, \
        who::VARCHAR AS user_pseudo_id, [param('ga_session_id', NULL, visit), param('source', via, NULL), param('medium', 'email', NULL)] AS event_params";
    let template = "(SELECT * EXCLUDE (collected_traffic_source) FROM ga4_sessions(0, 0, 1, 1) LIMIT 1)";
    let query =
        format!("SELECT e.* REPLACE ({replaced}) FROM {template} e, (VALUES {events}) v(who, visit, seen, what, via)");
    export.write(&project.path(&format!("data/{name}.parquet")), &query);
}

#[test]
fn a_late_event_moves_its_session_and_the_attribution_of_later_ones() {
    let (project, export) = project(8, 20);
    let own = "SELECT ga_session_id, session_date, hits, source FROM sessions WHERE user_pseudo_id = 'ann'";
    let november_2 = "('ann', 1, '2026-11-02 00:01', 'session_start', NULL), ('ann', 1, '2026-11-02 00:02', 'session_start', NULL), \
        (NULL, 1, '2026-11-02 00:03', 'page_view', NULL), (NULL, 1, '2026-11-02 09:00', 'page_view', NULL), ('ann', NULL, '2026-11-02 10:00', 'page_view', NULL)";
    shard(&project, &export, "events_20261102", november_2);
    shard(
        &project,
        &export,
        "events_20261104",
        "('ann', 2, '2026-11-04 12:00', 'page_view', NULL), ('ann', 3, '2026-11-04 18:00', 'user_engagement', NULL)",
    );
    project.run();
    assert_eq!(project.rows(own), "1,2026-11-02,2,(direct) 2,2026-11-04,1,(direct)");
    assert_eq!(project.rows("SELECT count(*) FROM events WHERE event_date = '2026-11-02'"), "5");

    shard(&project, &export, "events_20261101", "('ann', 1, '2026-11-01 23:59', 'page_view', 'newsletter')");
    let report =
        project.run().did("daily_landing_pages:slice daily_report:slice events:partitions sessions:slice visits:slice");
    assert_eq!(report.says("visits", "1 value of user_pseudo_id").node("sessions")["rows_written"], 2);
    assert_eq!(project.rows(own), "1,2026-11-01,3,newsletter 2,2026-11-04,1,newsletter");
    assert_eq!(
        project.rows("SELECT session_date, sessions FROM daily_report WHERE session_date > '2026-10-31'"),
        "2026-11-01,1 2026-11-04,1"
    );
    project.assert_same_as_from_scratch();
}

#[test]
fn exactly_one_shard_counts_for_a_date() {
    let (project, export) = project(2, 10);
    let counted = || project.rows("SELECT user_pseudo_id FROM events WHERE event_date = '2026-11-01'");
    for kind in ["intraday_", "fresh_", ""] {
        shard(
            &project,
            &export,
            &format!("events_{kind}20261101"),
            &format!("('{kind}user', 1, '2026-11-01 12:00', 'page_view', NULL)"),
        );
        project.run();
        assert_eq!(counted(), format!("{kind}user"));
    }
    project.remove("data/events_intraday_20261101.parquet");
    project.run().did("");
    assert_eq!(counted(), "user");
}

#[test]
fn a_click_from_ios_is_paid_and_a_session_id_may_be_text() {
    let parameter = |key: &str, text: &str| {
        format!("{{'key': '{key}', 'value': {{'string_value': '{text}', 'int_value': NULL::BIGINT}}}}")
    };
    let event = |user: &str, page: &str, click: &str| {
        let parameters = [parameter("ga_session_id", "17"), parameter("page_location", page), parameter(click, "abc")];
        format!(
            "SELECT '20270104' AS event_date, 1799056800000000 AS event_timestamp, 'page_view' AS event_name, '{user}' AS user_pseudo_id,
             [{}] AS event_params, {{'category': 'mobile', 'operating_system': 'iOS'}} AS device,
             {{'country': 'X', 'city': 'Y'}} AS geo, {{'purchase_revenue': NULL::DOUBLE}} AS ecommerce",
            parameters.join(", ")
        )
    };
    let events = [
        event("a", "/?wbraid=1", "other"),
        event("b", "/?gbraid=1", "other"),
        event("c", "/", "gbraid"),
        event("d", "/", "other"),
    ];
    for template in ["ga4", "ga4-operations"] {
        let project = Project::new(&[]);
        project.cli(&format!("init --template {template}")).exits(0);
        project.parquet("data/events_20270104.parquet", &events.join(" UNION ALL "));
        project.run();
        assert_eq!(project.rows("SELECT session_id, medium FROM sessions"), "a.17,cpc b.17,cpc c.17,cpc d.17,(none)");
    }
}
