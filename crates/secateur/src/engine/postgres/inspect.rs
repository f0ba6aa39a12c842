//! Counting and checking a whole store.

use std::collections::BTreeMap;

use super::link::{Statement, column};
use super::reader::View;
use super::{rows, words};
use crate::engine::check::{self, CheckReport, Finding, FindingKind};
use crate::engine::lookups::Lookups;
use crate::engine::query::{RowQuery, Select, more_if};
use crate::error::{ErrorKind, Result};
use crate::progress::Progress;

#[derive(Default)]
pub(crate) struct Usage {
    /// The sessions that are not archived, by source.
    pub(crate) sources: BTreeMap<String, u64>,
    pub(crate) archived_sessions: u64,
    pub(crate) rows: u64,
    pub(crate) live_rows: u64,
    /// The bytes of each table and index, the largest first.
    pub(crate) sizes: Vec<(String, u64)>,
}

pub(super) fn usage(view: &View<'_>, schema: &str) -> Result<Usage> {
    let mut usage = Usage::default();
    for session in view.family()?.sessions {
        match session.archived {
            true => usage.archived_sessions += 1,
            false => *usage.sources.entry(session.source).or_default() += 1,
        }
    }
    let counts = "SELECT count(*), count(*) FILTER (WHERE active <> 0) FROM secateur.messages";
    for row in view.tx.query(Statement::new(counts))? {
        usage.rows = count(&row, 0)?;
        usage.live_rows = count(&row, 1)?;
    }
    Ok(Usage { sizes: sizes(view, schema)?, ..usage })
}

pub(super) fn sizes(view: &View<'_>, schema: &str) -> Result<Vec<(String, u64)>> {
    let select = "SELECT relname::text, pg_table_size(pg_class.oid) FROM pg_class
                  JOIN pg_namespace ON relnamespace = pg_namespace.oid WHERE nspname = $1 ORDER BY 2 DESC, 1";
    let sizes = view.tx.query(Statement::new(select).with(schema.to_owned()))?;
    sizes.iter().map(|row| Ok((column(row, 0)?, count(row, 1)?))).collect()
}

fn count(row: &tokio_postgres::Row, at: usize) -> Result<u64> {
    column(row, at).map(i64::unsigned_abs)
}

pub(super) fn check(view: &View<'_>, progress: &dyn Progress) -> Result<CheckReport> {
    let mut findings = match check::sessions(view, view, &|id| misindexed(view, id), progress) {
        Err(error) if error.kind() == ErrorKind::Damaged && view.tx.failed().is_none() => {
            vec![Finding::new(FindingKind::BadValue, format!("the sessions could not be read to the end: {error}"))]
        }
        findings => findings?,
    };
    let orphans = "SELECT session_id, count(*) FROM secateur.messages GROUP BY session_id
                   HAVING NOT EXISTS (SELECT FROM secateur.sessions WHERE sessions.id = session_id)";
    for row in view.tx.query(Statement::new(orphans))? {
        let session_id = String::from_utf8_lossy(column(&row, 0)?);
        findings.push(check::orphaned_rows(&session_id, count(&row, 1)?));
    }
    findings.sort_by_key(|finding| finding.kind);
    Ok(CheckReport { findings, notes: vec!["the server's pages are not checked; pg_amcheck does that".into()] })
}

fn misindexed(view: &View<'_>, session_id: &str) -> Result<Option<(FindingKind, String)>> {
    let mut wrong = None;
    let list = format!("{}, words", rows::page_list(Select::All));
    rows::each_result(view.tx, &RowQuery::of(session_id), &list, |row| {
        let indexed: Vec<i32> = column(row, 8)?;
        rows::with_values(view.tx, row, |row| {
            if indexed != [words::UNINDEXED] && indexed != rows::words_of(&rows::cells_of(row)?) {
                wrong = Some(column::<i64>(row, 1)?);
            }
            more_if(wrong.is_none())
        })
    })?;
    Ok(wrong.map(|id| (FindingKind::SearchIndex, format!("the indexed words are wrong, first at message {id}"))))
}
