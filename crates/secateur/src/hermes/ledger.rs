//! The links between sessions that current Hermes records in its ledger, in addition to their parent ids.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::hermes::session_entry::SessionEntry;

/// Sessions that Hermes treats as one conversation although no compaction links them, as after a reset.
#[derive(Debug, Clone)]
struct Conversation {
    members: BTreeSet<String>,
    is_derived: bool,
}

/// What the ledger records about sessions. The default is empty, for a store without a ledger.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ties {
    has_ledger: bool,
    conversations: Vec<Conversation>,
    conversation_of: HashMap<String, usize>,
    /// The sessions for which the ledger has a request or a worker.
    pub(crate) with_requests: HashSet<String>,
}

impl Ties {
    pub(crate) fn of_ledger() -> Self {
        Self { has_ledger: true, ..Self::default() }
    }

    pub(crate) fn add_conversation(&mut self, members: BTreeSet<String>, is_derived: bool) {
        self.conversation_of.extend(members.iter().map(|id| (id.clone(), self.conversations.len())));
        self.conversations.push(Conversation { members, is_derived });
    }

    fn conversation(&self, session_id: &str) -> Option<&Conversation> {
        self.conversation_of.get(session_id).map(|&at| &self.conversations[at])
    }

    /// The sessions that the ledger lists in the same conversation as this one. They may only be removed together.
    pub(crate) fn listed_with(&self, session_id: &str) -> impl Iterator<Item = &str> {
        self.conversation(session_id).into_iter().flat_map(|listed| &listed.members).map(String::as_str)
    }

    /// Whether Hermes derives this session's id from a chat's address. If such an id is retired, Hermes moves the chat
    /// to the next id.
    pub(crate) fn is_derived(&self, session: &SessionEntry) -> bool {
        let is_digest =
            |hex: &str| hex.len() == 16 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let is_from_address = session.source == "bot_room"
            || session.source == "api_server" && session.id.strip_prefix("api-").is_some_and(is_digest);
        self.has_ledger && is_from_address || self.conversation(&session.id).is_some_and(|listed| listed.is_derived)
    }
}

/// How long the id of a removed session stays retired in the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    Permanent,
    /// Hermes drops the marker after a week, as it does for sessions that its own retention deleted.
    Expiring,
}
