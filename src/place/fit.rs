//! The scheduler's filters that look at one node alone. What berth cannot judge, such as attach limits,
//! storage capacity and the number of devices, counts as fitting.

use std::borrow::Cow;

use super::Refusal;
use crate::cache::{HoldAccess, NodeInfo};
use crate::model::{Constraints, Node, Pod, Quantity, Resources};

/// Whether the pod could run on the node if it were empty.
pub fn usable(pod: &Pod, constraints: &Constraints, node: &Node) -> Result<(), Refusal> {
    if !constraints.selects(node) {
        return Err(Refusal::Selector);
    }
    if !constraints.tolerates_all(node) {
        return Err(Refusal::Tainted);
    }
    if !constraints.volumes_reach(node) {
        return Err(Refusal::Volume);
    }
    enough(pod, node, &Resources::default())
}

/// As berth sees it, with holds and with the pods that the scheduler has not been told of.
pub fn has_room(
    pod: &Pod,
    access: &HoldAccess,
    node: &Node,
    info: &NodeInfo,
) -> Result<(), Refusal> {
    // Holds come first, since what comes free on a full node is held too.
    spares_held_room(pod, access, node, info)?;
    if info.unannounced != Resources::default() && enough(pod, node, &info.used).is_err() {
        let mut announced = info.used.clone();
        announced.subtract(&info.unannounced);
        enough(pod, node, &announced)?;
        return Err(Refusal::Held);
    }
    has_free_room(pod, node, info)
}

/// As [`has_room`], but ignoring holds, as the scheduler does.
pub fn has_free_room(pod: &Pod, node: &Node, info: &NodeInfo) -> Result<(), Refusal> {
    enough(pod, node, &info.used)?;
    let mut taken = Cow::Borrowed(&info.host_ports);
    if info.nominees_before(pod.priority).next().is_some() {
        let mut used = info.used.clone();
        for nominee in info.nominees_before(pod.priority) {
            used.add(&nominee.requests);
            taken.to_mut().extend(nominee.host_ports.iter().cloned());
        }
        enough(pod, node, &used)?;
    }
    if pod.host_ports().iter().any(|port| taken.iter().any(|taken| taken.clashes_with(port))) {
        return Err(Refusal::PortTaken);
    }
    Ok(())
}

/// Whether the scheduler could put the pod in held room here, beside the `others` that it may put anywhere.
pub fn could_take_held_room(
    pod: &Pod,
    access: &HoldAccess,
    node: &Node,
    info: &NodeInfo,
    others: &Resources,
) -> bool {
    let mut held = info.held_against(access);
    let (mut least, mut most) = (info.used.beyond(others), info.used.clone());
    least.subtract(&info.unannounced);
    most.add(others);
    most.add(&held);
    held.add(&info.unannounced);
    let is_taken = |(name, wanted): (&str, Quantity)| {
        held.get(name) > Quantity::ZERO && most.get(name) + wanted > node.allocatable.get(name)
    };
    enough(pod, node, &least).is_ok() && pod.requests.iter().any(is_taken)
}

/// The one part of fitting that the scheduler cannot check.
pub fn spares_held_room(
    pod: &Pod,
    access: &HoldAccess,
    node: &Node,
    info: &NodeInfo,
) -> Result<(), Refusal> {
    if info.holds.is_empty() {
        return Ok(());
    }
    let is_taken = |(name, held)| {
        let wanted = pod.requests.get(name);
        wanted > Quantity::ZERO && info.used.get(name) + held + wanted > node.allocatable.get(name)
    };
    if info.held_against(access).iter().any(is_taken) { Err(Refusal::Held) } else { Ok(()) }
}

fn enough(pod: &Pod, node: &Node, used: &Resources) -> Result<(), Refusal> {
    let mut requests = pod.requests.iter();
    match requests.find(|(name, amount)| used.get(name) + *amount > node.allocatable.get(name)) {
        Some((name, _)) => Err(Refusal::Short(name.into())),
        None => Ok(()),
    }
}
