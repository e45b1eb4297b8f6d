//! The engine's effects as request bodies.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::engine::{PodEvent, Ungate, Update};
use crate::model::object::Metadata;
use crate::model::options::Level;
use crate::model::target::REQUIRED;
use crate::model::{OwnerReference, PodRef, Release, ResourceVersion, keys};
use crate::reservation::resource::{API_VERSION, KIND, Status};

/// The most that the API server takes in an Event's message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// A merge patch for a pod or its status.
pub struct PodPatch {
    pub target: Target,
    pub body: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Pod,
    Status,
    /// The pod, with `dryRun=All`.
    DryRun,
}

/// The patches for one change, in order. They replace the pod's gates and required terms whole,
/// which is safe only because the caller adds the `resourceVersion` that the engine saw.
pub fn patches(update: &Update) -> Vec<PodPatch> {
    let nominating = |node: Value| PodPatch {
        target: Target::Status,
        body: json!({"status": {"nominatedNodeName": node}}),
    };
    let annotating = |annotations: Value| PodPatch {
        target: Target::Pod,
        body: json!({"metadata": {"annotations": annotations}}),
    };
    let mut patches = Vec::new();
    match update {
        Update::Ungate(ungate) | Update::DryRun(ungate) => {
            if ungate.renominate {
                patches.push(nominating(json!(ungate.nominee)));
            }
            let target =
                if matches!(update, Update::DryRun(_)) { Target::DryRun } else { Target::Pod };
            patches.push(PodPatch { target, body: ungating(ungate) });
        }
        Update::Nominate(node) => patches.push(nominating(json!(node))),
        Update::RecordPreemption(record) => {
            patches.push(annotating(json!({keys::PREEMPTING: record})))
        }
        Update::Withdraw { clear } => {
            if *clear {
                patches.push(nominating(Value::Null));
            }
            patches.push(annotating(json!({keys::RELEASED: Release::Unplaced.to_string()})));
        }
    }
    patches
}

fn ungating(ungate: &Ungate) -> Value {
    let mut body = json!({
        "metadata": {"annotations": {
            keys::RELEASED: ungate.release.to_string(),
            keys::LEVEL: ungate.level.map(Level::as_str),
        }},
        "spec": {"schedulingGates": null},
    });
    for (key, value) in &ungate.annotations {
        body["metadata"]["annotations"][key] = json!(value);
    }
    if let Some(terms) = &ungate.terms {
        body["spec"]["affinity"] = json!({"nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": terms},
        }});
    }
    body
}

/// The patch includes the UID, which is immutable, so it fails on a later pod of the same name.
pub fn annotations(pod: &PodRef, pairs: &[(&str, Option<SmolStr>)]) -> PodPatch {
    let annotations: BTreeMap<_, _> = pairs.iter().cloned().collect();
    PodPatch {
        target: Target::Pod,
        body: json!({"metadata": {"uid": pod.whole_uid(), "annotations": annotations}}),
    }
}

/// A merge patch from `old` to `status`, with a null for each field that has gone.
pub fn reservation_status(version: ResourceVersion, old: &Value, status: &Status) -> Value {
    fn name_removed(old: &Value, new: &mut Value) {
        let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) else { return };
        for (key, inner) in old {
            name_removed(inner, new.entry(key).or_insert(Value::Null));
        }
    }
    let mut status = json!(status);
    name_removed(old, &mut status);
    json!({"metadata": {"resourceVersion": version.to_string()}, "status": status})
}

/// An Event for each condition that has a new reason, or a new message about a new spec.
pub fn reservation_events(
    of: &Metadata,
    before: &Status,
    after: &Status,
    now: Timestamp,
) -> Vec<Event> {
    let about = Involved {
        api_version: API_VERSION,
        kind: KIND,
        namespace: &of.namespace,
        name: &of.name,
        uid: &of.uid,
    };
    let is_new_spec = before.observed_generation != after.observed_generation;
    let news = after.conditions.iter().filter(|new| {
        before
            .condition(&new.kind)
            .is_none_or(|old| old.reason != new.reason || is_new_spec && old != *new)
    });
    news.map(|new| event_about(&about, new.status != "True", &new.reason, new.message.clone(), now))
        .collect()
}

pub fn event(pod: &PodRef, event: &PodEvent, now: Timestamp) -> Event {
    let (name, uid) = (&pod.name(), &pod.whole_uid());
    let about = Involved { api_version: "v1", kind: "Pod", namespace: &pod.namespace, name, uid };
    event_about(&about, event.is_warning(), event.reason(), event.to_string(), now)
}

pub fn owner_event(
    pod: &PodRef,
    owner: &OwnerReference,
    event: &PodEvent,
    now: Timestamp,
) -> Event {
    let OwnerReference { api_version, kind, name, uid } = owner;
    let about = Involved { api_version, kind, namespace: &pod.namespace, name, uid };
    event_about(&about, event.is_warning(), event.reason(), event.to_string(), now)
}

/// The object that an Event is about.
struct Involved<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

fn event_about(
    object: &Involved<'_>,
    is_warning: bool,
    reason: &str,
    mut message: String,
    now: Timestamp,
) -> Event {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Event {
        metadata: ObjectMeta { generate_name: Some("berth-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(object.api_version.into()),
            kind: Some(object.kind.into()),
            namespace: Some(object.namespace.into()),
            name: Some(object.name.into()),
            uid: Some(object.uid.into()),
            ..ObjectReference::default()
        },
        type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some("berth".into()), host: None }),
        reporting_component: Some("berth".into()),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        count: Some(1),
        ..Event::default()
    }
}
