//! Statements that change one of the engine's settings.

use super::functions::lists;
use super::tokens::{self, Kind, Token};

/// Settings that change how a query runs, and not what it gives. Any other counts as logic.
const TUNING: &str = "threads worker_threads external_threads async_threads pin_threads allocator_background_threads \
    memory_limit max_memory operator_memory_limit block_allocator_memory write_buffer_row_group_memory_limit \
    temp_directory max_temp_directory_size checkpoint_threshold checkpoint_on_detach wal_autocheckpoint \
    wal_autocheckpoint_entries auto_checkpoint_skip_wal_threshold force_checkpoint enable_checkpoint_on_shutdown \
    disable_checkpoint_on_shutdown enable_progress_bar disable_progress_bar enable_progress_bar_print \
    enable_print_progress_bar disable_print_progress_bar progress_bar_time enable_profiling disable_profiling \
    profiling_mode profiling_output profiling_coverage profiling_renderer_settings custom_profiling_settings \
    enable_logging logging_level logging_mode logging_storage enable_http_logging redact_http_logs \
    enable_object_cache disable_object_cache enable_external_file_cache validate_external_file_cache \
    enable_http_metadata_cache parquet_metadata_cache cache_local_files autoinstall_known_extensions \
    autoload_known_extensions autoinstall_extension_repository custom_extension_repository extension_directory \
    extension_directories extension_repository_directory allow_community_extensions allow_unsigned_extensions \
    allow_extensions_metadata_mismatch allow_extension_repositories secret_directory default_secret_storage \
    allow_persistent_secrets allow_unredacted_secrets @@query_label";
/// The settings that extensions have for connections and credentials.
const TUNING_PREFIXES: &[&str] = &["s3_", "http_", "azure_", "external_file_cache_"];

/// The other settings that the engine has only once, for all connections.
const ENGINE_WIDE: &str = "access_mode allocator_bulk_deallocation_flush_threshold allowed_configs \
    allowed_directories allowed_paths custom_user_agent disabled_compression_methods disabled_filesystems \
    disabled_log_types disabled_optimizers enabled_log_types enable_external_access lock_configuration \
    standard_vector_size storage_compatibility_version";

/// A `SET`, a `RESET` or a `PRAGMA`. A variable is no setting.
pub struct Setting<'a> {
    /// In lower case.
    pub name: String,
    /// The tokens from the name on.
    pub rest: &'a [Token],
}

impl<'a> Setting<'a> {
    pub fn of(statement: &'a [Token]) -> Option<Self> {
        let rest = match statement {
            [verb, ..] if !verb.is_any(&["set", "reset", "pragma"]) => return None,
            [_, word, _, ..] if word.is("variable") => return None,
            [_, scope, _, ..] if scope.is_any(&["global", "session", "local"]) => &statement[2..],
            _ => statement.get(1..)?,
        };
        // GoogleSQL's `@@name` can be two tokens.
        let length = 1 + usize::from(rest.first()?.is("@@"));
        let name: String = rest.iter().take(length).map(|token| token.value.to_ascii_lowercase()).collect();
        Some(Self { name, rest })
    }

    pub fn is_tuning(&self) -> bool {
        lists(TUNING, &self.name) || TUNING_PREFIXES.iter().any(|start| self.name.starts_with(start))
    }

    /// The comma-separated parts of its value.
    pub fn values(&self) -> Vec<String> {
        let given = self.rest[1..].iter().filter(|token| token.kind != Kind::Other && !token.is("to"));
        given.flat_map(|token| token.value.split(',')).map(|part| part.trim().replace('"', "")).collect()
    }
}

/// The schemas in which bare table names are looked for from this statement on, if it says.
pub fn search_path(statement: &[Token]) -> Option<Vec<String>> {
    let path = match Setting::of(statement) {
        Some(setting) if lists("search_path schema", &setting.name) => setting.values(),
        None if statement.first()?.is("use") => vec![statement[1..].iter().map(|part| part.value.as_str()).collect()],
        _ => return None,
    };
    Some(path.iter().map(|schema| schema.to_ascii_lowercase()).collect())
}

/// The statement so that it holds for one connection. Without `SESSION`, most settings hold for all.
pub fn for_one_connection(sql: &str, statement: &[Token]) -> Option<String> {
    let setting = Setting::of(statement)?;
    // `SET schema` and `SET TIME ZONE` take no scope, and hold for one connection anyway.
    if setting.is_tuning() || lists(ENGINE_WIDE, &setting.name) || lists("schema time", &setting.name) {
        return None;
    }
    let is_call = statement[0].is("pragma") && !setting.rest.get(1).is_some_and(|next| next.is("="));
    let verb = if statement[0].is("reset") { "RESET" } else { "SET" };
    (!is_call).then(|| format!("{verb} SESSION {}", &sql[tokens::extent(setting.rest)]))
}
