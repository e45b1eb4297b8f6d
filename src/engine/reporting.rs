//! Telling a waiting pod, and its workload's owner, why it waits.
//!
//! Events are all that a user with rights in one namespace can read. The API server drops them after an hour,
//! so the reason that still holds is sent again before then.

use jiff::{SignedDuration, Timestamp};

use super::backoff::later;
use super::effect::EffectKind;
use super::event::Reason;
use super::pod::{SentReport, WaitReport};
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::model::{IndexMap, MemberRole, PodUid};
use crate::quota::{Shortfall, Stage};

const REPEAT_PERIOD: SignedDuration = SignedDuration::from_mins(50);
/// The least time before a pod is told of a reason that has come back. It doubles each time, up to
/// [`SLOWEST_CORRECTION`], as a pod can go back and forth between reasons.
const FIRST_CORRECTION: SignedDuration = SignedDuration::from_secs(10);
const SLOWEST_CORRECTION: SignedDuration = SignedDuration::from_mins(5);
/// How many owners of one gang's pods are told.
const MOST_OWNERS: usize = 16;
/// How many pods one step tells why they wait for quota.
const REPORTS_PER_STEP: usize = 64;
/// Of a burst in one namespace, this many pods are told at once that they wait for quota. The others are told
/// after [`BRIEF_WAIT`], since each Event is a write to the API server and many pods have gone by then.
const PROMPT_REPORTS: u32 = 20;
pub const BRIEF_WAIT: SignedDuration = SignedDuration::from_secs(10);

impl Engine {
    /// Gives an unbound pod an Event, unless it has had one for that reason.
    pub(super) fn emit(&mut self, uid: &PodUid, event: PodEvent) {
        let (reason, is_leader) = (Reason::from(&event), self.is_leader);
        let Some(pod) = self.pods.get_mut(uid).filter(|_| is_leader) else { return };
        let is_new = !pod.emitted.contains(&reason);
        if reason.wait().is_some() && pod.gated().is_some() {
            let earlier = pod.wait_report.take().and_then(|report| report.last_sent);
            let last_sent = if is_new {
                Some(SentReport { reason, at: None, pause: FIRST_CORRECTION })
            } else {
                earlier
            };
            pod.wait_report =
                Some(WaitReport { event: event.clone(), wait: None, last_sent }.into());
        }
        if is_new {
            pod.emitted.push(reason);
            self.send_event(uid, event);
        }
    }

    /// Tells some of the pods that were left waiting which limit stops them.
    pub(super) fn report_quota_waits(&mut self, now: Timestamp) {
        if self.quota.cache.may_grant()
            || self.workloads.has_changed()
            || self.reservations.has_work()
        {
            return;
        }
        let count = self.quota.unreported.len().min(REPORTS_PER_STEP);
        for uid in self.quota.unreported.split_off(self.quota.unreported.len() - count) {
            if let Some(limit) = self.limit_ahead_of(&uid) {
                self.emit(&uid, PodEvent::WaitingInLine(format!("quota in {limit}")));
                // With a record of a hold, a new leader would let it pass the line.
                self.record_wait(&uid, now);
            } else if self.quota.stage_of(&uid) == Some(Stage::Waiting)
                && !self.borrow_held_quota(&uid, now)
            {
                match self.shortfall_of(&uid) {
                    Some(shortfall) if shortfall.can_never_fit() => {
                        self.emit(&uid, PodEvent::NeverFitsQuota(shortfall))
                    }
                    Some(shortfall) => self.report_shortfall(&uid, shortfall, now),
                    None => {}
                }
            }
        }
    }

    fn report_shortfall(&mut self, uid: &PodUid, shortfall: Shortfall, now: Timestamp) {
        let Some((pod, tracked)) = self.cache.pod(uid).zip(self.pods.get(uid)) else { return };
        let due = later(self.cache.waiting_since(pod, now), BRIEF_WAIT);
        if now < due && !tracked.emitted.contains(&Reason::WaitingForQuota) {
            let told = self.quota.prompt_reports.entry(pod.id.namespace.clone()).or_default();
            if *told == PROMPT_REPORTS {
                self.queue.wake_at(due, Timer::QuotaReport(uid.clone()));
                return;
            }
            *told += 1;
        }
        self.emit(uid, PodEvent::WaitingForQuota(shortfall));
    }

    fn send_event(&mut self, uid: &PodUid, event: PodEvent) {
        let Some(pod) = self.pods.get(uid).map(|pod| pod.id.clone()) else { return };
        if Reason::from(&event).wait().is_some() || matches!(event, PodEvent::NodesOrdered(_)) {
            self.tell_owners(uid, &event);
        }
        self.send(pod, EffectKind::Event(event));
    }

    /// Copies the Event to the workload's owners, so that `kubectl describe job` says why a gang
    /// waits. Only the Events of one pod of each workload are copied.
    fn tell_owners(&mut self, uid: &PodUid, event: &PodEvent) {
        let Some(pod) = self.cache.pod(uid).filter(|_| self.awaits_workload(uid)) else { return };
        let Some(member) = &pod.workload else { return };
        let speaker = self.first_of_workload(uid).or_else(|| {
            self.workloads.members(&member.id).find(|other| self.awaits_workload(other))
        });
        if member.role != MemberRole::Driver && speaker != Some(uid) {
            return;
        }
        let mut owners = IndexMap::default();
        let others = self.workloads.members(&member.id).filter_map(|uid| self.cache.pod(uid));
        for pod in [pod].into_iter().chain(others) {
            let details = pod.workload.as_ref().and_then(|member| member.details.as_ref());
            if let Some(owner) = details.and_then(|details| details.owner.as_ref())
                && owners.len() < MOST_OWNERS
            {
                owners.entry(owner.uid.clone()).or_insert_with(|| (pod.id.clone(), owner.clone()));
            }
        }
        for (pod, owner) in owners.into_values() {
            self.send(pod, EffectKind::OwnerEvent(owner.into(), event.clone()));
        }
    }

    pub(super) fn repeat_wait_reports(&mut self, now: Timestamp) {
        let told = self.pods.iter().filter(|(_, pod)| pod.wait_report.is_some());
        for uid in told.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.repeat_wait_report(&uid, now);
        }
    }

    fn repeat_wait_report(&mut self, uid: &PodUid, now: Timestamp) {
        let wait =
            self.cache.pod(uid).filter(|pod| pod.is_gated()).map(|pod| self.last_found_wait(pod));
        let shortfall =
            self.is_behind_pod_without_quota(uid).then(|| self.shortfall_of(uid)).flatten();
        let Some(pod) = self.pods.get_mut(uid) else { return };
        // The report is dropped once the pod is released, or waits for something else.
        pod.wait_report
            .take_if(|report| wait.is_none_or(|wait| *report.wait.get_or_insert(wait) != wait));
        let Some(report) = &mut pod.wait_report else { return };
        let of_class = shortfall.map(PodEvent::WaitingForQuota);
        let event = of_class.as_ref().unwrap_or(&report.event);
        let reason = Reason::from(event);
        let mut pause = SLOWEST_CORRECTION;
        if let Some(sent) = &mut report.last_sent {
            let period = if sent.reason == reason { REPEAT_PERIOD } else { sent.pause };
            if now < later(*sent.at.get_or_insert(now), period) {
                return;
            }
            pause = pause.min(sent.pause * 2);
        }
        report.last_sent = Some(SentReport { reason, at: Some(now), pause });
        let event = match event.clone() {
            PodEvent::WaitingForQuota(old) => {
                PodEvent::WaitingForQuota(self.shortfall_of(uid).unwrap_or(old))
            }
            other => other,
        };
        self.send_event(uid, event);
    }
}
