//! The quota that bookings hold in their queues, and the pods that may use it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::holds::StageHold;
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::queue::Timer;
use crate::model::{PodUid, Quantity, QueueOrder, QueuePath, ReservationId, Resources};
use crate::quota::Stage;
use crate::reservation::Tick;

/// How often the pods that could borrow held quota are tried again.
const LENDING_PERIOD: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Default)]
pub struct HeldQuota {
    /// For each queue and time, the most that is held at once until then. Periods follow one another,
    /// so that is less than their sum.
    peaks: BTreeMap<QueuePath, BTreeMap<Tick, Resources>>,
    is_stale: bool,
    has_new_due_pods: bool,
}

impl HeldQuota {
    pub fn has_work(&self) -> bool {
        self.is_stale || self.has_new_due_pods
    }

    pub fn note_change(&mut self, old: Option<&StageHold>, new: Option<&StageHold>) {
        let held = |hold: Option<&StageHold>| {
            hold.filter(|hold| hold.unclaimed > 0 && &*hold.queue != QueuePath::ROOT)
                .map(|hold| (hold.queue.clone(), hold.size.times(hold.unclaimed)))
        };
        self.is_stale |= held(old) != held(new);
    }

    /// What a pod that has ended by `time` has to leave free in these queues.
    fn before<'a>(
        &self,
        time: Tick,
        queues: impl Iterator<Item = &'a str>,
    ) -> crate::quota::HeldQuota {
        let peak = |queue| {
            Some((
                QueuePath::from(queue),
                self.peaks.get(queue)?.range(..time).next_back()?.1.clone(),
            ))
        };
        queues.filter_map(peak).collect()
    }
}

/// For each start and end of a period, the most that these hold at once until then.
fn running_peaks(holds: &[&StageHold]) -> BTreeMap<Tick, Resources> {
    let mut changes = BTreeMap::<Tick, Resources>::new();
    for hold in holds {
        let amount = hold.size.times(hold.unclaimed);
        changes.entry(hold.period.start).or_default().add(&amount);
        changes.entry(hold.period.end).or_default().subtract(&amount);
    }
    let (mut held, mut peak) = (Resources::default(), Resources::default());
    let after = |(time, change)| {
        held.add(&change);
        peak.raise_to(&held);
        (time, peak.clone())
    };
    changes.into_iter().map(after).collect()
}

impl Engine {
    /// For each Reservation, its queue and the most quota that it holds at once for pods yet to come.
    pub fn booked_quota(&self) -> BTreeMap<(&ReservationId, &QueuePath), Resources> {
        let mut own = BTreeMap::<_, Vec<_>>::new();
        for hold in self.reservations.holds.values().filter(|hold| hold.unclaimed > 0) {
            own.entry((&hold.period.reservation, &hold.queue)).or_default().push(hold);
        }
        let peaks =
            own.into_iter().map(|(key, holds)| Some((key, running_peaks(&holds).pop_last()?.1)));
        peaks.flatten().collect()
    }

    /// Returns whether there was anything to do.
    pub(super) fn update_held_quota(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.reservations.quota.is_stale) {
            return false;
        }
        let mut by_queue = BTreeMap::<&str, Vec<&StageHold>>::new();
        for hold in self.reservations.holds.values().filter(|hold| hold.unclaimed > 0) {
            for queue in hold.queue.lineage().skip(1) {
                by_queue.entry(queue).or_default().push(hold);
            }
        }
        let peaks = by_queue
            .into_iter()
            .map(|(queue, holds)| (queue.into(), running_peaks(&holds)))
            .collect();
        self.counts.work += 10 * self.reservations.holds.len() as u64;
        let held = &mut self.reservations.quota;
        held.peaks = peaks;
        self.quota.cache.set_held(held.before(Tick::MAX, held.peaks.keys().map(|queue| &**queue)));
        self.queue.wake_at(later(now, LENDING_PERIOD), Timer::Borrowers);
        true
    }

    /// Whether the waiting pod fits its queues beside the holds that open before it has ended.
    fn fits_until_it_leaves(&self, uid: &PodUid, now: Timestamp) -> bool {
        let member = self.quota.cache.member(uid).filter(|member| member.stage == Stage::Waiting);
        let leaves = self.cache.pod(uid).and_then(|pod| self.leaves(pod, now));
        member.zip(leaves).is_some_and(|(member, leaves)| {
            let held = self.reservations.quota.before(leaves, member.assignment().queue.lineage());
            self.quota.cache.fits_queues(member, Some(&held))
        })
    }

    pub(super) fn expect_booked_pod(&mut self, order: QueueOrder) {
        if self.policy.queues.is_some() {
            self.reservations.due.insert(order);
            self.reservations.quota.has_new_due_pods = true;
        }
    }

    /// What was held in their queue is the booked pods' own, ahead of any line. Returns whether one
    /// got its quota.
    pub(in crate::engine) fn grant_booked_pods(&mut self, now: Timestamp) -> bool {
        if !(std::mem::take(&mut self.reservations.quota.has_new_due_pods)
            || self.quota.cache.may_grant())
        {
            return false;
        }
        let mut has_granted = false;
        for order in std::mem::take(&mut self.reservations.due) {
            let uid = order.uid();
            let is_open = self
                .cache
                .pod(uid)
                .is_some_and(|pod| self.cache.hold_access(pod, now).period_end.is_some());
            if is_open && self.fits_until_it_leaves(uid, now) {
                self.grant(uid, now);
                has_granted = true;
            } else if is_open && self.quota.is_waiting(uid) {
                self.reservations.due.insert(order);
            }
        }
        has_granted
    }

    /// A pod that will have ended before a period opens may use that period's quota. It skips the
    /// line only for such quota, which other pods cannot use.
    pub(in crate::engine) fn borrow_held_quota(&mut self, uid: &PodUid, now: Timestamp) -> bool {
        let needs_loan = || {
            self.quota
                .cache
                .member(uid)
                .is_some_and(|member| !self.quota.cache.fits_queues(member, None))
        };
        let borrows = !self.reservations.quota.peaks.is_empty()
            && self.fits_until_it_leaves(uid, now)
            && needs_loan();
        if borrows {
            self.grant(uid, now);
        }
        borrows
    }

    pub(in crate::engine) fn lend_held_quota(&mut self, now: Timestamp) {
        if self.reservations.quota.peaks.is_empty() {
            return;
        }
        let has_deadline = |uid: &PodUid| {
            self.cache.pod(uid).and_then(|pod| pod.lifetime.as_ref()?.ends(now)).is_some()
        };
        let borrowers = self
            .pods
            .values()
            .filter(|pod| has_deadline(&pod.id.uid) && self.quota.is_waiting(&pod.id.uid));
        let mut borrowers: Vec<_> = borrowers.map(|pod| pod.order.clone()).collect();
        borrowers.sort_unstable();
        self.counts.work += (self.pods.len() + 10 * borrowers.len()) as u64;
        // They are tried with the others that were left waiting, once the engine has caught up.
        self.quota.unreported.extend(borrowers.iter().rev().map(|order| order.uid().clone()));
        self.queue.wake_at(later(now, LENDING_PERIOD), Timer::Borrowers);
    }

    /// What each limited queue above the booking's will have free when the hold is needed. A resource
    /// with no limit is left out.
    pub(super) fn quota_free_for(
        &self,
        hold: &StageHold,
        now: Timestamp,
    ) -> Vec<(QueuePath, Vec<(smol_str::SmolStr, Quantity)>)> {
        let (quotas, time) = (&self.quota.cache, hold.needed_by(now));
        let limited = quotas
            .tree
            .upward(&hold.queue)
            .filter(|(_, queue)| hold.uncharged > 0 && !queue.settings.quota.max.is_empty());
        let free = |(path, queue): (&str, &crate::quota::Queue)| {
            let mut used = queue.used.resources.clone();
            let departing = self
                .reservations
                .departing
                .node_of
                .keys()
                .filter_map(|uid| self.cache.pod(uid).zip(quotas.member(uid)));
            for (pod, member) in departing {
                if member.stage == Stage::Charged
                    && member.assignment().queue.is_within(path)
                    && self.leaves(pod, now).is_some_and(|at| at <= time)
                {
                    used.subtract(&member.cost);
                }
            }
            let earlier = self
                .reservations
                .holds
                .values()
                .filter(|other| other.period.goes_before(&hold.period));
            for other in
                earlier.filter(|other| other.period.end > time && other.queue.is_within(path))
            {
                used.add(&other.size.times(other.uncharged));
            }
            let limits = queue.settings.quota.max.iter();
            (path.into(), limits.map(|(name, max)| (name.into(), max - used.get(name))).collect())
        };
        limited.map(free).collect()
    }

    /// How many of the hold's containers its queues will have room for. `None` if no limit is on them.
    pub(super) fn containers_in_quota(&self, hold: &StageHold, now: Timestamp) -> Option<u32> {
        let free = self.quota_free_for(hold, now).into_iter().flat_map(|(_, free)| free);
        free.map(|(name, free)| free.holds(hold.size.get(&name))).min()
    }
}
