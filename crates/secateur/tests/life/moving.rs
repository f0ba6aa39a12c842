//! The actions that move or remove rows, sessions and files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use secateur::Search;
use secateur::maintain::{self, DedupeOptions, OptimizeOptions, RecoverOptions, TidyOptions};
use secateur::transfer::{self, Failure, FreezeOptions, Selection};

use crate::life::{Checked, Life, Outcome, require};
use crate::place;
use crate::snapshot::{self, Version, message_of};

fn beside(store: &Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", store.display()).into()
}

fn require_none(failures: &[Failure]) -> Checked<()> {
    require(failures.is_empty(), || format!("{failures:?}"))
}

impl Life {
    /// A refusal is an answer only while the store and its cold file do not belong together. It must lose nothing.
    fn may_refuse(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        match work(self) {
            Err(error) if self.mismatched && error.is::<secateur::Error>() => {
                self.details.push(format!("(refused: {error})"));
                self.versions = self.check(&self.path, &self.versions)?;
                Ok(false)
            }
            outcome => outcome,
        }
    }

    pub(crate) fn dedupe(&mut self) -> Outcome {
        let mut options = DedupeOptions::default();
        options.online = self.flip("online");
        let report = maintain::dedupe(&self.path, &options, &())?;
        self.undo_files.extend(report.undo_file);
        Ok(report.rows_removed > 0)
    }

    pub(crate) fn undo(&mut self) -> Outcome {
        let Some(file) = self.random.choice(self.undo_files.clone()) else { return Ok(false) };
        self.may_refuse(|life| Ok(maintain::undo(&life.path, file, &()).map(|_| true)?))
    }

    pub(crate) fn optimize(&mut self) -> Outcome {
        maintain::optimize(&self.path, &OptimizeOptions::default(), &())?;
        Ok(true)
    }

    pub(crate) fn tidy(&mut self) -> Outcome {
        let mut options = TidyOptions::default().with_keep(1);
        options.freeze_before = self.flip("freezing").then_some(f64::MAX);
        options.backup_to = self.flip("with a backup").then(|| self.path.with_file_name("backups"));
        let report = maintain::tidy(&self.path, &options, &())?;
        require_none(if self.mismatched { &[] } else { &report.failures })?;
        Ok(true)
    }

    /// Destroys the root of a table, or the header, none of which holds a row. Then recovers and restores the store.
    pub(crate) fn damage_and_recover(&mut self) -> Outcome {
        let roots = "SELECT pageno FROM dbstat WHERE path = '/' AND pagetype = 'internal' AND name IN ('messages', 'sessions', 'sqlite_schema')";
        let roots: Vec<usize> = {
            let conn = rusqlite::Connection::open(&self.path)?;
            conn.prepare(roots)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?
        };
        let page = self.random.choice(roots).unwrap_or(1);
        self.details.push(format!("page {page}"));
        let mut bytes = fs::read(&self.path)?;
        bytes[(page - 1) * 4096..][..4096].fill(0);
        fs::write(&self.path, bytes)?;
        let output = self.new_path("recovered");
        maintain::recover(&self.path, &RecoverOptions::default().with_output(&output), &())?;
        maintain::restore_backup(maintain::plan_restore_backup(&self.path, &output, &())?, &())?;
        Ok(true)
    }

    pub(crate) fn freeze(&mut self) -> Outcome {
        let Some(Version { id, .. }) = self.pick(|version| !version.frozen) else { return Ok(false) };
        let mut options = FreezeOptions::default();
        options.online = self.flip("online");
        self.may_refuse(|life| {
            life.store()?.end_session(&id, "done")?;
            let plan = life.store()?.plan_freeze(&Selection::Ids(vec![id]))?;
            let report = transfer::freeze(&life.path, &plan, &options, &())?;
            life.details.extend(report.staying.iter().map(|staying| format!("({staying:?})")));
            Ok(true)
        })
    }

    pub(crate) fn thaw(&mut self) -> Outcome {
        let Some(Version { id, .. }) = self.pick(|version| version.frozen) else { return Ok(false) };
        let selection = if self.flip("with all others") { Selection::All } else { Selection::Ids(vec![id]) };
        self.may_refuse(|life| {
            let mut store = life.store()?;
            let report = store.thaw(&store.plan_thaw(&selection, None)?, &())?;
            require_none(if life.mismatched { &[] } else { &report.failures })?;
            require(life.mismatched || !report.sessions.is_empty(), || "nothing was thawed".into())?;
            Ok(true)
        })
    }

    /// Returns the export, and a new store made from it.
    fn export_and_import(&mut self, selection: &Selection) -> Checked<(PathBuf, PathBuf)> {
        let [file, store] = ["export", "imported"].map(|kind| self.new_path(kind));
        fs::write(&file, snapshot::export(&place::open_to_read(&self.path)?, selection)?)?;
        // One session always goes to a file, and so from one engine to the other.
        let store = if *selection == Selection::All { place::create(store)? } else { store };
        let report = match *selection == Selection::All {
            true => place::open(&store)?.import(&[&file], &())?,
            false => transfer::import(&store, &[&file], &())?,
        };
        require_none(&report.failures)?;
        Ok((file, store))
    }

    pub(crate) fn export_one(&mut self) -> Outcome {
        let all = self.versions.clone();
        let has_namesake = |version: &Version| all.iter().filter(|other| other.id == version.id).count() > 1;
        let Some(version) = self.pick(|it| !it.frozen || !has_namesake(it)) else { return Ok(false) };
        let (file, store) = self.export_and_import(&Selection::Ids(vec![version.id.clone()]))?;
        self.check(&store, std::slice::from_ref(&version))?;
        let again = self.store()?.import(&[file], &())?;
        require_none(&again.failures)?;
        require(again.sessions.is_empty(), || format!("a store's own export added {:?}", again.sessions))?;
        Ok(true)
    }

    /// Life goes on in the new store.
    pub(crate) fn export_all(&mut self) -> Outcome {
        if self.versions.is_empty() {
            return Ok(false);
        }
        self.path = self.export_and_import(&Selection::All)?.1;
        self.backup = None;
        self.undo_files.clear();
        self.mismatched = false;
        Ok(true)
    }

    fn messages_of(&self, versions: &[Version]) -> BTreeSet<String> {
        let words = versions.iter().flat_map(|version| {
            self.behind_stubs(version).chain(self.behind_summaries(version)).chain(version.words.iter().cloned())
        });
        words.map(|word| message_of(&word).to_owned()).collect()
    }

    /// Other versions of the session may go with it, but no namesake.
    pub(crate) fn delete(&mut self) -> Outcome {
        let Some(Version { id, identity, .. }) = self.pick(|_| true) else { return Ok(false) };
        self.may_refuse(|life| {
            let mut store = life.store()?;
            let plan = store.plan_delete(&id)?;
            let is_meant = plan.all().iter().all(|entry| entry.model.as_ref() == Some(&identity));
            require(is_meant, || "a deletion takes other sessions".into())?;
            store.delete_sessions(&plan, &())?;
            let goes = |version: &Version| {
                let planned = if version.frozen { &plan.frozen } else { &plan.sessions };
                planned.iter().any(|entry| entry.id == version.id && entry.model.as_ref() == Some(&version.identity))
            };
            let (gone, kept): (Vec<_>, Vec<_>) = life.versions.iter().cloned().partition(goes);
            require(!gone.is_empty(), || "nothing was deleted".into())?;
            let deleted = &life.messages_of(&gone) - &life.messages_of(&kept);
            for message in &deleted {
                let search = Search::new(format!("{message}a"));
                let hits = store.search(&search)?.len() + store.search_frozen(&search)?.len();
                require(hits == 0, || format!("the deleted {message} is still found"))?;
            }
            life.deleted.extend(deleted);
            life.versions = kept;
            Ok(true)
        })
    }

    pub(crate) fn back_up(&mut self) -> Outcome {
        let file = self.new_path("backup");
        self.may_refuse(|life| {
            life.store()?.backup(&file, false, &())?;
            life.check(&file, &life.versions)?;
            life.backup = Some((file, life.versions.clone()));
            Ok(true)
        })
    }

    /// The user gives up what was written since the backup, and gets back what was deleted since.
    fn put_back(&mut self, suffixes: &[&str]) -> Checked<Option<Vec<Version>>> {
        let Some((backup, versions)) = self.backup.clone() else { return Ok(None) };
        self.has_replaced_a_file = true;
        for suffix in [suffixes, &["-wal", "-shm"]].concat() {
            let [from, to] = [&backup, &self.path].map(|store| beside(store, suffix));
            if to.exists() {
                fs::remove_file(&to)?;
            }
            if from.exists() && suffixes.contains(&suffix) {
                fs::copy(from, to)?;
            }
        }
        self.deleted = &self.deleted - &self.messages_of(&versions);
        Ok(Some(versions))
    }

    /// What the restore replaces must be kept whole.
    pub(crate) fn restore_backup(&mut self) -> Outcome {
        let Some((backup, versions)) = self.backup.clone() else { return Ok(false) };
        let report = maintain::restore_backup(maintain::plan_restore_backup(&self.path, backup, &())?, &())?;
        self.check(&report.replaced.ok_or("nothing was kept")?, &self.versions)?;
        if report.keeps_cold_file {
            return self.put_back_store_alone();
        }
        self.deleted = &self.deleted - &self.messages_of(&versions);
        self.versions = versions;
        self.undo_files.clear();
        Ok(true)
    }

    pub(crate) fn put_back_both_files(&mut self) -> Outcome {
        let Some(versions) = self.put_back(&["", ".cold"])? else { return Ok(false) };
        self.versions = versions;
        self.undo_files.clear();
        Ok(true)
    }

    pub(crate) fn put_back_store_alone(&mut self) -> Outcome {
        let Some(older) = self.put_back(&[""])? else { return Ok(false) };
        self.mismatched = true;
        self.versions.retain(|version| version.frozen);
        self.versions.extend(older.into_iter().filter(|version| !version.frozen));
        // A session's ancestor may have been in the store that was replaced, or in the backup's cold file.
        let found = snapshot::take(&self.path)?;
        let store = self.store()?;
        for version in &self.versions {
            for &handle in &version.handles {
                let words = snapshot::words_in(&self.originals[&handle]);
                let is_exported =
                    found.iter().any(|it| it.identity == version.identity && it.words.is_superset(&words));
                let has_namesake = found.iter().filter(|other| other.id == version.id).count() > 1;
                let is_within_reach =
                    is_exported || !has_namesake && store.recall_anywhere(&version.id, handle).is_ok();
                if !is_within_reach && self.inherited.contains(&(version.identity.clone(), handle)) {
                    self.thrown_away.insert(handle);
                }
            }
        }
        Ok(true)
    }
}
