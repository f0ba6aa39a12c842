//! The store that a recovery writes: the source's own definitions, with new indexes.

use std::path::Path;

use rusqlite::params_from_iter;

use crate::engine::sqlite::db::{Db, Tx};
use crate::engine::sqlite::derived::{self, Design};
use crate::engine::sqlite::index_state::{CUT_FROM_KEY, HIGH_WATER_KEY, PROGRESS_KEY, is_part};
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::journal::remove_wal_on_close;
use crate::engine::sqlite::meta::{delete_meta, meta, set_meta};
use crate::engine::sqlite::open::MAGIC;
use crate::engine::sqlite::open::{Access, connect};
use crate::engine::sqlite::recover::file::catalog::Object;
use crate::engine::sqlite::recover::file::record::number_at;
use crate::engine::sqlite::recover::file::survey::Survey;
use crate::engine::sqlite::recover::file::table::Table;
use crate::engine::sqlite::recover::file::tree::Uses;
use crate::engine::sqlite::recover::report::RecoverReport;
use crate::engine::sqlite::schema::VISIBLE;
use crate::engine::sqlite::schema::{quoted, quoted_list};
use crate::engine::sqlite::trigram;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::progress::{Progress, step};

/// The sizes of the rows in the old trigram index, which tell how its SQLite treated NUL.
const TRIGRAM_SIZES: &str = "messages_fts_trigram_docsize";
const CJK_INDEX: &str = "messages_fts_cjk";

/// Whether an object goes to the new store as it is. SQLite's own tables and the search indexes are made anew.
pub(super) fn is_carried(name: &str) -> bool {
    !name.starts_with("sqlite_") && !name.starts_with(CJK_INDEX) && !is_part(name)
}

/// A new file with one open transaction. Its triggers are created last, so none fires during the recovery.
pub(super) struct NewStore {
    pub(super) db: Db,
}

impl NewStore {
    pub(super) fn create(file: &Path, survey: &Survey<'_>) -> Result<Self> {
        let db = Db::on(connect(file, Access::Write)?, file)?;
        db.conn.pragma_update(None, "page_size", survey.image.geometry.page_size as u32)?;
        db.conn.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;
             PRAGMA cache_size = -32000; PRAGMA foreign_keys = OFF; PRAGMA ignore_check_constraints = ON; BEGIN",
        )?;
        for table in survey.catalog.tables.iter().filter(|table| is_carried(&table.name)) {
            db.conn.execute(&table.sql, [])?;
        }
        db.schema()?.require_hermes()?;
        Ok(Self { db })
    }

    /// Inserts a record. Columns past its end get their defaults. False if its row id or a key is taken.
    pub(super) fn insert(&self, table: &Table, rowid: Option<i64>, values: &[CellRef<'_>]) -> Result<bool> {
        let stored = table.fields.iter().zip(values).filter(|(field, _)| !field.is_rowid && !field.is_generated);
        let (mut names, mut values): (Vec<_>, Vec<_>) =
            stored.map(|(field, value)| (field.name.as_str(), *value)).unzip();
        if table.has_rowids {
            names.push("_rowid_");
            values.push(rowid.map_or(CellRef::Null, CellRef::Integer));
        }
        let marks = vec!["?"; names.len()].join(",");
        let sql = format!("INSERT OR IGNORE INTO {} ({}) VALUES ({marks})", quoted(&table.name), quoted_list(names));
        Ok(self.db.conn.prepare_cached(&sql)?.execute(params_from_iter(values))? > 0)
    }

    pub(super) fn archive(&self, id: i64) -> Result<()> {
        let archive = "UPDATE messages SET active = 0, compacted = 1 WHERE id = ?1 AND active IS NOT 0";
        Ok(self.db.conn.prepare_cached(archive)?.execute([id]).map(drop)?)
    }

    /// One visible row without display columns makes Hermes work them out again for the whole session.
    pub(super) fn forget_display(&self, session: &Cell) -> Result<()> {
        if self.db.schema()?.has_message_column("display_order") {
            self.db.conn.execute(
                &format!(
                    "UPDATE messages SET display_identity = NULL, display_order = NULL WHERE id =
                 (SELECT max(id) FROM messages WHERE session_id = ?1 AND {VISIBLE})"
                ),
                [session],
            )?;
        }
        Ok(())
    }

    /// Keeps the ids of lost and deleted messages from being given out again.
    pub(super) fn set_id_counter(&self, highest: Option<i64>) -> Result<()> {
        if let Some(highest) = highest.filter(|&id| id < 1 << 62)
            && self.db.schema()?.has_table("sqlite_sequence")
        {
            self.db.conn.execute("DELETE FROM sqlite_sequence WHERE name = 'messages'", [])?;
            self.db.conn.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?1)", [highest])?;
        }
        Ok(())
    }

    pub(super) fn create_indexes(&self, survey: &Survey<'_>, report: &mut RecoverReport) -> Result<()> {
        self.create_objects(survey, report, |object| object.sql.starts_with("CREATE INDEX"))?;
        let missing = derived::missing_table_indexes(&self.db.conn)?;
        missing.iter().try_for_each(|(_, definition)| Ok(self.db.conn.execute_batch(definition)?))
    }

    pub(super) fn create_unique_indexes(&self, survey: &Survey<'_>, report: &mut RecoverReport) -> Result<()> {
        // An older version of a session's row may have a title that has since gone to another.
        if self.db.schema()?.has_session_column("title") && survey.catalog.object("idx_sessions_title_unique").is_some()
        {
            self.db.conn.execute_batch(
                "UPDATE sessions SET title = NULL
                 WHERE title NOTNULL AND rowid NOT IN (SELECT min(rowid) FROM sessions GROUP BY title)",
            )?;
        }
        self.create_objects(survey, report, |object| object.sql.starts_with("CREATE UNIQUE INDEX"))
    }

    /// An object that SQLite refuses is left out, and named in the report.
    fn create_objects(
        &self,
        survey: &Survey<'_>,
        report: &mut RecoverReport,
        wanted: fn(&Object) -> bool,
    ) -> Result<()> {
        for object in survey.catalog.objects.iter().filter(|object| wanted(object) && is_carried(&object.name)) {
            let created = match object.is_virtual_table() {
                true => self.declare_virtual_table(object),
                false => self.db.conn.execute(&object.sql, []).map(drop).map_err(Error::from),
            };
            match created {
                Err(error) if error.kind() == ErrorKind::DiskFull || self.db.conn.is_autocommit() => return Err(error),
                Err(error) => report.notes.push(format!("the {} {} is left out: {error}", object.kind, object.name)),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Writes the definition as text, since the table's module may be missing here and its data is copied already.
    fn declare_virtual_table(&self, object: &Object) -> Result<()> {
        let conn = &self.db.conn;
        conn.execute_batch("PRAGMA writable_schema = ON")?;
        conn.execute("INSERT INTO sqlite_schema VALUES ('table', ?1, ?1, 0, ?2)", [&object.name, &object.sql])?;
        let entry = conn.last_insert_rowid();
        let reloaded = conn.execute_batch("PRAGMA writable_schema = RESET; DELETE FROM state_meta WHERE false");
        if reloaded.is_err() {
            conn.execute_batch(&format!(
                "PRAGMA writable_schema = ON; DELETE FROM sqlite_schema WHERE rowid = {entry}; PRAGMA writable_schema = RESET"
            ))?;
        }
        Ok(reloaded?)
    }

    /// Adds the search indexes, views and triggers, and closes the file.
    pub(super) fn finish(
        self,
        survey: &Survey<'_>,
        builds_search_indexes: bool,
        progress: &dyn Progress,
        report: &mut RecoverReport,
    ) -> Result<()> {
        let conn = &self.db.conn;
        report.rows = conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?;
        self.stamp(survey)?;
        if builds_search_indexes {
            self.build_search_indexes(survey, progress)?;
        }
        self.create_objects(survey, report, |it| it.is_virtual_table() || matches!(&*it.kind, "view" | "trigger"))?;
        conn.execute_batch("COMMIT")?;
        if survey.image.header().is_some_and(|header| header.starts_with(MAGIC) && header[18] == 2) {
            conn.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        remove_wal_on_close(conn, true)
    }

    /// Restores what identifies the store and its schema.
    fn stamp(&self, survey: &Survey<'_>) -> Result<()> {
        let (conn, schema) = (&self.db.conn, self.db.schema()?);
        let in_header = |at| survey.image.header().and_then(|header| number_at::<4>(&header, at));
        // Hermes derives the `application_id` from the start of this token.
        let token = meta(conn, "db_file_generation")?.and_then(|it| u32::from_str_radix(it.get(..8)?, 16).ok());
        let application_id = in_header(68).or(token.map(|token| (token & 0x7fff_ffff).max(1)));
        conn.pragma_update(None, "application_id", application_id.unwrap_or(0).cast_signed())?;
        conn.pragma_update(None, "user_version", in_header(60).unwrap_or(0).cast_signed())?;
        if schema.has_table("schema_version") {
            let version = if schema.has_message_column("message_uid") { 31 } else { 22 };
            let fill = "INSERT INTO schema_version (version) SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM schema_version)";
            conn.execute(fill, [version])?;
        }
        for key in [HIGH_WATER_KEY, PROGRESS_KEY, CUT_FROM_KEY, "fts_stale", "fts_rebuild_deferral"] {
            delete_meta(conn, key)?;
        }
        if survey.catalog.object(CJK_INDEX).is_some() {
            set_meta(conn, "fts_cjk_stale", "1")?;
        }
        Ok(())
    }

    /// Without a schema, these sizes cannot be told from those of the word index. But only a trigram index that stops
    /// at NUL has a size of 0 for such a row, so the smaller of the two is kept.
    fn copy_trigram_sizes(&self, survey: &Survey<'_>) -> Result<()> {
        let conn = &self.db.conn;
        conn.execute_batch(&format!("CREATE TABLE {TRIGRAM_SIZES} (id INTEGER PRIMARY KEY, sz BLOB)"))?;
        let mut keep_size = conn.prepare(&format!(
            "INSERT INTO {TRIGRAM_SIZES} SELECT id, ?2 FROM messages WHERE id = ?1 AND role != 'tool'
             ON CONFLICT DO UPDATE SET sz = min(sz, ?2)"
        ))?;
        let pages = if survey.tree(TRIGRAM_SIZES).is_some() { survey.pages_of(TRIGRAM_SIZES) } else { &survey.loose };
        survey.each_row(pages, &mut Uses::of(&survey.image), |row| match row.values {
            Some([CellRef::Null, size @ CellRef::Blob(bytes)]) if bytes.len() < 16 => {
                Ok(keep_size.execute((row.rowid, size)).map(drop)?)
            }
            _ => Ok(()),
        })
    }

    /// Hermes 0.19 keeps its own layout, which is the only one that it fully supports. Any other store gets layout 3.
    fn build_search_indexes(&self, survey: &Survey<'_>, progress: &dyn Progress) -> Result<()> {
        let conn = &self.db.conn;
        self.copy_trigram_sizes(survey)?;
        let last_writer =
            survey.image.header().and_then(|header| trigram::way_of_version(number_at::<4>(&header, 96)?));
        let shown = trigram::commonest_way(conn, &*self.db.schema()?)?;
        let way = shown.or(last_writer).map_or_else(|| self.db.settle_new_trigram(), Ok)?;
        self.db.use_trigram(way);
        trigram::remember_way(conn, way)?;
        let design = match self.db.schema()?.has_message_column("message_uid") {
            true => Design::Current,
            false => Design::Inline,
        };
        for index in [WORD_INDEX, TRIGRAM_INDEX] {
            progress.stage(&format!("Building the search index {index}"), None);
            derived::rebuild_search_index(&Tx::on_private_copy(&self.db), design, index)?;
            step(progress, 0)?;
        }
        if design == Design::Current {
            set_meta(conn, "fts_storage_version", "3")?;
            delete_meta(conn, "fts_optimize_available")?;
        }
        Ok(())
    }
}
