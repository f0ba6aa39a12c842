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

/// The setting that a connection's tokenizer follows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trigram(Arc<AtomicU8>);

impl Trigram {
    pub(crate) fn set(&self, way: AtNul) {
        self.0.store(way as u8, Ordering::Relaxed);
    }

    /// The way, if it is known. Otherwise notes that somebody needs it.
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
