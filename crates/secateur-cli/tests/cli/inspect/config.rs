//! `config`, and the commands that read the config.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::{Home, tool_rounds};

const TOKENS: &str = "compression.proactive_prune_tokens";
const BY_HAND: &str = "# Größe\nmodel:\n    default: 'gpt'  # mine\n\ncompression:\n    protect_last_n: 4\n\n# end\n";

fn text(home: &Home) -> String {
    fs::read_to_string(home.path().join("config.yaml")).unwrap()
}

fn get(home: &Home, key: &str) -> String {
    home.run(&["config", "get", key]).stdout
}

#[test]
fn get_prints_the_bare_value_or_its_default_and_creates_nothing() {
    let home = Home::new();
    assert_eq!([get(&home, TOKENS), get(&home, "sessions.auto_prune")], ["0\n", "true\n"]);
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
    home.write("config.yaml", BY_HAND);
    assert_eq!([get(&home, "compression.protect_last_n"), get(&home, "model.default")], ["4\n", "gpt\n"]);
    let section = home.json(&["config", "get", "compression"]);
    assert_eq!([&section["protect_last_n"], &section["protect_first_n"]], [4, 3]);
    home.refuses(&["config", "get", "model.nothing"], "Config key not set: model.nothing");
}

#[test]
fn set_and_unset_keep_every_other_byte_of_a_file_saved_on_windows() {
    let (home, windows) = (Home::new(), format!("\u{feff}{}", BY_HAND.replace('\n', "\r\n")));
    home.write("config.yaml", &windows);
    assert!(home.run(&["config", "set", TOKENS, "48_000"]).stderr.contains("secateur plugin enable"));
    assert_eq!(text(&home), windows.replace(": 4\r\n", ": 4\r\n    proactive_prune_tokens: 48000\r\n"));
    home.run(&["config", "set", "sessions.auto_prune", "Off"]);
    assert_eq!(home.json(&["config", "get", "sessions.auto_prune"]), json!(false));
    home.run(&["config", "unset", "sessions.auto_prune"]);
    home.run(&["config", "unset", TOKENS]);
    assert_eq!(text(&home), windows);
    home.refuses(&["config", "unset", TOKENS], "Config key not set");
}

#[test]
fn the_draft_of_a_killed_run_is_cleared_by_the_next() {
    let home = Home::new();
    home.write(".secateur-config-draft", "compression:\n  proac");
    home.run(&["config", "set", TOKENS, "1"]);
    assert_eq!((get(&home, TOKENS).as_str(), fs::read_dir(home.path()).unwrap().count()), ("1\n", 1));
}

#[test]
fn a_linked_config_stays_a_link_and_keeps_its_mode() {
    let home = Home::new();
    let target = home.path().join("dotfiles.yaml");
    home.write("dotfiles.yaml", BY_HAND);
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, home.path().join("config.yaml")).unwrap();
    home.run(&["config", "set", TOKENS, "1"]);
    assert!(home.path().join("config.yaml").is_symlink() && text(&home).contains("tokens: 1\n"));
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
    fs::set_permissions(&target, fs::Permissions::from_mode(0o440)).unwrap();
    home.refuses(&["config", "set", TOKENS, "2"], "permission denied");
}

#[test]
fn a_value_that_hermes_would_misread_is_pointed_out() {
    let home = Home::new();
    for arguments in [&["config", "set", TOKENS, "48k"][..], &["config", "get", TOKENS]] {
        let warning = home.run(arguments).stderr;
        assert!(warning.contains("silently ignores it and uses 0") && warning.contains("48000"), "{warning}");
    }
    home.refuses(&["config", "set", "compression.protect_last_n", "many"], "nothing was written");
    home.write("config.yaml", "sessions:\n  auto_prune: 'false'\n");
    assert!(home.run(&["config", "get", "sessions.auto_prune"]).stderr.contains("reads that as true"));
}

#[test]
fn a_typo_gets_a_suggestion_and_a_foreign_key_is_left_to_hermes() {
    let home = Home::new();
    for typo in ["compression.proactive_prune_token", "proactive_prune_tokens", "context.proactive-prune-tokens"] {
        home.refuses(&["config", "set", typo, "1"], &format!("did you mean {TOKENS}?"));
        home.refuses(&["config", "get", typo], &format!("did you mean {TOKENS}?"));
    }
    home.refuses(&["config", "set", "model.default", "gpt"], "hermes config set");
    assert!(!home.path().join("config.yaml").exists());
    home.add_session("s", &[]);
    home.write("config.yaml", "sessions:\n  retension_days: 900\n");
    assert!(home.run(&["sessions", "stats"]).stderr.contains("did you mean sessions.retention_days?"));
}

#[test]
fn invalid_yaml_is_reported_with_its_place_and_never_rewritten() {
    let home = Home::new();
    home.add_session("s", &[]);
    let cases =
        [("a: 1\nb: secret: x\n", "line 2, column"), ("a: 1\nb: 2\na: 3\n", "line 3, column"), ("- a\n", "mapping")];
    for (broken, words) in cases {
        home.write("config.yaml", broken);
        for arguments in [&["config", "set", TOKENS, "1"][..], &["config", "get", TOKENS], &["context", "prune", "s"]] {
            assert!(!home.refuses(arguments, words).stderr.contains("secret"));
        }
        assert!(home.run(&["sessions", "stats"]).stderr.contains(words));
        assert_eq!(text(&home), broken);
    }
    home.write("config.yaml", b"\xff\xfea\0:\0");
    home.refuses(&["config", "get", TOKENS], "not UTF-8");
    home.write("config.yaml", "[".repeat(100_000));
    home.refuses(&["config", "get", TOKENS], "line 1");
}

#[test]
fn a_prune_takes_its_settings_from_the_config_unless_a_flag_gives_them() {
    let home = Home::new();
    home.add_session("s", &tool_rounds(15, 10_000));
    let edits = |flags: &[&str]| home.json(&[&["context", "prune", "s", "--dry-run"], flags].concat())["edits"].clone();
    assert_eq!(edits(&[]), 0);
    home.write("config.yaml", "compression:\n  proactive_prune_tokens: '1000'\n  protect_last_n: 10\n");
    assert_eq!([edits(&[]), edits(&["--protect-last-n", "20"])], [9, 4]);
    home.run(&["config", "set", TOKENS, "0"]);
    assert_eq!(edits(&[]), 0);
}
