//! Building stubs: one-line summaries of a tool call and its outcome, ending with the handle of the full result.

mod action;
mod cut;
mod line;
mod outcome;

use action::{Action, Measure};
pub(crate) use cut::SMALLEST_CUT;
pub(super) use cut::{cut, handle_in_own_cut};
use line::{abridge, clip, clip_start, grouped, one_line};
use outcome::{Ending, Outcome};
use serde_json::{Map, Value, json};

use crate::json;
use crate::message::handle::STUB_CHARS;
use crate::message::{Handle, content, name_and_arguments};

const NAME_CHARS: usize = 40;
const ERROR_CHARS: usize = 80;
/// The space reserved for the command or path, however long the error is.
const SUBJECT_CHARS: usize = 32;

/// The call that a result answers.
pub(super) struct Call<'a> {
    pub(super) tool: &'a str,
    arguments: Option<&'a Value>,
}

impl<'a> Call<'a> {
    /// `named` is the tool name stored on the result. It is used if the call is missing.
    pub(super) fn new(call: &'a Value, named: Option<&'a str>) -> Self {
        let (name, arguments) = name_and_arguments(call);
        let tool = name.as_str().or(named).filter(|name| !name.is_empty());
        Self { tool: tool.unwrap_or("unknown"), arguments: Some(arguments) }
    }

    fn arguments(&self) -> Map<String, Value> {
        let parsed = match self.arguments {
            Some(Value::String(text)) => json::parse(text).ok(),
            other => other.cloned(),
        };
        if let Some(Value::Object(arguments)) = parsed { arguments } else { Map::new() }
    }

    /// The lower-cased name of the skill that the call loads.
    pub(super) fn skill(&self) -> Option<String> {
        let arguments = (self.tool == "skill_view").then(|| self.arguments())?;
        Some(arguments.get("name")?.as_str()?.trim().to_lowercase()).filter(|name| !name.is_empty())
    }
}

/// Whether a body is a stub already: ours, or any that a release of Hermes writes.
pub(crate) fn is_stub(text: &str) -> bool {
    if !text.starts_with('[') || text.len() > 8000 {
        return false;
    }
    let chars = text.chars().count();
    Handle::in_stub(text).is_some()
        || text == "[Old tool output cleared to save context space]"
        || chars < 400 && (text.starts_with("[Duplicate tool output") || text.starts_with("[screenshot removed"))
        || chars < 400 && (text.contains(" chars)") || text.contains(" chars result)"))
        || chars < 400 && text.ends_with(" lines output") && !text.contains('\n')
        || chars < 1000 && text.contains(" output demoted at compaction")
        || chars < 2000 && text.contains(" — full result: ") && text.contains("cache/pruned/")
}

/// Builds the stub of a result. `same_as_call` is the id of a later call whose identical result is being kept.
pub(super) fn summary(call: &Call<'_>, body: &Value, handle: Handle, same_as_call: Option<&str>) -> String {
    let text = content::text(body);
    let outcome = Outcome::read(&text, action::runs_a_command(call.tool));
    let action = Action::of(call.tool, &call.arguments(), &outcome);
    let opening = format!("[{}] {}", clip(&one_line(call.tool), NAME_CHARS), action.before);
    let size = size(action.measure, &outcome, &text, content::count_images(body));
    let verdict = verdict(&outcome);
    let closing = format!(" {handle}");

    // Measure the mandatory parts first. The error, the notes and the subject share the remaining space, in that order.
    let length = |text: &str| text.chars().count();
    let fixed: usize = [&opening, action.after, &size, verdict, &closing].map(length).iter().sum();
    let mut room = (STUB_CHARS - 1).saturating_sub(fixed);
    let subject = one_line(&action.subject);
    let reserved = length(&subject).min(SUBJECT_CHARS).min(room / 2);
    let error = match one_line(&outcome.error) {
        error if error.is_empty() || room < reserved + 8 => String::new(),
        error => {
            let wanted = ERROR_CHARS.max(room.saturating_sub(length(&subject) + 2));
            format!(": {}", abridge(&error, wanted.min(room - reserved - 2)))
        }
    };
    room -= length(&error);
    let mut notes = String::new();
    for note in [action.note, same_as_call.map(|id| format!("same as later call {id}"))].into_iter().flatten() {
        let note = format!(" {}", one_line(&note));
        if length(&note) + reserved <= room {
            room -= length(&note);
            notes += &note;
        }
    }
    let subject = if action.is_path { clip_start(&subject, room) } else { abridge(&subject, room) };
    let said = format!("{opening}{subject}{}", action.after);
    let stub = format!("{}{size}{notes}{verdict}{error}", said.trim_end());
    format!("{}{closing}", clip(&stub, STUB_CHARS - 1 - length(&closing)))
}

/// The start of a text on one line, in at most this many characters.
pub(crate) fn clip_line(text: &str, chars: usize) -> String {
    clip(&one_line(text), chars)
}

/// What a call does, as its stub would say it, such as "read src/main.rs".
pub(crate) fn describe_call(tool: &str, arguments: &str) -> String {
    let arguments = Call { tool, arguments: Some(&arguments.into()) }.arguments();
    let Action { before, subject, after, .. } = Action::of(tool, &arguments, &Outcome::read("", false));
    format!("{before}{}{after}", abridge(&one_line(&subject), STUB_CHARS / 2))
}

/// How a call ended, as its stub would say it after the call, such as " -> exit 2, 5 lines FAILED".
pub(crate) fn describe_result(tool: &str, text: &str) -> String {
    let is_output = action::runs_a_command(tool);
    let outcome = Outcome::read(text, is_output);
    let size = size(if is_output { Measure::Lines } else { Measure::Chars }, &outcome, text, 0);
    let size = size.replace(" lines output", if outcome.lines == 1 { " line" } else { " lines" });
    let error = abridge(&one_line(&outcome.error), ERROR_CHARS);
    format!("{size}{}{}{error}", verdict(&outcome), if error.is_empty() { "" } else { ": " })
}

/// The exit code, and how much the tool returned.
fn size(measure: Measure, outcome: &Outcome, text: &str, images: usize) -> String {
    let exit = outcome.exit.map(|code| format!(" -> exit {code}")).unwrap_or_default();
    let amount = match measure {
        _ if !outcome.ending.ran() => String::new(),
        Measure::Lines if outcome.exit.is_some() => format!(", {} lines output", grouped(outcome.lines)),
        Measure::Lines => format!(" ({} lines output)", grouped(outcome.lines)),
        Measure::Chars => format!(" ({} chars)", grouped(text.chars().count())),
    };
    if images == 0 { exit + &amount } else { format!("{exit}{amount} +{images} img") }
}

fn verdict(outcome: &Outcome) -> &'static str {
    match outcome.ending {
        Ending::Done if outcome.error.is_empty() => "",
        Ending::Done => " with errors",
        Ending::Running => " still running",
        // `grep`, `test` and `which` exit with 1 when they find nothing, so do not label that a failure.
        Ending::Failed if outcome.exit == Some(1) && outcome.error.is_empty() => "",
        Ending::Failed => " FAILED",
        Ending::Skipped => " SKIPPED",
        Ending::Blocked => " BLOCKED, not run",
        Ending::Refused => " BLOCKED, not run; the user said no, do not retry",
        Ending::AwaitingApproval => " awaiting the user's approval, not run",
    }
}

/// The body with a stub in place of each image. A list of parts keeps its text; any other body becomes one stub.
pub(super) fn without_images(body: &Value, handle: Handle) -> Value {
    let Some(parts) = body.as_array() else {
        let summary = body.get("text_summary").and_then(Value::as_str).map_or_else(|| content::text(body), Into::into);
        return format!("[screenshot removed] {} {handle}", clip(&one_line(&summary), 150)).into();
    };
    let stub = |image: &Value| {
        let kind = if image["type"] == "input_image" { "input_text" } else { "text" };
        json!({"type": kind, "text": format!("[screenshot removed to save context] {handle}")})
    };
    parts.iter().map(|part| if content::is_image(part) { stub(part) } else { part.clone() }).collect()
}
