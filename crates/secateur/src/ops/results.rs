//! A session's tool results by handle, for looking up the originals of many stubs.

use std::collections::HashMap;

use crate::engine::Reader;
use crate::engine::lookups::Lookups;
use crate::engine::query::{MORE, RowQuery};
use crate::error::Result;
use crate::hermes::cell::CellRef;
use crate::hermes::record::Record;
use crate::hermes::row::StoredRow;
use crate::message::{Handle, Message, MessageId};

pub(crate) struct Results<'a> {
    reader: &'a dyn Reader,
    session_id: CellRef<'a>,
    by_handle: HashMap<Handle, Vec<Source<'a>>>,
}

enum Source<'a> {
    Own(MessageId),
    Inherited(&'a Record),
}

impl<'a> Results<'a> {
    /// `inherited` are the twins of the originals that only the session's ancestors have.
    pub(crate) fn of(reader: &'a dyn Reader, session_id: CellRef<'a>, inherited: &'a [Record]) -> Result<Self> {
        let mut by_handle: HashMap<_, Vec<_>> = HashMap::new();
        for twin in inherited {
            let handle = Handle::of(twin.get("content").bytes().unwrap_or_default());
            by_handle.entry(handle).or_default().push(Source::Inherited(twin));
        }
        _ = reader.each_result(session_id, |result| {
            by_handle.entry(Handle::of(result.bytes("content"))).or_default().push(Source::Own(result.message_id()));
            MORE
        })?;
        Ok(Self { reader, session_id, by_handle })
    }

    /// The result with this handle that answers this call, or else any result with this handle.
    pub(crate) fn original(&self, handle: Handle, call_id: Option<&str>) -> Result<Option<Message>> {
        let mut of_another_call = None;
        for source in self.by_handle.get(&handle).into_iter().flatten() {
            let stored = match *source {
                Source::Own(id) => self.reader.first_row(&RowQuery::of(self.session_id).with_id(id))?,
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
