//! Ids, titles and other stored text that would be obeyed by a file system, by SQL or by a terminal.

use std::fs;

use secateur::Message;

use super::stock::*;
use super::{SMALL_JOB, copy_of, words};
use crate::support::Home;

const ESCAPES: &str = "\x1b]0;x\x07\x1b[2J\r\x08\u{9b}2J\u{202e}";

/// The first character that a terminal would obey, with what follows it. Our own styles do not count.
fn obeyed(printed: &str) -> Option<String> {
    let is_style = |rest: &str| {
        rest.strip_prefix("\x1b[")
            .is_some_and(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m'))
    };
    let is_obeyed = |&(at, c): &(usize, char)| {
        (c.is_control() || c == '\u{202e}') && !matches!(c, '\n' | '\t') && !is_style(&printed[at..])
    };
    let (at, _) = printed.char_indices().find(is_obeyed)?;
    Some(printed[printed[..at].rfind('\n').map_or(0, |start| start + 1)..].chars().take(160).collect())
}

#[test]
fn nothing_stored_or_named_reaches_the_terminal_in_a_result_an_error_or_a_log_line() {
    let (sound, named) = (Home::new(), |name: &str| format!("{name}{ESCAPES}"));
    sound.write("config.yaml", "compression: {protect_first_n: 0, protect_last_n: 2}");
    for name in ["open", "ended", "cold1", "cold2"] {
        let call = [Message::tool_call(ESCAPES, ESCAPES, ESCAPES), Message::tool_result(ESCAPES, ESCAPES.repeat(40))];
        sound.add_session(&named(name), &[&call[..], &conversation(&named(name), 3)].concat());
        add_copies(&sound, &named(name));
    }
    let spoil = "UPDATE sessions SET title = id, model = id, cwd = id, git_branch = id, source = iif(id GLOB 'cold*', id, 'cli'),
                 ended_at = iif(id GLOB 'open*', NULL, 1e9), end_reason = iif(id GLOB 'open*', NULL, id), message_count = 99";
    let strangers = format!(
        "{spoil}; ALTER TABLE messages ADD COLUMN \"{ESCAPES}\" DEFAULT ''; CREATE TABLE \"t{ESCAPES}\" AS SELECT zeroblob(300000);
         PRAGMA foreign_keys = OFF; INSERT INTO messages (session_id, role, timestamp, content, \"{ESCAPES}\")
         VALUES ('orphan{ESCAPES}', '{ESCAPES}', '{ESCAPES}', 'result', zeroblob(300000))"
    );
    sound.sql().execute_batch(&strangers).unwrap();
    sound.json(&words("sessions freeze cold1 cold2"));
    fs::rename(sound.json(&words("sessions dedupe"))["undo_file"].as_str().unwrap(), sound.path().join(UNDO)).unwrap();
    add_copies(&sound, &named("open"));
    sound.json(&words(&format!("context prune open {PRUNE_ALL}")));
    sound.write("chat.jsonl", as_lines(&conversation(ESCAPES, 2)));
    sound.json(&["sessions", "export", &named("export")]);
    sound.write(&named("log"), serde_json::json!({"type": ESCAPES}).to_string());

    let more = [
        "sessions list".to_owned(),
        "sessions search --frozen result".to_owned(),
        "sessions show cold".to_owned(),
        "sessions thaw --all --dry-run".to_owned(),
        "sessions freeze --all --dry-run".to_owned(),
        "sessions dedupe --dry-run".to_owned(),
        "sessions prune --dry-run".to_owned(),
        "--json sessions stats".to_owned(),
        format!("sessions show {ESCAPES}"),
        format!("sessions import export{ESCAPES} log{ESCAPES}"),
        format!("sessions import export{ESCAPES} --db new{ESCAPES}"),
        format!("sessions export out{ESCAPES}"),
        format!("sessions backup out{ESCAPES}"),
    ];
    let commands = READERS.iter().chain(&KEEPERS).chain(&DELETERS).copied().chain(more.iter().map(String::as_str));
    // Into a pipe, a recall and an export are byte for byte.
    let escaped =
        commands.filter(|command| !command.contains("HANDLE") && !command.contains("export -")).filter_map(|command| {
            let ended = SMALL_JOB.run(&copy_of(&sound), &words(&format!("-v {command}")));
            obeyed(&(ended.stdout + &ended.stderr)).map(|text| (command, text))
        });
    assert_eq!(Vec::from_iter(escaped), []);
}

#[test]
fn an_id_names_one_session_and_no_file_outside_its_folder() {
    let ids = ["../victim", "../sessions/other", "..", "*", "%", "_", "[a-z]*", "' OR 1=1; --", "\"", "a\\b", "-x"];
    let home = Home::new();
    fs::create_dir(home.path().join("sessions")).unwrap();
    let bystanders = ["victim.json", "victim.jsonl", "sessions/other.json", "sessions/request_dump_other_1.json"];
    bystanders.iter().for_each(|file| home.write(file, "mine"));
    for id in ids.iter().chain(&["other"]) {
        home.add_session(id, &[Message::new("user", format!("word of {id}"))]);
    }
    home.sql().execute("UPDATE sessions SET title = id, ended_at = started_at", []).unwrap();
    let exported = home.json(&words("sessions export deep/out --format md"));
    assert_eq!(fs::read_dir(home.path().join("deep")).unwrap().count(), 1, "{exported}");
    assert_eq!(fs::read_dir(home.path().join("deep/out")).unwrap().count(), ids.len() + 1);
    for (gone, id) in ids.into_iter().enumerate() {
        let hits = home.json(&["sessions", "search", "word", &format!("--session={id}")]);
        assert_eq!((hits.as_array().unwrap().len(), &hits[0]["session_id"]), (1, &id.into()));
        if gone % 2 == 0 {
            home.json(&["sessions", "freeze", "--online", "--", id]);
        }
        assert_eq!(home.json(&["context", "show", "--", id])[0]["content"], format!("word of {id}"));
        home.json(&["sessions", "delete", "--", id]);
        assert_eq!(home.scalar::<usize>("SELECT count(*) FROM messages"), ids.len() - gone);
    }
    bystanders.iter().for_each(|file| assert!(home.path().join(file).exists(), "{file}"));
}
