//! Pods that start together: a Spark application, or a gang.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::object::{Metadata, Owner, PodSpec};
use super::options::SchedulingOptions;
use super::{AppId, Label, Labels, Namespace, NodeName, Resources, Role, Uid, UserName, keys};

/// Keeps the record well inside the 256 KiB that a pod's annotations may take.
const MAX_RECORDED_NODES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadId {
    pub namespace: Namespace,
    pub app: AppId,
    /// Set for a gang, so that nobody can join another user's by using its id. It is empty in a namespace
    /// without queues. A Spark application has none, as its driver creates the executors under its own account.
    pub user: Option<UserName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadMember {
    pub id: Arc<WorkloadId>,
    /// Who made a gang's pod, if its namespace had queues then.
    pub submitter: Option<UserName>,
    pub role: MemberRole,
    pub admission: Option<Box<AdmissionRecord>>,
    pub eviction: Option<GangEviction>,
    /// Kept only while the pod is at the gate, where rules are matched against it again.
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemberRole {
    Driver,
    Executor,
    Gang(NonZeroU32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Details {
    pub labels: Labels,
    pub annotations: Labels,
    /// `None` unless it is a driver with a Spark conf.
    pub size_sources: Option<SizeSources>,
    /// Its controller, which is told why it waits.
    pub owner: Option<OwnerReference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerReference {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
    pub uid: Uid,
}

/// The names of the objects that describe a driver's executors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SizeSources {
    /// The ConfigMap with `spark.properties`.
    pub conf: SmolStr,
    /// The ConfigMap with the executors' pod template.
    pub template: Option<SmolStr>,
    /// Kubeflow's `SparkApplication`.
    pub application: Option<SmolStr>,
}

/// What a workload was admitted with. This is the stored format of `berth.dev/held`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionRecord {
    /// How many executors a driver has, or how many pods of a gang are released together.
    pub count: u32,
    pub each: Resources,
    /// The room that is held for executors.
    pub nodes: BTreeMap<NodeName, u32>,
    pub until: Timestamp,
    /// When the last of a gang's pods was created. A new leader finishes the release of those made by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<Timestamp>,
    /// The label that the nodes of all its pods must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Label>,
    /// Format version 1 has these two in place of `domain`. With no `zone`, it is that of the driver's node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub one_zone: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<SmolStr>,
}

/// That a gang is about to be evicted for a Reservation. Stored on its pods as `berth.dev/reclaiming`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GangEviction {
    /// How many of the gang's pods were on nodes.
    pub pods: usize,
    pub until: Timestamp,
}

impl WorkloadId {
    /// Whether pods with these ids are in one gang, which they are if either has no submitter.
    pub fn joins(&self, other: &Self) -> bool {
        let users = self.user.as_ref().zip(other.user.as_ref());
        (&self.namespace, &self.app) == (&other.namespace, &other.app)
            && (self.user == other.user
                || users.is_some_and(|(one, other)| one.is_empty() || other.is_empty()))
    }
}

impl AdmissionRecord {
    pub fn record(&self) -> SmolStr {
        let nodes = self.nodes.clone().into_iter().take(MAX_RECORDED_NODES).collect();
        serde_json::json!(Self { nodes, ..self.clone() }).to_string().into()
    }
}

impl SizeSources {
    pub fn of(metadata: &Metadata, spec: &PodSpec) -> Option<Self> {
        let config_map = |name: &str| {
            let volume = spec.volumes.iter().find(|volume| volume.name == name)?;
            Some(volume.config_map.as_ref()?.name.clone())
        };
        Some(Self {
            conf: config_map("spark-conf-volume-driver")?,
            template: config_map("pod-template-volume"),
            application: metadata.labels.get(keys::KUBEFLOW_APP).cloned(),
        })
    }
}

impl From<&Owner> for OwnerReference {
    fn from(owner: &Owner) -> Self {
        let Owner { api_version, kind, name, uid, .. } = owner.clone();
        Self { api_version, kind, name, uid }
    }
}

fn recorded<T: DeserializeOwned>(metadata: &Metadata, key: &str) -> Option<T> {
    serde_json::from_str(metadata.annotations.get(key)?).ok()
}

impl WorkloadMember {
    pub fn of(
        namespace: &Namespace,
        metadata: &Metadata,
        spec: &PodSpec,
        options: Option<&SchedulingOptions>,
    ) -> Option<Arc<Self>> {
        let spark = Role::of(&metadata.labels).zip(metadata.labels.get(keys::SPARK_APP));
        let (app, user, role) = match (options.and_then(|options| options.gang_size), spark) {
            (_, Some((Role::Driver, app))) => (app.as_str().into(), None, MemberRole::Driver),
            (size, Some((Role::Executor, app))) => {
                (app.as_str().into(), None, size.map_or(MemberRole::Executor, MemberRole::Gang))
            }
            (size, None) => {
                let role = MemberRole::Gang(size?);
                let user = metadata.annotations.get(keys::USER).map_or("", SmolStr::as_str);
                (metadata.application()?, Some(user.into()), role)
            }
        };
        let details = || Details {
            labels: metadata.labels.clone(),
            annotations: metadata.annotations.clone(),
            owner: metadata.controller().map(OwnerReference::from),
            size_sources: SizeSources::of(metadata, spec),
        };
        let has_details = spec.has_our_gate() && role != MemberRole::Executor;
        Some(Arc::new(Self {
            submitter: user.clone().filter(|user: &UserName| !user.is_empty()),
            id: Arc::new(WorkloadId { namespace: namespace.clone(), app, user }),
            role,
            admission: recorded(metadata, keys::HELD),
            eviction: recorded(metadata, keys::RECLAIMING),
            details: has_details.then(|| Box::new(details())),
        }))
    }
}
