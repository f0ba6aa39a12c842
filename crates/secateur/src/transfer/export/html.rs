//! Exporting sessions as one HTML page, with no scripts or external resources.

use std::io::{self, Write};

use super::shown::{Shown, printable};
use crate::error::Result;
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
    writeln!(out, "<section id=\"session-{position}\">\n<h1>{}</h1>\n<dl>", text(&subject.heading()))?;
    subject.facts().iter().try_for_each(|(label, value)| writeln!(out, "<dt>{label}</dt><dd>{}</dd>", text(value)))?;
    writeln!(out, "</dl>")?;
    subject.session.system_prompt().text().iter().try_for_each(|prompt| folded("System prompt", prompt, out))?;
    let count = subject.each_shown(false, |shown| Ok(write_message(shown, out)?))?;
    writeln!(out, "</section>")?;
    Ok(count)
}

fn write_message(shown: &Shown, out: &mut dyn Write) -> io::Result<()> {
    let role = if shown.entry.role == "user" { "user" } else { "other" };
    let state = if shown.entry.live { "live" } else { "archived" };
    write!(out, "<article class=\"{role} {state}\"><span class=\"who\">{}</span>", text(&shown.speaker()))?;
    writeln!(out, "<span class=\"when\">{}</span>", shown.when())?;
    shown.reasoning().iter().try_for_each(|reasoning| folded("Reasoning", reasoning, out))?;
    match shown.entry.text.as_str() {
        body if shown.is_result() => folded(&format!("Output, {} bytes", body.len()), body, out)?,
        body if body.trim().is_empty() => {}
        body => writeln!(out, "<div class=\"text\" dir=\"auto\">{}</div>", text(body.trim_matches('\n')))?,
    }
    for url in shown.images() {
        match is_inline_image(&url) {
            true => writeln!(out, "<img alt=\"image\" src=\"{url}\">")?,
            false => folded("Image, not loaded", &url, out)?,
        }
    }
    shown.entry.tool_calls.iter().try_for_each(|call| folded(&format!("Calls {}", call.name), &call.arguments, out))?;
    writeln!(out, "</article>")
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
