//! The pod that a question is about: one that was given, one that exists, or a workload's next.

use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::within;
use super::inventory::{Inventory, owners_of};
use super::pages::pages;
use super::resource::{self, Watched};
use super::{Cluster, LookupFailed, Source};
use crate::explain::Workload;
use crate::model::object::PodObject;
use crate::model::{Namespace, WorkloadName};
use crate::wire::next_pod::{NextPod, NoPod, as_submitted};

/// A person is waiting for the answer, and may be asking because the API server is down.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_TIMEOUT: Duration = Duration::from_secs(50);

pub enum Subject {
    New(Value),
    Live(WorkloadName),
}

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("there is no {kind} {name} in the namespace {0}", kind = .1.kind.to_lowercase(), name = .1.name)]
    NotFound(Namespace, WorkloadName),
    #[error(
        "{1} has no pods in the namespace {0}, and berth's server does not read workloads; run \
         `berth explain` without --server"
    )]
    NoPodsOf(Namespace, WorkloadName),
    #[error("this is not a pod that could be created: {0}")]
    BadPod(String),
    #[error("you may not read the ConfigMap that gives the size of the driver's executors: {0}")]
    ConfForbidden(String),
    #[error(transparent)]
    NoPod(#[from] NoPod),
    #[error(transparent)]
    Lookup(#[from] LookupFailed),
}

pub struct Found {
    /// The pod as admission would get it.
    pub next: NextPod,
    /// As it is now, if it exists.
    pub live: Option<PodObject>,
    pub workload: Option<Workload>,
}

impl Found {
    fn new(object: Value) -> Result<Self, ExplainError> {
        let next = NextPod::of(object)?;
        let workload = next
            .owner
            .clone()
            .map(|name| Workload { idle: next.idle, ..Workload::of(name, &[]).0 });
        Ok(Self { next, live: None, workload })
    }

    fn live(mut whole: Value, workload: Option<Workload>) -> Result<Self, ExplainError> {
        let live = PodObject::deserialize(&whole)
            .map_err(|error| ExplainError::BadPod(error.to_string()))?;
        as_submitted(&mut whole, &live);
        Ok(Self { next: NextPod::alone(whole), live: Some(live), workload })
    }
}

impl Cluster {
    /// A workload is represented by one of its pods, or by its template if it has none.
    pub(super) async fn find(
        &self,
        namespace: &Namespace,
        subject: Subject,
    ) -> Result<Found, ExplainError> {
        let name = match subject {
            Subject::New(object) => return Found::new(object),
            Subject::Live(name) if name.is_pod() => {
                return Found::live(self.whole_object(namespace, &name).await?, None);
            }
            Subject::Live(name) => name,
        };
        let pods = self.pods_of(&name, self.pods_in(namespace).await?);
        match Workload::of(name, &pods) {
            (workload, Some(pod)) => {
                let name = WorkloadName::new("Pod", &pod.metadata.name);
                Found::live(self.whole_object(namespace, &name).await?, Some(workload))
            }
            (workload, None) if self.is_live() => {
                Err(ExplainError::NoPodsOf(namespace.clone(), workload.name))
            }
            (workload, None) => Found::new(self.whole_object(namespace, &workload.name).await?),
        }
    }

    pub(super) fn pods_of(
        &self,
        workload: &WorkloadName,
        mut pods: Vec<PodObject>,
    ) -> Vec<PodObject> {
        let objects = self.engine.admission_view().objects;
        pods.retain(|pod| owners_of(pod, &objects).contains(workload));
        pods
    }

    pub(super) fn inventory(&self) -> Option<&Inventory> {
        if let Source::Dump { inventory, .. } = &self.source { Some(inventory) } else { None }
    }

    pub(super) async fn pods_in(
        &self,
        namespace: &Namespace,
    ) -> Result<Vec<PodObject>, LookupFailed> {
        let Some(client) = self.client() else {
            return Ok(self.inventory().map(|all| all.pods_in(namespace)).unwrap_or_default());
        };
        let unfinished = ListParams {
            field_selector: PodObject::FIELD_SELECTOR.map(Into::into),
            ..ListParams::default()
        };
        let pods = pages::<PodObject>(&client, Some(namespace), unfinished).try_collect();
        within(LIST_TIMEOUT, format!("the pods of {namespace}"), pods).await
    }

    pub async fn whole_object(
        &self,
        namespace: &Namespace,
        name: &WorkloadName,
    ) -> Result<Value, ExplainError> {
        let found = match self.client() {
            Some(client) => {
                let pods = || ApiResource::erase::<core::v1::Pod>(&());
                let kind = name.known_kind().map_or_else(pods, resource::of_workloads);
                let api = Api::<DynamicObject>::namespaced_with(client, namespace, &kind);
                let reading = api.get_opt(&name.name);
                within(READ_TIMEOUT, name.to_string(), reading).await?.map(|object| json!(object))
            }
            None => self.inventory().and_then(|all| all.object(namespace, name)),
        };
        found.ok_or_else(|| ExplainError::NotFound(namespace.clone(), name.clone()))
    }
}
