//! The statements that steer a translated script. Each sets a variable, so that it is valid SQL and
//! whatever reads hooks can read it.

use crate::sql::{identifier, literal};

const LABEL: &str = "_downriver_label";
const JUMP: &str = "_downriver_jump";
pub const EXECUTES: &str = "_downriver_executes";
const RUNS: &str = "_downriver_runs";

/// What is to be done once a statement has set its variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// Go on at the label that the variable names, unless it is NULL.
    Jump,
    /// Run the GoogleSQL that the variable holds.
    Execute,
    /// Skip to the next such statement if the variable is false. Ledgers of 0.1.0 hold scripts with it.
    Skip,
}

impl Control {
    pub fn of(statement: &str) -> Option<Self> {
        let rest = statement.strip_prefix("SET VARIABLE ")?;
        [Self::Jump, Self::Execute, Self::Skip].into_iter().find(|control| rest.starts_with(control.variable()))
    }

    pub fn variable(self) -> &'static str {
        match self {
            Self::Jump => JUMP,
            Self::Execute => EXECUTES,
            Self::Skip => RUNS,
        }
    }

    /// The place of a label among the statements.
    pub fn place_of(name: &str, statements: &[String]) -> Option<usize> {
        let wanted = label(name);
        statements.iter().position(|statement| *statement == wanted)
    }
}

pub fn set(variable: &str, value: &str) -> String {
    let is_own = variable.starts_with("_downriver");
    format!("SET VARIABLE {} = {value}", if is_own { variable.to_owned() } else { identifier(variable) })
}

pub fn label(name: &str) -> String {
    set(LABEL, &literal(name))
}

pub fn jump(target: &str, condition: &str) -> String {
    set(JUMP, &format!("CASE WHEN {condition} THEN {} END", literal(target)))
}

pub fn execute(text: &str) -> String {
    set(EXECUTES, text)
}

/// Any hook keeps a table from being built in slices, so a script with nothing to do must be empty.
pub fn without_unused_labels(mut statements: Vec<String>) -> Vec<String> {
    let jumps = statements.iter().filter(|statement| Control::of(statement) == Some(Control::Jump));
    let used: std::collections::HashSet<String> =
        jumps.filter_map(|jump| jump.rsplit('\'').nth(1)).map(label).collect();
    let start = set(LABEL, "");
    statements.retain(|statement| !statement.starts_with(&start) || used.contains(statement));
    statements
}
