//! The objects of an installation, and deleting them.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use http::Request;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client};

use super::api::cannot;
use super::install;
use super::pages::pods_where;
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

const fn global(
    api: &'static str,
    resource: &'static str,
    names: &'static [&'static str],
) -> Objects {
    Objects { api, resource, is_namespaced: false, names }
}

const fn at_home(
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

pub const WEBHOOKS: Objects = global(ADMISSION, "mutatingwebhookconfigurations", &[install::NAME]);
pub const DEPLOYMENTS: Objects = at_home("apis/apps/v1", "deployments", BOTH);
pub const PLACEHOLDERS: Objects = global(CORE, "namespaces", &[keys::PLACEHOLDER_NAMESPACE]);

/// What Helm would leave behind, as berth, the scheduler, cert-manager or a failed hook made it.
/// The chart's Role `berth-uninstall` grants exactly this.
pub const UNKNOWN_TO_HELM: [Objects; 6] = [
    at_home("apis/coordination.k8s.io/v1", "leases", BOTH),
    // Before their Secrets, which cert-manager would otherwise make again.
    at_home(CERT_MANAGER, "certificates", CERTIFICATES),
    at_home(CORE, "secrets", CERTIFICATES),
    at_home(CORE, "secrets", &[install::CA_SECRET, "berth-hook-policy"]),
    at_home(CORE, "serviceaccounts", &["berth-check"]),
    at_home("apis/batch/v1", "jobs", &["berth-check", "berth-wait"]),
];

/// Whatever else the chart can make, with any values, but for the CRD.
pub const REST_OF_THE_CHART: [Objects; 18] = [
    global("apis/scheduling.k8s.io/v1", "priorityclasses", &PRIORITY_CLASSES),
    global(ADMISSION, "validatingadmissionpolicybindings", GUARDS),
    global(ADMISSION, "validatingadmissionpolicies", GUARDS),
    global("apis/flowcontrol.apiserver.k8s.io/v1", "flowschemas", &["berth-leader-election"]),
    at_home("apis/policy/v1", "poddisruptionbudgets", BOTH),
    at_home("apis/batch/v1", "jobs", &["berth-uninstall"]),
    at_home(CERT_MANAGER, "issuers", &[install::NAME, "berth-self-signed"]),
    at_home(MONITORING, "servicemonitors", &[install::NAME]),
    at_home(MONITORING, "prometheusrules", &[install::NAME]),
    at_home(CORE, "services", &[install::NAME, "berth-leader"]),
    at_home(CORE, "secrets", &["berth-policy", install::LAST_GOOD_POLICY]),
    at_home(
        CORE,
        "configmaps",
        &["berth-policy", "berth-dashboard", install::LAST_GOOD_POLICY, install::SCHEDULER],
    ),
    at_home(CORE, "resourcequotas", &["berth-critical-pods", "berth-hook-pods"]),
    at_home(CORE, "serviceaccounts", WITH_RIGHTS),
    at_home(RBAC, "rolebindings", WITH_RIGHTS),
    at_home(RBAC, "roles", WITH_RIGHTS),
    global(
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
    global(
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

    /// Returns those that were there, as `resource/name`.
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

/// Those in the namespaces that a rule names. Returns them as `namespace/resource/name`.
pub async fn delete_sizing_bindings(client: &Client, is_dry_run: bool) -> Result<Vec<String>> {
    let named = ListParams::default().fields(&format!("metadata.name={SIZING}"));
    let found = Api::<RoleBinding>::all(client.clone()).list_metadata(&named).await;
    let (options, mut deleted) =
        (DeleteParams { dry_run: is_dry_run, ..Default::default() }, Vec::new());
    for namespace in found
        .map_err(cannot("list RoleBindings"))?
        .into_iter()
        .filter_map(|one| one.metadata.namespace)
    {
        let bindings = Api::<RoleBinding>::namespaced(client.clone(), &namespace);
        bindings.delete(SIZING, &options).await.map_err(cannot("delete a RoleBinding"))?;
        deleted.push(format!("{namespace}/rolebindings/{SIZING}"));
    }
    Ok(deleted)
}

/// Nothing can be installed in the placeholders' namespace while it is terminating.
pub async fn wait_for_placeholders_to_go(client: &Client, patience: Duration) -> Result<()> {
    let end = tokio::time::Instant::now() + patience;
    while tokio::time::Instant::now() < end
        && PLACEHOLDERS.send(client, "GET", keys::PLACEHOLDER_NAMESPACE, "").await?
    {
        tokio::time::sleep(POLL).await;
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
    let pods = pods_where(client, namespace.map(Into::into).as_ref(), selection);
    let pods = pods.map_ok(|pod| PodRef::of(&pod.metadata)).try_collect().await;
    pods.map_err(cannot("list pods"))
}

/// Returns the pods that are still listed once their number has not fallen for `patience`.
pub async fn wait_for_none(
    patience: Duration,
    list: impl AsyncFn() -> Result<Vec<PodRef>>,
) -> Result<Vec<PodRef>> {
    let (mut fewest, mut since) = (usize::MAX, tokio::time::Instant::now());
    loop {
        let pods = list().await?;
        if pods.len() < fewest {
            (fewest, since) = (pods.len(), tokio::time::Instant::now());
        }
        if pods.is_empty() || since.elapsed() >= patience {
            return Ok(pods);
        }
        tokio::time::sleep(POLL).await;
    }
}
