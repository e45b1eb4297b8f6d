//! A workload that does not fit keeps younger workloads off the nodes that it could use.
//!
//! So room on a node can help at most one workload: the oldest that wants the node. A change to a
//! node concerns that workload alone, however many wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Id;
use crate::cache::{NodeId, NodeSet};
use crate::model::{IndexMap, IndexSet, Pod, PodSelector, QueueOrder, Resources};
use crate::place::{Snapshot, fit};
use crate::quota::Entitlement;
use crate::workload::Request;
use crate::workload::placement::PodSet;
use crate::workload::shortage::Shortage;

/// How many of a workload's pod sets are counted. A gang seldom has more.
const COUNTED_SETS: usize = 4;

/// A workload's rank among the claims. At equal priority, the rest of a gang that has started comes
/// first, then a workload within its queue's guarantee, then the older.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant {
    priority: Reverse<i32>,
    has_started: Reverse<bool>,
    is_guaranteed: Reverse<bool>,
    order: QueueOrder,
}

impl Claimant {
    pub fn of(request: &Request, entitlement: Entitlement) -> Self {
        Self {
            priority: Reverse(request.order.priority()),
            has_started: Reverse(request.started.is_some()),
            is_guaranteed: Reverse(entitlement == Entitlement::Guaranteed),
            order: request.order.clone(),
        }
    }
}

/// A value of the claim's topology key. `None` is the whole cluster.
type Domain = Option<SmolStr>;

/// A running count of how many of a set's pods would fit a claim's own nodes. It may be too high,
/// as it leaves out the other sets and the pods' spread, but is never too low.
#[derive(Clone)]
struct FitCount {
    template: Pod,
    needed: u32,
    by_node: BTreeMap<NodeId, u32>,
    by_domain: BTreeMap<Domain, u64>,
}

impl FitCount {
    fn update(&mut self, id: NodeId, domain: &Domain, snapshot: Snapshot<'_>) {
        let (pod, info) = (&self.template, snapshot.cache.node_by_id(id));
        let copies =
            info.free_for(&snapshot.cache.hold_access(pod, snapshot.now)).holds(&pod.requests);
        let before =
            if copies == 0 { self.by_node.remove(&id) } else { self.by_node.insert(id, copies) };
        let total = self.by_domain.entry(domain.clone()).or_default();
        *total = (*total + u64::from(copies)).saturating_sub(before.unwrap_or(0).into());
    }

    fn suffices_in(&self, domain: &Domain) -> bool {
        self.by_domain.get(domain).copied().unwrap_or(0) >= self.needed.into()
    }
}

/// The nodes that one workload waits for.
#[derive(Clone)]
pub struct Claim {
    pub id: Id,
    /// The nodes that it could use. Empty if it would not fit them even if they were empty.
    wanted: NodeSet,
    /// The part of `wanted` that no older claim has.
    pub own: NodeSet,
    /// With nothing `wanted`, how many more pods new nodes have to take before it can fit.
    missing: u64,
    templates: Vec<Pod>,
    counts: Vec<FitCount>,
    selectors: IndexSet<Arc<PodSelector>>,
    /// Whether it might want more nodes once the pods of those selectors have changed.
    is_narrowed: bool,
    /// The topology key of the one domain that all its room has to be in.
    pub topology_key: Option<SmolStr>,
    /// The earliest time at which freed room brings another trial.
    next_trial: Timestamp,
}

impl Claim {
    pub fn new(
        id: Id,
        Shortage { wanted, missing, selectors, is_narrowed, .. }: Shortage,
        mut sets: Vec<PodSet>,
        topology_key: Option<SmolStr>,
        next_trial: Timestamp,
    ) -> Self {
        sets.sort_by_key(|set| Reverse(set.count));
        let count = |set: &PodSet| FitCount {
            template: set.template.clone(),
            needed: set.count,
            by_node: BTreeMap::new(),
            by_domain: BTreeMap::new(),
        };
        let counts = sets.iter().take(COUNTED_SETS).map(count).collect();
        let templates = sets.into_iter().map(|set| set.template).collect();
        let own = NodeSet::default();
        Self {
            id,
            wanted,
            own,
            missing,
            templates,
            counts,
            selectors,
            is_narrowed,
            topology_key,
            next_trial,
        }
    }

    pub fn total(&self) -> Resources {
        let mut total = Resources::default();
        for count in &self.counts {
            total.add(&count.template.requests.times(count.needed));
        }
        total
    }

    /// The workload's commonest pod, and how many of those request as much as the whole workload.
    pub fn need(&self) -> Option<(&Pod, u32)> {
        let template = &self.counts.first()?.template;
        let millionths = self.total().dominant_share(&template.requests);
        Some((template, millionths.div_ceil(1_000_000).try_into().ok()?))
    }

    /// Recounts one of its own nodes, and says whether every set could now fit.
    fn recount(&mut self, id: NodeId, snapshot: Snapshot<'_>) -> bool {
        let node = snapshot.cache.node_by_id(id).node().zip(self.topology_key.as_ref());
        let domain = node.and_then(|(node, key)| node.label(key).cloned());
        for count in &mut self.counts {
            count.update(id, &domain, snapshot);
        }
        self.counts.iter().all(|count| count.suffices_in(&domain))
    }

    /// At most how many of its pods the node would take if it were empty.
    fn copies_on(&self, id: NodeId, snapshot: Snapshot<'_>) -> u64 {
        let Some(node) = snapshot.cache.node_by_id(id).node() else { return 0 };
        let can_use = |pod: &&Pod| {
            pod.unbound
                .as_ref()
                .is_some_and(|unbound| fit::usable(pod, &unbound.constraints, node).is_ok())
        };
        self.templates
            .iter()
            .filter(can_use)
            .map(|pod| node.allocatable.holds(&pod.requests).into())
            .max()
            .unwrap_or(0)
    }
}

#[derive(Clone, Default)]
pub struct Claims {
    all: BTreeMap<Claimant, Claim>,
    /// The claimants that have nodes of their own.
    owners: BTreeSet<Claimant>,
    by_workload: IndexMap<Id, Claimant>,
}

impl Claims {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The claims that have nodes of their own.
    pub fn owning(&self) -> impl Iterator<Item = &Claim> {
        self.owners.iter().filter_map(|owner| self.all.get(owner))
    }

    pub fn owner_of(&self, node: NodeId) -> Option<&Claim> {
        self.owning().find(|claim| claim.own.contains(node))
    }

    /// The workloads that may fit now that the selector's pods have changed, and when to try each.
    pub fn selected_changed(
        &self,
        selector: &Arc<PodSelector>,
    ) -> impl Iterator<Item = (Id, Timestamp)> {
        let affected = self.all.values().filter(move |claim| {
            (!claim.own.is_empty() || claim.wanted.is_empty() || claim.is_narrowed)
                && claim.selectors.contains(selector)
        });
        affected.map(|claim| (claim.id.clone(), claim.next_trial))
    }

    /// The nodes that older claims have.
    pub fn ahead_of(&self, claimant: &Claimant) -> NodeSet {
        let mut nodes = NodeSet::default();
        for claim in self.owners.range(..claimant).filter_map(|owner| self.all.get(owner)) {
            nodes.add_all(&claim.own);
        }
        nodes
    }

    /// Returns the workloads that gain nodes by this, and so are worth another trial.
    pub fn remove(&mut self, id: &Id) -> Vec<Id> {
        self.by_workload
            .swap_remove(id)
            .map(|claimant| self.set(claimant, None))
            .unwrap_or_default()
    }

    /// As [`Claims::remove`], but only if the workload's rank has changed.
    pub fn remove_if_outdated(&mut self, id: &Id, current: &Claimant) -> Vec<Id> {
        if self.by_workload.get(id) == Some(current) { Vec::new() } else { self.remove(id) }
    }

    /// Returns the workloads that gain nodes by this.
    pub fn set(&mut self, claimant: Claimant, claim: Option<Claim>) -> Vec<Id> {
        self.owners.remove(&claimant);
        let mut freed = self.all.remove(&claimant).map(|old| old.own).unwrap_or_default();
        if let Some(mut claim) = claim {
            claim.own = claim.wanted.clone();
            claim.own.remove_all(&self.ahead_of(&claimant));
            freed.remove_all(&claim.own);
            if !claim.own.is_empty() {
                self.take_from_younger(&claimant, &claim.own);
                self.owners.insert(claimant.clone());
            }
            self.by_workload.insert(claim.id.clone(), claimant.clone());
            self.all.insert(claimant.clone(), claim);
        }
        self.hand_on(freed, Bound::Excluded(claimant))
    }

    fn take_from_younger(&mut self, claimant: &Claimant, nodes: &NodeSet) {
        self.owners.retain(|owner| {
            let Some(claim) = self.all.get_mut(owner).filter(|_| owner > claimant) else {
                return true;
            };
            claim.own.remove_all(nodes);
            !claim.own.is_empty()
        });
    }

    /// Gives each of the nodes to the oldest claim that wants it.
    fn hand_on(&mut self, mut nodes: NodeSet, from: Bound<Claimant>) -> Vec<Id> {
        let mut gainers = Vec::new();
        for (claimant, claim) in self.all.range_mut((from, Bound::Unbounded)) {
            if nodes.is_empty() {
                break;
            }
            let gained = claim.wanted.shared_with(&nodes);
            if !gained.is_empty() {
                nodes.remove_all(&gained);
                claim.own.add_all(&gained);
                self.owners.insert(claimant.clone());
                gainers.push(claim.id.clone());
            }
        }
        gainers
    }

    /// Starts the running counts of a claim that has just been set.
    pub fn count_room(&mut self, claimant: &Claimant, snapshot: Snapshot<'_>) {
        let Some(claim) = self.all.get_mut(claimant) else { return };
        for id in claim.own.clone().iter() {
            claim.recount(id, snapshot);
        }
    }

    /// The workload that may fit now that the node's pods or holds have changed, and when to try it.
    pub fn room_changed(
        &mut self,
        node: NodeId,
        snapshot: Snapshot<'_>,
    ) -> Option<(Id, Timestamp)> {
        let owner = self
            .owners
            .iter()
            .find(|owner| self.all.get(owner).is_some_and(|claim| claim.own.contains(node)))?;
        let claim = self.all.get_mut(owner).filter(|claim| !claim.counts.is_empty())?;
        claim.recount(node, snapshot).then(|| (claim.id.clone(), claim.next_trial))
    }

    /// The workloads that could use the node, whether or not it is theirs.
    pub fn wanting(&self, node: NodeId) -> impl Iterator<Item = &Id> {
        self.all.values().filter(move |claim| claim.wanted.contains(node)).map(|claim| &claim.id)
    }

    /// The workloads that are worth another trial, now that the node has come, gone or been edited.
    pub fn node_edited(&mut self, node: NodeId, snapshot: Snapshot<'_>) -> Vec<Id> {
        let mut woken = Vec::new();
        for (claimant, claim) in &mut self.all {
            if claim.own.remove(node) {
                woken.push(claim.id.clone());
                if claim.own.is_empty() {
                    self.owners.remove(claimant);
                }
            }
            let copies = claim.copies_on(node, snapshot);
            // Topology spread counts nodes that the pods cannot use, and one of those may have gone.
            if copies == 0 && claim.templates.iter().any(Pod::has_topology_spread) {
                woken.push(claim.id.clone());
            }
            if claim.wanted.is_empty() {
                claim.missing = claim.missing.saturating_sub(copies);
                if claim.missing == 0 {
                    woken.push(claim.id.clone());
                }
            } else if !claim.templates.is_empty() {
                claim.wanted.set(node, copies > 0);
                if claim.wanted.is_empty() {
                    woken.push(claim.id.clone());
                }
            }
        }
        woken.extend(self.hand_on(NodeSet::from_iter([node]), Bound::Unbounded));
        woken
    }
}
