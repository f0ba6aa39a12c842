//! The session that is being exported.

use std::collections::HashMap;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, Order, RowQuery, Select};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::row::StoredRow;
use crate::hermes::session::{ORPHAN_SOURCE, clean_title, is_title_for};
use crate::hermes::summary::preview_of;
use crate::message::handle::Handle;
use crate::message::{Message, MessageId};
use crate::ops::list::first_prompt;
use crate::ops::originals::twins_to_adopt;
use crate::progress::{Progress, step};
use crate::transfer::export::masks::Masks;
use crate::transfer::export::plan::name_of;
use crate::transfer::redact::Redactor;

pub(super) struct Subject<'a> {
    pub(super) reader: &'a dyn Reader,
    pub(super) id: &'a Cell,
    /// Masked already, if the export is redacted. Everything else must go through `masks` before it is written.
    pub(super) session: SessionRecord,
    pub(super) masks: Masks<'a>,
    /// Its title, or else its first words, or else its id.
    pub(super) heading: String,
    /// Whether the store has messages but no row for this session, so that `session` is a placeholder.
    pub(super) is_orphan: bool,
    /// Twins of the originals that only its ancestors have. They have no ids.
    pub(super) inherited: Vec<Record>,
    progress: &'a dyn Progress,
}

impl<'a> Subject<'a> {
    /// `None` if there is neither a session nor a message with this id.
    pub(super) fn load(
        reader: &'a dyn Reader,
        id: &'a Cell,
        with_inherited: bool,
        redactor: Option<&'a Redactor<'a>>,
        progress: &'a dyn Progress,
    ) -> Result<Option<Self>> {
        let heir = id.as_ref().valid_text().filter(|_| with_inherited);
        let inherited = heir.map(|id| twins_to_adopt(reader, id)).transpose()?.unwrap_or_default();
        let Some(mut session) = reader.session_record(id.as_ref())? else { return Ok(None) };
        // Reading every value now finds any damage before a part of the session has been written.
        let mut first_time = Cell::Null;
        reader.rows(&RowQuery::of(id).in_order(Order::ByTimestamp).complete(), Select::All, &mut |row| {
            if first_time.is_null() {
                first_time = row.get("timestamp").into();
            }
            MORE
        })?;
        let is_orphan = session.row.0.is_empty();
        if is_orphan {
            session.row =
                [("id", id.clone()), ("source", ORPHAN_SOURCE.to_owned().into()), ("started_at", first_time)].into();
        }
        let masks = redactor.map(|redactor| Masks::for_session(redactor, reader, id, &inherited));
        let masks = masks.transpose()?.unwrap_or_default();
        // A title that is the start of the first prompt may end inside a secret.
        if let Some(title) = session.row.text("title").filter(|_| redactor.is_some())
            && let Some(Ok(words)) = first_words(reader, id, None)?.as_deref().map(clean_title)
            && is_title_for(&title, &words)
        {
            session.row.set("title", first_words(reader, id, redactor)?);
        }
        masks.session(&mut session);
        let heading = match session.row.text("title").filter(|title| !title.trim().is_empty()) {
            Some(title) => title,
            None => first_words(reader, id, redactor)?.unwrap_or_else(|| name_of(session.row.get("id"))),
        };
        Ok(Some(Self { reader, id, session, masks, heading, is_orphan, inherited, progress }))
    }

    pub(super) fn name(&self) -> String {
        name_of(self.id)
    }

    pub(super) fn rows(&self) -> RowQuery<'_> {
        RowQuery::of(self.id)
    }

    /// Fails if the caller wants the export to stop.
    pub(super) fn step(&self) -> Result<()> {
        step(self.progress, 0)
    }

    /// Indexes the session's tool results, including inherited ones, by handle, for looking up its stubs' originals.
    pub(super) fn results(&self) -> Result<Results<'_>> {
        let mut by_handle: HashMap<_, Vec<_>> = HashMap::new();
        for twin in &self.inherited {
            let handle = Handle::of(twin.get("content").bytes().unwrap_or_default());
            by_handle.entry(handle).or_default().push(Source::Inherited(twin));
        }
        _ = self.reader.each_result(self.id, |result| {
            by_handle.entry(Handle::of(result.bytes("content"))).or_default().push(Source::Own(result.message_id()));
            MORE
        })?;
        Ok(Results { subject: self, by_handle })
    }
}

/// The prompt is masked before it is cut, since the start of a secret might not be recognised.
fn first_words(reader: &dyn Reader, id: &Cell, redactor: Option<&Redactor<'_>>) -> Result<Option<String>> {
    let Some((prompt, preview)) = first_prompt(reader, id.as_ref())? else { return Ok(None) };
    let Some(redactor) = redactor else { return Ok(Some(preview)) };
    let message = reader.first_row(&RowQuery::of(id).with_id(prompt))?.map(|stored| stored.message());
    Ok(message.map(|message| preview_of(&redactor.uncounted().text(&message.text()))))
}

pub(super) struct Results<'a> {
    subject: &'a Subject<'a>,
    by_handle: HashMap<Handle, Vec<Source<'a>>>,
}

enum Source<'a> {
    Own(MessageId),
    Inherited(&'a Record),
}

impl Results<'_> {
    /// The result with this handle that answers this call, or else any result with this handle.
    pub(super) fn original(&self, handle: Handle, call_id: Option<&str>) -> Result<Option<Message>> {
        let mut of_another_call = None;
        for source in self.by_handle.get(&handle).into_iter().flatten() {
            let stored = match *source {
                Source::Own(id) => self.subject.reader.first_row(&self.subject.rows().with_id(id))?,
                Source::Inherited(twin) => Some(StoredRow::of_record(twin)),
            };
            match stored.map(|stored| stored.message()) {
                Some(message) if message.tool_call_id() == call_id => return Ok(Some(message)),
                message => of_another_call = of_another_call.or(message),
            }
        }
        Ok(of_another_call)
    }
}
