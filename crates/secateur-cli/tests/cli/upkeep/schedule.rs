//! `sessions tidy --schedule`, against stand-ins for `systemctl` and `launchctl` that log their arguments.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::files_in;
use crate::support::Home;

const ODD_FOLDER: &str = "my \"back'ups\" 100% $HOME <&>";

/// Runs the command with this one scheduler on the `PATH`. It fails when it is given the word `fails_at`.
fn schedule(home: &Home, program: &str, fails_at: &str, wish: &str) -> (bool, Value) {
    let path = home.path().join(format!("bin-{program}"));
    fs::create_dir_all(&path).unwrap();
    let script = format!("#!/bin/sh\necho \"$*\" >> \"$HOME/calls\"\ncase \"$*\" in *{fails_at}*) exit 1;; esac\n");
    // Another thread's child could inherit an open script, which would then be too busy to run.
    fs::write(path.join("script"), script).unwrap();
    assert!(Command::new("cp").arg(path.join("script")).arg(path.join(program)).status().unwrap().success());
    fs::set_permissions(path.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = home.command(&["--json", "sessions", "tidy", "--backup-to", ODD_FOLDER, "--schedule", wish]);
    let output = command.env("PATH", path).env_remove("XDG_CONFIG_HOME").output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn calls(home: &Home) -> String {
    fs::read_to_string(home.path().join("calls")).unwrap()
}

#[test]
fn a_systemd_timer_is_installed_once_and_removed() {
    let home = Home::with_conversations(&["one"]);
    let units = home.path().join(".config/systemd/user");
    schedule(&home, "systemctl", "never", "daily");
    let (_, result) = schedule(&home, "systemctl", "never", "daily");
    assert_eq!((result["scheduled"].as_bool(), files_in(&units).len()), (Some(true), 2));
    let service = fs::read_to_string(result["files"][0].as_str().unwrap()).unwrap();
    assert!(service.contains(r#"/my \"back'ups\" 100%% $$HOME <&>""#) && service.contains(r#""--yes""#), "{service}");
    assert!(calls(&home).contains("--user enable --now secateur-tidy-"));
    assert!(!home.path().join("state.db.tidy.json").exists());

    assert_eq!(schedule(&home, "systemctl", "never", "off").1["scheduled"], false);
    assert!(files_in(&units).is_empty() && calls(&home).lines().last().unwrap().starts_with("--user disable --now"));
    assert!(!schedule(&home, "systemctl", "enable", "daily").0 && files_in(&units).is_empty());
}

#[test]
fn a_launchd_job_is_installed_and_removed() {
    let home = Home::with_conversations(&["one"]);
    let (_, result) = schedule(&home, "launchctl", "never", "daily");
    let plist = result["files"][0].as_str().unwrap();
    assert!(fs::read_to_string(plist).unwrap().contains("100% $HOME &lt;&amp;&gt;</string>"));
    assert!(calls(&home).contains("bootstrap gui/"));
    schedule(&home, "launchctl", "never", "off");
    assert!(!fs::exists(plist).unwrap() && calls(&home).contains("bootout gui/"));
}

#[test]
fn the_job_names_the_link_on_the_path_which_outlasts_an_upgrade() {
    let home = Home::with_conversations(&["one"]);
    let link = home.path().join("secateur");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_secateur"), &link).unwrap();
    let mut command = home.command(&["sessions", "tidy", "--schedule", "daily", "--json"]);
    let printed = String::from_utf8(command.env("PATH", home.path()).output().unwrap().stdout).unwrap();
    assert!(printed.contains(link.to_str().unwrap()), "{printed}");
}

#[test]
fn without_a_scheduler_it_prints_a_cron_line_that_works() {
    let home = Home::with_conversations(&["one"]);
    let (_, result) = schedule(&home, "systemctl", "show-environment", "daily");
    let command = result["cron_line"].as_str().unwrap().strip_prefix("30 3 * * * ").unwrap().replace("\\%", "%");
    let ran =
        Command::new("/bin/sh").args(["-c", &command]).env_clear().env("HOME", home.path()).current_dir("/").output();
    assert!(ran.unwrap().status.success());
    assert_eq!(files_in(&home.path().join(ODD_FOLDER)).len(), 1);
}
