//! Keeping a berth that is not part of an installation from running beside it. It would release the
//! installed berth's pods by its own policy, and so lift every quota.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::publish::last_good;
use super::{describe, install};
use crate::policy::Digest;

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error(
    "another berth, {0}, holds the Lease berth-system/berth in this cluster, and two would release \
     each other's pods. Use `berth explain` to look, and --snapshot or --demo to try things"
)]
pub struct NotAlone(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "this cluster has a berth with the policy {installed}, and this one has {own}, by which it would \
     release that one's pods. Give it the same files, or use --snapshot or --demo to try things"
)]
pub struct OtherPolicy {
    installed: Digest,
    own: Digest,
}

/// For a berth that does not publish its policy. One that may not read the stored policy passes.
pub async fn ensure_same_policy(client: &Client, own: Digest) -> Result<(), OtherPolicy> {
    let stored = last_good::read_public(client).await.ok().flatten();
    match stored.and_then(|files| files.compile().policy).map(|policy| policy.stored.digest) {
        Some(installed) if installed != own => Err(OtherPolicy { installed, own }),
        _ => Ok(()),
    }
}

/// Notices another berth by changes to the Lease, as the holder's clock need not agree with ours.
pub struct LeaseWatch {
    api: Api<Lease>,
    seen: Option<LeaseSpec>,
}

impl LeaseWatch {
    /// Returns once the Lease, if there is one, has gone unrenewed for its whole duration.
    pub async fn start(client: Client) -> Result<Self, NotAlone> {
        let mut watch = Self { api: Api::namespaced(client, install::NAMESPACE), seen: None };
        watch.seen = watch.read().await;
        let seconds = watch.seen.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        let end = Instant::now() + Duration::from_secs(seconds.unsigned_abs().into());
        while Instant::now() < end {
            watch.poll().await?;
        }
        Ok(watch)
    }

    pub async fn until_taken(mut self) -> NotAlone {
        loop {
            if let Err(taken) = self.poll().await {
                return taken;
            }
        }
    }

    async fn poll(&mut self) -> Result<(), NotAlone> {
        sleep(POLL).await;
        let now = self.read().await;
        let holder =
            now.as_ref().filter(|_| now != self.seen).and_then(|spec| spec.holder_identity.clone());
        self.seen = now;
        match holder {
            Some(holder) => Err(NotAlone(holder.escape_debug().to_string())),
            None => Ok(()),
        }
    }

    async fn read(&self) -> Option<LeaseSpec> {
        loop {
            match self.api.get_opt(install::NAME).await {
                Ok(lease) => return lease?.spec,
                // The chart's ValidatingAdmissionPolicy keeps such a user from removing berth's gates.
                Err(kube::Error::Api(status)) if status.is_forbidden() => return None,
                Err(error) => {
                    tracing::warn!(cause = describe(&error), "cannot read the Lease; retrying")
                }
            }
            sleep(4 * POLL).await;
        }
    }
}
