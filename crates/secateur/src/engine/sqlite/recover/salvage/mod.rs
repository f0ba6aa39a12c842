//! Deciding which of the rows on a file's pages belong in the recovered store, and writing them to it.

mod census;
mod checksum;
mod evidence;
mod messages;
mod new_store;
mod other_tables;
mod sessions;
mod transcript;
mod transcripts;

use std::path::Path;

pub(super) use census::Census;
use evidence::Evidence;
use new_store::NewStore;
use sessions::Sessions;

use super::report::RecoverReport;
use crate::error::Result;
use crate::progress::Progress;

/// What to salvage from, and how far to go.
pub(super) struct Salvage<'a> {
    pub(super) census: &'a Census<'a>,
    /// The file with its WAL applied, if that WAL turned out to belong to another generation of the file.
    pub(super) stray: Option<&'a Census<'a>>,
    pub(super) keeps_doubtful: bool,
    pub(super) builds_search_indexes: bool,
    pub(super) progress: &'a dyn Progress,
}

impl Salvage<'_> {
    /// Fills an empty file, which need not be synced afterwards if the work fails.
    pub(super) fn write(&self, file: &Path, report: &mut RecoverReport) -> Result<()> {
        let survey = &self.census.survey;
        let store = NewStore::create(file, survey)?;
        let evidence = Evidence::read(self.census)?;
        let mut sessions = Sessions::find(self)?;
        other_tables::copy(self, &store, report)?;
        let rivals = messages::copy(self, &evidence, &mut sessions, &store, report)?;
        store.create_indexes(survey, report)?;
        messages::add_rivals(self, &rivals, &mut sessions, &store, report)?;
        sessions.write(self, &store)?;
        store.create_unique_indexes(survey, report)?;
        self.progress.stage("Rebuilding the transcripts", None);
        transcripts::rebuild(self, &sessions, &store, report)?;
        store.finish(survey, self.builds_search_indexes, self.progress, report)
    }
}
