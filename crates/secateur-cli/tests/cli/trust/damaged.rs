//! Stores, cold files and undo files that are cut off or have flipped bits.

use std::fs;

use fastrand::Rng;

use super::stock::*;
use super::{SMALL_JOB, copy_of, keep, seeded, words};
use crate::shrink::make_inline;
use crate::support::Home;

const PAGE: usize = 4096;
const ROWS: [&str; 4] = [
    "SELECT * FROM messages NOT INDEXED",
    "SELECT * FROM sessions NOT INDEXED",
    "SELECT * FROM state_meta NOT INDEXED",
    "SELECT * FROM sqlite_schema",
];

/// An undamaged home, and what the readers say of it.
struct Sound {
    home: Home,
    answers: Vec<(String, String)>,
}

impl Sound {
    fn new(home: Home) -> Self {
        let handle = first_handle(&home, "open");
        let commands = READERS.map(|command| command.replace("HANDLE", &handle));
        let answers = commands.map(|command| (command.clone(), SMALL_JOB.succeeds(&home, &words(&command))));
        Self { home, answers: answers.into() }
    }

    fn in_each_layout_and_journal_mode() -> [Self; 4] {
        let current = stocked();
        [(false, "wal"), (true, "delete"), (false, "delete"), (true, "wal")].map(|(is_inline, journal_mode)| {
            let home = copy_of(&current);
            if is_inline {
                make_inline(&home);
            }
            home.sql().execute_batch(&format!("PRAGMA journal_mode = {journal_mode}; VACUUM")).unwrap();
            Self::new(home)
        })
    }

    fn with(&self, file: &str, damage: impl FnOnce(&mut Vec<u8>)) -> Home {
        let (home, mut bytes) = (copy_of(&self.home), fs::read(self.home.path().join(file)).unwrap());
        damage(&mut bytes);
        home.write(file, bytes);
        home
    }

    /// The readers that gave another answer than before without a word of warning.
    fn wrong_answers(&self, home: &Home) -> Vec<&str> {
        let is_wrong = |(command, answer): &&(String, String)| {
            let ended = SMALL_JOB.run(home, &words(command));
            ended.ok && ended.stdout != *answer && !ended.stderr.contains("damaged")
        };
        self.answers.iter().filter(is_wrong).map(|(command, _)| command.as_str()).collect()
    }

    /// A byte in use, of a page of any table or index alike.
    fn place_in_store(&self, random: &mut Rng) -> usize {
        let trees = scan(&self.home, "SELECT group_concat(pageno) FROM dbstat GROUP BY name HAVING sum(ncell)");
        let pages: Vec<usize> = random.choice(trees).unwrap().split(',').map(|page| page.parse().unwrap()).collect();
        let (start, bytes) = ((random.choice(pages).unwrap() - 1) * PAGE, fs::read(self.home.db()).unwrap());
        random.choice(Vec::from_iter((start..start + PAGE).filter(|&at| bytes[at] != 0))).unwrap()
    }
}

/// Runs each command that writes on a copy of its own. None may lose a text that could still be read.
fn assert_writers_lose_nothing(damaged: &Home) {
    let readable = texts(&copy_of(damaged));
    for command in KEEPERS {
        let home = copy_of(damaged);
        let ended = SMALL_JOB.run(&home, &words(command));
        let lost = lost(&home, &readable);
        assert!(lost.is_empty(), "{command} lost {} texts: {ended:?}\n{}", lost.len(), keep(damaged));
    }
    DELETERS.iter().for_each(|command| drop(SMALL_JOB.run(&copy_of(damaged), &words(command))));
}

fn passes_the_check(home: &Home) -> bool {
    SMALL_JOB.run(home, &words("sessions check")).ok
}

#[test]
fn a_store_that_is_cut_off_gives_an_error_or_the_right_answer() {
    let stores = Sound::in_each_layout_and_journal_mode();
    seeded(4, |seed, random| {
        let sound = &stores[seed as usize % stores.len()];
        let home = sound.with("state.db", |bytes| {
            let most = if random.bool() { PAGE } else { bytes.len() };
            bytes.truncate(bytes.len() - random.usize(1..most));
        });
        assert_eq!(sound.wrong_answers(&home), [""; 0], "{}", keep(&home));
        assert!(!passes_the_check(&home), "{}", keep(&home));
        assert_writers_lose_nothing(&home);
    });
}

/// SQLite keeps no checksums. So a flipped value reads as another value, and only `check` sees a flipped index.
#[test]
fn a_flipped_bit_in_a_store_costs_no_further_text_and_no_wrong_answer_passes_the_check() {
    let stores = Sound::in_each_layout_and_journal_mode();
    seeded(4, |seed, random| {
        let sound = &stores[seed as usize % stores.len()];
        let home = sound.with("state.db", |bytes| {
            (0..random.usize(1..4)).for_each(|_| bytes[sound.place_in_store(random)] ^= 1 << random.u8(..8));
        });
        let (wrong, probe) = (sound.wrong_answers(&home), copy_of(&home));
        if !wrong.is_empty() && ROWS.iter().all(|query| scan(&probe, query) == scan(&sound.home, query)) {
            assert!(!passes_the_check(&home), "{wrong:?}\n{}", keep(&home));
        }
        assert_writers_lose_nothing(&home);
    });
}

fn cut_or_flip(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    if random.bool() { bytes.truncate(at) } else { bytes[at] ^= 1 << random.u8(..8) }
}

#[test]
fn a_damaged_cold_file_gives_no_wrong_answer_and_costs_the_store_nothing() {
    let sound = Sound::new(stocked());
    seeded(2, |_, random| {
        let home = sound.with(COLD, |bytes| cut_or_flip(bytes, random));
        assert_eq!(sound.wrong_answers(&home), [""; 0], "{}", keep(&home));
        assert_writers_lose_nothing(&home);
    });
}

#[test]
fn a_damaged_undo_file_restores_everything_or_nothing() {
    let (sound, undo) = (Sound::new(stocked()), ["sessions", "undo", UNDO]);
    let undone = copy_of(&sound.home);
    SMALL_JOB.succeeds(&undone, &undo);
    seeded(10, |_, random| {
        let home = sound.with(UNDO, |bytes| cut_or_flip(bytes, random));
        let expected = if SMALL_JOB.run(&home, &undo).ok { &undone } else { &sound.home };
        assert!(scan(&home, ROWS[0]) == scan(expected, ROWS[0]), "{}", keep(&home));
    });
}

/// The index files one row of `ended` under another session, which `PRAGMA quick_check` does not notice.
#[test]
fn a_row_that_an_index_has_lost_is_not_lost_with_it() {
    let sound = Sound::new(stocked());
    let lone = "INSERT INTO messages (session_id, role, timestamp, content) VALUES ('ended', 'user', 1e9, 'said once')";
    sound.home.sql().execute_batch(lone).unwrap();
    for index in ["idx_messages_session", "idx_messages_session_id", "idx_messages_session_active"] {
        let page: usize = sound.home.scalar(&format!("SELECT rootpage FROM sqlite_schema WHERE name = '{index}'"));
        let home = sound.with("state.db", |bytes| {
            // The cell written last lies first.
            let page = &mut bytes[(page - 1) * PAGE..][..PAGE];
            let cells = usize::from(u16::from_be_bytes([page[5], page[6]]));
            let name = page[cells..].windows(5).position(|bytes| bytes == b"ended").unwrap();
            page[cells + name + 4] ^= 1;
        });
        assert!(!passes_the_check(&home));
        copy_of(&home).refuses(&words("--yes sessions freeze ended"), "sessions check");
        for reader in ["sessions export -", "sessions show ended", "context show ended"] {
            let ended = SMALL_JOB.run(&home, &words(reader));
            let is_right =
                if ended.ok { ended.stdout.contains("said once") } else { ended.stderr.contains("disagree") };
            assert!(is_right, "{index}, {reader}: {ended:?}");
        }
        assert_writers_lose_nothing(&home);
    }
}

#[test]
fn a_store_that_lacks_only_its_last_byte_is_not_read_as_whole() {
    let home = stocked();
    let bytes = fs::read(home.db()).unwrap();
    home.write("state.db", &bytes[..bytes.len() - 1]);
    home.refuses(&words("sessions show open"), "cut off");
    assert!(!passes_the_check(&home));
}
