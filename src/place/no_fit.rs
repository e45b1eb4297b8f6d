//! Why a pod did not get a node, for Events and explanations, and what could change that.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{NodeView, Placer, Refusal};
use crate::cache::NodeSet;
use crate::model::options::{Domains, Strategy};
use crate::model::{Node, PodSelector};

/// How many nodes each reason rules out, the commonest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocked(Vec<(usize, Refusal)>);

/// What a pod is denied for the sake of Reservations, because it would neither end nor be evicted before
/// they need the room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeptOut {
    FromAnyNode,
    /// It may have a node that is free, and may not wait for one past the gate.
    FromScheduler,
}

/// What was learned from finding no node for a pod.
#[derive(Clone, Default)]
pub struct NoFit {
    pub blocked: Blocked,
    /// The nodes that would do if pods or holds left them.
    pub full: NodeSet,
    /// The `full` nodes where the scheduler, left to itself, could put the pod in held room.
    pub held: NodeSet,
    /// Whether a node with room would exceed the pod's `max-skew`.
    pub is_skewed: bool,
    /// The selectors of the pod's affinity and spread rules, if those rule out some node with room.
    pub selectors: Vec<Arc<PodSelector>>,
    /// Whether any node would do if it were empty.
    pub has_usable_node: bool,
    pub kept_out: Option<KeptOut>,
    /// Whether it is kept at the gate since it could preempt, through berth or through the scheduler.
    pub stays_for_preemption: bool,
    /// The racks and zones that the pod's ladder was found to cover.
    pub domains: Domains,
}

impl Placer<'_> {
    /// Every node but the chosen one, by why it was not that. The commonest reason comes first.
    pub fn survey(&self, chosen: Option<&str>) -> Vec<(String, Vec<&str>)> {
        let is_chosen = |candidate: &NodeView<'_>| Some(candidate.name) == chosen;
        let best = self.everywhere().find(is_chosen).and_then(|best| self.rank(best).ok());
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for candidate in self.everywhere().filter(|candidate| !is_chosen(candidate)) {
            let reason = self.check(candidate).map(|rank| match best {
                None => "node(s) open to the pod",
                Some(best) if rank.level > best.level => "node(s) on a wider locality rung",
                Some(best) if rank < best => "node(s) that rank better but were passed over",
                Some(best) if rank == best => {
                    "node(s) as good, but behind on preference, room or name"
                }
                _ if self.strategy() == Some(Strategy::BestFit) => {
                    "node(s) that would have more left free"
                }
                _ if self.strategy() == Some(Strategy::Packed) => "node(s) with fewer of the group",
                _ => "node(s) with more of the group there or nearby",
            });
            let reason = reason.map_or_else(|refusal| refusal.to_string(), Into::into);
            nodes.entry(reason).or_default().push(candidate.name);
        }
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
        nodes
    }

    /// Why the pod has none of the `considered` nodes, and which of them could change that.
    pub fn no_fit(&self, considered: impl Fn(&Node) -> bool) -> NoFit {
        let mut no_fit = NoFit { domains: self.ladder.domains(), ..NoFit::default() };
        let mut reasons: Vec<(usize, Refusal)> = Vec::new();
        for candidate in self.everywhere() {
            let (Some(node), Some(info)) = (candidate.node, candidate.info) else { continue };
            let checked =
                if considered(node) { self.check(candidate) } else { Err(Refusal::Selector) };
            let Err(refusal) = checked else { continue };
            let is_usable = considered(node)
                && self.ladder.check(&node.name, Some(node)).is_ok()
                && self.usable(node).is_ok();
            no_fit.has_usable_node |= is_usable;
            match refusal {
                _ if !is_usable => {}
                Refusal::Skew { .. } => no_fit.is_skewed = true,
                Refusal::Held => {
                    no_fit.held.insert(info.id);
                    no_fit.full.insert(info.id);
                }
                Refusal::Short(_) | Refusal::PortTaken | Refusal::NodeLimit(_) => {
                    no_fit.full.insert(info.id)
                }
                Refusal::PodAffinity
                | Refusal::AntiAffinity
                | Refusal::OthersAntiAffinity
                | Refusal::TopologySpread(_) => {
                    if no_fit.selectors.is_empty() {
                        no_fit.selectors.extend(self.selectors().cloned());
                    }
                    // Selectors do not count nominated pods. One that leaves is seen as room coming free.
                    let has_nominees = info.nominees_before(self.pod.priority).next().is_some();
                    no_fit.full.set(info.id, has_nominees);
                }
                _ => {}
            }
            match reasons.iter_mut().find(|(_, known)| *known == refusal) {
                Some((count, _)) => *count += 1,
                None => reasons.push((1, refusal)),
            }
        }
        reasons.sort_by_cached_key(|(count, refusal)| {
            (std::cmp::Reverse(*count), refusal.to_string())
        });
        NoFit { blocked: Blocked(reasons), ..no_fit }
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("the cluster has no nodes");
        }
        let parts: Vec<_> =
            self.0.iter().map(|(count, refusal)| format!("{count} {refusal}")).collect();
        f.write_str(&parts.join("; "))
    }
}
