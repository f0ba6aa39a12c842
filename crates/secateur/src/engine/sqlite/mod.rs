//! The engine for a SQLite file in Hermes's own format. All SQL is in this module, along with everything that only a
//! file has: the cold file, undo files and maintenance.

mod cjk;
pub(crate) mod cold;
mod create;
pub(crate) mod db;
mod derived;
mod display_trigger;
mod driver;
mod ffi;
mod file_engine;
mod fts;
pub(crate) mod holders;
mod index_state;
mod indexes;
pub(crate) mod journal;
mod leases;
mod ledger;
pub(crate) mod maintain;
mod meta;
mod notes;
mod nul_setting;
mod open;
pub(crate) mod output;
mod place;
pub(crate) mod reader;
pub(crate) mod recover;
mod removal;
mod rows;
mod scan;
mod schema;
mod search;
mod session_files;
mod sessions;
mod spilled;
mod tables;
mod trigram;
pub(crate) mod undo_file;
mod varint;
pub(crate) mod work;
mod writer;

pub(crate) use file_engine::Sqlite;
