//! A first pass over the rows of `messages`: where each lies, and how well the file agrees with itself.

use std::collections::HashMap;

use crate::engine::sqlite::recover::file::image::Image;
use crate::engine::sqlite::recover::file::survey::Survey;
use crate::engine::sqlite::recover::file::table::Table;
use crate::engine::sqlite::recover::file::tree::Uses;
use crate::error::{Error, ErrorKind, Result};
use crate::hermes::cell::CellRef;
use crate::hermes::version::{Key, key_of};
use crate::progress::{Progress, step};

/// How a page was found, the most trustworthy way first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// Its table's tree leads to it.
    Tree,
    /// No tree leads to it, and it is not listed as free.
    Loose,
    /// It is listed as free.
    Free,
    /// It is in a WAL that does not belong to the file.
    StrayWal,
}

/// Where a readable row lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) rowid: i64,
    pub(super) origin: Origin,
    /// Of two versions of a row, the one that is no longer live is nearly always the later, and sorts first.
    pub(super) is_live: bool,
    pub(super) page: u32,
    pub(super) slot: u16,
}

pub(crate) struct Census<'a> {
    pub(crate) survey: Survey<'a>,
    pub(super) messages: Table,
    pub(super) sessions: Table,
    pub(super) places: Vec<Place>,
    /// The ids of the rows that the tree leads to, but whose records are broken.
    pub(super) unreadable: Vec<i64>,
    /// How many rows use each overflow page.
    pub(super) chains: Uses,
    /// The highest id ever given to a message, if `sqlite_sequence` has it.
    pub(super) id_counter: Option<i64>,
    /// Whether any page is out of place or any row unreadable.
    pub(super) has_faults: bool,
    /// The faults in the trees, plus the sessions whose live rows differ in number from their `message_count`.
    pub(crate) disagreements: usize,
    tallies: HashMap<Key, Tally>,
}

/// The rows that the tree has for one session.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    live: i64,
    /// The withdrawn rows after the first live one: those that were rewound since the last compaction.
    rewound: i64,
}

/// A hash of a session's id.
pub(super) fn session_key(id: CellRef<'_>) -> Key {
    key_of(id.bytes())
}

impl<'a> Census<'a> {
    pub(crate) fn take(image: Image<'a>, progress: &dyn Progress) -> Result<Self> {
        progress.stage("Reading the pages", None);
        let survey = Survey::take(image, progress)?;
        let (messages, sessions) = (main_table(&survey, "messages")?, main_table(&survey, "sessions")?);
        let mut id_counter = None;
        survey.each_record("sqlite_sequence", |values| {
            if let [CellRef::Text(b"messages"), CellRef::Integer(highest)] = values {
                id_counter = Some(*highest);
            }
        })?;
        let mut census = Self {
            chains: Uses::of(&image),
            disagreements: survey.faults(),
            has_faults: false,
            places: Vec::new(),
            unreadable: Vec::new(),
            tallies: HashMap::new(),
            survey,
            messages,
            sessions,
            id_counter,
        };
        census.find_messages(progress)?;
        census.disagreements += census.unreadable.len();
        census.has_faults = census.disagreements > 0;
        census.disagreements += census.count_miscounted()?;
        Ok(census)
    }

    /// The leaves that may hold a table's rows, by how they were found.
    pub(super) fn leaves_of(&self, table: &Table) -> [(Origin, Vec<u32>); 3] {
        let survey = &self.survey;
        let loose = survey.resembling(table, survey.loose.iter().copied());
        let (free, loose) = loose.into_iter().partition(|page| survey.free.pages.contains(page));
        [(Origin::Tree, survey.pages_of(&table.name).to_vec()), (Origin::Loose, loose), (Origin::Free, free)]
    }

    fn find_messages(&mut self, progress: &dyn Progress) -> Result<()> {
        // A deleted row still points at overflow pages that others have taken since, so its uses are counted apart.
        let mut chains_of_free = Uses::of(&self.survey.image);
        for (origin, pages) in self.leaves_of(&self.messages) {
            let chains = if origin == Origin::Free { &mut chains_of_free } else { &mut self.chains };
            let table = &self.messages;
            self.survey.each_row(&pages, chains, |row| {
                let fits = if origin == Origin::Tree { Table::allows } else { Table::resembles };
                match row.values.filter(|values| fits(table, values)) {
                    Some(values) => {
                        let is_live = table.value(values, "active") != CellRef::Integer(0);
                        self.places.push(Place { rowid: row.rowid, origin, is_live, page: row.page, slot: row.slot });
                        if origin == Origin::Tree {
                            let tally = self.tallies.entry(session_key(table.value(values, "session_id"))).or_default();
                            let is_withdrawn = !is_live && table.value(values, "compacted") != CellRef::Integer(1);
                            tally.live += i64::from(is_live);
                            tally.rewound += i64::from(is_withdrawn && tally.live > 0);
                        }
                    }
                    None if origin == Origin::Tree => self.unreadable.push(row.rowid),
                    None => {}
                }
                step(progress, 0)
            })?;
        }
        Ok(())
    }

    fn tally_of(&self, session: &[CellRef<'_>]) -> Tally {
        self.tallies.get(&session_key(self.sessions.value(session, "id"))).copied().unwrap_or_default()
    }

    fn count_miscounted(&self) -> Result<usize> {
        let mut miscounted = 0;
        self.survey.each_record("sessions", |values| {
            let live = self.tally_of(values).live;
            miscounted += usize::from(self.expected_live_rows(values).is_some_and(|expected| expected != live));
        })?;
        Ok(miscounted)
    }

    /// How many live rows a session had, by its `message_count`. Hermes 0.19 does not lower that when it rewinds.
    pub(super) fn expected_live_rows(&self, session: &[CellRef<'_>]) -> Option<i64> {
        let count = self.sessions.value(session, "message_count").integer()?;
        let tally = self.tally_of(session);
        let is_from_0_19 = self.sessions.fields.iter().all(|field| field.name != "last_activity_at");
        Some(if is_from_0_19 && count != tally.live { count.saturating_sub(tally.rewound) } else { count })
    }
}

fn main_table(survey: &Survey<'_>, name: &str) -> Result<Table> {
    let needed: &[&str] = match name {
        "messages" => &["session_id", "role", "content", "timestamp", "active", "compacted"],
        _ => &["id", "source", "started_at"],
    };
    let is_hermes = |table: &&Table| {
        let has_key = name != "messages" || table.fields.iter().any(|field| field.name == "id" && field.is_rowid);
        table.has_rowids && has_key && needed.iter().all(|name| table.fields.iter().any(|field| field.name == *name))
    };
    survey.catalog.table(name).filter(is_hermes).cloned().ok_or_else(|| {
        let message = match survey.catalog.is_damaged {
            true => format!("the definition of `{name}` is lost, and no known column order fits its rows alone"),
            false => format!("it has no table `{name}` as Hermes 0.18 and later define it"),
        };
        Error::new(ErrorKind::NotAStore, message).with_hint("keep the file; name another, or restore a backup")
    })
}
