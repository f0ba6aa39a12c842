//! `optimize` and `optimize-storage`.

use std::sync::atomic::{AtomicU64, Ordering};

use secateur::maintain::{OptimizeOptions, optimize_storage};
use secateur::{Message, Progress};

use super::histories::*;
use crate::support::Home;

const SCHEMA: &str = "SELECT type, name, tbl_name, sql FROM sqlite_schema ORDER BY name";

/// Gives the store search indexes that keep their own copy of the text, as Hermes 0.19 has them.
pub(crate) fn make_inline(home: &Home) {
    for (index, options) in [("messages_fts", ""), ("messages_fts_trigram", ", tokenize='trigram'")] {
        let text = |row| format!("ifnull({row}.content, '') || ' ' || ifnull({row}.tool_calls, '')");
        let (add, remove) = (
            format!("INSERT INTO {index} (rowid, content) SELECT new.id, {}", text("new")),
            format!("DELETE FROM {index} WHERE rowid = old.id"),
        );
        let sql = format!(
            "DROP TRIGGER {index}_insert; DROP TRIGGER {index}_delete; DROP TRIGGER {index}_update;
             DROP TABLE {index}; DROP VIEW {index}_src; CREATE VIRTUAL TABLE {index} USING fts5(content{options});
             {add} FROM messages AS new; DELETE FROM state_meta WHERE key = 'fts_storage_version';
             CREATE TRIGGER {index}_insert AFTER INSERT ON messages BEGIN {add}; END;
             CREATE TRIGGER {index}_delete AFTER DELETE ON messages BEGIN {remove}; END;
             CREATE TRIGGER {index}_update AFTER UPDATE ON messages BEGIN {remove}; {add}; END"
        );
        home.sql().execute_batch(&sql).unwrap();
    }
}

fn indexed_rows(home: &Home, word: &str) -> u32 {
    home.scalar(&format!("SELECT count(*) FROM messages_fts WHERE messages_fts MATCH '{word}'"))
}

#[test]
fn free_pages_return_to_the_disk_in_either_journal_mode_and_beside_a_holder() {
    for (journal_mode, is_held) in [("wal", false), ("delete", false), ("wal", true), ("delete", true)] {
        let home = bloated();
        home.sql()
            .execute_batch(&format!("DELETE FROM messages WHERE NOT active; PRAGMA journal_mode = {journal_mode}"))
            .unwrap();
        let (before, _holder) = (messages_table(&home), is_held.then(|| home.hold()));
        let report = home.json(&["sessions", "optimize", "--force"]);
        assert_eq!(report["bytes_after"], std::fs::metadata(home.db()).unwrap().len());
        assert!(report["bytes_after"].as_f64().unwrap() < 0.5 * report["bytes_before"].as_f64().unwrap());
        assert!(messages_table(&home) == before);
        assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), journal_mode);
        assert_sound(&home);
    }
}

#[test]
fn beside_a_reader_the_report_gives_the_size_that_the_store_ends_at() {
    let home = bloated();
    let reader = home.sql();
    reader.execute_batch("DELETE FROM messages WHERE NOT active; BEGIN; SELECT count(*) FROM messages").unwrap();
    let report = home.json(&["sessions", "optimize", "--force"]);
    let size = |name: &str| home.path().join(name).metadata().unwrap().len();
    let [after, pending] = ["bytes_after", "bytes_pending"].map(|field| report[field].as_u64().unwrap());
    assert!(pending > 0 && after + pending == size("state.db") + size("state.db-wal"), "{report}");
    drop(reader);
    assert_eq!(after, size("state.db"));
}

#[test]
fn unknown_objects_and_header_settings_survive_a_rewrite() {
    for command in ["optimize", "dedupe"] {
        let home = bloated();
        let strangers = "PRAGMA journal_mode = DELETE; PRAGMA page_size = 8192; PRAGMA auto_vacuum = 2; VACUUM; PRAGMA user_version = 7;
            CREATE TABLE \"a \"\"table\" (one, two AS (one + 1), three UNIQUE); INSERT INTO \"a \"\"table\" (rowid, one) VALUES (40, 1);
            CREATE TABLE keyed (key TEXT PRIMARY KEY, value) WITHOUT ROWID; INSERT INTO keyed VALUES ('k', x'00');
            CREATE VIRTUAL TABLE notes USING fts5(text); INSERT INTO notes VALUES ('a note');
            CREATE VIEW seen AS SELECT * FROM keyed; CREATE INDEX by_length ON messages (length(role)); ANALYZE;
            CREATE TRIGGER counted AFTER INSERT ON messages BEGIN UPDATE keyed SET value = new.id; END";
        home.sql().execute_batch(strangers).unwrap();
        let contents = "SELECT t.rowid, * FROM \"a \"\"table\" AS t, seen, notes('note'), sqlite_stat1, pragma_page_size, pragma_auto_vacuum, pragma_user_version";
        let before = [SCHEMA, contents].map(|query| table(&home, query));
        home.json(&["sessions", command]);
        assert_eq!([SCHEMA, contents].map(|query| table(&home, query)), before);
        assert_sound(&home);
    }
}

#[test]
fn a_dedupe_keeps_an_old_layout_and_shrinks_it_too() {
    let home = bloated();
    make_inline(&home);
    let before = table(&home, SCHEMA);
    dedupe(&home, &[]);
    assert_eq!((table(&home, SCHEMA), indexed_rows(&home, "output3")), (before, 2));
    assert_eq!(home.scalar::<u32>("SELECT count(*) FROM messages_fts_trigram_content"), 62);
}

#[test]
fn an_old_layout_becomes_the_current_one_with_the_same_messages() {
    for flags in [&[][..], &["--no-vacuum"]] {
        let home = bloated();
        let current = table(&home, SCHEMA);
        make_inline(&home);
        let (before, command) = (messages_table(&home), [&["sessions", "optimize-storage"], flags].concat());
        assert_eq!(home.json(&command)["upgraded"], true);
        assert!(messages_table(&home) == before);
        assert_eq!((table(&home, SCHEMA), indexed_rows(&home, "output3")), (current, 5));
        assert_sound(&home);
        assert_eq!(home.json(&command)["upgraded"], false);
    }
}

/// Asks to stop from the nth time on that it is asked.
struct StopAfter(AtomicU64);

impl Progress for StopAfter {
    fn cancelled(&self) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
    }
}

#[test]
fn a_migration_stopped_at_any_step_is_finished_by_a_rerun_of_either_kind() {
    for steps in 0..7 {
        let home = Home::new();
        home.add_session("s", &(0..500).map(|at| Message::new("user", format!("word {at}"))).collect::<Vec<_>>());
        make_inline(&home);
        let mut in_place = OptimizeOptions::default();
        in_place.keep_free_pages = true;
        optimize_storage(home.db(), &in_place, &StopAfter(AtomicU64::new(steps))).unwrap_err();
        home.store().append("s", &Message::new("user", "one more word")).unwrap();
        assert_eq!(home.json(&["sessions", "search", "word", "--limit", "999"]).as_array().unwrap().len(), 501);
        let rerun = if steps % 2 == 0 { &[][..] } else { &["--no-vacuum"] };
        assert_eq!(home.json(&[&["sessions", "optimize-storage"], rerun].concat())["upgraded"], true);
        assert_eq!(indexed_rows(&home, "word"), 501);
        assert_sound(&home);
    }
}

#[test]
fn a_prompt_that_ended_sessions_repeat_is_stored_once_by_the_migration() {
    let home = bloated();
    make_inline(&home);
    let sessions =
        "UPDATE schema_version SET version = 22; INSERT INTO sessions (id, source, started_at, ended_at, system_prompt)
                    VALUES ('a', 'cron', 1e9, 1e9, 'daily'), ('b', 'cron', 1e9, 1e9, 'daily'), ('c', 'cli', 1e9, 1e9, 'once')";
    home.sql().execute_batch(sessions).unwrap();
    home.json(&["sessions", "optimize-storage"]);
    let prompts = "SELECT group_concat(concat(id, ':', system_prompt, ':', prompt), ' ' ORDER BY id)
                   FROM sessions LEFT JOIN system_prompts ON hash = system_prompt_hash";
    assert_eq!(home.scalar::<String>(prompts), "a::daily b::daily c:once: s::");
}
