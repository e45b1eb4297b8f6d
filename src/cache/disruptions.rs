//! `PodDisruptionBudget`s, and `PriorityClass`es, whose pods may rather not be preempted.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::model::{Budget, Disruption, Namespace, Pod, Uid};

#[derive(Clone, Default)]
pub struct Disruptions {
    budgets: HashMap<Namespace, BTreeMap<Uid, Budget>>,
    namespace_of: HashMap<Uid, Namespace>,
    /// Grows with each change to a budget.
    pub generation: u64,
    /// Whether each class allows the preemption of its pods.
    pub(super) classes: BTreeMap<SmolStr, bool>,
}

impl Disruptions {
    pub(super) fn set_budget(&mut self, budget: Budget) {
        self.namespace_of.insert(budget.uid.clone(), budget.namespace.clone());
        let others = self.budgets.entry(budget.namespace.clone()).or_default();
        self.generation += u64::from(others.get(&budget.uid) != Some(&budget));
        others.insert(budget.uid.clone(), budget);
    }

    pub(super) fn remove_budget(&mut self, uid: &str) {
        let Some(namespace) = self.namespace_of.remove(uid) else { return };
        let Some(others) = self.budgets.get_mut(&namespace) else { return };
        self.generation += 1;
        others.remove(uid);
        if others.is_empty() {
            self.budgets.remove(&namespace);
        }
    }

    pub(super) fn budget_uids(&self) -> impl Iterator<Item = &Uid> {
        self.namespace_of.keys()
    }

    pub fn has_budgets(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub fn budgets_in(&self, namespace: &Namespace) -> usize {
        self.budgets.get(namespace).map_or(0, BTreeMap::len)
    }

    pub fn budgets_over<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        let all = self.budgets.get(&pod.id.namespace).into_iter().flat_map(BTreeMap::values);
        all.filter(|budget| budget.selector.matches(&pod.id.namespace, &pod.labels, || None))
    }

    pub fn allows_preemption(&self, pod: &Disruption) -> bool {
        pod.allows_preemption
            .unwrap_or_else(|| self.classes.get(&pod.priority_class) != Some(&false))
    }

    /// Every cluster has the two system classes, so with none at all they were not read.
    pub fn lacks_class(&self, name: &str) -> bool {
        !self.classes.is_empty() && !self.classes.contains_key(name)
    }
}
