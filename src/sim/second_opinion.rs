//! `berth queues` and `berth explain` run a fresh engine. At rest, it has to agree with the leader on
//! who waits and why, on who has quota meanwhile, and on the room that is held.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::SignedDuration;

use super::owners::Kind;
use super::run::Run;
use crate::cache::{Hold, UsableBy, Waiter};
use crate::engine::{Effect, EffectId, Engine, Input, Preemption, Wait};
use crate::model::{Pod, WaitRecord};
use crate::quota::Stage;

/// What each gated pod waits for, as the message of a failure.
pub fn waits(engine: &Engine) -> String {
    let line = |(pod, wait): (&Pod, _)| {
        let stage = engine.quotas().member(&pod.id.uid).map(|member| member.stage);
        format!(
            "{} {wait:?} {stage:?} {:?}",
            pod.id.name(),
            pod.wait_record().map(WaitRecord::record)
        )
    };
    engine.waiting().map(line).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join("\n")
}

/// `None` if a pod past the gate has one or is counted on a node, since only the leader has read that
/// pod's volumes and seen the scheduler refuse it. A Reservation's hold is left out, as it stays where
/// it was first placed.
fn holds(engine: &Engine) -> Option<BTreeMap<UsableBy, &Hold>> {
    if engine.cache().assumed_pods() > 0 {
        return None;
    }
    let is_past_gate = |by: &UsableBy| matches!(by, UsableBy::Waiter(Waiter::Pod(uid)) if !engine.cache().pod(uid).unwrap().is_gated());
    let all = engine.cache().holds().filter(|(by, _)| !matches!(by, UsableBy::Stage(_)));
    all.map(|(by, hold)| (!is_past_gate(by)).then(|| (without_user(by), hold))).collect()
}

/// Across a relabelling, the user in a gang's id is that of the pod which an engine saw first. Each of
/// the simulator's gangs has an application id of its own.
fn without_user(by: &UsableBy) -> UsableBy {
    let mut by = by.clone();
    if let UsableBy::Order(id, _)
    | UsableBy::Waiter(Waiter::Workload(id))
    | UsableBy::Preemptor(Waiter::Workload(id), _) = &mut by
    {
        Arc::make_mut(id).user = None;
    }
    by
}

impl Run {
    pub fn check_second_opinion(&self, fresh: &mut Engine) {
        let (leader, now) = (&self.world.engine, self.world.now);
        let mut released = Vec::new();
        while self.answer_reads(fresh.start_reads(now), fresh, &mut released) {}
        while self.answer_reads(fresh.simulate(None, now), fresh, &mut released) {}
        let both = || format!("{}\nagainst\n{}", waits(leader), waits(fresh));
        assert!(released.is_empty(), "a fresh engine releases {}\n{}", released.join(" "), both());
        for pod in self.pods().filter(|pod| pod.is_gated()) {
            let quota = |engine: &Engine| {
                let member = engine.quotas().member(&pod.id.uid);
                member.filter(|own| own.stage == Stage::Charged).map(|own| own.cost.clone())
            };
            assert_eq!(quota(leader), quota(fresh), "the quota of {}\n{}", pod.id.name(), both());
        }
        let reasons: BTreeMap<_, _> =
            fresh.waiting().map(|(pod, wait)| (&pod.id.uid, wait)).collect();
        for (pod, wait) in leader.waiting() {
            // What gave its quota back for lack of nodes may lack both by now, and a fresh engine stops at the first.
            let lacks_both = matches!(
                (wait, reasons[&pod.id.uid]),
                (Wait::Node | Wait::Application, Wait::Quota)
            );
            assert!(lacks_both || wait == reasons[&pod.id.uid], "the reasons differ\n{}", both());
        }
        if let Some((own, other)) = holds(leader).zip(holds(fresh)) {
            assert!(own == other, "the holds differ {own:?} {other:?}\n{}", both());
        }
    }

    /// A plan that the leader would keep at its next check is one that a new leader keeps too.
    pub fn check_plans_survive(&self) {
        let (leader, now) = (&self.world.engine, self.world.now);
        if leader.plans().next().is_none() {
            return;
        }
        let later = now + SignedDuration::from_secs(16);
        let [own, other] = [leader.clone(), self.fresh_engine()].map(|mut engine| {
            engine.begin_simulation(now);
            let mut released = Vec::new();
            while self.answer_reads(engine.start_reads(now), &mut engine, &mut released) {}
            for at in [now, later] {
                while self.answer_reads(engine.simulate(None, at), &mut engine, &mut released) {}
            }
            engine
        });
        let has_plan = |engine: &Engine, pod: &Pod| match engine.preemption_for(&pod.id.uid, later)
        {
            Some(Preemption::UnderWay(plan)) => !plan.victims.is_empty(),
            _ => false,
        };
        // Only the leader remembers the rack of a node that has been removed.
        let names_removed_node = |pod: &Pod| matches!(&self.owner_of(&pod.id.name()).kind, Kind::Laddered(node) if !self.world.api.node_facts.contains_key(node.as_str()));
        for pod in self.pods().filter(|pod| pod.node.is_none() && !names_removed_node(pod)) {
            // A fresh engine may read the conf that did not come in time for the leader.
            if self.world.reasons(&pod.id.name()).contains(&"SizeUnknown") {
                continue;
            }
            let has_started = other.cache().position(&pod.id.uid).is_some();
            assert!(
                has_started || !has_plan(&own, pod) || has_plan(&other, pod),
                "a fresh engine drops the plan of {}",
                pod.id.name()
            );
        }
    }

    /// Returns whether any of the effects was a read.
    fn answer_reads(
        &self,
        effects: Vec<(EffectId, Effect)>,
        fresh: &mut Engine,
        released: &mut Vec<String>,
    ) -> bool {
        let mut has_read = false;
        for (id, Effect { pod, kind }) in effects {
            self.log(format_args!("fresh {} {kind:?}", pod.name()));
            released.extend(kind.ungate().map(|_| pod.name().to_string()));
            if let Some(outcome) = self.world.api.read(&kind) {
                fresh.apply(Input::Done(id, outcome), self.world.now);
                has_read = true;
            }
        }
        has_read
    }
}
