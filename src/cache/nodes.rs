//! Interned nodes, and what is claimed on each.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::entry::Claim;
use super::holds::{HoldAccess, NodeHold, UsableBy, Yields};
use super::node_set::{NodeId, NodeSet};
use crate::model::{HostPort, Node, NodeName, Pod, Resources, Taint};

/// All that plain spreading needs of a node with no soft taint and no held room.
#[derive(Clone, Copy)]
pub struct Glance {
    pub free_share: u32,
    pub millicores: u32,
}

/// A pod can be seen before its node and outlive it, so there may be no node.
#[derive(Clone, Default)]
pub struct NodeInfo {
    pub id: NodeId,
    node: Option<Arc<Node>>,
    claims: u32,
    pub used: Resources,
    /// The part of `used` that the scheduler has not been told of.
    pub unannounced: Resources,
    /// The part of `used` that stays for as long as the node does.
    pub daemons: Resources,
    /// The part of `used` that has no known end, and that berth may not evict.
    pub lasting: Resources,
    /// The pods that the scheduler has nominated here. They are not part of `used`.
    nominees: Vec<Claim>,
    pub holds: Vec<NodeHold>,
    /// Sorted, with one entry for each claim.
    pub host_ports: Vec<HostPort>,
    /// [`Node::free_share`], kept so that ranking a node costs no division.
    pub free_share: u32,
}

impl NodeInfo {
    pub fn node(&self) -> Option<&Node> {
        self.node.as_deref()
    }

    pub fn shared_node(&self) -> Option<Arc<Node>> {
        self.node.clone()
    }

    fn glance(&self) -> Option<Glance> {
        let node = self.node().filter(|node| !node.taints.iter().any(Taint::is_soft))?;
        let millicores = node.allocatable.cpu.thousandths().try_into().ok()?;
        self.holds.is_empty().then_some(Glance { free_share: self.free_share, millicores })
    }

    /// What is held here that a pod with this access may not use.
    pub fn held_against(&self, access: &HoldAccess) -> Resources {
        let mut held = Resources::default();
        for hold in self.holds.iter().filter(|hold| !access.may_use(hold, self.id)) {
            held.add(&hold.amount);
        }
        held
    }

    /// What a pod with this access could still have here.
    pub fn free_for(&self, access: &HoldAccess) -> Resources {
        let mut free = self.node().map(|node| node.allocatable.clone()).unwrap_or_default();
        free.subtract(&self.used);
        free.subtract(&self.held_against(access));
        for nominee in self.nominees_before(access.priority) {
            free.subtract(&nominee.requests);
        }
        free
    }

    /// What the node would have free if all but its daemons left.
    pub fn free_if_empty(&self) -> Resources {
        self.node().map(|node| node.allocatable.beyond(&self.daemons)).unwrap_or_default()
    }

    pub(super) fn emptied(&self) -> Self {
        let mut info = Self {
            id: self.id,
            node: self.node.clone(),
            used: self.daemons.clone(),
            ..Self::default()
        };
        info.refresh();
        info
    }

    /// The nominated pods that a pod of this priority has to leave room for.
    pub fn nominees_before(&self, priority: i32) -> impl Iterator<Item = &Claim> {
        self.nominees.iter().filter(move |claim| claim.nominated_with >= Some(priority))
    }

    /// Counts the pod in a copy that a trial placement works on.
    pub fn add_pod(&mut self, pod: &Pod) {
        self.book(&Claim::of(pod, NodeName::default()));
        self.refresh();
    }

    fn has_held_room(&self) -> bool {
        !self.holds.is_empty() || self.unannounced != Resources::default()
    }

    fn book(&mut self, claim: &Claim) {
        self.claims += 1;
        if claim.nominated_with.is_some() {
            return self.nominees.push(claim.clone());
        }
        if claim.lasts {
            self.lasting.add(&claim.requests);
        }
        if claim.is_daemon {
            self.daemons.add(&claim.requests);
        }
        if claim.is_unannounced {
            self.unannounced.add(&claim.requests);
        }
        self.used.add(&claim.requests);
        for port in &claim.host_ports {
            let at = self.host_ports.partition_point(|taken| taken < port);
            self.host_ports.insert(at, port.clone());
        }
    }

    /// As it would be without the claim.
    pub(super) fn without(&self, claim: &Claim) -> Self {
        let mut info = self.clone();
        info.remove(claim);
        info
    }

    pub(super) fn remove(&mut self, claim: &Claim) {
        self.take_back(claim);
        self.refresh();
    }

    fn refresh(&mut self) {
        self.free_share = self.node().map_or(0, |node| node.free_share(&self.used));
    }

    fn take_back(&mut self, claim: &Claim) {
        self.claims -= 1;
        if let Some(at) = self.nominees.iter().position(|nominee| nominee == claim) {
            self.nominees.remove(at);
            return;
        }
        if claim.lasts {
            self.lasting.subtract(&claim.requests);
        }
        if claim.is_daemon {
            self.daemons.subtract(&claim.requests);
        }
        if claim.is_unannounced {
            self.unannounced.subtract(&claim.requests);
        }
        self.used.subtract(&claim.requests);
        for port in &claim.host_ports {
            if let Ok(at) = self.host_ports.binary_search(port) {
                self.host_ports.remove(at);
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Nodes {
    infos: Vec<NodeInfo>,
    ids: HashMap<NodeName, NodeId>,
    vacant: Vec<NodeId>,
    /// By a keyed hash of the name, so that a lookup reads no name. Were two names to collide, one
    /// pod would be spread by the wrong node's figures.
    glances: HashMap<u64, (NodeId, Glance)>,
    hasher: RandomState,
    pub with_held_room: NodeSet,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&NodeInfo> {
        self.ids.get(name).map(|id| &self.infos[id.index()])
    }

    pub fn by_id(&self, id: NodeId) -> &NodeInfo {
        &self.infos[id.index()]
    }

    pub fn infos(&self) -> std::slice::Iter<'_, NodeInfo> {
        self.infos.iter()
    }

    /// In two tight passes, so that the lookups' cache misses overlap.
    pub fn glances<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> Vec<Option<(NodeId, Glance)>> {
        let hashes: Vec<u64> = names.map(|name| self.hasher.hash_one(name)).collect();
        hashes.iter().map(|hash| self.glances.get(hash).copied()).collect()
    }

    /// Our own copy of the name, which shares its text.
    pub fn known_as(&self, name: &str) -> Option<&NodeName> {
        self.ids.get_key_value(name).map(|(name, _)| name)
    }

    pub fn set(&mut self, name: &NodeName, node: Option<Arc<Node>>) -> NodeId {
        self.change(name, |info| info.node = node)
    }

    pub fn book(&mut self, claim: &Claim) -> NodeId {
        self.change(&claim.node, |info| info.book(claim))
    }

    pub fn take_back(&mut self, claim: &Claim) -> NodeId {
        self.change(&claim.node, |info| info.take_back(claim))
    }

    pub fn set_hold(
        &mut self,
        node: &NodeName,
        usable_by: &UsableBy,
        amount: Option<Resources>,
        yields: Option<Yields>,
    ) -> NodeId {
        self.change(node, |info| {
            info.holds.retain(|hold| hold.usable_by != *usable_by);
            if let Some(amount) = amount {
                info.holds.push(NodeHold { usable_by: usable_by.clone(), amount, yields });
            }
        })
    }

    /// Makes the record if need be, and frees it once empty: an autoscaled cluster never reuses a name.
    fn change(&mut self, name: &NodeName, change: impl FnOnce(&mut NodeInfo)) -> NodeId {
        let id = *self.ids.entry(name.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                let id = NodeId::at(self.infos.len());
                self.infos.push(NodeInfo { id, ..NodeInfo::default() });
                id
            })
        });
        let (info, hash) = (&mut self.infos[id.index()], self.hasher.hash_one(&**name));
        change(info);
        self.with_held_room.set(id, info.has_held_room());
        info.refresh();
        match info.glance() {
            Some(glance) => self.glances.insert(hash, (id, glance)),
            None => self.glances.remove(&hash),
        };
        if info.node.is_none() && info.claims == 0 && info.holds.is_empty() {
            self.ids.remove(name);
            self.vacant.push(id);
        }
        id
    }

    #[cfg(test)]
    pub fn named(&self) -> impl Iterator<Item = (&NodeName, &NodeInfo)> {
        self.ids.iter().map(|(name, id)| (name, &self.infos[id.index()]))
    }
}
