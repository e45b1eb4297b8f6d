//! Reservations at the gate: their pods wait for their time and then go first, and other pods are
//! kept out of their room.

mod reclaim;
mod room;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Gate, Notice, Step};
use crate::ledger::Version;
use crate::model::{Namespace, Pod, Resources, Tenure, Turn, Uid};
use crate::reservation::{Booking, DAY, Period, Tick, timestamp};

pub type Name = (Namespace, SmolStr);

/// What the gate knows of one Reservation.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Undecided,
    Booked(Arc<Booking>),
    /// Rejected or cancelled, in those words.
    Refused(String),
}

impl Standing {
    pub fn booking(&self) -> Option<&Booking> {
        if let Self::Booked(booking) = self { Some(booking) } else { None }
    }
}

#[derive(Clone, Default)]
pub struct Booked {
    reservations: HashMap<Name, Standing>,
    /// The periods that are open or within the lead time, as of `near_at`.
    near: Vec<(Name, Arc<Booking>, Period)>,
    near_at: Option<Tick>,
    /// The pods that name each reservation.
    members: HashMap<Name, HashSet<Uid>>,
    named: HashMap<Uid, Name>,
    waiting: HashSet<Uid>,
    /// Pods with a deadline, which may borrow booked room.
    brief: HashSet<Uid>,
    /// Those that may be evicted, oldest first.
    tenants: BTreeSet<(Option<Timestamp>, Uid)>,
    tenant_since: HashMap<Uid, Option<Timestamp>>,
    /// Pods that are going or have been told to go.
    leaving: HashSet<Uid>,
    /// Pods whose eviction was refused, and until when to leave them be.
    spared: HashMap<Uid, Tick>,
    kept: Vec<room::Kept>,
    shortages: HashMap<Name, String>,
    tended: Option<(Tick, Version)>,
}

fn stage_of(tenure: &Tenure, booking: &Booking) -> Option<usize> {
    match tenure.stage() {
        Some(stage) => booking.stages.iter().position(|(name, _)| name == stage),
        // Under `Any`, only one of the stages is booked.
        None => booking
            .periods
            .first()
            .map(|first| first.stage)
            .filter(|first| booking.periods.iter().all(|period| period.stage == *first)),
    }
}

impl Booked {
    pub fn set(&mut self, name: Name, standing: Option<Standing>) {
        if self.reservations.get(&name) != standing.as_ref() {
            self.reservations.remove(&name);
            self.reservations.extend(standing.map(|standing| (name, standing)));
            (self.near_at, self.tended) = (None, None);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Standing)> {
        self.reservations.iter()
    }

    pub fn shortages(&self) -> HashMap<Name, String> {
        self.shortages.clone()
    }

    pub fn holds_back(&self, uid: &Uid) -> bool {
        self.waiting.contains(uid)
    }

    pub(super) fn observe(&mut self, step: &Step<'_>, uid: &Uid) {
        let (pod, now) = (step.ledger.pod(uid), step.now);
        let may_evict = step.policy.reservations.reclaim_time.is_some()
            && pod.is_some_and(|pod| pod.node.is_some());
        let tenure = pod.and_then(|pod| pod.tenure.as_deref());
        let toggle = |set: &mut HashSet<Uid>, is_in: bool| {
            if is_in { set.insert(uid.clone()) } else { set.remove(uid) }
        };
        toggle(&mut self.brief, tenure.is_some_and(|tenure| tenure.ends(now).is_some()));
        if pod.is_none_or(|pod| pod.terminating) {
            toggle(&mut self.leaving, pod.is_some());
        }
        self.tenant_since
            .remove(uid)
            .inspect(|since| _ = self.tenants.remove(&(*since, uid.clone())));
        if let Some(tenure) = tenure.filter(|tenure| tenure.is_evictable && may_evict) {
            self.tenant_since.insert(uid.clone(), tenure.created);
            self.tenants.insert((tenure.created, uid.clone()));
        }

        let pod = pod.filter(|pod| !pod.terminating);
        let name =
            pod.and_then(|pod| Some((pod.id.namespace.clone(), tenure?.reservation()?.clone())));
        let is_gated =
            pod.and_then(|pod| pod.pending.as_ref()).is_some_and(|pending| pending.gated_by_us);
        if name.is_some() || self.named.contains_key(uid) {
            self.tended = None;
        }
        if self.named.get(uid) != name.as_ref() {
            if let Some(old) = self.named.remove(uid) {
                self.members.entry(old).or_default().remove(uid);
                self.members.retain(|_, members| !members.is_empty());
            }
            toggle(&mut self.waiting, is_gated && name.is_some());
            if let Some(name) = name {
                self.members.entry(name.clone()).or_default().insert(uid.clone());
                self.named.insert(uid.clone(), name);
            }
        } else if !is_gated {
            self.waiting.remove(uid);
        }
    }

    /// Every boundary is a whole second, so it is enough to look at each.
    pub(super) fn next(&self, now: Timestamp) -> Option<Timestamp> {
        let is_idle =
            self.reservations.is_empty() && self.members.is_empty() && self.kept.is_empty();
        (!is_idle).then(|| self.tended.map_or(now, |(second, _)| timestamp(second + 1)))
    }

    fn look_ahead(&mut self, now: Tick, lead_time: Tick) {
        if self.near_at.replace(now) == Some(now) {
            return;
        }
        let booked = self.reservations.iter().filter_map(|(name, standing)| {
            if let Standing::Booked(booking) = standing { Some((name, booking)) } else { None }
        });
        self.near = booked
            .flat_map(|(name, booking)| {
                booking
                    .within(now..now + lead_time + 1)
                    .map(|period| (name.clone(), booking.clone(), period))
            })
            .collect();
        self.near.sort_by(|one, other| {
            (one.2.span.start, &one.0, one.2.stage).cmp(&(
                other.2.span.start,
                &other.0,
                other.2.stage,
            ))
        });
        self.spared.retain(|_, until| *until > now);
    }

    /// The stage's pods that have been let go and are still there.
    fn running<'a>(
        &'a self,
        step: &'a Step<'_>,
        name: &Name,
        booking: &'a Booking,
        stage: usize,
    ) -> impl Iterator<Item = &'a Pod> {
        let pods =
            self.members.get(name).into_iter().flatten().filter(|uid| !self.waiting.contains(*uid));
        pods.filter_map(|uid| step.ledger.pod(uid)).filter(move |pod| {
            pod.tenure.as_ref().and_then(|tenure| stage_of(tenure, booking)) == Some(stage)
        })
    }

    /// What the stage has booked at this moment, less what its pods take.
    fn unused(
        &self,
        step: &Step<'_>,
        name: &Name,
        booking: &Booking,
        stage: usize,
    ) -> Option<Resources> {
        let now = step.now.as_second();
        let open = booking
            .within(now..now + 1)
            .filter(|period| period.stage == stage)
            .map(|period| period.count)
            .sum();
        let mut unused = (open > 0).then(|| booking.stages[stage].1.times(open))?;
        self.running(step, name, booking, stage).for_each(|pod| unused.subtract(&pod.requests));
        Some(unused)
    }
}

impl Gate {
    pub(super) fn tend_reservations(&mut self, step: &mut Step<'_>) {
        let now = step.now.as_second();
        let is_current = |(second, version)| {
            second == now && (version == step.ledger.version() || self.booked.near.is_empty())
        };
        if self.booked.next(step.now).is_none() || self.booked.tended.is_some_and(is_current) {
            return;
        }
        self.booked.look_ahead(now, step.policy.reservations.lead_time);
        let mut turns: Vec<Turn> = self
            .booked
            .waiting
            .iter()
            .filter_map(|uid| Some(self.unbound.get(uid)?.turn.clone()))
            .collect();
        turns.sort();
        let mut unused = HashMap::default();
        let mut due: Vec<&Uid> = turns.iter().map(Turn::uid).collect();
        due.retain(|uid| self.judge(step, uid, &mut unused) == Some(true));

        self.keep_booked_room(step);
        // What was kept in their queue is theirs now, ahead of any line.
        for uid in due {
            self.quota.books.grant_out_of_turn(uid);
        }
        self.booked.tended = Some((now, step.ledger.version()));
    }

    /// Lets the pod go if its time has come or never will, and says whether it goes as a booked pod.
    fn judge(
        &mut self,
        step: &mut Step<'_>,
        uid: &Uid,
        unused: &mut HashMap<(Name, usize), Option<Resources>>,
    ) -> Option<bool> {
        let (pod, name) = (step.ledger.pod(uid)?, self.booked.named.get(uid)?.clone());
        pod.pending.as_ref().filter(|pending| !pending.gated_by_others)?;
        let (tenure, now, what) = (pod.tenure.as_ref()?, step.now.as_second(), name.1.clone());
        let booking = match self.booked.reservations.get(&name) {
            Some(Standing::Booked(booking)) => booking.clone(),
            Some(Standing::Undecided) => return None,
            Some(Standing::Refused(how)) => {
                return self.hold_back(uid, Notice::ReservationRefused(what, how.clone()));
            }
            None => return self.hold_back(uid, Notice::ReservationMissing(what)),
        };
        let mismatch = |problem: String| Notice::ReservationMismatch(what.clone(), problem);
        let Some(stage) = stage_of(tenure, &booking) else {
            let stages =
                booking.stages.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            return self
                .hold_back(uid, mismatch(format!("berth.dev/stage must be one of {stages}")));
        };
        let queue = self.quota.books.member(uid).map(|member| &member.assignment.queue);
        if &*booking.queue != "root" && queue != Some(&booking.queue) {
            return self.hold_back(
                uid,
                mismatch(format!(
                    "it is booked in {}, and the pod is not in that queue",
                    booking.queue
                )),
            );
        }

        // The count of pods is not booked unless the stage says so.
        let (mut wanted, size) = (Resources::clone(&pod.requests), &booking.stages[stage].1);
        wanted.pods = wanted.pods.min(size.pods);
        let left = unused
            .entry((name.clone(), stage))
            .or_insert_with(|| self.booked.unused(step, &name, &booking, stage));
        let fits = |left: &&mut Resources| {
            size.iter().all(|(resource, _)| wanted.get(resource) <= left.get(resource))
        };
        let goes_booked = left.as_mut().filter(fits).map(|left| left.subtract(&wanted)).is_some();
        if !goes_booked {
            let next = booking
                .within(now..now + 2 * DAY)
                .chain(booking.periods.clone())
                .filter(|period| period.stage == stage && period.span.end > now);
            match next.map(|period| period.span.start).min() {
                Some(start) if start > now => {
                    return self.hold_back(
                        uid,
                        Notice::WaitingForReservation(what, timestamp(start).to_string()),
                    );
                }
                Some(_) => return self.hold_back(uid, Notice::ReservationFull(what)),
                None if booking.recurs => {
                    return self.hold_back(
                        uid,
                        Notice::WaitingForReservation(what, "its next occurrence".into()),
                    );
                }
                None => self.tell(uid, Notice::ReservationOver(what)),
            };
        }
        self.booked.waiting.remove(uid);
        self.account(step, uid);
        step.ledger.restart_clock(uid, step.now);
        self.agenda.now(self.unbound.get(uid)?.turn.clone());
        Some(goes_booked)
    }

    fn hold_back(&mut self, uid: &Uid, why: Notice) -> Option<bool> {
        self.tell(uid, why);
        None
    }
}
