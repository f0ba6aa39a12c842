//! The error object of a reply: a JSON-RPC code, and a `kind` for programs to act on.

use std::fmt::Display;

use secateur::{ErrorKind, Refusal};
use serde::Serialize;

use super::MAX_REQUEST_BYTES;

/// Messages are truncated to this length, since they may quote a huge request.
const MAX_MESSAGE_CHARS: usize = 1000;

pub(super) type Outcome<T> = Result<T, Fault>;

#[derive(Debug, Clone, Serialize)]
pub(super) struct Fault {
    code: i32,
    message: String,
    data: Data,
}

#[derive(Debug, Clone, Serialize)]
struct Data {
    kind: Kind,
    hint: Option<String>,
    refusal: Option<Refusal>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    ParseError,
    InvalidRequest,
    UnknownMethod,
    InvalidParams,
    #[serde(untagged)]
    Library(ErrorKind),
}

impl Fault {
    fn new(code: i32, kind: Kind, message: impl Display, hint: Option<&str>) -> Self {
        let message = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code, message, data: Data { kind, hint: hint.map(str::to_owned), refusal: None } }
    }

    pub(super) fn unparsable(why: impl Display) -> Self {
        let hint = "send each request as one line of JSON in UTF-8";
        Self::new(-32700, Kind::ParseError, format_args!("the request is not JSON: {why}"), Some(hint))
    }

    pub(super) fn invalid_request(why: impl Display) -> Self {
        let hint = r#"a request looks like {"jsonrpc": "2.0", "id": 1, "method": "version", "params": {}}"#;
        Self::new(-32600, Kind::InvalidRequest, why, Some(hint))
    }

    pub(super) fn oversized() -> Self {
        let message = format!("the request is longer than {} MiB; nothing was written", MAX_REQUEST_BYTES >> 20);
        Self::new(-32600, Kind::Library(ErrorKind::LimitExceeded), message, Some("send fewer or smaller messages"))
    }

    pub(super) fn unknown_method(method: &str) -> Self {
        let hint = "the method `version` lists the others";
        Self::new(-32601, Kind::UnknownMethod, format_args!("there is no method {method:?}"), Some(hint))
    }

    pub(super) fn invalid_params(why: impl Display) -> Self {
        let hint = "give the parameters by name, as docs/rpc.md lists them";
        Self::new(-32602, Kind::InvalidParams, format_args!("invalid params: {why}"), Some(hint))
    }

    pub(super) fn stale(session_id: &str) -> Self {
        let message = format!("session {session_id:?} was changed by another writer; nothing was written");
        let mut fault = Self::new(-32000, Kind::Library(ErrorKind::Stale), message, Some("reload it and plan again"));
        fault.data.refusal = Some(Refusal::Changed);
        fault
    }

    /// Prefixes the message with the place in the request that caused the error.
    pub(super) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl From<secateur::Error> for Fault {
    fn from(error: secateur::Error) -> Self {
        let mut fault = Self::new(-32000, Kind::Library(error.kind()), &error, error.hint());
        fault.data.refusal = error.refusal();
        fault
    }
}

/// A result that cannot be written as JSON, such as a path that is not UTF-8.
impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::new(-32603, Kind::Library(ErrorKind::Io), format_args!("cannot write the result: {error}"), None)
    }
}
