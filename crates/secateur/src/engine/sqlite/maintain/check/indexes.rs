//! Checking that each search index has all its tables and triggers, and matches the messages exactly.

use rusqlite::Connection;

use super::{CheckReport, Finding, FindingKind};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::derived::{self, Design, INDEX_TABLES};
use crate::engine::sqlite::index_state::{CUT_FROM_KEY, backfill_marks, content_table, has_meta, strict_check};
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::schema::quoted;
use crate::error::{ErrorKind, Result};
use crate::hermes::limits::INDEXED_RESULT_CHARS;
use crate::progress::{Progress, step};

pub(super) fn check(store: &Db, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    let design = Design::of(store)?;
    let backfill = backfill_marks(store)?;
    if backfill.is_some() {
        let note = "the search indexes are half way through a migration; optimizing the storage finishes it";
        report.notes.push(note.into());
    }
    if has_meta(store, "fts_cjk_stale")? {
        report
            .notes
            .push("the CJK search index is marked stale; `hermes sessions optimize-storage` rebuilds it".into());
    }
    for index in [WORD_INDEX, TRIGRAM_INDEX] {
        let (present, missing) = derived::present_and_missing(&store.conn, design, index)?;
        if present.is_empty() {
            report.notes.push(format!("there is no search index {index}; Hermes builds one if its SQLite can"));
        } else if has_meta(store, "fts_stale")? {
            let message = format!("Hermes has detached the search index {index} until it can rebuild it");
            add(report, Finding::new(FindingKind::SearchIndex, message).about(index).repairable(true));
        } else {
            for part in &missing {
                let message = format!("{part}, a part of the search index {index}, is missing from the schema");
                add(report, Finding::new(FindingKind::Schema, message).about(index).repairable(true));
            }
            // Layout 2 truncates long tool results only above a certain id, so no view returns the indexed text.
            if design != Design::Inline && index == WORD_INDEX && has_meta(store, CUT_FROM_KEY)? {
                report
                    .notes
                    .push(format!("{index} was not checked against the messages, as its layout is an interim one"));
            } else if missing.is_empty() && !matches_messages(store, design, index, backfill)? {
                add(report, mismatch(index));
            }
        }
        step(progress, 0)?;
    }
    if design == Design::Interim || backfill.is_some() {
        let on_an_index = |found: &&mut Finding| matches!(found.object.as_deref(), Some(WORD_INDEX | TRIGRAM_INDEX));
        report.findings.iter_mut().filter(on_an_index).for_each(|found| found.repairable = false);
    }
    Ok(())
}

fn add(report: &mut CheckReport, finding: Finding) {
    if !report.findings.contains(&finding) {
        report.findings.push(finding);
    }
}

pub(super) fn mismatch(index: &str) -> Finding {
    let message = format!("the search index {index} does not match the messages");
    Finding::new(FindingKind::SearchIndex, message).about(index).repairable(true)
}

fn matches_messages(store: &Db, design: Design, index: &str, backfill: Option<(i64, i64)>) -> Result<bool> {
    let outcome = match design {
        // This layout keeps its own copy of the text. `integrity_check` has already compared the index with that copy,
        // so only the copy needs comparing with the messages.
        Design::Inline => copy_is_current(&store.conn, index),
        _ => store.settle_trigram().and_then(|_| passes_in_a_copy(store, index, backfill)),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        Err(error) if error.kind() == ErrorKind::DiskFull => {
            Err(error.with_hint("set SQLITE_TMPDIR to a folder with room for a copy of the search index"))
        }
        outcome => outcome,
    }
}

/// Whether the index's own copy of the text matches the messages. Hermes 0.22 truncates tool results in that copy and
/// 0.19 does not, so both forms are accepted.
fn copy_is_current(conn: &Connection, index: &str) -> Result<bool> {
    let (whole, cut) = (
        derived::inline_text("m", "m.content"),
        derived::inline_text("m", &format!("substr(m.content, 1, {INDEXED_RESULT_CHARS})")),
    );
    let sql = format!(
        "SELECT (SELECT count(*) FROM {index}_content) = count(*) AND count(*) = count(copy.id)
                AND NOT total(copy.c0 IS NOT {whole} AND (m.role != 'tool' OR copy.c0 IS NOT {cut}))
         FROM messages AS m LEFT JOIN {index}_content AS copy USING (id)"
    );
    Ok(conn.query_row(&sql, [], |row| row.get(0))?)
}

/// Runs FTS5's integrity check on a temporary copy of the index, against the store's text. SQLite treats that check as
/// a write, so on the store itself it would block writers and need write access.
fn passes_in_a_copy(store: &Db, index: &str, backfill: Option<(i64, i64)>) -> Result<bool> {
    let definition = store.schema()?.tables.get(index).cloned().unwrap_or_default();
    let arguments = definition.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).unwrap_or_default().0;
    let (source, others): (Vec<_>, Vec<_>) = arguments.split(',').partition(|it| content_table(it).is_some());
    let source = quoted(source.first().and_then(|option| content_table(option)).unwrap_or("messages"));
    let (high_water, done) = backfill.unwrap_or_default();
    let copy = format!("copy_of_{index}");
    store.conn.execute_batch(&format!(
        "CREATE TEMP VIEW {copy}_text AS SELECT * FROM main.{source} WHERE id <= {done} OR id > {high_water};
         CREATE VIRTUAL TABLE temp.{copy} USING fts5({}, content='{copy}_text')",
        others.join(",")
    ))?;
    for table in INDEX_TABLES {
        let fill = format!("DELETE FROM {copy}_{table}; INSERT INTO {copy}_{table} SELECT * FROM {index}_{table}");
        store.conn.execute_batch(&fill)?;
    }
    let matches = strict_check(&store.conn, &copy)?;
    store.conn.execute_batch(&format!("DROP TABLE {copy}"))?;
    Ok(matches)
}
