//! The tables, files and clock that SQL reads. Works on tokens, so it needs no parse to succeed.

mod redirect;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use redirect::{redirect, with_queries};
pub use sources::starts_alias;

use super::functions::{self, Function};
use super::tokens::{self, Kind, SyntaxError, Token};
use super::{Dialect, TableId, clock};

#[derive(Clone, Debug, Default)]
pub struct References {
    pub tables: Vec<TableReference>,
    /// BigQuery's views of its own metadata.
    pub catalogs: Vec<TableReference>,
    pub files: Vec<FileReference>,
    dialect: Dialect,
    /// How many calls of `query` the SQL is quoted within.
    quoting: usize,
    /// The names by which `FROM` clauses know their items, each with where it is given.
    aliases: BTreeMap<String, BTreeSet<usize>>,
    /// The first construct that reads the clock or randomness.
    pub volatile: Option<String>,
    /// The first source of rows that cannot be watched.
    pub unversioned: Option<String>,
    /// The table functions that are not built in, or not known. Some may be macros.
    pub table_functions: BTreeSet<String>,
    /// The same for other functions.
    pub functions: BTreeSet<String>,
    /// Whether it computes the name of a table that it reads.
    pub computes_table_names: bool,
}

#[derive(Clone, Debug)]
pub struct TableReference {
    pub id: TableId,
    /// Those in quotes keep their case.
    pub parts: Vec<String>,
    pub range: Range<usize>,
    /// Whether the name stands in a `FROM` clause with no alias, so columns may be qualified by it.
    names_its_columns: bool,
}

#[derive(Clone, Debug)]
pub struct FileReference {
    /// A path, glob or URL.
    pub pattern: String,
    pub range: Range<usize>,
    /// The place of the call to `glob`, where only the files' names are wanted.
    pub listing: Option<Range<usize>>,
}

/// Functions in whose arguments `FROM` starts no table list.
const FROM_IN_ARGUMENTS: &[&str] = &["extract", "trim", "substring", "substr", "overlay"];
const ENDS_TABLE_LIST: &[&str] = &[
    "select",
    "where",
    "group",
    "having",
    "window",
    "qualify",
    "order",
    "limit",
    "offset",
    "union",
    "except",
    "intersect",
    "set",
    "returning",
    "|>",
    ";",
];
#[derive(Default)]
struct Frame {
    in_table_list: bool,
    ignores_from: bool,
    in_with: bool,
    recursive: bool,
    is_pivot: bool,
    ctes: BTreeSet<String>,
    /// A CTE's name counts only after its body, which ends at this token.
    pending_cte: Option<(String, usize)>,
}

impl References {
    pub fn of(sql: &str, dialect: Dialect) -> Result<Self, SyntaxError> {
        Ok(Self::in_tokens(&tokens::tokenize(sql, dialect)?, dialect).spelled_as_in(sql))
    }

    /// Gives a path that has no quotes, as in `FROM Orders.csv`, its capitals back.
    #[must_use]
    pub fn spelled_as_in(mut self, sql: &str) -> Self {
        for file in &mut self.files {
            if let Some(written) = sql.get(file.range.clone()).filter(|text| text.eq_ignore_ascii_case(&file.pattern)) {
                written.clone_into(&mut file.pattern);
            }
        }
        self
    }

    pub fn in_tokens(tokens: &[Token], dialect: Dialect) -> Self {
        Self::quoted_within(0, tokens, dialect)
    }

    fn quoted_within(quoting: usize, tokens: &[Token], dialect: Dialect) -> Self {
        let mut found = Self { dialect, quoting, ..Self::default() };
        let is_google = dialect == Dialect::GoogleSql;
        let mut frames = vec![Frame::default()];
        let mut expects_table = false;
        let mut in_from = false;
        for (index, token) in tokens.iter().enumerate() {
            let previous = index.checked_sub(1).map(|previous| &tokens[previous]);
            let previous_is = |texts: &[&str]| previous.is_some_and(|previous| previous.is_any(texts));
            let next_is = |texts: &[&str]| tokens.get(index + 1).is_some_and(|next| next.is_any(texts));
            let at_table = std::mem::take(&mut expects_table);
            if token.opens() {
                let ignores_from = previous_is(FROM_IN_ARGUMENTS);
                frames.push(Frame { in_table_list: at_table, ignores_from, ..Frame::default() });
                expects_table = at_table;
                continue;
            }
            if token.closes() && frames.len() > 1 {
                frames.pop();
            }
            let frame = frames.last_mut().expect("the outermost frame stays");
            if let Some((name, _)) = frame.pending_cte.take_if(|(_, end)| *end == index) {
                frame.ctes.insert(name);
                frame.in_with = next_is(&[","]);
            }
            let follows_item = previous.is_some_and(|previous| previous.is_name() || previous.closes());
            if is_google && frame.in_table_list && !at_table && follows_item && token.is_name() && !next_is(&[".", "("])
            {
                let owner = found.tables.last().filter(|table| {
                    tokens[index.saturating_sub(2)..index].iter().any(|earlier| earlier.range.end == table.range.end)
                });
                found.note_alias(&token.value, owner.map_or(usize::MAX, |table| table.range.start));
            }
            if token.is(";") {
                frames = vec![Frame::default()];
            } else if previous_is(&[".", "as"]) && !token.is_any(&["select", "from", "with", "pivot", "unpivot"]) {
                found.note_call(tokens, index);
            } else if previous_is(&["."]) {
                // A column or field that is spelled like a keyword.
            } else if token.is("with") {
                frame.in_table_list &= !at_table;
                frame.recursive = next_is(&["recursive"]);
                frame.in_with = cte_body(tokens, index + 1 + usize::from(frame.recursive)).is_some();
            } else if frame.in_with {
                if let Some(body) = cte_body(tokens, index)
                    && previous_is(&["with", "recursive", ","])
                {
                    let name = token.value.to_ascii_lowercase();
                    frame.ctes.extend(frame.recursive.then(|| name.clone()));
                    frame.pending_cte = Some((name, tokens::closing(tokens, body)));
                }
            } else if token.is("from") {
                let compares = previous_is(&["distinct"]) && index > 1 && tokens[index - 2].is_any(&["is", "not"]);
                if !compares && !frame.ignores_from {
                    frame.in_table_list = true;
                    expects_table = true;
                    in_from = true;
                }
            } else if token.is("join") || (token.is(",") && frame.in_table_list) || (at_table && token.is("lateral")) {
                expects_table = true;
                in_from = true;
            } else if token.is_any(&["pivot", "unpivot", "pivot_wider", "pivot_longer", "summarize", "describe"]) {
                if previous.is_none() || previous_is(&["(", ";", "as"]) || !frame.in_table_list {
                    frame.in_table_list = false;
                    frame.is_pivot = true;
                    expects_table = true;
                    in_from = false;
                }
            } else if token.is("using") {
                if next_is(&["sample"]) {
                    found.volatile.get_or_insert_with(|| "USING SAMPLE".to_owned());
                } else if !frame.is_pivot && !next_is(&["("]) && (!is_google || is_in_merge(&tokens[..index])) {
                    expects_table = true;
                    in_from = true;
                }
            } else if starts_target(tokens, index, dialect) && !frame.is_pivot {
                expects_table = true;
                in_from = token.is("update");
            } else if at_table && token.is_any(&["if", "not", "exists", "only"])
                || at_table && is_google && token.is("function")
            {
                expects_table = true;
            } else if token.is_any(ENDS_TABLE_LIST) || token.is("values") {
                frame.in_table_list &= token.is("values") && !at_table;
            } else if at_table && next_is(&[":"]) || previous_is(&["from", "join", ","]) && token.is(":") {
                // `alias: table`. The table follows the colon.
                frame.in_table_list = true;
            } else if at_table || (frame.in_table_list && previous_is(&[":"])) {
                found.note_source(tokens, index, &frames, in_from);
            } else {
                found.note_call(tokens, index);
            }
        }
        // `FROM e.items` reads an array of the row that is known as `e`.
        let aliases = std::mem::take(&mut found.aliases);
        found.tables.retain(|table| {
            let places = table.parts.first().and_then(|first| aliases.get(&first.to_ascii_lowercase()));
            let starts_with_alias = places.into_iter().flatten().any(|place| *place != table.range.start);
            let is_quoted =
                tokens::starting_at(tokens, table.range.start).is_none_or(|at| tokens[at].kind != Kind::Word);
            !starts_with_alias || table.parts.len() == 1 || table.parts.len() > 2 && is_quoted
        });
        found
    }

    fn note_call(&mut self, tokens: &[Token], index: usize) {
        let token = &tokens[index];
        if token.kind != Kind::Word {
            return;
        }
        let is_call = tokens::is_call(tokens, index);
        let spelled = || if is_call { format!("{}()", token.value) } else { token.value.clone() };
        if clock::reads_clock(tokens, index, self.dialect) {
            self.volatile.get_or_insert_with(spelled);
        } else if token.is("tablesample") {
            self.volatile.get_or_insert_with(|| "TABLESAMPLE".to_owned());
        } else if is_call {
            match functions::classify(&token.value, self.dialect) {
                Function::Random => drop(self.volatile.get_or_insert_with(spelled)),
                _ if token.is("getenv") => drop(self.unversioned.get_or_insert_with(spelled)),
                Function::Unknown if !is_syntax(tokens, index) => drop(self.functions.insert(token.value.clone())),
                _ => {}
            }
        }
    }
}

/// Whether a word before a parenthesis is a keyword, a type or an alias with its columns.
fn is_syntax(tokens: &[Token], index: usize) -> bool {
    const WORDS: &str = "all and any as between by columns cube decimal distinct else except exclude exists filter \
        from group grouping in intersect is join like map materialized not numeric on or over rename rollup select \
        sets some struct then union using values varchar when where having qualify enum";
    let follows_item = index > 0 && (tokens[index - 1].closes() || tokens[index - 1].is_any(&["as", "::"]));
    follows_item || functions::lists(WORDS, &tokens[index].value)
}

/// Whether the word at `index` is followed by the name of a table that a statement acts on.
fn starts_target(tokens: &[Token], index: usize, dialect: Dialect) -> bool {
    if dialect == Dialect::GoogleSql {
        let is_at = |at: Option<usize>, words: &[&str]| {
            at.and_then(|at| tokens.get(at)).is_some_and(|token| token.is_any(words))
        };
        let word = &tokens[index];
        let previous = index.checked_sub(1);
        let is_ddl = || {
            tokens[0].is_any(&["create", "alter", "drop"]) && !tokens[..index].iter().any(|earlier| earlier.is("as"))
        };
        return word.is("table")
            && tokens.get(index + 1).is_some_and(Token::is_name)
            && (index < 5 || is_at(previous, &["(", ",", "on"]))
            || word.is("into") && is_at(previous, &["insert", "merge", "data"])
            || index == 0 && word.is_any(&["insert", "update", "delete", "merge"])
            || index < 5 && word.is_any(&["view", "function", "procedure", "model"]) && is_ddl()
            || word.is_any(&["clone", "copy", "like", "on", "references"])
                && !is_at(Some(index + 1), &["table"])
                && is_ddl();
    }
    let starts_statement = index == 0 || tokens[index - 1].is_any(&[";", ")"]);
    let creates_index = || tokens[..index].iter().rev().take(6).any(|earlier| earlier.is("index"));
    tokens[index].is_any(&["into", "table"])
        || (starts_statement && tokens[index].is_any(&["update", "truncate", "copy"]))
        || (tokens[index].is("on") && creates_index() && tokens.first().is_some_and(|first| first.is("create")))
}

fn is_in_merge(earlier: &[Token]) -> bool {
    earlier.iter().rev().take_while(|token| !token.is(";")).any(|token| token.is("merge"))
}

/// The tokens of `a.b.c` at the start of `tokens`.
pub fn dotted_name(tokens: &[Token]) -> &[Token] {
    let mut length = usize::from(tokens.first().is_some_and(Token::is_name));
    while length > 0 && matches!(&tokens[length..], [dot, part, ..] if dot.is(".") && part.is_name()) {
        length += 2;
    }
    &tokens[..length]
}

/// If a CTE is defined at `name`, the index of its body's opening parenthesis.
pub fn cte_body(tokens: &[Token], name: usize) -> Option<usize> {
    tokens.get(name).filter(|token| token.is_name())?;
    let mut index = name + 1;
    while !tokens.get(index)?.is("as") {
        match &tokens[index] {
            token if token.is("(") => index = tokens::closing(tokens, index) + 1,
            token if token.is_any(&["using", "key"]) => index += 1,
            _ => return None,
        }
    }
    let body = (index + 1..tokens.len()).find(|at| !tokens[*at].is_any(&["not", "materialized"]))?;
    tokens[body].is("(").then_some(body)
}

pub fn is_url(pattern: &str) -> bool {
    pattern.contains("://")
}

/// Whether it is a URL whose files downriver lists and fetches itself.
pub fn is_remote(pattern: &str) -> bool {
    pattern.split_once("://").is_some_and(|(scheme, _)| functions::lists("s3 s3a gs gcs http https", scheme))
}

/// A glob that matches exactly `path`.
pub fn escape_glob(path: &str) -> String {
    path.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(sql: &str, tables: &str, files: &str) {
        let found = References::of(sql, Dialect::DuckDb).unwrap();
        assert_eq!(found.tables.iter().map(|table| table.id.as_str()).collect::<Vec<_>>().join(" "), tables, "{sql}");
        assert_eq!(found.files.iter().map(|file| file.pattern.as_str()).collect::<Vec<_>>().join(" "), files, "{sql}");
    }

    #[test]
    fn finds_tables_wherever_they_stand() {
        check(
            "select * from A, main.b x join s.c on x.i = c.i, (d join e using (i)) where i in (from f)",
            "a b s.c d e f",
            "",
        );
        check("from a asof join b using (t) select [x for x in l if x > 1], y", "a b", "");
        check("pivot a on year using sum(x) group by k, j", "a", "");
        check("with p as (unpivot a on x, y into name n value v) from p", "a", "");
        check("select * from query_table('a'), query('from b'), t: c", "a b c", "");
        check("select * from (values (1), (2)) v(x), a", "a", "");
        check("delete from a using b where x; update c set x = 1, y = 2; insert into d (x) table e", "a b c d e", "");
    }

    #[test]
    fn passes_over_what_only_looks_like_a_table() {
        check("select extract(year from d), trim(both 'x' from s), a is distinct from b, t.from from t", "t", "");
        check("select 'from a' -- from b\nfrom c order by x, y", "c", "");
        check("select * from a, unnest(a.l) with ordinality u(x, n), b", "a b", "");
    }

    #[test]
    fn a_cte_hides_a_table_only_within_its_scope() {
        check("with a as (select * from a), b(x) as materialized (from a) from b", "a", "");
        check("with recursive a as (select 1 union all from a) from a", "", "");
        check("select * from (with a as (select 1) from a), a", "a", "");
    }

    #[test]
    fn finds_files() {
        check(
            "from 'x.parquet', read_csv(['a''s.csv', 'b/*.csv'], header = true), \"c.csv\"",
            "",
            "x.parquet a's.csv b/*.csv c.csv",
        );
        check(
            "from read_csv(\"a.csv\"), read_csv('b/' || 'c.csv'), query_table('d.csv'), 'file:///e.csv'",
            "",
            "a.csv b/c.csv d.csv /e.csv",
        );
        assert_eq!(
            References::of("from read_csv('a' || upper('b'))", Dialect::DuckDb).unwrap().unversioned.as_deref(),
            Some("read_csv()")
        );
    }
}
