//! A daemon that follows a branch of the wide workload: its latency, and what it costs to leave on.

use std::time::Duration;

use crate::support::{Daemon, Project, Repository, http};
use crate::wide::{self, Edits, LEAF};
use crate::{median, seconds, timed};

const COMMITS: usize = 1000;
const IDLE: Duration = Duration::from_secs(60);

/// Of all its threads, in user and kernel mode. Linux counts it in hundredths of a second.
fn processor_seconds(daemon: &Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.child.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

pub fn run() {
    let repository = Repository::new(wide::project());
    repository.push("Add the models");
    let mut host = Project::new(&[]);
    host.variables.push(("DOWNRIVER_WEBHOOK_SECRET".into(), "bench-secret".into()));
    let daemon = host.daemon(&format!("watch --git {} --listen 0", repository.bare.display()));
    let webhook = format!("{}/webhook", daemon.url());
    daemon.next_work();

    let mut memory = Vec::new();
    let latency = median(COMMITS, |round| {
        wide::write(&repository.work, LEAF, Edits { leaf: round + 1, ..Edits::default() });
        let commit = repository.push("Edit the leaf");
        if (round + 1).is_multiple_of(COMMITS / 10) {
            let descriptors = daemon.open_files();
            let file = host.database().metadata().unwrap().len() as f64 / 1024.0 / 1024.0;
            memory.push(format!(
                "| {} | {:.0} MiB | {descriptors} | {file:.0} MiB |",
                round + 1,
                daemon.mebibytes("VmRSS")
            ));
        }
        timed(|| {
            assert_eq!(http(&webhook, &[("X-Gitlab-Token", "bench-secret")], Some("{}")).0, 202);
            assert_eq!(daemon.next_work().did(&format!("{}:full", wide::name(LEAF))).0["revision"], commit);
        })
    });
    println!("From the webhook to a readable leaf: {} (median of {COMMITS}).\n", seconds(latency));
    println!("| Commits | Resident memory | Open files | Warehouse |\n|-|-|-|-|\n{}\n", memory.join("\n"));

    let folder = wide::project();
    let on_a_folder = folder.daemon("watch");
    on_a_folder.next_work();
    std::thread::sleep(Duration::from_secs(5));
    let before = [&daemon, &on_a_folder].map(processor_seconds);
    std::thread::sleep(IDLE);
    for ((daemon, before), source) in [&daemon, &on_a_folder].into_iter().zip(before).zip(["a branch", "a folder"]) {
        println!(
            "Idle on {source}: {:.2}% of a core.",
            100.0 * (processor_seconds(daemon) - before) / IDLE.as_secs_f64()
        );
    }
}
