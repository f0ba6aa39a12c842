//! Copying the rows of `messages`, without those that were deleted or that damage has pieced together.

use std::collections::HashMap;

use super::Salvage;
use super::census::{Census, Origin, Place, session_key};
use super::checksum;
use super::evidence::{Evidence, Fact};
use super::new_store::NewStore;
use super::sessions::Sessions;
use super::transcript::LostRow;
use crate::engine::sqlite::recover::file::page::Page;
use crate::engine::sqlite::recover::file::record::decode;
use crate::engine::sqlite::recover::report::RecoverReport;
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::version::{Key, key_of};
use crate::progress::step;

/// A row that is being judged.
struct Row<'a> {
    place: Place,
    census: &'a Census<'a>,
    values: &'a [CellRef<'a>],
    overflow: &'a [u32],
}

impl<'a> Row<'a> {
    fn get(&self, column: &str) -> CellRef<'a> {
        self.census.messages.value(self.values, column)
    }

    fn session(&self) -> Key {
        session_key(self.get("session_id"))
    }

    /// Equal for all versions of a row, and for its copies unless they were given new timestamps.
    fn event(&self) -> Key {
        let time = self.get("timestamp").number().map(f64::to_bits);
        key_of((self.session(), self.get("role").bytes(), time, self.get("tool_call_id").bytes()))
    }

    fn is_plausible(&self) -> bool {
        let is_word = |text: &str| (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        let is_flag = |column| matches!(self.get(column), CellRef::Null | CellRef::Integer(0 | 1));
        let uid = self.get("message_uid");
        self.get("role").valid_text().is_some_and(is_word)
            && self.get("timestamp").number().is_some_and(|time| TIMESTAMPS.contains(&time))
            && is_flag("active")
            && is_flag("compacted")
            && (uid.is_null() || uid.valid_text().is_some_and(is_word))
    }
}

/// Reads rows by their places, keeping the last page.
struct Reader<'a> {
    salvage: &'a Salvage<'a>,
    last: Option<((Origin, u32), Page)>,
}

impl Reader<'_> {
    fn read(&mut self, place: Place, visit: impl FnOnce(&Row<'_>) -> Result<()>) -> Result<()> {
        let census = self.salvage.census_of(place.origin);
        let image = &census.survey.image;
        if self.last.as_ref().is_none_or(|(key, _)| *key != (place.origin, place.page)) {
            self.last = image.page(place.page).map(|page| ((place.origin, place.page), page));
        }
        let slot = self.last.as_ref().and_then(|(_, page)| Some((page, page.slots.get(usize::from(place.slot))?)));
        let Some(payload) = slot.and_then(|(page, slot)| image.payload(page, slot, |_| true)) else { return Ok(()) };
        let Some(values) = decode(&payload.bytes) else { return Ok(()) };
        visit(&Row { place, census, values: &values, overflow: &payload.overflow })
    }
}

impl<'a> Salvage<'a> {
    pub(super) fn census_of(&self, origin: Origin) -> &'a Census<'a> {
        self.stray.filter(|_| origin == Origin::StrayWal).unwrap_or(self.census)
    }

    /// Every row worth judging, by id, and the most trustworthy version of each id first.
    fn places(&self) -> Vec<Place> {
        let skips_free = self.census.survey.free.is_sound && !self.keeps_doubtful;
        let mut places = self.census.places.clone();
        places.retain(|place| !(skips_free && place.origin == Origin::Free));
        if let Some(stray) = self.stray {
            let in_wal =
                stray.places.iter().filter(|it| it.origin != Origin::Free && stray.survey.image.is_in_log(it.page));
            places.extend(in_wal.map(|place| Place { origin: Origin::StrayWal, ..*place }));
        }
        places.sort_unstable();
        places
    }
}

struct Judge<'a> {
    census: &'a Census<'a>,
    evidence: &'a Evidence,
    /// A hash of the text of each accepted row that has overflow pages, by its event and its length.
    long_texts: HashMap<(Key, usize), blake3::Hash>,
}

impl Judge<'_> {
    /// Whether the row is as it was written. Damage can give a row the overflow pages of another.
    fn is_genuine(&mut self, row: &Row<'_>) -> bool {
        let has_suspect_page = (row.overflow.iter())
            .any(|page| row.census.chains.count(*page) > 1 || row.census.survey.free.pages.contains(page));
        let is_in_tree = row.place.origin == Origin::Tree;
        if is_in_tree && (row.overflow.is_empty() || row.census.disagreements == 0 && !has_suspect_page) {
            return true;
        }
        let is_confirmed = self.evidence.confirms_time(row.place.rowid, row.session(), row.get("timestamp").number());
        if row.overflow.is_empty() {
            return is_confirmed == Some(true) || row.is_plausible();
        }
        if let Some(is_right) = checksum::matches(|column| row.get(column)) {
            return is_right;
        }
        let is_believable = match is_confirmed.filter(|_| row.place.origin != Origin::StrayWal) {
            Some(is_confirmed) => is_confirmed,
            None => row.is_plausible() && !has_suspect_page,
        };
        is_believable && self.agrees_with_earlier_copies(row)
    }

    /// An edit changes a message's length. Other bytes at the same length mean that a page in the middle is another's.
    fn agrees_with_earlier_copies(&mut self, row: &Row<'_>) -> bool {
        let mut hasher = blake3::Hasher::new();
        for column in ["content", "tool_calls"] {
            hasher.update(row.get(column).bytes().unwrap_or_default());
        }
        let text = hasher.finalize();
        *self.long_texts.entry((row.event(), hasher.count() as usize)).or_insert(text) == text
    }

    /// Whether the row's id was given out after the file's counter was written, so that it cannot have been deleted.
    fn is_newer_than_file(&self, row: &Row<'_>) -> bool {
        self.census.id_counter.is_some_and(|highest| row.place.rowid > highest)
    }

    /// Whether a row that the tree does not have was still in the table, rather than deleted.
    fn existed(&self, row: &Row<'_>) -> bool {
        let Place { rowid, origin, .. } = row.place;
        let survey = &self.census.survey;
        let is_in_gap = survey.tree("messages").is_some_and(|tree| tree.is_in_gap(rowid));
        origin == Origin::Tree
            || self.is_newer_than_file(row)
            || self.evidence.lists(rowid, row.session())
            || origin == Origin::Loose && (survey.free.is_sound || is_in_gap && !self.evidence.is_complete)
    }
}

/// Copies one row for each id. Returns the *rivals*: other messages that two writers have given one of those ids.
pub(super) fn copy(
    salvage: &Salvage<'_>,
    evidence: &Evidence,
    sessions: &mut Sessions,
    store: &NewStore,
    report: &mut RecoverReport,
) -> Result<Vec<Place>> {
    let places = salvage.places();
    let mut judge = Judge { census: salvage.census, evidence, long_texts: HashMap::new() };
    let mut reader = Reader { salvage, last: None };
    let mut rivals = Vec::new();
    let mut copied = Vec::new();
    let mut broken = salvage.census.unreadable.clone();
    salvage.progress.stage("Copying the messages", Some(places.len() as u64));
    for versions in places.chunk_by(|one, other| one.rowid == other.rowid) {
        let mut copied_event = None;
        for &place in versions {
            reader.read(place, |row| {
                if copied_event == Some(row.event()) {
                    return Ok(());
                }
                let session = row.get("session_id");
                let is_genuine = judge.is_genuine(row);
                // An id is never used twice, so a second message under it was not deleted.
                let is_new = copied_event.is_some() && place.origin != Origin::Free || judge.is_newer_than_file(row);
                let is_sure = is_genuine
                    && (is_new || judge.existed(row) && (place.origin == Origin::Tree || sessions.existed(session)));
                if !is_genuine && place.origin == Origin::Tree {
                    broken.push(place.rowid);
                }
                if !is_sure && !salvage.keeps_doubtful {
                    report.doubtful_rows += 1;
                } else if copied_event.is_some() {
                    rivals.push(place);
                } else if store.insert(&row.census.messages, Some(place.rowid), row.values)? {
                    if !is_sure && sessions.existed(session) {
                        store.archive(place.rowid)?;
                    }
                    sessions.note_row(session, place.origin != Origin::Tree, is_new, !is_sure);
                    copied_event = Some(row.event());
                    copied.push(place.rowid);
                }
                Ok(())
            })?;
        }
        step(salvage.progress, versions.len() as u64)?;
    }
    let listed = evidence.entries.last().map(|entry| entry.id);
    store.set_id_counter([salvage.census.id_counter, listed, copied.last().copied()].into_iter().flatten().max())?;
    broken.sort_unstable();
    note_lost_rows(salvage.census, evidence, &copied, &broken, sessions, report);
    Ok(rivals)
}

/// Tells each session which of its rows are lost, as far as the indexes know. `copied` and `broken` are sorted ids.
fn note_lost_rows(
    census: &Census<'_>,
    evidence: &Evidence,
    copied: &[i64],
    broken: &[i64],
    sessions: &mut Sessions,
    report: &mut RecoverReport,
) {
    let Some(tree) = census.survey.tree("messages") else { return };
    let is_lost =
        |id: &i64| copied.binary_search(id).is_err() && (tree.is_in_gap(*id) || broken.binary_search(id).is_ok());
    for entries in evidence.entries.chunk_by(|one, other| (one.id, one.session) == (other.id, other.session)) {
        let mut lost = LostRow { id: entries[0].id, is_live: false, uid: None, time: None };
        for entry in entries {
            match entry.fact {
                Fact::Exists => {}
                Fact::Time(time, is_live) => (lost.time, lost.is_live) = (Some(time), lost.is_live || is_live),
                Fact::LiveUid(uid) => (lost.uid, lost.is_live) = (Some(uid), true),
            }
        }
        if is_lost(&lost.id) {
            sessions.note_lost(entries[0].session, lost);
        }
    }
    report.lost.rows += broken.iter().filter(|id| is_lost(id) && evidence.about(**id).is_empty()).count() as u64;
    if !evidence.is_complete {
        // Without a whole index, an id that nothing accounts for may be that of a lost row or of a deleted one.
        let highest = census.id_counter.or(copied.last().copied()).unwrap_or(0);
        let mut known: Vec<_> = evidence.entries.iter().map(|entry| entry.id).chain(copied.iter().copied()).collect();
        known.sort_unstable();
        known.dedup();
        for gap in &tree.gaps {
            let (first, last) = ((*gap.start()).max(1), (*gap.end()).min(highest));
            let accounted =
                known.partition_point(|&id| id <= last).saturating_sub(known.partition_point(|&id| id < first));
            let ids = if last < first { 0 } else { last.abs_diff(first) + 1 };
            report.lost.unaccounted_ids = report.lost.unaccounted_ids.saturating_add(ids - accounted as u64);
        }
    }
}

/// Gives each rival a new id, unless its session has that message already.
pub(super) fn add_rivals(
    salvage: &Salvage<'_>,
    rivals: &[Place],
    sessions: &mut Sessions,
    store: &NewStore,
    report: &mut RecoverReport,
) -> Result<()> {
    let mut reader = Reader { salvage, last: None };
    let mut same_message = store
        .db
        .conn
        .prepare("SELECT 1 FROM messages WHERE session_id = ?1 AND timestamp = ?2 AND role = ?3 AND content IS ?4")?;
    for &place in rivals {
        reader.read(place, |row| {
            let is_stored =
                same_message.exists(["session_id", "timestamp", "role", "content"].map(|it| row.get(it)))?;
            if !is_stored && store.insert(&row.census.messages, None, row.values)? {
                sessions.note_row(row.get("session_id"), true, true, false);
                report.renumbered_rows += 1;
            }
            Ok(())
        })?;
        step(salvage.progress, 0)?;
    }
    Ok(())
}
