//! Tool results that Hermes moved to files in `cache/spillover`, leaving their paths in the transcript.
//!
//! Hermes removes such a file once no row of the store refers to it, so a freeze copies it into the cold file.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use rusqlite::Connection;

use super::schema::columns_of;
use super::tables::Table;
use crate::disk::owner::create_folder;
use crate::disk::{Draft, folder_of};
use crate::error::{InFile, Result};
use crate::hermes::cell::{Cell, bytes_of};
use crate::hermes::record::Record;

/// The table under which the cold file keeps the copies. No store has it.
pub(crate) const TABLE: &str = "secateur_spilled_files";

/// Matches the path of a spilled file and captures its name. In JSON text, a Windows path has doubled backslashes.
static PATH: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)spillover(?:/|\\+)([\w.-]+)").ok());

pub(crate) fn table() -> Table {
    Table::of_blobs(TABLE, &["name", "content"])
}

/// The names of the files that a session's rows point to.
pub(crate) fn named_by(conn: &Connection, session_id: &str) -> Result<BTreeSet<String>> {
    let has_sent_text = columns_of(conn, "messages")?.iter().any(|column| column == "api_content");
    let sent_text = if has_sent_text { "api_content" } else { "NULL" };
    let mut select =
        conn.prepare_cached(&format!("SELECT content, {sent_text} FROM messages WHERE session_id = ?1"))?;
    let mut rows = select.query([session_id])?;
    let mut names = BTreeSet::new();
    while let Some(row) = rows.next()? {
        for column in 0..2 {
            let text = bytes_of(row.get_ref(column)?).unwrap_or_default();
            let paths = PATH.iter().flat_map(|path| path.captures_iter(text));
            names.extend(paths.map(|path| String::from_utf8_lossy(&path[1]).into_owned()));
        }
    }
    Ok(names)
}

/// `None` for a name that would lead out of the folder.
fn path_of(store: &Path, name: &str) -> Option<PathBuf> {
    let is_plain = Path::new(name).file_name().is_some_and(|last| last == name);
    is_plain.then(|| folder(store).join(name))
}

pub(crate) fn folder(store: &Path) -> PathBuf {
    folder_of(store).join("cache/spillover")
}

/// Reads a spilled file into a row of `TABLE`. `None` if it is missing or is not a regular file, such as a link.
pub(crate) fn read(store: &Path, name: &str) -> Result<Option<Vec<Cell>>> {
    match path_of(store, name).filter(|path| fs::symlink_metadata(path).is_ok_and(|file| file.is_file())) {
        Some(path) => Ok(Some(vec![name.to_owned().into(), Cell::Blob(fs::read(&path).in_file(&path)?)])),
        None => Ok(None),
    }
}

/// Restores a spilled file from the cold file, unless it is still there. If its name now holds other contents,
/// `.thawed` is added to the name.
pub(crate) fn put_back(store: &Path, row: &Record) -> Result<()> {
    let Some(mut path) = row.text("name").and_then(|name| path_of(store, &name)) else { return Ok(()) };
    let content = row.get("content").bytes().unwrap_or_default();
    while fs::symlink_metadata(&path).is_ok() {
        if fs::read(&path).is_ok_and(|there| there == content) {
            return Ok(());
        }
        let other = crate::disk::beside(&path, ".thawed");
        tracing::warn!("{} has other contents now, so the frozen file is back as {}", path.display(), other.display());
        path = other;
    }
    create_folder(folder_of(&path)).in_file(&path)?;
    let draft = Draft::beside(&path)?;
    draft.create("file")?.write_all(content).in_file(&path)?;
    draft.publish("file", &path, false)
}
