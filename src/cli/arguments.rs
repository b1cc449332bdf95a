//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::graph::{Naming, Selection, parse_duration};
use crate::source::remote::TAGS;

/// Keeps a warehouse equal to a folder or git branch of SQL, and rebuilds as little as it can.
#[derive(Parser)]
#[command(
    name = "downriver",
    version,
    after_help = "Exit status: 0 done; 1 a node or partition failed or is held; 2 the project or the call is wrong."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The project's folder
    #[arg(long, global = true, default_value = ".", value_name = "DIR", env = "DOWNRIVER_PROJECT")]
    pub project: PathBuf,
    /// The DuckDB file [default: DIR/.downriver/NAME.duckdb]
    #[arg(long, global = true, value_name = "FILE", env = "DOWNRIVER_DB")]
    pub db: Option<PathBuf>,
    /// The environment [default: dev for `dev`, else prod]
    #[arg(long, global = true, value_name = "NAME", env = "DOWNRIVER_ENV", value_parser = parse_environment)]
    pub env: Option<String>,
    /// Project variables, as a=1,b=2
    #[arg(long, global = true, value_name = "NAME=VALUE", env = "DOWNRIVER_VARS", hide_env_values = true, value_parser = parse_variables)]
    pub vars: Vec<Variables>,
    /// Where to build, or which engine a new project is for [default: as downriver.yaml says]
    #[arg(long, global = true, env = "DOWNRIVER_ENGINE")]
    pub engine: Option<crate::compile::settings::Engine>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How to write logs [default: journal under systemd, else text]
    #[arg(long, global = true, value_name = "FORMAT", env = "DOWNRIVER_LOG_FORMAT")]
    pub log_format: Option<LogFormat>,
    #[command(flatten)]
    pub dataform: Dataform,
}

#[derive(Args)]
#[command(next_help_heading = "Options for Dataform projects")]
pub struct Dataform {
    /// Replaces the project's default project
    #[arg(long, global = true, value_name = "NAME")]
    default_database: Option<String>,
    /// Replaces its default dataset
    #[arg(long, global = true, value_name = "NAME")]
    default_schema: Option<String>,
    /// Replaces its dataset for assertions
    #[arg(long, global = true, value_name = "NAME")]
    assertion_schema: Option<String>,
    /// Added to each project's name
    #[arg(long, global = true, value_name = "TEXT")]
    database_suffix: Option<String>,
    /// Added to each dataset's name
    #[arg(long, global = true, value_name = "TEXT")]
    schema_suffix: Option<String>,
    /// Put before each table's name
    #[arg(long, global = true, value_name = "TEXT")]
    table_prefix: Option<String>,
    /// What `Date` gives in JavaScript, as 2027-01-31T06:00:00Z [default: the present]
    #[arg(long, global = true, value_name = "TIME")]
    pub now: Option<chrono::DateTime<chrono::Utc>>,
}

impl Dataform {
    pub fn naming(&self) -> Naming {
        Naming {
            default_database: self.default_database.clone(),
            default_schema: self.default_schema.clone(),
            assertion_schema: self.assertion_schema.clone(),
            database_suffix: self.database_suffix.clone(),
            schema_suffix: self.schema_suffix.clone(),
            table_prefix: self.table_prefix.clone(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Journal,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Bring the warehouse up to date, once
    Run {
        #[command(flatten)]
        select: Select,
        #[command(flatten)]
        confirm: Confirm,
        #[command(flatten)]
        git: Git,
        #[command(flatten)]
        force: Force,
    },
    /// Rebuild on each save, in the dev environment
    Dev {
        #[command(flatten)]
        select: Select,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Follow the folder or a git branch, and run schedules
    Watch {
        #[command(flatten)]
        git: Git,
        #[command(flatten)]
        daemon: Daemon,
        /// How often to ask the remote
        #[arg(long, default_value = "30s", env = "DOWNRIVER_POLL", value_parser = parse_poll)]
        poll: Duration,
    },
    /// Show what would be rebuilt, and why
    Plan(Plan),
    /// Force a rebuild of some models or partitions
    Refresh(RefreshArguments),
    /// Show how each model stands
    Status,
    /// Show the last runs: what was built, and why
    History {
        /// How many runs to show
        #[arg(long, short = 'n', default_value_t = 10)]
        limit: usize,
    },
    /// List a model's partitions
    Partitions(Partitions),
    /// Run a query that only reads
    Query {
        sql: String,
        /// The most rows to print [default: 100 on a terminal, else all]
        #[arg(long)]
        limit: Option<usize>,
        /// Print CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
        /// The SQL that it is written in [default: the project's, or else the engine's]
        #[arg(long)]
        dialect: Option<crate::sql::Dialect>,
    },
    /// Compare each derived table with a build from scratch
    Verify(Select),
    /// Print the graph, touching no warehouse or network
    Compile,
    /// Run the unit tests, and each model's tests on its table as it is
    Test(Test),
    /// Start a project
    Init {
        /// Where to write it [default: the --project folder]
        folder: Option<PathBuf>,
        #[arg(long, default_value = "starter")]
        template: super::init::Template,
    },
    /// Copy the first rows of each declared source from BigQuery to the files that `sources` names
    Sample(Sample),
    /// Take over the tables that something else built in BigQuery, and run
    Adopt {
        #[command(flatten)]
        git: Git,
        #[command(flatten)]
        force: Force,
    },
    /// Stop automatic work until `resume`
    Pause {
        /// Wait until the runs that are under way have ended
        #[arg(long)]
        wait: bool,
    },
    /// Cancel the work that is running or queued: all of it, or one model's
    Stop {
        #[arg(value_name = "MODEL")]
        positional: Option<String>,
        /// The same as MODEL
        #[arg(long = "model", value_name = "MODEL", conflicts_with = "positional")]
        named: Option<String>,
    },
    /// Start automatic work again
    Resume,
    /// Bring back the table that an incremental model's last rebuild replaced
    Restore {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        force: Force,
    },
    /// Recover a damaged DuckDB file into a new one, and keep the damaged one
    Repair,
    /// Drop orphans and kept tables. Those that hold rows which cannot be computed again need --force
    Prune {
        /// Only for these models
        #[arg(long = "model", value_name = "MODEL", value_delimiter = ',')]
        models: Vec<String>,
        /// Delete the rows of partitions that are no longer listed, instead
        #[arg(long)]
        missing: bool,
        /// Only show what would go
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        force: Force,
    },
    /// Print a script that completes commands and options in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of downriver.yaml
    Schema,
}

#[derive(Args)]
pub struct Sample {
    /// The most rows of each table or shard
    #[arg(long, default_value_t = 10_000)]
    pub rows: usize,
    /// How many of a wildcard table's shards, from the last
    #[arg(long, default_value_t = 7)]
    pub shards: usize,
    /// Write over files that are there
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub struct Test {
    /// Only the unit tests, which read no table
    #[arg(long)]
    pub unit: bool,
    /// Run the models' tests also where queries are billed, as in BigQuery
    #[arg(long, conflicts_with = "unit")]
    pub data: bool,
}

#[derive(Args)]
pub struct Confirm {
    /// Do what the plan with this id showed, or nothing if that is out of date
    #[arg(id = "confirm", long = "confirm", value_name = "ID")]
    pub id: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Force {
    /// Go on though the warehouse belongs to another branch, project or environment
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Model {
    #[arg(value_name = "MODEL")]
    positional: Option<String>,
    /// The same as MODEL
    #[arg(long = "model", value_name = "MODEL")]
    named: Option<String>,
}

impl Model {
    pub fn name(self) -> String {
        self.positional.or(self.named).unwrap_or_default()
    }
}

#[derive(Args, Default)]
pub struct Git {
    /// A repository: a path, or an HTTPS or SSH address. A token is read from DOWNRIVER_GIT_TOKEN
    #[arg(long = "git", value_name = "URL", env = "DOWNRIVER_GIT", hide_env_values = true)]
    pub url: Option<String>,
    /// A branch or tag [default: the remote's default branch]
    #[arg(long, requires = "url", env = "DOWNRIVER_BRANCH")]
    branch: Option<String>,
    /// A tag, also where a branch has the same name
    #[arg(long, requires = "url")]
    tag: Option<String>,
    /// The project's folder within the repository
    #[arg(long, value_name = "PATH", requires = "url", env = "DOWNRIVER_SUBDIR")]
    pub subdir: Option<String>,
    /// A private key [default: the agent, then ~/.ssh/id_*]
    #[arg(long, value_name = "FILE", env = "DOWNRIVER_SSH_KEY")]
    pub ssh_key: Option<PathBuf>,
}

impl Git {
    /// `None` is the remote's default branch.
    pub fn reference(&self) -> Option<String> {
        self.tag.as_ref().map(|tag| format!("{TAGS}{}", tag.trim_start_matches(TAGS))).or(self.branch.clone())
    }
}

#[derive(Args)]
pub struct Daemon {
    /// Serve the page and metrics here. A bare port means loopback [default for `dev`: 9180, or any free port]
    #[arg(long, value_name = "[HOST:]PORT", env = "DOWNRIVER_LISTEN", value_parser = crate::web::parse_address)]
    pub listen: Option<SocketAddr>,
    /// A name by which browsers may reach the page, beside localhost and IP addresses
    #[arg(long, value_name = "NAME", env = "DOWNRIVER_ALLOW_HOST", value_delimiter = ',')]
    pub allow_host: Vec<String>,
    /// Post failures, holds and recoveries here, in a form that Slack accepts
    #[arg(long, value_name = "URL", env = "DOWNRIVER_NOTIFY_URL", hide_env_values = true)]
    pub notify_url: Option<String>,
    #[command(flatten)]
    pub force: Force,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub select: Select,
    /// Compare with this git revision, and not with the warehouse
    #[arg(long, value_name = "REV")]
    pub from: Option<String>,
    /// Plan this git revision, and not the folder as it is
    #[arg(long, value_name = "REV")]
    pub to: Option<String>,
    #[arg(long, default_value = "text")]
    pub format: PlanFormat,
    /// Exit with status 1 if the plan has any of these
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub fail_on: Vec<Gate>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Gate {
    /// An existing table is built again whole, or would be but for a hold
    FullRebuild,
    /// The same, of an incremental table
    IncrementalRebuild,
    /// A change is held, or is a rebuild that may lose history
    Hold,
    /// Anything is built
    Change,
}

#[derive(Args)]
pub struct Select {
    /// Models or actions by name [default: all]
    #[arg(long = "model", visible_alias = "actions", alias = "source", value_name = "MODEL", value_delimiter = ',', num_args = 1..)]
    pub names: Vec<String>,
    /// Models or actions by tag
    #[arg(long, value_delimiter = ',', num_args = 1..)]
    pub tags: Vec<String>,
    /// Add all that they read
    #[arg(long)]
    pub include_deps: bool,
    /// Add all that read them
    #[arg(long)]
    pub include_dependents: bool,
}

impl From<Select> for Selection {
    fn from(select: Select) -> Self {
        Self {
            names: select.names,
            tags: select.tags,
            include_dependencies: select.include_deps,
            include_dependents: select.include_dependents,
        }
    }
}

#[derive(Args)]
pub struct RefreshArguments {
    #[command(flatten)]
    pub select: Select,
    /// Every model
    #[arg(long, conflicts_with_all = ["names", "tags"])]
    pub all: bool,
    /// Rebuild incremental tables from nothing. The old table is kept
    #[arg(long, visible_alias = "full", conflicts_with_all = ["partition", "errored_partitions", "keep_history"])]
    pub full_refresh: bool,
    /// Replace only these: a key, a value, column=value, or dates as FROM..TO
    #[arg(long, value_delimiter = ',')]
    pub partition: Vec<String>,
    /// Try the partitions that errored again
    #[arg(long)]
    pub errored_partitions: bool,
    /// Apply a held change to new rows only
    #[arg(long)]
    pub keep_history: bool,
    /// Only show what it would build
    #[arg(long, conflicts_with = "confirm")]
    pub dry_run: bool,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub force: Force,
}

#[derive(Args)]
pub struct Partitions {
    #[command(flatten)]
    pub model: Model,
    /// Only those whose last load failed
    #[arg(long)]
    pub errored: bool,
    /// Only those not yet loaded
    #[arg(long)]
    pub pending: bool,
    /// Only those that are no longer listed
    #[arg(long)]
    pub missing: bool,
}

#[derive(Clone)]
pub struct Variables(pub Vec<(String, String)>);

/// A comma starts a new pair only if a name and `=` follow it, so a value may be a list.
fn parse_variables(text: &str) -> Result<Variables, String> {
    if text.is_empty() {
        return Ok(Variables(Vec::new()));
    }
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_.-".contains(letter));
    let mut pairs: Vec<(String, String)> = Vec::new();
    for part in text.split(',') {
        match (part.split_once('=').filter(|(name, _)| is_name(name.trim())), pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.trim().to_owned(), value.to_owned())),
            (None, Some((_, value))) => value.extend([",", part]),
            (None, None) => return Err("write NAME=VALUE".to_owned()),
        }
    }
    Ok(Variables(pairs))
}

fn parse_environment(name: &str) -> Result<String, String> {
    let is_plain = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
    is_plain.then(|| name.to_owned()).ok_or_else(|| "use letters, digits, - and _".to_owned())
}

fn parse_poll(text: &str) -> Result<Duration, String> {
    parse_duration(text)
        .and_then(|poll| if poll.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(poll) })
}
