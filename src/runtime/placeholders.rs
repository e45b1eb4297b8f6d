//! Creating and deleting placeholder pods.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};

use super::api::{create_pod, pod_api};
use super::{Cluster, describe};
use crate::engine::Outcome;
use crate::model::keys::{self, PLACEHOLDER_NAMESPACE};
use crate::model::{PlaceholderId, PlaceholderShape, PodRef};
use crate::wire::placeholder;

const SWEEP_PERIOD: Duration = Duration::from_mins(1);

pub async fn create(
    client: &Client,
    id: PlaceholderId,
    shape: &PlaceholderShape,
    image: Option<&str>,
) -> Result<(), Outcome> {
    let image =
        image.ok_or_else(|| Outcome::Refused("berth runs without --placeholder-image".into()))?;
    let pod = placeholder::pod(id, shape, image);
    match create_pod(client, PLACEHOLDER_NAMESPACE, &pod, &PostParams::default()).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.is_already_exists() => Err(Outcome::Conflict),
        Err(kube::Error::Api(status))
            if (400..500).contains(&status.code) && status.code != 429 =>
        {
            Err(Outcome::Refused(status.message))
        }
        Err(error) => Err(Outcome::Unknown(describe(&error))),
    }
}

pub async fn delete(client: &Client, pod: &PodRef) -> kube::Result<()> {
    let uid = Some(pod.whole_uid().to_string());
    let only_this =
        DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    let pods = pod_api(client, PLACEHOLDER_NAMESPACE);
    pods.delete(&pod.name(), &only_this.grace_period(0)).await.map(drop)
}

/// Returns how many there were.
pub async fn delete_all(client: &Client, is_dry_run: bool) -> kube::Result<usize> {
    delete_where(client, "", DeleteParams { dry_run: is_dry_run, ..DeleteParams::default() }).await
}

async fn delete_where(client: &Client, fields: &str, options: DeleteParams) -> kube::Result<usize> {
    let selection = ListParams::default().labels(keys::PLACEHOLDER).fields(fields);
    let pods = pod_api(client, PLACEHOLDER_NAMESPACE);
    let deleted = pods.delete_collection(&options.grace_period(0), &selection).await?;
    Ok(deleted.left().map_or(0, |pods| pods.items.len()))
}

impl Cluster {
    /// A placeholder fails at its `activeDeadlineSeconds`. The watch leaves out failed pods, so only
    /// this deletes it and frees its name.
    pub(super) async fn sweep_placeholders(self: Arc<Self>, client: Client) {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            if self.leadership.may_step()
                && let Err(error) =
                    delete_where(&client, "status.phase=Failed", DeleteParams::default()).await
            {
                tracing::warn!(
                    cause = describe(&error),
                    "cannot delete the placeholders that have ended"
                );
            }
        }
    }
}
