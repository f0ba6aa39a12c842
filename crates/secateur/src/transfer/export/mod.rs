//! Writing sessions out, one row at a time and each session from one snapshot.

pub(crate) mod files;
mod html;
mod jsonl;
mod markdown;
pub(crate) mod plan;
mod shown;
mod subject;
pub(crate) mod writer;
