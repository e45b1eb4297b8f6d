//! The shape of the placeholders that stand for a pod set.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::domains::Rung;
use super::placement::PodSet;
use crate::cache::{Resident, View};
use crate::model::options::Level;
use crate::model::{
    Constraints, Node, NodeSelectorTerm, Operator, PlaceholderShape, Pod, Resources, Siblings, Term,
};
use crate::place::{Placer, Snapshot, affinity};

/// The most nodes that a placeholder avoids, since its node affinity lists each one.
const MOST_AVOIDED: usize = 500;
/// Cluster Autoscaler adds no node for a pod below this priority.
const PRIORITY_CUTOFF: i32 = -10;

pub type Shapes = Vec<(PlaceholderShape, u32)>;

pub fn may_order_nodes(pod: &Pod) -> bool {
    pod.priority >= PRIORITY_CUTOFF && !names_its_nodes(pod)
}

/// Whether only nodes that it names will do, so that no new one could help.
fn names_its_nodes(pod: &Pod) -> bool {
    let Some(unbound) = &pod.unbound else { return true };
    let names_one =
        |term: &NodeSelectorTerm| term.match_fields.iter().any(|one| one.operator == Operator::In);
    let terms = &unbound.constraints.required;
    !terms.is_empty() && terms.iter().all(names_one)
        || unbound
            .options
            .as_ref()
            .map_or(true, |options| options.locality.last_rung() == Level::Node)
}

/// The placeholder for a pod with these requests, leaving out its rules about other pods.
pub fn shape_of(requests: &Resources, constraints: &Constraints) -> Option<PlaceholderShape> {
    // Autoscalers add no node for a pod with `matchFields`.
    let by_labels = |terms: &[NodeSelectorTerm]| -> Vec<NodeSelectorTerm> {
        let open = terms.iter().filter(|term| {
            !term.is_empty() && term.match_fields.iter().all(|one| one.operator != Operator::In)
        });
        let terms: Vec<_> =
            open.map(|term| NodeSelectorTerm::of_labels(term.match_expressions.clone())).collect();
        if terms.iter().any(NodeSelectorTerm::is_empty) { Vec::new() } else { terms }
    };
    let mut required = by_labels(&constraints.required);
    for terms in constraints.volumes.iter().map(|terms| by_labels(terms)) {
        if !terms.is_empty() {
            required = affinity::and_one_of(&required, &terms).ok()?;
        }
    }
    Some(PlaceholderShape {
        requests: requests.clone(),
        node_selector: constraints.node_selector.clone(),
        required,
        tolerations: constraints.tolerations.clone(),
        ..PlaceholderShape::default()
    })
}

/// One placeholder for every pod, since the scheduler knows of no holds and would put fewer in the room
/// that is there already. `None` if no new node could help.
pub fn shapes(sets: &[PodSet], rung: &Rung, snapshot: Snapshot<'_>) -> Option<Shapes> {
    let mut all = Vec::new();
    for (at, set) in sets.iter().enumerate().filter(|(_, set)| set.count > 0) {
        let mut shape = PlaceholderShape { pod_set: at, ..shape_in(sets, set, snapshot)? };
        match rung {
            Rung::Anywhere => {}
            Rung::AnyOne(key) => shape.affinity.push(key.clone()),
            Rung::Only((key, value)) => {
                shape.required =
                    affinity::and(&shape.required, &affinity::labelled(key, [value.clone()]))
            }
        }
        // A selector that matches no node may be a pool scaled to zero, or a typo. So one
        // placeholder tests it, and the rest follow once that has a node.
        let constraints = &set.template.unbound.as_ref()?.constraints;
        let has_key = |node: &Node| !matches!(rung, Rung::AnyOne(key) if node.label(key).is_none());
        if !snapshot.cache.objects().nodes().any(|node| constraints.selects(node) && has_key(node))
        {
            return Some(vec![(shape, 1)]);
        }
        all.push((shape, set.count));
    }
    Some(all)
}

fn shape_in(sets: &[PodSet], set: &PodSet, snapshot: Snapshot<'_>) -> Option<PlaceholderShape> {
    let (pod, objects) = (&set.template, snapshot.cache.objects());
    let placer = Placer::new(snapshot, pod).filter(|_| may_order_nodes(pod))?;
    let mut shape = shape_of(&pod.requests, &placer.unbound.constraints)?;
    if placer.options.locality.has_ladder() {
        let rung = affinity::for_rung(&placer.ladder, placer.ladder.open, objects)?;
        shape.required = affinity::and(&shape.required, &rung);
    }
    shape.max_per_node = placer.max_per_node();
    shape.is_preemptible = pod.priority < 0;

    // A placeholder has no host port and no peers, and would take a node that is closed to the pod.
    let mut closed = placer.forbidden_by_anti_affinity();
    let view = View::new(snapshot.cache, None, pod);
    if let Some(max) = placer.options.spread.as_ref().and_then(|spread| spread.max_per_node) {
        let full = view.peers().filter(|(_, peers)| peers.all >= max.get());
        closed.extend(full.map(|(node, _)| node.name.clone()));
    }
    for port in pod.host_ports() {
        let taken = placer
            .reach()
            .filter(|(_, info)| info.host_ports.iter().any(|own| own.clashes_with(port)));
        closed.extend(taken.map(|(node, _)| node.name.clone()));
    }
    closed.retain(|name| {
        snapshot.cache.node_info(name).is_some_and(|info| {
            info.node()
                .is_some_and(|node| node.allocatable.beyond(&info.used).holds(&pod.requests) > 0)
        })
    });
    let names = closed.iter().take(MOST_AVOIDED).map(|name| (**name).into()).collect();
    let avoided = affinity::avoiding(&names, snapshot.topology, objects).match_expressions;
    shape.required = affinity::and(&shape.required, &NodeSelectorTerm::of_labels(avoided));

    // Terms that select the workload's own pods select its placeholders. Others cannot be copied.
    let Some(rules) = &placer.unbound.constraints.inter_pod else { return Some(shape) };
    let selects = |term: &Term, set: &PodSet| {
        Resident::of(&set.template).is_selected_by(&term.selector, objects)
    };
    let siblings = |term: &Term| {
        let is_whole = sets.iter().all(|set| selects(term, set));
        selects(term, set).then_some(if is_whole { Siblings::OfOrder } else { Siblings::OfShape })
    };
    let within = rules.affinity.iter().filter(|term| sets.iter().any(|set| selects(term, set)));
    shape.affinity.extend(within.map(|term| term.topology_key.clone()));
    for term in rules.anti_affinity.iter() {
        if let Some(among) = siblings(term) {
            shape.anti_affinity.push((term.topology_key.clone(), among));
        }
    }
    for one in &rules.spread {
        if let Some(among) = siblings(&one.term) {
            shape.spread.push((one.term.topology_key.clone(), one.max_skew, among));
        }
    }
    Some(shape)
}

/// A hash of the nodes that a workload can use. Two orders for the same ones could each get half of a pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeConstraints(u64);

impl NodeConstraints {
    /// `None` if no new node could help.
    pub fn of(sets: &[PodSet]) -> Option<Self> {
        let most = sets.iter().max_by_key(|set| set.count)?;
        let Constraints { node_selector, required, tolerations, .. } =
            &most.template.unbound.as_ref()?.constraints;
        let devices: Vec<_> = most.template.requests.extended().map(|(name, _)| name).collect();
        let hash = FixedState::default().hash_one((node_selector, required, tolerations, devices));
        sets.iter().all(|set| may_order_nodes(&set.template)).then_some(Self(hash))
    }
}
