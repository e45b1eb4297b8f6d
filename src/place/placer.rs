//! One pod's ranking of nodes.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::num::NonZeroU32;

use jiff::Timestamp;

use super::inter_pod::{InterPodFilter, Planned};
use super::topology_counts::{Limits, SpreadScore, TopologyCounts};
use super::{CandidateNode, Ladder, NodeView, Refusal, fit};
use crate::cache::{Cache, HoldAccess, NodeInfo, Overlay, Resident, View};
use crate::model::options::{Level, SchedulingOptions, Strategy};
use crate::model::{
    MemberRole, Node, Pod, Quantity, Release, Resources, Term, Topology, UnboundPod, keys,
};
use crate::policy::Policy;
use crate::quota::Entitlement;

/// Everything but the pod that a decision depends on.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub cache: &'a Cache,
    /// The pods that a trial has placed so far.
    pub overlay: Option<&'a Overlay>,
    pub topology: &'a Topology,
    pub now: Timestamp,
    /// The entitlement of the gated pod or workload that is being placed.
    pub entitlement: Entitlement,
}

impl<'a> Snapshot<'a> {
    pub fn new(cache: &'a Cache, policy: &'a Policy, now: Timestamp) -> Self {
        Self {
            cache,
            overlay: None,
            topology: &policy.topology,
            now,
            entitlement: Entitlement::Ordinary,
        }
    }

    pub fn hold_access(self, pod: &Pod) -> HoldAccess {
        let mut access = self.cache.hold_access(pod, self.now);
        access.entitlement = self.entitlement;
        access
    }
}

/// How well a node serves what the pod asked of us. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub level: Level,
    spread_score: SpreadScore,
}

/// Decides between nodes of equal rank. Fields are compared in order, and lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TieBreak {
    /// The summed weights of the pod's preferred terms that the node meets.
    preferred: Reverse<i64>,
    /// The `PreferNoSchedule` taints that the pod does not tolerate.
    soft_taints: usize,
    /// The node's free share, negated if the freest node is best.
    room: i64,
    cpu: Reverse<Quantity>,
}

/// What a node has free, as `BestFit` compares it. Lower is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slack {
    /// Of the extended resources that the pod requests.
    extended: i64,
    /// Of CPU or memory, whichever is scarcer, relative to the pod's request.
    basic: i64,
}

pub struct Placer<'a> {
    pub pod: &'a Pod,
    pub unbound: &'a UnboundPod,
    pub options: &'a SchedulingOptions,
    pub ladder: Ladder<'a>,
    pub access: HoldAccess,
    pub(super) view: View<'a>,
    pub(super) topology_counts: Option<TopologyCounts<'a>>,
    /// Made when first needed. `/filter` never does, as the scheduler has checked those rules.
    inter_pod: OnceCell<InterPodFilter>,
    strategy: Option<Strategy>,
    max_per_node: OnceCell<Option<NonZeroU32>>,
}

impl<'a> Placer<'a> {
    /// `None` for a pod that is bound or has a bad annotation.
    pub fn new(snapshot: Snapshot<'a>, pod: &'a Pod) -> Option<Self> {
        Self::with_candidates(snapshot, pod, &[])
    }

    pub(super) fn with_candidates(
        snapshot: Snapshot<'a>,
        pod: &'a Pod,
        candidates: &[CandidateNode<'_>],
    ) -> Option<Self> {
        let Snapshot { cache, overlay, topology, now, .. } = snapshot;
        let unbound = pod.unbound.as_deref()?;
        let options = unbound.options.as_ref().ok()?;
        let known = || {
            let offered = candidates.iter().filter_map(|candidate| candidate.node);
            cache.objects().nodes_for_ladder(&options.locality).chain(offered)
        };
        let ladder =
            Ladder::new(&options.locality, topology, known).at(cache.waiting_since(pod, now), now);
        let ladder = ladder.trusting(unbound);
        let view = View::new(cache, overlay, pod);
        let usable = view.nodes().filter(|(node, _)| {
            ladder.check(&node.name, Some(node)).is_ok()
                && fit::usable(pod, &unbound.constraints, node).is_ok()
        });
        let topology_counts = options
            .spread
            .as_ref()
            .map(|spread| TopologyCounts::new(spread, topology, &view, usable));
        // A gang that left a few GPUs free on many nodes would keep the next one waiting.
        let is_gang_of_devices = matches!(pod.workload_role(), Some(MemberRole::Gang(_)))
            && pod.requests.extended().next().is_some();
        let strategy = options.strategy().or(is_gang_of_devices.then_some(Strategy::BestFit));
        Some(Self {
            pod,
            unbound,
            options,
            ladder,
            access: snapshot.hold_access(pod),
            view,
            topology_counts,
            inter_pod: OnceCell::new(),
            strategy,
            max_per_node: OnceCell::new(),
        })
    }

    pub(super) fn inter_pod(&self) -> &InterPodFilter {
        self.inter_pod
            .get_or_init(|| InterPodFilter::new(&self.view, self.pod, self.unbound, Planned::Count))
    }

    /// The most pods like this one that a node takes, whatever its size.
    pub fn max_per_node(&self) -> Option<NonZeroU32> {
        *self.max_per_node.get_or_init(|| {
            let repels_its_like = |term: &Term| {
                term.topology_key == keys::HOSTNAME
                    && Resident::of(self.pod).is_selected_by(&term.selector, self.view.objects())
            };
            let terms = self.pod.anti_affinity();
            if !self.pod.host_ports().is_empty()
                || terms.is_some_and(|terms| terms.iter().any(repels_its_like))
            {
                return Some(NonZeroU32::MIN);
            }
            self.options.spread.as_ref()?.max_per_node
        })
    }

    pub(super) fn check_other_pods(&self, node: &Node, info: &NodeInfo) -> Result<(), Refusal> {
        self.inter_pod().check(&self.view, node, info)
    }

    pub(super) fn slack(&self, node: &Node, info: &NodeInfo) -> Slack {
        let free = |(name, _)| (node.allocatable.get(name) - info.used.get(name)).thousandths();
        let extended: i128 = self.pod.requests.extended().map(free).sum();
        let (cpu, memory) = (node.allocatable.cpu, node.allocatable.memory);
        let left = |all: Quantity, used: Quantity, wanted: Quantity| {
            (all - used).millionths_of(wanted).unwrap_or(i128::MAX)
        };
        let (used, wanted) = (&info.used, &self.pod.requests);
        let basic = left(cpu, used.cpu, wanted.cpu).min(left(memory, used.memory, wanted.memory));
        let clamp = |amount: i128| amount.try_into().unwrap_or(i64::MAX);
        Slack { extended: clamp(extended), basic: clamp(basic) }
    }

    /// How many passes over the nodes [`Placer::new`] took.
    pub fn passes_to_build(&self) -> usize {
        let compares_nodes = self
            .options
            .spread
            .as_ref()
            .is_some_and(|spread| spread.max_skew.is_some() || !spread.domains.is_empty());
        usize::from(self.options.locality.has_ladder())
            + usize::from(compares_nodes)
            + self.pod.selectors().count()
    }

    /// Whether the filter makes the choice, and does not only rule nodes out.
    pub fn names_one_node(&self) -> bool {
        self.options.spread.is_some() || self.options.locality.has_ladder()
    }

    pub fn strategy(&self) -> Option<Strategy> {
        self.strategy
    }

    pub(super) fn rank(&self, candidate: NodeView<'_>) -> Result<Rank, Refusal> {
        let level = self.ladder.check(candidate.name, candidate.node)?;
        // A hold that came after the gate gave the pod this node does not take the node away again.
        let released = self.unbound.released.as_ref();
        let was_given =
            || released.and_then(Release::node).is_some_and(|node| **node == *candidate.name);
        if let Some((node, info)) = candidate.node.zip(candidate.info)
            && !info.holds.is_empty()
            && !was_given()
        {
            fit::spares_held_room(self.pod, &self.access, node, info)?;
        }
        let mut spread_score = SpreadScore::default();
        if let Some(topology_counts) = &self.topology_counts {
            let peers = candidate.info.map(|info| self.view.peers_on(info.id)).unwrap_or_default();
            let limits = match released {
                Some(Release::Pinned(node)) if **node == *candidate.name => Limits::Waived,
                _ => Limits::Enforced,
            };
            spread_score = topology_counts.spread_score(candidate, peers, limits)?;
        }
        if self.strategy == Some(Strategy::BestFit) {
            let slack =
                candidate.node.zip(candidate.info).map(|(node, info)| self.slack(node, info));
            let slack = slack.unwrap_or(Slack { extended: i64::MAX, basic: i64::MAX });
            spread_score[..2].copy_from_slice(&[slack.extended, slack.basic]);
        }
        Ok(Rank { level, spread_score })
    }

    /// The best node that is neither refused nor turned down by `fits`, which is asked only about
    /// nodes that could win.
    pub(super) fn choose<'c>(
        &self,
        candidates: impl Iterator<Item = NodeView<'c>>,
        fits: impl Fn(NodeView<'c>) -> bool,
    ) -> Option<(NodeView<'c>, Rank)> {
        let mut best: Option<(Rank, _, NodeView<'c>)> = None;
        for candidate in candidates {
            let Ok(rank) = self.rank(candidate) else { continue };
            if best.as_ref().is_some_and(|(least, ..)| rank > *least) {
                continue;
            }
            let tie = (self.tie_break(candidate), candidate.name);
            if best.as_ref().is_none_or(|(least, its_tie, _)| (rank, &tie) < (*least, its_tie))
                && fits(candidate)
            {
                best = Some((rank, tie, candidate));
            }
        }
        best.map(|(rank, _, candidate)| (candidate, rank))
    }

    /// The pod's own preferences, then the freest node, or for `Packed` the fullest.
    pub(super) fn tie_break(&self, candidate: NodeView<'_>) -> TieBreak {
        let Some(node) = candidate.node else {
            let cpu = Reverse(Quantity::ZERO);
            return TieBreak { preferred: Reverse(0), soft_taints: 0, room: i64::MAX, cpu };
        };
        let mut preferred = (self.unbound.constraints.preferred.iter())
            .filter(|term| term.preference.matches(&node.name, &node.labels))
            .map(|term| i64::from(term.weight))
            .sum();
        // The scheduler does not score nodes for a nominated pod. So if the pod asked berth for nothing, its
        // preferred pod affinity is weighed here.
        if !self.options.is_placed_by_us() {
            preferred += self.inter_pod().preference(node);
        }
        let soft_taints = node
            .taints
            .iter()
            .filter(|taint| taint.is_soft() && !self.unbound.constraints.tolerates(taint))
            .count();
        let free = i64::from(match candidate.info {
            Some(info) if info.node().is_some() => info.free_share,
            Some(info) => node.free_share(&info.used),
            None => node.free_share(&Resources::default()),
        });
        let (room, cpu) = match self.strategy() {
            Some(Strategy::Packed | Strategy::BestFit) => (free, Quantity::ZERO),
            _ => (-free, node.allocatable.cpu),
        };
        TieBreak { preferred: Reverse(preferred), soft_taints, room, cpu: Reverse(cpu) }
    }
}
