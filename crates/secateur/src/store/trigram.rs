//! Keeping the trigram index the way the store's Hermes builds it.
//!
//! Before 3.48, SQLite's trigram tokenizer stops at a NUL; since then it reads on, and every image message starts
//! with one. Indexing or removing a row the other way damages the index. So our connections get a `trigram`
//! tokenizer that can do either. Finding out which way costs a scan, so it is put off until a NUL turns up: the
//! tokenizer then fails the statement, and the write is retried once the answer is known.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rusqlite::Connection;

use super::cell::bytes_of;
use super::schema::Schema;
use super::{ffi, meta, set_meta};
use crate::error::Result;

/// Set while the last foreign writer seen had a SQLite that stops at NUL.
const OLD_WRITER_KEY: &str = "secateur.trigram_stops_at_nul";
const FIRST_TO_READ_ON: u32 = 3_048_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtNul {
    Stop = 2,
    ReadOn = 3,
}

const UNASKED: u8 = 0;
const ASKED: u8 = 1;

/// The setting that a connection's tokenizer follows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trigram(Arc<AtomicU8>);

impl Trigram {
    /// Call this before the connection first touches the index.
    pub(crate) fn install(conn: &Connection) -> Result<Self> {
        let trigram = Self::default();
        ffi::wrap_trigram_tokenizer(conn, trigram.clone())?;
        Ok(trigram)
    }

    pub(crate) fn set(&self, way: AtNul) {
        self.0.store(way as u8, Ordering::Relaxed);
    }

    /// The way, if it is known. Otherwise notes that somebody needs it.
    pub(super) fn ask(&self) -> Option<AtNul> {
        match self.0.compare_exchange(UNASKED, ASKED, Ordering::Relaxed, Ordering::Relaxed) {
            Err(known) if known == AtNul::Stop as u8 => Some(AtNul::Stop),
            Err(known) if known == AtNul::ReadOn as u8 => Some(AtNul::ReadOn),
            _ => None,
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.0.load(Ordering::Relaxed) == ASKED
    }
}

/// Reads the way off the newest indexed row with a NUL, or failing that off the SQLite that last wrote the file.
pub(super) fn detect(conn: &Connection, schema: &Schema) -> Result<AtNul> {
    if schema.has_table("messages_fts_trigram_docsize") {
        let (table, text) = match schema.has_table("messages_fts_trigram_content") {
            true => ("messages_fts_trigram_content", "c0"),
            false => ("messages", "content"),
        };
        let mut newest_first = conn.prepare(&format!(
            "SELECT indexed_row.{text}, size.sz FROM messages_fts_trigram_docsize AS size
             CROSS JOIN {table} AS indexed_row ON indexed_row.id = size.id ORDER BY size.id DESC"
        ))?;
        let mut rows = newest_first.query([])?;
        while let Some(row) = rows.next()? {
            let bytes = |column| row.get_ref(column).map(|value| bytes_of(value).unwrap_or_default());
            if let Some(way) = way_shown_by(bytes(0)?, bytes(1)?) {
                return Ok(way);
            }
        }
    }
    let stops = foreign_writer_stops(conn).unwrap_or(meta(conn, OLD_WRITER_KEY)?.is_some());
    Ok(if stops { AtNul::Stop } else { AtNul::ReadOn })
}

/// `sizes` begins with the number of trigrams that were indexed, as a varint.
fn way_shown_by(text: &[u8], sizes: &[u8]) -> Option<AtNul> {
    let (before, after) = text.split_at(memchr::memchr(0, text)?);
    let chars = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte != 0 && byte & 0xc0 != 0x80).count() as u64;
    let if_stopped = chars(before).saturating_sub(2);
    let if_read_on = (chars(before) + chars(after)).saturating_sub(2);
    let varint = sizes.get(..=sizes.iter().position(|byte| byte & 0x80 == 0)?)?;
    let indexed = varint.iter().fold(0u64, |number, byte| number << 7 | u64::from(byte & 0x7f));
    (if_read_on > if_stopped).then_some(if indexed > if_stopped { AtNul::ReadOn } else { AtNul::Stop })
}

/// Our own write is about to put our version in the header, so this keeps what it says of Hermes's.
pub(crate) fn remember_foreign_writer(conn: &Connection) -> Result<()> {
    match (foreign_writer_stops(conn), meta(conn, OLD_WRITER_KEY)?.is_some()) {
        (Some(true), false) => set_meta(conn, OLD_WRITER_KEY, "1"),
        (Some(false), true) => Ok(conn.execute("DELETE FROM state_meta WHERE key = ?1", [OLD_WRITER_KEY]).map(drop)?),
        _ => Ok(()),
    }
}

fn foreign_writer_stops(conn: &Connection) -> Option<bool> {
    let ours = rusqlite::version_number().cast_unsigned();
    ffi::last_writer_version(conn).filter(|&version| version != ours).map(|version| version < FIRST_TO_READ_ON)
}
