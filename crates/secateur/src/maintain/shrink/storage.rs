//! Bringing the search indexes of an older Hermes to the current layout, which keeps no copy of the text.

use std::path::Path;

use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::optimize::{self, HELD_HINT, OptimizeOptions, OptimizeReport};
use super::pace::Pace;
use super::rebuild::{Layout, Rebuild, strict_check};
use super::space;
use crate::error::Result;
use crate::progress::Progress;
use crate::store::cell::Cell;
use crate::store::indexes::{self, TRIGRAM_INDEX, WORD_INDEX};
use crate::store::schema::{columns_of, quoted};
use crate::store::{ReadOnlyStore, Store, Tx, folder_of, meta, set_meta};

/// Hermes's marks for a backfill: the ids above the second and up to the first are not indexed yet.
const HIGH_WATER: &str = "fts_rebuild_high_water";
const PROGRESS: &str = "fts_rebuild_progress";
const ROWS_PER_STEP: u32 = 200;
/// The new indexes come to about this share of the other tables.
const INDEX_SHARE: f64 = 0.5;

/// Whether [`optimize_storage`] has anything to do.
pub fn needs_storage_upgrade(store: &ReadOnlyStore) -> Result<bool> {
    Ok(Layout::of(store)? != Layout::Current)
}

/// Replaces old, incomplete or half-migrated search indexes with ones in the current layout. No message changes.
///
/// It can be interrupted at any point and run again.
pub fn optimize_storage(
    path: impl AsRef<Path>,
    options: &OptimizeOptions,
    progress: &dyn Progress,
) -> Result<OptimizeReport> {
    let path = path.as_ref();
    let bytes_before = space::measure_store(path)?;
    let upgraded = needs_storage_upgrade(&ReadOnlyStore::open(path)?)?;
    if upgraded && options.works_in_place(path)? {
        let mut store = Store::open(path)?;
        upgrade_in_place(&mut store, options, progress)?;
        optimize::in_place(&mut store, options, progress)?;
    } else if upgraded {
        let rebuild = Rebuild::lock(path, options.work_dir.as_deref(), HELD_HINT, progress)?;
        let compact_bytes = (bytes_outside_indexes(rebuild.store())? as f64 * (1.0 + INDEX_SHARE)) as u64;
        rebuild.copy_with_new_indexes(compact_bytes, |draft| mark_current(&draft.conn))?.write_back(|| Ok(()))?;
    }
    Ok(OptimizeReport { bytes_before, bytes_after: space::bytes_on_disk(path)?, upgraded })
}

fn bytes_outside_indexes(store: &ReadOnlyStore) -> Result<u64> {
    let schema = store.schema()?;
    schema.tables.keys().filter(|table| !Layout::owns(table)).map(|table| space::bytes_of_table(store, table)).sum()
}

/// Works in short transactions with Hermes's own marks, so that either program can finish what the other began.
fn upgrade_in_place(store: &mut Store, options: &OptimizeOptions, progress: &dyn Progress) -> Result<()> {
    let index_bytes = (bytes_outside_indexes(store)? as f64 * INDEX_SHARE) as u64;
    let vacuum_bytes = if options.keep_free_pages { 0 } else { space::needed_to_rewrite(3 * index_bytes) };
    space::require_room(folder_of(store.path()), index_bytes + vacuum_bytes)?;
    let at_nul = store.settle_trigram()?;
    progress.stage("Replacing the search indexes", None);
    store.write(|tx| {
        crate::store::trigram::remember_way(&tx.conn, at_nul)?;
        if Layout::of(tx)? == Layout::Other { start_backfill(tx) } else { Ok(()) }
    })?;

    let (done, goal) = backfill_marks(&store.conn)?;
    progress.stage("Filling the search indexes", Some(goal.abs_diff(done)));
    let mut pace = Pace::new(progress);
    while let Some(ids) = pace.write(store, backfill_some)? {
        progress.advance(ids);
    }

    progress.stage("Checking the search indexes", None);
    for index in [WORD_INDEX, TRIGRAM_INDEX] {
        pace.write(store, |tx| match strict_check(&tx.conn, index)? {
            true => Ok(()),
            false => Ok(tx.conn.execute_batch(&format!("INSERT INTO {index} ({index}) VALUES ('rebuild')"))?),
        })?;
    }
    pace.write(store, |tx| {
        drop_parts(tx, |name| name.starts_with("fts_v22_trash_"))?;
        mark_current(&tx.conn)
    })
}

fn start_backfill(tx: &Tx<'_>) -> Result<()> {
    drop_parts(tx, Layout::owns)?;
    tx.conn.execute_batch(&format!("{}{}", indexes::CREATE_INDEXES, indexes::create_triggers()))?;
    let highest_id: i64 = tx.conn.query_row("SELECT ifnull(max(id), 0) FROM messages", [], |row| row.get(0))?;
    tx.conn.execute("DELETE FROM state_meta WHERE key IN ('fts_stale', 'fts_storage_version')", [])?;
    set_meta(&tx.conn, HIGH_WATER, &highest_id.to_string())?;
    set_meta(&tx.conn, PROGRESS, "0")
}

fn drop_parts(tx: &Tx<'_>, is_part: impl Fn(&str) -> bool) -> Result<()> {
    // A virtual table takes its own tables along, so those without pages go first.
    let mut listing =
        tx.conn.prepare("SELECT type, name FROM sqlite_schema WHERE type != 'index' ORDER BY rootpage")?;
    let objects: Vec<(String, String)> = listing.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (kind, name) in objects.iter().filter(|(_, name)| is_part(name)) {
        tx.conn.execute_batch(&format!("DROP {kind} IF EXISTS {}", quoted(name)))?;
    }
    Ok(())
}

fn backfill_marks(conn: &Connection) -> Result<(i64, i64)> {
    let mark = |key| Ok::<_, crate::Error>(meta(conn, key)?.and_then(|mark| mark.parse().ok()).unwrap_or(0));
    Ok((mark(PROGRESS)?, mark(HIGH_WATER)?))
}

/// Indexes the next rows and returns the span of ids covered, or `None` if there are none left.
fn backfill_some(tx: &Tx<'_>) -> Result<Option<u64>> {
    let (done, goal) = backfill_marks(&tx.conn)?;
    if done >= goal {
        return Ok(None);
    }
    let reach = "SELECT min(?2, ifnull((SELECT id FROM messages WHERE id > ?1 ORDER BY id LIMIT 1 OFFSET ?3), ?2))";
    let end: i64 = tx.conn.query_row(reach, (done, goal, ROWS_PER_STEP), |row| row.get(0))?;
    for index in [WORD_INDEX, TRIGRAM_INDEX] {
        let columns = columns_of(&tx.conn, index)?.join(", ");
        let fill = format!(
            "INSERT INTO {index} (rowid, {columns}) SELECT id, {columns} FROM {index}_src WHERE id > ?1 AND id <= ?2 ORDER BY id"
        );
        tx.conn.execute(&fill, [done, end])?;
    }
    set_meta(&tx.conn, PROGRESS, &end.to_string())?;
    Ok(Some(end.abs_diff(done)))
}

/// Tells Hermes that the indexes need nothing more.
fn mark_current(conn: &Connection) -> Result<()> {
    conn.execute(
        "DELETE FROM state_meta WHERE key GLOB 'fts_teardown_*' OR key IN
             (?1, ?2, 'fts_optimize_available', 'fts_stale', 'fts_rebuild_deferral', 'fts_tool_full_content_high_water')",
        [HIGH_WATER, PROGRESS],
    )?;
    set_meta(conn, "fts_storage_version", "3")?;
    // Below schema 30, Hermes would build the trigram index once more. Its one other step from 22 on shares the prompts.
    if conn.execute("UPDATE schema_version SET version = 30 WHERE version BETWEEN 22 AND 29", [])? > 0 {
        share_repeated_prompts(conn)?;
    }
    Ok(())
}

/// Stores once each system prompt that several ended sessions have. The others stay where Hermes 0.19 can see them.
fn share_repeated_prompts(conn: &Connection) -> Result<()> {
    let mut ended = conn.prepare(
        "SELECT rowid, system_prompt FROM sessions WHERE ended_at NOTNULL AND typeof(system_prompt) = 'text'",
    )?;
    let mut sessions_by_prompt = std::collections::HashMap::<String, Vec<i64>>::new();
    for session in ended.query_map([], |row| Ok((row.get(0)?, row.get::<_, Cell>(1)?)))? {
        let (rowid, prompt) = session?;
        let hash =
            Sha256::digest(prompt.bytes().unwrap_or_default()).iter().map(|byte| format!("{byte:02x}")).collect();
        sessions_by_prompt.entry(hash).or_default().push(rowid);
    }
    sessions_by_prompt.retain(|_, sessions| sessions.len() > 1);
    if !sessions_by_prompt.is_empty() && !conn.column_exists(None, "sessions", "system_prompt_hash")? {
        conn.execute_batch(
            "CREATE TABLE IF NOT EXISTS system_prompts (hash TEXT PRIMARY KEY, prompt TEXT NOT NULL);
             ALTER TABLE sessions ADD COLUMN system_prompt_hash TEXT",
        )?;
    }
    for (hash, sessions) in &sessions_by_prompt {
        for rowid in sessions {
            conn.execute(
                "INSERT OR IGNORE INTO system_prompts SELECT ?1, system_prompt FROM sessions WHERE rowid = ?2",
                (hash, rowid),
            )?;
            conn.execute(
                "UPDATE sessions SET system_prompt_hash = ?1, system_prompt = NULL WHERE rowid = ?2",
                (hash, rowid),
            )?;
        }
    }
    Ok(())
}
