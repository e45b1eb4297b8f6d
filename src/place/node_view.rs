//! A node as the scheduler offers it, and as berth then sees it.

use crate::cache::{NodeInfo, View};
use crate::model::Node;

#[derive(Clone, Copy)]
pub struct CandidateNode<'a> {
    pub name: &'a str,
    /// The whole node, if it was sent. It is fresher than ours.
    pub node: Option<&'a Node>,
}

/// A node under consideration. The scheduler may know of one before we do.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub name: &'a str,
    pub node: Option<&'a Node>,
    pub info: Option<&'a NodeInfo>,
}

impl<'a> NodeView<'a> {
    pub fn of(node: &'a Node, info: &'a NodeInfo) -> Self {
        Self { name: &node.name, node: Some(node), info: Some(info) }
    }
}

impl<'a> CandidateNode<'a> {
    pub(super) fn seen_in(self, view: &'a View<'a>) -> NodeView<'a> {
        let info = view.info(self.name);
        NodeView { name: self.name, node: self.node.or_else(|| info?.node()), info }
    }
}
