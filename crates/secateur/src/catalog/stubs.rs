//! Finding the stubs whose originals are out of reach, or would be once some sessions are gone.

use std::collections::BTreeSet;

use serde::Serialize;

use super::family::{Family, Members, reach};
use crate::error::Result;
use crate::message::Handle;
use crate::store::ReadOnlyStore;
use crate::store::cell::bytes_of;
use crate::store::rows::live_in_session;

/// A session's live stubs that `recall` cannot answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StrandedStubs {
    /// The session that holds the stubs.
    pub session_id: String,
    /// Their handles.
    pub handles: Vec<Handle>,
}

impl ReadOnlyStore {
    /// The handles in a session's live results that neither it nor its ancestors, up to one that is `going`, resolve.
    pub(crate) fn stubs_without_original(
        &self,
        family: &Family,
        session: usize,
        going: &Members,
    ) -> Result<BTreeSet<Handle>> {
        let mut wanted = BTreeSet::new();
        let stubs = format!("{} AND role = 'tool' AND instr(content, 'recall:')", live_in_session());
        self.each_row(&stubs, [&family.sessions[session].id], |stored| wanted.extend(stored.message().handle()))?;
        if wanted.is_empty() {
            return Ok(wanted);
        }
        let mut bodies =
            self.conn.prepare_cached("SELECT content FROM messages WHERE session_id = ?1 AND role = 'tool'")?;
        let line = reach([session].into(), |at| family.parent(at).filter(|parent| !going.contains(parent)));
        for at in line.into_iter().rev() {
            let mut rows = bodies.query([&family.sessions[at].id])?;
            while !wanted.is_empty()
                && let Some(row) = rows.next()?
            {
                wanted.remove(&Handle::of(bytes_of(row.get_ref(0)?).unwrap_or_default()));
            }
        }
        Ok(wanted)
    }
}
