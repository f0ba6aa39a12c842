//! `secateur sessions list`.

use anyhow::Result;
use secateur::catalog::{Listing, SessionEntry};

use crate::commands::Global;
use crate::ui::{self, text};

const NAME_CHARS: usize = 48;

/// List conversations, the latest first
///
/// A conversation that went on under new ids shows as its last segment. Archived sessions and subagents are left out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions list --source telegram --limit 50")]
pub(crate) struct Args {
    /// Only from this source, such as cli, cron or telegram
    #[arg(long)]
    source: Option<String>,
    /// The most to show; a negative number shows all
    #[arg(long, default_value_t = 20, value_name = "N", allow_negative_numbers = true)]
    limit: isize,
    /// Only those whose repository or working folder contains this
    #[arg(long, value_name = "TEXT")]
    workspace: Option<String>,
    /// Also archived and hidden sessions, subagents, and each segment of a conversation
    #[arg(long)]
    all: bool,
    /// List the frozen sessions instead
    #[arg(long)]
    frozen: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let limit = usize::try_from(self.limit).unwrap_or(usize::MAX);
        let mut listing = Listing::default();
        (listing.source, listing.workspace, listing.all) = (self.source, self.workspace, self.all);
        listing.frozen = self.frozen;
        listing.limit = limit.saturating_add(1);
        let store = global.open_to_read()?;
        let mut sessions = store.list_sessions(&listing)?;
        let has_more = sessions.len() > limit;
        sessions.truncate(limit);
        global.ui().print(&sessions, |out| match sessions.is_empty() {
            true => writeln!(out, "No sessions found."),
            false => writeln!(out, "{}", table(&sessions)),
        })?;
        if has_more {
            ui::hint(format_args!("there are more; --limit {} shows further ones", limit.max(10).saturating_mul(2)));
        } else if !self.frozen && store.cold_path().exists() {
            ui::hint("--frozen lists the frozen sessions");
        }
        Ok(())
    }
}

pub(crate) fn table(sessions: &[SessionEntry]) -> String {
    let has_workspaces = sessions.iter().any(|session| session.workspace.is_some());
    let row = |session: &SessionEntry| {
        let marks = [(session.pinned, "[pinned] "), (session.archived, "[archived] "), (session.frozen, "[frozen] ")];
        let marks: String = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| *mark).collect();
        let name = session.title.as_ref().or(session.preview.as_ref()).map_or("", String::as_str);
        let folder = session.workspace.as_deref().unwrap_or_default().rsplit(['/', '\\']).find(|part| !part.is_empty());
        let mut cells = vec![session.id.clone(), text::time(session.last_active), session.source.clone()];
        cells.extend(has_workspaces.then(|| folder.unwrap_or_default().to_owned()));
        cells.extend([marks + &shortened(name, NAME_CHARS), text::count(session.message_count)]);
        cells
    };
    let mut header = vec!["ID", "Last active", "Source", "Workspace", "Title", "Messages"];
    header.retain(|name| has_workspaces || *name != "Workspace");
    text::table(&header, sessions.iter().map(row), header.len() - 1)
}

pub(super) fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
