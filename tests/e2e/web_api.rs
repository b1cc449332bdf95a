//! The page's JSON API, and who may call it.

use serde_json::{Value, json};

use crate::cloud::Site;
use crate::support::{Daemon, Project, http};

struct Api {
    url: String,
    token: String,
    daemon: Daemon,
}

impl Api {
    fn start(project: &Project, line: &str) -> Self {
        let daemon = project.daemon(line);
        let url = daemon.url();
        daemon.next();
        let environment = if line.starts_with("dev") { "dev" } else { "prod" };
        Self { url, token: project.read(&format!(".downriver/{environment}.duckdb.state/token")), daemon }
    }

    fn send(&self, path: &str, headers: &[(&str, &str)], body: Option<&str>) -> (u16, String) {
        let bearer = format!("Bearer {}", self.token);
        http(&format!("{}{path}", self.url), &[&[("authorization", bearer.as_str())], headers].concat(), body)
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let (status, text) =
            self.send(&format!("/api/{path}"), &[], (!body.is_null()).then(|| body.to_string()).as_deref());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(path, Value::Null)
    }
}

fn shop() -> Project {
    Project::of_tables(&[
        ("orders", "SELECT range AS id, range % 3 AS shop FROM range(9)"),
        ("by_shop", "SELECT shop, count(*) AS n FROM orders GROUP BY shop"),
        ("best", "SELECT * FROM by_shop ORDER BY n, shop LIMIT 1"),
        ("apart", "SELECT 1 AS one"),
    ])
}

#[test]
fn everything_but_health_and_metrics_needs_the_token() {
    let project = shop();
    let api = Api::start(&project, "dev");
    assert!(api.url.starts_with("http://127.0.0.1:"));
    let status =
        |path: &str, token: &str, body| http(&format!("{}{path}", api.url), &[("authorization", token)], body).0;
    for path in [
        "/",
        "/?token=",
        "/api/status",
        "/api/graph",
        "/api/runs",
        "/api/nodes/orders",
        "/api/nodes/orders/rows",
        "/api/nodes/orders/partitions",
    ] {
        assert_eq!((status(path, "", None), status(path, "Bearer wrong", None)), (401, 401), "{path}");
    }
    for path in ["/api/runs", "/api/plan", "/api/pause", "/api/resume", &format!("/api/pause?token={}", api.token)] {
        assert_eq!(status(path, "", Some("{}")), 401, "{path}");
    }
    assert_eq!(
        [
            status("/healthz", "", None),
            status("/metrics", "", None),
            status(&format!("/?token={}", api.token), "", None)
        ],
        [200; 3]
    );
    assert!(!api.daemon.log().contains(&api.token));
}

#[test]
fn another_site_is_refused_even_with_the_token() {
    let project = shop();
    let api = Api::start(&project, "watch --listen 0 --allow-host data.example.com");
    for path in ["/api/status", "/metrics"] {
        assert_eq!(api.send(path, &[("host", "evil.example:80")], None).0, 403);
    }
    for origin in ["https://evil.example", "null", "http://127.0.0.1:1"] {
        assert_eq!(api.send("/api/pause", &[("origin", origin)], Some("{}")).0, 403);
    }
    assert_eq!(api.get("status")["paused"], false);
    assert_eq!(
        api.send("/api/pause", &[("host", "data.example.com"), ("origin", "https://data.example.com")], Some("{}")).0,
        200
    );
    assert_eq!(project.json("status")["paused"], true);
}

#[test]
fn a_node_tells_its_keys_its_change_and_no_secret() {
    let project = shop();
    project.write(".env", "api_key=a-very-secret-value");
    let api = Api::start(&project, "watch --listen 0");
    assert_eq!(api.get("nodes/by_shop")["slices"], json!([{"input": "orders", "keys": ["shop"], "obstacle": null}]));
    assert_eq!(api.get("nodes/best")["slices"][0]["obstacle"], "LIMIT");
    assert_eq!(api.get("nodes/orders/rows?limit=2")["rows"], json!([["0", "0"], ["1", "1"]]));
    project.table("apart", "SELECT length('{{ .env.api_key }}') AS one");
    api.daemon.next_work();
    let change = api.get("nodes/apart")["change"].to_string();
    assert!(
        change.contains("-SELECT 1 AS one") && change.contains("+SELECT length(") && !change.contains("very-secret"),
        "{change}"
    );
    for path in ["/api/nodes/nothing", "/api/runs?limit=x"] {
        assert!(matches!(api.send(path, &[], None), (400, text) if text.starts_with("{\"error\":")), "{path}");
    }
}

#[test]
fn a_focus_keeps_one_side_of_a_node() {
    let api = Api::start(&shop(), "watch --listen 0");
    let placed = |query: &str| {
        let graph = api.get(&format!("graph{query}"));
        let nodes = graph["nodes"].as_array().unwrap().iter().filter(|node| !node["place"].is_null());
        Vec::from_iter(nodes.map(|node| format!("{}{}", node["name"].as_str().unwrap(), node["place"][0]))).join(" ")
    };
    assert_eq!(placed(""), "apart0 best2 by_shop1 orders0");
    assert_eq!(placed("?focus=by_shop&direction=upstream"), "by_shop1 orders0");
    assert_eq!(placed("?focus=by_shop&direction=downstream"), "best1 by_shop0");
}

#[test]
fn a_plan_writes_nothing_and_a_run_does_as_refresh_does() {
    let project = shop();
    let api = Api::start(&project, "watch --listen 0");
    let wish = json!({"actions": ["by_shop"], "include_dependents": true});
    assert_eq!(api.call("plan", wish.clone())["nodes"].as_array().unwrap().len(), 2);
    assert_eq!(api.get("runs").as_array().unwrap().len(), 1);
    crate::support::Report(api.call("runs", wish)).did("best:full by_shop:full");
    assert_eq!(api.get("runs")[0]["trigger"], "refresh");
    for bad in [r#"{"full_refresh": true}"#, r#"{"tags": ["none"]}"#, r#"{"action": ["best"]}"#, ""] {
        assert_eq!(api.send("/api/runs", &[], Some(bad)).0, 400, "{bad}");
    }
}

#[test]
fn in_bigquery_a_preview_runs_no_query() {
    let site = Site::in_bigquery();
    site.table("one", "SELECT 7 AS n");
    let api = Api::start(&site, "watch --listen 0");
    let id = api.get("status")["nodes"][0]["id"].as_str().unwrap().to_owned();
    site.proxy().take_calls();
    assert_eq!(api.get(&format!("nodes/{id}/rows"))["rows"], json!([["7"]]));
    assert!(!site.proxy().has_seen(|call| call.job().is_some()));
}

#[test]
fn a_dotenv_value_damages_no_row_name_or_partition() {
    let model =
        "partitions: {glob: marketing/*.csv}\nsql: SELECT team FROM read_csv('{{ .partition.uri }}', header = true)";
    let project = Project::new(&[
        (".env", "team=marketing\n"),
        ("models/marketing.yaml", model),
        ("marketing/a.csv", "team\nmarketing\n"),
    ]);
    let api = Api::start(&project, "watch --listen 0");
    assert_eq!(api.get("status")["nodes"][0]["id"], "marketing");
    for path in ["graph", "nodes/marketing", "nodes/marketing/rows", "nodes/marketing/partitions", "runs"] {
        let answer = api.get(path).to_string();
        assert!(answer.contains("marketing") && !answer.contains("<redacted>"), "{answer}");
    }
}
