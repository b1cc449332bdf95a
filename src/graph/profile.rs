//! What an environment means for a run.

/// The environment of `downriver dev`.
pub const DEV: &str = "dev";
pub const PROD: &str = "prod";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Whether rows that cannot be computed again are guarded: by holds, kept tables and `adopt`.
    pub protects_history: bool,
    /// Without it, a schedule runs only if it says `run_in_dev`.
    pub runs_schedules: bool,
    /// Whether buckets and source tables are checked for changes unasked.
    pub polls_sources: bool,
    /// Whether a statement that may write outside the environment's own warehouse is refused.
    pub is_confined: bool,
    /// Whether what is unedited is read from production, where the engine can do that.
    pub defers_to_production: bool,
}

impl Profile {
    pub const PRODUCTION: Self = Self {
        protects_history: true,
        runs_schedules: true,
        polls_sources: true,
        is_confined: false,
        defers_to_production: false,
    };

    pub const DEVELOPMENT: Self = Self {
        protects_history: false,
        runs_schedules: false,
        polls_sources: false,
        is_confined: true,
        defers_to_production: true,
    };

    pub fn of(environment: &str) -> Self {
        if environment == DEV { Self::DEVELOPMENT } else { Self::PRODUCTION }
    }
}
