//! The list of conversations, newest first, at a cost that follows the page size.

use std::collections::HashSet;

use serde::Deserialize;

use super::SessionEntry;
use super::history::users_own_words;
use crate::error::Result;
use crate::message::content;
use crate::store::ReadOnlyStore;
use crate::store::cell::bytes_of;
use crate::transfer::directory::Directory;

const PREVIEW_CHARS: usize = 60;
/// The reasons for which the gateway ends a session and starts afresh under the same key.
const RESETS: [&str; 6] = ["session_reset", "session_switch", "idle", "daily", "suspended", "resume_pending_expired"];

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
    /// List every session as itself: also archived and hidden ones, delegates and each segment of a conversation.
    pub all: bool,
    /// List the frozen sessions instead, each as itself.
    pub frozen: bool,
}

impl Default for Listing {
    fn default() -> Self {
        Self { source: None, workspace: None, limit: 20, all: false, frozen: false }
    }
}

impl ReadOnlyStore {
    /// The conversations that Hermes lists, the latest start first. One that was continued shows as its last segment.
    pub fn list_sessions(&self, listing: &Listing) -> Result<Vec<SessionEntry>> {
        let source = listing.source.as_deref().filter(|source| !source.is_empty());
        let needle = listing.workspace.as_deref().unwrap_or_default().trim().to_lowercase();
        let in_workspace =
            |session: &SessionEntry| session.workspace.as_deref().unwrap_or_default().to_lowercase().contains(&needle);
        if listing.frozen {
            return self
                .list_frozen(|it| source.is_none_or(|source| it.source == source) && in_workspace(it), listing.limit);
        }
        // The plus keeps the planner on the index of start times, which it can leave after one page.
        let clauses = "WHERE ifnull(+source = ?1, ?2 OR source IS NOT 'tool') ORDER BY started_at DESC";
        let mut page = Vec::new();
        self.read(|| {
            self.each_entry(clauses, (source, listing.all), |first| {
                if page.len() < listing.limit && (listing.all || self.starts_a_conversation(&first)?) {
                    let mut shown = if listing.all { first } else { self.as_last_segment(first)? };
                    if in_workspace(&shown) {
                        shown.preview = Some(self.preview(&shown.id)?);
                        page.push(shown);
                    }
                }
                Ok(page.len() < listing.limit)
            })
        })?;
        Ok(page)
    }

    fn list_frozen(&self, is_wanted: impl Fn(&SessionEntry) -> bool, limit: usize) -> Result<Vec<SessionEntry>> {
        let directory = Directory::of(self);
        let mut sessions = directory.family(&mut Vec::new())?.sessions;
        directory.warn_of_faults()?;
        sessions.retain(|session| session.frozen && is_wanted(session));
        sessions.sort_by_key(|session| std::cmp::Reverse(session.started_at.map(f64::to_bits)));
        sessions.truncate(limit);
        for session in sessions.iter_mut().filter(|session| session.title.is_none()) {
            session.preview = directory.preview(&session.id)?;
        }
        Ok(sessions)
    }

    fn starts_a_conversation(&self, session: &SessionEntry) -> Result<bool> {
        if session.archived || session.details.hidden || session.details.delegate_from.is_some() {
            return Ok(false);
        }
        let Some(parent_id) = &session.parent_id else { return Ok(true) };
        let parent = self.entry(parent_id)?.unwrap_or_default();
        let reason = parent.end_reason.as_deref().unwrap_or_default();
        // Older releases left no key in `model_config`, so the parent's end has to tell.
        let began_after = session.started_at.zip(parent.ended_at).is_some_and(|(start, end)| start >= end);
        let is_branch = session.details.branched_from.is_some() || reason == "branched" && began_after;
        let key = session.details.session_key.as_ref().filter(|key| !key.is_empty());
        let same_key = key.is_some() && key == parent.details.session_key.as_ref();
        let is_reset = session.details.reset_from.is_some() || RESETS.contains(&reason) && same_key;
        Ok(is_branch || is_reset && self.tracks_activity()?)
    }

    fn as_last_segment(&self, first: SessionEntry) -> Result<SessionEntry> {
        let (mut last, mut seen) = (first.clone(), HashSet::from([first.id]));
        while let Some(next) = self.next_segment(&last)?.filter(|next| seen.insert(next.id.clone())) {
            last = next;
        }
        let title = last.title.or(first.title);
        Ok(SessionEntry { title, source: first.source, started_at: first.started_at, ..last })
    }

    /// Of several continuations Hermes follows one that was continued in turn, else an open one, else the latest.
    fn next_segment(&self, segment: &SessionEntry) -> Result<Option<SessionEntry>> {
        if !segment.ended_in_compaction() {
            return Ok(None);
        }
        let knows_resets = self.tracks_activity()?;
        let children = self.entries("WHERE parent_session_id = ?1", [&segment.id])?.into_iter();
        let unmarked = children.filter(|SessionEntry { source, details, .. }| {
            let is_reset = knows_resets && details.reset_from.is_some();
            details.branched_from.is_none() && details.delegate_from.is_none() && !is_reset && source != "tool"
        });
        Ok(unmarked.max_by_key(|child| {
            let times = [child.last_active, child.started_at].map(|time| time.map(f64::to_bits));
            (child.ended_in_compaction(), !child.ended, times, child.id.clone())
        }))
    }

    /// Gives the sessions that have no title a preview, so that a person can tell them apart.
    pub(crate) fn preview_untitled(&self, sessions: &mut [SessionEntry]) -> Result<()> {
        for session in sessions.iter_mut().filter(|session| session.title.is_none()) {
            session.preview = Some(self.preview(&session.id)?);
        }
        Ok(())
    }

    pub(crate) fn preview(&self, session_id: &str) -> Result<String> {
        let kind = self.schema()?.message_column_or_null("display_kind");
        let mut prompts = self.conn.prepare_cached(&format!(
            "SELECT content FROM messages WHERE session_id = ?1 AND role = 'user' AND {kind} IS NOT 'hidden'
             ORDER BY timestamp, id"
        ))?;
        let mut rows = prompts.query([session_id])?;
        while let Some(row) = rows.next()? {
            let body = content::decode(bytes_of(row.get_ref(0)?).unwrap_or_default());
            let text = content::text(&body);
            let mut chars = users_own_words(&text).chars().map(|c| if c.is_whitespace() { ' ' } else { c });
            let start: String = chars.by_ref().take(PREVIEW_CHARS).collect();
            if !start.is_empty() {
                return Ok(start + chars.next().map_or("", |_| "..."));
            }
        }
        Ok(String::new())
    }
}
