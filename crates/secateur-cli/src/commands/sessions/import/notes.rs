//! Telling the user what an import has left out or changed, in a few lines however many files it has read.

use std::collections::BTreeMap;

use secateur::transfer::{ImportFormat, ImportReport, ImportedFile};

use crate::commands::sessions::shared::phrases::note_new_titles;
use crate::ui::{self, text};

/// Up to this many files or titles get a note each.
const FEW: usize = 3;

pub(super) fn print(report: &ImportReport) {
    for cause in report.files.iter().filter_map(|file| file.cut_off.as_ref()) {
        ui::warn(format_args!("the last line is cut off and was left out: {cause}"));
    }
    let incomplete: Vec<_> = report.files.iter().filter(|file| !file.left_out.is_empty()).collect();
    match incomplete.len() {
        ..=FEW => incomplete.iter().for_each(|file| note_left_out(&file.path.to_string_lossy(), &[file])),
        files => note_left_out(&text::counted(files as u64, "file"), &incomplete),
    }
    if let [first, others @ ..] = &Vec::from_iter(report.files.iter().filter_map(|file| file.skipped.as_ref()))[..] {
        let files = text::counted(others.len() as u64 + 1, "file");
        ui::note(format_args!("skipped {files} with no sessions, such as {first}"));
    }
    if report.files.iter().any(|file| file.redacted) {
        ui::note("redacted sessions are kept apart from their originals, under ids that end in _redacted");
    }
    match report.retitled.len() {
        ..=FEW => note_new_titles(&report.retitled),
        count => ui::note(format_args!("{} titles were taken, and got a number", text::count(count as u64))),
    }
    for (new, old) in &report.renamed_from {
        ui::note(format_args!("the file has another version of session {old:?}, which is now {new:?}"));
    }
}

fn note_left_out(place: &str, files: &[&ImportedFile]) {
    let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
    for file in files {
        let is_log = matches!(file.format, Some(ImportFormat::ClaudeCode | ImportFormat::Codex));
        for (things, count) in &file.left_out {
            // A log has dozens of kinds of these.
            let is_bookkeeping = is_log && (things.ends_with(" records") || things.contains("\" keys of "));
            let label = if is_bookkeeping { "the agent's own bookkeeping (--json lists it)" } else { things };
            *counts.entry(label).or_default() += count;
        }
    }
    let things: Vec<_> = counts.iter().map(|(things, &count)| format!("{things}: {}", text::count(count))).collect();
    ui::note(format_args!("{place}: left out {}", things.join("; ")));
}
