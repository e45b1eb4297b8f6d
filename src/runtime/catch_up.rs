//! How a new leader makes sure that it knows every write of its predecessor, and the cluster as it is now.
//!
//! A watch shows the writes to pods in the order in which they were made. So the leader annotates its
//! own pod, and once the watch has shown that mark, it has shown every earlier write. Listing all pods
//! would take far longer. The mark says nothing of the other watches, so those resources are listed again.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;
use smol_str::{SmolStr, ToSmolStr};
use tokio::time::timeout;

use super::publish::replicas;
use super::{Cluster, install};
use crate::cache::WatchEvent;
use crate::engine::Input;
use crate::model::PodName;
use crate::model::object::{Metadata, PodObject};

const ELECTED: &str = "berth.dev/elected";
/// A watch that is further behind than this may be on a dead connection.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Returns once the cache is current, or a new list of everything has been asked for.
    pub(super) async fn catch_up(&self, client: &Client) {
        self.lists.others_wanted.send_modify(|round| *round += 1);
        let round = *self.lists.others_wanted.borrow();
        let caught_up = timeout(CATCH_UP_TIMEOUT, self.await_own_mark(client)).await;
        match caught_up.context("the watch is behind").flatten() {
            Ok(()) => {
                self.lists.others_listed.subscribe().wait_for(|listed| *listed == round).await.ok();
                self.engine.apply(Input::Watch(WatchEvent::PodsCaughtUp));
            }
            Err(cause) => {
                tracing::info!(cause = format!("{cause:#}"), "listing the cluster again");
                // A list of pods that came by itself since the election says nothing of the other resources.
                self.engine.apply(Input::Watch(WatchEvent::PodListWanted));
                self.lists.wanted.notify_one();
            }
        }
    }

    async fn await_own_mark(&self, client: &Client) -> Result<()> {
        let pod = self.own_pod().context("there is no --pod-name")?;
        let mark = Timestamp::now().to_smolstr();
        let mut shown = self.lists.own_mark.subscribe();
        replicas::annotate(client, pod, ELECTED, &mark).await?;
        shown.wait_for(|shown| *shown == mark).await?;
        Ok(())
    }

    pub(super) fn own_pod(&self) -> Option<&PodName> {
        self.leadership.candidate.as_ref()?.pod.as_ref()
    }

    /// `None` unless this is the replica's own pod, and it has been elected.
    pub(super) fn mark_on(&self, pod: &PodObject) -> Option<SmolStr> {
        let Metadata { namespace, name, annotations, .. } = &pod.metadata;
        let is_own = &**namespace == install::NAMESPACE && **name == **self.own_pod()?;
        if is_own { annotations.get(ELECTED).cloned() } else { None }
    }
}
