//! What a statement in a hook or in `init_sql` does.

use super::google::script;
use super::references::{References, dotted_name};
use super::setting::Setting;
use super::tokens::{self, SyntaxError, Token};
use super::translate::EXECUTES;
use super::{Dialect, TableId, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Reads, or prepares the session: `SELECT`, `SET`, `LOAD`, a secret, a temporary object.
    Prepares,
    /// `BEGIN` or `COMMIT`.
    ControlsTransaction,
    Attaches,
    Detaches,
    CreatesIndex,
    /// `CREATE [OR REPLACE]` of the named object.
    Creates(Vec<String>),
    /// Changes or drops the named object.
    Changes(Vec<String>),
    /// Writes to a file, or does something whose target cannot be told.
    Unknown,
}

const CREATE_MODIFIERS: &[&str] = &[
    "or",
    "replace",
    "unique",
    "persistent",
    "recursive",
    "materialized",
    "external",
    "snapshot",
    "search",
    "vector",
    "aggregate",
];
const NAME_PREFIXES: &[&str] =
    &["if", "not", "exists", "or", "replace", "ignore", "into", "from", "table", "on", "view", "function"];

const DML: &[&str] = &["insert", "update", "delete", "merge", "truncate"];
const SCRIPTING: &str = "declare if elseif else end while for loop repeat until case when exception raise assert \
    return leave break continue iterate";

impl Effect {
    pub fn of_sql(sql: &str, dialect: Dialect) -> Result<Self, SyntaxError> {
        Ok(Self::of(&tokens::tokenize(sql, dialect)?, dialect))
    }

    pub fn of(statement: &[Token], dialect: Dialect) -> Self {
        match dialect {
            Dialect::DuckDb => Self::in_duckdb(statement),
            Dialect::GoogleSql => Self::in_google_sql(statement),
        }
    }

    /// Where it is spelled as in DuckDB, it does what it does there.
    fn in_google_sql(statement: &[Token]) -> Self {
        let Some((first, rest)) = statement.split_first() else { return Self::Prepares };
        let subject = || name_in(rest.splitn(2, |word| word.is("on")).nth(1).unwrap_or_default());
        match first.value.as_str() {
            "begin" if rest.is_empty() => Self::Prepares,
            "begin" | "commit" | "rollback" => Self::ControlsTransaction,
            "load" => Self::Unknown,
            "set" if rest.first().is_some_and(|name| name.value.starts_with("@@dataset")) => Self::Unknown,
            "grant" | "revoke" => Self::Changes(subject()),
            "create" if script::only_describes(statement) => Self::Creates(subject()),
            "drop" if script::only_describes(statement) => Self::Changes(subject()),
            word if super::functions::lists(SCRIPTING, word) || rest.first().is_some_and(|next| next.is(":")) => {
                Self::Prepares
            }
            _ if script::is_temporary(statement) => Self::Prepares,
            _ => match Self::in_duckdb(statement) {
                // Any other table has been given its project and dataset.
                Self::Changes(name) if first.is_any(DML) && name.len() < 3 => Self::Prepares,
                effect => effect,
            },
        }
    }

    fn in_duckdb(statement: &[Token]) -> Self {
        let Some((first, rest)) = statement.split_first() else { return Self::Prepares };
        match first.value.as_str() {
            "select" | "from" | "values" | "(" | "describe" | "show" | "summarize" | "load" | "install" | "force"
            | "reset" | "analyze" => Self::Prepares,
            "set" if rest.iter().take(2).any(|name| name.is_any(&["schema", "search_path"])) => Self::Unknown,
            // What it runs stays in the warehouse, since only GoogleSQL is taken.
            "set" if rest.get(1).is_some_and(|name| name.is(EXECUTES)) => Self::Changes(vec![EXECUTES.to_owned()]),
            "set" => Self::Prepares,
            "pragma" if rest.get(1).is_some_and(|next| next.is("=")) => Self::Prepares,
            "begin" | "start" | "commit" | "end" | "checkpoint" => Self::ControlsTransaction,
            "attach" => Self::Attaches,
            "detach" => Self::Detaches,
            "with" => Self::in_duckdb(after_ctes(rest)),
            _ if first.is_any(DML) => Self::Changes(name_in(rest)),
            "alter" | "drop" => Self::Changes(name_in(rest.get(1..).unwrap_or_default())),
            "comment" => Self::Changes(name_in(rest.get(2..).unwrap_or_default()).into_iter().take(1).collect()),
            "copy" if after_table(rest).is_some_and(|next| next.is("from")) => Self::Changes(name_in(rest)),
            "create" => match skipping(rest, CREATE_MODIFIERS).split_first() {
                Some((kind, _)) if kind.is_any(&["temp", "temporary", "secret"]) => Self::Prepares,
                Some((kind, _)) if kind.is("index") => Self::CreatesIndex,
                Some((_, name)) => Self::Creates(name_in(name)),
                None => Self::Unknown,
            },
            _ => Self::Unknown,
        }
    }

    pub fn target(&self) -> Option<&[String]> {
        match self {
            Self::Creates(name) | Self::Changes(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it can change what a table holds.
    pub fn writes(&self) -> bool {
        matches!(self, Self::Creates(_) | Self::Changes(_) | Self::Unknown)
    }

    /// Whether it can change another table than `own`.
    pub fn writes_other_than(&self, own: &TableId) -> bool {
        self.writes() && self.target().is_none_or(|name| TableId::from_parts(name) != *own)
    }
}

fn skipping<'a>(tokens: &'a [Token], words: &[&str]) -> &'a [Token] {
    &tokens[tokens.iter().take_while(|token| token.is_any(words)).count()..]
}

fn name_in(tokens: &[Token]) -> Vec<String> {
    dotted_name(skipping(tokens, NAME_PREFIXES)).iter().step_by(2).map(|part| part.value.to_ascii_lowercase()).collect()
}

/// The token that follows a table's name, and the list of its columns if it has one.
pub fn after_table(all: &[Token]) -> Option<&Token> {
    let end = dotted_name(all).len();
    let has_columns = all.get(end).is_some_and(Token::opens);
    all.get(if has_columns { tokens::closing(all, end) + 1 } else { end })
}

/// The statement that follows a `WITH` list.
fn after_ctes(tokens: &[Token]) -> &[Token] {
    let mut index = 0;
    while let Some(token) = tokens.get(index) {
        if token.is_any(&["select", "from", "insert", "update", "delete", "merge"]) {
            break;
        }
        index = 1 + if token.opens() { tokens::closing(tokens, index) } else { index };
    }
    tokens.get(index..).unwrap_or_default()
}

/// The name that a `CREATE MACRO`, `CREATE TYPE` or `ATTACH` makes available to queries.
pub fn defined_name(statement: &[Token]) -> Option<String> {
    let (first, rest) = statement.split_first()?;
    if first.is("attach") {
        let alias = rest.windows(2).find(|pair| pair[0].is("as")).map(|pair| pair[1].value.clone());
        let path = rest.iter().find(|token| token.kind == tokens::Kind::Text)?;
        let stem = || crate::snapshot::without_extension(crate::snapshot::file_name(&path.value)).to_owned();
        return Some(alias.unwrap_or_else(stem).to_ascii_lowercase());
    }
    let (_, name) = created(statement).filter(|(kind, _)| !kind.is("secret"))?;
    name_in(name).pop()
}

/// What a `CREATE` makes: the word for its kind, and the tokens from its name on.
pub fn created(statement: &[Token]) -> Option<(&Token, &[Token])> {
    let rest = statement.split_first().filter(|(verb, _)| verb.is("create"))?.1;
    let (kind, name) = skipping(skipping(rest, CREATE_MODIFIERS), &["temp", "temporary"]).split_first()?;
    Some((kind, skipping(name, &["if", "not", "exists"])))
}

pub fn creates_table_or_view(statement: &[Token]) -> bool {
    created(statement).is_some_and(|(kind, _)| kind.is_any(&["table", "view"]))
}

/// The table or view that a `CREATE` makes. `None` if it is made from another of the same name, as a
/// temporary one can be.
pub fn made_table(statement: &[Token], dialect: Dialect) -> Option<TableId> {
    let (_, definition) = created(statement).filter(|(kind, _)| kind.is_any(&["table", "view"]))?;
    let parts = name_in(definition);
    let id = TableId::from_parts(if parts.len() > 1 && parts[0] == "temp" { &parts[1..] } else { &parts });
    let sources = References::in_tokens(&definition[dotted_name(definition).len()..], dialect).tables;
    sources.iter().all(|source| source.id != id).then_some(id)
}

/// Whether it leaves nothing of an earlier table or view of the same name.
pub fn overwrites(statement: &[Token]) -> bool {
    let start = &statement[..statement.len().min(6)];
    let is_about_table = start.iter().any(|word| word.is_any(&["table", "view"]));
    let spares_it = start.iter().any(|word| word.is("not"));
    is_about_table && (statement[0].is("drop") || statement[0].is("create") && !spares_it)
}

/// The file that an `ATTACH` opens, unless it is in memory or on a server.
pub fn attached_file(statement: &[Token]) -> Option<&str> {
    let address = &statement.iter().find(|token| token.kind == tokens::Kind::Text)?.value;
    let path = ["duckdb:", "sqlite:"].iter().find_map(|kind| address.strip_prefix(kind)).unwrap_or(address);
    let names_server = |pair: &[Token]| {
        pair[0].is("type") && !["duckdb", "sqlite"].iter().any(|kind| pair[1].value.eq_ignore_ascii_case(kind))
    };
    (!path.is_empty() && !path.contains(':') && !statement.windows(2).any(names_server)).then_some(path)
}

/// Whether it only bears on how queries run: an extension, a secret or a tuning setting.
pub fn changes_no_result(statement: &[Token]) -> bool {
    statement[0].is_any(&["install", "force"])
        || statement[0].is("load") && !statement.get(1).is_some_and(|next| next.is("data"))
        || created(statement).is_some_and(|(kind, _)| kind.is("secret"))
        || Setting::of(statement).is_some_and(|setting| setting.is_tuning())
}

/// Whether it passes rows on, or says something of a table, and changes none: an export, a grant, a
/// comment or an index.
pub fn only_publishes(statement: &[Token], dialect: Dialect) -> bool {
    match dialect {
        Dialect::GoogleSql => statement[0].is("export") || script::only_describes(statement),
        Dialect::DuckDb => match Effect::of(statement, dialect) {
            Effect::CreatesIndex => true,
            Effect::Unknown => {
                statement[0].is_any(&["copy", "export"]) && !statement.iter().take(2).any(|word| word.is("from"))
            }
            _ => statement[0].is("comment"),
        },
    }
}

/// The statements of `sql`, each with its own text.
pub fn split(sql: &str, dialect: Dialect) -> Result<Vec<String>, SyntaxError> {
    let all = tokens::tokenize(sql, dialect)?;
    let statements = match dialect {
        Dialect::DuckDb => tokens::statements(&all).collect(),
        Dialect::GoogleSql => script::outermost(&all),
    };
    Ok(statements.into_iter().map(|statement| sql[tokens::extent(statement)].to_owned()).collect())
}

/// Whether a hook's statement must find the node's table under its own name, and changes no rows:
/// an index, a grant, a view of it.
pub fn waits_for_publication(sql: &str, dialect: Dialect) -> bool {
    let all = tokens::tokenize(sql, dialect).unwrap_or_default();
    let defines = |statement: &[Token]| {
        statement[0].is("create")
            && statement.iter().take(5).any(|word| word.is_any(&["view", "function", "procedure"]))
    };
    match dialect {
        Dialect::DuckDb => Effect::of(&all, dialect) == Effect::CreatesIndex,
        Dialect::GoogleSql => {
            let acting =
                script::executed(&all).into_iter().filter(|inner| Effect::of(inner, dialect) != Effect::Prepares);
            let waits: Vec<bool> = acting.map(|inner| script::only_describes(inner) || defines(inner)).collect();
            !waits.is_empty() && !waits.contains(&false)
        }
    }
}

/// Those of a node's later hooks that run once its table has its own name. In BigQuery, a procedure
/// or computed SQL would not find it under another, and what follows any of these may need it.
pub fn deferred(after: &[String], dialect: Dialect) -> Vec<&String> {
    let waits = |sql: &String| waits_for_publication(sql, dialect);
    match dialect {
        Dialect::DuckDb => after.iter().filter(|sql| waits(sql)).collect(),
        Dialect::GoogleSql => {
            after.iter().skip_while(|sql| !waits(sql) && !effects(sql, dialect).contains(&Effect::Unknown)).collect()
        }
    }
}

/// Of each statement that may run.
pub fn effects(sql: &str, dialect: Dialect) -> Vec<Effect> {
    let all = tokens::tokenize(sql, dialect).unwrap_or_default();
    executed(&all, dialect).into_iter().map(|inner| Effect::of(inner, dialect)).collect()
}

/// Whether a hook may change the rows of `table`.
pub fn may_change(sql: &str, table: &TableName) -> bool {
    let changes =
        |effect: &Effect| effect.writes() && effect.target().is_none_or(|name| TableId::from_parts(name) == table.id());
    !waits_for_publication(sql, table.dialect()) && effects(sql, table.dialect()).iter().any(changes)
}

/// The statements that may run, with those in blocks.
pub fn executed(all: &[Token], dialect: Dialect) -> Vec<&[Token]> {
    match dialect {
        Dialect::DuckDb => tokens::statements(all).collect(),
        Dialect::GoogleSql => script::executed(all),
    }
}

/// Whether all that a hook's statement writes is an export, a grant or the like.
pub fn publishes(sql: &str, dialect: Dialect) -> bool {
    let all = tokens::tokenize(sql, dialect).unwrap_or_default();
    let mut acting = executed(&all, dialect);
    acting.retain(|inner| Effect::of(inner, dialect) != Effect::Prepares);
    !acting.is_empty() && acting.iter().all(|inner| only_publishes(inner, dialect))
}

/// The statements of a script's hooks that run only once its table has its own name. On DuckDB these
/// are indexes: their names are taken, and an indexed table cannot be renamed.
pub fn deferred_hooks<'h>(before: &'h [String], after: &'h [String], dialect: Dialect) -> Vec<&'h String> {
    let mut hooks = Vec::new();
    if dialect == Dialect::DuckDb {
        hooks.extend(before.iter().filter(|sql| waits_for_publication(sql, dialect)));
    }
    hooks.extend(deferred(after, dialect));
    hooks
}

/// The file or folder that a `COPY … TO` writes.
pub fn written_file(sql: &str) -> Option<String> {
    let all = tokens::tokenize(sql, Dialect::DuckDb).ok()?;
    let target = all.windows(2).rfind(|two| two[0].is("to") && two[1].kind == tokens::Kind::Text)?;
    all[0].is("copy").then(|| target[1].value.clone())
}
