//! Writing in many transactions, with more pauses between them if another process may be waiting.

use std::time::{Duration, Instant};

use super::throttle::Throttle;
use crate::engine::sqlite::db::{DbWriter, Tx};
use crate::engine::sqlite::holders::is_held;
use crate::error::Result;
use crate::progress::Progress;

const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The time between pauses while we seem to be alone. Another thread's connection cannot be seen, and without a WAL
/// neither can another user's.
const LONG_BURST: Duration = Duration::from_secs(1);

/// A [`Throttle`] that pauses seldom unless another process has the store open.
pub(crate) struct Steps<'a> {
    throttle: Throttle<'a>,
    /// When we last checked whether another process has the store open, and the answer.
    shared: Option<(Instant, bool)>,
}

impl<'a> Steps<'a> {
    pub(crate) fn new(progress: &'a dyn Progress) -> Self {
        Self { throttle: Throttle::new(progress), shared: None }
    }

    /// Whether another process had the store open a moment ago.
    pub(crate) fn is_shared(&mut self, store: &DbWriter) -> bool {
        if self.shared.is_none_or(|(looked, _)| looked.elapsed() > LOOK_AGAIN) {
            self.shared = Some((Instant::now(), is_held(store.path())));
        }
        matches!(self.shared, Some((_, true)))
    }

    pub(crate) fn write<T>(&mut self, store: &mut DbWriter, work: impl FnMut(&Tx<'_>) -> Result<T>) -> Result<T> {
        match self.is_shared(store) {
            true => self.throttle.write(store, work),
            false => self.throttle.write_in_bursts_of(LONG_BURST, store, work),
        }
    }
}
