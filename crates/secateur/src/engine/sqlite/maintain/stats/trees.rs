//! The size and purpose of each b-tree (table or index) in the store, from SQLite's `dbstat`.

use super::ledger::LEDGER;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::index_state::TRASH_PREFIX;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::error::Result;

/// A table or an ordinary index.
pub(super) struct Tree {
    pub(super) name: String,
    /// Its own name, or that of the table that it indexes.
    pub(super) table: String,
    /// False for an index or a `WITHOUT ROWID` table.
    pub(super) has_rowids: bool,
    pub(super) bytes: u64,
    pub(super) unused: u64,
}

/// The b-trees and the size of the whole database, from one snapshot.
pub(super) fn read(store: &Db) -> Result<(Vec<Tree>, u64)> {
    store.read(|| {
        let mut trees = store.conn.prepare(
            "SELECT tree.name, ifnull(object.tbl_name, tree.name),
                    tree.name IN (SELECT name FROM pragma_table_list WHERE NOT wr), tree.pgsize, tree.unused
             FROM dbstat('main', 1) AS tree
             LEFT JOIN sqlite_schema AS object ON object.name = tree.name AND object.rootpage > 0",
        )?;
        let tree = |row: &rusqlite::Row<'_>| {
            let (name, table, has_rowids, bytes, unused) = row.try_into()?;
            Ok(Tree { name, table, has_rowids, bytes, unused })
        };
        Ok((trees.query_map([], tree)?.collect::<Result<_, _>>()?, store.size_bytes()?))
    })
}

impl Tree {
    /// If this belongs to a shadow table of a search index, the index's name and the table's suffix, such as `data`.
    pub(super) fn in_search_index(&self) -> Option<(&'static str, &str)> {
        let (index, part) = self.table.rsplit_once('_')?;
        Some(([WORD_INDEX, TRIGRAM_INDEX].into_iter().find(|name| *name == index)?, part))
    }

    pub(super) fn is_leftover(&self) -> bool {
        self.table.starts_with(TRASH_PREFIX)
    }

    pub(super) fn purpose(&self) -> &'static str {
        match (self.in_search_index(), self.table.as_str()) {
            (Some((_, "content")), _) => "text copied into the old indexes",
            (Some((WORD_INDEX, _)), _) => "word index",
            (Some(_), _) => "trigram index",
            _ if self.is_leftover() => "leftovers of a migration",
            (_, table) if table.starts_with("messages_fts_cjk") => "CJK index",
            (_, "messages") => "row indexes",
            (_, "system_prompts") => "prompts",
            (_, "session_admissions" | "worker_executions" | "worker_receipts") => LEDGER,
            (_, "sessions") => "sessions",
            _ => "other tables",
        }
    }
}
