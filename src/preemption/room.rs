//! The room on the nodes that a claimant could use. Only resources are counted, and no other rule of fit.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::model::{IndexSet, NodeName, Resources};

/// Equal pods of the claimant.
#[derive(Clone, PartialEq)]
pub struct PodsToPlace {
    pub each: Resources,
    pub count: u32,
    pub max_per_node: u32,
}

#[derive(Clone, PartialEq)]
pub(super) struct NodeRoom {
    pub free: Resources,
    pub domain: usize,
    /// A bit for each set whose pods it could take.
    usable_by: u32,
}

#[derive(Clone, Default, PartialEq)]
pub struct Nodes {
    pub(super) sets: Vec<PodsToPlace>,
    /// Apart from `all`, so that looking up the node of every pod in the cluster stays within the CPU's cache.
    names: IndexSet<NodeName>,
    pub(super) all: Vec<NodeRoom>,
    /// Topology domains, such as racks. All the claimant's pods have to go in the same one.
    pub(super) domains: IndexSet<Option<SmolStr>>,
}

impl Nodes {
    pub const MOST_SETS: usize = 16;

    /// Each node comes with its domain, and what it has free with no eviction.
    pub fn add_set<'a>(
        &mut self,
        set: PodsToPlace,
        usable: impl Iterator<Item = (&'a NodeName, Option<SmolStr>, Resources)>,
    ) {
        for (name, domain, free) in usable {
            let domain = self.domains.insert_full(domain).0;
            let (at, is_new) = self.names.insert_full(name.clone());
            if is_new {
                self.all.push(NodeRoom { free, domain, usable_by: 0 });
            }
            self.all[at].usable_by |= 1 << self.sets.len();
        }
        self.sets.push(set);
    }

    pub fn set_count(&self) -> usize {
        self.sets.len()
    }

    pub fn index_of(&self, node: &NodeName) -> Option<usize> {
        self.names.get_index_of(node)
    }

    pub(super) fn is_usable(&self, node: usize, set: usize) -> bool {
        self.all[node].usable_by & 1 << set != 0
    }

    fn copies(&self, node: usize, set: usize, free: &Resources) -> u32 {
        let PodsToPlace { each, max_per_node, .. } = &self.sets[set];
        let fits = self.is_usable(node, set) && each.short_of(free).is_none();
        if fits { free.holds(each).min(*max_per_node) } else { 0 }
    }
}

/// [`Nodes`] with some pods taken as evicted.
pub(super) struct Room<'a> {
    nodes: &'a Nodes,
    pub free: Vec<Resources>,
    /// By domain and set, how many pods would fit if the set were the only one.
    copies: Vec<Vec<u64>>,
    /// The nodes that have room for at least one of the claimant's pods.
    nodes_by_domain: BTreeMap<usize, BTreeSet<usize>>,
}

#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
}

impl<'a> Room<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        let mut room = Self {
            nodes,
            free: nodes.all.iter().map(|node| node.free.clone()).collect(),
            copies: vec![vec![0; nodes.sets.len()]; nodes.domains.len()],
            nodes_by_domain: BTreeMap::new(),
        };
        (0..nodes.all.len()).for_each(|node| room.count(node, Change::Add));
        room
    }

    pub fn set_evicted(&mut self, node: usize, requests: &Resources, is_evicted: bool) {
        self.count(node, Change::Remove);
        let change = if is_evicted { Resources::add } else { Resources::subtract };
        change(&mut self.free[node], requests);
        self.count(node, Change::Add);
    }

    /// Adds the node's room to its domain's totals, or takes it out of them.
    fn count(&mut self, node: usize, change: Change) {
        let domain = self.nodes.all[node].domain;
        for (set, total) in self.copies[domain].iter_mut().enumerate() {
            let copies = u64::from(self.nodes.copies(node, set, &self.free[node]));
            if copies > 0 {
                let with_room = self.nodes_by_domain.entry(domain).or_default();
                if let Change::Add = change {
                    *total += copies;
                    with_room.insert(node);
                } else {
                    *total -= copies;
                    with_room.remove(&node);
                }
            }
        }
    }

    /// If all the pods fit, what their nodes would lack with no eviction.
    pub fn fit(&self) -> Option<Resources> {
        self.nodes_by_domain.keys().find_map(|domain| self.fit_in(*domain))
    }

    pub fn fit_in(&self, domain: usize) -> Option<Resources> {
        let sets = &self.nodes.sets;
        if sets.iter().zip(&self.copies[domain]).any(|(set, copies)| *copies < set.count.into()) {
            return None;
        }
        let mut left = sets.iter().map(|set| set.count).collect::<Vec<_>>();
        let mut short = Resources::default();
        for node in self.nodes_by_domain.get(&domain)? {
            let (mut free, mut taken) = (self.free[*node].clone(), Resources::default());
            for (set, left) in left.iter_mut().enumerate() {
                let copies = self.nodes.copies(*node, set, &free).min(*left);
                let amount = sets[set].each.times(copies);
                free.subtract(&amount);
                taken.add(&amount);
                *left -= copies;
            }
            short.raise_to(&taken.lacking_in(&self.nodes.all[*node].free));
            if left.iter().all(|left| *left == 0) {
                return Some(short);
            }
        }
        None
    }
}
