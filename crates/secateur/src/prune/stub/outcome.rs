//! Parses a tool result for its status, exit code and error. Knows the formats of Hermes, Claude Code, Codex and pi.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::line::{COLOUR_CODE, pattern};
use crate::json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    Running,
    Failed,
    Skipped,
    Blocked,
    /// The user declined the call.
    Refused,
    AwaitingApproval,
}

impl Ending {
    pub(super) fn ran(self) -> bool {
        !matches!(self, Self::Blocked | Self::Refused | Self::AwaitingApproval)
    }
}

pub(super) struct Outcome {
    pub(super) ending: Ending,
    pub(super) exit: Option<i64>,
    /// The error message, or empty. A command that exited with 0 can have one too, since a pipe can hide a failure.
    pub(super) error: String,
    /// The number of output lines, not counting any JSON wrapper.
    pub(super) lines: usize,
    /// The result's keys, if it is a JSON object.
    pub(super) fields: Map<String, Value>,
}

/// Patterns for lines that state an error, the most specific first.
static ERROR_LINES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"(?m)^[ \t]*(--- FAIL|panic:|FAILED |thread '[^\n]*panicked)[^\n]*",
        r"(?m)^[^\n]*((?-u:\b)([A-Za-z]*(Error|Exception)( \[[A-Z_]+\])?:|(error|fatal|ERROR|FATAL)(\[[A-Z0-9]+\])?:|error TS[0-9])|\.[a-z]+:[0-9]+:[0-9]+: |× )[^\n]*",
        r"(?m)^[^\n]*(?i-u:\b(error|fail|failed|denied|not found|no such|cannot|unable|undefined|timed out|invalid)\b)[^\n]*",
    ]
    .map(pattern)
});

/// Failure lines of test runners and compilers. The patterns are strict, so that printed source code does not match.
static REPORTED_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)^( *--- FAIL:|FAIL\t|FAILED [^ \n]+::|panic: |thread '[^\n]*panicked|(error(\[E[0-9]+\])?|fatal): ",
        r"|npm (error|ERR!) |[A-Za-z]+(Error|Exception): |[^ \n]+: error( TS[0-9]+)?: )[^\n]*",
    ))
});

/// How a plain-text result starts when the tool itself failed.
static FAILED_OPENING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^((?i-u:error|fatal|failed)( [^\n:]{0,80})?:|(Error|Failed) (?-u:[a-z])|[A-Za-z]+(Error|Exception):|E[A-Z]{4,}:",
        r"|[a-z_]+( [a-z]+)? failed(:| for)|Traceback \(most recent|Could not find |\[?(Tool|Command) execution failed)",
    ))
});

impl Outcome {
    pub(super) fn read(body: &str, is_command: bool) -> Self {
        let trimmed = body.trim_start();
        // Hermes sometimes appends a notice to the JSON, so only the first value is read.
        let first_value = || serde_json::Deserializer::from_str(&json::mend(trimmed)).into_iter().next()?.ok();
        match trimmed.starts_with('{').then(first_value).flatten() {
            Some(Value::Object(fields)) => Self::of_json(fields, body, is_command),
            _ => Self::of_text(trimmed, is_command),
        }
    }

    fn of_json(fields: Map<String, Value>, body: &str, is_command: bool) -> Self {
        let text = |key: &str| fields.get(key).and_then(Value::as_str).unwrap_or_default();
        let output = ["output", "content", "stdout", "result"].into_iter().map(text).find(|text| !text.is_empty());
        let exit = ["exit_code", "returncode", "exitCode"].iter().find_map(|key| fields.get(*key)?.as_i64());
        let exit = exit.or_else(|| fields.get("metadata")?.get("exit_code")?.as_i64());
        let job = |key: &str| fields.get("job").and_then(|job| job.get(key));
        let stated = [fields.get("error"), job("execution_error")].into_iter().flatten().find_map(error_text);
        let is = |key: &str, value: bool| fields.get(key).is_some_and(|flag| flag == value);
        let status = text("status");
        let failed = stated.is_some()
            || is("success", false)
            || is("is_error", true)
            || is("isError", true)
            || job("execution_success").is_some_and(|flag| flag == false)
            || matches!(status, "error" | "failed" | "timeout")
            || exit.is_some_and(|code| code != 0) && text("completion_reason") != "killed";
        let skipped = job("execution_skipped").and_then(error_text);
        let ending = match &stated {
            _ if status == "pending_approval" => Ending::AwaitingApproval,
            Some(error) if status == "blocked" || error.starts_with("BLOCKED") => blocked(error),
            _ if failed => Ending::Failed,
            _ if skipped.is_some() => Ending::Skipped,
            _ if status == "running" => Ending::Running,
            _ => Ending::Done,
        };
        let error = match ending {
            Ending::Failed | Ending::Blocked => stated.unwrap_or_else(|| {
                let said = [text("stderr"), output.unwrap_or_default(), text("message")];
                error_line(said.into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default())
            }),
            Ending::Skipped => skipped.unwrap_or_default(),
            Ending::Done | Ending::Running if is_command => reported_failure(output.unwrap_or_default()),
            _ => String::new(),
        };
        let lines = count_lines(output.unwrap_or(if fields.contains_key("output") { "" } else { body }));
        Self { ending, exit: exit.filter(|_| ending.ran()), error, lines, fields }
    }

    fn of_text(body: &str, is_command: bool) -> Self {
        let (exit, running, output) = split_status(body);
        let last_line = body.trim_end().rsplit('\n').next().unwrap_or_default();
        let (ending, error) = if body.starts_with("BLOCKED") {
            (blocked(body), body.trim_start_matches("BLOCKED").trim_start_matches(':').to_owned())
        } else if body.starts_with("The user doesn't want to proceed") {
            (Ending::Refused, body.split_once("the user said:").map_or("", |(_, said)| said).to_owned())
        } else if let Some(error) = body.strip_prefix("<tool_use_error>") {
            (Ending::Failed, error.trim_end().trim_end_matches("</tool_use_error>").to_owned())
        } else if exit.is_some_and(|code| code != 0) || exit.is_none() && body.starts_with("Traceback (most recent") {
            (Ending::Failed, error_line(output))
        } else if last_line == "Command aborted" || last_line.starts_with("Command timed out") {
            (Ending::Failed, last_line.to_owned())
        } else if exit.is_none() && FAILED_OPENING.is_match(body) {
            (Ending::Failed, body.to_owned())
        } else {
            let error = if is_command { reported_failure(output) } else { String::new() };
            (if running { Ending::Running } else { Ending::Done }, error)
        };
        Self { ending, exit, error, lines: count_lines(output), fields: Map::new() }
    }
}

/// Splits a plain-text result into its exit code, whether the command is still running, and its output.
fn split_status(body: &str) -> (Option<i64>, bool, &str) {
    let code_after = |line: &str, opening: &str| line.strip_prefix(opening)?.trim().parse::<i64>().ok();
    let (first_line, rest) = body.split_once('\n').unwrap_or((body, ""));
    let has_header = ["Chunk ID:", "Command:", "Wall time:", "Exit code:"].iter().any(|key| body.starts_with(key));
    if let Some((header, output)) = body.split_once("\nOutput:").filter(|_| has_header) {
        let code = |line| code_after(line, "Process exited with code").or_else(|| code_after(line, "Exit code:"));
        let output = output.strip_prefix('\n').unwrap_or(output);
        return (header.lines().rev().find_map(code), header.contains("\nProcess running"), output);
    }
    if let Some(code) = code_after(first_line, "Exit code ").or_else(|| code_after(first_line, "Exit code:")) {
        return (Some(code), false, rest);
    }
    if let Some((output, last_line)) = body.trim_end().rsplit_once('\n')
        && let Some(code) = code_after(last_line, "Command exited with code")
    {
        return (Some(code), false, output.trim_end());
    }
    // Truncated JSON does not parse, but may still contain the exit code.
    let cut_short = body.starts_with('{').then(|| body.split_once("\"exit_code\":")).flatten();
    let digits = cut_short.and_then(|(_, rest)| rest.split([',', '}']).next());
    (digits.and_then(|digits| digits.trim().parse().ok()), false, body)
}

fn blocked(error: &str) -> Ending {
    if error.contains("NOT consented") { Ending::Refused } else { Ending::Blocked }
}

fn error_text(error: &Value) -> Option<String> {
    match error {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(String::new()),
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(number) if number.as_i64() == Some(0) => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Object(members) if members.is_empty() => None,
        _ => Some(error.get("message").and_then(Value::as_str).map_or_else(|| error.to_string(), str::to_owned)),
    }
}

/// The line of a failed command's output that best says why.
fn error_line(output: &str) -> String {
    let plain = COLOUR_CODE.replace_all(output, "");
    // Source lines quoted in a traceback, debug logs and minified code mention errors without being one.
    let is_noise = |line: &&str| line.starts_with("debug") || line.starts_with("    raise ") || line.len() > 1000;
    let stated = ERROR_LINES.iter().find_map(|kind| kind.find_iter(&plain).map(|m| m.as_str()).find(|l| !is_noise(l)));
    stated.unwrap_or(plain.trim()).to_owned()
}

fn reported_failure(output: &str) -> String {
    let plain = COLOUR_CODE.replace_all(output, "");
    REPORTED_FAILURE.find(&plain).map_or("", |line| line.as_str()).to_owned()
}

fn count_lines(text: &str) -> usize {
    if text.trim().is_empty() { 0 } else { text.lines().count() }
}
