//! Reads from the config when Hermes automatically deletes old sessions.

use crate::config::Config;
use crate::errors;
use crate::global::Global;
use crate::ui;

/// The retention period in days, or `None` if retention is off. As in Hermes, an unreadable config means the defaults.
pub(crate) fn retention_days(global: &Global) -> Option<u64> {
    let config = global.config().inspect_err(|error| ui::warn(errors::describe(error)));
    let release = global.open_to_read().ok().and_then(|store| store.hermes_release().ok());
    config.unwrap_or_else(|_| Config::defaults()).retention_days(release)
}
