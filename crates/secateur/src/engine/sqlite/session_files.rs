//! The files that Hermes keeps for a session in the `sessions` folder of its home.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::disk::folder_of;
use crate::engine::Reader;
use crate::engine::leftovers::SessionFile;
use crate::engine::lookups::Lookups;
use crate::error::Result;

/// The files of the sessions in `going`. A file is left out if its name also matches a session that is being kept.
///
/// Paths come from listing the folder, never from ids, so an id such as `../config` cannot reach outside it.
pub(crate) fn of_sessions(store: &Path, reader: &dyn Reader, going: &HashSet<&str>) -> Result<Vec<SessionFile>> {
    let mut files = Vec::new();
    // The files belong to `state.db`. A store with another name in the same folder is a copy.
    if store.file_name().is_none_or(|name| name != "state.db") {
        return Ok(files);
    }
    'files: for entry in fs::read_dir(folder_of(store).join("sessions")).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap_or_default();
        let (owners, others): (Vec<_>, Vec<_>) = possible_owners(&name).into_iter().partition(|id| going.contains(id));
        let Some(&owner) = owners.first() else { continue };
        for other in others {
            if reader.has_session(other)? {
                continue 'files;
            }
        }
        files.push(SessionFile { session_id: owner.to_owned(), path: entry.path() });
    }
    files.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(files)
}

fn possible_owners(file_name: &str) -> Vec<&str> {
    match file_name.rsplit_once('.') {
        // `sessions.json` is the gateway's routing index, even if a session has the id `sessions`.
        Some(("sessions", "json")) => Vec::new(),
        Some((stem, "jsonl")) => vec![stem],
        Some((stem, "json")) => {
            let dumped = stem.strip_prefix("request_dump_").and_then(without_time);
            [Some(stem), stem.strip_prefix("session_"), dumped].into_iter().flatten().collect()
        }
        _ => Vec::new(),
    }
}

/// Strips the time from a request dump's name. It is either like `_20261001_093000_123456` or a single number.
fn without_time(name: &str) -> Option<&str> {
    fn without_number(name: &str, digits: Option<usize>) -> Option<&str> {
        let (rest, number) = name.rsplit_once('_')?;
        let fits = digits.map_or(!number.is_empty(), |digits| number.len() == digits);
        (fits && number.bytes().all(|byte| byte.is_ascii_digit())).then_some(rest)
    }
    let whole = [6, 6, 8].into_iter().try_fold(name, |name, digits| without_number(name, Some(digits)));
    whole.or_else(|| without_number(name, None))
}

/// Deletes the files and returns the paths that were deleted. A failure is only logged.
pub(crate) fn remove(files: &[SessionFile]) -> Vec<PathBuf> {
    let is_removed = |path: &PathBuf| {
        fs::remove_file(path).inspect_err(|error| tracing::warn!("{} stays: {error}", path.display())).is_ok()
    };
    files.iter().map(|file| file.path.clone()).filter(is_removed).collect()
}
