//! Planning a deletion: which sessions and files to delete, and which originals other sessions still need.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::engine::Reader;
use crate::engine::leftovers::SessionFile;
use crate::engine::lookups::Lookups;
use crate::engine::query::SessionQuery;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::ledger::Ties;
use crate::hermes::lineage::{Family, Members, reach};
use crate::hermes::retention::{Request, Spared};
use crate::hermes::session_entry::SessionEntry;
use crate::message::Handle;
use crate::ops::list::preview_untitled;
use crate::ops::originals::{Inheritance, inherited_across};

/// What [`Store::delete_sessions`](crate::Store::delete_sessions) will do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct DeletePlan {
    /// The sessions to delete from the store, longest idle first.
    pub sessions: Vec<SessionEntry>,
    /// The sessions to delete from the cold file. A session that an interrupted freeze or thaw left in both files is in
    /// both lists.
    pub frozen: Vec<SessionEntry>,
    /// Sessions that match the conditions but are kept.
    pub spared: Spared,
    /// The ids of other sessions that are kept because current Hermes lists them in one conversation with a kept
    /// session.
    pub listed_with_others: Vec<String>,
    /// Always empty: the originals that a surviving stub needs are [handed on](DeletePlan::handed_on).
    pub stranded: Vec<StrandedStubs>,
    /// The originals that are copied to surviving sessions, as twins, because their stubs refer to them.
    pub handed_on: Vec<HandedOn>,
    /// The transcripts and request dumps to delete from the `sessions` folder of Hermes's home.
    pub files: Vec<SessionFile>,
    /// The undo files that hold rows of these sessions. With [`DeletePlan::erase`] those rows are removed, and a file
    /// left empty is deleted.
    #[serde(serialize_with = "crate::disk::path_json::serialize_paths")]
    pub undo_files: Vec<PathBuf>,
    /// Set this to also erase the deleted text where it would otherwise linger on disk. It rewrites the whole store.
    pub erase: bool,
    #[serde(skip)]
    pub(crate) request: Request,
}

/// Originals that a surviving session keeps although its ancestor is deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandedOn {
    /// The session that is deleted.
    pub from: String,
    /// The session that has the stubs.
    pub to: String,
    /// Their handles.
    pub handles: Vec<Handle>,
}

/// A session's live stubs whose originals `recall` cannot find.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StrandedStubs {
    /// The session that holds the stubs.
    pub session_id: String,
    /// Their handles.
    pub handles: Vec<Handle>,
}

impl DeletePlan {
    /// The sessions to delete from either file, without duplicates.
    pub fn all(&self) -> Vec<SessionEntry> {
        let in_store: HashSet<_> = self.sessions.iter().map(|session| &session.id).collect();
        self.sessions
            .iter()
            .chain(self.frozen.iter().filter(|frozen| !in_store.contains(&frozen.id)))
            .cloned()
            .collect()
    }
}

/// Plans a deletion. `reader` must include the frozen sessions.
pub(crate) fn plan(reader: &dyn Reader, request: &Request) -> Result<DeletePlan> {
    let family = match request {
        Request::Named(names) => reader.family_of(&Vec::from_iter(names.iter().map(String::as_str)))?,
        _ => reader.family()?,
    };
    plan_within(reader, &family, request)
}

/// `family` must have the requested sessions and their relatives.
pub(super) fn plan_within(reader: &dyn Reader, family: &Family, request: &Request) -> Result<DeletePlan> {
    let request = with_frozen_versions(reader, request, family)?;
    let is_by_name = matches!(request, Request::Named(_));
    let retention = reader.retention()?;
    let choice = retention.choose(family, &request)?;
    let going = &choice.taken;
    if is_by_name {
        require_whole_conversations(family, &retention.ties, going)?;
    }
    let mut entries = family.entries(going);
    preview_untitled(reader, &mut entries)?;
    let is_in_store = |session: &&SessionEntry| !session.frozen || session.details.is_partly_stored;
    let has_redundant_copy = |session: &SessionEntry| session.details.frozen_version.as_ref() == Some(&session.id);
    let is_in_cold_file = |session: &&SessionEntry| session.frozen || is_by_name && has_redundant_copy(session);
    let belongings = reader.belongings(family, going)?;
    Ok(DeletePlan {
        sessions: entries.iter().filter(is_in_store).cloned().collect(),
        frozen: entries.iter().filter(is_in_cold_file).cloned().collect(),
        spared: choice.spared,
        listed_with_others: choice.listed_with_others.iter().map(|&at| family.sessions[at].id.clone()).collect(),
        stranded: Vec::new(),
        handed_on: handed_on(&inherited_by_survivors(reader, family, going)?),
        files: belongings.files,
        undo_files: belongings.undo_files,
        erase: false,
        request,
    })
}

/// Plans to delete every session of an owner.
pub(crate) fn plan_for_owner(reader: &dyn Reader, owner: &str) -> Result<DeletePlan> {
    let owned = reader.entries(SessionQuery::OwnedBy(owner))?;
    let family = reader.family_of(&Vec::from_iter(owned.iter().map(|session| session.id.as_str())))?;
    plan_within(reader, &family, &Request::Named(family.ids_owned_by(owner)))
}

/// Extends a request by name with the frozen versions of those sessions and their delegates, which have different ids.
fn with_frozen_versions(reader: &dyn Reader, request: &Request, family: &Family) -> Result<Request> {
    let Request::Named(names) = request else { return Ok(request.clone()) };
    let named = names.iter().map(|name| family.position(name).ok_or_else(|| reader.not_found(name)));
    let going = family.with_delegates(named.collect::<Result<_>>()?);
    let versions = going.iter().filter_map(|&at| family.sessions[at].details.frozen_version.as_ref());
    Ok(Request::Named(names.iter().chain(versions).cloned().collect()))
}

/// Fails if only part of a conversation would be deleted. Current Hermes keeps one ledger record for all its sessions,
/// and refuses to continue the rest if one is missing.
fn require_whole_conversations(family: &Family, ties: &Ties, going: &Members) -> Result<()> {
    let id = |at: usize| &family.sessions[at].id;
    let mut tied = Members::new();
    for chain in family.chains_of(going) {
        tied.extend(chain.iter().flat_map(|&at| ties.listed_with(id(at))).filter_map(|id| family.position(id)));
        if chain.iter().any(|&at| ties.with_requests.contains(id(at))) {
            tied.extend(chain);
        }
    }
    let frozen: HashSet<_> =
        going.iter().filter_map(|&at| family.sessions[at].details.frozen_conversation.as_ref()).collect();
    tied.extend(family.those(|it| it.details.frozen_conversation.as_ref().is_some_and(|tag| frozen.contains(tag))));

    let others: Vec<_> = tied.difference(going).map(|&at| id(at)).collect();
    if others.is_empty() {
        return Ok(());
    }
    let message = format!("Hermes's ledger ties this to {others:?}, which would have to go too; nothing was deleted");
    Err(Error::new(ErrorKind::Unsupported, message).with_hint("name all of them to delete the whole conversation"))
}

/// The originals that surviving sessions would lose if the sessions in `going` were deleted.
pub(super) fn inherited_by_survivors(
    reader: &dyn Reader,
    family: &Family,
    going: &Members,
) -> Result<Vec<Inheritance>> {
    let survivors = &reach(going.clone(), |at| family.children(at)) - going;
    inherited_across(reader, family, &survivors, |_, parent| going.contains(&parent))
}

fn handed_on(inheritances: &[Inheritance]) -> Vec<HandedOn> {
    let mut handles: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for it in inheritances {
        handles.entry((&*it.parted_from, &*it.heir)).or_default().insert(it.handle);
    }
    let entry = |((from, to), handles): ((&str, &str), BTreeSet<_>)| HandedOn {
        from: from.into(),
        to: to.into(),
        handles: Vec::from_iter(handles),
    };
    handles.into_iter().map(entry).collect()
}
