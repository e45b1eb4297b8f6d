//! The pod template inside a workload.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::patch::{Operation, add, remove};
use crate::model::Labels;
use crate::model::object::Metadata;
use crate::webhook::{Denial, PodsAtOnce, Stamp, Template, never_complete, template_warnings};

/// `kubectl rollout restart` sets this. It changes nothing that runs, so it earns no new stamp.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct TemplateOwner {
    /// The path to the template's annotations.
    path: Vec<&'static str>,
    /// How many steps of the path exist.
    existing: usize,
    pub template: Template,
    pub warnings: Vec<String>,
    pub denial: Option<Denial>,
}

/// `None` for a kind whose pods no built-in controller makes from a template, or does not queue.
pub fn template_path(group: &str, kind: &str) -> Option<&'static [&'static str]> {
    match (group, kind) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some(&["spec", "template"]),
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
        _ => None,
    }
}

/// The value at a path, or null.
pub fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |inner, key| &inner[key])
}

/// The template without its stamp, and the stamp.
fn split(object: &Value, path: &[&str]) -> Option<(Value, Stamp)> {
    let take = |parent: &mut Map<String, Value>, key| match parent.remove(key) {
        Some(Value::Object(map)) => map,
        _ => Map::new(),
    };
    let mut template = at(object, path).as_object()?.clone();
    let mut metadata = take(&mut template, "metadata");
    let mut annotations = take(&mut metadata, "annotations");
    annotations.remove(RESTARTED_AT);
    let stamp = Stamp::read(|key| Some(annotations.remove(key)?.as_str()?.into()));
    Some((Value::Array([template, metadata, annotations].map(Value::Object).into()), stamp))
}

fn gang_denial(kind: &str, path: &[&str], object: &Value) -> Option<Denial> {
    let spec = at(object, path.split_last()?.1);
    let count = |key: &str| u32::deserialize(&spec[key]).ok();
    let at_once = match kind {
        "Job" | "CronJob" => PodsAtOnce::Job {
            parallelism: count("parallelism").unwrap_or(1),
            completions: count("completions"),
        },
        "StatefulSet" if spec["podManagementPolicy"] != "Parallel" => PodsAtOnce::OrderedReady,
        "Deployment" => {
            let (replicas, rolling) =
                (count("replicas").unwrap_or(1), &spec["strategy"]["rollingUpdate"]);
            let hundredths = |key: &str| match &rolling[key] {
                Value::Null => Some(replicas.saturating_mul(25)),
                Value::String(text) => {
                    text.strip_suffix('%')?.parse::<u32>().ok()?.checked_mul(replicas)
                }
                number => u32::deserialize(number).ok()?.checked_mul(100),
            };
            let step = hundredths("maxSurge")?.div_ceil(100) + hundredths("maxUnavailable")? / 100;
            let is_rolling = spec["strategy"]["type"] != "Recreate";
            PodsAtOnce::Rollout(if is_rolling { step.min(replicas) } else { replicas })
        }
        _ => return None,
    };
    never_complete(at_once, &Metadata::deserialize(&spec["template"]["metadata"]).ok()?)
}

impl TemplateOwner {
    pub fn read(
        kind: &str,
        path: &[&'static str],
        object: &Value,
        old: Option<&Value>,
    ) -> Option<Self> {
        let (rest, stamp) = split(object, path)?;
        let before = old.and_then(|old| split(old, path)).filter(|(old_rest, _)| *old_rest == rest);
        let (mut denial, mut first_rollout) = (gang_denial(kind, path, object), None);
        if kind == "Deployment" {
            // A Deployment's first pods are all created at once, so only an update of its template
            // is denied. Anything else gets a warning.
            let is_rollout =
                old.is_some_and(|old| old["spec"]["template"] != object["spec"]["template"]);
            first_rollout = denial.take_if(|_| !is_rollout);
        } else if old.is_some_and(|old| gang_denial(kind, path, old).is_some()) {
            // A workload that already had the fault can still be updated, and deleted.
            denial = None;
        }
        let path = [path, &["metadata", "annotations"]].concat();
        let present = path.iter().scan(object, |inner, key| {
            *inner = inner.get(key).filter(|value| value.is_object())?;
            Some(())
        });
        let template = Template { stamp, unchanged_from: before.map(|(_, stamp)| stamp) };
        let annotations = |path: &[&str]| Labels::deserialize(at(object, path)).unwrap_or_default();
        let mut warnings =
            template_warnings(&annotations(&["metadata", "annotations"]), &annotations(&path));
        warnings.extend(first_rollout.map(|fault| fault.to_string()));
        Some(Self { existing: present.count(), path, template, warnings, denial })
    }

    /// A Reservation carries its own stamp, which only a new spec changes.
    pub fn reservation(object: &Value, old: Option<&Value>) -> Self {
        let stamp = |object: &Value| {
            Stamp::read(|key| Some(object["metadata"]["annotations"][key].as_str()?.into()))
        };
        let unchanged_from = old.filter(|old| old["spec"] == object["spec"]).map(stamp);
        Self {
            path: vec!["metadata", "annotations"],
            existing: 1 + usize::from(object["metadata"]["annotations"].is_object()),
            template: Template { stamp: stamp(object), unchanged_from },
            warnings: Vec::new(),
            denial: None,
        }
    }

    pub fn patch(&self, wanted: &Stamp) -> Vec<Operation> {
        let mut existing = self.existing;
        let mut operations = Vec::new();
        for (key, value) in wanted.changes_from(&self.template.stamp) {
            let path = [&self.path, &[key][..]].concat();
            if let Some(value) = value {
                operations.push(add(&path, existing, value.as_str().into()));
                existing = self.path.len();
            } else {
                operations.push(remove(&path));
            }
        }
        operations
    }
}
