//! What an engine can do, and what its work costs. Planning and building go by this, never by its name.

use crate::sql::Dialect;

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub dialect: Dialect,
    /// Whether `CREATE` and `DROP` join a transaction, so that a failed script leaves nothing behind.
    pub has_transactional_ddl: bool,
    /// Whether other programs and hosts write to the warehouse while downriver has it open.
    pub is_shared: bool,
    /// Whether it can note the rows of a load, so that the load can be taken back.
    pub keeps_journals: bool,
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Costs {
    /// Work takes time on this machine.
    Time {
        /// To group one value of the old and new rows.
        nanos_per_compared_value: u64,
    },
    /// Work is billed by the bytes that it reads.
    Bytes {
        /// To keep, and then to compare, one value.
        per_compared_value: u64,
        /// The least that a query is billed.
        least: u64,
    },
}

impl Costs {
    pub fn are_billed(self) -> bool {
        matches!(self, Self::Bytes { .. })
    }
}
