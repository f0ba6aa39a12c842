//! The RPC methods. Each is a struct of its params. The field names are part of the protocol and must never change.

mod fit;
mod prune;
mod server;
mod sessions;
mod transcript;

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

macro_rules! methods {
    ($($name:literal => $params:ty,)*) => {
        const NAMES: &[&str] = &[$($name),*];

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
    "version" => server::Version,
    "open" => server::Open,
    "release" => server::Release,
    "create_session" => NewSession,
    "session_info" => sessions::Info,
    "list_sessions" => Listing,
    "delete_session" => sessions::Delete,
    "end_session" => sessions::End,
    "set_model" => sessions::SetModel,
    "patch_model_config" => sessions::PatchModelConfig,
    "append" => transcript::Append<'_>,
    "messages" => transcript::Messages,
    "full_history" => transcript::FullHistory,
    "system_prompt" => sessions::SystemPrompt,
    "rewind" => transcript::Rewind,
    "pop" => transcript::Pop,
    "archive_and_compact" => transcript::ArchiveAndCompact<'_>,
    "history_page" => transcript::HistoryPage,
    "search" => Search,
    "search_frozen" => transcript::SearchFrozen,
    "plan" => prune::Plan<'_>,
    "prune" => prune::Prune,
    "fit" => fit::Fit,
    "summary_request" => fit::SummaryRequest,
    "rewrite_pruned_rows" => prune::RewritePrunedRows<'_>,
    "handle" => prune::HandleOf<'_>,
    "recall" => prune::Recall,
    "restore" => prune::Restore,
    "adopt_originals" => prune::AdoptOriginals,
}

fn run<'a, M: Method + Deserialize<'a>>(connection: &mut Connection, params: &'a str) -> Outcome<String> {
    // Reject positional params. Serde would accept them, which would make field order part of the protocol.
    if !params.starts_with('{') {
        return Err(Fault::invalid_params("they must be an object"));
    }
    let method: M = serde_json::from_str(params).map_err(Fault::invalid_params)?;
    if params.contains("\"model_config") {
        require_exact_numbers(&serde_json::from_str(params).map_err(Fault::invalid_params)?)?;
    }
    Ok(serde_json::to_string(&method.run(connection)?)?)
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
