//! The undo file's format, as `docs/formats/undo-file.md` describes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::hermes::cell::{Cell, CellRef, hash_value};
use crate::lines::MAX_LINE_BYTES;
use crate::remedy::Remedy;

const MAGIC: &str = "secateur-undo ";
const VERSION: u32 = 2;
const COMPRESSION_LEVEL: i32 = 6;

/// One line of JSON, in a zstd frame with a checksum. A file has a `Header`, any number of `Batch` lines, and an `End`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Header(Header),
    Batch(Batch),
    End { rows: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) store_id: String,
    pub(crate) created_at: f64,
    /// The columns of `messages`. Everything else names a column by its position here.
    pub(crate) columns: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) session: Value,
    /// Distinguishes the session from a later one with the same id. Absent in version 1, and for rows without a
    /// session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) started_at: Option<Value>,
    pub(crate) groups: Vec<Group>,
}

/// Removed rows whose `borrowed` columns are not saved, because they equal those of a kept row, the `survivor`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) survivor: i64,
    pub(crate) borrowed: Vec<usize>,
    /// A hash of the borrowed values. If the survivor has been edited since, it is used to find another row with them.
    pub(crate) digest: String,
    /// Each row's id, and those of its own values that differ from the previous row's. Any other column is NULL.
    pub(crate) rows: Vec<(i64, BTreeMap<usize, Value>)>,
}

/// A stored value in JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Value {
    Null(()),
    Integer(i64),
    Text(String),
    Real { real_bits: u64 },
    BrokenText { text_base64: String },
    Blob { blob_base64: String },
}

impl From<&Cell> for Value {
    fn from(cell: &Cell) -> Self {
        match cell {
            Cell::Null => Self::Null(()),
            Cell::Integer(number) => Self::Integer(*number),
            Cell::Real(number) => Self::Real { real_bits: number.to_bits() },
            Cell::Blob(bytes) => Self::Blob { blob_base64: BASE64_STANDARD.encode(bytes) },
            Cell::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Self::Text(text.to_owned()),
                Err(_) => Self::BrokenText { text_base64: BASE64_STANDARD.encode(bytes) },
            },
        }
    }
}

impl Value {
    pub(crate) fn to_cell(&self) -> Result<Cell> {
        let decoded = |text| BASE64_STANDARD.decode(text).map_err(damaged);
        Ok(match self {
            Self::Null(()) => Cell::Null,
            Self::Integer(number) => Cell::Integer(*number),
            Self::Text(text) => text.clone().into(),
            Self::Real { real_bits } => Cell::Real(f64::from_bits(*real_bits)),
            Self::BrokenText { text_base64 } => Cell::Text(decoded(text_base64)?),
            Self::Blob { blob_base64 } => Cell::Blob(decoded(blob_base64)?),
        })
    }
}

/// The first 16 bytes of the values' BLAKE3 hash, in hex.
pub(crate) fn digest<'a>(values: impl IntoIterator<Item = impl Into<CellRef<'a>>>) -> String {
    let mut hasher = blake3::Hasher::new();
    values.into_iter().for_each(|value| hash_value(&mut hasher, value));
    hasher.finalize().to_hex()[..32].to_owned()
}

pub(crate) fn opening() -> String {
    format!("{MAGIC}{VERSION}\n")
}

impl Line {
    pub(crate) fn to_frame(&self) -> Result<Vec<u8>> {
        let mut json = serde_json::to_vec(self).map_err(io::Error::from)?;
        json.push(b'\n');
        if json.len() as u64 > MAX_LINE_BYTES {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                "a row is too large for the undo file; nothing was changed",
            ));
        }
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(compressor.compress(&json)?)
    }
}

pub(crate) struct Reader {
    path: PathBuf,
    lines: Box<dyn BufRead>,
    rows_read: u64,
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<(Header, Self)> {
        let mut file = BufReader::new(File::open(path).in_file(path)?);
        let mut opening = Vec::new();
        file.by_ref().take(32).read_until(b'\n', &mut opening).in_file(path)?;
        let version =
            str::from_utf8(&opening).ok().and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse::<u32>().ok());
        match version {
            Some(1..=VERSION) => Ok(()),
            Some(other) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("this undo file has version {other}, and we read up to {VERSION}"),
            )
            .with_hint("upgrade Secateur")),
            None => Err(Error::invalid("this is no undo file").with_remedy(Remedy::NameUndoFile)),
        }
        .in_file(path)?;
        let lines = Box::new(BufReader::new(zstd::Decoder::with_buffer(file)?));
        let mut reader = Self { path: path.to_owned(), lines, rows_read: 0 };
        match reader.line().in_file(path)? {
            Some(Line::Header(header)) => Ok((header, reader)),
            _ => Err(damaged("it has no header")).in_file(path),
        }
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<Batch>> {
        match self.line() {
            Ok(Some(Line::Batch(batch))) => {
                self.rows_read += batch.rows();
                Ok(Some(batch))
            }
            // Reading on to the end also checks the last frame.
            Ok(Some(Line::End { rows })) if rows == self.rows_read && matches!(self.line(), Ok(None)) => Ok(None),
            Ok(_) => Err(damaged("it is incomplete")),
            Err(error) => Err(error),
        }
        .in_file(&self.path)
    }

    fn line(&mut self) -> Result<Option<Line>> {
        let mut line = Vec::new();
        self.lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(damaged)?;
        (!line.is_empty()).then(|| serde_json::from_slice(&line).map_err(damaged)).transpose()
    }
}

impl Batch {
    pub(crate) fn rows(&self) -> u64 {
        self.groups.iter().map(|group| group.rows.len() as u64).sum()
    }
}

pub(crate) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("the undo file is damaged ({why}); nothing was written"))
        .with_hint("use another copy of the file; the store itself has lost no message")
}
