//! Edits as JSON patch operations that touch only what they set.
//!
//! Adding a key to an absent map fails the request, and adding a whole map erases what is there,
//! so each operation is aimed at the deepest parent that exists.

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use crate::admit::Edit;
use crate::model::object::PodObject;
use crate::model::{Labels, Term, keys};
use crate::spark::Target;

const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];
const LABELS: [&str; 2] = ["metadata", "labels"];
const NODE_SELECTOR: [&str; 2] = ["spec", "nodeSelector"];
const TERMS: [&str; 5] = [
    "spec",
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

fn pointer(path: &[&str]) -> String {
    PointerBuf::from_tokens(path.iter().copied()).to_string()
}

/// Sets `path`, of which the first `existing` steps are there already.
pub(super) fn add(path: &[&str], existing: usize, value: Value) -> Value {
    let (target, missing) = path.split_at((existing + 1).min(path.len()));
    let value = missing.iter().rev().fold(value, |inner, key| json!({*key: inner}));
    json!({"op": "add", "path": pointer(target), "value": value})
}

pub(super) fn remove(path: &[&str]) -> Value {
    json!({"op": "remove", "path": pointer(path)})
}

/// One of the pod's maps of text, and whether it exists at this point of the patch.
struct TextMap {
    path: [&'static str; 2],
    exists: bool,
}

impl TextMap {
    /// An empty map is as good as none: replacing it loses nothing.
    fn new(path: [&'static str; 2], map: &Labels) -> Self {
        Self { path, exists: !map.is_empty() }
    }

    fn set(&mut self, key: &str, value: &str) -> Value {
        let existing = 1 + usize::from(std::mem::replace(&mut self.exists, true));
        add(&[self.path[0], self.path[1], key], existing, value.into())
    }
}

pub fn for_edits(pod: &PodObject, edits: &[Edit]) -> Vec<Value> {
    let mut labels = TextMap::new(LABELS, &pod.metadata.labels);
    let mut annotations = TextMap::new(ANNOTATIONS, &pod.metadata.annotations);
    let mut node_selector = TextMap::new(NODE_SELECTOR, &pod.spec.node_selector);
    let mut operations = Vec::with_capacity(edits.len());
    for edit in edits {
        match edit {
            Edit::Set(target, value) => operations.push(match target {
                Target::SchedulerName => add(&["spec", "schedulerName"], 1, value.as_str().into()),
                Target::Label(key) => labels.set(key, value),
                Target::Annotation(key) => annotations.set(key, value),
                Target::NodeSelector(key) => node_selector.set(key, value),
            }),
            Edit::RemoveAnnotation(key) => {
                operations.push(remove(&[ANNOTATIONS[0], ANNOTATIONS[1], key]));
            }
            Edit::RequiredTerms(terms) => operations.extend(required_terms(pod, terms)),
            Edit::AddGate => operations.push(match pod.spec.scheduling_gates.len() {
                0 => add(&["spec", "schedulingGates"], 1, json!([{"name": keys::GATE}])),
                _ => add(&["spec", "schedulingGates", "-"], 2, json!({"name": keys::GATE})),
            }),
            Edit::MarkManaged => operations.push(mark_managed(pod)),
        }
    }
    operations
}

fn mark_managed(pod: &PodObject) -> Value {
    let resources = pod.spec.containers.first().and_then(|container| container.resources.as_ref());
    let existing = 3 + resources.map_or(0, |demands| 1 + usize::from(!demands.limits.is_empty()));
    add(&["spec", "containers", "0", "resources", "limits", keys::MANAGED], existing, "0".into())
}

fn required_terms(pod: &PodObject, terms: &[Term]) -> Vec<Value> {
    let own = pod.spec.required_terms();
    if own.is_empty() {
        let node_affinity = pod.spec.node_affinity();
        let parents = [
            pod.spec.affinity.is_some(),
            node_affinity.is_some(),
            node_affinity.is_some_and(|affinity| affinity.required.is_some()),
        ];
        return vec![add(&TERMS, 1 + parents.into_iter().filter(|had| *had).count(), json!(terms))];
    }
    // Terms only grow at their ends, so the difference is a list of additions.
    let mut difference = json!(json_patch::diff(&json!(own), &json!(terms)));
    let mut operations = difference.as_array_mut().map(std::mem::take).unwrap_or_default();
    for operation in &mut operations {
        let within = operation["path"].as_str().unwrap_or_default();
        operation["path"] = format!("{}{within}", pointer(&TERMS)).into();
    }
    operations
}

pub fn apply(
    object: &mut Value,
    operations: Vec<Value>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let patch: json_patch::Patch = serde_json::from_value(operations.into())?;
    Ok(json_patch::patch(object, &patch)?)
}
