//! Finding the store as Hermes does.

use std::fs;

use super::texts;
use crate::support::Home;

/// Where the config is, below the scratch folder, with `HERMES_HOME` set to this or unset.
fn found(home: &Home, hermes_home: Option<&str>, flags: &[&str]) -> String {
    let mut command = home.command(&[flags, &["config", "path"]].concat());
    match hermes_home {
        Some(folder) => command.env("HERMES_HOME", folder),
        None => command.env_remove("HERMES_HOME"),
    };
    let path = String::from_utf8(command.output().unwrap().stdout).unwrap();
    path.trim().replace(home.path().to_str().unwrap(), "~").replace("/config.yaml", "")
}

#[test]
fn the_flag_beats_a_profile_folder_which_beats_the_active_profile_which_beats_a_root() {
    let home = Home::new();
    for folder in [".hermes/profiles/work", ".hermes/profiles/play", "other/profiles/work"] {
        fs::create_dir_all(home.path().join(folder)).unwrap();
    }
    assert_eq!(found(&home, None, &[]), "~/.hermes");
    assert_eq!(found(&home, Some(" "), &[]), "~/.hermes");
    assert_eq!(found(&home, Some("$HOME/other"), &[]), "~/other");
    assert_eq!(found(&home, Some("~/other"), &["-p", "Work"]), "~/other/profiles/work");
    assert_eq!(found(&home, Some("~/other/profiles/work"), &["-p", "default"]), "~/other");
    assert_eq!(found(&home, Some("~/.hermes/profiles/play"), &["-p", "work"]), "~/.hermes/profiles/work");
    home.write(".hermes/active_profile", "\u{feff}work\r\n");
    assert_eq!(found(&home, None, &[]), "~/.hermes/profiles/work");
    assert_eq!(found(&home, Some("~/.hermes"), &[]), "~/.hermes/profiles/work");
    assert_eq!(found(&home, Some("~/.hermes/profiles/play"), &[]), "~/.hermes/profiles/play");
    assert_eq!(found(&home, None, &["--db", "copy/state.db"]), "copy");
}

#[test]
fn a_missing_profile_is_named_with_those_that_exist() {
    let home = Home::new();
    for folder in ["profiles/work", "profiles/gone", "profiles/.deleted/gone"] {
        fs::create_dir_all(home.path().join(folder)).unwrap();
    }
    for name in ["wrok", "gone", "../profiles/work"] {
        let printed = home.refuses(&["-p", name, "sessions", "list"], &format!("no profile {name:?}"));
        assert!(printed.stderr.ends_with("default, work\n"), "{}", printed.stderr);
    }
    home.write("active_profile", "old");
    home.refuses(&["sessions", "stats"], "active_profile names");
}

#[test]
fn all_profiles_are_reported_even_if_one_cannot_be_read() {
    let home = Home::new();
    home.add_session("s", &[]);
    for name in ["work", "empty"] {
        fs::create_dir_all(home.path().join("profiles").join(name)).unwrap();
    }
    secateur::Store::create(home.path().join("profiles/work/state.db")).unwrap();
    let all = ["sessions", "stats", "--all-profiles"];
    let reports = home.json(&all);
    assert_eq!(texts(&reports, "profile"), ["default", "work"]);
    assert_eq!([&reports[0]["sessions"], &reports[1]["sessions"]], [1, 0]);
    home.write("profiles/empty/state.db", "no database");
    assert!(home.refuses(&all, "left out: empty").stdout.contains("Profile work"));
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let home = Home::new();
    let script = home.run(&["completions", "bash"]).stdout;
    let mut pending = vec![Vec::<String>::new()];
    while let Some(path) = pending.pop() {
        let help = home.run(&[path.iter().map(String::as_str).collect(), vec!["--help"]].concat()).stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
        let below: Vec<_> = names.map(|name| [&path[..], &[name.to_owned()]].concat()).collect();
        assert!(!below.is_empty() || help.contains("Example"), "{path:?}");
        assert!(path.last().is_none_or(|name| script.contains(name)), "{path:?}");
        pending.extend(below);
    }
}
