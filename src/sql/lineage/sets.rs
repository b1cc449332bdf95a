//! Resolves `UNION`, `INTERSECT` and `EXCEPT`.

use sqlparser::ast::{SetOperator, SetQuantifier};

use super::keys::coerced;
use super::scope::{ColumnId, Relation, Resolver};
use super::{Keys, Trace, Unproved};

impl Resolver<'_> {
    pub fn set_operation(
        &mut self,
        left: Relation,
        right: Relation,
        operator: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation, Unproved> {
        let label = format!("{operator} {quantifier}");
        let mut rows = left.rows.clone();
        rows.absorb(&label, &right.rows);
        if left.unknown_columns.is_some() || right.unknown_columns.is_some() {
            // Which columns pair up is not known, so each may depend on all.
            rows.absorb("left", &self.whole_row(&left).trace);
            rows.absorb("right", &self.whole_row(&right).trace);
            let before = self.keyed_scans(&[left.columns, right.columns].concat());
            self.note_obstacle(before, &[], &format!("{} over columns that are not known", label.trim()));
            return Ok(Relation { columns: Vec::new(), unknown_columns: Some(Trace::labelled(&label)), rows });
        }
        let by_name =
            matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName);
        let pairs = self
            .pair_columns(&left, &right, by_name)
            .ok_or_else(|| Unproved(format!("{} of unlike columns", label.trim())))?;
        let columns = pairs.into_iter().map(|pair| self.union_column(pair)).collect();
        let mut relation = Relation { columns, unknown_columns: None, rows };
        if operator != SetOperator::Union || !matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName) {
            let compared = self.whole_row(&relation).trace;
            relation.rows.absorb("compared", &compared);
        }
        Ok(relation)
    }

    fn pair_columns(&self, left: &Relation, right: &Relation, by_name: bool) -> Option<Vec<[Option<ColumnId>; 2]>> {
        if !by_name {
            let pairs = left.columns.iter().zip(&right.columns).map(|(one, other)| [Some(*one), Some(*other)]);
            return (left.columns.len() == right.columns.len()).then(|| pairs.collect());
        }
        let mut pairs: Vec<_> = left.columns.iter().map(|id| [Some(*id), None]).collect();
        left.columns.iter().try_for_each(|id| self.columns[*id].name.as_ref().map(drop))?;
        for id in &right.columns {
            let name = self.columns[*id].name.as_ref()?;
            match left.columns.iter().position(|other| self.columns[*other].name.as_ref() == Some(name)) {
                Some(position) => pairs[position][1] = Some(*id),
                None => pairs.push([None, Some(*id)]),
            }
        }
        Some(pairs)
    }

    fn union_column(&mut self, pair: [Option<ColumnId>; 2]) -> ColumnId {
        let mut trace = Trace::default();
        let mut keys = Keys::new();
        for side in pair {
            trace.absorb("branch", &side.map(|id| self.columns[id].trace.clone()).unwrap_or_default());
            keys.extend(side.into_iter().flat_map(|id| self.columns[id].keys.clone()));
        }
        let [one_type, other_type] = pair.map(|side| side.and_then(|id| self.columns[id].data_type.clone()));
        let name = pair[0].or(pair[1]).and_then(|id| self.columns[id].name.clone());
        let keys = coerced(keys, &one_type, &other_type);
        self.add_column(name, trace, one_type.filter(|one| other_type.as_ref() == Some(one)), keys)
    }
}
