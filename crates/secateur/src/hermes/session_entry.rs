//! The summary of a session that lists and filters work with.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::hermes::cell::CellRef;
use crate::hermes::limits::TIMESTAMPS;
use crate::hermes::session::{BRANCH_KEY, DELEGATE_KEY, ENDED_IN_COMPACTION, RESET_KEY};
use crate::hermes::title::title_in;
use crate::json::RawObject;

/// One session. Times are Unix seconds, and `None` where the stored value is no plausible time.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SessionEntry {
    /// Its id.
    pub id: String,
    /// Where the conversation takes place.
    pub source: String,
    /// Its title.
    pub title: Option<String>,
    /// The start of the user's first message. It is filled in for lists, and for untitled sessions in a delete or
    /// freeze plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// The model's name.
    pub model: Option<String>,
    /// The session that it continues, branches from or is a subagent of.
    pub parent_id: Option<String>,
    /// The root of its Git repository, or else its working folder.
    pub workspace: Option<String>,
    /// Its owner: the id of the user, as in a gateway's chat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// The id of that chat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_id: Option<String>,
    /// When it began.
    pub started_at: Option<f64>,
    /// The time of its latest message or recorded activity, or else its start time.
    pub last_active: Option<f64>,
    /// Whether it has ended. This can be true even if `ended_at` is `None`.
    pub ended: bool,
    /// When it ended.
    pub ended_at: Option<f64>,
    /// Why it ended.
    pub end_reason: Option<String>,
    /// The number of live messages.
    pub message_count: u64,
    /// Hidden from lists.
    pub archived: bool,
    /// Marked as one to keep.
    pub pinned: bool,
    /// In the cold file rather than in the store.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    #[serde(skip)]
    pub(crate) details: Details,
}

/// The fields that are not part of the public API. Filters and the rules about related sessions read them.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Details {
    /// Whether the id is valid UTF-8 text. If not, the session can be exported but not looked up by id.
    pub(crate) nameable: bool,
    pub(crate) hidden: bool,
    pub(crate) tool_calls: u64,
    pub(crate) tokens: u64,
    pub(crate) cost: f64,
    pub(crate) cwd: Option<String>,
    pub(crate) branch: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) chat_type: Option<String>,
    pub(crate) session_key: Option<String>,
    /// Whether it shows any sign of use: a message row, a counter above zero or a time of last activity.
    pub(crate) used: bool,
    /// Whether it started between 1970 and the first plausible time, as on a machine whose clock was not set.
    pub(crate) started_too_early: bool,
    pub(crate) branched_from: Option<String>,
    pub(crate) delegate_from: Option<String>,
    pub(crate) reset_from: Option<String>,
    /// For a frozen session, the id that it had in the store.
    pub(crate) frozen_as: Option<String>,
    /// For a frozen session, a tag shared by all sessions that Hermes's ledger listed in the same conversation.
    pub(crate) frozen_conversation: Option<String>,
    /// For a frozen session, whether a killed freeze or thaw has left some of its rows in the store.
    pub(crate) is_partly_stored: bool,
    /// For a session in the store that also has a frozen version, the id by which that version is listed. It equals
    /// this session's id if the frozen version is redundant.
    pub(crate) frozen_version: Option<String>,
}

impl SessionEntry {
    pub(crate) const COLUMNS: [&str; 28] = [
        "id",
        "source",
        "title",
        "model",
        "parent_session_id",
        "started_at",
        "ended_at",
        "end_reason",
        "last_activity_at",
        "message_count",
        "tool_call_count",
        "api_call_count",
        "input_tokens",
        "output_tokens",
        "actual_cost_usd",
        "estimated_cost_usd",
        "archived",
        "pinned",
        "hidden",
        "cwd",
        "git_repo_root",
        "git_branch",
        "billing_provider",
        "user_id",
        "chat_id",
        "chat_type",
        "session_key",
        "model_config",
    ];

    /// Whether this is a bot's own chat, which Hermes keeps hidden and looks up by its title.
    pub(crate) fn is_bot_chat(&self) -> bool {
        self.details.hidden && self.title.as_deref() == Some("Bot Chat")
    }

    pub(crate) fn ended_in_compaction(&self) -> bool {
        self.end_reason.as_deref() == Some(ENDED_IN_COMPACTION)
    }

    /// Whether the trigram index of the current layout covers this session.
    pub(crate) fn has_trigrams(&self) -> bool {
        !matches!(self.source.as_str(), "cron" | "subagent") && self.details.delegate_from.is_none()
    }

    /// Whether this session is the next segment of its parent's chain.
    ///
    /// A branch, subagent or reset key in `model_config` rules that out only if it names this parent, because such keys
    /// can be inherited.
    pub(crate) fn continues(&self, parent: &Self) -> bool {
        let Details { branched_from, delegate_from, reset_from, .. } = &self.details;
        let forked = [branched_from, delegate_from, reset_from].iter().any(|from| from.as_ref() == Some(&parent.id));
        parent.ended_in_compaction() && !forked && self.source != "tool"
    }

    /// The ids of the sessions that this one refers to: its parent, and those in its branch, subagent and reset keys.
    pub(crate) fn linked_ids(&self) -> BTreeSet<String> {
        let Details { branched_from, delegate_from, reset_from, .. } = &self.details;
        [&self.parent_id, branched_from, delegate_from, reset_from].into_iter().flatten().cloned().collect()
    }

    /// Replaces this session's references to `stored_id` with `name`, or clears them if `name` is `None`.
    pub(crate) fn relink(&mut self, stored_id: &str, name: Option<String>) {
        if self.parent_id.as_deref() == Some(stored_id) {
            self.parent_id.clone_from(&name);
        }
        let Details { branched_from, delegate_from, reset_from, .. } = &mut self.details;
        for mark in [branched_from, delegate_from, reset_from].into_iter().flatten().filter(|mark| *mark == stored_id) {
            // A cleared key becomes an empty string, because its presence tells what kind of session this is.
            *mark = name.clone().unwrap_or_default();
        }
    }

    /// Whether this is a gateway session that was opened but never used.
    pub(crate) fn was_never_active(&self) -> bool {
        self.details.session_key.is_some() && !self.ended && self.title.is_none() && !self.details.used
    }

    /// The id under which its rows are stored. It differs for a frozen session whose id has been used again.
    pub(crate) fn stored_id(&self) -> &str {
        self.details.frozen_as.as_deref().unwrap_or(&self.id)
    }

    /// `cell` gives the [`SessionEntry::COLUMNS`] of the session's row.
    pub(crate) fn read<'a>(
        cell: impl Fn(&'static str) -> CellRef<'a>,
        newest_message: Option<f64>,
        has_rows: bool,
    ) -> Self {
        let text = |name| cell(name).text().map(String::from);
        let count = |name| cell(name).number().unwrap_or_default() as u64;
        let time = |name| cell(name).number().filter(|time| TIMESTAMPS.contains(time));
        let place = |name| text(name).map(|path| path.trim().to_owned()).filter(|path| !path.is_empty());
        let config = text("model_config").and_then(|config| RawObject::parse(&config)).unwrap_or_default();
        let mark = |key| {
            let json = config.get(key).filter(|json| *json != "null")?;
            Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
        };
        let activity = time("last_activity_at").into_iter().chain(newest_message).reduce(f64::max);
        let counters = ["message_count", "tool_call_count", "api_call_count", "input_tokens", "output_tokens"];
        Self {
            id: text("id").unwrap_or_default(),
            source: text("source").unwrap_or_default(),
            title: title_in(cell("title"), cell("model_config")),
            preview: None,
            model: text("model"),
            parent_id: text("parent_session_id"),
            workspace: place("git_repo_root").or_else(|| place("cwd")),
            user_id: text("user_id"),
            chat_id: text("chat_id"),
            started_at: time("started_at"),
            last_active: activity.or_else(|| time("started_at")),
            ended: !cell("ended_at").is_null(),
            ended_at: time("ended_at"),
            end_reason: text("end_reason"),
            message_count: count("message_count"),
            archived: count("archived") != 0,
            pinned: count("pinned") != 0,
            frozen: false,
            details: Details {
                nameable: cell("id").valid_text().is_some(),
                hidden: count("hidden") != 0,
                tool_calls: count("tool_call_count"),
                tokens: count("input_tokens").saturating_add(count("output_tokens")),
                cost: cell("actual_cost_usd").number().or(cell("estimated_cost_usd").number()).unwrap_or_default(),
                cwd: text("cwd"),
                branch: text("git_branch"),
                provider: text("billing_provider"),
                chat_type: text("chat_type"),
                session_key: text("session_key"),
                used: has_rows || !cell("last_activity_at").is_null() || counters.iter().any(|name| count(name) > 0),
                started_too_early: cell("started_at")
                    .number()
                    .is_some_and(|at| (0.0..*TIMESTAMPS.start()).contains(&at)),
                branched_from: mark(BRANCH_KEY),
                delegate_from: mark(DELEGATE_KEY),
                reset_from: mark(RESET_KEY),
                ..Details::default()
            },
        }
    }
}
