//! The futures that are sized side by side, and which rows each keeps.

/// A figure for each future.
pub(super) type Futures<T> = [T; 3];

/// Every row stays.
pub(super) const OPTIMIZED: usize = 0;
/// The redundant rows go.
pub(super) const DEDUPED: usize = 1;
/// The ended sessions go.
pub(super) const FROZEN: usize = 2;

/// Ids that lie further apart than this share a place, which can only blur an estimate.
const MOST_PLACES: u64 = 1 << 26;

/// The futures that one row is missing from.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fate(u8);

impl Fate {
    pub(super) fn without(self, future: usize) -> Self {
        Self(self.0 | 1 << future)
    }

    pub(super) fn stays_in(self, future: usize) -> bool {
        self.0 & 1 << future == 0
    }

    /// Adds to the figure of each future that keeps the row.
    pub(super) fn add(self, amount: u64, totals: &mut Futures<u64>) {
        for (future, total) in totals.iter_mut().enumerate() {
            *total += amount * u64::from(self.stays_in(future));
        }
    }
}

/// The fate of every message, in a plain table, since each entry of a search index is looked up in it.
pub(super) struct Scenarios(Vec<Fate>);

impl Scenarios {
    pub(super) fn for_ids(lowest: i64, highest: i64) -> Self {
        let places = highest.abs_diff(lowest).saturating_add(1).min(MOST_PLACES).next_power_of_two();
        Self(vec![Fate::default(); places as usize])
    }

    pub(super) fn of(&self, id: i64) -> Fate {
        self.0[self.place(id)]
    }

    pub(super) fn drop_in(&mut self, future: usize, id: i64) {
        let place = self.place(id);
        self.0[place] = self.0[place].without(future);
    }

    fn place(&self, id: i64) -> usize {
        id as usize & (self.0.len() - 1)
    }
}
