//! Named values of any type in one `bytea`, so that a row keeps every column that some Hermes gave it.
//!
//! Each is its name, a tag and its bytes. The name and the bytes follow their lengths. Numbers are big-endian.

use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::record::Record;
use crate::hermes::usual_columns::{Kind, UsualColumns, kind_of};

pub(super) type Cells<'a> = Vec<(&'a str, CellRef<'a>)>;

#[derive(Default)]
pub(super) struct Packer(pub(super) Vec<u8>);

impl Packer {
    pub(super) fn add(&mut self, name: &str, value: CellRef<'_>) {
        let (tag, bytes): (u8, &[u8]) = match value {
            CellRef::Null => (b'n', &[]),
            CellRef::Integer(number) => (b'i', &number.to_be_bytes()),
            CellRef::Real(number) => (b'r', &number.to_be_bytes()),
            CellRef::Text(bytes) => (b't', bytes),
            CellRef::Blob(bytes) => (b'b', bytes),
        };
        self.add_sized(name.as_bytes());
        self.0.push(tag);
        self.add_sized(bytes);
    }

    /// As `add`, but a usual column's default is left out.
    pub(super) fn add_column(&mut self, usual: UsualColumns, name: &str, value: CellRef<'_>) {
        if kind_of(usual, name).is_none_or(|kind| kind.default_value() != value) {
            self.add(name, value);
        }
    }

    fn add_sized(&mut self, bytes: &[u8]) {
        // The server refuses a value long before its length would overflow.
        self.0.extend((bytes.len() as u32).to_be_bytes());
        self.0.extend(bytes);
    }
}

pub(super) fn pack(record: &Record) -> Vec<u8> {
    let mut packer = Packer::default();
    record.0.iter().for_each(|(name, cell)| packer.add(name, cell.as_ref()));
    packer.0
}

pub(super) fn unpack(mut packed: &[u8]) -> Result<Cells<'_>> {
    let mut cells = Vec::new();
    while !packed.is_empty() {
        cells.push(next_cell(&mut packed).ok_or_else(|| {
            Error::new(ErrorKind::Damaged, "the `cells` of a row are malformed").with_hint("restore it from a backup")
        })?);
    }
    Ok(cells)
}

fn next_cell<'a>(packed: &mut &'a [u8]) -> Option<(&'a str, CellRef<'a>)> {
    let name = str::from_utf8(next_sized(packed)?).ok()?;
    let value = match (packed.split_off_first()?, next_sized(packed)?) {
        (b'n', _) => CellRef::Null,
        (b'i', bytes) => CellRef::Integer(i64::from_be_bytes(bytes.try_into().ok()?)),
        (b'r', bytes) => CellRef::Real(f64::from_be_bytes(bytes.try_into().ok()?)),
        (b't', bytes) => CellRef::Text(bytes),
        (b'b', bytes) => CellRef::Blob(bytes),
        _ => return None,
    };
    Some((name, value))
}

fn next_sized<'a>(packed: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(packed.split_off(..4)?.try_into().ok()?);
    packed.split_off(..length as usize)
}

pub(super) fn to_record(cells: &[(&str, CellRef<'_>)]) -> Record {
    Record(cells.iter().map(|&(name, cell)| (name.to_owned(), cell.into())).collect())
}

/// The value of a column, or else its default.
pub(super) fn value_of<'a>(cells: &[(&str, CellRef<'a>)], usual: UsualColumns, name: &str) -> CellRef<'a> {
    let default = || kind_of(usual, name).map_or(CellRef::Null, Kind::default_value);
    cells.iter().find(|(stored, _)| *stored == name).map_or_else(default, |&(_, cell)| cell)
}

/// The usual columns in their order, and then any others that the row has.
pub(super) fn all_names<'a>(cells: &[(&'a str, CellRef<'_>)], usual: UsualColumns) -> Vec<&'a str> {
    let others = cells.iter().map(|&(name, _)| name).filter(|name| kind_of(usual, name).is_none());
    usual.iter().map(|&(name, _)| name).chain(others).collect()
}

/// What a file would make of the value in this column, if not the same.
pub(super) fn converted(usual: UsualColumns, name: &str, value: CellRef<'_>) -> Option<Cell> {
    kind_of(usual, name)?.converted(value)
}
