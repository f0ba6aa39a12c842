//! SQLite's variable-length integers.

/// The number at the start of `bytes`, and how many bytes it takes.
pub(crate) fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut number = 0u64;
    for (at, &byte) in bytes.iter().take(9).enumerate() {
        if at == 8 {
            return Some((number << 8 | u64::from(byte), 9));
        }
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some((number, at + 1));
        }
    }
    None
}

pub(crate) fn varint_bytes(number: u64) -> u64 {
    u64::from((number | 1).ilog2() / 7 + 1).min(9)
}

pub(crate) fn push_varint(out: &mut Vec<u8>, number: u64) {
    // A ninth byte has eight bits of the number, and any other has seven.
    let (leading, last_bits) = match varint_bytes(number) {
        9 => (8, 8),
        length => (length - 1, 7),
    };
    for group in (0..leading).rev() {
        out.push((number >> (last_bits + 7 * group)) as u8 | 0x80);
    }
    out.push((number & ((1 << last_bits) - 1)) as u8);
}

#[test]
fn a_number_of_each_length_is_read_as_it_was_written() {
    for number in (0..64).flat_map(|bits| [1 << bits, (1 << bits) - 1]).chain([u64::MAX]) {
        let mut bytes = Vec::new();
        push_varint(&mut bytes, number);
        assert_eq!(varint(&bytes), Some((number, bytes.len())));
        assert_eq!(varint_bytes(number), bytes.len() as u64);
    }
}
