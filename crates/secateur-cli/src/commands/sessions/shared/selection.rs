//! Showing the sessions that a command has chosen, before and after it acts.

use std::io::{self, Write};

use anyhow::Result;
use secateur::catalog::{SessionEntry, Spared};

use super::table::table;
use crate::global::Global;
use crate::ui::{self, text};

const SHOWN: usize = 15;

pub(crate) fn note_spared(spared: Spared) {
    let reasons = [
        (spared.open, "not ended"),
        (spared.pinned, "pinned, or continuing a pinned session"),
        (spared.leased, "in use by an agent"),
        (spared.continued, "continued by a session that stays"),
    ];
    for (count, reason) in reasons.into_iter().filter(|(count, _)| *count > 0) {
        ui::note(format_args!("left alone as {reason}: {}", text::counted(count, "matching session")));
    }
}

/// Lists the first few sessions and asks for confirmation.
pub(crate) fn confirm(global: &Global, verb: &str, sessions: &[SessionEntry]) -> Result<()> {
    if !global.ui().yes {
        let (shown, rest) = sessions.split_at(sessions.len().min(SHOWN));
        writeln!(io::stderr(), "{}", table(shown))?;
        if !rest.is_empty() {
            ui::note(format_args!("and {} more, which --dry-run lists", text::count(rest.len() as u64)));
        }
    }
    global.ui().confirm(&format!("{verb} {}?", text::counted(sessions.len() as u64, "session")))
}

pub(crate) fn print_selection(global: &Global, sessions: &[SessionEntry], verb: &str) -> Result<()> {
    global.ui().print(&sessions, |out| write_selection(out, sessions, verb))
}

pub(crate) fn write_selection(out: &mut dyn Write, sessions: &[SessionEntry], verb: &str) -> io::Result<()> {
    match sessions.len() {
        0 => writeln!(out, "No sessions match."),
        count => writeln!(out, "{}\n{verb} {}.", table(sessions), text::counted(count as u64, "session")),
    }
}
