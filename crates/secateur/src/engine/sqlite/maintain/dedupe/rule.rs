//! The keep rules: which rows of a session must stay for Hermes to replay, display and restore it as before.

use foldhash::HashSet;

use super::scan::{Entry, History};
use super::text::{Role, Todo};
use crate::hermes::row::RowState;
use crate::hermes::version::Key;

/// Whether one of the opt-in options, `restamped` or `live_copies`, has marked a row for removal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    None,
    /// A restamped copy. It is removed unless a keep rule needs it, as for the session's status, todo list or a uid.
    Restamped,
    /// A live copy. It is always removed.
    LiveCopy,
}

/// For each row, whether it stays.
pub(super) fn kept(history: &History, claims: &[Claim]) -> Vec<bool> {
    let mut rule = Rule { history, claims, kept: vec![false; history.rows.len()] };
    rule.keep_one_of_each_text();
    rule.keep_the_status_row();
    rule.keep_the_todo_list();
    rule.keep_what_hides_the_parents_rows();
    // Repeat until nothing changes: a row that one rule keeps may make the other rule need more rows.
    while rule.keep_uid_carriers() | rule.keep_the_displays() {}
    rule.kept
}

pub(super) struct Rule<'a> {
    pub(super) history: &'a History,
    pub(super) claims: &'a [Claim],
    pub(super) kept: Vec<bool>,
}

impl<'a> Rule<'a> {
    pub(super) fn unclaimed(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Entry)> + use<'a> {
        let claims = self.claims;
        self.history.rows.iter().enumerate().filter(move |&(at, _)| claims[at] == Claim::None)
    }

    pub(super) fn present(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Entry)> + use<'a> {
        let claims = self.claims;
        self.history.rows.iter().enumerate().filter(move |&(at, _)| claims[at] != Claim::LiveCopy)
    }

    /// Marks the row as kept. Returns true if it was not kept already.
    pub(super) fn keep(&mut self, at: usize) -> bool {
        !std::mem::replace(&mut self.kept[at], true)
    }

    /// Keeps every live row. Of each set of copies it also keeps the oldest archived row, which fixes the message's
    /// position in the display. If all copies are withdrawn, it keeps the oldest. Rows are copies if they have the same
    /// text, or the same uid and wording.
    fn keep_one_of_each_text(&mut self) {
        let mut is_held = vec![false; self.history.texts.len()];
        let mut held_uids = HashSet::default();
        for state in [RowState::Archived, RowState::Live, RowState::Withdrawn] {
            for (at, row) in self.unclaimed().filter(|(_, row)| row.state == state) {
                let by_uid = self.history.uid_and_wording(at);
                if state == RowState::Live || !is_held[row.text] && by_uid.is_none_or(|key| !held_uids.contains(&key)) {
                    self.kept[at] = true;
                    is_held[row.text] = true;
                    held_uids.extend(by_uid);
                }
            }
        }
    }

    /// Keeps the last row, from which Hermes derives the session's status.
    fn keep_the_status_row(&mut self) {
        if let Some((at, _)) = self.present().next_back() {
            self.keep(at);
        }
    }

    /// Keeps the rows from which Hermes restores the todo list: the newest todo result whose preceding turn is its
    /// call, and that turn. The turn before each later todo result is kept too, so that the result cannot end up paired
    /// with an older call.
    fn keep_the_todo_list(&mut self) {
        let mut awaiting_turn = Vec::new();
        for (at, _) in self.present().rev().filter(|(_, row)| row.is_visible()) {
            let text = self.history.text_of(at);
            if let Todo::Result { call, may_hold_list, surely_holds_list } = text.todo {
                self.kept[at] |= may_hold_list;
                awaiting_turn.push(surely_holds_list.then_some(call));
            } else if matches!(text.role, Role::Assistant | Role::User | Role::System) && !awaiting_turn.is_empty() {
                self.keep(at);
                if matches!(&text.todo, Todo::Calls(calls) if awaiting_turn.iter().flatten().any(|call| calls.contains(call)))
                {
                    return;
                }
                awaiting_turn.clear();
            }
        }
    }

    fn keep_uid_carriers(&mut self) -> bool {
        let absorbed = |at: usize| self.history.rows[at].absorbed.as_slice();
        let answered = |at: usize| self.history.rows[at].answers.as_slice();
        self.keep_carriers(absorbed, |row| row.uid.as_slice()) | self.keep_carriers(answered, |row| &row.calls)
    }

    fn keep_carriers(&mut self, wanted_by: impl Fn(usize) -> &'a [Key], carried_by: impl Fn(&Entry) -> &[Key]) -> bool {
        let kept = || self.present().filter(|&(at, _)| self.kept[at]);
        let mut missing: HashSet<Key> = kept().flat_map(|(at, _)| wanted_by(at)).copied().collect();
        kept().flat_map(|(_, row)| carried_by(row)).for_each(|uid| _ = missing.remove(uid));
        let mut changed = false;
        for (at, row) in self.unclaimed().chain(self.present()) {
            if carried_by(row).iter().filter(|uid| missing.remove(uid)).count() > 0 {
                changed |= self.keep(at);
            }
        }
        changed
    }
}
