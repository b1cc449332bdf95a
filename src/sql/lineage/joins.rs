//! Resolves a join, and passes keys between its sides.

use sqlparser::ast::{Join, JoinConstraint, JoinOperator};

use super::expression::parts_of;
use super::keys::{Condition, coerced};
use super::scope::{ColumnId, Relation, Resolver, Value, one_of};
use super::{Keys, Unproved, unproved};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// A semi or anti join: the right side only filters.
    Filter,
}

impl Resolver<'_> {
    pub fn join(&mut self, join: &Join) -> Result<(), Unproved> {
        use JoinOperator as Operator;
        let (kind, label, constraint) = match &join.join_operator {
            Operator::Join(on) | Operator::Inner(on) | Operator::CrossJoin(on) => (JoinKind::Inner, "JOIN", on),
            Operator::Left(on) | Operator::LeftOuter(on) => (JoinKind::Left, "LEFT JOIN", on),
            Operator::Right(on) | Operator::RightOuter(on) => (JoinKind::Right, "RIGHT JOIN", on),
            Operator::FullOuter(on) => (JoinKind::Full, "FULL JOIN", on),
            Operator::Semi(on) => (JoinKind::Filter, "SEMI JOIN", on),
            Operator::Anti(on) => (JoinKind::Filter, "ANTI JOIN", on),
            _ => return unproved("this kind of join"),
        };
        // In an ASOF join, whether a right row matches depends on its neighbours, as in a left join.
        let (kind, label) = match (join.global, kind, constraint) {
            (false, ..) => (kind, label.to_owned()),
            (true, JoinKind::Inner | JoinKind::Left, JoinConstraint::On(_)) => {
                (JoinKind::Left, format!("ASOF {label}"))
            }
            (true, ..) => return unproved("this kind of ASOF JOIN"),
        };
        let first_right_column = self.columns.len();
        let first_right_item = self.scope().items.len();
        self.factor(&join.relation)?;
        let mut condition = match constraint {
            JoinConstraint::On(expression) => self.condition(expression, kind == JoinKind::Inner)?,
            _ => Condition::default(),
        };
        let mut right = self.scope().visible.pop().expect("the factor was just pushed");
        let mut left = self.scope().visible.pop().expect("a join has a left side");
        let shared = self.shared_columns(constraint, &left, &right)?;
        for (_, left_value, right_value) in &shared {
            condition.equate("using", left_value.clone(), right_value.clone());
        }
        let merged_keys: Vec<Keys> = shared.iter().map(|(_, one, other)| self.keys_of_either(one, other)).collect();
        let sides = self.join_sides(&left, first_right_item);
        self.apply_join_keys(kind, &label, condition.equalities, sides, first_right_column);

        for ((name, left_value, right_value), keys) in shared.into_iter().zip(merged_keys) {
            right.columns.retain(|id| self.columns[*id].name.as_ref() != Some(&name));
            let merged = match kind {
                JoinKind::Right => right_value.as_column(),
                JoinKind::Full => None,
                _ => left_value.as_column(),
            };
            let merged = merged.unwrap_or_else(|| {
                let mut trace = left_value.trace.clone();
                trace.absorb("coalesce", &right_value.trace);
                let data_type =
                    if left_value.data_type == right_value.data_type { left_value.data_type.clone() } else { None };
                self.add_column(
                    Some(name.clone()),
                    trace,
                    data_type,
                    if kind == JoinKind::Full { keys } else { Keys::new() },
                )
            });
            match left.columns.iter_mut().find(|id| self.columns[**id].name.as_ref() == Some(&name)) {
                Some(id) => *id = merged,
                None => left.columns.push(merged),
            }
        }
        left.rows.absorb(&label, &right.rows);
        left.rows.absorb("on", &condition.trace);
        if kind == JoinKind::Filter {
            self.scope().items.truncate(first_right_item);
        } else {
            left.append(right);
        }
        self.scope().visible.push(left);
        Ok(())
    }

    /// Every column of the left and of the right side, with those that `USING` has hidden.
    fn join_sides(&mut self, left: &Relation, first_right_item: usize) -> (Vec<ColumnId>, Vec<ColumnId>) {
        let scope = self.scope();
        let of = |items: &[(Option<String>, Relation)]| -> Vec<ColumnId> {
            items.iter().flat_map(|(_, relation)| relation.columns.iter().copied()).collect()
        };
        let (earlier, later) = scope.items.split_at(first_right_item);
        ([of(earlier), left.columns.clone()].concat(), of(later))
    }

    fn apply_join_keys(
        &mut self,
        kind: JoinKind,
        label: &str,
        equalities: Vec<(Value, Value)>,
        (left, mut right): (Vec<ColumnId>, Vec<ColumnId>),
        first_right_column: ColumnId,
    ) {
        if kind == JoinKind::Inner {
            return self.assume(equalities);
        }
        right.extend(first_right_column..self.columns.len());
        let is_within = |value: &Value, side: &[ColumnId]| value.columns.iter().all(|id| side.contains(id));
        let mut coalesced = Vec::new();
        for (one, other) in equalities {
            let (of_left, of_right) = if is_within(&one, &left) { (one, other) } else { (other, one) };
            if !is_within(&of_left, &left) || !is_within(&of_right, &right) {
                continue;
            }
            match kind {
                JoinKind::Right => drop(self.gain(&of_right, &of_left)),
                JoinKind::Full if of_left.as_column().and(of_right.as_column()).is_some() => {
                    coalesced.push((self.keys_of_either(&of_left, &of_right), of_left, of_right));
                }
                JoinKind::Full => {}
                _ => drop(self.gain(&of_left, &of_right)),
            }
        }
        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            self.null_extend(&left, label);
        }
        if kind != JoinKind::Right {
            self.null_extend(&right, label);
        }
        for (keys, one, other) in coalesced {
            let read = [one.columns.as_slice(), &other.columns].concat();
            for text in
                [format!("coalesce({}, {})", one.text, other.text), format!("coalesce({}, {})", other.text, one.text)]
            {
                self.expression_keys.insert(text, (read.clone(), keys.clone()));
            }
        }
        self.spread_keys();
    }

    /// The keys of a value that is `one` in some rows and `other` in the rest.
    fn keys_of_either(&self, one: &Value, other: &Value) -> Keys {
        let mut keys = self.keys_of(one);
        keys.extend(self.keys_of(other));
        coerced(keys, &one.data_type, &other.data_type)
    }

    /// The columns that `USING` or `NATURAL` matches, with their values on each side.
    fn shared_columns(
        &mut self,
        constraint: &JoinConstraint,
        left: &Relation,
        right: &Relation,
    ) -> Result<Vec<(String, Value, Value)>, Unproved> {
        let names: Vec<String> = match constraint {
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
            JoinConstraint::Using(names) => names.iter().flat_map(parts_of).collect(),
            _ => return unproved("NATURAL JOIN"),
        };
        let depth = self.scopes.len() - 1;
        let side = |relation: &Relation, name: &str| {
            one_of(self.candidates(relation, name, depth).0).ok_or_else(|| Unproved(format!("the name {name}")))
        };
        names.into_iter().map(|name| Ok((name.clone(), side(left, &name)?, side(right, &name)?))).collect()
    }
}
