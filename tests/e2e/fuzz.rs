//! Mutates the project's own files, and gives them to each parser that downriver has. None may
//! panic, or point outside its text.
//!
//! `DOWNRIVER_SEEDS=100..400` runs other seeds than those of CI.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::LazyLock;

use chrono::DateTime;
use downriver::backfill;
use downriver::compile::{Compiler, Options, Project};
use downriver::graph::{Bindings, Schedule, parse_duration};
use downriver::snapshot::{self, Snapshot};
use downriver::sql::google::{names, script, shards};
use downriver::sql::lineage::{Catalog, Known, Lineage};
use downriver::sql::references::{References, redirect};
use downriver::sql::translate::{Followed, NoCatalog, Surroundings, Translator};
use downriver::sql::{Column, Dataset, Dialect, TableId, TableName, statement, tokens};
use fastrand::Rng;
use regex::Regex;
use serde_json::json;

const USUAL_SEEDS: &str = "0..4";
const ODD_PIECES: &[&str] = &[
    "é",
    "ß",
    "İ",
    "日",
    "😀",
    "\u{1}",
    "\u{2}",
    "\u{a0}",
    "\u{2028}",
    "\u{f8f0}",
    "\n",
    "\t",
    " ",
    "'",
    "\"",
    "`",
    "\"\"\"",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "<",
    ">",
    "{{",
    "}}",
    "${",
    "$$",
    "--",
    "---",
    "/*",
    "*/",
    "#",
    ";",
    ":",
    ",",
    ".",
    "..",
    "*",
    "&",
    "%",
    "@",
    "=",
    "-",
    "0",
    "99999999999999999999",
    "__downriver_",
];

/// What the project's files have too little of.
const GOOGLE_SCRIPTS: &[&str] = &[
    "DECLARE a, b INT64 DEFAULT 2; SET (a, b) = (SELECT AS STRUCT 1, 2); IF a = 2 THEN RAISE USING MESSAGE = 'x'; \
     ELSEIF b THEN BEGIN ASSERT a AS 'y'; END; ELSE EXECUTE IMMEDIATE 'DELETE `p.d.t` WHERE true'; END IF",
    "CREATE TEMP FUNCTION f(x INT64) RETURNS STRING AS ((SELECT x)); DROP TABLE IF EXISTS d.t; TRUNCATE TABLE my-p.d.t; \
     CREATE OR REPLACE TABLE d.t (id INT64 NOT NULL) CLUSTER BY id; CREATE VIEW d.v OPTIONS (a = 1) AS SELECT 1",
    "MERGE d.t AS t USING d.s AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET t.a = 1 WHEN NOT MATCHED THEN INSERT ROW; \
     UPDATE d.t SET a = 1 FROM d.s WHERE a; INSERT INTO d.t (a) VALUES (1); ALTER TABLE d.t ADD PRIMARY KEY (a)",
    "CREATE PROCEDURE d.p() BEGIN l: LOOP LEAVE l; END LOOP l; FOR r IN (FROM d.INFORMATION_SCHEMA.TABLES) DO CALL p.d.q(); \
     END FOR; EXCEPTION WHEN ERROR THEN ROLLBACK; END",
    "SELECT a FROM `p.d.e_*` AS e, e.items WHERE _TABLE_SUFFIX NOT LIKE '%x%' AND LEFT(_TABLE_SUFFIX, 4) IN ('2026') \
      OR REGEXP_CONTAINS(_TABLE_SUFFIX, r'^\\d{8}$') AND SAFE_CAST(RIGHT(_TABLE_SUFFIX, 2) AS INT64) BETWEEN 1 AND 9",
];
const DUCKDB_SCRIPTS: &[&str] = &[
    "ATTACH 'a.db' AS a; CREATE MACRO m(x) AS age(x); COPY t FROM 'a.csv'; WITH c(x) AS (FROM u) DELETE FROM t USING c",
    "FROM glob('*.csv'), read_csv(['a' || '.csv']), query('FROM t'), query_table('u'), x: v, (PIVOT w ON a USING sum(b))",
    "SELECT DISTINCT ON (k) t.* EXCLUDE (a) REPLACE (1 AS b), list_filter(l, x -> x.y[1]), sum(a) FILTER (b) OVER w \
     FROM t ASOF JOIN u ON t.k = u.k FULL JOIN v USING (k) WINDOW w AS (PARTITION BY k) UNION BY NAME VALUES (1) LIMIT 1",
];
const MODELS: &[(&str, &str)] = &[
    (
        "models/a.sql",
        "-- @incremental: true\n-- @output.unique_key: [id]\n-- @state.sql: SELECT 1 AS n\n\
      {{ define \"d\" }}{{ . | upper }}{{ end }}{{ $x := list 1 2 }}\nSELECT '{{ .state.n }}', \"{{ template \"d\" \"a'b\" }}\" \
      {{ range $i, $y := $x }}, {{ add $i $y }}{{ end }} /* {{ .environment }} */\nFROM {{ ref \"b\" }}\n\
      {{ if incremental }}WHERE n IN {{ as_sql_list $x }}{{ else if .state.n }}{{ with .partition.uri }}{{ . }}{{ end }}{{ end }}",
    ),
    (
        "sources/b.yaml",
        "connector: local_file\npath: data/b.csv\nduckdb: &options\n  delim: ';'\ndev:\n  duckdb: *options\n\
      timeout: 1h30m\nrefresh: {every: PT15M}\nretry: {if_error_matches: [a.*]}\npre_exec: CREATE MACRO m() AS 1\n",
    ),
];
const VALUES: &[&str] = &[
    "CRON_TZ=Europe/Oslo */30 2-4 1,15 jan-mar mon-5/2",
    "0 8 ? * 7",
    "@every 1h30m",
    "@daily",
    "90.5",
    "P1Y2M3DT4H5M6.5S",
    "P4W",
    "2027-01-01..2027-01-31",
    "day=20270131",
    "data/y=2027/m=01/d=31",
    "region=null",
];

fn pieces(text: &str) -> Vec<&str> {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s-u:\w+| +)|(?s:.)").unwrap());
    PIECE.find_iter(text).map(|piece| piece.as_str()).collect()
}

fn some_of(rng: &mut Rng, length: usize) -> Range<usize> {
    let (start, most) = (rng.usize(..=length), if rng.bool() { 1 } else { 12 });
    start..length.min(start + rng.usize(1..=most))
}

/// `donor` gives the pieces that are grafted in.
fn mutated(rng: &mut Rng, text: &str, donor: &str) -> String {
    let (mut own, donor) = (pieces(text), pieces(donor));
    // Short texts are quick to try, and end in the middle of every construct.
    if rng.u8(..4) == 0 {
        own = [&own[..own.len().min(rng.usize(..8))], &own[some_of(rng, own.len())], &own[some_of(rng, own.len())]]
            .concat();
    }
    for _ in 0..[1, 1, 1, 2, 2, 4][rng.usize(..6)] {
        let (range, odd) = (some_of(rng, own.len()), ODD_PIECES[rng.usize(..ODD_PIECES.len())]);
        let (place, graft) = (range.start..range.start, donor[some_of(rng, donor.len())].to_vec());
        let (range, replacement) = match (rng.usize(..16), own.get(range.start)) {
            (0, _) => (range.start..own.len(), Vec::new()),
            (1..=3, _) => (range, Vec::new()),
            (4 | 5, _) => (place, own[range].to_vec()),
            (6 | 7, _) => (place, graft),
            (8..=10, _) => (range, graft),
            (11 | 12, Some(piece)) => {
                let (start, end) = piece.split_at(piece.floor_char_boundary(rng.usize(..piece.len().max(1))));
                (range.start..range.start + 1, vec![start, odd, if rng.bool() { end } else { "" }])
            }
            _ => (place, vec![odd]),
        };
        own.splice(range, replacement);
    }
    own.concat()
}

/// Checks `count` mutations for each seed, and reports the shortest input of each kind of failure.
fn fuzz<T: Sync>(count: usize, samples: &[(T, String)], check: impl Fn(&T, &str) + Sync) {
    let seeds = std::env::var("DOWNRIVER_SEEDS").unwrap_or_else(|_| USUAL_SEEDS.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse().unwrap()..end.parse::<u64>().unwrap();
    let mut failures: BTreeMap<String, (usize, String)> = BTreeMap::new();
    let try_seed = |seed| {
        let mut rng = Rng::with_seed(seed);
        for _ in 0..count {
            let [(context, text), (_, donor)] = [(); 2].map(|()| &samples[rng.usize(..samples.len())]);
            let input = mutated(&mut rng, text, donor);
            let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(context, &input))) else { continue };
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let kind = message.unwrap_or_default().chars().filter(|letter| !letter.is_numeric()).take(40).collect();
            let failure = (input.len(), format!("seed {seed}: {}\n{input}\n\n", message.unwrap_or_default()));
            let known = failures.entry(kind).or_insert(failure.clone());
            *known = failure.min(known.clone());
        }
    };
    std::thread::scope(|scope| {
        downriver::runtime::big_thread().spawn_scoped(scope, || seeds.clone().for_each(try_seed)).unwrap();
    });
    println!("{} inputs", seeds.count() * count);
    assert!(failures.is_empty(), "{}", String::from_iter(failures.into_values().map(|(_, report)| report)));
}

/// Later folders lie over earlier ones.
fn snapshot_of(folders: &[&str]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for folder in folders.iter().map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)) {
        let is_visible = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in walkdir::WalkDir::new(&folder).into_iter().filter_entry(is_visible).map(Result::unwrap) {
            let path = entry.path().strip_prefix(&folder).unwrap().to_str().unwrap();
            if snapshot::ProjectKind::Dataform.is_definition_file(path) {
                snapshot.files.insert(path.to_owned(), snapshot::decode(path, &std::fs::read(entry.path()).unwrap()));
            }
        }
    }
    snapshot
}

fn with_files<'a>(mut snapshot: Snapshot, files: impl IntoIterator<Item = &'a (&'a str, &'a str)>) -> Snapshot {
    snapshot.files.extend(files.into_iter().map(|(path, text)| ((*path).to_owned(), Ok((*text).into()))));
    snapshot
}

fn rill_projects() -> Vec<Snapshot> {
    let template = |name: &str| format!("src/cli/templates/{name}");
    let mut projects = vec![with_files(snapshot_of(&["example-project"]), MODELS)];
    for engine in ["", "bigquery/"] {
        for names in [&["starter"][..], &["ga4-events", "ga4"], &["ga4-events", "ga4-operations"]] {
            let folders = Vec::from_iter(names.iter().map(|name| template(&format!("{engine}{name}"))));
            let mut project = snapshot_of(&Vec::from_iter(folders.iter().map(String::as_str)));
            if let Some(Ok(settings)) = project.files.get_mut("downriver.yaml") {
                *settings = settings.replace("project: #", "project: p #").into();
            }
            projects.push(project);
        }
    }
    projects
}

fn compile(snapshot: &Snapshot) -> Project {
    let options = Options { environment: "prod".to_owned(), ..Options::default() };
    Compiler::default().compile(snapshot, &options, DateTime::UNIX_EPOCH, None)
}

/// Each file, with the part of its project that it needs in order to compile.
fn files_of(projects: &[Snapshot], is_needed: impl Fn(&str, &str) -> bool) -> Vec<((Snapshot, String), String)> {
    let each = projects.iter().flat_map(|project| project.files.iter().map(move |file| (project, file)));
    each.map(|(project, (path, text))| {
        let mut part = project.clone();
        part.files.retain(|other, _| !other.contains('/') || is_needed(path, other));
        ((part, path.clone()), text.as_ref().unwrap().to_string())
    })
    .collect()
}

fn check_project((snapshot, path): &(Snapshot, String), text: &str) {
    let snapshot = with_files(snapshot.clone(), [&(path.as_str(), text)]);
    let graph = compile(&snapshot).graph;
    let row = json!({"uri": text.chars().rev().take(20).collect::<String>(), "n": null}).as_object().cloned();
    let bindings = Bindings { incremental: true, partition: row.as_ref(), state: row.as_ref() };
    let at_run_time = Vec::from_iter(graph.nodes.values().filter_map(|node| node.template.script(bindings).err()));
    for error in graph.errors.iter().chain(&graph.warnings).chain(&at_run_time) {
        assert!(!error.message.contains("internal error") && !error.message.contains("panicked"), "{error}");
        let lines = snapshot.text(&error.file).unwrap().map_or(1, |text| text.split('\n').count());
        assert!((1..=lines).contains(&error.line), "its file has no such line: {error}");
    }
}

#[test]
fn rill_files() {
    let shares_a_stem = |one: &str, other: &str| snapshot::without_extension(one) == snapshot::without_extension(other);
    fuzz(30, &files_of(&rill_projects(), shares_a_stem), check_project);
}

#[test]
fn dataform_files() {
    let for_bigquery = snapshot_of(&["tests/dataform"]);
    let translated = with_files(for_bigquery.clone(), &[("downriver.yaml", "engine: duckdb\n")]);
    fuzz(6, &files_of(&[for_bigquery, translated], |_, _| true), check_project);
}

/// Every table that a query names, with each of the query's words as a column, or with none known.
struct Tables(BTreeMap<TableId, TableName>, Vec<Column>);

impl Catalog for Tables {
    fn find(&self, id: &TableId) -> Option<Known<'_>> {
        let view = (id.as_str() == "v").then_some(Ok("SELECT k, sum(a) AS a FROM t GROUP BY k"));
        Some(Known { name: self.0.get(id)?, columns: &self.1, view })
    }
}

fn check_sql(&dialect: &Dialect, sql: &str) {
    let all = match tokens::tokenize(sql, dialect) {
        Ok(all) => all,
        Err(error) => return assert!((1..=sql.split('\n').count()).contains(&error.line), "no line {}", error.line),
    };
    assert!(all.iter().all(|token| sql.get(token.range.clone()).is_some()), "a token splits a character");
    assert!(all.is_sorted_by(|one, next| one.range.end <= next.range.start), "tokens overlap");
    tokens::fingerprint(sql, &all);
    for part in statement::split(sql, dialect).unwrap() {
        statement::may_change(&part, &Dataset::new("p", "d").table("t"));
        statement::deferred(&[part], dialect);
    }
    statement::executed(&all, dialect).into_iter().for_each(|part| drop(statement::defined_name(part)));
    let found = References::in_tokens(&all, dialect);
    let ranges = found.tables.iter().map(|table| &table.range).chain(found.files.iter().map(|file| &file.range));
    assert!(ranges.into_iter().all(|range| sql.get(range.clone()).is_some()), "a reference splits a character");
    redirect(sql, dialect, |id| Some(TableName::new("other", id.short()))).unwrap();
    if dialect == Dialect::GoogleSql {
        script::fits_a_transaction(&all);
        names::qualify(sql, &Dataset::new("p", "d"), |_| true).unwrap();
        for place in found.tables.iter().filter_map(|table| shards::filter_place(&all, &table.range)) {
            shards::Filter::parse(&sql[place]).admits("2026é101");
        }
    }
    let words: BTreeSet<&String> = all.iter().filter(|word| word.is_name()).map(|word| &word.value).collect();
    let columns = words.into_iter().map(|name| Column { name: name.clone(), data_type: "DATE".to_owned() });
    let name_of = |parts: &[String]| names::named(parts).unwrap_or_else(|| TableName::new("main", &parts.join(".")));
    let names = found.tables.iter().map(|table| (table.id.clone(), name_of(&table.parts)));
    let tables = Tables(names.collect(), columns.filter(|_| !sql.len().is_multiple_of(4)).collect());
    let Ok(lineage) = Lineage::of(sql, dialect, &tables) else { return };
    for column in lineage.columns.iter().filter_map(|column| column.name.as_ref()).take(2) {
        let restricted = lineage.restrict(sql, column, &tables, &|_, key| Some(format!("{key} IS NULL")));
        assert!(tokens::tokenize(&restricted, dialect).is_ok(), "a filter broke the query: {restricted}");
    }
}

fn sql_samples() -> Vec<(Dialect, String)> {
    let projects = Vec::from_iter(rill_projects().iter().map(compile));
    projects.iter().for_each(|project| assert_eq!(project.graph.errors, []));
    let nodes = projects.iter().flat_map(|project| project.graph.nodes.values());
    let rendered = nodes
        .flat_map(|node| node.definition.queries.iter().chain(&node.hooks).map(|sql| (node.dialect(), sql.clone())));
    let cases = include_str!("googlesql_cases.txt").lines().filter(|line| !line.starts_with('#'));
    let cases = cases.filter_map(|line| Some(line.trim_start_matches("TYPE ").rsplit_once(" => ")?.0));
    let scripts = [(Dialect::GoogleSql, GOOGLE_SCRIPTS), (Dialect::DuckDb, DUCKDB_SCRIPTS)].repeat(10);
    rendered
        .chain(cases.map(|case| (Dialect::GoogleSql, format!("SELECT {case} AS v FROM p.d.t"))))
        .chain(scripts.iter().flat_map(|(dialect, all)| all.iter().map(|sql| (*dialect, (*sql).to_owned()))))
        .collect()
}

static SQL: LazyLock<Vec<(Dialect, String)>> = LazyLock::new(sql_samples);

#[test]
fn sql() {
    fuzz(120, &SQL, check_sql);
}

#[test]
fn translation() {
    let samples = Vec::from_iter(SQL.iter().filter(|(dialect, _)| *dialect == Dialect::GoogleSql).cloned());
    fuzz(150, &samples, |_, sql| {
        for statement in
            Translator::new(&Surroundings::default(), &NoCatalog).script(sql, Followed::ByNothing).unwrap_or_default()
        {
            assert!(tokens::tokenize(&statement, Dialect::DuckDb).is_ok(), "the translation is broken: {statement}");
        }
    });
}

#[test]
fn schedules_durations_and_partitions() {
    let now = DateTime::from_timestamp(1_806_192_000, 0).unwrap();
    fuzz(300, &Vec::from_iter(VALUES.iter().map(|text| ((), (*text).to_owned()))), |(), text| {
        let interval = parse_duration(text).and_then(Schedule::every);
        for schedule in Schedule::cron(text, chrono_tz::UTC).into_iter().chain(interval) {
            assert!(schedule.next_after(now).is_none_or(|next| next > now), "it is due in the past");
        }
        if let Ok(wanted) = backfill::Wanted::parse(text) {
            wanted.matches("key", json!({"uri": text}).as_object().unwrap());
            let column = Column { name: "day".to_owned(), data_type: "VARCHAR".to_owned() };
            backfill::selection("day", &column, &[text.to_owned()].into()).unwrap();
        }
    });
}
