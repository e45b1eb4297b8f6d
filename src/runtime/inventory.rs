//! The workloads of a cluster that was read once, each with what is needed to make its next pod
//! and to size it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use smol_str::SmolStr;

use super::succeeded::Succeeded;
use crate::cache::Objects;
use crate::model::object::{Condition, Metadata, PodObject};
use crate::model::{
    Namespace, PodName, PodRef, PodUid, Role, WorkloadKind, WorkloadName, keys, or_default,
};

/// The keys under which `spark-submit` stores the conf, and the executors' pod template.
pub const CONF_KEY: &str = "spark.properties";
pub const TEMPLATE_KEY: &str = "podspec-configmap-key";

#[derive(Default)]
pub struct Inventory {
    pods: HashMap<(Namespace, PodName), Box<RawValue>>,
    workloads: BTreeMap<(Namespace, WorkloadName), Workload>,
    /// Filled only from a snapshot. A cluster is asked.
    pub succeeded: Succeeded,
    spark_config_maps: HashMap<(Namespace, SmolStr), BTreeMap<String, String>>,
}

/// An object that makes pods, or a pod that nothing made.
#[derive(Default)]
pub struct Workload {
    pub object: Option<Box<RawValue>>,
    /// It has finished, or it is part of another workload.
    is_passed_over: bool,
    pub pods: Vec<(Option<Role>, PodUid)>,
    samples: Vec<Sample>,
}

/// A workload's newest pod of one role.
struct Sample {
    role: Option<Role>,
    created: Option<Timestamp>,
    name: PodName,
}

/// What the inventory reads of any kind of workload.
#[derive(Deserialize)]
pub struct WorkloadHead {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "or_default")]
    conditions: Vec<Condition>,
}

/// The objects that the pod belongs to, the nearest first.
pub fn owners_of(PodObject { metadata, .. }: &PodObject, objects: &Objects) -> Vec<WorkloadName> {
    let server = metadata.game_server().and_then(|owner| objects.game_server(&owner.uid));
    metadata.workloads(server.and_then(|server| server.fleet.as_deref()))
}

impl Inventory {
    pub fn add_pod(&mut self, pod: &PodObject, objects: &Objects, json: Box<RawValue>) {
        self.count(pod, objects);
        self.succeeded.add_pod(pod);
        self.pods.insert((pod.metadata.namespace.or_default(), (*pod.metadata.name).into()), json);
    }

    /// Keeps the text only of the newest pod of each workload.
    pub fn add_pod_as_sample(&mut self, pod: &PodObject, objects: &Objects, json: Box<RawValue>) {
        let namespace = pod.metadata.namespace.or_default();
        self.pods.insert((namespace.clone(), (*pod.metadata.name).into()), json);
        if let Some(spare) = self.count(pod, objects) {
            self.pods.remove(&(namespace, spare));
        }
    }

    /// Adds the pod to its workload. Returns the pod whose text is not needed as a sample: this one,
    /// or the one that it replaces.
    fn count(&mut self, pod: &PodObject, objects: &Objects) -> Option<PodName> {
        let PodObject { metadata, status, .. } = pod;
        let (role, created) = (Role::of(&metadata.labels), metadata.creation_timestamp);
        let name = PodName::from(&*metadata.name);
        if status.is_finished() || metadata.annotations.contains_key(keys::MIRROR) {
            return Some(name);
        }
        let top = owners_of(pod, objects).pop().unwrap_or_else(|| WorkloadName::new("Pod", &name));
        let workload = self.workloads.entry((metadata.namespace.or_default(), top)).or_default();
        workload.pods.push((role, PodRef::of(metadata).uid));
        match workload.samples.iter_mut().find(|sample| sample.role == role) {
            Some(sample) if sample.created >= created => Some(name),
            Some(sample) => Some(std::mem::replace(sample, Sample { role, created, name }).name),
            None => {
                workload.samples.push(Sample { role, created, name });
                None
            }
        }
    }

    pub fn add_workload(&mut self, kind: WorkloadKind, head: &WorkloadHead, json: Box<RawValue>) {
        let WorkloadHead { metadata, status } = head;
        let name = WorkloadName::new(kind.as_str(), &metadata.name);
        let is_part = metadata
            .controller()
            .is_some_and(|owner| WorkloadName::new(&owner.kind, &owner.name).covers(&name));
        let has_ended = status.conditions.iter().any(|condition| {
            matches!(&*condition.kind, "Complete" | "Failed") && condition.status == "True"
        });
        let workload = self.workloads.entry((metadata.namespace.or_default(), name)).or_default();
        workload.object = Some(json);
        workload.is_passed_over = is_part || has_ended;
    }

    pub fn add_listed(
        &mut self,
        kind: WorkloadKind,
        object: &DynamicObject,
    ) -> serde_json::Result<()> {
        let json = to_raw_value(object)?;
        self.add_workload(kind, &serde_json::from_str(json.get())?, json);
        Ok(())
    }

    /// Keeps only those that a Spark driver is sized from.
    pub fn add_config_map(&mut self, ConfigMap { metadata, data, .. }: ConfigMap) {
        let is_sparks =
            |data: &BTreeMap<_, _>| data.contains_key(CONF_KEY) || data.contains_key(TEMPLATE_KEY);
        let Some(data) = data.filter(is_sparks) else { return };
        let namespace = Namespace::from(&*metadata.namespace.unwrap_or_default()).or_default();
        self.spark_config_maps.insert((namespace, metadata.name.unwrap_or_default().into()), data);
    }

    pub fn spark_config_map(
        &self,
        namespace: &Namespace,
        name: &SmolStr,
    ) -> Option<&BTreeMap<String, String>> {
        self.spark_config_maps.get(&(namespace.clone(), name.clone()))
    }

    /// A pod or a workload, whole.
    pub fn object(&self, namespace: &Namespace, name: &WorkloadName) -> Option<Value> {
        let text = if name.is_pod() {
            self.pods.get(&(namespace.clone(), (*name.name).into()))
        } else {
            self.workloads.get(&(namespace.clone(), name.clone()))?.object.as_ref()
        };
        let mut object: Value = serde_json::from_str(text?.get()).ok()?;
        // The items of a list have no `kind`.
        object["kind"] = name.kind.as_str().into();
        Some(object)
    }

    /// The pods that have not finished.
    pub fn pods_in(&self, namespace: &Namespace) -> Vec<PodObject> {
        let own = self.pods.iter().filter(|((own, _), _)| own == namespace);
        let pods = own.filter_map(|(_, text)| serde_json::from_str::<PodObject>(text.get()).ok());
        pods.filter(|pod| !pod.status.is_finished()).collect()
    }

    /// The workloads that may make more pods, outside the namespaces that berth leaves alone.
    pub fn workloads(&self) -> impl Iterator<Item = (&Namespace, &WorkloadName, &Workload)> {
        let all = self.workloads.iter().map(|((namespace, name), one)| (namespace, name, one));
        all.filter(|(namespace, _, one)| {
            !(keys::SYSTEM_NAMESPACES.contains(&&***namespace)
                || one.is_passed_over && one.pods.is_empty())
        })
    }

    pub fn samples(&self, namespace: &Namespace, workload: &Workload) -> Vec<Value> {
        let whole =
            |sample: &Sample| self.object(namespace, &WorkloadName::new("Pod", &sample.name));
        workload.samples.iter().filter_map(whole).collect()
    }
}
