//! Whole rows, including columns that we do not know. Sessions are copied between stores and files in this form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::columns::DISPLAY_COLUMNS;
use crate::json::RawObject;
use crate::message::MessageId;

/// Since 0.22, Hermes keeps each system prompt once in this table, under its hash.
pub(crate) const PROMPTS: &str = "system_prompts";

/// One row that is being read, and that borrows its values from the engine.
#[derive(Clone, Copy)]
pub(crate) struct RowRef<'a> {
    pub(crate) names: &'a [&'a str],
    pub(crate) cells: &'a [CellRef<'a>],
}

impl<'a> RowRef<'a> {
    /// NULL for a column that the store lacks, or that was not asked for.
    pub(crate) fn get(&self, column: &str) -> CellRef<'a> {
        let position = self.names.iter().position(|name| *name == column);
        position.and_then(|at| self.cells.get(at).copied()).unwrap_or(CellRef::Null)
    }

    /// Empty for NULL and for a number.
    pub(crate) fn bytes(&self, column: &str) -> &'a [u8] {
        self.get(column).bytes().unwrap_or_default()
    }

    pub(crate) fn message_id(&self) -> MessageId {
        MessageId(self.get("id").integer().unwrap_or_default())
    }

    pub(crate) fn to_record(self) -> Record {
        Record(self.names.iter().zip(self.cells).map(|(&name, &cell)| (name.to_owned(), cell.into())).collect())
    }
}

/// One row, by column name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Record(pub(crate) Vec<(String, Cell)>);

impl Record {
    pub(crate) fn get(&self, column: &str) -> &Cell {
        self.0.iter().find(|(name, _)| name == column).map_or(&Cell::Null, |(_, cell)| cell)
    }

    pub(crate) fn text(&self, column: &str) -> Option<String> {
        self.get(column).text().map(String::from)
    }

    /// A message's `display_metadata`, or an empty object where that is missing or broken.
    pub(crate) fn metadata(&self) -> RawObject {
        self.text("display_metadata").and_then(|text| RawObject::parse(&text)).unwrap_or_default()
    }

    pub(crate) fn has(&self, column: &str) -> bool {
        self.0.iter().any(|(name, _)| name == column)
    }

    pub(crate) fn set(&mut self, column: &str, value: impl Into<Cell>) {
        match self.0.iter_mut().find(|(name, _)| name == column) {
            Some((_, cell)) => *cell = value.into(),
            None => self.0.push((column.to_owned(), value.into())),
        }
    }

    pub(crate) fn take(&mut self, column: &str) -> Cell {
        self.0.iter().position(|(name, _)| name == column).map_or(Cell::Null, |at| self.0.remove(at).1)
    }

    /// The names of the non-NULL columns that the target table lacks. The display columns are left out, because Hermes
    /// recomputes them.
    pub(crate) fn columns_without_place(&self, table_has: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        let filled = self.0.iter().filter(|(_, cell)| !cell.is_null()).map(|(name, _)| name.as_str());
        filled.filter(move |name| !table_has(name) && !DISPLAY_COLUMNS.contains(name))
    }
}

impl<const N: usize> From<[(&str, Cell); N]> for Record {
    fn from(cells: [(&str, Cell); N]) -> Self {
        Self(cells.map(|(name, cell)| (name.to_owned(), cell)).into())
    }
}

/// Everything that a store holds of one session, except its messages.
#[derive(Debug, Clone, Default)]
pub(crate) struct SessionRecord {
    /// Its row of `sessions`.
    pub(crate) row: Record,
    /// Its rows in other tables, such as its prompt and its usage, each with the table's name.
    pub(crate) dependants: Vec<(String, Record)>,
    /// The columns that its store has and a newly created store lacks, by table.
    pub(crate) extra_columns: BTreeMap<String, Vec<ExtraColumn>>,
}

impl SessionRecord {
    /// Its system prompt, from the table of prompts or else from its own row.
    pub(crate) fn system_prompt(&self) -> &Cell {
        let hash = self.row.get("system_prompt_hash");
        let shared = self.dependants.iter().find(|(table, row)| table == PROMPTS && row.get("hash") == hash);
        shared.map_or(self.row.get("system_prompt"), |(_, row)| row.get("prompt"))
    }
}

/// A column that a later Hermes or another program has added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExtraColumn {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) declared_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<i64>,
}

pub(crate) const BATCH_ROWS: usize = 250;
const BATCH_BYTES: usize = 1 << 20;

/// Rows that are collected to be inserted together, up to a limit on their number and size.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) rows: Vec<Record>,
    bytes: usize,
}

impl Batch {
    pub(crate) fn push(&mut self, row: Record) {
        self.bytes += row.0.iter().filter_map(|(_, cell)| cell.bytes()).map(<[u8]>::len).sum::<usize>();
        self.rows.push(row);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }
}
