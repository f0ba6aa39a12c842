//! The methods. Each is a struct of its params, whose names are promised for ever.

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
    "rewind" => transcript::Rewind,
    "pop" => transcript::Pop,
    "archive_and_compact" => transcript::ArchiveAndCompact<'_>,
    "search" => Search,
    "search_frozen" => transcript::SearchFrozen,
    "plan" => prune::Plan<'_>,
    "prune" => prune::Prune,
    "rewrite_pruned_rows" => prune::RewritePrunedRows<'_>,
    "handle" => prune::HandleOf<'_>,
    "recall" => prune::Recall,
    "restore" => prune::Restore,
    "adopt_originals" => prune::AdoptOriginals,
}

fn run<'a, M: Method + Deserialize<'a>>(connection: &mut Connection, params: &'a str) -> Outcome<String> {
    // Serde would fill a struct from a list, which would make a promise of the order of its fields.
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

/// A message keeps numbers of any size, but the library takes a `model_config` with numbers of 64 bits.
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
