//! A model of how Hermes displays a session.
//!
//! Hermes groups the rows that hold the same message. It shows one *line* for each group, at the position of the
//! group's first row.

use foldhash::HashMap;

use crate::hermes::row::RowState;
use crate::hermes::version::{Key, Version};

/// A group of rows that is displayed as one message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line<'a> {
    pub(crate) group: Key,
    /// The group's first row, which sets the line's position.
    pub(crate) first: &'a Version,
    /// The row that is shown: the live one, or else the newest.
    pub(crate) chosen: &'a Version,
    /// Whether current Hermes hides the line because it considers the turn undone.
    pub(crate) is_undone: bool,
}

/// Returns a row's slot (`display_order`), either as it is stored or as Hermes would fill it in.
pub(crate) type Slots<'s> = dyn Fn(&Version) -> Option<i64> + 's;

/// The rows of one session from which a display is computed.
pub(crate) struct Display<'a> {
    rows: Vec<&'a Version>,
    /// Whether to treat the live rows as withdrawn, which simulates a rewind.
    is_rewound: bool,
}

impl<'a> Display<'a> {
    /// The rows must come in id order.
    pub(crate) fn of(rows: impl IntoIterator<Item = &'a Version>, is_rewound: bool) -> Self {
        Self { rows: rows.into_iter().collect(), is_rewound }
    }

    pub(crate) fn is_visible(&self, row: &Version) -> bool {
        row.is_visible() && !(self.is_rewound && row.state == RowState::Live)
    }

    fn displayable(&self) -> impl Iterator<Item = &'a Version> {
        self.rows.iter().copied().filter(|row| self.is_visible(row) && !row.is_model_only)
    }

    /// The lines of Hermes 0.22, which groups rows by identity or by slot. A row without a group is left out.
    pub(crate) fn lines(&self, group: impl Fn(&Version) -> Option<Key>) -> Vec<Line<'a>> {
        let mut lines: Vec<Line<'a>> = Vec::new();
        let mut places = HashMap::default();
        for (group, row) in self.displayable().filter_map(|row| Some((group(row)?, row))) {
            let place = *places.entry(group).or_insert(lines.len());
            match lines.get_mut(place) {
                None => lines.push(Line { group, first: row, chosen: row, is_undone: false }),
                Some(line) if is_preferred_to(row, line.chosen) => line.chosen = row,
                Some(_) => {}
            }
        }
        lines
    }

    /// The lines that current Hermes shows when it reads the session page by page.
    pub(crate) fn paged(&self, slot: &Slots<'_>) -> Vec<Line<'a>> {
        let skipped = self.later_copies(slot);
        self.lines(|row| slot(row).filter(|_| !skipped.contains_key(&row.id)).map(i64::cast_unsigned))
    }

    /// The lines that current Hermes shows when it resumes the session.
    pub(crate) fn resumed(&self, slot: &Slots<'_>) -> Vec<Line<'a>> {
        let skipped = self.later_copies(slot);
        let hosts = self.summary_hosts();
        let newest = self.newest_by_token();
        let group = |row: &Version| hosts.get(&row.id).map_or(row.identity(), |host| host.identity());
        let mut lines = self.lines(|row| (!skipped.contains_key(&row.id)).then(|| group(row)));
        for line in &mut lines {
            line.is_undone = keys_of(line.chosen).any(|token| !self.is_visible(newest[&token]));
        }
        lines
    }

    /// The tool results that current Hermes skips as later copies. Maps the id of each to the archived row that is
    /// shown instead.
    pub(crate) fn later_copies(&self, slot: &Slots<'_>) -> HashMap<i64, &'a Version> {
        let results = || {
            let results = self.displayable().filter(|row| row.is_result);
            results.filter_map(|row| Some(((row.uid?, row.event_key), slot(row)?, row)))
        };
        let mut originals = HashMap::default();
        for (message, slot, row) in results().filter(|(.., row)| row.state == RowState::Archived) {
            let lowest = originals.entry(message).or_insert((slot, row));
            if slot < lowest.0 {
                *lowest = (slot, row);
            }
        }
        let later_copy = |(message, slot, row): (_, i64, &Version)| {
            let &(first_slot, first) = originals.get(&message)?;
            (first_slot < slot || first_slot == slot && first.id < slot.min(row.id)).then_some((row.id, first))
        };
        results().filter_map(later_copy).collect()
    }

    /// Maps the id of each summary that was merged into a message to that message's first row. The two are displayed as
    /// one line.
    pub(crate) fn summary_hosts(&self) -> HashMap<i64, &'a Version> {
        let mut first_rows = HashMap::default();
        let mut hosts = HashMap::default();
        for (uid, row) in self.displayable().filter_map(|row| Some((row.uid?, row))) {
            match row.is_summary {
                true => hosts.extend(first_rows.get(&uid).map(|&host| (row.id, host))),
                false => _ = first_rows.entry(uid).or_insert(row),
            }
        }
        hosts
    }

    /// The newest row for each identity and each uid. Current Hermes hides a line if the newest row with the line's
    /// identity, or with one of its uids, is withdrawn.
    pub(crate) fn newest_by_token(&self) -> HashMap<Key, &'a Version> {
        self.rows.iter().flat_map(|&row| keys_of(row).map(move |token| (token, row))).collect()
    }
}

/// Whether `row` is preferred to `other` as the row to show for a message: a live row wins, and then the newer one.
pub(crate) fn is_preferred_to(row: &Version, other: &Version) -> bool {
    let rank = |row: &Version| (row.state == RowState::Live, row.id);
    rank(row) > rank(other)
}

fn keys_of(row: &Version) -> impl Iterator<Item = Key> {
    [row.identity()].into_iter().chain(row.uid).chain(row.absorbed.iter().copied())
}
