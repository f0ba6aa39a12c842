//! Redacting one session, so that its stubs and its prompt hash still lead to the masked texts.

use std::collections::HashMap;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery, Select};
use crate::error::Result;
use crate::fit;
use crate::hermes::cell::Cell;
use crate::hermes::record::{PROMPTS, Record, SessionRecord};
use crate::hermes::session::prompt_row;
use crate::message::Handle;
use crate::message::handle::PREFIX;
use crate::transfer::redact::Redactor;

/// Changes nothing unless the export is redacted.
#[derive(Default)]
pub(super) struct Masks<'a> {
    redactor: Option<&'a Redactor<'a>>,
    /// A handle is a hash of a result, so a masked result has a new one.
    new_handles: HashMap<Handle, Handle>,
}

impl<'a> Masks<'a> {
    pub(super) fn for_session(
        redactor: &'a Redactor<'a>,
        reader: &dyn Reader,
        id: &Cell,
        inherited: &[Record],
    ) -> Result<Self> {
        let mut stubs = reader.collect_rows(&RowQuery::of(id).likely_stubs(), Select::These(&["content"]), |row| {
            Cell::from(row.get("content"))
        })?;
        let trial = redactor.uncounted();
        let mut masks = Masks { redactor: Some(&trial), new_handles: HashMap::new() };
        if !stubs.is_empty() {
            _ = reader.each_result(id, |result| {
                masks.learn_handle(&result.get("content").into());
                MORE
            })?;
            // An original can hold a stub itself, so those come last.
            stubs.splice(..0, inherited.iter().rev().map(|twin| twin.get("content").clone()));
            stubs.iter().for_each(|body| masks.learn_handle(body));
        }
        Ok(Self { redactor: Some(redactor), new_handles: masks.new_handles })
    }

    fn learn_handle(&mut self, body: &Cell) {
        let mut masked = body.clone();
        self.cell(&mut masked);
        if masked != *body {
            let [old, new] = [body, &masked].map(|body| Handle::of(body.bytes().unwrap_or_default()));
            self.new_handles.insert(old, new);
        }
    }

    pub(super) fn is_redacting(&self) -> bool {
        self.redactor.is_some()
    }

    pub(super) fn text(&self, text: String) -> String {
        let Some(redactor) = self.redactor else { return text };
        let mut bytes = redactor.text(&text).into_owned().into_bytes();
        self.adjust(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn cell(&self, cell: &mut Cell) {
        self.redactor.inspect(|redactor| redactor.cell(cell));
        if let Cell::Text(bytes) = cell
            && self.is_redacting()
        {
            self.adjust(bytes);
        }
    }

    /// A summary's index is dropped, as a secret in it lacks the words around it by which it would be recognised.
    fn adjust(&self, text: &mut Vec<u8>) {
        if let Some(index) = fit::index_in(text) {
            text.drain(index);
        }
        self.replace_handles(text);
    }

    pub(super) fn row(&self, mut row: Record) -> Record {
        row.0.iter_mut().for_each(|(_, cell)| self.cell(cell));
        row
    }

    fn replace_handles(&self, text: &mut [u8]) {
        if self.new_handles.is_empty() {
            return;
        }
        let length = Handle::of(b"").to_string().len();
        for at in Vec::from_iter(memchr::memmem::find_iter(text, PREFIX)) {
            let Some(spelled) = text.get_mut(at..at + length) else { continue };
            let old = str::from_utf8(spelled).ok().and_then(|handle| handle.parse().ok());
            if let Some(new) = old.and_then(|old| self.new_handles.get(&old)) {
                spelled.copy_from_slice(new.to_string().as_bytes());
            }
        }
    }

    pub(super) fn session(&self, session: &mut SessionRecord) {
        let Some(redactor) = self.redactor else { return };
        redactor.record(&mut session.row);
        for (table, row) in &mut session.dependants {
            let unmasked = row.clone();
            redactor.record(row);
            if table == PROMPTS && *row != unmasked {
                let hash = prompt_row(row.get("prompt").clone()).take("hash");
                let references = session.row.0.iter_mut().filter(|(_, cell)| cell == unmasked.get("hash"));
                references.for_each(|(_, cell)| cell.clone_from(&hash));
                row.set("hash", hash);
            }
        }
    }
}
