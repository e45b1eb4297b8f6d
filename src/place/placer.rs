//! One pod's ranking of nodes.

use std::cmp::Reverse;

use super::{Refusal, locality};
use crate::ledger::{Slot, View};
use crate::model::ask::{Ask, Strategy};
use crate::model::{Node, Pending, Quantity, Resources, Topology};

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
    crowding: i64,
}

pub struct Placer<'a> {
    pub view: &'a View<'a>,
    pub topology: &'a Topology,
    pub pending: &'a Pending,
    pub ask: &'a Ask,
}

impl Placer<'_> {
    fn strategy(&self) -> Option<Strategy> {
        self.ask.spread.as_ref().map(|spread| spread.strategy)
    }

    pub fn rank(&self, candidate: Candidate<'_>) -> Result<Rank, Refusal> {
        locality::check(&self.ask.locality, self.topology, candidate.name, candidate.node)?;
        let peers = i64::from(candidate.slot.map_or(0, |slot| self.view.peers_on(slot.id)));
        let crowding = match self.strategy() {
            Some(Strategy::Distributed) => peers,
            Some(Strategy::Packed) => -peers,
            None => 0,
        };
        Ok(Rank { crowding })
    }

    /// The best of the nodes that are not refused.
    pub fn choose<'c>(
        &self,
        candidates: impl Iterator<Item = Candidate<'c>>,
    ) -> Option<Candidate<'c>> {
        let mut best: Option<(Rank, _, Candidate<'c>)> = None;
        for candidate in candidates {
            let Ok(rank) = self.rank(candidate) else { continue };
            if best.as_ref().is_some_and(|(least, ..)| rank > *least) {
                continue;
            }
            let tie = (self.tie_break(candidate), candidate.name);
            if best.as_ref().is_none_or(|(least, its_tie, _)| (rank, &tie) < (*least, its_tie)) {
                best = Some((rank, tie, candidate));
            }
        }
        best.map(|(.., candidate)| candidate)
    }

    /// The pod's own preferences, then the freest node, or for `Packed` the fullest.
    fn tie_break(&self, candidate: Candidate<'_>) -> (Reverse<i64>, usize, i64, Reverse<Quantity>) {
        let Some(node) = candidate.node else {
            return (Reverse(0), 0, i64::MAX, Reverse(Quantity::ZERO));
        };
        let preferred = (self.pending.preferred.iter())
            .filter(|term| term.preference.matches(&node.name, &node.labels))
            .map(|term| i64::from(term.weight))
            .sum();
        let discouraged = node
            .taints
            .iter()
            .filter(|taint| taint.is_soft() && !self.pending.tolerates(taint))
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
