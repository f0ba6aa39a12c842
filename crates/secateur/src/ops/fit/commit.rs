//! Writing a fit: twins for the edits, a flag on each folded row, and the summary.

use super::FitReport;
use super::placing::place_summary;
use crate::engine::edits::Edits;
use crate::engine::lookups::Lookups;
use crate::error::{Error, Refusal, Result};
use crate::fit::{Fit, FitPlan, Fold};
use crate::hermes::cell::Cell;
use crate::hermes::row::{Row, RowState, StoredRow};
use crate::hermes::session::{ConfigPatch, rearm_patch};
use crate::message::MessageId;
use crate::ops::client::LockedSession;
use crate::ops::edit::rewrite;
use crate::ops::system_prompt;
use crate::prune::Transcript;

/// Returns the report, and the transcript as it is now.
pub(crate) fn commit_fit(
    session: &LockedSession<'_>,
    transcript: &Transcript,
    plan: &FitPlan,
    fit: &Fit,
) -> Result<(FitReport, Transcript)> {
    let mut report = FitReport::of(plan, transcript);
    let pairs = Vec::from_iter(plan.edits.iter().map(|edit| (&transcript.rows()[edit.index], &edit.replacement)));
    rewrite(session, &pairs, &ConfigPatch::new())?;
    if let Some(fold) = &plan.fold {
        fit.system_prompt.iter().try_for_each(|prompt| system_prompt::replace(session, prompt))?;
        report.moved = commit_fold(session, transcript, fold)?;
    }
    let mut after = Transcript::of_rows(session.writer.messages(&session.rows().live())?);
    after.set_rearm_tokens(if report.compacted { 0 } else { transcript.rearm_tokens() });
    if after.tokens() > fit.budget {
        return Err(Error::refused(Refusal::Changed, "a message"));
    }
    if after.rows().first().map(|first| first.content()) != transcript.rows().first().map(|first| first.content()) {
        report.cache_breakpoint = None;
    }
    Ok((report, after))
}

fn commit_fold(
    session: &LockedSession<'_>,
    transcript: &Transcript,
    fold: &Fold,
) -> Result<Vec<(MessageId, MessageId)>> {
    let LockedSession { writer, id, .. } = *session;
    let columns = writer.columns()?;
    columns.require_no_message_referrers()?;
    let live = writer.stored_rows(&session.rows().live())?;
    if !live.iter().map(|stored| Some(stored.id)).eq(transcript.rows().iter().map(|row| row.id())) {
        return Err(Error::refused(Refusal::NotLive, "a message"));
    }
    let archived = RowState::Archived.flags();
    writer.update_rows(id, &Vec::from_iter(fold.rows.iter().map(|&at| (live[at].id, &archived))))?;

    let mut summary = Row::encode(&fold.summary, &columns);
    summary.set("display_metadata", fold.record.to_metadata().into());
    if columns.has_message_column("_compressed_summary") {
        summary.set("_compressed_summary", Cell::Integer(1));
    }
    let kept = |range: std::ops::Range<usize>| -> Vec<&StoredRow> {
        let is_kept = |at: &usize| fold.rows.binary_search(at).is_err() && Some(*at) != fold.earlier_summary;
        range.filter(is_kept).map(|at| &live[at]).collect()
    };
    let before = kept(0..fold.place).last().map(|stored| stored.id);
    let earlier_summary = fold.earlier_summary.map(|at| &live[at]);
    let moved = place_summary(session, summary, earlier_summary, before, &kept(fold.place..live.len()))?;

    writer.patch_model_config(id, &rearm_patch(None))?;
    writer.make_hermes_reload(id)?;
    writer.recount(id)?;
    Ok(moved)
}
