//! Trying a gang's release before any of its pods goes.
//!
//! Each pod is nominated, which can be undone, and its release is sent as a dry run, so that every
//! admission webhook and policy has its say. Only when all have passed are the pods released.

use jiff::{SignedDuration, Timestamp};

use super::{Id, RECHECK};
use crate::engine::backoff::{Backoff, later};
use crate::engine::effect::{Outcome, Update};
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{AdmissionRecord, IndexSet, Pod, PodUid};
use crate::place::Placer;

use crate::workload::Request;

/// The longest pause between dry runs of a gang. Each keeps the gang's room from others, for 30 s
/// if a webhook hangs.
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone)]
pub struct DryRun {
    pods: IndexSet<PodUid>,
    untried: IndexSet<PodUid>,
    /// The pod that is tried before the others, so that a gang which is refused costs few writes.
    first: PodUid,
    /// The record of the pods that had started before, which is restored if the dry run fails.
    earlier: Option<Box<AdmissionRecord>>,
    /// How many pods had started before. The gang is complete only with them.
    started: usize,
    begins: Timestamp,
}

#[derive(Clone)]
pub struct Refusal {
    pod: PodUid,
    event: PodEvent,
    backoff: Backoff,
}

impl Engine {
    fn dry_run_of(&self, uid: &PodUid) -> Option<(&Id, &DryRun)> {
        let pod = self.cache.pod(uid)?;
        let dry_run = self.workloads.of(pod)?.dry_run.as_deref()?;
        Some((pod.workload_id()?, dry_run)).filter(|_| dry_run.pods.contains(uid))
    }

    pub(in crate::engine) fn is_in_dry_run(&self, uid: &PodUid) -> bool {
        self.dry_run_of(uid).is_some()
    }

    fn started_members(&self, id: &Id) -> impl Iterator<Item = &PodUid> {
        self.workloads.members(id).filter(|uid| !self.awaits_workload(uid))
    }

    pub(super) fn begin_dry_run(&mut self, id: &Id, request: &Request, now: Timestamp) {
        // Pods that fail together are seen to fail one by one. A spare pod is there to take the first
        // one's place at once, so it waits for a moment in case the rest follow.
        let is_spare = |uid| self.gated(uid).is_some_and(|gated| gated.spare.is_some());
        let pauses = request.started.is_some() && request.pods.iter().any(is_spare);
        let begins = if pauses { later(now, RECHECK) } else { now };
        let started = self.started_members(id).count();
        let is_wanted = (request.pods.len() > 1 || pauses) && !self.is_simulation;
        let Some(workload) = self.workloads.all.get_mut(id).filter(|_| is_wanted) else { return };
        let pods: IndexSet<_> = request.pods.iter().cloned().collect();
        let refusal = workload.gathering.as_ref().and_then(|gathering| gathering.refusal.as_ref());
        let refused = refusal.map(|refusal| &refusal.pod).filter(|uid| pods.contains(*uid));
        let first = refused.unwrap_or(request.first()).clone();
        let earlier = workload.admission.clone();
        workload.dry_run =
            Some(DryRun { untried: pods.clone(), pods, first, earlier, started, begins }.into());
    }

    /// Ends every dry run, since a simulation takes every write to succeed.
    pub(in crate::engine) fn skip_dry_runs(&mut self) {
        let all = self.workloads.all.values_mut().filter_map(|workload| workload.dry_run.take());
        for uid in all.flat_map(|dry_run| dry_run.pods).collect::<Vec<_>>() {
            self.activate(&uid);
        }
    }

    /// The pod's next write, if it is its turn.
    pub(in crate::engine) fn dry_run(&mut self, uid: &PodUid, now: Timestamp) -> Option<Update> {
        let (id, DryRun { untried, first, begins, .. }) = self.dry_run_of(uid)?;
        if !untried.contains(uid) || uid != first && untried.contains(first) {
            return None;
        }
        let (id, is_first, begins) = (id.clone(), uid == first, *begins);
        if now < begins {
            self.queue.wake_at(begins, Timer::Pod(uid.clone()));
            return None;
        }
        if is_first && self.awaits_unbound_placeholders(uid, &id) {
            return None;
        }
        let class = self.class_of_uid(uid, now)?;
        let placer = Placer::new(self.snapshot(now), &class.pod)?;
        let choice = self.cache.position(uid).and_then(|node| placer.confirm(node));
        let ungate = choice.and_then(|choice| self.ungate(&placer, &class, Some(&choice), now));
        self.spend(placer.passes_to_build());
        let Some(mut ungate) = ungate else {
            self.take_back_admission(&id, now);
            return None;
        };
        // The scheduler would count the pods nominated on a node, and not those on others, as skew.
        if class.pod.has_topology_spread() {
            ungate.renominate = false;
        }
        Some(Update::DryRun(ungate))
    }

    pub(in crate::engine) fn dry_run_answered(
        &mut self,
        uid: &PodUid,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(((id, _), pod)) = self.dry_run_of(uid).zip(self.cache.pod(uid)) else { return };
        let (id, name) = (id.clone(), pod.id.name());
        let Some(workload) = self.workloads.all.get_mut(&id) else { return };
        let refusal = &mut workload.gathering.get_or_insert_default().refusal;
        if let Outcome::Refused(cause) | Outcome::Unknown(cause) = outcome {
            let last = refusal.take().map(|refusal| refusal.backoff);
            let backoff = Backoff::after(last, LONGEST_BACKOFF, now);
            let event = PodEvent::GangRefused(name, cause);
            *refusal = Some(Refusal { pod: uid.clone(), event, backoff });
            return self.take_back_admission(&id, now);
        }
        let Some(dry_run) = &mut workload.dry_run else { return };
        dry_run.untried.swap_remove(uid);
        if dry_run.untried.is_empty() {
            self.finish_dry_run(&id, now);
        } else if dry_run.first == *uid {
            dry_run.untried.clone().iter().for_each(|uid| self.activate(uid));
        }
    }

    /// Every pod has passed, so the gang is released if it still has its pods and nodes.
    fn finish_dry_run(&mut self, id: &Id, now: Timestamp) {
        self.check_dry_run(id, now);
        if let Some(gathering) = self.workloads.gathering_mut(id) {
            gathering.refusal = None;
        }
        let workload = self.workloads.all.get_mut(id);
        let Some(dry_run) = workload.and_then(|workload| workload.dry_run.take()) else { return };
        self.hand_over_order(id, now);
        self.workloads.mark_changed(id);
        dry_run.pods.iter().for_each(|uid| self.activate(uid));
    }

    /// Gives the dry run up if one of its pods has gone or lost its node, or one that had started has gone.
    /// Returns whether it did that to the rest of a started gang.
    pub(super) fn check_dry_run(&mut self, id: &Id, now: Timestamp) -> bool {
        let Some(workload) = self.workloads.all.get(id) else { return false };
        let Some(dry_run) = &workload.dry_run else { return false };
        let has_node = |pod: &Pod| {
            let node = self.cache.position(&pod.id.uid).and_then(|name| self.cache.node(name));
            pod.is_gated() && !pod.has_other_gates() && node.is_some()
        };
        let is_sound = |uid| {
            workload.members.contains(uid)
                && !self.awaits_workload(uid)
                && self.cache.pod(uid).is_some_and(has_node)
        };
        let others = self.started_members(id).filter(|uid| !dry_run.pods.contains(*uid)).count();
        if dry_run.pods.iter().all(is_sound) && others >= dry_run.started {
            return false;
        }
        let has_started = dry_run.started > 0;
        self.take_back_admission(id, now);
        has_started
    }

    /// The gang gives back its room and quota, and waits again. Its pods then clear their nominations.
    fn take_back_admission(&mut self, id: &Id, now: Timestamp) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        let Some(dry_run) = workload.dry_run.take() else { return };
        let DryRun { pods, earlier, .. } = *dry_run;
        workload.admission = earlier;
        workload.in_waves.retain(|uid| !pods.contains(uid));
        for uid in &pods {
            self.await_workload_again(uid, now);
        }
        self.orders.note_departure();
        self.workloads.mark_changed(id);
    }

    /// Why the last dry run of the pod's gang failed.
    pub fn refusal_of_gang(&self, pod: &Pod) -> Option<&PodEvent> {
        Some(&self.workloads.of(pod)?.gathering.as_ref()?.refusal.as_ref()?.event)
    }

    /// Whether the gang is still backing off after a failed dry run. If so, its pods are told why.
    pub(super) fn backs_off_after_refusal(
        &mut self,
        id: &Id,
        request: &Request,
        now: Timestamp,
    ) -> bool {
        let gathering = self.workloads.all.get(id).and_then(|workload| workload.gathering.as_ref());
        let refusal = gathering.and_then(|gathering| gathering.refusal.clone());
        let Some(Refusal { pod, event, backoff }) = refusal
            .filter(|refusal| refusal.backoff.until > now && request.pods.contains(&refusal.pod))
        else {
            return false;
        };
        self.queue.wake_at(backoff.until, Timer::Workload(id.clone()));
        self.emit(request.first(), event.clone());
        self.emit(&pod, event);
        true
    }
}
