//! Rendering a message's Markdown as HTML that runs nothing and fetches nothing.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::dropped::with_dropped_text;
use super::shown::printable;

const SAFE_LINKS: [&str; 3] = ["https://", "http://", "mailto:"];

/// HTML in the text is shown as text, and an image becomes a link. A link that is not to the web is shown as its text.
pub(super) fn rendered(markdown: &str) -> String {
    let source = printable(markdown);
    // For each link or image that has begun: the address to show as text after it, or `None` if it is a real link.
    let mut open_links = Vec::new();
    let parser = Parser::new_ext(&source, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let events = with_dropped_text(&source, parser.into_offset_iter()).into_iter().map(|(event, range)| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Html("<p class=\"markup\">".into()),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        // People who type an entity mean to show it.
        Event::Text(_) if source[range.clone()].starts_with('&') && source[range.clone()].ends_with(';') => {
            Event::Text(source[range].into())
        }
        Event::Text(text) if is_in_windows_path(&source, range.start) && !text.starts_with(char::is_alphanumeric) => {
            Event::Text(format!("\\{text}").into())
        }
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::CodeBlock(_)) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::Start(Tag::Heading { level, .. }) => Event::Html(format!("<{}>", demoted(level)).into()),
        Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(demoted(level))),
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            let is_safe = SAFE_LINKS.iter().any(|start| dest_url.starts_with(start));
            let address = html_escape::encode_double_quoted_attribute(&dest_url);
            let opening = if is_safe { format!("<a href=\"{address}\" rel=\"noreferrer\">") } else { String::new() };
            open_links.push((!is_safe).then_some(dest_url));
            Event::InlineHtml(opening.into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => match open_links.pop().flatten() {
            Some(address) => Event::Text(format!(" ({address})").into()),
            None => Event::End(TagEnd::Link),
        },
        other => other,
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

/// Whether a backslash of a path such as `C:\Users\` or `\\server\` comes just before `at`. Markdown takes it for an
/// escape.
fn is_in_windows_path(source: &str, at: usize) -> bool {
    const LONGEST_PATH: usize = 260;
    let recent = &source[source.ceil_char_boundary(at.saturating_sub(LONGEST_PATH))..at];
    let word = recent.rsplit(char::is_whitespace).next().unwrap_or_default();
    word.ends_with('\\') && (word.contains(":\\") || source[at - word.len()..].starts_with("\\\\"))
}

/// A message's headings rank below those of the page.
fn demoted(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    use super::rendered;

    #[test]
    fn no_word_is_dropped() {
        let cases = [
            ("why?\n\n[ERROR]: refused\n[WARN]: retrying", "refused"),
            ("| a | b |\n|---|---|\n| `ps | wc` | counts |", "counts"),
            ("```sh make all\n```", "make all"),
            ("[a](https://example.org \"the title\")", "the title"),
            ("[1]: 404", "404"),
            ("| 1 | 2 |\n|---|---|\n| 3 | 4 | 567 |", "567"),
            (r"on \\server\share\.git", r"\\server\share\.git"),
            (r"see C:\Users\.ssh\_x", r"C:\Users\.ssh\_x"),
        ];
        cases.iter().for_each(|(markdown, words)| assert!(rendered(markdown).contains(words), "{markdown}"));
    }

    #[test]
    fn ordinary_markdown_is_rendered() {
        let markdown = "# A\n1. **b** \\* [c](https://example.org)\n\n```rust\nd\n```\n| e |\n|---|\n| `f` |";
        assert!(!rendered(markdown).contains("markup"));
        assert!(rendered("**b** [c][1]\n\n[1]: https://example.org").contains("<strong>b</strong> <a href"));
        assert!(["<h3>", "<strong>b</strong> * ", "<pre>", "<table>"].iter().all(|it| rendered(markdown).contains(it)));
    }
}
