//! Exporting sessions as one HTML page, with no scripts or external resources.

use std::io::{self, Write};

use super::rendered::rendered;
use super::shown::{REDACTED_NOTICE, Shown, printable, time};
use crate::error::Result;
use crate::hermes::summary::users_own_words;
use crate::json::RawObject;
use crate::message::boilerplate::{self, Piece, SUMMARY_LABEL};
use crate::ops::history::ToolCall;
use crate::prune::{describe_call, describe_result};
use crate::transfer::export::subject::Subject;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
const IMAGE_KINDS: [&str; 4] = ["png", "jpeg", "gif", "webp"];

/// Escapes stored text for use as element content. The result is not safe inside a tag or an attribute.
fn text(stored: &str) -> String {
    html_escape::encode_text(&printable(stored)).into_owned()
}

pub(super) fn write_start(title: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<!DOCTYPE html>\n<html>\n<head>\n<meta charset=\"utf-8\">")?;
    writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
    writeln!(out, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
    writeln!(out, "<title>{}</title>\n<style>\n{}</style>\n</head>\n<body>", text(title), include_str!("page.css"))
}

/// The list of sessions is written last, when it is known, and the style sheet shows it first.
pub(super) fn write_end(headings: &[String], out: &mut dyn Write) -> io::Result<()> {
    if headings.len() > 1 {
        writeln!(out, "<nav><h2>Sessions</h2><ol>")?;
        for (at, heading) in headings.iter().enumerate() {
            writeln!(out, "<li><a href=\"#session-{at}\">{}</a></li>", text(heading))?;
        }
        writeln!(out, "</ol></nav>")?;
    }
    writeln!(out, "</body>\n</html>")
}

pub(super) fn write_session(subject: &Subject<'_>, position: usize, out: &mut dyn Write) -> Result<u64> {
    writeln!(out, "<section id=\"session-{position}\">\n<h1>{}</h1>", text(&subject.heading))?;
    if subject.masks.is_redacting() {
        writeln!(out, "<p class=\"notice\">{REDACTED_NOTICE}</p>")?;
    }
    let row = &subject.session.row;
    let byline = [Some(time(row.get("started_at").number())), row.text("source"), row.text("model")];
    let byline = Vec::from_iter(byline.into_iter().flatten()).join(" · ");
    writeln!(out, "<details><summary>{}</summary><dl>", text(&byline))?;
    subject.facts().iter().try_for_each(|(label, value)| writeln!(out, "<dt>{label}</dt><dd>{}</dd>", text(value)))?;
    writeln!(out, "</dl></details>")?;
    subject.session.system_prompt().text().iter().try_for_each(|prompt| folded("System prompt", prompt, out))?;
    let mut last_speaker = String::new();
    let count = subject.each_shown(false, |shown| Ok(write_message(shown, &mut last_speaker, out)?))?;
    writeln!(out, "</section>")?;
    Ok(count)
}

/// Only a message with something to read names its speaker, and the assistant is named once for a run of steps.
fn write_message(shown: &Shown, last_speaker: &mut String, out: &mut dyn Write) -> io::Result<()> {
    let (role, body) = (shown.entry.role.as_str(), shown.entry.text.as_str());
    let pieces = match role {
        "user" if users_own_words(body).is_empty() && !body.trim().is_empty() => {
            vec![Piece::Added { label: SUMMARY_LABEL, text: body }]
        }
        "user" => boilerplate::pieces(body),
        "system" | "developer" => vec![Piece::Added { label: "Instructions", text: body }],
        _ if shown.is_result() || body.trim().is_empty() => Vec::new(),
        _ => vec![Piece::Typed(body)],
    };
    let is_spoken = pieces.iter().any(|piece| matches!(piece, Piece::Typed(_))) || !shown.images.is_empty();
    let is_named = !shown.is_result() && (is_spoken || role == "assistant");
    let kind = if is_named && role == "user" { "user" } else { "other" };
    writeln!(out, "<article class=\"{kind} {}\">", if shown.entry.live { "live" } else { "archived" })?;
    if is_named && (role != "assistant" || last_speaker != role) {
        role.clone_into(last_speaker);
        write!(out, "<header><span class=\"who\">{}</span>", text(&shown.speaker()))?;
        writeln!(out, "<span class=\"when\">{}</span></header>", shown.when())?;
    }
    shown.reasoning.iter().try_for_each(|reasoning| folded("Reasoning", reasoning, out))?;
    if shown.is_result() {
        let tool = shown.entry.tool_name.as_deref().unwrap_or_default();
        let label = if tool.is_empty() { "Output".to_owned() } else { format!("Output of {tool}") };
        folded(&(label + &describe_result(tool, body)), body, out)?;
    }
    for piece in pieces {
        match piece {
            Piece::Typed(words) => writeln!(out, "<div class=\"text\" dir=\"auto\">{}</div>", rendered(words))?,
            Piece::Added { label, text } if text.len() < 80 && !text.contains('\n') => {
                writeln!(out, "<p class=\"notice\">{label}: {}</p>", self::text(text))?;
            }
            Piece::Added { label, text } => folded(label, text, out)?,
        }
    }
    for url in &shown.images {
        match is_inline_image(url) {
            true => writeln!(out, "<img alt=\"image\" src=\"{url}\">")?,
            false => folded("Image, not loaded", url, out)?,
        }
    }
    for ToolCall { name, arguments } in &shown.entry.tool_calls {
        folded(&format!("{name}: {}", describe_call(name, arguments)), &spread_out(arguments), out)?;
    }
    writeln!(out, "</article>")
}

/// A call's arguments, one a line and without JSON's escapes.
fn spread_out(arguments: &str) -> String {
    let line = |(key, json): (&str, &str)| match serde_json::from_str::<String>(json) {
        Ok(text) if text.contains('\n') => format!("{key}:\n{text}"),
        Ok(text) => format!("{key}: {text}"),
        Err(_) => format!("{key}: {json}"),
    };
    RawObject::parse(arguments)
        .map_or(arguments.to_owned(), |object| Vec::from_iter(object.members().map(line)).join("\n"))
}

/// Writes a collapsed block. HTML parsers drop a line break right after `<pre>`, so add one to protect the body's own.
fn folded(summary: &str, body: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<details><summary>{}</summary><pre>\n{}</pre></details>", text(summary), text(body))
}

fn is_inline_image(url: &str) -> bool {
    url.strip_prefix("data:image/").and_then(|rest| rest.split_once(";base64,")).is_some_and(|(kind, data)| {
        IMAGE_KINDS.contains(&kind) && data.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    })
}
