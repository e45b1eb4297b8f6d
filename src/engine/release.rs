//! Releasing one gated pod: asking for a decision, its commit, and the outcome of its write.

use std::cell::LazyCell;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::backoff::{self, Backoff};
use super::decide::Decision;
use super::effect::{Effect, EffectKind, Outcome, Reply, Ungate, Update};
use super::equivalence::EquivalenceClass;
use super::queue::Timer;
use super::{Engine, PodEvent, Wait};
use crate::cache::{Progress, Waiter};
use crate::model::{Pod, PodUid};
use crate::place::{Blocked, Choice, NoFit, Placer, Snapshot};
use crate::quota::Entitlement;

/// A write that has failed until its tries are this far apart is worth an Event.
const PERSISTENT: SignedDuration = SignedDuration::from_secs(1);

impl Engine {
    pub(super) fn attend(&mut self, uid: &PodUid, now: Timestamp) {
        let Some((tracked, pod)) = self.pods.get(uid).zip(self.cache.pod(uid)) else { return };
        let (write, id, version) = (&tracked.write, pod.id.clone(), pod.version);
        let (is_gated, backoff) =
            (tracked.gated().is_some(), write.backoff.filter(|backoff| now < backoff.until));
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
        if let Some((update, tracked)) = update.zip(self.pods.get_mut(uid)) {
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
        if let Some(wait) = self.held_back_by(uid) {
            if self.contenders.contains(uid) {
                return None;
            }
            self.pods.get_mut(uid)?.gated_mut()?.last_wait = wait;
            self.read_volumes(uid, now);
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
        if std::mem::take(&mut self.pods.get_mut(uid)?.gated_mut()?.is_node_provisional) {
            self.cache.forget(uid);
        } else if self.cache.position(uid).is_some() {
            return self.release_to_assumed_node(&class, now);
        }

        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        let ((blocked, kept_out), searched) = if let Some(known) =
            self.parked.known_no_fit(&class, entitlement, snapshot)
        {
            ((known.blocked.clone(), known.kept_out), None)
        } else if self.is_set_aside(uid) {
            self.wake(&self.pods.get(uid)?.order.clone());
            return None;
        } else {
            match self.decide(&class, entitlement, now)? {
                Decision::Release(ungate, choice) => return self.commit(uid, ungate, choice, now),
                Decision::Wait(no_fit) => {
                    ((no_fit.blocked.clone(), no_fit.kept_out), Some((*no_fit, entitlement)))
                }
            }
        };
        if let Some(update) = self.settle_last_release(uid) {
            return Some(update);
        }
        let event = match (kept_out, entitlement) {
            (Some(_), _) => PodEvent::WaitingBehindReservation,
            (None, Entitlement::Borrower) => PodEvent::WaitingBehindGuarantee(blocked),
            (None, _) => PodEvent::WaitingForNode(blocked),
        };
        self.emit(uid, event);
        self.park(class, searched, now);
        self.pods.get_mut(uid)?.gated_mut()?.last_wait = Wait::Node;
        self.give_back_quota(uid, now);
        self.correct_gated_pod(uid)
    }

    /// A pod whose release got no answer keeps its node and its quota until this write has succeeded, which
    /// shows that the release did not.
    fn settle_last_release(&self, uid: &PodUid) -> Option<Update> {
        self.pods.get(uid)?.write.may_have_landed.then_some(Update::Withdraw { clear: true })
    }

    /// What a pod that stays at the gate needs written.
    fn correct_gated_pod(&mut self, uid: &PodUid) -> Option<Update> {
        self.correct_preemption_record(uid).or_else(|| self.correct_nomination(uid))
    }

    /// A nomination from before a crash would keep other pods off that node.
    fn correct_nomination(&self, uid: &PodUid) -> Option<Update> {
        let pod = self.cache.pod(uid)?;
        let wanted = self.preemptions.nomination_for(uid).or_else(|| self.nomination_for(pod));
        (pod.unbound.as_ref()?.nominated.as_ref() != wanted)
            .then(|| Update::Nominate(wanted.cloned()))
    }

    /// For a pod whose workload was placed, or whose last release may have landed.
    fn release_to_assumed_node(
        &mut self,
        class: &EquivalenceClass,
        now: Timestamp,
    ) -> Option<Update> {
        let uid = &class.pod.id.uid;
        let placer = Placer::new(self.snapshot(now), &class.pod)?;
        let (passes, node) = (placer.passes_to_build(), self.cache.position(uid)?);
        let (progress, may_go) =
            (self.cache.progress(uid)?, LazyCell::new(|| placer.may_go_first(node)));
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
            return self.commit(uid, ungate, Ok(choice), now);
        }
        if let Some(update) = self.settle_last_release(uid) {
            return Some(update);
        }
        // The change to the cache brings the pod up for a new decision.
        self.cache.forget(uid);
        None
    }

    pub(super) fn class_of(&self, pod: &Pod, now: Timestamp) -> Option<Arc<EquivalenceClass>> {
        let locality = &pod.unbound.as_ref()?.options.as_ref().ok()?.locality;
        let refused = self.refused.get(&pod.id.uid);
        Some(Arc::new(EquivalenceClass {
            pod: pod.clone(),
            open_rung: locality.open_rung(self.cache.waiting_since(pod, now), now).0,
            domain: self.domain_of(pod),
            not_offered: refused.map(|refused| refused.not_offered.clone()).unwrap_or_default(),
            selected_by: self.cache.selectors_matching(pod),
            payer: self.quota.cache.member(&pod.id.uid).filter(|_| pod.is_gated()).map(|member| {
                let app =
                    Some(&member.affiliation.app).filter(|app| PodUid::from(&***app) != pod.id.uid);
                (member.assignment().clone(), app.cloned())
            }),
        }))
    }

    /// Sets the class's pod aside until a node could take it, or its next rung opens.
    pub(super) fn park(
        &mut self,
        class: Arc<EquivalenceClass>,
        searched: Option<(NoFit, Entitlement)>,
        now: Timestamp,
    ) {
        let uid = class.pod.id.uid.clone();
        let options = class.pod.unbound.as_ref().and_then(|unbound| unbound.options.as_ref().ok());
        let since = self.cache.waiting_since(&class.pod, now);
        if let Some(opens) = options.and_then(|options| options.locality.open_rung(since, now).1) {
            self.queue.wake_at(opens, Timer::Pod(uid.clone()));
        }
        if self.pods.get(&uid).is_some_and(|pod| pod.parked_in.as_ref() != Some(&class)) {
            self.unpark(&uid);
        }
        if class.pod.is_gated() {
            self.orders.note_change();
        }
        if searched.is_some() {
            self.late_holds.note_change_of(&Waiter::Pod(uid.clone()));
            self.late_holds.needs_review |=
                self.pods.get(&uid).is_some_and(|pod| self.is_owed_room(&pod.order));
        }
        if let Some(pod) = self.pods.get_mut(&uid) {
            pod.parked_in = Some(self.parked.park(class, &pod.order, searched));
        }
    }

    fn commit(
        &mut self,
        uid: &PodUid,
        ungate: Box<Ungate>,
        choice: Result<Choice, Option<Blocked>>,
        now: Timestamp,
    ) -> Option<Update> {
        self.unpark(uid);
        match choice {
            Ok(Choice { node, .. }) => {
                if self.awaits_placeholders(uid, &node, now) {
                    return None;
                }
                let tracked = self.pods.get_mut(uid)?;
                tracked.chosen = ungate.release.node().map(|node| (node.clone(), now));
                if let Some(ladder) = &mut tracked.ladder {
                    ladder.1 = ungate.level.map(|level| level.as_str().into());
                }
                let progress =
                    ungate.release.node().map_or(Progress::Guessed, |_| Progress::Released);
                self.cache.assume(self.cache.pod(uid)?.clone(), node, progress, now);
                self.expect_binding(uid, now);
            }
            Err(Some(blocked)) => self.emit(uid, PodEvent::NoRoom(blocked)),
            Err(None) => {}
        }
        Some(Update::Ungate(ungate))
    }

    pub(super) fn updated(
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
                (write.written, write.backoff) = (version, None);
            }
            self.dry_run_answered(uid, outcome, now);
            return self.activate(uid);
        }
        let is_ungate = matches!(update, Update::Ungate(_));
        if let Outcome::Ok(Reply::Written(version)) = outcome {
            (write.written, write.backoff, write.may_have_landed) = (version, None, false);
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
        if let Outcome::Refused(cause) | Outcome::Unknown(cause) = outcome
            && is_persistent
        {
            self.emit(uid, PodEvent::ReleaseRefused(cause));
        }
    }
}
