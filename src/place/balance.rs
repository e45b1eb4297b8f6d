//! How evenly a group stands on the nodes that its pods could use.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Placer, Snapshot, fit};
use crate::model::options::{Level, Spread, Strategy};
use crate::model::{Group, Node};

/// The group's pods on one node.
pub struct Share<'a> {
    pub node: &'a Node,
    pub pods: u32,
    /// Whether another pod of the group could go there.
    pub has_room: bool,
}

pub struct Balance<'a> {
    pub title: String,
    spread: &'a Spread,
    pub shares: Vec<Share<'a>>,
    /// For a Distributed group: the most pods in one node or domain, less the fewest in a sibling that has
    /// room, at the level where that is largest. A full node is passed over by design, so it is no sign of
    /// imbalance.
    pub skew: Option<u32>,
}

impl<'a> Balance<'a> {
    /// `None` unless a bound pod of the group asks for spreading.
    pub fn of(snapshot: Snapshot<'a>, group: &Group) -> Option<Self> {
        let mut placer = Placer::new(snapshot, snapshot.cache.template(group)?)?;
        placer.ladder.open = placer.options.locality.last_rung();
        let spread = placer.options.spread.as_ref()?;
        let room: HashMap<_, _> = (placer.reach())
            .map(|(node, info)| {
                (&node.name, fit::has_room(placer.pod, &placer.access, node, info).is_ok())
            })
            .collect();
        let shares: Vec<_> = (placer.view.nodes())
            .filter(|(node, peers)| peers.all > 0 || room.contains_key(&node.name))
            .map(|(node, peers)| Share {
                node,
                pods: peers.all,
                has_room: room.get(&node.name) == Some(&true)
                    && spread.max_per_node.is_none_or(|max| peers.all < max.get()),
            })
            .collect();
        let labels: Vec<_> =
            spread.domains.iter().map(|level| snapshot.topology.label(level)).collect();
        // A more local rung comes before an even spread, so only nodes of one rung are compared.
        let on_rung = |rung| {
            let is_on = |share: &&Share<'_>| {
                placer.ladder.check(&share.node.name, Some(share.node)) == Ok(rung)
            };
            skew(shares.iter().filter(is_on).collect(), &labels, spread.by_node)
        };
        let is_distributed = spread.strategy == Strategy::Distributed;
        let skew = if is_distributed { Level::ALL.into_iter().map(on_rung).max() } else { None };
        Some(Self {
            title: group.title(&placer.pod.id.namespace, &placer.pod.id.name()),
            spread,
            shares,
            skew,
        })
    }

    /// The extender alone, which is offered a sample of the nodes, can leave a skew of 2.
    pub fn has_drifted(&self) -> bool {
        self.skew.is_some_and(|skew| skew > self.spread.max_skew.map_or(2, u32::from))
    }
}

fn skew(shares: Vec<&Share<'_>>, labels: &[&str], by_node: bool) -> u32 {
    let Some((label, below)) = labels.split_first() else {
        return if by_node {
            gap(shares.iter().map(|share| (share.pods, share.has_room)))
        } else {
            0
        };
    };
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for share in shares {
        if let Some(domain) = share.node.label(label) {
            domains.entry(domain).or_default().push(share);
        }
    }
    let across = gap(domains.values().map(|inside| {
        (inside.iter().map(|share| share.pods).sum(), inside.iter().any(|share| share.has_room))
    }));
    domains.into_values().map(|inside| skew(inside, below, by_node)).fold(across, u32::max)
}

fn gap(places: impl Iterator<Item = (u32, bool)> + Clone) -> u32 {
    let most = places.clone().map(|(pods, _)| pods).max().unwrap_or(0);
    places.filter(|(_, has_room)| *has_room).map(|(pods, _)| most - pods).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::Cache;
    use crate::model::keys;
    use crate::model::target::REQUIRED;
    use crate::place::affinity::only_node;
    use crate::samples::{at, cache, node, pod, snapshot};

    fn skew_in(cache: &Cache) -> u32 {
        Balance::of(snapshot(cache, 0), &Group::Loose("default".into())).unwrap().skew.unwrap()
    }

    #[test]
    fn skew_is_the_worst_level_among_places_with_room_and_a_pin_does_not_narrow_them() {
        let skew_of = |levels: &str, homes: &str| {
            let sizes = [("a", 9, "z1"), ("b", 9, "z1"), ("c", 9, "z2"), ("full", 0, "z2")];
            let mut cache =
                cache(sizes.map(|(name, cpu, zone)| node(name, cpu).in_rack(zone, "r")));
            for (n, home) in homes.split(' ').enumerate() {
                let pin = json!({REQUIRED: {"nodeSelectorTerms": [only_node(home)]}});
                let pinned = pod(&format!("p{n}"))
                    .with(json!({"spec": {"affinity": {"nodeAffinity": pin}}}))
                    .annotate(keys::RELEASED, &format!("pinned={home}"));
                cache.apply_pod(pinned.annotate(keys::SPREAD_BY, levels).on(home).facts(), at(0));
            }
            skew_in(&cache)
        };
        assert_eq!(skew_of("node", "a b c"), 0);
        assert_eq!(skew_of("node", "a a a b"), 3);
        assert_eq!(skew_of("zone", "a a c c"), 0);
        assert_eq!(skew_of("zone,node", "a a c c"), 2);
        assert_eq!(skew_of("zone,node", "a b a b c"), 3);
    }

    #[test]
    fn pods_that_stay_on_their_first_rung_have_not_drifted() {
        let mut cache = cache([node("a", 9), node("b", 9)]);
        for name in ["p", "q", "r"] {
            let local =
                pod(name).distributed().annotate(keys::NODES, "a").annotate(keys::RELAX_TO, "any");
            cache.apply_pod(local.on("a").facts(), at(0));
        }
        assert_eq!(skew_in(&cache), 0);
    }
}
