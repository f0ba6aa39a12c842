use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::session::SHARED_BYTES;
use super::*;
use crate::engine::sqlite::tables::{MESSAGES, SESSIONS, Table};
use crate::hermes::cell::Cell;

fn tables() -> Vec<Table> {
    let conn = rusqlite::Connection::open_in_memory().unwrap();
    conn.execute_batch("CREATE TABLE sessions (id); CREATE TABLE messages (id, content)").unwrap();
    ["sessions", "messages"].map(|name| Table::read(&conn, name, "id").unwrap()).into()
}

/// Random bytes do not compress, so they can be looked for in the file.
fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn bodies_of(id: &str) -> Vec<Cell> {
    vec![Cell::Text(noise(id, 40)), Cell::Blob(id.repeat(SHARED_BYTES).into()), Cell::Real(f64::INFINITY), Cell::Null]
}

fn new_store() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("state.db");
    fs::write(&store, "").unwrap();
    (folder, store)
}

fn add(writer: &mut ColdWriter, id: &str, bodies: Vec<Cell>) {
    let mut session = writer.begin(&tables());
    session.add_row(SESSIONS, &[id.to_owned().into()]).unwrap();
    for (at, body) in (1..).zip(bodies) {
        session.add_row(MESSAGES, &[Cell::Integer(at), body]).unwrap();
    }
    session.finish(FrozenSession { id: id.into(), ..FrozenSession::default() }).unwrap();
}

fn freeze(store: &Path, ids: &[&str]) {
    let mut writer = ColdWriter::open_or_create(store).unwrap();
    ids.iter().for_each(|id| add(&mut writer, id, bodies_of(id)));
    writer.commit(Stamp::default()).unwrap();
}

fn remove(store: &Path, ids: &[&str]) {
    let mut writer = ColdWriter::open_or_create(store).unwrap();
    writer.remove(ids);
    writer.commit(Stamp::default()).unwrap();
}

fn read(cold: &ColdFile, id: &str) -> Option<Vec<Cell>> {
    let mut bodies = Vec::new();
    let read = cold.with(&cold.entry(id).unwrap()?, |frozen| {
        assert_eq!(frozen.head(Reading::Head)?.0.text("id").unwrap(), id);
        frozen.each_row(Reading::Messages, |_, mut cells| {
            bodies.extend(cells.pop());
            Ok(ControlFlow::Continue(()))
        })
    });
    read.ok().map(|()| bodies)
}

/// The ids of the sessions that can still be read. Each is checked against what was written.
fn survivors<'a>(store: &Path, ids: &[&'a str]) -> Vec<&'a str> {
    let Ok(Some(cold)) = ColdFile::open(&path_for(store)) else { return Vec::new() };
    let survives = |id: &&str| read(&cold, id).inspect(|bodies| assert_eq!(*bodies, bodies_of(id))).is_some();
    ids.iter().copied().filter(survives).collect()
}

#[test]
fn a_flipped_byte_anywhere_costs_at_most_one_session() {
    let ((_folder, store), ids) = (new_store(), ["a", "b", "c"]);
    freeze(&store, &ids);
    let sound = fs::read(path_for(&store)).unwrap();
    let mut losses = 0;
    for at in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x55;
        fs::write(path_for(&store), bytes).unwrap();
        let left = survivors(&store, &ids).len();
        assert!(left >= 2, "byte {at}");
        losses += 3 - left;
    }
    assert!(losses > sound.len() / 2);
}

#[test]
fn a_file_cut_off_anywhere_keeps_its_whole_sessions_and_takes_new_ones() {
    let ((_folder, store), ids) = (new_store(), ["a", "b", "c"]);
    freeze(&store, &ids);
    let (sound, mut most) = (fs::read(path_for(&store)).unwrap(), 0);
    for length in (16..sound.len()).step_by(23) {
        fs::write(path_for(&store), &sound[..length]).unwrap();
        assert!(ColdFile::open(&path_for(&store)).unwrap().unwrap().damage().is_some());
        let left = survivors(&store, &ids);
        assert!(left.len() >= most && ids.starts_with(&left));
        most = left.len();
        freeze(&store, &["d"]);
        assert_eq!(survivors(&store, &["a", "b", "c", "d"]), [left, vec!["d"]].concat());
    }
    assert_eq!(most, 3);
}

#[test]
fn records_that_were_never_committed_are_ignored_and_then_cleared() {
    let (_folder, store) = new_store();
    freeze(&store, &["a"]);
    let committed = fs::read(path_for(&store)).unwrap();
    let mut writer = ColdWriter::open_or_create(&store).unwrap();
    add(&mut writer, "b", bodies_of("b"));
    let at_the_kill = fs::read(path_for(&store)).unwrap();
    drop(writer);
    assert_eq!(fs::read(path_for(&store)).unwrap(), committed);

    fs::write(path_for(&store), at_the_kill).unwrap();
    assert_eq!(survivors(&store, &["a", "b"]), ["a"]);
    drop(ColdWriter::open(&store).unwrap());
    assert_eq!(fs::read(path_for(&store)).unwrap(), committed);
}

#[test]
fn a_removed_session_is_overwritten_but_for_what_others_share() {
    let (_folder, store) = new_store();
    let (shared, large, small) = (noise("shared", 200_000), noise("large", 5000), noise("small", 3000));
    let mut writer = ColdWriter::open_or_create(&store).unwrap();
    add(&mut writer, "kept", vec![Cell::Text(shared.clone())]);
    add(&mut writer, "gone", [&shared, &large, &small].map(|bytes| Cell::Text(bytes.clone())).into());
    writer.commit(Stamp::default()).unwrap();
    let holds = |secret: &[u8]| memchr::memmem::find(&fs::read(path_for(&store)).unwrap(), &secret[100..130]).is_some();
    let before = fs::read(path_for(&store)).unwrap();
    assert!(holds(&large) && holds(&small) && before.len() < 220_000);
    writer.remove(["gone"]);
    writer.commit(Stamp::default()).unwrap();
    drop(writer);
    assert!(!holds(&large) && !holds(&small));

    // A kill between the commit and the overwriting leaves the old bytes for the next writer.
    let mut killed = fs::read(path_for(&store)).unwrap();
    killed[64..before.len()].copy_from_slice(&before[64..]);
    fs::write(path_for(&store), killed).unwrap();
    drop(ColdWriter::open(&store).unwrap());
    assert!(!holds(&large) && !holds(&small));
    let cold = ColdFile::open(&path_for(&store)).unwrap().unwrap();
    assert_eq!((read(&cold, "kept"), read(&cold, "gone")), (Some(vec![Cell::Text(shared)]), None));
}

#[test]
fn the_file_shrinks_as_sessions_leave_and_goes_with_the_last() {
    let (folder, store) = new_store();
    freeze(&store, &["a", "b", "c"]);
    let size = || fs::metadata(path_for(&store)).unwrap().len();
    let full = size();
    remove(&store, &["a", "c"]);
    assert!(size() < full * 2 / 3);
    assert_eq!(survivors(&store, &["a", "b", "c"]), ["b"]);
    remove(&store, &["b"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_damaged_value_is_not_shared_with_a_new_session() {
    let ((_folder, store), body) = (new_store(), vec![Cell::Text(noise("prompt", 9000))]);
    for id in ["first", "second"] {
        let mut writer = ColdWriter::open_or_create(&store).unwrap();
        add(&mut writer, id, body.clone());
        writer.commit(Stamp::default()).unwrap();
        let mut bytes = fs::read(path_for(&store)).unwrap();
        bytes[4001..4009].fill(0);
        fs::write(path_for(&store), bytes).unwrap();
    }
    let cold = ColdFile::open(&path_for(&store)).unwrap().unwrap();
    assert_eq!((read(&cold, "first"), read(&cold, "second")), (None, Some(body)));
}

#[test]
fn reading_one_session_touches_no_other_and_one_page_of_the_index() {
    let (_folder, store) = new_store();
    let ids: Vec<_> = (0..700).map(|number| format!("{number:03}")).collect();
    freeze(&store, &Vec::from_iter(ids.iter().map(String::as_str)));
    let cold = ColdFile::open(&path_for(&store)).unwrap().unwrap();
    assert_eq!(["", "2", "25", "256", "7"].map(|prefix| cold.entries(prefix).unwrap().len()), [700, 100, 10, 1, 0]);
    let (entry, (root, index)) = (cold.entry("300").unwrap().unwrap(), cold.root.as_ref().unwrap());
    let mut needed = cold.with(&entry, |frozen| Ok(Vec::from_iter(frozen.manifest.parts()))).unwrap();
    needed.extend([entry.manifest, *root, index.pages[1].1]);

    let sound = fs::read(&cold.path).unwrap();
    let mut bare = [&sound[..64], &vec![0; sound.len() - 64]].concat();
    for range in needed.iter().map(|link| link.at as usize..link.end() as usize) {
        bare[range.clone()].copy_from_slice(&sound[range]);
    }
    fs::write(&cold.path, bare).unwrap();
    let cold = ColdFile::open(&cold.path).unwrap().unwrap();
    assert_eq!((read(&cold, "300"), cold.damage()), (Some(bodies_of("300")), None));
}

#[test]
fn a_newer_version_and_another_programs_file_are_refused_untouched() {
    let (_folder, store) = new_store();
    freeze(&store, &["a"]);
    let mut newer = fs::read(path_for(&store)).unwrap();
    newer[16] = 3;
    let check = blake3::hash(&[&[0; 8], &newer[..56]].concat());
    newer[56..64].copy_from_slice(&check.as_bytes()[..8]);
    for (bytes, kind) in [(newer, ErrorKind::Unsupported), (noise("foreign", 999), ErrorKind::Damaged)] {
        fs::write(path_for(&store), &bytes).unwrap();
        assert_eq!(ColdWriter::open_or_create(&store).err().unwrap().kind(), kind);
        assert_eq!(fs::read(path_for(&store)).unwrap(), bytes);
    }
}
