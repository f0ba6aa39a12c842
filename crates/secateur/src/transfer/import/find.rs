//! Finding the files to import in a folder.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};

/// The files under `folder` whose names say that they hold JSON, in a fixed order. Links to folders are not followed.
pub(super) fn json_files(folder: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    // Claude Code keeps long tool results here. They are imported with their log, and may look like chats themselves.
    let may_hold_sessions = |entry: &DirEntry| entry.depth() == 0 || entry.file_name() != "tool-results";
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(may_hold_sessions);
    entries.filter_map(|entry| match entry {
        Ok(entry) => (is_json(entry.path()) && entry.path().is_file()).then(|| Ok(entry.into_path())),
        Err(error) => {
            let place = error.path().unwrap_or(folder).display().to_string();
            Some(Err(Error::from(error.into_io_error()?).at(place)))
        }
    })
}

fn is_json(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    [".jsonl", ".ndjson", ".json"].iter().any(|ending| name.ends_with(ending)) && !name.ends_with(".meta.json")
}
