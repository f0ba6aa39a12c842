//! Random ids.

/// 32 random hex digits, which is the form of Hermes's uids.
pub(crate) fn random_hex() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
