//! Which pods to evict for a Reservation, whether that lacks nodes, quota or both.

use std::cmp::Reverse;

use smol_str::SmolStr;

use crate::model::{
    IndexMap, IndexSet, MemberRole, NodeName, Pod, PodUid, Quantity, QueuePath, Resources, Second,
    Uid,
};
use crate::preemption::{Trial, find_victims, spare_needless};

/// Lower is evicted sooner. A driver goes last, since its application ends with it. Before that come
/// lower priorities, then lone pods before gangs, then the newest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimOrder {
    is_driver: bool,
    priority: i32,
    is_in_gang: bool,
    created: Reverse<Second>,
    uid: Reverse<PodUid>,
}

impl VictimOrder {
    /// `None` for a pod that is never evicted.
    pub fn of(pod: &Pod) -> Option<Self> {
        let is_evictable = pod.lifetime.as_ref()?.is_evictable;
        (is_evictable && pod.node.is_some() && !pod.is_terminating()).then(|| Self {
            is_driver: pod.workload_role() == Some(MemberRole::Driver),
            priority: pod.priority,
            is_in_gang: matches!(pod.workload_role(), Some(MemberRole::Gang(_))),
            created: Reverse(pod.created),
            uid: Reverse(pod.id.uid.clone()),
        })
    }

    pub fn uid(&self) -> &PodUid {
        &self.uid.0
    }
}

#[derive(Clone, Copy)]
pub struct Victim<'a> {
    pub pod: &'a Pod,
    pub queue: Option<&'a QueuePath>,
    /// With the disruptions that it allows.
    pub budget: Option<(&'a Uid, u32)>,
}

/// One pod, or one whole gang.
pub type Candidate<'a> = Vec<Victim<'a>>;

/// An amount of each resource that a queue limits or guarantees.
pub type Amounts = Vec<(SmolStr, Quantity)>;

/// Equal pods that are to start, and what is free for them with no eviction.
pub struct Need<'a> {
    pub each: &'a Resources,
    pub count: u32,
    /// How many of them have quota already.
    pub with_quota: u32,
    /// The nodes that they can use.
    pub nodes: IndexMap<&'a NodeName, Resources>,
    /// Those of them on which an eviction would make room only for others.
    pub lost: &'a IndexSet<NodeName>,
    /// The queues whose limits are on them, with what is free of each limited resource.
    pub queues: Vec<(QueuePath, Amounts)>,
    /// The queues that have to keep their guarantees, with how much each can lose.
    pub spare: IndexMap<QueuePath, Amounts>,
}

/// A [`Need`] with some pods taken as evicted.
struct Reclaiming<'a> {
    need: Need<'a>,
    on_nodes: u64,
    /// How many disruptions each budget has left.
    budgets: IndexMap<&'a Uid, i64>,
    /// How many budgets and guarantees are broken.
    broken: usize,
    /// Whether any candidate has been turned down for that.
    has_refused: bool,
    counts_quota: bool,
}

impl<'a> Trial<Candidate<'a>> for Reclaiming<'a> {
    fn set_evicted(&mut self, victims: &Candidate<'a>, is_evicted: bool) {
        let Need { each, nodes, lost, queues, spare, .. } = &mut self.need;
        let signed = |amount| if is_evicted { amount } else { Quantity::ZERO - amount };
        for Victim { pod, queue, budget } in victims {
            let node = pod.node.as_ref().filter(|node| !lost.contains(*node));
            if let Some(free) = node.and_then(|node| nodes.get_mut(node)) {
                self.on_nodes -= u64::from(free.holds(each));
                let change = if is_evicted { Resources::add } else { Resources::subtract };
                change(free, &pod.requests);
                self.on_nodes += u64::from(free.holds(each));
            }
            let above = queues
                .iter_mut()
                .filter(|(path, _)| queue.is_some_and(|queue| queue.is_within(path)));
            for (name, free) in above.flat_map(|(_, free)| free) {
                *free = *free + signed(pod.requests.get(name));
            }
            for path in queue.iter().flat_map(|queue| queue.lineage()) {
                for (name, left) in spare.get_mut(path).into_iter().flatten() {
                    self.broken -= usize::from(*left < Quantity::ZERO);
                    *left = *left - signed(pod.requests.get(name));
                    self.broken += usize::from(*left < Quantity::ZERO);
                }
            }
            if let Some((uid, allowed)) = budget {
                let left = self.budgets.entry(uid).or_insert((*allowed).into());
                self.broken -= usize::from(*left < 0);
                *left += if is_evicted { -1 } else { 1 };
                self.broken += usize::from(*left < 0);
            }
        }
    }

    fn starting(&self) -> u64 {
        let Need { each, count, with_quota, queues, .. } = &self.need;
        let limits = queues.iter().flat_map(|(_, free)| free).filter(|_| self.counts_quota);
        let in_quota =
            limits.map(|(name, free)| free.holds(each.get(name))).min().unwrap_or(u32::MAX);
        self.on_nodes.min(in_quota.saturating_add(*with_quota).min(*count).into())
    }

    fn is_allowed(&mut self) -> bool {
        self.has_refused |= self.broken > 0;
        self.broken == 0
    }
}

impl<'a> Reclaiming<'a> {
    /// Taken in their order, candidates on many nodes can use up a budget or a guarantee, and leave room on
    /// none. This keeps a node's candidates only if they make room there.
    fn node_by_node(&mut self, candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
        let mut by_node = IndexMap::<_, Vec<_>>::default();
        for candidate in &candidates {
            let mut nodes = candidate.iter().filter_map(|victim| victim.pod.node.as_ref());
            if let Some(node) = nodes.find(|node| self.need.nodes.contains_key(node)) {
                by_node.entry(node).or_default().push(candidate.clone());
            }
        }
        let (wanted, mut taken) = (self.need.count.into(), Vec::new());
        self.counts_quota = false;
        for there in by_node.into_values() {
            taken.extend(find_victims(self, wanted, there.into_iter()));
        }
        self.counts_quota = true;
        let on_nodes: IndexSet<_> = taken.iter().flatten().map(|one| &one.pod.id.uid).collect();
        let is_left = |candidate: &Candidate<'_>| {
            candidate.iter().all(|victim| !on_nodes.contains(&victim.pod.id.uid))
        };
        let for_quota = find_victims(self, wanted, candidates.into_iter().filter(is_left));
        taken.extend(for_quota);
        spare_needless(self, taken)
    }
}

impl<'a> Need<'a> {
    /// Also returns how many of the pods can start then.
    pub fn victims_among(
        self,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> (Vec<&'a Pod>, u64) {
        let (wanted, mut seen) = (self.count.into(), Vec::new());
        let nodes: IndexSet<_> =
            self.nodes.keys().copied().filter(|node| !self.lost.contains(*node)).collect();
        let limited: Vec<_> = self.queues.iter().map(|(path, _)| path.clone()).collect();
        let is_in_the_way = |Victim { pod, queue, .. }: &Victim<'_>| {
            pod.node.as_ref().is_some_and(|node| nodes.contains(node))
                || queue.is_some_and(|queue| limited.iter().any(|path| queue.is_within(path)))
        };
        let mut trial = Reclaiming {
            on_nodes: self.nodes.values().map(|free| u64::from(free.holds(self.each))).sum(),
            need: self,
            budgets: IndexMap::default(),
            broken: 0,
            has_refused: false,
            counts_quota: true,
        };
        let candidates = candidates
            .filter(|candidate| candidate.iter().any(is_in_the_way))
            .inspect(|candidate| seen.push(candidate.clone()));
        let mut best = (find_victims(&mut trial, wanted, candidates), trial.starting());
        if best.1 < wanted && trial.has_refused {
            best.0.iter().for_each(|candidate| trial.set_evicted(candidate, false));
            let other = (trial.node_by_node(seen), trial.starting());
            if other.1 > best.1 {
                best = other;
            }
        }
        (best.0.iter().flatten().map(|victim| victim.pod).collect(), best.1)
    }
}
