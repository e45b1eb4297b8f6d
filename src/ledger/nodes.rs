//! Interned nodes, and what is claimed on each.

use std::sync::Arc;

use foldhash::HashMap;

use super::Epoch;
use super::entry::Claim;
use crate::model::{HostPort, Node, NodeName, Resources};

/// Stays with a node's name while the node exists or anything is claimed on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId(usize);

/// A pod can be seen before its node and outlive it, so a slot may have no node.
#[derive(Clone, Default)]
pub struct Slot {
    pub id: NodeId,
    node: Option<Arc<Node>>,
    epoch: Epoch,
    claims: u32,
    pub used: Resources,
    /// Kept for executors that do not exist yet.
    pub held: Resources,
    /// Sorted, with one entry for each claim.
    pub host_ports: Vec<HostPort>,
    /// [`Node::free_share`], kept so that ranking a node costs no division.
    pub free_share: u32,
}

impl Slot {
    pub fn node(&self) -> Option<&Node> {
        self.node.as_deref()
    }

    fn refresh(&mut self) {
        self.free_share = self.node().map_or(0, |node| node.free_share(&self.used));
    }

    fn book(&mut self, claim: &Claim) {
        self.claims += 1;
        self.used.add(&claim.requests);
        for port in &claim.host_ports {
            let at = self.host_ports.partition_point(|taken| taken < port);
            self.host_ports.insert(at, port.clone());
        }
        self.refresh();
    }

    pub(super) fn take_back(&mut self, claim: &Claim) {
        self.claims -= 1;
        self.used.subtract(&claim.requests);
        for port in &claim.host_ports {
            if let Ok(at) = self.host_ports.binary_search(port) {
                self.host_ports.remove(at);
            }
        }
        self.refresh();
    }
}

#[derive(Clone, Default)]
pub struct Nodes {
    slots: Vec<Slot>,
    ids: HashMap<NodeName, NodeId>,
    vacant: Vec<NodeId>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Slot> {
        self.ids.get(name).map(|id| &self.slots[id.0])
    }

    pub fn by_id(&self, id: NodeId) -> &Slot {
        &self.slots[id.0]
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    pub fn not_listed_in(&self, epoch: Epoch) -> Vec<NodeName> {
        let unlisted = self.slots.iter().filter(|slot| slot.epoch != epoch);
        unlisted.filter_map(|slot| Some(slot.node()?.name.clone())).collect()
    }

    pub fn apply(&mut self, node: Node, epoch: Epoch) {
        let slot = self.intern(&node.name);
        slot.epoch = epoch;
        slot.node = Some(Arc::new(node));
        slot.refresh();
    }

    pub fn remove(&mut self, name: &str) {
        self.shrink(name, |slot| {
            slot.node = None;
            slot.refresh();
        });
    }

    pub fn book(&mut self, claim: &Claim) -> NodeId {
        let slot = self.intern(&claim.node);
        slot.book(claim);
        slot.id
    }

    pub fn take_back(&mut self, claim: &Claim) -> Option<NodeId> {
        self.shrink(&claim.node, |slot| slot.take_back(claim))
    }

    pub fn keep(&mut self, node: &NodeName, amount: &Resources) {
        let slot = self.intern(node);
        slot.claims += 1;
        slot.held.add(amount);
    }

    pub fn give_up(&mut self, node: &str, amount: &Resources) {
        self.shrink(node, |slot| {
            slot.claims -= 1;
            slot.held.subtract(amount);
        });
    }

    fn intern(&mut self, name: &NodeName) -> &mut Slot {
        let id = *self.ids.entry(name.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                let id = NodeId(self.slots.len());
                self.slots.push(Slot { id, ..Slot::default() });
                id
            })
        });
        &mut self.slots[id.0]
    }

    /// Frees the slot if `change` leaves it empty: an autoscaled cluster never reuses a name.
    fn shrink(&mut self, name: &str, change: impl FnOnce(&mut Slot)) -> Option<NodeId> {
        let id = *self.ids.get(name)?;
        let slot = &mut self.slots[id.0];
        change(slot);
        if slot.node.is_none() && slot.claims == 0 {
            self.ids.remove(name);
            self.vacant.push(id);
        }
        Some(id)
    }

    #[cfg(test)]
    pub fn named(&self) -> impl Iterator<Item = (&NodeName, &Slot)> {
        self.ids.iter().map(|(name, id)| (name, &self.slots[id.0]))
    }
}
