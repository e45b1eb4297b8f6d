//! Nodes for many equal pods, from one pass over the cluster.
//!
//! Placing a pod changes how its node compares with the others of its narrowest domain, and how the
//! domains compare, but nothing else. So each domain keeps its nodes in a heap, and only the heaps'
//! best nodes are compared.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::placer::{Slack, TieBreak};
use super::topology_counts::{Limits, SpreadScore};
use super::{NodeView, Placer, fit};
use crate::cache::{NodeId, NodeInfo, Peers};
use crate::model::Node;
use crate::model::options::{Level, Strategy};

/// A node that the pods could use if it were empty, with those placed on it so far.
struct TrialNode<'a> {
    node: &'a Node,
    info: Cow<'a, NodeInfo>,
    peers: Peers,
    level: Level,
}

/// How a node compares with the others of its domain. Fields are compared in order, and lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Standing<'a> {
    /// The group's pods on the node, negated under `Packed`.
    peers: i64,
    /// Zero except under `BestFit`.
    slack: Slack,
    tie_break: TieBreak,
    name: &'a str,
    /// Into the list of [`TrialNode`]s.
    index: usize,
}

impl TrialNode<'_> {
    fn view(&self) -> NodeView<'_> {
        NodeView::of(self.node, &self.info)
    }
}

impl Placer<'_> {
    /// A node for each of `count` pods like this one, as if they were placed in turn. `None` unless
    /// all of them get one.
    pub fn place_copies(
        &self,
        count: usize,
        considered: impl Fn(&Node, &NodeInfo) -> bool,
    ) -> Option<Vec<NodeId>> {
        let (mut counts, mut inter_pod) = (self.topology_counts.clone(), self.inter_pod().clone());
        let mut nodes = Vec::new();
        for (node, info) in self.reach() {
            if let Ok(level) = self.ladder.check(&node.name, Some(node))
                && considered(node, info)
            {
                let peers = self.view.peers_on(info.id);
                nodes.push(TrialNode { node, info: Cow::Borrowed(info), peers, level });
            }
        }
        let mut domains = BTreeMap::<_, BinaryHeap<_>>::new();
        for (index, trial) in nodes.iter().enumerate() {
            if let Some(standing) = self.standing(trial, index) {
                let path = counts.as_ref().map(|counts| counts.path(Some(trial.node)));
                domains
                    .entry((trial.level, path, inter_pod.domains_of(trial.node)))
                    .or_default()
                    .push(Reverse(standing));
            }
        }

        let (mut placed, mut are_floors_current) = (Vec::with_capacity(count), true);
        while placed.len() < count {
            let rank = |heap: &mut BinaryHeap<Reverse<Standing<'_>>>| {
                let is_ruled_out = |Reverse(best): &Reverse<Standing<'_>>| {
                    let TrialNode { node, info, .. } = &nodes[best.index];
                    inter_pod.check_anti_affinity(&self.view, node, info).is_err()
                };
                while heap.peek().is_some_and(is_ruled_out) {
                    heap.pop();
                }
                let Reverse(best) = heap.peek()?;
                let trial = &nodes[best.index];
                inter_pod.check(&self.view, trial.node, &trial.info).ok()?;
                let score = match &counts {
                    Some(counts) => {
                        counts.spread_score(trial.view(), trial.peers, Limits::Enforced).ok()?
                    }
                    None => SpreadScore::default(),
                };
                Some((trial.level, score, best.slack, best.tie_break, &trial.node.name))
            };
            let ranked = domains.values_mut().filter_map(|heap| Some((rank(heap)?, heap)));
            let Some((_, heap)) = ranked.min_by_key(|(rank, _)| *rank) else {
                // The pods placed so far may have lifted the floors of `max-skew`.
                let counts = counts.as_mut().filter(|_| !are_floors_current)?;
                counts.find_floors(self.usable_with(&nodes));
                are_floors_current = true;
                continue;
            };
            let Reverse(Standing { index, .. }) = heap.pop()?;
            let trial = &mut nodes[index];
            trial.info.to_mut().add_pod(self.pod);
            inter_pod.add_copy(trial.node, &trial.info);
            if let Some(counts) = &mut counts {
                trial.peers = trial.peers.plus(Peers::one(true));
                counts.add(trial.node, Peers::one(true));
            }
            heap.extend(self.standing(trial, index).map(Reverse));
            placed.push(trial.info.id);
            are_floors_current = false;
        }
        Some(placed)
    }

    /// `None` if the node takes no more.
    fn standing<'n>(&self, trial: &TrialNode<'n>, index: usize) -> Option<Standing<'n>> {
        fit::has_room(self.pod, &self.access, trial.node, &trial.info).ok()?;
        let spread = self.options.spread.as_ref();
        if spread
            .and_then(|spread| spread.max_per_node)
            .is_some_and(|max| trial.peers.all >= max.get())
        {
            return None;
        }
        let peers =
            if spread.is_some_and(|spread| spread.by_node) { trial.peers.all.into() } else { 0 };
        let (peers, slack) = match self.strategy() {
            Some(Strategy::BestFit) => (0, self.slack(trial.node, &trial.info)),
            Some(Strategy::Packed) => (-peers, Slack::default()),
            Some(Strategy::Distributed) | None => (peers, Slack::default()),
        };
        let tie_break = self.tie_break(trial.view());
        Some(Standing { peers, slack, tie_break, name: &trial.node.name, index })
    }

    /// The nodes that `max-skew` compares, with the pods placed so far. `tried` has to be in the order of
    /// [`Placer::reach`].
    fn usable_with<'n>(
        &'n self,
        tried: &[TrialNode<'_>],
    ) -> impl Iterator<Item = (&'n Node, Peers)> {
        let mut tried = tried.iter().peekable();
        let open =
            self.reach().filter(|(node, _)| self.ladder.check(&node.name, Some(node)).is_ok());
        open.map(move |(node, info)| {
            let trial = tried.next_if(|trial| trial.info.id == info.id);
            (node, trial.map_or_else(|| self.view.peers_on(info.id), |trial| trial.peers))
        })
    }
}
