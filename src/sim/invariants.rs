//! What has to hold at every moment, whatever the faults.
//!
//! Wherever it can, a check goes by the objects in the model API server, and not by the engine.

use std::collections::BTreeMap;

use super::owners::{Kind, Owner, Rule};
use super::run::Run;
use super::setup::{LOCALITY_WAIT, ZONE};
use crate::cache::{UsableBy, Waiter};
use crate::engine::{Effect, EffectKind, PodEvent, Ungate};
use crate::model::{MemberRole, Node, NodeName, Pod, PodUid, Quantity};
use crate::quota::Stage;
use crate::reservation::Reclaim;

pub fn cpus(count: u32) -> Quantity {
    Quantity::ONE.times(count)
}

pub fn is_in_queue(pod: &Pod, queue: &str) -> bool {
    let recorded = pod.queue_info.as_ref().and_then(|info| info.recorded_queue.as_ref());
    recorded.is_some_and(|own| own.is_within(queue))
}

impl Run {
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.world.api.pods.values().map(|pod| &pod.facts)
    }

    /// Counts only the pods that are past the gate.
    pub fn cpu_used_in(&self, queue: &str) -> Quantity {
        let released = self.pods().filter(|pod| !pod.is_gated() && is_in_queue(pod, queue));
        released.fold(Quantity::ZERO, |sum, pod| sum + pod.requests.cpu)
    }

    /// After every release that lands.
    pub fn check_limits(&self) {
        // What has started without queues can be over their limits.
        if self.settings.maxima.is_some() && self.settings.is_selected.is_none() {
            for (queue, max) in self.highest_maxima.by_queue() {
                assert!(self.cpu_used_in(queue) <= cpus(max), "{queue} is over its limit of {max}");
            }
        }
        for owner in self.owners.iter().filter(|owner| owner.kind == Kind::OnePerNode) {
            let mut counts = BTreeMap::<_, u32>::new();
            for pod in self.pods().filter(|pod| owner.owns(&pod.id.name()) && !pod.is_terminating())
            {
                let pinned =
                    pod.unbound.as_ref().and_then(|unbound| unbound.released.as_ref()?.node());
                if let Some(node) = pod.node.as_ref().or(pinned) {
                    *counts.entry(node).or_default() += 1;
                }
            }
            assert!(
                counts.values().all(|count| *count == 1),
                "{} breaks max-per-node: {counts:?}",
                owner.name
            );
        }
    }

    /// As the scheduler binds a pod.
    pub fn check_binding(&self, pod: &str, node: &str) {
        let racks = &self.racks_of[node];
        let is_local = match &self.owner_of(pod).kind {
            Kind::InRack(rack) => racks.contains(rack.as_str()),
            Kind::Laddered(first) => {
                first == node
                    || self.racks_of.get(first).is_some_and(|wanted| !wanted.is_disjoint(racks))
            }
            _ => true,
        };
        assert!(is_local, "{pod} is bound to {node}, outside its locality");
    }

    /// As the engine starts an effect.
    pub fn check_effect(&self, effect: &Effect) {
        let owner = self.owners.iter().find(|owner| owner.owns(&effect.pod.name()));
        let pod = self.world.engine.cache().pod(&effect.pod.uid);
        let Some((owner, pod)) = owner.zip(pod) else { return };
        if let EffectKind::Evict(event) = &effect.kind {
            self.check_eviction(owner, pod, event);
        }
        if let Some(ungate) = effect.kind.ungate() {
            self.check_release(owner, pod, ungate);
            if let Some(node) = ungate.release.node() {
                self.check_given_node(owner, pod, node);
            }
        }
    }

    fn check_eviction(&self, owner: &Owner, pod: &Pod, event: &PodEvent) {
        let (engine, name) = (&self.world.engine, pod.id.name());
        let is_replaceable = !matches!(owner.kind, Kind::Bare | Kind::Unmanaged);
        let is_allowed = match (event, self.settings.reclaim) {
            (PodEvent::PinnedPodReplaced { .. }, _) => is_replaceable,
            (PodEvent::GangEvicted { .. }, _) => owner.is_gang(),
            (PodEvent::Preempted { .. }, _) => {
                engine.policy().evicts_between_queues() && owner.kind != Kind::Unmanaged
            }
            (_, Reclaim::Never) => false,
            (_, Reclaim::Replaceable) => {
                is_replaceable
                    && !owner.is_gang()
                    && pod.workload_role() != Some(MemberRole::Driver)
            }
            (_, Reclaim::Evict) => owner.kind != Kind::Unmanaged,
        };
        assert!(is_allowed, "{name} may not be evicted");
    }

    fn check_release(&self, owner: &Owner, pod: &Pod, ungate: &Ungate) {
        let (engine, name) = (&self.world.engine, pod.id.name());
        let is_writing =
            |other: &Effect| other.pod == pod.id && matches!(other.kind, EffectKind::Update(..));
        assert!(
            !self.world.in_flight.iter().any(|(_, other)| is_writing(other)),
            "{name} has two updates in flight"
        );
        let stage = engine.quotas().member(&pod.id.uid).map(|member| member.stage);
        if self.settings.is_selected != Some(false) || stage.is_some() {
            let charged = self.settings.maxima.map(|_| Stage::Charged);
            assert_eq!(stage, charged, "{name} is released before its charge");
        }
        assert!(
            !owner.is_gang() || owner.created >= owner.replicas,
            "{name} goes before its gang is complete"
        );
        self.check_gang_release(owner, pod, ungate);
        if let Some(booking) = pod.reservation().and_then(|id| self.world.bookings.get(&id)) {
            assert!(
                booking.extent().start <= self.world.now.as_second(),
                "{name} goes before its stage"
            );
        }

        // The queue `absent` is always owed its guarantee, and `shared` has none.
        let left = "root.shared.left";
        let is_borrower = self.settings.cluster_limit
            && self.settings.absent_guarantee > 0
            && is_in_queue(pod, "root.shared")
            && !(is_in_queue(pod, left) && self.settings.guarantee_of(left) > 0);
        let could_run =
            |node: &Node| node.taints.is_empty() && node.allocatable.cpu >= pod.requests.cpu;
        assert!(
            !(is_borrower
                && owner.kind == Kind::Plain
                && engine.cache().objects().nodes().any(could_run))
                || engine.cache().position(&pod.id.uid).is_some(),
            "{name} borrows, and is released with no node"
        );
    }

    fn check_given_node(&self, owner: &Owner, pod: &Pod, node: &NodeName) {
        let (engine, name) = (&self.world.engine, pod.id.name());
        let zone = engine.cache().node(node).and_then(|node| node.label(ZONE));
        assert!(
            owner.rule() != Some(Rule::Volume)
                || matches!(owner.kind, Kind::Native(_))
                || zone.is_some_and(|zone| zone == "z0"),
            "{name} is given {node}, away from its volume"
        );
        if owner.rule() == Some(Rule::OnePerNode) {
            let is_there = |uid: PodUid| {
                uid != pod.id.uid
                    && engine.cache().pod(&uid).is_some_and(|peer| peer.node.as_ref() == Some(node))
            };
            assert!(
                self.tried.contains(&pod.id.uid) || !owner.uids().any(is_there),
                "{name} is given {node}, against its anti-affinity"
            );
        }
        let info = engine.cache().node_info(node).unwrap();
        assert!(
            info.used.cpu <= info.node().unwrap().allocatable.cpu,
            "{name} is given {node}, which is full"
        );
        if matches!(&owner.kind, Kind::Laddered(first) if **first != **node) {
            let age = self.world.now.duration_since(pod.unbound.as_ref().unwrap().created.unwrap());
            assert!(age.as_secs() >= LOCALITY_WAIT, "{name} widens too soon");
        }
        // A gang's nodes, and those of a release that is repeated, were chosen before this step. A hold
        // that lacks room can come later in the same step, so only those for executors are compared.
        let is_first_try = !self.tried.contains(&pod.id.uid) && pod.workload.is_none();
        let held = info.holds.iter().filter(|hold| matches!(hold.usable_by, UsableBy::Workload(_)));
        let taken = held.fold(info.used.cpu, |sum, hold| sum + hold.amount.cpu);
        assert!(
            !is_first_try || taken <= info.node().unwrap().allocatable.cpu,
            "{name} is given held room on {node}"
        );
    }

    /// After every step.
    pub fn check_holds(&self) {
        let (engine, now) = (&self.world.engine, self.world.now);
        if !engine.has_current_holds() || engine.next_decision(now).is_some_and(|next| next <= now)
        {
            return;
        }
        for (usable_by, _) in engine.cache().holds() {
            let is_owed = match usable_by {
                UsableBy::Workload(id) => engine
                    .cache()
                    .pod(&format!("{}-0", id.app).as_str().into())
                    .is_some_and(|driver| !driver.is_terminating()),
                UsableBy::Waiter(Waiter::Pod(uid)) | UsableBy::Preemptor(Waiter::Pod(uid), _) => {
                    engine.cache().pod(uid).is_some_and(|pod| pod.unbound.is_some())
                }
                UsableBy::Waiter(Waiter::Workload(id))
                | UsableBy::Preemptor(Waiter::Workload(id), _) => {
                    engine.waiting().any(|(pod, _)| pod.workload_id() == Some(id))
                }
                // It is given up at the next review of the orders.
                UsableBy::Order(..) => engine.next_wakeup(now).is_some(),
                UsableBy::Stage(period) => {
                    self.world.bookings.contains_key(&period.reservation)
                        && now.as_second() < period.end
                }
            };
            assert!(is_owed, "a hold has leaked: {usable_by:?}");
        }
    }
}
