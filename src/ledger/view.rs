//! The ledger as one pod sees it.

use foldhash::HashMap;

use super::{Ledger, NodeId, Slot};
use crate::model::{Node, Pod};

/// Leaves out the pod's own claim, so that asking twice gives the same answer.
pub struct View<'a> {
    ledger: &'a Ledger,
    counts: Option<&'a HashMap<NodeId, u32>>,
    /// The slot that the pod claims, as it would be without the pod.
    own_slot: Option<Slot>,
    counted_on: Option<NodeId>,
}

impl<'a> View<'a> {
    pub fn new(ledger: &'a Ledger, pod: &Pod) -> Self {
        let claim = ledger.pods.get(&pod.id.uid).and_then(|entry| entry.claim());
        let own_slot = claim.as_ref().and_then(|claim| {
            let mut slot = ledger.nodes.get(&claim.node)?.clone();
            slot.take_back(claim);
            Some(slot)
        });
        let counted = claim.is_some_and(|claim| claim.group.is_some() && claim.group == pod.group);
        Self {
            ledger,
            counts: pod.group.as_ref().and_then(|group| ledger.groups.get(group)),
            counted_on: own_slot.as_ref().map(|slot| slot.id).filter(|_| counted),
            own_slot,
        }
    }

    fn without_own<'s>(&'s self, slot: &'s Slot) -> &'s Slot {
        self.own_slot.as_ref().filter(|own| own.id == slot.id).unwrap_or(slot)
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.ledger.nodes.get(name).map(|slot| self.without_own(slot))
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.ledger.nodes.slots().map(|slot| self.without_own(slot))
    }

    /// Every node, and how many other pods of the group it has.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a Node, u32)> {
        self.ledger.nodes.slots().filter_map(|slot| Some((slot.node()?, self.peers_on(slot.id))))
    }

    /// The nodes that have other pods of the group, and how many.
    pub fn peers(&self) -> impl Iterator<Item = (&'a Node, u32)> {
        let ids = self.counts.into_iter().flat_map(HashMap::keys);
        ids.filter_map(|id| Some((self.ledger.nodes.by_id(*id).node()?, self.peers_on(*id))))
    }

    /// How many other pods of the group are bound or held there.
    pub fn peers_on(&self, node: NodeId) -> u32 {
        let count = self.counts.and_then(|counts| counts.get(&node));
        count.map_or(0, |count| count - u32::from(self.counted_on == Some(node)))
    }
}
