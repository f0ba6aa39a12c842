//! Listing conversations, newest first. Reading stops as soon as the page is full.

use std::collections::HashSet;

use serde::Deserialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{Order, RowQuery, Select, SessionQuery, Sources, more_if};
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::CellRef;
use crate::hermes::columns::HermesRelease;
use crate::hermes::listing::{next_segment, starts_a_conversation};
use crate::hermes::session_entry::SessionEntry;
use crate::hermes::summary::preview_of;
use crate::message::{MessageId, content};
use crate::ops::client::Client;
use crate::ops::owned::as_owner;
use crate::setters::setters;

/// Which conversations to list.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Listing {
    /// Only from this source. Without one, the source `tool` is left out.
    pub source: Option<String>,
    /// Only those whose workspace contains this, in any letter case.
    pub workspace: Option<String>,
    /// The most to return. The default is 20.
    pub limit: usize,
    /// List every session separately, including archived and hidden ones, delegates and each segment of a conversation.
    pub all: bool,
    /// List the frozen sessions instead, each separately.
    pub frozen: bool,
    /// Only the sessions of this owner.
    pub owner: Option<String>,
}

setters!(Listing {
    with_source => source: some_into String,
    with_workspace => workspace: some_into String,
    with_limit => limit: usize,
    with_all => all: bool,
    with_frozen => frozen: bool,
    with_owner => owner: some_into String,
});

impl Default for Listing {
    fn default() -> Self {
        Self { source: None, workspace: None, limit: 20, all: false, frozen: false, owner: None }
    }
}

/// A session's full id, and which file holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Located {
    /// Its full id.
    pub id: String,
    /// Whether it is in the cold file rather than in the store.
    pub frozen: bool,
}

pub(crate) fn locate(reader: &dyn Reader, id_or_prefix: &str) -> Result<Located> {
    let id = reader.resolve(id_or_prefix)?;
    Ok(Located { frozen: reader.is_frozen(&id)?, id })
}

impl Listing {
    fn source(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| !source.is_empty())
    }

    fn takes_workspace_of(&self, session: &SessionEntry) -> bool {
        let wanted = self.workspace.as_deref().unwrap_or_default().trim().to_lowercase();
        session.workspace.as_deref().unwrap_or_default().to_lowercase().contains(&wanted)
    }
}

pub(crate) fn list(client: &Client, listing: &Listing) -> Result<Vec<SessionEntry>> {
    let owner = listing.owner.as_deref();
    match listing.frozen {
        true => client.read_with_frozen(|reader| as_owner(reader, owner, |reader| list_frozen(reader, listing))),
        false => client.read(|reader| as_owner(reader, owner, |reader| list_where(reader, listing, Wanted::Listed))),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Listed,
    /// As in Hermes, archived ones too.
    Pinned,
}

/// Lists the stored conversations that are `wanted`.
pub(crate) fn list_where(reader: &dyn Reader, listing: &Listing, wanted: Wanted) -> Result<Vec<SessionEntry>> {
    let unless_named = if listing.all { Sources::Any } else { Sources::Except("tool") };
    let sources = listing.source().map_or(unless_named, Sources::Only);
    let release = reader.release()?;
    let mut page = Vec::new();
    reader.sessions(SessionQuery::NewestFirst(sources), &mut |session| {
        let shown = if listing.all { Some(session) } else { as_conversation(reader, session, release, wanted)? };
        if let Some(mut shown) = shown
            .filter(|shown| shown.pinned || wanted == Wanted::Listed)
            .filter(|shown| page.len() < listing.limit && listing.takes_workspace_of(shown))
        {
            shown.preview = Some(preview(reader, &shown.id)?);
            page.push(shown);
        }
        more_if(page.len() < listing.limit)
    })?;
    Ok(page)
}

fn list_frozen(reader: &dyn Reader, listing: &Listing) -> Result<Vec<SessionEntry>> {
    let mut sessions = reader.family()?.sessions;
    reader.frozen_faults()?.log();
    let takes_source_of = |session: &SessionEntry| listing.source().is_none_or(|source| session.source == source);
    sessions.retain(|session| session.frozen && takes_source_of(session) && listing.takes_workspace_of(session));
    sessions.sort_by_key(|session| std::cmp::Reverse(session.started_at.map(f64::to_bits)));
    sessions.truncate(listing.limit);
    preview_untitled(reader, &mut sessions)?;
    Ok(sessions)
}

/// The list entry for the conversation that `first` starts, or `None` if it starts none. The entry describes the last
/// segment, but has the first one's source and start time.
fn as_conversation(
    reader: &dyn Reader,
    first: SessionEntry,
    release: HermesRelease,
    wanted: Wanted,
) -> Result<Option<SessionEntry>> {
    let parent = first.parent_id.as_ref().map(|id| reader.entry(id)).transpose()?.map(Option::unwrap_or_default);
    if !starts_a_conversation(
        &SessionEntry { archived: first.archived && wanted == Wanted::Listed, ..first.clone() },
        parent.as_ref(),
        release,
    ) {
        return Ok(None);
    }
    let mut last = first.clone();
    let mut seen = HashSet::from([first.id]);
    while last.ended_in_compaction()
        && let Some(next) = next_segment(reader.entries(SessionQuery::ChildrenOf(&last.id))?, release)
        && seen.insert(next.id.clone())
    {
        last = next;
    }
    let title = last.title.or(first.title);
    Ok(Some(SessionEntry { title, source: first.source, started_at: first.started_at, ..last }))
}

/// Gives the sessions that have no title a preview, so that a person can tell them apart. A damaged one gets none.
pub(crate) fn preview_untitled(reader: &dyn Reader, sessions: &mut [SessionEntry]) -> Result<()> {
    for session in sessions.iter_mut().filter(|session| session.title.is_none()) {
        session.preview = match preview(reader, &session.id) {
            Err(error) if error.kind() == ErrorKind::Damaged => None,
            preview => Some(preview?),
        };
    }
    Ok(())
}

fn preview(reader: &dyn Reader, session_id: &str) -> Result<String> {
    Ok(first_prompt(reader, session_id.into())?.map(|(_, preview)| preview).unwrap_or_default())
}

/// The row of the first message that a person typed, and the start of its text.
pub(crate) fn first_prompt(reader: &dyn Reader, session_id: CellRef<'_>) -> Result<Option<(MessageId, String)>> {
    let prompts = RowQuery::of(session_id).with_role("user").in_order(Order::ByTimestamp);
    let mut first = None;
    reader.rows(&prompts, Select::These(&["id", "content", "display_kind"]), &mut |row| {
        if row.bytes("display_kind") != b"hidden" {
            let preview = preview_of(&content::text(&content::decode(row.bytes("content"))));
            first = (!preview.is_empty()).then(|| (row.message_id(), preview));
        }
        more_if(first.is_none())
    })?;
    Ok(first)
}
