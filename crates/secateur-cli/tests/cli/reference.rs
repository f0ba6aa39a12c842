//! The command reference is the binary's own help, so it cannot drift.

use crate::support::Home;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
const OPENING: &str = "# Commands

This page is generated from `--help` by `UPDATE_REFERENCE=1 cargo test reference`.

Results go to stdout; progress, hints and logs go to stderr. The exit status is 0 when done, 1 when the command failed,
was refused or found damage, and 2 for wrong usage. A command that removes anything asks first, unless given `--yes`.
Every command takes the global options that are listed under `secateur`.
";

/// The help of a command and of all below it, each under its heading.
fn describe(home: &Home, command: &[&str], page: &mut String) {
    let help = home.run(&[command, &["--help"]].concat()).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below: Vec<_> = names.filter(|name| *name != "help").collect();
    assert!(!below.is_empty() || help.contains("Example"), "{command:?} has no example");

    let mut in_globals = false;
    let is_shown = |line: &&str| {
        if !line.is_empty() && !line.starts_with(' ') {
            in_globals = *line == "Global options:" && !command.is_empty();
        }
        !in_globals
    };
    let shown: Vec<_> = help.lines().filter(is_shown).map(str::trim_end).collect();
    if command.is_empty() || below.is_empty() {
        let name = if command.is_empty() { "secateur".to_owned() } else { command.join(" ") };
        *page += &format!("\n## {name}\n\n```text\n{}\n```\n", shown.join("\n").trim_end());
    }
    below.into_iter().for_each(|name| describe(home, &[command, &[name]].concat(), page));
}

#[test]
fn the_reference_lists_every_command_as_its_help_does() {
    let mut page = OPENING.to_owned();
    describe(&Home::new(), &[], &mut page);
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page, "run `UPDATE_REFERENCE=1 cargo test reference`");
}
