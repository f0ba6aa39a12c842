//! Planning and committing a prune. It edits rows in place, and replaces the whole transcript only if an in-place edit
//! fails with `ErrorKind::Unresolved`.

use std::collections::HashMap;

use serde::Serialize;

use crate::error::{Error, ErrorKind, Refusal, Result};
use crate::hermes::session::{ConfigPatch, rearm_patch};
use crate::message::{Message, Origin};
use crate::ops::client::{Client, LockedSession};
use crate::ops::compact::rewrite_all;
use crate::ops::edit::rewrite;
use crate::prune::{self, Edit, Policy, PrunePlan, Skip, Transcript};

/// How a prune is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Commit {
    /// [`rewrite_pruned_rows`](crate::Store::rewrite_pruned_rows): one new row for each edit.
    #[default]
    InPlace,
    /// [`archive_and_compact`](crate::Store::archive_and_compact): one new row for each message, as released Hermes
    /// does it.
    Full,
}

/// What a prune did.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PruneReport {
    /// The number of results that became stubs.
    pub edits: u64,
    /// The positions of their messages in the transcript.
    pub edited: Vec<usize>,
    /// The transcript's estimated size before the prune, in tokens.
    pub tokens_before: u64,
    /// Its estimated size afterwards.
    pub tokens_after: u64,
    /// How the edits were written, if there were any.
    pub commit: Option<Commit>,
    /// Why nothing was pruned, if there were no edits.
    pub reason: Option<Skip>,
    /// Whether the prompt is still larger than [`Policy::context_window`]. [`fit`](crate::Session::fit) can do more.
    pub over_window: bool,
    /// The position of the last message before the first edit. Anthropic finds that unchanged start in its cache only
    /// if this message has a `cache_control` in the next request.
    pub cache_breakpoint: Option<usize>,
}

impl PruneReport {
    fn of_rows(plan: &PrunePlan, transcript: &Transcript) -> Self {
        let edited = transcript.message_positions(plan.edits.iter().map(|edit| edit.index));
        Self { cache_breakpoint: last_unchanged(edited.first()), edited, ..Self::from(plan) }
    }
}

pub(crate) fn last_unchanged(first_changed: Option<&usize>) -> Option<usize> {
    first_changed?.checked_sub(1)
}

impl From<&PrunePlan> for PruneReport {
    /// The report for a plan that has not been committed, so `commit` is `None`.
    fn from(plan: &PrunePlan) -> Self {
        Self {
            edits: plan.edits.len() as u64,
            edited: plan.edits.iter().map(|edit| edit.index).collect(),
            tokens_before: plan.tokens_before,
            tokens_after: plan.tokens_after,
            commit: None,
            reason: plan.skipped,
            over_window: plan.over_window,
            cache_breakpoint: last_unchanged(plan.edits.first().map(|edit| &edit.index)),
        }
    }
}

/// Prunes a transcript that the caller holds, both in the store and in memory.
pub(crate) fn prune_held(
    client: &mut Client,
    session_id: &str,
    transcript: &mut Transcript,
    policy: &Policy,
    current_tokens: Option<u64>,
) -> Result<PruneReport> {
    let plan = prune::plan_within(transcript, policy, current_tokens, stored_len(transcript));
    if plan.edits.is_empty() {
        return Ok(PruneReport::from(&plan));
    }
    let written = client.write(session_id, |session| commit_plan(session, transcript, &plan, Commit::InPlace))?;
    Ok(written.apply(plan, transcript))
}

/// The result of a commit: which method it used, and the new or changed row of each message, by position.
pub(crate) struct Written {
    commit: Commit,
    origins: Vec<(usize, Origin)>,
}

impl Written {
    /// Updates the in-memory transcript to match the store. Call it after the transaction has committed.
    pub(crate) fn apply(self, plan: PrunePlan, transcript: &mut Transcript) -> PruneReport {
        let report = PruneReport { commit: Some(self.commit), ..PruneReport::of_rows(&plan, transcript) };
        transcript.apply_to_rows(plan);
        transcript.set_origins(&self.origins);
        report
    }
}

/// Writes a plan. A refused in-place commit has written nothing, so the full rewrite can run in the same transaction.
pub(crate) fn commit_plan(
    session: &LockedSession<'_>,
    transcript: &Transcript,
    plan: &PrunePlan,
    preferred: Commit,
) -> Result<Written> {
    let patch = plan.rearm_tokens.map(|tokens| rearm_patch(Some(tokens))).unwrap_or_default();
    if preferred == Commit::InPlace {
        match commit_in_place(session, transcript, &plan.edits, &patch) {
            Err(error) if error.kind() == ErrorKind::Unresolved => {
                tracing::info!(session_id = session.id, "committing the prune through the full writer: {error}");
            }
            outcome => return outcome,
        }
    }
    let held = &transcript.rows()[..stored_len(transcript)];
    let replacements: HashMap<_, _> = plan.edits.iter().map(|edit| (edit.index, &edit.replacement)).collect();
    let origins = rewrite_all(session, held, &replacements, &patch)?;
    Ok(Written { commit: Commit::Full, origins: origins.into_iter().enumerate().collect() })
}

fn commit_in_place(
    session: &LockedSession<'_>,
    transcript: &Transcript,
    edits: &[Edit],
    patch: &ConfigPatch,
) -> Result<Written> {
    if let Some(at) = transcript.unwritten.first().filter(|&&at| at < stored_len(transcript)) {
        return Err(Error::refused(Refusal::Unwritten, format_args!("the message at position {at}")));
    }
    let pairs: Vec<_> = edits.iter().map(|edit| (&transcript.rows()[edit.index], &edit.replacement)).collect();
    let origins = rewrite(session, &pairs, patch)?.origins;
    Ok(Written { commit: Commit::InPlace, origins: edits.iter().map(|edit| edit.index).zip(origins).collect() })
}

/// The length of the transcript, not counting trailing messages that are not stored yet.
fn stored_len(transcript: &Transcript) -> usize {
    transcript.rows().iter().rposition(Message::is_stored).map_or(0, |last| last + 1)
}
