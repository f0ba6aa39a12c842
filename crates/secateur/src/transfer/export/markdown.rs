//! Exporting a session as Markdown.

use std::io::{self, Write};

use super::shown::{REDACTED_NOTICE, Shown, printable};
use crate::error::Result;
use crate::transfer::export::subject::Subject;

pub(super) fn write_session(subject: &Subject<'_>, users_only: bool, out: &mut dyn Write) -> Result<u64> {
    writeln!(out, "# {}\n", inline(&subject.heading))?;
    if subject.masks.is_redacting() {
        writeln!(out, "{REDACTED_NOTICE}\n")?;
    }
    subject.facts().iter().try_for_each(|(label, value)| writeln!(out, "- {label}: {}", inline(value)))?;
    writeln!(out)?;
    if let Some(prompt) = subject.session.system_prompt().text().filter(|_| !users_only) {
        writeln!(out, "## System prompt\n")?;
        fenced(&prompt, out)?;
    }
    subject.each_shown(users_only, |shown| Ok(write_message(shown, out)?))
}

fn write_message(shown: &Shown, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## {} ({})\n", inline(&shown.speaker()), shown.when())?;
    if let Some(reasoning) = &shown.reasoning {
        writeln!(out, "Reasoning:\n")?;
        fenced(reasoning, out)?;
    }
    match shown.entry.text.as_str() {
        text if text.trim().is_empty() => {}
        text if shown.is_result() || has_active_markup(text) => fenced(text, out)?,
        text => writeln!(out, "{}\n", printable(text.trim_matches('\n')))?,
    }
    shown.images.iter().try_for_each(|_| writeln!(out, "(image)\n"))?;
    shown.entry.tool_calls.iter().try_for_each(|call| {
        writeln!(out, "Calls {}:\n", inline(&call.name))?;
        fenced(&call.arguments, out)
    })
}

/// Whether the text has Markdown that a viewer would act on: HTML, images, links, code fences or headings.
fn has_active_markup(text: &str) -> bool {
    ["<", "](", "]:", "```", "~~~"].iter().any(|mark| text.contains(mark))
        || text.split(['\n', '\r']).any(|line| ["#", "==", "--"].iter().any(|mark| line.trim_start().starts_with(mark)))
}

/// Writes a code block, with a fence longer than any run of backticks in the text.
fn fenced(text: &str, out: &mut dyn Write) -> io::Result<()> {
    let longest = text.as_bytes().split(|&byte| byte != b'`').map(<[u8]>::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    writeln!(out, "{fence}text\n{}\n{fence}\n", printable(text.trim_end_matches('\n')))
}

/// Escapes text for one line of Markdown. Underscores inside words, common in ids, are not markup and stay unescaped.
fn inline(text: &str) -> String {
    let mut line = String::new();
    for c in printable(text).chars() {
        match c {
            '\n' | '\r' => line.push(' '),
            '_' if line.ends_with(char::is_alphanumeric) => line.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '#' => line.extend(['\\', c]),
            _ => line.push(c),
        }
    }
    line
}
