//! A session's row in `sessions`: its counters, its title, its system prompt and its `model_config`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::record::{PROMPTS, Record, SessionRecord};
use crate::hermes::title::{SHARED_TITLE_KEY, title_of};
use crate::ids::random_hex;
use crate::json;
use crate::remedy::Remedy;
use crate::setters::setters;

/// The `end_reason` of a session whose conversation goes on under another id.
pub(crate) const ENDED_IN_COMPACTION: &str = "compression";
/// The source of the placeholder that an export or a freeze gives to messages whose session has no row.
pub(crate) const ORPHAN_SOURCE: &str = "orphan";
/// The key in a subagent's `model_config` that names the session which started it.
pub(crate) const DELEGATE_KEY: &str = "_delegate_from";
/// The key in a branch's `model_config` that names the session from which it was forked.
pub(crate) const BRANCH_KEY: &str = "_branched_from";
/// The key in `model_config` that names the session which a reset of the chat ended.
pub(crate) const RESET_KEY: &str = "_reset_from";
/// The key in `model_config` of the re-arm mark: how many tokens the transcript must reach before the next prune.
pub(crate) const REARM_KEY: &str = "_proactive_prune_rearm_tokens";

/// Changes to a session's `model_config`: each key is set, null deletes one, and unnamed keys stay.
pub type ConfigPatch = Map<String, Value>;

/// A session to create. Everything is optional.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NewSession {
    /// By default the local time and six hex digits, as in Hermes.
    pub id: Option<String>,
    /// Where the conversation takes place. By default `cli`.
    pub source: Option<String>,
    /// The model's name.
    pub model: Option<String>,
    /// At most 100 characters. It must be unique in the store, unless the session has an owner.
    pub title: Option<String>,
    /// A system prompt kept outside the transcript.
    pub system_prompt: Option<String>,
    /// The session that this one continues or branches from. Its handles can be recalled from this one.
    pub parent_id: Option<String>,
    /// The initial contents of `model_config`.
    pub model_config: ConfigPatch,
    /// The user whom the session belongs to: Hermes's `user_id`. A child has the owner of its parent.
    pub owner: Option<String>,
}

setters!(NewSession {
    with_id => id: some_into String,
    with_source => source: some_into String,
    with_model => model: some_into String,
    with_title => title: some_into String,
    with_system_prompt => system_prompt: some_into String,
    with_parent_id => parent_id: some_into String,
    with_model_config => model_config: ConfigPatch,
    with_owner => owner: some_into String,
});

/// A session's row in `sessions`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: String,
    /// Where the conversation takes place.
    pub source: String,
    /// The model's name.
    pub model: Option<String>,
    /// Its title.
    pub title: Option<String>,
    /// The session that it continues or branches from.
    pub parent_id: Option<String>,
    /// Unix seconds; `None` if the stored value is not a number.
    pub started_at: Option<f64>,
    /// Unix seconds; `None` while the session is open.
    pub ended_at: Option<f64>,
    /// Why it ended.
    pub end_reason: Option<String>,
    /// The number of live messages.
    pub message_count: u64,
    /// The number of tool calls in the live messages.
    pub tool_call_count: u64,
    /// Empty where the stored value is missing or broken.
    pub model_config: Map<String, Value>,
    /// The user whom it belongs to.
    pub owner: Option<String>,
}

impl SessionInfo {
    /// The columns that [`SessionInfo::read`] asks for.
    pub(crate) const COLUMNS: [&str; 12] = [
        "id",
        "source",
        "model",
        "title",
        "parent_session_id",
        "started_at",
        "ended_at",
        "end_reason",
        "message_count",
        "tool_call_count",
        "model_config",
        "user_id",
    ];

    pub(crate) fn read(row: &Record) -> Self {
        let number = |name| row.get(name).number();
        let config = row.text("model_config").and_then(|text| serde_json::from_value(json::parse(&text).ok()?).ok());
        let mut config: Map<_, _> = config.unwrap_or_default();
        config.shift_remove(SHARED_TITLE_KEY);
        Self {
            id: row.text("id").unwrap_or_default(),
            source: row.text("source").unwrap_or_default(),
            model: row.text("model"),
            title: title_of(row),
            parent_id: row.text("parent_session_id"),
            started_at: number("started_at"),
            ended_at: number("ended_at"),
            end_reason: row.text("end_reason"),
            message_count: number("message_count").unwrap_or_default() as u64,
            tool_call_count: number("tool_call_count").unwrap_or_default() as u64,
            model_config: config,
            owner: row.text("user_id"),
        }
    }
}

pub(crate) fn no_such_session(session_id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no session {session_id:?}")).with_remedy(Remedy::ListSessions)
}

/// A new session id in Hermes's format: the local time and six random hex digits.
pub(crate) fn new_session_id() -> String {
    format!("{}_{}", jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S"), &random_hex()[..6])
}

/// Sets the re-arm mark, or deletes it.
pub(crate) fn rearm_patch(tokens: Option<u64>) -> ConfigPatch {
    Map::from_iter([(REARM_KEY.to_owned(), tokens.into())])
}

/// SHA-256 in hex. Hermes uses it as the key of a system prompt, and of a file or request in its ledger.
pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl SessionRecord {
    /// Hermes 0.19 reads the prompt from the session's row, and 0.22 from its table of prompts, so this sets both.
    pub(crate) fn set_system_prompt(&mut self, prompt: &str) {
        let shared = prompt_row(prompt.to_owned().into());
        self.row.set("system_prompt", prompt.to_owned());
        self.row.set("system_prompt_hash", shared.get("hash").clone());
        self.dependants.push((PROMPTS.to_owned(), shared));
    }
}

/// The row for this prompt in the table of prompts.
pub(crate) fn prompt_row(prompt: Cell) -> Record {
    [("hash", sha256_hex(prompt.bytes().unwrap_or_default()).into()), ("prompt", prompt)].into()
}

/// The number of calls in a stored `tool_calls` value.
pub(crate) fn count_calls(tool_calls: CellRef<'_>) -> u64 {
    let calls = tool_calls.text().and_then(|text| serde_json::from_str(&json::mend(&text)).ok());
    calls.map_or(0, |calls: Vec<serde::de::IgnoredAny>| calls.len() as u64)
}
