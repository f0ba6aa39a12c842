//! Adding up a Codex thread's own token usage.
//!
//! The running total in its events will not do: a fork starts from its source's total, and a revert lowers it.

use crate::hermes::cell::Cell;
use crate::hermes::record::Record;
use crate::transfer::import::LeftOut;
use crate::transfer::import::source::Object;

const KEYS: [&str; 4] = ["input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens"];

type Counts = [i64; KEYS.len()];

#[derive(Default)]
pub(super) struct Usage {
    own: Counts,
    last_total: Counts,
}

impl Usage {
    pub(super) fn add(&mut self, mut event: Object<'_>, is_inherited: bool, left_out: &mut LeftOut) {
        let mut info = event.take_object("info");
        let [total, last] = ["total_token_usage", "last_token_usage"].map(|key| {
            let mut counts = info.take_object(key);
            (!counts.0.is_empty()).then(|| KEYS.map(|key| counts.take_integer(key).unwrap_or(0)))
        });
        [event, info].iter().for_each(|rest| left_out.add_keys(rest, "token counts"));
        // An event with an unchanged total repeats the one before.
        let Some(total) = total.filter(|total| *total != self.last_total) else { return };
        let added = last.unwrap_or(std::array::from_fn(|at| total[at].saturating_sub(self.last_total[at])));
        self.last_total = total;
        if !is_inherited {
            self.own = std::array::from_fn(|at| self.own[at].saturating_add(added[at].max(0)));
        }
    }

    /// After a revert, a new request can bring the total to the same figure again.
    pub(super) fn forget_total(&mut self) {
        self.last_total = Counts::default();
    }

    /// Codex includes cached tokens in the input count, but Hermes counts them separately.
    pub(super) fn write_to(&self, session: &mut Record) {
        let [input, cached, output, reasoning] = self.own;
        let columns = [
            ("input_tokens", input - cached),
            ("cache_read_tokens", cached),
            ("output_tokens", output),
            ("reasoning_tokens", reasoning),
        ];
        columns.into_iter().for_each(|(column, count)| session.set(column, Cell::Integer(count)));
    }
}
