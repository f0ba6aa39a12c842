//! Choosing the sessions to freeze, whole conversations at a time.

use serde::Serialize;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::sqlite::cold::directory::Directory;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::ledger::Ledger;
use crate::engine::sqlite::reader::SqliteReader;
use crate::engine::sqlite::schema::quoted;
use crate::engine::sqlite::tables::{MESSAGES, layout};
use crate::error::Result;
use crate::hermes::columns::HermesRelease;
use crate::hermes::filter::{Filter, Selection};
use crate::hermes::ledger::Ties;
use crate::hermes::lineage::{Family, Members, reach};
use crate::hermes::record::PROMPTS;
use crate::hermes::session_entry::SessionEntry;

/// The sessions that [`freeze`](crate::transfer::freeze) will move.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct FreezePlan {
    /// The sessions, chain by chain.
    pub sessions: Vec<SessionEntry>,
    /// The selected sessions that cannot be frozen, with the reasons.
    pub staying: Vec<Staying>,
    #[serde(skip)]
    pub(super) conversations: Vec<Conversation>,
}

impl FreezePlan {
    /// The ids of the sessions, grouped by the conversations that move together.
    pub(crate) fn groups(&self) -> Vec<Vec<&str>> {
        self.conversations.iter().map(|conversation| conversation.ids().map(String::as_str).collect()).collect()
    }
}

/// Sessions that are frozen together or not at all: a chain, and any others that current Hermes lists with it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Conversation {
    /// The sessions, chain by chain, each chain starting with its first segment.
    pub(super) segments: Vec<Segment>,
    /// Whether it has several sessions and appears in current Hermes's ledger. Such sessions are thawed together too.
    pub(super) is_tied: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Segment {
    pub(super) id: String,
    /// The id of the chain's first segment, under which Hermes takes the turn lease.
    pub(super) chain_root: String,
}

impl Conversation {
    pub(super) fn ids(&self) -> impl Iterator<Item = &String> {
        self.segments.iter().map(|segment| &segment.id)
    }
}

/// A session that was asked for and is not frozen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Staying {
    /// Its id.
    pub session_id: String,
    /// Why, in words that follow "it stays because".
    pub reason: String,
}

impl Staying {
    pub(super) fn all<'a>(ids: impl IntoIterator<Item = &'a String>, reason: &str) -> impl Iterator<Item = Self> {
        ids.into_iter().map(move |id| Self { session_id: id.clone(), reason: reason.to_owned() })
    }
}

/// What decides whether a conversation can be frozen.
struct Planner<'a> {
    store: &'a Db,
    family: &'a Family,
    ties: Ties,
    asked: Members,
    /// The sessions that were asked for, with the other segments of their chains.
    wanted: Members,
    is_by_name: bool,
    leased: Members,
    anchors: Vec<(String, String)>,
}

pub(crate) fn plan_freeze(store: &Db, selection: &Selection) -> Result<FreezePlan> {
    let reader = SqliteReader::of(store);
    let named = match selection {
        Selection::Ids(typed) => typed
            .iter()
            .map(|id| SqliteReader::with_frozen(store, Directory::of(store)).resolve(id))
            .collect::<Result<_>>()?,
        _ => Vec::new(),
    };
    store.read(|| {
        store.schema()?.require_writable()?;
        store.schema()?.require_no_message_referrers()?;
        let family = &reader.family()?;
        let asked = asked_for(family, selection, &named, reader.release()?);
        let wanted = family.chains_of(&asked).into_iter().flatten().collect();
        let planner = Planner {
            store,
            family,
            ties: reader.ties()?,
            is_by_name: matches!(selection, Selection::Ids(_)),
            leased: reader.leases(None)?.among(family, &wanted),
            anchors: anchors(store)?,
            asked,
            wanted,
        };
        planner.plan()
    })
}

fn asked_for(family: &Family, selection: &Selection, named: &[String], release: HermesRelease) -> Members {
    match selection {
        Selection::All => family.those(|_| true),
        // A session that is already frozen is skipped, unless a killed run left part of it in the store.
        Selection::Ids(_) => named.iter().filter_map(|id| family.position(id)).collect(),
        // Open and pinned sessions are taken here, so that the plan can say why they stay.
        Selection::Matching(filter) => {
            Filter { include_open: true, include_pinned: true, ..Filter::clone(filter) }
                .apply_to_stored(family, release)
                .taken
        }
    }
}

/// The (table, column) pairs in which a row prevents freezing its session. They are foreign keys to `sessions` that do
/// not cascade, and the session columns of tables that would be frozen too but are the target of a foreign key.
fn anchors(store: &Db) -> Result<Vec<(String, String)>> {
    let mut links = store.conn.prepare(
        "SELECT owner.name, link.\"from\", lower(link.\"table\"), link.on_delete = 'CASCADE'
             FROM sqlite_schema AS owner, pragma_foreign_key_list(owner.name) AS link
             WHERE owner.type = 'table' AND owner.name NOT IN ('sessions', 'messages')",
    )?;
    let mut carried = layout(store)?.split_off(MESSAGES + 1);
    let ledger_tables = if store.schema()?.has_ledger() { Ledger::tables(&store.conn)? } else { Vec::new() };
    carried.extend(ledger_tables.iter().filter(|table| !table.key.is_empty()).cloned());
    let mut anchors = Vec::new();
    for link in links.query_map([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))? {
        let (owner, column, target, cascades): (String, String, String, bool) = link?;
        if ledger_tables.iter().any(|table| table.name == owner) {
            continue;
        }
        if target == "sessions" && !cascades {
            anchors.push((owner, column));
        }
        let referred_to = carried.iter().filter(|it| it.name != PROMPTS && it.name.to_lowercase() == target);
        anchors.extend(referred_to.map(|table| (table.name.clone(), table.key.clone())));
    }
    Ok(anchors)
}

impl Planner<'_> {
    fn plan(&self) -> Result<FreezePlan> {
        let family = self.family;
        let roots = family.chain_roots();
        let mut plan = FreezePlan::default();
        let mut seen = Members::new();
        for &first in &self.asked {
            if seen.contains(&first) {
                continue;
            }
            let linked = |at| family.continuations(at).chain(family.predecessor(at)).chain(self.listed_with(at));
            let members: Vec<_> = family.chains_of(&reach([first].into(), linked)).into_iter().flatten().collect();
            seen.extend(&members);
            if let Some(reason) = self.reason_to_stay(&members)? {
                let named = members.iter().filter(|at| self.asked.contains(at)).map(|&at| &family.sessions[at].id);
                plan.staying.extend(Staying::all(named, &reason));
                continue;
            }
            let segment = |&at: &usize| Segment {
                id: family.sessions[at].id.clone(),
                chain_root: family.sessions[roots[at]].id.clone(),
            };
            plan.conversations.push(Conversation {
                segments: members.iter().map(segment).collect(),
                is_tied: self.is_tied(&members),
            });
            plan.sessions.extend(family.entries(&members));
        }
        Ok(plan)
    }

    fn listed_with(&self, at: usize) -> impl Iterator<Item = usize> {
        self.ties.listed_with(&self.family.sessions[at].id).filter_map(|id| self.family.position(id))
    }

    fn is_tied(&self, members: &[usize]) -> bool {
        let is_in_ledger = |&at: &usize| {
            self.listed_with(at).next().is_some() || self.ties.with_requests.contains(&self.family.sessions[at].id)
        };
        members.len() > 1 && members.iter().any(is_in_ledger)
    }

    fn reason_to_stay(&self, members: &[usize]) -> Result<Option<String>> {
        let family = self.family;
        let others: Vec<_> =
            members.iter().filter(|at| !self.wanted.contains(at)).map(|&at| &family.sessions[at].id).collect();
        if !others.is_empty() {
            return Ok(Some(format!(
                "Hermes's ledger lists it as one conversation with {others:?}, which would have to go too"
            )));
        }
        for &at in members.iter().rev() {
            if let Some(why) = self.obstacle(at)? {
                let subject = if members.len() > 1 { "a segment of its chain" } else { "it" };
                return Ok(Some(format!("{subject} {why}")));
            }
        }
        let is_left_out = |at: &usize| !self.asked.contains(at) && family.continuations(*at).next().is_none();
        let goes_on = !self.is_by_name && members.iter().any(is_left_out);
        Ok(goes_on.then(|| "its conversation goes on in a session that the filters leave out".to_owned()))
    }

    fn obstacle(&self, at: usize) -> Result<Option<String>> {
        let session = &self.family.sessions[at];
        for (table, column) in &self.anchors {
            let lookup = format!("SELECT 1 FROM {} WHERE {} = ?1", quoted(table), quoted(column));
            if self.store.conn.prepare_cached(&lookup)?.exists([&session.id])? {
                return Ok(Some(format!("has rows in the unknown table {table:?} that cannot be moved safely")));
            }
        }
        Ok(match () {
            () if !session.ended => Some("has not ended".into()),
            () if session.pinned => Some("is pinned".into()),
            () if self.leased.contains(&at) => Some("is in use by an agent".into()),
            () if self.ties.is_derived(session) => {
                Some("has an id that Hermes derives from its chat, which would move on to another".into())
            }
            () => None,
        })
    }
}
