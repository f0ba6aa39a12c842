//! The value of one column in one row. Text is kept as bytes, so that NULs and invalid UTF-8 pass through unchanged.

use std::borrow::Cow;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Cell {
    #[default]
    Null,
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

/// A [`Cell`] that borrows its bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CellRef<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl Cell {
    pub(crate) fn as_ref(&self) -> CellRef<'_> {
        match self {
            Self::Null => CellRef::Null,
            Self::Integer(number) => CellRef::Integer(*number),
            Self::Real(number) => CellRef::Real(*number),
            Self::Text(bytes) => CellRef::Text(bytes),
            Self::Blob(bytes) => CellRef::Blob(bytes),
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        self.as_ref().bytes()
    }

    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        self.as_ref().text()
    }

    pub(crate) fn number(&self) -> Option<f64> {
        self.as_ref().number()
    }
}

impl<'a> CellRef<'a> {
    pub(crate) fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(bytes) | Self::Blob(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The text, with broken sequences replaced. Use it to display or parse a value, never to write it back.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }

    /// The text, if the value is text and valid UTF-8.
    pub(crate) fn valid_text(self) -> Option<&'a str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub(crate) fn integer(self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(number) } else { None }
    }

    pub(crate) fn number(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Real(number) => Some(number),
            _ => None,
        }
    }
}

pub(crate) fn bytes_of<'a>(value: impl Into<CellRef<'a>>) -> Option<&'a [u8]> {
    value.into().bytes()
}

/// Adds a value to a digest, with its type and length, so that different sequences of values never give equal input.
pub(crate) fn hash_value<'a>(hasher: &mut blake3::Hasher, value: impl Into<CellRef<'a>>) {
    let value = value.into();
    let (tag, word) = match value {
        CellRef::Null => (0, 0),
        CellRef::Integer(number) => (1, number.cast_unsigned()),
        CellRef::Real(number) => (2, number.to_bits()),
        CellRef::Text(bytes) => (3, bytes.len() as u64),
        CellRef::Blob(bytes) => (4, bytes.len() as u64),
    };
    hasher.update(&[tag]).update(&word.to_le_bytes()).update(value.bytes().unwrap_or_default());
}

impl From<CellRef<'_>> for Cell {
    fn from(value: CellRef<'_>) -> Self {
        match value {
            CellRef::Null => Self::Null,
            CellRef::Integer(number) => Self::Integer(number),
            CellRef::Real(number) => Self::Real(number),
            CellRef::Text(bytes) => Self::Text(bytes.to_vec()),
            CellRef::Blob(bytes) => Self::Blob(bytes.to_vec()),
        }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text.into_bytes())
    }
}

impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Self {
        text.map_or(Self::Null, Self::from)
    }
}

impl<'a> From<&'a Cell> for CellRef<'a> {
    fn from(cell: &'a Cell) -> Self {
        cell.as_ref()
    }
}

impl<'a> From<&'a str> for CellRef<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl<'a> From<&'a String> for CellRef<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text.as_bytes())
    }
}
