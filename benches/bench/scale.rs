//! Workloads that grow in one direction each.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use duckdb::{AccessMode, Connection};

use crate::growth::{self, Costs};
use crate::support::{Project, Repository, open};
use crate::{bare_duckdb, checksum, median, ratio, timed};

fn orders(rows: usize, version: usize) -> String {
    let row =
        |id: usize| format!("{id},2027-01-{:02},{},{}\n", id % 28 + 1, id % 17, if id == 0 { version } else { id });
    String::from("id,day,shop,amount\n") + &String::from_iter((0..rows).map(row))
}

/// Groups of five: a table from the group's parent, a view, a join, a total with a test, and a leaf.
pub fn models(count: usize) -> Costs {
    let mut project = Project::new(&[("data/orders.csv", &orders(300, 0))]);
    let leaf = |project: &Project, group: usize, version: usize| {
        let sql =
            format!("SELECT day, total + {version} AS total, rank() OVER (ORDER BY day) AS place FROM totals_{group}");
        project.table(&format!("leaf_{group}"), &sql);
    };
    for group in 0..count / 5 {
        let parent = if group == 0 { "'data/orders.csv'".to_owned() } else { format!("joined_{}", group / 3) };
        project.table(
            &format!("base_{group}"),
            &format!("SELECT id, day, shop, amount + {group} AS amount FROM {parent}"),
        );
        project.view(&format!("large_{group}"), &format!("SELECT * FROM base_{group} WHERE amount > 5"));
        let joined = format!(
            "WITH large AS (FROM large_{group}) SELECT base.* FROM base_{group} AS base LEFT JOIN large USING (id)"
        );
        project.table(&format!("joined_{group}"), &joined);
        let totals = format!("SELECT day, sum(amount) AS total FROM joined_{group} GROUP BY day");
        let model = format!("materialize: true\ntests: [{{name: positive, assert: total > 0}}]\nsql: {totals}");
        project.write(&format!("models/totals_{group}.yaml"), model);
        leaf(&project, group, 0);
    }
    let mut costs = Costs::of(&mut project);
    costs.command("`compile`", &project, "compile");
    costs.command("`plan`, cold", &project, "plan");
    costs.once("`run`, cold", &project, "run");
    costs.command("`run`, no change", &project, "run");
    costs.after("`run`, one model edited", &project, "run", |round| leaf(&project, 0, round + 1));
    costs.after("`plan`, one model edited", &project, "plan", |_| leaf(&project, 0, 9));
    costs.command("`refresh` of one model", &project, "refresh --model leaf_0");
    costs.command("`status`", &project, "status");
    costs.command("`history`", &project, "history");
    costs.command("`query`", &project, "query TABLE/**/leaf_0");
    costs.command("`prune`", &project, "prune");
    costs.once("`verify`", &project, "verify");

    let daemon = growth::daemon(&mut project, "watch");
    let saved = costs.reaction("A save, under the daemon", &daemon, |round| leaf(&project, 0, round + 10));
    for path in ["/api/status", "/api/graph", "/api/nodes/joined_0", "/api/nodes/leaf_0/rows", "/api/runs", "/metrics"]
    {
        costs.request(&daemon, path, None);
    }
    costs.request(&daemon, "/api/plan", Some("{}"));
    drop(daemon);
    let opening = median(7, |_| {
        let replace = "CREATE OR REPLACE TABLE leaf_0 AS FROM leaf_0";
        timed(|| open(&project.database(), AccessMode::ReadWrite).execute_batch(replace).unwrap())
    });
    costs.add("Bare DuckDB opens the file, replaces a table and closes it", opening, None);
    println!("With {count} models, a save takes {:.2} times bare DuckDB's one table.\n", ratio(saved, opening));
    costs
}

pub fn chain(depth: usize) -> Costs {
    let mut project = Project::new(&[("data/orders.csv", &orders(1000, 0))]);
    let link = |project: &Project, index: usize, version: usize| {
        let parent = if index == 0 { "'data/orders.csv'".to_owned() } else { format!("step_{}", index - 1) };
        let sql = format!("SELECT id, day, amount + {version} AS amount FROM {parent}");
        if index % 4 == 2 {
            project.view(&format!("step_{index}"), &sql)
        } else {
            project.table(&format!("step_{index}"), &sql)
        }
    };
    (0..depth).for_each(|index| link(&project, index, 1));
    let mut costs = Costs::of(&mut project);
    costs.once("Cold build", &project, "run");
    costs.command("No change", &project, "run");
    costs.after("Edit the last", &project, "run", |round| link(&project, depth - 1, round + 2));
    project.write("data/orders.csv", orders(1000, 7));
    costs.once("One row changes, and flows through all", &project, "run");
    link(&project, 0, 2);
    costs.command("`plan` of an edit to the first", &project, "plan");
    costs.once("`run` of that edit", &project, "run");
    costs.once("`verify`", &project, "verify");
    let daemon = growth::daemon(&mut project, "watch");
    costs.request(&daemon, "/api/graph", None);
    costs
}

pub fn files(count: usize) -> Costs {
    let query = "SELECT id, day, upper(city) AS city, amount * 2 AS amount FROM read_parquet('{}') WHERE amount >= 0";
    let model = format!("partitions: {{glob: 'data/*.parquet'}}\nsql: {}", query.replace("{}", "{{ .partition.uri }}"));
    let mut project = Project::new(&[("models/sales.yaml", &model), ("data/.keep", "")]);
    project.table("daily", "SELECT day, sum(amount) AS amount FROM sales GROUP BY day");
    let writer = Connection::open_in_memory().unwrap();
    let write = |project: &Project, index: usize, version: usize| {
        let rows = format!(
            "SELECT {index} * 100 + range AS id, DATE '2020-01-01' + {index} // 24 AS day, 'city ' || range % 9 AS city,
             range + {version} AS amount FROM range(100)"
        );
        let path = project.path(&format!("data/{index:05}.parquet"));
        writer.execute_batch(&format!("COPY ({rows}) TO '{}'", path.display())).unwrap();
    };
    (0..count).for_each(|index| write(&project, index, 0));
    let bare_file = project.scratch.path().join("bare.duckdb");
    let all = project.path("data/*.parquet");
    let bare =
        || bare_duckdb(&bare_file, &[format!("CREATE TABLE sales AS {}", query.replace("{}", all.to_str().unwrap()))]);

    let mut costs = Costs::of(&mut project);
    let bare_time = median(3, |_| bare());
    costs.add("Bare DuckDB, one `read_parquet`", bare_time, None);
    let cold =
        costs.after("Cold build", &project, "run", |_| drop(std::fs::remove_dir_all(project.path(".downriver"))));
    println!("With {count} files, a cold build takes {:.2} times bare DuckDB.\n", ratio(cold, bare_time));
    costs.command("No change", &project, "run");
    costs.after("One file changed", &project, "run", |round| write(&project, count / 2, round + 1));
    costs.command("`plan`", &project, "plan");
    costs.command("`partitions`", &project, "partitions sales");
    costs.once("`verify`", &project, "verify");
    let daemon = growth::daemon(&mut project, "watch");
    costs.reaction("One file changed, under the daemon", &daemon, |round| write(&project, 7, round + 1));
    costs.request(&daemon, "/api/nodes/sales/partitions", None);
    drop(daemon);
    bare();
    let rows = "SELECT id, day, city, amount FROM sales";
    assert_eq!(checksum(&project.database(), rows), checksum(&bare_file, rows));
    costs
}

pub fn columns(count: usize) -> Costs {
    let list = |each: &dyn Fn(usize) -> String| (0..count).map(each).collect::<Vec<_>>().join(", ");
    let mut project = Project::new(&[]);
    let write_data = |project: &Project, version: usize| {
        let values = list(&|index| format!("range % {} + if(range = 5, {version}, 0) AS c{index}", index + 2));
        project.parquet(
            "data/wide.parquet",
            &format!("SELECT range AS id, range // 100 AS shop, {values} FROM range(10000)"),
        );
    };
    let write_model = |project: &Project, version: usize| {
        let values =
            list(&|index| format!("coalesce(c{index}, 0) * {} AS c{index}", if index == 1 { version } else { 2 }));
        project.table("cleaned", &format!("WITH rows AS (FROM raw) SELECT id, shop, {values} FROM rows"));
    };
    write_data(&project, 0);
    write_model(&project, 1);
    project.table("raw", "FROM 'data/wide.parquet'");
    project.view("joined", "SELECT cleaned.*, raw.c0 AS original FROM cleaned JOIN raw USING (id)");
    project.table(
        "totals",
        &format!("SELECT shop, {} FROM joined GROUP BY shop", list(&|index| format!("sum(c{index}) AS c{index}"))),
    );
    project.table("narrow", "SELECT id, c0 FROM joined");
    let mut costs = Costs::of(&mut project);
    costs.once("Cold build", &project, "run");
    costs.command("No change", &project, "run");
    costs.after("Edit one column", &project, "run", |round| write_model(&project, round + 2));
    costs.after("One row changes", &project, "run", |round| write_data(&project, round + 1));
    costs.once("`verify`", &project, "verify");
    costs.after("`plan` of an edit", &project, "plan", |_| write_model(&project, 9));
    costs
}

pub fn history(runs: usize) -> Costs {
    let mut project = Project::new(&[("downriver.yaml", "history: 1000000")]);
    project.table("ticks", "SELECT now() AS time");
    project.table("latest", "SELECT max(time) AS time FROM ticks");
    let mut costs = Costs::of(&mut project);
    let daemon = growth::daemon(&mut project, "watch");
    let time =
        timed(|| (0..runs).for_each(|_| growth::request(&daemon, "/api/runs", Some(r#"{"actions": ["ticks"]}"#))));
    costs.add("All the runs", time, Some(daemon.mebibytes("VmHWM")));
    costs.request(&daemon, "/api/runs", None);
    drop(daemon);
    costs.command("No change", &project, "run");
    costs.command("One more run", &project, "refresh --model ticks");
    costs.command("`history`", &project, "history");
    costs.command("`history` of all", &project, "history -n 1000000");
    costs
}

/// The repository's address at a `git daemon` on loopback, so that its commits have to be fetched.
fn serve(repository: &Repository) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = repository.work.scratch.path().to_owned();
    let url = format!("git://{}/origin.git", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten().map(OwnedFd::from) {
            let mut server = Command::new("git");
            server.args(["daemon", "--inetd", "--export-all", "--base-path=."]).current_dir(&folder);
            server.stdin(stream.try_clone().unwrap()).stdout(stream).status().unwrap();
        }
    });
    url
}

pub fn commits(count: usize) -> Costs {
    let repository = Repository::new(Project::new(&[]));
    let mut import = Command::new("git");
    let mut import =
        import.args(["fast-import", "--quiet"]).current_dir(&repository.bare).stdin(Stdio::piped()).spawn().unwrap();
    for number in 0..count {
        let sql = format!("-- @materialize: true\nSELECT {number} AS n\n");
        let time = 1_700_000_000 + number;
        let header =
            format!("commit refs/heads/main\ncommitter Test Author <author@example.com> {time} +0000\ndata 4\nEdit");
        let file = format!("M 100644 inline models/m{}.sql\ndata {}\n{sql}", number % 20, sql.len());
        writeln!(import.stdin.as_mut().unwrap(), "{header}\n{file}").unwrap();
    }
    assert!(import.wait().unwrap().success());
    repository.git("pull -q origin main");

    let mut host = Project::new(&[]);
    let mut costs = Costs::of(&mut host);
    let run = format!("run --git {}", serve(&repository));
    costs.once("First `run --git`", &host, &run);
    costs.command("No new commit", &host, &run);
    costs.after("One new commit", &host, &run, |round| {
        repository.work.table("m0", &format!("SELECT -{round} AS n"));
        repository.push("Edit");
    });
    let plan = format!("plan --project {} --from HEAD~{} --to HEAD", repository.work.root.display(), count - 1);
    costs.command("`plan` from the first commit to the last", &host, &plan);
    costs
}
