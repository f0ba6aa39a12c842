//! The store that an import writes to, and the report of what it has written.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::chat::DERIVED_ID_PREFIX;
use super::write::Written;
use super::{ImportOptions, ImportReport, Incoming};
use crate::engine::lookups::Lookups;
use crate::engine::query::SessionQuery;
use crate::engine::sqlite::Sqlite;
use crate::error::{ErrorKind, Result};
use crate::ops::client::Client;
use crate::progress::Progress;

pub(super) struct Target<'a> {
    pub(super) path: PathBuf,
    /// `None` until the store exists.
    pub(super) store: Option<Client>,
    pub(super) progress: &'a dyn Progress,
    pub(super) report: ImportReport,
    options: ImportOptions,
    /// The sessions with an id derived from their content that were in the store before this run. Read on first use.
    derived_ids: Option<HashSet<String>>,
}

impl<'a> Target<'a> {
    pub(super) fn open(path: &Path, options: &ImportOptions, progress: &'a dyn Progress) -> Result<Self> {
        let store = path.exists().then(|| Sqlite::open(path).map(Client::new)).transpose()?;
        Ok(Self::new(path.to_owned(), store, options.clone(), progress))
    }

    pub(super) fn of(store: Client, progress: &'a dyn Progress) -> Self {
        Self::new(store.engine.location().to_owned(), Some(store), ImportOptions::default(), progress)
    }

    fn new(path: PathBuf, store: Option<Client>, options: ImportOptions, progress: &'a dyn Progress) -> Self {
        Self { path, store, progress, report: ImportReport::default(), options, derived_ids: None }
    }

    pub(super) fn create_store(&mut self) -> Result<()> {
        opened(&mut self.store, &self.path, &self.options).map(drop)
    }

    /// Writes a session. A chat without an id of its own continues the stored chat that it starts with, if any.
    pub(super) fn write(&mut self, incoming: &mut Incoming<'_>) -> Result<Written> {
        let store = opened(&mut self.store, &self.path, &self.options)?;
        let own_id = incoming.id();
        if !incoming.earlier_ids.is_empty() && self.derived_ids.is_none() {
            let stored =
                store.read_with_frozen(|reader| reader.entries(SessionQuery::StartingWith(DERIVED_ID_PREFIX)))?;
            let mut ids: HashSet<_> = stored.into_iter().map(|session| session.id).collect();
            self.report.sessions.iter().for_each(|id| _ = ids.remove(id));
            self.derived_ids = Some(ids);
        }
        let stored = self.derived_ids.as_ref().filter(|ids| !ids.contains(&own_id));
        let earlier = stored.and_then(|ids| incoming.earlier_ids.iter().rfind(|id| ids.contains(*id)).cloned());
        if let Some(earlier) = earlier {
            incoming.session.row.set("id", earlier);
            match incoming.write(store, self.progress) {
                // The two chats have only their start in common, or the stored one is frozen.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => incoming.session.row.set("id", own_id),
                written => return written,
            }
        }
        incoming.write(store, self.progress)
    }
}

fn opened<'s>(store: &'s mut Option<Client>, path: &Path, options: &ImportOptions) -> Result<&'s mut Client> {
    Ok(match store {
        Some(store) => store,
        None => store.insert(Client::new(Sqlite::open_or_create(path, options.journal_mode)?)),
    })
}
