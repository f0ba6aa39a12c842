//! Remembering which files have been imported, so that an unchanged one is not read again.
//!
//! A mark only saves time. If it is missing or out of date, the file is read and compared with the store.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Format;
use crate::engine::lookups::Lookups;
use crate::engine::query::Scope;
use crate::error::Result;
use crate::hermes::session_entry::SessionEntry;
use crate::ops::client::Client;

/// Raise this when a reader learns to get more out of a file. Every file is then read once more.
const VERSION: u32 = 1;

/// The identity and the state of the files of one import.
pub(super) struct Stamp {
    /// A hash of the first file's path.
    pub(super) key: String,
    state: String,
}

impl Stamp {
    /// `None` for a pipe, and for a file that is missing. `outside` is the state of what is kept outside the files,
    /// such as a title.
    pub(super) fn of(files: &[PathBuf], outside: Option<&str>) -> Option<Self> {
        let short = |bytes: &[u8]| blake3::hash(bytes).to_hex()[..24].to_owned();
        let state_of = |file: &PathBuf| {
            let found = file.metadata().ok().filter(|found| found.is_file())?;
            Some((found.len(), found.ino(), found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()))
        };
        let states = files.iter().map(state_of).collect::<Option<Vec<_>>>()?;
        let key = short(std::path::absolute(files.first()?).ok()?.as_os_str().as_encoded_bytes());
        Some(Self { key, state: short(serde_json::json!([states, outside]).to_string().as_bytes()) })
    }
}

/// What a file held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) format: Option<Format>,
    pub(super) sessions: Vec<String>,
    /// The Codex threads that it started.
    pub(super) subagents: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    v: u32,
    state: String,
    #[serde(flatten)]
    contents: Contents,
    /// The [`outline`] of each session after the import.
    outlines: Vec<String>,
}

#[derive(Default)]
pub(super) struct Marks {
    stored: HashMap<String, String>,
    /// The [`outline`] of every session, by id. It is read when it is first needed.
    outlines: Option<HashMap<String, String>>,
    new: Vec<(Stamp, Contents)>,
}

/// Differs if the session has been deleted and imported from another file, and after most other changes.
fn outline(session: &SessionEntry) -> String {
    serde_json::json!([session.started_at, session.last_active, session.message_count, session.title]).to_string()
}

impl Marks {
    pub(super) fn read(store: &Client) -> Result<Self> {
        Ok(Self { stored: store.read(|reader| reader.import_marks())?.into_iter().collect(), ..Self::default() })
    }

    /// What the files held, if neither they nor their sessions have changed since they were imported.
    pub(super) fn unchanged(&mut self, stamp: &Stamp, store: &Client) -> Option<Contents> {
        let mark: Mark = serde_json::from_str(self.stored.get(&stamp.key)?).ok()?;
        if mark.v != VERSION || mark.state != stamp.state {
            return None;
        }
        let outlines = self.outlines.get_or_insert_with(|| {
            let sessions = store.read_with_frozen(|reader| reader.family()).map(|family| family.sessions);
            sessions.iter().flatten().map(|session| (session.id.clone(), outline(session))).collect()
        });
        let present = mark.contents.sessions.iter().map(|id| outlines.get(id));
        present.eq(mark.outlines.iter().map(Some)).then_some(mark.contents)
    }

    pub(super) fn add(&mut self, stamp: Stamp, contents: Contents) {
        self.new.push((stamp, contents));
    }

    pub(super) fn save(self, store: &mut Client) -> Result<()> {
        if self.new.is_empty() {
            return Ok(());
        }
        let mut marks = Vec::new();
        for (Stamp { key, state }, contents) in self.new {
            let outlines = store.read_with_frozen(|reader| {
                let outline_of = |id: &String| Ok(reader.entry(id)?.as_ref().map(outline).unwrap_or_default());
                contents.sessions.iter().map(outline_of).collect()
            })?;
            marks.push((key, serde_json::json!(Mark { v: VERSION, state, contents, outlines }).to_string()));
        }
        store.engine.writing(Scope::Sessions(&[]), |writer| {
            marks.iter().try_for_each(|(key, value)| writer.set_import_mark(key, value))
        })
    }
}
