//! Building the word and trigram indexes for a copy of the store. Each gets its own file, so both are built at once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;

use super::omit::{KEPT_MESSAGE, Omit, define_filters};
use super::work_dir::{WorkDir, attach_source, copy_differs};
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::fts;
use crate::engine::sqlite::index_state::{CUT_FROM_KEY, backfill_marks, content_table, has_meta, strict_check};
use crate::engine::sqlite::indexes::{BUFFER_BYTES, TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::schema::{columns_of, quoted, quoted_list};
use crate::engine::sqlite::trigram::AtNul;
use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

/// The suffixes of the shadow tables in which FTS5 stores an index.
const BUILT_TABLES: [&str; 3] = ["data", "idx", "docsize"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// The rows are the same, so the index is only merged into one segment.
    Merge,
    /// Some rows are left out, so the index must hold only the remaining ones. Its layout stays the same.
    Refill,
    /// The index is rebuilt in the current layout.
    Replace,
}

/// Whether this is the table in which an index of layout 0 keeps its own copy of the text.
pub(super) fn holds_inline_text(table: &str) -> bool {
    table.strip_suffix("_content").is_some_and(|index| [WORD_INDEX, TRIGRAM_INDEX].contains(&index))
}

pub(super) struct SearchIndex {
    name: &'static str,
    is_refilled: bool,
}

impl SearchIndex {
    pub(super) fn all(store: &Db, treatment: Treatment) -> Result<Vec<Self>> {
        let schema = store.schema()?;
        // In these states the triggers index other rows or text than the content table returns, so an index that was
        // refilled from that table would not match them.
        let is_partial = backfill_marks(store)?.is_some() || has_meta(store, CUT_FROM_KEY)?;
        if treatment == Treatment::Refill && is_partial {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the search indexes are half way through a migration; nothing was changed",
            )
            .with_remedy(Remedy::OptimizeStorage));
        }
        let is_whole = |index: &str| {
            schema.has_table(index) && BUILT_TABLES.iter().all(|part| schema.has_table(&format!("{index}_{part}")))
        };
        let indexes =
            [WORD_INDEX, TRIGRAM_INDEX].into_iter().filter(|index| treatment == Treatment::Replace || is_whole(index));
        Ok(indexes.map(|name| Self { name, is_refilled: treatment != Treatment::Merge }).collect())
    }

    pub(super) fn is_refilled(&self) -> bool {
        self.is_refilled
    }

    pub(super) fn builds(&self, table: &str) -> bool {
        BUILT_TABLES.iter().any(|part| table == format!("{}_{part}", self.name))
    }

    fn file(&self, work_dir: &WorkDir) -> PathBuf {
        work_dir.folder().join(self.name)
    }

    /// Builds the index in its own file by leaving the omitted rows out of the store's index, or from the text if that
    /// cannot be read. A fault of the store's index may carry over.
    pub(super) fn build_by_filtering(&self, work_dir: &WorkDir, omit: &Arc<Omit>, at_nul: AtNul) -> Result<()> {
        let (name, side) = (self.name, self.create_file(work_dir, &work_dir.read_store()?)?);
        attach_source(&side.conn, work_dir.store_path())?;
        define_filters(&side.conn, omit, Some(work_dir))?;
        side.conn.execute_batch(&format!(
            "CREATE VIRTUAL TABLE main.{name} USING fts5(text, content='');
             BEGIN;
             INSERT INTO main.{name}_docsize SELECT id, sz FROM source.{name}_docsize
             WHERE +id IN (SELECT id FROM source.messages WHERE {KEPT_MESSAGE})"
        ))?;
        match fts::copy_rows(&side.conn, &format!("source.{name}"), &format!("main.{name}"), work_dir.pool()) {
            Ok(()) => Ok(side.conn.execute_batch("COMMIT")?),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                drop(side);
                std::fs::remove_file(self.file(work_dir))?;
                self.build(work_dir, work_dir.store_path(), omit, at_nul)
            }
            Err(error) => Err(error),
        }
    }

    fn create_file(&self, work_dir: &WorkDir, original: &Db) -> Result<Db> {
        let side = work_dir.write(&self.file(work_dir))?;
        let encoding: String = original.conn.pragma_query_value(None, "encoding", |row| row.get(0))?;
        side.conn.pragma_update(None, "encoding", encoding)?;
        Ok(side)
    }

    /// Builds the index in its own file, as one segment, from the definition and the kept rows in `source`.
    pub(super) fn build(&self, work_dir: &WorkDir, source: &Path, omit: &Arc<Omit>, at_nul: AtNul) -> Result<()> {
        let (name, original) = (self.name, work_dir.read(source)?);
        let definition = original.schema()?.tables.get(name).cloned().unwrap_or_default();
        let columns = columns_of(&original.conn, name)?;
        let side = self.create_file(work_dir, &original)?;
        side.use_trigram(at_nul);
        let conn = &side.conn;
        let (texts, values) = match definition.split(['(', ',', ')']).find_map(content_table) {
            Some(table) => {
                conn.execute_batch(&definition)?;
                (table.to_owned(), quoted_list(&columns))
            }
            None => {
                conn.execute_batch(&format!("{}, content='')", definition.trim_end().trim_end_matches(')')))?;
                (format!("{name}_content"), quoted_list((0..columns.len()).map(|at| format!("c{at}"))))
            }
        };
        attach_source(conn, source)?;
        if self.is_refilled {
            define_filters(conn, omit, Some(work_dir))?;
            // `+id` makes SQLite get the ids from a b-tree index instead of scanning the table. `LIMIT -1` keeps it
            // from moving the filter, which counts progress, ahead of the sort.
            let sorted = "SELECT id, session_id FROM source.messages ORDER BY +id LIMIT -1";
            // FTS5 starts a new segment whenever an id is lower than the last, so the sorted ids are the outer loop.
            conn.execute_batch(&format!(
                "INSERT INTO {name} ({name}, rank) VALUES ('automerge', 0), ('hashsize', {BUFFER_BYTES});
                 INSERT INTO {name} (rowid, {}) SELECT message.row, {values}
                 FROM (SELECT id AS row FROM ({sorted}) WHERE {KEPT_MESSAGE}) AS message
                 CROSS JOIN source.{} AS text ON text.id = message.row",
                quoted_list(&columns),
                quoted(&texts),
            ))?;
        } else {
            self.copy_built_tables(conn)?;
        }
        drop(side);
        let side = work_dir.write(&self.file(work_dir))?;
        Ok(side.conn.execute_batch(&format!("INSERT INTO {name} ({name}) VALUES ('optimize')"))?)
    }

    /// Moves the built index into the draft.
    pub(super) fn install(&self, work_dir: &WorkDir) -> Result<()> {
        let draft = work_dir.write(&work_dir.draft_path())?;
        // An index that failed its check is replaced, and must leave none of its words behind.
        draft.conn.pragma_update(None, "secure_delete", true)?;
        attach_source(&draft.conn, &self.file(work_dir))?;
        self.copy_built_tables(&draft.conn)?;
        Ok(std::fs::remove_file(self.file(work_dir))?)
    }

    fn copy_built_tables(&self, conn: &Connection) -> Result<()> {
        for table in BUILT_TABLES.map(|part| format!("{}_{part}", self.name)) {
            conn.execute_batch(&format!(
                "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM source.{table}"
            ))?;
        }
        Ok(())
    }

    pub(super) fn matches_its_text(&self, work_dir: &WorkDir, at_nul: AtNul) -> Result<bool> {
        let draft = work_dir.probe_draft()?;
        draft.use_trigram(at_nul);
        draft.conn.execute_batch("PRAGMA journal_mode = MEMORY; BEGIN")?;
        strict_check(&draft.conn, self.name)
    }

    /// Replaces the draft's index with one that is built from the text, and checks that.
    pub(super) fn mend(&self, work_dir: &WorkDir, at_nul: AtNul) -> Result<()> {
        self.build(work_dir, &work_dir.draft_path(), &Arc::default(), at_nul)?;
        self.install(work_dir)?;
        match self.matches_its_text(work_dir, at_nul)? {
            true => Ok(()),
            false => Err(copy_differs(&format!("the index {} does not match its text", self.name))),
        }
    }
}
