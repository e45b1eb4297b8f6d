//! Clients of the API server, and what every use of them shares.

use std::fmt::Debug;
use std::time::Duration;

use kube::api::PostParams;
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::resource::Partial;
use crate::model::object::PodObject;
use crate::model::syntax;

pub const DRY_RUN: PostParams = PostParams { dry_run: true, field_manager: None };

#[derive(Clone)]
pub struct Clients {
    /// Sends again after a 429, 503 or 504, with backoff and no sooner than `Retry-After`.
    pub retrying: Client,
    pub no_retry: Client,
}

impl TryFrom<kube::Config> for Clients {
    type Error = kube::Error;

    fn try_from(mut config: kube::Config) -> kube::Result<Self> {
        // Nothing else would end a list on a dead connection. A watch ends sooner than this.
        config.read_timeout = Some(Duration::from_mins(5));
        let retrying = config.clone().try_into()?;
        config.default_retry = false;
        Ok(Self { retrying, no_retry: config.try_into()? })
    }
}

/// The root cause of an error, which is the API server's own message if it answered.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last();
    root.unwrap_or(error).to_string()
}

pub fn cannot(what: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| anyhow::anyhow!("cannot {what}: {}", describe(&error))
}

/// The pods of a namespace, of which only the fields that berth reads are parsed.
pub fn pod_api(client: &Client, namespace: &str) -> Api<Partial<PodObject>> {
    Api::namespaced_with(client.clone(), namespace, &())
}

/// Takes the pod as JSON, which keeps the large parser of `k8s_openapi`'s `Pod` out of the binary.
pub async fn create_pod(
    client: &Client,
    namespace: &str,
    pod: &Value,
    options: &PostParams,
) -> kube::Result<PodObject> {
    let pods = kube::core::Request::new(pod_api(client, namespace).resource_url());
    let request =
        pods.create(options, pod.to_string().into()).map_err(kube::Error::BuildRequest)?;
    Ok(*client.request::<Partial<PodObject>>(request).await?.object)
}

/// Reads an object by a name that a tenant chose. The name goes into the request's path, so one that
/// no object can have is not sent, and counts as not found.
pub async fn get_untrusted<K>(api: Api<K>, name: &str) -> kube::Result<Option<K>>
where
    K: Clone + Debug + DeserializeOwned,
{
    if syntax::name(name).is_ok() { api.get_opt(name).await } else { Ok(None) }
}

/// Creates the object, or replaces it at the version that was read. False if another writer won.
pub async fn store<K>(api: &Api<K>, name: &str, mut object: K) -> kube::Result<bool>
where
    K: kube::Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    object.meta_mut().name = Some(name.into());
    let written = match object.meta().resource_version {
        Some(_) => api.replace(name, &PostParams::default(), &object).await,
        None => api.create(&PostParams::default(), &object).await,
    };
    match written {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists() => {
            Ok(false)
        }
        written => written.map(|_| true),
    }
}
