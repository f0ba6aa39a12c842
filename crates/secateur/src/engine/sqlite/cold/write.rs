//! Changing a cold file: records are appended and synced, then the header is pointed at a new index.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::ops::{ControlFlow, Deref};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use super::index::{Entries, Entry, Root, Stamp};
use super::record::{Appender, Digest, HEADER_BYTES, Kind, Link, write_header};
use super::session::{Frozen, FrozenSession, Manifest, Reading, encode_row};
use super::words::Words;
use super::{ColdFile, LOCK_TIMEOUT, path_for};
use crate::disk::{Draft, folder_of, sync_folder};
use crate::engine::sqlite::open::Access;
use crate::engine::sqlite::tables::{MESSAGES, Table};
use crate::error::{ErrorKind, InFile, Result};
use crate::hermes::cell::Cell;
use crate::hermes::record::Record;
use crate::hermes::searchable::SEARCHED_COLUMNS;
use crate::platform::forget_cached_pages;

const BLOCK_BYTES: usize = 2 << 20;

/// A cold file that is locked for writing. Dropping it discards any uncommitted changes.
pub(crate) struct ColdWriter {
    cold: ColdFile,
    entries: Entries,
    /// The entries that were removed or replaced since the last commit.
    given_up: Vec<Entry>,
    committed_end: u64,
    appender: Appender,
    /// The large values in the file, by digest, each with whether it has been verified. Loaded on first use.
    values: Option<HashMap<Digest, (Link, bool)>>,
}

/// Writes one session into the cold file.
pub(crate) struct SessionWriter<'a> {
    writer: &'a mut ColdWriter,
    manifest: Manifest,
    positions: HashMap<Digest, u32>,
    /// The rows that are not written yet: one buffer for all tables but `messages`, and one for `messages`.
    blocks: [Vec<u8>; 2],
    words: Words,
}

impl ColdWriter {
    /// Opens the store's cold file if it has one, and finishes what a killed writer left undone.
    pub(crate) fn open(store: &Path) -> Result<Option<Self>> {
        let path = path_for(store);
        Draft::clear_beside(&path);
        ColdFile::open_for(&path, Access::Write, LOCK_TIMEOUT)?
            .map(|cold| Self::resume(cold).in_file(&path))
            .transpose()
    }

    pub(crate) fn open_or_create(store: &Path) -> Result<Self> {
        let path = path_for(store);
        loop {
            if let Some(writer) = Self::open(store)? {
                return Ok(writer);
            }
            let draft = Draft::beside(&path)?;
            let file = create_like(&draft, &fs::metadata(store).in_file(store)?).in_file(&path)?;
            seal(&file, &mut Appender::at(HEADER_BYTES)?, &Entries::new(), &mut Root::of_fresh_file(Stamp::default()))
                .in_file(&path)?;
            match draft.publish("cold", &path, false) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
    }

    fn resume(cold: ColdFile) -> Result<Self> {
        let entries = cold.all_entries()?.clone();
        let mut end = cold.file.metadata()?.len().max(HEADER_BYTES);
        if let Some((link, root)) = cold.root.as_ref().filter(|_| cold.salvage.get().is_none()) {
            end = link.end();
            cold.file.set_len(end)?;
            erase(&cold.file, &root.erase, end)?;
        }
        Ok(Self { cold, entries, given_up: Vec::new(), committed_end: end, appender: Appender::at(end)?, values: None })
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.appender.end > self.committed_end || !self.given_up.is_empty()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub(crate) fn begin(&mut self, tables: &[Table]) -> SessionWriter<'_> {
        let manifest = Manifest { tables: tables.to_vec(), ..Manifest::default() };
        SessionWriter {
            writer: self,
            manifest,
            positions: HashMap::new(),
            blocks: Default::default(),
            words: Words::default(),
        }
    }

    /// Removes sessions. The commit overwrites every record that no other session needs.
    pub(crate) fn remove(&mut self, ids: impl IntoIterator<Item = impl AsRef<str>>) {
        self.given_up.extend(ids.into_iter().filter_map(|id| self.entries.remove(id.as_ref())));
    }

    /// Sets or clears a session's parent. If its manifest is damaged, only its index entry is updated.
    pub(crate) fn set_parent(&mut self, id: &str, parent_id: Option<String>) -> Result<()> {
        let Some(mut entry) = self.entries.get(id).cloned() else { return Ok(()) };
        entry.session.parent_id = parent_id;
        if let Ok(Frozen { mut manifest, .. }) = Frozen::read(&self.file, entry.manifest) {
            manifest.session = entry.session.clone();
            entry.manifest =
                self.appender.add_json(&self.cold.file, Kind::Session, &manifest).in_file(&self.cold.path)?;
        }
        self.given_up.extend(self.entries.insert(id.to_owned(), entry));
        Ok(())
    }

    /// Rewrites a session with these rows appended to its messages.
    pub(crate) fn add_messages(&mut self, id: &str, rows: &[Record]) -> Result<()> {
        let Some(Entry { session: mut about, manifest }) = self.entries.get(id).cloned() else { return Ok(()) };
        let file = self.file.try_clone()?;
        let frozen = Frozen::read(&file, manifest)?;
        let mut tables = frozen.tables().to_vec();
        rows.iter().for_each(|row| tables[MESSAGES].widen_in_memory(row));
        let mut writer = self.begin(&tables);
        for reading in [Reading::Head, Reading::Messages] {
            frozen.each_row(reading, |at, mut cells| {
                cells.resize(tables[at].columns.len(), Cell::Null);
                writer.add_row(at, &cells).map(ControlFlow::Continue)
            })?;
        }
        for row in rows {
            let cells = tables[MESSAGES].cells_of(row);
            about.rows += 1;
            about.bytes += cells.iter().filter_map(Cell::bytes).map(|bytes| bytes.len() as u64).sum::<u64>();
            writer.add_row(MESSAGES, &cells)?;
        }
        writer.finish(about)
    }

    /// Commits all additions and removals atomically, and syncs them to disk.
    pub(crate) fn commit(&mut self, stamp: Stamp) -> Result<()> {
        let path = self.path.clone();
        self.try_commit(stamp).in_file(&path)
    }

    fn try_commit(&mut self, stamp: Stamp) -> Result<()> {
        let mut root = Root { remains: self.has_remains(), stamp, ..Root::default() };
        if let Some((link, old)) = &self.cold.root {
            root.erase.extend(old.pages.iter().map(|(_, page)| *page).chain([*link]));
            root.unused = old.unused.map(|earlier| earlier.saturating_add(bytes_of(&root.erase)));
        }
        root.erase.extend(self.cold.salvage.get().iter().flat_map(|(_, salvage)| &salvage.pages));
        let mut can_compact = !root.remains;
        let mut hides_removed_text = false;
        if !self.given_up.is_empty() || root.unused.is_none() {
            let (kept, all_known) = self.records_of(self.entries.values());
            let (spent, all_erased) = self.records_of(&self.given_up);
            root.erase.extend(spent.difference(&kept));
            root.unused = Some(self.appender.end.saturating_sub(HEADER_BYTES + bytes_of(&kept)));
            can_compact &= all_known;
            // Damage can hide records of a removed session, so they cannot be zeroed. Compacting the file drops them.
            hides_removed_text = !self.given_up.is_empty() && (!all_erased || self.cold.salvage.get().is_some());
        }
        let is_wasteful = can_compact && (hides_removed_text || root.unused > Some(self.appender.end / 4));
        let link = root.write(&self.entries, &self.cold.file, &mut self.appender)?;
        self.cold.file.sync_all()?;
        // The header may point at the new index from here on, so `drop` must not truncate it away.
        self.committed_end = link.end();
        write_header(&self.cold.file, link)?;
        self.cold.file.sync_all()?;
        erase(&self.cold.file, &root.erase, link.at)?;
        (self.cold.root, self.cold.salvage, self.values) = (Some((link, root)), Default::default(), None);
        self.cold.all.take();
        self.given_up.clear();
        if is_wasteful && let Err(error) = self.compact() {
            tracing::warn!("{} keeps its size for now: {error}", self.path.display());
        }
        forget_cached_pages(&self.cold.file);
        Ok(())
    }

    /// The records of these sessions, and whether every manifest could be read.
    fn records_of<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> (HashSet<Link>, bool) {
        let (mut records, mut all_known) = (HashSet::new(), true);
        for entry in entries {
            records.insert(entry.manifest);
            match Frozen::read(&self.file, entry.manifest) {
                Ok(frozen) => records.extend(frozen.manifest.parts()),
                Err(_) => all_known = false,
            }
        }
        (records, all_known)
    }

    /// Copies the records in use to a new file, and renames that over this one.
    fn compact(&mut self) -> Result<()> {
        let target = self.path.canonicalize()?;
        let draft = Draft::beside(&target)?;
        let file = create_like(&draft, &self.file.metadata()?)?;
        file.lock()?;
        let (mut appender, mut moved, mut entries) =
            (Appender::at(HEADER_BYTES)?, HashMap::new(), self.entries.clone());
        for entry in entries.values_mut() {
            let mut manifest = Frozen::read(&self.file, entry.manifest)?.manifest;
            for link in manifest.head.iter_mut().chain(&mut manifest.messages).chain(&mut manifest.values) {
                if !moved.contains_key(link) {
                    moved.insert(*link, appender.add_packed(&file, &link.read_packed(&self.file)?)?);
                }
                *link = moved[link];
            }
            entry.manifest = appender.add_json(&file, Kind::Session, &manifest)?;
        }
        let mut root = Root::of_fresh_file(self.stamp().cloned().unwrap_or_default());
        let link = seal(&file, &mut appender, &entries, &mut root)?;
        file.sync_all()?;
        fs::rename(draft.path("cold"), &target)?;
        (self.cold.file, self.cold.root) = (file, Some((link, root)));
        self.cold.all.take();
        (self.entries, self.committed_end, self.appender) = (entries, link.end(), appender);
        sync_folder(&target)
    }

    /// Stores a large value and returns its link. An existing record of the same value is reused if it is undamaged.
    fn share(&mut self, digest: Digest, value: &[u8]) -> Result<Link> {
        let file = &self.cold.file;
        let values = self.values.get_or_insert_with(|| {
            let sessions = self.entries.values().filter_map(|entry| Frozen::read(file, entry.manifest).ok());
            sessions.flat_map(|frozen| frozen.manifest.values).map(|link| (link.digest, (link, false))).collect()
        });
        let link = match values.get(&digest) {
            Some(&(link, is_sound)) if is_sound || link.read(file, Kind::Value).is_ok() => link,
            _ => self.appender.add(file, Kind::Value, value).in_file(&self.cold.path)?,
        };
        values.insert(digest, (link, true));
        Ok(link)
    }
}

impl SessionWriter<'_> {
    pub(crate) fn add_row(&mut self, table: usize, cells: &[Cell]) -> Result<()> {
        let side = usize::from(table == MESSAGES);
        if table == MESSAGES {
            let texts = SEARCHED_COLUMNS.map(|column| self.manifest.tables[MESSAGES].get(cells, column).bytes());
            texts.into_iter().flatten().for_each(|text| self.words.add(text));
        }
        encode_row(&mut self.blocks[side], table, cells, |value| {
            let digest = Digest::of(value);
            if !self.positions.contains_key(&digest) {
                self.positions.insert(digest, self.manifest.values.len() as u32);
                self.manifest.values.push(self.writer.share(digest, value)?);
            }
            Ok(self.positions[&digest])
        })?;
        if self.blocks[side].len() >= BLOCK_BYTES { self.write_block(side) } else { Ok(()) }
    }

    fn write_block(&mut self, side: usize) -> Result<()> {
        let (block, cold) = (std::mem::take(&mut self.blocks[side]), &self.writer.cold);
        if !block.is_empty() {
            let link = self.writer.appender.add(&cold.file, Kind::Rows, &block).in_file(&cold.path)?;
            [&mut self.manifest.head, &mut self.manifest.messages][side].push(link);
        }
        Ok(())
    }

    /// Adds the session, in place of any other with its id.
    pub(crate) fn finish(mut self, session: FrozenSession) -> Result<()> {
        (0..self.blocks.len()).try_for_each(|side| self.write_block(side))?;
        if let Some(words) = self.words.into_list() {
            self.manifest.words = Some(self.manifest.values.len() as u32);
            self.manifest.values.push(self.writer.share(Digest::of(words.as_bytes()), words.as_bytes())?);
        }
        self.manifest.session = session.clone();
        let writer = self.writer;
        let manifest =
            writer.appender.add_json(&writer.cold.file, Kind::Session, &self.manifest).in_file(&writer.cold.path)?;
        writer.given_up.extend(writer.entries.insert(session.id.clone(), Entry { session, manifest }));
        Ok(())
    }
}

impl Deref for ColdWriter {
    type Target = ColdFile;

    fn deref(&self) -> &ColdFile {
        &self.cold
    }
}

impl Drop for ColdWriter {
    fn drop(&mut self) {
        let is_empty = self.root.as_ref().is_some_and(|(_, root)| root.pages.is_empty() && !root.remains);
        let tidied = match is_empty && !self.path.is_symlink() {
            true => fs::remove_file(&self.path).and_then(|()| File::open(folder_of(&self.path))?.sync_all()),
            false => self.file.set_len(self.committed_end),
        };
        if let Err(error) = tidied {
            tracing::warn!("{} could not be tidied: {error}", self.path.display());
        }
    }
}

/// Creates a file with the owner and permissions of `model`. If the owner cannot be set, only we can read it.
fn create_like(draft: &Draft, model: &fs::Metadata) -> Result<File> {
    let file = draft.create("cold")?;
    if fchown(&file, Some(model.uid()), Some(model.gid())).is_ok() {
        file.set_permissions(Permissions::from_mode(model.mode() & 0o666 | 0o600))?;
    }
    Ok(file)
}

fn bytes_of<'a>(records: impl IntoIterator<Item = &'a Link>) -> u64 {
    records.into_iter().map(|link| u64::from(link.len)).sum()
}

/// Writes the index and header of a new file. No sync is needed between them, as the file is not published yet.
fn seal(file: &File, appender: &mut Appender, entries: &Entries, root: &mut Root) -> Result<Link> {
    let link = root.write(entries, file, appender)?;
    write_header(file, link).map(|()| link)
}

fn erase(file: &File, records: &[Link], end: u64) -> Result<()> {
    let zeros = [0; 1 << 16];
    for link in records {
        let end = link.end().min(end);
        for at in (link.at.max(HEADER_BYTES)..end).step_by(zeros.len()) {
            file.write_all_at(&zeros[..zeros.len().min((end - at) as usize)], at)?;
        }
    }
    Ok(file.sync_all()?)
}
