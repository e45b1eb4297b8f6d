//! The objects besides pods: nodes, namespaces and GameServers.
//!
//! A copy shares everything with its original until one of them changes, so admission can keep one
//! and never wait for the engine.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::model::options::{Domains, Locality};
use crate::model::{GameServer, IndexMap, Namespace, NamespaceFacts, Node, NodeName, Uid};

/// How long a node that has gone still tells a ladder which rack and zone it was in.
const REMEMBER_DEPARTED: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Nodes,
    Pods,
    Namespaces,
    GameServers,
    Jobs,
    DeviceClasses,
    ResourceSlices,
    Budgets,
    PriorityClasses,
}

#[derive(Clone, Default)]
pub struct Objects {
    nodes: Arc<IndexMap<NodeName, Arc<Node>>>,
    /// Nodes that have gone, and when.
    departed: Arc<IndexMap<NodeName, (Arc<Node>, Timestamp)>>,
    namespaces: Arc<IndexMap<Namespace, Arc<NamespaceFacts>>>,
    game_servers: Arc<IndexMap<Uid, Arc<GameServer>>>,
}

impl Objects {
    /// Takes `newer`'s objects of each kind that `is_whole`. Returns whether any differ.
    pub(super) fn refresh(&mut self, newer: &Self, is_whole: impl Fn(Kind) -> bool) -> bool {
        fn take<T>(own: &mut Arc<T>, newer: &Arc<T>) -> bool {
            !Arc::ptr_eq(&std::mem::replace(own, newer.clone()), newer)
        }
        let changes = [
            is_whole(Kind::Nodes) && take(&mut self.nodes, &newer.nodes),
            is_whole(Kind::Nodes) && take(&mut self.departed, &newer.departed),
            is_whole(Kind::Namespaces) && take(&mut self.namespaces, &newer.namespaces),
            is_whole(Kind::GameServers) && take(&mut self.game_servers, &newer.game_servers),
        ];
        changes.contains(&true)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    pub fn shared_node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name).cloned()
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    /// Losing a node is a main reason to widen from it, so a ladder has to know where it stood.
    pub fn nodes_past_and_present(&self) -> impl Iterator<Item = &Node> {
        self.nodes().chain(self.departed.values().map(|(node, _)| &**node))
    }

    /// A new leader knows no deleted node. So those count only for a pod on which admission recorded no domains.
    pub fn nodes_for_ladder(&self, locality: &Locality) -> impl Iterator<Item = &Node> {
        let departed = (locality.domains == Domains::default()).then_some(&*self.departed);
        self.nodes().chain(departed.into_iter().flatten().map(|(_, (node, _))| &**node))
    }

    pub fn namespace(&self, name: &Namespace) -> Option<&NamespaceFacts> {
        self.namespaces.get(name).map(Arc::as_ref)
    }

    pub fn namespace_or_name(&self, name: &Namespace) -> Cow<'_, NamespaceFacts> {
        self.namespace(name).map_or_else(|| Cow::Owned(NamespaceFacts::named(name)), Cow::Borrowed)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &NamespaceFacts> {
        self.namespaces.values().map(Arc::as_ref)
    }

    pub fn game_server(&self, uid: &Uid) -> Option<&GameServer> {
        self.game_servers.get(uid).map(Arc::as_ref)
    }

    pub(super) fn game_servers(&self) -> impl Iterator<Item = &Uid> {
        self.game_servers.keys()
    }

    pub(super) fn set_node(&mut self, node: Arc<Node>) {
        if self.departed.contains_key(&node.name) {
            Arc::make_mut(&mut self.departed).swap_remove(&node.name);
        }
        Arc::make_mut(&mut self.nodes).insert(node.name.clone(), node);
    }

    pub(super) fn remove_node(&mut self, name: &NodeName, now: Timestamp) -> Option<Arc<Node>> {
        let node = Arc::make_mut(&mut self.nodes).swap_remove(name)?;
        Arc::make_mut(&mut self.departed).insert(name.clone(), (node.clone(), now));
        Some(node)
    }

    pub(super) fn set_namespace(&mut self, namespace: NamespaceFacts) {
        Arc::make_mut(&mut self.namespaces).insert(namespace.name.clone(), namespace.into());
    }

    pub(super) fn remove_namespace(&mut self, name: &str) {
        Arc::make_mut(&mut self.namespaces).swap_remove(name);
    }

    pub(super) fn set_game_server(&mut self, server: GameServer) {
        if self.game_server(&server.uid) != Some(&server) {
            Arc::make_mut(&mut self.game_servers).insert(server.uid.clone(), server.into());
        }
    }

    pub(super) fn remove_game_server(&mut self, uid: &str) {
        Arc::make_mut(&mut self.game_servers).swap_remove(uid);
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        let is_recent = |since: &Timestamp| now.duration_since(*since) < REMEMBER_DEPARTED;
        if !self.departed.values().all(|(_, since)| is_recent(since)) {
            Arc::make_mut(&mut self.departed).retain(|_, (_, since)| is_recent(since));
        }
    }
}
