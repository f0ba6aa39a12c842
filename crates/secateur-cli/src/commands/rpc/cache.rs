//! The transcripts that the server keeps in memory, so that a prune or a fit reads only what is new.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use secateur::{Message, Session};

/// As JSON. In memory they take up to three times that.
const KEPT_BYTES: usize = 128 << 20;
/// What a message or a session costs however short it is.
const OVERHEAD_BYTES: usize = 512;

pub(super) struct Cache {
    most_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with its key in `by_age`.
    sessions: HashMap<String, (u64, Kept)>,
    by_age: BTreeMap<u64, String>,
    bytes: usize,
}

pub(super) struct Kept {
    pub(super) session: Session,
    /// The size of the first `weighed` messages, which had this many `tokens`.
    bytes: usize,
    weighed: usize,
    tokens: u64,
}

impl Kept {
    pub(super) fn new(session: Session) -> Self {
        Self { session, bytes: 0, weighed: 0, tokens: 0 }
    }

    /// Weighs only the new messages, unless the earlier ones have changed.
    fn weigh(&mut self) {
        let messages = self.session.messages();
        let tokens = self.session.transcript().tokens();
        let new_tokens = |new: &[Message]| new.iter().map(Message::tokens).sum::<u64>();
        if messages.get(self.weighed..).is_none_or(|new| self.tokens + new_tokens(new) != tokens) || self.weighed == 0 {
            self.bytes = OVERHEAD_BYTES;
            self.weighed = 0;
        }
        self.bytes += messages[self.weighed..].iter().map(|it| it.to_json().len() + OVERHEAD_BYTES).sum::<usize>();
        self.weighed = messages.len();
        self.tokens = tokens;
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self { most_bytes: KEPT_BYTES, state: Mutex::default() }
    }
}

impl Cache {
    pub(super) fn take(&self, session_id: &str) -> Option<Kept> {
        self.state().remove(session_id)
    }

    /// Drops the sessions that were used longest ago, but never this one, until the rest are within the limit.
    pub(super) fn keep(&self, mut kept: Kept) {
        kept.weigh();
        let id = kept.session.id().to_owned();
        let mut state = self.state();
        state.remove(&id);
        while state.bytes + kept.bytes > self.most_bytes
            && let Some((_, oldest)) = state.by_age.pop_first()
        {
            state.remove(&oldest);
        }
        let age = state.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        state.bytes += kept.bytes;
        state.by_age.insert(age, id.clone());
        state.sessions.insert(id, (age, kept));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn remove(&mut self, session_id: &str) -> Option<Kept> {
        let (age, kept) = self.sessions.remove(session_id)?;
        self.by_age.remove(&age);
        self.bytes -= kept.bytes;
        Some(kept)
    }
}

#[cfg(test)]
mod tests {
    use secateur::{NewSession, Store};

    use super::*;

    #[test]
    fn the_sessions_used_longest_ago_go_when_others_grow() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::create(folder.path().join("state.db")).unwrap();
        let cache = Cache { most_bytes: 50_000, ..Cache::default() };
        for id in ["a", "b", "c", "a", "c", "c"] {
            _ = store.create_session(&NewSession::default().with_id(id));
            let mut kept = cache.take(id).unwrap_or_else(|| Kept::new(store.session(id).unwrap()));
            kept.session.append(&mut store, &Message::new("user", "x".repeat(9000))).unwrap();
            cache.keep(kept);
        }
        assert_eq!(["a", "b", "c"].map(|id| cache.take(id).is_some()), [true, false, true]);
        assert_eq!(cache.state().bytes, 0);
    }
}
