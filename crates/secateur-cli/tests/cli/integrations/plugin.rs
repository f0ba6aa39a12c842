//! `secateur plugin`, with a script in the place of Hermes's Python.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use serde_json::{Value, json};

use crate::support::Home;

const LOADS: &str = "echo '[]'";
const LACKS_PACKAGE: &str = "echo \"ModuleNotFoundError: No module named 'secateur'\" >&2; exit 1";
const OWN_TRIGGER: &str = "plugins.entries.secateur.settings.prune_tokens";
const HERMES_TRIGGER: &str = "compression.proactive_prune_tokens";
/// What the first release's `enable` made of an empty config.
const FIRST_RELEASE: &str = "plugins:\n  enabled: [secateur]\n  entries:\n    secateur:\n      settings:\n        \
    turned_prune_on: true\ncontext:\n  engine: secateur\ncompression:\n  proactive_prune_tokens: 30000\n";
const CONFIG: &str = "# mine\nmodel:\n  default: m  # the good one\nplugins:\n  enabled:\n    - weather\n";

fn install(home: &Home, name: &str, script: &str) {
    let path = home.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, script).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn home_with(config: &str, python: &str) -> Home {
    let home = Home::new();
    home.write("config.yaml", config);
    install(&home, "python", &format!("#!/bin/sh\n{python}\n"));
    home
}

fn plugin(home: &Home, arguments: &[&str]) -> Value {
    home.json(&[&["plugin"], arguments, &["--python", "./python"]].concat())
}

fn config(home: &Home) -> String {
    fs::read_to_string(home.path().join("config.yaml")).unwrap()
}

#[test]
fn enable_installs_without_turning_on_hermess_prune_and_disable_undoes_it() {
    let home = home_with(CONFIG, LOADS);
    assert_eq!(plugin(&home, &["status"])["active"], false);
    let enabled = plugin(&home, &["enable"]);
    assert_eq!((&enabled["active"], &enabled["problems"]), (&json!(true), &json!([])));
    assert_eq!(home.json(&["config", "get", "plugins.enabled"]), json!(["weather", "secateur"]));
    assert_eq!(home.json(&["config", "get", "context.engine"]), "secateur");
    assert_eq!(home.json(&["config", "get", OWN_TRIGGER]), 48000);
    assert_eq!(home.json(&["config", "get", HERMES_TRIGGER]), 0);
    let copy = std::process::Command::new(home.path().join("plugins/secateur/bin/secateur")).arg("--version").output();
    assert_eq!(copy.unwrap().stdout, home.run(&["--version"]).stdout.as_bytes());

    let once = config(&home);
    assert_eq!(plugin(&home, &["enable"]), plugin(&home, &["status"]));
    assert_eq!(config(&home), once);
    assert_eq!(home.json(&["plugin", "disable"])["active"], false);
    assert_eq!(config(&home), CONFIG);
    assert_eq!(fs::read_dir(home.path().join("plugins")).unwrap().count(), 0);
}

#[test]
fn a_home_of_the_first_release_carries_on_and_either_command_mends_it() {
    let home = home_with(FIRST_RELEASE, LOADS);
    let before = plugin(&home, &["status"]);
    assert_eq!((&before["active"], &before["prune_tokens"]), (&json!(true), &json!(30000)));
    assert!(before["notes"][0].to_string().contains("Hermes's own prune is on"));
    let after = plugin(&home, &["enable"]);
    assert_eq!((&after["prune_tokens"], &after["notes"]), (&json!(30000), &json!([])));
    assert!(!config(&home).contains("turned_prune_on") && !config(&home).contains("proactive"));

    home.write("config.yaml", FIRST_RELEASE);
    home.run(&["plugin", "disable"]);
    assert_eq!(config(&home), "plugins:\n  enabled: []\n");
}

#[test]
fn our_trigger_comes_before_hermess() {
    let home = home_with("compression:\n  proactive_prune_tokens: 900000\n", LOADS);
    home.add_session("s", &crate::support::tool_rounds(20, 10_000));
    let edits = || home.json(&["context", "prune", "s", "--dry-run"])["edits"].as_u64().unwrap();
    assert_eq!(edits(), 0);
    assert_eq!(plugin(&home, &["enable", "--prune-tokens", "7000"])["prune_tokens"], 7000);
    assert!(edits() > 0);
    assert_eq!(home.json(&["sessions", "stats"])["settings"]["prune_tokens"], 7000);
    assert_eq!(home.json(&["config", "get", HERMES_TRIGGER]), 900_000);
    assert!(home.run(&["config", "set", OWN_TRIGGER, "48k"]).stderr.contains("the plugin does not load"));
}

#[test]
fn a_folder_that_is_not_ours_is_never_touched() {
    let home = home_with(CONFIG, LOADS);
    install(&home, "plugins/secateur/__init__.py", "theirs");
    home.refuses(&["plugin", "enable", "--force", "--python", "./python"], "was not written by this command");
    assert!(plugin(&home, &["status"])["problems"].to_string().contains("move it out of the way"));
    home.run(&["plugin", "disable"]);
    assert_eq!(fs::read_to_string(home.path().join("plugins/secateur/__init__.py")).unwrap(), "theirs");
    assert_eq!(config(&home), CONFIG);
}

#[test]
fn enable_replaces_a_folder_of_another_build_and_clears_what_a_killed_run_left() {
    let home = home_with(CONFIG, LOADS);
    plugin(&home, &["enable"]);
    install(&home, "plugins/secateur/bin/secateur", "another build");
    install(&home, "plugins/.secateur-draft/new/plugin.yaml", "half");
    assert!(plugin(&home, &["status"])["notes"].to_string().contains("differs from this program's"));
    fs::remove_file(home.path().join("plugins/secateur/bin/secateur")).unwrap();
    assert_eq!(plugin(&home, &["status"])["active"], false);

    plugin(&home, &["enable"]);
    let status = plugin(&home, &["status"]);
    assert_eq!((&status["active"], &status["notes"]), (&json!(true), &json!([])));
    assert_eq!(fs::read_dir(home.path().join("plugins")).unwrap().count(), 1);
}

/// Only root can give the home away. For anyone else this shows that the user stays the same.
#[test]
fn hermess_python_runs_as_the_owner_of_the_home() {
    let home = home_with(CONFIG, r#"echo "[\"user $(id -u) reads $(cat secateur/__init__.py | wc -c)\"]""#);
    if home.path().metadata().unwrap().uid() == 0 {
        chown(home.path(), Some(1234), Some(4321)).unwrap();
    }
    let problems = plugin(&home, &["enable", "--force"])["problems"].to_string();
    let owner = home.path().metadata().unwrap().uid();
    assert!(problems.contains(&format!("user {owner} reads")) && !problems.contains(" 0)"), "{problems}");
}

#[test]
fn a_config_that_cannot_be_saved_leaves_no_folder() {
    let home = home_with(CONFIG, LOADS);
    fs::set_permissions(home.path().join("config.yaml"), fs::Permissions::from_mode(0o444)).unwrap();
    home.refuses(&["plugin", "enable", "--python", "./python"], "cannot be replaced");
    assert!(!home.path().join("plugins").exists());
}

#[test]
fn all_profiles_includes_one_with_no_store_and_goes_on_past_one_that_fails() {
    let home = home_with(CONFIG, LOADS);
    install(&home, "profiles/rival/config.yaml", "context:\n  engine: lcm\n");
    install(&home, "profiles/work/config.yaml", "context:\n  engine: default\n");
    home.refuses(&["plugin", "enable", "--all-profiles", "--python", "./python"], "profiles: rival");
    let active = || {
        let statuses = plugin(&home, &["status", "--all-profiles"]);
        let active = statuses.as_array().unwrap().iter().filter(|status| status["active"] == true);
        active.map(|status| status["profile"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(active(), ["default", "work"]);
    home.run(&["plugin", "disable", "--all-profiles"]);
    assert!(active().is_empty());
    home.exits(2, &["plugin", "status", "--all-profiles", "--profile", "work"]);
}

/// Stands in for a running process, until it is dropped.
fn hold_locked(home: &Home, name: &str, record: &Value) -> File {
    install(home, name, "");
    let mut file = File::create(home.path().join(name)).unwrap();
    write!(file, "{record}").unwrap();
    file.lock().unwrap();
    file
}

#[test]
fn status_says_when_the_gateway_needs_a_restart() {
    let home = home_with(CONFIG, LOADS);
    let gateway = hold_locked(&home, "gateway.lock", &json!({"pid": 41}));
    let needs_restart = |arguments: &[&str]| {
        let status = plugin(&home, arguments);
        assert_ne!(status["active"], status["needs_restart"], "{status}");
        status["needs_restart"] == true
    };
    assert!(needs_restart(&["enable"]));
    let loaded = hold_locked(&home, "plugin-data/secateur/41.json", &json!({OWN_TRIGGER: 48000}));
    assert!(!needs_restart(&["status"]) && !needs_restart(&["enable"]));
    assert!(needs_restart(&["enable", "--prune-tokens", "9000"]));

    install(&home, "profiles/work/config.yaml", "");
    assert!(!needs_restart(&["enable", "--profile", "work"]));
    home.write("gateway_state.json", r#"{"served_profiles": ["default", "work"]}"#);
    assert!(needs_restart(&["status", "--profile", "work"]));

    gateway.unlock().unwrap();
    loaded.unlock().unwrap();
    assert!(!needs_restart(&["status"]));
}

#[test]
fn a_trigger_of_the_users_own_stays_and_disable_warns_of_it() {
    let own = format!("{CONFIG}compression:\n  proactive_prune_tokens: 9000\n");
    let home = home_with(&own, LOADS);
    assert_eq!(plugin(&home, &["enable"])["prune_tokens"], 9000);
    assert!(home.run(&["plugin", "disable"]).stderr.contains("copies the whole transcript"));
    assert_eq!(config(&home), own);
}

#[test]
fn another_engine_is_displaced_only_when_asked() {
    let theirs = "context:\n  engine: lcm\n";
    let home = home_with(theirs, LOADS);
    home.refuses(&["plugin", "enable", "--yes", "--python", "./python"], "\"lcm\"");
    home.run(&["plugin", "disable"]);
    assert_eq!(config(&home), theirs);
    assert_eq!(plugin(&home, &["enable", "--force"])["active"], true);
}

#[test]
fn nothing_is_installed_if_the_plugin_would_not_load() {
    let home = home_with(CONFIG, LACKS_PACKAGE);
    home.refuses(&["plugin", "enable", "--python", "./python"], "the package is not installed there");
    home.refuses(&["plugin", "enable", "--python", "./missing"], "cannot run ./missing");
    assert!(!home.path().join("plugins").exists());
    assert_eq!(config(&home), CONFIG);
    assert_eq!(plugin(&home, &["enable", "--force"])["active"], false);
    assert!(config(&home).contains("engine: secateur"));
}

#[test]
fn status_names_each_setting_that_stops_the_plugin() {
    let settings = |settings| json!({"enabled": ["secateur"], "entries": {"secateur": {"settings": settings}}});
    for (section, value, words) in [
        ("context", json!({"engine": "compressor"}), "context.engine is not"),
        ("plugins", json!({"enabled": "secateur"}), "plugins.enabled does not list"),
        ("plugins", json!({"enabled": ["secateur"], "disabled": ["secateur"]}), "plugins.disabled lists"),
        ("plugins", json!({"enabled": ["secateur"], "isolation": "Host"}), "plugins.isolation"),
        ("plugins", settings(json!({"policy": "cheap"})), "is no policy"),
        ("plugins", settings(json!({"cache_read_price": -1})), "is no price"),
        ("plugins", settings(json!({"prune_tokens": "48k"})), "is no number of tokens"),
        ("plugins", settings(json!({"prune_tokens": 0})), "nothing is pruned"),
        ("compression", json!({}), "nothing is pruned"),
        ("compression", json!({"proactive_prune_tokens": 1, "enabled": false}), "compression.enabled"),
    ] {
        let mut config = json!({"context": {"engine": "secateur"}, "compression": {"proactive_prune_tokens": 1}});
        config["plugins"] = settings(json!({"cache_write_price": "1.5"}));
        config[section] = value;
        let status = plugin(&home_with(&config.to_string(), LOADS), &["status"]);
        let problems = status["problems"].as_array().unwrap();
        assert!(
            status["active"] == false && problems.len() == 1 && problems[0].to_string().contains(words),
            "{status}"
        );
    }
}

#[test]
fn the_cost_policy_is_opt_in_and_needs_no_trigger() {
    let home = home_with("plugins:\n  disabled: [secateur]\n", LOADS);
    let status = plugin(&home, &["enable", "--policy", "cost", "--cache-read-price", "0.5"]);
    assert_eq!(
        [&status["active"], &status["policy"], &status["prune_tokens"]],
        [&json!(true), &json!("cost"), &json!(0)]
    );
    assert!(config(&home).contains("cache_read_price: 0.5"));
    assert_eq!(plugin(&home, &["enable", "--policy", "threshold"])["prune_tokens"], 48000);
}

#[test]
fn hermess_python_is_found_from_its_command_or_its_installers_folder() {
    let home = home_with("", LOADS);
    let run = |command| -> Value {
        let output = home.command(&["--json", "plugin", command]).env("PATH", home.path().join("bin")).output();
        serde_json::from_slice(&output.unwrap().stdout).unwrap()
    };
    let unchecked = run("enable");
    assert!(unchecked["python"].is_null() && unchecked["problems"][0].to_string().contains("was not found"));
    assert_eq!(home.json(&["config", "get", HERMES_TRIGGER]), 0);

    install(&home, "bin/hermes", "#!/usr/bin/env bash\n");
    install(&home, "hermes-agent/venv/bin/python", &format!("#!/bin/sh\n{LOADS}\n"));
    assert!(run("status")["python"].to_string().contains("hermes-agent/venv"));

    install(&home, "bin/hermes", &format!("#!{}\n", home.path().join("python").display()));
    let status = run("status");
    assert_eq!((&status["active"], &status["python"]), (&json!(true), &json!(home.path().join("python"))));
}

#[test]
fn a_suggested_command_names_the_profile() {
    let home = Home::new();
    std::fs::create_dir_all(home.path().join("profiles/work")).unwrap();
    home.write("profiles/work/config.yaml", "");
    for choice in [&["-p", "work"][..], &["--all-profiles"]] {
        let printed = home.command(&[&["plugin", "status"], choice].concat()).output().unwrap().stdout;
        assert!(String::from_utf8(printed).unwrap().contains("`secateur plugin enable -p work`"), "{choice:?}");
    }
}
