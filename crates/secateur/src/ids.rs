//! Ids: random ones, and those made from a text.

/// 32 random hex digits, which is the form of Hermes's uids.
pub(crate) fn random_hex() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// 32 hex digits that stand for a text of any length.
pub(crate) fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
