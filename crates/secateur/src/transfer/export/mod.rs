//! Exporting sessions. Rows are streamed one at a time, and each session is read from one snapshot.

mod dropped;
pub(crate) mod files;
mod html;
mod jsonl;
mod markdown;
mod masks;
pub(crate) mod plan;
mod rendered;
mod shown;
mod subject;
pub(crate) mod writer;
