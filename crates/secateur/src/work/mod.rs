//! Long work on a store: on several cores, in short steps beside Hermes, or as a rewrite of the whole file.

pub(crate) mod crew;
pub(crate) mod pace;
pub(crate) mod rebuild;
pub(crate) mod soundness;
pub(crate) mod space;
