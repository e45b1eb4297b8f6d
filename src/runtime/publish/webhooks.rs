//! The webhooks that a policy needs beside the chart's.
//!
//! Each is a copy of one of the chart's with other selectors, so it calls berth in the same way and
//! leaves out the same namespaces. They stand in the same configuration, whose list Helm and kubectl
//! both merge by name, so an upgrade keeps them and an uninstall takes them along.

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::model::{Role, keys};
use crate::policy::{Labelled, Reach, Selector};
use crate::runtime::api::cannot;
use crate::runtime::install;

/// Ends the name of each webhook that berth adds.
const ADDED: &str = ".policy.berth.dev";

async fn read(
    api: &Api<MutatingWebhookConfiguration>,
) -> Result<Option<MutatingWebhookConfiguration>> {
    api.get_opt(install::NAME).await.map_err(cannot("read the webhook configuration"))
}

/// Whether the webhook configuration is there, with this scope.
pub async fn is_applied(client: &Client, reach: &Reach) -> Result<bool> {
    let found = read(&Api::all(client.clone())).await?.and_then(|found| found.webhooks);
    found.map_or(Ok(false), |webhooks| Ok(changed(&webhooks, reach)?.is_none()))
}

/// Does nothing without a configuration, as while berth is being installed or removed.
pub async fn apply(client: &Client, reach: &Reach) -> Result<()> {
    let api = Api::all(client.clone());
    let Some(found) = read(&api).await? else { return Ok(()) };
    let Some(webhooks) = changed(&found.webhooks.unwrap_or_default(), reach)? else {
        return Ok(());
    };
    let patch = json!({
        "metadata": {"resourceVersion": found.metadata.resource_version},
        "webhooks": webhooks,
    });
    let options =
        PatchParams { field_manager: Some(install::NAME.into()), ..PatchParams::default() };
    match api.patch(install::NAME, &options, &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.is_conflict() => {
            return Box::pin(apply(client, reach)).await;
        }
        result => result.map_err(cannot("set the webhooks' scope"))?,
    };
    tracing::info!("the webhooks' scope is set");
    Ok(())
}

/// The whole list as it should be, unless it is so already.
fn changed(webhooks: &[MutatingWebhook], reach: &Reach) -> Result<Option<Vec<MutatingWebhook>>> {
    let (added, mut shipped): (Vec<_>, Vec<_>) =
        webhooks.iter().cloned().partition(|webhook| webhook.name.ends_with(ADDED));
    let wanted = for_reach(&shipped, reach)?;
    Ok((added != wanted).then(|| {
        shipped.extend(wanted);
        shipped
    }))
}

fn for_reach(shipped: &[MutatingWebhook], reach: &Reach) -> Result<Vec<MutatingWebhook>> {
    let named = |name: &str| {
        let found = shipped.iter().find(|webhook| webhook.name == name);
        found.with_context(|| format!("the webhook {name} is missing; apply the chart again"))
    };
    let (enforced, lenient) = (named("enforced.berth.dev")?, named("lenient.berth.dev")?);
    let workloads = named("enforced-workloads.berth.dev")?;
    let lenient_workloads = MutatingWebhook {
        failure_policy: lenient.failure_policy.clone(),
        timeout_seconds: lenient.timeout_seconds,
        ..workloads.clone()
    };
    // The chart's own webhooks are sent the pods of enforced namespaces, and Spark's, already.
    let unenforced = &[requirement(keys::ENFORCE, "NotIn", ["true"])];
    let not_spark = &[requirement(keys::SPARK_ROLE, "NotIn", Role::ALL.map(Role::as_str))];
    let templates = [
        Template {
            name: "enforced",
            original: enforced,
            selectors: reach.pods_fail_closed.as_slice(),
            namespaces: unenforced,
            objects: not_spark,
        },
        Template {
            name: "lenient",
            original: lenient,
            selectors: reach.pods_fail_open.as_slice(),
            namespaces: &[],
            objects: not_spark,
        },
        Template {
            name: "enforced-workloads",
            original: workloads,
            selectors: reach.workloads_fail_closed.as_slice(),
            namespaces: unenforced,
            objects: &[],
        },
        Template {
            name: "lenient-workloads",
            original: &lenient_workloads,
            selectors: reach.workloads_fail_open.as_slice(),
            namespaces: unenforced,
            objects: &[],
        },
    ];
    Ok(templates.iter().flat_map(Template::copies).collect())
}

/// A webhook to copy once for each of `selectors`.
struct Template<'a> {
    name: &'a str,
    original: &'a MutatingWebhook,
    selectors: &'a [Selector],
    /// What every copy requires of a namespace, beside the original's exclusions.
    namespaces: &'a [LabelSelectorRequirement],
    /// What every copy requires of an object.
    objects: &'a [LabelSelectorRequirement],
}

impl Template<'_> {
    fn copies(&self) -> Vec<MutatingWebhook> {
        let exclusions = (self.original.namespace_selector.iter())
            .flat_map(|all| all.match_expressions.iter().flatten())
            .filter(|exclusion| exclusion.key != keys::ENFORCE);
        let namespaces: Vec<_> = exclusions.chain(self.namespaces).cloned().collect();
        let copy = |(selector, number)| MutatingWebhook {
            name: format!("{}-{number}{ADDED}", self.name),
            namespace_selector: Some(narrowed(&namespaces, selector, Labelled::Namespace)),
            object_selector: Some(narrowed(self.objects, selector, Labelled::Pod)),
            ..self.original.clone()
        };
        self.selectors.iter().zip(1..).map(copy).collect()
    }
}

fn narrowed(
    base: &[LabelSelectorRequirement],
    selector: &Selector,
    object: Labelled,
) -> LabelSelector {
    let own = selector.0.iter().filter(|((labelled, _), _)| *labelled == object);
    let own =
        own.map(|((_, key), values)| requirement(key, "In", values.iter().map(AsRef::as_ref)));
    let all: Vec<_> = base.iter().cloned().chain(own).collect();
    // The API server leaves an empty list out, and what it returns is compared with this.
    LabelSelector { match_expressions: (!all.is_empty()).then_some(all), match_labels: None }
}

fn requirement<'a>(
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item = &'a str>,
) -> LabelSelectorRequirement {
    let values = Some(values.into_iter().map(Into::into).collect());
    LabelSelectorRequirement { key: key.into(), operator: operator.into(), values }
}
