//! Writing many messages in steps: batches of rows, and pauses between transactions if anyone may be waiting.

use std::time::{Duration, Instant};

use super::tables::Record;
use crate::disk::holders::holders;
use crate::error::Result;
use crate::progress::{Progress, step};
use crate::store::{Store, Tx};
use crate::work::pace::Pace;

pub(super) const BATCH_ROWS: usize = 250;
const BATCH_BYTES: usize = 1 << 20;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// The rows for one statement.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) rows: Vec<Record>,
    bytes: usize,
}

impl Batch {
    pub(super) fn push(&mut self, row: Record) {
        self.bytes += row.0.iter().filter_map(|(_, cell)| cell.bytes()).map(<[u8]>::len).sum::<usize>();
        self.rows.push(row);
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }
}

/// Keeps a [`Pace`] only while another process has the store open.
pub(super) struct Steps<'a> {
    progress: &'a dyn Progress,
    pace: Pace<'a>,
    /// When we last looked for holders, and whether there were any.
    shared: Option<(Instant, bool)>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(progress: &'a dyn Progress) -> Self {
        Self { progress, pace: Pace::new(progress), shared: None }
    }

    pub(super) fn write<T>(&mut self, store: &mut Store, work: impl FnMut(&Tx<'_>) -> Result<T>) -> Result<T> {
        if self.shared.is_none_or(|(looked, _)| looked.elapsed() > LOOK_AGAIN) {
            self.shared = Some((Instant::now(), !holders(store.path())?.is_empty()));
        }
        match self.shared {
            Some((_, true)) => self.pace.write(store, work),
            _ => step(self.progress, 0).and_then(|()| store.write(work)),
        }
    }
}
