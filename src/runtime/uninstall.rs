//! The objects of an installation, and deleting them.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use http::Request;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::api::cannot;
use super::install;
use super::pages::pages;
use crate::model::object::PodObject;
use crate::model::{PodRef, keys};
use crate::wire::placeholder::PRIORITY_CLASSES;

const POLL: Duration = Duration::from_millis(500);

/// Objects of one resource.
#[derive(Clone, Copy)]
pub struct Objects {
    /// The group and version, as in a path.
    api: &'static str,
    resource: &'static str,
    is_namespaced: bool,
    names: &'static [&'static str],
}

const fn cluster_scoped(
    api: &'static str,
    resource: &'static str,
    names: &'static [&'static str],
) -> Objects {
    Objects { api, resource, is_namespaced: false, names }
}

/// Objects in berth's own namespace.
const fn namespaced(
    api: &'static str,
    resource: &'static str,
    names: &'static [&'static str],
) -> Objects {
    Objects { api, resource, is_namespaced: true, names }
}

const ADMISSION: &str = "apis/admissionregistration.k8s.io/v1";
const CERT_MANAGER: &str = "apis/cert-manager.io/v1";
const CORE: &str = "api/v1";
const MONITORING: &str = "apis/monitoring.coreos.com/v1";
const RBAC: &str = "apis/rbac.authorization.k8s.io/v1";

const BOTH: &[&str] = &[install::NAME, install::SCHEDULER];
const CERTIFICATES: &[&str] = &["berth-issuer", "berth-tls", install::SCHEDULER_SECRET];
const GUARDS: &[&str] = &["berth-guard", "berth-guard-binding"];
const SIZING: &str = "berth-sizing";
const WITH_RIGHTS: &[&str] = &[install::NAME, install::SCHEDULER, "berth-uninstall"];

pub const WEBHOOKS: Objects =
    cluster_scoped(ADMISSION, "mutatingwebhookconfigurations", &[install::NAME]);
pub const DEPLOYMENTS: Objects = namespaced("apis/apps/v1", "deployments", BOTH);
pub const PLACEHOLDERS: Objects =
    cluster_scoped(CORE, "namespaces", &[keys::PLACEHOLDER_NAMESPACE]);

/// What Helm would leave behind, as berth, the scheduler, cert-manager or a failed hook made it.
/// The chart's Role `berth-uninstall` grants exactly this.
pub const UNKNOWN_TO_HELM: [Objects; 6] = [
    namespaced("apis/coordination.k8s.io/v1", "leases", BOTH),
    // Before their Secrets, which cert-manager would otherwise make again.
    namespaced(CERT_MANAGER, "certificates", CERTIFICATES),
    namespaced(CORE, "secrets", CERTIFICATES),
    namespaced(CORE, "secrets", &[install::CA_SECRET, "berth-hook-policy"]),
    namespaced(CORE, "serviceaccounts", &["berth-check"]),
    namespaced("apis/batch/v1", "jobs", &["berth-check", "berth-wait"]),
];

/// Whatever else the chart can make, with any values, but for the CRD.
pub const REST_OF_THE_CHART: [Objects; 18] = [
    cluster_scoped("apis/scheduling.k8s.io/v1", "priorityclasses", &PRIORITY_CLASSES),
    cluster_scoped(ADMISSION, "validatingadmissionpolicybindings", GUARDS),
    cluster_scoped(ADMISSION, "validatingadmissionpolicies", GUARDS),
    cluster_scoped(
        "apis/flowcontrol.apiserver.k8s.io/v1",
        "flowschemas",
        &["berth-leader-election"],
    ),
    namespaced("apis/policy/v1", "poddisruptionbudgets", BOTH),
    namespaced("apis/batch/v1", "jobs", &["berth-uninstall"]),
    namespaced(CERT_MANAGER, "issuers", &[install::NAME, "berth-self-signed"]),
    namespaced(MONITORING, "servicemonitors", &[install::NAME]),
    namespaced(MONITORING, "prometheusrules", &[install::NAME]),
    namespaced(CORE, "services", &[install::NAME, "berth-leader"]),
    namespaced(CORE, "secrets", &["berth-policy", install::LAST_GOOD_POLICY]),
    namespaced(
        CORE,
        "configmaps",
        &["berth-policy", "berth-dashboard", install::LAST_GOOD_POLICY, install::SCHEDULER],
    ),
    namespaced(CORE, "resourcequotas", &["berth-critical-pods", "berth-hook-pods"]),
    namespaced(CORE, "serviceaccounts", WITH_RIGHTS),
    namespaced(RBAC, "rolebindings", WITH_RIGHTS),
    namespaced(RBAC, "roles", WITH_RIGHTS),
    cluster_scoped(
        RBAC,
        "clusterrolebindings",
        &[
            install::NAME,
            install::SCHEDULER,
            "berth-scheduler-volumes",
            "berth-spark",
            SIZING,
            "berth-uninstall",
        ],
    ),
    cluster_scoped(
        RBAC,
        "clusterroles",
        &[
            install::NAME,
            "berth-spark",
            SIZING,
            "berth-reservations-view",
            "berth-reservations-edit",
            "berth-uninstall",
        ],
    ),
];

impl Objects {
    /// Whether the object was there.
    async fn send(self, client: &Client, method: &str, name: &str, query: &str) -> Result<bool> {
        let Self { api, resource, .. } = self;
        let within = if self.is_namespaced {
            format!("/namespaces/{}", install::NAMESPACE)
        } else {
            String::new()
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("/{api}{within}/{resource}/{name}?{query}"));
        match client.request_text(request.body(Vec::new())?).await {
            Ok(_) => Ok(true),
            // A namespace that is terminating already gives a conflict.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                Ok(false)
            }
            Err(error) => {
                Err(cannot(&format!("{} {resource}/{name}", method.to_lowercase()))(error))
            }
        }
    }

    /// Returns the objects that existed, as `resource/name`.
    pub async fn delete(self, client: &Client, is_dry_run: bool) -> Result<Vec<String>> {
        // Without this a Job's pods would stay.
        let query =
            ["propagationPolicy=Background", if is_dry_run { "&dryRun=All" } else { "" }].concat();
        let mut deleted = Vec::new();
        for name in self.names {
            if self.send(client, "DELETE", name, &query).await? {
                deleted.push(format!("{}/{name}", self.resource));
            }
        }
        Ok(deleted)
    }
}

/// The chart binds `berth-sizing` in each namespace that a rule names. Deletes those bindings, and
/// returns them as `namespace/resource/name`.
pub async fn delete_sizing_bindings(client: &Client, is_dry_run: bool) -> Result<Vec<String>> {
    let named = ListParams::default().fields(&format!("metadata.name={SIZING}"));
    let found = Api::<RoleBinding>::all(client.clone()).list_metadata(&named).await;
    let found = found.map_err(cannot("list RoleBindings"))?;
    let options = DeleteParams { dry_run: is_dry_run, ..DeleteParams::default() };
    let mut deleted = Vec::new();
    for namespace in found.into_iter().filter_map(|one| one.metadata.namespace) {
        let bindings = Api::<RoleBinding>::namespaced(client.clone(), &namespace);
        bindings.delete(SIZING, &options).await.map_err(cannot("delete a RoleBinding"))?;
        deleted.push(format!("{namespace}/rolebindings/{SIZING}"));
    }
    Ok(deleted)
}

/// Nothing can be installed in the placeholders' namespace while it is terminating.
pub async fn wait_for_placeholders_to_go(client: &Client, timeout: Duration) -> Result<()> {
    let end = Instant::now() + timeout;
    while Instant::now() < end
        && PLACEHOLDERS.send(client, "GET", keys::PLACEHOLDER_NAMESPACE, "").await?
    {
        sleep(POLL).await;
    }
    Ok(())
}

/// Whether Helm is about to delete berth, or some other tool already has. `helm template` prints a
/// hook as a plain Job, which then runs as part of an install.
pub async fn is_being_removed(client: &Client, release: &str) -> Result<bool> {
    let uninstalling =
        ListParams::default().labels(&format!("owner=helm,name={release},status=uninstalling"));
    let records = Api::<Secret>::namespaced(client.clone(), install::NAMESPACE)
        .list_metadata(&uninstalling)
        .await;
    if !records.map_err(cannot("read Helm's record of the release"))?.items.is_empty() {
        return Ok(true);
    }
    let exists = async |objects: Objects| objects.send(client, "GET", install::NAME, "").await;
    Ok(!exists(WEBHOOKS).await? && !exists(DEPLOYMENTS).await?)
}

/// The unbound pods that only the second scheduler would bind.
pub async fn waiting_for_second_scheduler(client: &Client) -> Result<Vec<PodRef>> {
    let fields = format!("spec.nodeName=,spec.schedulerName={}", install::SCHEDULER);
    pods(client, None, ListParams::default().fields(&fields)).await
}

/// The pods of berth and of the second scheduler.
pub async fn own_pods(client: &Client) -> Result<Vec<PodRef>> {
    let labels = format!("app.kubernetes.io/name in ({})", BOTH.join(","));
    pods(client, Some(install::NAMESPACE), ListParams::default().labels(&labels)).await
}

async fn pods(
    client: &Client,
    namespace: Option<&str>,
    selection: ListParams,
) -> Result<Vec<PodRef>> {
    let pods = pages::<PodObject>(client, namespace.map(Into::into).as_ref(), selection);
    let pods = pods.map_ok(|pod| PodRef::of(&pod.metadata)).try_collect().await;
    pods.map_err(cannot("list pods"))
}

/// Returns once no pod is listed, or their number has not fallen for `timeout`.
pub async fn wait_for_none(
    timeout: Duration,
    list: impl AsyncFn() -> Result<Vec<PodRef>>,
) -> Result<()> {
    let (mut fewest, mut since) = (usize::MAX, Instant::now());
    loop {
        let left = list().await?.len();
        if left < fewest {
            fewest = left;
            since = Instant::now();
        }
        if left == 0 || since.elapsed() >= timeout {
            return Ok(());
        }
        sleep(POLL).await;
    }
}
