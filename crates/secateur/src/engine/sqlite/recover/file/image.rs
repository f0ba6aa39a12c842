//! A database file as numbered pages, with or without a log applied.

use std::borrow::Cow;
use std::fs::File;

use super::logs::{Log, read_at};
use super::page::{Geometry, Page, Slot};
use super::record::number_at;

const LARGEST_PAGE: u64 = 65536;
/// How many places in the file are sampled to find its page size.
const SAMPLES: u64 = 64;
/// A log may say that the database has this many more pages than we can find. A higher claim is nonsense.
const MOST_MISSING_PAGES: u64 = 1 << 22;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Image<'a> {
    file: &'a File,
    log: Option<&'a Log>,
    pub(crate) geometry: Geometry,
    pub(crate) page_count: u32,
}

/// A cell's whole record, and the overflow pages that it was read from.
pub(crate) struct Payload<'p> {
    pub(crate) bytes: Cow<'p, [u8]>,
    pub(crate) overflow: Vec<u32>,
}

impl<'a> Image<'a> {
    /// The file alone. `None` if neither it nor the log has any b-tree page.
    pub(crate) fn of(file: &'a File, length: u64, log: Option<&Log>) -> Option<Self> {
        let of_log = log.map(|log| Geometry { page_size: log.page_size, usable: log.page_size });
        let geometry = infer_geometry(file, length).or(of_log)?;
        let page_count = u32::try_from(length / geometry.page_size as u64).unwrap_or(u32::MAX - 1);
        Some(Self { file, log: None, geometry, page_count })
    }

    /// `None` if the log has another page size, and so is not this file's.
    pub(crate) fn with_log(self, log: &'a Log) -> Option<Self> {
        let most = u64::from(self.page_count) + log.offsets.len() as u64 + MOST_MISSING_PAGES;
        let page_count = u64::from(log.page_count.min(u32::MAX - 1)).min(most) as u32;
        (log.page_size == self.geometry.page_size).then_some(Self { log: Some(log), page_count, ..self })
    }

    pub(crate) fn is_in_log(&self, number: u32) -> bool {
        self.log.is_some_and(|log| log.offsets.contains_key(&number))
    }

    /// `None` for a page that is out of range, cut off or unreadable.
    pub(crate) fn bytes(&self, number: u32) -> Option<Vec<u8>> {
        let index = number.checked_sub(1).filter(|&index| index < self.page_count)?;
        let size = self.geometry.page_size;
        match self.log.and_then(|log| Some((log, log.offsets.get(&number)?))) {
            Some((log, &offset)) => read_at(&log.file, offset, size),
            None => read_at(self.file, u64::from(index) * size as u64, size),
        }
    }

    /// The database header, unless another page has replaced it. Bytes 5 to 28 may be a stray TLS record.
    pub(crate) fn header(&self) -> Option<Vec<u8>> {
        self.bytes(1).filter(|page| page.starts_with(b"SQLit"))
    }

    pub(crate) fn page(&self, number: u32) -> Option<Page> {
        let bytes = self.bytes(number)?;
        let start = if number == 1 && !matches!(bytes[0], 2 | 5 | 10 | 13) { 100 } else { 0 };
        Page::parse(bytes, start, self.geometry)
    }

    /// Reads a record through its overflow chain, which must have the exact length and end in 0.
    ///
    /// `may_use` is asked for each overflow page, so that the caller can bound the work on chains that share pages.
    pub(crate) fn payload<'p>(
        &self,
        page: &'p Page,
        slot: &Slot,
        mut may_use: impl FnMut(u32) -> bool,
    ) -> Option<Payload<'p>> {
        let mut payload = Payload { bytes: page.local(slot).into(), overflow: Vec::new() };
        let mut next = slot.first_overflow.unwrap_or(0);
        while payload.bytes.len() < slot.length {
            let bytes =
                self.bytes(next).filter(|_| payload.overflow.len() < self.page_count as usize && may_use(next))?;
            let part = &bytes[4..self.geometry.usable.min(4 + slot.length - payload.bytes.len())];
            // A zeroed page would pass for the last one of a chain.
            if bytes.iter().all(|&byte| byte == 0) && !payload.bytes.ends_with(&[0; 8]) {
                return None;
            }
            payload.bytes.to_mut().extend_from_slice(part);
            payload.overflow.push(next);
            next = number_at::<4>(&bytes, 0)?;
        }
        (next == 0).then_some(payload)
    }
}

/// The geometry under which the most sampled pages are whole. Under a wrong one, a page's bytes do not add up.
fn infer_geometry(file: &File, length: u64) -> Option<Geometry> {
    let stride = (length / SAMPLES).next_multiple_of(LARGEST_PAGE).max(LARGEST_PAGE);
    let sample = |offset: u64| read_at(file, offset, (length - offset).min(LARGEST_PAGE) as usize);
    let samples: Vec<_> = (0..length).step_by(stride as usize).filter_map(sample).collect();
    let score = |geometry: Geometry| {
        let pages = samples.iter().flat_map(|sample| sample.chunks_exact(geometry.page_size));
        let parsed = pages.filter_map(|page| {
            let start = if page.starts_with(b"SQLit") { 100 } else { 0 };
            matches!(page[start], 2 | 5 | 10 | 13).then(|| Page::parse(page.to_vec(), start, geometry))?
        });
        parsed.filter(|page| page.is_whole).count()
    };
    // The system SQLite of macOS reserves 12 bytes. The header's figure may be noise.
    let claimed = samples.first().and_then(|first| first.get(20)).map_or(0, |&bytes| usize::from(bytes));
    let candidates = (9..=16).flat_map(|power| {
        [claimed, 12, 0].map(|reserved| Geometry { page_size: 1 << power, usable: (1 << power) - reserved })
    });
    let scored = candidates.filter(|geometry| geometry.usable >= 480).map(|geometry| (score(geometry), geometry));
    scored.filter(|(score, _)| *score > 0).max_by_key(|(score, _)| *score).map(|(_, geometry)| geometry)
}
