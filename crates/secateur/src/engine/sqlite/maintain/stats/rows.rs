//! One scan of `sessions` and `messages` that adds up their bytes by kind of content, by column and by session.

use std::collections::{HashMap, HashSet};

use rusqlite::types::ValueRef;

use super::bulk::Bulk;
use super::packing::{Record, repack, value_bytes};
use super::report::{RepeatedText, SessionSize};
use super::scenarios::{DEDUPED, FROZEN, PerScenario, RemovedIn, Scenarios};
use crate::engine::sqlite::db::Db;
use crate::error::Result;
use crate::hermes::cell::bytes_of;
use crate::hermes::limits::INDEXED_RESULT_CHARS;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::row::RowState;
use crate::message::content;
use crate::progress::Progress;

/// A shorter prompt is not worth reporting, however often it recurs.
const LONG_PROMPT: usize = 4096;

/// The totals for one session's rows.
#[derive(Clone, Default)]
pub(super) struct Load {
    pub(super) size: SessionSize,
    /// The number of live and archived rows in each scenario.
    pub(super) visible: PerScenario<u64>,
}

#[derive(Default)]
pub(super) struct Census {
    /// The size of `messages` after a rewrite, in bytes. `session_pages` is the same for `sessions`.
    pub(super) message_pages: PerScenario<u64>,
    pub(super) session_pages: PerScenario<u64>,
    pub(super) rows: PerScenario<u64>,
    /// The bytes of bodies and tool calls in live, archived and withdrawn rows, leaving out images and redundant
    /// copies. A tool result that a compaction withdrew counts as archived.
    pub(super) text: [u64; 3],
    pub(super) images: u64,
    /// The bytes of the redundant rows, in all their columns.
    pub(super) redundant: u64,
    /// For each column of `messages`: its total bytes, and those not already in `text`, `images` or `redundant`.
    pub(super) columns: Vec<(u64, u64)>,
    pub(super) inline_prompts: u64,
    pub(super) bulk: Bulk,
    /// The bytes of text that a layout 0 index covers. The next two fields are the same for layout 3's indexes.
    pub(super) all_text: u64,
    pub(super) word_text: PerScenario<u64>,
    pub(super) trigram_text: PerScenario<u64>,
    /// One entry for each session, in the order of `Family::sessions`, and a last one for orphaned rows.
    pub(super) loads: Vec<Load>,
    /// Each long prompt, with the last session that was counted for it and whether it is an inline system prompt.
    pub(super) prompts: HashMap<blake3::Hash, (RepeatedText, usize, bool)>,
}

impl Census {
    pub(super) fn take(
        store: &Db,
        family: &Family,
        (scenarios, freezable): (&Scenarios, &Members),
        withdrawn_originals: &[i64],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let schema = store.schema()?;
        let mut census = Self {
            columns: vec![(0, 0); schema.messages.len()],
            loads: vec![Load::default(); family.sessions.len() + 1],
            ..Self::default()
        };

        let places = places_of(&schema.sessions, ["id", "system_prompt"]);
        census.session_pages = repack(store, "sessions", progress, |record| {
            let [id, prompt] = pick(record, places);
            census.inline_prompts += value_bytes(prompt);
            let Some(session) = session_of(family, id) else {
                return RemovedIn::default();
            };
            census.note_prompt(family, session, text_of(prompt), true);
            if freezable.contains(&session) { RemovedIn::default().without(FROZEN) } else { RemovedIn::default() }
        })?;

        let names = ["session_id", "role", "content", "tool_calls", "tool_name", "active", "compacted"];
        let places = places_of(&schema.messages, names);
        let originals: HashSet<_> = withdrawn_originals.iter().collect();
        census.message_pages = repack(store, "messages", progress, |record| {
            let removed_in = scenarios.of(record.rowid);
            census.add_message(family, record, places, removed_in, originals.contains(&record.rowid));
            if removed_in.stays_in(DEDUPED) {
                let [session_id, role, ..] = pick(record, places);
                census.bulk.add(record, &schema.messages, text_of(session_id), text_of(role));
            }
            removed_in
        })?;
        Ok(census)
    }

    fn add_message(
        &mut self,
        family: &Family,
        record: &Record<'_>,
        places: [usize; 7],
        removed_in: RemovedIn,
        is_original: bool,
    ) {
        let [session_id, role, body, calls, tool, active, compacted] = pick(record, places);
        let session = session_of(family, session_id);
        let (state, is_copy) = (RowState::of(&active.into(), &compacted.into()), !removed_in.stays_in(DEDUPED));
        let load = &mut self.loads[session.unwrap_or(family.sessions.len())];
        load.size.rows += 1;
        load.size.live_rows += u64::from(state == RowState::Live);
        load.size.redundant_rows += u64::from(is_copy);
        load.size.bytes += record.bytes;
        removed_in.add(u64::from(state != RowState::Withdrawn), &mut load.visible);
        removed_in.add(1, &mut self.rows);

        let (role, body, beside_body) = (text_of(role), text_of(body), value_bytes(calls) + value_bytes(tool));
        let in_word_index = if role == b"tool" { body.len().min(INDEXED_RESULT_CHARS) } else { body.len() };
        self.all_text += body.len() as u64 + beside_body;
        removed_in.add(in_word_index as u64 + beside_body, &mut self.word_text);
        if role != b"tool" && session.is_some_and(|at| family.sessions[at].has_trigrams()) {
            removed_in.add(body.len() as u64, &mut self.trigram_text);
        }

        for (at, (&value, (all, uncounted))) in record.values.iter().zip(&mut self.columns).enumerate() {
            *all += value_bytes(value);
            *uncounted += if is_copy || places[2..4].contains(&at) { 0 } else { value_bytes(value) };
        }
        if is_copy {
            self.redundant += record.bytes;
            return;
        }
        let images = image_bytes(body);
        self.images += images;
        let counted_as = if is_original { RowState::Archived } else { state };
        self.text[counted_as as usize] += body.len() as u64 - images + value_bytes(calls);
        if let (Some(session), b"user" | b"system") = (session, role) {
            self.note_prompt(family, session, body, false);
        }
    }

    fn note_prompt(&mut self, family: &Family, session: usize, text: &[u8], is_system_prompt: bool) {
        if text.len() >= LONG_PROMPT {
            let (session_id, bytes_each) = (family.sessions[session].id.clone(), text.len() as u64);
            let first = (RepeatedText { session_id, sessions: 0, bytes_each }, usize::MAX, is_system_prompt);
            let (prompt, last_session, _) = self.prompts.entry(blake3::hash(text)).or_insert(first);
            prompt.sessions += u64::from(std::mem::replace(last_session, session) != session);
        }
    }
}

/// The index of each named column. A missing column gets an index past the end, so that [`pick`] reads it as NULL.
fn places_of<const N: usize>(columns: &[String], names: [&str; N]) -> [usize; N] {
    names.map(|name| columns.iter().position(|column| column == name).unwrap_or(usize::MAX))
}

fn pick<'a, const N: usize>(record: &Record<'a>, places: [usize; N]) -> [ValueRef<'a>; N] {
    places.map(|at| record.values.get(at).copied().unwrap_or(ValueRef::Null))
}

fn text_of(value: ValueRef<'_>) -> &[u8] {
    bytes_of(value).unwrap_or_default()
}

fn session_of(family: &Family, id: ValueRef<'_>) -> Option<usize> {
    family.position(str::from_utf8(text_of(id)).ok()?)
}

/// The bytes of inline images in a body. Not done in SQL, whose text functions stop at the NUL that starts such a body.
fn image_bytes(body: &[u8]) -> u64 {
    if !body.starts_with(content::MARKER.as_bytes()) {
        return 0;
    }
    let decoded = content::decode(body);
    let images = content::parts(&decoded).iter().filter(|part| content::is_image(part));
    images.map(|image| image.to_string().len()).sum::<usize>().min(body.len()) as u64
}
