//! Input that is very deep or very long either works, or is refused with its place and the limit.

use crate::support::Project;

fn nested(open: &str, inside: &str, close: &str, depth: usize) -> String {
    format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
}

fn chain(term: &str, operator: &str, length: usize) -> String {
    vec![term; length].join(operator)
}

/// `each` is given the number of a piece, and that of the one before.
fn numbered(count: usize, each: impl Fn(usize, usize) -> String) -> String {
    (1..=count).map(|number| each(number, number - 1)).collect()
}

/// Each case is a path, its text, and the line and words of its error. Another node must compile.
#[track_caller]
fn refuses(project: &Project, cases: &[(&str, String, usize, &str)]) {
    cases.iter().for_each(|(path, text, ..)| project.write(path, text));
    let output = project.cli("compile --json").exits(2).json();
    let errors = output["errors"].as_array().unwrap();
    for (path, _, line, words) in cases {
        let error = errors.iter().find(|error| error["file"] == *path).unwrap_or_else(|| panic!("{path} compiles"));
        assert!(error["line"] == *line && error["message"].as_str().unwrap().contains(words), "{error}");
    }
    assert!(output["nodes"].as_array().unwrap().iter().any(|node| node["name"] == "sound"));
}

fn models() -> Project {
    Project::of_tables(&[("sound", "SELECT 1 AS a")])
}

fn translated() -> Project {
    let project = Project::of_actions(&[("sound", "config { type: 'table' }\nSELECT 1 AS a")]);
    project.write("downriver.yaml", "engine: duckdb\n");
    project
}

#[test]
fn deep_sql_and_runaway_templates_are_refused() {
    let defines = numbered(40, |own, last| {
        format!(r#"{{{{define "t{own}"}}}}{{{{template "t{last}"}}}}{{{{template "t{last}"}}}}{{{{end}}}}"#)
    });
    refuses(
        &models(),
        &[
            ("models/brackets.sql", format!("SELECT\n{}", nested("(", "1", ")", 1001)), 2, "more than 1000 deep"),
            ("models/ifs.sql", nested("{{if true}}", "SELECT 1", "{{end}}", 101), 1, "depth exceeded 100"),
            ("models/calls.sql", format!("SELECT {{{{ {} }}}}", nested("(", "1", ")", 101)), 1, "depth exceeded 100"),
            ("models/elses.sql", format!("{{{{if 0}}}}{}", "\n{{else if 0}}".repeat(1001)), 1002, "more than 1000"),
            ("models/branches.sql", "{{if .partition.x}}{{end}}".repeat(201), 1, "more than 200 branches"),
            ("models/itself.sql", r#"{{define "t"}}{{template "t"}}{{end}}{{template "t"}}"#.into(), 1, "200 deep"),
            (
                "models/twice.sql",
                format!(r#"{{{{define "t0"}}}}{{{{end}}}}{defines}{{{{template "t40"}}}}"#),
                1,
                "100000 times",
            ),
            ("models/loops.sql", nested("{{range until 400}}", "", "{{end}}", 2), 1, "100000 passes"),
            ("models/long.sql", format!("{{{{range until 9999}}}}{}{{{{end}}}}", " ".repeat(9999)), 1, "32 MiB"),
            ("models/doubled.sql", "{{$s := 1}}{{range until 99}}{{$s = print $s $s}}{{end}}".into(), 1, "32 MiB"),
        ],
    );
}

#[test]
fn deep_or_repetitive_yaml_is_refused() {
    let laughs = numbered(30, |own, last| format!(", &a{own} [{}]", chain(&format!("*a{last}"), ", ", 9)));
    let copies = format!("x: [&a {}, {}]", "x".repeat(100_000), chain("*a", ", ", 100));
    refuses(
        &models(),
        &[
            ("models/deep.yaml", format!("sql: SELECT 1\nx: {}", nested("[", "", "]", 100_000)), 2, "128 deep"),
            ("models/laughs.yaml", format!("x: [&a0 x{laughs}]"), 1, "8 MiB"),
            ("models/copies.yaml", format!("sql: SELECT 1\n{copies}"), 2, "8 MiB"),
            ("models/dots.sql", format!("SELECT 1\n-- @{}: 1", chain("a", ".", 129)), 2, "128 deep"),
            ("models/keys.yaml", numbered(101, |own, _| format!("other{own}: 1\n")), 101, "more than 100 keys"),
        ],
    );
}

#[test]
fn deep_sqlx_and_googlesql_are_refused() {
    let table = |sql: String| format!("config {{ type: 'table' }}\nSELECT\n{sql}");
    refuses(
        &translated(),
        &[
            ("definitions/braces.sqlx", table(nested("${`", "", "`}", 201)), 3, "200 deep"),
            ("definitions/recursion.js", "\nfunction f() { f(); }\nf();".into(), 2, "stack"),
            ("definitions/long.js", "publish('long').query(' '.repeat(33 << 20));".into(), 1, "32 MiB"),
            ("definitions/brackets.sqlx", table(nested("(", "1", ")", 201)), 3, "200 deep"),
            ("definitions/cases.sqlx", table(nested("CASE WHEN a THEN ", "1", " END", 201)), 3, "200 deep"),
            ("definitions/deepest.sqlx", table(chain("1", " + ", 4990)), 3, "1000 operators"),
            ("definitions/unions.sqlx", table(chain("1", " UNION ALL SELECT ", 5001)), 3, "5000 operators"),
        ],
    );
}

#[test]
fn too_many_actions_stop_the_project() {
    let project = translated();
    project.write("definitions/many.js", "\nfor (let n = 0; ; n++) operate(`n${n}`);");
    project.cli("compile").exits(2).says("definitions/many.js:2: the project has more than 50000 actions");
}

#[test]
fn a_query_too_large_to_analyse_is_built_whole() {
    let ctes = |count, each: fn(usize) -> String| {
        let later = numbered(count, |own, last| format!(", c{own} AS ({})", each(last)));
        format!("WITH c0 AS (SELECT * FROM sound){later} SELECT * FROM c{count}")
    };
    let aliases = numbered(40, |own, last| format!(", a{last} + a{last} AS a{own}"));
    let joins = numbered(100, |own, _| format!(" JOIN sound AS t{own} USING (a)"));
    let project = models();
    for (name, sql) in [
        ("longest", format!("SELECT {} AS b FROM sound", chain("a", " OR ", 4990))),
        ("longer", format!("SELECT {} AS b FROM sound", chain("a", " OR ", 5002))),
        ("ctes", ctes(1001, |last| format!("SELECT * FROM c{last}"))),
        ("doubled", ctes(40, |last| format!("SELECT 1 FROM c{last} AS x, c{last} AS y"))),
        ("aliases", format!("SELECT a AS a0{aliases} FROM sound")),
        ("joins", format!("SELECT a FROM sound{joins}")),
    ] {
        project.table(name, &sql);
    }
    project.cli("plan").exits(0).says("longest");
}

#[test]
fn a_long_cycle_is_named_in_short() {
    let project = models();
    (0..60).for_each(|number| project.view(&format!("m{number}"), &format!("FROM m{}", (number + 1) % 60)));
    project.cli("compile").exits(2).says("m48 -> m49 -> … -> m0");
}
