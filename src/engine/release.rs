//! Releasing one gated pod: asking for a decision, its commit, and the outcome of its write.

use std::cell::LazyCell;

use jiff::{SignedDuration, Timestamp};

use super::backoff::{self, Backoff};
use super::decide::{Decision, Destination};
use super::effect::{Effect, EffectKind, Outcome, Reply, Ungate, Update};
use super::equivalence::EquivalenceClass;
use super::parked::SearchResult;
use super::pod::ChosenNode;
use super::queue::Timer;
use super::{Engine, PodEvent, Wait};
use crate::cache::Progress;
use crate::model::{Pod, PodUid};
use crate::place::{Choice, NoFit, Placer, Snapshot};
use crate::quota::Entitlement;

/// A write that has failed until its tries are this far apart is worth an Event.
const PERSISTENT: SignedDuration = SignedDuration::from_secs(1);

impl Engine {
    /// Starts the next write that an unbound pod needs, unless one is under way or has just failed.
    pub(super) fn sync_pod(&mut self, uid: &PodUid, now: Timestamp) {
        let Some((tracked, pod)) = self.pods.get(uid).zip(self.cache.pod(uid)) else { return };
        let (write, id, version) = (&tracked.write, pod.id.clone(), pod.version);
        let is_gated = tracked.gated().is_some();
        let backoff = write.backoff.filter(|backoff| now < backoff.until);
        if backoff.is_some()
            || write.is_in_flight
            || version < write.written
            || pod.has_other_gates()
        {
            if let Some(backoff) = backoff {
                self.queue.wake_at(backoff.until, Timer::Pod(uid.clone()));
            }
            if is_gated {
                self.unpark(uid);
            }
            return;
        }
        let update = if is_gated {
            self.release(uid, now)
        } else {
            self.note_if_pending(uid);
            self.clear_way_if_unjudged(uid, now);
            self.follow_failure(uid, now).or_else(|| self.correct_preemption_record(uid))
        };
        let Some(update) = update else { return self.record_wait(uid, now) };
        if let Some(tracked) = self.pods.get_mut(uid) {
            tracked.write.is_in_flight = true;
            self.lanes
                .start_now(Effect { pod: id, kind: EffectKind::Update(version, update) }, now);
        }
    }

    /// `None` if there is nothing to write, as the pod goes on waiting.
    fn release(&mut self, uid: &PodUid, now: Timestamp) -> Option<Update> {
        if self.is_in_dry_run(uid) {
            return self.dry_run(uid, now);
        }
        self.read_volumes(uid, now);
        if self.waits_over_a_limit(uid) {
            self.start_over(uid, now);
        }
        if let Some(wait) = self.held_back_by(uid) {
            if self.contenders.contains(uid) {
                return None;
            }
            self.gated_mut(uid)?.last_wait = wait;
            self.unpark(uid);
            // A new leader keeps the nodes of a gang that has begun to go, while it reads their volumes.
            if wait == Wait::Volume && self.is_going_with_its_gang(uid) {
                return None;
            }
            self.cache.forget(uid);
            return self.correct_gated_pod(uid);
        }
        let pod = self.cache.pod(uid)?;
        let unbound = pod.unbound.as_ref()?;
        if let Err(bad) = &unbound.options {
            self.emit(uid, PodEvent::BadAnnotation(bad.clone()));
            self.unpark(uid);
            self.cache.forget(uid);
            self.account(uid, now);
            return None;
        }
        if self.awaits_room_for_nominees(pod) == Some(true) {
            return self.correct_nomination(uid);
        }
        let (class, entitlement) = (self.class_of(pod, now)?, self.entitlement_of(uid, now));
        self.index_selectors_of(uid);
        if std::mem::take(&mut self.gated_mut(uid)?.is_node_provisional) {
            self.cache.forget(uid);
        } else if self.cache.position(uid).is_some() {
            return self.release_to_assumed_node(&class, now);
        }

        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        let why = |no_fit: &NoFit| match (no_fit.kept_out, entitlement) {
            (Some(_), _) => PodEvent::WaitingBehindReservation,
            (None, Entitlement::Borrower) => {
                PodEvent::WaitingBehindGuarantee(no_fit.blocked.clone())
            }
            (None, _) => PodEvent::WaitingForNode(no_fit.blocked.clone()),
        };
        let known = self.parked.known_no_fit(&class, entitlement, snapshot).map(why);
        let (event, searched) = if let Some(event) = known {
            (event, None)
        } else if self.is_set_aside(uid) {
            self.wake(&self.pods.get(uid)?.order.clone());
            return None;
        } else {
            match self.decide(&class, entitlement, now)? {
                Decision::Release(ungate, to) => return self.commit(uid, ungate, to, now),
                Decision::Wait(no_fit) => {
                    (why(&no_fit), Some(SearchResult { no_fit: *no_fit, entitlement }))
                }
            }
        };
        if let Some(update) = self.settle_last_release(uid) {
            return Some(update);
        }
        self.emit(uid, event);
        self.park(class, searched, now);
        self.gated_mut(uid)?.last_wait = Wait::Node;
        self.give_back_quota(uid, now);
        self.correct_gated_pod(uid)
    }

    /// A release that got no answer may have landed, so its pod keeps its node and its quota. If
    /// this write succeeds at the same `resourceVersion`, the release did not land.
    fn settle_last_release(&self, uid: &PodUid) -> Option<Update> {
        self.pods.get(uid)?.write.may_have_landed.then_some(Update::Withdraw { clear: true })
    }

    /// What a pod that stays at the gate needs written.
    fn correct_gated_pod(&mut self, uid: &PodUid) -> Option<Update> {
        self.correct_preemption_record(uid).or_else(|| self.correct_nomination(uid))
    }

    /// Sets the nomination that a plan or a Reservation wants, and clears any other. One left from
    /// before a crash would keep other pods off that node.
    fn correct_nomination(&self, uid: &PodUid) -> Option<Update> {
        let pod = self.cache.pod(uid)?;
        let wanted = self.preemptions.nomination_for(uid).or_else(|| self.nomination_for(pod));
        (pod.unbound.as_ref()?.nominated.as_ref() != wanted)
            .then(|| Update::Nominate(wanted.cloned()))
    }

    /// Releases a pod that has a node already: its workload was placed, or its last release may
    /// have landed.
    fn release_to_assumed_node(
        &mut self,
        class: &EquivalenceClass,
        now: Timestamp,
    ) -> Option<Update> {
        let uid = &class.pod.id.uid;
        let placer = Placer::new(self.snapshot(now), &class.pod)?;
        let (passes, node) = (placer.passes_to_build(), self.cache.position(uid)?);
        let progress = self.cache.progress(uid)?;
        let may_go = LazyCell::new(|| placer.may_go_first(node));
        if self.awaits_wave(&class.pod, || *may_go) {
            return None;
        }
        let choice = placer.confirm(node).filter(|_| progress != Progress::Planned || *may_go);
        let is_told = progress != Progress::Guessed || self.must_be_told_its_node(&placer, class);
        let confirmed = choice.and_then(|choice| {
            Some((self.ungate(&placer, class, Some(&choice).filter(|_| is_told), now)?, choice))
        });
        self.spend(passes);
        if let Some((ungate, choice)) = confirmed {
            return self.commit(uid, ungate, Destination::Node(choice), now);
        }
        if let Some(update) = self.settle_last_release(uid) {
            return Some(update);
        }
        // The change to the cache brings the pod up for a new decision.
        self.cache.forget(uid);
        None
    }

    fn commit(
        &mut self,
        uid: &PodUid,
        ungate: Box<Ungate>,
        destination: Destination,
        now: Timestamp,
    ) -> Option<Update> {
        self.unpark(uid);
        match destination {
            Destination::Node(Choice { node, .. }) => {
                if self.awaits_placeholders(uid, &node, now) {
                    return None;
                }
                let tracked = self.pods.get_mut(uid)?;
                tracked.chosen =
                    ungate.release.node().map(|node| ChosenNode { node: node.clone(), at: now });
                if let Some(ladder) = &mut tracked.ladder {
                    ladder.level = ungate.level.map(|level| level.as_str().into());
                }
                let progress =
                    ungate.release.node().map_or(Progress::Guessed, |_| Progress::Released);
                self.cache.assume(self.cache.pod(uid)?.clone(), node, progress, now);
                self.expect_binding(uid, now);
            }
            Destination::NoRoom(blocked) => self.emit(uid, PodEvent::NoRoom(blocked)),
            Destination::Unknown => {}
        }
        Some(Update::Ungate(ungate))
    }

    pub(super) fn update_answered(
        &mut self,
        uid: &PodUid,
        update: &Update,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let (is_gated, write) = (tracked.gated().is_some(), &mut tracked.write);
        write.is_in_flight = false;
        if matches!(update, Update::DryRun(_)) && !matches!(outcome, Outcome::Conflict) {
            if let Outcome::Ok(Reply::Written(version)) = outcome {
                write.written = version;
                write.backoff = None;
            }
            self.dry_run_answered(uid, outcome, now);
            return self.activate(uid);
        }
        let is_ungate = matches!(update, Update::Ungate(_));
        if let Outcome::Ok(Reply::Written(version)) = outcome {
            write.written = version;
            write.backoff = None;
            write.may_have_landed = false;
            if is_gated && matches!(update, Update::Withdraw { .. }) {
                self.cache.forget(uid);
            }
            return self.activate(uid);
        }
        write.may_have_landed |= is_ungate && matches!(outcome, Outcome::Unknown(_));
        let is_persistent = write.backoff.is_some_and(|backoff| backoff.delay >= PERSISTENT);
        let backoff = write.backoff.insert(Backoff::after(write.backoff, backoff::LONGEST, now));
        self.queue.wake_at(backoff.until, Timer::Pod(uid.clone()));
        // A lone pod that cannot be released must not keep its node from others. A workload's pod
        // keeps it, since the rest of the workload has started.
        let is_lone = self.cache.pod(uid).is_some_and(|pod| pod.workload.is_none());
        if matches!(outcome, Outcome::Refused(_)) && is_gated && is_lone && !write.may_have_landed {
            self.cache.forget(uid);
        }
        // The pod's workload counted it as started while the write was under way.
        let workload = self.cache.pod(uid).and_then(Pod::workload_id);
        if let Some(id) = workload.filter(|_| is_gated && self.cache.position(uid).is_none()) {
            self.workloads.mark_changed(id);
        }
        if let Outcome::Refused(cause) | Outcome::Unknown(cause) = outcome
            && is_persistent
        {
            self.emit(uid, PodEvent::ReleaseRefused(cause));
        }
    }
}
