//! Where a pod's volumes let it run, read from its claims, their volumes and their classes.

use std::collections::BTreeMap;
use std::future::ready;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use smol_str::SmolStr;

use super::api::{describe, get_untrusted};
use super::pages::of_api;
use crate::engine::{Outcome, Reply};
use crate::model::{NodeSelectorTerm, Operator, PodRef, Quantity, Requirement};
use crate::place::affinity;

/// The scheduler writes this on a claim once it has chosen the node to provision for.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The provisioner of a class whose volumes are made beforehand, as local disks are.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// Older volumes say where they are by these labels alone.
const TOPOLOGY_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

/// A node has to match at least one term of every item.
type Topology = Vec<Vec<NodeSelectorTerm>>;

enum ClaimError {
    /// The scheduler would refuse the pod on every node.
    NotReady(String),
    Failed(kube::Error),
}

impl From<kube::Error> for ClaimError {
    fn from(error: kube::Error) -> Self {
        Self::Failed(error)
    }
}

pub async fn read(client: &Client, pod: &PodRef, claims: &[SmolStr]) -> Result<Reply, Outcome> {
    let mut all = Topology::new();
    for claim in claims {
        match of_claim(client, pod, claim).await {
            Ok(topology) => all.extend(topology.into_iter().filter(|terms| !terms.is_empty())),
            Err(ClaimError::NotReady(why)) => {
                return Err(Outcome::Refused(format!("the claim {claim} {why}")));
            }
            // What berth may not read, it leaves to the scheduler.
            Err(ClaimError::Failed(kube::Error::Api(status))) if status.is_forbidden() => {}
            Err(ClaimError::Failed(error)) => return Err(Outcome::Unknown(describe(&error))),
        }
    }
    Ok(Reply::Volumes(all))
}

async fn of_claim(client: &Client, pod: &PodRef, name: &str) -> Result<Topology, ClaimError> {
    let not_ready = |why: &str| ClaimError::NotReady(why.into());
    let claim: PersistentVolumeClaim =
        get_untrusted(Api::namespaced(client.clone(), &pod.namespace), name)
            .await?
            .ok_or_else(|| not_ready("does not exist"))?;
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(not_ready("is being deleted"));
    }
    let spec = claim.spec.clone().unwrap_or_default();
    if let Some(volume) = spec.volume_name.filter(|name| !name.is_empty()) {
        let volume = get_untrusted(Api::all(client.clone()), &volume).await?;
        return Ok(of_volume(&volume.ok_or_else(|| not_ready("has lost its volume"))?));
    }
    let class =
        get_untrusted(Api::all(client.clone()), &spec.storage_class_name.unwrap_or_default())
            .await?;
    let waits_for_pod =
        |class: &StorageClass| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer");
    let class = class.filter(waits_for_pod).ok_or_else(|| not_ready("is not bound yet"))?;
    if let Some(node) = claim.annotations().get(SELECTED_NODE) {
        return Ok(vec![vec![affinity::only_node(node)]]);
    }
    if class.provisioner != NO_PROVISIONER {
        return Ok(vec![of_class(class)]);
    }
    let free = free_volumes(client, &class.name_any(), &claim).await?;
    if free.is_empty() {
        return Err(not_ready("has no volume that it could bind"));
    }
    // A volume with no affinity can be used anywhere.
    let is_anywhere = free.iter().any(Vec::is_empty);
    Ok(if is_anywhere { Topology::new() } else { vec![free.concat()] })
}

/// The node affinity of each volume of the class that is large enough for the claim, and not another's.
async fn free_volumes(
    client: &Client,
    class: &str,
    claim: &PersistentVolumeClaim,
) -> kube::Result<Topology> {
    let storage = |amounts: Option<&BTreeMap<String, resource::Quantity>>| {
        amounts?.get("storage")?.0.parse::<Quantity>().ok()
    };
    let wanted =
        storage(claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()));
    let is_free = |volume: &PersistentVolume| {
        volume.spec.as_ref().is_some_and(|spec| {
            let owner = spec.claim_ref.as_ref().map(|owner| (&owner.namespace, &owner.name));
            spec.storage_class_name.as_deref() == Some(class)
                && owner
                    .is_none_or(|owner| owner == (&claim.metadata.namespace, &claim.metadata.name))
                && storage(spec.capacity.as_ref()) >= wanted
        })
    };
    let volumes = of_api(Api::all(client.clone()), ListParams::default());
    let affinity_if_free = |volume| ready(Ok(is_free(&volume).then(|| node_affinity(&volume))));
    volumes.try_filter_map(affinity_if_free).try_collect().await
}

fn term(
    key: &str,
    operator: Operator,
    values: impl IntoIterator<Item = SmolStr>,
) -> NodeSelectorTerm {
    NodeSelectorTerm::of_labels(vec![Requirement::new(key, operator, values)])
}

fn node_affinity(volume: &PersistentVolume) -> Vec<NodeSelectorTerm> {
    let required =
        volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required
        .and_then(|required| Vec::deserialize(json!(required.node_selector_terms)).ok())
        .unwrap_or_default()
}

fn of_volume(volume: &PersistentVolume) -> Topology {
    let labelled = TOPOLOGY_LABELS.into_iter().filter_map(|key| {
        let values = volume.labels().get(key)?.split("__").map(SmolStr::from);
        Some(vec![term(key, Operator::In, values), term(key, Operator::DoesNotExist, [])])
    });
    labelled.chain([node_affinity(volume)]).collect()
}

fn of_class(class: StorageClass) -> Vec<NodeSelectorTerm> {
    let terms = class.allowed_topologies.into_iter().flatten().map(|term| {
        let labels = term.match_label_expressions.into_iter().flatten();
        let one_of = labels.map(|label| {
            Requirement::new(&label.key, Operator::In, label.values.into_iter().map(Into::into))
        });
        NodeSelectorTerm::of_labels(one_of.collect())
    });
    terms.collect()
}
