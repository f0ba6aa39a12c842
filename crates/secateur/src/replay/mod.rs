//! Feeding a recorded transcript into a store as an agent would, pruning on the way.

mod meter;

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::error::{Error, ErrorKind, Result};
use crate::lines::Lines;
use crate::message::Message;
use crate::progress::{Progress, step};
use crate::prune::Policy;
use crate::store::{Commit, NewSession, ReadOnlyStore, Store};
use meter::PromptMeter;

/// About how many points a replay records of its store's growth, besides those at commits.
const GROWTH_POINTS: usize = 50;

/// How much memory the messages from a pipe may take, by [`memory_for`]. Unlike a file, a pipe may never end.
const MAX_PIPED_BYTES: u64 = 256 << 20;

/// Reads OpenAI chat messages, one a line, from a file that may be gzipped. An error names the file and the line.
pub fn read_transcript(path: impl AsRef<Path>) -> Result<Vec<Message>> {
    let mut lines = Lines::open(path.as_ref())?;
    let mut bytes_left = u64::MAX;
    if !path.as_ref().is_file() {
        lines = lines.with_longest(MAX_PIPED_BYTES);
        bytes_left = MAX_PIPED_BYTES;
    }
    let mut messages = Vec::new();
    while let Some(line) = lines.next()? {
        let Some(left) = bytes_left.checked_sub(memory_for(line)) else {
            let message = format!("the messages from this pipe take more than {} MiB", MAX_PIPED_BYTES >> 20);
            return Err(lines.locate(Error::new(ErrorKind::LimitExceeded, message).with_hint("put them in a file")));
        };
        bytes_left = left;
        messages.push(message_on(line).map_err(|error| lines.locate(error))?);
    }
    if messages.is_empty() {
        let error = Error::invalid("the file holds no messages").with_hint("give one JSON message on each line");
        return Err(error.at(path.as_ref().display()));
    }
    Ok(messages)
}

/// About what a line takes once it is parsed: its text, and an overhead for the message and for each value in it.
fn memory_for(line: &str) -> u64 {
    let values = line.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    (line.len() + 1024 + 128 * values) as u64
}

/// A role typed as `Tool` would be stored faithfully and then never pruned, so it is put in its usual spelling.
fn message_on(line: &str) -> Result<Message> {
    if line.starts_with('[') {
        let error = Error::invalid("this is a JSON list, not one message on each line");
        return Err(error.with_hint("convert it with `jq -c '.[]'`"));
    }
    let message = Message::from_json(line)?;
    let role = message.role().trim().to_lowercase();
    Ok(if ["system", "user", "assistant", "tool"].contains(&role.as_str()) {
        message.with("role", role)
    } else {
        message
    })
}

/// What one replay wrote and what its prompts would cost.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ReplayReport {
    /// The session that it made.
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
    /// The same, with each token at the policy's price for a cached or an uncached one.
    pub cache_priced_tokens: u64,
    /// Time spent appending and pruning.
    pub time: Duration,
    /// The part of it spent in the prunes that were committed.
    pub commit_time: Duration,
    /// The store's size in bytes after so many messages, from the first message to the last.
    pub growth: Vec<(u64, u64)>,
}

impl Store {
    /// Appends each message to a new session in its own transaction, and tries a prune before every assistant message
    /// that follows a tool result. The session is ended afterwards, or removed again if the replay fails.
    pub fn replay(
        &mut self,
        messages: &[Message],
        policy: &Policy,
        commit: Commit,
        progress: &dyn Progress,
    ) -> Result<ReplayReport> {
        let session_id = self.create_session(&NewSession { model: Some("replay".into()), ..NewSession::default() })?;
        self.replay_into(&session_id, messages, policy, commit, progress).inspect_err(|_| {
            let removed = self.write(|tx| {
                tx.conn.execute("DELETE FROM messages WHERE session_id = ?1", [&session_id])?;
                Ok(tx.conn.execute("DELETE FROM sessions WHERE id = ?1", [&session_id])?)
            });
            if let Err(error) = removed {
                tracing::warn!("the unfinished session {session_id} could not be removed: {error}");
            }
        })
    }

    fn replay_into(
        &mut self,
        session_id: &str,
        messages: &[Message],
        policy: &Policy,
        commit: Commit,
        progress: &dyn Progress,
    ) -> Result<ReplayReport> {
        let mut report = ReplayReport { session_id: session_id.to_owned(), ..ReplayReport::default() };
        let (mut session, mut meter) = (self.session(session_id)?, PromptMeter::default());
        let started = Instant::now();
        for (at, message) in messages.iter().enumerate() {
            if at % messages.len().div_ceil(GROWTH_POINTS) == 0 {
                report.growth.push((report.messages, self.size_bytes()?));
            }
            if message.role() == "assistant" {
                if session.messages().last().is_some_and(Message::is_tool_result) {
                    let prune_started = Instant::now();
                    let pruned = session.prune_through(self, policy, None, commit)?;
                    if let Some(&first) = pruned.edited.first() {
                        report.commit_time += prune_started.elapsed();
                        report.commits += 1;
                        report.edits += pruned.edits;
                        report.growth.push((report.messages, self.size_bytes()?));
                        meter.edited(session.transcript(), first);
                    }
                }
                meter.request(session.transcript(), policy.prices);
            }
            session.append(self, message)?;
            report.messages += 1;
            step(progress, 1)?;
        }
        report.time = started.elapsed();
        self.end_session(session_id, "replayed")?;
        report.growth.push((report.messages, self.size_bytes()?));
        report.rows =
            self.conn
                .query_row("SELECT count(*) FROM messages WHERE session_id = ?1", [session_id], |row| row.get(0))?;
        report.tokens_sent = meter.tokens_sent;
        report.cache_priced_tokens = meter.priced_tokens.round() as u64;
        Ok(report)
    }
}

impl ReadOnlyStore {
    /// The size of the database with everything committed so far, which the file has once its WAL is folded in.
    pub fn size_bytes(&self) -> Result<u64> {
        let mut size =
            self.conn.prepare_cached("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")?;
        Ok(size.query_row([], |row| row.get(0))?)
    }
}
