//! The backups and rescue copies that pile up beside a store. They are measured, never opened.

use std::fs;
use std::path::Path;

use super::report::SideFile;
use crate::disk::folder_of;
use crate::disk::suffix::COMPANIONS;
use crate::tidy_log;

const BACKUP_FOLDERS: [&str; 2] = ["backups", "state-snapshots"];
const WORKING_FILES: [&[&str]; 2] = [&["", tidy_log::SUFFIX], &COMPANIONS];

/// If the store is a symbolic link, the files beside its target are named by their whole paths.
pub(crate) fn beside(store: &Path) -> Vec<SideFile> {
    let mut files = in_folder_of(store);
    let real = store.is_symlink().then(|| store.canonicalize().ok()).flatten();
    for real in real.iter().filter(|real| folder_of(store).canonicalize().is_ok_and(|it| it != folder_of(real))) {
        let whole_path = |file: SideFile| folder_of(real).join(file.name).to_string_lossy().into_owned();
        files.extend(in_folder_of(real).into_iter().map(|file| SideFile { bytes: file.bytes, name: whole_path(file) }));
    }
    files.sort_by(|one, other| (other.bytes, &one.name).cmp(&(one.bytes, &other.name)));
    files
}

fn in_folder_of(store: &Path) -> Vec<SideFile> {
    let own = store.file_name().unwrap_or_default().to_string_lossy();
    let stem = store.file_stem().unwrap_or_default().to_string_lossy();
    let is_backup = |name: &str| match name.strip_prefix(&*own) {
        Some(rest) => {
            !WORKING_FILES.concat().contains(&rest) && !rest.ends_with(".lock") && !rest.ends_with("attempts.json")
        }
        None => BACKUP_FOLDERS.contains(&name) || name.starts_with(&*stem) && name.contains(".db"),
    };
    let side_file = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        is_backup(&name).then(|| SideFile { name, bytes: size_of(&entry) }).filter(|file| file.bytes > 0)
    };
    entries(folder_of(store)).filter_map(side_file).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Links are not followed.
fn size_of(entry: &fs::DirEntry) -> u64 {
    match entry.metadata() {
        Ok(found) if found.is_dir() => entries(&entry.path()).map(|inner| size_of(&inner)).sum(),
        found => found.map_or(0, |found| found.len()),
    }
}
