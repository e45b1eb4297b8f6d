//! A driver's executor as admission is likely to leave it, before any exists.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::Objects;
use crate::model::object::PodObject;
use crate::model::options::BadOption;
use crate::model::target::REQUIRED;
use crate::model::{List, Pod, PodField, Role, keys};
use crate::policy::{MergedSetting, Policy, merge_settings};
use crate::spark::Size;

/// Why admission will deny every executor, if the driver's conf or template gives them a bad annotation.
pub fn denial_of_executors(
    driver: &Pod,
    size: &Size,
    policy: &Policy,
    objects: &Objects,
) -> Option<BadOption> {
    executor_of(driver, size, policy, objects)?.unbound?.options.err()
}

pub fn executor_of(driver: &Pod, size: &Size, policy: &Policy, objects: &Objects) -> Option<Pod> {
    let mut labels = driver.workload.as_ref()?.details.as_ref()?.labels.clone();
    labels.extend(size.labels.clone());
    labels.insert(keys::SPARK_ROLE.into(), Role::Executor.as_str().into());
    let (namespace, rules) = (objects.namespace_or_name(&driver.id.namespace), &policy.rules);
    let matched = (0..rules.len()).filter(|at| rules[*at].scope.matches(&namespace, &labels));

    let (mut selector, mut annotations) = (size.node_selector.clone(), size.annotations.clone());
    let own = size.scheduling.clone().unwrap_or_default();
    let (mut tolerations, mut affinity) = (own.tolerations, own.affinity);
    // The API server's ExtendedResourceToleration adds these, on the platforms that taint GPU nodes.
    let devices = size.each.extended().map(|(name, _)| name);
    tolerations.extend(
        devices.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})),
    );
    for (field, MergedSetting { setting, enforced, .. }) in
        merge_settings(rules, matched, Some(Role::Executor))
    {
        let (map, key) = match field {
            PodField::NodeSelector(key) => (&mut selector, key),
            PodField::Annotation(key) if !setting.expands => (&mut annotations, key),
            PodField::Item(List::Tolerations, _) => {
                tolerations.push(serde_json::from_str(&setting.value).ok()?);
                continue;
            }
            PodField::RequiredNodes => {
                let terms: Value = serde_json::from_str(&setting.value).ok()?;
                if enforced.is_some() || affinity["nodeAffinity"][REQUIRED].is_null() {
                    let required =
                        json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}});
                    json_patch::merge(&mut affinity, &required);
                }
                continue;
            }
            _ => continue,
        };
        if map.get(key).is_none_or(|own| enforced.is_some_and(|enforced| enforced.value != *own)) {
            map.insert(key.clone(), setting.value.clone());
        }
    }
    let object = json!({
        "metadata": {
            "namespace": driver.id.namespace,
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {
            "nodeSelector": selector,
            "tolerations": tolerations,
            "affinity": affinity,
        },
    });
    let mut executor = Pod::from(PodObject::deserialize(object).ok()?);
    executor.requests = size.each.clone().into();
    // Without a pod template for the executors, they are taken to have the driver's tolerations,
    // which a webhook may give to both.
    if size.scheduling.is_none() {
        let of_driver = driver.unbound.as_ref()?.constraints.tolerations.clone();
        executor.unbound.as_mut()?.constraints.tolerations.extend(of_driver);
    }
    Some(executor)
}
