//! Plans as Events, metrics and explanations report them.

use jiff::Timestamp;

use crate::engine::Engine;
use crate::model::{PlannedRoom, PodUid, PreemptionRecord, QueuePath};
use crate::preemption::{Obstacles, PlanSummary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PlanOutcome {
    Done,
    Failed,
    Audited,
}

/// What preemption does for one waiting pod.
pub enum Preemption {
    UnderWay(PlanSummary),
    /// With the time before which it cannot start, for its delay, a backoff or `evictionsPerMinute`.
    Possible(PlanSummary, Timestamp),
    Impossible(Obstacles),
}

impl Engine {
    /// The plans under way, each with its claimant's queue.
    pub fn plans(&self) -> impl Iterator<Item = (&QueuePath, PlanSummary)> {
        self.preemptions.plans.values().map(|plan| (&plan.queue, self.summary_of(&plan.record)))
    }

    /// Victims that have gone are left out.
    pub(super) fn summary_of(&self, record: &PreemptionRecord) -> PlanSummary {
        let victims = record.victims.iter().flatten().filter_map(|uid| {
            let uid = PodUid::from(&**uid);
            Some((
                self.cache.pod(&uid)?.id.clone(),
                self.quota.cache.member(&uid)?.assignment().queue.clone(),
            ))
        });
        PlanSummary {
            victims: victims.collect(),
            nodes: PlannedRoom::by_node(&record.room).into_keys().cloned().collect(),
            short: record.short.clone(),
        }
    }
}
