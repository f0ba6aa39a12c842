//! The plugin's folder in a Hermes home: the Python package that this program embeds, and a copy of the program.
//!
//! The copy keeps the plugin working if the program is moved, upgraded or removed, or is installed where Hermes's user
//! or container cannot access it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use secateur::maintain::{create_folder, inherit_owner};

macro_rules! package {
    ($($name:literal),* $(,)?) => {
        [$((concat!("secateur/", $name), include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/python/", $name)))),*]
    };
}

const PACKAGE: &[(&str, &str)] = &package![
    "__init__.py",
    "_async_child.py",
    "_async_store.py",
    "_binary.py",
    "_calls.py",
    "_child.py",
    "_errors.py",
    "_fallback.py",
    "_process.py",
    "_recall_tool.py",
    "_store.py",
    "_types.py",
    "_wire.py",
    "hermes/__init__.py",
    "hermes/__main__.py",
    "hermes/_engine.py",
    "hermes/_frozen_tool.py",
    "hermes/_host.py",
    "hermes/_messages.py",
    "hermes/_running.py",
    "hermes/_settings.py",
    "hermes/_storage.py",
    "tools.py",
];
const PROGRAM: &str = "bin/secateur";
const MANIFEST: &str = "plugin.yaml";
/// The manifest's first line. Every release of Secateur recognises its plugin folder by it.
const MARK: &str = "# Written by `secateur plugin enable`, which replaces this whole folder.\n";
/// The folder's `__init__.py`. Hermes treats a folder as a context engine only if this file mentions
/// `register_context_engine`.
const ENTRY_POINT: &str = r#""""Secateur's context engine. `register` hands it to `register_context_engine`."""

from .secateur.hermes import register

__all__ = ["register"]
"#;
/// The name is fixed, so that the next run removes what an interrupted one left.
const WORK_DIR: &str = ".secateur-draft";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum State {
    Missing,
    /// Something that `enable` did not write.
    Foreign,
    /// Written by `enable`, but by a different build, or modified since.
    Outdated,
    Current,
}

fn text_files() -> Vec<(&'static str, String)> {
    let manifest = format!(
        "{MARK}name: secateur\nversion: \"{}\"\ndescription: Prunes old tool results in place, and recalls them\n",
        env!("CARGO_PKG_VERSION")
    );
    let package = PACKAGE.iter().map(|&(name, text)| (name, text.to_owned()));
    [(MANIFEST, manifest), ("__init__.py", ENTRY_POINT.to_owned())].into_iter().chain(package).collect()
}

pub(super) fn state(folder: &Path) -> io::Result<State> {
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    match fs::symlink_metadata(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(State::Missing),
        found => found?,
    };
    if is_empty {
        return Ok(State::Missing);
    }
    let read = |name: &str| folder.join(name).is_file().then(|| fs::read(folder.join(name)).ok()).flatten();
    if !read(MANIFEST).is_some_and(|manifest| manifest.starts_with(MARK.as_bytes())) {
        return Ok(State::Foreign);
    }
    let is_current = text_files().into_iter().all(|(name, text)| read(name) == Some(text.into_bytes()))
        && has_program(folder)
        && read(PROGRAM) == Some(fs::read(std::env::current_exe()?)?);
    Ok(if is_current { State::Current } else { State::Outdated })
}

pub(super) fn has_program(folder: &Path) -> bool {
    fs::metadata(folder.join(PROGRAM)).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0)
}

pub(super) fn written_at(folder: &Path) -> Option<SystemTime> {
    fs::metadata(folder.join(MANIFEST)).and_then(|manifest| manifest.modified()).ok()
}

/// An update of the plugin folder, staged in a work folder next to it. The work folder is removed on drop.
pub(super) struct Update {
    folder: PathBuf,
    work_dir: PathBuf,
    /// The `plugins` folder, if this update created it.
    new_parent: Option<PathBuf>,
    /// A lock on the `plugins` folder, which blocks concurrent updates.
    _lock: File,
}

impl Update {
    pub(super) fn begin(folder: &Path) -> io::Result<Self> {
        let work_dir = folder.with_file_name(WORK_DIR);
        let parent = folder.parent().unwrap_or(folder);
        let new_parent = (!parent.exists()).then(|| parent.to_owned());
        create_folder(parent)?;
        let lock = File::open(parent)?;
        lock.lock()?;
        if work_dir.is_symlink() || work_dir.exists() {
            fs::remove_dir_all(&work_dir)?;
        }
        let update = Self { folder: folder.to_owned(), work_dir, new_parent, _lock: lock };
        create_folder(&update.work_dir)?;
        Ok(update)
    }

    /// Writes the new plugin folder inside the work folder, where Hermes does not look, and returns its path.
    pub(super) fn write_draft(&self) -> io::Result<PathBuf> {
        let draft = self.work_dir.join("new");
        write_file(&draft.join(PROGRAM), &fs::read(std::env::current_exe()?)?, 0o755)?;
        for (name, text) in text_files() {
            write_file(&draft.join(name), text.as_bytes(), 0o644)?;
        }
        Ok(draft)
    }

    /// Replaces the plugin folder with the draft. If no draft was written, this removes the folder.
    pub(super) fn apply(&self) -> io::Result<()> {
        rename_if_there(&self.folder, &self.work_dir.join("old"))?;
        rename_if_there(&self.work_dir.join("new"), &self.folder)
    }

    pub(super) fn revert(&self) -> io::Result<()> {
        rename_if_there(&self.folder, &self.work_dir.join("new"))?;
        rename_if_there(&self.work_dir.join("old"), &self.folder)
    }
}

impl Drop for Update {
    fn drop(&mut self) {
        // Leftovers are harmless, and the next run clears them.
        let _ = fs::remove_dir_all(&self.work_dir);
        if let Some(parent) = &self.new_parent {
            let _ = fs::remove_dir(parent);
        }
    }
}

fn rename_if_there(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed,
    }
}

fn write_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    create_folder(path.parent().unwrap_or(path))?;
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    inherit_owner(&file, path);
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_that_the_plugin_can_import_is_embedded() {
        for folder in ["", "hermes/"] {
            for entry in std::fs::read_dir(format!("{}/python/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
                let name = format!("{folder}{}", entry.unwrap().file_name().display());
                assert!(
                    !name.ends_with(".py") || PACKAGE.iter().any(|(embedded, _)| embedded.ends_with(&name)),
                    "{name}"
                );
            }
        }
    }
}
