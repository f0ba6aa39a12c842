//! Carrying out a `DeletePlan`: recheck it, delete the sessions, and clean up their files.

use std::path::PathBuf;

use serde::Serialize;

use crate::engine::leftovers::{Belongings, Trace};
use crate::engine::lookups::Lookups;
use crate::engine::query::{Deletion, Reach, Scope, SessionQuery};
use crate::engine::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::ledger::Marker;
use crate::hermes::lineage::{Family, Members};
use crate::hermes::retention::{Request, Retention};
use crate::hermes::session_entry::SessionEntry;
use crate::ops::client::Client;
use crate::ops::delete::plan::{DeletePlan, inherited_by_survivors, plan_within};
use crate::ops::originals::{add_twins, twins_for};
use crate::ops::sessions::owner_of_line;
use crate::progress::Progress;

const OWNER_ROUNDS: usize = 4;

/// What a deletion did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeleteReport {
    /// The deleted sessions.
    pub sessions: Vec<SessionEntry>,
    /// The rows that they had, archived and withdrawn ones included.
    pub rows: u64,
    /// Their transcripts and dumps that were removed from the `sessions` folder beside the store.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub files: Vec<PathBuf>,
    /// Where their text may still be found.
    pub traces: Vec<Trace>,
}

/// A check of one session, by its id. It runs inside the transaction that deletes the session.
pub(crate) type LastCheck<'a> = dyn Fn(&dyn Reader, &str) -> Result<()> + 'a;

pub(crate) fn apply(
    client: &mut Client,
    plan: &DeletePlan,
    last_check: &LastCheck<'_>,
    progress: &dyn Progress,
) -> Result<DeleteReport> {
    let sessions = plan.all();
    if sessions.is_empty() {
        return Ok(DeleteReport::default());
    }
    progress.stage("Deleting sessions", Some(plan.sessions.len() as u64));
    let ids = Vec::from_iter(sessions.iter().map(|session| session.id.as_str()));
    let rows = loop {
        let deleted = client.engine.writing(Scope::Related(&ids, Reach::WithFrozen), |writer| {
            sessions.iter().try_for_each(|session| last_check(writer, &session.id))?;
            delete_if_ready(writer, &writer.family_of(&ids)?, plan, progress)
        });
        if let Some(rows) = deleted? {
            break rows;
        }
    };
    finish(client, plan, rows, progress)
}

fn finish(client: &mut Client, plan: &DeletePlan, rows: u64, progress: &dyn Progress) -> Result<DeleteReport> {
    let sessions = plan.all();
    let belongings = Belongings {
        stored_ids: sessions.iter().map(|session| session.stored_id().to_owned()).collect(),
        files: plan.files.clone(),
        undo_files: plan.undo_files.clone(),
    };
    let leftovers = client.engine.clean_up(&belongings, plan.erase, progress)?;
    Ok(DeleteReport { sessions, rows, files: leftovers.removed_files, traces: leftovers.traces })
}

/// Plans and deletes under one lock, so that it succeeds however busy the session is.
pub(crate) fn delete_session(client: &mut Client, session_id: &str, erase: bool) -> Result<DeleteReport> {
    delete_locked(client, &[session_id], erase, |_| vec![session_id.to_owned()])
}

pub(crate) fn delete_owner(client: &mut Client, owner: &str, erase: bool) -> Result<DeleteReport> {
    let mut all = DeleteReport::default();
    // A fork that was under way can add a session after the first round.
    for _ in 0..OWNER_ROUNDS {
        let owned = client.read_with_frozen(|reader| reader.entries(SessionQuery::OwnedBy(owner)))?;
        if owned.is_empty() {
            break;
        }
        let ids = Vec::from_iter(owned.iter().map(|session| session.id.as_str()));
        let round = delete_locked(client, &ids, erase, |family| family.ids_owned_by(owner))?;
        all.sessions.extend(round.sessions);
        all.files.extend(round.files);
        all.rows += round.rows;
        all.traces = round.traces;
    }
    Ok(all)
}

/// Locks these sessions and their relatives, and deletes those that `choose` names.
fn delete_locked(
    client: &mut Client,
    ids: &[&str],
    erase: bool,
    choose: impl Fn(&Family) -> Vec<String>,
) -> Result<DeleteReport> {
    loop {
        let (plan, rows) = client.engine.writing(Scope::Related(ids, Reach::WithFrozen), |writer| {
            let family = writer.family_of(ids)?;
            let plan = DeletePlan { erase, ..plan_within(writer, &family, &Request::Named(choose(&family)))? };
            delete_if_ready(writer, &family, &plan, &()).map(|rows| (plan, rows))
        })?;
        if let Some(rows) = rows {
            return finish(client, &plan, rows, &());
        }
    }
}

/// Copies originals to the surviving sessions that need them, then deletes the sessions. Returns the number of rows
/// deleted.
///
/// If a frozen survivor needs twins, this only adds those and returns `None`, and the caller must call again. The cold
/// file is committed after the store, so in a single pass a crash could lose the originals.
fn delete_if_ready(
    writer: &dyn Writer,
    family: &Family,
    plan: &DeletePlan,
    progress: &dyn Progress,
) -> Result<Option<u64>> {
    let retention = writer.retention()?;
    let going = confirm(plan, family, &retention)?;
    let twins = twins_for(writer, inherited_by_survivors(writer, family, &going)?)?;
    let is_frozen = |heir: &str| family.position(heir).is_some_and(|at| family.sessions[at].frozen);
    let hand_on = |to_frozen: bool| -> Result<u64> {
        let heirs = twins.iter().filter(|(heir, _)| is_frozen(heir) == to_frozen);
        heirs.map(|(heir, twins)| add_twins(writer, heir, twins)).sum()
    };
    if hand_on(true)? > 0 {
        return Ok(None);
    }
    hand_on(false)?;
    // An heir is about to lose the link by which `delete_owner` would find it.
    for heir in twins.keys().filter(|heir| !is_frozen(heir)) {
        let is_ownerless = family.position(heir).is_some_and(|at| family.sessions[at].user_id.is_none());
        if is_ownerless && let Some(owner) = owner_of_line(writer, heir)? {
            writer.update_session(heir, &vec![("user_id", owner.into())])?;
        }
    }

    let is_clean_up = !matches!(plan.request, Request::Named(_));
    let marker = |session| match is_clean_up && !retention.ties.is_derived(session) {
        true => Marker::Expiring,
        false => Marker::Permanent,
    };
    let children = going.iter().flat_map(|&at| family.children(at)).filter(|at| !going.contains(at));
    let deletion = Deletion {
        stored: plan.sessions.iter().map(|session| (session.id.as_str(), marker(session))).collect(),
        frozen: plan.frozen.iter().collect(),
        frozen_orphans: children.map(|at| &family.sessions[at]).filter(|child| child.frozen).collect(),
        drops_routes: matches!(plan.request, Request::NeverActive(_)),
    };
    writer.delete_sessions(&deletion, progress).map(Some)
}

/// Returns the planned sessions. Fails if any has changed or would no longer be selected.
fn confirm(plan: &DeletePlan, family: &Family, retention: &Retention) -> Result<Members> {
    let chosen = retention.choose(family, &plan.request)?.taken;
    let position = |mut planned: SessionEntry| {
        // Entries in `family` have no preview, so ignore it in the comparison.
        planned.preview = None;
        let at = family.position(&planned.id).filter(|at| chosen.contains(at) && family.sessions[*at] == planned);
        at.ok_or_else(|| {
            let message = format!("session {:?} changed after it was chosen; nothing was deleted", planned.id);
            Error::new(ErrorKind::Stale, message).with_hint("plan the deletion again")
        })
    };
    plan.all().into_iter().map(position).collect()
}
