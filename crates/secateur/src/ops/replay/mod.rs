//! Replaying a recorded transcript into a store as an agent would: appending messages and pruning between them.

mod meter;

use std::time::{Duration, Instant};

use meter::PromptMeter;
use serde::Serialize;

use crate::engine::lookups::Lookups;
use crate::engine::query::{Deletion, Order, RowQuery, Select};
use crate::error::Result;
use crate::fit::Fit;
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
    /// Prunes and fits that were committed.
    pub commits: u64,
    /// Those of them that were compactions. Only a replay with a budget makes any.
    pub compactions: u64,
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

/// What a replay does before a request.
#[derive(Clone, Copy)]
pub(crate) enum Shortening<'a> {
    Prune(&'a Policy, Commit),
    Fit(&'a Fit),
}

/// A committed prune or fit.
struct Shortened {
    edits: u64,
    compacted: bool,
    /// How many leading messages it left as they were.
    unchanged: usize,
}

impl Shortening<'_> {
    fn policy(&self) -> &Policy {
        match self {
            Self::Prune(policy, _) => policy,
            Self::Fit(fit) => &fit.policy,
        }
    }

    fn run(self, client: &mut Client, session: &mut OpenSession) -> Result<Option<Shortened>> {
        let (edits, compacted, last_unchanged) = match self {
            Self::Prune(..) if !session.transcript.rows().last().is_some_and(Message::is_tool_result) => {
                return Ok(None);
            }
            Self::Prune(policy, commit) => {
                let report = session.prune(client, policy, None, commit)?;
                (report.edits, false, report.cache_breakpoint)
            }
            Self::Fit(fit) => {
                let report = session.fit(client, fit)?;
                (report.edits, report.compacted, report.cache_breakpoint)
            }
        };
        let unchanged = last_unchanged.map_or(0, |last| last + 1);
        Ok((edits > 0 || compacted).then_some(Shortened { edits, compacted, unchanged }))
    }
}

/// The new session is ended afterwards, or removed again if the replay fails.
pub(crate) fn replay(
    client: &mut Client,
    messages: &[Message],
    shortening: Shortening<'_>,
    progress: &dyn Progress,
) -> Result<ReplayReport> {
    let id = sessions::create(client, &NewSession { model: Some("replay".into()), ..NewSession::default() })?;
    replay_into(client, &id, messages, shortening, progress).inspect_err(|_| {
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
    shortening: Shortening<'_>,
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
        if session.transcript.is_new_answer(&message.split()[0]) {
            let commit_started = Instant::now();
            let shortened = shortening
                .run(client, &mut session)
                .map_err(|error| error.at(format_args!("before message {}", at + 1)))?;
            if let Some(shortened) = shortened {
                report.commit_time += commit_started.elapsed();
                report.commits += 1;
                report.compactions += u64::from(shortened.compacted);
                report.edits += shortened.edits;
                report.growth.push((report.messages, client.engine.size_bytes()?));
                meter.changed_from(session.transcript.first_row_of(shortened.unchanged));
            }
            meter.request(&session.transcript, shortening.policy());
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
