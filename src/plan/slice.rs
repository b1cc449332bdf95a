//! Which key a slice goes by, or that a whole build is cheaper after all.

use super::reason::WhyWhole;
use crate::ledger::{Built, Values};

/// When more than this part of an input has changed, a whole build is quicker than a slice.
pub const LARGEST_SLICED_SHARE: f64 = 0.5;
/// A slice costs more per row than a whole build: it also deletes and compares.
const LARGEST_SHARE_OF_A_SLOW_TABLE: f64 = 0.3;
const SLOW_MILLIS: u64 = 250;
/// Rows are mostly stored in date order, so a filter on any other key must read all of a column.
const SHARE_FOR_AN_UNSORTED_KEY: f64 = 0.03;

/// A slice by one key, as it was measured.
#[derive(Clone, Copy)]
pub struct Candidate<'k> {
    pub column: &'k str,
    pub values: &'k Values,
    /// About what part of the table it is.
    pub share: f64,
    /// What it would be billed.
    pub bytes: u64,
}

/// What a slice has to beat.
#[derive(Clone, Copy)]
pub enum WholeBuild {
    /// It takes the time that the table's record has.
    Timed,
    Billed {
        bytes: u64,
        /// Whether a reach bounds the slice in time.
        has_reach: bool,
    },
}

pub fn choose<'k>(built: &Built, whole: WholeBuild, candidates: &[Candidate<'k>]) -> Result<Candidate<'k>, WhyWhole> {
    let candidates = candidates.iter().copied();
    match whole {
        WholeBuild::Timed => {
            let is_slow = built.expected_millis() > SLOW_MILLIS;
            let cost = |slice: &Candidate<'_>| {
                slice.share + if is_slow && !slice.values.are_times() { SHARE_FOR_AN_UNSORTED_KEY } else { 0.0 }
            };
            let size = |slice: &Candidate<'_>| slice.values.values.len();
            let cheapest =
                candidates.min_by(|one, other| cost(one).total_cmp(&cost(other)).then(size(one).cmp(&size(other))));
            let cheapest = cheapest.ok_or(WhyWhole::NoSharedKey)?;
            let largest = if is_slow { LARGEST_SHARE_OF_A_SLOW_TABLE } else { LARGEST_SLICED_SHARE };
            if cheapest.share > largest { Err(WhyWhole::Share(cheapest.share)) } else { Ok(cheapest) }
        }
        WholeBuild::Billed { bytes, has_reach } => {
            let cheapest =
                candidates.min_by_key(|slice| (slice.bytes, !slice.values.are_times(), slice.values.values.len()));
            let cheapest = cheapest.ok_or(WhyWhole::NoSharedKey)?;
            if cheapest.bytes <= bytes {
                return Ok(cheapest);
            }
            let could_be_bounded = !cheapest.values.are_times() && !has_reach;
            Err(WhyWhole::Billed { column: cheapest.column.to_owned(), could_be_bounded })
        }
    }
}
