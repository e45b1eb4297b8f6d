//! Removing the gate by hand, with no running service.

use futures::TryStreamExt;
use kube::Client;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;

use super::api::pod_api;
use super::pages::pages;
use crate::model::object::PodObject;
use crate::model::{Namespace, PodRef, keys};

pub async fn gated_pods(
    client: &Client,
    namespace: Option<&Namespace>,
) -> kube::Result<Vec<PodRef>> {
    let gated =
        async |pod: PodObject| Ok(pod.spec.has_our_gate().then(|| PodRef::of(&pod.metadata)));
    pages::<PodObject>(client, namespace, ListParams::default().fields("spec.nodeName="))
        .try_filter_map(gated)
        .try_collect()
        .await
}

/// Other gates stay, and so does the node affinity that admission wrote.
pub async fn remove_gate(client: &Client, pod: &PodRef) -> kube::Result<()> {
    let patch = json!({"spec": {"schedulingGates": [{"name": keys::GATE, "$patch": "delete"}]}});
    let api = pod_api(client, &pod.namespace);
    match api.patch(&pod.name(), &PatchParams::default(), &Patch::Strategic(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}
