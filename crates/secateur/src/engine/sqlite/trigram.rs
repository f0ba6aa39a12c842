//! Makes our trigram tokenizer treat NUL the same way as the SQLite that the store's Hermes uses.
//!
//! Before SQLite 3.48, the trigram tokenizer stops at the first NUL. Later versions read past it. This matters because
//! the stored content of every image message starts with a NUL, and adding or deleting a row with the wrong behaviour
//! corrupts the index.
//!
//! Our connections therefore get a `trigram` tokenizer that can do either. Detecting the right behaviour takes a scan,
//! so it is put off until the tokenizer meets a NUL. The tokenizer then fails the statement, and the write is retried
//! after the detection.

use rusqlite::Connection;

use super::ffi;
pub(crate) use super::nul_setting::{AtNul, Trigram};
use super::schema::Schema;
use super::varint::varint;
use crate::engine::sqlite::meta::{meta, set_meta};
use crate::error::{Error, Result};
use crate::hermes::cell::bytes_of;

/// A key in `state_meta`. It is set if the last other SQLite that we saw write the store stops at NUL.
const OLD_WRITER_KEY: &str = "secateur.trigram_stops_at_nul";
const FIRST_TO_READ_ON: u32 = 3_048_000;

/// Gives a connection our tokenizer. Call this before the connection first touches the index.
pub(crate) fn install(conn: &Connection) -> Result<Trigram> {
    let trigram = Trigram::default();
    ffi::wrap_trigram_tokenizer(conn, trigram.clone())?;
    Ok(trigram)
}

/// Chooses the NUL behaviour for an index that is about to be rebuilt: that of the last other SQLite to write the file.
/// The existing index is examined only if that version is unknown.
pub(crate) fn choose_for_new_index(conn: &Connection, schema: &Schema) -> Result<AtNul> {
    let has_meta = |key| Ok::<_, Error>(schema.has_table("state_meta") && meta(conn, key)?.is_some());
    match foreign_writers_way(conn) {
        Some(way) => Ok(way),
        None if has_meta(OLD_WRITER_KEY)? => Ok(AtNul::Stop),
        // Hermes set this key, so it has written the file. With an old SQLite, we would have set `OLD_WRITER_KEY`.
        None if has_meta("fts_stale")? => Ok(AtNul::ReadOn),
        None => detect(conn, schema),
    }
}

/// Detects whether the index stops at NUL: from the newest row that has one, else from the last writer's SQLite
/// version.
pub(crate) fn detect(conn: &Connection, schema: &Schema) -> Result<AtNul> {
    if let Some(&way) = ways_shown(conn, schema, 1)?.first() {
        return Ok(way);
    }
    let remembered = if meta(conn, OLD_WRITER_KEY)?.is_some() { AtNul::Stop } else { AtNul::ReadOn };
    Ok(foreign_writers_way(conn).unwrap_or(remembered))
}

/// The NUL behaviour that most of the indexed rows show. Unlike [`detect`], it is not misled by one write of another
/// SQLite.
pub(crate) fn commonest_way(conn: &Connection, schema: &Schema) -> Result<Option<AtNul>> {
    let ways = ways_shown(conn, schema, usize::MAX)?;
    let count = |way: &AtNul| ways.iter().filter(|shown| *shown == way).count();
    Ok([AtNul::Stop, AtNul::ReadOn].into_iter().filter(|_| !ways.is_empty()).max_by_key(count))
}

/// How the newest indexed rows with a NUL were tokenized, for up to `most` of them.
fn ways_shown(conn: &Connection, schema: &Schema, most: usize) -> Result<Vec<AtNul>> {
    let mut ways = Vec::new();
    if !schema.has_table("messages_fts_trigram_docsize") {
        return Ok(ways);
    }
    let (table, text) = match schema.has_table("messages_fts_trigram_content") {
        true => ("messages_fts_trigram_content", "c0"),
        false => ("messages", "content"),
    };
    let mut newest_first = conn.prepare(&format!(
        "SELECT indexed_row.{text}, size.sz FROM messages_fts_trigram_docsize AS size
         CROSS JOIN {table} AS indexed_row ON indexed_row.id = size.id ORDER BY size.id DESC"
    ))?;
    let mut rows = newest_first.query([])?;
    while ways.len() < most
        && let Some(row) = rows.next()?
    {
        let bytes = |column| row.get_ref(column).map(|value| bytes_of(value).unwrap_or_default());
        ways.extend(way_shown_by(bytes(0)?, bytes(1)?));
    }
    Ok(ways)
}

/// Infers the NUL behaviour from one row's text and its number of indexed trigrams, which is the first varint in
/// `sizes`. `None` if both behaviours give the same number.
fn way_shown_by(text: &[u8], sizes: &[u8]) -> Option<AtNul> {
    let (before, after) = text.split_at(memchr::memchr(0, text)?);
    let chars = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte != 0 && byte & 0xc0 != 0x80).count() as u64;
    let if_stopped = chars(before).saturating_sub(2);
    let if_read_on = (chars(before) + chars(after)).saturating_sub(2);
    let (indexed, _) = varint(sizes)?;
    (if_read_on > if_stopped).then_some(if indexed > if_stopped { AtNul::ReadOn } else { AtNul::Stop })
}

/// Saves the NUL behaviour of the SQLite version in the file's header, before our commit overwrites that version.
pub(crate) fn remember_foreign_writer(conn: &Connection) -> Result<()> {
    foreign_writers_way(conn).map_or(Ok(()), |way| remember_way(conn, way))
}

/// Saves the NUL behaviour in `state_meta`, for use when no indexed row reveals it.
pub(crate) fn remember_way(conn: &Connection, way: AtNul) -> Result<()> {
    match (way, meta(conn, OLD_WRITER_KEY)?.is_some()) {
        (AtNul::Stop, false) => set_meta(conn, OLD_WRITER_KEY, "1"),
        (AtNul::ReadOn, true) => {
            Ok(conn.execute("DELETE FROM state_meta WHERE key = ?1", [OLD_WRITER_KEY]).map(drop)?)
        }
        _ => Ok(()),
    }
}

/// The NUL behaviour of the SQLite version that last wrote the file's header. `None` if that is our own version.
pub(crate) fn foreign_writers_way(conn: &Connection) -> Option<AtNul> {
    way_of_version(ffi::last_writer_version(conn)?)
}

/// What the SQLite with this version number does. `None` for ours, and for a number that is no version.
pub(crate) fn way_of_version(version: u32) -> Option<AtNul> {
    let is_foreign = (3_000_000..4_000_000).contains(&version) && version != rusqlite::version_number().cast_unsigned();
    is_foreign.then_some(if version < FIRST_TO_READ_ON { AtNul::Stop } else { AtNul::ReadOn })
}
