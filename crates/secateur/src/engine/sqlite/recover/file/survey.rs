//! A map of the file: which pages each table's tree reaches, and which leaves belong to no tree.

use std::collections::HashMap;

use super::catalog::Catalog;
use super::image::Image;
use super::page::Page;
use super::record::decode;
use super::table::Table;
use super::tree::{FreeList, Tree, Uses};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::progress::{Progress, step};

pub(crate) struct Survey<'a> {
    pub(crate) image: Image<'a>,
    pub(crate) catalog: Catalog,
    pub(crate) free: FreeList,
    /// The tree of each table and index, by name.
    trees: HashMap<String, Tree>,
    /// The table leaves that no tree reaches, with those that are listed as free.
    pub(crate) loose: Vec<u32>,
}

/// A row as it lies on a page.
pub(crate) struct Found<'a> {
    pub(crate) rowid: i64,
    pub(crate) page: u32,
    /// Its position among the page's cells.
    pub(crate) slot: u16,
    /// `None` if its record or its overflow chain is broken.
    pub(crate) values: Option<&'a [CellRef<'a>]>,
}

impl<'a> Survey<'a> {
    pub(crate) fn take(image: Image<'a>, progress: &dyn Progress) -> Result<Self> {
        let mut free = FreeList::read(&image);
        let mut uses = Uses::of(&image);
        let catalog = Catalog::read(&image, &free, &mut uses, progress)?;
        let mut trees = HashMap::new();
        for table in &catalog.tables {
            let fits = |page: &Page| page.shape().is_some_and(|shape| table.allows(&shape));
            trees.insert(table.name.clone(), Tree::walk(&image, table.root, table.has_rowids, &mut uses, fits));
            step(progress, 0)?;
        }
        for index in catalog.objects.iter().filter(|object| object.kind == "index") {
            let tree = Tree::walk(&image, index.root, false, &mut uses, |page| !page.slots.is_empty());
            trees.entry(index.name.clone()).or_insert(tree);
            step(progress, 0)?;
        }
        free.is_sound &= free.pages.iter().all(|&page| uses.count(page) == 0);
        let mut loose = Vec::new();
        for number in (1..=image.page_count).filter(|&number| uses.count(number) == 0) {
            if image.page(number).is_some_and(|page| page.is_table_leaf() && !page.slots.is_empty()) {
                loose.push(number);
            }
            step(progress, 0)?;
        }
        Ok(Self { image, catalog, free, trees, loose })
    }

    pub(crate) fn tree(&self, name: &str) -> Option<&Tree> {
        self.trees.get(name)
    }

    /// The pages of a table or index that its tree reaches.
    pub(crate) fn pages_of(&self, name: &str) -> &[u32] {
        self.tree(name).map_or(&[], |tree| &tree.pages)
    }

    pub(crate) fn is_sound(&self, name: &str) -> bool {
        self.tree(name).is_some_and(Tree::is_sound)
    }

    /// The number of broken pointers, and of leaves that are neither in a tree nor free.
    pub(crate) fn faults(&self) -> usize {
        let leaked = self.loose.iter().filter(|page| !self.free.pages.contains(page)).count();
        self.trees.values().map(|tree| tree.gaps.len()).sum::<usize>() + leaked + usize::from(self.catalog.is_damaged)
    }

    /// Those of these leaves whose records look like the table's.
    pub(crate) fn resembling(&self, table: &Table, leaves: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let shape = |number| self.image.page(number).filter(Page::is_table_leaf)?.shape();
        leaves.into_iter().filter(|&number| shape(number).is_some_and(|shape| table.resembles(&shape))).collect()
    }

    /// Visits every cell of these pages. `chains` counts the uses of overflow pages.
    pub(crate) fn each_row(
        &self,
        pages: &[u32],
        chains: &mut Uses,
        mut visit: impl FnMut(Found<'_>) -> Result<()>,
    ) -> Result<()> {
        for (number, page) in pages.iter().filter_map(|&number| Some((number, self.image.page(number)?))) {
            for (at, slot) in page.slots.iter().enumerate() {
                let payload = self.image.payload(&page, slot, |page| chains.take(page));
                let values = payload.as_ref().and_then(|payload| decode(&payload.bytes));
                visit(Found { rowid: slot.rowid, page: number, slot: at as u16, values: values.as_deref() })?;
            }
        }
        Ok(())
    }

    /// Visits the readable records of a table or index that its tree reaches.
    pub(crate) fn each_record(&self, name: &str, mut visit: impl FnMut(&[CellRef<'_>])) -> Result<()> {
        self.each_row(self.pages_of(name), &mut Uses::of(&self.image), |row| {
            row.values.into_iter().for_each(&mut visit);
            Ok(())
        })
    }
}
