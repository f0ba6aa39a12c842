//! Folded rows as plain text, for a model to read.

use crate::message::{Message, content, name_and_arguments};

pub(crate) fn render(row: &Message) -> String {
    let call_id = row.tool_call_id().map(|id| format!(" {id}")).unwrap_or_default();
    let mut lines = vec![format!("--- {}{call_id}", row.role())];
    let in_note = row.body_in_note();
    let row = in_note.as_ref().unwrap_or(row);
    lines.extend(row.text_at("refusal").map(String::from));
    let text = row.text();
    if !text.is_empty() {
        lines.push(text.into_owned());
    }
    if content::count_images(row.content()) > 0 {
        lines.push(format!("[with images] {}", row.body_handle()));
    }
    for (call, id) in row.tool_calls().iter().zip(row.call_ids()) {
        let [name, arguments] = <[_; 2]>::from(name_and_arguments(call)).map(content::text);
        lines.push(format!("-> {} {name} {arguments}", id.unwrap_or_default()));
    }
    lines.join("\n") + "\n"
}
