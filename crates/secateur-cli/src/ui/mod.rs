//! The terminal. Results go to stdout; notes, warnings, questions and progress go to stderr.

mod progress;
mod signals;
pub(crate) mod text;

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use serde_json::Value;

use crate::failure::failed;
pub(crate) use progress::{Bar, is_stop_requested};

thread_local! {
    /// While this is set, JSON results go into it instead of to stdout.
    static COLLECTED: RefCell<Option<Vec<Value>>> = const { RefCell::new(None) };
    /// The flag that chose the store, such as `-p work`.
    static STORE_FLAG: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Adds this flag to each command that a later message suggests, so that it acts on the same store as typed.
pub(crate) fn suggest_commands_with(flag: Option<String>) {
    STORE_FLAG.set(flag);
}

pub(crate) fn with_store_flag(message: String) -> String {
    let Some(flag) = STORE_FLAG.with_borrow(Clone::clone) else { return message };
    let complete =
        |part: &str| match part.starts_with("secateur ") && !part.contains(" --db ") && !part.ends_with(&flag) {
            true => format!("{part} {flag}"),
            false => part.to_owned(),
        };
    message.split('`').map(complete).collect::<Vec<_>>().join("`")
}

/// Runs a command, and returns the JSON results that it would have printed. Text is printed as usual.
pub(crate) fn collect_json<T>(command: impl FnOnce() -> T) -> (T, Vec<Value>) {
    COLLECTED.set(Some(Vec::new()));
    (command(), COLLECTED.take().unwrap_or_default())
}

/// The global flags that control output and confirmation.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ui {
    pub(crate) json: bool,
    pub(crate) yes: bool,
}

impl Ui {
    /// Prints a command's result: as JSON, or as text written by `for_people`. Escape stored text with [`text::line`]
    /// or [`text::block`] first. Styles are dropped if stdout is not a terminal or `NO_COLOR` is set.
    ///
    /// A closed pipe, as with `| head`, is not an error: the command continues and keeps its own exit status.
    pub(crate) fn print(
        self,
        result: &impl Serialize,
        for_people: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        if self.json && COLLECTED.with_borrow(Option::is_some) {
            let result = serde_json::to_value(result)?;
            COLLECTED.with_borrow_mut(|collected| collected.get_or_insert_default().push(result));
            return Ok(());
        }
        let mut out = BufWriter::new(anstream::stdout().lock());
        let written = match self.json {
            true => writeln!(out, "{}", text::json(&serde_json::to_string_pretty(result)?)),
            false => for_people(&mut out),
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(failed(format!("the result could not be printed: {error}"), "check where stdout leads"))
            }
            _ => Ok(()),
        }
    }

    /// Asks for confirmation, and fails if it is not given. Without a terminal, `--yes` is required.
    pub(crate) fn confirm(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            let hint = "add --yes to go ahead, or --dry-run to see what would happen";
            return Err(failed("this needs your confirmation, and there is no terminal; nothing was changed", hint));
        }
        write!(io::stderr(), "{} [y/N] ", text::line(question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(failed("cancelled; nothing was changed", "answer `y`, or add --yes, to go ahead")),
        }
    }
}

pub(crate) fn store(name: impl Display) {
    labelled("store", AnsiColor::Green, name);
}

pub(crate) fn note(message: impl Display) {
    labelled("note", AnsiColor::Cyan, message);
}

pub(crate) fn hint(message: impl Display) {
    labelled("hint", AnsiColor::Cyan, message);
}

pub(crate) fn warn(message: impl Display) {
    labelled("warning", AnsiColor::Yellow, message);
}

pub(crate) fn error(message: impl Display) {
    labelled("error", AnsiColor::Red, message);
}

fn labelled(label: &str, colour: AnsiColor, message: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    // With stderr gone there is nowhere left to report to.
    let _ =
        writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", text::block(&with_store_flag(message.to_string())));
}

/// Sends the library's log to stderr: warnings always, and INFO with `-v`.
pub(crate) fn start_logging(verbose: bool) {
    let level = if verbose { tracing::Level::INFO } else { tracing::Level::WARN };
    let log = tracing_subscriber::fmt().with_max_level(level).without_time().with_target(false);
    log.with_writer(|| Log).log_internal_errors(false).init();
}

/// Writes the log to stderr with control characters escaped, as it quotes paths and stored text. Each write is one
/// line.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(text::block(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
