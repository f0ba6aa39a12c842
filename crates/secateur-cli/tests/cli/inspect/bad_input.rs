//! Stores and rows that are not as they should be.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::support::{Home, tool_rounds};

const COMMANDS: [&[&str]; 9] = [
    &["stats"],
    &["stats", "--quick"],
    &["list"],
    &["show", "s"],
    &["check"],
    &["repair"],
    &["archive", "--source", "cli"],
    &["prune", "--include-archived"],
    &["delete", "s"],
];

fn arguments<'a>(command: &[&'a str]) -> Vec<&'a str> {
    [&["--yes", "sessions"], command].concat()
}

#[test]
fn one_bad_row_breaks_no_command_and_is_never_altered() {
    let home = Home::new();
    home.add_idle("s", 1, "");
    home.add_idle("bad", 100, "title = CAST(x'1b5b324ae29c' AS TEXT), model_config = '{\"a', message_count = 'some'");
    home.add_idle("negative", 100, "started_at = -5");
    home.execute(
        "UPDATE sessions SET started_at = 'noon', ended_at = 5.49e246 WHERE id = 'bad';
         UPDATE messages SET timestamp = -5 WHERE session_id = 'negative';
         UPDATE messages SET content = CAST(x'1b5b324a6f6be29c' AS TEXT), timestamp = 5.49e246, tool_calls = '[{',
             display_metadata = 'x' WHERE session_id = 'bad';
         INSERT INTO sessions (id, source, started_at, ended_at) VALUES (CAST(x'e29c' AS TEXT), 'cli', 1e9, 1e9)",
    );
    let bad_rows = [
        "(SELECT * FROM messages WHERE session_id != 's')",
        "(SELECT id, title, started_at FROM sessions WHERE id != 's')",
    ];
    let before = home.values_of(&bad_rows);
    assert_eq!(home.json(&["sessions", "show", "bad"])[0]["timestamp"], Value::Null);
    for command in [&["show", "bad"][..], &["list"]] {
        let shown = home.run(&arguments(command)).stdout;
        assert!(shown.contains('\u{fffd}') && shown.contains(" ? ") && !shown.contains('\x1b'), "{shown}");
    }
    for command in COMMANDS {
        home.exits(i32::from(matches!(command, ["check" | "repair"])), &arguments(command));
    }
    assert_eq!(home.values_of(&bad_rows), before);
}

#[test]
fn sessions_that_are_each_others_parents_stop_no_command() {
    let home = Home::new();
    home.add_idle("s", 1, "end_reason = 'compression'");
    home.add_idle("t", 100, "end_reason = 'compression', parent_session_id = 's'");
    home.execute("UPDATE sessions SET parent_session_id = 't', model_config = '{\"_reset_from\": 1}' WHERE id = 's'");
    COMMANDS.iter().for_each(|command| drop(home.run(&arguments(command))));
}

#[test]
fn another_programs_file_is_named_and_untouched() {
    let home = Home::new();
    home.execute("CREATE TABLE checkpoints (thread_id TEXT); CREATE TABLE messages (body TEXT)");
    let database = fs::read(home.db()).unwrap();
    for (file, cause) in [(&database[..], "checkpoints"), (b"some notes\n", "not a SQLite database"), (b"", "empty")] {
        home.write("state.db", file);
        for command in COMMANDS {
            assert!(home.refuses(&arguments(command), "not a Hermes store").stderr.contains(cause));
        }
        assert_eq!((fs::read(home.db()).unwrap(), fs::read_dir(home.path()).unwrap().count()), (file.to_vec(), 1));
    }
}

#[test]
fn a_read_only_folder_is_named_as_the_cause() {
    let home = Home::new();
    home.add_idle("s", 100, "");
    let set_mode = |mode| fs::set_permissions(home.path(), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o555);
    // Root ignores permissions until it gives up the capability to.
    let is_root = fs::write(home.path().join("probe"), "").is_ok();
    let wrapper: &[&str] = if is_root { &["setpriv", "--bounding-set=-dac_override"] } else { &["env"] };
    for command in
        [&["sessions", "stats"][..], &["sessions", "delete", "s", "-y"], &["config", "set", "context.engine", "x"]]
    {
        let mut run = Command::new(wrapper[0]);
        run.args(&wrapper[1..]).arg(env!("CARGO_BIN_EXE_secateur")).args(command);
        let output = run.env("HOME", home.path()).env("HERMES_HOME", home.path()).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains("read-only"), "{command:?}: {stderr}");
    }
    set_mode(0o755);
}

#[test]
fn no_damage_to_the_file_makes_a_command_panic() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(10, 3000));
    home.execute("PRAGMA journal_mode = DELETE");
    let (sound, mut random) = (fs::read(home.db()).unwrap(), fastrand::Rng::with_seed(3));
    for round in 0..25 {
        let mut file = sound.clone();
        (0..150).for_each(|_| file[random.usize(5 * 4096..sound.len())] = random.u8(..));
        home.write("state.db", file);
        for command in [&["stats"][..], &["list"], &["show", "s"], &["repair"]] {
            let output = home.command(&arguments(command)).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 1)), "{round} {command:?}: {output:?}");
        }
    }
}
