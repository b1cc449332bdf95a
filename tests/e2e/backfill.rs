//! `refresh --partition`.

use crate::incremental::{WITH_STATE, with_source};
use crate::slices::events;

#[test]
fn a_key_a_value_or_a_range_picks_partitions() {
    let project = events(&[("by_user", "SELECT who, count(*) AS n FROM events GROUP BY who")]);
    project.run();
    let key = project.json("partitions events")[0]["key"].as_str().unwrap().to_owned();
    for (wanted, loaded) in
        [(key.as_str(), 1), ("data/2027-01-11.csv", 1), ("2027-01-12", 1), ("2027-01-12..2027-01-14", 3)]
    {
        let report =
            project.report(&format!("refresh --model events --partition {wanted}"), 0).did("events:partitions");
        assert_eq!(report.node("events")["partitions"]["loaded"], loaded, "{wanted}");
    }
    project.cli("refresh --model events --partition 2030-01-01").exits(2).says("no listed partition matches");
    project.cli("refresh --model events --partition 2027-01-12..soon").exits(2).says("not a range of dates");
    project.cli("refresh --model by_user --partition 7").exits(2).says("name a column");
    project.sql("UPDATE by_user SET n = 0");
    project.report("refresh --model by_user --partition who=7", 0).did("by_user:partitions");
    assert_eq!(project.rows("SELECT who FROM by_user WHERE n > 0"), "7");
}

#[test]
fn a_backfill_replaces_only_its_dates_here_and_in_accumulating_readers() {
    let rows = |tag: &str| (1..=6).map(|day| format!("{day},2027-01-0{day},{tag}\n")).collect::<String>();
    let project = with_source(WITH_STATE, &rows("old"));
    project.table("daily", "SELECT day, max(v) AS v FROM log GROUP BY day");
    let archive =
        "incremental: true\nsql: FROM daily {{ if incremental }} WHERE day > (SELECT max(day) FROM archive) {{ end }}";
    project.write("models/archive.yaml", archive);
    project.run();
    // The source is corrected, and has by now dropped its first day.
    project.write("source.csv", format!("id,day,v\n{}", rows("new").split_once('\n').unwrap().1));
    project.run().did("log:incremental source:full");
    project
        .report("refresh --model log --partition 2027-01-03..2027-01-04", 0)
        .did("archive:partitions daily:slice log:partitions");
    for table in ["log", "archive"] {
        assert_eq!(project.rows(&format!("SELECT day(day), v FROM {table}")), "1,old 2,old 3,new 4,new 5,old 6,old");
    }
    project.run().did("");
}
