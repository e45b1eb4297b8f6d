//! What we keep of a pod. Most pods are bound, and keep only what they use and where.

use std::sync::Arc;

use serde::Deserialize;
use smol_str::SmolStr;

use super::ask::{Ask, Spread};
use super::object::{Container, Metadata, PodObject, PodSpec, PodStatus};
use super::{
    Crew, Labels, Namespace, NodeName, Pending, PodName, Quantity, Resources, Revision, Tenancy,
    Tenant, Tenure, Uid, keys,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    pub revision: Revision,
    pub requests: Arc<Resources>,
    pub host_ports: Box<[HostPort]>,
    pub node: Option<NodeName>,
    pub terminating: bool,
    pub finished: bool,
    pub group: Option<Arc<Group>>,
    /// Present until the pod is bound.
    pub pending: Option<Box<Pending>>,
    /// What a bound pod that spreads had asked for, until [`Pod::take_specimen`].
    pub former: Option<Box<Pending>>,
    pub kept_spread: Option<Box<KeptSpread>>,
    pub crew: Option<Box<Crew>>,
    /// Present if berth manages the pod.
    pub tenure: Option<Box<Tenure>>,
    /// Dropped when there are no queues.
    pub tenancy: Option<Box<Tenancy>>,
}

/// Enough to write to a pod, and not to a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: Namespace,
    pub name: PodName,
    pub uid: Uid,
}

/// A ReplicaSet's pod that wants its spread to survive a scale-down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptSpread {
    pub replica_set: Uid,
    pub spread: Spread,
    pub deletion_cost: Option<i32>,
}

/// The pods that are counted together when one of them is placed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    /// Across namespaces, which only a rule can ask for.
    Shared(SmolStr),
    Named(Namespace, SmolStr),
    SparkApplication(Namespace, SmolStr),
    Owner(Uid),
    /// The pods of a namespace that ask for spreading and belong to nothing else.
    Loose(Namespace),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Driver,
    Executor,
}

impl Group {
    /// `member` is any pod of the group; an owner has no name that we keep.
    pub fn title(&self, member: &PodRef) -> String {
        match self {
            Self::Shared(name) => format!("{name} (all namespaces)"),
            Self::Named(namespace, name) | Self::SparkApplication(namespace, name) => {
                format!("{namespace}/{name}")
            }
            Self::Owner(_) => {
                let stem = member.name.rsplit_once('-').map_or(&*member.name, |(stem, _)| stem);
                format!("{}/{stem}", member.namespace)
            }
            Self::Loose(namespace) => format!("{namespace} (pods with no owner)"),
        }
    }
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Driver, Self::Executor];

    pub fn of(labels: &Labels) -> Option<Self> {
        let label = labels.get(keys::SPARK_ROLE)?;
        Self::ALL.into_iter().find(|role| role.as_str() == label)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Executor => "executor",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    number: i32,
    protocol: SmolStr,
    /// `None` is every address.
    address: Option<SmolStr>,
}

impl Pod {
    /// A pod like this bound one that is yet to be placed.
    pub fn take_specimen(&mut self) -> Option<Self> {
        let mut pending = self.former.take()?;
        if let Some(release) = pending.released.take() {
            release.unpin(&mut pending.constraints.required);
        }
        let id = PodRef { uid: Uid::default(), ..self.id.clone() };
        Some(Self { id, node: None, pending: Some(pending), ..self.clone() })
    }

    pub fn names_a_reservation(&self) -> bool {
        self.tenure.as_ref().is_some_and(|tenure| tenure.reservation().is_some())
    }

    /// Oldest first. Within one second, a submitter's pod comes before those that it made itself.
    pub fn seniority(&self) -> Option<(Option<jiff::Timestamp>, bool, Revision)> {
        let Tenancy { tenant, created, .. } = self.tenancy.as_deref()?;
        let Tenant { user, service_account, .. } = &**tenant;
        let by_itself = user
            .as_ref()
            .is_some_and(|user| user.is_service_account(&self.id.namespace, service_account));
        Some((*created, by_itself, self.revision))
    }
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        let namespace = metadata.namespace.or_default();
        let ask = Ask::read(&metadata.annotations);
        let node = Some(spec.node_name.clone()).filter(|name| !name.is_empty());
        // A hand-written pod has no UID, and its name serves as well.
        let uid = match &*metadata.uid {
            "" => format!("{namespace}/{}", metadata.name).as_str().into(),
            _ => metadata.uid.clone(),
        };
        let spreads = ask.as_ref().is_ok_and(|ask| ask.spread.is_some());
        let mut pod = Self {
            revision: metadata.resource_version,
            requests: requests(&spec, &status).into(),
            host_ports: host_ports(&spec),
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            group: group(&metadata, &namespace, ask.as_ref().ok()).map(Arc::new),
            kept_spread: ask.as_ref().ok().and_then(|ask| kept_spread(&metadata, ask)),
            crew: Crew::of(&metadata, &spec, ask.as_ref().ok()),
            tenure: Tenure::of(&metadata, &spec, &status, ask.as_ref().ok()),
            tenancy: Some(Box::new(Tenancy::new(&uid, &metadata, &spec))),
            id: PodRef { namespace, name: metadata.name.as_str().into(), uid },
            pending: (node.is_none() || spreads)
                .then(|| Box::new(Pending::new(ask, &metadata, spec, status))),
            former: None,
            node,
        };
        pod.former = pod.pending.take_if(|_| pod.node.is_some());
        pod
    }
}

fn kept_spread(metadata: &Metadata, ask: &Ask) -> Option<Box<KeptSpread>> {
    let owner =
        metadata.controller().filter(|owner| ask.keep_spread && owner.kind == "ReplicaSet")?;
    Some(Box::new(KeptSpread {
        replica_set: owner.uid.clone(),
        spread: ask.spread.clone()?,
        deletion_cost: metadata
            .annotations
            .get(keys::DELETION_COST)
            .and_then(|cost| cost.parse().ok()),
    }))
}

/// Pods count in their application or owner whether or not they ask for anything, so those made
/// before a rule existed are seen. A Spark driver would only unbalance its executors.
fn group(metadata: &Metadata, namespace: &Namespace, ask: Option<&Ask>) -> Option<Group> {
    let spreads = ask.is_some_and(|ask| ask.spread.is_some());
    if let Some(name) = metadata.annotations.get(keys::SHARED_GROUP) {
        return Some(Group::Shared(name.clone()));
    }
    if let Some(name) = ask.and_then(|ask| ask.group.clone()) {
        return Some(Group::Named(namespace.clone(), name));
    }
    if let Some(application) = metadata.labels.get(keys::SPARK_APP) {
        let counts = spreads || Role::of(&metadata.labels) != Some(Role::Driver);
        return counts.then(|| Group::SparkApplication(namespace.clone(), application.clone()));
    }
    match metadata.controller() {
        // A GameServer has one pod, so it is no group.
        Some(_) if spreads && metadata.game_server().is_some() => {
            Some(Group::Loose(namespace.clone()))
        }
        Some(owner) => Some(Group::Owner(owner.uid.clone())),
        None => spreads.then(|| Group::Loose(namespace.clone())),
    }
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy == "Always"
}

/// A limit stands in for a missing request. During a resize the larger of spec and status counts.
fn container_requests(container: &Container, statuses: &[Container]) -> Resources {
    let mut requests = Resources::default();
    if let Some(demands) = &container.resources {
        for (name, amount) in demands.limits.iter().chain(&demands.requests) {
            requests.set(name, *amount);
        }
    }
    let status = statuses.iter().find(|status| status.name == container.name);
    if let Some(actual) = status.and_then(|status| status.resources.as_ref()) {
        requests.raise_to(&actual.requests.clone().into());
    }
    requests
}

/// Containers and sidecars run together. Each other init container runs beside the sidecars
/// started before it.
fn requests(spec: &PodSpec, status: &PodStatus) -> Resources {
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in &spec.init_containers {
        let mut own = container_requests(container, &status.init_container_statuses);
        if is_sidecar(container) {
            running.add(&own);
        } else {
            own.add(&running);
            peak.raise_to(&own);
        }
    }
    for container in &spec.containers {
        running.add(&container_requests(container, &status.container_statuses));
    }
    running.raise_to(&peak);
    for (name, amount) in &spec.resources.requests {
        running.set(name, *amount);
    }
    running.add(&spec.overhead);
    running.pods = Quantity::ONE;
    running
}

fn host_ports(spec: &PodSpec) -> Box<[HostPort]> {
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::samples::pod;

    fn cpu(amount: &str) -> Value {
        json!({"resources": {"requests": {"cpu": amount}}})
    }

    #[test]
    fn requests_follow_the_schedulers_arithmetic() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        let cases = [
            (json!({"containers": [cpu("1"), cpu("500m")]}), "1500m"),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}), "3"),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar]}), "2"),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar, cpu("3")]}), "4"),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("3"), sidecar]}), "3"),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}), "1250m"),
            (json!({"containers": [{"resources": {"limits": {"cpu": 2}}}]}), "2"),
            (json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "5"}}}), "5"),
        ];
        for (spec, expected) in cases {
            let requests = pod("p").with(json!({"spec": spec})).facts().requests;
            assert_eq!(Ok(requests.cpu), expected.parse(), "{spec}");
            assert_eq!(requests.pods, Quantity::ONE);
        }
    }

    #[test]
    fn a_container_that_is_shrinking_counts_at_its_old_size() {
        let resizing = json!({"spec": {"containers": [cpu("1")]},
                              "status": {"containerStatuses": [cpu("4")]}});
        assert_eq!(Ok(pod("p").with(resizing).facts().requests.cpu), "4".parse());
    }

    #[test]
    fn the_group_is_the_named_one_then_the_application_then_the_owner() {
        let default = Namespace::from("default");
        let loose = pod("p").distributed();
        let owned = loose.clone().owned_by("ReplicaSet", "web-1");
        let spark = owned.clone().label(keys::SPARK_APP, "app");
        let named = spark.clone().annotate(keys::SPREAD_GROUP, "g");
        assert_eq!(pod("p").facts().group.as_deref().cloned(), None);
        assert_eq!(loose.facts().group.as_deref().cloned(), Some(Group::Loose(default.clone())));
        assert_eq!(owned.facts().group.as_deref().cloned(), Some(Group::Owner("web-1".into())));
        assert_eq!(
            spark.facts().group.as_deref().cloned(),
            Some(Group::SparkApplication(default.clone(), "app".into()))
        );
        assert_eq!(
            named.facts().group.as_deref().cloned(),
            Some(Group::Named(default, "g".into()))
        );
    }

    #[test]
    fn a_driver_counts_only_if_it_asks_for_spreading() {
        let driver = pod("p").label(keys::SPARK_APP, "app").label(keys::SPARK_ROLE, "driver");
        assert_eq!(driver.facts().group, None);
        assert!(driver.distributed().facts().group.is_some());
    }
}
