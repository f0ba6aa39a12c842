//! Support for long maintenance jobs: a thread pool, throttled writes, safety checks and rewriting the whole file.

pub(crate) mod pool;
pub(crate) mod rebuild;
pub(crate) mod soundness;
pub(crate) mod space;
pub(crate) mod steps;
pub(crate) mod throttle;
