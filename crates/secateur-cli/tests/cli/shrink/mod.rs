//! Dedupe, undo and optimize.
