//! Reading the two logs that SQLite keeps beside a database: the WAL and the rollback journal.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::record::number_at;

const WAL_MAGIC: u32 = 0x377f_0682;
const JOURNAL_MAGIC: &[u8] = b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7";

/// Pages that replace those of the database file.
#[derive(Debug)]
pub(crate) struct Log {
    pub(super) file: File,
    pub(super) page_size: usize,
    /// The offset of each page in the log, by page number.
    pub(super) offsets: HashMap<u32, u64>,
    /// The size of the database once the log is applied.
    pub(super) page_count: u32,
}

/// `None` past the end of the file, and where the disk cannot read it.
pub(super) fn read_at(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn page_size_at(header: &[u8], at: usize) -> Option<usize> {
    Some(number_at::<4>(header, at)? as usize).filter(|size| size.is_power_of_two() && (512..=65536).contains(size))
}

/// The committed pages of a WAL, up to its first frame with a wrong checksum. `None` if there are none.
pub(crate) fn wal(file: File) -> Option<Log> {
    let header = read_at(&file, 0, 32)?;
    let magic = number_at::<4>(&header, 0).filter(|magic| magic & !1 == WAL_MAGIC)?;
    let word = if magic & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let add = |sums: [u32; 2], bytes: &[u8]| {
        bytes.as_chunks().0.chunks_exact(2).fold(sums, |[low, high], pair| {
            let low = low.wrapping_add(word(pair[0])).wrapping_add(high);
            [low, high.wrapping_add(word(pair[1])).wrapping_add(low)]
        })
    };
    let page_size = page_size_at(&header, 8)?;
    let mut log = Log { file, page_size, offsets: HashMap::new(), page_count: 0 };
    let mut sums = add([0, 0], &header[..24]);
    let mut uncommitted = Vec::new();
    for offset in (32u64..).step_by(24 + page_size) {
        let Some(frame) = read_at(&log.file, offset, 24 + page_size) else { break };
        sums = add(add(sums, &frame[..8]), &frame[24..]);
        if frame[8..16] != header[16..24] || frame[16..24] != *sums.map(u32::to_be_bytes).as_flattened() {
            break;
        }
        uncommitted.push((number_at::<4>(&frame, 0)?, offset + 24));
        if let page_count @ 1.. = number_at::<4>(&frame, 4)? {
            log.offsets.extend(uncommitted.drain(..));
            log.page_count = page_count;
        }
    }
    (!log.offsets.is_empty()).then_some(log)
}

/// The pages that a killed writer had saved before changing them. `None` if the journal is not in force.
pub(crate) fn journal(file: File) -> Option<Log> {
    let header_at = |file: &File, offset| read_at(file, offset, 28).filter(|header| header.starts_with(JOURNAL_MAGIC));
    let first = header_at(&file, 0)?;
    let sector = u64::from(number_at::<4>(&first, 20).filter(|size| (32..=65536).contains(size))?);
    let page_size = page_size_at(&first, 24)?;
    let mut log = Log { file, page_size, offsets: HashMap::new(), page_count: number_at::<4>(&first, 16)? };
    let mut offset = 0;
    while let Some(header) = header_at(&log.file, offset) {
        let nonce = number_at::<4>(&header, 12)?;
        offset += sector;
        for _ in 0..number_at::<4>(&header, 8)? {
            let Some(entry) = read_at(&log.file, offset, page_size + 8) else { return Some(log) };
            let sampled = entry[4..4 + page_size].iter().rev().skip(199).step_by(200);
            if number_at::<4>(&entry, 4 + page_size)? != sampled.fold(nonce, |sum, &byte| sum.wrapping_add(byte.into()))
            {
                return Some(log);
            }
            log.offsets.entry(number_at::<4>(&entry, 0)?).or_insert(offset + 4);
            offset += entry.len() as u64;
        }
        offset = offset.next_multiple_of(sector);
    }
    Some(log)
}
