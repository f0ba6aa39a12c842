//! The draft's search indexes. Each is built in a file of its own, so that both can be built at once.

use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::verify::copy_differs;
use super::workshop::{Workshop, attach_source};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Progress;
use crate::store::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::store::schema::{columns_of, quoted, quoted_list};
use crate::store::trigram::AtNul;
use crate::store::{ReadOnlyStore, meta};

/// The tables in which FTS5 keeps an index, by suffix.
const BUILT_TABLES: [&str; 3] = ["data", "idx", "docsize"];
/// Terms gathered in memory before a segment is written. Fewer segments mean less merging.
const BUFFER_BYTES: u32 = 24 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// The rows are the same, so the index is only merged into one segment.
    Merge,
    /// Rows have gone, so the index is filled again, in its own layout.
    Refill,
    /// The index is made anew in the current layout.
    Replace,
}

/// How a store's search indexes stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::maintain::shrink) enum Layout {
    /// Layout 3, complete.
    Current,
    /// Layout 3, with rows still to be indexed or old tables still to be dropped.
    HalfMigrated,
    /// An earlier layout, or indexes that lack a part.
    Other,
}

impl Layout {
    pub(in crate::maintain::shrink) fn of(store: &ReadOnlyStore) -> Result<Self> {
        let schema = store.schema()?;
        let reads_its_view = |index: &str| {
            schema.index_is_attached(index)
                && schema.tables.get(index).is_some_and(|sql| sql.contains(&format!("{index}_src")))
        };
        let has_calls = schema.tables.get(TRIGRAM_INDEX).is_some_and(|sql| sql.contains("tool_calls"));
        if !reads_its_view(WORD_INDEX) || !reads_its_view(TRIGRAM_INDEX) || has_calls || has_key(store, "fts_stale")? {
            return Ok(Self::Other);
        }
        let is_empty = "SELECT EXISTS (SELECT 1 FROM messages) AND NOT EXISTS (SELECT 1 FROM messages_fts_docsize)";
        Ok(match has_key(store, "fts_rebuild_high_water")? {
            false if store.conn.query_row(is_empty, [], |row| row.get(0))? => Self::Other,
            false if !schema.tables.keys().any(|table| table.starts_with("fts_v22_trash_")) => Self::Current,
            _ => Self::HalfMigrated,
        })
    }

    /// Whether this object belongs to either index in any layout, or is left over from a migration of them.
    pub(in crate::maintain::shrink) fn owns(object: &str) -> bool {
        is_part(object)
    }
}

fn has_key(store: &ReadOnlyStore, key: &str) -> Result<bool> {
    Ok(store.schema()?.has_table("state_meta") && meta(&store.conn, key)?.is_some())
}

pub(super) fn is_part(object: &str) -> bool {
    let suffixes = ["", "_data", "_idx", "_docsize", "_config", "_content", "_src", "_insert", "_delete", "_update"];
    let is_part_of = |index| object.strip_prefix(index).is_some_and(|suffix| suffixes.contains(&suffix));
    is_part_of(WORD_INDEX) || is_part_of(TRIGRAM_INDEX) || object.starts_with("fts_v22_trash_")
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
    pub(super) fn all(store: &ReadOnlyStore, treatment: Treatment) -> Result<Vec<Self>> {
        let schema = store.schema()?;
        // In these states the triggers do not feed what the index's content table gives.
        let is_partial =
            has_key(store, "fts_rebuild_high_water")? || has_key(store, "fts_tool_full_content_high_water")?;
        if treatment == Treatment::Refill && is_partial {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the search indexes are half way through a migration; nothing was changed",
            )
            .with_hint("run `secateur sessions optimize-storage` first"));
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

    fn file(&self, workshop: &Workshop) -> PathBuf {
        workshop.folder().join(self.name)
    }

    /// Builds the index in its own file, as one segment, from a draft that is otherwise complete.
    pub(super) fn build(&self, workshop: &Workshop, at_nul: AtNul) -> Result<()> {
        let (name, draft) = (self.name, workshop.read_draft()?);
        let definition = draft.schema()?.tables.get(name).cloned().unwrap_or_default();
        let columns = columns_of(&draft.conn, name)?;
        let side = workshop.write(&self.file(workshop))?;
        side.use_trigram(at_nul);
        let conn = &side.conn;
        conn.pragma_update(
            None,
            "encoding",
            draft.conn.pragma_query_value(None, "encoding", |row| row.get::<_, String>(0))?,
        )?;
        let (source, values) = match content_table(&definition) {
            Some(table) => {
                conn.execute_batch(&definition)?;
                (table.to_owned(), quoted_list(&columns))
            }
            None => {
                conn.execute_batch(&format!("{}, content='')", definition.trim_end().trim_end_matches(')')))?;
                (format!("{name}_content"), quoted_list((0..columns.len()).map(|at| format!("c{at}"))))
            }
        };
        if self.is_refilled {
            attach_source(conn, &workshop.draft_path())?;
            count_steps(conn, workshop)?;
            // FTS5 starts a new segment whenever the ids stop rising, so `messages` leads the join.
            conn.execute_batch(&format!(
                "INSERT INTO {name} ({name}, rank) VALUES ('automerge', 0), ('hashsize', {BUFFER_BYTES});
                 INSERT INTO {name} (rowid, {}) SELECT message.row, {values}
                 FROM (SELECT id AS row FROM source.messages NOT INDEXED WHERE counted(id)) AS message
                 CROSS JOIN source.{} AS text ON text.id = message.row",
                quoted_list(&columns),
                quoted(&source),
            ))?;
        } else {
            attach_source(conn, workshop.store_path())?;
            self.copy_built_tables(conn)?;
        }
        drop(side);
        let side = workshop.write(&self.file(workshop))?;
        Ok(side.conn.execute_batch(&format!("INSERT INTO {name} ({name}) VALUES ('optimize')"))?)
    }

    /// Moves the built index into the draft.
    pub(super) fn install(&self, workshop: &Workshop) -> Result<()> {
        let draft = workshop.write(&workshop.draft_path())?;
        attach_source(&draft.conn, &self.file(workshop))?;
        self.copy_built_tables(&draft.conn)?;
        Ok(std::fs::remove_file(self.file(workshop))?)
    }

    fn copy_built_tables(&self, conn: &Connection) -> Result<()> {
        for table in BUILT_TABLES.map(|part| format!("{}_{part}", self.name)) {
            conn.execute_batch(&format!(
                "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM source.{table}"
            ))?;
        }
        Ok(())
    }

    pub(super) fn check(&self, workshop: &Workshop, at_nul: AtNul) -> Result<()> {
        let draft = workshop.probe_draft()?;
        draft.use_trigram(at_nul);
        draft.conn.execute_batch("PRAGMA journal_mode = MEMORY; BEGIN")?;
        match strict_check(&draft.conn, self.name)? {
            true => Ok(()),
            false => Err(copy_differs(&format!("the index {} does not match its text", self.name))),
        }
    }
}

/// Whether an index holds exactly the terms of its text. This takes the write lock, but changes nothing.
pub(in crate::maintain::shrink) fn strict_check(conn: &Connection, index: &str) -> Result<bool> {
    match conn
        .execute_batch(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"))
        .map_err(Error::from)
    {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The table or view that an index reads its text from, unless it keeps a copy.
fn content_table(definition: &str) -> Option<&str> {
    let options = definition.split_once('(')?.1.split([',', ')']).filter_map(|option| option.split_once('='));
    let (_, table) = options.into_iter().find(|(key, _)| key.trim().eq_ignore_ascii_case("content"))?;
    Some(table.trim().trim_matches(['\'', '"']))
}

fn count_steps(conn: &Connection, workshop: &Workshop) -> Result<()> {
    let crew = workshop.crew().clone();
    let counted = move |_: &mut rusqlite::functions::Context<'_>| {
        crew.advance(1);
        Ok(true)
    };
    Ok(conn.create_scalar_function("counted", 1, FunctionFlags::SQLITE_UTF8, counted)?)
}
