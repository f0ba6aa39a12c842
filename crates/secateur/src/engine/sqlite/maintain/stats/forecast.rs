//! Predicting the file's size after optimize, dedupe or freeze, with or without upgrading the search indexes.

use std::collections::HashMap;

use super::packing::repack;
use super::rows::Census;
use super::scenarios::{OPTIMIZED, PerScenario, RemovedIn, Scenarios};
use super::segments::merged_bytes;
use super::trees::Tree;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::indexes::{TRIGRAM_INDEX, WORD_INDEX};
use crate::error::{ErrorKind, Result};
use crate::progress::Progress;

/// How full the pages of a freshly built b-tree index are.
const INDEX_FILL: f64 = 0.992;
/// The typical size of the word index and of the trigram index, for each byte of indexed text.
const TYPICAL_DENSITY: [f64; 2] = [0.4, 1.6];
const BYTES_PER_DOCSIZE: u64 = 12;

/// The predicted size in each scenario, by table name, of the tables that were scanned.
pub(super) type Repacked = HashMap<String, PerScenario<u64>>;

/// Predicts the size of each rowid table except `sqlite_schema`, and `messages` and `sessions`, which [`Census`] scans.
pub(super) fn repack_others(
    store: &Db,
    trees: &[Tree],
    scenarios: &Scenarios,
    progress: &dyn Progress,
) -> Result<Repacked> {
    let mut repacked = Repacked::new();
    let is_read_elsewhere = |tree: &&Tree| matches!(tree.name.as_str(), "messages" | "sessions" | "sqlite_schema");
    for tree in trees.iter().filter(|tree| tree.has_rowids && !is_read_elsewhere(tree)) {
        let sizes = match tree.in_search_index() {
            Some((index, "data")) => match store.read(|| merged_bytes(&store.conn, index, scenarios, progress)) {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!("the search index {index} cannot be read; a check of the store tells more");
                    [tree.bytes; 3]
                }
                sizes => sizes?,
            },
            Some(_) => repack(store, &tree.name, progress, |record| scenarios.of(record.rowid))?,
            None => repack(store, &tree.name, progress, |_| RemovedIn::default())?,
        };
        repacked.insert(tree.name.clone(), sizes);
    }
    Ok(repacked)
}

pub(super) struct Forecast<'a> {
    pub(super) trees: &'a [Tree],
    pub(super) census: &'a Census,
    pub(super) repacked: Repacked,
    pub(super) page_size: u64,
}

impl Forecast<'_> {
    pub(super) fn file_bytes(&self, scenario: usize) -> u64 {
        self.trees.iter().map(|tree| self.tree_bytes(tree, scenario)).sum()
    }

    /// The size with new search indexes, and with each system prompt stored once.
    pub(super) fn upgraded_bytes(&self, scenario: usize) -> u64 {
        let kept = self.trees.iter().filter(|tree| tree.in_search_index().is_none() && !tree.is_leftover());
        let texts = [self.census.word_text[scenario], self.census.trigram_text[scenario]];
        let indexes = texts.iter().zip(self.densities()).map(|(&text, density)| (text as f64 * density) as u64);
        let shared = self.census.prompts.values().filter(|(.., is_system_prompt)| *is_system_prompt);
        let repeats: u64 = shared.map(|(prompt, ..)| (prompt.sessions - 1) * prompt.bytes_each).sum();
        let bytes = kept.map(|tree| self.tree_bytes(tree, scenario)).chain(indexes).sum::<u64>();
        (bytes + self.census.rows[scenario] * BYTES_PER_DOCSIZE + 8 * self.page_size).saturating_sub(repeats)
    }

    /// Index bytes for each byte of text, for the word and trigram indexes. A layout 0 index covers all the text, so
    /// its ratio can be measured. Otherwise typical values are used.
    fn densities(&self) -> [f64; 2] {
        let measured = |index: &str| {
            let merged =
                self.repacked.get(&format!("{index}_content")).and(self.repacked.get(&format!("{index}_data")))?;
            Some(merged[OPTIMIZED] as f64 / self.census.all_text.max(1) as f64)
        };
        [measured(WORD_INDEX).unwrap_or(TYPICAL_DENSITY[0]), measured(TRIGRAM_INDEX).unwrap_or(TYPICAL_DENSITY[1])]
    }

    fn tree_bytes(&self, tree: &Tree, scenario: usize) -> u64 {
        let used = tree.bytes.saturating_sub(tree.unused);
        let with_root = |leaves: u64| leaves + if leaves > self.page_size { self.page_size } else { 0 };
        let bytes = match (tree.name.as_str(), self.repacked.get(&tree.name)) {
            ("messages", _) => self.census.message_pages[scenario],
            ("sessions", _) => self.census.session_pages[scenario],
            ("sqlite_schema", _) => tree.bytes,
            (_, Some(sizes)) if matches!(tree.in_search_index(), Some((_, "data"))) => with_root(sizes[scenario]),
            (_, Some(sizes)) => sizes[scenario],
            (_, None) => with_root((used as f64 * self.share_kept(tree, scenario) / INDEX_FILL) as u64),
        };
        bytes.next_multiple_of(self.page_size).max(self.page_size)
    }

    /// The fraction of a b-tree that remains. An index on `messages` shrinks with the row count, and a search index's
    /// `_idx` table with its `_data` table.
    fn share_kept(&self, tree: &Tree, scenario: usize) -> f64 {
        let leaves =
            tree.in_search_index().filter(|(_, part)| *part == "idx").map(|(index, _)| format!("{index}_data"));
        let (kept, all) = match leaves.and_then(|name| self.trees.iter().find(|leaves| leaves.name == name)) {
            Some(leaves) => (self.tree_bytes(leaves, scenario), leaves.bytes),
            None if tree.table == "messages" => (self.census.rows[scenario], self.census.rows[OPTIMIZED]),
            None => (1, 1),
        };
        kept as f64 / all.max(1) as f64
    }
}
