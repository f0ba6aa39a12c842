//! Reading JSON or JSONL input as unparsed values that know their line numbers.

use std::path::Path;

use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result};
use crate::json;
use crate::lines::Lines;
use crate::progress::Progress;
use crate::transfer::values::parseable;

/// The size limit for one JSON value. It is large because an export has a whole session on one line.
pub(crate) const MAX_VALUE_BYTES: u64 = 2 << 30;
const MEND_HINT: &str = "mend or remove that line, and import the file again";
/// The deepest nesting that the JSON parser takes.
const MAX_RECORD_DEPTH: usize = 127;

/// The text of a JSON value. It may contain Python's `NaN` and lone surrogates.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub(super) text: &'a str,
    /// The enclosing text, for computing line numbers. It starts on line `first_line`.
    whole: &'a str,
    first_line: u64,
}

pub(super) enum Event<'a> {
    Value(Json<'a>),
    /// A line that cannot be read. The error names the file and the line.
    Bad(Error),
    /// The last line ends in the middle of a value.
    CutOff(Error),
}

impl<'a> Json<'a> {
    pub(super) fn new(text: &'a str, line: u64) -> Self {
        Self { text, whole: text, first_line: line }
    }

    pub(super) fn line(self) -> u64 {
        let offset = self.text.as_ptr().addr() - self.whole.as_ptr().addr();
        self.first_line + memchr::memchr_iter(b'\n', &self.whole.as_bytes()[..offset]).count() as u64
    }

    /// The same value, with its line number counted from `earlier`, to avoid rescanning the text from its start.
    fn after(self, earlier: Self) -> Self {
        let start = earlier.text.as_ptr().addr() - earlier.whole.as_ptr().addr();
        Self { whole: &earlier.whole[start..], first_line: earlier.line(), ..self }
    }

    pub(super) fn locate(self, error: Error) -> Error {
        error.at(format_args!("line {}", self.line()))
    }

    /// The original text of `raw`, which was parsed from `mended`, a copy of this text with the same offsets.
    fn part(self, mended: &str, raw: &RawValue) -> Self {
        let rest = self.text.get(raw.get().as_ptr().addr() - mended.as_ptr().addr()..).unwrap_or_default();
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        Self { text: rest.get(..word.unwrap_or(raw.get()).len()).unwrap_or(rest), ..self }
    }

    pub(super) fn items(self) -> Option<Vec<Self>> {
        let mended = parseable(self.text.starts_with('[').then_some(self.text)?);
        let items: Vec<&RawValue> = serde_json::from_str(&mended).ok()?;
        let item = |last: &mut Self, raw| {
            *last = self.part(&mended, raw).after(*last);
            Some(*last)
        };
        Some(items.into_iter().scan(self, item).collect())
    }

    pub(super) fn object(self) -> Option<Object<'a>> {
        let mended = parseable(self.text.starts_with('{').then_some(self.text)?);
        let members: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(&mended).ok()?;
        let mut members: Vec<_> = members.into_iter().map(|(key, raw)| (key, self.part(&mended, raw))).collect();
        members.sort_by_key(|(_, value)| value.text.as_ptr());
        Some(Object(members))
    }

    /// A list's items, or any other value as the only one.
    pub(super) fn one_or_many(self) -> Vec<Self> {
        self.items().unwrap_or_else(|| vec![self])
    }

    pub(super) fn is_string(self) -> bool {
        self.text.starts_with('"')
    }

    pub(super) fn is_null(self) -> bool {
        self.text == "null"
    }

    pub(super) fn string(self) -> Option<String> {
        serde_json::from_str(&json::mend(self.is_string().then_some(self.text)?)).ok()
    }

    /// The value on one line, with every digit of its numbers.
    pub(super) fn compact(self) -> String {
        match json::parse(self.text) {
            Ok(value) if !json::changes_when_parsed(self.text) => value.to_string(),
            _ => json::respell(self.text),
        }
    }

    pub(super) fn require_shallow(self) -> Result<()> {
        if json::text_depth(self.text) <= MAX_RECORD_DEPTH {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::LimitExceeded,
            format!("the JSON is nested more than {MAX_RECORD_DEPTH} levels deep"),
        )
        .with_hint(MEND_HINT))
    }
}

/// The members of an object. Parsers remove those that they know, so that the rest can be kept as extras or reported.
#[derive(Default)]
pub(super) struct Object<'a>(pub(super) Vec<(String, Json<'a>)>);

impl<'a> Object<'a> {
    pub(super) fn get(&self, key: &str) -> Option<Json<'a>> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(super) fn text(&self, key: &str) -> Option<String> {
        self.get(key)?.string()
    }

    pub(super) fn take_if(&mut self, key: &str, wanted: impl FnOnce(Json<'a>) -> bool) -> Option<Json<'a>> {
        let at = self.0.iter().position(|(name, _)| name == key).filter(|&at| wanted(self.0[at].1))?;
        Some(self.0.remove(at).1)
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Json<'a>> {
        self.take_if(key, |_| true)
    }

    /// Removes and returns a string member. Like the `take_*` methods below, it leaves a member of another type in
    /// place.
    pub(super) fn take_string(&mut self, key: &str) -> Option<Json<'a>> {
        self.take_if(key, Json::is_string)
    }

    pub(super) fn take_text(&mut self, key: &str) -> Option<String> {
        self.take_string(key)?.string()
    }

    pub(super) fn take_integer(&mut self, key: &str) -> Option<i64> {
        self.take_if(key, |value| value.text.parse::<i64>().is_ok())?.text.parse().ok()
    }

    /// Whether the member is `true`.
    pub(super) fn take_flag(&mut self, key: &str) -> bool {
        self.take(key).is_some_and(|flag| flag.text == "true")
    }

    pub(super) fn take_object(&mut self, key: &str) -> Self {
        self.take_if(key, |value| value.text.starts_with('{')).and_then(Json::object).unwrap_or_default()
    }

    pub(super) fn to_json(&self) -> String {
        let members = self.0.iter().map(|(key, value)| (key.clone(), value.text.to_owned()));
        json::RawObject::from_iter(members).to_stored().unwrap_or_else(|| "{}".to_owned())
    }

    /// The remaining members, except those that are null.
    pub(super) fn rest(&self) -> impl Iterator<Item = &(String, Json<'a>)> {
        self.0.iter().filter(|(_, value)| !value.is_null())
    }
}

fn invalid_json(error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let cause = text.split(" at line ").next().unwrap_or_default();
    Error::invalid(format!("invalid JSON at column {}: {cause}", error.column())).with_hint(MEND_HINT)
}

/// Calls `visit` for each value or bad line of a file. Stops if `visit` fails or the rest cannot be read.
pub(super) fn each_value(
    path: &Path,
    progress: &dyn Progress,
    mut visit: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<()> {
    let mut lines = Lines::open_measured(path, MAX_VALUE_BYTES, progress)?;
    let in_file = |line: u64, error: Error| error.at(format_args!("{}, line {line}", path.display()));
    let (mut unfinished, mut is_first) = (None, true);
    loop {
        let next = lines.next_numbered();
        if let Some(error) = unfinished.take() {
            visit(if matches!(next, Ok(None)) { Event::CutOff(error) } else { Event::Bad(error) })?;
        }
        let (number, line) = match next {
            Ok(Some((number, Ok(line)))) => (number, line),
            Ok(Some((_, Err(error)))) => {
                visit(Event::Bad(error))?;
                continue;
            }
            Ok(None) => return Ok(()),
            Err(error) => return Err(error),
        };
        if std::mem::take(&mut is_first) && opens_a_document(line) {
            let document = join_rest(line.to_owned(), number, &mut lines)?;
            return match each_in(Json::new(&document, number), &mut visit)? {
                Some(error) => Err(in_file(number + error.line() as u64 - 1, invalid_json(&error))),
                None => Ok(()),
            };
        }
        let Some(error) = each_in(Json::new(line, number), &mut visit)? else { continue };
        if error.is_eof() && record_at_end(line).is_none() {
            unfinished = Some(in_file(number, invalid_json(&error)));
            continue;
        }
        visit(Event::Bad(in_file(number, invalid_json(&error))))?;
        record_at_end(line).map_or(Ok(()), |record| visit(Event::Value(Json::new(record, number))))?;
    }
}

/// What `read` finds in the object on a file's first line.
pub(super) fn first_object<T>(path: &Path, read: impl FnOnce(Object<'_>) -> Option<T>) -> Option<T> {
    read(Json::new(Lines::open(path).ok()?.next().ok()??, 1).object()?)
}

/// The whole record at the end of a damaged line. A program that was killed in mid-line appends its next record there.
fn record_at_end(line: &str) -> Option<&str> {
    let is_record = |text: &&str| {
        let record = Json::new(text, 0).object().unwrap_or_default();
        record.has("type") && (record.has("uuid") || record.has("payload"))
    };
    let starts = ["{\"parentUuid\":", "{\"timestamp\":", "{\"ordinal\":"].into_iter();
    starts.filter_map(|start| Some(&line[line.rfind(start)?..])).find(is_record)
}

/// Whether a file with this first line has its values spread over several lines.
fn opens_a_document(line: &str) -> bool {
    line.ends_with(['{', '[', ',']) || line.starts_with('[') && !line.ends_with(']')
}

/// Appends the remaining lines to `document`. Blank lines are kept, so that line numbers stay correct.
fn join_rest(mut document: String, mut last: u64, lines: &mut Lines) -> Result<String> {
    while let Some((number, line)) = lines.next_numbered()? {
        document.extend(std::iter::repeat_n('\n', (number - last) as usize));
        document.push_str(line?);
        last = number;
        if document.len() as u64 > MAX_VALUE_BYTES {
            let error = Error::new(ErrorKind::LimitExceeded, "the JSON document is longer than 2 GiB");
            return Err(lines.locate(error.with_hint("put each session or record on one line")));
        }
    }
    Ok(document)
}

/// Calls `visit` for each of the consecutive JSON values in a text. Returns the syntax error, if there is one.
fn each_in(text: Json<'_>, visit: &mut impl FnMut(Event<'_>) -> Result<()>) -> Result<Option<serde_json::Error>> {
    let (mended, mut last) = (parseable(text.text), text);
    for raw in serde_json::Deserializer::from_str(&mended).into_iter::<&RawValue>() {
        match raw {
            Ok(raw) => {
                last = text.part(&mended, raw).after(last);
                visit(Event::Value(last))?;
            }
            Err(error) => return Ok(Some(error)),
        }
    }
    Ok(None)
}
