//! Forking: copying a conversation, up to one of its messages, into a session that does not depend on it.

use std::collections::HashSet;

use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::{RowQuery, Select};
use crate::error::{Error, ErrorKind, Result};
use crate::fit::FoldRecord;
use crate::hermes::columns::{DISPLAY_COLUMNS, HermesRelease};
use crate::hermes::history;
use crate::hermes::record::{BATCH_ROWS, Record};
use crate::hermes::row::{Changes, RowState, StoredRow};
use crate::hermes::session::{BRANCH_KEY, DELEGATE_KEY, NewSession, REARM_KEY, RESET_KEY, new_session_id};
use crate::hermes::standing::Standings;
use crate::hermes::version::{Key, Version};
use crate::message::{Handle, MessageId};
use crate::ops::client::{Client, LockedSession};
use crate::ops::fit::{unfold, unfold_after};
use crate::ops::originals::twins_to_adopt;
use crate::ops::sessions::{self, TakenTitle};
use crate::setters::setters;

const WORKSPACE_COLUMNS: [&str; 3] = ["cwd", "git_repo_root", "git_branch"];

/// Where [`Store::fork`](crate::Store::fork) ends the copy, and what it calls it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Fork {
    /// The last message to copy: a live one, or one that a fit has folded. By default all are copied.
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
    workspace: Changes,
    /// In every state, and with the originals that only its ancestors have.
    rows: Vec<Record>,
}

/// Returns the new session's id.
pub(crate) fn fork(client: &mut Client, source_id: &str, fork: &Fork) -> Result<String> {
    let Source { mut session, workspace, mut rows } = client.read_with_frozen(|reader| read(reader, source_id))?;
    session.title = fork.title.clone().or(session.title);
    let not_found = |at| {
        let message = format!("message {at} of session {source_id:?} is neither live nor folded by a fit");
        Error::new(ErrorKind::NotFound, message).with_hint("take the id from the transcript or from the full history")
    };
    let position_of = |at: MessageId| rows.iter().position(|row| row.get("id").as_ref().integer() == Some(at.0));
    let last =
        fork.at.map(|at| position_of(at).map(|position| (at, position)).ok_or_else(|| not_found(at))).transpose()?;
    let id = fork.id.clone().unwrap_or_else(new_session_id);
    for row in &mut rows {
        DISPLAY_COLUMNS.into_iter().chain(["id"]).for_each(|column| drop(row.take(column)));
        row.set("session_id", id.clone());
    }
    client.write(&id, |copy| {
        sessions::insert(copy, &session, TakenTitle::AddNumber)?;
        copy.writer.update_session(&id, &workspace)?;
        rows.chunks(BATCH_ROWS).try_for_each(|rows| copy.writer.insert_records(&id, rows))?;
        if let Some((at, position)) = last {
            let later = later_messages(copy, position)?.ok_or_else(|| not_found(at))?;
            remove(copy, &later)?;
        }
        copy.writer.recount(&id)
    })?;
    Ok(id)
}

fn read(reader: &dyn Reader, id: &str) -> Result<Source> {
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
        owner: info.owner.filter(|owner| !owner.is_empty()),
        ..NewSession::default()
    };
    let mut rows = reader.records(&RowQuery::of(id).complete())?;
    rows.extend(twins_to_adopt(reader, id)?);
    Ok(Source { session, workspace: WORKSPACE_COLUMNS.map(|name| (name, record.row.get(name).clone())).into(), rows })
}

/// Undoes compactions until the message of the row at `position` is live and nothing after it is folded. Returns the
/// messages that must then go, or `None` if that message cannot be made live.
fn later_messages(copy: &LockedSession<'_>, position: usize) -> Result<Option<HashSet<Key>>> {
    let writer = copy.writer;
    let mut rows = writer.versions(&copy.rows())?;
    let Some(named) = rows.get(position).cloned() else { return Ok(None) };
    let wanted = Standings::of(&rows).message(&named);
    // A summary that is undone must go too, since it quotes later messages.
    let mut later = HashSet::new();
    let (standings, last) = loop {
        let standings = Standings::of(&rows);
        let live = rows.iter().filter(|row| row.state == RowState::Live);
        later.extend(live.clone().map(|row| standings.message(row)));
        let row = live.filter(|row| standings.message(row) == wanted).max_by_key(|row| row.id == named.id);
        let stored = row.map(|row| writer.first_row(&copy.rows().with_id(MessageId(row.id)))).transpose()?.flatten();
        match stored {
            Some(row) if FoldRecord::of_summary(&row.message()).is_some() || !unfold_after(copy, &row)? => {
                break (standings, row.id);
            }
            Some(_) => {}
            None => match unfold(copy) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                unfolded => drop(unfolded?),
            },
        }
        rows = writer.versions(&copy.rows())?;
    };
    let displayed = history::of(&rows, HermesRelease::Current).into_iter().map(|it| standings.message(it.latest));
    later.extend(displayed.skip_while(|&message| message != wanted));
    later.extend(rows.iter().filter(|row| standings.is_undone(row)).map(|row| standings.message(row)));

    let following = writer.stored_rows(&copy.rows().live().starting_at(last))?;
    let last = following.iter().skip(1).take_while(|row| row.message().continues()).last().map_or(last, |row| row.id);
    for row in rows.iter().filter(|row| row.state == RowState::Live && row.id <= last.0) {
        later.remove(&standings.message(row));
    }
    // Messages can share a uid, so a live one may still follow.
    let beyond = following.iter().map(|row: &StoredRow| row.id).filter(|&id| id > last);
    writer.delete_rows(copy.id, &Vec::from_iter(beyond))?;
    Ok(Some(later))
}

/// Deletes every row of these messages, except a result that is the only original of a stub that stays.
fn remove(copy: &LockedSession<'_>, messages: &HashSet<Key>) -> Result<()> {
    let writer = copy.writer;
    let rows = writer.versions(&copy.rows())?;
    let standings = Standings::of(&rows);
    let goes = |row: &&Version| messages.contains(&standings.message(row));
    let mut going: HashSet<_> = rows.iter().filter(goes).map(|row| MessageId(row.id)).collect();

    let stubs = writer.stored_rows(&copy.rows().likely_stubs())?;
    let staying_stubs = stubs.iter().filter(|stub| !going.contains(&stub.id));
    let mut needed: HashSet<_> = staying_stubs.filter_map(|stub| stub.message().handle()).collect();
    let mut results = writer.collect_rows(&copy.rows().results(), Select::These(&["id", "content"]), |row| {
        (row.message_id(), Handle::of(row.bytes("content")))
    })?;
    results.sort_by_key(|(id, _)| going.contains(id));
    for (id, handle) in results {
        if needed.remove(&handle) && going.remove(&id) {
            writer.update_row(copy.id, id, &RowState::Withdrawn.flags())?;
        }
    }
    writer.delete_rows(copy.id, &Vec::from_iter(going))
}
