//! Which pods may be victims, each by itself and all together.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::engine::Engine;
use crate::engine::disruptions::SpentBudgets;
use crate::model::{IndexSet, MemberRole, Pod, PodUid, QueuePath, WorkloadId};
use crate::preemption::{self, Application, Candidates, ClassId, Obstacle, Victim};

/// A pod that takes longer to go is the last choice of victim, or one tenant could keep another waiting for days.
pub const LONG_GRACE: SignedDuration = SignedDuration::from_mins(5);

/// Adds bound pods of other queues to the candidates, unless some rule protects them.
pub struct Screening<'a> {
    engine: &'a Engine,
    spent: &'a SpentBudgets,
    now: Timestamp,
    /// The last pod that got a class. One owner's pods are listed side by side, so the next can mostly share it.
    last: Option<Screened<'a>>,
    /// How many times a pod has been matched against a budget.
    pub matches: usize,
}

#[derive(Clone, Copy)]
struct Screened<'a> {
    pod: &'a Pod,
    queue: &'a QueuePath,
    /// Whether its namespace has a `PodDisruptionBudget`. If not, labels cannot change a pod's class.
    has_budgets: bool,
    class: Result<ClassId, Obstacle>,
}

/// Whether they differ in nothing that decides their queue.
pub fn are_siblings(one: &Pod, other: &Pod) -> bool {
    Arc::ptr_eq(&one.common, &other.common) && one.id.namespace == other.id.namespace
}

impl<'a> Screening<'a> {
    pub fn new(engine: &'a Engine, spent: &'a SpentBudgets, now: Timestamp) -> Self {
        Self { engine, spent, now, last: None, matches: 0 }
    }

    pub fn add(
        &mut self,
        candidates: &mut Candidates,
        pod: &'a Pod,
        queue: &'a QueuePath,
        node: Option<usize>,
    ) -> Result<(), Obstacle> {
        let Self { engine, now, .. } = *self;
        let own = &pod.queue_info.as_ref().ok_or(Obstacle::Protected)?.disruption;
        let is_in_its_period =
            || pod.names_a_reservation() && engine.cache.hold_access(pod, now).period_end.is_some();
        if !own.is_evictable || pod.is_daemon() || is_in_its_period() {
            return Err(Obstacle::Protected);
        }
        let min_run_time = engine.policy.preemption().unwrap_or_default().min_run_time;
        if !min_run_time.is_zero()
            && now.as_second() - Timestamp::from(pod.started).as_second() < min_run_time.as_secs()
        {
            return Err(Obstacle::TooYoung);
        }
        if engine.refusals.spares(&pod.id, now) {
            return Err(Obstacle::Refused);
        }
        let alike = self.last.filter(|last| {
            are_siblings(last.pod, pod)
                && (last.pod.priority, last.queue) == (pod.priority, queue)
                && (!last.has_budgets || last.pod.labels == pod.labels)
        });
        if let Some(Screened { class, .. }) = alike {
            candidates.add(pod, class?, node);
            return Ok(());
        }
        let mut new_class = || {
            let victim = Victim {
                pod,
                queue,
                budget: engine.budget_of(pod, self.spent)?,
                allows_preemption: engine.cache.disruptions.allows_preemption(own),
                is_slow: i64::from(own.grace_seconds) > LONG_GRACE.as_secs(),
            };
            candidates.add_class(&engine.quota.cache.tree, &victim, |id| engine.application(id))
        };
        let class = new_class();
        let budgets = engine.cache.disruptions.budgets_in(&pod.id.namespace);
        self.matches += budgets;
        self.last = Some(Screened { pod, queue, has_budgets: budgets > 0, class });
        candidates.add(pod, class?, node);
        Ok(())
    }
}

impl Engine {
    fn application(&self, id: &Arc<WorkloadId>) -> Application {
        let (mut application, mut staying) = (Application::default(), 0_usize);
        for pod in self.workloads.members(id).filter_map(|uid| self.cache.pod(uid)) {
            let uid = &pod.id.uid;
            match pod.workload_role() {
                _ if self.cache.position(uid).is_none() => {}
                Some(MemberRole::Gang(_)) => application.gang += 1,
                _ => {
                    application.executors += 1;
                    staying += usize::from(!self.preemptions.evictions.contains_key(uid));
                }
            }
        }
        Application {
            spare: staying.saturating_sub(self.workloads.minimum_executors(id)),
            ..application
        }
    }

    /// Checks every rule about the victims. Whether the claimant then fits the nodes is left to the caller.
    pub(super) fn check_victims(
        &self,
        mut candidates: Candidates,
        victims: &IndexSet<&PodUid>,
        short: &[SmolStr],
        spent: &SpentBudgets,
        now: Timestamp,
    ) -> Result<(), Obstacle> {
        let mut screening = Screening::new(self, spent, now);
        for uid in victims {
            let pod = self.cache.pod(uid).filter(|pod| pod.node.is_some() && !pod.is_terminating());
            let queue = self.quota.cache.member(uid).map(|member| &member.assignment().queue);
            let (pod, queue) = pod.zip(queue).ok_or(Obstacle::NotWhole)?;
            screening.add(&mut candidates, pod, queue, None)?;
        }
        preemption::check(&candidates, short)
    }
}
