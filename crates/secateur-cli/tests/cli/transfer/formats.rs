//! Files in each version of our formats, written from the store of `Home::with_odd_values`. Every later release must
//! read them.

use std::path::Path;

use super::{PLACEMENT, dump_without};
use crate::support::Home;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// The columns that differ each time that store is made.
const OF_THE_MOMENT: [&str; 4] =
    ["sessions.started_at", "sessions.ended_at", "messages.timestamp", "messages.message_uid"];

#[test]
fn every_version_of_the_cold_file_thaws() {
    for fixture in ["cold-v1.cold", "cold-v2.cold"] {
        let home = Home::with_odd_values();
        let expected = dump_without(&home.db(), &OF_THE_MOMENT);
        home.json(&["sessions", "freeze", "odd"]);
        std::fs::copy(Path::new(FIXTURES).join(fixture), home.cold()).unwrap();
        home.write("config.yaml", "sessions: {auto_prune: false}");
        home.json(&["sessions", "thaw", "odd"]);
        assert_eq!(dump_without(&home.db(), &OF_THE_MOMENT), expected, "{fixture}");
    }
}

#[test]
fn version_1_of_the_export_imports() {
    let (home, skipped) = (Home::new(), [&OF_THE_MOMENT[..], &PLACEMENT].concat());
    home.json(&["sessions", "import", &format!("{FIXTURES}/export-v1.jsonl")]);
    assert_eq!(dump_without(&home.db(), &skipped), dump_without(&Home::with_odd_values().db(), &skipped));
}
