//! The dedupe plan for one session: the rows to remove, each with its *survivor*, a copy that stays.

use std::ops::AddAssign;

use foldhash::HashMap;
use serde::Serialize;

use super::rule::{self, Claim};
use super::scan::History;
use super::session_rows::SessionRows;
use super::text::Role;
use super::{DedupeOptions, live_copies, restamped};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::row::RowState;
use crate::hermes::standing::Standings;
use crate::hermes::version::Key;
use crate::progress::Progress;

/// A count of rows, and their total size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// The number of rows.
    pub rows: u64,
    /// The size of their values in bytes, not counting index entries.
    pub bytes: u64,
    #[serde(skip)]
    pub(super) word_bytes: u64,
    #[serde(skip)]
    pub(super) trigram_bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.rows += more.rows;
        self.bytes += more.bytes;
        self.word_bytes += more.word_bytes;
        self.trigram_bytes += more.trigram_bytes;
    }
}

/// The copies in one session, or in a whole store. No row counts in two classes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copies {
    /// All rows, copies or not.
    pub all: Tally,
    /// Copies that nothing depends on: exact ones, and those with the same uid and a new timestamp.
    pub redundant: Tally,
    /// Messages that a compaction wrote again with fresh timestamps.
    pub restamped: Tally,
    /// Messages that were appended again as live rows.
    pub live_copies: Tally,
    /// The rows that are removed with the given options.
    pub removed: Tally,
}

impl AddAssign for Copies {
    fn add_assign(&mut self, more: Self) {
        self.all += more.all;
        self.redundant += more.redundant;
        self.restamped += more.restamped;
        self.live_copies += more.live_copies;
        self.removed += more.removed;
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Removal {
    pub(crate) id: i64,
    pub(crate) survivor: i64,
    pub(super) state: RowState,
    pub(super) claim: Claim,
    /// Equal for rows that must be removed in one transaction: the rows of one restamped message, or a live copy of a
    /// call and its results. Unused if `claim` is `None`.
    pub(super) unit: Key,
}

#[derive(Debug)]
pub(super) struct SessionPlan {
    pub(super) session: Cell,
    pub(super) copies: Copies,
    /// In id order.
    pub(super) removals: Vec<Removal>,
    /// The ids of the tool results that Hermes withdrew without the user undoing them.
    pub(super) withdrawn_originals: Vec<i64>,
}

impl SessionPlan {
    pub(super) fn read(stored: &SessionRows<'_>, options: &DedupeOptions, progress: &dyn Progress) -> Result<Self> {
        let history = History::read(stored, progress)?;
        let (restamped, live_copies) = (restamped::find(&history), live_copies::find(&history));
        let plain = Verdict::reach(&history, &[], &[]);
        let gain = |verdict: &Verdict, claim| tally(&history, |at| plain.kept[at] && verdict.claims[at] == claim);
        let gain_of = |restamped, live_copies, claim| gain(&Verdict::reach(&history, restamped, live_copies), claim);
        let asked = (
            if options.restamped { &restamped[..] } else { &[] },
            if options.live_copies { &live_copies[..] } else { &[] },
        );
        let bold = (!asked.0.is_empty() || !asked.1.is_empty()).then(|| Verdict::reach(&history, asked.0, asked.1));
        let verdict = bold.as_ref().unwrap_or(&plain);
        let removals = verdict.removals(&history, &live_copies);
        let copies = Copies {
            all: tally(&history, |_| true),
            redundant: tally(&history, |at| !plain.kept[at]),
            restamped: if restamped.is_empty() { Tally::default() } else { gain_of(&restamped, &[], Claim::Restamped) },
            live_copies: if live_copies.is_empty() {
                Tally::default()
            } else {
                gain_of(&[], &live_copies, Claim::LiveCopy)
            },
            removed: tally(&history, |at| !verdict.kept[at]),
        };
        let standings = Standings::of(history.rows.iter().map(|row| &row.version));
        let originals = history.rows.iter().filter(|row| standings.is_withdrawn_original(row));
        Ok(Self {
            session: stored.session.clone(),
            copies,
            removals,
            withdrawn_originals: originals.map(|row| row.id).collect(),
        })
    }

    pub(super) fn name(&self) -> String {
        self.session.text().unwrap_or_default().into_owned()
    }

    pub(super) fn removes_live_rows(&self) -> bool {
        self.removals.iter().any(|removal| removal.state == RowState::Live)
    }
}

struct Verdict {
    claims: Vec<Claim>,
    kept: Vec<bool>,
}

impl Verdict {
    fn reach(history: &History, restamped: &[Vec<usize>], live_copies: &[(usize, usize)]) -> Self {
        let mut claims = vec![Claim::None; history.rows.len()];
        restamped.iter().flatten().for_each(|&at| claims[at] = Claim::Restamped);
        live_copies.iter().for_each(|&(at, _)| claims[at] = Claim::LiveCopy);
        loop {
            let kept = rule::kept(history, &claims);
            // A restamped message is removed entirely or not at all. If any of its rows is needed, unmark them all and
            // run the rules again.
            let is_needed = |rows: &&Vec<usize>| rows.iter().any(|&at| kept[at] && claims[at] == Claim::Restamped);
            let needed: Vec<_> = restamped.iter().filter(is_needed).collect();
            if needed.is_empty() {
                return Self { claims, kept };
            }
            needed.into_iter().flatten().for_each(|&at| claims[at] = Claim::None);
        }
    }

    fn removals(&self, history: &History, live_copies: &[(usize, usize)]) -> Vec<Removal> {
        // Prefer an archived row as the survivor, since archived rows are not edited.
        let mut by_text = HashMap::default();
        let mut by_uid = HashMap::default();
        let mut by_wording = HashMap::default();
        for state in [RowState::Archived, RowState::Live, RowState::Withdrawn] {
            for (at, row) in history.rows.iter().enumerate().filter(|&(at, row)| self.kept[at] && row.state == state) {
                by_text.entry(row.text).or_insert(at);
                by_uid.entry(history.uid_and_wording(at)).or_insert(at);
                by_wording.entry(history.text_of(at).wording).or_insert(at);
            }
        }
        let first_copies: HashMap<usize, usize> = live_copies.iter().copied().collect();
        let mut unit = 0;
        let removal = |at: usize| {
            let (row, text, claim) = (&history.rows[at], history.text_of(at), self.claims[at]);
            if claim != Claim::None && (claim, text.role) != (Claim::LiveCopy, Role::Tool) {
                unit = if claim == Claim::LiveCopy { at as Key } else { row.event_key };
            }
            let survivor = match claim {
                Claim::None => {
                    let of_uid = history.uid_and_wording(at).and_then(|key| by_uid.get(&Some(key)));
                    let copies = by_text.get(&row.text).into_iter().chain(of_uid);
                    copies.min_by_key(|&&other| !history.rows[other].is_visible())
                }
                Claim::Restamped => by_wording.get(&text.wording),
                Claim::LiveCopy => first_copies.get(&at),
            };
            Some(Removal { id: row.id, survivor: history.rows[*survivor?].id, state: row.state, claim, unit })
        };
        (0..history.rows.len()).filter(|&at| !self.kept[at]).filter_map(removal).collect()
    }
}

fn tally(history: &History, counts: impl Fn(usize) -> bool) -> Tally {
    let mut total = Tally::default();
    for text in (0..history.rows.len()).filter(|&at| counts(at)).map(|at| history.text_of(at)) {
        let trigram_bytes = if text.role == Role::Tool { 0 } else { text.body_bytes };
        total += Tally { rows: 1, bytes: text.bytes, word_bytes: text.indexed_bytes, trigram_bytes };
    }
    total
}
