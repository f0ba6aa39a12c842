//! Checking a store without changing it or taking its write lock.

mod indexes;
mod pages;
mod sessions;
mod values;

use std::path::Path;

pub(crate) use sessions::misplaced_row;

use crate::engine::check::{CheckReport, Finding, FindingKind};
use crate::engine::sqlite::cold::inspect;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::derived::{self, Duplicate};
use crate::engine::sqlite::open::{Access, connect};
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::{Progress, step};

type Stage = fn(&Db, &mut CheckReport, &dyn Progress) -> Result<()>;

const STAGES: [(&str, Stage); 5] = [
    ("the schema", schema),
    ("the pages", pages::check),
    ("the search indexes", indexes::check),
    ("the stored values", values::check),
    ("the sessions", sessions::check),
];

/// Checks the pages, the schema, both search indexes, the text of every table and the cold file.
/// Damage is a finding, not an error.
///
/// It works on a store that is too damaged to open. Each search index is compared with its text in a temporary copy,
/// so SQLite's folder for temporary files needs room for the larger one.
pub fn check(path: impl AsRef<Path>, progress: &dyn Progress) -> Result<CheckReport> {
    check_in_stages(path.as_ref(), &STAGES, progress)
}

/// For a store that was just written, whose pages and search indexes need no check.
pub(crate) fn check_contents(path: &Path, progress: &dyn Progress) -> Result<CheckReport> {
    check_in_stages(path, &STAGES[3..], progress)
}

fn check_in_stages(path: &Path, stages: &[(&str, Stage)], progress: &dyn Progress) -> Result<CheckReport> {
    let mut report = CheckReport::default();
    let store = match Db::open(path) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            let store = open_despite_schema(path).ok();
            // If a duplicate schema entry explains the failure, the schema stage reports it instead.
            if store.as_ref().is_none_or(|store| derived::duplicates(&store.conn).unwrap_or_default().is_empty()) {
                report.findings.push(Finding::new(FindingKind::Pages, format!("the store does not open: {error}")));
            }
            let Some(store) = store else {
                report.notes.push("nothing else was checked, not even the cold file".into());
                return Ok(report);
            };
            store
        }
        opened => opened?,
    };
    for (subject, stage) in stages {
        progress.stage(&format!("Checking {subject}"), None);
        step(progress, 0)?;
        match store.read(|| stage(&store, &mut report, progress)) {
            Err(error) if error.kind() == ErrorKind::Damaged => report.findings.push(cut_short(subject, &error)),
            outcome => outcome.in_file(path)?,
        }
    }
    match inspect::check(&store, progress) {
        Ok(failures) => report.findings.extend(failures.into_iter().map(|failure| Finding {
            session_id: failure.session_id,
            ..Finding::new(FindingKind::ColdFile, failure.error)
        })),
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(error) => {
            report.findings.push(Finding::new(FindingKind::ColdFile, format!("the cold file was not checked: {error}")))
        }
    }
    report.findings.sort_by_key(|finding| finding.kind);
    Ok(report)
}

/// With `writable_schema`, SQLite skips the entries that it cannot load. The connection still cannot write.
fn open_despite_schema(path: &Path) -> Result<Db> {
    let conn = connect(path, Access::Read)?;
    conn.execute_batch("PRAGMA writable_schema = ON")?;
    let store = Db::on(conn, path)?;
    store.schema()?.require_hermes()?;
    Ok(store)
}

fn is_virtual(definition: &str) -> bool {
    definition.to_uppercase().starts_with("CREATE VIRTUAL")
}

fn cut_short(subject: &str, error: &Error) -> Finding {
    Finding::new(FindingKind::Pages, format!("{subject} could not be read to the end: {error}"))
}

fn schema(store: &Db, report: &mut CheckReport, _: &dyn Progress) -> Result<()> {
    for Duplicate { name, is_mendable, .. } in derived::duplicates(&store.conn)? {
        let finding = Finding::new(FindingKind::Schema, format!("the schema defines {name} more than once"));
        report.findings.push(finding.about(&name).repairable(is_mendable));
    }
    for (name, _) in derived::missing_table_indexes(&store.conn)? {
        let finding = Finding::new(FindingKind::Schema, format!("the index {name} is missing from the schema"));
        report.findings.push(finding.about(name).repairable(true));
    }
    Ok(())
}
