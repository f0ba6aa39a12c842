//! Saying which store a command works on, and warning of what around it makes the work wrong or unsafe.

use secateur::maintain::JournalMode;

use crate::config::Config;

/// `database.journal_mode`, if the config sets it. Hermes takes any value but `delete` for `wal`.
pub(crate) fn configured_journal_mode(config: &Config) -> Option<JournalMode> {
    let is_delete = config.expanded("database.journal_mode")?.as_str()?.trim().eq_ignore_ascii_case("delete");
    Some(if is_delete { JournalMode::Delete } else { JournalMode::Wal })
}
