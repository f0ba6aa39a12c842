//! `sessions stats`, on the kinds of store that users have reported.

use std::fs;

use secateur::{Compaction, Message};
use serde_json::{Value, json};

use super::texts;
use crate::support::{Home, SAMPLE};

/// The JSON and the text of the report. Its parts must add up to the file.
fn stats(home: &Home) -> (Value, String) {
    let report = home.json(&["sessions", "stats"]);
    let total: u64 = report["parts"].as_array().unwrap().iter().map(|part| part["bytes"].as_u64().unwrap()).sum();
    assert_eq!([total, fs::metadata(home.db()).unwrap().len()], [report["file_bytes"].as_u64().unwrap(); 2]);
    (report, home.run(&["sessions", "stats"]).stdout)
}

fn part(report: &Value, name: &str) -> u64 {
    let found = report["parts"].as_array().unwrap().iter().find(|part| part["name"] == name);
    found.map_or(0, |part| part["bytes"].as_u64().unwrap())
}

/// Text that neither repeats nor compresses well.
fn prose(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..bytes / 6).map(|_| format!("w{:04} ", random.u32(..3000))).collect()
}

#[track_caller]
fn assert_predicts(home: &Home, command: &[&str]) {
    let (report, _) = stats(home);
    home.json(&[&["sessions"], command].concat());
    let freed = report["disk_bytes"].as_f64().unwrap() - fs::metadata(home.db()).unwrap().len() as f64;
    let predicted = report["gains"][command[0]].as_f64().unwrap();
    assert!(freed > 100_000.0 && (predicted / freed - 1.0).abs() < 0.1, "predicted {predicted}, freed {freed}");
}

fn compact_again(home: &Home, session: &str, times: usize) {
    let mut store = home.store();
    for _ in 0..times {
        let live = store.messages(session).unwrap();
        store.archive_and_compact(session, &live, &Compaction::default()).unwrap();
    }
}

#[test]
fn copies_are_the_largest_part_and_dedupe_frees_what_was_predicted() {
    let home = Home::new();
    home.json(&["context", "replay", SAMPLE, "--db", "state.db", "--commit", "full"]);
    let (report, text) = stats(&home);
    assert_eq!(report["parts"][0]["name"], "redundant copies");
    assert_eq!(report["advice"][0]["command"], "secateur sessions dedupe");
    assert!(text.starts_with("Total sessions: 1\nTotal messages: ") && text.contains("███"), "{text}");
    let quick = home.json(&["sessions", "stats", "--quick"]);
    assert_eq!([&quick["live_rows"], &quick["redundant_rows"]], [&report["live_rows"], &Value::Null]);
    assert_predicts(&home, &["dedupe"]);
    let rows = |report: &Value, name: &str| report[name].as_u64().unwrap();
    assert_eq!(rows(&stats(&home).0, "rows"), rows(&report, "rows") - rows(&report, "redundant_rows"));
}

#[test]
fn the_gain_after_deleting_sessions_is_predicted_before_optimize() {
    let home = Home::new();
    let mut store = home.store();
    for number in 0..200 {
        let id = store.create_session(&Default::default()).unwrap();
        store.append(&id, &Message::new("user", prose(number, 5000))).unwrap();
        if number % 10 != 0 {
            store.end_session(&id, "done").unwrap();
        }
    }
    drop(store);
    assert_eq!(home.printed_ids(&["prune", "--end-reason", "done"]).len(), 180);
    assert_eq!(stats(&home).0["advice"][0]["command"], "secateur sessions optimize");
    assert_predicts(&home, &["optimize"]);
    assert!(stats(&home).1.contains("Nothing would help"));
}

#[test]
fn a_conversation_over_the_resume_cap_is_named() {
    let home = Home::new();
    home.add_session(
        "long",
        &(0..100).map(|number| Message::new("user", format!("turn {number}"))).collect::<Vec<_>>(),
    );
    compact_again(&home, "long", 4);
    assert_eq!(stats(&home).0["over_resume_cap"], json!([]));
    home.write("config.yaml", "sessions:\n  max_resume_messages: 300\n");
    let (report, text) = stats(&home);
    assert_eq!(report["over_resume_cap"], json!([{"session_id": "long", "rows": 500, "rows_after_dedupe": 200}]));
    assert!(text.contains("refuses to resume long"));
}

#[test]
fn live_and_restamped_copies_are_reported_apart() {
    let home = Home::new();
    let run = |at: f64| {
        let messages = [
            Message::new("user", "build it"),
            Message::tool_call("c1", "terminal", "{}"),
            Message::tool_result("c1", "built"),
            Message::new("assistant", "done"),
        ];
        (0..)
            .zip(messages)
            .map(|(step, message)| message.with("timestamp", at + f64::from(step) * 1e-6))
            .collect::<Vec<_>>()
    };
    home.add_session("live", &[run(1.0), run(1.0), run(1.0)].concat());
    home.add_session("restamped", &run(1.0));
    for at in [2.0, 3.0, 4.0] {
        home.store().archive_and_compact("restamped", &run(at), &Compaction::default()).unwrap();
    }
    let (report, text) = stats(&home);
    assert_eq!([&report["redundant_rows"], &report["live_copies"]["rows"]], [0, 8]);
    assert!(report["restamped"]["rows"].as_u64().unwrap() >= 4);
    assert!(text.contains("dedupe --live-copies") && text.contains("dedupe --restamped"));
}

#[test]
fn an_image_is_measured_and_compared_past_the_nul() {
    let home = Home::new();
    let image = |end: &str| {
        let url = format!("data:image/png;base64,{}{end}", "A".repeat(500_000));
        Message::new("user", json!([{"type": "image_url", "image_url": {"url": url}}])).with("timestamp", 1e9)
    };
    home.add_session("s", &[image("x"), image("y")]);
    compact_again(&home, "s", 2);
    let (report, _) = stats(&home);
    assert_eq!([part(&report, "images") / 100_000, part(&report, "redundant copies") / 100_000], [20, 10]);
    assert!(part(&report, "live text") < 100);
}

#[test]
fn a_heavy_column_gets_a_line_of_its_own_even_if_it_is_unknown() {
    let home = Home::new();
    let checkpoint =
        |seed| Message::new("assistant", "ok").with("codex_reasoning_items", json!([prose(seed, 120_000)]));
    home.add_session("s", &[checkpoint(1), checkpoint(2)]);
    home.execute(
        "ALTER TABLE messages ADD COLUMN \"media content\"; UPDATE messages SET \"media content\" = zeroblob(50000)",
    );
    let (report, _) = stats(&home);
    assert_eq!(report["parts"][0], json!({"name": "column codex_reasoning_items", "bytes": 240_008}));
    assert_eq!(part(&report, "column media content"), 100_000);
    assert_eq!(texts(&report["columns"], "name")[..2], ["codex_reasoning_items", "media content"]);
}

#[test]
fn for_plain_bulk_dedupe_gains_nothing_and_freeze_is_named() {
    let home = Home::new();
    home.add_session("s", &(0..100).map(|seed| Message::tool_result("c", prose(seed, 30_000))).collect::<Vec<_>>());
    home.store().end_session("s", "done").unwrap();
    let (report, text) = stats(&home);
    assert_eq!(report["advice"][0]["command"], "secateur sessions freeze --all");
    assert!(text.contains("dedupe gains nothing"), "{text}");
}

#[test]
fn a_prompt_that_many_sessions_repeat_is_reported_and_is_no_copy() {
    let (home, prompt) = (Home::new(), Message::new("user", "do the job. ".repeat(14_200)).with("timestamp", 1e9));
    let (mut store, mut cron) = (home.store(), secateur::NewSession::default());
    cron.source = Some("cron".into());
    for _ in 0..50 {
        let id = store.create_session(&cron).unwrap();
        store.append(&id, &prompt).unwrap();
    }
    drop(store);
    let (report, text) = stats(&home);
    assert_eq!([&report["redundant_rows"], &report["repeated_prompts"][0]["sessions"]], [0, 50]);
    assert!(text.contains("One prompt of 170.4 kB is in 50 sessions"), "{text}");
}

#[test]
fn orphans_are_counted_and_outlast_a_prune() {
    let home = Home::new();
    ["gone", "old"].iter().for_each(|id| home.add_idle(id, 100, ""));
    home.execute("PRAGMA foreign_keys = OFF; DELETE FROM sessions WHERE id = 'gone'");
    assert_eq!(home.printed_ids(&["prune"]), ["old"]);
    let (report, text) = stats(&home);
    assert_eq!([&report["rows"], &report["orphan_rows"]], [1, 1]);
    assert!(text.contains("Orphans: 1 row"));
}

#[test]
fn what_retention_is_about_to_delete_is_named_with_the_way_to_keep_it() {
    let home = Home::new();
    let sessions = [("old", 100, "archived = 1"), ("soon", 85, ""), ("young", 10, ""), ("pinned", 100, "pinned = 1")];
    sessions.iter().for_each(|(id, days, columns)| home.add_idle(id, *days, columns));
    let (report, text) = stats(&home);
    assert_eq!([&report["past_retention"], &report["near_retention"]], [&json!(["old"]), &json!(["soon"])]);
    assert!(text.contains("Hermes will delete 1 ended session idle") && text.contains("secateur sessions freeze"));
    home.run(&["config", "set", "sessions.auto_prune", "false"]);
    assert!(!stats(&home).1.contains("will delete"));
}

#[test]
fn hermes_is_mentioned_only_for_a_store_that_it_uses() {
    let (home, elsewhere) = (Home::new(), Home::new());
    home.add_idle("old", 100, "");
    let report = || elsewhere.run(&["--db", home.db().to_str().unwrap(), "sessions", "stats"]).stdout;
    assert!(!report().contains("Hermes") && !report().contains("proactive"), "{}", report());
    home.sql().execute_batch("CREATE TABLE async_delegations (delegation_id TEXT PRIMARY KEY)").unwrap();
    assert!(report().contains("Hermes will delete 1 ended session"));
}

#[test]
fn the_plugin_is_recommended_only_where_hermes_prunes_without_it() {
    let home = Home::new();
    home.store();
    let on = "compression: {proactive_prune_tokens: 48000}\ncontext: {engine: secateur}\n";
    for (config, recommended) in [("", false), (on, true), (&format!("{on}plugins: {{enabled: [secateur]}}"), false)] {
        home.write("config.yaml", config);
        assert_eq!(stats(&home).1.contains("secateur plugin enable"), recommended, "{config}");
    }
}

#[test]
fn backups_and_the_wal_are_listed_and_left() {
    let home = Home::new();
    let mut open = home.store();
    open.create_session(&Default::default()).unwrap();
    fs::create_dir_all(home.path().join("backups/june")).unwrap();
    let files = [("backups/june/all.zip", 3000), ("state.db.malformed-backup-1", 2000), ("state.db.repair.lock", 9)];
    files.iter().for_each(|(name, bytes)| home.write(name, vec![0; *bytes]));
    let report = home.json(&["sessions", "stats", "--quick"]);
    assert_eq!(report["side_files"], json!([{"name": "backups", "bytes": 3000}, {"name": files[1].0, "bytes": 2000}]));
    assert_eq!(report["wal_bytes"], fs::metadata(home.path().join("state.db-wal")).unwrap().len());
    drop(open);
    home.json(&["sessions", "optimize"]);
    assert!(files.iter().all(|(name, _)| home.path().join(name).exists()));
}
