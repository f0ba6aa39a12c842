//! Walking a b-tree from its root, and reading the list of free pages.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::image::Image;
use super::page::Page;
use super::record::number_at;

/// How often one page may be read for any tree or chain. It bounds the work on a file in which many share pages.
const MOST_USES: u8 = 4;

/// How often each page has been used.
#[derive(Debug, Clone)]
pub(crate) struct Uses(Vec<u8>);

impl Uses {
    pub(crate) fn of(image: &Image<'_>) -> Self {
        Self(vec![0; image.page_count as usize + 1])
    }

    /// Counts one more use, unless the page has had too many.
    pub(crate) fn take(&mut self, page: u32) -> bool {
        self.0.get_mut(page as usize).filter(|uses| **uses < MOST_USES).map(|uses| *uses += 1).is_some()
    }

    pub(crate) fn count(&self, page: u32) -> u8 {
        self.0.get(page as usize).copied().unwrap_or(0)
    }
}

/// What can be reached from a root.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    /// The pages with records that are where the tree expects them, in key order for a table with row ids.
    pub(crate) pages: Vec<u32>,
    /// The row ids under each pointer that leads to no such page, in order.
    pub(crate) gaps: Vec<RangeInclusive<i64>>,
}

impl Tree {
    /// `fits` says whether a leaf's records can be this tree's. The root is 0 for a table whose definition was lost.
    pub(super) fn walk(
        image: &Image<'_>,
        root: u32,
        has_rowids: bool,
        uses: &mut Uses,
        fits: impl Fn(&Page) -> bool,
    ) -> Self {
        let mut tree = Self::default();
        let mut seen = HashSet::new();
        let mut waiting = vec![(root, i64::MIN..=i64::MAX)];
        while let Some((number, ids)) = waiting.pop() {
            let is_in_place = |page: &Page| {
                let are_ids_right = page.slots.iter().all(|slot| ids.contains(&slot.rowid))
                    && page.slots.is_sorted_by(|one, next| one.rowid < next.rowid);
                page.has_rowids == has_rowids
                    && (are_ids_right || !has_rowids)
                    && (page.last_child.is_some() || page.slots.is_empty() && number == root || fits(page))
            };
            let page = image.page(number).filter(|page| is_in_place(page) && seen.insert(number) && uses.take(number));
            let Some(page) = page else {
                tree.gaps.push(ids);
                continue;
            };
            if page.last_child.is_none() || !has_rowids {
                tree.pages.push(number);
            }
            match page.last_child {
                Some(last_child) => waiting.extend(children(&page, last_child, ids).into_iter().rev()),
                None if !page.is_whole => tree.gaps.push(ids),
                None => {}
            }
        }
        tree
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.gaps.is_empty()
    }

    pub(crate) fn is_in_gap(&self, id: i64) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| *gap.end() < id)).is_some_and(|gap| gap.contains(&id))
    }
}

/// The children of an interior page, each with the row ids that belong under it.
fn children(page: &Page, last_child: u32, ids: RangeInclusive<i64>) -> Vec<(u32, RangeInclusive<i64>)> {
    let mut lowest = *ids.start();
    let mut children = Vec::new();
    for slot in &page.slots {
        children.push((slot.child, lowest..=slot.rowid));
        lowest = slot.rowid.saturating_add(1);
    }
    children.push((last_child, lowest..=*ids.end()));
    children
}

/// The pages that the file lists as free. They may still hold deleted rows.
#[derive(Debug, Default)]
pub(crate) struct FreeList {
    pub(crate) pages: HashSet<u32>,
    /// Whether the list is complete and up to date, so that a page is free exactly if it is listed.
    pub(crate) is_sound: bool,
}

impl FreeList {
    pub(super) fn read(image: &Image<'_>) -> Self {
        let mut list = Self::default();
        list.is_sound = list.follow(image).is_some();
        list
    }

    fn follow(&mut self, image: &Image<'_>) -> Option<()> {
        let header = image.header()?;
        let mut trunk = number_at::<4>(&header, 32)?;
        while trunk != 0 {
            let bytes = image.bytes(trunk).filter(|_| self.pages.insert(trunk))?;
            let count = Some(number_at::<4>(&bytes, 4)? as usize).filter(|&count| count <= bytes.len() / 4 - 2)?;
            self.pages.extend((0..count).filter_map(|at| number_at::<4>(&bytes, 8 + 4 * at)));
            trunk = number_at::<4>(&bytes, 0)?;
        }
        (self.pages.len() == number_at::<4>(&header, 36)? as usize).then_some(())
    }
}
