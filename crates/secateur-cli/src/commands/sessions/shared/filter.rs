//! The filter flags that select sessions, the same as in Hermes's bulk commands.

use anyhow::Result;
use secateur::catalog::Filter;

use crate::failure::misused;
use crate::ui::text;
use crate::when;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct FilterFlags {
    /// Last active longer ago than this: days, an age such as 36h or 2w, or a date such as 2026-07-05
    #[arg(long, value_name = "AGE", value_parser = when::parse)]
    older_than: Option<f64>,
    /// Last active within this age, or since this date
    #[arg(long, value_name = "AGE", value_parser = when::parse)]
    newer_than: Option<f64>,
    /// Started before this date, or longer ago than this age
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    before: Option<f64>,
    /// Started at or after this date, or within this age
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    after: Option<f64>,
    /// From this source, such as cli, cron or telegram
    #[arg(long, value_parser = word)]
    source: Option<String>,
    /// The title contains this
    #[arg(long, value_name = "TEXT", value_parser = word)]
    title: Option<String>,
    /// Ended for this reason
    #[arg(long, value_name = "REASON", value_parser = word)]
    end_reason: Option<String>,
    /// The working folder is this one or below it
    #[arg(long, value_name = "FOLDER", value_parser = word)]
    cwd: Option<String>,
    /// The model's name contains this
    #[arg(long, value_name = "TEXT", value_parser = word)]
    model: Option<String>,
    /// Billed through this provider
    #[arg(long, value_parser = word)]
    provider: Option<String>,
    /// From this user
    #[arg(long, value_name = "ID", value_parser = word)]
    user: Option<String>,
    /// From this chat or channel
    #[arg(long, value_name = "ID", value_parser = word, allow_negative_numbers = true)]
    chat_id: Option<String>,
    /// From this kind of chat, such as dm or group
    #[arg(long, value_name = "TYPE", value_parser = word)]
    chat_type: Option<String>,
    /// The Git branch contains this
    #[arg(long, value_name = "TEXT", value_parser = word)]
    branch: Option<String>,
    /// At least so many messages
    #[arg(long, value_name = "N")]
    min_messages: Option<u64>,
    /// At most so many messages
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// At least so many tokens, input and output together
    #[arg(long, value_name = "N")]
    min_tokens: Option<u64>,
    /// At most so many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Cost at least this, as billed or else as estimated
    #[arg(long, value_name = "USD", value_parser = dollars)]
    min_cost: Option<f64>,
    /// Cost at most this
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_cost: Option<f64>,
    /// At least so many tool calls
    #[arg(long, value_name = "N")]
    min_tool_calls: Option<u64>,
    /// At most so many tool calls
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
}

/// Rejects an empty value, so that an unset shell variable cannot become a filter that matches every session.
fn word(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("an empty filter would match every session") } else { Ok(text.to_owned()) }
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount.filter(|amount: &f64| amount.is_finite()).ok_or("give an amount such as 0.25")
}

impl FilterFlags {
    /// Whether no filter was given.
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Builds the filter. Unless the caller changes it, it matches only ended sessions that are neither archived nor
    /// pinned.
    pub(crate) fn to_filter(&self) -> Result<Filter> {
        require_window(("--newer-than", self.newer_than), ("--older-than", self.older_than))?;
        require_window(("--after", self.after), ("--before", self.before))?;
        let (flags, mut filter) = (self.clone(), Filter::default());
        (filter.active_before, filter.active_after) = (flags.older_than, flags.newer_than);
        (filter.started_before, filter.started_after) = (flags.before, flags.after);
        (filter.source, filter.title, filter.end_reason) = (flags.source, flags.title, flags.end_reason);
        (filter.cwd, filter.branch) = (flags.cwd, flags.branch);
        (filter.model, filter.provider) = (flags.model, flags.provider);
        (filter.user, filter.chat_id, filter.chat_type) = (flags.user, flags.chat_id, flags.chat_type);
        (filter.min_messages, filter.max_messages) = (flags.min_messages, flags.max_messages);
        (filter.min_tokens, filter.max_tokens) = (flags.min_tokens, flags.max_tokens);
        (filter.min_cost, filter.max_cost) = (flags.min_cost, flags.max_cost);
        (filter.min_tool_calls, filter.max_tool_calls) = (flags.min_tool_calls, flags.max_tool_calls);
        Ok(filter)
    }
}

fn require_window((from_flag, from): (&str, Option<f64>), (until_flag, until): (&str, Option<f64>)) -> Result<()> {
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        let (from, until) = (text::time(from), text::time(until));
        let message = format!("no time is both after {from} ({from_flag}) and before {until} ({until_flag})");
        return Err(misused(message, "swap the two values, or leave one out"));
    }
    Ok(())
}
