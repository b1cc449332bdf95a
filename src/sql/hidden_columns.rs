//! A call to a reader has columns that a star leaves out, such as `filename`. A subquery in its place
//! can hide none, so the stars around it must be told to.

use std::ops::Range;

use super::tokens::{self, Token};

const ENDS_SELECT: &[&str] = &["union", "except", "intersect", ";"];

/// The `SELECT` in whose `FROM` clause a read stands.
pub struct Enclosing<'a> {
    /// All its tokens, with those of its subqueries.
    all: &'a [Token],
    /// The places of its own.
    own: Vec<usize>,
    alias: Option<&'a Token>,
}

impl<'a> Enclosing<'a> {
    pub fn of(all: &'a [Token], read: &Range<usize>) -> Self {
        let at = all.partition_point(|token| token.range.start < read.start);
        let mut starts = vec![0];
        for (place, token) in all[..at].iter().enumerate() {
            if token.opens() {
                starts.push(place + 1);
            } else if token.closes() {
                starts.pop();
            } else if let (Some(start), true) = (starts.last_mut(), token.is_any(ENDS_SELECT)) {
                *start = place + 1;
            }
        }
        let start = starts.pop().unwrap_or(0);
        let mut own = Vec::new();
        let mut end = start;
        while let Some(token) = all.get(end).filter(|token| !token.closes() && !token.is_any(ENDS_SELECT)) {
            own.push(end - start);
            end = 1 + if token.opens() { tokens::closing(all, end) } else { end };
        }
        let alias = all.iter().find(|token| token.range.start >= read.end && !token.is("as"));
        Self { all: &all[start..end], own, alias }
    }

    /// Not where `COLUMNS` could take it in.
    pub fn can_use(&self, column: &str) -> bool {
        self.all.windows(2).any(|two| two[1].is(column) && !two[0].is("as"))
            && !self.all.windows(2).any(|two| two[0].is("columns") && two[1].is("("))
    }

    /// The edits that make its stars leave out `columns`.
    pub fn hiding(&self, columns: &str) -> Vec<(Range<usize>, String)> {
        let all = self.all;
        let before = |place: usize, text: String| (all[place].range.start..all[place].range.start, text);
        let after = |place: usize, text: String| (all[place].range.end..all[place].range.end, text);
        if !self.own.iter().any(|place| all[*place].is("select")) {
            let from = self.own.iter().find(|place| all[**place].is("from"));
            return Vec::from_iter(from.map(|from| before(*from, format!("SELECT * EXCLUDE ({columns}) "))));
        }
        let is_star_of_the_read = |place: &usize| match &all[..=*place] {
            [.., table, dot, star] if dot.is(".") => {
                star.is("*") && self.alias.is_some_and(|alias| alias.value.eq_ignore_ascii_case(&table.value))
            }
            [.., previous, star] => star.is("*") && previous.is_any(&["select", "distinct", ","]),
            _ => false,
        };
        let edit = |star: usize| match &all[star + 1..] {
            [word, open, ..] if word.is("exclude") && open.is("(") => vec![after(star + 2, format!("{columns}, "))],
            [word, _, ..] if word.is("exclude") => {
                vec![before(star + 2, format!("({columns}, ")), after(star + 2, ")".to_owned())]
            }
            _ => vec![after(star, format!(" EXCLUDE ({columns})"))],
        };
        self.own.iter().copied().filter(is_star_of_the_read).flat_map(edit).collect()
    }
}
