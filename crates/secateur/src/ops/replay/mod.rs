//! Replaying a recorded transcript into a store as an agent would: appending messages and pruning between them.

mod meter;

use std::time::{Duration, Instant};

use meter::PromptMeter;
use serde::Serialize;

use crate::engine::lookups::Lookups;
use crate::engine::query::{Deletion, Order, RowQuery, Select};
use crate::error::Result;
use crate::hermes::ledger::Marker;
use crate::hermes::session::NewSession;
use crate::message::Message;
use crate::ops::client::Client;
use crate::ops::open_session::OpenSession;
use crate::ops::prune::Commit;
use crate::ops::sessions;
use crate::progress::{Progress, step};
use crate::prune::Policy;

/// Roughly how many times a replay samples the store's size, not counting the sample after each prune.
const GROWTH_POINTS: usize = 50;

/// What one replay wrote and what its prompts would cost.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ReplayReport {
    /// The id of the session that the replay created.
    pub session_id: String,
    /// Messages appended.
    pub messages: u64,
    /// Results that became stubs.
    pub edits: u64,
    /// Prunes that were committed.
    pub commits: u64,
    /// Rows that the session has.
    pub rows: u64,
    /// The summed size of all requests, one before each assistant message.
    pub tokens_sent: u64,
    /// `tokens_sent`, with each token weighted by the policy's price for a cached or an uncached token.
    pub cache_priced_tokens: u64,
    /// Time spent appending and pruning.
    pub time: Duration,
    /// The part of it spent in the prunes that were committed.
    pub commit_time: Duration,
    /// Samples of `(messages appended, store size in bytes)`, from the start of the replay to its end.
    pub growth: Vec<(u64, u64)>,
}

/// The new session is ended afterwards, or removed again if the replay fails.
pub(crate) fn replay(
    client: &mut Client,
    messages: &[Message],
    policy: &Policy,
    commit: Commit,
    progress: &dyn Progress,
) -> Result<ReplayReport> {
    let id = sessions::create(client, &NewSession { model: Some("replay".into()), ..NewSession::default() })?;
    replay_into(client, &id, messages, policy, commit, progress).inspect_err(|_| {
        let deletion = Deletion { stored: vec![(&id, Marker::Expiring)], ..Deletion::default() };
        if let Err(error) = client.write(&id, |session| session.writer.delete_sessions(&deletion, &())) {
            tracing::warn!("the unfinished session {id} could not be removed: {error}");
        }
    })
}

fn replay_into(
    client: &mut Client,
    session_id: &str,
    messages: &[Message],
    policy: &Policy,
    commit: Commit,
    progress: &dyn Progress,
) -> Result<ReplayReport> {
    let mut report = ReplayReport { session_id: session_id.to_owned(), ..ReplayReport::default() };
    let mut session = OpenSession::load(client, session_id)?;
    let mut meter = PromptMeter::default();
    let started = Instant::now();
    for (at, message) in messages.iter().enumerate() {
        if at % messages.len().div_ceil(GROWTH_POINTS) == 0 {
            report.growth.push((report.messages, client.engine.size_bytes()?));
        }
        if message.role() == "assistant" {
            if session.transcript.messages().last().is_some_and(Message::is_tool_result) {
                let prune_started = Instant::now();
                let pruned = session.prune(client, policy, None, commit)?;
                if let Some(&first) = pruned.edited.first() {
                    report.commit_time += prune_started.elapsed();
                    report.commits += 1;
                    report.edits += pruned.edits;
                    report.growth.push((report.messages, client.engine.size_bytes()?));
                    meter.edited(&session.transcript, first);
                }
            }
            meter.request(&session.transcript, policy.prices);
        }
        session.append(client, std::slice::from_ref(message))?;
        report.messages += 1;
        step(progress, 1)?;
    }
    report.time = started.elapsed();
    client.write(session_id, |session| sessions::end(session, "replayed"))?;
    report.growth.push((report.messages, client.engine.size_bytes()?));
    let rows = RowQuery::of(session_id).in_order(Order::Any);
    report.rows = client.read(|reader| reader.collect_rows(&rows, Select::These(&["id"]), |_| ()))?.len() as u64;
    report.tokens_sent = meter.tokens_sent;
    report.cache_priced_tokens = meter.priced_tokens.round() as u64;
    Ok(report)
}
