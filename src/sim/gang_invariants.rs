//! What has to hold of gangs and of placeholders.

use std::collections::BTreeSet;

use super::owners::{Kind, Owner};
use super::run::Run;
use crate::engine::Ungate;
use crate::model::{NodeSelectorTerm, Pod, Quantity};

impl Run {
    fn members<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = &'a Pod> {
        self.pods().filter(|pod| owner.owns(&pod.id.name()) && !pod.is_terminating())
    }

    /// As the engine starts to release one of the owner's pods.
    pub fn check_gang_release(&self, owner: &Owner, pod: &Pod, ungate: &Ungate) {
        let (name, cache) = (pod.id.name(), self.world.engine.cache());
        if owner.is_gang() && !owner.uids().any(|uid| self.tried.contains(&uid)) {
            let judged = owner.uids().filter(|uid| self.dry_runs.contains(uid)).count();
            assert!(judged >= owner.replicas as usize, "{name} goes before its gang's dry run");
        }
        let Kind::Together { relaxes } = owner.kind else { return };
        let domain = |terms: &[NodeSelectorTerm]| {
            let one = terms.first()?.match_expressions.first()?;
            Some((one.key.clone(), one.values.clone()))
        };
        let own = domain(ungate.terms.as_deref().unwrap_or_default());
        let others =
            owner.uids().filter_map(|uid| cache.pod(&uid)).filter(|other| !other.is_terminating());
        let mut recorded = others.filter_map(|other| other.workload.as_ref()?.admission.as_ref());
        assert!(
            recorded
                .all(|record| record.domain.clone().map(|(key, value)| (key, vec![value])) == own),
            "{name} leaves its gang for {own:?}"
        );
        // Once enough of it has succeeded, the rest are no gang.
        let is_spare = self.world.api.finished.contains_key(&pod.workload_id().unwrap().app);
        assert!(
            own.map_or(is_spare, |(key, _)| relaxes || key == "berth.dev/rack"),
            "{name} is not kept in a rack"
        );
    }

    /// The bound pods of each gang that has enough pods, but too few of them bound.
    pub fn pods_of_partly_bound_gangs(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for owner in self.owners.iter().filter(|owner| owner.is_gang()) {
            let bound: Vec<_> = self.members(owner).filter(|pod| pod.node.is_some()).collect();
            let Some(id) = bound.first().and_then(|pod| pod.workload_id()) else { continue };
            let needed = (owner.replicas as usize)
                .saturating_sub(self.world.api.finished.get(&id.app).copied().unwrap_or(0));
            if bound.len() < needed && self.members(owner).count() >= needed {
                names.extend(bound.iter().map(|pod| pod.id.name().to_string()));
            }
        }
        names
    }

    /// At rest, for a pod with no node. With no room held, only a placeholder could be in its way.
    pub fn check_not_kept_out_by_placeholder(&self, pod: &Pod) {
        let (api, engine) = (&self.world.api, &self.world.engine);
        let is_plain = matches!(self.owner_of(&pod.id.name()).kind, Kind::Plain | Kind::Unmanaged);
        if pod.is_gated() || !is_plain || engine.cache().has_held_room() {
            return;
        }
        for node in api.node_facts.values().filter(|node| node.taints.is_empty()) {
            let there =
                api.placeholders.values().filter(|one| one.facts.node.as_ref() == Some(&node.name));
            let taken = there.fold(Quantity::ZERO, |sum, one| sum + one.facts.requests.cpu);
            assert!(
                taken == Quantity::ZERO
                    || self.cpu_free_on(node, pod) + taken < pod.requests.cpu
                    || engine.cache().assumed_pods() > 0
                    || engine
                        .next_wakeup(self.world.now)
                        .is_some_and(|next| next.duration_since(self.world.now).as_secs() <= 1),
                "a placeholder keeps {} off {}",
                pod.id.name(),
                node.name
            );
        }
    }
}
