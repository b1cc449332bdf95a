//! The GA4 templates give the same sessions in BigQuery as in DuckDB.

use crate::cloud::Site;
use crate::cloud::api::API;
use crate::support::{Export, Project, Report};

const COLUMNS: &str = "session_id, session_date, MICROS(started_at), MICROS(ended_at), landing_page, device_category, \
    operating_system, country, city, hits, page_views, purchases, CAST(revenue * 100 AS INT64), \
    session_source, session_medium, session_campaign, source, medium, campaign";
const REPORT: &str = "SELECT session_date, source, medium, campaign, sessions, users, page_views FROM daily_report";

struct Twins {
    local: Project,
    remote: Site,
    export: Export,
}

impl Twins {
    fn new(template: &str) -> Self {
        let (local, remote) = (Project::new(&[]), Site::in_bigquery().with_template(template));
        local.cli(&format!("init --template {template}")).exits(0);
        for (project, file) in [(&local, "rill.yaml"), (&remote, "downriver.yaml")] {
            project.edit(file, "lookback_days: 90", "lookback_days: 2");
            project.edit(file, "bot_sessions_per_day: 30", "bot_sessions_per_day: 1");
        }
        let twins = Self { local, remote, export: Export::new() };
        (0..7).for_each(|day| twins.shard("", day, &format!("FROM ga4_day({day}, 60)")));
        twins.shard("intraday_", 6, "FROM ga4_day(6, 20)");
        twins.shard("intraday_", 7, "FROM ga4_day(7, 20)");
        twins
    }

    fn shard(&self, kind: &str, day: u64, query: &str) {
        let name = format!("events_{kind}{}", Export::date(day));
        let path = self.local.path(&format!("data/{name}.parquet"));
        self.export.write(&path, query);
        API.load_parquet(self.remote.dataset(), &name, &std::fs::read(path).unwrap());
    }

    /// Gives what was done in BigQuery.
    #[track_caller]
    fn run_and_compare(&self) -> Report {
        self.local.run();
        let done = self.remote.run();
        let sessions = |micros: &str| format!("SELECT {} FROM sessions", COLUMNS.replace("MICROS", micros));
        let expected = self.local.rows(&sessions("epoch_us"));
        assert!(expected.matches(",cpc,").count() > 20);
        let actual = self.remote.rows(&sessions("UNIX_MICROS"));
        actual.split(' ').zip(expected.split(' ')).for_each(|(actual, expected)| assert_eq!(actual, expected));
        assert_eq!(actual.len(), expected.len());
        assert_eq!(self.remote.rows(REPORT), self.local.rows(REPORT));
        done
    }

    fn add_late_and_new_events(&self) {
        self.shard("", 3, "FROM ga4_day(3, 60) UNION ALL FROM ga4_sessions(3, 60, 70, 60)");
        self.shard("", 7, "FROM ga4_day(7, 60)");
    }
}

#[test]
fn plain_models_agree_and_late_events_are_slices() {
    let twins = Twins::new("ga4");
    twins.run_and_compare();
    twins.add_late_and_new_events();
    let slices = "bot_days:slice daily_landing_pages:slice daily_report:slice events:slice sessions:slice visits:slice";
    twins.run_and_compare().did(slices);
    twins.remote.cli("verify").exits(0);
}

#[test]
fn ordered_operations_agree() {
    let twins = Twins::new("ga4-operations");
    twins.run_and_compare();
    twins.add_late_and_new_events();
    twins.run_and_compare();
}
