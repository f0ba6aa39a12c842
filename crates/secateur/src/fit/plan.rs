//! Choosing between a prune, cuts and a compaction, and where the compaction's tail starts.

use super::Fit;
use super::cuts::Cutter;
use super::layout::Layout;
use super::record::FoldRecord;
use super::summary::{self, SMALLEST_SUMMARY};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, tokens};
use crate::prune::{self, Edit, SMALLEST_CUT, Transcript};

/// The bounds of the tail in tokens of text, where the budget allows. The upper one is that of Hermes's lean tail.
const TAIL_TOKENS: (u64, u64) = (8_000, 25_000);
const MAX_SUMMARY_TOKENS: u64 = 16_000;

#[derive(Debug)]
pub(crate) struct FitPlan {
    /// Results that become stubs or are cut.
    pub(crate) edits: Vec<Edit>,
    pub(crate) fold: Option<Fold>,
    pub(crate) tokens_after: u64,
}

#[derive(Debug)]
pub(crate) struct Fold {
    /// The rows that leave the live transcript, in order, apart from our earlier summary.
    pub(crate) rows: Vec<usize>,
    pub(crate) earlier_summary: Option<usize>,
    /// The new summary goes before the kept rows from this position on.
    pub(crate) place: usize,
    pub(crate) summary: Message,
    pub(crate) record: FoldRecord,
    /// The most tokens that the summary could have had.
    pub(super) allowance: u64,
    pub(crate) has_new_prose: bool,
}

impl FitPlan {
    pub(crate) fn changes_nothing(&self) -> bool {
        self.edits.is_empty() && self.fold.is_none()
    }

    fn of_edits(transcript: &Transcript, edits: Vec<Edit>) -> Self {
        Self { tokens_after: prune::tokens_after(transcript, &edits), edits, fold: None }
    }
}

/// Equal inputs give equal plans.
pub(crate) fn plan(transcript: &Transcript, fit: &Fit) -> Result<FitPlan> {
    if transcript.tokens() <= fit.budget {
        return Ok(FitPlan::of_edits(transcript, Vec::new()));
    }
    let planner = Planner::new(transcript, fit);
    let pruned = FitPlan::of_edits(transcript, prune::edits_now(transcript, &fit.policy));
    if pruned.tokens_after <= planner.budget_less(3) {
        return Ok(pruned);
    }
    let fits = |plan: &FitPlan| plan.tokens_after <= fit.budget;
    let compaction = planner.compaction().filter(fits);
    let cuts_unseen = |plan: &FitPlan| plan.edits.iter().any(|edit| edit.index >= transcript.unseen_start());
    // If a compaction would have to cut a new result anyway, prefer cuts alone, as long as each keeps `tail_tokens`.
    let is_generous = |plan: &FitPlan| plan.edits.iter().all(|edit| edit.replacement.tokens() >= planner.tail_tokens());
    let chosen = match compaction {
        Some(compaction) if !cuts_unseen(&compaction) => Some(compaction),
        _ if fits(&pruned) && !cuts_unseen(&pruned) => Some(pruned),
        Some(compaction) => {
            Some(planner.cuts_alone()).filter(|cuts| fits(cuts) && is_generous(cuts)).or(Some(compaction))
        }
        None => Some(planner.cuts_alone()).filter(fits),
    };
    chosen.ok_or_else(|| planner.over_budget())
}

struct Planner<'a> {
    transcript: &'a Transcript,
    fit: &'a Fit,
    layout: Layout,
    cutter: Cutter<'a>,
    /// The size of the head after a compaction, which may replace the system prompt.
    head_tokens: u64,
    /// The part of the budget that the head and the latest request leave.
    free: u64,
}

impl<'a> Planner<'a> {
    fn new(transcript: &'a Transcript, fit: &'a Fit) -> Self {
        let layout = Layout::of(transcript);
        let cutter = Cutter { transcript, spared: layout.todo };
        let mut head_tokens = transcript.tokens_before(layout.head_len);
        if let Some(prompt) = fit.system_prompt.as_deref().filter(|_| layout.head_len > 0) {
            head_tokens = head_tokens - cutter.size(0) + transcript.rows()[0].with_body(prompt.into()).tokens();
        }
        let free = fit.budget.saturating_sub(head_tokens + layout.request.map_or(0, |at| cutter.size(at)));
        Self { transcript, fit, layout, cutter, head_tokens, free }
    }

    /// The budget less one in `parts` of what is free. Each change costs the prompt cache, so it should leave room.
    fn budget_less(&self, parts: u64) -> u64 {
        self.fit.budget - self.free / parts
    }

    /// `None` if the budget does not allow one. With a larger share, the next compaction would follow at once.
    fn full_tail(&self) -> Option<u64> {
        Some((self.free / 6).clamp(TAIL_TOKENS.0, TAIL_TOKENS.1)).filter(|&tokens| tokens <= self.free / 5 * 3)
    }

    fn tail_tokens(&self) -> u64 {
        self.full_tail().unwrap_or(self.free / 3)
    }

    fn summary_tokens(&self) -> u64 {
        (self.free / 6).clamp(SMALLEST_SUMMARY, MAX_SUMMARY_TOKENS)
    }

    /// The starts of the tail to try, from that of a full tail to that of the shortest.
    fn tail_starts(&self) -> &[usize] {
        let starts = &self.layout.starts;
        let starts = &starts[starts.partition_point(|&start| Some(start) <= self.layout.summary)..];
        let rows = self.transcript.rows();
        let mut words = 0;
        let is_enough = |row: &Message| {
            words += tokens::of_words(row);
            words >= self.tail_tokens()
        };
        let latest = rows.iter().rposition(is_enough).unwrap_or(0);
        &starts[starts.partition_point(|&start| start <= latest).saturating_sub(1)..]
    }

    fn kept(&self, tail_start: usize) -> impl Iterator<Item = usize> {
        self.layout.pinned(tail_start).into_iter().chain(tail_start..self.transcript.rows().len())
    }

    /// The least size that a compaction can reach with this tail, apart from its summary.
    fn least(&self, tail_start: usize) -> u64 {
        self.head_tokens + self.kept(tail_start).map(|at| self.cutter.least(at)).sum::<u64>()
    }

    /// The tail's start and the summary's allowance. The newest rows matter more than a full summary.
    fn division(&self) -> Option<(usize, u64)> {
        let starts = self.tail_starts();
        let (with_rows, without) =
            starts.split_at(starts.partition_point(|&start| start < self.transcript.rows().len()));
        // Leave a third of the budget free to grow into, or only an eighth if that lets the whole tail stay.
        let limit = self.budget_less(if self.full_tail().is_some() { 8 } else { 3 });
        let is_too_large = |start: &usize| self.least(*start) + self.summary_tokens() > limit;
        let roomy = with_rows.get(with_rows.partition_point(is_too_large));
        roomy.into_iter().chain(with_rows.last()).chain(without).find_map(|&start| {
            let room = self.fit.budget.checked_sub(self.least(start)).filter(|&room| room >= SMALLEST_SUMMARY)?;
            let share_of_tail = if without.contains(&start) { self.tail_tokens() } else { 0 };
            Some((start, room.min(self.summary_tokens() + share_of_tail)))
        })
    }

    /// `None` if no summary fits, or if it would be no smaller than what it replaces.
    fn compaction(&self) -> Option<FitPlan> {
        let (tail_start, allowance) = self.division()?;
        let kept = Vec::from_iter(self.kept(tail_start));
        let earlier_summary = self.layout.summary;
        let is_folded = |at: &usize| kept.binary_search(at).is_err() && Some(*at) != earlier_summary;
        let rows = Vec::from_iter((self.layout.head_len..tail_start).filter(is_folded));
        let folded_tokens: u64 = rows.iter().map(|&at| self.cutter.size(at)).sum();
        let earlier_tokens = earlier_summary.map_or(0, |at| self.cutter.size(at));
        let allowance = allowance.min(earlier_tokens + folded_tokens / 2).max(SMALLEST_SUMMARY);

        let all = self.transcript.rows();
        let record = FoldRecord::new(all, &rows, earlier_summary);
        let prose = self.fit.prose.as_ref().filter(|prose| all.iter().any(|row| row.id() == Some(prose.through)));
        let prose = prose.map(|prose| prose.text.trim()).filter(|text| !text.is_empty());
        let sources = summary::Sources { transcript: self.transcript, folded: &rows, kept: &kept, earlier_summary };
        let summary = summary::write(&sources, record.handle(), prose, allowance);
        if summary.tokens() >= folded_tokens + earlier_tokens {
            return None;
        }
        let (edits, tokens_after) = self.with_cuts(&kept, self.head_tokens + summary.tokens());
        // Taking the earlier summary's place changes no other row. But providers want a user's message first.
        let place = earlier_summary.unwrap_or(tail_start);
        let place =
            kept.first().copied().filter(|&first| first < place && all[first].role() != "user").unwrap_or(place);
        let fold = Fold { rows, earlier_summary, place, summary, record, allowance, has_new_prose: prose.is_some() };
        Some(FitPlan { edits, fold: Some(fold), tokens_after })
    }

    fn cuts_alone(&self) -> FitPlan {
        let (edits, tokens_after) = self.with_cuts(&Vec::from_iter(0..self.transcript.rows().len()), 0);
        FitPlan { edits, fold: None, tokens_after }
    }

    /// The cuts to make in these rows beside `other_tokens`, and the size that results. Results that the model has not
    /// seen yet are cut only if the budget requires it.
    fn with_cuts(&self, kept: &[usize], other_tokens: u64) -> (Vec<Edit>, u64) {
        let cutter = &self.cutter;
        let whole = other_tokens + kept.iter().map(|&at| cutter.size(at)).sum::<u64>();
        let mut results = Vec::from_iter(kept.iter().copied().filter(|&at| cutter.can_cut(at)));
        let savable = |results: &[usize]| results.iter().map(|&at| cutter.size(at) - cutter.least(at)).sum::<u64>();
        let seen_count = results.partition_point(|&at| at < self.transcript.unseen_start());
        if whole - savable(&results[..seen_count]) <= self.fit.budget {
            results.truncate(seen_count);
        }
        // Cut more than the budget needs, to leave room to grow, but only while `tail_tokens` of text remain.
        let words: u64 = kept
            .iter()
            .filter(|&&at| Some(at) != self.layout.request && at >= self.layout.head_len)
            .map(|&at| tokens::of_words(&self.transcript.rows()[at]))
            .sum();
        let spare = words.saturating_sub(self.tail_tokens() + SMALLEST_CUT * results.len() as u64);
        let for_room = whole.saturating_sub(self.budget_less(4)).min(spare);
        let edits = cutter.cuts(&results, for_room.max(whole.saturating_sub(self.fit.budget)));
        let after = edits.iter().fold(whole, |total, edit| total + edit.replacement.tokens() - cutter.size(edit.index));
        (edits, after)
    }

    fn over_budget(&self) -> Error {
        let Layout { request, todo, starts, .. } = &self.layout;
        let row_count = self.transcript.rows().len();
        let least = |rows: std::ops::Range<usize>| rows.map(|at| self.cutter.least(at)).sum::<u64>();
        let tail_start = starts.last().copied().unwrap_or(self.layout.head_len);
        let pinned = |at: &Option<usize>| at.map_or(0, |at| least(self.layout.group_of(at)));
        let is_pinned_last = [request, todo].iter().any(|at| at.is_some_and(|at| at >= tail_start));
        let mut parts = [
            ("the system prompt", self.head_tokens.max(self.transcript.tokens_before(self.layout.head_len))),
            ("the user's latest request", pinned(request)),
            ("the todo list", pinned(todo)),
            ("the assistant's unfinished turn", if is_pinned_last { 0 } else { least(tail_start..row_count) }),
            (
                "the shortest summary",
                if self.least(tail_start) < self.transcript.tokens() { SMALLEST_SUMMARY } else { 0 },
            ),
        ];
        parts.sort_by_key(|&(_, tokens)| std::cmp::Reverse(tokens));
        let named = Vec::from_iter(
            parts.iter().filter(|part| part.1 > 0).map(|(name, tokens)| format!("{name} ({tokens} tokens)")),
        );
        let message = format!(
            "the transcript does not fit in {} tokens, as this cannot shrink: {}; nothing was written",
            self.fit.budget,
            named.join(", ")
        );
        Error::new(ErrorKind::OverBudget, message)
            .with_hint("raise the budget, or withdraw the message that is too large")
    }
}
