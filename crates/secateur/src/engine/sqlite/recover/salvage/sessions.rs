//! Deciding which sessions existed, and writing their rows or placeholders for them.

use std::collections::{HashMap, HashSet};

use super::Salvage;
use super::census::{Origin, session_key};
use super::new_store::NewStore;
use super::transcript::LostRow;
use crate::engine::sqlite::recover::file::table::Table;
use crate::engine::sqlite::recover::file::tree::Uses;
use crate::error::Result;
use crate::hermes::cell::{Cell, CellRef};
use crate::hermes::version::Key;
use crate::time::now;

/// The index that SQLite keeps on `sessions.id`.
const ID_INDEX: &str = "sqlite_autoindex_sessions_1";
const PLACEHOLDER_SOURCE: &str = "recovered";

/// What is known of one session.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub(super) id: Cell,
    /// How its own row was found. `None` if it was not.
    pub(super) origin: Option<Origin>,
    pub(super) expected_live_rows: Option<i64>,
    pub(super) lost_rows: Vec<LostRow>,
    /// Whether some of its messages came from pages that the tree does not lead to.
    pub(super) has_loose_rows: bool,
    /// Whether some of its messages were written later than other pages of the file, as in a copy made during writes.
    pub(super) has_newer_rows: bool,
    /// Whether it has messages that are kept even if it is not known to have existed.
    is_needed: bool,
}

pub(super) struct Sessions {
    by_key: HashMap<Key, Session>,
    in_tree: HashSet<Key>,
    /// Whether the table has lost rows.
    is_damaged: bool,
    /// The sessions in the index of ids, and whether that index is whole.
    listed: (HashSet<Key>, bool),
}

impl Sessions {
    pub(super) fn find(salvage: &Salvage<'_>) -> Result<Self> {
        let (survey, table) = (&salvage.census.survey, &salvage.census.sessions);
        let mut sessions = Self {
            by_key: HashMap::new(),
            in_tree: HashSet::new(),
            is_damaged: !survey.is_sound("sessions"),
            listed: (HashSet::new(), survey.is_sound(ID_INDEX)),
        };
        survey.each_row(survey.pages_of("sessions"), &mut Uses::of(&survey.image), |row| {
            match row.values.filter(|values| table.allows(values)) {
                Some(values) => _ = sessions.in_tree.insert(session_key(table.value(values, "id"))),
                None => sessions.is_damaged = true,
            }
            Ok(())
        })?;
        survey.each_record(ID_INDEX, |values| match values {
            [id @ CellRef::Text(_), CellRef::Integer(_)] => {
                sessions.listed.0.insert(session_key(*id));
                sessions.entry(*id);
            }
            _ => sessions.listed.1 = false,
        })?;
        Ok(sessions)
    }

    fn entry(&mut self, id: CellRef<'_>) -> &mut Session {
        self.by_key.entry(session_key(id)).or_insert_with(|| Session { id: id.into(), ..Session::default() })
    }

    /// Whether the session was in the table, or may have been in its lost part.
    pub(super) fn existed(&self, id: CellRef<'_>) -> bool {
        let (key, (listed, is_list_whole)) = (session_key(id), &self.listed);
        self.in_tree.contains(&key) || self.is_damaged && (listed.contains(&key) || !is_list_whole)
    }

    pub(super) fn note_row(&mut self, id: CellRef<'_>, is_loose: bool, is_newer: bool, is_doubtful: bool) {
        let session = self.entry(id);
        session.has_newer_rows |= is_newer;
        session.has_loose_rows |= is_loose;
        session.is_needed |= is_newer || is_doubtful;
    }

    pub(super) fn note_lost(&mut self, session: Key, row: LostRow) {
        if let Some(session) = self.by_key.get_mut(&session) {
            session.lost_rows.push(row);
        }
    }

    pub(super) fn get(&self, id: CellRef<'_>) -> Option<&Session> {
        self.by_key.get(&session_key(id))
    }

    /// Writes the most trustworthy row of each session, and a placeholder for each that has none.
    pub(super) fn write(&mut self, salvage: &Salvage<'_>, store: &NewStore) -> Result<()> {
        let mut leaves = Vec::from(salvage.census.leaves_of(&salvage.census.sessions));
        leaves.extend(salvage.stray.map(|stray| (Origin::StrayWal, stray.survey.pages_of("sessions").to_vec())));
        for (origin, pages) in leaves {
            let census = salvage.census_of(origin);
            let table = &census.sessions;
            let fits = if origin == Origin::Tree { Table::allows } else { Table::resembles };
            census.survey.each_row(&pages, &mut Uses::of(&census.survey.image), |row| {
                let Some(values) = row.values.filter(|values| fits(table, values)) else { return Ok(()) };
                let id = table.value(values, "id");
                let is_wanted = match origin {
                    Origin::Tree => true,
                    Origin::Loose if self.is_damaged && census.survey.free.is_sound => true,
                    _ => self.get(id).is_some_and(|known| self.is_wanted(known)),
                };
                if is_wanted && self.entry(id).origin.is_none() {
                    // The row id is kept where it is free, since other programs may refer to it.
                    let is_stored =
                        store.insert(table, Some(row.rowid), values)? || store.insert(table, None, values)?;
                    let session = self.entry(id);
                    session.origin = is_stored.then_some(origin);
                    session.expected_live_rows = census.expected_live_rows(values).filter(|_| origin != Origin::Free);
                }
                Ok(())
            })?;
        }
        let mut rowless: Vec<_> = self.by_key.values().filter(|it| it.origin.is_none() && self.is_wanted(it)).collect();
        rowless.sort_by_key(|session| session.id.bytes());
        for session in rowless {
            store.db.conn.execute(
                "INSERT OR IGNORE INTO sessions (id, source, started_at)
                 SELECT ?1, ?2, ifnull(min(timestamp), ?3) FROM messages WHERE session_id = ?1",
                (&session.id, PLACEHOLDER_SOURCE, now()),
            )?;
        }
        Ok(())
    }

    fn is_wanted(&self, session: &Session) -> bool {
        session.is_needed || self.existed(session.id.as_ref())
    }
}
