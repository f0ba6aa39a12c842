//! An import obeys `docs/limits.md`, and refuses endless input within 1 GB of memory.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::support::Home;

/// Imports `file` with the output of the shell command `source` as standard input.
fn import_capped(home: &Home, source: &str, file: &str) -> Output {
    let import = home.command(&["sessions", "import", file]);
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{} && {source} | \"$@\"", crate::support::memory_cap(976_562)), "sh"])
        .current_dir(home.path());
    shell.envs(import.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.arg(import.get_program()).args(import.get_args()).output().unwrap()
}

#[test]
#[ignore = "slow; `.ci/run` runs it"]
fn endless_input_is_refused_and_nothing_is_written() {
    let home = Home::new();
    std::fs::File::create(home.path().join("sparse")).unwrap().set_len(3 << 30).unwrap();
    let cases = [
        ("true", "/dev/zero", "longer than 2 GiB"),
        (r#"yes '{"role": "user", "content": "again"}'"#, "/dev/stdin", "longer than 2 GiB"),
        ("true", "sparse", "line 1: the line is longer"),
    ];
    for (source, file, cause) in cases {
        let ended = import_capped(&home, source, file);
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.code() == Some(1) && said.contains(cause), "{file}: {said}");
        assert!(!home.db().exists());
    }
}

#[test]
fn a_pipe_that_ends_is_imported_gzipped_or_not() {
    for source in ["cat in", "gzip -c in"] {
        let home = Home::new();
        home.write("in", r#"{"role": "user", "content": "piped"}"#);
        assert!(import_capped(&home, source, "/dev/stdin").status.success());
        assert_eq!(home.scalar::<String>("SELECT content FROM messages"), "piped");
    }
}

#[test]
fn titles_and_nesting_are_taken_up_to_their_limits_and_refused_beyond() {
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| json!([inner]));
    let export = |title: usize, depth: usize| {
        let message = json!({"role": "user", "content": nested(depth)});
        json!({"id": "s", "source": "cli", "title": "é".repeat(title), "messages": [message]})
    };
    let log =
        |depth: usize| json!({"type": "user", "message": {"role": "user", "content": "x", "deep": nested(depth)}});
    let home = Home::new();
    let cases = [
        (export(101, 1), "longer than 100 characters"),
        (export(1, 101), "more than 100 levels"),
        (log(101), "more than 100 levels"),
        (log(126), "more than 127 levels"),
    ];
    for (file, cause) in cases {
        home.write("in", file.to_string());
        home.refuses(&["sessions", "import", "in"], cause);
    }
    for file in [export(100, 100), log(100)] {
        home.write("in", file.to_string());
        assert_eq!(home.json(&["sessions", "import", "in"])["rows"], 1);
    }
}
