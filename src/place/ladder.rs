//! The locality ladder: node, rack, zone, any.
//!
//! A rung is what the pod names at that level, plus what contains the rung below.

use std::borrow::Cow;

use jiff::Timestamp;

use super::Refusal;
use crate::cache::Objects;
use crate::model::options::{Domains, Level, Locality, Names};
use crate::model::{Node, NodeSelectorTerm, Topology, UnboundPod, keys};

pub struct Ladder<'a> {
    locality: &'a Locality,
    topology: &'a Topology,
    racks: Cow<'a, Names>,
    zones: Cow<'a, Names>,
    last: Level,
    /// The last rung as the gate wrote it on the pod, which outlives the nodes that it came from.
    written: &'a [NodeSelectorTerm],
    /// The widest rung that the pod has waited long enough for.
    pub open: Level,
    pub next_opens: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no node of the cluster matches {}; check the names", .0.join(" or "))]
pub struct NamesNothing(Vec<&'static str>);

fn is_in(node: Option<&Node>, label: &str, values: &Names) -> bool {
    !values.is_empty()
        && node.and_then(|node| node.label(label)).is_some_and(|value| values.contains(value))
}

impl<'a> Ladder<'a> {
    /// With every rung open. `nodes` is not read unless the pod has more than one rung.
    pub fn new<'n, N: Iterator<Item = &'n Node>>(
        locality: &'a Locality,
        topology: &'a Topology,
        nodes: impl Fn() -> N,
    ) -> Self {
        let (first, last) = (locality.first_rung(), locality.last_rung());
        let (racks, zones) = (Cow::Borrowed(&locality.racks), Cow::Borrowed(&locality.zones));
        let mut ladder = Self {
            locality,
            topology,
            racks,
            zones,
            last,
            written: &[],
            open: last,
            next_opens: None,
        };
        let containing = |ladder: &Self, level: Level, label: &str| -> Vec<_> {
            let below = nodes().filter(|node| ladder.level_of(&node.name, Some(node)) < level);
            below.filter_map(|node| node.label(label).cloned()).collect()
        };
        if first < Level::Rack && Level::Rack <= last {
            let racks = containing(&ladder, Level::Rack, &topology.rack_label);
            ladder.racks.to_mut().extend(racks.into_iter().chain(locality.domains.racks.clone()));
        }
        if first < Level::Zone && Level::Zone <= last {
            let zones = containing(&ladder, Level::Zone, &topology.zone_label);
            ladder.zones.to_mut().extend(zones.into_iter().chain(locality.domains.zones.clone()));
        }
        ladder
    }

    /// Rebuilds an earlier ladder of the pod from its [`Ladder::domains`], with no pass over the nodes.
    pub fn with_domains(locality: &'a Locality, topology: &'a Topology, domains: &Domains) -> Self {
        let mut ladder = Self::new(locality, topology, std::iter::empty);
        for (names, more) in
            [(&mut ladder.racks, &domains.racks), (&mut ladder.zones, &domains.zones)]
        {
            if !more.is_subset(names) {
                names.to_mut().extend(more.iter().cloned());
            }
        }
        ladder
    }

    /// The racks and zones that are on the ladder only for what they contain.
    pub fn domains(&self) -> Domains {
        Domains {
            racks: &*self.racks - &self.locality.racks,
            zones: &*self.zones - &self.locality.zones,
        }
    }

    /// Closes the rungs that a pod waiting `since` then has not reached.
    pub fn at(mut self, since: Timestamp, now: Timestamp) -> Self {
        (self.open, self.next_opens) = self.locality.open_rung(since, now);
        self
    }

    /// For a released pod, takes its required node affinity as part of its last rung.
    pub fn trusting(mut self, unbound: &'a UnboundPod) -> Self {
        if unbound.released.is_some() && self.locality.has_ladder() {
            self.written = &unbound.constraints.required;
        }
        self
    }

    /// The narrowest rung that holds the node.
    pub fn level_of(&self, name: &str, node: Option<&Node>) -> Level {
        if self.locality.nodes.contains(name) {
            Level::Node
        } else if is_in(node, &self.topology.rack_label, &self.racks) {
            Level::Rack
        } else if is_in(node, &self.topology.zone_label, &self.zones) {
            Level::Zone
        } else if node
            .is_some_and(|node| self.written.iter().any(|term| term.matches(name, &node.labels)))
        {
            self.last
        } else {
            Level::Any
        }
    }

    /// Whether the node is on some rung, open or not.
    pub fn reaches(&self, node: &Node) -> bool {
        !self.locality.avoid.contains(&*node.name)
            && self.level_of(&node.name, Some(node)) <= self.last
    }

    pub fn label_values(&self, rung: Level) -> Option<(&str, &Names)> {
        match rung {
            Level::Rack => Some((&self.topology.rack_label, &self.racks)),
            Level::Zone => Some((&self.topology.zone_label, &self.zones)),
            Level::Node | Level::Any => None,
        }
    }

    pub fn check(&self, name: &str, node: Option<&Node>) -> Result<Level, Refusal> {
        if self.locality.avoid.contains(name) {
            return Err(Refusal::Avoided);
        }
        let level = self.level_of(name, node);
        if level <= self.open {
            return Ok(level);
        }
        Err(match self.last {
            Level::Node => Refusal::Outside(keys::NODES),
            _ if node.is_none() => Refusal::Unseen,
            last if level <= last => Refusal::NotYet(level),
            last if self.locality.has_ladder() => Refusal::PastLastRung(last),
            Level::Rack => Refusal::Outside(keys::RACKS),
            _ => Refusal::Outside(keys::ZONES),
        })
    }

    /// Whether the pod names only places that do not exist, which is most often a typing slip.
    pub fn names_nothing(
        locality: &Locality,
        topology: &Topology,
        objects: &Objects,
    ) -> Option<NamesNothing> {
        let Locality { nodes, racks, zones, .. } = locality;
        let exists = |label: &str, values: &Names| {
            !values.is_empty() && objects.nodes().any(|node| is_in(Some(node), label, values))
        };
        let found = nodes.iter().any(|name| objects.node(name).is_some())
            || exists(&topology.rack_label, racks)
            || exists(&topology.zone_label, zones);
        let named = [(keys::NODES, nodes), (keys::RACKS, racks), (keys::ZONES, zones)];
        let keys = named.into_iter().filter(|(_, names)| !names.is_empty()).map(|(key, _)| key);
        (locality.is_named() && !found).then(|| NamesNothing(keys.collect()))
    }
}
