//! Formatting the `sessions stats` report as text.

use std::io::{self, Write};

use clap::builder::styling::Style;
use secateur::maintain::{SessionSize, Survey, Tally};

use super::{Report, details};
use crate::commands::sessions::shared::retention::ahead_of_retention;
use crate::ui::text::shortened;
use crate::ui::text::{self, count, counted, size};

/// The sources that Hermes's own report names, in its order.
const USUAL_SOURCES: [&str; 5] = ["cli", "telegram", "discord", "whatsapp", "slack"];
const BAR_CELLS: f64 = 30.0;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
const SHOWN: usize = 5;
const BOLD: Style = Style::new().bold();

pub(super) fn write_all(out: &mut dyn Write, reports: &[Report]) -> io::Result<()> {
    for report in reports {
        let name = report.profile.as_deref().unwrap_or_default();
        writeln!(out, "{BOLD}== Profile {name}: {} =={BOLD:#}", text::line(&report.store))?;
        report.write(out)?;
        writeln!(out)?;
    }
    let total = |bytes: fn(&Report) -> u64| size(reports.iter().map(bytes).sum());
    let (used, free) = (total(|report| report.stats.disk_bytes), total(|report| report.stats.reclaimable_bytes));
    writeln!(out, "{}: {used}, of which {free} can be freed.", counted(reports.len() as u64, "profile"))
}

impl Report {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_as_hermes(out)?;
        section(out, &format!("Where the {} are", size(self.stats.file_bytes)), &self.parts())?;
        section(out, "Beside the file", &self.side_files())?;
        if let Some(survey) = &self.stats.survey {
            section(out, "Heaviest sessions", &heaviest(&survey.heaviest))?;
            section(out, "Rows by source", &details::by_source(survey))?;
            section(out, "Largest rows", &details::largest_rows(survey))?;
            section(out, "Values that many rows repeat", &details::repeated_payloads(survey))?;
        }
        let facts = self.stats.survey.iter().flat_map(|survey| self.oddities(survey));
        let last_tidy = details::last_tidy(self.stats.last_tidy.as_ref(), &self.program);
        let of_hermes = self.retention().into_iter().chain([self.prune()]).filter(|_| self.is_for_hermes);
        let facts = facts.chain(of_hermes).chain(last_tidy);
        section(out, "Worth knowing", &facts.collect::<Vec<_>>())?;
        section(out, "The largest parts", &details::remedies(&self.remedies))?;
        section(out, "What would free space", &self.advice())
    }

    /// Starts with the exact lines of `hermes sessions stats`, since scripts parse them. Hermes's MB is 2^20 bytes.
    fn write_as_hermes(&self, out: &mut dyn Write) -> io::Result<()> {
        let stats = &self.stats;
        writeln!(out, "Total sessions: {}\nTotal messages: {}", stats.sessions, stats.rows)?;
        for (source, sessions) in USUAL_SOURCES.iter().filter_map(|name| stats.sources.get_key_value(*name)) {
            writeln!(out, "  {source}: {sessions} sessions")?;
        }
        writeln!(out, "Database size: {:.1} MB", (stats.disk_bytes - stats.wal_bytes) as f64 / f64::from(1 << 20))?;
        let redundant = stats.redundant_rows.map(|rows| format!(", {} redundant", count(rows))).unwrap_or_default();
        writeln!(out, "\nRows: {}, of which {} live{redundant}", count(stats.rows), count(stats.live_rows))?;
        let others = stats.sources.iter().filter(|(source, _)| !USUAL_SOURCES.contains(&source.as_str()));
        let mut others: Vec<_> = others.map(|(source, sessions)| format!("{} {source}", count(*sessions))).collect();
        others.extend((stats.archived_sessions > 0).then(|| format!("{} archived", count(stats.archived_sessions))));
        match others.is_empty() {
            true => Ok(()),
            false => writeln!(out, "Other sessions: {}", text::line(&others.join(", "))),
        }
    }

    fn parts(&self) -> Vec<String> {
        let width = self.stats.parts.iter().map(|part| part.name.chars().count()).max().unwrap_or(0);
        let lines = self.stats.parts.iter().map(|part| {
            let share = part.bytes as f64 / self.stats.file_bytes as f64;
            let eighths = (share * BAR_CELLS * 8.0).round() as usize;
            let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
            format!("{:width$}  {:>9}  {:>5.1}%  {bar}", part.name, size(part.bytes), share * 100.0)
        });
        lines.collect()
    }

    fn side_files(&self) -> Vec<String> {
        let (shown, rest) = self.stats.side_files.split_at(self.stats.side_files.len().min(2 * SHOWN));
        let (sessions, rows) =
            (counted(self.stats.frozen_sessions, "frozen session"), counted(self.stats.frozen_rows, "row"));
        let cold_file = (format!("the cold file: {sessions} with {rows}"), self.stats.cold_bytes);
        let mut files = vec![("the write-ahead log".to_owned(), self.stats.wal_bytes), cold_file];
        files.extend(shown.iter().map(|file| (file.name.clone(), file.bytes)));
        files.push((counted(rest.len() as u64, "smaller backup"), rest.iter().map(|file| file.bytes).sum()));
        files.retain(|(_, bytes)| *bytes > 0);
        let mut lines: Vec<_> = files.iter().map(|(name, bytes)| format!("{:>9}  {name}", size(*bytes))).collect();
        lines.extend(
            (!shown.is_empty())
                .then(|| "Secateur never deletes a backup but those of `tidy`; that is for you to judge.".into()),
        );
        lines
    }

    fn oddities(&self, survey: &Survey) -> Vec<String> {
        let (program, cap) = (&self.program, self.settings.resume_cap.unwrap_or(0));
        let mut lines = Vec::new();
        for over in &survey.over_resume_cap {
            let cure = match over.rows_after_dedupe <= cap {
                true => format!("`{program} sessions dedupe` leaves {}", count(over.rows_after_dedupe)),
                false => format!("`{program} config set sessions.max_resume_messages 0` lifts it"),
            };
            let (id, rows, cap) = (&over.session_id, count(over.rows), count(cap));
            lines.push(format!("Hermes refuses to resume {id}: {rows} rows, and the cap is {cap}. {cure}."));
        }
        let bolder = |copies: Tally, what: &str, flag: &str| {
            let (rows, bytes) = (counted(copies.rows, "more row"), size(copies.bytes));
            (copies.rows > 0)
                .then(|| format!("{what}: {rows}, {bytes}. Only `{program} sessions dedupe {flag}` removes them."))
        };
        lines.extend(bolder(survey.restamped, "Copies with fresh timestamps", "--restamped"));
        lines.extend(bolder(survey.live_copies, "Copies in live transcripts", "--live-copies"));
        if survey.orphan_rows > 0 {
            let (rows, bytes) = (counted(survey.orphan_rows, "row"), size(survey.orphan_bytes));
            lines.push(format!("Orphans: {rows}, {bytes}, of sessions that no longer exist. An export includes them, and `{program} sessions freeze --orphans` moves them to the cold file."));
        }
        let is_heavy = |sessions: u64, bytes: u64| sessions * bytes * 100 >= self.stats.file_bytes;
        for prompt in survey.repeated_prompts.iter().filter(|it| is_heavy(it.sessions, it.bytes_each)).take(SHOWN) {
            let (bytes, sessions, id) = (size(prompt.bytes_each), count(prompt.sessions), &prompt.session_id);
            lines.push(format!(
                "One prompt of {bytes} is in {sessions} sessions, first in {id}. `freeze` stores it once."
            ));
        }
        lines
    }

    fn retention(&self) -> Vec<String> {
        let (past, near) = (&self.stats.past_retention, &self.stats.near_retention);
        let Some(days) = self.settings.retention_days.filter(|_| past.len() + near.len() > 0) else {
            return Vec::new();
        };
        let who = if self.settings.retention_applies { "Hermes" } else { "Once you upgrade to 0.22, Hermes" };
        let warning = |ids: &[String], when: &str| {
            let (sessions, more) = (counted(ids.len() as u64, "ended session"), if ids.len() > 3 { ", …" } else { "" });
            let examples = ids[..ids.len().min(3)].join(", ");
            (!ids.is_empty()).then(|| format!("{who} will delete {sessions} {when}: {examples}{more}"))
        };
        let program = &self.program;
        let warnings = [warning(past, &format!("idle for over {days} days")), warning(near, "within a week")];
        let cures = [
            format!("  `{program} sessions freeze --older-than {}` keeps them,", ahead_of_retention(days)),
            format!("  and `{program} config set sessions.auto_prune false` stops the deleting."),
        ];
        warnings.into_iter().flatten().chain(cures).collect()
    }

    fn prune(&self) -> String {
        let (program, tokens) = (&self.program, count(self.settings.prune_tokens));
        match (self.settings.prune_tokens, self.settings.prunes_in_place) {
            (0, _) => "The proactive prune is off.".into(),
            (_, true) => format!("The proactive prune is on from {tokens} tokens, and set to run in place."),
            (_, false) => format!(
                "The proactive prune is on from {tokens} tokens and copies the whole transcript each time. \
                 `{program} plugin enable` makes it write only what changes."
            ),
        }
    }

    fn advice(&self) -> Vec<String> {
        let width = self.advice.iter().map(|advice| advice.command.chars().count()).max().unwrap_or(0);
        let lines = self.advice.iter().map(|it| format!("{:>9}  {:width$}  {}", size(it.bytes), it.command, it.reason));
        let (mut lines, program): (Vec<_>, _) = (lines.collect(), &self.program);
        if lines.len() > 1 {
            let together = size(self.stats.reclaimable_bytes);
            lines.push(format!("The gains overlap: {together} in all can be freed with every session left in place."));
        }
        match self.stats.redundant_rows {
            None => {
                let layout = "The search indexes have an old layout, which `optimize-storage` replaces.";
                lines.extend(self.stats.needs_storage_upgrade.then(|| layout.into()));
                lines.push("Run this without --quick to find redundant copies and weigh the indexes.".into());
            }
            Some(_) if lines.is_empty() => lines.extend([
                "Nothing would help now: the store is compact, and dedupe gains nothing worth a run.".into(),
                format!("Once sessions have ended, `{program} sessions freeze` can move them to a compressed file."),
            ]),
            Some(0) => lines.push("There are no redundant copies, so dedupe gains nothing.".into()),
            Some(_) => {}
        }
        lines
    }
}

fn heaviest(sessions: &[SessionSize]) -> Vec<String> {
    let row = |it: &SessionSize| {
        let name = format!("{} {}", it.session_id, shortened(it.title.as_deref().unwrap_or_default(), 30));
        vec![name, size(it.bytes), count(it.rows), count(it.live_rows), count(it.redundant_rows)]
    };
    let table = text::table(&["Session", "Size", "Rows", "Live", "Redundant"], sessions.iter().take(SHOWN).map(row), 1);
    table.lines().filter(|_| !sessions.is_empty()).map(String::from).collect()
}

fn section(out: &mut dyn Write, heading: &str, lines: &[String]) -> io::Result<()> {
    if !lines.is_empty() {
        writeln!(out, "\n{BOLD}{heading}{BOLD:#}")?;
    }
    lines.iter().try_for_each(|line| writeln!(out, "  {}", text::line(line).trim_end()))
}
