//! Checks that writing an output file will not overwrite part of a store or of a backup.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::db::Db;
use super::journal::require_no_stranded_wal;
use super::notes::Note;
use super::open::{MAGIC, application_id, file_header};
use super::reader::SqliteReader;
use crate::disk::suffix::COMPANIONS;
use crate::disk::{beside, folder_of, identity};
use crate::engine::lookups::Lookups;
use crate::engine::query::SessionQuery;
use crate::error::{Error, ErrorKind, InFile, Result};

/// The magic bytes of each kind of side file, with a description for the error.
const SIGNATURES: [(&[u8], &str); 6] = [
    (b"\x37\x7f\x06\x82", "the WAL of a database"),
    (b"\x37\x7f\x06\x83", "the WAL of a database"),
    (&3_007_000u32.to_ne_bytes(), "the -shm file of a database"),
    (b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7", "the journal of a database"),
    (b"secateur cold\n", "the cold file of a store or backup"),
    (b"secateur-undo ", "an undo file"),
];
/// Linux's limit on the length of a chain of symbolic links.
const MOST_LINKS: usize = 40;

/// Refuses an output path that is, or would be taken for, a file of any store or backup: the database, its `-wal`,
/// `-shm`, `-journal` or `.cold` file, or an undo file. Symbolic and hard links to them count too.
///
/// `store` is the store in use, if there is one. Its files are refused even if they are damaged or do not exist yet.
pub fn require_safe_output(target: &Path, store: Option<&Path>) -> Result<()> {
    require_no_companion(target, store)?;
    match names_of(target).any(|name| is_database(&name)) {
        true => Err(refusal(target, "a store, a backup or another database")),
        false => Ok(()),
    }
}

/// As [`require_safe_output`], but the target may be an earlier backup of this store.
pub(crate) fn require_safe_backup(target: &Path, store: &Path) -> Result<()> {
    require_no_companion(target, Some(store))?;
    match application_id(target) {
        None => require_no_stranded_wal(target).in_file(target),
        Some(0) => match Db::open(target) {
            Err(error) if error.kind() == ErrorKind::NotAStore => Err(refusal(target, "another program's database")),
            Ok(other) if is_unrelated(&other, store).unwrap_or(false) => Err(another_store(target)),
            _ => Ok(()),
        },
        id if id == application_id(store) => Ok(()),
        Some(_) => Err(another_store(target)),
    }
}

fn another_store(target: &Path) -> Error {
    refusal(target, "another store, or a backup of another store")
}

/// Whether `other` has sessions, and the store has none of them, frozen or not.
fn is_unrelated(other: &Db, store: &Path) -> Result<bool> {
    let ours: HashSet<_> = session_ids(&Db::open(store)?)?.into_iter().collect();
    let theirs = session_ids(other)?;
    Ok(!theirs.is_empty() && !theirs.iter().any(|id| ours.contains(id)))
}

fn session_ids(store: &Db) -> Result<Vec<String>> {
    let mut ids: Vec<_> = SqliteReader::of(store).entries(SessionQuery::All)?.into_iter().map(|it| it.id).collect();
    if store.schema()?.has_table("state_meta") {
        ids.extend(Note::Frozen.all(&store.conn)?.into_iter().map(|(id, _)| id));
    }
    Ok(ids)
}

fn require_no_companion(target: &Path, store: Option<&Path>) -> Result<()> {
    if store.is_some_and(|store| names_of(store).any(|store| belongs_to(target, &store))) {
        return Err(refusal(target, "the store or one of its side files"));
    }
    if let Some(database) = names_of(target).filter_map(|name| database_of(&name)).find(|it| is_database(it)) {
        return Err(refusal(target, &format!("one of the side files of {}", database.display())));
    }
    let header = file_header(target).unwrap_or([0; _]);
    match SIGNATURES.iter().find(|(signature, _)| header.starts_with(signature)) {
        Some((_, what)) => Err(refusal(target, what)),
        None => Ok(()),
    }
}

fn refusal(target: &Path, what: &str) -> Error {
    Error::invalid(format!("{} is {what}; nothing was written", target.display())).with_hint("choose another name")
}

/// The path itself, then each name that its symbolic links lead to. The last need not exist.
fn names_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS)
}

/// Whether the path is a database. One that was emptied, overwritten or removed is recognized by its name or its side
/// files.
fn is_database(path: &Path) -> bool {
    file_header(path).is_some_and(|header| header.starts_with(MAGIC))
        || path.ends_with("state.db") && path.exists()
        || COMPANIONS.iter().any(|suffix| beside(path, suffix).exists())
}

/// The database that this path would be a side file of. Letter case is ignored, as it is on macOS.
fn database_of(path: &Path) -> Option<PathBuf> {
    let name = path.as_os_str().as_bytes();
    let suffix = COMPANIONS.iter().find(|suffix| name.to_ascii_lowercase().ends_with(suffix.as_bytes()))?;
    Some(std::ffi::OsStr::from_bytes(&name[..name.len() - suffix.len()]).into())
}

fn belongs_to(target: &Path, store: &Path) -> bool {
    let is_same = |one: &Path, other: &Path| identity(one).is_ok_and(|it| identity(other).is_ok_and(|that| it == that));
    let lower_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_named_after_it = |name: PathBuf| {
        is_same(folder_of(&name), folder_of(store))
            && lower_name(&name).strip_prefix(&lower_name(store)).is_some_and(|suffix| {
                suffix.is_empty()
                    || COMPANIONS.contains(&suffix)
                    || suffix.ends_with(".lock")
                    || suffix.ends_with(".undo")
            })
    };
    names_of(target).any(is_named_after_it)
        || is_same(target, store)
        || COMPANIONS.iter().any(|suffix| is_same(target, &beside(store, suffix)))
}
