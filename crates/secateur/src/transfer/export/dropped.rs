//! Keeping the text that Markdown would drop. It takes `[ERROR]: refused` for the definition of a link, and drops a
//! table's surplus cells, a link's title and what follows the language on a fence.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Tag, TagEnd};

type Located<'a> = (Event<'a>, Range<usize>);

/// The events, with the dropped text as a block of its own after the block that it was in.
pub(super) fn with_dropped_text<'a>(source: &'a str, parsed: impl Iterator<Item = Located<'a>>) -> Vec<Located<'a>> {
    let (mut events, mut dropped) = (Vec::new(), Vec::new());
    let (mut shown_to, mut depth) = (0, 0);
    for (event, range) in parsed {
        let shown = match &event {
            Event::Start(Tag::CodeBlock(_) | Tag::Link { .. } | Tag::Image { .. }) => range.clone(),
            Event::Text(_) | Event::Code(_) | Event::Html(_) | Event::InlineHtml(_) => range.clone(),
            Event::Start(Tag::Item) => {
                let marker = source[range.clone()].bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b' ');
                range.start..range.start + marker.count()
            }
            _ => range.start..range.start,
        };
        dropped.extend(words_in(source.get(shown_to..shown.start).unwrap_or_default()));
        shown_to = shown_to.max(shown.end);
        if depth == 0 {
            add_block(&mut events, &mut dropped);
        }
        match &event {
            Event::Start(Tag::Link { title, .. } | Tag::Image { title, .. }) => dropped.extend(words_in(title)),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if info.contains(' ') => {
                dropped.extend(words_in(info));
            }
            _ => {}
        }
        depth += i64::from(matches!(event, Event::Start(_))) - i64::from(matches!(event, Event::End(_)));
        events.push((event, range));
    }
    dropped.extend(words_in(&source[shown_to..]));
    add_block(&mut events, &mut dropped);
    events
}

/// The lines that are more than Markdown's own punctuation.
fn words_in(text: &str) -> impl Iterator<Item = String> {
    text.lines().filter(|line| line.contains(char::is_alphanumeric)).map(|line| line.trim().to_owned())
}

fn add_block(events: &mut Vec<Located<'_>>, dropped: &mut Vec<String>) {
    if !dropped.is_empty() {
        let text = Event::Html(std::mem::take(dropped).join("\n").into());
        events.extend([Event::Start(Tag::HtmlBlock), text, Event::End(TagEnd::HtmlBlock)].map(|event| (event, 0..0)));
    }
}
