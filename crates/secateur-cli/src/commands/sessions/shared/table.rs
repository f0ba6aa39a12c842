//! Formatting sessions as a table.

use secateur::catalog::SessionEntry;

use crate::ui::text::{self, shortened};

const NAME_CHARS: usize = 48;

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
