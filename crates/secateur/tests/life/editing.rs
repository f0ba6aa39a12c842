//! The actions that write to one session's transcript.

use rusqlite::Connection;
use secateur::{Compaction, ConfigPatch, ErrorKind, Fit, Fork, Message, NewSession, Policy, Store};
use serde_json::json;

use crate::life::{Checked, Life, Outcome, require};
use crate::snapshot::{Version, bodies, summary_in, words_in};

impl Life {
    /// A question, a call and its result, which has a key of its own.
    fn round(&mut self) -> Vec<Message> {
        let [question, call, result] = [(); 3].map(|()| self.next_number());
        let call_id = format!("call{}", self.random.u8(..3));
        let body = format!("{}word{result}a\n{}", "output\n".repeat(40), "output\n".repeat(40));
        let result = Message::tool_result(&call_id, body.as_str()).with("artifact", format!("word{result}b"));
        self.originals.insert(result.body_handle(), body);
        vec![
            Message::new("user", format!("word{question}a")),
            Message::tool_call(&call_id, "terminal", "{}").with("content", format!("word{call}a")),
            result,
        ]
    }

    /// Records that a session in the store now has these messages too, and its present transcript.
    fn wrote(&mut self, store: &Store, id: &str, messages: &[Message]) -> Outcome {
        let version = self.versions.iter_mut().find(|version| version.id == id && !version.frozen).unwrap();
        version.live = bodies(store, id)?;
        let words = words_in(&json!([messages, version.live]).to_string());
        version.words.extend(words.clone());
        version.handles.extend(Vec::from_iter(version.stubs()));
        self.written.entry(version.identity.clone()).or_default().extend(words);
        self.transcripts.entry(version.identity.clone()).or_default().push(version.live.clone());
        Ok(true)
    }

    /// A summary recalls a folded message as it stands now, so it may lead to the new words too.
    fn edited(&mut self, message: &Message, new_text: &str) {
        if summary_in(message.content()).is_none() {
            let before = words_in(&message.text());
            let leading_here = self.summarized.values_mut().filter(|words| words.is_superset(&before));
            leading_here.for_each(|words| words.extend(words_in(new_text)));
        }
    }

    fn pick_in_store(&mut self) -> Checked<Option<(Store, String, Vec<Message>)>> {
        let Some(Version { id, .. }) = self.pick(|version| !version.frozen) else { return Ok(None) };
        let store = self.store()?;
        let live = store.messages(&id)?;
        Ok(Some((store, id, live)))
    }

    fn expect_session(&mut self, id: &str) -> String {
        let identity = format!("identity{}", self.next_number());
        self.details.push(format!("as {id} ({identity})"));
        let version = Version {
            summaries: Default::default(),
            id: id.into(),
            identity: identity.clone(),
            frozen: false,
            words: [].into(),
            handles: [].into(),
            live: vec![],
        };
        self.versions.push(version);
        self.ids.insert(id.into());
        identity
    }

    fn start(&mut self, parent: Option<String>, mut messages: Vec<Message>) -> Outcome {
        let id = format!("s{:03}", self.next_number());
        let mut session = NewSession::default();
        session.id = Some(id.clone());
        let identity = self.expect_session(&id);
        self.inherited.extend(messages.iter().filter_map(Message::handle).map(|handle| (identity.clone(), handle)));
        session.model = Some(identity);
        session.model_config.extend(parent.iter().map(|parent| ("_branched_from".into(), json!(parent))));
        session.parent_id = parent;
        let mut store = self.store()?;
        store.create_session(&session)?;
        messages.extend(self.round());
        store.append_batch(&id, &messages)?;
        self.wrote(&store, &id, &messages)
    }

    pub(crate) fn create(&mut self) -> Outcome {
        let first = self.round();
        self.start(None, first)
    }

    /// As in Hermes, a branch starts with copies of the live rows, and without their twins.
    pub(crate) fn branch(&mut self) -> Outcome {
        let Some((_, parent, live)) = self.pick_in_store()? else { return Ok(false) };
        self.start(Some(parent), live)
    }

    pub(crate) fn fork(&mut self) -> Outcome {
        let Some((mut store, source, live)) = self.pick_in_store()? else { return Ok(false) };
        let mut fork = Fork::default().with_id(format!("s{:03}", self.next_number()));
        fork.at = self.random.choice(&live).and_then(Message::id).filter(|_| self.flip("at a message"));
        let id = store.fork(&source, &fork)?;
        let identity = self.expect_session(&id);
        store.set_model(&id, &identity)?;
        let copied = store.messages(&id)?;
        self.inherited.extend(copied.iter().filter_map(Message::handle).map(|handle| (identity.clone(), handle)));
        require(fork.at.is_some() || copied == live, || "a fork has another transcript".into())?;
        self.wrote(&store, &id, &copied)
    }

    /// Another writer knows nothing of the cold file, nor of what was deleted.
    pub(crate) fn reuse_id(&mut self) -> Outcome {
        let in_store = |id: &String| self.versions.iter().any(|version| version.id == *id && !version.frozen);
        let free = Vec::from_iter(self.ids.iter().filter(|id| !in_store(id)).cloned());
        let Some(id) = self.random.choice(free) else { return Ok(false) };
        let identity = self.expect_session(&id);
        let insert = "INSERT INTO sessions (id, source, model, started_at) VALUES (?1, 'cli', ?2, unixepoch('subsec'))";
        match crate::place::server() {
            Some(_) => drop(self.store()?.create_session(&NewSession::default().with_id(&id).with_model(&identity))?),
            None => drop(Connection::open(&self.path)?.execute(insert, [&id, &identity])?),
        }
        let messages = self.round();
        let mut store = self.store()?;
        store.append_batch(&id, &messages)?;
        self.wrote(&store, &id, &messages)
    }

    pub(crate) fn append(&mut self) -> Outcome {
        let Some((mut store, id, _)) = self.pick_in_store()? else { return Ok(false) };
        let messages = self.round();
        store.append_batch(&id, &messages)?;
        self.wrote(&store, &id, &messages)
    }

    pub(crate) fn prune(&mut self) -> Outcome {
        let Some((mut store, id, _)) = self.pick_in_store()? else { return Ok(false) };
        let mut policy = Policy::default();
        policy.prune_tokens = 1;
        policy.min_reclaim_tokens = 0;
        policy.min_result_chars = 200;
        policy.protect_first_n = 0;
        policy.protect_last_n = 1;
        let report = store.session(&id)?.prune(&mut store, &policy, Some(1_000_000))?;
        Ok(self.wrote(&store, &id, &[])? && report.edits > 0)
    }

    /// The caller's replacement leaves out the result's own key. It is a stub, or else a text of its own.
    pub(crate) fn rewrite(&mut self) -> Outcome {
        let Some((mut store, id, live)) = self.pick_in_store()? else { return Ok(false) };
        let results = Vec::from_iter(live.into_iter().filter(|it| self.originals.contains_key(&it.body_handle())));
        let Some(original) = self.random.choice(results) else { return Ok(false) };
        let word = format!("word{}a", self.next_number());
        let body = if self.flip("to a stub") { format!("[{word}] {}", original.body_handle()) } else { word };
        let replacement = Message::tool_result(original.tool_call_id().unwrap(), body);
        self.edited(&original, &replacement.text());
        store.rewrite_pruned_rows(&id, &[(original, replacement.clone())], &ConfigPatch::new())?;
        self.wrote(&store, &id, &[replacement])
    }

    pub(crate) fn restore(&mut self) -> Outcome {
        let Some(version) = self.pick(|it| !it.frozen && it.stubs().next().is_some()) else { return Ok(false) };
        let mut store = self.store()?;
        let report = store.restore(&version.id, None)?;
        let missing = report.missing.iter().find(|handle| !self.thrown_away.contains(handle));
        require(missing.is_none(), || format!("a restore found no original for {missing:?}"))?;
        // Restoring is a request to replace the stubs, with whatever they say.
        let stubs = version.live.iter().filter(|body| body.as_str().is_some_and(|text| text.starts_with("[word")));
        let replaced = words_in(&json!(Vec::from_iter(stubs)).to_string());
        self.in_store(&version.id).words.retain(|word| !replaced.contains(word));
        self.wrote(&store, &version.id, &[])
    }

    pub(crate) fn compact(&mut self) -> Outcome {
        let Some((mut store, id, live)) = self.pick_in_store()? else { return Ok(false) };
        let tail = &live[live.len().saturating_sub(self.random.usize(..7))..];
        let messages = [&[Message::new("user", format!("word{}a", self.next_number()))], tail].concat();
        let mut how = Compaction::default();
        if self.flip("superseding the tail") {
            how.tail_count = tail.len();
        }
        store.archive_and_compact(&id, &messages, &how)?;
        require(store.messages(&id)? == messages, || "a compaction stored other messages".into())?;
        self.wrote(&store, &id, &messages)
    }

    pub(crate) fn fit(&mut self) -> Outcome {
        let Some((mut store, id, _)) = self.pick_in_store()? else { return Ok(false) };
        let messages = [self.round(), self.round(), self.round()].concat();
        store.append_batch(&id, &messages)?;
        let history = store.full_history(&id)?;
        let fit = Fit::new(self.random.u64(330..600));
        store.session(&id)?.fit(&mut store, &fit)?;
        require(store.full_history(&id)? == history, || "a fit changed the history".into())?;
        let version = self.in_store(&id).clone();
        let mut words = &version.words | &words_in(&json!(messages).to_string());
        words.extend(self.behind_stubs(&version).chain(self.behind_summaries(&version)));
        for summary in bodies(&store, &id)?.iter().filter_map(summary_in) {
            self.summarized.entry(summary.to_owned()).or_default().extend(words.iter().cloned());
        }
        self.wrote(&store, &id, &messages)
    }

    pub(crate) fn undo_fit(&mut self) -> Outcome {
        let has_summary = |it: &Version| it.live.iter().any(|body| summary_in(body).is_some());
        let Some(Version { id, .. }) = self.pick(|it| !it.frozen && has_summary(it)) else { return Ok(false) };
        let mut store = self.store()?;
        match store.restore_compaction(&id) {
            // A branch has its parent's summary, but not the rows behind it.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            outcome => outcome?,
        };
        // A frozen copy that the session has only grown from counts as the same session again.
        let live = bodies(&store, &id)?;
        let identity = self.in_store(&id).identity.clone();
        let frozen = self.versions.iter_mut().filter(|it| it.frozen && it.identity == identity);
        frozen.filter(|it| live.starts_with(&it.live)).for_each(|it| it.live.clone_from(&live));
        self.wrote(&store, &id, &[])
    }

    pub(crate) fn rewind(&mut self) -> Outcome {
        let Some((mut store, id, live)) = self.pick_in_store()? else { return Ok(false) };
        let Some(from) = self.random.choice(&live) else { return Ok(false) };
        store.rewind(&id, from.id().unwrap())?;
        self.wrote(&store, &id, &[])
    }

    /// As Hermes does when it expands a reference in what the user said.
    pub(crate) fn edit_in_place(&mut self) -> Outcome {
        let Some((store, id, live)) = self.pick_in_store()? else { return Ok(false) };
        let questions = Vec::from_iter(live.iter().filter(|message| message.role() == "user"));
        let Some(question) = self.random.choice(questions) else { return Ok(false) };
        let text = format!("{} word{}a", question.text(), self.next_number());
        let row = i64::from(question.id().unwrap());
        Connection::open(&self.path)?.execute("UPDATE messages SET content = ?2 WHERE id = ?1", (row, &text))?;
        self.edited(question, &text);
        self.wrote(&store, &id, &[Message::new("user", text)])
    }

    fn in_store(&mut self, id: &str) -> &mut Version {
        self.versions.iter_mut().find(|version| version.id == id && !version.frozen).unwrap()
    }
}
