//! A YAML document as a tree, for what serde does not show: an empty value, or a scalar's spelling.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use crate::spark::properties::Position;

const MERGE_KEY: &str = "<<";

#[derive(Clone)]
pub struct Node {
    pub position: Position,
    pub tag: Option<String>,
    /// An alias shares this with its anchor.
    pub content: Rc<Content>,
}

pub enum Content {
    Scalar(String, ScalarStyle),
    Sequence(Vec<Node>),
    /// Keys and values in turn.
    Mapping(Vec<Node>),
}

/// The first document with a map or a list in it. serde must have read `text`, which bounds its depth
/// and what its aliases expand to.
pub fn parse(text: &str) -> Option<Node> {
    let mut events = Parser::new_from_str(text).map_while(Result::ok);
    let mut anchors = HashMap::new();
    let mut documents = std::iter::from_fn(|| next_node(&mut events, &mut anchors));
    documents.find(|document| !matches!(*document.content, Content::Scalar(..)))
}

/// `None` at the end of a collection or of the text.
fn next_node<'a>(
    events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    anchors: &mut HashMap<usize, Node>,
) -> Option<Node> {
    let (event, span) = events.find(|(event, _)| {
        event.is_node() || matches!(event, Event::SequenceEnd | Event::MappingEnd)
    })?;
    let position = Position { line: span.start.line() as u64, column: span.start.col() as u64 + 1 };
    let mut children = || std::iter::from_fn(|| next_node(events, anchors)).collect();
    let content = match &event {
        Event::Scalar(text, style, ..) => Content::Scalar(text.to_string(), *style),
        Event::SequenceStart(..) => Content::Sequence(children()),
        Event::MappingStart(..) => Content::Mapping(children()),
        Event::Alias(anchor) => return Some(Node { position, ..anchors.get(anchor)?.clone() }),
        _ => return None,
    };
    let node =
        Node { position, tag: event.tag().map(ToString::to_string), content: content.into() };
    if let Some(anchor) = event.anchor_id() {
        anchors.insert(anchor, node.clone());
    }
    Some(node)
}

impl Node {
    /// The path of this key's value, in a map at `within`. Neither a list nor a merge adds to a path.
    pub fn path_within<'a>(&'a self, within: &[&'a str]) -> Vec<&'a str> {
        let name = match &*self.content {
            Content::Scalar(name, ScalarStyle::Plain) if name == MERGE_KEY => None,
            Content::Scalar(name, _) => Some(name.as_str()),
            _ => Some(""),
        };
        within.iter().copied().chain(name).collect()
    }

    pub fn is_null(&self) -> bool {
        matches!(&*self.content, Content::Scalar(text, ScalarStyle::Plain)
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
            || self.tag.as_deref() == Some("tag:yaml.org,2002:null")
    }

    pub fn is_empty_map(&self) -> bool {
        matches!(&*self.content, Content::Mapping(entries) if entries.is_empty())
    }
}
