//! The MCP tools' arguments and results. The doc comments on the fields go into the schemas that the model reads.

use anyhow::Result;
use rmcp::schemars::{self, JsonSchema};
use secateur::ReadOnlyStore;
use secateur::catalog::{Filter, Listing};
use secateur::maintain::{self, StatsOptions};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::commands::serving::history;
use crate::commands::serving::page::Page;
use crate::config::Config;
use crate::when;

const DEFAULT_ITEMS: usize = 20;
const MAX_ITEMS: usize = 50;
const DEFAULT_CHARS: usize = 7500;
const MAX_CHARS: usize = 50_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// Terms that must all occur, in any letter case. "Double quotes" join words, and a final * matches any ending.
    query: String,
    /// Look in this session only: its id, or a unique start of it.
    session_id: Option<String>,
    /// Look at these roles only: user, assistant or tool.
    roles: Option<Vec<String>>,
    /// Look in the frozen sessions instead: old ones that were moved to cold storage. It is slower.
    frozen: Option<bool>,
    /// Also return the messages that have only some of the terms, the best first.
    any: Option<bool>,
    /// Only sessions from this source, such as cli, telegram, claude-code or codex.
    source: Option<String>,
    /// Only sessions of the user with this id.
    user: Option<String>,
    /// Only sessions whose working folder or repository contains this text.
    workspace: Option<String>,
    /// Only sessions last active within this age or since this date, such as 7d or 2026-07-05.
    newer_than: Option<String>,
    /// Only sessions last active longer ago than this age, or before this date.
    older_than: Option<String>,
    /// The hits to skip: 0, or the last next_offset.
    offset: Option<usize>,
    /// The most hits to return: 20 by default, 50 at most.
    limit: Option<usize>,
}

impl Search {
    pub(super) fn run(self, store: &ReadOnlyStore) -> Result<Value> {
        let window = Window::new(self.offset, self.limit);
        let mut search = secateur::Search::new(self.query);
        let session = self.session_id.map(|id| store.locate(&id)).transpose()?;
        let frozen = session.as_ref().map_or(self.frozen == Some(true), |session| session.frozen);
        search.session_id = session.map(|session| session.id);
        search.roles = self.roles.iter().flatten().map(|role| role.trim().to_lowercase()).collect();
        search.limit = window.fetched();
        search.any = self.any == Some(true);
        let mut filter = Filter::default();
        filter.source = self.source;
        filter.user = self.user;
        filter.workspace = self.workspace;
        let time = |text: Option<String>| text.as_deref().map(when::parse).transpose().map_err(anyhow::Error::msg);
        filter.active_after = time(self.newer_than)?;
        filter.active_before = time(self.older_than)?;
        search.filter = Some(filter).filter(|filter| *filter != Filter::default());
        let hits = if frozen { store.search_frozen(&search)? } else { store.search(&search)? };
        let mut page = window.page("hits", &hits);
        let mut hints = Vec::new();
        if hits.is_empty() && !search.any && search.query.trim().contains(' ') {
            hints.push("no message has every term: search again with `any`");
        }
        if !frozen && search.session_id.is_none() && store.cold_path().exists() {
            hints.push("there are frozen sessions too: search again with `frozen`");
        }
        if !hints.is_empty() {
            page["hint"] = hints.join("; ").into();
        }
        Ok(page)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// Only from this source, such as cli or telegram.
    source: Option<String>,
    /// The sessions to skip: 0, or the last next_offset.
    offset: Option<usize>,
    /// The most sessions to return: 20 by default, 50 at most.
    limit: Option<usize>,
}

impl List {
    pub(super) fn run(self, store: &ReadOnlyStore) -> Result<Value> {
        let (window, mut listing) = (Window::new(self.offset, self.limit), Listing::default());
        (listing.source, listing.limit) = (self.source, window.fetched());
        Ok(window.page("sessions", &store.list_sessions(&listing)?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Show {
    /// The session's id, or a unique start of it.
    session_id: String,
    /// Start at the first message from this Unix time on, such as the timestamp of a hit. An offset overrides it.
    since: Option<f64>,
    /// The character to start at: 0, or the last next_offset.
    offset: Option<usize>,
    /// The size of the page: 7500 by default, 50000 at most.
    max_chars: Option<usize>,
}

impl Show {
    pub(super) fn run(self, store: &ReadOnlyStore) -> Result<Value> {
        let (text, start) = history::as_text(store, &self.session_id, None, self.since)?;
        Ok(text_page(&text, self.offset.unwrap_or(start), self.max_chars))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Recall {
    /// The session's id, or a unique start of it.
    session_id: String,
    /// From the end of a stub or from a hit, such as recall:3fa94c07d1e2b856.
    handle: String,
    /// The character to start at: 0, or the last next_offset.
    offset: Option<usize>,
    /// The size of the page: 7500 by default, 50000 at most.
    max_chars: Option<usize>,
}

impl Recall {
    pub(super) fn run(self, store: &ReadOnlyStore) -> Result<Value> {
        let body = store.recall(&store.locate(&self.session_id)?.id, self.handle.parse()?)?;
        Ok(text_page(&String::from_utf8_lossy(&body), self.offset.unwrap_or(0), self.max_chars))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stats {
    /// Give only the counts, without reading every message. For a store of gigabytes.
    quick: Option<bool>,
}

impl Stats {
    pub(super) fn run(self, store: &ReadOnlyStore, config: &Config) -> Result<Value> {
        let mut options = StatsOptions::default();
        options.retention_days = config.retention_days(Some(store.hermes_release()?));
        options.resume_cap = config.resume_cap();
        options.quick = self.quick == Some(true);
        let mut stats: Map<String, Value> = serde_json::from_value(json!(maintain::stats(store, &options, &())?))?;
        let omitted: Map<_, _> =
            stats.iter_mut().filter_map(|(name, list)| Some((name.clone(), cut(list)?.into()))).collect();
        stats.insert("omitted".into(), omitted.into());
        Ok(stats.into())
    }
}

/// Truncates a list or map to `MAX_ITEMS`. Returns how many items were dropped, or `None` if none were.
fn cut(value: &mut Value) -> Option<usize> {
    let length =
        value.as_array().map(Vec::len).or(value.as_object().map(Map::len)).filter(|&length| length > MAX_ITEMS)?;
    *value = match value.take() {
        Value::Array(items) => items.into_iter().take(MAX_ITEMS).collect(),
        Value::Object(members) => members.into_iter().take(MAX_ITEMS).collect(),
        other => other,
    };
    Some(length - MAX_ITEMS)
}

fn text_page(text: &str, offset: usize, max_chars: Option<usize>) -> Value {
    json!(Page::of(text, offset, max_chars.unwrap_or(DEFAULT_CHARS).min(MAX_CHARS)))
}

/// The range of a list that one page covers.
struct Window {
    start: usize,
    end: usize,
}

impl Window {
    fn new(offset: Option<usize>, limit: Option<usize>) -> Self {
        let start = offset.unwrap_or(0);
        Self { start, end: start.saturating_add(limit.unwrap_or(DEFAULT_ITEMS).clamp(1, MAX_ITEMS)) }
    }

    /// How many items to fetch: one past the end of the page, to learn whether there is a next page.
    fn fetched(&self) -> usize {
        self.end.saturating_add(1)
    }

    fn page(&self, name: &str, items: &[impl Serialize]) -> Value {
        let shown: Vec<_> = items.iter().take(self.end).skip(self.start).collect();
        json!({name: shown, "next_offset": (items.len() > self.end).then_some(self.end)})
    }
}
