//! Who may preempt, and where it would run.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::victims::LONG_GRACE;
use crate::cache::{NodeSet, Overlay, Waiter};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::quota::STUCK_TERMINATING;
use crate::model::{IndexSet, NodeName, PlannedRoom, Pod, PodUid, Resources};
use crate::place::Snapshot;
use crate::policy::WholeApplication;
use crate::preemption::{Candidates, Claimant, Discounts, Nodes, Obstacle};
use crate::quota::{Entitlement, Member, Shortfall, Stage};
use crate::workload::domains::{Rungs, place_together};
use crate::workload::placement::{Placement, PodSet, pod_sets};
use crate::workload::{Request, Started};

/// After this many plans that did not get it started, a claimant lacks something that berth cannot see.
const MOST_FAILURES: u8 = 6;

/// What a claimant needs in order to start. A pod that is in no workload is a request for one pod.
#[derive(Clone)]
pub struct Claim {
    pub waiter: Waiter,
    pub request: Request,
    pub sets: Vec<PodSet>,
    pub claimant: Claimant,
}

/// The pods that are terminating or are some plan's victims, by whether a claimant can wait for them.
#[derive(Default)]
pub struct Leaving<'a> {
    /// The claimant counts their room and quota as free.
    pub soon: IndexSet<&'a PodUid>,
    /// These have a long grace period, or are stuck. They keep their room, but no longer count towards
    /// their queues' guarantees.
    slowly: Vec<&'a PodUid>,
}

impl Claim {
    pub fn first(&self) -> &PodUid {
        self.request.first()
    }

    pub fn room_in(&self, placement: &Placement) -> Vec<PlannedRoom> {
        let node_of: BTreeMap<_, _> =
            placement.pods.iter().map(|(uid, node)| (uid, node)).collect();
        let room = |set: &PodSet| {
            // A set with no members stands for executors that do not exist yet.
            let mut nodes =
                if set.members.is_empty() { placement.executors.clone() } else { BTreeMap::new() };
            for node in set.members.iter().filter_map(|uid| node_of.get(uid)) {
                *nodes.entry(NodeName::clone(node)).or_default() += 1;
            }
            PlannedRoom { each: Resources::clone(&set.template.requests), nodes }
        };
        self.sets.iter().map(room).collect()
    }
}

fn may_preempt(pod: &Pod) -> bool {
    pod.queue_info.as_ref().is_some_and(|info| info.disruption.may_preempt)
}

impl Engine {
    /// Whether a pod that finds no node has to stay at the gate. Past it, kube-scheduler would preempt for it
    /// with no regard for guarantees, and berth could not keep freed room for it.
    pub(in crate::engine) fn stays_for_preemption(&self, pod: &Pod, has_usable_node: bool) -> bool {
        if !self.policy.evicts_between_queues() || !may_preempt(pod) {
            return false;
        }
        let Some(member) = self.quota.cache.member(&pod.id.uid) else { return false };
        let (tree, queue) = (&self.quota.cache.tree, &member.assignment().queue);
        // The scheduler's preemption counts even with no usable node, as one may only be cordoned.
        tree.has_lower_priority_outside(queue, pod.priority)
            || has_usable_node
                && self.can_judge_fit(pod)
                && tree.owes_room(queue, &pod.requests)
                && tree.has_borrower_from(queue, &pod.requests)
    }

    /// berth models only kube-scheduler's filters, and not the allocation of devices.
    fn can_judge_fit(&self, pod: &Pod) -> bool {
        pod.queue_info.as_ref().is_some_and(|info| !info.disruption.has_resource_claims)
            && pod
                .unbound
                .as_ref()
                .is_some_and(|unbound| self.policy.is_kube_scheduler(&unbound.scheduler))
    }

    /// `None` unless the pod, or the workload that it is the first of, waits for nothing but quota and nodes.
    pub(super) fn claim_of(&self, first: &PodUid, now: Timestamp) -> Option<Claim> {
        let (pod, member) = (self.cache.pod(first)?, self.quota.cache.member(first)?);
        if self.cache.position(first).is_some()
            || pod.has_other_gates()
            || self.is_booked(pod)
            || self.awaits_volumes(first)
        {
            return None;
        }
        let (waiter, request) = if self.awaits_workload(first) {
            (Waiter::Workload(pod.workload_id()?.clone()), self.request_led_by(first)?.clone())
        } else {
            let request = Request {
                order: self.pods.get(first)?.order.clone(),
                pods: vec![first.clone()],
                executors: None,
                settings: WholeApplication::default(),
                started: Some(Started { domain: self.domain_of(pod) }),
            };
            (Waiter::Pod(first.clone()), request)
        };
        let sets = pod_sets(&request, self.snapshot(now), &self.policy)?;
        let mut cost = Resources::default();
        for set in &sets {
            cost.add(&set.template.requests.times(set.count));
        }
        let claimant = Claimant {
            queue: member.assignment().queue.clone(),
            priority: request.pods_in(&self.cache).map(|pod| pod.priority).min()?,
            cost,
            charged: if member.stage == Stage::Charged {
                Resources::clone(&member.cost)
            } else {
                Resources::default()
            },
        };
        Some(Claim { waiter, request, sets, claimant })
    }

    /// When the queue's preemption delay ends. Creation times are rounded down to seconds, so one is added.
    pub(super) fn may_preempt_from(&self, claim: &Claim) -> Timestamp {
        let newest =
            claim.request.pods_in(&self.cache).map(|pod| pod.created).max().unwrap_or_default();
        let delay = self.quota.cache.tree.preemption_delay(&claim.claimant.queue);
        later(newest.into(), delay + SignedDuration::from_secs(1))
    }

    /// The rules that are about the claimant alone.
    pub(super) fn check_claimant(&self, claim: &Claim, now: Timestamp) -> Result<(), Obstacle> {
        let pods = || claim.request.pods_in(&self.cache);
        let mut lasting = Resources::default();
        for pod in pods().filter(|pod| self.would_stay(pod, now)) {
            lasting.add(&pod.requests);
        }
        if !pods().all(may_preempt) {
            Err(Obstacle::NeverPreempts)
        } else if !pods().all(|pod| self.can_judge_fit(pod)) {
            Err(Obstacle::Unjudged)
        } else if self.preemptions.failures_of(claim.first()) >= MOST_FAILURES {
            Err(Obstacle::FailedBefore(MOST_FAILURES))
        } else if claim.sets.len() > Nodes::MOST_SETS {
            Err(Obstacle::TooManyKinds(Nodes::MOST_SETS))
        } else if !self.lacks_only_shared_quota(claim.first(), &claim.claimant.cost) {
            Err(Obstacle::OwnLimit)
        } else if self.would_crowd_bookings(claim.first(), &lasting, &Resources::default()) {
            Err(Obstacle::Booked)
        } else {
            Ok(())
        }
    }

    /// Whether every limit that `cost` would break is one that other queues' pods could free.
    pub(super) fn lacks_only_shared_quota(&self, first: &PodUid, cost: &Resources) -> bool {
        let (Some(member), Some(pod)) = (self.quota.cache.member(first), self.cache.pod(first))
        else {
            return false;
        };
        let whole = Member { cost: Arc::new(cost.clone()), ..member.clone() };
        let is_shared =
            |shortfall: &Shortfall| shortfall.is_of_shared_max(&member.assignment().queue);
        member.stage == Stage::Charged
            || self.unreadable_limit(pod).is_none()
                && self.quota.cache.shortfalls(&whole).iter().all(is_shared)
    }

    /// A claimant waits for its own plan's victims however long their grace periods are.
    pub(super) fn leaving(&self, first: &PodUid, now: Timestamp) -> Leaving<'_> {
        let (state, mut leaving) = (&self.preemptions, Leaving::default());
        let own: IndexSet<_> = state.victims_of_plan(first).collect();
        for uid in state.terminating.iter().chain(state.evictions.keys()) {
            let Some(info) = self.cache.pod(uid).and_then(|pod| pod.queue_info.as_ref()) else {
                continue;
            };
            let grace = SignedDuration::from_secs(info.disruption.grace_seconds.into());
            let gone = info.deleted.unwrap_or(later(now, grace));
            let is_in_time = gone <= later(now, LONG_GRACE) || own.contains(uid);
            if is_in_time && later(gone, STUCK_TERMINATING) > now {
                leaving.soon.insert(uid);
            } else {
                leaving.slowly.push(uid);
            }
        }
        leaving
    }

    /// The cluster without these pods, and with those of other claimants on their planned nodes.
    pub(super) fn overlay_without<'a>(
        &self,
        first: &PodUid,
        pods: impl IntoIterator<Item = &'a PodUid>,
    ) -> Overlay {
        let mut overlay = Overlay::default();
        for uid in pods {
            overlay.remove_pod(&self.cache, uid);
        }
        let others = self.preemptions.plans.iter().filter(|(other, _)| *other != first);
        for (uid, node) in others.flat_map(|(_, plan)| &plan.nodes_of_pods) {
            let Some((pod, info)) = self.cache.pod(uid).zip(self.cache.node_info(node)) else {
                continue;
            };
            // The plan's hold already counts the pod's requests. It is added for affinity and spread.
            let mut pod = pod.clone();
            pod.requests = Arc::default();
            overlay.add_pod(&self.cache, &pod, info.id);
        }
        overlay
    }

    pub(super) fn preempting<'a>(&'a self, overlay: &'a Overlay, now: Timestamp) -> Snapshot<'a> {
        Snapshot {
            overlay: Some(overlay),
            entitlement: Entitlement::Preempting,
            ..self.snapshot(now)
        }
    }

    /// Nodes for all of the claim, by every rule of fit. With `within`, only its nodes are used.
    pub(super) fn place_claim(
        &self,
        claim: &Claim,
        overlay: &Overlay,
        within: Option<&[PlannedRoom]>,
        now: Timestamp,
    ) -> Option<Placement> {
        let planned = within.map(PlannedRoom::by_node);
        let is_excluded =
            |name| planned.as_ref().is_some_and(|planned| !planned.contains_key(name));
        let excluded: NodeSet = self
            .cache
            .node_infos()
            .filter(|(node, _)| is_excluded(&node.name))
            .map(|(_, info)| info.id)
            .collect();
        let snapshot = self.preempting(overlay, now);
        place_together(&claim.sets, &Rungs::of(&claim.request, snapshot), &excluded, snapshot).0
    }

    /// The queues' accounts as this claimant sees them. The caller adds the pods.
    pub(super) fn candidates_for(&self, claim: &Claim, leaving: &Leaving<'_>) -> Candidates {
        let (quotas, mut discounts) = (&self.quota.cache, Discounts::default());
        for member in leaving.soon.iter().filter_map(|uid| quotas.member(uid)) {
            discounts.add_leaving(&member.assignment().queue, &member.cost);
        }
        for member in leaving.slowly.iter().filter_map(|uid| quotas.member(uid)) {
            discounts.add_leaving_slowly(&member.assignment().queue, &member.cost);
        }
        for (driver, queue, amount) in self.held_for_executors() {
            if !leaving.soon.contains(driver) && !leaving.slowly.contains(&driver) {
                discounts.add_leaving_slowly(queue, amount);
            }
        }
        let charged = |uid| quotas.member(uid).filter(|member| member.stage == Stage::Charged);
        let workloads = self.workloads.lacking_nodes().map(|(_, request, _)| (request.first(), 1));
        let classes = self.parked.firsts().filter(|first| !first.class.pod.is_gated());
        let classes = classes.map(|first| (first.order.uid(), first.count));
        for (first, count) in workloads.chain(classes) {
            let others =
                u32::try_from(count - usize::from(first == claim.first())).unwrap_or(u32::MAX);
            if let Some(member) = charged(first) {
                discounts.add_without_node(&member.assignment().queue, &member.cost.times(others));
            }
        }
        Candidates::new(&quotas.tree, claim.claimant.clone(), discounts)
    }
}
