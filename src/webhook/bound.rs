//! A pod that names its node, and so meets neither berth's gate nor a scheduler.
//!
//! Its kubelet checks the node selector and node affinity, so those still hold. Whatever only a
//! scheduler checks cannot, and the pod is denied if a rule enforces such a thing.

use serde_json::Value;

use super::{Context, Denial, Draft, NodeConstraint};
use crate::model::options::SchedulingOptions;
use crate::model::{List, Node, PodField, keys};
use crate::place::{Ladder, affinity};

pub fn confine(
    draft: &mut Draft<'_>,
    options: &SchedulingOptions,
    context: &Context<'_>,
) -> Result<(), Denial> {
    let Context { policy, objects, .. } = context;
    if let Some(target) = draft.enforced.iter().find(|target| needs_scheduler(draft, target)) {
        return Err(Denial::NeedsScheduler(target.clone()));
    }
    if options.spread.is_some() {
        draft.warnings.push("the pod sets spec.nodeName, so berth does not spread it".into());
    }

    let name = &draft.pod.spec.node_name;
    let outside = |what| Denial::WrongNode { node: name.clone(), what };
    let locality = || outside(NodeConstraint::OwnLocality);
    draft.terms =
        affinity::for_locality(&draft.terms, &options.locality, &policy.topology, objects)?;
    let ladder =
        Ladder::new(&options.locality, &policy.topology, || objects.nodes_past_and_present());
    if options.locality.has_ladder() && !options.locality.nodes.contains(&**name) {
        let last = affinity::for_rung(&ladder, options.locality.last_rung(), objects)
            .ok_or_else(locality)?;
        draft.terms = affinity::and(&draft.terms, &last);
    }

    // berth cannot check a node that it has not seen yet. Its kubelet will refuse a pod that does
    // not match.
    let Some(node) = objects.node(name) else { return Ok(()) };
    if !ladder.reaches(node) {
        return Err(locality());
    }
    let unmet = draft.enforced.iter().find(|target| !is_met(draft, target, node));
    unmet.map_or(Ok(()), |target| Err(outside(NodeConstraint::Enforced(target.clone()))))
}

fn needs_scheduler(draft: &Draft<'_>, target: &PodField) -> bool {
    match target {
        PodField::Annotation(key) => {
            [keys::MAX_PER_NODE, keys::MAX_SKEW, keys::GANG_SIZE, keys::RESERVATION]
                .contains(&key.as_str())
        }
        PodField::Item(List::RequiredPods | List::RequiredApart, _) => true,
        PodField::Item(List::SpreadConstraints, _) => {
            let constraint =
                draft.value(target).and_then(|json| serde_json::from_str::<Value>(&json).ok());
            constraint.is_some_and(|constraint| constraint["whenUnsatisfiable"] == "DoNotSchedule")
        }
        _ => false,
    }
}

fn is_met(draft: &Draft<'_>, target: &PodField, node: &Node) -> bool {
    match target {
        PodField::NodeSelector(key) => node.label(key) == draft.value(target).as_ref(),
        PodField::RequiredNodes => {
            draft.terms.iter().any(|term| term.matches(&node.name, &node.labels))
        }
        _ => true,
    }
}
