//! A store of a later Hermes, with additions that nobody has described.

use super::stock::*;
use super::{SMALL_JOB, copy_of, words};
use crate::shrink::make_inline;
use crate::support::Home;

const SCHEMA_33: &str = "
    UPDATE schema_version SET version = 33;
    ALTER TABLE sessions ADD COLUMN runtime_revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN runtime_generation INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN transcript_revision INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE runtime_epoch (epoch INTEGER PRIMARY KEY);
    CREATE TABLE session_admissions (id TEXT PRIMARY KEY, session_id TEXT NOT NULL);
    CREATE TABLE worker_executions (id TEXT PRIMARY KEY, session_id TEXT NOT NULL);
    CREATE TABLE worker_receipts (execution TEXT REFERENCES worker_executions, body BLOB);
    INSERT INTO runtime_epoch VALUES (4);
    INSERT INTO session_admissions VALUES ('a', 'guarded');
    INSERT INTO worker_executions VALUES ('w', 'guarded');
    INSERT INTO worker_receipts VALUES ('w', x'00ff');
    CREATE TRIGGER messages_transcript_revision_update AFTER UPDATE OF content, active, compacted ON messages BEGIN
        UPDATE sessions SET transcript_revision = transcript_revision + 1 WHERE id = new.session_id; END;
    CREATE TRIGGER messages_display_revision_update AFTER UPDATE OF display_kind, display_metadata ON messages BEGIN
        UPDATE sessions SET transcript_revision = transcript_revision + 1 WHERE id = new.session_id; END;
    CREATE TRIGGER sessions_runtime_ledger_delete_guard BEFORE DELETE ON sessions
    WHEN old.id IN (SELECT session_id FROM session_admissions UNION SELECT session_id FROM worker_executions) BEGIN
        SELECT raise(ABORT, 'the session has runtime rows'); END;
    UPDATE sessions SET runtime_revision = 7, runtime_generation = 2, transcript_revision = 5, source = 'cli'";

const UNKNOWN: &str = r#"
    ALTER TABLE messages ADD COLUMN "odd ""name" BLOB;
    ALTER TABLE messages ADD COLUMN later_length INTEGER AS (length(content));
    ALTER TABLE sessions ADD COLUMN later_upper TEXT AS (upper(id));
    UPDATE messages SET "odd ""name" = CAST(role AS BLOB);
    CREATE TABLE "select" (key TEXT PRIMARY KEY, value ANY) STRICT, WITHOUT ROWID;
    INSERT INTO "select" VALUES ('k', 1.5);
    CREATE TABLE later_log (id INTEGER PRIMARY KEY AUTOINCREMENT, role TEXT);
    CREATE TRIGGER later_logging AFTER INSERT ON messages BEGIN INSERT INTO later_log (role) VALUES (new.role); END;
    CREATE INDEX later_by_role ON messages (lower(role)) WHERE active;
    CREATE VIEW later_view AS SELECT * FROM "select""#;

const INTACT: [&str; 5] = [
    "SELECT type, name, sql FROM sqlite_schema WHERE name NOT GLOB 'messages_fts*' ORDER BY name",
    "SELECT * FROM schema_version, runtime_epoch, session_admissions, worker_executions, worker_receipts, later_view",
    "SELECT runtime_revision, runtime_generation, transcript_revision >= 5 FROM sessions WHERE id IN ('guarded', 'open')",
    "SELECT * FROM messages WHERE session_id = 'guarded'",
    r#"SELECT count(*) FROM messages WHERE session_id = 'open' AND "odd ""name" IS NOT CAST(role AS BLOB)"#,
];

fn later_store() -> Home {
    let home = stocked();
    home.add_session("guarded", &conversation("guarded", 1));
    home.store().end_session("guarded", "done").unwrap();
    home.sql().execute_batch(&format!("{SCHEMA_33}; {UNKNOWN}")).unwrap();
    home
}

#[test]
fn every_command_works_and_leaves_the_additions_intact() {
    let later = later_store();
    let (before, said, handle) = (INTACT.map(|query| scan(&later, query)), texts(&later), first_handle(&later, "open"));
    assert!(before.iter().all(|rows| !rows.is_empty()));
    let mut failed = Vec::new();
    for command in READERS.iter().chain(&KEEPERS).chain(&DELETERS) {
        let home = copy_of(&later);
        if command.ends_with("optimize-storage") {
            make_inline(&home);
        }
        let ended = SMALL_JOB.run(&home, &words(&command.replace("HANDLE", &handle)));
        if !ended.ok && !ended.stderr.contains("guarded") {
            failed.push((command, ended.stderr));
        }
        assert_eq!(INTACT.map(|query| scan(&home, query)), before, "{command}");
        assert!(DELETERS.contains(command) || lost(&home, &said).is_empty(), "{command}");
    }
    assert_eq!(failed, []);
}

#[test]
fn the_added_columns_return_from_the_cold_file_and_from_an_export() {
    let later = later_store();
    let added = r#"SELECT runtime_revision, transcript_revision, later_upper, "odd ""name", later_length
                   FROM sessions AS s JOIN messages AS m ON s.id = session_id WHERE s.id = 'ended' ORDER BY m.id"#;
    let trips =
        [["freeze ended", "check", "thaw ended"], ["export out --session-id ended", "delete ended", "import out"]];
    for trip in trips {
        let home = copy_of(&later);
        trip.iter().for_each(|command| drop(home.json(&words(&format!("sessions {command}")))));
        assert_eq!(scan(&home, added), scan(&later, added), "{trip:?}");
    }
}

#[test]
fn a_prune_raises_the_revision_by_which_a_later_hermes_notices_it() {
    let home = later_store();
    home.json(&words(&format!("context prune ended {PRUNE_ALL}")));
    assert!(home.scalar::<u64>("SELECT transcript_revision FROM sessions WHERE id = 'ended'") > 5);
}
