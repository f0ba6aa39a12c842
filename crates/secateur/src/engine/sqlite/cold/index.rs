//! The index of a cold file, and finding the sessions without it.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::record::{Appender, Kind, Link, MARKER};
use super::session::{Frozen, FrozenSession};
use crate::error::Result;

const PAGE_ENTRIES: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) session: FrozenSession,
    pub(super) manifest: Link,
}

/// Entries by session id.
pub(crate) type Entries = BTreeMap<String, Entry>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Root {
    /// Each page of entries, after the lowest id on it.
    pub(super) pages: Vec<(String, Link)>,
    /// The records that the last change gave up. They are overwritten with zeros once it is committed.
    pub(super) erase: Vec<Link>,
    /// The file holds rows of sessions that damage has made unreadable, so it is never rewritten or removed.
    pub(super) remains: bool,
    #[serde(default)]
    pub(super) stamp: Stamp,
    /// The bytes of all records that were given up since the file was last compacted. Version 1 did not count them.
    #[serde(default)]
    pub(super) unused: Option<u64>,
}

/// Whose cold file this is, and how recent. Version 1 had neither.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) store: Option<String>,
    pub(crate) generation: u64,
}

impl Root {
    pub(super) fn of_fresh_file(stamp: Stamp) -> Self {
        Self { stamp, unused: Some(0), ..Self::default() }
    }

    /// Appends the pages, then the root itself, and returns the link to that.
    pub(super) fn write(&mut self, entries: &Entries, file: &File, appender: &mut Appender) -> Result<Link> {
        let entries: Vec<_> = entries.values().collect();
        let page = |page: &[&Entry]| Ok((page[0].session.id.clone(), appender.add_json(file, Kind::Page, &page)?));
        self.pages = entries.chunks(PAGE_ENTRIES).map(page).collect::<Result<_>>()?;
        appender.add_json(file, Kind::Root, self)
    }

    /// The entries whose id starts with `prefix`, from those pages alone that can hold one.
    pub(super) fn entries(&self, file: &File, prefix: &str) -> Result<Entries> {
        let first = self.pages.partition_point(|(lowest, _)| lowest.as_str() <= prefix).saturating_sub(1);
        let may_hold = |(lowest, _): &&(String, Link)| lowest.as_str() <= prefix || lowest.starts_with(prefix);
        let mut entries = Entries::new();
        for (_, page) in self.pages[first..].iter().take_while(may_hold) {
            entries.extend(read_page(file, *page)?.filter(|(id, _)| id.starts_with(prefix)));
        }
        Ok(entries)
    }
}

fn read_page(file: &File, page: Link) -> Result<impl Iterator<Item = (String, Entry)>> {
    Ok(page.read_json::<Vec<Entry>>(file, Kind::Page)?.into_iter().map(|entry| (entry.session.id.clone(), entry)))
}

/// What a search through the whole of a damaged file finds.
#[derive(Debug, Default)]
pub(super) struct Salvage {
    pub(super) entries: Entries,
    /// The pages of the index that can still be read, whose titles a delete must erase too.
    pub(super) pages: Vec<Link>,
    /// There are rows that belong to none of the entries.
    pub(super) remains: bool,
}

impl Salvage {
    /// Of two manifests for one id, the later is the newer. `root` is given if it survived.
    pub(super) fn of(file: &File, root: Option<&Root>) -> Result<Self> {
        let erased: HashSet<_> = root.iter().flat_map(|root| &root.erase).map(|link| link.at).collect();
        let (mut salvage, mut unowned) = (Self::default(), HashSet::new());
        for at in markers(file)?.into_iter().filter(|at| !erased.contains(at)) {
            let found = |kind| Link::found_at(file, at, kind);
            unowned.extend(found(Kind::Rows).or_else(|| found(Kind::Value)));
            // Only a whole record is safe to erase: new ones follow the place where another was cut off.
            let whole = |kind| found(kind).filter(|link| link.read(file, kind).is_ok());
            salvage.pages.extend(whole(Kind::Page).or_else(|| whole(Kind::Root)));
            if let Some(manifest) = found(Kind::Session)
                && let Ok(frozen) = Frozen::read(file, manifest)
            {
                frozen.manifest.parts().for_each(|part| _ = unowned.remove(&part));
                let session = frozen.manifest.session;
                salvage.entries.insert(session.id.clone(), Entry { session, manifest });
            }
        }
        // A page can still name a session whose manifest is lost.
        for (_, page) in root.iter().flat_map(|root| &root.pages) {
            salvage.entries.extend(read_page(file, *page).into_iter().flatten());
        }
        salvage.remains = !unowned.is_empty();
        Ok(salvage)
    }
}

/// Every position at which a record may start. A stretch that the disk cannot read is passed over.
fn markers(file: &File) -> Result<Vec<u64>> {
    const STRETCH: usize = 1 << 16;
    let (length, mut found) = (file.metadata()?.len(), Vec::new());
    let mut buffer = vec![0; STRETCH + MARKER.len() - 1];
    for start in (0..length).step_by(STRETCH) {
        let size = buffer.len().min((length - start) as usize);
        if file.read_exact_at(&mut buffer[..size], start).is_ok() {
            found.extend(memchr::memmem::find_iter(&buffer[..size], MARKER).map(|at| start + at as u64));
        }
    }
    Ok(found)
}
