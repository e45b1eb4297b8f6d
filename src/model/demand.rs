//! What a pod takes of its node, as the scheduler counts it.

use smol_str::SmolStr;

use super::object::{Container, PodSpec, PodStatus};
use super::{Quantity, Resources};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostPort {
    number: i32,
    protocol: SmolStr,
    /// `None` is every address.
    address: Option<SmolStr>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy == "Always"
}

/// A limit stands in for a missing request. During a resize, the largest of the desired, allocated
/// and actual requests counts. The desired ones do not if the kubelet has found them infeasible.
fn container_requests(
    container: &Container,
    statuses: &[Container],
    is_infeasible: bool,
) -> Resources {
    let status = statuses.iter().find(|status| status.name == container.name);
    let status = status.and_then(|status| {
        Some((&status.resources.as_ref()?.requests, &status.allocated_resources))
    });
    let mut requests = Resources::default();
    if let Some(desired) = &container.resources
        && !(is_infeasible && status.is_some())
    {
        for (name, amount) in desired.limits.iter().chain(&desired.requests) {
            requests.set(name, *amount);
        }
    }
    if let Some((actual, allocated)) = status {
        for (name, amount) in actual.iter().chain(allocated) {
            requests.set(name, requests.get(name).max(*amount));
        }
    }
    requests
}

/// Containers and sidecars run together. Each other init container runs beside the sidecars
/// started before it.
pub fn requests(spec: &PodSpec, status: &PodStatus) -> Resources {
    let is_infeasible = status
        .conditions
        .iter()
        .any(|one| one.kind == "PodResizePending" && one.reason == "Infeasible");
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in &spec.init_containers {
        let mut own = container_requests(container, &status.init_container_statuses, is_infeasible);
        if is_sidecar(container) {
            running.add(&own);
        } else {
            own.add(&running);
            peak.raise_to(&own);
        }
    }
    for container in &spec.containers {
        running.add(&container_requests(container, &status.container_statuses, is_infeasible));
    }
    running.raise_to(&peak);
    for (name, amount) in &spec.resources.requests {
        running.set(name, *amount);
    }
    running.add(&spec.overhead);
    running.pods = Quantity::ONE;
    running
}

pub fn host_ports(spec: &PodSpec) -> Box<[HostPort]> {
    (spec.init_containers.iter().filter(|container| is_sidecar(container)))
        .chain(&spec.containers)
        .flat_map(|container| &container.ports)
        .filter(|port| port.host_port > 0)
        .map(|port| HostPort {
            number: port.host_port,
            protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.clone() },
            address: Some(port.host_ip.clone()).filter(|ip| !matches!(ip.as_str(), "" | "0.0.0.0")),
        })
        .collect()
}
