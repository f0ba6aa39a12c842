//! Working out which turns of a log Claude Code would resume, from the links between its records.
//!
//! Each record names its parent. The conversation is the path from the last record back to the root, so a rewind leaves
//! the undone turns in the file, off that path.

use std::collections::{HashMap, HashSet};

use crate::hermes::row::RowState;
use crate::transfer::import::source::{Json, Object};
use crate::transfer::import::turn::Turn;

/// A record's place in the tree.
pub(super) struct Link {
    uuid: Option<String>,
    parent: Parent,
}

#[derive(Clone, PartialEq)]
enum Parent {
    Root,
    Node(usize),
    /// A record that has not been read. It may come later, or never.
    Named(String),
    Unknown,
}

impl Link {
    pub(super) fn take(record: &mut Object<'_>) -> Self {
        let logical = record.take_text("logicalParentUuid");
        let parent = match record.take("parentUuid") {
            Some(parent) if parent.is_null() => logical.map_or(Parent::Root, Parent::Named),
            parent => parent.and_then(Json::string).map_or(Parent::Unknown, Parent::Named),
        };
        Self { uuid: record.take_text("uuid"), parent }
    }
}

/// A compaction. It replaces the turns before it with a summary, but may preserve the last of them.
pub(super) struct Compaction {
    /// How many turns come before it.
    position: usize,
    /// The record that the preserved ones follow.
    anchor: Option<String>,
    /// The first and the last preserved record.
    preserved: Option<(String, String)>,
}

impl Compaction {
    pub(super) fn read(mut record: Object<'_>, position: usize) -> Self {
        let mut segment = record.take_object("compactMetadata").take_object("preservedSegment");
        let preserved = segment.take_text("headUuid").zip(segment.take_text("tailUuid"));
        Self { position, anchor: segment.take_text("anchorUuid"), preserved }
    }
}

struct Node {
    parent: Parent,
    /// The turns that it adds to.
    turns: Vec<usize>,
    /// False for a notice that is shown as a message but never goes to the model.
    is_sent: bool,
    compaction: Option<Compaction>,
    /// The conversation's last record when this one was written. It stands in for a parent that is missing.
    previous: Option<usize>,
    /// The last compaction before it in the file.
    last_compaction: Option<usize>,
}

#[derive(Default)]
pub(super) struct Tree {
    nodes: Vec<Node>,
    by_uuid: HashMap<String, usize>,
    leaf: Option<usize>,
    last_compaction: Option<usize>,
    /// For each record's uuid and content: its parent, and the last compaction before it.
    seen: HashMap<blake3::Hash, (Parent, Option<usize>)>,
}

impl Tree {
    pub(super) fn has(&self, uuid: &str) -> bool {
        self.by_uuid.contains_key(uuid)
    }

    /// Whether the record has been seen already. One that a compaction has since given a new parent counts as new.
    pub(super) fn is_repeat(&mut self, link: &Link, content: &str) -> bool {
        let Some(uuid) = &link.uuid else { return false };
        let record = blake3::Hasher::new().update(uuid.as_bytes()).update(content.as_bytes()).finalize();
        let earlier = self.seen.insert(record, (link.parent.clone(), self.last_compaction));
        earlier.is_some_and(|(parent, compaction)| parent == link.parent || compaction == self.last_compaction)
    }

    pub(super) fn add(&mut self, link: Link, turns: Vec<usize>, is_sent: bool) {
        if link.uuid.is_none() && turns.is_empty() {
            return;
        }
        let parent = match &link.parent {
            Parent::Named(uuid) => self.by_uuid.get(uuid).map_or(link.parent.clone(), |&node| Parent::Node(node)),
            other => other.clone(),
        };
        let previous = self.leaf;
        if !turns.is_empty() {
            self.leaf = Some(self.nodes.len());
        }
        self.by_uuid.extend(link.uuid.map(|uuid| (uuid, self.nodes.len())));
        self.nodes.push(Node {
            parent,
            turns,
            is_sent,
            compaction: None,
            previous,
            last_compaction: self.last_compaction,
        });
    }

    pub(super) fn add_compaction(&mut self, link: Link, compaction: Compaction) {
        let parent = if link.parent == Parent::Root { Parent::Unknown } else { link.parent };
        let at = self.nodes.len();
        self.add(Link { uuid: Some(link.uuid.unwrap_or_default()), parent }, Vec::new(), true);
        self.nodes[at].compaction = Some(compaction);
        self.leaf = Some(at);
        self.last_compaction = Some(at);
    }

    /// Makes this record the last of the conversation. With `None` the conversation is empty.
    pub(super) fn rewind_to(&mut self, uuid: Option<&str>) {
        self.leaf = uuid.and_then(|uuid| self.by_uuid.get(uuid).copied().or(self.leaf));
    }

    /// Sets the state of each turn, and adds a live copy of those that the last compaction preserved.
    pub(super) fn resolve(&self, mut turns: Vec<Turn>) -> Vec<Turn> {
        let mut states = vec![None; self.nodes.len()];
        let mut compaction = None;
        let mut next = self.leaf;
        turns.iter_mut().for_each(|turn| turn.state = RowState::Withdrawn);
        while let Some(at) = next.filter(|&at| states[at].is_none()) {
            let state = if compaction.is_some() { RowState::Archived } else { RowState::Live };
            states[at] = Some(state);
            self.nodes[at].set_state(state, &mut turns);
            compaction = compaction.or(self.nodes[at].compaction.as_ref());
            next = self.parent_of(at);
        }
        self.keep_parallel_results(&states, &mut turns);
        if let Some(compaction) = compaction {
            self.copy_preserved(compaction, &mut turns);
        }
        turns
    }

    fn node(&self, uuid: &str) -> Option<usize> {
        self.by_uuid.get(uuid).copied()
    }

    fn parent_of(&self, at: usize) -> Option<usize> {
        let node = &self.nodes[at];
        let parent = match &node.parent {
            Parent::Root => return None,
            Parent::Node(parent) => *parent,
            Parent::Named(uuid) => self.node(uuid).or(node.previous)?,
            Parent::Unknown => node.previous?,
        };
        // A record that follows the preserved ones comes after the summary too.
        let anchor = || {
            let compaction = self.nodes[node.last_compaction?].compaction.as_ref()?;
            let (_, tail) = compaction.preserved.as_ref()?;
            self.node(compaction.anchor.as_ref()?).filter(|&anchor| anchor < at && self.node(tail) == Some(parent))
        };
        anchor().or(Some(parent))
    }

    /// The results of parallel calls each hang from their own call, so only one of them lies on the path. This keeps
    /// the others, and what was attached to them.
    fn keep_parallel_results(&self, on_path: &[Option<RowState>], turns: &mut [Turn]) {
        let mut callers = HashMap::new();
        let mut calls = vec![None; turns.len()];
        for (at, turn) in turns.iter().enumerate() {
            callers.extend(turn.tools.iter().map(|(id, _)| (id, at)));
            calls[at] = turn.answers.as_ref().and_then(|id| Some((*callers.get(id)?, id.clone())));
        }
        let kept_results = calls.iter().zip(&*turns).filter(|(_, turn)| turn.state != RowState::Withdrawn);
        let mut answered: HashSet<_> = kept_results.filter_map(|(call, _)| call.as_ref()).collect();
        let mut adopted = vec![None; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().filter(|&(at, _)| on_path[at].is_none()) {
            let call = node.turns.iter().find_map(|&turn| calls[turn].as_ref());
            let is_aside = |&turn: &usize| turns[turn].role == "user" && !turns[turn].is_prompt();
            adopted[at] = match (call, &node.parent) {
                (Some(call), _) => Some(turns[call.0].state).filter(|_| answered.insert(call)),
                (None, Parent::Node(parent)) => adopted[*parent].filter(|_| node.turns.iter().all(is_aside)),
                (None, _) => None,
            };
            adopted[at].inspect(|&state| node.set_state(state, turns));
        }
    }

    fn copy_preserved(&self, compaction: &Compaction, turns: &mut Vec<Turn>) {
        let Some((head, tail)) =
            compaction.preserved.as_ref().and_then(|(head, tail)| self.node(head).zip(self.node(tail)))
        else {
            return;
        };
        let mut preserved: Vec<_> =
            self.nodes.get(head..=tail).into_iter().flatten().flat_map(|it| &it.turns).collect();
        preserved.sort_unstable();
        preserved.dedup();
        let kept = preserved.into_iter().map(|&at| &turns[at]).filter(|turn| turn.state == RowState::Archived);
        let mut copies: Vec<_> = kept.cloned().collect();
        copies.iter_mut().for_each(|copy| copy.state = RowState::Live);
        let anchor = compaction.anchor.as_ref().and_then(|anchor| self.nodes[self.node(anchor)?].turns.last());
        let position = anchor.map_or(compaction.position, |turn| turn + 1);
        turns.splice(position..position, copies);
    }
}

impl Node {
    /// A turn that several records add to is live if any of them is.
    fn set_state(&self, state: RowState, turns: &mut [Turn]) {
        let state = if state == RowState::Live && !self.is_sent { RowState::Archived } else { state };
        for &at in &self.turns {
            if turns[at].state == RowState::Withdrawn {
                turns[at].state = state;
            }
        }
    }
}
