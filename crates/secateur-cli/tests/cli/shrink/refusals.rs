//! When a rewrite must not go ahead.

use std::sync::atomic::{AtomicUsize, Ordering};

use secateur::maintain::{DedupeOptions, dedupe};
use secateur::{ErrorKind, Progress};

use super::histories::{self, bloated, files, messages_table};
use crate::support::Home;

const DEDUPE: &[&str] = &["sessions", "dedupe", "--yes"];

#[track_caller]
fn assert_refused(home: &Home, arguments: &[&str], words: &str) -> String {
    let before = (std::fs::read(home.db()).unwrap(), files(home));
    let stderr = home.refuses(arguments, words).stderr;
    assert!((std::fs::read(home.db()).unwrap(), files(home)) == before);
    stderr
}

#[test]
fn nothing_is_removed_without_a_terminal_or_yes() {
    assert_refused(&bloated(), &["sessions", "dedupe"], "--yes");
}

#[test]
fn a_holder_is_named_and_online_is_offered() {
    let home = bloated();
    let holder = home.hold();
    let pid = format!("pid {} (sleep", holder.0.id());
    assert!(assert_refused(&home, DEDUPE, &pid).contains("--online"));
    assert!(assert_refused(&home, &["sessions", "optimize"], &pid).contains("--force"));
}

#[test]
fn an_unknown_table_that_refers_to_messages_stops_both_modes() {
    let home = bloated();
    home.sql().execute("CREATE TABLE stars (message REFERENCES Messages (id))", []).unwrap();
    assert_refused(&home, DEDUPE, "\"stars\"");
    assert_refused(&home, &[DEDUPE, &["--online"]].concat(), "\"stars\"");
}

#[test]
fn an_unknown_index_is_kept_in_step_only_online() {
    let home = bloated();
    let index =
        "CREATE VIRTUAL TABLE theirs USING fts5(text); INSERT INTO theirs (rowid, text) SELECT id, role FROM messages;
                 CREATE TRIGGER feed AFTER DELETE ON messages BEGIN DELETE FROM theirs WHERE rowid = old.id; END";
    home.sql().execute_batch(index).unwrap();
    assert_refused(&home, DEDUPE, "\"theirs\"");
    histories::dedupe(&home, &["--online"]);
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM theirs"), 62);
}

#[test]
fn a_damaged_page_is_not_copied_over() {
    for tree in ["messages", "idx_messages_session", "messages_fts_data"] {
        let home = bloated();
        let page: usize =
            home.scalar(&format!("SELECT max(pageno) FROM dbstat WHERE name = '{tree}' AND pagetype = 'leaf'"));
        let mut bytes = std::fs::read(home.db()).unwrap();
        bytes[(page - 1) * 4096..][..16].fill(0xff);
        home.write("state.db", bytes);
        for arguments in [DEDUPE, &[DEDUPE, &["--online"]].concat(), &["sessions", "optimize"]] {
            assert_refused(&home, arguments, "sessions check");
        }
    }
}

#[test]
fn a_missing_work_dir_is_named() {
    assert_refused(&bloated(), &[DEDUPE, &["--work-dir", "nowhere"]].concat(), "nowhere");
}

/// Does something when so many stages have begun.
struct AtStage<F>(AtomicUsize, F);

impl<F: Fn() -> bool + Sync> Progress for AtStage<F> {
    fn stage(&self, _: &str, _: Option<u64>) {
        let _ = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
    }

    fn cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0 && self.1()
    }
}

#[test]
fn an_interruption_at_any_stage_changes_nothing() {
    let home = bloated();
    let before = messages_table(&home);
    let outcome = |stage| dedupe(home.db(), &DedupeOptions::default(), &AtStage(AtomicUsize::new(stage), || true));
    let stages = (1..20).map_while(|stage| outcome(stage).err()).inspect(|error| {
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        assert!(messages_table(&home) == before);
        assert_eq!(files(&home), ["state.db"]);
    });
    assert!(stages.count() >= 4);
}

#[test]
fn a_holder_that_arrives_meanwhile_stops_the_write_back() {
    let home = bloated();
    let (before, holder) = (messages_table(&home), std::sync::OnceLock::new());
    let arrives = AtStage(AtomicUsize::new(3), || holder.get_or_init(|| home.hold()).0.id() == 0);
    assert_eq!(dedupe(home.db(), &DedupeOptions::default(), &arrives).unwrap_err().kind(), ErrorKind::Held);
    assert!(messages_table(&home) == before);
    assert_eq!(files(&home), ["state.db"]);
}
