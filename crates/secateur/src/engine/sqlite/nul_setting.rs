//! Whether a connection's trigram tokenizer stops at a NUL. [`trigram`](super::trigram) says why that matters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtNul {
    Stop = 2,
    ReadOn = 3,
}

const UNASKED: u8 = 0;
const ASKED: u8 = 1;

/// The NUL setting that a connection shares with its tokenizer. It starts out unknown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trigram(Arc<AtomicU8>);

impl Trigram {
    pub(crate) fn set(&self, way: AtNul) {
        self.0.store(way as u8, Ordering::Relaxed);
    }

    /// The setting, if it is known. Otherwise records that it is needed, which `is_awaited` then reports.
    pub(crate) fn ask(&self) -> Option<AtNul> {
        match self.0.compare_exchange(UNASKED, ASKED, Ordering::Relaxed, Ordering::Relaxed) {
            Err(known) if known == AtNul::Stop as u8 => Some(AtNul::Stop),
            Err(known) if known == AtNul::ReadOn as u8 => Some(AtNul::ReadOn),
            _ => None,
        }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.0.load(Ordering::Relaxed) == ASKED
    }
}
