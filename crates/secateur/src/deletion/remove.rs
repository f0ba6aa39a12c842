//! Applying the plan of a deletion.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;

use super::erase::Trace;
use super::{DeletePlan, files};
use crate::catalog::{Family, Members, Request, SessionEntry};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::{Progress, step};
use crate::store::cell::Cell;
use crate::store::delete::without_display_trigger;
use crate::store::{Store, Tx};
use crate::transfer::cold::{ColdFile, ColdWriter};
use crate::transfer::directory::{Directory, Place};
use crate::transfer::ledger::{self, Ledger, Marker};
use crate::transfer::removal::{Fate, Removal, forget_frozen};

/// What a deletion did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeleteReport {
    /// The sessions that are gone.
    pub sessions: Vec<SessionEntry>,
    /// The rows that they had, archived and withdrawn ones included.
    pub rows: u64,
    /// Their transcripts and dumps that were removed from the `sessions` folder beside the store.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub files: Vec<PathBuf>,
    /// Where their text may still be found.
    pub traces: Vec<Trace>,
}

/// What is left to do in the cold file once the store's transaction has committed.
#[derive(Default)]
struct Removed {
    rows: u64,
    stored_ids: Vec<String>,
    frozen_ids: Vec<String>,
    /// Frozen sessions whose parent is deleted.
    orphaned_ids: Vec<String>,
}

impl Store {
    /// Deletes the planned sessions and overwrites their rows. Their children stay, without a parent, and with twins of
    /// the originals that their stubs need.
    ///
    /// The plan is worked out again first. If a session in it no longer qualifies, having been resumed or pinned, say,
    /// this fails with [`ErrorKind::Stale`] and deletes nothing. A session that was not in the plan is never deleted.
    pub fn delete_sessions(&mut self, plan: &DeletePlan, progress: &dyn Progress) -> Result<DeleteReport> {
        let sessions = plan.all();
        if sessions.is_empty() {
            return Ok(DeleteReport::default());
        }
        let mut cold = ColdWriter::open(self.path())?;
        if let Some(cold) = &mut cold {
            self.hand_on_to_frozen_survivors(cold, plan)?;
        }
        progress.stage("Deleting sessions", Some(plan.sessions.len() as u64));
        let removed = self.write(|tx| tx.delete_planned(cold.as_deref(), plan, progress))?;
        if let Some(cold) = &mut cold {
            removed.orphaned_ids.iter().try_for_each(|id| cold.set_parent(id, None))?;
            cold.remove(&removed.frozen_ids);
            self.commit_cold(cold)?;
        }
        drop(cold);
        let files = files::remove(&plan.files);
        let traces = self.clear_traces(plan, &removed.stored_ids, progress)?;
        Ok(DeleteReport { sessions, rows: removed.rows, files, traces })
    }

    /// This is committed before anything is deleted. If the deletion then fails, the twins do no harm.
    fn hand_on_to_frozen_survivors(&mut self, cold: &mut ColdWriter, plan: &DeletePlan) -> Result<()> {
        let directory = Directory::with_cold(self, Some(cold));
        let mut additions = Vec::new();
        self.read(|| {
            let family = directory.family(&mut Vec::new())?;
            let going = directory.confirm(plan, &family)?;
            let inheritances = directory.inherited_by_survivors(&family, &going, |heir| heir.frozen)?;
            for (name, twins) in directory.twins_for(&inheritances)? {
                if let Place::Cold(entry) = directory.require(&name)? {
                    let newest = directory.unpack(&name, &entry)?.newest_row_id()?;
                    additions.push((entry.session.id, newest, twins));
                }
            }
            Ok(())
        })?;
        for (id, newest, mut twins) in additions {
            let first = self.write(|tx| tx.reserve_row_ids(twins.len() as i64, newest))?;
            for (row_id, twin) in (first..).zip(&mut twins) {
                twin.set("id", Cell::Integer(row_id));
                twin.set("session_id", id.clone());
            }
            cold.add_messages(&id, &twins)?;
        }
        self.commit_cold(cold)
    }
}

impl Directory<'_> {
    /// The planned sessions, if each is as it was and would be chosen again.
    fn confirm(&self, plan: &DeletePlan, family: &Family) -> Result<Members> {
        let chosen = self.store.choose(family, &plan.request)?.taken;
        let position = |mut planned: SessionEntry| {
            // Only the plan has previews.
            planned.preview = None;
            let at = family.position(&planned.id).filter(|at| chosen.contains(at) && family.sessions[*at] == planned);
            at.ok_or_else(|| {
                let message = format!("session {:?} changed after it was chosen; nothing was deleted", planned.id);
                Error::new(ErrorKind::Stale, message).with_hint("run the command again")
            })
        };
        plan.all().into_iter().map(position).collect()
    }
}

impl Tx<'_> {
    fn delete_planned(&self, cold: Option<&ColdFile>, plan: &DeletePlan, progress: &dyn Progress) -> Result<Removed> {
        let directory = Directory::with_cold(self, cold);
        let family = directory.family(&mut Vec::new())?;
        let going = directory.confirm(plan, &family)?;
        let inheritances = directory.inherited_by_survivors(&family, &going, |heir| !heir.frozen)?;
        directory.twins_for(&inheritances)?.values().try_for_each(|twins| self.add_twins(twins).map(drop))?;

        let survivors = going.iter().flat_map(|&at| family.children(at)).filter(|at| !going.contains(at));
        let orphaned = survivors.filter(|&at| family.sessions[at].frozen).collect();
        let mut removed = Removed {
            stored_ids: directory.stored_ids(&family, &going)?,
            orphaned_ids: directory.stored_ids(&family, &orphaned)?,
            ..Removed::default()
        };
        let ledger = Ledger::read(self)?;
        let in_store: HashSet<_> = plan.sessions.iter().map(|session| &session.id).collect();
        for session in &plan.frozen {
            let entry = match directory.require(&session.id)? {
                Place::Cold(entry) => *entry,
                Place::Store => {
                    removed.frozen_ids.push(session.id.clone());
                    continue;
                }
            };
            if ledger.is_some()
                && let Ok(unpacked) = directory.unpack(&session.id, &entry)
            {
                ledger::queue_files(&self.conn, &unpacked.conn, &session.id)?;
            }
            removed.rows += if in_store.contains(&session.id) { 0 } else { entry.session.rows };
            removed.frozen_ids.push(entry.session.id);
        }
        removed.rows += self.remove_from_store(plan, ledger.as_ref(), progress)?;
        removed.frozen_ids.iter().try_for_each(|id| forget_frozen(&self.conn, id))?;
        Ok(removed)
    }

    fn remove_from_store(&self, plan: &DeletePlan, ledger: Option<&Ledger>, progress: &dyn Progress) -> Result<u64> {
        if plan.sessions.is_empty() {
            return Ok(0);
        }
        if let Request::NeverActive(_) = plan.request {
            self.remove_routes(plan)?;
        }
        let removal = Removal::new(self, ledger)?;
        let is_clean_up = !matches!(plan.request, Request::Named(_));
        let mut rows = 0;
        without_display_trigger(&self.conn, || {
            for session in &plan.sessions {
                let expires = is_clean_up && !ledger.is_some_and(|ledger| ledger.is_derived(session));
                let marker = if expires { Marker::Expiring } else { Marker::Permanent };
                rows += removal.remove(&session.id, &removal.prompts_of(&session.id)?, Fate::Deleted(marker))?;
                step(progress, 1)?;
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// Drops the gateway's routes to the planned sessions.
    fn remove_routes(&self, plan: &DeletePlan) -> Result<()> {
        if self.schema()?.has_table("gateway_routing") {
            let ids: Vec<_> = plan.sessions.iter().map(|session| &session.id).collect();
            let delete = "DELETE FROM gateway_routing WHERE json_valid(entry_json)
                          AND entry_json ->> 'session_id' IN (SELECT value FROM json_each(?1))";
            self.conn.execute(delete, [serde_json::json!(ids).to_string()])?;
        }
        Ok(())
    }

    /// Sets aside ids above `floor` for rows that are added to a frozen session, and returns the first.
    fn reserve_row_ids(&self, count: i64, floor: i64) -> Result<i64> {
        let counter = "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'messages'";
        let used = self.conn.query_row(counter, [], |row| row.get::<_, i64>(0))?.max(self.newest_row_id()?).max(floor);
        self.conn
            .execute("UPDATE sqlite_sequence SET seq = ?1 WHERE name = 'messages'", [used.saturating_add(count)])?;
        Ok(used.saturating_add(1))
    }
}

impl crate::ReadOnlyStore {
    fn newest_row_id(&self) -> Result<i64> {
        Ok(self.conn.query_row("SELECT ifnull(max(id), 0) FROM messages", [], |row| row.get(0))?)
    }
}
