//! Originals follow their stubs.

use std::collections::BTreeMap;

use secateur::{ConfigPatch, Handle, Message, NewSession};
use serde_json::json;

use crate::support::Home;

pub(super) fn body() -> String {
    "compiling...\n".repeat(500) + "marigold"
}

fn stub_for(original: &Message) -> Message {
    Message::tool_result("c1", format!("[short] {}", original.body_handle()))
}

impl Home {
    /// The session `parent`, whose one result is a stub. Returns the handle.
    pub(super) fn add_pruned_parent(&self) -> Handle {
        let result = Message::tool_result("c1", body()).with("artifact", "seed list");
        self.add_ended("parent", &[Message::new("user", "build it"), Message::tool_call("c1", "make", "{}"), result]);
        self.shorten("parent", stub_for)
    }

    fn shorten(&self, id: &str, stub: impl Fn(&Message) -> Message) -> Handle {
        let original = self.store().messages(id).unwrap().pop().unwrap();
        self.store().rewrite_pruned_rows(id, &[(original.clone(), stub(&original))], &ConfigPatch::new()).unwrap();
        original.body_handle()
    }

    /// An ended session with a copy of its parent's live messages.
    pub(super) fn add_branch(&self, id: &str, parent: &str) {
        let mut store = self.store();
        let session: NewSession = serde_json::from_value(json!({"id": id, "parent_id": parent, "source": id})).unwrap();
        store.create_session(&session).unwrap();
        let messages = store.messages(parent).unwrap();
        store
            .append_batch(id, &Vec::from_iter(messages.iter().map(|it| Message::from_json(&it.to_json()).unwrap())))
            .unwrap();
        store.end_session(id, "done").unwrap();
    }

    #[track_caller]
    pub(super) fn assert_recalls(&self, id: &str, handle: Handle) {
        assert!(self.run(&["context", "recall", id, &handle.to_string()]).stdout == body());
    }

    fn last_message(&self, id: &str) -> serde_json::Value {
        json!(self.store().messages(id).unwrap().last())
    }
}

#[test]
fn a_survivor_keeps_its_originals_wherever_it_and_its_ancestors_are() {
    for frozen in [&[][..], &["parent"], &["child"], &["grandchild"], &["child", "grandchild"], &["parent", "child"]] {
        for deleted in ["parent", "child"] {
            let home = Home::new();
            let handle = home.add_pruned_parent();
            home.add_branch("child", "parent");
            home.add_branch("grandchild", "child");
            frozen.iter().for_each(|id| _ = home.json(&["sessions", "freeze", id]));
            home.json(&["sessions", "delete", deleted]);
            home.assert_recalls("grandchild", handle);
            home.run(&["sessions", "check"]);
            home.json(&["sessions", "thaw", "--all"]);
            home.json(&["context", "restore", "grandchild"]);
            assert_eq!(home.last_message("grandchild")["artifact"], "seed list", "{frozen:?} {deleted}");
        }
    }
}

#[test]
fn a_later_segment_of_a_frozen_chain_is_given_twins_in_the_cold_file() {
    let home = Home::new();
    let handle = home.add_pruned_parent();
    home.add_branch("child", "parent");
    home.alter("UPDATE sessions SET end_reason = 'compression' WHERE id = 'parent'");
    home.json(&["sessions", "freeze", "child"]);
    let deleted = home.json(&["sessions", "delete", "parent"]);
    assert_eq!(deleted[0]["handed_on"], json!([{"from": "parent", "to": "child", "handles": [handle]}]));
    home.add_session("later", &[Message::new("user", "this takes the next row id")]);
    home.assert_recalls("child", handle);
    assert_eq!(home.json(&["sessions", "thaw", "child"])["renumbered"], json!([]));
    home.assert_recalls("child", handle);
}

#[test]
fn a_frozen_or_adopting_branch_outlives_a_parent_that_hermes_deletes() {
    for is_frozen in [false, true] {
        let home = Home::new();
        let handle = home.add_pruned_parent();
        home.add_branch("child", "parent");
        match is_frozen {
            true => drop(home.json(&["sessions", "freeze", "child"])),
            false => assert_eq!([(); 2].map(|()| home.store().adopt_originals("child").unwrap()), [1, 0]),
        }
        home.alter(
            "DELETE FROM messages WHERE session_id = 'parent'; DELETE FROM sessions WHERE id = 'parent';
             UPDATE sessions SET parent_session_id = NULL",
        );
        home.assert_recalls("child", handle);
    }
}

#[test]
fn what_is_handed_on_goes_with_its_heir_and_an_undone_turn_stays_hidden() {
    let home = Home::new();
    home.add_pruned_parent();
    home.add_branch("child", "parent");
    home.store().pop("child").unwrap();
    home.json(&["sessions", "delete", "parent"]);
    assert_eq!(home.json(&["sessions", "search", "marigold"]), json!([]));
    assert!(home.run(&["sessions", "export", "-"]).stdout.contains("marigold"));
    home.json(&["sessions", "delete", "child"]);
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), 0);
}

#[test]
fn every_format_carries_the_originals_of_one_exported_session() {
    for frozen in [None, Some("parent"), Some("child")] {
        let home = Home::new();
        let handle = home.add_pruned_parent();
        home.add_branch("child", "parent");
        frozen.inspect(|id| _ = home.json(&["sessions", "freeze", id]));
        let before = home.dump();
        for format in ["jsonl", "md", "html", "openai"] {
            let export = home.run(&["sessions", "export", "-", "--session-id", "child", "--format", format]).stdout;
            assert_eq!(export.matches("marigold").count(), 1, "{frozen:?} {format}");
            if ["jsonl", "openai"].contains(&format) {
                let other = Home::new();
                other.write("one.jsonl", export);
                let imported = other.json(&["sessions", "import", "one.jsonl"]);
                other.assert_recalls(imported["sessions"][0].as_str().unwrap(), handle);
            }
        }
        assert_eq!(home.dump(), before);
    }
}

#[test]
fn a_result_that_was_shortened_twice_is_handed_on_at_both_depths() {
    let home = Home::new();
    let handle = home.add_pruned_parent();
    home.shorten("parent", |stub| Message::tool_result("c1", format!("[shorter] {}", stub.body_handle())));
    home.add_branch("child", "parent");
    home.json(&["sessions", "delete", "parent"]);
    home.assert_recalls("child", handle);
    home.json(&["context", "restore", "child"]);
    assert_eq!(home.last_message("child")["content"], body());
}

#[test]
fn restore_gives_back_every_key_and_drops_a_twin_only_if_nothing_goes_with_it() {
    let original = json!({"role": "tool", "tool_call_id": "c1", "content": body(), "artifact": "seed list"});
    let cases = [
        ("SELECT 1", 3),
        ("ALTER TABLE messages ADD COLUMN media; UPDATE messages SET media = 'only here' WHERE NOT active", 4),
        ("UPDATE messages SET reasoning = 'a later thought' WHERE active AND role = 'tool'", 4),
    ];
    for (edit, rows) in cases {
        let home = Home::new();
        home.add_pruned_parent();
        home.alter(edit);
        home.json(&["context", "restore", "parent"]);
        assert_eq!(home.last_message("parent"), original);
        assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), rows, "{edit}");
    }
}

#[test]
fn restore_reads_from_a_frozen_parent_and_leaves_no_extra_row() {
    let home = Home::new();
    home.add_pruned_parent();
    home.add_branch("child", "parent");
    home.json(&["sessions", "freeze", "parent"]);
    assert_eq!(home.json(&["context", "restore", "child"])["restored"], 1);
    assert_eq!(home.last_message("child")["content"], body());
    assert_eq!(home.scalar::<u64>("SELECT count(*) FROM messages"), 3);
}

/// Every handle that can be reached from the branch's live transcript, with what it recalls.
fn reachable_from_branch(home: &Home) -> BTreeMap<String, String> {
    let mut texts = vec![home.run(&["context", "show", "branch"]).stdout];
    let (store, mut found) = (home.store(), BTreeMap::new());
    while let Some(text) = texts.pop() {
        for handle in text.match_indices("recall:").map(|(at, _)| &text[at..at + 23]) {
            let recalled = String::from_utf8(store.recall("branch", handle.parse().unwrap()).unwrap()).unwrap();
            if found.insert(handle.to_owned(), recalled.clone()).is_none() {
                texts.push(recalled);
            }
        }
    }
    found
}

fn with_a_branch_of_a_fitted_parent() -> Home {
    let home = Home::new();
    home.add_pruned_parent();
    for number in 0..3 {
        let said =
            ["user", "assistant"].map(|role| Message::new(role, format!("{role}{number} {}", "hedge ".repeat(600))));
        home.store().append_batch("parent", &said).unwrap();
        home.json(&["context", "fit", "parent", "--budget", "1500"]);
    }
    home.add_branch("branch", "parent");
    home
}

#[test]
fn a_damaged_frozen_parent_does_not_hold_up_a_branch_with_its_summary() {
    let home = with_a_branch_of_a_fitted_parent();
    home.json(&["sessions", "freeze", "parent"]);
    let mut cold = std::fs::read(home.path().join("state.db.cold")).unwrap();
    cold[300..400].fill(b'x');
    home.write("state.db.cold", cold);
    home.refuses(&["sessions", "show", "parent"], "damaged");
    home.run(&["sessions", "export", "--session-id", "branch", "-"]);
    home.json(&["sessions", "delete", "parent"]);
}

#[test]
fn all_that_a_branchs_summary_recalls_survives_an_export_and_the_deletion_of_its_parent() {
    let (home, elsewhere) = (with_a_branch_of_a_fitted_parent(), Home::new());
    let (expected, shown) = (reachable_from_branch(&home), home.json(&["sessions", "show", "branch"]));
    assert!(expected.values().any(|text| *text == body()));

    elsewhere.write("in.jsonl", home.run(&["sessions", "export", "--session-id", "branch", "-"]).stdout);
    elsewhere.json(&["sessions", "import", "in.jsonl"]);
    assert!(reachable_from_branch(&elsewhere) == expected);
    let export = elsewhere.path().join("in.jsonl");
    assert_eq!(home.json(&["sessions", "import", export.to_str().unwrap()])["already_there"], json!(["branch"]));

    assert!(home.run(&["sessions", "delete", "parent", "--dry-run"]).stderr.contains("branch"));
    home.json(&["sessions", "delete", "parent"]);
    assert!(reachable_from_branch(&home) == expected);
    assert_eq!(
        (home.json(&["sessions", "show", "branch"]), home.store().adopt_originals("branch").unwrap()),
        (shown, 0)
    );
    home.assert_sound();
}
