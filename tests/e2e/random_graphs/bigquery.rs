//! The random graphs in BigQuery, over a sharded and a plain table. One query of nested CTEs gives
//! the expected rows.

use super::{Engine, Files};
use crate::cloud::Site;
use crate::cloud::api::API;
use crate::support::Project;

/// As for DuckDB. The sharded source's `d` is its shard's date.
const SHAPES: &[&str] = &[
    "SELECT k, j, d, $V AS v, l FROM $A",
    "SELECT * REPLACE ($V AS v) FROM $A WHERE MOD(v, 7) <> $N",
    "SELECT * EXCEPT (v), $V AS v FROM $A",
    "SELECT j AS k, k AS j, d, v, l FROM $A WHERE k IS NULL OR k > $N",
    "SELECT k, MAX(j) AS j, MIN(d) AS d, SUM($V) AS v, [COUNT(*)] AS l FROM $A GROUP BY k",
    "SELECT MIN(k) AS k, j, d, COUNT(*) AS v, [$N] AS l FROM $A GROUP BY j, d",
    "SELECT COUNT(DISTINCT k) AS k, $N AS j, DATE_TRUNC(d, WEEK) AS d, MAX($V) AS v, [1] AS l FROM $A GROUP BY 3",
    "SELECT k, j, d, SUM($V) OVER (PARTITION BY k ORDER BY d) AS v, l FROM $A",
    "SELECT j AS k, k AS j, d, v, l FROM $A QUALIFY DENSE_RANK() OVER (PARTITION BY d ORDER BY $V) <= 9",
    "SELECT a.k, x AS j, d, v, l FROM $A AS a, UNNEST(a.l) AS x",
    "SELECT k, j, d, (SELECT SUM(x) FROM UNNEST(l) AS x WHERE x > $N) AS v, l FROM $A",
    "SELECT k, j, d, s.v, s.l FROM (SELECT k, j, d, STRUCT($V AS v, l AS l) AS s FROM $A)",
    "SELECT k, j, d, v, l FROM $A UNION ALL SELECT j, k, d, $V, l FROM $B",
    "SELECT *, [1] AS l FROM (SELECT k, j, d, v FROM $A EXCEPT DISTINCT SELECT k, j, d, $V FROM $B)",
    "SELECT a.k, b.j, a.d, a.v - b.v AS v, b.l FROM $A AS a JOIN $B AS b ON a.k = b.k AND a.d = b.d",
    "SELECT b.k, a.j, a.d, b.v, a.l FROM $A AS a LEFT JOIN $B AS b ON a.k = b.k AND a.v < b.v AND a.j = b.j",
    "SELECT k, a.j, d, b.v, [2] AS l FROM $A AS a FULL JOIN $B AS b USING (k, d)",
    "SELECT k, j, d, v, l FROM $A AS a WHERE NOT EXISTS (SELECT 1 FROM $B AS b WHERE b.k = a.k AND b.v > 40 + $N)",
    "WITH c AS (SELECT * FROM $A) SELECT c.k, c.j, c.d, t.v, c.l FROM c JOIN (SELECT j, MAX(v) AS v FROM c GROUP BY j) AS t ON t.j = c.k",
    "SELECT k, j, d, v - (SELECT MIN(v) FROM $B) AS v, l FROM $A",
];
const VALUES: &[&str] = &[
    "v",
    "v + 0",
    "v + 1",
    "MOD(v, 10)",
    "COALESCE(j, v)",
    "ARRAY_LENGTH(l)",
    "IF(k = 3, 0, v)",
    "EXTRACT(DAY FROM d)",
];
const SOURCES: [&str; 2] = [
    "SELECT k, j, PARSE_DATE('%Y%m%d', CONCAT('2027011', _TABLE_SUFFIX)) AS d, v, [MOD(v, 4), 1] AS l FROM `p*`",
    "SELECT k, j, d, v, [MOD(v, 3)] AS l FROM one",
];

pub struct BigQuery {
    site: Site,
    written: Files,
}

impl BigQuery {
    fn contents(&self, start: &str) -> Option<Vec<String>> {
        let each = (0..Self::MODELS + 2).map(|index| format!("SELECT {index}, TO_JSON_STRING(t) FROM m{index} AS t"));
        let rows =
            API.query(self.site.dataset(), &format!("{start}{}", Vec::from_iter(each).join(" UNION ALL "))).ok()?;
        let of = |index: usize| {
            let own = rows.iter().filter(|row| row[0].as_str() == Some(&index.to_string()));
            let mut own: Vec<&str> = own.map(|row| row[1].as_str().unwrap()).collect();
            own.sort();
            own.concat()
        };
        (rows.len() < 5000).then(|| (0..Self::MODELS + 2).map(of).collect())
    }
}

impl Engine for BigQuery {
    const SHAPES: &[&str] = SHAPES;
    const VALUES: &[&str] = VALUES;
    const MODELS: usize = 6;
    const STEPS: usize = 7;

    fn new() -> Self {
        let site = Site::in_bigquery();
        SOURCES.iter().zip(0..).for_each(|(sql, index)| site.table(&format!("m{index}"), sql));
        site.write("models/m0.yaml", "bigquery: {partition_by: d}");
        Self { site, written: Files::new() }
    }

    fn project(&self) -> &Project {
        &self.site
    }

    fn write_sources(&mut self, files: &Files) {
        for gone in self.written.keys().filter(|name| !files.contains_key(*name)) {
            self.site.sql(&format!("DROP TABLE {gone}"));
        }
        for (name, rows) in files.iter().filter(|(name, rows)| self.written.get(*name) != Some(rows)) {
            let cells = "SAFE_CAST(c[OFFSET(0)] AS INT64) AS k, SAFE_CAST(c[OFFSET(1)] AS INT64) AS j, \
                CAST(c[OFFSET(2)] AS DATE) AS d, CAST(c[OFFSET(3)] AS INT64) AS v";
            let lines = format!("SELECT SPLIT(line, ',') AS c FROM UNNEST({rows:?}) AS line");
            self.site.sql(&format!("CREATE OR REPLACE TABLE {name} AS SELECT {cells} FROM ({lines})"));
        }
        self.written = files.clone();
    }

    fn expected(&self, models: &[String]) -> Option<Vec<String>> {
        let all = SOURCES.into_iter().chain(models.iter().map(String::as_str));
        let named = all.enumerate().map(|(index, sql)| format!("m{index} AS ({sql})"));
        let sharded = format!("`{}.p*`", self.site.dataset());
        self.contents(&format!("WITH {} ", Vec::from_iter(named).join(", ")).replace("`p*`", &sharded))
    }

    fn actual(&self) -> Vec<String> {
        self.contents("").unwrap()
    }
}
