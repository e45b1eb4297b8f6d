//! Trying a workload that has its quota on the nodes, and trying it again when they change.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::claim::{Claim, Claimant};
use super::quota::RECHECK;
use super::{FitIfEmpty, Id, KeptOut, Lack, WaitReason};
use crate::cache::NodeId;
use crate::engine::backoff::later;
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{PodSelector, QueueOrder, Resources};
use crate::place::Snapshot;
use crate::quota::Entitlement;
use crate::workload::Request;
use crate::workload::domains::{Rungs, place_together};
use crate::workload::placeholder::NodeConstraints;
use crate::workload::placement;
use crate::workload::shortage::Shortage;

/// The pause between trials of one workload, for each pass over the nodes that a trial takes. It
/// bounds the cost of one that has room by count, and still does not fit.
const PAUSE_PER_PASS: SignedDuration = SignedDuration::from_millis(10);
/// How soon a workload is tried again after a node that it wants is edited, as it may have to give
/// back its quota. That is not urgent, and thousands may want the same node.
const AFTER_LOSS_OF_NODE: SignedDuration = SignedDuration::from_secs(20);

impl Engine {
    fn rungs_of(&self, request: &Request, now: Timestamp) -> Rungs {
        let mut rungs = Rungs::of(request, self.snapshot(now));
        if let Some(applications) = &mut rungs.applications {
            let domains = self.workloads.all.values().filter_map(|one| self.recorded_domain(one));
            for (_, zone) in domains.filter(|(key, _)| *key == self.policy.topology.zone_label) {
                *applications.entry(zone).or_default() += 1;
            }
        }
        rungs
    }

    /// Whether the workload would fit the nodes if they were empty. This is asked whenever quota
    /// comes free, so the answer is kept until a node is edited.
    pub(super) fn fits_if_empty(&mut self, id: &Id, now: Timestamp) -> Option<bool> {
        let (workload, node_edits) = (self.workloads.all.get(id)?, self.workloads.node_edits);
        if let Some(known) = workload.gathering.as_ref()?.fit_if_empty
            && known.node_edits == node_edits
        {
            return Some(known.fits);
        }
        let (request, snapshot) = (workload.request()?, self.snapshot(now));
        let sets = placement::pod_sets(request, snapshot, &self.policy).unwrap_or_default();
        let rungs = Rungs::of(request, Snapshot { now: Timestamp::MAX, ..snapshot });
        let fits = !Shortage::of(&sets, &rungs, snapshot).wanted.is_empty();
        self.spend(2);
        self.workloads.gathering_mut(id)?.fit_if_empty = Some(FitIfEmpty { fits, node_edits });
        Some(fits)
    }

    /// Makes the workload wait if it would take capacity that Reservations will need. Returns
    /// whether it has to.
    fn keep_out_for_bookings(&mut self, id: &Id, request: &Request, now: Timestamp) -> bool {
        let (first, mut lasting) = (request.first(), Resources::default());
        for pod in request.pods_in(&self.cache).filter(|pod| self.would_stay(pod, now)) {
            lasting.add(&pod.requests);
        }
        let is_kept_out = self.would_crowd_bookings(first, &lasting, &Resources::default());
        if is_kept_out {
            self.set_wait(id, &WaitReason::Bookings);
            self.workloads.kept_out.insert(id.clone(), KeptOut { first: first.clone(), lasting });
            self.emit(first, PodEvent::WaitingBehindReservation);
        }
        is_kept_out
    }

    fn entitlement_if_charged(&self, request: &Request) -> Option<Entitlement> {
        let member = self.as_one_member(request).filter(|_| self.honours_guarantees())?;
        Some(self.quota.cache.tree.entitlement(&member.assignment().queue, &member.cost, false))
    }

    pub(in crate::engine) fn retry_workloads_whose_entitlement_changed(&mut self, now: Timestamp) {
        self.counts.work += 4 * self.workloads.short_of_nodes.len() as u64;
        let stale = self.workloads.lacking_nodes().filter(|(id, request, lack)| {
            let current = if self.workloads.has_quota(id) {
                Some(self.entitlement_of(request.first(), now))
            } else {
                self.entitlement_if_charged(request)
            };
            current.is_some_and(|current| current != lack.entitlement)
                || lack.shares_a_limit != self.shares_a_limit(request)
        });
        let stale: Vec<_> = stale.map(|(id, ..)| id.clone()).collect();
        self.workloads.changed.extend(stale);
    }

    pub(in crate::engine) fn retry_workloads_kept_out(&mut self) {
        self.counts.work += self.workloads.kept_out.len() as u64;
        let let_in = self.workloads.kept_out.iter().filter(|(_, KeptOut { first, lasting })| {
            !self.would_crowd_bookings(first, lasting, &Resources::default())
        });
        let let_in: Vec<_> = let_in.map(|(id, _)| id.clone()).collect();
        self.workloads.changed.extend(let_in);
    }

    /// At equal priority the rest of a started gang comes first, so it needs its claim before `next`
    /// is tried, though that may be older.
    pub(in crate::engine) fn try_started_gangs_before(
        &mut self,
        next: &QueueOrder,
        now: Timestamp,
    ) {
        let comes_first = |first: &&QueueOrder| first.priority() >= next.priority();
        while let Some(first) =
            self.workloads.started_and_untried.first().filter(comes_first).cloned()
        {
            self.workloads.started_and_untried.remove(&first);
            if first != *next {
                self.follow_grant(first.uid(), now);
            }
        }
    }

    pub(in crate::engine) fn place_workload(&mut self, id: &Id, now: Timestamp) {
        let Some(request) = self.workloads.request_of(id).cloned() else { return };
        if self.workloads.is_draining
            || self.preemptions.has_plan(request.first())
            || self.keep_out_for_bookings(id, &request, now)
        {
            return;
        }
        request.pods.iter().for_each(|uid| self.index_selectors_of(uid));
        let (first, entitlement) = (request.first(), self.entitlement_of(request.first(), now));
        let claimant = Claimant::of(&request, entitlement, self.tenant_of(id, first));
        let gainers = self.workloads.claims.remove_if_outdated(id, &claimant);
        self.workloads.changed.extend(gainers);

        let snapshot = Snapshot { entitlement, ..self.snapshot(now) };
        let (request, rungs) = (&request, self.rungs_of(&request, now));
        let sets = placement::pod_sets(request, snapshot, &self.policy).unwrap_or_default();
        let (claims, ordered) = (&self.workloads.claims, self.nodes_ordered_for(id));
        let (mut ahead, mut due) = (claims.ahead_of(&claimant), claims.due_ahead_of(&claimant));
        ahead.remove_all(&ordered);
        due.remove_all(&ordered);
        let mut excluded = ahead.clone();
        excluded.add_all(&due);
        let (placed, passes) = place_together(&sets, &rungs, &excluded, snapshot);
        let is_put_off = placed.is_some() && self.may_only_claim(id, entitlement);
        if let Some(placement) = placed.filter(|_| !is_put_off) {
            self.spend(passes);
            return self.admit(id, placement, now);
        }

        let shortage = Shortage::of(&sets, &rungs, snapshot);
        let passes = passes + sets.len() * rungs.open.len();
        self.spend(passes);
        if let Some(opens) = shortage.next_rung {
            self.queue.wake_at(opens, Timer::Workload(id.clone()));
        }
        let shares_a_limit = self.shares_a_limit(request);
        if let Some(gathering) = self.workloads.gathering_mut(id) {
            let since = gathering.lack.map_or(now, |lack| lack.since);
            gathering.lack = Some(Lack {
                since,
                entitlement,
                shares_a_limit,
                fits_if_empty: !shortage.wanted.is_empty(),
                node_constraints: NodeConstraints::of(&sets),
            });
        }
        let [is_behind, gave_way] =
            [ahead, due].map(|nodes| !shortage.wanted.shared_with(&nodes).is_empty());
        self.emit(
            first,
            match rungs.unknown_key(self.cache.objects()) {
                Some(key) => PodEvent::UnknownTopology(key.clone()),
                None if is_behind => PodEvent::in_line_for_nodes(),
                None => PodEvent::WaitingForRoom(request.size()),
            },
        );
        if (shortage.wanted.is_empty() || !self.keeps_quota(id, request, entitlement, now))
            && !self.orders.needs_quota_of(id)
            && self.workloads.all.get(id).is_none_or(|own| own.restored_until.is_none())
            && self.quota.stage_of(first).is_some()
        {
            self.set_wait(id, &WaitReason::NodesWithoutQuota);
            self.take_back_quota(id, first, now);
        } else {
            self.set_wait(id, &WaitReason::Nodes);
        }
        self.orders.note_change_of(id);
        let next_trial = later(now, PAUSE_PER_PASS * i32::try_from(passes).unwrap_or(i32::MAX));
        let topology_key = rungs.topology_key().cloned();
        let claim = Claim::new(id.clone(), shortage, sets, entitlement, topology_key, next_trial);
        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        let gainers = self.workloads.claims.set(claimant, claim, gave_way || is_put_off, snapshot);
        self.workloads.changed.extend(gainers);
        self.account(first, now);
        self.recheck_shared_limits_soon(now);
        // Its claim may have taken nodes from a workload that has a hold on them.
        self.late_holds.needs_review |= !self.late_holds.is_empty()
            || self.is_owed_room(&request.order)
            || self.workloads.is_starved(id);
    }

    pub(in crate::engine) fn room_changed_for_workloads(
        &mut self,
        node: NodeId,
        is_freed: bool,
        now: Timestamp,
    ) {
        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        self.counts.work += self.workloads.claims.tenants() as u64;
        for (id, at) in self.workloads.claims.room_changed(node, is_freed, snapshot) {
            self.queue.wake_at(at, Timer::Workload(id));
        }
        // A node that was added for a workload is open to it, whoever has the claim.
        if is_freed {
            for id in self.workloads_that_ordered(node) {
                self.queue.wake_at(later(now, RECHECK), Timer::Workload(id));
            }
        }
    }

    /// Returns whether a workload got a turn.
    pub(in crate::engine) fn start_next_turn(&mut self, now: Timestamp) -> bool {
        let Some((id, at)) = self.workloads.claims.start_turn(now) else { return false };
        self.queue.wake_at(at, Timer::Workload(id));
        true
    }

    pub(in crate::engine) fn selected_changed_for_workloads(
        &mut self,
        selector: &Arc<PodSelector>,
    ) {
        self.counts.work += self.workloads.claims.len() as u64 / 16;
        for (id, at) in self.workloads.claims.selected_changed(selector) {
            self.queue.wake_at(at, Timer::Workload(id));
        }
    }

    pub(in crate::engine) fn node_edited_for_workloads(&mut self, node: NodeId, now: Timestamp) {
        self.workloads.node_edits += 1;
        // A workload that the nodes can no longer run has to give up its place in line.
        for id in self.workloads.quota_lines.leaders() {
            self.queue.wake_at(later(now, RECHECK), Timer::QuotaLine(id.clone()));
        }
        for id in self.workloads.claims.wanting(node) {
            self.queue.wake_at(later(now, AFTER_LOSS_OF_NODE), Timer::Workload(id.clone()));
        }
        self.counts.work += 4 * self.workloads.claims.len() as u64;
        let woken =
            self.workloads.claims.node_edited(node, Snapshot::new(&self.cache, &self.policy, now));
        self.workloads.changed.extend(woken);
    }
}
