//! Which policy each replica has, as an annotation on its pod.

use anyhow::Result;
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::Client;
use kube::api::{ListParams, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::PodName;
use crate::model::object::PodObject;
use crate::policy::{Digest, Origin, Policy};
use crate::runtime::api::{cannot, pod_api};
use crate::runtime::install;
use crate::runtime::pages::pages;

const STATUS: &str = "berth.dev/policy";
const REFRESHED: &str = "berth.dev/refreshed";

#[derive(Clone, Deserialize, Serialize)]
pub struct PolicyStatus {
    pub digest: Digest,
    /// Where the files have errors. The messages stay in the log, as they may quote a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Origin>,
}

pub struct Replica {
    pub name: PodName,
    /// `None` until it has reported.
    pub policy: Option<PolicyStatus>,
}

impl PolicyStatus {
    pub fn of(policy: &Policy) -> Self {
        Self { digest: policy.stored.digest.clone(), errors: Vec::new() }
    }
}

/// The replicas that the Service sends requests to.
pub async fn ready(client: &Client) -> Result<Vec<Replica>> {
    let replica = async |PodObject { metadata, status, .. }| {
        let is_ready =
            status.conditions.iter().any(|one| one.kind == "Ready" && one.status == "True");
        let policy =
            metadata.annotations.get(STATUS).and_then(|json| serde_json::from_str(json).ok());
        Ok(is_ready.then(|| Replica { name: (*metadata.name).into(), policy }))
    };
    let selection = ListParams::default().labels(install::REPLICAS);
    let pods = pages::<PodObject>(client, Some(&install::NAMESPACE.into()), selection);
    let replicas = pods.try_filter_map(replica).try_collect().await;
    replicas.map_err(cannot("list berth's pods"))
}

pub async fn report(client: &Client, pod: &PodName, status: &PolicyStatus) -> Result<()> {
    annotate(client, pod, STATUS, &serde_json::to_string(status)?).await
}

/// A kubelet updates a pod's mounted Secrets about once a minute, and whenever the pod changes.
pub async fn refresh_files(client: &Client, pod: &PodName) -> Result<()> {
    annotate(client, pod, REFRESHED, &Timestamp::now().to_string()).await
}

pub async fn annotate(client: &Client, pod: &PodName, key: &str, value: &str) -> Result<()> {
    let api = pod_api(client, install::NAMESPACE);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    api.patch(pod, &PatchParams::default(), &patch)
        .await
        .map(drop)
        .map_err(cannot("patch a replica"))
}
