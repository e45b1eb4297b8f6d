//! Making the cluster agree with the policy in force: the leader keeps the webhooks' scope and the
//! stored copy, and each replica says on its pod which policy it has.

pub mod last_good;
pub mod replicas;
pub mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::select_all;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use super::{Cluster, install, watch};
use crate::model::PodName;
use crate::policy::{Diagnostic, Policy, Reach, Severity};
use replicas::PolicyStatus;

const RETRY: Duration = Duration::from_secs(5);
const API_TIMEOUT: Duration = Duration::from_secs(20);
/// How many places of errors a pod's annotation lists.
const LISTED_ERRORS: usize = 10;

impl Cluster {
    pub fn policy_status(&self) -> PolicyStatus {
        self.policy_status.borrow().clone()
    }

    /// Records the errors of the policy files, which keep an older policy in force.
    pub fn mark_policy_stale(&self, findings: &[Diagnostic]) {
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
        let errors = errors.take(LISTED_ERRORS).map(Diagnostic::origin).collect();
        self.policy_status.send_modify(|status| status.errors = errors);
    }

    /// Keeps the webhooks' scope and the stored policy current. Only the leader runs it. Never returns.
    pub(super) async fn publish_policy(self: Arc<Self>, client: Client) {
        let mut reloads = self.policy_status.subscribe();
        let mut changes = select_all([
            watch::changes(Api::<MutatingWebhookConfiguration>::all(client.clone()), install::NAME),
            watch::changes(
                Api::<Secret>::namespaced(client.clone(), install::NAMESPACE),
                install::LAST_GOOD_POLICY,
            ),
            watch::changes(
                Api::<ConfigMap>::namespaced(client.clone(), install::NAMESPACE),
                install::LAST_GOOD_POLICY,
            ),
        ]);
        loop {
            let policy = self.engine.policy();
            let is_done = self.attempt("publish the policy", publish(&client, &policy)).await;
            tokio::select! {
                _ = reloads.changed() => {}
                // The pause keeps berth from racing a tool that undoes its writes.
                _ = changes.next() => sleep(RETRY / 10).await,
                () = sleep(RETRY), if !is_done => {}
            }
        }
    }

    /// Keeps the policy's status on this replica's pod current. Never returns.
    pub(super) async fn report_policy(self: Arc<Self>, client: Client, pod: PodName) {
        let mut changes = self.policy_status.subscribe();
        loop {
            let status = changes.borrow_and_update().clone();
            if self.attempt("annotate this pod", replicas::report(&client, &pod, &status)).await {
                changes.changed().await.ok();
            } else {
                sleep(RETRY).await;
            }
        }
    }

    async fn attempt(&self, what: &str, work: impl Future<Output = Result<()>>) -> bool {
        let outcome = timeout(API_TIMEOUT, work).await.unwrap_or_else(|late| Err(late.into()));
        if let Err(error) = &outcome {
            tracing::warn!(cause = format!("{error:#}"), "cannot {what}; retrying");
            self.metrics.write_errors.inc();
        }
        outcome.is_ok()
    }
}

/// The copy is stored even if the scope cannot be set, as a restart depends on it.
async fn publish(client: &Client, policy: &Policy) -> Result<()> {
    let scope = webhooks::apply(client, &Reach::of(policy)).await;
    last_good::write(client, &policy.stored).await.and(scope)
}
