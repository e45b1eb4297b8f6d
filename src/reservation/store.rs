//! The life of Reservations: which status each should have next.
//!
//! The plan is built from stored statuses alone, so nothing is relied on before it is written, and
//! a restart moves nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::DAY;
use super::booking::Booking;
use super::plan::Plan;
use super::refusal::Refusal;
use super::request::{PlanningContext, Repeat, Request};
use super::resource::{Booked, Object, Phase, Spec, Status};
use super::schedule::ROLLING;
use super::{Tick, timestamp};
use crate::model::object::Metadata;
use crate::model::{Namespace, ResourceVersion, Uid, User};

/// How far ahead lost capacity cancels bookings.
const LOOKAHEAD: Tick = 3600;
const ACCEPTED: &str = "Accepted";
const UPDATED: &str = "Updated";
const HONOURED: &str = "Honoured";
const COMPLETE: &str = "AllOccurrencesBooked";

pub struct Entry {
    pub object: Object,
    pub status: Status,
    request: Option<Request>,
    /// The version at which its present spec was first seen.
    spec_version: ResourceVersion,
}

#[derive(Default)]
pub struct ReservationStore {
    plan: Plan,
    entries: BTreeMap<Uid, Entry>,
    /// The bookings that lost capacity leaves no room for, and since when.
    overbooked: HashMap<Uid, Tick>,
    /// The bookings that have no room beside the pods which will not leave.
    crowded: Vec<Uid>,
    last_accepted: Timestamp,
    /// How many of each namespace's have been decided since there was last no backlog.
    turns: HashMap<Namespace, u32>,
}

impl Entry {
    /// Whether its status answers its present spec.
    pub fn is_decided(&self) -> bool {
        self.status.phase.is_some()
            && self.status.observed_generation == self.object.metadata.generation
    }
}

impl ReservationStore {
    pub fn apply(&mut self, object: Object, context: &PlanningContext, now: Timestamp) {
        let uid = object.metadata.uid.clone();
        if self.entries.get(&uid).is_some_and(|entry| {
            entry.object.metadata.resource_version > object.metadata.resource_version
        }) {
            return;
        }
        let status = Status::deserialize(&object.status).unwrap_or_default();
        // What has ended still counts towards its owner's average.
        let since = timestamp(
            now.as_second() - context.settings.sharing.map_or(0, |sharing| sharing.window),
        );
        let (booking, request) =
            status.booking(since).filter(|_| status.phase != Some(Phase::Cancelled)).unzip();
        self.plan.remove(&uid);
        if let Some(booking) = booking {
            self.last_accepted = self.last_accepted.max(booking.accepted);
            self.plan.insert(uid.clone(), Arc::new(booking));
        }
        let Metadata { generation, resource_version, .. } = object.metadata;
        let same_spec =
            self.entries.get(&uid).filter(|old| old.object.metadata.generation == generation);
        let spec_version = same_spec.map_or(resource_version, |old| old.spec_version);
        self.entries.insert(uid, Entry { object, status, request, spec_version });
    }

    /// Offline: decides at once, as if the status were then written. Who may book is not checked.
    pub fn plan(
        &mut self,
        mut object: Object,
        context: &PlanningContext,
        now: Timestamp,
    ) -> Option<Status> {
        let metadata = &mut object.metadata;
        metadata.generation = metadata.generation.max(1);
        metadata.resource_version = ResourceVersion::default();
        let uid = metadata.uid.clone();
        object.status = self
            .get(&uid)
            .map(|(earlier, _)| serde_json::json!(earlier.status))
            .unwrap_or_default();
        self.apply(object.clone(), context, now);
        let status = self.decide(&uid, context, false, now)?;
        self.apply(Object { status: serde_json::json!(status), ..object }, context, now);
        Some(status)
    }

    pub fn remove(&mut self, uid: &Uid) -> Option<Entry> {
        self.plan.remove(uid);
        self.entries.remove(uid)
    }

    pub fn get(&self, uid: &Uid) -> Option<(&Entry, Option<&Arc<Booking>>)> {
        Some((self.entries.get(uid)?, self.plan.get(uid)))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.entries.values().map(|entry| &entry.object)
    }

    /// Oldest first.
    pub fn in_order(&self) -> Vec<Uid> {
        let mut all: Vec<_> = self.entries.values().map(|entry| &entry.object.metadata).collect();
        all.sort_by_key(|metadata| (metadata.creation_timestamp, metadata.resource_version));
        all.into_iter().map(|metadata| metadata.uid.clone()).collect()
    }

    /// The undecided one whose turn it is, of those that are `ready`. Planning can be slow, so namespaces
    /// take turns while there is a backlog. Otherwise the spec that was written first goes first.
    pub fn next_to_decide(&mut self, is_ready: impl Fn(&Uid) -> bool) -> Option<Uid> {
        let waiting =
            self.entries.iter().filter(|(uid, entry)| !entry.is_decided() && is_ready(uid));
        let turns_of = |namespace| self.turns.get(namespace).copied().unwrap_or(0);
        let next = waiting.min_by_key(|(_, entry)| {
            (turns_of(&entry.object.metadata.namespace), entry.spec_version)
        });
        let Some((uid, entry)) = next else {
            self.turns.clear();
            return None;
        };
        *self.turns.entry(entry.object.metadata.namespace.clone()).or_default() += 1;
        Some(uid.clone())
    }

    pub fn note_capacity(&mut self, context: &PlanningContext, now: Timestamp) {
        let now = now.as_second();
        let due = self.plan.overbooked(context, &(now..now + LOOKAHEAD));
        self.overbooked = due
            .into_iter()
            .map(|uid| (uid.clone(), self.overbooked.get(&uid).copied().unwrap_or(now)))
            .collect();
    }

    /// Notes which bookings such pods crowd out. That cancels none, since any tenant could bring it about
    /// and the pods may yet end.
    pub fn note_lasting_pods(&mut self, context: &PlanningContext, now: Timestamp) {
        self.crowded =
            self.plan.overbooked(context, &(now.as_second()..now.as_second() + LOOKAHEAD));
    }

    /// The status to write, if it should change. `shortage` says why the engine cannot honour it now.
    pub fn review(
        &mut self,
        uid: &Uid,
        context: &PlanningContext,
        shortage: Option<&str>,
        now: Timestamp,
    ) -> Option<Status> {
        let entry = self.entries.get(uid)?;
        let is_decided = entry.is_decided();
        let mut status =
            if is_decided { entry.status.clone() } else { self.decide(uid, context, true, now)? };
        if let Some(booking) = self.plan.get(uid).filter(|_| is_decided) {
            status.phase = Some(phase(booking, now.as_second()));
            let crowded = (self.crowded.contains(uid) || self.overbooked.contains_key(uid))
                .then_some("the capacity that can be had for it is less than what is booked");
            match shortage.or(crowded) {
                // One that lacked its room to the end keeps saying so.
                _ if status.phase == Some(Phase::Finished) => {
                    status.conditions.retain(|one| one.kind != HONOURED || one.status != "True")
                }
                Some(message) => status.set(HONOURED, false, "NoRoom", message.into(), now),
                None if status.phase == Some(Phase::Active) => {
                    status.set(HONOURED, true, "RoomKept", "its room is there".into(), now);
                }
                None => status.conditions.retain(|condition| condition.kind != HONOURED),
            }
            self.roll_forward(uid, &mut status, context, now);
            if self
                .overbooked
                .get(uid)
                .is_some_and(|since| now.as_second() - since > context.settings.capacity_grace)
            {
                status.phase = Some(Phase::Cancelled);
                status.set(
                    ACCEPTED,
                    false,
                    "CapacityLost",
                    "capacity was lost, and this was the newest booking that needed it".into(),
                    now,
                );
            }
        }
        (status != self.entries.get(uid)?.status).then_some(status)
    }

    /// Plans the spec as if the old booking were not there, and changes nothing.
    pub fn decide(
        &mut self,
        uid: &Uid,
        context: &PlanningContext,
        checks_access: bool,
        now: Timestamp,
    ) -> Option<Status> {
        let Entry { object, status, .. } = self.entries.get(uid)?;
        let (mut status, old) = (status.clone(), self.plan.remove(uid));
        // The order of acceptance must survive a clock that stands still or steps back.
        let accepted =
            now.max(self.last_accepted.saturating_add(SignedDuration::from_micros(1)).ok()?);
        let outcome = propose(&self.plan, object, context, checks_access, accepted);
        let stays_booked =
            old.as_ref().is_some_and(|old| phase(old, now.as_second()) != Phase::Finished);
        status.observed_generation = object.metadata.generation;
        if let Some(old) = old {
            self.plan.insert(uid.clone(), old);
        }

        match outcome {
            Ok((booking, booked)) => {
                status = Status {
                    phase: Some(phase(&booking, now.as_second())),
                    observed_generation: status.observed_generation,
                    accepted_at: Some(accepted),
                    allocations: booking.allocations(),
                    booked: Some(booked),
                    conditions: Vec::new(),
                };
                let extent = booking.extent();
                status.set(
                    ACCEPTED,
                    true,
                    "Booked",
                    format!("booked from {} to {}", timestamp(extent.start), timestamp(extent.end)),
                    now,
                );
            }
            Err((reason, message)) if stays_booked => status.set(
                UPDATED,
                false,
                reason,
                format!("{message}. The earlier booking stands"),
                now,
            ),
            Err((reason, message)) => {
                status = Status {
                    phase: Some(Phase::Rejected),
                    observed_generation: status.observed_generation,
                    ..Status::default()
                };
                status.set(ACCEPTED, false, reason, message, now);
            }
        }
        Some(status)
    }

    /// Books the cron occurrences that have come within the rolling horizon, or skips those that clash.
    fn roll_forward(
        &self,
        uid: &Uid,
        status: &mut Status,
        context: &PlanningContext,
        now: Timestamp,
    ) {
        let request = self.entries.get(uid).and_then(|entry| entry.request.as_ref());
        let (Some(request), Some(booking), Some(booked)) =
            (request, self.plan.get(uid), status.booked.as_mut())
        else {
            return;
        };
        let (Repeat::Cron(schedule), Some(checked)) = (&request.repeat, booked.checked_until)
        else {
            return;
        };
        let checked = checked.as_second();
        let (until, length) = (now.as_second() + ROLLING, request.deadline - request.arrival);
        // An hour's worth at a time, so that a frequent schedule is not written every minute.
        if until - checked < 3600 {
            return;
        }
        booked.checked_until = Some(timestamp(until));
        booked.skipped.retain(|time| time.as_second() + length + DAY > now.as_second());
        // What stood in the way may have gone, and nodes that were lost may be back.
        let again: Vec<_> =
            booked.skipped.extract_if(.., |time| *time > now).map(Timestamp::as_second).collect();
        let new = schedule
            .times(checked.max(now.as_second() - length) + 1)
            .take_while(|time| *time <= until);
        let mut last_end = Tick::MIN;
        for time in again.into_iter().chain(new) {
            if time >= last_end && self.plan.has_room_for(booking, time - request.arrival, context)
            {
                last_end = time + length;
            } else {
                booked.skipped.push(timestamp(time));
            }
        }
        match booked.skipped.first().map(|first| {
            format!(
                "{} occurrence(s) clash and are skipped, the first at {first}",
                booked.skipped.len()
            )
        }) {
            Some(message) => status.set(COMPLETE, false, "OccurrenceSkipped", message, now),
            None => status.conditions.retain(|condition| condition.kind != COMPLETE),
        }
    }
}

/// A refusal comes as a reason and a message.
fn propose(
    plan: &Plan,
    object: &Object,
    context: &PlanningContext,
    checks_access: bool,
    now: Timestamp,
) -> Result<(Booking, Booked), (&'static str, String)> {
    let worded = |refusal: Refusal| ((&refusal).into(), refusal.to_string());
    let spec: Spec = serde_path_to_error::deserialize(&object.spec)
        .map_err(|error| worded(Refusal::Invalid(format!("spec: {error}"))))?;
    let user = User::recorded(&object.metadata.annotations);
    let owner = user.clone().unwrap_or_else(User::nobody).name;
    let request = spec.request(&owner, now.as_second()).map_err(worded)?;
    context.check_queue(&request.queue).map_err(worded)?;
    if checks_access {
        context
            .check_access(&request.queue, &object.metadata.namespace, user.as_ref())
            .map_err(worded)?;
    }
    let booking = plan.propose(&request, context, now).map_err(|refusal| {
        let earliest = refusal
            .a_later_deadline_may_help()
            .then(|| plan.earliest_deadline(&request, context, now))
            .flatten();
        let as_written =
            |deadline: Tick| timestamp(deadline - request.deadline + spec.deadline.as_second());
        let hint = earliest.map(|deadline| {
            format!("; the earliest deadline that would be accepted is {}", as_written(deadline))
        });
        ((&refusal).into(), format!("{refusal}{}", hint.unwrap_or_default()))
    })?;
    let checked_until = matches!(request.repeat, Repeat::Cron(_))
        .then(|| timestamp(request.arrival.max(now.as_second()) + ROLLING));
    Ok((booking, Booked { user: owner.to_string(), spec, checked_until, skipped: Vec::new() }))
}

fn phase(booking: &Booking, now: Tick) -> Phase {
    if !booking.shifts_within(&(now..now + 1)).is_empty() {
        Phase::Active
    } else if booking.recurs || now < booking.extent().start {
        Phase::Accepted
    } else {
        Phase::Finished
    }
}
