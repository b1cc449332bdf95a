//! Scripts become a flat list of DuckDB's statements. Branches and loops are jumps between them.

mod change;
mod control;
mod definition;
mod variables;

pub use control::{Control, EXECUTES};

use super::syntax::{Expr, Form, Literal, Loop, Named, RoutineBody, Statement, StatementForm};
use super::tree;
use super::types::Type;
use super::{Result, Translator, finished, finished_query, parse, within_limit};
use crate::sql::literal;
use crate::sql::tokens::SyntaxError;

/// Procedures that call each other can multiply.
const MOST_STATEMENTS: usize = 100_000;
const DEEPEST_CALL: usize = 50;
/// Counts the passes of all loops.
const PASSES: &str = "_downriver_passes";

/// The statements so far, and the places that `BREAK`, `CONTINUE` and `RETURN` lead to.
struct Program<'s> {
    sql: &'s str,
    statements: Vec<String>,
    blocks: Vec<Block>,
    /// `None` where there is nowhere to return to.
    end: Option<String>,
}

struct Block {
    label: Option<String>,
    end: String,
    /// A loop has one.
    next_pass: Option<String>,
}

/// What follows a script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Followed {
    ByQuery,
    ByNothing,
}

impl Translator<'_> {
    pub fn script(&mut self, sql: &str, followed: Followed) -> Result<Vec<String>, SyntaxError> {
        self.whole(sql, |own| {
            let end = (followed == Followed::ByNothing).then(|| own.label());
            let mut program = Program { sql, statements: Vec::new(), blocks: Vec::new(), end: end.clone() };
            own.statements(&parse::script(sql)?, &mut program)?;
            program.statements.extend(end.as_deref().map(control::label));
            Ok(control::without_unused_labels(program.statements))
        })
    }

    fn label(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    fn statements(&mut self, all: &[Statement], program: &mut Program<'_>) -> Result<()> {
        for statement in all {
            self.resolver.move_to(statement.at);
            if program.statements.len() > MOST_STATEMENTS {
                return self.resolver.refuse(format!("a script that comes to more than {MOST_STATEMENTS} statements"));
            }
            let start = program.statements.len();
            let earlier = self.resolver.unknown_table.take();
            self.statement(statement, program)?;
            let is_simple = matches!(
                statement.form,
                StatementForm::Query(_)
                    | StatementForm::Change(_)
                    | StatementForm::Definition(_)
                    | StatementForm::Set(..)
            );
            if is_simple && self.resolver.inlined == 0 && self.waits_for_columns() {
                program.statements.truncate(start);
                program.statements.push(control::execute(&literal(&program.sql[statement.at..statement.end])));
                self.resolver.unknown_table = None;
            }
            self.resolver.unknown_table = earlier.or(self.resolver.unknown_table.take());
        }
        Ok(())
    }

    /// The statements of a block, whose variables end with it.
    fn block(&mut self, all: &[Statement], program: &mut Program<'_>) -> Result<()> {
        let known = self.resolver.variables.len();
        let result = self.statements(all, program);
        self.resolver.variables.truncate(known);
        result
    }

    fn statement(&mut self, statement: &Statement, program: &mut Program<'_>) -> Result<()> {
        let mut simple = Vec::new();
        match &statement.form {
            StatementForm::PassedOver(what) => self.passed_over.extend(what),
            StatementForm::Query(query) => {
                let rows = self.resolver.query(query)?;
                simple.push(finished_query(rows.query));
            }
            StatementForm::Change(change) => simple.push(self.change(change)?),
            StatementForm::Definition(definition) => simple = self.definition(definition)?,
            StatementForm::Declare { names, declared, default } => {
                simple = self.declare(names, declared.as_ref(), default.as_ref())?
            }
            StatementForm::Set(names, value) => simple = self.set(names, value)?,
            StatementForm::If { branches, otherwise } => self.branches(branches, otherwise, program)?,
            StatementForm::Block { label, body, has_handler } => {
                // A failure ends DuckDB's transaction, so the node fails and nothing of it is kept.
                self.passed_over.extend(has_handler.then_some("exception handlers"));
                let end = self.label();
                program.blocks.push(Block { label: label.clone(), end: end.clone(), next_pass: None });
                self.block(body, program)?;
                program.blocks.pop();
                simple.push(control::label(&end));
            }
            StatementForm::Loop { label, kind, body } => self.repeated(label.clone(), kind, body, program)?,
            StatementForm::Break(label) | StatementForm::Continue(label) => {
                let is_meant =
                    |block: &&Block| if label.is_some() { block.label == *label } else { block.next_pass.is_some() };
                let target = program.blocks.iter().rfind(is_meant).and_then(|block| match statement.form {
                    StatementForm::Break(_) => Some(&block.end),
                    _ => block.next_pass.as_ref(),
                });
                let Some(target) = target else { return self.resolver.invalid("there is no such loop here") };
                simple.push(control::jump(target, "true"));
            }
            StatementForm::Return => match &program.end {
                Some(end) => simple.push(control::jump(end, "true")),
                None => return self.resolver.refuse("RETURN before a table's query"),
            },
            StatementForm::Raise(message) => {
                simple.push(format!("SELECT error({})", finished(self.resolver.value(message)?)))
            }
            StatementForm::Assert(condition, message) => {
                simple.push(format!(
                    "SELECT error({}) WHERE {} IS NOT TRUE",
                    literal(message),
                    self.condition(condition)?
                ));
            }
            StatementForm::Call(path, arguments) => self.call(path, arguments, program)?,
            StatementForm::Execute { text, into, using } => simple = self.execute(text, into, using)?,
        }
        program.statements.extend(simple.into_iter().map(within_limit).collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn condition(&mut self, condition: &Expr) -> Result<String> {
        self.resolver.condition(condition).map(finished)
    }

    fn jump_unless(&mut self, condition: &Expr, target: &str) -> Result<String> {
        Ok(control::jump(target, &format!("{} IS NOT TRUE", self.condition(condition)?)))
    }

    fn branches(
        &mut self,
        branches: &[(Expr, Vec<Statement>)],
        otherwise: &[Statement],
        program: &mut Program<'_>,
    ) -> Result<()> {
        let end = self.label();
        for (condition, body) in branches {
            let next = self.label();
            program.statements.push(self.jump_unless(condition, &next)?);
            self.block(body, program)?;
            program.statements.extend([control::jump(&end, "true"), control::label(&next)]);
        }
        self.block(otherwise, program)?;
        program.statements.push(control::label(&end));
        Ok(())
    }

    fn repeated(
        &mut self,
        label: Option<String>,
        kind: &Loop,
        body: &[Statement],
        program: &mut Program<'_>,
    ) -> Result<()> {
        let [start, next_pass, end] = [(); 3].map(|()| self.label());
        let known = self.resolver.variables.len();
        // DuckDB's clock stands still within a transaction, so a loop that waits for it would never end.
        let passes = format!("coalesce(getvariable('{PASSES}'), 0)");
        let outer_lead = self.resolver.clock_lead.replace(tree::Expr::name(Type::Int64, &passes));
        match kind {
            Loop::While(condition) => {
                program.statements.extend([control::label(&start), self.jump_unless(condition, &end)?])
            }
            Loop::Until(_) => program.statements.push(control::label(&start)),
            Loop::For(name, query) => program.statements.extend(self.for_each_row(name, query, &start, &end)?),
        }
        program.blocks.push(Block { label, end: end.clone(), next_pass: Some(next_pass.clone()) });
        self.block(body, program)?;
        program.blocks.pop();
        program.statements.extend([control::label(&next_pass), control::set(PASSES, &format!("{passes} + 1"))]);
        program.statements.push(match kind {
            Loop::Until(condition) => self.jump_unless(condition, &start)?,
            _ => control::jump(&start, "true"),
        });
        program.statements.push(control::label(&end));
        self.resolver.clock_lead = outer_lead;
        self.resolver.variables.truncate(known);
        Ok(())
    }

    /// The procedure's statements take the place of the call.
    fn call(&mut self, path: &[String], arguments: &[Named], program: &mut Program<'_>) -> Result<()> {
        let name = path.join(".");
        let Some(routine) = self.resolver.routine(path) else {
            return self.resolver.refuse(format!("CALL of {name}, which no action creates,"));
        };
        let RoutineBody::Procedure(body) = &routine.body else {
            return self.resolver.invalid(format!("{name} is no procedure"));
        };
        if self.resolver.inlined >= DEEPEST_CALL {
            return self.resolver.refuse("a procedure that calls itself");
        }
        let given = self.resolver.given_for(&routine, arguments)?;
        let mut parameters = Vec::new();
        for (parameter, given) in routine.parameters.iter().zip(&given) {
            let value = self.resolver.argument_for(parameter, given)?;
            let (variable, statement) = self.hidden_variable(value);
            program.statements.push(statement);
            parameters.push((parameter.name.clone(), variable));
        }
        let end = self.label();
        let outer_variables = std::mem::replace(&mut self.resolver.variables, parameters.clone());
        let outer_blocks = std::mem::take(&mut program.blocks);
        let outer_end = program.end.replace(end.clone());
        self.resolver.inlined += 1;
        let result = self.statements(body, program);
        self.resolver.inlined -= 1;
        result.map_err(|refusal| self.resolver.in_routine(&routine, refusal))?;
        self.resolver.variables = outer_variables;
        program.blocks = outer_blocks;
        program.end = outer_end;
        program.statements.push(control::label(&end));
        for ((parameter, given), (_, value)) in routine.parameters.iter().zip(given).zip(parameters) {
            match &given.form {
                _ if !parameter.is_written => {}
                Form::Name(name) => program.statements.push(self.assignment(name, value)?),
                _ => return self.resolver.invalid(format!("{} needs a variable to write to", parameter.name)),
            }
        }
        Ok(())
    }

    /// The text is translated when it is known. It finds its parameters as variables.
    fn execute(&mut self, text: &Expr, into: &[String], using: &[Named]) -> Result<Vec<String>> {
        let mut statements = Vec::new();
        for (parameter, place) in using.iter().zip(1..) {
            let name =
                parameter.name.as_ref().map_or_else(|| format!("@{place}"), |name| format!("@{}", name.to_lowercase()));
            statements.push(control::set(&name, &finished(self.resolver.value(&parameter.value)?)));
        }
        let constant = |words: String| Expr::literal(text.at, Literal::Text(words));
        let mut text = text.clone();
        if !into.is_empty() {
            let names =
                into.iter().map(|name| Ok(format!("`{}`", self.stored_name(name)?))).collect::<Result<Vec<_>>>()?;
            let row = if into.len() > 1 { "AS STRUCT " } else { "" };
            let start = constant(format!("SET ({}) = (SELECT {row}* FROM (", names.join(", ")));
            let query = Expr::call(text.at, "rtrim", [text.clone(), constant("; \n".to_owned())]);
            text = Expr::call(text.at, "concat", [start, query, constant("\n))".to_owned())]);
        }
        statements.push(control::execute(&finished(self.resolver.value(&text)?)));
        self.has_executed = true;
        Ok(statements)
    }
}
