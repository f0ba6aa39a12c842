//! `secateur plugin`, with a script in the place of Hermes's Python.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::Home;

const LOADS: &str = "echo '[]'";
const LACKS_PACKAGE: &str = "echo \"ModuleNotFoundError: No module named 'secateur'\" >&2; exit 1";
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
fn enable_sets_the_three_keys_and_disable_gives_the_file_back() {
    let home = home_with(CONFIG, LOADS);
    assert_eq!(plugin(&home, &["status"])["active"], false);
    let enabled = plugin(&home, &["enable"]);
    assert_eq!((&enabled["active"], &enabled["problems"]), (&json!(true), &json!([])));
    assert_eq!(home.json(&["config", "get", "plugins.enabled"]), json!(["weather", "secateur"]));
    assert_eq!(home.json(&["config", "get", "context.engine"]), "secateur");
    assert_eq!(home.json(&["config", "get", "compression.proactive_prune_tokens"]), 48000);

    let once = config(&home);
    assert_eq!(plugin(&home, &["enable"]), plugin(&home, &["status"]));
    assert_eq!(config(&home), once);
    assert_eq!(home.json(&["plugin", "disable"])["active"], false);
    assert_eq!(config(&home), CONFIG);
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
fn the_prune_is_not_turned_on_for_a_plugin_that_would_not_load() {
    let home = home_with(CONFIG, LACKS_PACKAGE);
    home.refuses(&["plugin", "enable", "--python", "./python"], "the package is not installed there");
    home.refuses(&["plugin", "enable", "--python", "./missing"], "cannot run ./missing");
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

    install(&home, "bin/hermes", "#!/usr/bin/env bash\n");
    install(&home, "hermes-agent/venv/bin/python", &format!("#!/bin/sh\n{LOADS}\n"));
    assert!(run("status")["python"].to_string().contains("hermes-agent/venv"));

    install(&home, "bin/hermes", &format!("#!{}\n", home.path().join("python").display()));
    let status = run("status");
    assert_eq!((&status["active"], &status["python"]), (&json!(true), &json!(home.path().join("python"))));
}
