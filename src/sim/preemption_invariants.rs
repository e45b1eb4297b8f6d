//! What has to hold of preemption between queues.

use std::collections::{BTreeMap, BTreeSet};

use super::run::Run;
use crate::engine::{Effect, EffectKind, Outcome, PodEvent, Preemption, Update};
use crate::model::{MemberRole, Pod, PodUid, PreemptionRecord, Quantity, QueuePath};

/// What the run has seen of plans.
#[derive(Default)]
pub struct Plans {
    /// The victims of the records that have been stored. Each list goes together.
    recorded: BTreeSet<Vec<PodUid>>,
    /// The lists that were partly evicted when the leader changed, and that no stored record had any more.
    excused: BTreeSet<Vec<PodUid>>,
    pub preempted: BTreeSet<PodUid>,
    /// For each victim, the CPUs of its queue's running pods when the engine chose it.
    beside: BTreeMap<PodUid, BTreeMap<PodUid, Quantity>>,
}

fn queue_of(pod: &Pod) -> Option<&QueuePath> {
    pod.queue_info.as_ref()?.recorded_queue.as_ref()
}

fn is_running(pod: &Pod) -> bool {
    pod.node.is_some() && !pod.is_terminating()
}

fn running_in<'a>(
    queue: Option<&QueuePath>,
    pods: impl Iterator<Item = &'a Pod>,
) -> BTreeMap<PodUid, Quantity> {
    let own = pods.filter(|pod| is_running(pod) && queue_of(pod) == queue);
    own.map(|pod| (pod.id.uid.clone(), pod.requests.cpu)).collect()
}

fn lists_of(record: &PreemptionRecord) -> impl Iterator<Item = Vec<PodUid>> {
    record.victims.iter().map(|list| list.iter().map(|uid| (**uid).into()).collect())
}

impl Run {
    /// As the engine starts an effect.
    pub fn check_preemption(&mut self, Effect { pod, kind }: &Effect) {
        let (cache, name) = (self.world.engine.cache(), pod.name());
        match kind {
            EffectKind::DryRunEviction => {
                let queue = cache.pod(&pod.uid).and_then(queue_of);
                self.plans.beside.insert(pod.uid.clone(), running_in(queue, cache.pods_from(0)));
            }
            EffectKind::Update(_, Update::RecordPreemption(Some(text))) => {
                let lists = lists_of(&serde_json::from_str(text).unwrap()).collect::<Vec<_>>();
                for owner in &self.owners {
                    let own = cache
                        .pods_from(0)
                        .filter(|pod| owner.owns(&pod.id.name()) && is_running(pod));
                    let (victims, others): (Vec<_>, Vec<_>) =
                        own.partition(|pod| lists.concat().contains(&pod.id.uid));
                    assert!(
                        victims.len()
                            <= owner.disruptions.map_or(usize::MAX, |allowed| allowed as usize),
                        "{name} exceeds the budget of {}",
                        owner.name
                    );
                    let takes_all = owner.is_gang()
                        || victims
                            .iter()
                            .any(|pod| pod.workload_role() == Some(MemberRole::Driver));
                    let was_there = |other: &&Pod| {
                        victims.iter().any(|victim| {
                            self.plans.beside[&victim.id.uid].contains_key(&other.id.uid)
                        })
                    };
                    assert!(
                        !takes_all || !others.iter().any(was_there),
                        "{name} would split {}",
                        owner.name
                    );
                }
            }
            EffectKind::Evict(PodEvent::Preempted { .. }) => {
                assert!(
                    self.plans.recorded.iter().any(|list| list.contains(&pod.uid)),
                    "{name} is evicted with no record"
                );
            }
            _ => {}
        }
    }

    /// As an effect lands. A queue's pods that have left by themselves since the plan are taken to be there.
    pub fn check_landed_preemption(&mut self, Effect { pod, kind }: &Effect, outcome: &Outcome) {
        let stored =
            self.world.api.pods.get(&*pod.name()).and_then(|own| own.facts.unbound.as_ref());
        self.plans.recorded.extend(
            stored.iter().flat_map(|own| &own.preempting).flat_map(|record| lists_of(record)),
        );
        let (EffectKind::Evict(PodEvent::Preempted { own, .. }), Outcome::Ok(_)) = (kind, outcome)
        else {
            return;
        };
        if !self.plans.preempted.insert(pod.uid.clone()) {
            return;
        }
        let mut left = running_in(Some(own), self.pods());
        left.extend(self.plans.beside[&pod.uid].clone());
        left.retain(|uid, _| !self.plans.preempted.contains(uid));
        let cpus = left.values().fold(Quantity::ZERO, |sum, cpus| sum + *cpus);
        assert!(
            cpus >= Quantity::ONE.times(self.settings.guarantee_of(own)),
            "{own} is taken below its guarantee"
        );
        if let Some(owner) = self.owners.iter_mut().find(|owner| owner.owns(&pod.name())) {
            owner.to_create += 1;
        }
    }

    /// The next leader cannot know of a gang that was going for a claimant that has since been deleted.
    pub fn excuse_gangs_without_a_record(&mut self) {
        let records = self.pods().filter_map(|pod| pod.unbound.as_ref()?.preempting.as_deref());
        let known: BTreeSet<_> = records.flat_map(lists_of).collect();
        let begun = self
            .plans
            .recorded
            .difference(&known)
            .filter(|list| list.iter().any(|uid| self.plans.preempted.contains(uid)));
        self.plans.excused.extend(begun.cloned());
    }

    /// Once the faults have stopped for longer than any backoff.
    pub fn check_preemption_is_over(&self) {
        let (engine, plans) = (&self.world.engine, &self.plans);
        let is_there = |uid: &PodUid| self.pods().any(|pod| pod.id.uid == *uid && is_running(pod));
        for list in plans.recorded.difference(&plans.excused) {
            let has_begun = list.iter().any(|uid| plans.preempted.contains(uid));
            assert!(!has_begun || !list.iter().any(is_there), "a gang stays split");
        }
        for (pod, _) in engine.waiting().filter(|_| engine.policy().evicts_between_queues()) {
            let plan = engine.preemption_for(&pod.id.uid, self.world.now);
            // A workload waits behind the older ones of its user and queue.
            let is_first = pod.workload.is_none()
                || engine.waiting().all(|(other, _)| {
                    other.workload.is_none() || other.workload_id() == pod.workload_id()
                });
            let could_preempt =
                matches!(&plan, Some(Preemption::Possible(plan, _)) if !plan.victims.is_empty());
            assert!(
                !(is_first && could_preempt || matches!(plan, Some(Preemption::UnderWay(_)))),
                "{} still waits to preempt",
                pod.id.name()
            );
        }
    }
}
