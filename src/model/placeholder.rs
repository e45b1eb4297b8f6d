//! Pods that berth creates in the shape of gated ones, since autoscalers do not see those.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::num::NonZeroU32;

use foldhash::quality::FixedState;
use smol_str::SmolStr;

use super::object::Metadata;
use super::selector::Toleration;
use super::{Constraints, Labels, Node, NodeSelectorTerm, PodRef, Resources, keys};

/// Identifies an order for nodes. It is a hash of what waits for them, so every replica agrees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OrderId(u64);

/// A hash of a [`PlaceholderShape`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShapeId(u64);

/// Identifies a placeholder. Its pod's name spells this out, so an order needs no other record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlaceholderId {
    pub order: OrderId,
    pub shape: ShapeId,
    pub rank: u32,
}

/// The placeholders that a term selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Siblings {
    OfOrder,
    OfShape,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlaceholderShape {
    pub requests: Resources,
    pub node_selector: Labels,
    pub required: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    /// The topology keys in which the whole order has one value.
    pub affinity: Vec<SmolStr>,
    pub anti_affinity: Vec<(SmolStr, Siblings)>,
    /// Topology keys, with their `maxSkew`.
    pub spread: Vec<(SmolStr, u32, Siblings)>,
    pub max_per_node: Option<NonZeroU32>,
    /// Whether the scheduler may give its room to any other pod.
    pub is_preemptible: bool,
    /// The index of its pod set, which tells apart two sets of an order that are otherwise equal.
    pub pod_set: usize,
}

impl OrderId {
    pub fn of(waiter: &impl Hash) -> Self {
        Self(FixedState::default().hash_one(waiter))
    }
}

impl PlaceholderShape {
    /// How many such pods the node takes if it is empty.
    pub fn copies_on(&self, node: &Node) -> u32 {
        let Self { node_selector, required, tolerations, .. } = self.clone();
        let own = Constraints { node_selector, required, tolerations, ..Constraints::default() };
        let most = self.max_per_node.map_or(u32::MAX, u32::from);
        let is_usable = own.selects(node) && own.tolerates_all(node);
        if is_usable { node.allocatable.holds(&self.requests).min(most) } else { 0 }
    }

    pub fn id(&self) -> ShapeId {
        ShapeId(FixedState::default().hash_one(self))
    }
}

impl PlaceholderId {
    pub fn of(pod: &PodRef) -> Option<Self> {
        let name = (&*pod.namespace == keys::PLACEHOLDER_NAMESPACE).then(|| pod.name())?;
        let [order, shape, rank] = name.split('-').collect::<Vec<_>>().try_into().ok()?;
        let hash = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            order: OrderId(hash(order)?),
            shape: ShapeId(hash(shape)?),
            rank: rank.parse().ok()?,
        })
    }

    /// A reference to the placeholder's pod, with no UID, as it may not exist yet.
    pub fn pod(self) -> PodRef {
        PodRef::of(&Metadata {
            name: format!("{}-{}-{}", self.order, self.shape, self.rank).into(),
            namespace: keys::PLACEHOLDER_NAMESPACE.into(),
            ..Metadata::default()
        })
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for ShapeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
