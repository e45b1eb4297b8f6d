//! The ledger's totals in a form that tests can compare.

use std::collections::BTreeMap;

use super::Ledger;
use crate::model::{Group, HostPort, NodeName, Resources};

#[derive(Debug, PartialEq, Eq)]
pub struct Totals {
    nodes: BTreeMap<NodeName, (bool, Resources, Vec<HostPort>, u32)>,
    groups: BTreeMap<(Group, NodeName), super::Peers>,
    pods: usize,
}

impl Ledger {
    pub fn totals(&self) -> Totals {
        let name_of = |id| self.nodes.named().find(|(_, slot)| slot.id == id).unwrap().0.clone();
        Totals {
            nodes: (self.nodes.named())
                .map(|(name, slot)| {
                    (
                        name.clone(),
                        (
                            slot.node().is_some(),
                            slot.used.clone(),
                            slot.host_ports.clone(),
                            slot.free_share,
                        ),
                    )
                })
                .collect(),
            groups: (self.groups.iter())
                .flat_map(|(group, counts)| {
                    counts.iter().map(move |(id, count)| (group, *id, *count))
                })
                .map(|(group, id, count)| ((Group::clone(group), name_of(id)), count))
                .collect(),
            pods: self.pods.len(),
        }
    }
}
