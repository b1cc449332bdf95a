//! Phrases that many messages share.

pub const INTERRUPTED: &str = "its last run was cut off or failed, after writes that cannot be undone";

/// "1 file", "3 files".
use itertools::Itertools;

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// "a, b, c and 4 more".
pub fn some_of<Item: ToString>(items: impl IntoIterator<Item = Item>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The known name that `given` is most likely a typo of.
pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let allowed = (given.chars().count() / 4).clamp(1, 3);
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&given, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, name)| name)
}

pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(given, known).map(|name| format!("did you mean `{name}`?"))
}

/// A path or name as one word of a shell command that we suggest.
pub fn shell_word(text: &str) -> String {
    shell_words::quote(text).into_owned()
}

pub fn staleness(since: chrono::DateTime<chrono::Utc>) -> String {
    format!("it has not changed since {}", since.format("%F %T UTC"))
}

pub fn waiting_for(file: &str) -> String {
    format!("it waits for {file}, which is still being written")
}

pub fn duration(millis: u64) -> String {
    match millis {
        0..1000 => format!("{millis}ms"),
        1000..60_000 => format!("{:.1}s", millis as f64 / 1000.0),
        _ => humantime::format_duration(std::time::Duration::from_secs(millis / 1000)).to_string(),
    }
}

pub fn time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// Enough of a statement to find it by.
pub fn first_words(sql: &str) -> String {
    sql.split_whitespace().take(3).join(" ")
}
