//! `secateur sessions search`.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::styling::Style;
use secateur::{Hit, ReadOnlyStore, Search};
use serde::Serialize;

use super::shared::filter::FilterFlags;
use super::shared::profiles::Profiles;
use crate::global::Global;
use crate::ui::{self, text};

/// Find messages in live and archived text, and sessions by their titles
///
/// Every term must occur, in any letter case. "Double quotes" join words, a final * matches any ending, and all other
/// punctuation is looked for as it stands.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  secateur sessions search 'connection refused' --role tool --limit 5")]
pub(crate) struct Args {
    /// The terms to find
    #[arg(required = true)]
    query: Vec<String>,
    /// Look in this session only
    #[arg(long, value_name = "SESSION", conflicts_with = "all_profiles")]
    session: Option<String>,
    /// Look only in the sessions of this user
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Look at these roles only, such as user,assistant
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
    /// The most hits to show
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    /// Ask the index alone: quick on any store, but blind to the depths of long tool results
    #[arg(long)]
    indexed_only: bool,
    /// Look in the frozen sessions too, and show their hits first
    #[arg(long)]
    frozen: bool,
    /// Also show the messages that have only some of the terms, the best first
    #[arg(long)]
    any: bool,
    #[command(flatten)]
    profiles: Profiles,
    /// The workspace contains this
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    workspace: Option<String>,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    hit: Hit,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    frozen: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        self.profiles.run(global, |global| self.run_on_store(global))
    }

    fn run_on_store(&self, global: &Global) -> Result<()> {
        let store = self.owner.iter().fold(global.open_to_read()?, ReadOnlyStore::confined_to);
        let mut search = Search::new(self.query.join(" "));
        let session = self.session.as_ref().map(|session| store.locate(session)).transpose()?;
        let in_cold_file = session.as_ref().map_or(self.frozen, |session| session.frozen);
        search.session_id = session.map(|session| session.id);
        search.roles = self.role.iter().map(|role| role.trim().to_lowercase()).collect();
        search = search.with_limit(self.limit).with_indexed_only(self.indexed_only).with_any(self.any);
        if !self.filter.is_empty() || self.workspace.is_some() {
            search.filter.insert(self.filter.to_filter()?).workspace.clone_from(&self.workspace);
        }
        let is_exact = |hit: &Hit| hit.missing_terms.is_empty() && !hit.inside_words;
        let cold = if in_cold_file { store.search_frozen(&search)? } else { Vec::new() };
        search.limit -= cold.iter().filter(|hit| is_exact(hit)).count();
        let warm = if in_cold_file && search.session_id.is_some() { Vec::new() } else { store.search(&search)? };
        let found = |hits: Vec<Hit>, frozen| hits.into_iter().map(move |hit| Found { hit, frozen });
        let mut hits: Vec<_> = found(cold, true).chain(found(warm, false)).collect();
        if hits.iter().any(|found| is_exact(&found.hit) && !found.hit.in_title) {
            hits.retain(|found| !found.hit.inside_words);
        }
        hits.sort_by_key(|found| found.hit.missing_terms.len());
        hits.truncate(self.limit);
        global.ui().print(&hits, |out| hits.iter().try_for_each(|found| found.write(out)))?;
        if hits.is_empty() {
            ui::note("no message matches");
            if !self.any && search.query.trim().contains(' ') {
                ui::hint("--any shows the messages that have some of the terms");
            }
        }
        if !self.frozen && search.session_id.is_none() && store.cold_path().exists() {
            ui::hint("the frozen sessions were left out; --frozen looks in them too");
        }
        Ok(())
    }
}

impl Found {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let hit = &self.hit;
        let marks = [(!hit.live, "archived"), (self.frozen, "frozen"), (hit.in_title, "in the title")];
        let lacks = (!hit.missing_terms.is_empty()).then(|| format!("lacks {}", hit.missing_terms.join(", ")));
        let facts = [format!("#{}", hit.message_id), hit.role.clone(), text::time(hit.timestamp)]
            .into_iter()
            .chain(marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark.to_owned()))
            .chain(lacks)
            .chain(hit.handle.map(|handle| handle.to_string()))
            .chain(hit.title.as_ref().map(|title| format!("\"{title}\"")));
        let facts = Vec::from_iter(facts.map(|fact| text::line(&fact))).join("  ");
        let bold = Style::new().bold();
        writeln!(out, "{bold}{}{bold:#}  {facts}", text::line(&hit.session_id))?;
        writeln!(out, "    {}", text::line(&hit.snippet))
    }
}
