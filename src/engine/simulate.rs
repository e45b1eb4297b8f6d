//! Running a copy of the engine to see what it would do. Its effects are returned, and never sent.

use jiff::Timestamp;

use super::backoff::{self, Backoff};
use super::effect::{Effect, EffectId, EffectKind, Outcome, Reply, Ungate};
use super::pod::WriteState;
use super::{Engine, Input, PodEvent, Wait};
use crate::cache::WatchEvent;
use crate::model::{Pod, PodUid};

impl Engine {
    /// Makes this copy decide as a leader whose every write is answered at once.
    pub fn begin_simulation(&mut self, now: Timestamp) {
        self.is_simulation = true;
        self.lanes = self.lanes.unlimited();
        self.cache.abandon_pod_list();
        self.skip_dry_runs();
        self.catch_up(now);
        if !std::mem::replace(&mut self.is_leader, true) {
            for uid in self.pods.keys().cloned().collect::<Vec<_>>() {
                self.note_preemption_record(&uid);
                self.note_recorded_quota(&uid);
                self.cache.changes.mark_pod(uid);
            }
            self.workloads.mark_all_changed();
            self.reservations.mark_all_changed();
        }
    }

    /// Makes this copy decide about the pod again, and give every reason anew.
    pub fn reconsider(&mut self, pod: Pod, now: Timestamp) {
        let uid = pod.id.uid.clone();
        self.apply(Input::Watch(WatchEvent::Pod(pod)), now);
        self.catch_up(now);
        self.workloads.skip_gathering();
        for uid in self.first_of_workload(&uid).cloned().into_iter().chain([uid]) {
            if let Some(pod) = self.pods.get_mut(&uid) {
                pod.write = WriteState::default();
                pod.emitted = Vec::new();
                if let Some(class) = &pod.parked_in {
                    self.parked.search_again(class);
                }
                let report = pod.wait_report.as_ref().map(|report| report.event.clone());
                if let Some(refusal @ PodEvent::ReleaseRefused(_)) = report {
                    self.expect_refusal(&uid, Wait::Release, now);
                    self.emit(&uid, refusal);
                }
                self.warn_of_options(&uid);
                self.report_hold_of(&uid);
                self.want_volumes(&uid);
                // A pod that gave its quota back for lack of a node may lack both by now.
                if self.quota.is_short(&uid) {
                    self.unpark(&uid);
                }
            }
            self.cache.changes.mark_pod(uid);
        }
    }

    /// Makes this copy leave the pod, or its workload, where the leader does while the API server
    /// refuses it a request for them.
    pub fn expect_refusal(&mut self, uid: &PodUid, wait: Wait, now: Timestamp) {
        let workload = self.cache.pod(uid).and_then(Pod::workload_id);
        if let Some(id) = workload.filter(|_| wait == Wait::Application) {
            self.workloads.expect_refusal(id);
        } else if let Some(pod) = self.pods.get_mut(uid) {
            pod.write.backoff = Some(Backoff::after(None, backoff::LONGEST, now));
        }
    }

    /// Starts the reads that gangs and drivers need to be in line, and decides nothing. The leader had
    /// those answers long ago, so a simulation has to have them before it lets any younger pod go.
    pub fn start_reads(&mut self, now: Timestamp) -> Vec<(EffectId, Effect)> {
        self.catch_up(now);
        for uid in self.pods.keys().cloned().collect::<Vec<_>>() {
            self.read_volumes(&uid, now);
        }
        self.catch_up(now);
        while self.reconcile_next_workload(now) {}
        self.lanes.dispatch(now)
    }

    /// Works until nothing more happens at `now`, or until `subject` is released, so that the cache
    /// stays as it was for that decision. Reads are left for the caller to answer.
    pub fn simulate(
        &mut self,
        subject: Option<&PodUid>,
        now: Timestamp,
    ) -> Vec<(EffectId, Effect)> {
        let (mut effects, mut is_decided) = (Vec::new(), false);
        loop {
            let has_worked = !is_decided && self.advance(now);
            if !has_worked && !is_decided {
                self.report_quota_waits(now);
            }
            let started = self.lanes.dispatch(now);
            let is_idle =
                is_decided || !has_worked && self.next_decision(now).is_none_or(|next| next > now);
            if started.is_empty() && is_idle {
                return effects;
            }
            for (id, effect) in started {
                let uid = &effect.pod.uid;
                match &effect.kind {
                    EffectKind::ReadSize(_)
                    | EffectKind::ReadVolumes(_)
                    | EffectKind::CountFinished(_)
                    | EffectKind::DryRunEviction => {}
                    EffectKind::Update(..) => match effect.kind.ungate() {
                        Some(_) if subject == Some(uid) => is_decided = true,
                        Some(ungate) => self.take_as_written(id, uid, ungate, now),
                        None => {}
                    },
                    _ => self.apply(Input::Done(id, Outcome::Ok(Reply::Empty)), now),
                }
                effects.push((id, effect));
            }
        }
    }

    fn take_as_written(&mut self, id: EffectId, uid: &PodUid, ungate: &Ungate, now: Timestamp) {
        let Some(mut pod) = self.cache.pod(uid).cloned() else { return };
        if let Some(unbound) = &mut pod.unbound {
            unbound.gated_by_us = false;
            unbound.released = Some(ungate.release.clone());
        }
        self.apply(Input::Done(id, Outcome::Ok(Reply::Written(pod.version))), now);
        self.cache.apply_pod(pod, now);
    }
}
