//! The pods that one claimant may evict, and what the rules need to know of their queues.
//!
//! The claimant's leaf queue and a victim's have a lowest common ancestor. Each one's *side* is the part of
//! its path below that ancestor.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::obstacle::Obstacle;
use crate::model::{
    IndexMap, MemberRole, Pod, PodUid, Quantity, QueuePath, ResourceLimits, Resources, Second, Uid,
    WorkloadId,
};
use crate::quota::{CarriedPriority, Tree, shared_depth};

/// A waiting pod, a gang, or a Spark driver with its executors.
#[derive(Clone, PartialEq)]
pub struct Claimant {
    pub queue: QueuePath,
    /// The lowest among its pods.
    pub priority: i32,
    pub cost: Resources,
    /// What its queue is charged for it already.
    pub charged: Resources,
}

/// What queues are charged for, but the rules do not count as used. Each figure covers the queue's subtree.
#[derive(Clone, Default, PartialEq)]
pub struct Discounts {
    /// Pods that are terminating, or are the victims of a plan.
    leaving: BTreeMap<QueuePath, Resources>,
    /// Leaving pods that will take long to go. They count as gone only for their own queues' guarantees.
    leaving_slowly: BTreeMap<QueuePath, Resources>,
    /// Other pods that have quota, and have found no node.
    without_nodes: BTreeMap<QueuePath, Resources>,
}

fn add_upward(to: &mut BTreeMap<QueuePath, Resources>, queue: &QueuePath, amount: &Resources) {
    for step in queue.lineage() {
        match to.get_mut(step) {
            Some(total) => total.add(amount),
            None => _ = to.insert(step.into(), amount.clone()),
        }
    }
}

fn amount_in(all: &BTreeMap<QueuePath, Resources>, queue: &str, name: &str) -> Quantity {
    all.get(queue).map_or(Quantity::ZERO, |amounts| amounts.get(name))
}

impl Discounts {
    pub fn add_leaving(&mut self, queue: &QueuePath, amount: &Resources) {
        add_upward(&mut self.leaving, queue, amount);
    }

    pub fn add_leaving_slowly(&mut self, queue: &QueuePath, amount: &Resources) {
        add_upward(&mut self.leaving_slowly, queue, amount);
    }

    pub fn add_without_node(&mut self, queue: &QueuePath, amount: &Resources) {
        add_upward(&mut self.without_nodes, queue, amount);
    }
}

/// A queue on the claimant's path, as it would stand if the claimant started and nothing were evicted.
#[derive(Clone, Default, PartialEq)]
pub(super) struct OwnQueue {
    /// Those of the claimant's resources that it guarantees.
    pub guaranteed: Vec<SmolStr>,
    pub beyond_guarantee: Resources,
    pub beyond_max: Resources,
}

/// A leaf whose pods may be victims.
#[derive(Clone, PartialEq)]
pub(super) struct Leaf {
    /// How many queues its path shares with the claimant's.
    pub depth: usize,
    /// The queues with a guarantee on its side, as indices into [`Candidates::spare`].
    pub guaranteed: Vec<usize>,
    priority: CarriedPriority,
    claimants_priority: i64,
}

/// A gang or a Spark application. Only pods that have a node count.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Application {
    pub gang: usize,
    pub executors: usize,
    /// How many executors it has beyond its minimum.
    pub spare: usize,
}

/// A pod that no rule protects by itself.
pub struct Victim<'a> {
    pub pod: &'a Pod,
    pub queue: &'a QueuePath,
    /// Its `PodDisruptionBudget`, and how many more disruptions that allows.
    pub budget: Option<(&'a Uid, u32)>,
    pub allows_preemption: bool,
    /// It has a long grace period.
    pub is_slow: bool,
}

/// What the rules see of a pod, other than its node and its age. The pods of one owner mostly share it.
#[derive(Clone, PartialEq)]
pub(super) struct Class {
    pub requests: Arc<Resources>,
    /// This and the next two hold indices into the maps of [`Candidates`].
    pub leaf: usize,
    pub budget: Option<usize>,
    pub application: Option<(usize, MemberRole)>,
    /// How far its priority is below the claimant's.
    pub gap: i64,
    pub allows_preemption: bool,
    /// It has a long grace period.
    pub is_slow: bool,
}

/// An index into [`Candidates::classes`].
#[derive(Clone, Copy, PartialEq)]
pub struct ClassId(u32);

impl ClassId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One pod that may be evicted. It is kept small, since a search reads one for every pod in the cluster.
#[derive(Clone, PartialEq)]
pub(super) struct Candidate {
    pub uid: PodUid,
    pub class: ClassId,
    node: Option<u32>,
    pub started: Second,
}

impl Candidate {
    /// The index of its node, if that is one that the claimant could use.
    pub fn node(&self) -> Option<usize> {
        self.node.map(|node| node as usize)
    }
}

#[derive(Clone, PartialEq)]
pub struct Candidates {
    claimant: Claimant,
    discounts: Discounts,
    /// The queues on the claimant's path, from the root down.
    pub(super) own: Vec<OwnQueue>,
    pub(super) leaves: IndexMap<QueuePath, Result<Leaf, Obstacle>>,
    /// How much each queue has beyond its guarantee. That is negative where it has less.
    pub(super) spare: IndexMap<QueuePath, ResourceLimits>,
    pub(super) budgets: IndexMap<Uid, u32>,
    pub(super) applications: IndexMap<Arc<WorkloadId>, Application>,
    pub(super) classes: Vec<Class>,
    pub(super) pods: Vec<Candidate>,
}

/// Lists of pods that are evicted together.
pub(super) struct Units {
    pods: Vec<usize>,
    /// Where each list starts in `pods`, and then where the last ends.
    bounds: Vec<usize>,
    /// The drivers and gang members that are in no list, because a pod that must go with them is no candidate.
    pub left_out: Vec<usize>,
}

/// The candidates of one [`Application`], by role.
#[derive(Clone, Default)]
struct Members {
    drivers: Vec<usize>,
    gang: Vec<usize>,
    executors: Vec<usize>,
}

impl Units {
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn pods_of(&self, unit: usize) -> &[usize] {
        &self.pods[self.bounds[unit]..self.bounds[unit + 1]]
    }

    fn push(&mut self, pods: impl IntoIterator<Item = usize>) {
        self.pods.extend(pods);
        self.bounds.push(self.pods.len());
    }
}

impl Candidates {
    /// Starts with no pods.
    pub fn new(tree: &Tree, claimant: Claimant, discounts: Discounts) -> Self {
        let own_queue = |path: &str| {
            let mut own = OwnQueue::default();
            let Some(queue) = tree.get(path) else { return own };
            for (name, wanted) in claimant.cost.iter() {
                let used = queue.used.resources.get(name) - claimant.charged.get(name) + wanted
                    - amount_in(&discounts.leaving, path, name);
                if let Some(max) = queue.settings.quota.max.get(name) {
                    let held = tree.held_in(path).map_or(Quantity::ZERO, |held| held.get(name));
                    own.beyond_max.set(name, (used + held - max).max(Quantity::ZERO));
                }
                if let Some(guaranteed) = queue.settings.quota.guaranteed.get(name) {
                    let used = used - amount_in(&discounts.without_nodes, path, name);
                    own.guaranteed.push(name.into());
                    own.beyond_guarantee.set(name, (used - guaranteed).max(Quantity::ZERO));
                }
            }
            own
        };
        let own: Vec<_> = claimant.queue.lineage().map(own_queue).collect();
        Self {
            claimant,
            discounts,
            own,
            leaves: IndexMap::default(),
            spare: IndexMap::default(),
            budgets: IndexMap::default(),
            applications: IndexMap::default(),
            classes: Vec::new(),
            pods: Vec::new(),
        }
    }

    /// Fails unless a guarantee covers the claimant.
    pub fn within_guarantee(self) -> Result<Self, Obstacle> {
        let deepest = self.own.iter().rfind(|queue| !queue.guaranteed.is_empty());
        if deepest.ok_or(Obstacle::NotGuaranteed)?.beyond_guarantee != Resources::default() {
            return Err(Obstacle::BeyondGuarantee);
        }
        Ok(self)
    }

    /// What the claimant lacks under the maxima above it, with no eviction.
    pub fn short_of_quota(&self) -> Resources {
        let mut short = Resources::default();
        self.own.iter().for_each(|queue| short.raise_to(&queue.beyond_max));
        short
    }

    /// Whether the queue's pods count towards a maximum that stops the claimant.
    pub fn frees_quota(&self, queue: &QueuePath) -> bool {
        let is_over = |own: &OwnQueue| own.beyond_max != Resources::default();
        self.own
            .iter()
            .position(is_over)
            .is_some_and(|at| at < shared_depth(&self.claimant.queue, queue))
    }

    fn leaf(&mut self, tree: &Tree, path: &QueuePath) -> Result<Leaf, Obstacle> {
        let own = &self.claimant.queue;
        let depth = shared_depth(own, path);
        if !path.is_within(tree.preemption_fence(own)) {
            return Err(Obstacle::Fence);
        }
        if !tree.may_be_preempted(path) {
            return Err(Obstacle::Disabled);
        }
        if self.own[depth..].iter().all(|queue| queue.guaranteed.is_empty()) {
            return Err(Obstacle::NotGuaranteed);
        }
        let mut guaranteed = Vec::new();
        for (step, queue) in tree.side(path, depth) {
            let spare = queue.settings.quota.guaranteed.iter().map(|(name, amount)| {
                let staying = queue.bound(name)
                    - amount_in(&self.discounts.leaving, step, name)
                    - amount_in(&self.discounts.leaving_slowly, step, name);
                (name.into(), staying - amount)
            });
            let spare: ResourceLimits = spare.collect();
            if !spare.is_empty() {
                guaranteed.push(self.spare.insert_full(step.into(), spare).0);
            }
        }
        Ok(Leaf {
            depth,
            guaranteed,
            priority: tree.carried_priority(path, depth),
            claimants_priority: tree.carried_priority(own, depth).of(self.claimant.priority),
        })
    }

    /// `application` is asked once for each gang or Spark application.
    pub fn add_class(
        &mut self,
        tree: &Tree,
        victim: &Victim<'_>,
        application: impl FnOnce(&Arc<WorkloadId>) -> Application,
    ) -> Result<ClassId, Obstacle> {
        let Victim { pod, queue, budget, allows_preemption, is_slow } = *victim;
        let leaf = self.leaves.get_index_of(queue).unwrap_or_else(|| {
            let leaf = self.leaf(tree, queue);
            self.leaves.insert_full(queue.clone(), leaf).0
        });
        let side = self.leaves[leaf].as_ref().map_err(|obstacle| *obstacle)?;
        let gap = side.claimants_priority - side.priority.of(pod.priority);
        if gap < 0 {
            return Err(Obstacle::Priority);
        }
        let application = pod.workload.as_ref().map(|member| {
            let entry = self.applications.entry(member.id.clone());
            let at = entry.index();
            entry.or_insert_with(|| application(&member.id));
            (at, member.role)
        });
        let id = ClassId(self.classes.len().try_into().unwrap_or(u32::MAX));
        self.classes.push(Class {
            requests: pod.requests.clone(),
            leaf,
            budget: budget.map(|(uid, allowed)| self.budgets.insert_full(uid.clone(), allowed).0),
            application,
            gap,
            allows_preemption,
            is_slow,
        });
        Ok(id)
    }

    pub fn add(&mut self, pod: &Pod, class: ClassId, node: Option<usize>) {
        let node = node.and_then(|node| node.try_into().ok());
        self.pods.push(Candidate { uid: pod.id.uid.clone(), class, node, started: pod.started });
    }

    /// A counting sort. Pods on none of the `nodes` come last. A node's pods go by UID, so that every
    /// replica and `berth explain` choose alike among equal victims.
    pub(super) fn sort_by_node(&mut self, nodes: usize) {
        let (unsorted, mut next) = (self.pods.clone(), vec![0; nodes + 2]);
        for pod in &unsorted {
            next[pod.node().unwrap_or(nodes) + 1] += 1;
        }
        (1..next.len()).for_each(|node| next[node] += next[node - 1]);
        for pod in unsorted {
            let place = &mut next[pod.node().unwrap_or(nodes)];
            self.pods[*place] = pod;
            *place += 1;
        }
        for on_node in self.pods.chunk_by_mut(|one, other| one.node == other.node) {
            on_node.sort_unstable_by(|one, other| one.uid.cmp(&other.uid));
        }
    }

    pub(super) fn class_of(&self, pod: usize) -> &Class {
        &self.classes[self.pods[pod].class.index()]
    }

    /// A gang goes whole, and a driver takes its executors along.
    pub(super) fn units(&self) -> Units {
        let mut units = Units { pods: Vec::new(), bounds: vec![0], left_out: Vec::new() };
        let mut by_application = vec![Members::default(); self.applications.len()];
        for at in 0..self.pods.len() {
            match self.class_of(at).application {
                Some((own, MemberRole::Driver)) => by_application[own].drivers.push(at),
                Some((own, MemberRole::Gang(_))) => by_application[own].gang.push(at),
                Some((own, MemberRole::Executor)) => {
                    by_application[own].executors.push(at);
                    units.push([at]);
                }
                None => units.push([at]),
            }
        }
        let mut applications: Vec<_> =
            by_application.iter().zip(self.applications.values()).collect();
        applications.sort_by_key(|(own, _)| (own.drivers.first(), own.gang.first()));
        for (Members { drivers, gang, executors }, whole) in applications {
            let is_gang_whole = gang.len() == whole.gang;
            if !is_gang_whole {
                units.left_out.extend(gang);
            } else if !gang.is_empty() {
                units.push(gang.iter().copied());
            }
            if is_gang_whole && executors.len() == whole.executors {
                for driver in drivers {
                    units.push([driver].into_iter().chain(gang).chain(executors).copied());
                }
            } else {
                units.left_out.extend(drivers);
            }
        }
        units
    }
}
