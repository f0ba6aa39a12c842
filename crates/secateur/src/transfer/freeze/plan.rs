//! Choosing the sessions to freeze, whole chains at a time.

use serde::Serialize;

use crate::catalog::{Family, Filter, Members, SessionEntry, reach};
use crate::error::Result;
use crate::store::ReadOnlyStore;
use crate::store::schema::quoted;
use crate::store::sessions::no_such_session;
use crate::transfer::Selection;
use crate::transfer::tables::{MESSAGES, PROMPTS, layout};

/// The sessions that [`freeze`](super::freeze) will move.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[must_use = "a plan changes nothing until it is applied"]
pub struct FreezePlan {
    /// The sessions, chain by chain.
    pub sessions: Vec<SessionEntry>,
    /// Those that were asked for, but stay.
    pub staying: Vec<Staying>,
    /// The ids of each chain, its first segment first.
    #[serde(skip)]
    pub(super) chains: Vec<Vec<String>>,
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

/// The chains that these sessions are part of, each with its first segment first.
pub(in crate::transfer) fn chains_of(family: &Family, members: &Members) -> Vec<Vec<usize>> {
    let (mut chains, mut seen) = (Vec::new(), Members::new());
    for &member in members {
        if !seen.contains(&member) {
            let both_ways = |at| family.continuations(at).chain(family.predecessor(at));
            let mut chain = Vec::from_iter(reach([member].into(), both_ways));
            seen.extend(&chain);
            chain.sort_by_key(|&at| {
                (family.predecessor(at).is_some(), family.sessions[at].started_at.map(f64::to_bits))
            });
            chains.push(chain);
        }
    }
    chains
}

impl ReadOnlyStore {
    /// Plans to freeze these sessions, each with the other segments of its chain.
    ///
    /// A filter takes a chain if it takes its last segment. A chain stays if any segment is open, pinned or locked.
    pub fn plan_freeze(&self, selection: &Selection) -> Result<FreezePlan> {
        self.read(|| {
            self.schema()?.require_writable()?;
            self.schema()?.require_no_message_referrers()?;
            let family = Family::of(self)?;
            let (asked, by_name) = (self.asked_for(&family, selection)?, matches!(selection, Selection::Ids(_)));
            let (mut plan, anchors) = (FreezePlan::default(), self.anchors()?);
            for chain in chains_of(&family, &asked) {
                let is_left_out = |at: &usize| !asked.contains(at) && family.continuations(*at).next().is_none();
                let mut reason = (!by_name && chain.iter().any(is_left_out))
                    .then(|| "its conversation goes on in a session that the filters leave out".to_owned());
                for session in chain.iter().map(|&at| &family.sessions[at]) {
                    let subject = if chain.len() > 1 { "a segment of its chain" } else { "it" };
                    reason = self.obstacle(session, &anchors)?.map(|why| format!("{subject} {why}")).or(reason);
                }
                let sessions = chain.iter().map(|&at| &family.sessions[at]);
                if let Some(reason) = reason {
                    let named = chain.iter().filter(|at| asked.contains(at)).map(|&at| &family.sessions[at].id);
                    plan.staying.extend(Staying::all(named, &reason));
                } else {
                    plan.chains.push(sessions.clone().map(|session| session.id.clone()).collect());
                    plan.sessions.extend(sessions.cloned());
                }
            }
            self.preview_untitled(&mut plan.sessions)?;
            Ok(plan)
        })
    }

    fn asked_for(&self, family: &Family, selection: &Selection) -> Result<Members> {
        let position = |id: &str| family.position(id).ok_or_else(|| no_such_session(id));
        match selection {
            Selection::All => Ok(family.those(|_| true)),
            Selection::Ids(ids) => {
                let mut members = Members::new();
                for located in ids.iter().map(|id| self.locate(id)) {
                    // One that is frozen already needs nothing, unless a killed run left part of it behind.
                    members.extend(family.position(&located?.id));
                }
                Ok(members)
            }
            Selection::Matching(filter) => {
                let filter = Filter { include_open: true, include_pinned: true, ..Filter::clone(filter) };
                self.select_sessions(&filter)?.iter().map(|session| position(&session.id)).collect()
            }
        }
    }

    fn obstacle(&self, session: &SessionEntry, anchors: &[(String, String)]) -> Result<Option<String>> {
        for (table, column) in anchors {
            let lookup = format!("SELECT 1 FROM {} WHERE {} = ?1", quoted(table), quoted(column));
            if self.conn.prepare_cached(&lookup)?.exists([&session.id])? {
                return Ok(Some(format!("has rows in the unknown table {table:?} that cannot be moved safely")));
            }
        }
        Ok(match () {
            () if !session.ended => Some("has not ended".into()),
            () if session.pinned => Some("is pinned".into()),
            () if !self.lease_holders(&session.id)?.is_empty() => Some("is in use by an agent".into()),
            () => None,
        })
    }

    /// The tables and columns whose rows hold a session in the store: those with a foreign key to it that does not
    /// cascade, and those that would go along with it but are referred to in their turn.
    fn anchors(&self) -> Result<Vec<(String, String)>> {
        let mut links = self.conn.prepare(
            "SELECT owner.name, link.\"from\", lower(link.\"table\"), link.on_delete = 'CASCADE'
             FROM sqlite_schema AS owner, pragma_foreign_key_list(owner.name) AS link
             WHERE owner.type = 'table' AND owner.name NOT IN ('sessions', 'messages')",
        )?;
        let (tables, mut anchors) = (layout(self)?, Vec::new());
        for link in links.query_map([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))? {
            let (owner, column, target, cascades): (String, String, String, bool) = link?;
            if target == "sessions" && !cascades {
                anchors.push((owner, column));
            }
            let carried =
                tables[MESSAGES + 1..].iter().filter(|it| it.name != PROMPTS && it.name.to_lowercase() == target);
            anchors.extend(carried.map(|table| (table.name.clone(), table.key.clone())));
        }
        Ok(anchors)
    }
}
