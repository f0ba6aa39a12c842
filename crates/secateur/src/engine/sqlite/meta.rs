//! Access to `state_meta`, the key-value table that Hermes and Secateur share.

use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;
use crate::hermes::cell::Cell;

pub(crate) fn meta(conn: &Connection, key: &str) -> Result<Option<String>> {
    let mut lookup = conn.prepare_cached("SELECT CAST(value AS TEXT) FROM state_meta WHERE key = ?1")?;
    let value = lookup.query_row([key], |row| row.get::<_, Cell>(0)).optional()?;
    Ok(value.and_then(|value| Some(value.text()?.into_owned())))
}

pub(crate) fn set_meta(conn: &Connection, key: &str, value: &str) -> Result<()> {
    let upsert = "INSERT INTO state_meta (key, value) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2";
    Ok(conn.execute(upsert, [key, value]).map(drop)?)
}

pub(crate) fn delete_meta(conn: &Connection, key: &str) -> Result<()> {
    Ok(conn.prepare_cached("DELETE FROM state_meta WHERE key = ?1")?.execute([key]).map(drop)?)
}

/// The entries of `state_meta` whose key starts with `prefix`, each as the rest of its key and its value.
pub(crate) fn meta_under(conn: &Connection, prefix: &str) -> Result<Vec<(String, String)>> {
    let mut select = conn.prepare_cached(
        "SELECT substr(key, length(?1) + 1), CAST(value AS TEXT) FROM state_meta WHERE key > ?1 AND key < ?1 || x'ff'",
    )?;
    let entries = select.query_map([prefix], |row| Ok((text(row.get(0)?), text(row.get(1)?))))?;
    Ok(entries.collect::<Result<_, _>>()?)
}

fn text(cell: Cell) -> String {
    cell.text().unwrap_or_default().into_owned()
}
