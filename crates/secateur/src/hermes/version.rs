//! A digest of one message row: the hashes and flags that the display rules need, without the text.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde_json::Value;

use super::cell::bytes_of;
use crate::hermes::cell::CellRef;
use crate::hermes::row::{RowState, has_given_key};
use crate::hermes::twin::MODEL_ONLY;
use crate::message::Handle;
use crate::{json, prune};

/// A short hash for grouping rows, valid only in this process. It can collide, so compare the bytes before deleting a
/// row.
pub(crate) type Key = u64;

/// The hashes and flags of one row. A message can have several rows, which are its versions.
#[derive(Debug, Clone)]
pub(crate) struct Version {
    pub(crate) id: i64,
    pub(crate) state: RowState,
    /// Copies, stubs and twins keep the uid of their message. A message that is sent again gets a new one.
    pub(crate) uid: Option<Key>,
    /// The uids of the messages that were merged into this one.
    pub(crate) absorbed: Vec<Key>,
    /// `display_order`: its position in Hermes's paged display.
    pub(crate) slot: Option<i64>,
    /// A hash of its role, timestamp and call id. An edit changes none of them.
    pub(crate) event_key: Key,
    /// A hash of its role, call id, tool name and content. For a turn with tool calls, the call ids are hashed instead
    /// of the content, because a prune shortens the arguments.
    pub(crate) text_key: Key,
    /// The size of `content` and `tool_calls`, in bytes.
    pub(crate) size: u64,
    pub(crate) is_result: bool,
    pub(crate) is_stub: bool,
    /// Whether it is a stub that Secateur wrote, which ends in a handle.
    pub(crate) has_handle: bool,
    /// Whether it holds a compaction's summary.
    pub(crate) is_summary: bool,
    pub(crate) is_model_only: bool,
    /// Whether its timestamp came with the message that was appended, so that another message may have the same.
    pub(crate) has_given_time: bool,
    /// Whether Hermes hides it from the display and from search.
    pub(crate) is_hidden: bool,
}

impl Version {
    /// The columns that [`Version::read`] asks for.
    pub(crate) const COLUMNS: [&str; 15] = [
        "id",
        "active",
        "compacted",
        "role",
        "timestamp",
        "tool_call_id",
        "tool_name",
        "content",
        "tool_calls",
        "message_uid",
        "absorbed_message_uids",
        "_compressed_summary",
        "display_order",
        "display_kind",
        "display_metadata",
    ];

    pub(crate) fn read<'a>(column: impl Fn(&str) -> CellRef<'a>) -> Self {
        let text = |name| bytes_of(column(name));
        let parsed = |name| json::parse(str::from_utf8(text(name)?).ok()?).ok();
        let role = text("role").unwrap_or_default();
        let size = |name| text(name).map_or(0, |bytes| bytes.len() as u64);
        let call_ids = parsed("tool_calls").filter(|_| role == b"assistant").and_then(|calls| call_ids(&calls));
        let said = call_ids.unwrap_or_else(|| key_of((text("content"), text("tool_calls"))));
        let time = column("timestamp").number().map(f64::to_bits);
        let bracketed = text("content").filter(|body| role == b"tool" && body.starts_with(b"["));
        let bracketed = bracketed.and_then(|body| str::from_utf8(body).ok());
        let metadata = parsed("display_metadata").unwrap_or_default();
        let is_cut = role == b"tool" && text("content").and_then(Handle::in_cut).is_some();
        Self {
            id: column("id").integer().unwrap_or_default(),
            state: RowState::of(&column("active").into(), &column("compacted").into()),
            uid: Self::uid_in(column("message_uid")),
            absorbed: strings_in(column("absorbed_message_uids")),
            slot: column("display_order").integer(),
            event_key: key_of((role, time, text("tool_call_id"))),
            text_key: key_of((role, text("tool_call_id"), text("tool_name"), said)),
            size: size("content") + size("tool_calls"),
            is_result: role == b"tool",
            is_stub: is_cut || bracketed.is_some_and(prune::is_stub),
            has_handle: is_cut || bracketed.and_then(Handle::in_stub).is_some(),
            is_summary: column("_compressed_summary").integer().is_some_and(|flag| flag != 0),
            is_model_only: is_truthy(&metadata[MODEL_ONLY]),
            has_given_time: has_given_key(&metadata, "timestamp"),
            is_hidden: text("display_kind") == Some(b"hidden"),
        }
    }

    /// The hash of a `message_uid` value, or `None` if that is NULL or empty.
    pub(crate) fn uid_in<'a>(value: impl Into<CellRef<'a>>) -> Option<Key> {
        bytes_of(value).filter(|uid| !uid.is_empty()).map(key_of)
    }

    pub(crate) fn is_visible(&self) -> bool {
        self.state != RowState::Withdrawn
    }

    /// The key by which Hermes deduplicates its display: rows with the same identity are shown as one message.
    pub(crate) fn identity(&self) -> Key {
        self.event_key ^ self.text_key
    }
}

/// A hash of a turn's call ids, normalized as in Hermes. `None` if there are no calls, or if one has no id.
fn call_ids(calls: &Value) -> Option<Key> {
    fn id_of(call: &Value) -> Option<&str> {
        let mut given = ["call_id", "id"].into_iter().filter_map(|key| Some(call.get(key)?.as_str()?.trim()));
        let id = given.find(|id| !id.is_empty())?;
        Some(id.split('|').next().map(str::trim).filter(|start| !start.is_empty()).unwrap_or(id))
    }
    let calls = calls.as_array().filter(|calls| !calls.is_empty())?;
    calls.iter().map(id_of).collect::<Option<Vec<_>>>().map(key_of)
}

fn is_truthy(value: &Value) -> bool {
    !(value.is_null() || value == false || value == 0 || value == "")
}

/// The hashes of the uids in a JSON list, or in the values of a JSON map from call ids to uids.
///
/// Splitting at the quotes is enough, because a uid never contains an escape.
pub(crate) fn strings_in<'a>(json: impl Into<CellRef<'a>>) -> Vec<Key> {
    let pieces: Vec<_> = bytes_of(json).into_iter().flat_map(|json| json.split(|&byte| byte == b'"')).collect();
    let strings = pieces.get(1..).unwrap_or_default().chunks_exact(2);
    strings.filter(|pair| !pair[1].trim_ascii_start().starts_with(b":")).map(|pair| key_of(pair[0])).collect()
}

/// Hashes a value. The seed is random for each process, so that collisions cannot be crafted.
pub(crate) fn key_of(value: impl Hash) -> Key {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(value)
}
