//! Parses YAML into a tree with the byte range of each key and value.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

#[derive(Debug)]
pub(super) struct Node {
    /// The node's byte range. A block mapping or list ends with its last value.
    pub(super) span: Range<usize>,
    pub(super) shape: Shape,
    /// Written in braces or brackets.
    pub(super) flow: bool,
    /// The items of a list, or a mapping's keys and values, alternating.
    pub(super) children: Vec<Node>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Shape {
    Scalar(String),
    Alias,
    List,
    Mapping,
}

impl Node {
    /// The document's top node; `None` if it has none or is invalid.
    pub(super) fn of(text: &str) -> Option<Self> {
        let mut open: Vec<Self> = Vec::new();
        for next in Parser::new_from_str(text) {
            let (event, span) = next.ok()?;
            let span = span.byte_range()?;
            let node = |shape, flow| Self { span: span.clone(), shape, flow, children: Vec::new() };
            let complete = match event {
                Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                    let shape = if matches!(event, Event::MappingStart { .. }) { Shape::Mapping } else { Shape::List };
                    open.push(node(shape, style == StructureStyle::Flow));
                    continue;
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => open.pop()?.closed_at(span.end),
                Event::Scalar { value, .. } => node(Shape::Scalar(value.into_owned()), false).trimmed(text),
                Event::Alias { .. } => node(Shape::Alias, false),
                _ => continue,
            };
            match open.last_mut() {
                Some(parent) => parent.adopt(complete, text),
                None => return Some(complete),
            }
        }
        None
    }

    fn closed_at(mut self, end: usize) -> Self {
        self.span.end = self.children.last().filter(|_| !self.flow).map_or(end, |last| last.span.end);
        self
    }

    /// Trims the span, since the parser includes trailing line ends in a block scalar.
    fn trimmed(mut self, text: &str) -> Self {
        self.span.end = self.span.start + text[self.span.clone()].trim_end().len();
        self
    }

    /// Adds a child. An omitted value, as in `key:`, gets an empty span just after the colon.
    fn adopt(&mut self, mut child: Self, text: &str) {
        let is_left_out = matches!(child.shape, Shape::Scalar(_)) && matches!(&text[child.span.clone()], "" | ":");
        let key = self.children.last().filter(|_| self.shape == Shape::Mapping && self.children.len() % 2 == 1);
        if let Some(at) = key.filter(|_| is_left_out).and_then(|key| key.after_colon(text)) {
            child.span = at..at;
        }
        self.children.push(child);
    }

    /// For a key: the byte offset just after its colon.
    pub(super) fn after_colon(&self, text: &str) -> Option<usize> {
        let rest = text[self.span.end..].trim_start_matches([' ', '\t']).strip_prefix(':')?;
        Some(text.len() - rest.len())
    }

    /// For a mapping: the position of this key among the children.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let is_named = |at: &usize| matches!(&self.children[*at].shape, Shape::Scalar(key) if key == name);
        (0..self.children.len()).step_by(2).find(is_named).filter(|_| self.shape == Shape::Mapping)
    }

    pub(super) fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, name| node.children.get(node.position(name)? + 1))
    }
}
