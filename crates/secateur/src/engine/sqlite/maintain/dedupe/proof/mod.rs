//! The proof: an independent check that a dedupe plan loses nothing from a session.
//!
//! It compares what Hermes would replay, display and find with and without the removed rows. It shares only the stored
//! values with the planner, and no logic, so that one mistake cannot fool both.

mod pages;
mod reading;

use foldhash::HashSet;
use pages::{Counts, Page};
use reading::{Digest, Row, read};

use super::DedupeOptions;
use super::session_rows::SessionRows;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Progress;

pub(super) fn prove(
    stored: &SessionRows<'_>,
    removed: &HashSet<i64>,
    options: &DedupeOptions,
    progress: &dyn Progress,
) -> Result<()> {
    let rows = read(stored, progress)?;
    let after: Vec<&Row> = rows.iter().filter(|row| !removed.contains(&row.id)).collect();
    // Removing live copies is meant to change the live transcript, so leave them out of the baseline too.
    let is_live_copy = |row: &Row| options.live_copies && row.live && removed.contains(&row.id);
    let before: Vec<&Row> = rows.iter().filter(|row| !is_live_copy(row)).collect();
    let comparison = Comparison { before: &before, after: &after, folds: options.restamped };
    let claims = [
        (rows.len() - after.len() == removed.len(), "a row to remove belongs to another session"),
        (
            live_copies_follow_their_originals(&rows, removed) && comparison.same_replay(),
            "the live transcript would change",
        ),
        (comparison.nothing_lost(|_| true), "a message would be lost"),
        (comparison.nothing_lost(|row| row.visible), "a message could no longer be found"),
        (comparison.same_display(|row| row.visible), "the display would change"),
        (comparison.same_display(|row| row.visible && !row.live), "the display would change after a rewind"),
        (before.last().map(|row| row.id) == after.last().map(|row| row.id), "its status would change"),
        (todo_list(&before) == todo_list(&after), "its todo list would change"),
        (comparison.uids_still_lead_somewhere(), "a uid would lead nowhere"),
        (comparison.same_when_resumed(|row| row.visible), "current Hermes would show or hide other turns"),
        (
            comparison.same_when_resumed(|row| row.visible && !row.live),
            "current Hermes would show or hide other turns after a rewind",
        ),
    ];
    let Some((_, fault)) = claims.iter().find(|(holds, _)| !holds) else { return Ok(()) };
    let session = stored.session.text().unwrap_or_default();
    Err(Error::new(
        ErrorKind::ProofFailed,
        format!("the plan for session {session:?} failed its proof: {fault}; nothing was written"),
    )
    .with_hint("this is a bug in Secateur; please report it with this message"))
}

fn live_copies_follow_their_originals(rows: &[Row], removed: &HashSet<i64>) -> bool {
    let mut replayed = HashSet::default();
    rows.iter().filter(|row| row.live).all(|row| {
        let is_first = replayed.insert((row.said.loosely, row.when));
        !(is_first && removed.contains(&row.id))
    })
}

struct Comparison<'a> {
    before: &'a [&'a Row],
    after: &'a [&'a Row],
    /// Whether rows that differ in timestamp count as copies even if their uids differ. Set by `restamped`.
    folds: bool,
}

impl Comparison<'_> {
    fn same_replay(&self) -> bool {
        let live_ids = |rows: &[&Row]| rows.iter().filter(|row| row.live).map(|row| row.id).collect::<Vec<_>>();
        live_ids(self.before) == live_ids(self.after)
    }

    /// Whether each row for which `counts` holds has a remaining one with the same contents, and with the same
    /// timestamp or uid unless `folds` is set.
    fn nothing_lost(&self, counts: Counts) -> bool {
        let survivors = || self.after.iter().filter(|row| counts(row));
        let by_time = |row: &Row| (row.said.digest, (!self.folds).then_some(row.when));
        let by_uid = |row: &Row| Some((row.said.digest, row.uid?));
        let times: HashSet<_> = survivors().map(|row| by_time(row)).collect();
        let uids: HashSet<_> = survivors().filter_map(|row| by_uid(row)).collect();
        let has_equal = |row: &Row| times.contains(&by_time(row)) || by_uid(row).is_some_and(|key| uids.contains(&key));
        self.before.iter().all(|row| !counts(row) || has_equal(row))
    }

    /// Compares both displays of Hermes 0.22. On resume it groups rows by identity. Its paged view groups them by the
    /// stored `display_order`, if every row has one.
    fn same_display(&self, counts: Counts) -> bool {
        let is_slotted = self.before.iter().all(|row| !row.visible || row.page_slot.is_some());
        [false, is_slotted].into_iter().all(|paged| {
            loses_only_repeats(&pages::of_0_22(self.before, counts, paged), &pages::of_0_22(self.after, counts, paged))
        })
    }

    fn same_when_resumed(&self, counts: Counts) -> bool {
        loses_only_repeats(&pages::of_current(self.before, counts), &pages::of_current(self.after, counts))
    }

    fn uids_still_lead_somewhere(&self) -> bool {
        let [before, after] =
            [self.before, self.after].map(|rows| rows.iter().flat_map(|row| &row.offers).collect::<HashSet<_>>());
        self.after.iter().flat_map(|row| &row.wants).all(|uid| after.contains(uid) || !before.contains(uid))
    }
}

fn loses_only_repeats(old: &Page, new: &Page) -> bool {
    let wordings = |page: &Page| page.iter().map(|(said, _)| *said).collect::<HashSet<_>>();
    let mut remaining = old.iter();
    old == new || new.iter().all(|shown| remaining.any(|was| was == shown)) && wordings(old) == wordings(new)
}

/// The newest todo list that directly follows a turn with calls, and that turn.
fn todo_list(rows: &[&Row]) -> Option<(Digest, Digest)> {
    let (mut turn, mut list) = (None, None);
    for said in rows.iter().filter(|row| row.visible).map(|row| &row.said) {
        if said.is_turn {
            turn = said.makes_calls.then_some(said.digest);
        } else if said.is_todo_list {
            list = turn.map(|turn| (turn, said.digest)).or(list);
        }
    }
    list
}
