//! The lines of the report about sources, large rows, repeated values, remedies and the last tidy.

use secateur::maintain::{LastTidy, Survey};

use super::remedies::PartRemedy;
use crate::ui::text::{count, counted, size, time};

const SHOWN: usize = 5;
/// A row or a repeated value is shown if it takes at least this many bytes.
const LEAST_BYTES: u64 = 50_000;

pub(super) fn by_source(survey: &Survey) -> Vec<String> {
    let sources = survey.bytes_by_source.iter().take(2 * SHOWN).filter(|_| survey.bytes_by_source.len() > 1);
    sources.map(|source| format!("{:>9}  {}", size(source.bytes), source.name)).collect()
}

pub(super) fn largest_rows(survey: &Survey) -> Vec<String> {
    let rows = survey.largest_rows.iter().filter(|row| row.bytes >= LEAST_BYTES).take(SHOWN);
    rows.map(|it| {
        format!("{:>9}  #{}, {} of a {} row in {}", size(it.bytes), it.message_id, it.column, it.role, it.session_id)
    })
    .collect()
}

pub(super) fn repeated_payloads(survey: &Survey) -> Vec<String> {
    let payloads = survey.repeated_payloads.iter().filter(|it| it.rows * it.bytes_each >= LEAST_BYTES).take(SHOWN);
    let mut lines: Vec<_> = payloads
        .map(|it| {
            let (total, rows, each) = (size(it.rows * it.bytes_each), count(it.rows), size(it.bytes_each));
            format!("{total:>9}  {rows} rows hold the same {each} in {}, first #{}", it.column, it.message_id)
        })
        .collect();
    if !lines.is_empty() {
        lines.push(
            "These are different messages, so `dedupe` keeps them. The cold file stores a long value once.".into(),
        );
    }
    lines
}

pub(super) fn remedies(remedies: &[PartRemedy]) -> Vec<String> {
    let line = |PartRemedy { part, command, reason }: &PartRemedy| match command {
        Some(command) => format!("{part}: `{command}`; {reason}"),
        None => format!("{part}: no remedy; {reason}"),
    };
    remedies.iter().map(line).collect()
}

pub(super) fn last_tidy(last: Option<&LastTidy>, program: &str) -> Vec<String> {
    let Some(last) = last else {
        return vec![format!(
            "Tidy has never run. `{program} sessions tidy --schedule daily` does the upkeep every night."
        )];
    };
    let ending = match (&last.error, last.ended_at) {
        (Some(error), _) => format!("failed: {error}"),
        (None, None) => "has not ended: it is still running, or was killed".into(),
        (None, Some(_)) if last.warnings.is_empty() => format!("succeeded, and freed {}", size(last.bytes_freed)),
        (None, Some(_)) => format!("ended with {}", counted(last.warnings.len() as u64, "warning")),
    };
    let summary = format!("The last tidy, at {}, {ending}.", time(Some(last.started_at)));
    [summary].into_iter().chain(last.warnings.iter().take(SHOWN).map(|warning| format!("  {warning}"))).collect()
}
