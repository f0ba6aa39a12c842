//! One session in a cold file: the encoding of its rows, and its manifest, which lists the records that hold them.

use std::fs::File;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::record::{Kind, Link, damaged};
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, Table};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::record::Record;

/// A value of at least this size is stored once, in a record of its own, and rows refer to it.
pub(super) const SHARED_BYTES: usize = 4096;

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;
const SHARED_TEXT: u8 = 5;
const SHARED_BLOB: u8 = 6;

/// A session in the cold file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrozenSession {
    /// Its id.
    pub id: String,
    /// Where the conversation took place.
    pub source: String,
    /// Its title.
    pub title: Option<String>,
    /// The session that it continues or branches from.
    pub parent_id: Option<String>,
    /// Unix seconds; `None` if the stored value is not a number.
    pub started_at: Option<f64>,
    /// The time of its newest message.
    pub last_message_at: Option<f64>,
    /// When it was frozen.
    pub frozen_at: f64,
    /// Its number of message rows, in any state.
    pub rows: u64,
    /// The size of its values before compression.
    pub bytes: u64,
    /// A tag shared by the sessions that current Hermes's ledger lists as one conversation. They are thawed and deleted
    /// together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
}

impl FrozenSession {
    /// Whether a session with the same id and this start time is the same session.
    pub(crate) fn started_like(&self, started_at: Option<f64>) -> bool {
        self.started_at == started_at || self.started_at == started_at.filter(|time| TIMESTAMPS.contains(time))
    }

    /// Sets the row's parent to `parent_id`. If a parent is deleted or renamed after the freeze, only `parent_id` is
    /// updated, and not the frozen row.
    pub(crate) fn correct_parent(&self, row: &mut Record) {
        if row.text("parent_session_id") != self.parent_id {
            row.set("parent_session_id", self.parent_id.clone());
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) session: FrozenSession,
    pub(super) tables: Vec<Table>,
    /// The rows of every table but `messages`, the session's own row first.
    pub(super) head: Vec<Link>,
    pub(super) messages: Vec<Link>,
    pub(super) values: Vec<Link>,
    /// The position in `values` of the list of the messages' words, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) words: Option<u32>,
}

impl Manifest {
    pub(super) fn parts(&self) -> impl Iterator<Item = Link> {
        self.head.iter().chain(&self.messages).chain(&self.values).copied()
    }
}

/// Appends a row to a block. `share` stores a large value and gives its position in the manifest's list.
pub(super) fn encode_row(
    block: &mut Vec<u8>,
    table: usize,
    cells: &[Cell],
    mut share: impl FnMut(&[u8]) -> Result<u32>,
) -> Result<()> {
    block.extend((table as u16).to_le_bytes());
    for cell in cells {
        match cell {
            Cell::Null => block.push(NULL),
            Cell::Integer(number) => block.extend([INTEGER].into_iter().chain(number.to_le_bytes())),
            Cell::Real(number) => block.extend([REAL].into_iter().chain(number.to_le_bytes())),
            Cell::Text(bytes) | Cell::Blob(bytes) => {
                let (inline, shared) =
                    if matches!(cell, Cell::Text(_)) { (TEXT, SHARED_TEXT) } else { (BLOB, SHARED_BLOB) };
                if bytes.len() >= SHARED_BYTES {
                    block.extend([shared].into_iter().chain(share(bytes)?.to_le_bytes()));
                } else {
                    block.extend([inline].into_iter().chain((bytes.len() as u32).to_le_bytes()));
                    block.extend_from_slice(bytes);
                }
            }
        }
    }
    Ok(())
}

/// A value in a block of rows: either the value itself, or the index of a shared one.
enum Slot<'a> {
    Plain(Cell),
    Inline(u8, &'a [u8]),
    Shared(u8, u32),
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn decode_slot<'a>(bytes: &mut &'a [u8]) -> Option<Slot<'a>> {
    Some(match take(bytes)? {
        [NULL] => Slot::Plain(Cell::Null),
        [INTEGER] => Slot::Plain(Cell::Integer(i64::from_le_bytes(take(bytes)?))),
        [REAL] => Slot::Plain(Cell::Real(f64::from_le_bytes(take(bytes)?))),
        [tag @ (TEXT | BLOB)] => {
            let length = u32::from_le_bytes(take(bytes)?);
            Slot::Inline(tag, bytes.split_off(..length as usize)?)
        }
        [tag @ (SHARED_TEXT | SHARED_BLOB)] => Slot::Shared(tag, u32::from_le_bytes(take(bytes)?)),
        _ => return None,
    })
}

/// Splits a block into rows, each as the index of its table and its encoded values. `None` if it is malformed.
fn split_rows<'a>(mut block: &'a [u8], tables: &[Table]) -> Option<Vec<(usize, &'a [u8])>> {
    let mut rows = Vec::new();
    while !block.is_empty() {
        let table = usize::from(u16::from_le_bytes(take(&mut block)?));
        let start = block;
        tables.get(table)?.columns.iter().try_for_each(|_| decode_slot(&mut block).map(drop))?;
        rows.push((table, &start[..start.len() - block.len()]));
    }
    Some(rows)
}

/// Which of a session's rows to read, and how much of each.
#[derive(Clone, Copy)]
pub(crate) enum Reading<'a> {
    /// All but the messages.
    Head,
    /// The session's own row, without its prompt.
    Summary,
    Messages,
    /// These columns of the messages, newest first. The others read as NULL.
    Newest(&'a [&'a str]),
}

/// A session whose manifest has been read.
pub(crate) struct Frozen<'a> {
    pub(super) file: &'a File,
    pub(super) manifest: Manifest,
}

impl<'a> Frozen<'a> {
    pub(super) fn read(file: &'a File, link: Link) -> Result<Self> {
        let manifest: Manifest = link.read_json(file, Kind::Session)?;
        let is_named = |at: usize, name| manifest.tables.get(at).is_some_and(|table: &Table| table.name == name);
        match is_named(SESSIONS, "sessions") && is_named(MESSAGES, "messages") {
            true => Ok(Self { file, manifest }),
            false => Err(damaged(format!("the record at byte {} lacks the two main tables", link.at))),
        }
    }

    pub(crate) fn about(&self) -> &FrozenSession {
        &self.manifest.session
    }

    pub(crate) fn tables(&self) -> &[Table] {
        &self.manifest.tables
    }

    /// The list of the words in its messages. `None` if it has none, or if that is damaged.
    pub(super) fn words(&self) -> Option<Vec<u8>> {
        self.manifest.values.get(self.manifest.words? as usize)?.read(self.file, Kind::Value).ok()
    }

    /// Verifies the checksum of each of the session's records.
    pub(crate) fn verify(&self) -> Result<()> {
        let Manifest { head, messages, values, .. } = &self.manifest;
        let rows = head.iter().chain(messages).map(|link| (link, Kind::Rows));
        rows.chain(values.iter().map(|link| (link, Kind::Value)))
            .try_for_each(|(link, kind)| link.read(self.file, kind).map(drop))
    }

    /// The session's row of `sessions`, and its rows in all other tables except `messages`.
    pub(crate) fn head(&self, reading: Reading<'_>) -> Result<(Record, Vec<(usize, Record)>)> {
        let mut rows = Vec::new();
        self.each_row(reading, |table, cells| {
            rows.push((table, self.tables()[table].record(cells)));
            Ok(ControlFlow::Continue(()))
        })?;
        match rows.first() {
            Some((SESSIONS, _)) => Ok((rows.remove(0).1, rows)),
            _ => Err(damaged("the session's own row is missing")),
        }
    }

    /// Visits rows with the position of their table. One block and one row are in memory at a time.
    pub(crate) fn each_row(
        &self,
        reading: Reading<'_>,
        mut visit: impl FnMut(usize, Vec<Cell>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let blocks: Vec<_> = match reading {
            Reading::Head | Reading::Summary => self.manifest.head.iter().collect(),
            Reading::Messages => self.manifest.messages.iter().collect(),
            Reading::Newest(_) => self.manifest.messages.iter().rev().collect(),
        };
        for link in blocks {
            let malformed = || damaged(format!("the rows at byte {} are malformed", link.at));
            let block = link.read(self.file, Kind::Rows)?;
            let mut rows = split_rows(&block, self.tables()).ok_or_else(malformed)?;
            match reading {
                Reading::Summary => rows.retain(|(table, _)| *table == SESSIONS),
                Reading::Newest(_) => rows.reverse(),
                _ => {}
            }
            for (table, mut bytes) in rows {
                let cells = self.tables()[table].columns.iter().map(|column| {
                    let slot = decode_slot(&mut bytes).ok_or_else(malformed)?;
                    match reading {
                        Reading::Summary if column.name == "system_prompt" => Ok(Cell::Null),
                        Reading::Newest(wanted) if !wanted.contains(&column.name.as_str()) => Ok(Cell::Null),
                        _ => self.value_of(slot),
                    }
                });
                if visit(table, cells.collect::<Result<_>>()?)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn value_of(&self, slot: Slot<'_>) -> Result<Cell> {
        let (tag, bytes) = match slot {
            Slot::Plain(cell) => return Ok(cell),
            Slot::Inline(tag, bytes) => (tag, bytes.to_vec()),
            Slot::Shared(tag, at) => {
                let link = self.manifest.values.get(at as usize).ok_or_else(|| damaged("a row names no value"))?;
                (tag, link.read(self.file, Kind::Value)?)
            }
        };
        Ok(if matches!(tag, TEXT | SHARED_TEXT) { Cell::Text(bytes) } else { Cell::Blob(bytes) })
    }
}
