//! The library, through its public interface.
//!
//! Each engine has a module that runs all of `behaviour/` on it, and holds the tests that concern it alone.
#![allow(clippy::unwrap_used)]

mod sqlite;
mod support;
