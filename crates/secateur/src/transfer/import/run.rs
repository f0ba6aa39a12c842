//! One run of an import: going through the files and folders, and following each conversation into its other files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::codex::Rollouts;
use super::marks::{Marks, Stamp};
use super::target::Target;
use super::{Format, ImportReport, ImportedFile, claude_code, file, find};
use crate::error::{Failure, Result};
use crate::progress::step;

pub(super) struct Run<'a> {
    target: Target<'a>,
    marks: Marks,
    /// By the folder that they are under.
    rollouts: HashMap<Option<PathBuf>, Rc<Rollouts>>,
    /// The keys of the files that this run has come to.
    visited: HashSet<String>,
    /// The files to import next, the first at the end, each with whether the caller named it.
    waiting: Vec<(PathBuf, bool)>,
}

impl<'a> Run<'a> {
    pub(super) fn start(target: Target<'a>) -> Result<Self> {
        let marks = target.store.as_ref().map(Marks::read).transpose()?.unwrap_or_default();
        Ok(Self { target, marks, rollouts: HashMap::new(), visited: HashSet::new(), waiting: Vec::new() })
    }

    pub(super) fn import(&mut self, path: &Path) -> Result<()> {
        match path.is_dir() {
            true => self.add_folder(path),
            false => self.waiting.push((path.to_owned(), true)),
        }
        while let Some((path, is_named)) = self.waiting.pop() {
            step(self.target.progress, 0)?;
            self.import_file(path, is_named)?;
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) {
        let start = self.waiting.len();
        for found in find::json_files(folder) {
            match found {
                Ok(path) => self.waiting.push((path, false)),
                Err(error) => self.target.report.failures.push(Failure::general(&error)),
            }
        }
        self.waiting[start..].reverse();
    }

    fn import_file(&mut self, path: PathBuf, is_named: bool) -> Result<()> {
        let root = self.rollouts.entry(Rollouts::root_of(&path));
        let rollouts = root.or_insert_with_key(|root| root.as_deref().map(Rollouts::under).unwrap_or_default().into());
        let rollouts = Rc::clone(rollouts);
        let thread = Rollouts::thread_in(&path).filter(|_| path.is_file());
        let files = thread.map(|thread| rollouts.files_of(thread)).filter(|files| !files.is_empty());
        let files = files.unwrap_or_else(|| vec![path.clone()]);
        let results = claude_code::state_of_moved_results(&path);
        let stamp = Stamp::of(&files, thread.and_then(|thread| rollouts.name_of(thread)).or(results.as_deref()));
        if stamp.as_ref().is_some_and(|stamp| !self.visited.insert(stamp.key.clone())) && !is_named {
            return Ok(());
        }

        let known = stamp.as_ref().zip(self.target.store.as_ref());
        let known = known.and_then(|(stamp, store)| self.marks.unchanged(stamp, store));
        // A named file that holds no session is an error each time.
        let contents = match known.filter(|contents| !(is_named && contents.sessions.is_empty())) {
            Some(contents) => {
                let report = &mut self.target.report;
                report.already_there.extend_from_slice(&contents.sessions);
                let unchanged = ImportedFile { format: contents.format, unchanged: true, ..ImportedFile::default() };
                report.files.push(ImportedFile { path: path.clone(), ..unchanged });
                contents
            }
            None => {
                let outcome = file::import(&mut self.target, &path, &files, &rollouts, is_named)?;
                if let Some(stamp) = stamp.filter(|_| outcome.is_complete) {
                    self.marks.add(stamp, outcome.contents.clone());
                }
                outcome.contents
            }
        };
        let threads = contents.subagents.iter().filter_map(|thread| rollouts.files_of(thread).into_iter().next());
        self.waiting.extend(threads.map(|file| (file, false)));
        if is_named && contents.format == Some(Format::ClaudeCode) {
            claude_code::subagents_folder(&path).inspect(|folder| self.add_folder(folder));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> ImportReport {
        if let Some(Err(error)) = self.target.store.as_mut().map(|store| self.marks.save(store)) {
            tracing::warn!("the next import will read these files again: {error}");
        }
        self.target.report
    }
}
