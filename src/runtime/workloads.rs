//! The requests made for a Spark driver: sizing it, and creating its resources.

use anyhow::{anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::api::{describe, get_untrusted};
use super::inventory::{CONF_KEY, Inventory, TEMPLATE_KEY};
use crate::engine::{Outcome, Reply};
use crate::model::syntax::Quoted;
use crate::model::{Namespace, PodRef, SizeSources, WorkloadName};
use crate::spark::{NoSize, Size};

fn read_failed(error: &kube::Error) -> NoSize {
    match error {
        kube::Error::Api(status) if status.is_forbidden() => NoSize::Forbidden(describe(error)),
        _ => NoSize::Unanswered(describe(error)),
    }
}

/// The engine reads again after a failure, but not after a reply that the conf gives no size.
pub fn size_reply(size: Result<Box<Size>, NoSize>) -> Result<Reply, Outcome> {
    match size {
        Err(NoSize::Forbidden(cause)) => Err(Outcome::Refused(cause)),
        Err(NoSize::Unanswered(cause)) => Err(Outcome::Unknown(cause)),
        size => Ok(Reply::Size(size)),
    }
}

pub async fn read_size(
    client: &Client,
    namespace: &Namespace,
    sources: &SizeSources,
) -> Result<Box<Size>, NoSize> {
    let read = async |name: &str, key: &str| -> Result<_, NoSize> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let found = get_untrusted(api, name).await.map_err(|error| read_failed(&error))?;
        // Spark makes its ConfigMaps after the pod, so one that is not found may yet come.
        let missing = || NoSize::Unanswered(format!("the ConfigMap {} is not found", Quoted(name)));
        Ok(found.ok_or_else(missing)?.data.and_then(|mut data| data.remove(key)))
    };
    let conf = read(&sources.conf, CONF_KEY).await?;
    let (mut template, mut application) = (None, None);
    if let Some(name) = &sources.template {
        template = read(name, TEMPLATE_KEY).await?;
    }
    if let Some(name) = &sources.application {
        let kind = GroupVersionKind::gvk("sparkoperator.k8s.io", "v1beta2", "SparkApplication");
        let resource = ApiResource::from_gvk(&kind);
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        application = get_untrusted(api, name).await.map_err(|error| read_failed(&error))?;
    }
    let application = application.as_ref().map(|application| &application.data);
    size_of(sources, conf.as_deref(), template.as_deref(), application)
}

pub fn size_in_snapshot(
    inventory: &Inventory,
    namespace: &Namespace,
    sources: &SizeSources,
) -> Result<Box<Size>, NoSize> {
    let read = |name: &SmolStr, key: &str| {
        let data = inventory.spark_config_map(namespace, name);
        let value = data.map(|data| data.get(key).map(String::as_str));
        value.ok_or_else(|| NoSize::NotInSnapshot(name.clone()))
    };
    let template = sources.template.as_ref().map(|name| read(name, TEMPLATE_KEY));
    let application = sources.application.as_ref();
    let application = application
        .and_then(|name| inventory.object(namespace, &WorkloadName::new("SparkApplication", name)));
    size_of(
        sources,
        read(&sources.conf, CONF_KEY)?,
        template.transpose()?.flatten(),
        application.as_ref(),
    )
}

fn size_of(
    sources: &SizeSources,
    conf: Option<&str>,
    template: Option<&str>,
    application: Option<&Value>,
) -> Result<Box<Size>, NoSize> {
    let conf = conf.ok_or_else(|| NoSize::NoProperties(sources.conf.clone()))?;
    let executor = application.map(|application| &application["spec"]["executor"]);
    Ok(Size::read(conf, template, executor)?.into())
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

/// The resource is created with the driver as its owner, so no crash can leave it behind.
async fn create(client: &Client, driver: &PodRef, mut resource: Value) -> anyhow::Result<()> {
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": driver.name(), "uid": driver.whole_uid(),
        "controller": true,
    });
    let patch = json!({"metadata": {"namespace": driver.namespace, "ownerReferences": [owner]}});
    json_patch::merge(&mut resource, &patch);
    let object = DynamicObject::deserialize(resource)?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().unwrap_or(&TypeMeta::default()))?;
    let (resource, capabilities) = pinned_kind(client, &kind)
        .await
        .map_err(|error| anyhow!("is its CRD installed? {}", describe(&error)))?;
    ensure!(
        capabilities.scope == Scope::Namespaced,
        "it is not namespaced, so a pod cannot own it"
    );
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &driver.namespace, &resource);
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => result.map(drop).map_err(|error| anyhow!(describe(&error))),
    }
}
