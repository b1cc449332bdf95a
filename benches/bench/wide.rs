//! The wide workload: 500 small tables, all downstream of one root. One of them reads its `note`.

use std::time::Duration;

use crate::peers::Peer;
use crate::support::Project;
use crate::{bare_duckdb, checksum, median, ratio, seconds, timed};

pub const MODELS: usize = 500;
pub const LEAF: usize = MODELS - 1;

/// What differs between the steps of the workload.
#[derive(Clone, Copy, Default)]
pub struct Edits {
    pub leaf: usize,
    pub comment: usize,
    pub added_columns: usize,
    pub note: usize,
}

/// A model's SQL. `reference` spells the name of another.
pub fn sql(index: usize, edits: Edits, reference: &dyn Fn(usize) -> String) -> String {
    let parent = reference(index.saturating_sub(1) / 4);
    let added: String =
        (0..edits.added_columns).map(|column| format!(", range % {} AS extra_{column}", column + 2)).collect();
    match index {
        0 => format!(
            "-- version {}\nSELECT range AS id, range % 50 AS bucket, range * 7 % 1000 AS amount, 'note {} ' || range AS note{added} FROM range(2000)",
            edits.comment, edits.note
        ),
        LEAF => format!("SELECT id, bucket, amount + {} AS amount FROM {parent}", edits.leaf),
        _ if index == LEAF - 1 => format!("SELECT id, upper(note) AS shout FROM {}", reference(0)),
        _ if index.is_multiple_of(3) => {
            format!("SELECT id, bucket, (amount + {index}) % 1000 AS amount FROM {parent} WHERE amount >= 0")
        }
        _ if index % 3 == 1 => format!(
            "SELECT a.id, a.bucket, (a.amount + b.amount) % 1000 AS amount FROM {parent} AS a JOIN {} AS b ON a.id = b.id",
            reference(index / 7)
        ),
        _ => format!(
            "SELECT id, bucket, CAST(sum(amount) OVER (PARTITION BY bucket ORDER BY id) % 1000 AS BIGINT) AS amount FROM {parent}"
        ),
    }
}

pub fn name(index: usize) -> String {
    format!("m{index:03}")
}

pub fn project() -> Project {
    let project = Project::new(&[]);
    (0..MODELS).for_each(|index| write(&project, index, Edits::default()));
    project
}

pub fn write(project: &Project, index: usize, edits: Edits) {
    project.table(&name(index), &sql(index, edits, &name));
}

fn bare(project: &Project, edits: Edits) -> Duration {
    let statements: Vec<String> =
        (0..MODELS).map(|index| format!("CREATE TABLE {} AS {}", name(index), sql(index, edits, &name))).collect();
    bare_duckdb(&project.scratch.path().join("bare.duckdb"), &statements)
}

fn all_rows(schema: &str) -> String {
    let each = (0..MODELS)
        .map(|index| format!("SELECT {index}, sum(hash(row::VARCHAR)) FROM {schema}.{} AS row", name(index)));
    each.collect::<Vec<_>>().join(" UNION ALL ")
}

pub fn run(with_peers: bool) {
    let project = project();
    let peers = if with_peers { vec![Peer::dbt(), Peer::sqlmesh()] } else { Vec::new() };
    let time_run = |expected: usize| {
        let mut built = 0;
        let time = timed(|| built = project.run().nodes().len());
        assert_eq!(built, expected, "models built");
        time
    };
    println!(
        "| Step | downriver | Built | dbt | SQLMesh | Times faster than dbt | Than the faster peer |\n|-|-|-|-|-|-|-|"
    );
    let row = |step: &str, own: Duration, built: usize, theirs: &[Duration]| {
        let cell = |index: usize| theirs.get(index).copied().map(seconds).unwrap_or_default();
        let faster =
            |theirs: Option<&Duration>| theirs.map(|theirs| format!("{:.0}", ratio(*theirs, own))).unwrap_or_default();
        println!(
            "| {step} | {} | {built} | {} | {} | {} | {} |",
            seconds(own),
            cell(0),
            cell(1),
            faster(theirs.first()),
            faster(theirs.iter().min())
        );
    };
    let peers_take = |edits: Edits| peers.iter().map(|peer| peer.apply(edits)).collect::<Vec<_>>();

    let mut edits = Edits::default();
    let mut bare_times = Vec::new();
    let cold = median(5, |_| {
        bare_times.push(bare(&project, edits));
        let _ = std::fs::remove_dir_all(project.path(".downriver"));
        time_run(MODELS)
    });
    row("Cold build", cold, MODELS, &peers_take(edits));
    row("No change", median(9, |_| time_run(0)), 0, &peers_take(edits));
    type Edit = fn(&mut Edits);
    let steps: [(&str, usize, usize, Edit); 4] = [
        ("Edit a leaf", LEAF, 1, |edits| edits.leaf += 1),
        ("Comment on the root", 0, 0, |edits| edits.comment += 1),
        ("Add a column to the root", 0, 1, |edits| edits.added_columns += 1),
        ("Change the root's `note`", 0, 2, |edits| edits.note += 1),
    ];
    for (step, index, built, edit) in steps {
        let own = median(5, |_| {
            edit(&mut edits);
            write(&project, index, edits);
            time_run(built)
        });
        let theirs = peers_take(edits);
        row(step, own, built, &theirs);
        if index == LEAF {
            row("Save a leaf under `dev`", save_under_dev(), 1, &theirs);
        }
    }
    let bare_time = median(5, |round| bare_times[round]);
    println!("\nA cold build takes {:.2} times bare DuckDB ({}).", ratio(cold, bare_time), seconds(bare_time));

    bare(&project, edits);
    let expected = checksum(&project.scratch.path().join("bare.duckdb"), &all_rows("main"));
    assert_eq!(checksum(&project.database(), &all_rows("main")), expected, "downriver's rows");
    for peer in &peers {
        assert_eq!(checksum(&peer.database(), &all_rows("wide")), expected, "{}'s rows", peer.name);
    }
    println!("All give the same rows.");
}

/// From the save to the report, which is printed once the file is closed.
fn save_under_dev() -> Duration {
    let project = project().in_dev();
    let daemon = project.daemon("dev");
    daemon.next_work();
    median(15, |round| {
        std::thread::sleep(Duration::from_millis(400));
        let time = timed(|| {
            write(&project, LEAF, Edits { leaf: 1000 * (round + 1), ..Edits::default() });
            daemon.next_work().did(&format!("{}:full", name(LEAF)));
        });
        assert_eq!(project.rows(&format!("SELECT min(amount) // 1000 FROM {}", name(LEAF))), (round + 1).to_string());
        time
    })
}
