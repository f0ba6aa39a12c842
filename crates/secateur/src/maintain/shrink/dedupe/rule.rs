//! Which of a session's rows must stay, so that Hermes replays, displays and restores what it did before.

use foldhash::{HashMap, HashSet};

use super::scan::{Entry, History};
use super::text::{Key, Role, Todo, key_of};
use crate::store::rows::RowState;

/// The rows that a bolder class has claimed, by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    None,
    /// It goes, unless Hermes reads its status, todo list or a uid from it.
    Restamped,
    /// It goes.
    LiveCopy,
}

/// For each row, whether it stays.
pub(super) fn kept(history: &History, claims: &[Claim]) -> Vec<bool> {
    let mut rule = Rule { history, claims, kept: vec![false; history.rows.len()] };
    rule.keep_one_of_each_text();
    rule.keep_the_status_row();
    rule.keep_the_todo_list();
    // Either step may keep a row that gives the other more to do.
    while rule.keep_uid_carriers() | rule.keep_displayed_rows() {}
    rule.kept
}

/// The row that Hermes shows for each group: the live one, or else the newest.
pub(super) fn displayed(
    history: &History,
    among: impl Iterator<Item = usize>,
    group: impl Fn(usize) -> Option<Key>,
) -> HashMap<Key, usize> {
    let mut shown = HashMap::default();
    for (key, at) in among.filter(|&at| history.rows[at].is_visible()).filter_map(|at| Some((group(at)?, at))) {
        let rank = |at: usize| (history.rows[at].state == RowState::Live, at);
        shown.entry(key).and_modify(|best| *best = std::cmp::max_by_key(*best, at, |&at| rank(at))).or_insert(at);
    }
    shown
}

struct Rule<'a> {
    history: &'a History,
    claims: &'a [Claim],
    kept: Vec<bool>,
}

impl<'a> Rule<'a> {
    fn unclaimed(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Entry)> + use<'a> {
        let claims = self.claims;
        self.history.rows.iter().enumerate().filter(move |&(at, _)| claims[at] == Claim::None)
    }

    fn present(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Entry)> + use<'a> {
        let claims = self.claims;
        self.history.rows.iter().enumerate().filter(move |&(at, _)| claims[at] != Claim::LiveCopy)
    }

    fn keep(&mut self, at: usize) -> bool {
        !std::mem::replace(&mut self.kept[at], true)
    }

    /// Every live row, and each text's oldest archived row, which holds its place in the display; or else its oldest row.
    fn keep_one_of_each_text(&mut self) {
        let mut is_held = vec![false; self.history.texts.len()];
        for state in [RowState::Archived, RowState::Live, RowState::Withdrawn] {
            for (at, row) in self.unclaimed().filter(|(_, row)| row.state == state) {
                self.kept[at] = !std::mem::replace(&mut is_held[row.text], true) || state == RowState::Live;
            }
        }
    }

    /// Hermes reads a session's status from its highest id.
    fn keep_the_status_row(&mut self) {
        if let Some((at, _)) = self.present().next_back() {
            self.keep(at);
        }
    }

    /// Hermes restores the newest todo result whose nearest earlier turn is its call. Each later result keeps that
    /// turn too, lest an older call move up and pair with it.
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
        let absorbed = |at| self.history.text_of(at).absorbed_uids.as_slice();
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

    /// Hermes groups rows for display in several ways, and in each the survivors must show the same text.
    fn keep_displayed_rows(&mut self) -> bool {
        let history = self.history;
        let by_identity = |at| history.text_of(at).display;
        // A user turn that was merged into a summary is grouped by the user's part of it, which only Hermes can find.
        let summaries: HashSet<Key> =
            history.texts.iter().filter(|text| text.is_summary).map(|text| text.message).collect();
        let by_message = |at| by_identity(at).and(summaries.get(&history.text_of(at).message).copied());
        let by_slot = |at: usize| by_identity(at).and(history.rows[at].slot).map(key_of);
        let unslotted = self.unclaimed().find(|(_, row)| row.is_visible() && row.slot.is_none());
        self.keep_displayed(by_identity)
            | self.keep_displayed(by_message)
            | match unslotted {
                None => self.keep_displayed(by_slot),
                Some((at, _)) => self.slots_would_mislead() && self.keep(at),
            }
    }

    /// Now, and once the live rows have been rewound.
    fn keep_displayed(&mut self, group: impl Fn(usize) -> Option<Key>) -> bool {
        let (history, mut changed) = (self.history, false);
        for hidden in [RowState::Withdrawn, RowState::Live] {
            let rows = || self.unclaimed().filter(|(_, row)| row.state != hidden).map(|(at, _)| at);
            let after = displayed(history, rows().filter(|&at| self.kept[at]), &group);
            for (key, at) in displayed(history, rows(), &group) {
                if after.get(&key).is_none_or(|&other| history.rows[other].text != history.rows[at].text) {
                    changed |= self.keep(at);
                }
            }
        }
        changed
    }

    /// One row without a slot makes Hermes work all slots out anew. Would it trust wrong ones once such rows are gone?
    fn slots_would_mislead(&self) -> bool {
        let survivors = || self.unclaimed().filter(|&(at, row)| self.kept[at] && row.is_visible());
        let mut first_ids = HashMap::default();
        let mut is_wrong = |(at, row): (usize, &Entry)| {
            self.history
                .text_of(at)
                .display
                .is_some_and(|key| row.slot != Some(*first_ids.entry(key).or_insert(row.id)))
        };
        survivors().all(|(_, row)| row.slot.is_some()) && survivors().any(&mut is_wrong)
    }
}
