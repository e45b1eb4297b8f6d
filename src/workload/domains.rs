//! Choosing the one rack, zone or other domain that a workload is kept in.

use std::collections::BTreeMap;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Request;
use super::placement::{Placement, PodSet, place};
use crate::cache::{NodeInfo, NodeSet, Objects, Resident, View};
use crate::model::options::{Domain, Level, Together};
use crate::model::{Label, Node, Pod};
use crate::place::{Placer, Snapshot};

/// How many domains with room by count are tried in full. Each trial is a pass over the nodes.
pub(super) const MOST_TRIALS: usize = 64;

/// One step of a workload's ladder: how closely its pods are kept together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rung {
    Anywhere,
    /// Any one value of this node label.
    AnyOne(SmolStr),
    /// Where the rest of the gang runs.
    Only(Label),
}

/// Where a workload may go for now.
pub struct Rungs {
    /// Narrowest first, and never empty.
    pub open: Vec<Rung>,
    pub next_opens: Option<Timestamp>,
    /// Whether it asked to be together, so that it takes as few racks as it can on any rung.
    is_compact: bool,
    /// Under `oneZone`, how many applications each zone has.
    pub applications: Option<BTreeMap<SmolStr, u32>>,
}

impl Rungs {
    /// The rungs open with the time that the workload's first pod has waited.
    pub fn of(request: &Request, snapshot: Snapshot<'_>) -> Self {
        let first = snapshot.cache.pod(request.first());
        let asked = request.pods_in(snapshot.cache).find_map(Pod::together);
        let only = |rung| Self {
            open: vec![rung],
            next_opens: None,
            is_compact: asked.is_some(),
            applications: None,
        };
        if let Some(started) = &request.started {
            return only(started.domain.clone().map_or(Rung::Anywhere, Rung::Only));
        }
        let any_one = |domain: &Domain| Rung::AnyOne(snapshot.topology.label(domain).into());
        let (Some(asked), Some(first)) = (asked, first) else {
            return if request.settings.one_zone {
                Self { applications: Some(BTreeMap::new()), ..only(any_one(&Domain::Zone)) }
            } else {
                only(key_of_own_affinity(request, snapshot).map_or(Rung::Anywhere, Rung::AnyOne))
            };
        };
        let widest = if request.settings.one_zone { Level::Zone } else { Level::Any };
        let together = Together { relax_to: asked.relax_to.min(widest), ..asked.clone() };
        let since = snapshot.cache.waiting_since(first, snapshot.now);
        let (open, next_opens) = together.open_rungs(since, snapshot.now);
        let open = open.iter().map(|domain| domain.as_ref().map_or(Rung::Anywhere, any_one));
        Self { open: open.collect(), next_opens, ..only(Rung::Anywhere) }
    }

    /// The topology key of the widest open rung, if no node has that label.
    pub fn unknown_key(&self, objects: &Objects) -> Option<&SmolStr> {
        let Some(Rung::AnyOne(key)) = self.open.last() else { return None };
        objects.nodes().all(|node| node.label(key).is_none()).then_some(key)
    }

    /// The topology key of the one domain that all its room has to be in, if only one rung is open.
    pub fn topology_key(&self) -> Option<&SmolStr> {
        if let [Rung::AnyOne(key)] = &*self.open { Some(key) } else { None }
    }
}

/// The topology key by which every pod of a gang has affinity to the gang itself. Placed one by one, its
/// first pod could choose a domain that is too small for the rest.
fn key_of_own_affinity(request: &Request, snapshot: Snapshot<'_>) -> Option<SmolStr> {
    let first = snapshot.cache.pod(request.first()).filter(|_| request.pods.len() > 1)?;
    let term = first.unbound.as_ref()?.constraints.inter_pod.as_ref()?.affinity.first()?;
    let is_bound_by_it = |pod: &Pod| {
        let mut rules = pod.unbound.iter().flat_map(|unbound| &unbound.constraints.inter_pod);
        rules.any(|rules| rules.affinity.contains(term))
            && Resident::of(pod).is_selected_by(&term.selector, snapshot.cache.objects())
    };
    // If the term selects pods that exist already, several domains may satisfy it.
    let is_first = View::new(snapshot.cache, None, first).selected_by(&term.selector).is_empty();
    (is_first && request.pods_in(snapshot.cache).all(is_bound_by_it))
        .then(|| term.topology_key.clone())
}

/// Some nodes, and how many of each set's pods they take.
#[derive(Clone, Default)]
pub(super) struct Room {
    pub nodes: NodeSet,
    copies: Vec<u64>,
}

impl Room {
    /// The room in each domain of `key`, over the nodes on which `copies` finds some.
    pub fn by_domain<'a>(
        key: &str,
        placers: &'a [Placer<'_>],
        copies: impl Fn(&Placer<'_>, &Node, &NodeInfo) -> u32,
    ) -> BTreeMap<&'a SmolStr, Self> {
        let mut domains = BTreeMap::<_, Self>::new();
        for (set, placer) in placers.iter().enumerate() {
            for (node, info) in placer.reach() {
                let count = copies(placer, node, info);
                let Some(value) = node.label(key).filter(|_| count > 0) else { continue };
                let room = domains.entry(value).or_default();
                room.copies.resize(placers.len(), 0);
                room.copies[set] += u64::from(count);
                room.nodes.insert(info.id);
            }
        }
        domains
    }

    /// At least how many pods would be left without a node, with the room of `others` too.
    pub fn missing(&self, others: &Self, sets: &[PodSet]) -> u64 {
        let of_set = |(at, set): (usize, &PodSet)| {
            let copies = [self, others].into_iter().filter_map(|room| room.copies.get(at));
            u64::from(set.count).saturating_sub(copies.sum())
        };
        sets.iter().enumerate().map(of_set).max().unwrap_or(0)
    }

    fn size(&self) -> u64 {
        self.copies.iter().sum()
    }

    fn add(&mut self, other: &Self) {
        self.nodes.add_all(&other.nodes);
        self.copies.resize(other.copies.len(), 0);
        self.copies.iter_mut().zip(&other.copies).for_each(|(own, more)| *own += more);
    }
}

/// Takes the largest racks until one more would be enough, and then the smallest that is.
fn fewest_racks(mut racks: Vec<Room>, sets: &[PodSet]) -> Option<NodeSet> {
    racks.sort_by_key(Room::size);
    let mut taken = Room::default();
    loop {
        if let Some(last) = racks.iter().find(|rack| rack.missing(&taken, sets) == 0) {
            taken.add(last);
            return Some(taken.nodes);
        }
        taken.add(&racks.pop()?);
    }
}

/// A node for every pod, in the tightest domain of the narrowest rung that has room, so that large ones
/// stay free. Also returns how many passes over the nodes that took.
pub fn place_together(
    sets: &[PodSet],
    rungs: &Rungs,
    excluded: &NodeSet,
    snapshot: Snapshot<'_>,
) -> (Option<Placement>, usize) {
    let placers: Option<Vec<_>> =
        sets.iter().map(|set| Placer::new(snapshot, &set.template)).collect();
    let Some(placers) = placers.filter(|placers| !placers.is_empty()) else { return (None, 0) };
    let rooms = |key: &str, domain: Option<&Label>| {
        Room::by_domain(key, &placers, |placer, node, info| {
            let is_open = node.is_in(domain) && !excluded.contains(info.id);
            if is_open { placer.copies_in(&info.free_for(&placer.access)) } else { 0 }
        })
    };
    let (rack_label, mut passes) = (&snapshot.topology.rack_label, 0);
    for (at, rung) in rungs.open.iter().enumerate() {
        let domains = match rung {
            Rung::Anywhere => vec![None],
            Rung::Only(domain) => vec![Some(domain.clone())],
            Rung::AnyOne(key) => {
                passes += sets.len();
                let mut fitting = Vec::from_iter(rooms(key, None));
                fitting.retain(|(_, room)| room.missing(&Room::default(), sets) == 0);
                fitting.sort_by_key(|(value, room)| match &rungs.applications {
                    Some(counts) => counts.get(*value).copied().unwrap_or(0).into(),
                    None => room.size(),
                });
                let fitting = fitting.into_iter().take(MOST_TRIALS);
                fitting.map(|(value, _)| Some((key.clone(), value.clone()))).collect()
            }
        };
        let spans_racks = rungs.is_compact
            && (at > 0 || *rung == Rung::AnyOne(snapshot.topology.zone_label.clone()));
        for domain in domains {
            passes += sets.len() * if spans_racks { 3 } else { 1 };
            let racks = spans_racks.then(|| rooms(rack_label, domain.as_ref()).into_values());
            let few = racks.and_then(|racks| fewest_racks(racks.collect(), sets));
            let is_open = |node: &Node, info: &NodeInfo| {
                !excluded.contains(info.id) && node.is_in(domain.as_ref())
            };
            let placed = few
                .and_then(|few| place(sets, |_, info| few.contains(info.id), snapshot))
                .or_else(|| place(sets, is_open, snapshot));
            if let Some(placement) = placed {
                return (Some(Placement { domain, ..placement }), passes);
            }
        }
    }
    (None, passes)
}
