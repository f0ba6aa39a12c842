//! The `sessions` table: creating and ending a session, its counters and its `model_config`.

use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::cell::Cell;
use super::rows::live_in_session;
use super::{ReadOnlyStore, Store, Tx, now, random_hex};
use crate::error::{Error, ErrorKind, Result};
use crate::json::{self, RawObject};

/// The key of the re-arm mark in `model_config`.
pub(super) const REARM_KEY: &str = "_proactive_prune_rearm_tokens";
pub(crate) const MAX_TITLE_CHARS: usize = 100;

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
    /// Unique in the store, and at most 100 characters.
    pub title: Option<String>,
    /// A system prompt kept outside the transcript.
    pub system_prompt: Option<String>,
    /// The session that this one continues or branches from. Its handles can be recalled from this one.
    pub parent_id: Option<String>,
    /// The first keys of `model_config`.
    pub model_config: ConfigPatch,
}

/// A session's own row.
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
    /// Unix seconds; `None` if the stored value is no number.
    pub started_at: Option<f64>,
    /// Unix seconds; `None` while the session is open.
    pub ended_at: Option<f64>,
    /// Why it ended.
    pub end_reason: Option<String>,
    /// Live messages.
    pub message_count: u64,
    /// Calls made by the live messages.
    pub tool_call_count: u64,
    /// Empty where the stored value is missing or broken.
    pub model_config: Map<String, Value>,
}

pub(crate) fn no_such_session(session_id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no session {session_id:?}"))
        .with_hint("`secateur sessions list` shows the ids")
}

/// An id of the shape that Hermes makes.
pub(crate) fn new_session_id() -> String {
    format!("{}_{}", jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S"), &random_hex()[..6])
}

/// The key under which Hermes 0.22 keeps a system prompt.
pub(crate) fn prompt_hash(prompt: &[u8]) -> String {
    Sha256::digest(prompt).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The number of calls in a stored `tool_calls` value.
pub(crate) fn count_calls(tool_calls: &Cell) -> u64 {
    let calls = tool_calls.text().and_then(|text| serde_json::from_str(&json::mend(&text)).ok());
    calls.map_or(0, |calls: Vec<serde::de::IgnoredAny>| calls.len() as u64)
}

impl ReadOnlyStore {
    /// The session with exactly this id.
    pub fn session_info(&self, session_id: &str) -> Result<SessionInfo> {
        self.find_session(session_id)?.ok_or_else(|| no_such_session(session_id))
    }

    pub(crate) fn find_session(&self, session_id: &str) -> Result<Option<SessionInfo>> {
        let mut lookup = self.conn.prepare_cached(
            "SELECT source, model, title, parent_session_id, started_at, ended_at, end_reason,
                    message_count, tool_call_count, model_config
             FROM sessions WHERE id = ?1",
        )?;
        let info = lookup.query_row([session_id], |row| {
            let text = |at| row.get(at).map(|cell: Cell| cell.text().map(String::from));
            let number = |at| row.get(at).map(|cell: Cell| cell.number());
            let config = text(9)?.and_then(|config| serde_json::from_value(json::parse(&config).ok()?).ok());
            Ok(SessionInfo {
                id: session_id.to_owned(),
                source: text(0)?.unwrap_or_default(),
                model: text(1)?,
                title: text(2)?,
                parent_id: text(3)?,
                started_at: number(4)?,
                ended_at: number(5)?,
                end_reason: text(6)?,
                message_count: number(7)?.unwrap_or_default() as u64,
                tool_call_count: number(8)?.unwrap_or_default() as u64,
                model_config: config.unwrap_or_default(),
            })
        });
        Ok(info.optional()?)
    }

    pub(crate) fn require_session(&self, session_id: &str) -> Result<()> {
        let exists = self.conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([session_id])?;
        if exists { Ok(()) } else { Err(no_such_session(session_id)) }
    }

    /// The full id of the session that has this id, or else of the only one whose id starts with it.
    pub fn resolve_session(&self, id_or_prefix: &str) -> Result<String> {
        let mut starting = self.conn.prepare_cached(
            "SELECT id FROM sessions WHERE id >= ?1 AND id < CAST(?1 || x'ff' AS TEXT) ORDER BY id LIMIT 4",
        )?;
        let ids = starting.query_map([id_or_prefix], |row| row.get(0).map(|id: Cell| id.text().map(String::from)))?;
        let ids: Vec<String> = ids.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        match ids.as_slice() {
            [first, ..] if first == id_or_prefix => Ok(first.clone()),
            _ if ids.is_empty() || id_or_prefix.is_empty() => Err(no_such_session(id_or_prefix)),
            [only] => Ok(only.clone()),
            _ => Err(Error::invalid(format!("several sessions start with {id_or_prefix:?}, among them {ids:?}"))
                .with_hint("give more of the id")),
        }
    }

    /// Sets both counters from the live rows, and returns the number of those. It needs a write transaction.
    pub(crate) fn recount(&self, session_id: &str) -> Result<u64> {
        let (messages, calls) = self.count_live(session_id)?;
        let update = "UPDATE sessions SET message_count = ?2, tool_call_count = ?3 WHERE id = ?1";
        self.conn.execute(update, (session_id, messages, calls))?;
        Ok(messages)
    }

    /// What `message_count` and `tool_call_count` should be.
    pub(crate) fn count_live(&self, session_id: &str) -> Result<(u64, u64)> {
        let mut live =
            self.conn.prepare_cached(&format!("SELECT tool_calls FROM messages WHERE {}", live_in_session()))?;
        let mut counts = live.query_map([session_id], |row| Ok(count_calls(&row.get(0)?)))?;
        counts.try_fold((0, 0), |(messages, calls), more| Ok((messages + 1, calls + more?)))
    }
}

impl Store {
    /// Creates a session and returns its id.
    pub fn create_session(&mut self, session: &NewSession) -> Result<String> {
        self.write(|tx| tx.insert_session(session))
    }

    /// Marks a session as ended, unless it is already. The reason `compression` also closes it to further writes.
    pub fn end_session(&mut self, session_id: &str, reason: &str) -> Result<()> {
        self.write(|tx| {
            tx.require_session(session_id)?;
            let end = "UPDATE sessions SET ended_at = ?2, end_reason = ?3 WHERE id = ?1 AND ended_at IS NULL";
            Ok(tx.conn.execute(end, (session_id, now(), reason)).map(drop)?)
        })
    }

    /// Merges a patch into `model_config`. As in Hermes, an unknown session is no error.
    pub fn patch_model_config(&mut self, session_id: &str, patch: &ConfigPatch) -> Result<()> {
        self.write(|tx| tx.patch_model_config(session_id, patch))
    }

    /// Records a change of model. The re-arm mark goes, since the new model has no prompt cache to protect.
    pub fn set_model(&mut self, session_id: &str, model: &str) -> Result<()> {
        self.write(|tx| {
            tx.require_session(session_id)?;
            tx.conn.execute("UPDATE sessions SET model = ?2 WHERE id = ?1", [session_id, model])?;
            tx.patch_model_config(session_id, &rearm_patch(None))
        })
    }
}

/// Sets the re-arm mark, or deletes it.
pub(super) fn rearm_patch(tokens: Option<u64>) -> ConfigPatch {
    Map::from_iter([(REARM_KEY.to_owned(), tokens.into())])
}

impl Tx<'_> {
    pub(crate) fn insert_session(&self, session: &NewSession) -> Result<String> {
        let id = session.id.clone().unwrap_or_else(new_session_id);
        if id.is_empty() || session.title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS) {
            return Err(Error::invalid(format!(
                "a session needs an id, and a title of at most {MAX_TITLE_CHARS} characters"
            )));
        }
        if self.conn.prepare("SELECT 1 FROM sessions WHERE id = ?1 OR title = ?2")?.exists((&id, &session.title))? {
            let message = format!("cannot create session {id:?}: another has that id or title");
            return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another, or open that session"));
        }
        session.parent_id.iter().try_for_each(|parent| self.require_session(parent))?;
        let source = session.source.as_deref().unwrap_or("cli");
        self.conn.execute(
            "INSERT INTO sessions (id, source, model, title, system_prompt, parent_session_id, started_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            (&id, source, &session.model, &session.title, &session.system_prompt, &session.parent_id, now()),
        )?;
        // Hermes 0.19 reads the prompt from the column above, and 0.22 from its own table.
        if let Some(prompt) = &session.system_prompt
            && self.schema()?.has_session_column("system_prompt_hash")
        {
            let hash = prompt_hash(prompt.as_bytes());
            self.conn
                .execute("INSERT OR IGNORE INTO system_prompts (hash, prompt) VALUES (?1, ?2)", [&hash, prompt])?;
            self.conn.execute("UPDATE sessions SET system_prompt_hash = ?2 WHERE id = ?1", [&id, &hash])?;
        }
        self.patch_model_config(&id, &session.model_config)?;
        Ok(id)
    }

    pub(crate) fn patch_model_config(&self, session_id: &str, patch: &ConfigPatch) -> Result<()> {
        let mut lookup = self.conn.prepare_cached("SELECT model_config FROM sessions WHERE id = ?1")?;
        let stored = lookup.query_row([session_id], |row| row.get::<_, Cell>(0)).optional()?;
        let Some(stored) = stored.filter(|_| !patch.is_empty()) else { return Ok(()) };
        let mut config = stored.text().and_then(|text| RawObject::parse(&text)).unwrap_or_default();
        let is_delegate = |config: &RawObject| config.get("_delegate_from").is_some_and(|parent| parent != "null");
        let was_delegate = is_delegate(&config);
        for (key, value) in patch {
            if value.is_null() { config.remove(key) } else { config.set(key, json::spell(value)) }
        }
        // The trigram index leaves delegates out, and no trigger would bring it up to date.
        if was_delegate != is_delegate(&config)
            && self.conn.prepare("SELECT 1 FROM messages WHERE session_id = ?1")?.exists([session_id])?
        {
            return Err(Error::invalid("_delegate_from cannot be added or removed once a session has messages")
                .with_hint("give it when the session is created"));
        }
        let mut update = self.conn.prepare_cached("UPDATE sessions SET model_config = ?2 WHERE id = ?1")?;
        Ok(update.execute((session_id, config.to_stored())).map(drop)?)
    }
}
