//! Explaining from Events and annotations, which needs only the right to view one namespace.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use serde::Deserialize;

use super::explain::{ExplainError, narrow};
use super::pages::of_api;
use super::{Cluster, LookupFailed, describe};
use crate::explain::{Explanation, RecordedEvent, Workload};
use crate::model::object::Metadata;
use crate::model::{Namespace, Pod, WorkloadName};
use crate::wire::next_pod::{idle, may_lack_pods};

impl Cluster {
    pub async fn explain_from_records(
        &self,
        namespace: &Namespace,
        name: WorkloadName,
    ) -> Result<Explanation, ExplainError> {
        let neighbours = self.pods_in(namespace).await?;
        let (workload, pod, refusal) = if name.is_pod() {
            (None, narrow(&self.whole_object(namespace, &name).await?)?, None)
        } else {
            let own = self.pods_of(&name, neighbours.clone());
            let refusal = self.last_refusal(namespace, &name).await;
            match Workload::of(name, &own) {
                (workload, Some(pod)) => (Some(workload), pod.clone(), refusal),
                (workload, None) => {
                    let idle = idle(&self.whole_object(namespace, &workload.name).await?);
                    let workload = Workload { idle, ..workload };
                    return Ok(Explanation::without_pods(namespace.clone(), workload)
                        .with_refusal(refusal.as_ref()));
                }
            }
        };
        let events = self.berths_events(namespace).await?;
        let neighbours: Vec<_> = neighbours.into_iter().map(Pod::from).collect();
        Ok(Explanation { workload, ..Explanation::recorded(&pod, &neighbours, &events) }
            .with_refusal(refusal.as_ref()))
    }

    /// Those about pods, the oldest first.
    pub(super) async fn berths_events(
        &self,
        namespace: &Namespace,
    ) -> Result<Vec<RecordedEvent>, LookupFailed> {
        let events = self.events(namespace, "source=berth,involvedObject.kind=Pod").await?;
        Ok(events.into_iter().map(|(_, event)| event).collect())
    }

    /// The newest `FailedCreate` Event of the workload, if it still lacks a pod. A pod that was denied
    /// leaves no other trace. berth's own account may not read Events, and so finds none.
    pub(super) async fn last_refusal(
        &self,
        namespace: &Namespace,
        workload: &WorkloadName,
    ) -> Option<RecordedEvent> {
        let events = self.events(namespace, "reason=FailedCreate").await.ok()?;
        let mut seen = BTreeSet::new();
        for (about, event) in events.into_iter().rev() {
            if workload.covers(&about)
                && seen.insert(about.clone())
                && let Ok(object) = self.whole_object(namespace, &about).await
            {
                let metadata = Metadata::deserialize(&object["metadata"]).ok()?;
                let controller =
                    metadata.controller().map(|owner| WorkloadName::new(&owner.kind, &owner.name));
                let is_own = about == *workload || controller.as_ref() == Some(workload);
                if is_own && event.about == (*metadata.uid).into() && may_lack_pods(&object) {
                    return Some(event);
                }
            }
        }
        None
    }

    /// The oldest first, each with the object that it is about.
    async fn events(
        &self,
        namespace: &Namespace,
        fields: &str,
    ) -> Result<Vec<(WorkloadName, RecordedEvent)>, LookupFailed> {
        let Some(client) = self.client() else { return Ok(Vec::new()) };
        let listing = of_api(
            Api::<Event>::namespaced(client, namespace),
            ListParams::default().fields(fields),
        );
        let mut events: Vec<_> = listing.try_collect().await.map_err(|error| {
            LookupFailed::new(format!("the Events of {namespace}"), describe(&error))
        })?;
        // An Event's time is in whole seconds, so its resourceVersion orders it better.
        events.sort_by_cached_key(|event: &Event| {
            event.metadata.resource_version.as_ref()?.parse::<u64>().ok()
        });
        let read = |Event { involved_object: about, reason, message, last_timestamp, .. }| {
            let [kind, name, uid] =
                [about.kind, about.name, about.uid].map(Option::unwrap_or_default);
            let event = RecordedEvent {
                about: uid.as_str().into(),
                reason: reason.unwrap_or_default(),
                message: message.unwrap_or_default(),
                time: last_timestamp.map(|time| time.0),
            };
            (WorkloadName::new(&kind, &name), event)
        };
        Ok(events.into_iter().map(read).collect())
    }
}
