//! What has to hold once the faults have stopped and the cluster is at rest.

use super::invariants::{cpus, is_in_queue};
use super::owners::{Kind, Rule};
use super::run::Run;
use super::second_opinion::waits;
use super::setup::Maxima;
use crate::cache::{Cache, Hold, UsableBy, WatchEvent};
use crate::engine::{Effect, Engine, Input, Standing};
use crate::model::{Assignment, Pod, Release, Resources};
use crate::place::{self, CandidateNode, Verdict};

impl Run {
    /// Everything that fits has started, and no event that could have helped a pod was missed.
    pub fn check_nothing_waits_in_vain(&self) {
        let (now, mut engine) = (self.world.now, self.world.engine.clone());
        self.log(format_args!("holds {:?}", engine.cache().holds().collect::<Vec<_>>()));
        // A reload makes the engine decide everything again from the start.
        engine.apply(Input::Policy(engine.policy().clone()), now);
        engine.begin_simulation(now);
        for (_, Effect { pod, kind }) in engine.simulate(None, now) {
            assert!(
                kind.ungate().is_none(),
                "{} could have been released: {kind:?}\n{}",
                pod.name(),
                waits(&self.world.engine)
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
        // In a relabelling, a pod may have no queue written on it, and there are more kinds of limit.
        if !is_alone
            || self.settings.is_selected.is_some()
            || engine.cache().holds().next().is_some()
            || self.pods().any(|pod| pod.workload.is_some())
        {
            return false;
        }
        let limits = self.settings.maxima.into_iter().flat_map(Maxima::by_queue);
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
                Kind::OnePerNode
                | Kind::Skewed
                | Kind::Pinned(
                    Rule::OnePerNode | Rule::AllInOneZone | Rule::EvenOverZones | Rule::Volume,
                ) => feasible.iter().any(|node| !has_peer_on(node)),
                Kind::Laddered(first) => feasible.contains(first),
                _ => false,
            }
    }

    pub fn fresh_engine(&self) -> Engine {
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
                let member = engine.quotas().member(&pod.id.uid)?;
                let Assignment { queue, user, .. } = member.assignment();
                // The API server may have refused the record for longer than berth tries to write it.
                let is_recorded = pod.queue_info.as_ref()?.recorded_queue.is_some();
                Some((member.stage, queue.clone(), is_recorded.then(|| user.name.clone())))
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
            let own = engine.quotas().first_pod(&pod.id.namespace, &pod.app, user);
            let copy = self.first_pods.get(&pod.id.namespace, &pod.app, user);
            assert_eq!(
                own.map(|own| (own.creation_order().0.created, &own.affiliation)),
                copy.map(|copy| (copy.created, &copy.affiliation)),
                "admission's first pod"
            );
        }

        self.check_second_opinion(&mut fresh);
        if engine.cache().assumed_pods() == 0 {
            let for_executors = |engine: &Engine| -> Vec<(UsableBy, Hold)> {
                // A hold is stored on its driver only as that is released.
                let is_stored = |usable_by: &UsableBy| match usable_by {
                    UsableBy::Workload(id) => {
                        self.world.outcome(&format!("{}-0", id.app)) != "gated"
                    }
                    _ => false,
                };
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
