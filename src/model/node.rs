//! What we keep of a node.

use smol_str::SmolStr;

use super::object::NodeObject;
use super::options::Domain;
use super::selector::{NodeLabels, Taint};
use super::{Label, NodeName, Resources, Second};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub created: Second,
    pub labels: NodeLabels,
    /// Includes the taint that `spec.unschedulable` stands for.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&SmolStr> {
        self.labels.get(key)
    }

    /// A domain of `None` is the whole cluster.
    pub fn is_in(&self, domain: Option<&Label>) -> bool {
        domain.is_none_or(|(key, value)| self.label(key) == Some(value))
    }

    pub fn is_in_service(&self) -> bool {
        !self.taints.iter().any(Taint::is_outage)
    }

    /// How much of its scarcer resource, CPU or memory, is left, in millionths.
    pub fn free_share(&self, used: &Resources) -> u32 {
        let Resources { cpu, memory, .. } = self.allocatable;
        (cpu - used.cpu).share_of(cpu).min((memory - used.memory).share_of(memory))
    }
}

impl From<NodeObject> for Node {
    fn from(NodeObject { metadata, mut spec, status }: NodeObject) -> Self {
        if spec.unschedulable {
            spec.taints.push(Taint::cordon());
        }
        Self {
            name: metadata.name.as_str().into(),
            created: metadata.creation_timestamp.into(),
            labels: metadata.labels.into(),
            taints: spec.taints,
            allocatable: status.allocatable,
        }
    }
}

/// The node labels that name racks and zones.
#[derive(Clone, Debug)]
#[allow(clippy::struct_field_names, reason = "the names are those of berth.yaml")]
pub struct Topology {
    pub rack_label: SmolStr,
    pub zone_label: SmolStr,
    /// Tells nodes apart in `avoid-nodes`, in place of the hostname.
    pub node_label: Option<SmolStr>,
}

impl Topology {
    pub fn label<'a>(&'a self, domain: &'a Domain) -> &'a str {
        match domain {
            Domain::Zone => &self.zone_label,
            Domain::Rack => &self.rack_label,
            Domain::Label(key) => key,
        }
    }
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            rack_label: "berth.dev/rack".into(),
            zone_label: "topology.kubernetes.io/zone".into(),
            node_label: None,
        }
    }
}
