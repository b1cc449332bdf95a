//! GoogleSQL as it was written. `at` is the byte at which a construct starts, for messages.

use std::sync::Arc;

use super::types::Type;

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Integer(i64),
    /// As written, since it may turn out to be a NUMERIC.
    Fraction(String),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub at: usize,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub enum Form {
    Literal(Literal),
    Name(String),
    Field(Box<Expr>, String),
    /// Operators too, named by their sign or keyword.
    Call(Box<Call>),
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    /// `format` has the format and then the time zone, as far as they are given.
    Cast {
        subject: Box<Expr>,
        target: Type,
        failing: Failing,
        format: Vec<Expr>,
    },
    Array(Option<Type>, Vec<Expr>),
    Struct(Option<Type>, Vec<Named>),
    Subquery(Subquery, Box<Query>),
    InSubquery(Box<Expr>, Box<Query>),
    /// `WITH(a AS …, result)`.
    With(Vec<Named>, Box<Expr>),
    /// `TABLE name`, as an argument.
    Table(Vec<String>),
}

/// What becomes of a value that a function cannot take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failing {
    #[default]
    Raises,
    GivesNull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subquery {
    Scalar,
    Array,
    Exists,
}

#[derive(Clone, Debug)]
pub struct Named {
    pub name: Option<String>,
    pub value: Expr,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// In lower case, with its dots.
    pub name: String,
    pub arguments: Vec<Named>,
    pub failing: Failing,
    pub is_distinct: bool,
    pub nulls: Option<Nulls>,
    pub filter: Option<Expr>,
    pub order: Vec<OrderKey>,
    pub limit: Option<Expr>,
    pub over: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nulls {
    Ignored,
    Respected,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub base: Option<String>,
    pub partition: Vec<Expr>,
    pub order: Vec<OrderKey>,
    /// It holds only constants, and both dialects spell it alike.
    pub frame: Option<String>,
}

#[derive(Clone, Debug)]
pub struct OrderKey {
    pub value: Expr,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Direction {
    pub descends: bool,
    pub has_nulls_first: bool,
}

impl Direction {
    /// BigQuery sorts NULL as the least value.
    pub const ASCENDING: Self = Self { descends: false, has_nulls_first: true };
}

#[derive(Clone, Debug)]
pub struct Query {
    pub at: usize,
    pub ctes: Vec<(String, Query)>,
    pub is_recursive: bool,
    pub body: Body,
    pub order: Vec<OrderKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Select(Box<Select>),
    /// The operator is spelled as in DuckDB.
    Set(&'static str, Matching, Vec<Query>),
}

/// How a set operation pairs its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    ByPlace,
    /// By name, and all must have the same ones.
    Strict,
    /// The names that all have.
    Inner,
    /// The first query's names.
    Left,
    Full,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub is_distinct: bool,
    pub row: Row,
    pub items: Vec<Item>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub windows: Vec<(String, Window)>,
    /// Whether the query that reads it still knows its tables by name, as after `|> EXTEND`.
    pub passes_on_tables: bool,
}

/// What each row of a `SELECT` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Row {
    #[default]
    Columns,
    Struct,
    Value,
}

#[derive(Clone, Debug)]
pub enum Item {
    Value(Named),
    Star(Star),
}

#[derive(Clone, Debug, Default)]
pub struct Star {
    pub at: usize,
    pub subject: Option<Expr>,
    pub except: Vec<String>,
    /// Names to leave out if they are there.
    pub except_any: Vec<String>,
    pub replace: Vec<(String, Expr)>,
    pub rename: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub enum GroupBy {
    All,
    Keys(Vec<Expr>),
    /// `ROLLUP` and `CUBE` are written out as these.
    Sets(Vec<Vec<Expr>>),
}

/// An item of `FROM`.
#[derive(Clone, Debug)]
pub struct Source {
    pub at: usize,
    pub alias: Option<String>,
    /// The name that `WITH OFFSET` gives.
    pub offset: Option<String>,
    pub form: SourceForm,
}

#[derive(Clone, Debug)]
pub enum SourceForm {
    Table(Vec<String>),
    /// With no quotes around it, a table or else an array in an earlier item.
    Path(Vec<String>),
    Query(Box<Query>),
    Unnest(Expr),
    Function(Vec<String>, Vec<Named>),
    Join(Box<Join>),
}

#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Source,
    pub right: Source,
    pub on: Option<Expr>,
    pub using: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub at: usize,
    pub end: usize,
    pub form: StatementForm,
}

#[derive(Clone, Debug)]
pub enum StatementForm {
    /// It does nothing here. It has the words by which the report names it, if it does.
    PassedOver(Option<&'static str>),
    Query(Query),
    Change(Change),
    Definition(Definition),
    Declare {
        names: Vec<String>,
        declared: Option<Declared>,
        default: Option<Expr>,
    },
    Set(Vec<String>, Expr),
    If {
        branches: Vec<(Expr, Vec<Statement>)>,
        otherwise: Vec<Statement>,
    },
    Block {
        label: Option<String>,
        body: Vec<Statement>,
        has_handler: bool,
    },
    Loop {
        label: Option<String>,
        kind: Loop,
        body: Vec<Statement>,
    },
    Break(Option<String>),
    Continue(Option<String>),
    Return,
    Raise(Expr),
    Assert(Expr, String),
    Call(Vec<String>, Vec<Named>),
    Execute {
        text: Expr,
        into: Vec<String>,
        using: Vec<Named>,
    },
}

#[derive(Clone, Debug)]
pub enum Loop {
    While(Expr),
    Until(Expr),
    For(String, Box<Query>),
}

/// A statement that changes rows.
#[derive(Clone, Debug)]
pub enum Change {
    Insert { table: Vec<String>, columns: Vec<String>, rows: Rows },
    Delete { target: Source, filter: Option<Expr> },
    Update { target: Source, assignments: Vec<Assignment>, from: Option<Source>, filter: Expr },
    Merge { target: Source, source: Source, on: Expr, cases: Vec<MergeCase> },
}

#[derive(Clone, Debug)]
pub enum Rows {
    Query(Box<Query>),
    /// `None` stands for `DEFAULT`.
    Values(Vec<Vec<Option<Expr>>>),
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub path: Vec<String>,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct MergeCase {
    pub when: When,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum When {
    #[strum(to_string = "MATCHED")]
    Matched,
    #[strum(to_string = "NOT MATCHED")]
    OnlyInSource,
    #[strum(to_string = "NOT MATCHED BY SOURCE")]
    OnlyInTarget,
}

#[derive(Clone, Debug)]
pub enum MergeAction {
    Delete,
    Update(Vec<Assignment>),
    /// With no values, it is `INSERT ROW`.
    Insert(Vec<String>, Option<Vec<Option<Expr>>>),
}

/// A statement that makes, alters or drops an object.
#[derive(Clone, Debug)]
pub enum Definition {
    Schema(String),
    Table(Box<CreateTable>),
    Routine(Arc<Routine>),
    /// `kind` is `TABLE`, `VIEW` or `MACRO`.
    Drop {
        kind: &'static str,
        path: Vec<String>,
        may_be_absent: bool,
    },
    Alter {
        path: Vec<String>,
        may_be_absent: bool,
        changes: Vec<Alteration>,
    },
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub path: Vec<String>,
    pub is_view: bool,
    pub is_temporary: bool,
    pub if_present: IfPresent,
    pub columns: Vec<ColumnDefinition>,
    pub query: Option<Query>,
    /// What it has that matters only in BigQuery.
    pub passed_over: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfPresent {
    Fail,
    Replace,
    Keep,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: String,
    /// A view's column has none.
    pub declared: Option<Declared>,
    pub is_required: bool,
    pub default: Option<Expr>,
}

/// The type of a column or variable.
#[derive(Clone, Debug)]
pub struct Declared {
    pub data_type: Type,
    /// DuckDB's, with a NUMERIC's digits.
    pub stored: String,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    Add { column: ColumnDefinition, may_be_present: bool },
    Drop { name: String, may_be_absent: bool },
    RenameColumn(String, String),
    Rename(String),
}

/// A function or procedure.
#[derive(Debug)]
pub struct Routine {
    pub path: Vec<String>,
    pub is_temporary: bool,
    pub parameters: Vec<Parameter>,
    pub returns: Option<Type>,
    pub body: RoutineBody,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    /// `ANY TYPE` and `TABLE<…>` are unknown.
    pub data_type: Type,
    pub is_table: bool,
    /// `OUT` or `INOUT`.
    pub is_written: bool,
}

#[derive(Debug)]
pub enum RoutineBody {
    Value(Expr),
    Table(Query),
    JavaScript(String),
    Procedure(Vec<Statement>),
}

impl Expr {
    pub fn literal(at: usize, literal: Literal) -> Self {
        Self { at, form: Form::Literal(literal) }
    }

    pub fn name(at: usize, name: &str) -> Self {
        Self { at, form: Form::Name(name.to_owned()) }
    }

    #[must_use]
    pub fn field(self, name: &str) -> Self {
        Self { at: self.at, form: Form::Field(Box::new(self), name.to_owned()) }
    }

    pub fn call(at: usize, name: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments = arguments.into_iter().map(Named::bare).collect();
        Call { name: name.to_owned(), arguments, ..Call::default() }.at(at)
    }

    pub fn path(at: usize, path: &[String]) -> Self {
        path[1..].iter().fold(Self::name(at, &path[0]), |start, name| start.field(name))
    }

    /// The name that a column or field has when it is given none.
    pub fn implied_name(&self) -> Option<&String> {
        match &self.form {
            Form::Name(name) | Form::Field(_, name) => Some(name).filter(|name| !name.starts_with('@')),
            _ => None,
        }
    }

    /// The names in `a.b.c`, if it is nothing else.
    pub fn as_path(&self) -> Option<Vec<String>> {
        match &self.form {
            Form::Name(name) => Some(vec![name.clone()]),
            Form::Field(start, name) => Some([start.as_path()?, vec![name.clone()]].concat()),
            _ => None,
        }
    }
}

impl Call {
    pub fn at(self, at: usize) -> Expr {
        Expr { at, form: Form::Call(Box::new(self)) }
    }
}

impl Named {
    pub fn bare(value: Expr) -> Self {
        Self { name: None, value }
    }

    pub fn new(name: &str, value: Expr) -> Self {
        Self { name: Some(name.to_owned()), value }
    }

    pub fn name_or_implied(&self) -> Option<String> {
        self.name.as_ref().or(self.value.implied_name()).cloned()
    }
}

impl Query {
    pub fn new(at: usize, body: Body) -> Self {
        Self { at, ctes: Vec::new(), is_recursive: false, body, order: Vec::new(), limit: None, offset: None }
    }

    pub fn into_source(self, alias: Option<String>) -> Source {
        Source { alias, ..Source::new(self.at, SourceForm::Query(Box::new(self))) }
    }
}

impl Select {
    pub fn all_from(source: Source) -> Self {
        let star = Star { at: source.at, ..Star::default() };
        Self { items: vec![Item::Star(star)], from: Some(source), ..Self::default() }
    }

    pub fn into_query(self, at: usize) -> Query {
        Query::new(at, Body::Select(Box::new(self)))
    }
}

impl Source {
    pub fn new(at: usize, form: SourceForm) -> Self {
        Self { at, alias: None, offset: None, form }
    }

    pub fn crossed_with(self, right: Self) -> Self {
        let at = self.at;
        let join = Join { kind: JoinKind::Inner, left: self, right, on: None, using: Vec::new() };
        Self::new(at, SourceForm::Join(Box::new(join)))
    }

    /// The name by which the query knows its rows.
    pub fn name(&self) -> Option<&String> {
        match &self.form {
            SourceForm::Table(path) | SourceForm::Path(path) => self.alias.as_ref().or(path.last()),
            _ => self.alias.as_ref(),
        }
    }
}
