//! Locality as required node affinity.
//!
//! A pod's terms are alternatives, so a rule has to be added to every one. Nothing here loosens a
//! term, and admission adds nothing twice.

use smol_str::SmolStr;

use super::Ladder;
use crate::cache::Objects;
use crate::model::options::{Level, Locality, Names};
use crate::model::{NodeSelectorTerm, Operator, Requirement, Topology, keys, syntax};

/// Leaves room for the rest of the pod in the 1.5 MiB that etcd takes.
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the node affinity for this pod's locality would be about {} KiB, and the limit is {} KiB; \
     name fewer nodes, or name racks",
    .0 / 1024, MAX_BYTES / 1024
)]
pub struct TooLarge(usize);

/// The pod's terms, narrowed to its locality. A ladder's rungs depend on node labels, and affinity
/// can never be loosened, so those are left to [`for_rung`].
pub fn for_locality(
    own: &[NodeSelectorTerm],
    locality: &Locality,
    topology: &Topology,
    objects: &Objects,
) -> Result<Vec<NodeSelectorTerm>, TooLarge> {
    let is_fixed = !locality.has_ladder();
    if is_fixed && !locality.nodes.is_empty() {
        // `matchFields` lets the scheduler skip all other nodes, but takes one name a term.
        let allowed = locality.nodes.difference(&locality.avoid);
        return and_one_of(own, &allowed.map(|name| only_node(name)).collect::<Vec<_>>());
    }
    let mut wanted = avoiding(&locality.avoid, topology, objects);
    for (names, label) in
        [(&locality.racks, &topology.rack_label), (&locality.zones, &topology.zone_label)]
    {
        if is_fixed && !names.is_empty() {
            wanted.match_expressions.push(Requirement::new(label, Operator::In, names.clone()));
        }
    }
    within_limit(size(&wanted) * own.len().max(1))?;
    Ok(and(own, &wanted))
}

/// What confines a pod to one rung; `None` if no node can be on it. A gated pod takes no new terms, so
/// a rung that one label does not describe becomes a list of hostnames.
pub fn for_rung(ladder: &Ladder<'_>, rung: Level, objects: &Objects) -> Option<NodeSelectorTerm> {
    if rung == Level::Any {
        return Some(NodeSelectorTerm::default());
    }
    let members = || objects.nodes().filter(|node| ladder.level_of(&node.name, Some(node)) <= rung);
    // A narrower label serves too: a rack with no nodes has no zone, but an autoscaler can fill it.
    let narrower = Level::ALL.into_iter().rev().filter(|level| *level <= rung);
    let by_label =
        narrower.filter_map(|level| ladder.label_values(level)).find(|(label, values)| {
            !values.is_empty()
                && members()
                    .all(|node| node.label(label).is_some_and(|value| values.contains(value)))
        });
    let (label, values) = match by_label {
        Some((label, values)) => (label, values.clone()),
        None => (
            keys::HOSTNAME,
            members().filter_map(|node| node.label(keys::HOSTNAME).cloned()).collect(),
        ),
    };
    (!values.is_empty()).then(|| labelled(label, values))
}

/// A term that rules out these nodes. It uses the policy's own node label if it can, since Karpenter adds
/// no node for a pod with the hostname label or `matchFields` in its affinity. A label's value can differ
/// from the node's name, so it is looked up.
pub fn avoiding(names: &Names, topology: &Topology, objects: &Objects) -> NodeSelectorTerm {
    if let Some(label) = topology.node_label.as_ref().filter(|_| !names.is_empty()) {
        let values = names.iter().map(|name| objects.node(name)?.label(label).cloned());
        if let Some(values) = values.collect::<Option<Names>>() {
            let mut term = NodeSelectorTerm::default();
            term.match_expressions.push(Requirement::new(label, Operator::NotIn, values));
            return term;
        }
    }
    let mut term = NodeSelectorTerm::default();
    let mut hostnames = Names::new();
    for name in names {
        let hostname = match objects.node(name) {
            Some(node) => node.label(keys::HOSTNAME),
            None => syntax::label_value(name).is_ok().then_some(name),
        };
        match hostname {
            Some(hostname) => {
                hostnames.insert(hostname.clone());
            }
            None => term.match_fields.push(Requirement::node_name(Operator::NotIn, name)),
        }
    }
    if !hostnames.is_empty() {
        term.match_expressions.push(Requirement::new(keys::HOSTNAME, Operator::NotIn, hostnames));
    }
    term
}

/// Appends to each term and adds none, which is all that a gated pod allows.
pub fn and(own: &[NodeSelectorTerm], wanted: &NodeSelectorTerm) -> Vec<NodeSelectorTerm> {
    if own.is_empty() && !wanted.is_empty() {
        return vec![wanted.clone()];
    }
    own.iter().map(|term| narrowed(term, wanted)).collect()
}

/// As [`and`], but also where a term has the requirement already, so that it can be taken off again.
pub fn appended(own: &[NodeSelectorTerm], wanted: &NodeSelectorTerm) -> Vec<NodeSelectorTerm> {
    let mut terms = own.to_vec();
    for term in terms.iter_mut().filter(|term| !term.is_empty()) {
        term.match_expressions.extend_from_slice(&wanted.match_expressions);
        term.match_fields.extend_from_slice(&wanted.match_fields);
    }
    if own.is_empty() { and(own, wanted) } else { terms }
}

fn narrowed(own: &NodeSelectorTerm, wanted: &NodeSelectorTerm) -> NodeSelectorTerm {
    let append = |had: &[Requirement], wanted: &[Requirement]| {
        had.iter().chain(wanted.iter().filter(|new| !had.contains(new))).cloned().collect()
    };
    let mut term = own.clone();
    // An empty term matches no node, and a requirement would make it match some.
    if !own.is_empty() {
        term.match_expressions = append(&own.match_expressions, &wanted.match_expressions);
        term.match_fields = append(&own.match_fields, &wanted.match_fields);
    }
    term
}

pub fn labelled(label: &str, values: impl IntoIterator<Item = SmolStr>) -> NodeSelectorTerm {
    let mut term = NodeSelectorTerm::default();
    term.match_expressions.push(Requirement::new(label, Operator::In, values));
    term
}

pub fn only_node(name: &str) -> NodeSelectorTerm {
    let mut term = NodeSelectorTerm::default();
    term.match_fields.push(Requirement::node_name(Operator::In, name));
    term
}

/// Each term is repeated for each alternative, unless it has one already. The copies go last, so
/// the patch only adds.
pub fn and_one_of(
    own: &[NodeSelectorTerm],
    wanted: &[NodeSelectorTerm],
) -> Result<Vec<NodeSelectorTerm>, TooLarge> {
    let wanted_bytes: usize = wanted.iter().map(size).sum();
    if own.is_empty() {
        return within_limit(wanted_bytes).map(|()| wanted.to_vec());
    }
    // By first requirement, so that 5,000 terms are not each compared with 5,000 others.
    let mut by_first = foldhash::HashMap::<_, Vec<&NodeSelectorTerm>>::default();
    for term in wanted {
        let first = term.requirements().next().map(|first| (&first.key, &first.values));
        by_first.entry(first).or_default().push(term);
    }
    let is_settled = |term: &NodeSelectorTerm| {
        let mut likely = term
            .requirements()
            .filter_map(|own| by_first.get(&Some((&own.key, &own.values))))
            .flatten();
        term.is_empty() || likely.any(|alternative| narrowed(term, alternative) == *term)
    };
    let open = own.iter().filter(|term| !is_settled(term));
    within_limit(open.map(|term| size(term) * wanted.len() + wanted_bytes).sum())?;

    let (mut terms, mut copies) = (Vec::new(), Vec::new());
    for term in own {
        if is_settled(term) {
            terms.push(term.clone());
        } else {
            let mut each = wanted.iter().map(|alternative| narrowed(term, alternative));
            terms.extend(each.next());
            copies.extend(each);
        }
    }
    terms.append(&mut copies);
    Ok(terms)
}

/// Roughly the bytes that a term takes when stored.
fn size(term: &NodeSelectorTerm) -> usize {
    let text = |text: &SmolStr| text.len() + 3;
    term.requirements()
        .map(|requirement| {
            16 + text(&requirement.key) + requirement.values.iter().map(text).sum::<usize>()
        })
        .sum()
}

fn within_limit(bytes: usize) -> Result<(), TooLarge> {
    if bytes > MAX_BYTES { Err(TooLarge(bytes)) } else { Ok(()) }
}
