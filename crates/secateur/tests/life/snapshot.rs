//! All that can be got out of a store at one moment, as its export has it.

use std::collections::BTreeSet;
use std::path::Path;

use secateur::transfer::{ExportOptions, Selection};
use secateur::{Handle, Message, ReadOnlyStore};
use serde_json::Value;

use crate::life::Checked;

/// Every value that the test writes holds a word of its own: `word`, the message's number and a letter.
pub(crate) type Words = BTreeSet<String>;

pub(crate) fn words_in(text: &str) -> Words {
    let word_at = |(start, _)| {
        let rest: &str = &text[start..];
        let digits = rest[4..].bytes().take_while(u8::is_ascii_digit).count();
        (digits > 0).then(|| rest[..4 + digits + 1].to_owned())
    };
    text.match_indices("word").filter_map(word_at).collect()
}

/// A word without its letter, which the words of one message share.
pub(crate) fn message_of(word: &str) -> &str {
    &word[..word.len() - 1]
}

/// One line of an export.
#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) id: String,
    /// Tells a session from its namesakes, and survives a new id. It is kept as the session's model.
    pub(crate) identity: String,
    pub(crate) frozen: bool,
    /// In rows of any state.
    pub(crate) words: Words,
    /// The handles in rows of any state.
    pub(crate) handles: BTreeSet<Handle>,
    /// The summaries in rows of any state.
    pub(crate) summaries: BTreeSet<String>,
    /// The bodies of the live rows.
    pub(crate) live: Vec<Value>,
}

impl Version {
    pub(crate) fn stubs(&self) -> impl Iterator<Item = Handle> {
        self.live.iter().filter_map(handle_in)
    }

    /// The handles of the messages that the live summary quotes or outlines.
    pub(crate) fn summarized(&self) -> impl Iterator<Item = Handle> {
        let sections = self.live.iter().filter_map(|body| Some(summary_in(body)?.split_once("</folded>")?.1));
        sections
            .flat_map(|text| text.match_indices("recall:").filter_map(|(at, _)| text.get(at..at + 23)?.parse().ok()))
    }
}

/// Without what another writer may have added to it.
pub(crate) fn summary_in(body: &Value) -> Option<&str> {
    body.as_str().filter(|text| text.starts_with("[CONTEXT SUMMARY"))?.split("--- END OF").next()
}

fn handle_in(body: &Value) -> Option<Handle> {
    Message::new("tool", body.clone()).handle()
}

pub(crate) fn export(store: &ReadOnlyStore, selection: &Selection) -> Checked<Vec<u8>> {
    let options = ExportOptions::default();
    let mut text = Vec::new();
    store.export_to(&store.plan_export(selection, &options)?, &options, &mut text, &())?;
    Ok(text)
}

pub(crate) fn bodies(store: &ReadOnlyStore, id: &str) -> secateur::Result<Vec<Value>> {
    Ok(store.messages(id)?.iter().map(|message| message.content().clone()).collect())
}

pub(crate) fn take(path: &Path) -> Checked<Vec<Version>> {
    let store = crate::place::open_to_read(path)?;
    let mut versions: Vec<Version> = Vec::new();
    for line in String::from_utf8(export(&store, &Selection::All)?)?.lines() {
        let session: Value = serde_json::from_str(line)?;
        let [id, identity] = ["id", "model"].map(|key| session[key].as_str().unwrap().to_owned());
        let rows = session["messages"].as_array().unwrap().iter();
        let handles = rows.clone().filter_map(|row| handle_in(&row["content"])).collect();
        let summaries = rows.clone().filter_map(|row| summary_in(&row["content"])).map(String::from).collect();
        let live = Vec::from_iter(rows.filter(|row| row["active"] == 1).map(|row| row["content"].clone()));
        let in_store = store.session_info(&id).is_ok_and(|info| info.model.as_ref() == Some(&identity))
            && bodies(&store, &id)? == live
            && versions.iter().all(|earlier| earlier.id != id || earlier.frozen);
        versions.push(Version { id, identity, frozen: !in_store, words: words_in(line), handles, summaries, live });
    }
    Ok(versions)
}
