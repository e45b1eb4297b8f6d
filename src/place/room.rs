//! Whether a driver and all of its executors fit the nodes at once, and where.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Placer;
use crate::cache::{NodeId, NodeInfo};
use crate::model::options::Strategy;
use crate::model::{Node, NodeName, Pod, Resources};

pub struct Plan {
    pub driver: NodeName,
    pub executors: BTreeMap<NodeName, u32>,
}

/// How many executors one node takes.
#[derive(Clone, Copy)]
struct Copies {
    alone: u32,
    beside_driver: u32,
}

impl Copies {
    fn displaced_by_driver(self) -> u64 {
        u64::from(self.alone - self.beside_driver)
    }
}

impl Placer<'_> {
    /// How many pods like this one a node takes that has `free` left.
    pub fn copies_in(&self, free: &Resources) -> u32 {
        free.holds(&self.pod.requests).min(self.max_per_node().map_or(u32::MAX, u32::from))
    }

    fn copies_beside(&self, mut free: Resources, driver: &Pod) -> Copies {
        let alone = self.copies_in(&free);
        free.subtract(&driver.requests);
        Copies { alone, beside_driver: self.copies_in(&free) }
    }
}

/// Whether the driver and `count` executors would fit the `considered` nodes if those were empty.
pub fn fits_if_empty(
    driver: &Placer<'_>,
    executor: &Placer<'_>,
    count: u32,
    considered: impl Fn(&Node) -> bool,
) -> bool {
    let room: HashMap<NodeId, Copies> = (executor.reach().filter(|(node, _)| considered(node)))
        .map(|(node, info)| (info.id, executor.copies_beside(node.allocatable.clone(), driver.pod)))
        .collect();
    let total: u64 = room.values().map(|copies| u64::from(copies.alone)).sum();
    driver.reach().any(|(node, info)| {
        let displaced = room.get(&info.id).map_or(0, |copies| copies.displaced_by_driver());
        considered(node) && total - displaced >= count.into()
    })
}

/// `executor` stands for each of the `count`. Only nodes that `considered` accepts are used.
pub fn plan(
    driver: &Placer<'_>,
    executor: &Placer<'_>,
    count: u32,
    considered: impl Fn(&Node, &NodeInfo) -> bool,
) -> Option<Plan> {
    let mut room: HashMap<&str, (&Node, Copies)> = (executor.reach())
        .filter(|(node, info)| {
            considered(node, info) && executor.check_other_pods(node, info).is_ok()
        })
        .map(|(node, info)| {
            (node, executor.copies_beside(info.free_for(&executor.access), driver.pod))
        })
        .filter(|(_, copies)| copies.alone > 0)
        .map(|(node, copies)| (&*node.name, (node, copies)))
        .collect();
    let total: u64 = room.values().map(|(_, copies)| u64::from(copies.alone)).sum();
    let spare = total.checked_sub(count.into())?;
    let leaves_enough =
        |name: &str| room.get(name).is_none_or(|(_, copies)| copies.displaced_by_driver() <= spare);
    let home = driver.best(|node, info| considered(node, info) && leaves_enough(&node.name))?.node;
    if let Some((_, copies)) = room.get_mut(&*home) {
        copies.alone = copies.beside_driver;
    }

    let mut nodes: Vec<(&Node, u32)> = room
        .into_values()
        .map(|(node, copies)| (node, copies.alone))
        .filter(|(_, room)| *room > 0)
        .collect();
    nodes.sort_by_cached_key(|(node, room)| {
        (executor.ladder.level_of(&node.name, Some(node)), Reverse(*room), &node.name)
    });
    let spreads = executor
        .options
        .spread
        .as_ref()
        .is_some_and(|spread| spread.strategy == Strategy::Distributed);
    let (mut executors, mut left) = (BTreeMap::new(), count);
    while left > 0 && !nodes.is_empty() {
        let even_share = (left / u32::try_from(nodes.len()).unwrap_or(u32::MAX)).max(1);
        nodes.retain_mut(|(node, room)| {
            let taken = left.min(*room).min(if spreads { even_share } else { left });
            if taken > 0 {
                *executors.entry(node.name.clone()).or_default() += taken;
            }
            left -= taken;
            *room -= taken;
            *room > 0
        });
    }
    Some(Plan { driver: home, executors })
}
