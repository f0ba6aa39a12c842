//! `secateur context replay`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use secateur::maintain::{self, JournalMode};
use secateur::{Commit, Fit, Message, Policy, Progress, Store, read_transcript};
use serde::Serialize;

use super::plot::{self, Curve};
use super::policy::PolicyFlags;
use crate::global::Global;
use crate::ui::{self, Bar, text};

/// Feed recorded transcripts into a store as an agent would, pruning on the way
///
/// Each file becomes one session. The store is a scratch one that is removed afterwards, unless --db names it.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  secateur context replay run.jsonl.gz --prune-tokens 12000 --compare --plot growth.svg"
)]
pub(crate) struct Args {
    /// Messages in the shape of OpenAI or Anthropic, one a line, plain or gzipped
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How each prune is written
    #[arg(long, value_enum, ignore_case = true, default_value = "in-place")]
    commit: CommitFlag,
    /// Also run the other commit, in a scratch store, and show both
    #[arg(long)]
    compare: bool,
    /// Draw how the store grows under each commit; implies --compare
    #[arg(long, value_name = "FILE.svg", value_parser = svg_file)]
    plot: Option<PathBuf>,
    /// Fit the transcript within this many tokens before each request, in place of the prunes
    #[arg(long, value_name = "N", conflicts_with_all = ["commit", "compare", "plot"])]
    budget: Option<u64>,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum CommitFlag {
    /// Rewrite the changed rows, and keep one twin of each
    InPlace,
    /// Archive and insert the whole transcript again, as released Hermes does
    Full,
}

/// Requires the `.svg` extension, so that the chart cannot overwrite a store or a transcript by mistake.
fn svg_file(name: &str) -> Result<PathBuf, &'static str> {
    name.to_lowercase().ends_with(".svg").then(|| name.into()).ok_or("give a name that ends in .svg")
}

/// The totals from replaying all files with one kind of commit.
#[derive(Debug, Default, Serialize)]
struct Run {
    commit: Commit,
    sessions: Vec<String>,
    messages: u64,
    edits: u64,
    commits: u64,
    compactions: u64,
    rows: u64,
    bytes: u64,
    tokens_sent: u64,
    cache_priced_tokens: u64,
    seconds: f64,
    commit_seconds: f64,
    /// Samples of `(messages appended, store size in bytes)`.
    #[serde(skip)]
    growth: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compared_with: Option<Box<Run>>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let policy = self.policy.over(Policy::default());
        let (commit, other) = match self.commit {
            CommitFlag::InPlace => (Commit::InPlace, Commit::Full),
            CommitFlag::Full => (Commit::Full, Commit::InPlace),
        };
        let file = global.db.as_deref().filter(|_| !global.is_on_server());
        self.plot.iter().try_for_each(|path| maintain::require_safe_output(path, file))?;
        let journal_mode = if file.is_some() { global.journal_mode()? } else { JournalMode::default() };
        let scratch = tempfile::tempdir().context("cannot make a folder for the scratch store")?;
        let bar = Bar::start();
        let (total, piped) = self.check_files()?;
        let replay = |store, commit| {
            bar.stage(&format!("Replaying with the {} commit", name_of(commit)), Some(total));
            self.replay(store, &piped, &policy, commit, &bar)
        };
        let in_scratch = |name| Store::open_or_create_with(scratch.path().join(name), journal_mode);
        let mut run =
            replay(if global.db.is_some() { global.open_or_create()? } else { in_scratch("first.db")? }, commit)?;
        if self.compare || self.plot.is_some() {
            run.compared_with = Some(replay(in_scratch("other.db")?, other)?.into());
        }
        drop(bar);

        let runs: Vec<&Run> = [&run].into_iter().chain(run.compared_with.as_deref()).collect();
        global.ui().print(&run, |out| print_runs(out, &runs, global.db.is_some()))?;
        if let Some(path) = &self.plot {
            let curves: Vec<_> =
                runs.iter().map(|run| Curve { name: name_of(run.commit), points: &run.growth }).collect();
            write_chart(path, &plot::growth_chart(&curves))
                .with_context(|| format!("cannot write {}", path.display()))?;
            ui::note(format_args!("the chart is in {}", path.display()));
        }
        Ok(())
    }

    /// Parses every file first, so that a bad line stops the run before anything is written. Returns the total message
    /// count, and the messages of pipes, which cannot be read again.
    fn check_files(&self) -> Result<(u64, Vec<Option<Vec<Message>>>)> {
        let (mut total, mut piped) = (0, Vec::new());
        for file in &self.files {
            let messages = read_transcript(file)?;
            total += messages.len() as u64;
            piped.push((!file.is_file()).then_some(messages));
        }
        Ok((total, piped))
    }

    fn replay(
        &self,
        mut store: Store,
        piped: &[Option<Vec<Message>>],
        policy: &Policy,
        commit: Commit,
        bar: &Bar,
    ) -> Result<Run> {
        let mut run = Run { commit, ..Run::default() };
        for (file, piped) in self.files.iter().zip(piped) {
            let messages = match piped {
                Some(messages) => messages,
                None => &read_transcript(file)?,
            };
            let report = match self.budget {
                Some(budget) => store
                    .replay_within(messages, &Fit::new(budget).with_policy(policy.clone()), bar)
                    .with_context(|| file.display().to_string())?,
                None => store.replay(messages, policy, commit, bar)?,
            };
            run.growth.extend(report.growth.iter().map(|&(messages, bytes)| (run.messages + messages, bytes)));
            run.sessions.push(report.session_id);
            run.messages += report.messages;
            run.edits += report.edits;
            run.commits += report.commits;
            run.compactions += report.compactions;
            run.rows += report.rows;
            run.tokens_sent += report.tokens_sent;
            run.cache_priced_tokens += report.cache_priced_tokens;
            run.seconds += report.time.as_secs_f64();
            run.commit_seconds += report.commit_time.as_secs_f64();
        }
        run.bytes = store.size_bytes()?;
        Ok(run)
    }
}

fn write_chart(path: &Path, chart: &str) -> io::Result<()> {
    let is_new = !path.exists();
    let mut file = File::create(path)?;
    if is_new {
        maintain::inherit_owner(&file, path);
    }
    file.write_all(chart.as_bytes())
}

fn name_of(commit: Commit) -> &'static str {
    if commit == Commit::Full { "full" } else { "in-place" }
}

fn print_runs(out: &mut dyn Write, runs: &[&Run], is_kept: bool) -> io::Result<()> {
    let line = |name: &str, figure: fn(&Run) -> f64, spell: fn(f64) -> String| {
        let mut cells = vec![name.to_owned()];
        cells.extend(runs.iter().map(|run| spell(figure(run))));
        if let [first, second] = runs {
            let ratio = figure(second) / figure(first);
            cells.push(if ratio.is_finite() { format!("{ratio:.1}x") } else { String::new() });
        }
        cells
    };
    let count = |figure: f64| text::count(figure as u64);
    let seconds = |figure: f64| format!("{figure:.2} s");
    let mut lines = vec![
        line("Messages", |run| run.messages as f64, count),
        line("Results pruned", |run| run.edits as f64, count),
        line("Prune commits", |run| run.commits as f64, count),
        line("Rows", |run| run.rows as f64, count),
        line("Store size", |run| run.bytes as f64, |bytes| text::size(bytes as u64)),
        line("Time", |run| run.seconds, seconds),
        line("  in prune commits", |run| run.commit_seconds, seconds),
        line("Prompt tokens sent", |run| run.tokens_sent as f64, count),
        line("  at cache prices", |run| run.cache_priced_tokens as f64, count),
    ];
    if runs[0].compactions > 0 {
        lines.insert(3, line("  compactions", |run| run.compactions as f64, count));
    }
    let mut header = vec!["Commit"];
    header.extend(runs.iter().map(|run| name_of(run.commit)));
    header.extend((runs.len() > 1).then_some("ratio"));
    writeln!(out, "{}", text::table(&header, lines, 1))?;
    let kept = runs.iter().take(1).filter(|_| is_kept).flat_map(|run| &run.sessions);
    kept.into_iter().try_for_each(|session| writeln!(out, "Session {session}"))
}
