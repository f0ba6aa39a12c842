//! The bytes of a cold file: its header, and the compressed, checksummed records that follow it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::remedy::Remedy;

pub(super) const MAGIC: &[u8; 16] = b"secateur cold\n\0\0";
pub(super) const HEADER_BYTES: u64 = 64;
const VERSION: u32 = 2;

pub(super) const MARKER: &[u8; 4] = b"\xffSCR";
const FRAME_BYTES: usize = 40;
const CHECK_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Rows = 1,
    Value = 2,
    Session = 3,
    Page = 4,
    Root = 5,
}

impl Kind {
    /// The most that a record may unpack to. SQLite holds no value above 1 GiB.
    pub(super) fn max_bytes(self) -> usize {
        if self == Self::Value { 1 << 30 } else { 128 << 20 }
    }
}

/// The first half of the BLAKE3 hash of a record's unpacked content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Digest(u128);

/// A reference to a record: its offset, its length and the hash of its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) at: u64,
    /// Its length in the file, frame included.
    pub(super) len: u32,
    pub(super) digest: Digest,
}

/// A record whose content is still compressed.
pub(super) struct Packed {
    kind: u8,
    unpacked_len: u32,
    digest: Digest,
    payload: Vec<u8>,
}

pub(crate) fn damaged(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::Damaged, what).with_remedy(Remedy::ThawUndamaged)
}

impl Digest {
    pub(super) fn of(content: &[u8]) -> Self {
        Self(u128::from_be_bytes(field(blake3::hash(content).as_bytes(), 0)))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:032x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// The checksum of a header or frame. It includes the offset, so that a scan does not mistake a cold file that is
/// embedded in a message for records of this one.
fn check(at: u64, bytes: &[u8]) -> [u8; CHECK_BYTES] {
    field(blake3::Hasher::new().update(&at.to_le_bytes()).update(bytes).finalize().as_bytes(), 0)
}

fn sealed(at: u64, fields: &[&[u8]]) -> Vec<u8> {
    let bytes = fields.concat();
    [bytes.as_slice(), &check(at, &bytes)].concat()
}

fn read_sealed<const N: usize>(file: &File, at: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).map_err(|error| unreadable(at, error))?;
    let (fields, found) = bytes.split_at(N - CHECK_BYTES);
    if check(at, fields) == found { Ok(bytes) } else { Err(fails_its_checksum(at)) }
}

fn unreadable(at: u64, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged(format!("the file is cut off before the end of the data at byte {at}")),
        _ => damaged(format!("the data at byte {at} cannot be read: {error}")).caused_by(error),
    }
}

fn fails_its_checksum(at: u64) -> Error {
    damaged(format!("the data at byte {at} fails its checksum"))
}

/// Points the header at a new index root, which commits a change. The header fits in one disk sector.
pub(super) fn write_header(file: &File, root: Link) -> Result<()> {
    let (len, at, digest) = (root.len.to_le_bytes(), root.at.to_le_bytes(), root.digest.0.to_be_bytes());
    Ok(file.write_all_at(&sealed(0, &[MAGIC, &VERSION.to_le_bytes(), &len, &at, &digest, &[0; 8]]), 0)?)
}

/// The link to the root of the index.
pub(super) fn read_header(file: &File) -> Result<Link> {
    let header = read_sealed::<{ HEADER_BYTES as usize }>(file, 0)?;
    let version = u32::from_le_bytes(field(&header, 16));
    if !(1..=VERSION).contains(&version) {
        let message = format!("the cold file has version {version}, and this Secateur reads versions up to {VERSION}");
        return Err(Error::new(ErrorKind::Unsupported, message).with_hint("upgrade Secateur"));
    }
    let digest = Digest(u128::from_be_bytes(field(&header, 32)));
    Ok(Link { at: u64::from_le_bytes(field(&header, 24)), len: u32::from_le_bytes(field(&header, 20)), digest })
}

impl Link {
    pub(super) fn end(self) -> u64 {
        self.at.saturating_add(self.len.into())
    }

    /// The link to a record of this kind, if one starts here.
    pub(super) fn found_at(file: &File, at: u64, kind: Kind) -> Option<Self> {
        let frame = read_sealed::<FRAME_BYTES>(file, at).ok().filter(|frame| frame[4] == kind as u8)?;
        Some(Self::in_frame(at, &frame))
    }

    fn in_frame(at: u64, frame: &[u8; FRAME_BYTES]) -> Self {
        Self { at, len: u32::from_le_bytes(field(frame, 8)), digest: Digest(u128::from_be_bytes(field(frame, 16))) }
    }

    pub(super) fn read_packed(self, file: &File) -> Result<Packed> {
        let frame = read_sealed::<FRAME_BYTES>(file, self.at)?;
        if Self::in_frame(self.at, &frame) != self {
            return Err(fails_its_checksum(self.at));
        }
        if self.end() > file.metadata()?.len() {
            return Err(unreadable(self.at, io::ErrorKind::UnexpectedEof.into()));
        }
        let mut payload = vec![0; (self.len as usize).saturating_sub(FRAME_BYTES)];
        file.read_exact_at(&mut payload, self.at + FRAME_BYTES as u64).map_err(|error| unreadable(self.at, error))?;
        Ok(Packed { kind: frame[4], unpacked_len: u32::from_le_bytes(field(&frame, 12)), digest: self.digest, payload })
    }

    /// Reads and decompresses the record, and verifies its digest.
    pub(super) fn read(self, file: &File, kind: Kind) -> Result<Vec<u8>> {
        let packed = self.read_packed(file)?;
        let length = (packed.unpacked_len as usize).min(kind.max_bytes());
        let mut content = Vec::with_capacity(length.min(64 << 20));
        let unpacked = zstd::Decoder::with_buffer(packed.payload.as_slice())
            .and_then(|decoder| decoder.take(length as u64).read_to_end(&mut content));
        match unpacked.is_ok() && packed.kind == kind as u8 && Digest::of(&content) == self.digest {
            true => Ok(content),
            false => Err(fails_its_checksum(self.at)),
        }
    }

    pub(super) fn read_json<T: DeserializeOwned>(self, file: &File, kind: Kind) -> Result<T> {
        serde_json::from_slice(&self.read(file, kind)?)
            .map_err(|error| damaged(format!("the record at byte {} is malformed: {error}", self.at)).caused_by(error))
    }
}

/// Adds records to the end of a file.
pub(super) struct Appender {
    pub(super) end: u64,
    compressor: zstd::bulk::Compressor<'static>,
}

impl Appender {
    pub(super) fn at(end: u64) -> Result<Self> {
        Ok(Self { end, compressor: zstd::bulk::Compressor::new(9)? })
    }

    pub(super) fn add(&mut self, file: &File, kind: Kind, content: &[u8]) -> Result<Link> {
        if content.len() > kind.max_bytes() {
            let message = format!("a record of {} bytes is too large for a cold file", content.len());
            return Err(Error::new(ErrorKind::LimitExceeded, message).with_hint("export that session instead"));
        }
        let (payload, digest) = (self.compressor.compress(content)?, Digest::of(content));
        self.add_packed(file, &Packed { kind: kind as u8, unpacked_len: content.len() as u32, digest, payload })
    }

    pub(super) fn add_json(&mut self, file: &File, kind: Kind, content: &impl Serialize) -> Result<Link> {
        self.add(file, kind, &serde_json::to_vec(content).map_err(io::Error::from)?)
    }

    pub(super) fn add_packed(&mut self, file: &File, packed: &Packed) -> Result<Link> {
        let link = Link { at: self.end, len: (FRAME_BYTES + packed.payload.len()) as u32, digest: packed.digest };
        let (len, unpacked_len) = (link.len.to_le_bytes(), packed.unpacked_len.to_le_bytes());
        let fields: [&[u8]; _] = [MARKER, &[packed.kind, 0, 0, 0], &len, &unpacked_len, &link.digest.0.to_be_bytes()];
        file.write_all_at(&sealed(link.at, &fields), link.at)?;
        file.write_all_at(&packed.payload, link.at + FRAME_BYTES as u64)?;
        self.end = link.end();
        Ok(link)
    }
}
