//! When a gang is complete, and which of its pods have to go together.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Id, Workload};
use crate::engine::backoff::later;
use crate::engine::effect::{EffectKind, Outcome, Reply};
use crate::engine::pod::Spare;
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{MemberRole, Pod, PodUid, QueueOrder, Uid};
use crate::workload::{Request, Started};

/// How long a gang may take to be created before it is called incomplete.
const GATHERING: SignedDuration = SignedDuration::from_secs(3);

/// How many of a gang's pods have succeeded. The watch leaves those out.
#[derive(Clone, Default, PartialEq)]
pub enum Finished {
    #[default]
    Unknown,
    Asked,
    AskAgain(Timestamp),
    /// The counts, by the UID of the pods' controller.
    Counted(BTreeMap<Option<Uid>, usize>),
}

impl Engine {
    pub(in crate::engine) fn finished_count_answered(
        &mut self,
        id: &Id,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        if let Some(gathering) = self.workloads.gathering_mut(id)
            && gathering.finished == Finished::Asked
        {
            gathering.finished = match outcome {
                Outcome::Ok(Reply::Finished(count)) => Finished::Counted(count.clone()),
                _ => Finished::AskAgain(later(now, GATHERING)),
            };
            self.workloads.mark_changed(id);
        }
    }

    pub(super) fn gang_size(&self, workload: &Workload) -> Option<usize> {
        let roles = workload.members.iter().filter_map(|uid| self.cache.pod(uid)?.workload_role());
        let sizes = roles.filter_map(|role| {
            if let MemberRole::Gang(size) = role { Some(size.get()) } else { None }
        });
        sizes.max()?.try_into().ok()
    }

    /// How many of the gang's pods have succeeded. A gang's id can be reused, as by a nightly Job,
    /// so unless its pods were seen to run, only those with the same owner as a waiting pod count. Bare
    /// pods cannot be told apart.
    fn finished_in_this_run(&self, workload: &Workload) -> Option<usize> {
        let Finished::Counted(counts) = &workload.gathering.as_ref()?.finished else { return None };
        let has_seen_it_run =
            |uid| self.gated(uid).is_none_or(|own| !own.awaits_workload || own.spare.is_some());
        let waiting =
            workload.members.iter().filter_map(|uid| self.cache.pod(uid)?.unbound.as_ref());
        let mut owners: BTreeSet<_> = waiting.map(|pod| &pod.owner).collect();
        if counts.keys().any(Option::is_some) {
            owners.remove(&None);
        }
        let is_running = workload.members.iter().any(has_seen_it_run);
        let own = counts.iter().filter(|(owner, _)| is_running || owners.contains(owner));
        Some(own.map(|(_, count)| count).sum())
    }

    /// A pod with a plan to preempt stays first. Recording the plan raises its `resourceVersion`, which
    /// breaks ties, so the next leader could otherwise put another pod first.
    fn in_order(&self, pods: &[&Pod]) -> Vec<QueueOrder> {
        let with_order = |pod: &&Pod| {
            let has_plan = self.preemptions.has_plan(&pod.id.uid)
                || pod.unbound.as_ref().is_some_and(|own| own.preempting.is_some());
            Some((!has_plan, self.pods.get(&pod.id.uid)?.order.clone()))
        };
        let ordered: BTreeSet<_> = pods.iter().filter_map(with_order).collect();
        ordered.into_iter().map(|(_, order)| order).collect()
    }

    /// What the gang has to start together, if it is complete. Once enough of it has started, later
    /// pods go one by one.
    pub(super) fn gang_request(&mut self, id: &Id, now: Timestamp) -> Option<Request> {
        let workload = self.workloads.all.get(id)?;
        if workload.dry_run.is_some()
            || !workload.members.iter().any(|uid| self.awaits_workload(uid))
            || self.preemptions.is_evicting_from(id)
        {
            return None;
        }
        let pods = || workload.members.iter().filter_map(|uid| self.cache.pod(uid));
        let size = self.gang_size(workload)?;
        let (waiting, started): (Vec<&Pod>, Vec<&Pod>) =
            pods().partition(|pod| self.awaits_workload(&pod.id.uid));
        let (unready, ready): (Vec<&Pod>, Vec<&Pod>) = waiting
            .iter()
            .partition(|pod| pod.has_other_gates() || self.awaits_volumes(&pod.id.uid));
        let due = self.in_order(&ready);

        // Replacements go to the domain of the pods that still run.
        let survivors =
            (!started.is_empty()).then(|| Started { domain: self.recorded_domain(workload) });
        let running = started.len();
        let first = due.first()?.clone();
        let (due, of_other_payers): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|order| self.quota.has_same_limits(first.uid(), order.uid()));
        // A new leader counts finished pods only for a gang that is incomplete without them.
        let finished = self.finished_in_this_run(workload).filter(|_| running + due.len() < size);
        let started = running + finished.unwrap_or(0);
        // A Job's last pods may have no running pod to follow. They still go as one, to be kept
        // together.
        let is_last_wave =
            survivors.is_none() && waiting.iter().any(|pod| pod.together().is_some());
        let size =
            if is_last_wave && started >= size { started + due.len().min(size) } else { size };
        // Executors whose driver was admitted whole have their room already.
        let is_running =
            running >= size || workload.driver.is_some() && workload.admission.is_some();
        if is_running || started >= size {
            let spare = if is_running { Spare::BesideRunning } else { Spare::AfterSuccess };
            for uid in due.iter().chain(&of_other_payers).map(QueueOrder::uid) {
                self.gated_mut(uid)?.spare = Some(spare);
                self.stop_awaiting(uid, now);
            }
            return None;
        }
        let present = started + due.len();
        if present < size {
            let present = present + unready.len();
            let event = match unready.first().filter(|_| present >= size) {
                Some(pod) => PodEvent::GangNotReady(pod.id.name()),
                None => PodEvent::GangIncomplete { present, size },
            };
            self.wait_for_the_rest(id, &due, &event, now);
            return None;
        }
        let details = self.cache.pod(first.uid())?.workload.as_ref()?.details.as_ref()?;
        let namespace = self.cache.objects().namespace_or_name(&id.namespace);
        let settings =
            self.policy.whole_application(&namespace, &details.labels).unwrap_or_default();
        let pods: Vec<PodUid> =
            due.iter().take(size - started).map(|order| order.uid().clone()).collect();
        let request = Request { order: first, pods, executors: None, settings, started: survivors };
        (!self.backs_off_after_refusal(id, &request, now)).then_some(request)
    }

    fn wait_for_the_rest(
        &mut self,
        id: &Id,
        present: &[QueueOrder],
        event: &PodEvent,
        now: Timestamp,
    ) {
        // A controller creates its pods in batches, so a gang is not late while they keep coming.
        let pods = present.iter().filter_map(|order| self.cache.pod(order.uid()));
        let newest = pods.map(|pod| (self.cache.waiting_since(pod, now), pod.id.uid.clone())).max();
        let Some((since, uid)) = newest else { return };
        if later(since, GATHERING) > now && !self.workloads.skips_gathering {
            self.queue.wake_at(later(since, GATHERING), Timer::Workload(id.clone()));
        } else if self.count_finished(id, &uid, now).is_some() {
            for order in present {
                self.emit(order.uid(), event.clone());
            }
        }
    }

    /// How many of the gang's pods have succeeded. `None` until the API server has answered a
    /// request, which is sent for `member`.
    pub(super) fn count_finished(
        &mut self,
        id: &Id,
        member: &PodUid,
        now: Timestamp,
    ) -> Option<usize> {
        let finished =
            &mut self.workloads.all.get_mut(id)?.gathering.get_or_insert_default().finished;
        match *finished {
            Finished::Counted(_) => return self.finished_in_this_run(self.workloads.all.get(id)?),
            Finished::Asked => {}
            Finished::AskAgain(at) if at > now && !self.workloads.skips_gathering => {
                self.queue.wake_at(at, Timer::Workload(id.clone()))
            }
            Finished::Unknown | Finished::AskAgain(_) => {
                *finished = Finished::Asked;
                self.send(
                    self.cache.pod(member)?.id.clone(),
                    EffectKind::CountFinished(id.clone()),
                );
            }
        }
        None
    }
}
