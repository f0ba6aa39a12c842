//! Copying the originals of a session's stubs from its ancestors.
//!
//! A branch copies its parent's stubs but not the twins that hold their originals. So before it is separated from its
//! ancestors, as by a delete, export or freeze, it gets its own twins. A session that needs such copies is an *heir*.

use std::collections::{BTreeMap, HashMap};

use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, Select, more_if};
use crate::engine::{Reader, Writer};
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::hermes::lineage::{Family, Members, reach};
use crate::hermes::owner::LineOwner;
use crate::hermes::record::{Record, RowRef};
use crate::hermes::row::RowState;
use crate::hermes::twin::{SHARED_WITH_STUB, twin_metadata};
use crate::message::{Handle, MessageId, content};
use crate::ops::client::{Client, LockedSession};

/// A stub whose original has not been found yet.
#[derive(Debug, Clone)]
struct Claim {
    heir: String,
    /// The owner of the sessions that the search has passed through.
    owner: LineOwner,
    call_id: Cell,
    /// The stub's values in the columns that its twin must share.
    shared: [Cell; SHARED_WITH_STUB.len()],
    is_withdrawn: bool,
    /// The nearest ancestor that the heir will be separated from. Set when the search reaches that ancestor.
    parted_from: Option<String>,
    /// A fallback: the first row with the same content but another call id, and whether the heir will be separated from
    /// it.
    lookalike: Option<(Source, bool)>,
}

#[derive(Debug, Clone)]
struct Source {
    session: String,
    row: MessageId,
}

/// An original that a session needs a twin of.
#[derive(Debug, Clone)]
pub(crate) struct Inheritance {
    pub(crate) handle: Handle,
    source: Source,
    claim: Claim,
}

impl Inheritance {
    pub(crate) fn heir(&self) -> &str {
        &self.claim.heir
    }

    /// The ancestor whose removal would cut the heir off from the original.
    pub(crate) fn parted_from(&self) -> &str {
        self.claim.parted_from.as_deref().unwrap_or(&self.source.session)
    }
}

/// The unresolved stubs, by handle, that the search carries from a session up to its parent.
#[derive(Debug, Default)]
struct Claims(HashMap<Handle, Vec<Claim>>);

impl Claims {
    /// Adds a claim for each of the session's stubs. It replaces a descendant's claim for the same stub, since the
    /// descendant can find the original through this session.
    fn add_stubs(&mut self, reader: &dyn Reader, name: &str) -> Result<()> {
        reader.each_row(&RowQuery::of(name).likely_stubs(), |stub| {
            let Some(handle) = stub.message().handle() else { return MORE };
            let call_id = stub.row.get("tool_call_id").clone();
            let claims = self.0.entry(handle).or_default();
            let is_same = |claim: &Claim| claim.call_id == call_id && claim.parted_from.is_none();
            let is_shown_elsewhere = claims.iter().any(|it| is_same(it) && it.heir == name && !it.is_withdrawn);
            let is_withdrawn = stub.state == RowState::Withdrawn;
            if !(is_withdrawn && is_shown_elsewhere) {
                claims.retain(|claim| !is_same(claim) || is_withdrawn && !claim.is_withdrawn);
                let shared = SHARED_WITH_STUB.map(|column| stub.row.get(column).clone());
                claims.push(Claim {
                    heir: name.to_owned(),
                    owner: LineOwner::default(),
                    call_id,
                    shared,
                    is_withdrawn,
                    parted_from: None,
                    lookalike: None,
                });
            }
            MORE
        })
    }

    /// Ends the search for the claims that may not go on to a session with this owner.
    fn enter(&mut self, owner: Option<&str>, found: &mut Vec<Inheritance>) {
        if owner.is_none() {
            return;
        }
        let mut barred = Self::default();
        self.0.retain(|&handle, claims| {
            for claim in claims.extract_if(.., |claim| !claim.owner.enters(owner)) {
                barred.0.entry(handle).or_default().push(claim);
            }
            !claims.is_empty()
        });
        barred.finish(found);
    }

    fn part_from(&mut self, name: &str) {
        for claim in self.0.values_mut().flatten() {
            claim.parted_from.get_or_insert_with(|| name.to_owned());
        }
    }

    /// Resolves the claims whose original is in this session, adding to `found` those that need a copy.
    fn look_in(&mut self, reader: &dyn Reader, name: &str, found: &mut Vec<Inheritance>) -> Result<()> {
        // An original can be a stub itself: a result that lost its images and was shortened later.
        let mut look_again = true;
        while std::mem::take(&mut look_again) && !self.0.is_empty() {
            _ = reader.each_result(name, |row| {
                let body = row.bytes("content");
                let handle = Handle::of(body);
                let Some(claims) = self.0.remove(&handle) else { return MORE };
                let source = Source { session: name.to_owned(), row: row.message_id() };
                let call_id = Cell::from(row.get("tool_call_id"));
                for mut claim in claims {
                    let is_parted = claim.parted_from.is_some();
                    if claim.call_id != call_id {
                        claim.lookalike.get_or_insert_with(|| (source.clone(), is_parted));
                        self.0.entry(handle).or_default().push(claim);
                    } else if is_parted {
                        if let Some(deeper) = Handle::in_content(&content::decode(body)) {
                            self.0.entry(deeper).or_default().push(Claim { lookalike: None, ..claim.clone() });
                            look_again = true;
                        }
                        found.push(Inheritance { handle, source: source.clone(), claim });
                    }
                }
                more_if(!self.0.is_empty())
            })?;
        }
        Ok(())
    }

    fn merge(&mut self, mut other: Self) {
        if other.0.len() > self.0.len() {
            std::mem::swap(self, &mut other);
        }
        other.0.into_iter().for_each(|(handle, claims)| self.0.entry(handle).or_default().extend(claims));
    }

    /// Ends the search, resolving the remaining claims with their fallback. This covers a tool that printed another
    /// call's stub: `recall` returns that other call's result, so it must be kept.
    fn finish(self, found: &mut Vec<Inheritance>) {
        for (handle, claims) in self.0 {
            for claim in claims {
                if let Some((source, true)) = claim.lookalike.clone() {
                    found.push(Inheritance { handle, source, claim });
                }
            }
        }
    }
}

/// Searches one session on the way up through the ancestors. A damaged frozen session is skipped.
fn pass_through(
    reader: &dyn Reader,
    name: &str,
    is_heir: bool,
    claims: &mut Claims,
    found: &mut Vec<Inheritance>,
) -> Result<()> {
    let added = if is_heir { claims.add_stubs(reader, name) } else { Ok(()) };
    match added.and_then(|()| claims.look_in(reader, name, found)) {
        Err(error) if error.kind() == ErrorKind::Damaged && reader.is_frozen(name)? => Ok(()),
        passed => passed,
    }
}

/// The originals of a session's stubs that only its ancestors have.
fn inherited_by(reader: &dyn Reader, heir: &str) -> Result<Vec<Inheritance>> {
    if reader.entry(heir)?.is_none_or(|session| session.parent_id.is_none()) {
        return Ok(Vec::new());
    }
    let mut claims = Claims::default();
    let mut found = Vec::new();
    reader.each_in_line(heir, |name| {
        if name != heir {
            claims.part_from(name);
        }
        pass_through(reader, name, name == heir, &mut claims, &mut found)?;
        more_if(!claims.0.is_empty())
    })?;
    claims.finish(&mut found);
    Ok(found)
}

/// The originals that `heirs` would lose if every parent link for which `is_cut(child, parent)` holds were removed.
///
/// Each session is read once, children before their parents, so the cost is linear in the number of sessions.
pub(crate) fn inherited_across(
    reader: &dyn Reader,
    family: &Family,
    heirs: &Members,
    is_cut: impl Fn(usize, usize) -> bool,
) -> Result<Vec<Inheritance>> {
    let mut pending: HashMap<usize, Claims> = HashMap::new();
    let mut found = Vec::new();
    for at in family.children_first(&reach(heirs.clone(), |at| family.parent(at))) {
        let mut claims = pending.remove(&at).unwrap_or_default();
        let owner = family.sessions[at].user_id.as_deref();
        claims.enter(owner, &mut found);
        pass_through(reader, &family.sessions[at].id, heirs.contains(&at), &mut claims, &mut found)?;
        // This gives the owner to the claims that were just added.
        claims.enter(owner, &mut found);
        match family.parent(at) {
            Some(parent) => {
                if is_cut(at, parent) {
                    claims.part_from(&family.sessions[parent].id);
                }
                pending.entry(parent).or_default().merge(claims);
            }
            None => claims.finish(&mut found),
        }
    }
    // Claims remain here only if the parent links form a cycle.
    pending.into_values().for_each(|claims| claims.finish(&mut found));
    Ok(found)
}

/// The twins to add, by heir. Each has every column of its original, and no id yet.
pub(crate) fn twins_for(
    reader: &dyn Reader,
    mut inheritances: Vec<Inheritance>,
) -> Result<BTreeMap<String, Vec<Record>>> {
    inheritances.sort_by_cached_key(|it| (it.source.session.clone(), it.source.row));
    let mut twins: BTreeMap<String, Vec<Record>> = BTreeMap::new();
    for Inheritance { source, claim, .. } in &inheritances {
        let original = reader.records(&RowQuery::of(&source.session).with_id(source.row))?.pop();
        twins.entry(claim.heir.clone()).or_default().extend(original.map(|original| twin_of(original, claim)));
    }
    Ok(twins)
}

/// The twins that would make this session independent of its ancestors.
pub(crate) fn twins_to_adopt(reader: &dyn Reader, session_id: &str) -> Result<Vec<Record>> {
    Ok(twins_for(reader, inherited_by(reader, session_id)?)?.remove(session_id).unwrap_or_default())
}

/// `twins_to_adopt` with its own read transaction. Ancestors may be frozen, so call this before locking the session.
pub(crate) fn missing_twins(client: &Client, session_id: &str) -> Result<Vec<Record>> {
    client.read(|reader| reader.require_session(session_id))?;
    client.read_with_frozen(|reader| twins_to_adopt(reader, session_id))
}

fn twin_of(mut original: Record, claim: &Claim) -> Record {
    for column in DISPLAY_COLUMNS.into_iter().chain(["id"]) {
        original.take(column);
    }
    if *original.get("tool_call_id") == claim.call_id {
        SHARED_WITH_STUB.iter().zip(&claim.shared).for_each(|(column, cell)| original.set(column, cell.clone()));
    }
    let state = if claim.is_withdrawn { RowState::Withdrawn } else { RowState::Archived };
    state.flags().into_iter().for_each(|(column, cell)| original.set(column, cell));
    original.set("display_metadata", twin_metadata(original.metadata()));
    original.set("session_id", claim.heir.clone());
    original
}

/// Inserts twins from [`twins_for`], but none that the session has already. Returns how many it added.
pub(crate) fn add_twins(writer: &dyn Writer, session_id: &str, twins: &[Record]) -> Result<u64> {
    const COMPARED: [&str; 2] = ["tool_call_id", "content"];
    let mut missing = Vec::new();
    for twin in twins {
        let at_that_time = RowQuery::of(session_id).at_time(twin.get("timestamp"));
        let is_same = |row: RowRef<'_>| COMPARED.iter().all(|name| row.get(name) == twin.get(name).as_ref());
        if !writer.collect_rows(&at_that_time, Select::These(&COMPARED), is_same)?.contains(&true) {
            missing.push(twin.clone());
        }
    }
    if !missing.is_empty() {
        writer.insert_records(session_id, &missing)?;
    }
    Ok(missing.len() as u64)
}

fn adopt(client: &mut Client, session_id: &str, twins: &[Record]) -> Result<u64> {
    if twins.is_empty() {
        return Ok(0);
    }
    client.write(session_id, |LockedSession { writer, .. }| {
        writer.require_session(session_id)?;
        add_twins(*writer, session_id, twins)
    })
}

/// Gives a session twins of the originals that only its ancestors have, and returns how many it added.
pub(crate) fn adopt_originals(client: &mut Client, session_id: &str) -> Result<u64> {
    let twins = missing_twins(client, session_id)?;
    adopt(client, session_id, &twins)
}

/// Makes each group of sessions independent of all ancestors outside it.
pub(crate) fn adopt_in_groups(client: &mut Client, groups: &[Vec<&str>]) -> Result<()> {
    let twins = client.read_with_frozen(|reader| {
        let family = reader.family()?;
        let numbered = groups.iter().enumerate().flat_map(|(number, group)| group.iter().map(move |id| (id, number)));
        let group_of: HashMap<_, _> =
            numbered.filter_map(|(id, number)| Some((family.position(id)?, number))).collect();
        let is_cut = |child, parent| group_of.get(&child) != group_of.get(&parent);
        let parted = group_of.keys().copied().filter(|&at| family.parent(at).is_some_and(|parent| is_cut(at, parent)));
        let mut heirs = reach(parted.collect(), |at| family.children(at).filter(|child| group_of.contains_key(child)));
        // A session left half frozen by an interrupted freeze already got its twins in that run.
        heirs.retain(|&at| !family.sessions[at].frozen);
        twins_for(reader, inherited_across(reader, &family, &heirs, is_cut)?)
    })?;
    twins.iter().try_for_each(|(session_id, twins)| adopt(client, session_id, twins).map(drop))
}
