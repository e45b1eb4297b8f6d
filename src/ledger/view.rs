//! The ledger as one pod sees it.

use foldhash::HashMap;

use super::nodes::Glance;
use super::{Ledger, NodeId, Slot};
use crate::model::{Node, Pod};

/// A count of a group's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    pub all: u32,
    /// Those that the scheduler has accepted there.
    pub certain: u32,
}

impl Peers {
    pub(super) fn one(is_certain: bool) -> Self {
        Self { all: 1, certain: is_certain.into() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { all: self.all + other.all, certain: self.certain + other.certain }
    }

    pub(super) fn less(self, other: Self) -> Self {
        Self { all: self.all - other.all, certain: self.certain - other.certain }
    }
}

/// Leaves out the pod's own claim, so that asking twice gives the same answer.
pub struct View<'a> {
    ledger: &'a Ledger,
    counts: Option<&'a HashMap<NodeId, Peers>>,
    /// The slot that the pod claims, as it would be without the pod.
    own_slot: Option<Slot>,
    counted_on: Option<(NodeId, Peers)>,
}

impl<'a> View<'a> {
    pub fn new(ledger: &'a Ledger, pod: &Pod) -> Self {
        let claim = ledger.pods.get(&pod.id.uid).and_then(|entry| entry.claim());
        let own_slot =
            claim.as_ref().and_then(|claim| Some(ledger.nodes.get(&claim.node)?.without(claim)));
        let counted = claim.filter(|claim| claim.group.is_some() && claim.group == pod.group);
        Self {
            ledger,
            counts: pod.group.as_ref().and_then(|group| ledger.groups.get(group)),
            counted_on: own_slot
                .as_ref()
                .zip(counted)
                .map(|(slot, claim)| (slot.id, Peers::one(claim.is_certain))),
            own_slot,
        }
    }

    fn without_own<'s>(&'s self, slot: &'s Slot) -> &'s Slot {
        self.own_slot.as_ref().filter(|own| own.id == slot.id).unwrap_or(slot)
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.ledger.nodes.get(name).map(|slot| self.without_own(slot))
    }

    /// `None` for a node that needs a closer look, such as the one that the pod claims.
    pub fn glances<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> impl Iterator<Item = Option<(NodeId, Glance)>> {
        let own = self.own_slot.as_ref().map(|own| own.id);
        let found = self.ledger.nodes.glances(names).into_iter();
        found.map(move |found| found.filter(|(id, _)| Some(*id) != own))
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.ledger.nodes.slots().map(|slot| self.without_own(slot))
    }

    /// Every node, and how many other pods of the group it has.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a Node, Peers)> {
        self.ledger.nodes.slots().filter_map(|slot| Some((slot.node()?, self.peers_on(slot.id))))
    }

    /// The nodes that have other pods of the group, and how many.
    pub fn peers(&self) -> impl Iterator<Item = (&'a Node, Peers)> {
        let ids = self.counts.into_iter().flat_map(HashMap::keys);
        ids.filter_map(|id| Some((self.ledger.nodes.by_id(*id).node()?, self.peers_on(*id))))
    }

    /// How many other pods of the group are bound or held there.
    pub fn peers_on(&self, node: NodeId) -> Peers {
        let peers = self.counts.and_then(|counts| counts.get(&node)).copied().unwrap_or_default();
        self.counted_on.filter(|(own, _)| *own == node).map_or(peers, |(_, own)| peers.less(own))
    }
}
