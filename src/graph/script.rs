//! The SQL of one execution of a node.

use serde::{Deserialize, Serialize};

use super::Node;
use crate::diagnostic::Diagnostic;
use crate::sql::references::redirect;
use crate::sql::tokens::SyntaxError;
use crate::sql::{Dialect, TableName, statement};

/// One row of a partition list or of a state query.
pub type Row = serde_json::Map<String, serde_json::Value>;

/// Writes a node's SQL for one execution.
pub trait Template: Send + Sync {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic>;

    fn state_query(&self, _bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }

    /// The query that lists the partitions, or that transforms the rows of a glob.
    fn partitions_query(&self, _bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    pub incremental: bool,
    pub partition: Option<&'a Row>,
    pub state: Option<&'a Row>,
}

/// A query and the statements around it. They commit together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub before: Vec<String>,
    pub query: String,
    pub after: Vec<String>,
}

impl Script {
    pub fn has_hooks(&self) -> bool {
        !self.before.is_empty() || !self.after.is_empty()
    }

    /// In the order in which they run.
    pub fn statements(&self) -> impl Iterator<Item = &String> {
        self.before.iter().chain([&self.query]).chain(&self.after)
    }

    /// The statements that run only once the table has its own name.
    pub fn deferred(&self, dialect: Dialect) -> Vec<String> {
        statement::deferred_hooks(&self.before, &self.after, dialect).into_iter().cloned().collect()
    }

    /// The rest of the node's script, with every reference to its table pointed at `target`.
    pub fn redirected(&self, node: &Node, target: &TableName) -> Result<Self, SyntaxError> {
        let deferred = self.deferred(target.dialect());
        let others = |hooks: &[String]| hooks.iter().filter(|sql| !deferred.contains(sql)).cloned().collect();
        let script = Self { before: others(&self.before), query: self.query.clone(), after: others(&self.after) };
        if !node.reads_itself && !script.has_hooks() {
            return Ok(script);
        }
        script.try_map(|sql| redirect(sql, node.dialect(), |id| (*id == node.id).then(|| target.clone())))
    }

    pub fn try_map<Error>(&self, map: impl Fn(&str) -> Result<String, Error>) -> Result<Self, Error> {
        let all = |statements: &[String]| statements.iter().map(|sql| map(sql)).collect::<Result<Vec<_>, _>>();
        Ok(Self { before: all(&self.before)?, query: map(&self.query)?, after: all(&self.after)? })
    }
}
