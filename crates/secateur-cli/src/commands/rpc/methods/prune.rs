//! Methods that shorten tool results and get them back.

use secateur::{ConfigPatch, Policy, Transcript};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Connection, Fault, Method, Outcome, parse_message, parse_messages};
use crate::commands::serving::page::Page;

pub(super) fn check_prices(policy: &Policy) -> Outcome<()> {
    match policy.prices.read >= 0.0 && policy.prices.write >= 0.0 {
        true => Ok(()),
        false => Err(Fault::invalid_params("a cache price cannot be negative")),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    #[serde(default)]
    policy: Policy,
    current_tokens: Option<u64>,
    #[serde(default)]
    rearm_tokens: u64,
}

impl Method for Plan<'_> {
    fn run(self, _: &mut Connection) -> Outcome<impl Serialize> {
        check_prices(&self.policy)?;
        let mut transcript: Transcript = parse_messages("messages", &self.messages)?.into_iter().collect();
        transcript.set_rearm_tokens(self.rearm_tokens);
        let plan = secateur::plan(&transcript, &self.policy, self.current_tokens.or(Some(transcript.tokens())));
        let edits = plan.edits.iter().map(|edit| {
            let message = &edit.replacement;
            json!({"index": edit.index, "content": message.content(), "handle": message.handle(), "message": message})
        });
        Ok(json!({
            "edits": edits.collect::<Vec<_>>(),
            "reason": plan.skipped,
            "tokens_before": plan.tokens_before,
            "tokens_after": plan.tokens_after,
            "rearm_tokens": plan.rearm_tokens,
            "over_window": plan.over_window,
        }))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Prune {
    session_id: String,
    #[serde(default)]
    policy: Policy,
    current_tokens: Option<u64>,
    lease_holder: Option<String>,
}

impl Method for Prune {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        check_prices(&self.policy)?;
        Ok(connection.with_session(&self.session_id, self.lease_holder.as_deref(), |session, store| {
            session.prune(store, &self.policy, self.current_tokens)
        })?)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RewritePrunedRows<'a> {
    session_id: String,
    #[serde(borrow)]
    changes: Vec<(&'a RawValue, &'a RawValue)>,
    #[serde(default)]
    model_config_patch: ConfigPatch,
    lease_holder: Option<String>,
}

impl Method for RewritePrunedRows<'_> {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let changes = self.changes.iter().enumerate().map(|(at, (original, replacement))| {
            let original = parse_message(format_args!("changes[{at}][0]"), original)?;
            Ok((original, parse_message(format_args!("changes[{at}][1]"), replacement)?))
        });
        let changes = changes.collect::<Outcome<Vec<_>>>()?;
        let store = connection.writer(self.lease_holder.as_deref())?;
        Ok(json!({"rewritten": store.rewrite_pruned_rows(&self.session_id, &changes, &self.model_config_patch)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HandleOf<'a> {
    #[serde(borrow)]
    message: &'a RawValue,
}

impl Method for HandleOf<'_> {
    fn run(self, _: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"handle": parse_message("message", self.message)?.body_handle()}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Recall {
    session_id: String,
    handle: String,
    #[serde(default)]
    offset: usize,
    max_chars: Option<usize>,
    #[serde(default)]
    images: bool,
}

#[derive(Serialize)]
struct Recalled {
    #[serde(flatten)]
    page: Page,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<Vec<String>>,
}

impl Method for Recall {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let (store, handle) = (connection.reader()?, self.handle.parse()?);
        let page_of = |text: &str| Page::of(text, self.offset, self.max_chars.unwrap_or(usize::MAX));
        if !self.images {
            let body = store.recall(&self.session_id, handle)?;
            return Ok(Recalled { page: page_of(&String::from_utf8_lossy(&body)), images: None });
        }
        let message = store.recall_message(&self.session_id, handle)?;
        let images = message.images().into_iter().filter(|url| !url.is_empty()).collect();
        Ok(Recalled { page: page_of(&message.text()), images: Some(images) })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    session_id: String,
    handle: Option<String>,
    #[serde(default)]
    compaction: bool,
    lease_holder: Option<String>,
}

impl Method for Restore {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let only = self.handle.map(|handle| handle.parse()).transpose()?;
        let store = connection.writer(self.lease_holder.as_deref())?;
        match (self.compaction, only) {
            (true, Some(_)) => Err(Fault::invalid_params("give `handle` or `compaction`, not both")),
            (true, None) => Ok(store.restore_compaction(&self.session_id)?),
            (false, only) => Ok(store.restore(&self.session_id, only)?),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdoptOriginals {
    session_id: String,
}

impl Method for AdoptOriginals {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"adopted": connection.writer(None)?.adopt_originals(&self.session_id)?}))
    }
}
