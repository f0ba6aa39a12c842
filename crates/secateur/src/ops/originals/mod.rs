//! Copying the originals of a session's stubs from its ancestors.
//!
//! A branch copies its parent's stubs but not the twins that hold their originals. So before it is separated from its
//! ancestors, as by a delete, export or freeze, it gets its own twins. A session that needs such copies is an *heir*.

mod adopt;
mod find;
mod summaries;

pub(crate) use adopt::{
    add_twins, adopt_in_groups, adopt_originals, missing_twins, rows_for_summaries, twins_for, twins_to_adopt,
};
pub(crate) use find::{Inheritance, inherited_across};
