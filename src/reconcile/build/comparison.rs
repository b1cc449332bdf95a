//! Narrows readers' debts to the keys whose rows a write really changed.

use std::collections::HashMap;

use crate::error::Result;
use crate::ledger::{Keys, Values};
use crate::plan::impact::{Debt, KeyCandidate, MOST_KEY_VALUES};
use crate::plan::slice::LARGEST_SLICED_SHARE;
use crate::warehouse::Delta;

/// Once a reader has one key, another is worth storing only if it has about this few values.
const MOST_VALUES_OF_A_SPARE_KEY: usize = 1000;

pub struct Comparison<'a> {
    delta: Box<dyn Delta + 'a>,
    watched: &'a [String],
    /// Of the old and the new table together.
    all_rows: u64,
    /// The columns last compared, and how many rows differed.
    last: Option<(Vec<String>, u64)>,
    /// What has been asked about those rows.
    values: HashMap<(String, usize), Option<Values>>,
}

impl<'a> Comparison<'a> {
    pub fn new(delta: Box<dyn Delta + 'a>, watched: &'a [String], all_rows: u64) -> Self {
        Self { delta, watched, all_rows, last: None, values: HashMap::new() }
    }

    /// Leaves out the readers that owe nothing.
    pub fn narrow(mut self, mut debts: Vec<Debt>) -> Result<Vec<Debt>> {
        // Readers of the same columns then follow each other, and share one comparison.
        debts.sort_by(|one, other| one.columns.cmp(&other.columns));
        let mut owing = Vec::new();
        for mut debt in debts {
            if let Some(columns) = &debt.columns
                && columns.iter().all(|column| self.watched.contains(column))
            {
                let differing = self.differing_rows(columns)?;
                if differing == 0 {
                    continue;
                }
                let share = differing as f64 / self.all_rows.max(1) as f64;
                if share <= LARGEST_SLICED_SHARE {
                    debt.narrow(self.keys(&debt, share)?);
                }
            }
            owing.push(debt);
        }
        Ok(owing)
    }

    fn differing_rows(&mut self, columns: &[String]) -> Result<u64> {
        if let Some((last, differing)) = &self.last
            && last == columns
        {
            return Ok(*differing);
        }
        let differing = self.delta.compare(columns)?;
        self.last = Some((columns.to_vec(), differing));
        self.values.clear();
        Ok(differing)
    }

    fn keys(&mut self, debt: &Debt, share: f64) -> Result<Keys> {
        let mut keys = Keys { share, ..Keys::default() };
        for candidate in &debt.keys {
            let most = if keys.values.is_empty() { MOST_KEY_VALUES } else { MOST_VALUES_OF_A_SPARE_KEY };
            if let Some(values) = self.values_of_key(candidate, most)? {
                keys.values.insert(candidate.column.name.clone(), values);
            }
        }
        if !keys.values.is_empty()
            && let Some(date) = &debt.date
        {
            let dates = self.values_of(date, MOST_VALUES_OF_A_SPARE_KEY)?;
            keys.days = dates.and_then(|dates| dates.values.iter().map(|day| day.as_ref()?.parse().ok()).collect());
        }
        Ok(keys)
    }

    fn values_of_key(&mut self, key: &KeyCandidate, most: usize) -> Result<Option<Values>> {
        let mut all = Values { data_type: key.column.data_type.clone(), ..Values::default() };
        for expression in &key.expressions {
            match self.values_of(expression, most)? {
                Some(found) if found.data_type == all.data_type => all.values.extend(found.values),
                // Values of another type may not compare in the reader as they would here.
                _ => return Ok(None),
            }
        }
        Ok(Some(all))
    }

    fn values_of(&mut self, expression: &str, most: usize) -> Result<Option<Values>> {
        let question = (expression.to_owned(), most);
        if !self.values.contains_key(&question) {
            self.values.insert(question.clone(), self.delta.values(expression, most)?);
        }
        Ok(self.values[&question].clone())
    }
}
