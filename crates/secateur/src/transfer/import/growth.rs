//! Bringing a stored session up to date with a file in which it has grown. No stored text is removed.

use super::pairing::Pairing;
use super::{Incoming, LeftOut, originals};
use crate::engine::Reader;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::SessionQuery;
use crate::error::{Error, ErrorKind, Result};
use crate::fit::FoldRecord;
use crate::hermes::cell::Cell;
use crate::hermes::record::Record;
use crate::hermes::row::{Changes, RowState, StoredRow};
use crate::hermes::title::{clean_title, is_title_for, title_of};
use crate::hermes::twin::retirement;
use crate::message::MessageId;
use crate::ops::client::LockedSession;
use crate::ops::fit::{copy_to_end, move_to_end};
use crate::ops::list::first_prompt;
use crate::ops::recall::recall;
use crate::progress::Progress;
use crate::time::now;

/// The columns of a session that change as it goes on.
const RUNNING: [&str; 12] = [
    "model",
    "ended_at",
    "end_reason",
    "last_activity_at",
    "api_call_count",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "estimated_cost_usd",
    "actual_cost_usd",
];
/// The columns in which two versions of a message can differ.
const EDITABLE: [&str; 6] =
    ["content", "tool_calls", "reasoning", "reasoning_details", "codex_reasoning_items", "finish_reason"];

/// What must change in the store.
pub(super) struct Growth<'a> {
    incoming: &'a Incoming<'a>,
    /// The live rows that take the text of the file's row at this position.
    edits: Vec<(MessageId, usize)>,
    /// The rows that the file has archived or withdrawn.
    retired: Vec<(MessageId, RowState)>,
    additions: Vec<Addition>,
    title: Option<String>,
    /// Whether the session has also been continued in the store. Its transcript is then only added to.
    has_own_messages: bool,
    /// Whether a compaction of ours must be undone first, as the file has undone or compacted its turns.
    pub(super) needs_unfolding: bool,
}

#[derive(Clone, Copy)]
enum Addition {
    /// The file's row at this position.
    New(usize),
    /// A live row that now comes after a new one. Hermes replays rows by id, so it gets a new one.
    Moved(MessageId),
    /// The same, for a row that must still be displayed at its earlier place. It is archived and copied.
    Copied(MessageId),
}

impl<'a> Growth<'a> {
    /// `None` if the store has no such session. Fails if it has a different session with this id.
    pub(super) fn plan(incoming: &'a Incoming<'a>, reader: &dyn Reader) -> Result<Option<Self>> {
        let id = incoming.id();
        let Some(stored) =
            reader.session_row(&id, &["source", "started_at", "title", "title_source", "model_config"])?
        else {
            return Ok(None);
        };
        let pairing = Pairing::of(incoming, reader)?;
        let first_new = pairing.rows.iter().position(|row| !row.is_known);
        if let Some(at) = first_new.filter(|_| !is_same_session(incoming, &stored, &pairing)) {
            let message =
                format!("the store has a different session {id:?}, which lacks message {} of this one", at + 1);
            return Err(Error::new(ErrorKind::AlreadyExists, message)
                .with_hint("import into another store, or delete that session first"));
        }
        let mut growth = Self {
            incoming,
            edits: Vec::new(),
            retired: Vec::new(),
            additions: Vec::new(),
            title: None,
            has_own_messages: pairing.has_own_messages,
            needs_unfolding: false,
        };
        // A file with nothing new may be an old copy, so it can only withdraw the last turns or rename a log's session.
        let has_grown = first_new.is_some();
        if has_grown || !pairing.has_own_messages {
            growth.retired.extend(pairing.undone.iter().map(|&id| (id, RowState::Withdrawn)));
            growth.follow(&pairing, has_grown);
            growth.needs_unfolding = pairing.is_summary_outdated;
            if has_grown {
                growth.retired.extend(pairing.delivered.iter().map(|&id| (id, RowState::Archived)));
            }
            if has_grown || incoming.is_log {
                growth.title = new_title(incoming, &stored, has_grown, reader)?;
            }
        }
        Ok(Some(growth))
    }

    fn follow(&mut self, pairing: &Pairing, has_grown: bool) {
        let rows = &pairing.rows;
        // A rewind can also undo a compaction, so a file that withdraws a turn is followed in full.
        let withdraws = rows.iter().any(|row| row.state == RowState::Withdrawn && row.live_row.is_some());
        let is_newer = has_grown || withdraws || !self.retired.is_empty();
        let may_reorder = is_newer && !self.has_own_messages && !pairing.is_fitted;
        // The id of the last live row, for as long as all live rows can stay where they are.
        let mut last_in_place = Some(MessageId(i64::MIN));
        for (at, row) in rows.iter().enumerate() {
            self.edits.extend(row.live_row.filter(|_| !row.is_known).map(|id| (id, at)));
            match (row.state, row.live_row) {
                (RowState::Live, Some(id)) => {
                    last_in_place = last_in_place.filter(|&last| last < id).map(|_| id);
                    if last_in_place.is_none() && may_reorder {
                        let keeps_place = row.has_copies || Some(id) < pairing.last_archived;
                        self.additions.push(if keeps_place { Addition::Copied(id) } else { Addition::Moved(id) });
                    }
                }
                (RowState::Live, None) if !row.is_known || may_reorder => {
                    last_in_place = None;
                    self.additions.push(Addition::New(at));
                }
                (state, Some(id)) if is_newer => self.retired.push((id, state)),
                (_, None) if !row.is_known => self.additions.push(Addition::New(at)),
                _ => {}
            }
        }
    }

    fn adds_messages(&self) -> bool {
        self.edits.len() + self.additions.len() > 0
    }

    pub(super) fn changes_messages(&self) -> bool {
        self.adds_messages() || !self.retired.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.changes_messages() && self.title.is_none()
    }

    /// Returns the number of rows that were added.
    pub(super) fn apply(
        &self,
        session: &LockedSession<'_>,
        left_out: &mut LeftOut,
        progress: &dyn Progress,
    ) -> Result<u64> {
        let LockedSession { writer, id, .. } = *session;
        session.require_open()?;
        session.require_unleased(None)?;
        self.edits.iter().try_for_each(|&(row, at)| self.edit(session, row, at))?;
        self.retired.iter().try_for_each(|&(row, state)| retire(session, row, state))?;
        let mut latest = None;
        for run in self.additions.chunk_by(|one, next| matches!((one, next), (Addition::New(_), Addition::New(_)))) {
            if let [addition @ (Addition::Moved(row) | Addition::Copied(row))] = *run {
                writer.columns()?.require_no_message_referrers()?;
                let to_end = if matches!(addition, Addition::Moved(_)) { move_to_end } else { copy_to_end };
                writer.first_row(&session.rows().with_id(row))?.map(|row| to_end(session, &row)).transpose()?;
                continue;
            }
            let positions = run.iter().filter_map(|it| if let Addition::New(at) = it { Some(*at) } else { None });
            let earlier = writer.entry(id)?.and_then(|entry| entry.last_active).unwrap_or_else(now);
            latest = Some(self.incoming.insert_messages(session, positions, earlier, left_out, progress)?);
        }
        let mut originals = self.incoming.originals.clone();
        originals.retain(|original| recall(writer, id, original.body_handle()).is_err());
        originals::insert(session, &originals)?;
        writer.update_session(id, &self.session_changes(latest))?;
        writer.make_hermes_reload(id)?;
        writer.recount(id)?;
        let added = self.additions.iter().filter(|addition| !matches!(addition, Addition::Moved(_))).count();
        Ok((self.edits.len() + added + originals.len()) as u64)
    }

    fn edit(&self, session: &LockedSession<'_>, id: MessageId, at: usize) -> Result<()> {
        let writer = session.writer;
        let Some(stored) = writer.first_row(&session.rows().with_id(id))? else { return Ok(()) };
        let columns = writer.columns()?;
        let row = (self.incoming.row)(at, &columns)?;
        let changed =
            EDITABLE.iter().filter(|name| columns.has_message_column(name) && row.get(name) != stored.row.get(name));
        writer.insert_twins(session.id, [&stored].into_iter())?;
        writer.update_row(session.id, id, &changed.map(|&name| (name, row.get(name).clone())).collect())
    }

    fn session_changes(&self, latest: Option<f64>) -> Changes {
        let mut row = self.incoming.session.row.clone();
        if let Some(latest) = latest.filter(|_| self.incoming.ends_with_last_message) {
            row.set("ended_at", Cell::Real(latest));
        }
        let follows_file = self.adds_messages() && !self.has_own_messages;
        let running = RUNNING.into_iter().filter(|name| follows_file && row.has(name));
        let title = self.title.clone().map(|title| ("title", title.into()));
        running.map(|name| (name, row.get(name).clone())).chain(title).collect()
    }
}

/// A summary of ours that is no longer live is hidden too, as it is where it was replaced.
fn retire(session: &LockedSession<'_>, id: MessageId, state: RowState) -> Result<()> {
    let writer = session.writer;
    let is_summary =
        |stored: &StoredRow| FoldRecord::in_metadata(stored.row.get("display_metadata").as_ref()).is_some();
    let changes = match writer.first_row(&session.rows().with_id(id))?.filter(is_summary) {
        Some(summary) if state == RowState::Archived => retirement(&summary.row, &*writer.columns()?),
        _ => state.flags(),
    };
    writer.update_row(session.id, id, &changes)
}

/// Whether a file with new messages continues the stored session. A log does, even if the store has gone on as well.
fn is_same_session(incoming: &Incoming<'_>, stored: &Record, pairing: &Pairing) -> bool {
    let given = &incoming.session.row;
    let shares_messages = pairing.rows.iter().any(|row| row.is_known);
    if incoming.is_log {
        return shares_messages || given.get("source") == stored.get("source");
    }
    let start = given.get("started_at").number();
    let starts_alike = start.is_none() || start == stored.get("started_at").number();
    starts_alike && !pairing.has_own_messages && (shares_messages || !pairing.has_stored_rows)
}

/// The file's title, if it differs and is free, and neither the user nor Hermes has chosen the stored one.
fn new_title(incoming: &Incoming<'_>, stored: &Record, has_grown: bool, reader: &dyn Reader) -> Result<Option<String>> {
    let Some(title) = title_of(&incoming.session.row) else { return Ok(None) };
    if let Some(old) = title_of(stored) {
        let is_from_file = reader.columns()?.has_session_column("title_source") && stored.get("title_source").is_null();
        // An older copy of a log has no title of its own yet, only its first words.
        let first_words = first_prompt(reader, incoming.id().as_str().into())?.map(|(_, words)| clean_title(&words));
        let is_outdated = !has_grown && first_words.is_some_and(|words| words.is_ok_and(|words| words == title));
        if !is_from_file || is_outdated || is_title_for(&old, &title) {
            return Ok(None);
        }
    }
    Ok(reader.entries(SessionQuery::Titled(&title))?.is_empty().then_some(title))
}
