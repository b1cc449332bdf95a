use super::*;

struct Tables(Vec<(TableName, Vec<Column>, Option<&'static str>)>);

impl Catalog for Tables {
    fn find(&self, id: &TableId) -> Option<Known<'_>> {
        let (name, columns, view) = self.0.iter().find(|(name, ..)| name.id() == *id)?;
        Some(Known { name, columns, view: view.map(Ok) })
    }
}

fn tables() -> Tables {
    let table = |name: &str, columns: &str, view| {
        let columns = columns.split_whitespace().map(|name| Column { name: name.into(), data_type: "INTEGER".into() });
        (TableName::new("main", name), columns.collect(), view)
    };
    Tables(vec![
        table("t", "k a b ts", None),
        table("u", "k c", None),
        table("v", "k total", Some("select k, sum(a) as total from t group by k")),
    ])
}

fn id(name: &str) -> TableId {
    TableId::from_parts(&[name])
}

fn lineage(sql: &str) -> Lineage {
    Lineage::of(sql, Dialect::DuckDb, &tables()).unwrap_or_else(|why| panic!("{sql}: {why:?}"))
}

#[track_caller]
fn uses(sql: &str, expected: &str) {
    assert_eq!(Vec::from_iter(lineage(sql).used(&id("t")).unwrap()).join(" "), expected, "{sql}");
}

/// `expected` lists the output columns that are keys for changes to `table`.
#[track_caller]
fn keys(sql: &str, table: &str, expected: &str) {
    let lineage = lineage(sql);
    let names = lineage.columns.iter().filter_map(|column| column.name.as_deref());
    let found: Vec<&str> = names.filter(|name| lineage.key_expressions(name, &id(table)).is_some()).collect();
    assert_eq!(found.join(" "), expected, "{sql}");
}

#[test]
fn unused_columns_are_pruned() {
    uses("with x as (select * from t) select a from x", "a");
    uses("select a from (select a, b from t where k > 1)", "a k");
    uses("select * exclude (b, ts) from t", "a k");
    uses("select count(*) from t", "");
    uses("select a from (from t where k > 1 union all from t where b is distinct from 2)", "a b k");
    uses("select k from v", "k");
    uses("select k from (select k, a from t union all select k, c from u)", "k");
    uses("select c from t join u using (k)", "k");
}

#[test]
fn columns_that_shape_the_rows_are_used() {
    uses("select k from (select distinct k, a from t)", "a k");
    uses("select k from (select k, a from t union select k, c from u)", "a k");
    uses("select k from (select k, a, sum(b) s from t group by all)", "a k");
    uses("select k from t order by a limit 1", "a k");
    uses("select k from (select k, unnest([a]) x from t)", "a k");
    uses("select k from t qualify rank() over (order by b) = 1", "b k");
    uses("select t from t", "a b k ts");
    uses("select a -> 'x' as j, if(b = 1, 2, 3) i from t", "a b");
    uses("select b.abs() x, t.a[1].f y from t", "a b");
    uses("select c from u where exists (select 1 from t where a = c)", "a");
}

#[test]
fn local_constructs_keep_their_keys() {
    keys("select k, a + 1 as x, 1 as one from t where b > 0", "t", "k x");
    keys("select date_trunc('day', ts) d, sum(a) s from t group by 1", "t", "d");
    keys("select k, a, rank() over w r from t window w as (partition by k order by a)", "t", "k");
    keys("select distinct on (k) k, a from t order by k, b", "t", "k");
    keys("select k, a from t union all select k, c from u", "u", "k a");
    keys("select t.k, a, c from t join u on t.k = u.k", "u", "k c");
    keys("select t.k, a, c from t left join u on t.k is not distinct from u.k and c > 1", "u", "k");
    keys("select k, a, c from t full join u using (k)", "u", "k");
    keys("select coalesce(t.k, u.k) k, a from t full join u on t.k = u.k", "t", "k");
    keys("select t.k, a from t asof join u on t.k = u.k and a >= c", "u", "k");
    keys("select k, a from t where not exists (select 1 from u where u.k = t.k)", "u", "k");
    keys("select k, a from t where k in (select k from u)", "u", "k");
    keys("select k, total from v", "t", "k");
    keys("select k, x from t, unnest([a, b]) l(x)", "t", "k");
    keys(
        "select k, count(*) filter (a > 1) n, last_value(max(a) ignore nulls) over (partition by k) l from t group by k",
        "t",
        "k",
    );
}

#[test]
fn other_constructs_are_named() {
    for (sql, construct) in [
        ("select k from t limit 5", "LIMIT"),
        ("select replace(k, '''', '''''') k from t", "select list"),
        ("select k + 0x10 k from t", "select list"),
        ("select struct_pack(x)::varchar s from (select k x from t)", "select list"),
        ("select max(k) k from t", "a total over all rows"),
        ("select k, sum(a) over () s from t", "no PARTITION BY"),
        ("select k, sum(a) s from t group by rollup (k)", "ROLLUP"),
        ("select k, random() r from t", "random()"),
        ("select k, now() n from t", "now()"),
        ("select k, mine(a) n from t", "mine()"),
        ("select t.k from u left join t on a > c", "LEFT JOIN"),
        ("select k from u where k not in (select k from t)", "subquery"),
        ("select k from t where a > (select avg(a) from t)", "a total over all rows"),
        ("select x.k, y.k k2 from t x join t y on x.a = y.b", "no output column"),
    ] {
        keys(sql, "t", "");
        let obstacle = lineage(sql).obstacle(&id("t"));
        assert!(obstacle.contains(construct), "{sql}: {obstacle}");
    }
}

#[test]
fn an_edit_changes_only_its_columns() {
    let changed = |old: &str, new: &str| lineage(new).changed_since(&lineage(old));
    let only = |name: &str| Changed::Columns([name.to_owned()].into());
    assert_eq!(changed("select k, a from t", "select k, a + 1 as a from t"), only("a"));
    assert_eq!(changed("select k from t", "select k, b from t"), only("b"));
    assert_eq!(changed("select k from t", "select k from t where a > 1"), Changed::Rows);
    assert_eq!(changed("select 1 x, k from t", "select 1 x, max(k) k from t"), Changed::Rows);
    assert_eq!(changed("select x.a from t x, t y", "select y.a from t x, t y"), only("a"));
    let levels =
        |inner: &str, outer: &str| format!("select k, {outer} as n from (select k, {inner} as n from t) where k > 1");
    assert_eq!(changed(&levels("sum(a) over ()", "n"), &levels("a", "sum(n) over ()")), only("n"));
    assert_eq!(changed("select k, '''' q from t", "select k, '''''' q from t"), only("q"));
    assert_eq!(
        changed("with c as (select k from t) select k from c", "with c as (select k, a from t) select k from c"),
        Changed::NOTHING
    );
}

#[test]
fn filters_are_spliced_through_views() {
    let sql = "select v.k, c from v join u x on v.k = x.k";
    let restricted = lineage(sql).restrict(sql, "k", &tables(), &|_, expression| Some(format!("{expression} = 7")));
    assert_eq!(
        restricted,
        "select v.k, c from (select k, sum(a) as total from (SELECT * FROM \"main\".\"t\" WHERE \"k\" = 7) AS \"t\" \
         group by k) AS \"v\" join (SELECT * FROM \"main\".\"u\" WHERE \"k\" = 7) x on v.k = x.k"
    );
}
