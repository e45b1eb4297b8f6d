//! Choosing from the whole cluster, where berth has to judge for itself what fits.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inter_pod::{InterPodFilter, Planned};
use super::placer::Rank;
use super::topology_counts::Limits;
use super::{NodeView, Placer, Refusal, fit};
use crate::cache::{Cache, NodeInfo};
use crate::model::options::Level;
use crate::model::{Node, NodeName, PodSelector};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub node: NodeName,
    pub level: Level,
}

impl Placer<'_> {
    pub(super) fn everywhere(&self) -> impl Iterator<Item = NodeView<'_>> {
        self.view.infos().filter_map(|info| Some(NodeView::of(info.node()?, info)))
    }

    /// The nodes that the pod could use if they were empty, at any rung.
    pub fn reach(&self) -> impl Iterator<Item = (&Node, &NodeInfo)> {
        let nodes = self.view.infos().filter_map(|info| Some((info.node()?, info)));
        nodes.filter(|(node, _)| self.ladder.reaches(node) && self.usable(node).is_ok())
    }

    pub(super) fn usable(&self, node: &Node) -> Result<(), Refusal> {
        fit::usable(self.pod, &self.unbound.constraints, node)
    }

    fn fits(&self, candidate: NodeView<'_>) -> Result<(), Refusal> {
        let (Some(node), Some(info)) = (candidate.node, candidate.info) else {
            return Err(Refusal::Unseen);
        };
        self.usable(node)?;
        fit::has_room(self.pod, &self.access, node, info)?;
        self.check_other_pods(node, info)
    }

    pub(super) fn check(&self, candidate: NodeView<'_>) -> Result<Rank, Refusal> {
        self.ladder.check(candidate.name, candidate.node)?;
        self.fits(candidate)?;
        self.rank(candidate)
    }

    /// The best node with room, among those that `considered` accepts.
    pub fn best(&self, considered: impl Fn(&Node, &NodeInfo) -> bool) -> Option<Choice> {
        let fits = |candidate: NodeView<'_>| {
            candidate.node.zip(candidate.info).is_some_and(|(node, info)| considered(node, info))
                && self.fits(candidate).is_ok()
        };
        let (best, rank) = self.choose(self.everywhere(), fits)?;
        Some(Choice { node: best.name.into(), level: rank.level })
    }

    /// Any node that will do, looking from the one at `start` on. Also returns how many it looked at.
    pub fn first_fit(
        &self,
        start: usize,
        considered: impl Fn(&Node) -> bool,
    ) -> (Option<Choice>, usize) {
        let (all, mut seen) = (self.view.infos_from(start), 0);
        let found = all.inspect(|_| seen += 1).find_map(|info| {
            let node = info.node()?;
            // Room is checked first: it is the cheapest check, and the one that fails on a full cluster.
            if fit::has_free_room(self.pod, node, info).is_err() || !considered(node) {
                return None;
            }
            let rank = self.check(NodeView::of(node, info)).ok()?;
            Some(Choice { node: node.name.clone(), level: rank.level })
        });
        (found, seen)
    }

    /// Whether the pod has to be told its node, as the scheduler could otherwise put it in held room.
    pub fn could_take_held_room(&self, cache: &Cache) -> bool {
        cache.nodes_with_held_room().map(|info| self.view.as_seen(info)).any(|info| {
            let Some(node) = info.node() else { return false };
            self.usable(node).is_ok()
                && fit::could_take_held_room(self.pod, &self.access, node, info, cache.guessed())
        })
    }

    /// Whether the scheduler would accept the pod on its node now, before the rest of its gang.
    pub fn may_go_first(&self, name: &NodeName) -> bool {
        let filter = InterPodFilter::new(&self.view, self.pod, self.unbound, Planned::Ignore);
        let info = self.view.info(name).and_then(|info| Some((info.node()?, info)));
        info.is_some_and(|(node, info)| filter.check(&self.view, node, info).is_ok())
    }

    /// The nodes that pass every check but that of room, whether or not they have any.
    pub fn nodes_lacking_only_room(&self) -> impl Iterator<Item = (&Node, &NodeInfo)> {
        let limits = if self.pod.is_gated() { Limits::Enforced } else { Limits::Waived };
        self.reach().filter(move |(node, info)| {
            let is_within_limits = self.topology_counts.as_ref().is_none_or(|counts| {
                let peers = self.view.peers_on(info.id);
                counts.spread_score(NodeView::of(node, info), peers, limits).is_ok()
            });
            self.ladder.check(&node.name, Some(node)).is_ok()
                && is_within_limits
                && self.check_other_pods(node, info).is_ok()
        })
    }

    pub fn forbidden_by_anti_affinity(&self) -> BTreeSet<NodeName> {
        let filter = self.inter_pod();
        if filter.selectors().next().is_none() {
            return BTreeSet::new();
        }
        let forbidden = self
            .reach()
            .filter(|(node, info)| filter.check_anti_affinity(&self.view, node, info).is_err());
        forbidden.map(|(node, _)| node.name.clone()).collect()
    }

    /// The selectors of the pods whose coming and going can change where this one fits.
    pub fn selectors(&self) -> impl Iterator<Item = &Arc<PodSelector>> {
        self.inter_pod().selectors()
    }

    /// The node that was chosen for the pod earlier, unless the scheduler would now refuse it. The
    /// pod has been counted there since, so later pods and holds have no say.
    pub fn confirm(&self, name: &NodeName) -> Option<Choice> {
        let info = self.view.info(name)?;
        let node = info.node()?;
        self.usable(node).ok()?;
        fit::has_free_room(self.pod, node, info).ok()?;
        self.ladder
            .reaches(node)
            .then(|| Choice { node: name.clone(), level: self.ladder.level_of(name, Some(node)) })
    }

    /// Every node that the pod could have now.
    pub fn open_nodes(&self) -> impl Iterator<Item = &str> {
        self.everywhere()
            .filter(|candidate| self.check(*candidate).is_ok())
            .map(|candidate| candidate.name)
    }

    pub fn could_have(&self, name: &str) -> bool {
        let info = self.view.info(name);
        self.check(NodeView { name, node: info.and_then(|info| info.node()), info }).is_ok()
    }
}
