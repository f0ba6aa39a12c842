//! Forking: copying a conversation, up to one of its messages, into a session that does not depend on it.

mod rows;

use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::record::{BATCH_ROWS, Record};
use crate::hermes::row::Changes;
use crate::hermes::session::{BRANCH_KEY, DELEGATE_KEY, NewSession, REARM_KEY, RESET_KEY, new_session_id};
use crate::hermes::title::clean_title;
use crate::message::MessageId;
use crate::ops::client::Client;
use crate::ops::sessions::{self, TakenTitle};
use crate::setters::setters;

const WORKSPACE_COLUMNS: [&str; 3] = ["cwd", "git_repo_root", "git_branch"];

/// Where [`Store::fork`](crate::Store::fork) ends the copy, and what it calls it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Fork {
    /// The last message to copy, from the live transcript or the full history. By default all are copied.
    pub at: Option<MessageId>,
    /// The new session's id. By default one is made.
    pub id: Option<String>,
    /// By default the source's title. A number is added if it must be unique.
    pub title: Option<String>,
}

setters!(Fork {
    with_at => at: some MessageId,
    with_id => id: some_into String,
    with_title => title: some_into String,
});

struct Source {
    session: NewSession,
    is_frozen: bool,
    workspace: Changes,
    rows: Vec<Record>,
}

/// Returns the new session's id.
pub(crate) fn fork(client: &mut Client, source_id: &str, fork: &Fork) -> Result<String> {
    let title = fork.title.as_deref().map(clean_title).transpose()?;
    let mut source = client.read_with_frozen(|reader| read(reader, source_id, fork.at))?;
    source.session.title = title.or(source.session.title);
    let id = fork.id.clone().unwrap_or_else(new_session_id);
    for row in &mut source.rows {
        DISPLAY_COLUMNS.into_iter().chain(["id"]).for_each(|column| drop(row.take(column)));
        row.set("session_id", id.clone());
    }
    client.write_several(&[&id, source_id], |locked| {
        let copy = &locked[0];
        // A source that has just been deleted must not come back as its copy.
        if !source.is_frozen {
            copy.writer.require_session(source_id)?;
        }
        if copy.writer.has_rows(&id)? {
            let message = format!("cannot create session {id:?}: the store has messages under that id");
            return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another"));
        }
        sessions::insert(copy, &source.session, TakenTitle::AddNumber)?;
        copy.writer.update_session(&id, &source.workspace)?;
        source.rows.chunks(BATCH_ROWS).try_for_each(|rows| copy.writer.insert_records(&id, rows))?;
        copy.writer.recount(&id)
    })?;
    Ok(id)
}

fn read(reader: &dyn Reader, id: &str, at: Option<MessageId>) -> Result<Source> {
    reader.require_session(id)?;
    let info = reader.session_info(id)?;
    let record = reader.session_record(id.into())?.unwrap_or_default();
    let mut model_config = info.model_config;
    model_config.retain(|key, _| ![BRANCH_KEY, DELEGATE_KEY, RESET_KEY, REARM_KEY].contains(&key.as_str()));
    let session = NewSession {
        source: Some(info.source),
        model: info.model,
        title: info.title,
        system_prompt: record.system_prompt().text().map(String::from),
        model_config,
        owner: sessions::owner_of_line(reader, id)?,
        ..NewSession::default()
    };
    let workspace = WORKSPACE_COLUMNS.map(|name| (name, record.row.get(name).clone())).into();
    Ok(Source { session, is_frozen: reader.is_frozen(id)?, workspace, rows: rows::up_to(reader, id, at)? })
}
