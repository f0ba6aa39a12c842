//! Reads from the config when Hermes automatically deletes old sessions.

use secateur::HermesRelease;
use secateur::deletion::RETENTION_NOTICE_DAYS;

use super::phrases::naming;
use crate::config::Config;
use crate::errors;
use crate::global::Global;
use crate::ui;

/// The retention period in days, or `None` if retention is off. As in Hermes, an unreadable config means the defaults.
pub(crate) fn retention_days(global: &Global) -> Option<u64> {
    config_or_defaults(global).retention_days(release(global))
}

/// As [`retention_days`], but without assuming that a Hermes before 0.22 will be upgraded.
pub(crate) fn retention_in_force(global: &Global) -> Option<u64> {
    let config = config_or_defaults(global);
    let release = release(global);
    config.retention_days(release).filter(|_| config.is_retention_in_force(release))
}

/// The idle days after which a session must be frozen, to be ahead of this retention period.
pub(crate) fn ahead_of_retention(days: u64) -> u64 {
    days.saturating_sub(RETENTION_NOTICE_DAYS)
}

pub(crate) fn warn_of_retention(ids: &[String], days: u64) {
    if !ids.is_empty() {
        ui::warn(format_args!(
            "Hermes's retention will delete {}, idle for over {days} days, when it next runs",
            naming(ids)
        ));
        ui::hint("keep them with `secateur sessions freeze`, or `secateur config set sessions.auto_prune false`");
    }
}

fn config_or_defaults(global: &Global) -> Config {
    global.config().inspect_err(|error| ui::warn(errors::describe(error))).unwrap_or_else(|_| Config::defaults())
}

fn release(global: &Global) -> Option<HermesRelease> {
    global.open_to_read().ok()?.hermes_release().ok()
}
