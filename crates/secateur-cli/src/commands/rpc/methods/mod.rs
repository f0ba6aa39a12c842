//! The RPC methods. Each is a struct of its params. The field names are part of the protocol and must never change.

mod append;
mod fit;
mod prune;
mod server;
mod sessions;
mod transcript;

pub(super) use append::{append_together, groupable_append};
use secateur::catalog::Listing;
use secateur::{Message, NewSession, Search};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::connection::Connection;
use super::fault::{Fault, Outcome};
use crate::commands::shared::spell_message;

trait Method {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize>;
}

/// What the concurrent mode needs to know of a method.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It ends before the next request is read.
    Immediate,
    Append,
    Write,
    Read,
    Search,
}

macro_rules! methods {
    ($($name:literal: $kind:ident => $params:ty,)*) => {
        const NAMES: &[&str] = &[$($name),*];

        pub(super) fn kind_of(method: &str) -> Kind {
            match method {
                $($name => Kind::$kind,)*
                _ => Kind::Immediate,
            }
        }

        /// Runs a method, and gives its result as JSON.
        pub(super) fn call(connection: &mut Connection, method: &str, params: &str) -> Outcome<String> {
            match method {
                $($name => run::<$params>(connection, params),)*
                _ => Err(Fault::unknown_method(method)),
            }
        }
    };
}

methods! {
    "version": Immediate => server::Version,
    "open": Immediate => server::Open,
    "release": Immediate => server::Release,
    "create_session": Write => NewSession,
    "session_info": Read => sessions::Info,
    "list_sessions": Read => Listing,
    "delete_session": Write => sessions::Delete,
    "delete_owner": Write => sessions::DeleteOwner,
    "fork": Write => sessions::Fork,
    "rename": Write => sessions::Rename,
    "end_session": Write => sessions::End,
    "set_model": Write => sessions::SetModel,
    "patch_model_config": Write => sessions::PatchModelConfig,
    "append": Append => append::Append<'_>,
    "messages": Read => transcript::Messages,
    "full_history": Read => transcript::FullHistory,
    "system_prompt": Read => sessions::SystemPrompt,
    "rewind": Write => transcript::Rewind,
    "pop": Write => transcript::Pop,
    "archive_and_compact": Write => transcript::ArchiveAndCompact<'_>,
    "history_page": Read => transcript::HistoryPage,
    "search": Search => Search,
    "search_frozen": Search => transcript::SearchFrozen,
    "plan": Read => prune::Plan<'_>,
    "prune": Write => prune::Prune,
    "fit": Write => fit::Fit,
    "summary_request": Write => fit::SummaryRequest,
    "rewrite_pruned_rows": Write => prune::RewritePrunedRows<'_>,
    "handle": Read => prune::HandleOf<'_>,
    "recall": Read => prune::Recall,
    "restore": Write => prune::Restore,
    "adopt_originals": Write => prune::AdoptOriginals,
}

fn run<'a, M: Method + Deserialize<'a>>(connection: &mut Connection, params: &'a str) -> Outcome<String> {
    Ok(serde_json::to_string(&parse_params::<M>(params)?.run(connection)?)?)
}

fn parse_params<'a, M: Deserialize<'a>>(params: &'a str) -> Outcome<M> {
    // Reject positional params. Serde would accept them, which would make field order part of the protocol.
    if !params.starts_with('{') {
        return Err(Fault::invalid_params("they must be an object"));
    }
    let method =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(params)).map_err(|error| {
            // The caller may never have seen this JSON, so a position in it would not help.
            let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            Fault::invalid_params(error.to_string().trim_end_matches(&position))
        })?;
    if params.contains("\"model_config") {
        require_exact_numbers(&serde_json::from_str(params).map_err(Fault::invalid_params)?)?;
    }
    Ok(method)
}

#[derive(Deserialize)]
struct ConfigParam<'a> {
    #[serde(borrow, alias = "model_config_patch")]
    model_config: Option<&'a RawValue>,
}

/// Rejects a `model_config` with a number that 64 bits cannot hold exactly. Messages keep such numbers, so this parses
/// it as part of a message, both exactly and rounded, and compares the two.
fn require_exact_numbers(param: &ConfigParam<'_>) -> Outcome<()> {
    let Some(config) = param.model_config else { return Ok(()) };
    let exact = format!(r#"{{"role": "user", "config": {}}}"#, config.get());
    let rounded = serde_json::from_str(&exact).map_err(Fault::invalid_params)?;
    match Message::from_json(&exact)? == Message::from_value(rounded)? {
        true => Ok(()),
        false => Err(Fault::invalid_params("a number has more digits than model_config keeps; give it as a string")),
    }
}

fn parse_messages(param: &str, raw: &[&RawValue]) -> Outcome<Vec<Message>> {
    raw.iter().enumerate().map(|(at, raw)| parse_message(format_args!("{param}[{at}]"), raw)).collect()
}

fn parse_message(place: impl std::fmt::Display, raw: &RawValue) -> Outcome<Message> {
    Message::from_json(raw.get()).map_err(|error| Fault::from(error).at(place))
}
