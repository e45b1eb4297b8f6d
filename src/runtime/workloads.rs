//! What a workload has read or made: a driver's ConfigMap and resources, and a gang's finished pods.

use std::collections::BTreeMap;

use crate::model::object::PodObject;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, ListParams, PostParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::describe;
use super::pages::pods_where;
use crate::engine::{Outcome, Reply};
use crate::model::syntax::{self, Quoted};
use crate::model::{Pod, PodRef, SizeSources, WorkloadId};
use crate::spark::Size;

/// The key under which `spark-submit` stores the executors' pod template.
const TEMPLATE_KEY: &str = "podspec-configmap-key";

/// `None` for a name that no object can have. The pod's author chose it, and it goes into a path.
async fn get<K>(api: Api<K>, name: &str) -> Result<Option<K>, Outcome>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    if syntax::name(name).is_err() {
        return Ok(None);
    }
    api.get_opt(name).await.map_err(|error| match &error {
        kube::Error::Api(status) if status.is_forbidden() => Outcome::Refused(describe(&error)),
        _ => Outcome::Unknown(describe(&error)),
    })
}

pub async fn read_size(
    client: &Client,
    pod: &PodRef,
    sources: &SizeSources,
) -> Result<Reply, Outcome> {
    let read = async |name: &str, key: &str| {
        let found = get(Api::<ConfigMap>::namespaced(client.clone(), &pod.namespace), name).await?;
        // Spark makes its ConfigMaps after the pod, so one that is not found may yet come.
        let missing = || Outcome::Unknown(format!("the ConfigMap {} is not found", Quoted(name)));
        Ok(found.ok_or_else(missing)?.data.and_then(|mut data| data.remove(key)))
    };
    let Some(conf) = read(&sources.conf, "spark.properties").await? else {
        return Ok(Reply::Size(Err(format!(
            "the ConfigMap {} has no spark.properties",
            sources.conf
        ))));
    };
    let (mut template, mut application) = (None, None);
    if let Some(name) = &sources.template {
        template = read(name, TEMPLATE_KEY).await?;
    }
    if let Some(name) = &sources.application {
        let kind = GroupVersionKind::gvk("sparkoperator.k8s.io", "v1beta2", "SparkApplication");
        let resource = ApiResource::from_gvk(&kind);
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.namespace, &resource);
        application = get(api, name).await?;
    }
    let executor = application.as_ref().map(|application| &application.data["spec"]["executor"]);
    let size = Size::read(&conf, template.as_deref(), executor);
    Ok(Reply::Size(size.map(Box::new).map_err(|bad| bad.to_string())))
}

/// Failed pods are left out, so that a gang that starts again goes whole again.
pub async fn count_finished(client: &Client, gang: &WorkloadId) -> Result<Reply, Outcome> {
    let ended = ListParams::default().fields("status.phase=Succeeded");
    let count = |mut counts: BTreeMap<_, usize>, pod: PodObject| {
        let owner = pod.metadata.controller().map(|owner| owner.uid.clone());
        if Pod::from(pod).workload_id().is_some_and(|id| **id == *gang) {
            *counts.entry(owner).or_default() += 1;
        }
        std::future::ready(Ok(counts))
    };
    let counted = pods_where(client, Some(&gang.namespace), ended).try_fold(BTreeMap::new(), count);
    counted.await.map(Reply::Finished).map_err(|error| Outcome::Unknown(describe(&error)))
}

pub async fn create_all(
    client: &Client,
    driver: &PodRef,
    resources: &[Value],
) -> Result<(), Outcome> {
    for resource in resources {
        let [version, kind] =
            ["apiVersion", "kind"].map(|key| resource[key].as_str().unwrap_or_default());
        let created = create(client, driver, resource.clone()).await;
        created.map_err(|cause| Outcome::Refused(format!("{version} {kind}: {cause}")))?;
    }
    Ok(())
}

/// It is owned from its first moment, so no crash can leave it behind.
async fn create(client: &Client, driver: &PodRef, mut resource: Value) -> Result<(), String> {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": driver.name(), "uid": driver.whole_uid(), "controller": true});
    json_patch::merge(
        &mut resource,
        &json!({"metadata": {"namespace": driver.namespace, "ownerReferences": [owner]}}),
    );
    let object = DynamicObject::deserialize(resource).map_err(|error| error.to_string())?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().unwrap_or(&TypeMeta::default()))
        .map_err(|error| error.to_string())?;
    let (resource, capabilities) = pinned_kind(client, &kind)
        .await
        .map_err(|error| format!("is its CRD installed? {}", describe(&error)))?;
    if capabilities.scope != Scope::Namespaced {
        return Err("it is not namespaced, so a pod cannot own it".into());
    }
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &driver.namespace, &resource);
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => result.map(drop).map_err(|error| describe(&error)),
    }
}
