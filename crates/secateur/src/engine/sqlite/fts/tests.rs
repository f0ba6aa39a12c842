//! SQLite is the judge: a filtered copy must pass its check, and answer as an index that it built from the same rows.

use rusqlite::Connection;
use rusqlite::types::Value;

use super::copy_rows;
use super::write::SegmentWriter;
use crate::ErrorKind;
use crate::engine::sqlite::index_state::strict_check;

const QUERIES: [&str; 8] =
    ["common", "word7", "word1*", "common AND word3", "\"common common\"", "b : common", "word2 NOT word5", "absent"];

fn text(random: &mut fastrand::Rng) -> String {
    match random.u32(..300) {
        0 => "common ".repeat(random.usize(..14_000)),
        1 => "x".repeat(random.usize(3000..9000)),
        _ => (0..random.u32(..24)).map(|_| format!("common word{} ", random.u32(..40).pow(2) / 40)).collect(),
    }
}

/// The index `old`, grown in many segments with edits and deletions, and merges that are under way.
fn grown(seed: u64, rows: i64, tokenizer: &str) -> Connection {
    let (conn, mut random) = (Connection::open_in_memory().unwrap(), fastrand::Rng::with_seed(seed));
    let index = |name| format!("CREATE VIRTUAL TABLE {name} USING fts5(a, b, content=texts, tokenize={tokenizer});");
    conn.execute_batch(&format!(
        "CREATE TABLE texts (a, b); {}
         INSERT INTO old (old, rank) VALUES ('pgsz', {});
         CREATE TRIGGER adds AFTER INSERT ON texts BEGIN INSERT INTO old (rowid, a, b) VALUES (new.rowid, new.a, new.b); END;
         CREATE TRIGGER removes AFTER DELETE ON texts
         BEGIN INSERT INTO old (old, rowid, a, b) VALUES ('delete', old.rowid, old.a, old.b); END",
        ["old", "copied", "built"].map(index).concat(),
        [64, 4050][seed as usize % 2],
    ))
    .unwrap();
    for row in 1..=rows {
        let id = if random.u32(..5) == 0 { random.i64(1..=row) } else { row } * 3;
        conn.execute("DELETE FROM texts WHERE rowid = ?1", [id]).unwrap();
        let values = (id, text(&mut random), text(&mut random));
        conn.execute("INSERT INTO texts (rowid, a, b) VALUES (?1, ?2, ?3)", values).unwrap();
    }
    conn.execute_batch("INSERT INTO old (old, rank) VALUES ('merge', -3); DROP TRIGGER adds; DROP TRIGGER removes")
        .unwrap();
    conn
}

fn copy_without(conn: &Connection, removed: &str) -> crate::Result<()> {
    conn.execute_batch(&format!(
        "DELETE FROM texts WHERE {removed}; DELETE FROM copied_docsize;
         INSERT INTO copied_docsize SELECT * FROM old_docsize WHERE id IN (SELECT rowid FROM texts)"
    ))?;
    copy_rows(conn, "old", "copied", &())
}

fn answers(conn: &Connection, index: &str) -> Vec<Vec<(i64, Value)>> {
    let clauses = ["", "ORDER BY rowid DESC", "AND rowid > 2000", "AND rowid < 2000 ORDER BY rowid DESC"];
    let ask = |(clause, query)| {
        let sql = format!("SELECT rowid, rank FROM {index} WHERE {index} MATCH ?1 {clause}");
        conn.prepare(&sql).unwrap().query_map([query], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    };
    clauses.into_iter().flat_map(|clause| QUERIES.map(|query| (clause, query))).map(ask).collect()
}

#[test]
fn a_filtered_copy_answers_as_a_new_index_does_and_can_be_written_to() {
    for (seed, rows, tokenizer, removed) in [
        (1, 1500, "unicode61", "rowid % 7 < 2"),
        (2, 1500, "unicode61", "false"),
        (3, 1000, "trigram", "rowid % 5 < 2"),
        (4, 300, "trigram", "rowid > 30"),
        (5, 50, "unicode61", "true"),
        (6, 0, "unicode61", "true"),
    ] {
        let conn = grown(seed, rows, tokenizer);
        copy_without(&conn, removed).unwrap();
        conn.execute_batch("INSERT INTO built (built) VALUES ('rebuild')").unwrap();
        assert!(strict_check(&conn, "copied").unwrap(), "seed {seed}");
        assert!(answers(&conn, "copied") == answers(&conn, "built"), "seed {seed}");
        let skip_lists = "SELECT count(*) FROM copied_idx WHERE pgno & 1";
        assert_eq!(conn.query_row(skip_lists, [], |row| row.get::<_, i64>(0)).unwrap() > 0, rows >= 1000);

        conn.execute_batch(
            "INSERT INTO texts (rowid, a) VALUES (1, 'common more'); INSERT INTO copied (rowid, a) VALUES (1, 'common more');
             INSERT INTO copied (copied) VALUES ('optimize')",
        )
        .unwrap();
        assert!(strict_check(&conn, "copied").unwrap(), "seed {seed}");
    }
}

#[test]
fn a_damaged_index_is_refused_or_copied_but_never_panics() {
    let (conn, mut random) = (grown(2, 40, "unicode61"), fastrand::Rng::with_seed(1));
    let mut listing = conn.prepare("SELECT id, block FROM old_data WHERE length(block) > 0").unwrap();
    let blocks: Vec<(i64, Vec<u8>)> = listing.query_map([], |row| row.try_into()).unwrap().flatten().collect();
    let mut refused = 0;
    for _ in 0..400 {
        let (id, sound) = random.choice(&blocks).unwrap();
        let mut block = sound.clone();
        match random.bool() {
            true => block[random.usize(..sound.len())] = random.u8(..),
            false => block.clone_from(&random.choice(&blocks).unwrap().1),
        }
        let put = |block: &[u8]| conn.execute("UPDATE old_data SET block = ?2 WHERE id = ?1", (id, block)).unwrap();
        put(&block);
        if let Err(error) = copy_without(&conn, "false") {
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            refused += 1;
        }
        put(sound);
    }
    assert!(refused > 0);
}

#[test]
fn terms_that_repeat_or_go_backwards_are_damage() {
    let conn = grown(1, 0, "unicode61");
    for second in [b"0b", b"0a"] {
        let mut writer = SegmentWriter::new(&conn, "copied").unwrap();
        writer.add_term(b"0b").and_then(|()| writer.add_posting(1, &[2])).unwrap();
        assert_eq!(writer.add_term(second).unwrap_err().kind(), ErrorKind::Damaged);
    }
}
