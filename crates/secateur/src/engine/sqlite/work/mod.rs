//! Long work on a store: on several cores, in short steps beside Hermes, or as a rewrite of the whole file.

pub(crate) mod pool;
pub(crate) mod rebuild;
pub(crate) mod soundness;
pub(crate) mod space;
pub(crate) mod steps;
pub(crate) mod throttle;
