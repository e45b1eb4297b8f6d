//! `berth.dev/waiting`: keeping it equal to what a pod has gained by waiting.
//!
//! That depends on the order of past events, so it cannot be worked out from the cluster. A new
//! leader, `berth queues` and `berth explain` read it from this record.

use jiff::Timestamp;

use super::Engine;
use super::backoff::{self, later};
use super::effect::EffectKind;
use super::pod::{PodState, Spare, TrackedPod};
use super::queue::Timer;
use super::reporting::BRIEF_WAIT;
use crate::cache::Waiter;
use crate::model::{Pod, PodUid, Resources, WaitRecord, keys};
use crate::quota::Stage;

impl Engine {
    /// Writes the record of a pod that goes on waiting, if the stored one is out of date.
    pub(super) fn record_wait(&mut self, uid: &PodUid, now: Timestamp) {
        // A pod that has a node is about to go, and a write would make its release conflict.
        let pod = self.cache.pod(uid).filter(|_| self.cache.position(uid).is_none());
        let Some((pod, tracked)) = pod.zip(self.pods.get(uid)) else { return };
        let stored = pod.wait_record().cloned().unwrap_or_default();
        let mut wanted = self.gains_of(pod, tracked, &stored, now);
        if stored.ladder_start.is_none() && self.has_unknown_ladder_start(pod, tracked, now) {
            // Most ladders are climbed within seconds, and are not worth a write.
            let start = self.cache.waiting_since(pod, now);
            if now < later(start, BRIEF_WAIT) {
                self.queue.wake_at(later(start, BRIEF_WAIT), Timer::Pod(uid.clone()));
            } else {
                wanted.ladder_start = Some(start);
            }
        }
        // Any write, such as a dry run's nomination, would cost a workload its place among those of its second.
        if pod.version > tracked.order.version() && self.request_led_by(uid).is_some() {
            wanted.first_version.get_or_insert(tracked.order.version());
        }
        if wanted == stored {
            return;
        }
        wanted.first_version.get_or_insert(tracked.order.version());
        let (id, write) = (pod.id.clone(), (pod.version, wanted.record()));
        if let Some(tracked) = self.pods.get_mut(uid)
            && tracked.last_wait_record.as_deref() != Some(&write)
        {
            let record = tracked.last_wait_record.insert(write.into()).1.clone();
            self.send(id, EffectKind::annotate(keys::WAITING, record));
        }
    }

    /// For a pod that has been bound. A release removes the record itself, but a pod can get one past the gate.
    pub(super) fn remove_wait_record(&mut self, pod: &TrackedPod) {
        if matches!(&pod.state, PodState::Released(released) if released.has_wait_record) {
            self.send(pod.id.clone(), EffectKind::Annotate(vec![(keys::WAITING, None)]));
        }
    }

    /// A write of the pod's annotations has failed for good. If that was its record, it is sent again later.
    pub(super) fn annotation_failed(&mut self, uid: &PodUid, now: Timestamp) {
        if self.pods.get_mut(uid).and_then(|pod| pod.last_wait_record.take()).is_some() {
            self.queue.wake_at(later(now, backoff::LONGEST), Timer::Pod(uid.clone()));
        }
    }

    /// Whatever the engine has no newer knowledge of stays as it is `stored`.
    fn gains_of(
        &self,
        pod: &Pod,
        tracked: &TrackedPod,
        stored: &WaitRecord,
        now: Timestamp,
    ) -> WaitRecord {
        let uid = &pod.id.uid;
        let mut gains = WaitRecord { quota: None, ..stored.clone() };
        gains.is_spare = tracked.gated().is_some_and(|own| own.spare == Some(Spare::AfterSuccess));
        gains.is_left_behind |= tracked.gated().is_some_and(|own| own.is_left_behind);
        let waiter = match pod.workload_id().filter(|_| self.awaits_workload(uid)) {
            Some(id) if self.request_led_by(uid).is_some() || *stored != WaitRecord::default() => {
                gains.quota = self.quota_to_record(id, uid, stored);
                gains.is_starved = self.workloads.is_starved(id);
                gains.ordered_at = self.order_start_to_record(id);
                Waiter::Workload(id.clone())
            }
            Some(_) => return gains,
            None => {
                let class = tracked.parked_in.as_ref();
                // A pod keeps its quota while it waits for a node only if room was promised to it.
                let has_quota = self.quota.stage_of(uid) == Some(Stage::Charged);
                gains.quota = (class.is_some() && pod.is_gated() && has_quota)
                    .then(|| Resources::clone(&pod.requests));
                gains.is_starved |=
                    class.is_some_and(|class| self.parked.starved_pod(class) == Some(uid));
                Waiter::Pod(uid.clone())
            }
        };
        if let Some(attempt) = self.late_holds.attempt_for(&waiter) {
            gains.has_hold = attempt.is_held();
            gains.hold_lifted_until = attempt.lifted_until(now);
        } else if self.is_in_line_for_quota(uid)
            || matches!(waiter, Waiter::Pod(_)) && !self.late_holds.needs_review
        {
            // A workload loses its hold for a moment at each trial, and a write would cause another trial.
            gains.has_hold = false;
        }
        gains
    }

    /// Whether the pod is on a ladder that did not simply start with the pod's creation.
    fn has_unknown_ladder_start(&self, pod: &Pod, tracked: &TrackedPod, now: Timestamp) -> bool {
        let uid = &pod.id.uid;
        let has_ladder = pod.together().is_some()
            || pod.options().is_some_and(|options| options.locality.has_ladder());
        let is_on_it = tracked.parked_in.is_some()
            || self.request_led_by(uid).is_some() && self.workloads.has_been_tried(pod);
        has_ladder
            && is_on_it
            && pod.is_gated()
            && (self.quota.stage_of(uid).is_some() || self.cache.was_held_back(pod, now))
    }
}
