//! Explaining a pod with nothing but the right to view its namespace.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;

use super::explain::{ExplainError, narrow};
use super::pages::of_api;
use super::{Cluster, LookupFailed, describe};
use crate::explain::{Explanation, RecordedEvent, Workload};
use crate::model::{Namespace, Pod, WorkloadName};

impl Cluster {
    /// `None` for a workload that has no pods, and has been refused none.
    pub async fn explain_from_records(
        &self,
        namespace: &Namespace,
        name: WorkloadName,
    ) -> Result<Option<Explanation>, ExplainError> {
        let neighbours = self.pods_in(namespace).await?;
        let (workload, pod) = if name.is_pod() {
            (None, narrow(&self.whole_object(namespace, &name).await?)?)
        } else {
            let own = self.pods_of(&name, neighbours.clone());
            let (workload, Some(pod)) = Workload::of(name.clone(), &own) else {
                // This says so if the workload does not exist.
                self.whole_object(namespace, &name).await?;
                let mut refusals = self.events(namespace, "reason=FailedCreate").await?;
                refusals.retain(|(about, _)| name.covers(about));
                let (workload, _) = Workload::of(name, &[]);
                return Ok(refusals.last().map(|(_, last)| {
                    Explanation::without_pods(namespace.clone(), workload, last)
                }));
            };
            (Some(workload), pod.clone())
        };
        let events = self.events(namespace, "source=berth,involvedObject.kind=Pod").await?;
        let events: Vec<_> = events.into_iter().map(|(_, event)| event).collect();
        let neighbours: Vec<_> = neighbours.into_iter().map(Pod::from).collect();
        Ok(Some(Explanation { workload, ..Explanation::recorded(&pod, &neighbours, &events) }))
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
        // Their times are in whole seconds.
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
