//! Copying every table but `messages` and `sessions`, known to us or not.

use std::collections::HashSet;

use super::Salvage;
use super::new_store::{NewStore, is_carried};
use crate::engine::sqlite::recover::file::record::decode;
use crate::engine::sqlite::recover::file::survey::{Found, Survey};
use crate::engine::sqlite::recover::file::table::Table;
use crate::engine::sqlite::recover::file::tree::Uses;
use crate::engine::sqlite::recover::report::RecoverReport;
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::record::PROMPTS;
use crate::progress::step;

/// The main tables have their own rules, and no agent holds a lock in a recovered store.
const NOT_COPIED: [&str; 4] = ["messages", "sessions", "compression_locks", "session_turn_leases"];

pub(super) fn copy(salvage: &Salvage<'_>, store: &NewStore, report: &mut RecoverReport) -> Result<()> {
    let survey = &salvage.census.survey;
    let tables: Vec<_> = survey.catalog.tables.iter().filter(|table| is_carried(&table.name)).collect();
    let damaged: Vec<_> = tables.iter().copied().filter(|it| it.has_rowids && !survey.is_sound(&it.name)).collect();
    let loose = survey.loose.iter().filter(|page| !survey.free.pages.contains(page) && !damaged.is_empty());
    let owners: Vec<_> = loose.filter_map(|&page| Some((only_owner(survey, &damaged, page)?, page))).collect();
    let mut chains = Uses::of(&survey.image);
    for table in tables.into_iter().filter(|table| !NOT_COPIED.contains(&table.name.as_str())) {
        let Some(tree) = survey.tree(&table.name) else { continue };
        let mut copied = HashSet::new();
        let mut is_holed = false;
        let mut copy_row = |row: Found<'_>| {
            match row.values.filter(|values| table.allows(values)) {
                Some(values) => _ = store.insert(table, Some(row.rowid), values)? && copied.insert(row.rowid),
                None => is_holed = true,
            }
            step(salvage.progress, 0)
        };
        survey.each_row(&tree.pages, &mut chains, &mut copy_row)?;
        let found: Vec<_> = owners.iter().filter(|(owner, _)| owner.name == table.name).map(|it| it.1).collect();
        survey.each_row(&found, &mut chains, |row| if tree.is_in_gap(row.rowid) { copy_row(row) } else { Ok(()) })?;
        if is_holed || !tree.is_sound() && !has_all_rows(survey, table, &copied)? {
            report.lost.tables.push(table.name.clone());
        }
    }
    Ok(())
}

/// The one damaged table whose rows look like those on this leaf.
fn only_owner<'t>(survey: &Survey<'_>, damaged: &[&'t Table], number: u32) -> Option<&'t Table> {
    let page = survey.image.page(number)?;
    let payload = survey.image.payload(&page, page.slots.first()?, |_| true);
    let shape = page.shape()?;
    let values = payload.as_ref().and_then(|payload| decode(&payload.bytes)).unwrap_or(shape);
    // The prompts have the same shape as `state_meta`, but their keys are hashes.
    let is_hash = |key: &[u8]| key.len() == 64 && key.iter().all(u8::is_ascii_hexdigit);
    let is_prompt = values.len() == 2 && values[0].bytes().is_some_and(is_hash);
    let fits = |table: &&&Table| {
        let is_full_length = values.len() == table.fields.len();
        is_full_length && table.resembles(&values) && is_prompt == (table.name == PROMPTS)
    };
    match damaged.iter().filter(fits).collect::<Vec<_>>()[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// Whether the index on the table's key is whole, and lists only rows that were copied.
fn has_all_rows(survey: &Survey<'_>, table: &Table, copied: &HashSet<i64>) -> Result<bool> {
    let index = format!("sqlite_autoindex_{}_1", table.name);
    let mut has_all = survey.is_sound(&index);
    survey.each_record(&index, |values| {
        has_all &= matches!(values.last(), Some(CellRef::Integer(rowid)) if copied.contains(rowid));
    })?;
    Ok(has_all)
}
