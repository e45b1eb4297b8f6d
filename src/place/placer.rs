//! One pod's ranking of nodes.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::crowd::{Crowd, Crowding};
use super::{Ladder, Offer, Refusal, fit};
use crate::ledger::{Ledger, Slot, View};
use crate::model::ask::{Ask, Level, Strategy};
use crate::model::{Node, Pending, Pod, Quantity, Release, Resources, Topology};
use crate::policy::Policy;

/// Everything but the pod that a decision depends on.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub ledger: &'a Ledger,
    pub topology: &'a Topology,
    pub now: Timestamp,
}

impl<'a> Scene<'a> {
    pub fn new(ledger: &'a Ledger, policy: &'a Policy, now: Timestamp) -> Self {
        Self { ledger, topology: &policy.topology, now }
    }
}

/// A node under consideration. The scheduler may know of one before we do.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub node: Option<&'a Node>,
    pub slot: Option<&'a Slot>,
}

/// How well a node serves what the pod asked of us. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub level: Level,
    crowding: Crowding,
}

pub struct Placer<'a> {
    pub pod: &'a Pod,
    pub pending: &'a Pending,
    pub ask: &'a Ask,
    pub ladder: Ladder<'a>,
    pub(super) view: View<'a>,
    crowd: Option<Crowd<'a>>,
}

impl<'a> Placer<'a> {
    /// `None` for a pod that is bound or has a bad annotation.
    pub fn new(scene: Scene<'a>, pod: &'a Pod) -> Option<Self> {
        Self::with_offers(scene, pod, &[])
    }

    pub(super) fn with_offers(
        scene: Scene<'a>,
        pod: &'a Pod,
        offers: &[Offer<'_>],
    ) -> Option<Self> {
        let Scene { ledger, topology, now } = scene;
        let pending = pod.pending.as_deref()?;
        let ask = pending.ask.as_ref().ok()?;
        let known =
            || ledger.nodes_past_and_present().chain(offers.iter().filter_map(|offer| offer.node));
        let ladder =
            Ladder::new(&ask.locality, topology, known).at(ledger.waiting_since(pod, now), now);
        let ladder = ladder.trusting(pending);
        let view = View::new(ledger, pod);
        let usable = view.nodes().filter(|(node, _)| {
            ladder.check(&node.name, Some(node)).is_ok()
                && fit::usable(pod, &pending.constraints, node).is_ok()
        });
        let crowd = ask.spread.as_ref().map(|spread| Crowd::new(spread, topology, &view, usable));
        Some(Self { pod, pending, ask, ladder, view, crowd })
    }

    /// Whether the filter makes the choice, and does not only rule nodes out.
    pub fn names_one_node(&self) -> bool {
        self.ask.spread.is_some() || self.ask.locality.has_ladder()
    }

    pub(super) fn strategy(&self) -> Option<Strategy> {
        self.ask.spread.as_ref().map(|spread| spread.strategy)
    }

    pub(super) fn rank(&self, candidate: Candidate<'_>) -> Result<Rank, Refusal> {
        let level = self.ladder.check(candidate.name, candidate.node)?;
        // The gate may have lent it booked room, which only the gate can judge.
        let was_given = |release: &Release| {
            release.node().is_some_and(|node| **node == *candidate.name)
                || self.pod.names_a_reservation()
        };
        if let Some((node, slot)) = candidate.node.zip(candidate.slot)
            && slot.held != Resources::default()
            && !self.pending.released.as_ref().is_some_and(was_given)
        {
            fit::spares_held_room(self.pod, node, slot)?;
        }
        let Some(crowd) = &self.crowd else {
            return Ok(Rank { level, crowding: Crowding::default() });
        };
        let peers = candidate.slot.map(|slot| self.view.peers_on(slot.id)).unwrap_or_default();
        let pinned = matches!(&self.pending.released, Some(Release::Pinned(node)) if **node == *candidate.name);
        Ok(Rank { level, crowding: crowd.crowding(candidate, peers, !pinned)? })
    }

    /// The best node that is neither refused nor turned down by `fits`, which is asked only about
    /// nodes that could win.
    pub(super) fn choose<'c>(
        &self,
        candidates: impl Iterator<Item = Candidate<'c>>,
        fits: impl Fn(Candidate<'c>) -> bool,
    ) -> Option<(Candidate<'c>, Rank)> {
        let mut best: Option<(Rank, _, Candidate<'c>)> = None;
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
    fn tie_break(&self, candidate: Candidate<'_>) -> (Reverse<i64>, usize, i64, Reverse<Quantity>) {
        let Some(node) = candidate.node else {
            return (Reverse(0), 0, i64::MAX, Reverse(Quantity::ZERO));
        };
        let preferred = (self.pending.constraints.preferred.iter())
            .filter(|term| term.preference.matches(&node.name, &node.labels))
            .map(|term| i64::from(term.weight))
            .sum();
        let discouraged = node
            .taints
            .iter()
            .filter(|taint| taint.is_soft() && !self.pending.constraints.tolerates(taint))
            .count();
        let free = i64::from(match candidate.slot {
            Some(slot) if slot.node().is_some() => slot.free_share,
            Some(slot) => node.free_share(&slot.used),
            None => node.free_share(&Resources::default()),
        });
        let (room, size) = match self.strategy() {
            Some(Strategy::Packed) => (free, Quantity::ZERO),
            _ => (-free, node.allocatable.cpu),
        };
        (Reverse(preferred), discouraged, room, Reverse(size))
    }
}
