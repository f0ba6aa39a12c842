//! The session that is being exported.

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, Order, RowQuery, Select};
use crate::error::Result;
use crate::hermes::cell::Cell;
use crate::hermes::record::{Record, SessionRecord};
use crate::hermes::session::ORPHAN_SOURCE;
use crate::hermes::summary::preview_of;
use crate::hermes::title::{clean_title, is_title_for, title_of};
use crate::ops::list::first_prompt;
use crate::ops::originals::{rows_for_summaries, twins_to_adopt};
use crate::ops::results::Results;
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
        let of_ancestors =
            |id| Result::<_>::Ok([twins_to_adopt(reader, id)?, rows_for_summaries(reader, id)?].concat());
        let inherited = heir.map(of_ancestors).transpose()?.unwrap_or_default();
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
        let heading = match title_of(&session.row).filter(|title| !title.trim().is_empty()) {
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

    pub(super) fn results(&self) -> Result<Results<'_>> {
        Results::of(self.reader, self.id.as_ref(), &self.inherited)
    }
}

/// The prompt is masked before it is cut, since the start of a secret might not be recognised.
fn first_words(reader: &dyn Reader, id: &Cell, redactor: Option<&Redactor<'_>>) -> Result<Option<String>> {
    let Some((prompt, preview)) = first_prompt(reader, id.as_ref())? else { return Ok(None) };
    let Some(redactor) = redactor else { return Ok(Some(preview)) };
    let message = reader.first_row(&RowQuery::of(id).with_id(prompt))?.map(|stored| stored.message());
    Ok(message.map(|message| preview_of(&redactor.uncounted().text(&message.text()))))
}
