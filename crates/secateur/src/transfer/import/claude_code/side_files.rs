//! The files that Claude Code keeps beside a log, in a folder named after the session.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::hermes::row::RowState;
use crate::lines::MAX_LINE_BYTES;
use crate::transfer::import::LeftOut;
use crate::transfer::import::turn::{Part, Turn, quoted};

const RESULTS_FOLDER: &str = "tool-results";

/// The folder with the logs of this log's subagents, if there is one.
pub(crate) fn subagents_folder(log: &Path) -> Option<PathBuf> {
    folder_beside(log, "subagents")
}

/// Changes when a result's file is added, which may happen after the log was imported.
pub(crate) fn state_of_moved_results(log: &Path) -> Option<String> {
    Some(format!("{:?}", folder_beside(log, RESULTS_FOLDER)?.metadata().ok()?.modified().ok()?))
}

fn folder_beside(log: &Path, name: &str) -> Option<PathBuf> {
    let (session, _) = log.file_name()?.to_str()?.split_once(".jsonl")?;
    Some(log.with_file_name(session).join(name)).filter(|folder| folder.is_dir())
}

/// Adds the whole text of each result that Claude Code moved to a file, as an archived turn. The preview that the model
/// was given stays as it is.
pub(super) fn with_moved_results(turns: Vec<Turn>, log: &Path, left_out: &mut LeftOut) -> Vec<Turn> {
    let mut all = Vec::with_capacity(turns.len());
    let mut seen = HashSet::new();
    for turn in turns {
        match moved_to(&turn).filter(|file| seen.insert(file.clone())).map(|file| read(&file, log)) {
            Some(Some(text)) => {
                let whole = all.push_mut(turn.clone());
                whole.parts = vec![Part::String(quoted(&text))];
                if whole.state == RowState::Live {
                    whole.state = RowState::Archived;
                }
            }
            Some(None) => left_out.add("ends of long results whose files are missing"),
            None => {}
        }
        all.push(turn);
    }
    all
}

/// The file that a preview names, relative to the project's folder. A tool's output could name any file, so only the
/// form `SESSION/tool-results/NAME` is accepted.
fn moved_to(turn: &Turn) -> Option<PathBuf> {
    let is_preview = matches!(turn.parts.first(), Some(Part::String(text)) if text.starts_with("\"<persisted-output>"));
    let text = (turn.role == "tool" && is_preview).then(|| turn.text())?;
    let path = text.split_once("saved to: ")?.1.lines().next()?.trim();
    let [name, folder, session] = Vec::from_iter(path.rsplit(['/', '\\']).take(3)).try_into().ok()?;
    let is_plain = |part: &str| !matches!(part, "" | "." | "..");
    (folder == RESULTS_FOLDER && is_plain(name) && is_plain(session)).then(|| [session, folder, name].iter().collect())
}

fn read(file: &Path, log: &Path) -> Option<String> {
    let log = std::path::absolute(log).ok()?;
    let subagents = log.ancestors().find(|folder| folder.ends_with("subagents"));
    let project = subagents.and_then(Path::parent).unwrap_or(&log).parent()?;
    let path = project.join(file);
    path.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_LINE_BYTES)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
