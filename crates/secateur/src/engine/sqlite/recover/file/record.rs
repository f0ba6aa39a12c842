//! Decoding the record that holds one row's values.

use crate::engine::sqlite::varint::varint;
use crate::hermes::cell::CellRef;

/// SQLite's own limit on the columns of a table.
const MOST_FIELDS: usize = 2000;

/// A big-endian number of `N` bytes.
pub(crate) fn number_at<const N: usize>(bytes: &[u8], at: usize) -> Option<u32> {
    Some(bytes.get(at..at.checked_add(N)?)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
}

/// The type code of each field, and where the values start. Only the start of the record is needed.
fn header(record: &[u8]) -> Option<(Vec<u64>, usize)> {
    let (length, mut at) = varint(record)?;
    let header = record.get(..usize::try_from(length).ok()?)?;
    let mut types = Vec::with_capacity(header.len().min(64));
    while at < header.len() && types.len() < MOST_FIELDS {
        let (code, size) = varint(&header[at..])?;
        types.push(code);
        at += size;
    }
    (at == header.len() && !types.is_empty()).then_some((types, at))
}

fn size_of(code: u64) -> Option<usize> {
    match code {
        0 | 8 | 9 => Some(0),
        1..=4 => Some(code as usize),
        5 => Some(6),
        6 | 7 => Some(8),
        10 | 11 => None,
        _ => usize::try_from((code - 12) / 2).ok(),
    }
}

fn value(code: u64, bytes: &[u8]) -> CellRef<'_> {
    let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    let integer = || bytes.iter().fold(sign, |number: i64, &byte| number << 8 | i64::from(byte));
    match code {
        0 => CellRef::Null,
        9 => CellRef::Integer(1),
        7 => CellRef::Real(f64::from_bits(integer().cast_unsigned())),
        1..=8 => CellRef::Integer(integer()),
        _ if code.is_multiple_of(2) => CellRef::Blob(bytes),
        _ => CellRef::Text(bytes),
    }
}

/// The values of a whole record. `None` unless their sizes add up to its length exactly.
pub(crate) fn decode(record: &[u8]) -> Option<Vec<CellRef<'_>>> {
    let (types, start) = header(record)?;
    let mut rest = record.get(start..)?;
    let mut values = Vec::with_capacity(types.len());
    for code in types {
        let bytes;
        (bytes, rest) = rest.split_at_checked(size_of(code)?)?;
        values.push(value(code, bytes));
    }
    rest.is_empty().then_some(values)
}

/// Empty values of the record's types, from its start alone. `None` unless their sizes add up to `length`.
pub(super) fn shape(start: &[u8], length: usize) -> Option<Vec<CellRef<'static>>> {
    let (types, header_size) = header(start)?;
    let total = types.iter().try_fold(header_size, |sum, &code| sum.checked_add(size_of(code)?))?;
    (total == length).then(|| types.into_iter().map(|code| value(code, &[])).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_decoded_only_if_its_sizes_add_up() {
        let record = [6, 0, 1, 9, 17, 14, 0xfe, b'h', 0, 7];
        let values =
            [CellRef::Null, CellRef::Integer(-2), CellRef::Integer(1), CellRef::Text(b"h\0"), CellRef::Blob(&[7])];
        assert_eq!(decode(&record).unwrap(), values);
        assert_eq!(decode(&record[..9]), None);
        assert_eq!(decode(&[&record[..], &[0]].concat()), None);
    }
}
