//! The index of a cold file, and the scan that recovers the sessions when the index is damaged.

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
    /// The lowest session id on each index page, and the link to that page.
    pub(super) pages: Vec<(String, Link)>,
    /// The records that the last change made obsolete. They are overwritten with zeros once it is committed.
    pub(super) erase: Vec<Link>,
    /// Whether the file has rows of sessions that are too damaged to read. If so, it is never compacted or removed.
    pub(super) remains: bool,
    #[serde(default)]
    pub(super) stamp: Stamp,
    /// The total size of the records that became obsolete since the last compaction of the file. `None` in version 1.
    #[serde(default)]
    pub(super) unused: Option<u64>,
}

/// The token of the store that the file belongs to, and a counter of the file's changes. Version 1 has neither.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) store: Option<String>,
    pub(crate) generation: u64,
}

impl Root {
    pub(super) fn of_fresh_file(stamp: Stamp) -> Self {
        Self { stamp, unused: Some(0), ..Self::default() }
    }

    /// Appends the index pages and then the root. Returns the link to the root.
    pub(super) fn write(&mut self, entries: &Entries, file: &File, appender: &mut Appender) -> Result<Link> {
        let entries: Vec<_> = entries.values().collect();
        let page = |page: &[&Entry]| Ok((page[0].session.id.clone(), appender.add_json(file, Kind::Page, &page)?));
        self.pages = entries.chunks(PAGE_ENTRIES).map(page).collect::<Result<_>>()?;
        appender.add_json(file, Kind::Root, self)
    }

    /// The entries whose id starts with `prefix`. Only the pages that can hold them are read.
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

/// The result of scanning the whole of a damaged file for records.
#[derive(Debug, Default)]
pub(super) struct Salvage {
    pub(super) entries: Entries,
    /// The index records that are still readable. They contain titles, so a delete must erase them too.
    pub(super) pages: Vec<Link>,
    /// Whether the scan found rows that belong to none of the entries.
    pub(super) remains: bool,
}

impl Salvage {
    /// Scans the file. If two manifests have the same session id, the later one wins. Pass `root` if it is readable.
    pub(super) fn of(file: &File, root: Option<&Root>) -> Result<Self> {
        let erased: HashSet<_> = root.iter().flat_map(|root| &root.erase).map(|link| link.at).collect();
        let (mut salvage, mut unowned) = (Self::default(), HashSet::new());
        for at in markers(file)?.into_iter().filter(|at| !erased.contains(at)) {
            let found = |kind| Link::found_at(file, at, kind);
            unowned.extend(found(Kind::Rows).or_else(|| found(Kind::Value)));
            // Only erase complete records. The stated length of a truncated one may overlap records appended later.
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

/// The offset of every record marker in the file. Chunks that cannot be read are skipped.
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
