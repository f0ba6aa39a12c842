//! Running `PRAGMA integrity_check`, and turning its output into findings.

use super::{CheckReport, Finding, FindingKind, is_virtual};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::schema::quoted;
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::progress::{Progress, step};

const MOST_LINES: u32 = 100_000;

pub(super) fn check(store: &Db, report: &mut CheckReport, progress: &dyn Progress) -> Result<()> {
    // The check retokenizes an index that stores its own text, so set up the tokenizer first. An error can be ignored
    // here, since the check of that index will run into it too.
    let _ = store.settle_trigram();
    let mut lines = Vec::new();
    if let Err(error) = ask(store, &MOST_LINES.to_string(), &mut lines) {
        // One unreadable table, or one that needs another program's extension, ends the check of the whole file.
        tracing::info!("checking table by table, as the check of the whole file failed: {error}");
        let schema = store.schema()?;
        for table in schema.tables.keys().map(String::as_str).chain(["sqlite_schema"]) {
            let is_virtual = schema.tables.get(table).is_some_and(|definition| is_virtual(definition));
            match ask(store, &quoted(table), &mut lines) {
                Err(error) if is_virtual && error.kind() == ErrorKind::Damaged => {
                    lines.push(format!("FTS5 table {table}"));
                }
                Err(error) if is_virtual => report.notes.push(format!("{table} was not checked: {error}")),
                Err(error) if error.kind() == ErrorKind::Damaged => lines.push(format!("table {table}: {error}")),
                outcome => outcome?,
            }
            step(progress, 0)?;
        }
    }
    let mut seen = std::collections::HashSet::new();
    lines.retain(|line| seen.insert(line.clone()));
    sort_out(lines, report);
    Ok(())
}

fn ask(store: &Db, argument: &str, lines: &mut Vec<String>) -> Result<()> {
    let mut pragma = store.conn.prepare(&format!("PRAGMA integrity_check({argument})"))?;
    for answer in pragma.query_map([], |row| row.get::<_, Cell>(0))? {
        let answer = answer?.text().unwrap_or_default().into_owned();
        lines.extend(answer.lines().filter(|line| *line != "ok" && !line.starts_with("***")).map(String::from));
    }
    Ok(())
}

/// Classifies the lines by their wording, as SQLite gives no codes. An unrecognised line counts as page damage.
fn sort_out(lines: Vec<String>, report: &mut CheckReport) {
    let (leaks, lines): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.ends_with("never used"));
    if !leaks.is_empty() {
        let message = format!("pages that belong to no table or index: {}", leaks.len());
        report.findings.push(Finding::new(FindingKind::LeakedPages, message));
    }
    for line in lines {
        let names = |name: &&str| line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == *name);
        let mismatch = ["missing from index ", "wrong # of entries in index ", "values differ from index "];
        let finding = if line.to_lowercase().contains("fts5") {
            match [WORD_INDEX, TRIGRAM_INDEX].into_iter().find(names) {
                Some(index) => super::indexes::mismatch(index),
                None if line.contains("tokenizer") => {
                    report.notes.push(line);
                    continue;
                }
                None => Finding::new(FindingKind::SearchIndex, line),
            }
        } else if let Some((_, index)) = mismatch.iter().find_map(|words| line.split_once(words)) {
            let message = format!("the index {index} does not match its table");
            Finding::new(FindingKind::TableIndex, message).about(index).repairable(true)
        } else if line.contains(" value in ") || line.starts_with("CHECK constraint") || line.starts_with("non-unique")
        {
            Finding::new(FindingKind::BadValue, line)
        } else {
            Finding::new(FindingKind::Pages, line)
        };
        if finding.object.is_none() || !report.findings.contains(&finding) {
            report.findings.push(finding);
        }
    }
}
