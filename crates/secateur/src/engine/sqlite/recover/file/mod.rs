//! Our own reader of SQLite's file format. It trusts no header, and checks every count and pointer before use.

pub(super) mod catalog;
pub(super) mod image;
mod known_tables;
pub(super) mod logs;
pub(super) mod page;
pub(super) mod record;
pub(super) mod survey;
pub(super) mod table;
pub(super) mod tree;
