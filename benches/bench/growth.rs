//! Measures one workload at several sizes, and prints how its costs grow.

use std::path::PathBuf;
use std::time::Duration;

use crate::support::{Daemon, Project, http};
use crate::{median, ratio, seconds, timed};

const ROUNDS: usize = 3;
pub const TOKEN: &str = "a-token-for-the-benchmark";

struct Cost {
    step: String,
    time: Duration,
    peak_mebibytes: Option<f64>,
}

pub struct Costs {
    steps: Vec<Cost>,
    /// Where `time` writes the peak memory of the last command.
    peak_file: PathBuf,
}

impl Costs {
    pub fn of(project: &mut Project) -> Self {
        let peak_file = project.scratch.path().join("peak");
        project.launcher = ["/usr/bin/time", "-f", "%M", "-o", peak_file.to_str().unwrap()].map(String::from).into();
        project.variables.push(("DOWNRIVER_TOKEN".into(), TOKEN.into()));
        Self { steps: Vec::new(), peak_file }
    }

    pub fn add(&mut self, step: &str, time: Duration, peak_mebibytes: Option<f64>) {
        self.steps.push(Cost { step: step.to_owned(), time, peak_mebibytes });
    }

    fn measure(
        &mut self,
        step: &str,
        project: &Project,
        line: &str,
        rounds: usize,
        change: impl Fn(usize),
    ) -> Duration {
        let time = median(rounds, |round| {
            change(round);
            timed(|| drop(project.cli(line).exits(0)))
        });
        let kibibytes: f64 = std::fs::read_to_string(&self.peak_file).unwrap().trim().parse().unwrap();
        self.add(step, time, Some(kibibytes / 1024.0));
        time
    }

    pub fn once(&mut self, step: &str, project: &Project, line: &str) -> Duration {
        self.measure(step, project, line, 1, drop)
    }

    pub fn command(&mut self, step: &str, project: &Project, line: &str) {
        self.measure(step, project, line, ROUNDS, drop);
    }

    /// Times a command that follows a change, which is given the number of the round.
    pub fn after(&mut self, step: &str, project: &Project, line: &str, change: impl Fn(usize)) -> Duration {
        self.measure(step, project, line, ROUNDS, change)
    }

    /// Times a daemon from a change to its report.
    pub fn reaction(&mut self, step: &str, daemon: &Daemon, change: impl Fn(usize)) -> Duration {
        let time = median(7, |round| {
            std::thread::sleep(Duration::from_millis(300));
            change(round);
            timed(|| assert_eq!(daemon.next_work().0["ok"], true))
        });
        self.add(step, time, Some(daemon.mebibytes("VmHWM")));
        time
    }

    pub fn request(&mut self, daemon: &Daemon, path: &str, body: Option<&str>) {
        let time = median(ROUNDS, |_| timed(|| request(daemon, path, body)));
        self.add(&format!("`{} {path}`", if body.is_some() { "POST" } else { "GET" }), time, None);
    }
}

pub fn request(daemon: &Daemon, path: &str, body: Option<&str>) {
    let (status, text) = http(&(daemon.url() + path), &[("Authorization", &format!("Bearer {TOKEN}"))], body);
    assert_eq!(status, 200, "{path}: {text}");
}

/// Started directly, so that its memory and its end are its own.
pub fn daemon(project: &mut Project, line: &str) -> Daemon {
    let launcher = std::mem::take(&mut project.launcher);
    let daemon = project.daemon(&format!("{line} --listen 0"));
    project.launcher = launcher;
    daemon.next();
    daemon
}

/// The last size is ten times the one before it.
pub fn compare(unit: &str, sizes: &[usize], measure: fn(usize) -> Costs) {
    let all: Vec<Costs> = sizes.iter().map(|size| measure(*size)).collect();
    let heads: String = sizes.iter().map(|size| format!(" {size} {unit} |")).collect();
    println!("| Step |{heads} Time grows | Peak memory | Memory grows |\n|{}", "-|".repeat(sizes.len() + 4));
    let [.., smaller, larger] = all.as_slice() else { panic!("give two sizes") };
    for (index, (smaller, larger)) in smaller.steps.iter().zip(&larger.steps).enumerate() {
        let times: String = all.iter().map(|costs| format!(" {} |", seconds(costs.steps[index].time))).collect();
        let peaks = smaller.peak_mebibytes.zip(larger.peak_mebibytes);
        let memory = peaks.map_or("|".to_owned(), |(from, to)| format!("{to:.0} MiB | {:.1}", to / from));
        println!("| {} |{times} {:.1} | {memory} |", larger.step, ratio(larger.time, smaller.time));
    }
}
