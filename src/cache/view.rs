//! The cache as one pod sees it.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::entry::{Claim, Entry};
use super::nodes::Glance;
use super::selected::{self, ByNode};
use super::{Cache, NodeId, NodeInfo, Objects, Progress, Resident};
use crate::model::{Group, IndexMap, Node, Pod, PodSelector, PodUid, Term};

/// A count of a group's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    pub all: u32,
    /// Those that the scheduler has accepted there.
    pub certain: u32,
}

impl Peers {
    pub fn one(is_certain: bool) -> Self {
        Self { all: 1, certain: is_certain.into() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { all: self.all + other.all, certain: self.certain + other.certain }
    }

    pub(super) fn less(self, other: Self) -> Self {
        Self { all: self.all - other.all, certain: self.certain - other.certain }
    }
}

/// The pods that a trial has placed or evicted. Only a commit changes the cache, so dropping this undoes it.
#[derive(Clone, Default)]
pub struct Overlay {
    nodes: HashMap<NodeId, NodeInfo>,
    groups: HashMap<Arc<Group>, HashMap<NodeId, Peers>>,
    pods: Vec<(Resident, NodeId)>,
    evicted: Vec<(Resident, NodeId)>,
}

impl Overlay {
    /// Every node with nothing but its daemons taking room. Selectors still find the other pods.
    pub fn emptied(cache: &Cache) -> Self {
        Self {
            nodes: cache.nodes.infos().map(|info| (info.id, info.emptied())).collect(),
            ..Self::default()
        }
    }

    /// The pods of a gang are released together, so each counts as certain to the others.
    pub fn add_pod(&mut self, cache: &Cache, pod: &Pod, node: NodeId) {
        self.nodes.entry(node).or_insert_with(|| cache.node_by_id(node).clone()).add_pod(pod);
        self.pods.push((Resident::of(pod), node));
        if let Some(group) = &pod.group {
            let peers = self.peers(cache, group, node);
            *peers = peers.plus(Peers::one(true));
        }
    }

    /// Takes a bound pod as evicted. It must not be called twice for one pod.
    pub fn remove_pod(&mut self, cache: &Cache, uid: &PodUid) {
        let claim = cache.pods.get(uid).and_then(Entry::claim);
        let Some(claim) = claim.filter(|claim| claim.progress == Progress::Bound) else { return };
        let Some(cached) = cache.node_info(&claim.node) else { return };
        self.nodes.entry(cached.id).or_insert_with(|| cached.clone()).remove(&claim);
        if let Some(group) = &claim.group {
            let peers = self.peers(cache, group, cached.id);
            *peers = peers.less(Peers::one(true));
        }
        self.evicted.push((claim.resident, cached.id));
    }

    fn peers(&mut self, cache: &Cache, group: &Arc<Group>, node: NodeId) -> &mut Peers {
        let cached = || cache.groups.get(group).cloned().unwrap_or_default();
        self.groups.entry(group.clone()).or_insert_with(cached).entry(node).or_default()
    }

    pub fn node<'a>(&'a self, cached: &'a NodeInfo) -> &'a NodeInfo {
        self.nodes.get(&cached.id).unwrap_or(cached)
    }
}

/// Leaves out the pod's own claim, so that asking twice gives the same answer.
pub struct View<'a> {
    cache: &'a Cache,
    overlay: Option<&'a Overlay>,
    counts: Option<&'a HashMap<NodeId, Peers>>,
    /// The node that the pod claims, as it would be without the pod.
    own_info: Option<NodeInfo>,
    own_claim: Option<Claim>,
    counted_on: Option<(NodeId, Peers)>,
}

impl<'a> View<'a> {
    pub fn new(cache: &'a Cache, overlay: Option<&'a Overlay>, pod: &Pod) -> Self {
        let claim = cache.pods.get(&pod.id.uid).and_then(Entry::claim);
        let own_info =
            claim.as_ref().and_then(|claim| Some(cache.nodes.get(&claim.node)?.without(claim)));
        let counted =
            claim.as_ref().filter(|claim| claim.group.is_some() && claim.group == pod.group);
        let counts = |group| {
            overlay
                .and_then(|overlay| overlay.groups.get(group))
                .or_else(|| cache.groups.get(group))
        };
        Self {
            cache,
            overlay,
            counts: pod.group.as_ref().and_then(counts),
            counted_on: own_info
                .as_ref()
                .zip(counted)
                .map(|(info, claim)| (info.id, Peers::one(claim.is_certain))),
            own_info,
            own_claim: claim.filter(|claim| claim.nominated_with.is_none()),
        }
    }

    pub fn objects(&self) -> &'a Objects {
        self.cache.objects()
    }

    pub fn node(&self, id: NodeId) -> Option<&'a Node> {
        self.cache.node_by_id(id).node()
    }

    /// `counts` without the pod itself, and with the trial's changes, of those that `is_counted`.
    fn corrected(
        &self,
        mut counts: Cow<'a, ByNode>,
        is_counted: impl Fn(&Resident) -> bool,
    ) -> Cow<'a, ByNode> {
        if let Some((claim, info)) = self.own_claim.as_ref().zip(self.own_info.as_ref())
            && is_counted(&claim.resident)
        {
            selected::count(counts.to_mut(), info.id, claim.progress, false);
        }
        for (_, node) in self.tried().filter(|(pod, _)| is_counted(pod)) {
            selected::count(counts.to_mut(), *node, Progress::Bound, true);
        }
        let evicted = self.overlay.into_iter().flat_map(|overlay| &overlay.evicted);
        for (_, node) in evicted.filter(|(pod, _)| is_counted(pod)) {
            selected::count(counts.to_mut(), *node, Progress::Bound, false);
        }
        counts
    }

    fn tried(&self) -> impl Iterator<Item = &(Resident, NodeId)> {
        self.overlay.into_iter().flat_map(|overlay| &overlay.pods)
    }

    /// Where the other pods are that the selector matches.
    pub fn selected_by(&self, selector: &Arc<PodSelector>) -> Cow<'a, ByNode> {
        self.corrected(self.cache.selected_by(selector), |pod| {
            pod.is_selected_by(selector, self.objects())
        })
    }

    /// The anti-affinity terms that match the pod, each with where the other pods are that have it.
    pub fn terms_against(&self, own: &Resident) -> Vec<(Term, Cow<'a, ByNode>)> {
        let cached = self
            .cache
            .selected
            .repelling(&own.namespace)
            .map(|(term, counts)| (term, Cow::Borrowed(counts)));
        let tried = self
            .tried()
            .flat_map(|(pod, _)| pod.anti_affinity())
            .map(|term| (term, Cow::default()));
        let mut terms = IndexMap::default();
        for (term, counts) in cached.chain(tried) {
            if own.is_selected_by(&term.selector, self.objects()) {
                terms.entry(term).or_insert(counts);
            }
        }
        let corrected = |(term, counts): (&Term, _)| {
            (term.clone(), self.corrected(counts, |pod| pod.anti_affinity().contains(term)))
        };
        terms.into_iter().map(corrected).collect()
    }

    /// How many of the pod's group the node has, the pod included.
    pub fn peers_of(cache: &Cache, pod: &Pod, node: NodeId) -> u32 {
        let counts = pod.group.as_ref().and_then(|group| cache.groups.get(group));
        counts.and_then(|counts| counts.get(&node)).map_or(0, |peers| peers.all)
    }

    pub fn as_seen<'s>(&'s self, info: &'s NodeInfo) -> &'s NodeInfo {
        let tried = || self.overlay?.nodes.get(&info.id);
        self.own_info.as_ref().filter(|own| own.id == info.id).or_else(tried).unwrap_or(info)
    }

    pub fn info(&self, name: &str) -> Option<&NodeInfo> {
        self.cache.nodes.get(name).map(|info| self.as_seen(info))
    }

    /// `None` for a node that needs a closer look, such as the one that the pod claims.
    pub fn glances<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> impl Iterator<Item = Option<(NodeId, Glance)>> {
        let own = self.own_info.as_ref().map(|own| own.id);
        let found = self.cache.nodes.glances(names).into_iter();
        found.map(move |found| found.filter(|(id, _)| Some(*id) != own))
    }

    pub fn infos(&self) -> impl Iterator<Item = &NodeInfo> {
        self.cache.nodes.infos().map(|info| self.as_seen(info))
    }

    /// As [`View::infos`], starting further on and going round.
    pub fn infos_from(&self, start: usize) -> impl Iterator<Item = &NodeInfo> {
        let all = self.cache.nodes.infos().as_slice();
        let (before, after) = all.split_at(start.checked_rem(all.len()).unwrap_or(0));
        after.iter().chain(before).map(|info| self.as_seen(info))
    }

    /// Every node, and how many other pods of the group it has.
    pub fn nodes(&self) -> impl Iterator<Item = (&'a Node, Peers)> {
        self.cache.nodes.infos().filter_map(|info| Some((info.node()?, self.peers_on(info.id))))
    }

    /// The nodes that have other pods of the group, and how many.
    pub fn peers(&self) -> impl Iterator<Item = (&'a Node, Peers)> {
        let ids = self.counts.into_iter().flat_map(HashMap::keys);
        ids.filter_map(|id| Some((self.cache.nodes.by_id(*id).node()?, self.peers_on(*id))))
    }

    /// How many other pods of the group are bound or assumed there.
    pub fn peers_on(&self, node: NodeId) -> Peers {
        let peers = self.counts.and_then(|counts| counts.get(&node)).copied().unwrap_or_default();
        self.counted_on.filter(|(own, _)| *own == node).map_or(peers, |(_, own)| peers.less(own))
    }
}
