//! Tests of the `secateur` binary, as a user runs it.
#![allow(clippy::unwrap_used)]

mod context;
mod inspect;
mod integrations;
mod reference;
mod shrink;
mod support;
mod transfer;
mod trust;
mod upkeep;
