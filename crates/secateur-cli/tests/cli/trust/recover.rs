//! `sessions recover` on files that are damaged at random, within pages too.

use std::fs;

use fastrand::Rng;

use super::mutate::pick;
use super::stock::stocked;
use super::{SMALL_JOB, copy_of, keep, seeded, words};
use crate::shrink::make_inline;

const PAGE: usize = 4096;

/// Most changes go to the start of a page or to its end, where its header, its pointers and its first cells are.
fn spoil(bytes: &mut Vec<u8>, random: &mut Rng) {
    let pages = bytes.len() / PAGE;
    let [page, other] = [(); 2]
        .map(|()| PAGE * if random.u8(..4) == 0 { random.usize(..pages.min(20)) } else { random.usize(..pages) });
    let offsets = [random.usize(..12), random.usize(..120), PAGE - 4 - random.usize(..200), random.usize(..PAGE - 4)];
    let at = page + pick(&offsets, random);
    match random.u8(..12) {
        0 => bytes[page..page + PAGE].fill(0),
        1 => random.fill(&mut bytes[page..page + PAGE]),
        2 => bytes.copy_within(other..other + PAGE, page),
        3 | 4 => bytes[at..at + 4].copy_from_slice(&random.u32(..=pages as u32).to_be_bytes()),
        5 => bytes[at..at + 4].fill(0xff),
        6 if random.u8(..8) == 0 => bytes.truncate(random.usize(bytes.len() / 2..bytes.len()).max(PAGE)),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

#[test]
fn any_bytes_give_a_refusal_or_a_store_that_can_be_restored() {
    let homes = [stocked(), stocked()];
    make_inline(&homes[1]);
    seeded(24, |seed, random| {
        let home = copy_of(&homes[seed as usize % 2]);
        let mut bytes = fs::read(home.db()).unwrap();
        (0..*pick(&[1, 3, 10, 60], random)).for_each(|_| spoil(&mut bytes, random));
        home.write("state.db", &bytes);
        let ended = SMALL_JOB.run(&home, &words("sessions recover --output new.db"));
        assert!(fs::read(home.db()).unwrap() == bytes);
        if home.path().join("new.db").exists() {
            let restored = SMALL_JOB.run(&home, &words("sessions restore new.db"));
            assert!(restored.ok, "{restored:?}\n{}", keep(&home));
        } else {
            assert!(ended.stderr.contains("keep the file"), "{ended:?}\n{}", keep(&home));
        }
    });
}
