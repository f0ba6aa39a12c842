//! Freezing sessions, each with the originals that its stubs need.

use std::path::Path;

use crate::engine::sqlite::Sqlite;
use crate::engine::sqlite::maintain::freeze as cold_storage;
use crate::engine::sqlite::maintain::freeze::{FreezeOptions, FreezePlan, FreezeReport};
use crate::error::Result;
use crate::ops::client::Client;
use crate::ops::originals::adopt_in_groups;
use crate::progress::Progress;

/// Moves the planned sessions to the cold file. A session that was resumed, pinned or changed since planning is
/// skipped.
///
/// If no other process has the store open, it is rewritten without them and shrinks; this process must then have no
/// connection to it either. Otherwise they are removed in short transactions.
pub fn freeze(
    path: impl AsRef<Path>,
    plan: &FreezePlan,
    options: &FreezeOptions,
    progress: &dyn Progress,
) -> Result<FreezeReport> {
    let path = path.as_ref();
    // Copy originals from ancestors first, since Hermes may delete an ancestor while the session is frozen.
    let adopt_originals = || adopt_in_groups(&mut Client::new(Sqlite::open(path)?), &plan.groups());
    cold_storage::freeze(path, plan, options, progress, adopt_originals)
}
