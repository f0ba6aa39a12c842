//! Originals follow their stubs. A branch copies its parent's stubs but not the twins behind them, so before it is
//! parted from its ancestors it gets twins of its own.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use super::directory::{Directory, Place};
use super::tables::{DISPLAY_COLUMNS, Record, Table};
use crate::catalog::{Family, Members, reach};
use crate::error::{ErrorKind, Result};
use crate::json::RawObject;
use crate::message::{Handle, MessageId, content};
use crate::store::cell::{Cell, bytes_of};
use crate::store::rows::RowState;
use crate::store::twin::twin_metadata;
use crate::store::{ReadOnlyStore, Store, Tx};

/// The columns by which a twin is tied to its stub.
const TIE: [&str; 3] = ["timestamp", "message_uid", "tool_call_uid"];

/// A stub whose original has not been found yet.
#[derive(Debug, Clone)]
struct Claim {
    heir: String,
    call_id: Cell,
    tie: [Cell; TIE.len()],
    is_withdrawn: bool,
    /// The nearest ancestor that the heir is to be parted from, once the search has passed it.
    parted_from: Option<String>,
    /// The first row with the same body that answers another call, and whether the heir is parted from it.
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

    /// The ancestor whose going puts the original out of the heir's reach.
    pub(crate) fn parted_from(&self) -> &str {
        self.claim.parted_from.as_deref().unwrap_or(&self.source.session)
    }
}

/// The claims that are passed from a session to its parent.
#[derive(Debug, Default)]
struct Claims(HashMap<Handle, Vec<Claim>>);

impl Claims {
    /// Adds the session's stubs. A descendant with the same stub can rely on this session, so its claim is dropped.
    fn add_stubs(&mut self, store: &ReadOnlyStore, name: &str) -> Result<()> {
        let stubs =
            "id IN (SELECT id FROM messages WHERE session_id = ?1) AND role = 'tool' AND instr(content, 'recall:')";
        store.each_row(stubs, [name], |stub| {
            let Some(handle) = stub.message().handle() else { return };
            let call_id = stub.row.get("tool_call_id").clone();
            let claims = self.0.entry(handle).or_default();
            let is_same = |claim: &Claim| claim.call_id == call_id && claim.parted_from.is_none();
            let is_shown_elsewhere = claims.iter().any(|it| is_same(it) && it.heir == name && !it.is_withdrawn);
            let is_withdrawn = stub.state == RowState::Withdrawn;
            if !(is_withdrawn && is_shown_elsewhere) {
                claims.retain(|claim| !is_same(claim) || is_withdrawn && !claim.is_withdrawn);
                let tie = TIE.map(|column| stub.row.get(column).clone());
                claims.push(Claim {
                    heir: name.to_owned(),
                    call_id,
                    tie,
                    is_withdrawn,
                    parted_from: None,
                    lookalike: None,
                });
            }
        })
    }

    fn part_from(&mut self, name: &str) {
        for claim in self.0.values_mut().flatten() {
            claim.parted_from.get_or_insert_with(|| name.to_owned());
        }
    }

    /// Settles the claims whose original this session has.
    fn look_in(&mut self, store: &ReadOnlyStore, name: &str, found: &mut Vec<Inheritance>) -> Result<()> {
        let mut results = store.conn.prepare_cached(
            "SELECT id, content, tool_call_id FROM messages
             WHERE id IN (SELECT id FROM messages WHERE session_id = ?1) AND role = 'tool' ORDER BY id DESC",
        )?;
        // An original can be a stub itself: a result that lost its images and was shortened later.
        let mut look_again = true;
        while std::mem::take(&mut look_again) {
            let mut rows = results.query([name])?;
            while !self.0.is_empty()
                && let Some(row) = rows.next()?
            {
                let body = bytes_of(row.get_ref(1)?).unwrap_or_default();
                let handle = Handle::of(body);
                let Some(claims) = self.0.remove(&handle) else { continue };
                let source = Source { session: name.to_owned(), row: MessageId(row.get(0)?) };
                let call_id: Cell = row.get(2)?;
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
            }
        }
        Ok(())
    }

    fn merge(&mut self, mut other: Self) {
        if other.0.len() > self.0.len() {
            std::mem::swap(self, &mut other);
        }
        other.0.into_iter().for_each(|(handle, claims)| self.0.entry(handle).or_default().extend(claims));
    }

    /// Ends the search. A tool that printed another call's stub gets that call's result, which `recall` would give.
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

impl Directory<'_> {
    /// Takes one step up a line of descent. A damaged frozen session neither needs nor gives anything.
    fn pass_through(&self, name: &str, is_heir: bool, claims: &mut Claims, found: &mut Vec<Inheritance>) -> Result<()> {
        if !is_heir && claims.0.is_empty() {
            return Ok(());
        }
        let place = self.require(name)?;
        let passed = self.read(name, &place, |store| {
            if is_heir {
                claims.add_stubs(store, name)?;
            }
            claims.look_in(store, name, found)
        });
        match passed {
            Err(error) if error.kind() == ErrorKind::Damaged && matches!(place, Place::Cold(_)) => Ok(()),
            passed => passed,
        }
    }

    /// The originals of a session's stubs that only its ancestors have.
    pub(crate) fn inherited_by(&self, heir: &str) -> Result<Vec<Inheritance>> {
        if self.parent_of(heir, &self.require(heir)?)?.is_none() {
            return Ok(Vec::new());
        }
        let mut claims = Claims::default();
        let mut found = Vec::new();
        self.each_in_line(heir, |name, _| {
            if name != heir {
                claims.part_from(name);
            }
            self.pass_through(name, name == heir, &mut claims, &mut found)?;
            Ok(if claims.0.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        claims.finish(&mut found);
        Ok(found)
    }

    /// The originals that `heirs` would lose if they were parted from their ancestors wherever
    /// `is_cut(child, parent)`.
    ///
    /// Each session is read once, children before their parents, so the cost follows the size of the family.
    pub(crate) fn inherited_across(
        &self,
        family: &Family,
        heirs: &Members,
        is_cut: impl Fn(usize, usize) -> bool,
    ) -> Result<Vec<Inheritance>> {
        let mut pending: HashMap<usize, Claims> = HashMap::new();
        let mut found = Vec::new();
        for at in family.children_first(&reach(heirs.clone(), |at| family.parent(at))) {
            let mut claims = pending.remove(&at).unwrap_or_default();
            let name = &family.sessions[at].id;
            self.pass_through(name, heirs.contains(&at), &mut claims, &mut found)?;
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
        // Only sessions that are their own ancestors leave claims here.
        pending.into_values().for_each(|claims| claims.finish(&mut found));
        Ok(found)
    }

    /// The twins to add, by heir. Each has every column of its original, and no id yet.
    pub(crate) fn twins_for(&self, inheritances: &[Inheritance]) -> Result<BTreeMap<String, Vec<Record>>> {
        let mut by_source: BTreeMap<&str, Vec<&Inheritance>> = BTreeMap::new();
        inheritances.iter().for_each(|it| by_source.entry(&it.source.session).or_default().push(it));
        let mut twins: BTreeMap<String, Vec<Record>> = BTreeMap::new();
        for (name, mut inheritances) in by_source {
            inheritances.sort_by_key(|it| it.source.row);
            self.read(name, &self.require(name)?, |store| {
                let messages = Table::read(&store.conn, "messages", "session_id")?;
                inheritances.iter().try_for_each(|Inheritance { source, claim, .. }| {
                    messages.each_row_where(&store.conn, "id = ?1", &source.row.0, |cells| {
                        twins.entry(claim.heir.clone()).or_default().push(twin_of(messages.record(cells), claim));
                        Ok(())
                    })
                })
            })?;
        }
        Ok(twins)
    }

    /// The twins that would make this session independent of its ancestors.
    pub(crate) fn twins_to_adopt(&self, name: &str) -> Result<Vec<Record>> {
        Ok(self.twins_for(&self.inherited_by(name)?)?.remove(name).unwrap_or_default())
    }
}

fn twin_of(mut original: Record, claim: &Claim) -> Record {
    for column in DISPLAY_COLUMNS.into_iter().chain(["id"]) {
        original.take(column);
    }
    if *original.get("tool_call_id") == claim.call_id {
        TIE.iter().zip(&claim.tie).for_each(|(column, cell)| original.set(column, cell.clone()));
    }
    let state = if claim.is_withdrawn { RowState::Withdrawn } else { RowState::Archived };
    state.flags().into_iter().for_each(|(column, cell)| original.set(column, cell));
    let metadata = original.text("display_metadata").and_then(|text| RawObject::parse(&text)).unwrap_or_default();
    original.set("display_metadata", twin_metadata(metadata));
    original.set("session_id", claim.heir.clone());
    original
}

impl Tx<'_> {
    /// Inserts twins from [`Directory::twins_for`], but none that is there already. Returns how many it added.
    pub(crate) fn add_twins(&self, twins: &[Record]) -> Result<u64> {
        let mut is_there = self.conn.prepare_cached(
            "SELECT 1 FROM messages WHERE session_id = ?1 AND timestamp IS ?2 AND tool_call_id IS ?3 AND content IS ?4",
        )?;
        let mut missing = Vec::new();
        for twin in twins {
            if !is_there
                .exists(["session_id", "timestamp", "tool_call_id", "content"].map(|column| twin.get(column)))?
            {
                missing.push(twin.clone());
            }
        }
        if !missing.is_empty() {
            self.ensure_display_metadata()?;
            super::place::insert_messages(&self.conn, &Table::read(&self.conn, "messages", "session_id")?, &missing)?;
        }
        Ok(missing.len() as u64)
    }
}

impl Store {
    /// Gives a session twins of the originals that only its ancestors have, and returns how many it added.
    ///
    /// Its stubs then outlive a parent that Hermes deletes. Our own delete, freeze and export do this by themselves.
    /// Like an append, it ignores leases.
    pub fn adopt_originals(&mut self, session_id: &str) -> Result<u64> {
        self.require_session(session_id)?;
        let twins = Directory::of(self).twins_to_adopt(session_id)?;
        if twins.is_empty() {
            return Ok(0);
        }
        self.write(|tx| tx.require_session(session_id).and_then(|()| tx.add_twins(&twins)))
    }
}
