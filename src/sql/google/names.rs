//! Spells out each table's project and dataset, so that a name means the same wherever it stands.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::script;
use crate::sql::references::{References, dotted_name};
use crate::sql::tokens::{self, Kind, SyntaxError, Token};
use crate::sql::{Dataset, Dialect, TableId, TableName};

/// The temporary tables and functions that some text creates, in lower case.
pub fn temporary_names(text: &str) -> BTreeSet<String> {
    static CREATION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)\btemp(?:orary)?\s+(?:aggregate\s+)?(?:table|function)\s+(?:if\s+not\s+exists\s+)?`?(\w+)";
        Regex::new(pattern).expect("valid pattern")
    });
    CREATION.captures_iter(text).map(|found| found[1].to_ascii_lowercase()).collect()
}

/// Writes each table as `` `project`.`dataset`.`name` ``. `is_table` says whether a bare name is
/// one of `home`, and not a temporary one.
pub fn qualify(sql: &str, home: &Dataset, is_table: impl Fn(&str) -> bool) -> Result<String, SyntaxError> {
    // Outside backticks, a project's dashes and a wildcard's star are tokens of their own.
    static UNQUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[A-Za-z_][\w-]*(?:\.(?:\w+\*?|`[^`]+`))+").expect("valid pattern"));
    let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
    let statements = script::flattened(&all).into_iter();
    let found = statements.map(|statement| References::in_tokens(statement, Dialect::GoogleSql));
    let edits = found.flat_map(|found| found.tables.into_iter().chain(found.catalogs)).filter_map(|table| {
        let start = table.range.start;
        let end = UNQUOTED.find(&sql[start..]).map_or(0, |name| start + name.end()).max(table.range.end);
        let text = sql[start..end].replace('`', "");
        let mut parts: Vec<&str> = text.split('.').collect();
        let catalog = parts.iter().position(|part| part.eq_ignore_ascii_case("information_schema"));
        let view = catalog.map(|index| parts.split_off(index).join("."));
        parts.extend(view.as_deref());
        let table = match parts.as_slice() {
            [name] if view.is_none() && is_table(&name.to_ascii_lowercase()) => home.table(name),
            [dataset, name] if !dataset.eq_ignore_ascii_case("_session") => {
                Dataset::new(&home.project, dataset).table(name)
            }
            [_, _, _, ..] if !sql[start..end].starts_with('`') || !sql[start..end].ends_with('`') => named(&parts)?,
            _ => return None,
        };
        Some((
            start..end,
            view.as_ref().map_or_else(|| table.to_string(), |view| format!("{}.{view}", table.dataset())),
        ))
    });
    Ok(tokens::splice(sql, edits))
}

/// The table that three or more parts name. A project within a domain has dots of its own.
pub fn named(parts: &[impl AsRef<str>]) -> Option<TableName> {
    let [project @ .., dataset, name] = parts else { return None };
    let project: Vec<&str> = project.iter().map(AsRef::as_ref).collect();
    (!project.is_empty()).then(|| Dataset::new(&project.join("."), dataset.as_ref()).table(name.as_ref()))
}

/// Edits for the full names that are no table reference: a routine that is called, the subject of
/// a `GRANT`, or a name in a string that `EXECUTE IMMEDIATE` runs.
pub fn other_mentions(
    sql: &str,
    all: &[Token],
    target: &dyn Fn(&TableId) -> Option<TableName>,
) -> Vec<(std::ops::Range<usize>, String)> {
    static IN_TEXT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"`[\w:.-]+`(?:\.`[\w-]+`)*").expect("valid pattern"));
    let executes = all.iter().any(|word| word.is("immediate"));
    let mut edits = Vec::new();
    for (index, token) in all.iter().enumerate().filter(|(index, _)| *index == 0 || !all[index - 1].is(".")) {
        let name = dotted_name(&all[index..]);
        let parts: Vec<&str> = name.iter().step_by(2).map(|part| part.value.as_str()).collect();
        let other = (parts.len() > 2).then(|| target(&TableId::from_parts(&parts))).flatten();
        edits.extend(other.map(|other| (tokens::extent(name), other.to_string())));
        let executed = if executes && token.kind == Kind::Text { &sql[token.range.clone()] } else { "" };
        for found in IN_TEXT.find_iter(executed) {
            let other = target(&TableId::from_parts(&[found.as_str().replace('`', "")]));
            let start = token.range.start;
            edits.extend(other.map(|other| (start + found.start()..start + found.end(), other.to_string())));
        }
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(sql: &str, expected: &str) {
        let temporary = temporary_names(sql);
        let qualified = qualify(sql, &Dataset::new("p", "d"), |name| !temporary.contains(name)).unwrap();
        assert_eq!(qualified.replace("`.`", "/"), expected);
    }

    #[test]
    fn every_table_gets_its_project_and_dataset() {
        check(
            "FROM a, Raw.B JOIN my-shop-1.s.c USING (k), `x.y.z`",
            "FROM `p/d/a`, `p/Raw/B` JOIN `my-shop-1/s/c` USING (k), `x.y.z`",
        );
        check("SELECT 1 FROM `ga.events_*`, ga.users_*", "SELECT 1 FROM `p/ga/events_*`, `p/ga/users_*`");
        check(
            "IF x THEN MERGE a USING b ON false WHEN NOT MATCHED THEN INSERT ROW; END IF",
            "IF x THEN MERGE `p/d/a` USING `p/d/b` ON false WHEN NOT MATCHED THEN INSERT ROW; END IF",
        );
        check(
            "DELETE a WHERE x; CREATE OR REPLACE VIEW s.v AS SELECT 1",
            "DELETE `p/d/a` WHERE x; CREATE OR REPLACE VIEW `p/s/v` AS SELECT 1",
        );
        check("FROM s.INFORMATION_SCHEMA.TABLES", "FROM `p/s`.INFORMATION_SCHEMA.TABLES");
    }

    #[test]
    fn arrays_variables_and_temporary_tables_are_left() {
        check(
            "SELECT (SELECT 1 FROM e.items) FROM a AS e, e.rec.list",
            "SELECT (SELECT 1 FROM e.items) FROM `p/d/a` AS e, e.rec.list",
        );
        check(
            "CREATE TEMP TABLE t AS SELECT 1; SELECT 1 FROM t, t.list",
            "CREATE TEMP TABLE t AS SELECT 1; SELECT 1 FROM t, t.list",
        );
        check(
            "EXECUTE IMMEDIATE q INTO a USING b; RAISE USING MESSAGE = 'x'",
            "EXECUTE IMMEDIATE q INTO a USING b; RAISE USING MESSAGE = 'x'",
        );
        check("SELECT 1 FROM s.a AS s", "SELECT 1 FROM `p/s/a` AS s");
    }
}
