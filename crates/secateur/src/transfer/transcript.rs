//! Reading a recorded transcript from a file.

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::lines::Lines;
use crate::message::{Message, ROLES};

/// The memory limit for messages read from a pipe, which may never end, as estimated by [`memory_for`].
const MAX_PIPED_BYTES: u64 = 256 << 20;

/// Reads OpenAI chat messages, one a line, from a file that may be gzipped. An error names the file and the line.
pub fn read_transcript(path: impl AsRef<Path>) -> Result<Vec<Message>> {
    let mut lines = Lines::open(path.as_ref())?;
    let mut bytes_left = u64::MAX;
    if !path.as_ref().is_file() {
        lines = lines.with_longest(MAX_PIPED_BYTES);
        bytes_left = MAX_PIPED_BYTES;
    }
    let mut messages = Vec::new();
    while let Some(line) = lines.next()? {
        let Some(left) = bytes_left.checked_sub(memory_for(line)) else {
            let message = format!("the messages from this pipe take more than {} MiB", MAX_PIPED_BYTES >> 20);
            return Err(lines.locate(Error::new(ErrorKind::LimitExceeded, message).with_hint("put them in a file")));
        };
        bytes_left = left;
        messages.push(message_on(line).map_err(|error| lines.locate(error))?);
    }
    if messages.is_empty() {
        let error = Error::invalid("the file holds no messages").with_hint("give one JSON message on each line");
        return Err(error.at(path.as_ref().display()));
    }
    Ok(messages)
}

/// Estimates the memory that a parsed line needs: its text, plus an overhead for the message and for each value.
fn memory_for(line: &str) -> u64 {
    let values = line.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    (line.len() + 1024 + 128 * values) as u64
}

/// Parses one line. Known roles are lower-cased, since a result with the role `Tool` would never be pruned.
fn message_on(line: &str) -> Result<Message> {
    if line.starts_with('[') {
        let error = Error::invalid("this is a JSON list, not one message on each line");
        return Err(error.with_hint("convert it with `jq -c '.[]'`"));
    }
    let message = Message::from_json(line)?;
    let role = message.role().trim().to_lowercase();
    Ok(if ROLES.contains(&role.as_str()) { message.with("role", role) } else { message })
}
