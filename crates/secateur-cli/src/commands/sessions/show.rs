//! `secateur sessions show`.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::styling::Style;
use secateur::catalog::HistoryEntry;

use crate::global::Global;
use crate::ui::text::shortened;
use crate::ui::{self, text};

const RESULT_LINES: usize = 8;
const LINE_CHARS: usize = 200;

/// Print a session's history as a person would read it
///
/// Each message appears once, in its first place. Turns that a compaction took out of the context are marked as
/// archived, and turns that the user undid are left out. A result that Hermes replaced with a stub is shown in full.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions show 20261001_0930 --last 10 --full")]
pub(crate) struct Args {
    /// The session's id, or a unique start of it
    session: String,
    /// Print tool calls and results whole, as --json always does
    #[arg(long)]
    full: bool,
    /// Only the last so many messages
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let (parent, history) = global
            .open_to_read()?
            .with_session(&self.session, |store, id| Ok((store.session_info(id)?.parent_id, store.history(id)?)))?;
        if let Some(parent) = parent {
            ui::note(format_args!("this session goes on from {parent}"));
        }
        let shown = &history[history.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        if shown.is_empty() {
            ui::note("there is no message to show");
        }
        global.ui().print(&shown, |out| shown.iter().try_for_each(|entry| self.write(out, entry)))
    }

    fn write(&self, out: &mut dyn Write, entry: &HistoryEntry) -> io::Result<()> {
        let (bold, dim) = (Style::new().bold(), Style::new().dimmed());
        let speaker = entry.tool_name.as_ref().map_or(entry.role.clone(), |tool| format!("{} {tool}", entry.role));
        let (time, state) = (text::time(entry.timestamp), if entry.live { "" } else { "  archived" });
        writeln!(out, "{bold}{}{bold:#}  {dim}{time}  #{}{state}{dim:#}", text::line(&speaker), entry.message_id)?;
        let is_cut = entry.role == "tool" && !self.full;
        let mut lines = entry.text.trim_end().lines();
        for line in lines.by_ref().take(if is_cut { RESULT_LINES } else { usize::MAX }) {
            writeln!(out, "  {}", text::block(&shortened(line, if is_cut { LINE_CHARS } else { usize::MAX })))?;
        }
        if let left_out @ 1.. = lines.count() as u64 {
            writeln!(out, "  {dim}[{}; --full shows all]{dim:#}", text::counted(left_out, "more line"))?;
        }
        if entry.images > 0 {
            writeln!(out, "  {dim}[{}]{dim:#}", text::counted(entry.images as u64, "image"))?;
        }
        for call in &entry.tool_calls {
            let arguments = shortened(&call.arguments, if self.full { usize::MAX } else { LINE_CHARS });
            writeln!(out, "  -> {}", text::line(&format!("{} {arguments}", call.name)))?;
        }
        writeln!(out)
    }
}
