//! Tidy, its schedule, recovering and restoring, and the small commands of an owner's day.

mod everyday;
mod recover;
mod restore;
mod schedule;
mod tidy;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use secateur::{Compaction, Message};
use serde_json::Value;

use crate::support::Home;

/// A request and thirty calls, in which every text names its session. Each result takes several pages.
fn conversation(name: &str) -> Vec<Message> {
    let round = |number| {
        let id = format!("call_{number}");
        let lines = (0..400).map(|line| format!("{name} result{number} line {line}\n"));
        [Message::tool_call(&id, "terminal", "{}"), Message::tool_result(&id, lines.collect::<String>())]
    };
    [Message::new("user", format!("build {name}"))].into_iter().chain((0..30).flat_map(round)).collect()
}

/// The bytes of each file in a folder, by name.
fn files_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().flatten().filter(|file| file.path().is_file());
    files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect()
}

impl Home {
    fn with_conversations(names: &[&str]) -> Self {
        let home = Self::new();
        names.iter().for_each(|name| home.add_session(name, &conversation(name)));
        home
    }

    /// Archives the transcript and writes it again, as Hermes's prune does.
    fn copy_transcript(&self, session: &str, times: usize) {
        let mut store = self.store();
        for _ in 0..times {
            store.archive_and_compact(session, &store.messages(session).unwrap(), &Compaction::default()).unwrap();
        }
    }

    fn end_days_ago(&self, session: &str, days: u32) {
        let shift = format!("{days} * 86400");
        self.sql()
            .execute_batch(&format!(
                "UPDATE messages SET timestamp = timestamp - {shift} WHERE session_id = '{session}';
                 UPDATE sessions SET started_at = started_at - {shift}, ended_at = started_at, end_reason = 'done'
                 WHERE id = '{session}'"
            ))
            .unwrap();
    }

    fn transcript(&self, store: &str, session: &str) -> String {
        self.run(&["--db", store, "context", "show", session]).stdout
    }

    #[track_caller]
    fn json_of_failure(&self, arguments: &[&str]) -> (Value, String) {
        let printed = self.exits(1, &[&["--json", "--yes"], arguments].concat());
        (serde_json::from_str(&printed.stdout).unwrap(), printed.stderr)
    }

    fn damage(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.db()).unwrap();
        change(&mut bytes);
        self.write("state.db", bytes);
    }

    fn zero_page(&self, page: usize) {
        self.damage(|bytes| bytes[(page - 1) * 4096..][..4096].fill(0));
    }

    /// Zeroes each page that has this text, or only the last of them.
    fn zero_pages_with(&self, text: &str, only_last: bool) {
        self.damage(|bytes| {
            let has_text = |page: &&mut [u8]| page.windows(text.len()).any(|part| part == text.as_bytes());
            let pages = bytes.chunks_mut(4096).rev().filter(has_text);
            assert!(pages.take(if only_last { 1 } else { usize::MAX }).map(|page| page.fill(0)).count() > 0);
        });
    }
}
