//! `berth queues` and `berth explain` run a fresh engine. At rest, it has to agree with the leader on
//! who waits, and on who has quota meanwhile.

use std::collections::BTreeSet;

use super::run::Run;
use crate::engine::{Effect, EffectId, Engine, Input};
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
