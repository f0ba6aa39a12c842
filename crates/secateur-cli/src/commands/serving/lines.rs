//! Splitting input into lines, with a limit on line length that bounds memory use.

use std::io::{self, BufRead, Read};

use crate::failure::failed;

/// How much of an overlong line to skip before giving up on the input.
const MAX_SKIPPED_BYTES: u64 = 1 << 30;

#[derive(Debug, PartialEq)]
pub(crate) enum Line {
    Whole(Vec<u8>),
    /// The line exceeded the limit and was discarded.
    TooLong,
}

impl Line {
    /// The line without a BOM or surrounding white space; `None` if it was too long.
    pub(crate) fn trimmed(&self) -> Option<&[u8]> {
        let Self::Whole(bytes) = self else { return None };
        Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii())
    }
}

pub(crate) fn bounded(mut input: impl BufRead, max_bytes: usize) -> impl Iterator<Item = io::Result<Line>> {
    std::iter::from_fn(move || next_line(&mut input, max_bytes).transpose())
}

fn next_line(input: &mut impl BufRead, max_bytes: usize) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    if input.take(max_bytes as u64 + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_some() || line.len() <= max_bytes {
        return Ok(Some(Line::Whole(line)));
    }
    drop(line);
    let mut rest = input.take(MAX_SKIPPED_BYTES);
    rest.skip_until(b'\n')?;
    match rest.limit() {
        0 => Err(io::Error::other(format!("a line has not ended after {} GiB", MAX_SKIPPED_BYTES >> 30))),
        _ => Ok(Some(Line::TooLong)),
    }
}

pub(crate) fn unreadable(error: io::Error) -> anyhow::Error {
    failed(format!("cannot read the input: {error}"), "send each request as one line of JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_past_the_limit_is_dropped_and_the_next_is_read() {
        let lines: Vec<_> = bounded(&b"abc\nabcd\n\nabcdefgh\nxyz"[..], 3).map(Result::unwrap).collect();
        let whole = |text: &str| Line::Whole(text.into());
        assert_eq!(lines, [whole("abc"), Line::TooLong, whole(""), Line::TooLong, whole("xyz")]);
    }
}
