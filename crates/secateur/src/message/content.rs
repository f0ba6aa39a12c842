//! A message's body: how the `content` column encodes it, and the text and images in it.

use std::borrow::Cow;

use serde_json::Value;

use crate::json;

/// Precedes a body that is JSON rather than plain text.
pub(crate) const MARKER: &str = "\0json:";

/// The bytes that the `content` column holds for a body; `None` is NULL.
pub(crate) fn encode(content: &Value) -> Option<Cow<'_, [u8]>> {
    match content {
        Value::Null => None,
        Value::String(text) if !text.starts_with(MARKER) => Some(text.as_bytes().into()),
        _ => Some(format!("{MARKER}{}", json::spell(content)).into_bytes().into()),
    }
}

/// Decodes the bytes of the `content` column. Invalid UTF-8 is replaced.
pub(crate) fn decode(stored: &[u8]) -> Value {
    let text = String::from_utf8_lossy(stored);
    let structured = text.strip_prefix(MARKER).and_then(|rest| json::parse(rest).ok());
    structured.unwrap_or_else(|| text.into_owned().into())
}

/// The parts of a body that is a list, or an object with a `content` list. Any other body has none.
pub(crate) fn parts(content: &Value) -> &[Value] {
    content.as_array().or_else(|| content.get("content")?.as_array()).map_or(&[], Vec::as_slice)
}

pub(crate) fn is_image(part: &Value) -> bool {
    matches!(part.get("type").and_then(Value::as_str), Some("image_url" | "input_image" | "image"))
}

pub(crate) fn count_images(content: &Value) -> usize {
    parts(content).iter().filter(|part| is_image(part)).count()
}

/// The URL of an image part in any provider's shape. Empty if it has none.
pub(super) fn url_of(image: &Value) -> String {
    let (url, source) = (&image["image_url"], &image["source"]);
    match source["media_type"].as_str().zip(source["data"].as_str()) {
        Some((kind, data)) => format!("data:{kind};base64,{data}"),
        None => url.as_str().or(url["url"].as_str()).or(source["url"].as_str()).unwrap_or_default().to_owned(),
    }
}

/// The text of a body, without its images. A part that is neither text nor an image is rendered as JSON.
pub(crate) fn text(content: &Value) -> Cow<'_, str> {
    fn of_part(part: &Value) -> Cow<'_, str> {
        let text = part.as_str().or_else(|| part.get("text")?.as_str());
        text.map_or_else(|| part.to_string().into(), Cow::from)
    }
    match content {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        _ if content.is_array() || content.get("_multimodal").is_some() => {
            let texts: Vec<_> = parts(content).iter().filter(|part| !is_image(part)).map(of_part).collect();
            match content.get("text_summary") {
                Some(summary) if texts.is_empty() => of_part(summary),
                _ => texts.join("\n").into(),
            }
        }
        _ => content.to_string().into(),
    }
}
