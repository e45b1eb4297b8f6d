//! Turning a live pod back into what its controller submitted.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::object::PodObject;
use crate::model::target::REQUIRED;
use crate::model::{NodeSelectorTerm, PodField, keys, narrowing};
use crate::webhook::Injected;

/// Removes the pod's node, and the node affinity that the gate added.
pub fn as_submitted(whole: &mut Value, live: &PodObject) {
    let record = json!({keys::RELEASED: null, keys::NARROWED: null});
    json_patch::merge(
        whole,
        &json!({"metadata": {"annotations": record}, "spec": {"nodeName": null}}),
    );
    let terms = narrowing::undone(live.spec.required_terms(), &live.metadata.annotations);
    if terms != live.spec.required_terms() {
        let required = (!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms}));
        json_patch::merge(
            whole,
            &json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: required}}}}),
        );
    }
}

/// Removes a value that a rule gave the pod, which would otherwise count as the pod's own. `None`
/// if there was nothing to remove.
pub fn remove_setting(pod: &mut Value, injected: &Injected, is_enforced: bool) -> Option<()> {
    let Injected { target, value, overridden_by, .. } = injected;
    if *target == Some(PodField::RequiredNodes) {
        return remove_terms(pod, &serde_json::from_str::<Vec<_>>(value).ok()?, is_enforced);
    }
    if overridden_by.is_some() {
        return None;
    }
    let (parent, key) = match target.as_ref()? {
        PodField::SchedulerName => ("/spec", "schedulerName"),
        PodField::PriorityClass => ("/spec", "priorityClassName"),
        PodField::Label(key) => ("/metadata/labels", key.as_str()),
        PodField::Annotation(key) => ("/metadata/annotations", key.as_str()),
        PodField::NodeSelector(key) => ("/spec/nodeSelector", key.as_str()),
        PodField::RequiredNodes => return None,
        PodField::Item(list, identity) => {
            let items = pod.pointer_mut(&format!("/{}", list.path().join("/")))?.as_array_mut()?;
            items.retain(|item| list.identity(item) != *identity);
            return Some(());
        }
    };
    pod.pointer_mut(parent)?.as_object_mut()?.remove(key).map(drop)
}

/// Admission has joined the rule's terms to the pod's locality, and if it enforces them, to the pod's own terms.
fn remove_terms(pod: &mut Value, of_rule: &[NodeSelectorTerm], is_enforced: bool) -> Option<()> {
    let affinity = pod.pointer_mut("/spec/affinity/nodeAffinity")?.as_object_mut()?;
    let mut terms =
        Vec::<NodeSelectorTerm>::deserialize(&affinity.get(REQUIRED)?["nodeSelectorTerms"]).ok()?;
    for term in &mut terms {
        let joined = of_rule.iter().find(|own| own.is_part_of(term))?;
        term.match_expressions.retain(|one| is_enforced && !joined.match_expressions.contains(one));
        term.match_fields.retain(|one| is_enforced && !joined.match_fields.contains(one));
    }
    terms.dedup();
    if terms.contains(&NodeSelectorTerm::default()) {
        affinity.remove(REQUIRED);
    } else {
        affinity.insert(REQUIRED.into(), json!({"nodeSelectorTerms": terms}));
    }
    Some(())
}
