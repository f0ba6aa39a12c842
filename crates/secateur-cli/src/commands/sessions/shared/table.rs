//! Formatting sessions as a table.

use secateur::catalog::SessionEntry;

use crate::ui::text::{self, shortened};

const NAME_CHARS: usize = 48;
const ID_CHARS: usize = 24;

/// A column that would be empty for every session is left out.
pub(crate) fn table(sessions: &[SessionEntry]) -> String {
    type Column = (&'static str, fn(&SessionEntry) -> Option<String>);
    let mut columns: Vec<Column> = vec![
        ("ID", |session| Some(session.id.clone())),
        ("Last active", |session| Some(text::time(session.last_active))),
        ("Source", |session| Some(session.source.clone())),
        ("User", |session| session.user_id.as_deref().map(|id| shortened(id, ID_CHARS))),
        ("Chat", |session| session.chat_id.as_deref().map(|id| shortened(id, ID_CHARS))),
        ("Workspace", |session| session.workspace.as_deref().map(last_folder)),
        ("Title", |session| Some(marked_title(session))),
        ("Messages", |session| Some(text::count(session.message_count))),
    ];
    columns.retain(|(_, cell)| sessions.is_empty() || sessions.iter().any(|session| cell(session).is_some()));
    let header: Vec<_> = columns.iter().map(|(name, _)| *name).collect();
    let row = |session| columns.iter().map(|(_, cell)| cell(session).unwrap_or_default()).collect();
    text::table(&header, sessions.iter().map(row), header.len() - 1)
}

fn last_folder(path: &str) -> String {
    path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default().to_owned()
}

fn marked_title(session: &SessionEntry) -> String {
    let marks = [(session.pinned, "[pinned] "), (session.archived, "[archived] "), (session.frozen, "[frozen] ")];
    let marks: String = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| *mark).collect();
    let name = session.title.as_ref().or(session.preview.as_ref()).map_or("", String::as_str);
    marks + &shortened(name, NAME_CHARS)
}
