//! The plan of a deletion.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::files::{self, SessionFile};
use crate::catalog::{Family, Filter, Members, Request, SessionEntry, Spared, StrandedStubs, reach};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Handle;
use crate::store::ReadOnlyStore;
use crate::transfer::directory::{Directory, Overlap, Place};
use crate::transfer::ledger::Ledger;
use crate::transfer::originals::Inheritance;

/// What [`Store::delete_sessions`](crate::Store::delete_sessions) will do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct DeletePlan {
    /// The sessions that go from the store, the longest idle first.
    pub sessions: Vec<SessionEntry>,
    /// Those that go from the cold file. One that a kill left in both places is in both lists.
    pub frozen: Vec<SessionEntry>,
    /// Sessions that met the conditions, but stay.
    pub spared: Spared,
    /// The ids of further ones that stay, as current Hermes lists each as one conversation with a session that stays.
    pub listed_with_others: Vec<String>,
    /// Always empty: the originals that a surviving stub needs are [handed on](DeletePlan::handed_on).
    pub stranded: Vec<StrandedStubs>,
    /// The originals that surviving sessions get twins of. They belong to those sessions from then on.
    pub handed_on: Vec<HandedOn>,
    /// The transcripts and request dumps that go from the `sessions` folder of Hermes's home.
    pub files: Vec<SessionFile>,
    /// The undo files with rows of these sessions. With [`DeletePlan::erase`] they lose those rows, and go if they have
    /// no others.
    #[serde(serialize_with = "crate::maintain::serialize_paths")]
    pub undo_files: Vec<PathBuf>,
    /// Set this to also clear the traces that a deletion leaves for a while. It rewrites the whole store.
    pub erase: bool,
    #[serde(skip)]
    pub(super) request: Request,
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

impl DeletePlan {
    /// Each session that goes, once.
    pub fn all(&self) -> Vec<SessionEntry> {
        let in_store: HashSet<_> = self.sessions.iter().map(|session| &session.id).collect();
        self.sessions
            .iter()
            .chain(self.frozen.iter().filter(|frozen| !in_store.contains(&frozen.id)))
            .cloned()
            .collect()
    }
}

impl ReadOnlyStore {
    /// Plans to delete one session, pinned or frozen or not, with its delegates. Fails if an agent is working on one.
    ///
    /// A frozen version of the same session goes too. A different session that once had its id does not.
    pub fn plan_delete(&self, session_id: &str) -> Result<DeletePlan> {
        self.plan_delete_several(&[session_id])
    }

    /// As [`ReadOnlyStore::plan_delete`]. Sessions that current Hermes's ledger ties together can only go this way.
    pub fn plan_delete_several(&self, session_ids: &[impl AsRef<str>]) -> Result<DeletePlan> {
        self.plan_request(Request::Named(session_ids.iter().map(|id| id.as_ref().to_owned()).collect()))
    }

    /// Plans to delete the sessions that the filter takes, as `hermes sessions prune` does.
    ///
    /// It spares frozen sessions, those that an agent is working on, and every segment whose continuation stays.
    pub fn plan_delete_matching(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_request(Request::Matching(filter.clone().into()))
    }

    /// Plans to delete the gateway sessions that the filter describes and that were opened but never used.
    pub fn plan_delete_never_active(&self, filter: &Filter) -> Result<DeletePlan> {
        self.plan_request(Request::NeverActive(Filter { include_open: true, ..filter.clone() }.into()))
    }

    fn plan_request(&self, request: Request) -> Result<DeletePlan> {
        let directory = Directory::of(self);
        // The cold file's lock comes before the snapshot.
        directory.cold()?;
        self.read(|| {
            let family = directory.family(&mut Vec::new())?;
            let request = directory.with_frozen_versions(request, &family)?;
            let choice = self.choose(&family, &request)?;
            let going = &choice.taken;
            if let Request::Named(_) = request {
                directory.require_whole_conversations(&family, going)?;
            }
            let (mut sessions, mut frozen) = (Vec::new(), Vec::new());
            for mut session in family.entries(going) {
                if session.title.is_none() {
                    session.preview = directory.preview(&session.id)?;
                }
                let (is_in_store, is_in_cold_file) = directory.places_of(&session, &request)?;
                if is_in_cold_file {
                    frozen.push(session.clone());
                }
                if is_in_store {
                    sessions.push(session);
                }
            }
            let stored_ids = directory.stored_ids(&family, going)?;
            let stored_ids: Vec<_> = stored_ids.iter().map(String::as_str).collect();
            Ok(DeletePlan {
                sessions,
                frozen,
                spared: choice.spared,
                listed_with_others: choice
                    .listed_with_others
                    .iter()
                    .map(|&at| family.sessions[at].id.clone())
                    .collect(),
                stranded: Vec::new(),
                handed_on: handed_on(&directory.inherited_by_survivors(&family, going, |_| true)?),
                files: files::of_sessions(self.path(), &family, going),
                undo_files: self.undo_files_holding(&stored_ids)?,
                erase: false,
                request,
            })
        })
    }
}

impl Directory<'_> {
    /// Adds the frozen versions of the named sessions and their delegates, which go by other ids.
    fn with_frozen_versions(&self, request: Request, family: &Family) -> Result<Request> {
        let Request::Named(mut names) = request else { return Ok(request) };
        names.iter().try_for_each(|name| self.require(name).map(drop))?;
        for at in family.with_delegates(names.iter().filter_map(|name| family.position(name)).collect()) {
            let session = &family.sessions[at];
            let version = self
                .cold_entry(&session.id)?
                .filter(|it| !session.frozen && it.session.started_like(session.started_at));
            names.extend(version.map(|entry| self.identity(&entry)).transpose()?.map(|identity| identity.name));
        }
        Ok(Request::Named(names))
    }

    /// Whether a session that goes is to go from the store, and whether from the cold file.
    fn places_of(&self, session: &SessionEntry, request: &Request) -> Result<(bool, bool)> {
        if session.frozen {
            return Ok((self.store.find_session(&session.id)?.is_some(), true));
        }
        let copy = self.cold_entry(&session.id)?.filter(|_| matches!(request, Request::Named(_)));
        let identity = copy.map(|entry| self.identity(&entry)).transpose()?;
        Ok((true, identity.is_some_and(|it| it.overlap == Overlap::Everything && it.name == session.id)))
    }

    /// The ids under which these sessions' rows were stored.
    pub(super) fn stored_ids(&self, family: &Family, sessions: &Members) -> Result<Vec<String>> {
        let stored_id = |session: &SessionEntry| match session.frozen.then(|| self.require(&session.id)).transpose()? {
            Some(Place::Cold(entry)) => Ok(entry.session.id),
            _ => Ok(session.id.clone()),
        };
        sessions.iter().map(|&at| stored_id(&family.sessions[at])).collect()
    }

    /// Current Hermes keeps one record for a conversation of several sessions. Without one of them it refuses the rest.
    fn require_whole_conversations(&self, family: &Family, going: &Members) -> Result<()> {
        let mut tied = Members::new();
        if let Some(ledger) = Ledger::read(self.store)? {
            for chain in family.chains_of(going) {
                for id in chain.iter().map(|&at| &family.sessions[at].id) {
                    tied.extend(ledger.listed_with(id).filter_map(|listed| family.position(listed)));
                }
                let has_rows = |&at: &usize| Ledger::has_rows(&self.store.conn, &family.sessions[at].id);
                if chain.iter().map(has_rows).collect::<Result<Vec<_>>>()?.contains(&true) {
                    tied.extend(chain);
                }
            }
        }
        let frozen: Vec<_> = self
            .frozen("")?
            .into_iter()
            .filter_map(|(name, entry)| Some((family.position(&name)?, entry.session.conversation?)))
            .collect();
        let conversations: HashSet<_> = frozen.iter().filter(|(at, _)| going.contains(at)).map(|(_, it)| it).collect();
        tied.extend(frozen.iter().filter(|(_, conversation)| conversations.contains(conversation)).map(|(at, _)| *at));

        let others: Vec<_> = tied.difference(going).map(|&at| &family.sessions[at].id).collect();
        if others.is_empty() {
            return Ok(());
        }
        let message =
            format!("Hermes's ledger ties this to {others:?}, which would have to go too; nothing was deleted");
        Err(Error::new(ErrorKind::Unsupported, message).with_hint("name all of them to delete the whole conversation"))
    }

    /// The originals that the survivors for which `is_heir` holds would lose with the sessions that are `going`.
    pub(super) fn inherited_by_survivors(
        &self,
        family: &Family,
        going: &Members,
        is_heir: impl Fn(&SessionEntry) -> bool,
    ) -> Result<Vec<Inheritance>> {
        let survivors = &reach(going.clone(), |at| family.children(at)) - going;
        if !survivors.iter().any(|&at| is_heir(&family.sessions[at])) {
            return Ok(Vec::new());
        }
        let mut found = self.inherited_across(family, &survivors, |_, parent| going.contains(&parent))?;
        found.retain(|it| family.position(it.heir()).is_some_and(|at| is_heir(&family.sessions[at])));
        Ok(found)
    }
}

fn handed_on(inheritances: &[Inheritance]) -> Vec<HandedOn> {
    let mut handles: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for it in inheritances {
        handles.entry((it.parted_from(), it.heir())).or_default().insert(it.handle);
    }
    let entry = |((from, to), handles): ((&str, &str), BTreeSet<_>)| HandedOn {
        from: from.into(),
        to: to.into(),
        handles: Vec::from_iter(handles),
    };
    handles.into_iter().map(entry).collect()
}
