//! Tests that the proof rejects deliberately wrong plans. They are unit tests because the planner is private.

use super::rule::Claim;
use super::*;
use crate::engine::sqlite::db::DbWriter;
use crate::engine::sqlite::maintain::dedupe::session::Removal;
use crate::hermes::row::RowState;
use crate::{ErrorKind, NewSession, Store};

const CALL_X: &str = r#"[{"id": "c", "function": {"name": "todo", "arguments": "X"}}]"#;
const CALL_Y: &str = r#"[{"id": "c", "function": {"name": "todo", "arguments": "Y"}}]"#;

/// Asserts that a plan which also removes the row `wrongly_removed` fails with `fault` and changes nothing.
///
/// Rows are `("active, compacted", timestamp, role, content or calls)`. `extra` is SQL to run after inserting them.
fn assert_stopped(rows: &[(&str, u32, &str, &str)], extra: &str, wrongly_removed: i64, fault: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    Store::create(&path).unwrap().create_session(&NewSession::default().with_id("s")).unwrap();
    let store = DbWriter::open(&path).unwrap();
    for (flags, time, role, text) in rows {
        let column = if text.starts_with("[{") { "tool_calls" } else { "content" };
        let insert = format!(
            "INSERT INTO messages (session_id, active, compacted, timestamp, role, {column}, tool_call_id, tool_name)
             VALUES ('s', {flags}, {time}, ?1, ?2, iif(?1 = 'tool', 'c', NULL), iif(?1 = 'tool', 'todo', NULL))"
        );
        store.conn.execute(&insert, [role, text]).unwrap();
    }
    store.conn.execute_batch(extra).unwrap();
    drop(store);
    let before = std::fs::read(&path).unwrap();

    let broken = move |rows: &SessionRows<'_>, options: &DedupeOptions, progress: &dyn Progress| {
        let mut plan = SessionPlan::read(rows, options, progress)?;
        assert!(plan.removals.iter().all(|removal| removal.id != wrongly_removed));
        let (state, claim) = (RowState::Archived, Claim::None);
        plan.removals.push(Removal { id: wrongly_removed, survivor: 1, state, claim, unit: 0 });
        Ok(plan)
    };
    for online in [false, true] {
        let error = dedupe_by(&broken, &path, &DedupeOptions { online, ..DedupeOptions::default() }, &()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ProofFailed);
        assert!(error.to_string().contains(&format!("{fault}; nothing was written")), "{error}");
        assert!(std::fs::read(&path).unwrap() == before);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn the_proof_stops_the_loss_of_a_live_row() {
    let rows = [("0, 1", 1, "user", "a"), ("1, 0", 1, "user", "a"), ("1, 0", 2, "user", "b")];
    assert_stopped(&rows, "", 2, "the live transcript would change");
}

#[test]
fn the_proof_stops_the_loss_of_the_only_copy() {
    assert_stopped(&[("0, 0", 1, "user", "undone"), ("1, 0", 2, "user", "b")], "", 1, "a message would be lost");
}

#[test]
fn the_proof_stops_the_loss_of_the_only_searchable_copy() {
    let rows = [("0, 1", 1, "user", "a"), ("1, 0", 2, "user", "b"), ("0, 0", 1, "user", "a")];
    assert_stopped(&rows, "", 1, "a message could no longer be found");
}

#[test]
fn the_proof_stops_a_reordered_display() {
    let rows = [("0, 1", 1, "user", "a"), ("0, 1", 2, "user", "b"), ("1, 0", 1, "user", "a")];
    assert_stopped(&rows, "", 1, "the display would change");
}

#[test]
fn the_proof_stops_a_display_that_a_rewind_would_change() {
    let call = |flags, calls| (flags, 1, "assistant", calls);
    let rows = [call("0, 1", CALL_X), call("0, 1", CALL_Y), call("0, 1", CALL_X), call("1, 0", CALL_X)];
    assert_stopped(&rows, "", 3, "the display would change after a rewind");
}

#[test]
fn the_proof_stops_a_change_of_status() {
    let rows = [("1, 0", 1, "user", "question"), ("1, 0", 2, "assistant", "answer"), ("0, 0", 1, "user", "question")];
    assert_stopped(&rows, "", 3, "its status would change");
}

#[test]
fn the_proof_stops_a_todo_result_from_losing_its_call() {
    let call = ("0, 1", 1, "assistant", CALL_X);
    let rows = [call, ("0, 1", 2, "user", "summary"), call, ("0, 1", 3, "tool", r#"{"todos": []}"#)];
    assert_stopped(&rows, "", 3, "its todo list would change");
}

#[test]
fn the_proof_stops_a_uid_from_losing_its_carrier() {
    let call = ("0, 1", 1, "assistant", CALL_X);
    let uids = r#"UPDATE messages SET tool_call_uids = json_object('c', 'uid' || id) WHERE id < 3;
                  UPDATE messages SET tool_call_uid = 'uid2', tool_name = 'terminal' WHERE id = 3"#;
    assert_stopped(&[call, call, ("0, 1", 2, "tool", "done")], uids, 2, "a uid would lead nowhere");
}

#[test]
fn the_proof_stops_the_loss_of_a_message_that_was_sent_again() {
    let rows = [("0, 1", 1, "user", "a"), ("0, 1", 2, "user", "a"), ("1, 0", 3, "user", "b")];
    assert_stopped(&rows, "", 2, "a message would be lost");
}

#[test]
fn the_proof_stops_an_undone_turn_from_coming_back() {
    let rows = [("0, 1", 1, "user", "a"), ("0, 0", 1, "user", "a"), ("1, 0", 2, "user", "b")];
    assert_stopped(&rows, "", 2, "current Hermes would show or hide other turns");
}
