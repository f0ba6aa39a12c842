//! Keeping the trigram index the way the store's Hermes builds it.
//!
//! Before 3.48, SQLite's trigram tokenizer stops at a NUL; since then it reads on, and every image message starts
//! with one. Indexing or removing a row the other way damages the index. So our connections get a `trigram`
//! tokenizer that can do either. Finding out which way costs a scan, so it is put off until a NUL turns up: the
//! tokenizer then fails the statement, and the write is retried once the answer is known.

use rusqlite::Connection;

use super::ffi;
pub(crate) use super::nul_setting::{AtNul, Trigram};
use super::schema::Schema;
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::error::{Error, Result};
use crate::hermes::cell::bytes_of;

/// Set while the last foreign writer seen had a SQLite that stops at NUL.
const OLD_WRITER_KEY: &str = "secateur.trigram_stops_at_nul";
const FIRST_TO_READ_ON: u32 = 3_048_000;

/// Gives a connection our tokenizer. Call this before the connection first touches the index.
pub(crate) fn install(conn: &Connection) -> Result<Trigram> {
    let trigram = Trigram::default();
    ffi::wrap_trigram_tokenizer(conn, trigram.clone())?;
    Ok(trigram)
}

/// Follows the last SQLite other than ours to write the file. The old index counts only if that one is unknown.
pub(crate) fn choose_for_new_index(conn: &Connection, schema: &Schema) -> Result<AtNul> {
    let has_meta = |key| Ok::<_, Error>(schema.has_table("state_meta") && meta(conn, key)?.is_some());
    match foreign_writers_way(conn) {
        Some(way) => Ok(way),
        None if has_meta(OLD_WRITER_KEY)? => Ok(AtNul::Stop),
        // Hermes wrote when it detached the index, and an old SQLite would have left us that mark.
        None if has_meta("fts_stale")? => Ok(AtNul::ReadOn),
        None => detect(conn, schema),
    }
}

/// Detects whether the index stops at NUL: from the newest row that has one, else from the last writer's SQLite version.
pub(crate) fn detect(conn: &Connection, schema: &Schema) -> Result<AtNul> {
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
    let remembered = if meta(conn, OLD_WRITER_KEY)?.is_some() { AtNul::Stop } else { AtNul::ReadOn };
    Ok(foreign_writers_way(conn).unwrap_or(remembered))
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
    foreign_writers_way(conn).map_or(Ok(()), |way| remember_way(conn, way))
}

/// Records the way for as long as no indexed row shows it.
pub(crate) fn remember_way(conn: &Connection, way: AtNul) -> Result<()> {
    match (way, meta(conn, OLD_WRITER_KEY)?.is_some()) {
        (AtNul::Stop, false) => set_meta(conn, OLD_WRITER_KEY, "1"),
        (AtNul::ReadOn, true) => {
            Ok(conn.execute("DELETE FROM state_meta WHERE key = ?1", [OLD_WRITER_KEY]).map(drop)?)
        }
        _ => Ok(()),
    }
}

/// What the SQLite named in the file's header does, unless that is ours.
pub(crate) fn foreign_writers_way(conn: &Connection) -> Option<AtNul> {
    let version =
        ffi::last_writer_version(conn).filter(|&version| version != rusqlite::version_number().cast_unsigned())?;
    Some(if version < FIRST_TO_READ_ON { AtNul::Stop } else { AtNul::ReadOn })
}
