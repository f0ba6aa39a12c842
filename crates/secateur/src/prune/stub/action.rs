//! Describes a tool call for its stub, such as "read src/main.rs", from the tool's name and arguments.

use serde_json::{Map, Value};

use super::line::{clip, grouped, one_line};
use super::outcome::{Ending, Outcome};

const PATH_KEYS: &[&str] = &["path", "file_path", "filePath", "notebook_path", "filename", "file"];

const SHELLS: &[&str] =
    &["terminal", "bash", "exec_command", "shell", "shell_command", "local_shell", "run_shell_command"];

/// Whether the tool's result is what a program printed.
pub(super) fn runs_a_command(tool: &str) -> bool {
    let tool = tool.to_ascii_lowercase();
    SHELLS.contains(&tool.as_str()) || tool == "execute_code" || tool == "write_stdin"
}

/// The unit in which a stub states the result's size.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Lines,
    Chars,
}

/// A description of a call, printed as `before`, `subject`, `after`. Only the subject is truncated to fit.
pub(super) struct Action {
    pub(super) before: &'static str,
    pub(super) subject: String,
    pub(super) after: &'static str,
    pub(super) is_path: bool,
    pub(super) measure: Measure,
    /// Extra detail. It is never truncated: if it does not fit, it is left out.
    pub(super) note: Option<String>,
}

impl Action {
    pub(super) fn of(tool: &str, arguments: &Map<String, Value>, outcome: &Outcome) -> Self {
        let arguments = Arguments(arguments);
        let tool = tool.to_ascii_lowercase();
        Self::on_shell(&tool, &arguments, outcome)
            .or_else(|| Self::on_files(&tool, &arguments, outcome))
            .or_else(|| Self::on_web(&tool, &arguments))
            .or_else(|| Self::on_agent(&tool, &arguments, outcome))
            .unwrap_or_else(|| Self::plain(arguments.first_two()))
    }

    fn new(before: &'static str, subject: String, after: &'static str) -> Self {
        Self { before, subject, after, is_path: false, measure: Measure::Chars, note: None }
    }

    fn plain(subject: String) -> Self {
        Self::new("", subject, "")
    }

    fn on_shell(tool: &str, arguments: &Arguments<'_>, outcome: &Outcome) -> Option<Self> {
        let action = match tool {
            _ if SHELLS.contains(&tool) => {
                let command = arguments.any(&["command", "cmd"]).unwrap_or_default();
                let before = if outcome.ending.ran() { "ran `" } else { "`" };
                Self::new(before, without_leading_cd(&command).to_owned(), "`")
            }
            "execute_code" => Self::new("`", arguments.any(&["code"])?, "`"),
            "write_stdin" => match (arguments.any(&["chars"]), arguments.any(&["session_id"])?) {
                (Some(input), session) => Self::plain(format!("session {session} was sent {input:?}")),
                (None, session) => Self::new("polled session ", session, ""),
            },
            _ => return None,
        };
        Some(Self { measure: Measure::Lines, ..action })
    }

    fn on_files(tool: &str, arguments: &Arguments<'_>, outcome: &Outcome) -> Option<Self> {
        let on_path = |verb: &'static str, path: String| {
            let before = if outcome.ending == Ending::Done { verb } else { "" };
            Self { is_path: true, ..Self::new(before, path, "") }
        };
        let path = arguments.any(PATH_KEYS);
        Some(match tool {
            "read_file" | "read" | "view" => {
                let offset = arguments.any(&["offset"]).map(|line| format!(" from line {}", clip(&line, 12)));
                on_path("read ", path? + &offset.unwrap_or_default())
            }
            "write_file" | "write" => {
                let written = arguments.any(&["content"]).filter(|_| outcome.ending == Ending::Done);
                let lines = written.map(|text| format!(", {} lines", grouped(text.lines().count())));
                on_path("wrote to ", path? + &lines.unwrap_or_default())
            }
            "edit" | "multiedit" | "notebookedit" | "patch" | "apply_patch" => {
                on_path("edited ", path.or_else(|| patched_files(&arguments.any(&["input", "patch"])?))?)
            }
            "search_files" | "grep" | "glob" | "find" => {
                let pattern = clip(&one_line(&arguments.any(&["pattern", "query"])?), 60);
                let subject = format!("'{pattern}' in {}", path.as_deref().unwrap_or("."));
                let matches = outcome.fields.get("total_count").and_then(Value::as_u64);
                let measure = if outcome.fields.is_empty() { Measure::Lines } else { Measure::Chars };
                let note = matches.map(|count| format!("-> {count} matches"));
                Self { note, measure, ..Self::new("search for ", subject, "") }
            }
            _ => return None,
        })
    }

    fn on_web(tool: &str, arguments: &Arguments<'_>) -> Option<Self> {
        Some(match tool {
            "web_search" | "websearch" => Self::new("query='", arguments.any(&["query", "search_query"])?, "'"),
            "web_extract" => {
                let urls = arguments.0.get("urls")?.as_array()?;
                let first = urls.first().map(|url| spelled(url.get("url").unwrap_or(url)))?;
                Self { note: (urls.len() > 1).then(|| format!("(+{} more)", urls.len() - 1)), ..Self::plain(first) }
            }
            _ if tool == "webfetch" || tool.starts_with("browser_") => Self::plain(arguments.any(&["url"])?),
            _ => return None,
        })
    }

    fn on_agent(tool: &str, arguments: &Arguments<'_>, outcome: &Outcome) -> Option<Self> {
        let words = |keys: &[&str]| keys.iter().filter_map(|key| arguments.any(&[key])).collect::<Vec<_>>().join(" ");
        Some(match tool {
            "delegate_task" | "task" | "agent" | "spawn_agent" | "vision_analyze" => {
                Self::new("'", arguments.any(&["goal", "description", "question", "message", "prompt"])?, "'")
            }
            "skill_view" => {
                let name = arguments.any(&["name"])?;
                // Hermes looks for this marker to learn which skills must be loaded again.
                let marker = format!("[SKILL_PRUNED: reload with skill_view(name='{name}')]");
                Self { note: (outcome.ending == Ending::Done).then_some(marker), ..Self::new("name=", name, "") }
            }
            "skill_manage" | "memory" | "cronjob_manage" | "process_manage" => {
                arguments.any(&["action"])?;
                Self::plain(words(&["action", "name", "target", "job_id", "session_id"]))
            }
            "todo" | "todo_list" | "todowrite" | "update_plan" => Self::new("task list", String::new(), ""),
            "clarify" => {
                let each = outcome.fields.get("responses").and_then(Value::as_array).into_iter().flatten();
                let answers =
                    each.filter_map(|entry| entry.get("user_response")).chain(outcome.fields.get("user_response"));
                match answers.filter(|answer| !answer.is_null()).map(Value::to_string).collect::<Vec<_>>().join(", ") {
                    answers if answers.is_empty() => Self::new("asked user a question", answers, ""),
                    answers => Self::new("user responded: ", answers, ""),
                }
            }
            _ => return None,
        })
    }
}

struct Arguments<'a>(&'a Map<String, Value>);

impl Arguments<'_> {
    /// The first of these arguments that has a value.
    fn any(&self, keys: &[&str]) -> Option<String> {
        keys.iter()
            .filter_map(|key| self.0.get(*key))
            .filter(|value| !value.is_null())
            .map(spelled)
            .find(|v| !v.is_empty())
    }

    fn first_two(&self) -> String {
        let pair = |(key, value): (&String, &Value)| format!("{key}={}", clip(&one_line(&spelled(value)), 40));
        self.0.iter().take(2).map(pair).collect::<Vec<_>>().join(" ")
    }
}

fn spelled(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(words) if words.iter().all(Value::is_string) => {
            words.iter().map(spelled).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

/// Strips `cd DIR && ` from a long command, so that the directory does not use up the stub's space.
fn without_leading_cd(command: &str) -> &str {
    let step = command.strip_prefix("cd ").and_then(|rest| rest.split_once(" && "));
    step.filter(|(folder, _)| command.len() > 48 && !folder.contains(' ')).map_or(command, |(_, rest)| rest)
}

fn patched_files(patch: &str) -> Option<String> {
    let files = patch.lines().filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(" File: ")?.1));
    match files.collect::<Vec<_>>().as_slice() {
        [] => None,
        [only] => Some((*only).to_owned()),
        [first, others @ ..] => Some(format!("{first} (+{} more)", others.len())),
    }
}
