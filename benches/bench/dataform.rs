//! The wide workload as a Dataform project: compiling it, and an edit under `dev`.

use crate::support::{Project, official_compile};
use crate::wide::{self, Edits, LEAF, MODELS};
use crate::{median, ratio, seconds, timed};

fn write(project: &Project, index: usize, edits: Edits) {
    let sql = wide::sql(index, edits, &|other| format!("${{ref(\"{}\")}}", wide::name(other)));
    project.action(&wide::name(index), &format!("config {{ type: \"table\" }}\n{sql}\n"));
}

pub fn run() {
    let project = Project::of_actions(&[]).in_dev();
    (0..MODELS).for_each(|index| write(&project, index, Edits::default()));
    let time_compile = |mut command: std::process::Command, rounds: usize| {
        median(rounds, |_| {
            let mut printed = Vec::new();
            let time = timed(|| printed = command.output().unwrap().stdout);
            let graph: serde_json::Value = serde_json::from_slice(&printed).unwrap();
            assert_eq!(graph["tables"].as_array().map(Vec::len), Some(MODELS));
            time
        })
    };
    let own = time_compile(project.command(&["compile", "--json"]), 9);
    println!("| `compile --json` | Time | Times downriver |\n|-|-|-|\n| downriver | {} | 1 |", seconds(own));
    for (version, package) in [("3.0.2", "fast-core"), ("3.0.62", "@dataform/core")] {
        let theirs = time_compile(official_compile(&project, package), 3);
        println!("| Dataform, core {version} | {} | {:.1} |", seconds(theirs), ratio(theirs, own));
    }

    let daemon = project.daemon("dev");
    daemon.next();
    let save = |edits: &dyn Fn(usize) -> Edits, index: usize, built: usize| {
        median(21, |round| {
            timed(|| {
                write(&project, index, edits(round + 1));
                assert_eq!(daemon.next().nodes().len(), built);
            })
        })
    };
    let comment = save(&|comment| Edits { comment, ..Edits::default() }, 0, 0);
    println!("\nFrom saving a comment under `dev` to its report: {}.", seconds(comment));
    let leaf = save(&|leaf| Edits { leaf, ..Edits::default() }, LEAF, 1);
    println!("From saving a leaf to its table being readable: {}.", seconds(leaf));
}
