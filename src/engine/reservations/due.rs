//! When a pod that names a Reservation may go, and why not yet.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Standing;
use crate::engine::{Engine, PodEvent};
use crate::model::{Pod, PodUid, QueueOrder, QueuePath, ReservationId, Resources};
use crate::reservation::{Booking, DAY, Tick, timestamp};

enum Verdict {
    /// With the Event that says why, unless that is only for a moment.
    Waits(Option<PodEvent>),
    Booked,
    /// It goes as an ordinary pod.
    StageIsOver,
}

/// The position in the booking of the pod's stage.
pub fn stage_of(pod: &Pod, booking: &Booking) -> Option<usize> {
    match pod.lifetime.as_ref()?.stage() {
        Some(stage) => booking.stages.iter().position(|own| own.name == *stage),
        // Under `Any`, only one of the stages is booked.
        None => booking
            .periods
            .first()
            .map(|first| first.stage)
            .filter(|first| booking.periods.iter().all(|period| period.stage == *first)),
    }
}

impl Engine {
    pub(super) fn awaits_reservation(&self, uid: &PodUid) -> bool {
        self.pods.get(uid).and_then(|pod| pod.gated()).is_some_and(|gated| gated.awaits_reservation)
    }

    /// Whether the pod gets its room from a Reservation, and not as other pods do.
    pub(in crate::engine) fn is_booked(&self, pod: &Pod) -> bool {
        pod.names_a_reservation() && self.gated(&pod.id.uid).is_none_or(|own| !own.is_stage_over)
    }

    /// The pods that name this stage, whether or not they still wait for it.
    pub(super) fn pods_of_stage<'a>(
        &'a self,
        id: &ReservationId,
        booking: &'a Booking,
        stage: usize,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let uids =
            self.reservations.all.get(id).into_iter().flat_map(|reservation| &reservation.pods);
        uids.filter_map(|uid| self.cache.pod(uid))
            .filter(move |pod| stage_of(pod, booking) == Some(stage))
    }

    pub(super) fn release_due_pods(&mut self, id: &ReservationId, now: Timestamp) {
        let Some(reservation) = self.reservations.all.get(id) else { return };
        self.counts.work += 4 * reservation.pods.len() as u64;
        let waiting = reservation.pods.iter().filter(|uid| self.is_judged_by_booking(uid));
        let mut waiting: Vec<QueueOrder> =
            waiting.filter_map(|uid| Some(self.pods.get(uid)?.order.clone())).collect();
        waiting.sort_by_cached_key(|order| (self.awaits_reservation(order.uid()), order.clone()));
        let (standing, mut unused) = (reservation.standing.clone(), BTreeMap::new());
        for order in waiting {
            let uid = order.uid();
            let Some(pod) = self.cache.pod(uid).filter(|pod| !pod.has_other_gates()) else {
                continue;
            };
            let name = id.name.clone();
            let verdict = match &standing {
                Some(Standing::Booked(booking)) => {
                    self.judge(pod, (id, booking), &mut unused, now.as_second())
                }
                Some(Standing::Undecided) => Verdict::Waits(None),
                Some(Standing::Refused { how, .. }) => {
                    Verdict::Waits(Some(PodEvent::ReservationRefused(name, how.clone())))
                }
                None => Verdict::Waits(Some(PodEvent::ReservationMissing(name))),
            };
            let is_over = matches!(verdict, Verdict::StageIsOver);
            if let Some(gated) = self.gated_mut(uid).filter(|gated| gated.is_stage_over != is_over)
            {
                gated.is_stage_over = is_over;
                self.activate(uid);
            }
            match verdict {
                Verdict::Waits(event) => {
                    self.await_reservation_again(uid, now);
                    if let Some(event) = event {
                        self.emit(uid, event);
                    }
                    continue;
                }
                Verdict::StageIsOver => self.emit(uid, PodEvent::ReservationOver(id.name.clone())),
                Verdict::Booked if self.quota.is_waiting(uid) => {
                    self.expect_booked_pod(order.clone())
                }
                Verdict::Booked => {}
            }
            if let Some(gated) = self.gated_mut(uid).filter(|gated| gated.awaits_reservation) {
                gated.awaits_reservation = false;
                self.account(uid, now);
                self.cache.restart_clock(uid, now);
                self.activate(uid);
            }
        }
    }

    /// A pod that has been let go is judged again for as long as it is not on its way to a node, since
    /// its period may end or its Reservation go.
    fn is_judged_by_booking(&self, uid: &PodUid) -> bool {
        self.awaits_reservation(uid) || self.gated(uid).is_some() && !self.is_on_its_way(uid)
    }

    fn await_reservation_again(&mut self, uid: &PodUid, now: Timestamp) {
        if let Some(gated) = self.gated_mut(uid).filter(|gated| !gated.awaits_reservation) {
            gated.awaits_reservation = true;
            self.start_over(uid, now);
        }
    }

    /// `unused` has what is left of each stage that an earlier pod was judged against.
    fn judge(
        &self,
        pod: &Pod,
        (id, booking): (&ReservationId, &Booking),
        unused: &mut BTreeMap<usize, Option<Resources>>,
        now: Tick,
    ) -> Verdict {
        let name = id.name.clone();
        let mismatch =
            |problem| Verdict::Waits(Some(PodEvent::ReservationMismatch(id.name.clone(), problem)));
        let Some(stage) = stage_of(pod, booking) else {
            let stages: Vec<_> = booking.stages.iter().map(|own| own.name.as_str()).collect();
            return mismatch(format!("berth.dev/stage must be one of {}", stages.join(", ")));
        };
        let queue = self.quota.cache.member(&pod.id.uid).map(|member| &member.assignment().queue);
        if &*booking.queue != QueuePath::ROOT && queue != Some(&booking.queue) {
            return mismatch(format!(
                "it is booked in {}, and the pod is not in that queue; ask for it with berth.dev/queue",
                booking.queue
            ));
        }

        // The count of pods is not booked unless the stage says so.
        let (mut wanted, size) = (Resources::clone(&pod.requests), &booking.stages[stage].size);
        wanted.pods = wanted.pods.min(size.pods);
        let left = unused.entry(stage).or_insert_with(|| self.unused(id, booking, stage, now));
        if let Some(left) = left.as_mut().filter(|left| {
            size.iter().all(|(resource, _)| wanted.get(resource) <= left.get(resource))
        }) {
            left.subtract(&wanted);
            return Verdict::Booked;
        }
        let periods = booking.within(now..now + 2 * DAY).chain(booking.periods.clone());
        let next = periods.filter(|period| period.stage == stage && period.span.end > now);
        Verdict::Waits(Some(match next.map(|period| period.span.start).min() {
            Some(start) if start > now => {
                PodEvent::WaitingForReservation(name, timestamp(start).to_string())
            }
            Some(_) => PodEvent::ReservationFull(name),
            None if booking.recurs => {
                PodEvent::WaitingForReservation(name, "its next occurrence".into())
            }
            None => return Verdict::StageIsOver,
        }))
    }

    /// What the stage has booked at this moment, less what its pods take. `None` if it is not open.
    fn unused(
        &self,
        id: &ReservationId,
        booking: &Booking,
        stage: usize,
        now: Tick,
    ) -> Option<Resources> {
        let open = booking
            .within(now..now + 1)
            .filter(|period| period.stage == stage)
            .map(|period| period.count)
            .sum();
        let mut unused = (open > 0).then(|| booking.stages[stage].size.times(open))?;
        for pod in self
            .pods_of_stage(id, booking, stage)
            .filter(|pod| !self.is_judged_by_booking(&pod.id.uid))
        {
            unused.subtract(&pod.requests);
        }
        Some(unused)
    }
}
