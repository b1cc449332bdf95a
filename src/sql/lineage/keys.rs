//! How keys pass through expressions and equalities.
//!
//! Every rule keeps one invariant: filtering a relation on a value gives the same rows whether or
//! not the scan is first filtered on that value's key for it.

use std::collections::BTreeSet;

use sqlparser::ast::{BinaryOperator, Expr, InTarget};

use super::expression::unwrapped;
use super::scope::{COLUMN_MARK, ColumnId, Resolver, Value};
use super::{Key, Keys, Trace, Unproved};

/// An expression that is built up through many aliases can double at each.
const LONGEST_KEY: usize = 1000;

/// A condition, and the pairs of values that are equal wherever it holds.
#[derive(Default)]
pub struct Condition {
    pub trace: Trace,
    pub equalities: Vec<(Value, Value)>,
}

impl Resolver<'_> {
    /// `filters` is whether rows that fail the condition are dropped. In an outer join they stay.
    pub fn condition(&mut self, expression: &Expr, filters: bool) -> Result<Condition, Unproved> {
        let mut condition = Condition::default();
        let mut pending = vec![expression];
        while let Some(conjunct) = pending.pop() {
            match unwrapped(conjunct) {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, &**left]),
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    condition.equate("=", self.value(left)?, self.value(right)?);
                }
                Expr::IsNotDistinctFrom(left, right) => {
                    condition.equate("is", self.value(left)?, self.value(right)?);
                }
                Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } if filters => {
                    let value = self.value(expr)?;
                    let relation = self.query(query)?;
                    condition.trace.absorb("in", &value.trace);
                    condition.trace.absorb("of", &self.whole_row(&relation).trace);
                    condition.trace.absorb("rows", &relation.rows);
                    if let ([only], None) = (relation.columns.as_slice(), &relation.unknown_columns) {
                        let depth = self.scopes.len();
                        if value.depths == Some((depth - 1, depth - 1)) {
                            self.gain(&value, &self.column_value(*only, depth));
                        }
                    }
                }
                other => condition.trace.absorb("and", &self.value(other)?.trace),
            }
        }
        Ok(condition)
    }

    /// Takes note of equalities that hold in every row of the current scope.
    pub fn assume(&mut self, equalities: Vec<(Value, Value)>) {
        let here = self.scopes.len() - 1;
        let is_local = |value: &Value| value.depths == Some((here, here));
        let mut correlations = Vec::new();
        for (left, right) in equalities {
            match (is_local(&left), is_local(&right)) {
                (true, true) => self.scope().equalities.push((left, right)),
                (true, false) => correlations.push((right, left)),
                (false, true) => correlations.push((left, right)),
                (false, false) => {}
            }
        }
        self.spread_keys();
        // For one outer row, the subquery sees only the inner rows that match it.
        for (outer, inner) in correlations {
            if outer.depths.is_some_and(|(outermost, innermost)| outermost == innermost && innermost < here) {
                self.gain(&outer, &inner);
            }
        }
    }

    /// Gives values that are equal each other's keys.
    pub fn spread_keys(&mut self) {
        let equalities = std::mem::take(&mut self.scope().equalities);
        while equalities
            .iter()
            .fold(false, |grew, (left, right)| self.gain(left, right) | self.gain(right, left) | grew)
        {}
        self.scope().equalities = equalities;
    }

    /// Gives `value` the keys of `equal`. Returns whether any was new.
    pub fn gain(&mut self, value: &Value, equal: &Value) -> bool {
        if value.is_opaque || value.columns.is_empty() {
            return false;
        }
        let gained = coerced(self.keys_of(equal), &value.data_type, &equal.data_type);
        let keys = match value.as_column() {
            Some(id) => &mut self.columns[id].keys,
            None => {
                &mut self.expression_keys.entry(value.text.clone()).or_insert((value.columns.clone(), Keys::new())).1
            }
        };
        let before = keys.len();
        for (scan, key) in gained {
            keys.entry(scan).or_insert(key);
        }
        keys.len() > before
    }

    /// An outer join can fill these columns with NULL, so they say nothing of the rows behind them.
    pub fn null_extend(&mut self, columns: &[ColumnId], join: &str) {
        let before = self.keyed_scans(columns);
        for id in columns {
            self.columns[*id].keys.clear();
        }
        let touches = |read: &[ColumnId]| read.iter().any(|id| columns.contains(id));
        self.expression_keys.retain(|_, (read, _)| !touches(read));
        self.scope().equalities.retain(|(left, right)| !touches(&left.columns) && !touches(&right.columns));
        self.note_obstacle(before, &[], &format!("a {join} that is not matched on a key of the output"));
    }

    pub fn keys_of(&self, value: &Value) -> Keys {
        if let Some(id) = value.as_column() {
            return self.columns[id].keys.clone();
        }
        if value.is_opaque {
            return Keys::new();
        }
        let mut keys = self.expression_keys.get(&value.text).map(|(_, keys)| keys.clone()).unwrap_or_default();
        if let Some(first) = value.columns.first() {
            for scan in self.columns[*first].keys.keys() {
                if let Some(expression) = self.over_scan(value, *scan) {
                    keys.insert(*scan, Key { expression, same_type: true });
                }
            }
        }
        keys
    }

    /// The value as an expression over one scan, if each of its columns is a key for that scan.
    fn over_scan(&self, value: &Value, scan: usize) -> Option<String> {
        let mut expression = String::new();
        for (index, piece) in value.text.split(COLUMN_MARK).enumerate() {
            if index % 2 == 0 {
                expression.push_str(piece);
                continue;
            }
            let key = self.columns.get(piece.parse::<usize>().ok()?)?.keys.get(&scan).filter(|key| key.same_type)?;
            expression.push_str(&format!("({})", key.expression));
        }
        (expression.len() <= LONGEST_KEY).then_some(expression)
    }

    pub fn keyed_scans(&self, columns: &[ColumnId]) -> BTreeSet<usize> {
        columns.iter().flat_map(|id| self.columns[*id].keys.keys().copied()).collect()
    }

    /// Blames `construct` for each scan of `before` that none of `after` is a key for.
    pub fn note_obstacle(&mut self, before: BTreeSet<usize>, after: &[ColumnId], construct: &str) {
        for scan in &before - &self.keyed_scans(after) {
            self.obstacles.insert(scan, construct.to_owned());
        }
    }
}

impl Condition {
    pub fn equate(&mut self, operator: &str, left: Value, right: Value) {
        self.trace.absorb(operator, &left.trace);
        self.trace.absorb("to", &right.trace);
        if !left.is_opaque && !right.is_opaque {
            self.equalities.push((left, right));
        }
    }
}

/// Keys for a value that the engine may have cast from one type to the other.
pub fn coerced(mut keys: Keys, one_type: &Option<String>, other_type: &Option<String>) -> Keys {
    for key in keys.values_mut() {
        key.same_type &= one_type.is_some() && one_type == other_type;
    }
    keys
}

/// Whether `value` is the same in all rows that agree on `partitioning`.
pub fn is_fixed_by(value: &Value, partitioning: &[Value]) -> bool {
    partitioning.iter().any(|part| !part.is_opaque && part.text == value.text)
        || value.columns.iter().all(|id| partitioning.iter().any(|part| part.as_column() == Some(*id)))
}
