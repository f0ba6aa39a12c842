//! Naming the store, the warnings about what is around it, and holders that cannot be seen.

use std::fs;

use crate::support::Home;

const CHAT: &str = r#"{"role": "user", "content": "good morning"}"#;

fn with_a_session() -> Home {
    let home = Home::new();
    home.add_idle("s", 100, "source = 'cli'");
    home
}

#[test]
fn commands_name_the_store_that_the_active_profile_selects() {
    let home = with_a_session();
    fs::create_dir_all(home.path().join("profiles/allotment")).unwrap();
    let of_default = format!("{} (profile default)", home.db().display());
    assert_eq!(home.run(&["sessions", "backup", "profiles/allotment"]).stores, [&*of_default]);
    home.write("active_profile", "allotment\n");
    let of_allotment = format!("{}/profiles/allotment/state.db (profile allotment)", home.path().display());
    let commands = [
        "sessions stats",
        "sessions list",
        "sessions search words",
        "sessions check",
        "sessions dedupe",
        "sessions optimize",
        "context restore s",
        "sessions prune --source cli",
    ];
    for command in commands {
        let printed = home.run(&[vec!["--json", "--yes"], command.split(' ').collect()].concat());
        assert_eq!(printed.stores, [&*of_allotment], "{command}");
        assert!(!printed.stderr.contains("warning"), "{command}: {}", printed.stderr);
    }
    assert_eq!(home.run(&["sessions", "stats", "--all-profiles"]).stores, [of_default, of_allotment]);
    home.run(&["sessions", "backup", "copy.db"]);
    assert!(home.run(&["--db", "copy.db", "sessions", "list"]).stores[0].ends_with("/copy.db"));
}

#[test]
fn a_new_store_has_the_configured_journal_mode_and_a_store_that_differs_is_pointed_out() {
    for (configured, mode, other) in [("' Delete '", "delete", "wal"), ("wal", "wal", "delete")] {
        for creator in
            [&["sessions", "import", "chat.jsonl"][..], &["context", "replay", "chat.jsonl", "--db", "state.db"]]
        {
            let home = Home::new();
            home.write("config.yaml", format!("database:\n  journal_mode: {configured}\n"));
            home.write("chat.jsonl", CHAT);
            home.run(creator);
            assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), mode, "{creator:?}");
            assert!(!home.run(&["sessions", "check"]).stderr.contains("journal_mode"));
            home.execute(&format!("PRAGMA journal_mode = {other}"));
            let warned = home.run(&["sessions", "optimize"]).stderr;
            assert!(warned.contains(&format!("set-journal-mode {mode}")), "{warned}");
            assert_eq!(home.scalar::<String>("PRAGMA journal_mode"), other);
        }
    }
}

#[test]
fn what_makes_the_work_wrong_or_unsafe_gets_a_warning() {
    type Arrange = fn(&Home);
    let cases: [(&str, Arrange); 7] = [
        ("persistence.provider is \"postgres\"", |home| home.write("config.yaml", "persistence: {provider: postgres}")),
        ("Litestream", |home| home.execute("CREATE TABLE _litestream_lock (id)")),
        ("Litestream", |home| fs::create_dir(home.path().join(".state.db-litestream")).unwrap()),
        ("Marmot", |home| home.execute("CREATE TABLE __marmot___change_log_global (id)")),
        ("Syncthing", |home| fs::create_dir(home.path().join(".stfolder")).unwrap()),
        ("hermes update", |home| {
            fs::File::options().write(true).open(home.db()).unwrap().set_len((1 << 30) + 4096).unwrap();
        }),
        ("/retry", |home| {
            home.execute(
                "DROP TRIGGER messages_message_uid_insert; ALTER TABLE messages DROP COLUMN message_uid;
                 DROP TABLE session_turn_leases",
            );
        }),
    ];
    for (words, arrange) in cases {
        let home = with_a_session();
        arrange(&home);
        for command in [&["sessions", "stats", "--quick"][..], &["sessions", "archive", "--source", "cli", "--yes"]] {
            let warned = home.run(command).stderr;
            assert_eq!(
                warned.lines().filter(|it| it.starts_with("warning:") && it.contains(words)).count(),
                1,
                "{warned}"
            );
        }
        assert_eq!(home.run(&["sessions", "list"]).stderr.contains("warning"), words.contains("provider"));
    }
}

/// Only root can give the home away. For anyone else this shows that nothing changes hands.
#[test]
fn new_files_belong_to_the_owner_of_the_home() {
    use std::os::unix::fs::{MetadataExt, chown};

    fn assert_owned(path: &std::path::Path, owner: (u32, u32)) {
        let found = path.metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), owner, "{}", path.display());
        fs::read_dir(path).into_iter().flatten().for_each(|inner| assert_owned(&inner.unwrap().path(), owner));
    }

    let (home, elsewhere) = (Home::new(), Home::new());
    if home.path().metadata().unwrap().uid() == 0 {
        chown(home.path(), Some(1234), Some(4321)).unwrap();
    }
    let folder = home.path().metadata().unwrap();
    elsewhere.write("chat.jsonl", CHAT);
    let chat = elsewhere.path().join("chat.jsonl");
    let commands: [&[&str]; 9] = [
        &["config", "set", "sessions.auto_prune", "false"],
        &["sessions", "import", chat.to_str().unwrap()],
        &["sessions", "stats"],
        &["sessions", "export", "--format", "md", "exports/of/today"],
        &["sessions", "freeze", "--all"],
        &["sessions", "backup", "copy.db"],
        &["sessions", "optimize"],
        &["context", "replay", chat.to_str().unwrap(), "--plot", "growth.svg"],
        &["plugin", "enable"],
    ];
    for command in commands {
        home.json(command);
        assert_owned(home.path(), (folder.uid(), folder.gid()));
    }
}

/// Runs a command in namespaces of its own, as in a container, after this shell command.
#[cfg(target_os = "linux")]
fn contained(home: &Home, prelude: &str, command: &str) -> (Option<i32>, String) {
    let mut unshare = std::process::Command::new("unshare");
    unshare.args(["--map-root-user", "--pid", "--fork", "--mount-proc", "sh", "-c"]);
    unshare.arg(format!("{prelude} && exec \"$0\" --yes sessions {command}")).arg(env!("CARGO_BIN_EXE_secateur"));
    let output = unshare.env("HOME", home.path()).env("HERMES_HOME", home.path()).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[cfg(target_os = "linux")]
#[test]
fn a_holder_that_cannot_be_seen_counts_and_the_way_out_works() {
    for (prelude, is_open, words) in
        [("true", true, "cannot be seen"), ("mount -t tmpfs none /proc", false, "cannot be listed")]
    {
        let home = with_a_session();
        let _holder =
            is_open.then(|| home.sql()).inspect(|sql| sql.execute_batch("SELECT count(*) FROM messages").unwrap());
        for command in ["optimize", "prune --source cli"] {
            let (status, said) = contained(&home, prelude, command);
            assert!(status == Some(1) && said.contains(words) && said.contains("--force"), "{said}");
            let (status, said) = contained(&home, prelude, &format!("{command} --force"));
            assert_eq!(status, Some(0), "{said}");
        }
    }
}
