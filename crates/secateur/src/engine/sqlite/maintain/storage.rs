//! Bringing the search indexes of an older Hermes to the current layout, which keeps no copy of the text.

use std::path::Path;

use rusqlite::Connection;

use super::optimize::{self, OptimizeOptions, OptimizeReport, offer_force};
use crate::disk::folder_of;
use crate::engine::sqlite::cold::pairing::open_paired;
use crate::engine::sqlite::db::{Db, DbWriter, Tx};
use crate::engine::sqlite::index_state::{
    CUT_FROM_KEY, HIGH_WATER_KEY, MigrationState, PROGRESS_KEY, TRASH_PREFIX, backfill_marks, is_part, strict_check,
};
use crate::engine::sqlite::indexes::{self, TRIGRAM_INDEX, WORD_INDEX};
use crate::engine::sqlite::meta::set_meta;
use crate::engine::sqlite::schema::{columns_of, quoted};
use crate::engine::sqlite::work::rebuild::Rebuild;
use crate::engine::sqlite::work::space;
use crate::engine::sqlite::work::throttle::Throttle;
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::session::sha256_hex;
use crate::progress::Progress;

const ROWS_PER_STEP: u32 = 200;
/// The approximate size of the new search indexes, as a fraction of the size of all other tables.
const INDEX_SHARE: f64 = 0.5;

/// Whether [`optimize_storage`] has anything to do.
pub(crate) fn needs_storage_upgrade(store: &Db) -> Result<bool> {
    Ok(MigrationState::of(store)? != MigrationState::Current)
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
    let upgraded = needs_storage_upgrade(&Db::open(path)?)?;
    if upgraded && options.works_in_place(path)? {
        let mut store = open_paired(path)?;
        upgrade_in_place(&mut store, options, progress)?;
        optimize::in_place(&mut store, options, progress)?;
    } else if upgraded {
        let rebuild = Rebuild::lock(path, options.work_dir.as_deref(), progress).map_err(offer_force)?;
        let compact_bytes = (bytes_outside_indexes(rebuild.store())? as f64 * (1.0 + INDEX_SHARE)) as u64;
        rebuild
            .copy_with_new_indexes(compact_bytes, |draft| mark_current(&draft.conn))?
            .write_back(|| Ok(()))
            .map_err(offer_force)?;
    } else {
        Rebuild::clear_leftovers(path, options.work_dir.as_deref())?;
    }
    OptimizeReport::measure(path, bytes_before, upgraded)
}

fn bytes_outside_indexes(store: &Db) -> Result<u64> {
    let schema = store.schema()?;
    schema.tables.keys().filter(|table| !is_part(table)).map(|table| space::bytes_of_table(store, table)).sum()
}

/// Upgrades in short transactions. Progress is kept in the same `state_meta` keys that Hermes uses, so either program
/// can finish what the other began.
fn upgrade_in_place(store: &mut DbWriter, options: &OptimizeOptions, progress: &dyn Progress) -> Result<()> {
    let index_bytes = (bytes_outside_indexes(store)? as f64 * INDEX_SHARE) as u64;
    let vacuum_bytes = if options.keep_free_pages { 0 } else { space::needed_to_rewrite(3 * index_bytes) };
    space::require_room(folder_of(store.path()), index_bytes + vacuum_bytes)?;
    let at_nul = match MigrationState::of(store)? {
        MigrationState::Other => store.settle_new_trigram()?,
        _ => store.settle_trigram()?,
    };
    progress.stage("Replacing the search indexes", None);
    store.write(|tx| {
        crate::engine::sqlite::trigram::remember_way(&tx.conn, at_nul)?;
        if MigrationState::of(tx)? == MigrationState::Other { start_backfill(tx) } else { Ok(()) }
    })?;

    let (goal, done) = backfill_marks(store)?.unwrap_or_default();
    progress.stage("Filling the search indexes", Some(goal.abs_diff(done)));
    let mut throttle = Throttle::new(progress);
    while let Some(ids) = throttle.write(store, backfill_some)? {
        progress.advance(ids);
    }

    progress.stage("Checking the search indexes", None);
    for index in [WORD_INDEX, TRIGRAM_INDEX] {
        throttle.write(store, |tx| match strict_check(&tx.conn, index)? {
            true => Ok(()),
            false => Ok(tx.conn.execute_batch(&format!("INSERT INTO {index} ({index}) VALUES ('rebuild')"))?),
        })?;
    }
    throttle.write(store, |tx| {
        drop_parts(tx, |name| name.starts_with(TRASH_PREFIX))?;
        mark_current(&tx.conn)
    })
}

fn start_backfill(tx: &Tx<'_>) -> Result<()> {
    drop_parts(tx, is_part)?;
    tx.conn.execute_batch(&indexes::create_all())?;
    let highest_id: i64 = tx.conn.query_row("SELECT ifnull(max(id), 0) FROM messages", [], |row| row.get(0))?;
    tx.conn.execute("DELETE FROM state_meta WHERE key IN ('fts_stale', 'fts_storage_version')", [])?;
    set_meta(&tx.conn, HIGH_WATER_KEY, &highest_id.to_string())?;
    set_meta(&tx.conn, PROGRESS_KEY, "0")
}

fn drop_parts(tx: &Tx<'_>, is_doomed: impl Fn(&str) -> bool) -> Result<()> {
    // Dropping a virtual table also drops its shadow tables, so objects with no root page are dropped first.
    let mut listing =
        tx.conn.prepare("SELECT type, name FROM sqlite_schema WHERE type != 'index' ORDER BY rootpage")?;
    let objects: Vec<(String, String)> = listing.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (kind, name) in objects.iter().filter(|(_, name)| is_doomed(name)) {
        tx.conn.execute_batch(&format!("DROP {kind} IF EXISTS {}", quoted(name)))?;
    }
    Ok(())
}

/// Indexes the next batch of rows. Returns how far that advanced in ids, or `None` if no rows are left.
fn backfill_some(tx: &Tx<'_>) -> Result<Option<u64>> {
    let (goal, done) = backfill_marks(tx)?.unwrap_or_default();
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
    set_meta(&tx.conn, PROGRESS_KEY, &end.to_string())?;
    Ok(Some(end.abs_diff(done)))
}

/// Records in the store that the indexes are in the current layout, so that Hermes does not migrate them again.
fn mark_current(conn: &Connection) -> Result<()> {
    conn.execute(
        "DELETE FROM state_meta WHERE key GLOB 'fts_teardown_*' OR key IN
             (?1, ?2, ?3, 'fts_optimize_available', 'fts_stale', 'fts_rebuild_deferral')",
        [HIGH_WATER_KEY, PROGRESS_KEY, CUT_FROM_KEY],
    )?;
    set_meta(conn, "fts_storage_version", "3")?;
    // Below schema 30, Hermes would rebuild the trigram index. Its only other migration from 22 to 30 deduplicates
    // system prompts, so do that here too.
    if conn.execute("UPDATE schema_version SET version = 30 WHERE version BETWEEN 22 AND 29", [])? > 0 {
        share_repeated_prompts(conn)?;
    }
    Ok(())
}

/// Moves each system prompt that several ended sessions share into `system_prompts`. Other prompts stay in `sessions`,
/// where Hermes 0.19 can read them.
fn share_repeated_prompts(conn: &Connection) -> Result<()> {
    let mut ended = conn.prepare(
        "SELECT rowid, system_prompt FROM sessions WHERE ended_at NOTNULL AND typeof(system_prompt) = 'text'",
    )?;
    let mut sessions_by_prompt = std::collections::HashMap::<String, Vec<i64>>::new();
    for session in ended.query_map([], |row| Ok((row.get(0)?, row.get::<_, Cell>(1)?)))? {
        let (rowid, prompt) = session?;
        let hash = sha256_hex(prompt.bytes().unwrap_or_default());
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
