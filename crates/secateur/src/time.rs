//! The current time, and timestamps for new rows.

/// The current time in Unix seconds, the format of the store's timestamps.
pub(crate) fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

/// Gives each row of a batch a later timestamp than the last. With equal times, equal messages would look like copies.
pub(crate) struct RowClock(f64);

impl RowClock {
    pub(crate) fn starting_at(seconds: f64) -> Self {
        Self(seconds)
    }

    pub(crate) fn tick(&mut self) -> f64 {
        self.0 += 1e-6;
        self.0
    }
}
