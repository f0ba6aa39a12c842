//! Measuring the space taken by current Hermes's ledger, the gateway's record of each request and its result.

use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::ledger::{RESULT, TOMBSTONES};
use crate::engine::sqlite::schema::columns_of;
use crate::error::Result;
use crate::hermes::lineage::{Family, Members};

pub(super) const LEDGER: &str = "gateway ledger";

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The bytes of the stored turn results, which duplicate each turn's assistant and tool messages.
    pub(super) results: u64,
    /// The bytes of the tombstones that deleted sessions leave.
    pub(super) tombstones: u64,
    /// The bytes of results and requests that freezing every eligible session would remove.
    pub(super) freezable: u64,
}

impl Ledger {
    pub(super) fn measure(store: &Db, family: &Family, freezable: &Members) -> Result<Self> {
        let bytes_under = |prefix: &str| {
            let sum =
                "SELECT ifnull(sum(octet_length(key) + octet_length(value)), 0) FROM state_meta WHERE key GLOB ?1";
            store.conn.query_row(sum, [format!("{prefix}*")], |row| row.get::<_, u64>(0))
        };
        let mut ledger = Self { results: bytes_under(RESULT)?, ..Self::default() };
        for prefix in TOMBSTONES {
            ledger.tombstones += bytes_under(prefix)?;
        }
        let columns = columns_of(&store.conn, "session_admissions")?;
        if ["admission_id", "target_session_id", "payload_json"].iter().all(|name| columns.iter().any(|it| it == name))
        {
            let mut of_session = store.conn.prepare(
                "SELECT ifnull(sum(octet_length(payload_json) + ifnull(octet_length(value), 0)), 0)
                 FROM session_admissions LEFT JOIN state_meta ON key = ?2 || admission_id WHERE target_session_id = ?1",
            )?;
            for &at in freezable {
                ledger.freezable +=
                    of_session.query_row([&family.sessions[at].id, RESULT], |row| row.get::<_, u64>(0))?;
            }
        }
        Ok(ledger)
    }
}
