//! The JSON-RPC 2.0 envelope: requests, notifications and batches. It knows nothing of the methods.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::fault::{Fault, Outcome};
use crate::commands::serving::lines::Line;

const MAX_BATCH: usize = 1000;

/// Members are kept as raw JSON: the id must be echoed exactly, and `params` may hold lone surrogates, which `Value`
/// rejects.
#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// The reply to a line, if it gets one. `call` takes a method's name and its params, and gives the result as JSON.
pub(super) fn answer(line: &Line, mut call: impl FnMut(&str, &str) -> Outcome<String>) -> Option<String> {
    let Some(bytes) = line.trimmed() else { return Some(refusal(Fault::oversized())) };
    let reply = match bytes.first()? {
        b'[' => serde_json::from_slice(bytes).map(|batch: Vec<_>| answer_batch(&batch, &mut call)),
        _ => serde_json::from_slice(bytes).map(|request| answer_one(request, &mut call)),
    };
    reply.unwrap_or_else(|error| Some(refusal(Fault::unparsable(error))))
}

fn answer_batch(batch: &[&RawValue], call: &mut impl FnMut(&str, &str) -> Outcome<String>) -> Option<String> {
    if !(1..=MAX_BATCH).contains(&batch.len()) {
        return Some(refusal(Fault::invalid_request(format_args!("a batch holds from 1 to {MAX_BATCH} requests"))));
    }
    let replies: Vec<_> = batch.iter().filter_map(|request| answer_one(request, call)).collect();
    (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
}

fn answer_one(request: &RawValue, call: &mut impl FnMut(&str, &str) -> Outcome<String>) -> Option<String> {
    Call::of(request).map_or_else(Some, |request| request.reply(call(&request.method, &request.params)))
}

/// A well-formed request.
pub(super) struct Call<'a> {
    /// `None` for a notification.
    id: Option<String>,
    pub(super) method: String,
    pub(super) params: Cow<'a, str>,
}

impl<'a> Call<'a> {
    /// The request on a line that may not be a batch, or else the reply to that line. `None` for a blank line.
    pub(super) fn on(line: &'a Line) -> Option<Result<Self, String>> {
        let Some(bytes) = line.trimmed() else { return Some(Err(refusal(Fault::oversized()))) };
        Some(match bytes.first()? {
            b'[' => Err(refusal(Fault::invalid_request("the concurrent mode takes no batch"))),
            _ => serde_json::from_slice(bytes).map_err(|error| refusal(Fault::unparsable(error))).and_then(Self::of),
        })
    }

    /// The error is the reply.
    fn of(json: &'a RawValue) -> Result<Self, String> {
        let request = Request::parse(json.get()).map_err(refusal)?;
        let id = request.id.map(RawValue::get);
        let method = request.method().map_err(|fault| reply(id.unwrap_or("null"), Err(fault)))?;
        Ok(Self { id: id.map(str::to_owned), method, params: request.params.map_or("{}", RawValue::get).into() })
    }

    pub(super) fn into_owned(self) -> Call<'static> {
        Call { id: self.id, method: self.method, params: self.params.into_owned().into() }
    }

    pub(super) fn reply(&self, outcome: Outcome<String>) -> Option<String> {
        self.id.as_ref().map(|id| reply(id, outcome))
    }
}

/// Writes the replies in one piece, a line each.
pub(super) fn send(replies: impl IntoIterator<Item = String>) -> io::Result<()> {
    let lines = replies.into_iter().map(|reply| reply + "\n").reduce(|all, next| all + &next);
    let mut stdout = io::stdout().lock();
    stdout.write_all(lines.unwrap_or_default().as_bytes())?;
    stdout.flush()
}

impl<'a> Request<'a> {
    fn parse(json: &'a str) -> Outcome<Self> {
        if !json.starts_with('{') {
            return Err(Fault::invalid_request("a request must be a JSON object"));
        }
        let request: Self = serde_json::from_str(json).map_err(Fault::invalid_request)?;
        match request.id.is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f'])) {
            true => Err(Fault::invalid_request("\"id\" must be a string, a number or null")),
            false => Ok(request),
        }
    }

    fn method(&self) -> Outcome<String> {
        let text = |member: Option<&RawValue>| serde_json::from_str::<String>(member?.get()).ok();
        if text(self.jsonrpc).as_deref() != Some("2.0") {
            return Err(Fault::invalid_request("\"jsonrpc\" must be \"2.0\""));
        }
        text(self.method).ok_or_else(|| Fault::invalid_request("\"method\" must be a string"))
    }
}

/// The reply to a request whose id is unknown.
fn refusal(fault: Fault) -> String {
    reply("null", Err(fault))
}

fn reply(id: &str, outcome: Outcome<String>) -> String {
    match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(fault) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, serde_json::json!(fault)),
    }
}
