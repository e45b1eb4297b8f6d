//! The engine's effects as request bodies.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::engine::{PodEvent, Ungate, Update};
use crate::model::object::Metadata;
use crate::model::target::REQUIRED;
use crate::model::{Assignment, OwnerReference, PodRef, Release, ResourceVersion, keys};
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
    /// The pod, with nothing stored.
    DryRun,
}

/// The patches for one change, in order. The caller adds the `resourceVersion`, under which our
/// gate is known to be the only one and the terms to be the pod's own.
pub fn patches(update: &Update) -> Vec<PodPatch> {
    match update {
        Update::Ungate(ungate) | Update::DryRun(ungate) => {
            let target =
                if matches!(update, Update::DryRun(_)) { Target::DryRun } else { Target::Pod };
            let nominate = json!({"status": {"nominatedNodeName": ungate.nominee}});
            let first =
                ungate.renominate.then_some(PodPatch { target: Target::Status, body: nominate });
            first.into_iter().chain([PodPatch { target, body: ungating(ungate) }]).collect()
        }
        Update::Nominate(node) => {
            vec![PodPatch {
                target: Target::Status,
                body: json!({"status": {"nominatedNodeName": node}}),
            }]
        }
        Update::RecordPreemption(record) => {
            let body = json!({"metadata": {"annotations": {keys::PREEMPTING: record}}});
            vec![PodPatch { target: Target::Pod, body }]
        }
        Update::Withdraw { clear } => {
            let clearing = json!({"status": {"nominatedNodeName": null}});
            let record = json!({"metadata": {"annotations": {keys::RELEASED: Release::Unplaced.to_string()}}});
            let first = clear.then_some(PodPatch { target: Target::Status, body: clearing });
            first.into_iter().chain([PodPatch { target: Target::Pod, body: record }]).collect()
        }
    }
}

fn ungating(ungate: &Ungate) -> Value {
    let mut body = json!({
        "metadata": {"annotations": {
            keys::RELEASED: ungate.release.to_string(),
            keys::LEVEL: ungate.level.map(crate::model::options::Level::as_str),
        }},
        "spec": {"schedulingGates": null},
    });
    for (key, value) in
        ungate.assignment.iter().flat_map(Assignment::record).chain(ungate.annotations.clone())
    {
        body["metadata"]["annotations"][key] = json!(value);
    }
    if let Some(terms) = &ungate.terms {
        body["spec"]["affinity"] = json!({"nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": terms},
        }});
    }
    body
}

/// The UID cannot change, so this fails on a later pod of the same name.
pub fn annotations(pod: &PodRef, pairs: &[(&str, Option<SmolStr>)]) -> PodPatch {
    let annotations: BTreeMap<_, _> = pairs.iter().cloned().collect();
    PodPatch {
        target: Target::Pod,
        body: json!({"metadata": {"uid": pod.whole_uid(), "annotations": annotations}}),
    }
}

/// A merge patch, so whatever is no longer there has to be named.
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

/// One for each condition that has a new reason, or a new message about a new spec.
pub fn reservation_events(
    of: &Metadata,
    before: &Status,
    after: &Status,
    now: Timestamp,
) -> Vec<Event> {
    let about = reference([API_VERSION, KIND, &of.namespace, &of.name, &of.uid]);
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
    let about = reference(["v1", "Pod", &pod.namespace, &pod.name(), &pod.whole_uid()]);
    event_about(&about, event.is_warning(), event.reason(), event.to_string(), now)
}

pub fn owner_event(
    pod: &PodRef,
    owner: &OwnerReference,
    event: &PodEvent,
    now: Timestamp,
) -> Event {
    let OwnerReference { api_version, kind, name, uid } = owner;
    let about = reference([api_version, kind, &pod.namespace, name, uid]);
    event_about(&about, event.is_warning(), event.reason(), event.to_string(), now)
}

fn reference(parts: [&str; 5]) -> ObjectReference {
    let [api_version, kind, namespace, name, uid] = parts.map(|part| Some(part.into()));
    ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() }
}

fn event_about(
    object: &ObjectReference,
    is_warning: bool,
    reason: &str,
    mut message: String,
    now: Timestamp,
) -> Event {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Event {
        metadata: ObjectMeta { generate_name: Some("berth-".into()), ..ObjectMeta::default() },
        involved_object: object.clone(),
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
