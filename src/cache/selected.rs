//! Where the pods are that selectors match, and where those are that have anti-affinity.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::entry::{Claim, Progress};
use super::node_set::NodeId;
use super::objects::Objects;
use crate::model::{IndexMap, IndexSet, Namespace, PodSelector, Term};

/// How many pods a node has, by their [`Progress`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub planned: u32,
    pub released: u32,
    pub bound: u32,
}

pub type ByNode = HashMap<NodeId, Presence>;

/// Counts one pod in or out.
pub(super) fn count(counts: &mut ByNode, node: NodeId, progress: Progress, arrives: bool) {
    let presence = counts.entry(node).or_default();
    let figure = match progress {
        Progress::Planned => &mut presence.planned,
        Progress::Released | Progress::Guessed => &mut presence.released,
        Progress::Bound => &mut presence.bound,
    };
    *figure = if arrives { *figure + 1 } else { figure.saturating_sub(1) };
    if *presence == Presence::default() {
        counts.remove(&node);
    }
}

/// Most selectors are for one namespace, and a pod is tested only against those for its own.
#[derive(Clone)]
struct ByNamespace<K>(IndexMap<Option<Namespace>, IndexMap<K, ByNode>>);

impl<K> Default for ByNamespace<K> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq> ByNamespace<K> {
    fn concerning(
        &self,
        namespace: &Namespace,
    ) -> impl Iterator<Item = (&K, &ByNode)> + use<'_, K> {
        [Some(namespace.clone()), None].map(|key| self.0.get(&key)).into_iter().flatten().flatten()
    }

    fn of(&mut self, selector: &PodSelector) -> &mut IndexMap<K, ByNode> {
        self.0.entry(selector.only_namespace().cloned()).or_default()
    }

    fn retain(&mut self, mut keeps: impl FnMut(&K) -> bool) {
        self.0.retain(|_, all| {
            all.retain(|key, _| keeps(key));
            !all.is_empty()
        });
    }
}

#[derive(Clone, Default)]
pub struct Selected {
    /// Only for the selectors of pods that wait.
    indexed: ByNamespace<Arc<PodSelector>>,
    /// The pods that have each required anti-affinity term.
    repelling: ByNamespace<Term>,
}

impl Selected {
    pub fn get(&self, selector: &Arc<PodSelector>) -> Option<&ByNode> {
        self.indexed.0.get(&selector.only_namespace().cloned())?.get(selector)
    }

    pub fn insert(&mut self, selector: Arc<PodSelector>, counts: ByNode) {
        self.indexed.of(&selector.clone()).insert(selector, counts);
    }

    pub fn has_indexes(&self) -> bool {
        !self.indexed.0.is_empty()
    }

    pub fn retain(&mut self, is_used: impl Fn(&Arc<PodSelector>) -> bool) {
        self.indexed.retain(is_used);
    }

    /// The anti-affinity terms that could match a pod of this namespace.
    pub fn repelling(
        &self,
        namespace: &Namespace,
    ) -> impl Iterator<Item = (&Term, &ByNode)> + use<'_> {
        self.repelling.concerning(namespace)
    }

    /// Counts a claim in or out, and adds the selectors whose figures that changes to `changed`.
    pub fn count(
        &mut self,
        (claim, node): (&Claim, NodeId),
        arrives: bool,
        objects: &Objects,
        changed: &mut IndexSet<Arc<PodSelector>>,
    ) {
        let resident = &claim.resident;
        for key in [Some(resident.namespace.clone()), None] {
            for (selector, counts) in self.indexed.0.get_mut(&key).into_iter().flatten() {
                if resident.is_selected_by(selector, objects) {
                    count(counts, node, claim.progress, arrives);
                    changed.insert(selector.clone());
                }
            }
        }
        for term in resident.anti_affinity().iter().collect::<IndexSet<_>>() {
            let terms = self.repelling.of(&term.selector);
            let counts = terms.entry(term.clone()).or_default();
            count(counts, node, claim.progress, arrives);
            if counts.is_empty() {
                terms.swap_remove(term);
            }
            if terms.is_empty() {
                self.repelling.0.swap_remove(&term.selector.only_namespace().cloned());
            }
            if !arrives {
                changed.insert(term.selector.clone());
            }
        }
    }

    /// A namespace has other labels, so the selectors that read those have to be counted anew.
    pub fn relabel_namespace(&mut self, changed: &mut IndexSet<Arc<PodSelector>>) {
        self.indexed.retain(|selector| {
            let is_stale = selector.reads_namespace_labels();
            if is_stale {
                changed.insert(selector.clone());
            }
            !is_stale
        });
        let terms = self.repelling.0.values().flat_map(IndexMap::keys).map(|term| &term.selector);
        changed.extend(terms.filter(|selector| selector.reads_namespace_labels()).cloned());
    }
}
