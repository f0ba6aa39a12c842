//! Finding, among the ancestors of a session, the originals of its stubs.

use std::collections::HashMap;

use super::summaries::{Recalled, behind_summaries};
use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, more_if};
use crate::error::{ErrorKind, Result};
use crate::hermes::cell::Cell;
use crate::hermes::lineage::{Family, Members, reach};
use crate::hermes::owner::LineOwner;
use crate::hermes::record::Record;
use crate::hermes::row::RowState;
use crate::hermes::twin::SHARED_WITH_STUB;
use crate::message::{Handle, MessageId, content};

/// A stub whose original has not been found yet.
#[derive(Debug, Clone)]
pub(super) struct Claim {
    pub(super) heir: String,
    /// The owner of the sessions that the search has passed through.
    owner: LineOwner,
    pub(super) call_id: Cell,
    /// The stub's values in the columns that its twin must share.
    pub(super) shared: [Cell; SHARED_WITH_STUB.len()],
    pub(super) is_withdrawn: bool,
    /// The nearest ancestor that the heir will be separated from. Set when the search reaches that ancestor.
    parted_from: Option<String>,
    /// A fallback: the first row with the same content but another call id, and whether the heir will be separated from
    /// it.
    lookalike: Option<(Source, bool)>,
}

#[derive(Debug, Clone)]
pub(super) struct Source {
    pub(super) session: String,
    pub(super) row: MessageId,
}

/// Something of an ancestor's that a session needs a copy of.
#[derive(Debug, Clone)]
pub(crate) struct Inheritance {
    pub(crate) handle: Handle,
    pub(crate) heir: String,
    /// The ancestor whose removal would cut the heir off from it.
    pub(crate) parted_from: String,
    pub(super) need: Need,
}

#[derive(Debug, Clone)]
pub(super) enum Need {
    /// A twin of this row, for a stub.
    Twin(Source, Box<Claim>),
    /// This row, for a summary.
    Row(Record),
}

impl Inheritance {
    fn of_stub(handle: Handle, source: Source, claim: Claim) -> Self {
        let parted_from = claim.parted_from.clone().unwrap_or_else(|| source.session.clone());
        Self { handle, heir: claim.heir.clone(), parted_from, need: Need::Twin(source, claim.into()) }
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
                        found.push(Inheritance::of_stub(handle, source.clone(), claim));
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
                    found.push(Inheritance::of_stub(handle, source, claim));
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
pub(super) fn inherited_by(reader: &dyn Reader, heir: &str) -> Result<Vec<Inheritance>> {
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
    for &heir in heirs {
        match inherited_by_summaries(reader, family, heir, &is_cut) {
            Err(error) if error.kind() == ErrorKind::Damaged && family.sessions[heir].frozen => {}
            inherited => found.extend(inherited?),
        }
    }
    Ok(found)
}

/// What the heir's summaries recall from beyond the first link that is cut.
fn inherited_by_summaries(
    reader: &dyn Reader,
    family: &Family,
    heir: usize,
    is_cut: impl Fn(usize, usize) -> bool,
) -> Result<Vec<Inheritance>> {
    let id = |at: usize| family.sessions[at].id.clone();
    let recalled = behind_summaries(reader, &id(heir))?;
    let farthest = recalled.iter().map(|it| it.distance).max().unwrap_or(0);
    let line = Vec::from_iter(std::iter::successors(Some(heir), |&at| family.parent(at)).take(farthest + 1));
    let Some(kept_links) = line.windows(2).position(|link| is_cut(link[0], link[1])) else { return Ok(Vec::new()) };
    let inheritance = |it: Recalled| Inheritance {
        handle: it.handle,
        heir: id(heir),
        parted_from: id(line[kept_links + 1]),
        need: Need::Row(it.row),
    };
    Ok(recalled.into_iter().filter(|it| it.distance > kept_links).map(inheritance).collect())
}
