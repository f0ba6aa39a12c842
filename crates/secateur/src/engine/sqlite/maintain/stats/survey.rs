//! The full scan that `stats` makes unless `quick` is set. Its passes run two at a time and fill in the report.

use std::cmp::Reverse;
use std::{panic, thread};

use super::forecast::{Forecast, repack_others};
use super::ledger::{LEDGER, Ledger};
use super::report::{self, Gains, OverCap, Part, RepeatedText, SessionSize, Stats, Survey};
use super::rows::Census;
use super::scenarios::{DEDUPED, FROZEN, OPTIMIZED, Scenarios};
use super::trees::{self, Tree};
use super::{FREE_PAGES, StatsOptions};
use crate::engine::lookups::Lookups;
use crate::engine::sqlite::db::Db;
use crate::engine::sqlite::maintain::dedupe::{DedupeOptions, DedupePlan, plan_dedupe};
use crate::engine::sqlite::reader::SqliteReader;
use crate::error::{InFile, Result};
use crate::hermes::lineage::{Family, Members, reach};
use crate::hermes::session::ORPHAN_SOURCE;
use crate::progress::Progress;

const LISTED: usize = 10;
/// A column is reported separately if it takes at least this fraction of the file.
const HEAVY_COLUMN: f64 = 0.01;
/// Short columns that are never reported separately, whatever their total size.
const BOOKKEEPING: [&str; 8] =
    ["id", "session_id", "role", "timestamp", "tool_call_id", "tool_name", "display_identity", "display_order"];

pub(super) fn complete(
    store: &Db,
    family: &Family,
    options: &StatsOptions,
    stats: &mut Stats,
    progress: &dyn Progress,
) -> Result<()> {
    let path = store.path();
    let (plan, (trees, database_bytes)) =
        side_by_side(store, || plan_dedupe(store, &DedupeOptions::default(), progress), trees::read)?;
    let freezable = SqliteReader::of(store).retention().in_file(path)?.finished(family);
    let scenarios = scenarios(store, family, &plan, &freezable).in_file(path)?;
    let ledger = store.read(|| Ledger::measure(store, family, &freezable)).in_file(path)?;
    progress.stage("Measuring", Some(stats.rows));
    let (census, repacked) = side_by_side(
        store,
        || Census::take(store, family, (&scenarios, &freezable), &plan.withdrawn_originals, progress).in_file(path),
        |store| repack_others(store, &trees, &scenarios, progress),
    )?;
    let page_size = store.conn.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    let forecast = Forecast { trees: &trees, census: &census, repacked, page_size };
    let columns = &store.schema()?.messages;
    let orphans = &census.loads[family.sessions.len()].size;

    stats.file_bytes = stats.file_bytes.max(database_bytes);
    stats.parts = parts(&trees, &census, &ledger, columns, stats.file_bytes);
    stats.redundant_rows = Some(plan.copies.redundant.rows);
    let gains = gains(&forecast, &ledger, stats, !freezable.is_empty());
    stats.survey = Some(Survey {
        gains,
        restamped: plan.copies.restamped,
        live_copies: plan.copies.live_copies,
        columns: report::parts(columns.iter().zip(census.columns.iter().map(|(all, _)| *all))),
        bytes_by_source: bytes_by_source(family, &census),
        largest_rows: census.bulk.largest.clone(),
        repeated_payloads: census.bulk.repeated(columns),
        heaviest: heaviest(family, &census),
        over_resume_cap: options.resume_cap.map(|cap| over_cap(family, &census, cap)).unwrap_or_default(),
        orphan_rows: orphans.rows,
        orphan_bytes: orphans.bytes,
        repeated_prompts: repeated_prompts(&census),
    });
    Ok(())
}

/// Runs `here` on this thread, and `there` on another with a connection of its own.
fn side_by_side<A, B: Send>(
    store: &Db,
    here: impl FnOnce() -> Result<A>,
    there: impl FnOnce(&Db) -> Result<B> + Send,
) -> Result<(A, B)> {
    let path = store.path();
    thread::scope(|scope| {
        let other = scope.spawn(|| there(&Db::open(path)?).in_file(path));
        Ok((here()?, other.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?))
    })
}

fn scenarios(store: &Db, family: &Family, plan: &DedupePlan, freezable: &Members) -> Result<Scenarios> {
    let range = "SELECT ifnull((SELECT min(rowid) FROM messages), 0), ifnull((SELECT max(rowid) FROM messages), 0)";
    let (lowest, highest) = store.conn.query_row(range, [], |row| row.try_into())?;
    let mut scenarios = Scenarios::for_ids(lowest, highest);
    plan.sessions.iter().flat_map(|session| &session.removed_ids).for_each(|&id| scenarios.drop_in(DEDUPED, id));
    let mut rows = store.conn.prepare("SELECT rowid FROM messages WHERE session_id = ?1")?;
    for &session in freezable {
        for id in rows.query_map([&family.sessions[session].id], |row| row.get(0))? {
            scenarios.drop_in(FROZEN, id?);
        }
    }
    Ok(scenarios)
}

/// Estimates what each operation would free, and sets `stats.reclaimable_bytes`. One with nothing to do frees nothing.
fn gains(forecast: &Forecast<'_>, ledger: &Ledger, stats: &mut Stats, can_freeze: bool) -> Gains {
    let gain = |applies: bool, after: u64| if applies { stats.disk_bytes.saturating_sub(after) } else { 0 };
    let gains = Gains {
        optimize: gain(true, forecast.file_bytes(OPTIMIZED)),
        optimize_storage: gain(stats.needs_storage_upgrade, forecast.upgraded_bytes(OPTIMIZED)),
        dedupe: gain(stats.redundant_rows != Some(0), forecast.file_bytes(DEDUPED)),
        freeze: gain(can_freeze, forecast.file_bytes(FROZEN).saturating_sub(ledger.freezable)),
    };
    let together = gain(stats.needs_storage_upgrade, forecast.upgraded_bytes(DEDUPED));
    stats.reclaimable_bytes = together.max(gains.dedupe).max(gains.optimize);
    gains
}

/// Breaks the file's size down by what each b-tree holds. Space that is in no b-tree counts as free pages.
fn parts(trees: &[Tree], census: &Census, ledger: &Ledger, columns: &[String], file_bytes: u64) -> Vec<Part> {
    let [live, archived, withdrawn] = census.text;
    let mut in_messages = vec![
        ("live text".to_owned(), live),
        ("archived originals".into(), archived),
        ("withdrawn turns".into(), withdrawn),
        ("redundant copies".into(), census.redundant),
        ("images".into(), census.images),
    ];
    let is_heavy = |name: &str, bytes| bytes as f64 >= file_bytes as f64 * HEAVY_COLUMN && !BOOKKEEPING.contains(&name);
    let heavy = columns.iter().zip(&census.columns).filter(|(name, (_, bytes))| is_heavy(name, *bytes));
    in_messages.extend(heavy.map(|(name, (_, bytes))| (format!("column {name}"), *bytes)));
    let in_sessions = [("prompts".to_owned(), census.inline_prompts)];
    let in_state_meta = [("stored turn results".to_owned(), ledger.results), (LEDGER.into(), ledger.tombstones)];

    let mut sizes = vec![(FREE_PAGES.to_owned(), file_bytes.saturating_sub(trees.iter().map(|tree| tree.bytes).sum()))];
    for tree in trees {
        let (contents, rest) = match tree.name.as_str() {
            "messages" => (&in_messages[..], "row overhead"),
            "sessions" => (&in_sessions[..], tree.purpose()),
            "state_meta" => (&in_state_meta[..], tree.purpose()),
            _ => (&[][..], tree.purpose()),
        };
        // Cap the parts at the tree's size, since a running Hermes may have added rows after the tree was measured.
        let mut left = tree.bytes;
        for (name, bytes) in contents {
            sizes.push((name.clone(), left.min(*bytes)));
            left = left.saturating_sub(*bytes);
        }
        sizes.push((rest.to_owned(), left));
    }
    report::parts(sizes)
}

fn bytes_by_source(family: &Family, census: &Census) -> Vec<Part> {
    let sources = family.sessions.iter().map(|session| session.source.as_str()).chain([ORPHAN_SOURCE]);
    report::parts(sources.zip(census.loads.iter().map(|load| load.size.bytes)))
}

fn heaviest(family: &Family, census: &Census) -> Vec<SessionSize> {
    let mut loads: Vec<_> = family.sessions.iter().zip(&census.loads).filter(|(_, load)| load.size.rows > 0).collect();
    loads.sort_by_key(|(_, load)| Reverse(load.size.bytes));
    let named = loads.into_iter().take(LISTED).map(|(session, load)| SessionSize {
        session_id: session.id.clone(),
        title: session.title.clone(),
        ..load.size
    });
    named.collect()
}

fn over_cap(family: &Family, census: &Census, cap: u64) -> Vec<OverCap> {
    let last_segments = (0..family.sessions.len()).filter(|&at| family.continuations(at).next().is_none());
    let conversation = |last: usize| {
        let segments = reach([last].into(), |at| family.predecessor(at));
        let rows = |scenario: usize| segments.iter().map(|&at| census.loads[at].visible[scenario]).sum();
        OverCap {
            session_id: family.sessions[last].id.clone(),
            rows: rows(OPTIMIZED),
            rows_after_dedupe: rows(DEDUPED),
        }
    };
    let mut over: Vec<_> = last_segments.map(conversation).filter(|conversation| conversation.rows > cap).collect();
    over.sort_by_key(|conversation| Reverse(conversation.rows));
    over
}

fn repeated_prompts(census: &Census) -> Vec<RepeatedText> {
    let mut prompts: Vec<_> = census.prompts.values().map(|(prompt, ..)| prompt).filter(|it| it.sessions > 1).collect();
    prompts.sort_by_key(|prompt| (Reverse(prompt.sessions * prompt.bytes_each), &prompt.session_id));
    prompts.into_iter().take(LISTED).cloned().collect()
}
