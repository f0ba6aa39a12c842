//! Which rows remain in each of three scenarios (after optimize, dedupe or freeze), for size estimates.

/// One value for each scenario, indexed by [`OPTIMIZED`], [`DEDUPED`] and [`FROZEN`].
pub(super) type PerScenario<T> = [T; 3];

/// After an optimize: every row remains.
pub(super) const OPTIMIZED: usize = 0;
/// After a dedupe: the redundant rows are gone.
pub(super) const DEDUPED: usize = 1;
/// After a freeze: the ended sessions are gone.
pub(super) const FROZEN: usize = 2;

/// The most entries in [`Scenarios`]. If the ids span more, some share an entry, which only makes estimates less exact.
const MOST_PLACES: u64 = 1 << 26;

/// A bit set of the scenarios in which a row is removed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RemovedIn(u8);

impl RemovedIn {
    pub(super) fn without(self, scenario: usize) -> Self {
        Self(self.0 | 1 << scenario)
    }

    pub(super) fn stays_in(self, scenario: usize) -> bool {
        self.0 & 1 << scenario == 0
    }

    /// Adds `amount` to the total of each scenario in which the row remains.
    pub(super) fn add(self, amount: u64, totals: &mut PerScenario<u64>) {
        for (scenario, total) in totals.iter_mut().enumerate() {
            *total += amount * u64::from(self.stays_in(scenario));
        }
    }
}

/// The [`RemovedIn`] of every message, by id. It is a flat array for speed, since every search index posting is looked
/// up.
pub(super) struct Scenarios(Vec<RemovedIn>);

impl Scenarios {
    pub(super) fn for_ids(lowest: i64, highest: i64) -> Self {
        let places = highest.abs_diff(lowest).saturating_add(1).min(MOST_PLACES).next_power_of_two();
        Self(vec![RemovedIn::default(); places as usize])
    }

    pub(super) fn of(&self, id: i64) -> RemovedIn {
        self.0[self.place(id)]
    }

    pub(super) fn drop_in(&mut self, scenario: usize, id: i64) {
        let place = self.place(id);
        self.0[place] = self.0[place].without(scenario);
    }

    fn place(&self, id: i64) -> usize {
        id as usize & (self.0.len() - 1)
    }
}
