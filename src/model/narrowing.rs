//! What the gate adds to a pod's required node affinity, and taking that off again.
//!
//! The gate appends the same requirements to every term, and records their keys as
//! `berth.dev/narrowed`. A copy of the pod is placed afresh, so it must not keep them.

use smol_str::SmolStr;

use super::{Labels, NodeSelectorTerm, Operator, Release, Requirement, keys};

/// The value of `berth.dev/narrowed`, or `None` if nothing was appended.
pub fn record(own: &[NodeSelectorTerm], narrowed: &[NodeSelectorTerm]) -> Option<SmolStr> {
    let (at, term) = narrowed.iter().enumerate().find(|(_, term)| !term.is_empty())?;
    let before = own.get(at).cloned().unwrap_or_default();
    let labels = term.match_expressions.iter().skip(before.match_expressions.len());
    let added = labels.chain(term.match_fields.iter().skip(before.match_fields.len()));
    let keys: Vec<&str> = added.map(|requirement| requirement.key.as_str()).collect();
    (!keys.is_empty()).then(|| keys.join(",").into())
}

/// The terms as they were before the gate let the pod with these annotations go.
pub fn undone(terms: &[NodeSelectorTerm], annotations: &Labels) -> Vec<NodeSelectorTerm> {
    let mut terms = terms.to_vec();
    match (annotations.get(keys::NARROWED), Release::recorded(annotations)) {
        (Some(keys), Some(_)) => keys.split(',').for_each(|key| remove_last(&mut terms, key)),
        // Format version 1 records only a pin.
        (None, Some(release)) => unpin(&release, &mut terms),
        (_, None) => {}
    }
    terms
}

/// Takes a pin to one node out of the pod's terms again.
pub fn unpin(release: &Release, terms: &mut Vec<NodeSelectorTerm>) {
    if matches!(release, Release::Pinned(_)) {
        remove_last(terms, Requirement::NODE_NAME);
    }
}

fn remove_last(terms: &mut Vec<NodeSelectorTerm>, key: &str) {
    terms.retain_mut(|term| {
        let list = if key == Requirement::NODE_NAME {
            &mut term.match_fields
        } else {
            &mut term.match_expressions
        };
        let Some(at) = list.iter().rposition(|one| one.key == key && one.operator == Operator::In)
        else {
            return true;
        };
        list.remove(at);
        !term.is_empty()
    });
}
