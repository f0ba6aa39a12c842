//! The keep rules that leave the history that Hermes displays unchanged, except that repeated messages may go.
//!
//! A *line* is a group of rows that is displayed as one message. A row's *slot* is its `display_order`.

use foldhash::{HashMap, HashSet};

use super::rule::{Claim, Rule};
use super::scan::Entry;
use crate::hermes::display::{Display, Line, Slots};
use crate::hermes::standing::Standings;
use crate::hermes::version::{Key, Version};

impl<'a> Rule<'a> {
    /// Keeps the rows that the displays of Hermes 0.22 and current Hermes need, both now and after a rewind of all live
    /// rows. Returns whether it kept any more rows.
    pub(super) fn keep_the_displays(&mut self) -> bool {
        let history = self.history;
        let unplaced = self.unclaimed().find(|(_, row)| row.is_visible() && !row.is_placed);
        let filled = if unplaced.is_some() { self.filled_slots() } else { HashMap::default() };
        let stored_slot = |row: &Version| row.slot;
        let filled_slot = |row: &Version| filled.get(&row.identity()).copied().or(row.slot);
        let slots: &[&Slots<'_>] = if unplaced.is_some() { &[&stored_slot, &filled_slot] } else { &[&stored_slot] };
        // Hermes groups a summary that has a user turn merged into it by the user's text, which we cannot extract. So
        // also try grouping summaries by role and timestamp.
        let summaries: HashSet<Key> =
            history.texts.iter().filter(|text| text.is_summary).map(|text| text.version.event_key).collect();

        let mut changed = false;
        for is_rewound in [false, true] {
            let before = Display::of(self.present().map(|(_, row)| &row.version), is_rewound);
            changed |= self.keep_lines(&before, is_rewound, |it| it.lines(|row| Some(row.identity())));
            changed |=
                self.keep_lines(&before, is_rewound, |it| it.lines(|row| summaries.get(&row.event_key).copied()));
            if unplaced.is_none() {
                changed |= self.keep_lines(&before, is_rewound, |it| it.lines(|row| row.slot.map(i64::cast_unsigned)));
            }
            changed |= self.keep_newest_states(&before, is_rewound);
            changed |= self.keep_rows_relied_on(&before.summary_hosts());
            for slot in slots {
                changed |= self.keep_rows_relied_on(&before.later_copies(slot));
                changed |= self.keep_lines(&before, is_rewound, |it| it.resumed(slot));
            }
            changed |= self.keep_lines(&before, is_rewound, |it| it.paged(&filled_slot));
        }
        changed |= unplaced.is_some_and(|(at, _)| self.slots_would_mislead() && self.keep(at));
        changed || self.keep_standings()
    }

    /// Keeps the withdrawn rows that hide messages of the parent session. A segment starts with copies of its parent's
    /// rows, and if such a copy is withdrawn, current Hermes hides the parent's row too.
    pub(super) fn keep_what_hides_the_parents_rows(&mut self) {
        if !self.history.has_parent {
            return;
        }
        let newest = Display::of(self.present().map(|(_, row)| &row.version), false).newest_by_token();
        let mut seen = HashSet::default();
        for (_, first) in self.present().filter(|(_, row)| row.uid.is_some_and(|uid| seen.insert(uid))) {
            let last = newest[&first.identity()];
            if !last.is_visible() {
                self.keep_row(last);
            }
        }
    }

    fn survivors(&self) -> impl Iterator<Item = &'a Entry> {
        self.present().filter(|&(at, _)| self.kept[at]).map(|(_, row)| row)
    }

    fn display_after(&self, is_rewound: bool) -> Display<'a> {
        Display::of(self.survivors().map(|row| &row.version), is_rewound)
    }

    fn keep_row(&mut self, row: &Version) -> bool {
        self.keep(self.history.position(row))
    }

    /// Keeps enough rows that each line from `read` has the same position and text afterwards. A line may disappear
    /// only if it repeats one that stays.
    fn keep_lines(
        &mut self,
        before: &Display<'a>,
        is_rewound: bool,
        read: impl Fn(&Display<'a>) -> Vec<Line<'a>>,
    ) -> bool {
        let history = self.history;
        let lines = read(before);
        if lines.is_empty() {
            return false;
        }
        let after: HashMap<_, _> = read(&self.display_after(is_rewound)).into_iter().map(|it| (it.group, it)).collect();
        let mut changed = false;
        let mut shown_above = HashSet::default();
        let mut shown_wordings = HashSet::default();
        let mut restamped = Vec::new();
        for line in lines {
            let at = history.position(line.chosen);
            let stays = after.get(&line.group);
            if line.is_undone {
                changed |= stays.is_some_and(|stays| !stays.is_undone) && self.keep(at);
                continue;
            }
            match stays {
                None if self.claims[at] == Claim::Restamped => {
                    restamped.push(at);
                    continue;
                }
                None if history.uid_and_wording(at).is_some_and(|key| shown_above.contains(&key)) => continue,
                Some(stays)
                    if !stays.is_undone
                        && history.rows[history.position(stays.chosen)].text == history.rows[at].text => {}
                _ => changed |= self.keep(at),
            }
            changed |= self.keep_row(line.first);
            shown_above.extend(history.uid_and_wording(at));
            shown_wordings.insert(history.text_of(at).wording);
        }
        for at in restamped {
            changed |= shown_wordings.insert(history.text_of(at).wording) && self.keep(at);
        }
        changed
    }

    /// Current Hermes hides a message if its newest row is withdrawn. Keeps that row if removing it would show or hide
    /// the message.
    fn keep_newest_states(&mut self, before: &Display<'a>, is_rewound: bool) -> bool {
        let newest = before.newest_by_token();
        let mut changed = false;
        for (token, survivor) in self.display_after(is_rewound).newest_by_token() {
            changed |=
                before.is_visible(survivor) != before.is_visible(newest[&token]) && self.keep_row(newest[&token]);
        }
        changed
    }

    /// Keeps the rows that kept rows depend on. `relied_on` maps a row's id to the row that decides its display.
    fn keep_rows_relied_on(&mut self, relied_on: &HashMap<i64, &'a Version>) -> bool {
        let needed: Vec<_> = self.survivors().filter_map(|row| relied_on.get(&row.id)).collect();
        needed.into_iter().fold(false, |changed, row| self.keep_row(row) | changed)
    }

    /// Keeps all rows of a message if removing some would change which of its rows Secateur takes for twins or finds in
    /// a search.
    fn keep_standings(&mut self) -> bool {
        let before = Standings::of(self.present().map(|(_, row)| &row.version));
        let after = Standings::of(self.survivors().map(|row| &row.version));
        let standing = |of: &Standings, row: &Version| (of.is_twin(row), of.is_searchable(row));
        let misread = self.survivors().filter(|row| standing(&before, row) != standing(&after, row));
        let messages: HashSet<Key> = misread.map(|row| before.message(row)).collect();
        let needed = self.present().filter(|(_, row)| messages.contains(&before.message(row)));
        needed.fold(false, |changed, (at, _)| self.keep(at) | changed)
    }

    /// The slot that current Hermes gives each identity when it fills in missing slots: that of its first visible row.
    fn filled_slots(&self) -> HashMap<Key, i64> {
        let newest_first = self.present().rev().filter(|(_, row)| row.is_visible());
        newest_first.map(|(_, row)| (row.identity(), row.slot.filter(|_| row.is_placed).unwrap_or(row.id))).collect()
    }

    /// Whether the remaining rows would all have slots, some of them wrong. Hermes recomputes a session's slots only
    /// while some row lacks one, so it would then trust the wrong ones.
    fn slots_would_mislead(&self) -> bool {
        let visible = || self.survivors().filter(|row| row.is_visible());
        let mut first_ids = HashMap::default();
        let is_wrong = |row: &Entry| row.slot != Some(*first_ids.entry(row.identity()).or_insert(row.id));
        visible().all(|row| row.is_placed) && visible().filter(|row| !row.is_model_only).any(is_wrong)
    }
}
