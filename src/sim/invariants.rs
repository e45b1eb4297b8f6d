//! What has to hold: some things after every step, and others once the faults have stopped.
//!
//! Wherever it can, a check goes by the objects in the model API server, and not by the engine.

use std::collections::BTreeMap;

use super::owners::{Kind, Rule};
use super::run::Run;
use super::setup::{LEAVES, LIMITED, LOCALITY_WAIT, ZONE};
use crate::cache::{Cache, Hold, UsableBy, Waiter, WatchEvent};
use crate::engine::{Effect, EffectKind, Engine, Input, PodEvent, Standing};
use crate::model::{MemberRole, Node, Pod, PodUid, Quantity, Release, Resources};
use crate::place::{self, CandidateNode, Verdict};
use crate::quota::Stage;
use crate::reservation::Reclaim;

fn cpus(count: u32) -> Quantity {
    Quantity::ONE.times(count)
}

fn is_in_queue(pod: &Pod, queue: &str) -> bool {
    let recorded = pod.queue_info.as_ref().and_then(|info| info.recorded_queue.as_ref());
    recorded.is_some_and(|own| own.is_within(queue))
}

impl Run {
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.world.api.pods.values().map(|pod| &pod.facts)
    }

    /// Of the pods that are past the gate.
    fn cpu_used_in(&self, queue: &str) -> Quantity {
        let released = self.pods().filter(|pod| !pod.is_gated() && is_in_queue(pod, queue));
        released.fold(Quantity::ZERO, |sum, pod| sum + pod.requests.cpu)
    }

    /// After every release that lands.
    pub fn check_limits(&self) {
        for (queue, max) in
            LIMITED.into_iter().zip(self.highest_maxima).filter(|_| self.settings.maxima.is_some())
        {
            assert!(self.cpu_used_in(queue) <= cpus(max), "{queue} is over its limit of {max}");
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
        let (engine, name, owner) = (
            &self.world.engine,
            &effect.pod.name(),
            self.owners.iter().find(|owner| owner.owns(&effect.pod.name())),
        );
        let Some((owner, pod)) = owner.zip(engine.cache().pod(&effect.pod.uid)) else { return };
        if let EffectKind::Evict(event) = &effect.kind {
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
        let Some(ungate) = effect.kind.ungate() else { return };
        let is_writing = |other: &Effect| {
            other.pod == effect.pod && matches!(other.kind, EffectKind::Update(..))
        };
        assert!(
            !self.world.in_flight.iter().any(|(_, other)| is_writing(other)),
            "{name} has two updates in flight"
        );
        let stage = engine.quotas().member(&effect.pod.uid).map(|member| member.stage);
        assert_eq!(
            stage,
            self.settings.maxima.map(|_| Stage::Charged),
            "{name} is released before its charge"
        );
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
        let is_borrower = self.settings.cluster_limit
            && self.settings.guarantees[1] > 0
            && is_in_queue(pod, "root.shared")
            && !(is_in_queue(pod, LEAVES[1]) && self.settings.guarantee_of(LEAVES[1]) > 0);
        let could_run =
            |node: &Node| node.taints.is_empty() && node.allocatable.cpu >= pod.requests.cpu;
        assert!(
            !(is_borrower
                && owner.kind == Kind::Plain
                && engine.cache().objects().nodes().any(could_run))
                || engine.cache().position(&pod.id.uid).is_some(),
            "{name} borrows, and is released with no node"
        );
        let Some(node) = ungate.release.node() else { return };
        let zone = engine.cache().node(node).and_then(|node| node.label(ZONE));
        assert!(
            owner.rule() != Some(Rule::Volume)
                || matches!(owner.kind, Kind::Native(_))
                || zone.is_some_and(|zone| zone == "z0"),
            "{name} is given {node}, away from its volume"
        );
        if owner.rule() == Some(Rule::OnePerNode) {
            let mut peers = (0..owner.created)
                .map(|index| PodUid::from(format!("{}-{index}", owner.name).as_str()));
            let is_there = |uid: PodUid| {
                uid != pod.id.uid
                    && engine.cache().pod(&uid).is_some_and(|peer| peer.node.as_ref() == Some(node))
            };
            assert!(
                self.tried.contains(&pod.id.uid) || !peers.any(is_there),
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
        let is_first_try = !self.tried.contains(&effect.pod.uid) && pod.workload.is_none();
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
                UsableBy::Waiter(Waiter::Pod(uid)) => {
                    engine.cache().pod(uid).is_some_and(|pod| pod.unbound.is_some())
                }
                UsableBy::Waiter(Waiter::Workload(id)) => {
                    engine.waiting().any(|(pod, _)| pod.workload_id() == Some(id))
                }
                // It is given up at the next review of the orders.
                UsableBy::Order(..) => engine.next_wakeup(now).is_some(),
                UsableBy::Preemptor(Waiter::Pod(uid), _) => {
                    engine.cache().pod(uid).is_some_and(|pod| pod.unbound.is_some())
                }
                UsableBy::Preemptor(Waiter::Workload(id), _) => {
                    engine.waiting().any(|(pod, _)| pod.workload_id() == Some(id))
                }
                UsableBy::Stage(period) => {
                    self.world.bookings.contains_key(&period.reservation)
                        && now.as_second() < period.end
                }
            };
            assert!(is_owed, "a hold has leaked: {usable_by:?}");
        }
    }

    /// Everything that fits has started, and no event that could have helped a pod was missed.
    pub fn check_nothing_waits_in_vain(&self) {
        let (now, mut engine) = (self.world.now, self.world.engine.clone());
        self.log(format_args!("holds {:?}", engine.cache().holds().collect::<Vec<_>>()));
        // A reload makes the engine decide everything again from the start.
        engine.apply(Input::Policy(engine.policy().clone()), now);
        engine.begin_simulation(now);
        for (_, Effect { pod, kind }) in engine.simulate(None, now) {
            let waits = || {
                let waiting = self.world.engine.waiting().map(|(pod, wait)| {
                    let stage =
                        self.world.engine.quotas().member(&pod.id.uid).map(|member| member.stage);
                    format!("{} {wait:?} {stage:?}", pod.id.name())
                });
                waiting.collect::<Vec<_>>().join("\n")
            };
            assert!(
                kind.ungate().is_none(),
                "{} could have been released: {kind:?}\n{}",
                pod.name(),
                waits()
            );
        }

        let engine = &self.world.engine;
        for pod in self.pods().filter(|pod| pod.unbound.is_some()) {
            let (name, feasible) = (&pod.id.name(), self.feasible_nodes(pod));
            self.check_not_kept_out_by_placeholder(pod);
            if pod.is_gated() {
                assert!(
                    !self.could_start(pod, &feasible),
                    "{name} fits, and is gated: {:?}",
                    engine.wait_of(pod)
                );
            } else if self.calls_extender(name)
                && !feasible.is_empty()
                && engine.cache().position(&pod.id.uid).is_none()
            {
                // The scheduler itself tries again when a pod is deleted, but knows nothing of holds and rungs.
                let candidates: Vec<_> =
                    feasible.iter().map(|name| CandidateNode { name, node: None }).collect();
                let verdict = place::filter(engine.snapshot(now), pod, &candidates);
                let was_refused = self.refused_by_extender.contains(&**name);
                assert!(
                    !was_refused || matches!(verdict, Verdict::Refused(_)),
                    "{name} would pass /filter, and was not woken"
                );
            }
        }
    }

    /// By the API server's objects alone, in the cases that need none of berth's rules to judge.
    fn could_start(&self, pod: &Pod, feasible: &[String]) -> bool {
        let engine = &self.world.engine;
        // Other gated pods may have quota, and holds may have quota and room.
        let is_alone = self.pods().all(|other| other.id == pod.id || other.node.is_some());
        if !is_alone
            || engine.cache().holds().next().is_some()
            || self.pods().any(|pod| pod.workload.is_some())
        {
            return false;
        }
        let limits = LIMITED.into_iter().zip(self.settings.maxima.into_iter().flatten());
        let has_quota = limits
            .filter(|(queue, _)| is_in_queue(pod, queue))
            .all(|(queue, max)| self.cpu_used_in(queue) + pod.requests.cpu <= cpus(max));
        let owner = self.owner_of(&pod.id.name());
        let has_peer_on = |node: &String| {
            self.pods()
                .any(|peer| owner.owns(&peer.id.name()) && peer.node.as_deref() == Some(node))
        };
        has_quota
            && match &owner.kind {
                Kind::Plain
                | Kind::Native(_)
                | Kind::Brief
                | Kind::Spread
                | Kind::Packed
                | Kind::InRack(_)
                | Kind::BestFit => !feasible.is_empty(),
                Kind::OnePerNode | Kind::Skewed => feasible.iter().any(|node| !has_peer_on(node)),
                Kind::Pinned(
                    Rule::OnePerNode | Rule::AllInOneZone | Rule::EvenOverZones | Rule::Volume,
                ) => feasible.iter().any(|node| !has_peer_on(node)),
                Kind::Laddered(first) => feasible.contains(first),
                _ => false,
            }
    }

    fn fresh_engine(&self) -> Engine {
        let (api, now) = (&self.world.api, self.world.now);
        let mut engine = Engine::new(self.world.engine.policy().clone(), Cache::default());
        let nodes = api.node_facts.values().cloned().map(WatchEvent::Node);
        let pods = self.pods().chain(api.placeholders.values().map(|one| &one.facts));
        let budgets = api.budgets.values().cloned().map(WatchEvent::Budget);
        for event in nodes.chain(budgets).chain(pods.cloned().map(WatchEvent::Pod)) {
            engine.apply(Input::Watch(event), now);
        }
        for (id, booking) in &self.world.bookings {
            engine.apply(
                Input::Reservation(id.clone(), Some(Standing::Booked(booking.clone()))),
                now,
            );
        }
        engine
    }

    /// A fresh engine rebuilds equal state, and that state is the API server's.
    pub fn check_at_rest(&self) {
        self.check_nothing_waits_in_vain();
        let (engine, now, mut fresh) = (&self.world.engine, self.world.now, self.fresh_engine());
        fresh.begin_simulation(now);
        // A pod that was woken is assumed on a node until the scheduler tries it.
        if engine.cache().assumed_pods() == 0 {
            assert_eq!(engine.cache().totals(), fresh.cache().totals());
        }
        for pod in self.pods().filter(|pod| !pod.is_gated()) {
            let charge = |engine: &Engine| {
                engine
                    .quotas()
                    .member(&pod.id.uid)
                    .map(|member| (member.stage, member.assignment().clone()))
            };
            assert_eq!(charge(engine), charge(&fresh), "of {}", pod.id.name());
            let is_nominated = pod
                .unbound
                .as_ref()
                .is_some_and(|unbound| matches!(unbound.released, Some(Release::Nominated(_))));
            assert!(!is_nominated, "{} has failed, and keeps its nomination", pod.id.name());
        }
        // A pod that is an application by itself has no followers.
        for pod in self.pods().filter(|pod| self.owner_of(&pod.id.name()).kind != Kind::Bare) {
            let Some(user) = pod.queue_info.as_ref().and_then(|info| info.user.as_ref()) else {
                continue;
            };
            let first = engine
                .quotas()
                .first_pod(&pod.id.namespace, &pod.app, user)
                .map(|member| member.order.uid());
            assert_eq!(
                first,
                self.first_pods.get(&pod.id.namespace, &pod.app, user).map(|first| &first.uid),
                "admission's first pod"
            );
        }

        // A fresh engine may admit other workloads, as it may give out the waiting pods' quota anew.
        if fresh.simulate(None, now).iter().all(|(_, effect)| effect.kind.ungate().is_none())
            && engine.cache().assumed_pods() == 0
        {
            let for_executors = |engine: &Engine| -> Vec<(UsableBy, Hold)> {
                // A hold is stored on its driver only as that is released.
                let is_stored = |usable_by: &UsableBy| matches!(usable_by, UsableBy::Workload(id) if self.world.outcome(&format!("{}-0", id.app)) != "gated");
                let holds = engine.cache().holds().filter(|(usable_by, _)| is_stored(usable_by));
                holds.map(|(usable_by, hold)| (usable_by.clone(), hold.clone())).collect()
            };
            assert_eq!(for_executors(engine), for_executors(&fresh));
        }
    }

    /// Once every pod has gone and every booking is over.
    pub fn check_nothing_is_left(&self) {
        let engine = &self.world.engine;
        assert_eq!(engine.cache().totals(), self.fresh_engine().cache().totals());
        assert!(
            engine.cache().holds().next().is_none() && !engine.cache().has_held_room(),
            "a hold has leaked"
        );
        for (path, queue) in engine.quotas().tree.all() {
            assert_eq!(
                [&queue.used.resources, &queue.waiting, &queue.unbound],
                [&Resources::default(); 3],
                "in {path}"
            );
        }
        assert!(self.world.api.placeholders.is_empty(), "a placeholder outlives its order");
        assert_eq!(*engine.cache().guessed(), Resources::default());
        assert_eq!(engine.leftovers(), [""; 0]);
    }
}
