//! How crowded a node is for a group, level by level.
//!
//! Levels nest: a node is compared with the others of its zone, not with those of a larger zone.

use foldhash::HashMap;

use super::{NodeView, Refusal};
use crate::cache::{Peers, View};
use crate::model::options::{MAX_DOMAINS, Spread, Strategy};
use crate::model::{Node, Topology};

/// A node's domains, widest first. A prefix of it names one domain.
pub type Path<'a> = [Option<&'a str>; MAX_DOMAINS];

/// One figure for each level, widest first. Lower is better.
pub type SpreadScore = [i64; MAX_DOMAINS + 1];

/// Whether `max-per-node` and `max-skew` can rule a node out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limits {
    Enforced,
    /// They were checked when the pod was pinned to its node.
    Waived,
}

#[derive(Clone)]
pub struct TopologyCounts<'a> {
    spread: &'a Spread,
    labels: Vec<&'a str>,
    /// The group's pods in each domain, by depth and path.
    counts: HashMap<(usize, Path<'a>), Peers>,
    /// For `max-skew`: the fewest pods in any part of a domain that the pod could use. A pod
    /// that the scheduler may still refuse does not lift it, or the others would run ahead.
    floors: HashMap<(usize, Path<'a>), u32>,
}

fn prefix(mut path: Path<'_>, depth: usize) -> (usize, Path<'_>) {
    path[depth..].fill(None);
    (depth, path)
}

impl<'a> TopologyCounts<'a> {
    /// `usable` is read only under `max-skew`, and the group's nodes only with levels above the node.
    pub fn new(
        spread: &'a Spread,
        topology: &'a Topology,
        view: &View<'a>,
        usable: impl Iterator<Item = (&'a Node, Peers)>,
    ) -> Self {
        let labels = spread.domains.iter().map(|domain| topology.label(domain)).collect();
        let mut topology_counts =
            Self { spread, labels, counts: HashMap::default(), floors: HashMap::default() };
        if !spread.domains.is_empty() {
            for (node, peers) in view.peers() {
                topology_counts.add(node, peers);
            }
        }
        topology_counts.find_floors(usable);
        topology_counts
    }

    pub fn find_floors(&mut self, usable: impl Iterator<Item = (&'a Node, Peers)>) {
        if self.spread.max_skew.is_some() {
            self.floors.clear();
            for (node, peers) in usable {
                self.lower_floors(self.path(Some(node)), peers);
            }
        }
    }

    /// Counts more of the group's pods on the node. The floors stay as they were.
    pub fn add(&mut self, node: &'a Node, peers: Peers) {
        let path = self.path(Some(node));
        for depth in 1..=self.labels.len() {
            let count = self.counts.entry(prefix(path, depth)).or_default();
            *count = count.plus(peers);
        }
    }

    fn lower_floors(&mut self, path: Path<'a>, peers: Peers) {
        if path[..self.labels.len()].contains(&None) {
            return;
        }
        for level in 0..self.levels() {
            let count = self.count(path, level, peers).certain;
            let floor = self.floors.entry(prefix(path, level)).or_insert(count);
            *floor = count.min(*floor);
        }
    }

    fn levels(&self) -> usize {
        self.labels.len() + usize::from(self.spread.by_node)
    }

    pub fn path<'n>(&self, node: Option<&'n Node>) -> Path<'n> {
        std::array::from_fn(|level| Some(node?.label(self.labels.get(level)?)?.as_str()))
    }

    fn count(&self, path: Path<'_>, level: usize, on_node: Peers) -> Peers {
        if level == self.labels.len() {
            return on_node;
        }
        self.counts.get(&prefix(path, level + 1)).copied().unwrap_or_default()
    }

    pub fn spread_score(
        &self,
        candidate: NodeView<'_>,
        peers: Peers,
        limits: Limits,
    ) -> Result<SpreadScore, Refusal> {
        let limited = limits == Limits::Enforced;
        if let Some(max) = self.spread.max_per_node.filter(|max| limited && peers.all >= max.get())
        {
            return Err(Refusal::NodeLimit(max));
        }
        let path = self.path(candidate.node);
        let max_skew = self.spread.max_skew.filter(|_| limited);
        let mut spread_score = SpreadScore::default();
        for (level, figure) in spread_score.iter_mut().enumerate().take(self.levels()) {
            let label = self.labels.get(level).copied();
            if let Some(label) = label.filter(|_| path[level].is_none()) {
                // A node outside every domain is a last resort, and cannot keep a skew.
                *figure = i64::MAX;
                match max_skew {
                    Some(_) => return Err(Refusal::Unlabelled(label.into())),
                    None => continue,
                }
            }
            let count = self.count(path, level, peers).all;
            if let Some(max) = max_skew {
                let floor = self.floors.get(&prefix(path, level)).copied().unwrap_or(count);
                if count.saturating_sub(floor) >= max.get() {
                    return Err(Refusal::Skew { level: label.unwrap_or("node").into(), max });
                }
            }
            *figure = match self.spread.strategy {
                Strategy::Distributed => i64::from(count),
                Strategy::Packed => -i64::from(count),
                Strategy::BestFit => 0,
            };
        }
        Ok(spread_score)
    }
}
