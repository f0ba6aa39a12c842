//! Creating and upgrading the store's tables.

use super::link::{Purpose, Settings, Statement, Transaction, column};
use crate::error::{Error, ErrorKind, Result};

/// The schema's version is the number of these that have been run.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/001_tables.sql")];
/// Any number would do, as long as every release uses the same.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"secateur");

/// Requires tables that this release can use. For a writer, it creates or upgrades them.
pub(super) fn prepare(tx: &Transaction<'_>, settings: &Settings) -> Result<()> {
    let done = version(tx, settings)?;
    if done == Some(MIGRATIONS.len()) {
        return Ok(());
    }
    if settings.purpose == Purpose::Reading {
        let message = format!("{}: there is no store of this release in the schema", settings.shown.display());
        return Err(Error::new(ErrorKind::NotFound, message).with_hint("import into it, or connect for writing, first"));
    }
    // Other processes may be starting at the same moment.
    tx.query(Statement::new("SELECT 1 FROM pg_advisory_xact_lock($1)").with(MIGRATION_LOCK))?;
    let done = version(tx, settings)?;
    if done.is_none() {
        // `IF NOT EXISTS` would need a permission that the user of a prepared schema may lack.
        tx.queue(Statement::script(format!("CREATE SCHEMA \"{}\"", settings.schema.replace('"', "\"\""))))?;
    }
    if done.unwrap_or(0) == 0 {
        tx.queue(Statement::script("CREATE TABLE secateur.secateur_migrations (version integer PRIMARY KEY)"))?;
    }
    for (version, script) in (1..).zip(MIGRATIONS).skip(done.unwrap_or(0)) {
        tx.queue(Statement::script(script))?;
        tx.queue(Statement::new("INSERT INTO secateur.secateur_migrations VALUES ($1)").with::<i32>(version))?;
    }
    Ok(())
}

/// `None` if the schema does not exist, and 0 if it has no store.
fn version(tx: &Transaction<'_>, settings: &Settings) -> Result<Option<usize>> {
    let look = "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = space.oid AND relname = 'secateur_migrations')
                FROM pg_namespace AS space WHERE nspname = $1";
    let Some(schema) = tx.query(Statement::new(look).with(settings.schema.clone()))?.pop() else { return Ok(None) };
    if !column::<bool>(&schema, 0)? {
        return Ok(Some(0));
    }
    let done = tx.query(Statement::new("SELECT version FROM secateur.secateur_migrations ORDER BY 1"))?;
    let version = done.last().map_or(Ok(0), |row| column::<i32>(row, 0))?.unsigned_abs() as usize;
    if version > MIGRATIONS.len() {
        let message = format!("its tables have version {version}, and this Secateur knows {}", MIGRATIONS.len());
        return Err(Error::new(ErrorKind::Unsupported, message)
            .at(settings.shown.display())
            .with_hint("upgrade Secateur"));
    }
    Ok(Some(version))
}
