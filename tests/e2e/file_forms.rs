//! One table, written as many files in varied forms that arrive in any order, always gives the same rows and types.

use std::io::Write;

use fastrand::Rng;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::Project;

const SEEDS: u64 = 24;
const NAMES: [&str; 7] = ["id", "amount", "code", "day", "note", "is_paid", "late"];
const TYPES: &str =
    "amount,DOUBLE code,VARCHAR day,DATE id,BIGINT is_paid,BOOLEAN late,BIGINT month,VARCHAR note,VARCHAR";

/// Each value as DuckDB prints it.
type Row = [Option<String>; 7];

/// Most values of a column suggest a narrower type than one of them needs.
fn table(random: &mut Rng) -> Vec<Row> {
    let count = random.usize(8..20);
    let [decimal, lettered, thirteenth, noted, late] = [(); 5].map(|()| random.usize(..count));
    let notes = ["plain", "a, b; c", "say \"hi\"", "two\nlines", "Zoë #1", "it's"];
    let row = |id: usize| {
        let day = if id == thirteenth { 13 } else { random.usize(1..=12) };
        [
            Some(id.to_string()),
            Some(if id == decimal { "10.75".to_owned() } else { format!("{}.0", random.usize(..50)) }),
            Some(if id == lettered { "007".to_owned() } else { random.usize(100..999).to_string() }),
            Some(format!("2027-{:02}-{day:02}", random.usize(1..=12))),
            (id == noted || random.usize(..4) == 0).then(|| notes[random.usize(..notes.len())].to_owned()),
            Some(random.bool().to_string()),
            (id == late).then(|| "5".to_owned()),
        ]
    };
    (0..count).map(row).collect()
}

/// The places of the columns that a file has. It may leave out one in which it has no value.
fn columns(rows: &[Row], random: &mut Rng) -> Vec<usize> {
    let mut places = Vec::from_iter(0..NAMES.len());
    places.retain(|place| rows.is_empty() || rows.iter().any(|row| row[*place].is_some()) || random.bool());
    if random.usize(..3) == 0 {
        random.shuffle(&mut places);
    }
    places
}

fn csv(rows: &[Row], date_order: [usize; 3], random: &mut Rng) -> String {
    let places = columns(rows, random);
    let separator = [",", ",", ";", "\t", "|"][random.usize(..5)];
    let end = ["\n", "\r\n"][random.usize(..2)];
    let [quotes_all, has_iso_dates, has_decimal_commas, has_capitals] = [(); 4].map(|()| random.usize(..3) == 0);
    let field = |place: usize, value: &Option<String>| {
        let mut text = value.clone().unwrap_or_default();
        match NAMES[place] {
            "amount" if has_decimal_commas && separator == ";" => text = text.replace(".0", "").replace('.', ","),
            "amount" => text = text.replace(".0", ""),
            "day" if !has_iso_dates || text.ends_with("13") => {
                let parts = Vec::from_iter(text.split('-'));
                text = date_order.map(|part| parts[part]).join("/");
            }
            "is_paid" if has_capitals => text = text.to_uppercase(),
            _ => {}
        }
        let needs_quotes = text.contains(['"', '\n']) || text.contains(separator);
        if quotes_all || needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
    };
    let mut lines = vec![Vec::from_iter(places.iter().map(|place| NAMES[*place])).join(separator)];
    lines.extend(rows.iter().map(|row| Vec::from_iter(places.iter().map(|at| field(*at, &row[*at]))).join(separator)));
    match random.usize(..10) {
        0 => lines.push("   ".to_owned()),
        1 => lines.insert(1, separator.repeat(places.len() - 1)),
        2 => lines.insert(0, format!("Sales{end}")),
        3 => lines.iter_mut().for_each(|line| line.push_str(separator)),
        4 => lines[0].insert(0, '\u{feff}'),
        _ => {}
    }
    lines.join(end) + if random.bool() { end } else { "" }
}

fn json(rows: &[Row], random: &mut Rng) -> String {
    let places = columns(rows, random);
    let record = |row: &Row| {
        let value = |place: usize| match (NAMES[place], &row[place]) {
            ("code" | "day" | "note", text) | (_, text @ None) => json!(text),
            (_, Some(text)) => serde_json::from_str(&text.replace(".0", "")).unwrap(),
        };
        Value::Object(places.iter().map(|place| (NAMES[*place].to_owned(), value(*place))).collect())
    };
    let records = Vec::from_iter(rows.iter().map(record));
    let text = match random.usize(..4) {
        0 => json!(records).to_string(),
        1 => serde_json::to_string_pretty(&records).unwrap(),
        2 => records.iter().map(|record| format!("{record}\r\n  \r\n")).collect(),
        _ => records.iter().map(|record| format!("{record}\n")).collect(),
    };
    if random.usize(..4) == 0 { format!("\u{feff}{text}") } else { text }
}

/// A query for the rows, with each column in as narrow a type as these values allow, or not.
fn parquet(rows: &[Row], random: &mut Rng) -> String {
    let has_decimals = rows.iter().any(|row| row[1].as_deref() == Some("10.75"));
    let column = |place: usize| {
        let data_type = match NAMES[place] {
            "amount" if !has_decimals => "INTEGER",
            "amount" => "DOUBLE",
            "id" if rows.iter().all(|row| row[0].as_deref() != Some("0")) => "SMALLINT",
            _ if rows.iter().all(|row| row[place].is_none()) && !rows.is_empty() => "VARCHAR",
            "id" | "late" => "BIGINT",
            "day" => "DATE",
            "is_paid" => "BOOLEAN",
            _ => "VARCHAR",
        };
        let values = rows.iter().map(|row| row[place].as_ref().map_or("NULL".to_owned(), |text| format!("$${text}$$")));
        format!("unnest([{}]::{data_type}[]) AS {}", Vec::from_iter(values).join(", "), NAMES[place])
    };
    format!("SELECT {}", Vec::from_iter(columns(rows, random).into_iter().map(column)).join(", "))
}

#[test]
fn a_table_is_the_same_however_its_files_are_written_and_arrive() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let format = ["csv", "json", "csv", "parquet"][seed as usize % 4];
        let date_order = [[2, 1, 0], [1, 2, 0]][random.usize(..2)];
        let rows = table(random);
        let all = format!("FROM read_{format}('data/*/*')");
        let each = format!("partitions: {{glob: 'data/*/*'}}\nsql: FROM read_{format}('{{{{ .partition.uri }}}}')");
        let project = Project::of_tables(&[("whole", &all)]);
        project.view("shown", &all);
        project.write("models/derived.yaml", &each);
        project.write("models/growing.yaml", format!("incremental: true\n{each}"));

        let mut files = Vec::from_iter(rows.chunks(random.usize(2..5)).chain([&[][..]]).enumerate());
        let month = |number: usize| if number == 1 { "01" } else { "12" };
        let mut expected = Vec::new();
        random.shuffle(&mut files);
        for (number, rows) in files {
            let path = format!("data/month={}/{number}.{format}", month(number));
            let text = if format == "csv" { csv(rows, date_order, random) } else { json(rows, random) };
            let is_packed = format != "parquet" && random.usize(..5) == 0;
            // A first try, with text among numbers and a column that no other file has, leaves no trace.
            if !is_packed && random.usize(..4) == 0 {
                match format {
                    "csv" => project.write(&path, "stray,id,amount\n1,n/a,1\n"),
                    "json" => project.write(&path, r#"{"stray": 1, "id": "n/a"}"#),
                    _ => project.parquet(&path, "SELECT 1 AS stray, 'n/a' AS id"),
                }
                project.cli("run");
            }
            if format == "parquet" {
                project.parquet(&path, &parquet(rows, random));
            } else if is_packed {
                let mut packed = GzEncoder::new(Vec::new(), Default::default());
                packed.write_all(text.as_bytes()).unwrap();
                project.write(&format!("{path}.gz"), packed.finish().unwrap());
            } else {
                project.write(&path, text);
            }
            project.write(&format!("data/month=12/{}", ["_SUCCESS", ".0.crc"][number % 2]), "junk");
            let text_of = |row: &Row| row.clone().map(|value| value.unwrap_or("NULL".to_owned())).join(",");
            expected.extend(rows.iter().map(|row| format!("{},{}", text_of(row), month(number))));
            // It may fail, while no date has shown its order.
            if random.bool() {
                project.cli("run");
            }
        }
        let output = project.cli("run");
        assert_eq!(output.status, 0, "seed {seed}: {}", output.stderr);
        expected.sort();
        for model in ["whole", "shown", "derived", "growing"] {
            let types = format!(
                "SELECT column_name, column_type FROM (DESCRIBE {model}) WHERE column_name <> '__rill_partition'"
            );
            assert_eq!(project.rows(&types), TYPES, "seed {seed}: {model}");
            let rows = project.rows(&format!("SELECT {}, month FROM {model}", NAMES.join(", ")));
            assert_eq!(rows, expected.join(" "), "seed {seed}: {model}");
        }
        project.assert_same_as_from_scratch();
    }
}
