//! Convenience writes for any engine, built on the methods of `Writer`.

use std::collections::BTreeMap;

use crate::engine::lookups::Lookups;
use crate::engine::traits::Writer;
use crate::error::{Error, Result};
use crate::hermes::cell::Cell;
use crate::hermes::row::{Changes, Row, RowState, StoredRow};
use crate::hermes::session::{ConfigPatch, DELEGATE_KEY};
use crate::hermes::twin::twin_metadata;
use crate::ids::random_hex;
use crate::json;
use crate::json::RawObject;
use crate::message::MessageId;
use crate::time::RowClock;

pub(crate) trait Edits: Writer {
    /// Gives a row a timestamp and a uid if it has none.
    fn stamp(&self, row: &mut Row, clock: &mut RowClock) -> Result<()> {
        if row.get("timestamp").is_null() {
            row.set("timestamp", Cell::Real(clock.tick()));
        }
        if row.get("message_uid").is_null() && self.columns()?.has_message_column("message_uid") {
            row.set("message_uid", random_hex().into());
        }
        Ok(())
    }

    fn stamp_and_insert(
        &self,
        session_id: &str,
        row: &mut Row,
        state: RowState,
        clock: &mut RowClock,
    ) -> Result<MessageId> {
        self.stamp(row, clock)?;
        self.insert_row(session_id, row, state)
    }

    fn update_row(&self, session_id: &str, id: MessageId, changes: &Changes) -> Result<()> {
        self.update_rows(session_id, &[(id, changes)])
    }

    /// Gives each of these rows a twin. Call it before they are edited.
    fn insert_twins<'a>(&self, session_id: &str, rows: impl Iterator<Item = &'a StoredRow>) -> Result<()> {
        let mut by_metadata: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for stored in rows {
            by_metadata.entry(twin_metadata(stored.row.metadata())).or_default().push(stored.id);
        }
        for (metadata, ids) in by_metadata {
            let mut changes = RowState::Archived.flags();
            changes.push(("display_metadata", metadata.into()));
            self.copy_rows(session_id, &ids, &changes)?;
        }
        Ok(())
    }

    /// Adds to counters in the session's row. One that the store lacks is skipped.
    fn add_to_counters<const N: usize>(&self, session_id: &str, amounts: [(&'static str, u64); N]) -> Result<()> {
        let Some(row) = self.session_row(session_id, &amounts.map(|(name, _)| name))? else { return Ok(()) };
        let sum = |(name, amount)| {
            let so_far = row.get(name).number().unwrap_or_default() as i64;
            (name, Cell::Integer(so_far.saturating_add_unsigned(amount)))
        };
        self.update_session(session_id, &amounts.map(sum).into())
    }

    /// Recomputes `message_count` and `tool_call_count` from the live rows. Returns the message count.
    fn recount(&self, session_id: &str) -> Result<u64> {
        let (messages, calls) = self.count_live(session_id)?;
        let counters = [("message_count", messages), ("tool_call_count", calls)];
        self.update_session(
            session_id,
            &counters.map(|(name, count)| (name, Cell::Integer(count.cast_signed()))).into(),
        )?;
        Ok(messages)
    }

    /// Makes current Hermes reload the session, by incrementing `transcript_revision`. Hermes's own triggers do not do
    /// that when rows are put back, withdrawn or removed.
    fn make_hermes_reload(&self, session_id: &str) -> Result<()> {
        self.add_to_counters(session_id, [("transcript_revision", 1)])
    }

    /// Merges a patch into `model_config`. As in Hermes, an unknown session is no error.
    fn patch_model_config(&self, session_id: &str, patch: &ConfigPatch) -> Result<()> {
        if patch.is_empty() {
            return Ok(());
        }
        let Some(row) = self.session_row(session_id, &["model_config"])? else { return Ok(()) };
        let mut config = row.text("model_config").and_then(|text| RawObject::parse(&text)).unwrap_or_default();
        let is_delegate = |config: &RawObject| config.get(DELEGATE_KEY).is_some_and(|parent| parent != "null");
        let was_delegate = is_delegate(&config);
        for (key, value) in patch {
            if value.is_null() { config.remove(key) } else { config.set(key, json::spell(value)) }
        }
        // Hermes's trigram index excludes subagent sessions, and no trigger reindexes the rows when this key changes.
        if was_delegate != is_delegate(&config) && self.has_rows(session_id)? {
            return Err(Error::invalid("_delegate_from cannot be added or removed once a session has messages")
                .with_hint("give it when the session is created"));
        }
        self.update_session(session_id, &vec![("model_config", config.to_stored().into())])
    }
}

impl<W: Writer + ?Sized> Edits for W {}
