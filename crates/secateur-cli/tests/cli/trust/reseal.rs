//! Cold and undo files with other content and valid checksums, written from their descriptions in `docs/formats/`.

use serde_json::{Value, json};

pub(super) const UNDO_OPENING: &[u8] = b"secateur-undo 2\n";
const FRAME: usize = 40;
const FIRST_JSON_KIND: u8 = 3;

pub(super) fn undo_lines(file: &[u8]) -> Value {
    let lines = zstd::decode_all(file.strip_prefix(UNDO_OPENING).unwrap()).unwrap();
    serde_json::Deserializer::from_slice(&lines).into_iter::<Value>().map(Result::unwrap).collect()
}

pub(super) fn undo_file(lines: &[u8]) -> Vec<u8> {
    [UNDO_OPENING, &zstd::encode_all(lines, 1).unwrap()].concat()
}

/// A copy of a cold file in which each record's content has passed through `edit`, with its kind.
pub(super) fn cold_file(original: &[u8], edit: &mut dyn FnMut(u8, Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let mut copy = Copy { original, file: vec![0; 64], edit };
    let (at, len, digest) = copy.record(u64::from_le_bytes(original[24..32].try_into().unwrap()));
    let header = sealed(0, &[&original[..20], &len.to_le_bytes(), &at.to_le_bytes(), &digest.to_be_bytes(), &[0; 8]]);
    copy.file[..64].copy_from_slice(&header);
    copy.file
}

fn sealed(at: u64, fields: &[&[u8]]) -> Vec<u8> {
    let bytes = fields.concat();
    [&bytes, &blake3::hash(&[&at.to_le_bytes(), &bytes[..]].concat()).as_bytes()[..8]].concat()
}

struct Copy<'a> {
    original: &'a [u8],
    file: Vec<u8>,
    edit: &'a mut dyn FnMut(u8, Vec<u8>) -> Vec<u8>,
}

impl Copy<'_> {
    /// Copies a record after those that it links to. Returns its new offset, length and digest.
    fn record(&mut self, at: u64) -> (u64, u32, u128) {
        let record = &self.original[at as usize..];
        let (kind, len) = (record[4], u32::from_le_bytes(record[8..12].try_into().unwrap()));
        let mut content = zstd::decode_all(&record[FRAME..len as usize]).unwrap();
        if kind >= FIRST_JSON_KIND {
            let mut value = serde_json::from_slice(&content).unwrap();
            self.relink(&mut value);
            content = value.to_string().into_bytes();
        }
        let content = (self.edit)(kind, content);
        let (packed, hash) = (zstd::encode_all(&content[..], 1).unwrap(), blake3::hash(&content));
        let (at, len, digest) = (self.file.len() as u64, (FRAME + packed.len()) as u32, &hash.as_bytes()[..16]);
        self.file
            .extend(sealed(at, &[&record[..8], &len.to_le_bytes(), &(content.len() as u32).to_le_bytes(), digest]));
        self.file.extend(packed);
        (at, len, u128::from_be_bytes(digest.try_into().unwrap()))
    }

    fn relink(&mut self, value: &mut Value) {
        match value {
            Value::Object(link) if link.contains_key("digest") => {
                let (at, len, digest) = self.record(link["at"].as_u64().unwrap());
                *value = json!({"at": at, "len": len, "digest": format!("{digest:032x}")});
            }
            Value::Object(members) => {
                members.entry("erase").and_modify(|erased| *erased = json!([]));
                members.values_mut().for_each(|member| self.relink(member));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.relink(item)),
            _ => {}
        }
    }
}
