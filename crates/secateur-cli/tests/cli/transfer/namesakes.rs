//! A frozen session whose id is used again, or that the store also has in another state.

use std::fs;

use secateur::Message;
use serde_json::json;

use crate::support::Home;

fn said(text: &str) -> Message {
    Message::new("user", text)
}

impl Home {
    fn texts(&self, id: &str) -> Vec<String> {
        let messages = self.store().with_session(id, |store, id| store.messages(id)).unwrap();
        messages.iter().map(|message| message.text().into_owned()).collect()
    }

    pub(super) fn put_back(&self, backup: &str) {
        ["-wal", "-shm"].iter().for_each(|side| _ = fs::remove_file(self.path().join(format!("state.db{side}"))));
        fs::copy(self.path().join(backup), self.db()).unwrap();
    }

    fn notes(&self) -> String {
        self.scalar(
            "SELECT ifnull(group_concat(key), '') FROM state_meta WHERE key GLOB 'secateur.*.*' OR key GLOB 'goal:*'",
        )
    }
}

fn with_reused_id() -> Home {
    let home = Home::new();
    home.add_ended("chat", &[said("the old tulips")]);
    home.json(&["sessions", "freeze", "chat"]);
    home.add_ended("chat", &[said("the new roses")]);
    home
}

#[test]
fn every_command_knows_the_frozen_one_by_the_same_other_id() {
    let home = with_reused_id();
    assert_eq!(home.json(&["sessions", "list", "--frozen"])[0]["id"], "chat_thawed");
    assert_eq!(home.json(&["sessions", "search", "--frozen", "tulips"])[0]["session_id"], "chat_thawed");
    assert_eq!([home.texts("chat"), home.texts("chat_th")], [["the new roses"], ["the old tulips"]]);
    home.json(&["sessions", "export", "all.jsonl"]);
    let other = Home::new();
    other.json(&["sessions", "import", home.path().join("all.jsonl").to_str().unwrap()]);
    assert_eq!([other.texts("chat"), other.texts("chat_thawed")], [["the new roses"], ["the old tulips"]]);
    assert_eq!(home.json(&["sessions", "thaw", "chat"])["renamed"], json!({"chat": "chat_thawed"}));
    assert_eq!((home.texts("chat_thawed"), home.notes()), (vec!["the old tulips".to_owned()], String::new()));
}

#[test]
fn deleting_one_namesake_leaves_the_other() {
    for (deleted, left) in [("chat", "the old tulips"), ("chat_thawed", "the new roses")] {
        let home = with_reused_id();
        assert_eq!(home.json(&["sessions", "delete", deleted]).as_array().unwrap().len(), 1);
        assert_eq!(home.texts("chat"), [left]);
        home.run(&["sessions", "check"]);
    }
}

#[test]
fn two_versions_of_a_session_are_both_kept_and_deleted_together() {
    type Change = fn(&Home);
    let changes: [Change; 3] = [
        |home| home.alter("UPDATE messages SET content = 'expanded' WHERE id = 1"),
        |home| drop(home.store().pop("s").unwrap()),
        |home| home.alter("UPDATE sessions SET title = 'named later'"),
    ];
    for (change, command) in changes.into_iter().flat_map(|change| [(change, "thaw"), (change, "delete")]) {
        let home = Home::new();
        home.add_ended("s", &[said("first"), said("second")]);
        home.json(&["sessions", "backup", "old.db"]);
        change(&home);
        let newer = home.texts("s");
        home.json(&["sessions", "freeze", "s"]);
        home.put_back("old.db");
        home.refuses(&["sessions", "freeze", "s", "--yes"], "another version");
        home.json(&["sessions", command, "s"]);
        match command {
            "thaw" => {
                assert_eq!([home.texts("s"), home.texts("s_thawed")], [vec!["first".into(), "second".into()], newer])
            }
            _ => assert_eq!(home.ids(), ""),
        }
        assert!(!home.cold().exists());
    }
}

#[test]
fn children_stay_with_their_own_parent_when_its_id_is_used_again() {
    for is_child_frozen in [false, true] {
        let home = Home::new();
        let handle = home.add_pruned_parent();
        home.add_branch("child", "parent");
        home.json(&["sessions", "freeze", "parent"]);
        if is_child_frozen {
            home.json(&["sessions", "freeze", "child"]);
        }
        home.add_ended("parent", &[said("a stranger")]);
        home.assert_recalls("child", handle);
        home.json(&["sessions", "thaw", "parent"]);
        home.json(&["sessions", "thaw", "--all"]);
        assert_eq!(home.store().session_info("child").unwrap().parent_id.unwrap(), "parent_thawed");
    }
}

#[test]
fn a_later_namesake_inherits_nothing_from_a_deleted_session() {
    for frozen in [&["parent"][..], &["child"], &["parent", "child"]] {
        let home = Home::new();
        home.add_ended("parent", &[said("first")]);
        home.add_branch("child", "parent");
        home.alter("INSERT INTO state_meta VALUES ('goal:parent', 'grow tulips')");
        home.json(&[&["sessions", "freeze"], frozen].concat());
        home.json(&["sessions", "delete", "parent"]);
        home.write("new.jsonl", r#"{"id": "parent", "source": "cli", "started_at": 1.1e9, "messages": []}"#);
        home.json(&["sessions", "import", "new.jsonl"]);
        home.alter("DELETE FROM state_meta WHERE key LIKE 'secateur.imported.%'");
        home.json(&["sessions", "thaw", "--all"]);
        assert_eq!((home.store().session_info("child").unwrap().parent_id, home.notes()), (None, String::new()));
    }
}

#[test]
fn a_new_session_does_not_take_the_frozen_delegates_of_a_namesake() {
    let home = Home::new();
    home.add_ended("boss", &[]);
    home.add_ended("helper", &[]);
    home.alter(r#"UPDATE sessions SET parent_session_id = 'boss', model_config = '{"_delegate_from": "boss"}' WHERE id = 'helper'"#);
    home.json(&["sessions", "freeze", "--all"]);
    home.add_ended("boss", &[]);
    home.json(&["sessions", "delete", "boss"]);
    assert_eq!(home.frozen_ids(), "boss helper");
}

#[test]
fn retention_and_plain_list_never_take_a_frozen_session() {
    let home = with_reused_id();
    assert_eq!(home.json(&["sessions", "prune", "--source", "cli"]).as_array().unwrap().len(), 1);
    assert_eq!(home.json(&["sessions", "list", "--all"]), json!([]));
    assert_eq!(home.json(&["sessions", "archive", "--source", "cli"]), json!([]));
    assert_eq!(home.texts("chat"), ["the old tulips"]);
}
