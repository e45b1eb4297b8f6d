//! Keeping a pod's other keys from undoing an enforced one.

use super::{Context, Denial, Draft, NodeConstraint};
use crate::model::object::Metadata;
use crate::model::options::SchedulingOptions;
use crate::model::{Labels, PodField, keys};
use crate::place::{Ladder, affinity};

/// Several keys can ask for a queue. This copies an enforced one to `berth.dev/queue`, if another
/// of the pod's keys would take precedence.
pub fn pin_queue(draft: &mut Draft<'_>) {
    let enforced = Metadata {
        labels: only_enforced(draft, &draft.labels, PodField::Label),
        annotations: only_enforced(draft, &draft.annotations, PodField::Annotation),
        ..Metadata::default()
    };
    if let Some(queue) = enforced.requested_queues().next()
        && draft.metadata().requested_queues().next() != Some(queue)
    {
        draft.annotations.insert(keys::QUEUE.into(), queue.into());
    }
}

/// A pod could widen an enforced locality with its own names or `relax-to`. So the enforced
/// locality is also written as required node affinity.
pub fn bound_locality(
    draft: &mut Draft<'_>,
    options: &SchedulingOptions,
    context: &Context<'_>,
) -> Result<(), Denial> {
    let (topology, objects) = (&context.policy.topology, context.objects);
    let mut enforced = only_enforced(draft, &draft.annotations, PodField::Annotation);
    enforced.retain(|key, _| {
        [keys::NODES, keys::RACKS, keys::ZONES, keys::RELAX_TO].contains(&key.as_str())
    });
    let (allowed, own) = (SchedulingOptions::read(&enforced)?.locality, &options.locality);
    let is_same = (&own.nodes, &own.racks, &own.zones, own.last_rung())
        == (&allowed.nodes, &allowed.racks, &allowed.zones, allowed.last_rung());
    if is_same || !allowed.is_named() {
        return Ok(());
    }
    let ladder = Ladder::new(&allowed, topology, || objects.nodes_past_and_present());
    let name = &draft.pod.spec.node_name;
    if objects.node(name).is_some_and(|node| !ladder.reaches(node)) {
        return Err(Denial::WrongNode {
            node: name.clone(),
            what: NodeConstraint::EnforcedLocality,
        });
    }
    draft.terms = if allowed.has_ladder() {
        let last = affinity::for_rung(&ladder, allowed.last_rung(), objects);
        affinity::and(&draft.terms, &last.ok_or(Denial::NoEnforcedPlace)?)
    } else {
        affinity::for_locality(&draft.terms, &allowed, topology, objects)?
    };
    Ok(())
}

fn only_enforced(
    draft: &Draft<'_>,
    all: &Labels,
    target: fn(smol_str::SmolStr) -> PodField,
) -> Labels {
    let enforced = all.iter().filter(|(key, _)| draft.enforced.contains(&target((*key).clone())));
    enforced.map(|(key, value)| (key.clone(), value.clone())).collect()
}
