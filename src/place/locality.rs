//! Whether a node is where the pod asked to be.

use super::Refusal;
use crate::model::ask::Locality;
use crate::model::{Node, Topology, keys};

pub fn check(
    locality: &Locality,
    topology: &Topology,
    name: &str,
    node: Option<&Node>,
) -> Result<(), Refusal> {
    if locality.avoid.contains(name) {
        return Err(Refusal::Avoided);
    }
    if !locality.nodes.is_empty() && !locality.nodes.contains(name) {
        return Err(Refusal::Outside(keys::NODES));
    }
    for (names, label, key) in [
        (&locality.racks, &topology.rack_label, keys::RACKS),
        (&locality.zones, &topology.zone_label, keys::ZONES),
    ] {
        if !names.is_empty()
            && !node.ok_or(Refusal::Unseen)?.label(label).is_some_and(|value| names.contains(value))
        {
            return Err(Refusal::Outside(key));
        }
    }
    Ok(())
}
