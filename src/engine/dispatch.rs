//! Which part of the engine each timer and each outcome is for.

use jiff::Timestamp;

use super::effect::{Effect, EffectKind, Outcome};
use super::queue::Timer;
use super::{Engine, PodEvent};

impl Engine {
    /// Returns whether a timer was due.
    pub(super) fn fire_timer(&mut self, now: Timestamp) -> bool {
        self.quota.approvals.expire(&mut self.quota.cache, now);
        let Some(timer) = self.queue.pop_due(now) else { return false };
        self.spend(0);
        match timer {
            Timer::Pod(uid) => self.activate(&uid),
            Timer::Guess(uid) => self.give_up_guess(&uid, now),
            Timer::Guard => self.reservations.guard.is_stale = true,
            Timer::LateHolds => self.late_holds.needs_review = true,
            Timer::QuotaLapse(uid) => self.cache.changes.mark_pod(uid),
            Timer::QuotaReport(uid) => _ = self.quota.unreported.insert(uid),
            Timer::Workload(id) => self.workloads.mark_changed(&id),
            Timer::QuotaLine(id) => self.workloads.recheck_quota_wait(&id),
            Timer::SharedLimits => self.recheck_shared_limits(now),
            Timer::ExceededLimits => self.recheck_grants(),
            Timer::Reservation(id) => self.reservations.mark_changed(&id),
            Timer::Entitlements => self.retry_workloads_whose_entitlement_changed(now),
            Timer::Orders => self.orders.note_change(),
            Timer::Plan(first) => self.preemptions.mark_changed(&first),
            Timer::Eviction(uid) => self.retry_eviction(&uid, now),
            Timer::Borrowers => self.lend_held_quota(now),
            Timer::Withdrawals => self.wake_pods_behind_withdrawals(now),
            Timer::DeletionCosts => self.correct_deletion_costs(now),
        }
        true
    }

    pub(super) fn take_outcome(
        &mut self,
        Effect { pod, kind }: Effect,
        outcome: Outcome,
        now: Timestamp,
    ) {
        match kind {
            EffectKind::Update(_, update) => self.update_answered(&pod.uid, &update, outcome, now),
            EffectKind::Evict(event) => {
                match event {
                    PodEvent::Preempted { .. } => self.preemption_answered(&pod.uid, &outcome, now),
                    PodEvent::Reclaimed(_) | PodEvent::ReclaimedWithGang => {
                        self.reclaim_answered(&pod, &outcome, now)
                    }
                    _ => {}
                }
                if matches!(outcome, Outcome::Ok(_)) {
                    self.send(pod, EffectKind::Event(event));
                }
            }
            EffectKind::DryRunEviction => {
                self.dry_run_answered_for_plan(&pod, &outcome, now);
                self.dry_run_answered_for_reservation(&pod, &outcome, now);
            }
            EffectKind::FindVictims(_) => self.search_solved(outcome),
            EffectKind::ReadSize(_) => self.size_answered(&pod.uid, outcome, now),
            EffectKind::ReadVolumes(_) => self.volumes_answered(&pod.uid, outcome, now),
            EffectKind::Create(_) => self.creation_answered(&pod.uid, outcome, now),
            EffectKind::CountFinished(id) => self.finished_count_answered(&id, &outcome, now),
            EffectKind::CheckResourceQuota(_) => {
                self.resource_quota_checked(&pod.uid, outcome, now)
            }
            EffectKind::CreatePlaceholder(id, _) => self.placeholder_created(id, outcome, now),
            EffectKind::DeletePlaceholder => self.placeholder_deleted(&pod.uid, &outcome, now),
            EffectKind::Annotate(_) if !matches!(outcome, Outcome::Ok(_)) => {
                self.annotation_failed(&pod.uid, now)
            }
            EffectKind::Annotate(_) | EffectKind::Event(_) | EffectKind::OwnerEvent(..) => {}
        }
    }
}
