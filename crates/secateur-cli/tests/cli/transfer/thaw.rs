use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use secateur::transfer::{self, FreezeOptions, Selection};
use secateur::{ErrorKind, Message, Progress};
use serde_json::json;

use super::{PLACEMENT, dump_without, noise};
use crate::support::{Home, tool_rounds};

#[test]
fn a_session_past_hermess_retention_is_pinned_unless_that_is_off() {
    for (config, pinned) in [("", json!(["one"])), ("sessions:\n  auto_prune: false\n", json!([]))] {
        let home = Home::with_family();
        home.write("config.yaml", config);
        home.alter(
            "UPDATE sessions SET started_at = 1e9; UPDATE messages SET timestamp = 1e9 WHERE session_id = 'one'",
        );
        home.json(&["sessions", "freeze", "--all"]);
        assert_eq!(home.json(&["sessions", "thaw", "--all", "--dry-run"])["pinned"], pinned);
        let notes = home.run(&["sessions", "thaw", "--all"]).stderr;
        assert_eq!(notes.contains("pinned 1 session (one)"), config.is_empty(), "{notes}");
        assert_eq!(home.scalar::<String>("SELECT json_group_array(id) FROM sessions WHERE pinned"), pinned.to_string());
    }
}

#[test]
fn a_title_or_an_id_that_was_taken_meanwhile_is_no_obstacle() {
    let (home, title) = (Home::with_family(), "t".repeat(100));
    home.alter(&format!("UPDATE sessions SET title = '{title}' WHERE id = 'one'"));
    home.json(&["sessions", "freeze", "one", "two"]);
    home.add_ended("two", &[Message::new("user", "a newcomer")]);
    home.alter(&format!("UPDATE sessions SET title = '{title}' WHERE id = 'two'"));
    home.refuses(&["sessions", "freeze", "two", "--yes"], "another session is frozen under its id");
    let report = home.json(&["sessions", "thaw", "--all"]);
    assert_eq!(report["retitled"], json!({"one": format!("{} (2)", &title[..96])}));
    assert_eq!(report["renamed"], json!({"two": "two_thawed"}));
    assert_eq!(["two", "two_thawed"].map(|id| home.store().messages(id).unwrap().len()), [1, 7]);
}

#[test]
fn a_cold_file_thaws_into_a_store_that_was_made_anew() {
    let (old, new) = (Home::with_family(), Home::new());
    let messages = old.store().messages("one").unwrap();
    old.json(&["sessions", "freeze", "one"]);
    new.add_session("fresh", &tool_rounds(2, 100));
    fs::copy(old.cold(), new.cold()).unwrap();
    assert_eq!(new.json(&["sessions", "thaw", "one"])["renumbered"], json!(["one"]));
    let once = dump_without(&new.db(), &PLACEMENT);
    fs::copy(old.cold(), new.cold()).unwrap();
    new.json(&["sessions", "thaw", "one"]);
    assert_eq!((new.store().messages("one").unwrap(), dump_without(&new.db(), &PLACEMENT)), (messages, once));
}

#[test]
fn a_session_in_both_places_keeps_what_was_said_since() {
    for command in ["thaw", "freeze"] {
        let home = Home::with_family();
        home.json(&["sessions", "freeze", "one"]);
        let stale = fs::read(home.cold()).unwrap();
        home.json(&["sessions", "thaw", "one"]);
        fs::write(home.cold(), stale).unwrap();
        home.store().append("one", &Message::new("user", "said since")).unwrap();
        let expected = home.dump();
        home.json(&["sessions", command, "one"]);
        home.json(&["sessions", "thaw", "--all"]);
        assert_eq!((home.dump(), home.other_files()), (expected, vec![]));
    }
}

#[test]
fn a_session_stays_frozen_if_the_store_lacks_one_of_its_columns() {
    let home = Home::with_odd_values();
    home.json(&["sessions", "freeze", "odd"]);
    home.alter("ALTER TABLE messages DROP COLUMN later_blob");
    home.refuses(&["sessions", "thaw", "odd"], "messages.later_blob");
    assert_eq!((home.ids().as_str(), home.frozen_ids().as_str()), ("", "odd"));
}

fn three_frozen() -> Home {
    let home = Home::new();
    for (seed, id) in (0..).zip(["a", "b", "c"]) {
        home.add_ended(id, &[Message::new("user", "needle"), Message::tool_result("call", noise(seed, 30_000))]);
    }
    home.json(&["sessions", "freeze", "--all"]);
    home
}

#[test]
fn a_damaged_cold_file_is_reported_and_its_other_sessions_still_thaw() {
    type Harm = fn(&mut Vec<u8>);
    let cases: [(Harm, &str, bool); 3] = [
        (|bytes| bytes[35_000] ^= 1, "a c", true),
        (|bytes| bytes.truncate(60_000), "a b", true),
        (|bytes| bytes[..64].fill(0), "a b c", false),
    ];
    for (harm, survivors, file_stays) in cases {
        let home = three_frozen();
        let mut bytes = fs::read(home.cold()).unwrap();
        harm(&mut bytes);
        fs::write(home.cold(), bytes).unwrap();
        let hits = home.run(&["sessions", "search", "needle", "--frozen"]);
        assert!(
            hits.stderr.contains("damaged") && hits.stdout.matches("needle").count() == survivors.len().div_ceil(2)
        );
        let exported = home.failing_json(&["sessions", "export", "out.jsonl"]);
        assert_eq!(exported["sessions"], json!(Vec::from_iter(survivors.split(' '))));
        home.refuses(&["sessions", "backup", "copy.db"], "damaged");
        home.refuses(&["sessions", "thaw", "--all"], "damaged");
        assert_eq!((home.ids().as_str(), home.cold().exists()), (survivors, file_stays));
        home.assert_sound();
    }
}

/// Copies the files, as a kill would leave them, when work reports on itself for the so-manieth time; then stops the
/// work.
struct Killer<'a> {
    home: &'a Home,
    image: &'a Home,
    calls_left: AtomicU64,
}

impl Progress for Killer<'_> {
    fn cancelled(&self) -> bool {
        let left = self.calls_left.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        if left == Ok(1) {
            // Another process copies, as closing the store here would drop our locks on it.
            let mut copy = std::process::Command::new("sh");
            copy.args(["-c", "cp state.db* \"$0\""]).arg(self.image.path()).current_dir(self.home.path());
            assert!(copy.status().unwrap().success());
        }
        left.is_err() || left == Ok(1)
    }
}

fn move_all(home: &Home, command: &str, progress: &dyn Progress) -> secateur::Result<()> {
    if command == "thaw" {
        let plan = home.store().plan_thaw(&Selection::All, None)?;
        return home.store().thaw(&plan, progress).map(drop);
    }
    let (plan, mut options) = (home.store().plan_freeze(&Selection::All)?, FreezeOptions::default());
    options.online = command == "online";
    transfer::freeze(home.db(), &plan, &options, progress).map(drop)
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn a_kill_or_a_stop_between_any_two_steps_leaves_each_session_whole_and_a_rerun_finishes() {
    let start = Home::new();
    start.add_ended("long", &Vec::from_iter((0..510).map(|number| Message::new("user", number.to_string()))));
    start.add_ended("short", &tool_rounds(1, 30));
    let (rows, export) = (start.dump(), start.run(&["sessions", "export", "-", "--session-id", "long"]).stdout);
    // A freeze reports once for each row that it writes, and the steps of interest follow those.
    for (command, first_step) in [("online", 514), ("rewrite", 516), ("thaw", 1)] {
        for calls in first_step.. {
            let (home, image) = (Home::new(), Home::new());
            fs::copy(start.db(), home.db()).unwrap();
            if command == "thaw" {
                move_all(&home, "online", &()).unwrap();
            }
            let Err(error) = move_all(&home, command, &Killer { home: &home, image: &image, calls_left: calls.into() })
            else {
                assert!(calls > first_step + 3, "{command} took only {calls} steps");
                break;
            };
            assert_eq!(error.kind(), ErrorKind::Interrupted);
            for left in [home, image] {
                assert!(
                    left.run(&["sessions", "export", "-", "--session-id", "long"]).stdout == export,
                    "{command} {calls}"
                );
                move_all(&left, command, &()).unwrap();
                assert_eq!(left.ids(), if command == "thaw" { "long short" } else { "" });
                move_all(&left, "thaw", &()).unwrap();
                assert!(left.dump() == rows, "{command} {calls}");
                assert_eq!(left.other_files(), [""; 0], "{command} {calls}");
            }
        }
    }
}

#[test]
fn a_choice_that_matches_nothing_says_so() {
    let home = Home::with_family();
    let notes = |command| home.run(&["sessions", command, "--source", "nowhere", "--yes"]).stderr;
    assert!(notes("freeze").contains("no session in the store matches"));
    home.json(&["sessions", "freeze", "--all"]);
    assert!(notes("thaw").contains("no frozen session matches"));
}
