//! Importing the originals of stubs, which Secateur's OpenAI-format export includes under the key `secateur`.

use std::collections::HashMap;

use super::source::Json;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::engine::query::MORE;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::row::{Row, RowState};
use crate::hermes::twin::{SHARED_WITH_STUB, twin_metadata};
use crate::message::Message;
use crate::ops::client::LockedSession;
use crate::time::{RowClock, now};

const VERSION: i64 = 1;

/// Reads `{"v": 1, "originals": [...]}`.
pub(super) fn read(extras: Json<'_>) -> Result<Vec<Message>> {
    let mut members = extras.object().unwrap_or_default();
    if let Some(version) = members.take_integer("v").filter(|&version| version > VERSION) {
        let message = format!("the export has version {version}, and this Secateur reads version {VERSION}");
        return Err(extras.locate(Error::new(ErrorKind::Unsupported, message).with_hint("upgrade Secateur")));
    }
    let originals = members.take("originals").and_then(Json::items);
    let originals =
        originals.ok_or_else(|| extras.locate(Error::invalid("\"secateur\" has no list of \"originals\"")))?;
    let parse = |(at, item): (usize, Json<'_>)| {
        Message::from_json(item.text).map_err(|error| item.locate(error.at(format_args!("original {}", at + 1))))
    };
    originals.into_iter().enumerate().map(parse).collect()
}

/// Stores each original as the twin of a live stub with the same call id, preferring the one with its handle.
pub(super) fn insert(session: &LockedSession<'_>, originals: &[Message]) -> Result<()> {
    if originals.is_empty() {
        return Ok(());
    }
    let mut stubs_by_call: HashMap<_, Vec<_>> = HashMap::new();
    session.writer.each_row(&session.rows().live().likely_stubs(), |stored| {
        let message = stored.message();
        if let Some(handle) = message.handle() {
            stubs_by_call.entry(message.tool_call_id().map(str::to_owned)).or_default().push((handle, stored.row));
        }
        MORE
    })?;
    let mut clock = RowClock::starting_at(now());
    for original in originals {
        let mut row = Row::encode(original, &*session.writer.columns()?);
        let stubs = stubs_by_call.get(&original.tool_call_id().map(str::to_owned)).map_or(&[][..], Vec::as_slice);
        let own_handle = original.body_handle();
        if let Some((_, stub)) = stubs.iter().find(|(handle, _)| *handle == own_handle).or(stubs.first()) {
            SHARED_WITH_STUB.into_iter().for_each(|name| row.set(name, stub.get(name).clone()));
        }
        row.set("display_metadata", twin_metadata(row.metadata()).into());
        session.writer.stamp_and_insert(session.id, &mut row, RowState::Archived, &mut clock)?;
    }
    Ok(())
}
