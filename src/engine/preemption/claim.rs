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
use crate::quota::{Entitlement, Member, Stage};
use crate::workload::domains::{Rungs, place_together};
use crate::workload::placement::{Placement, PodSet, pod_sets};
use crate::workload::{Request, Started};

/// After this many plans that did not get it started, a claimant lacks something that berth cannot see.
const MOST_FAILURES: u8 = 6;

/// A lone pod makes a request of one.
#[derive(Clone)]
pub struct Claim {
    pub waiter: Waiter,
    pub request: Request,
    pub sets: Vec<PodSet>,
    pub claimant: Claimant,
}

#[derive(Default)]
pub struct Leaving<'a> {
    /// They count as gone.
    pub soon: IndexSet<&'a PodUid>,
    /// They no longer meet their queues' guarantees, and nobody waits for their room.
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

impl Engine {
    /// Whether a pod that finds no node has to stay at the gate. Past it, kube-scheduler would preempt for it
    /// with no regard for guarantees, and berth could not keep freed room for it.
    pub(in crate::engine) fn stays_for_preemption(&self, pod: &Pod, has_usable_node: bool) -> bool {
        let member =
            self.quota.cache.member(&pod.id.uid).filter(|_| self.policy.evicts_between_queues());
        let may_preempt = pod.queue_info.as_ref().is_some_and(|info| info.disruption.may_preempt);
        member.filter(|_| may_preempt).is_some_and(|member| {
            let (tree, queue) = (&self.quota.cache.tree, &member.assignment().queue);
            // A node that is of no use now may only be cordoned.
            tree.has_lower_priority_outside(queue, pod.priority)
                || has_usable_node
                    && self.is_judged(pod)
                    && tree.owes_room(queue, &pod.requests)
                    && tree.has_borrower_from(queue, &pod.requests)
        })
    }

    fn is_judged(&self, pod: &Pod) -> bool {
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
            || pod.names_a_reservation()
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
        let (sets, mut cost) =
            (pod_sets(&request, self.snapshot(now), &self.policy)?, Resources::default());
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

    /// The API server writes creation times in whole seconds, so one more is added.
    pub(super) fn may_preempt_from(&self, claim: &Claim) -> Timestamp {
        let newest =
            claim.request.pods_in(&self.cache).map(|pod| pod.created).max().unwrap_or_default();
        let delay = self.quota.cache.tree.preemption_delay(&claim.claimant.queue);
        later(newest.into(), delay + SignedDuration::from_secs(1))
    }

    /// The rules that are about the claimant alone.
    pub(super) fn check_claimant(&self, claim: &Claim, now: Timestamp) -> Result<(), Obstacle> {
        let (mut lasting, pods) = (Resources::default(), || claim.request.pods_in(&self.cache));
        pods().filter(|pod| self.would_stay(pod, now)).for_each(|pod| lasting.add(&pod.requests));
        if pods().any(|pod| pod.queue_info.as_ref().is_none_or(|info| !info.disruption.may_preempt))
        {
            Err(Obstacle::NeverPreempts)
        } else if !pods().all(|pod| self.is_judged(pod)) {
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
        let is_shared = |shortfall: &_| {
            crate::quota::Shortfall::is_of_shared_max(shortfall, &member.assignment().queue)
        };
        member.stage == Stage::Charged
            || self.unreadable_limit(pod).is_none()
                && self.quota.cache.shortfalls(&whole).iter().all(is_shared)
    }

    /// The pods that are terminating or are victims, as this claimant may count on them.
    pub(super) fn leaving(&self, first: &PodUid, now: Timestamp) -> Leaving<'_> {
        let (state, mut leaving) = (&self.preemptions, Leaving::default());
        let own: IndexSet<_> = state
            .plans
            .get(first)
            .into_iter()
            .flat_map(|plan| &plan.victims)
            .flat_map(|list| &**list)
            .collect();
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
    pub(super) fn without<'a>(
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
            let Some((mut pod, info)) =
                self.cache.pod(uid).cloned().zip(self.cache.node_info(node))
            else {
                continue;
            };
            // Its plan's hold has its room already.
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

    /// With no pods yet.
    pub(super) fn candidates_for(
        &self,
        claim: &Claim,
        leaving: &Leaving<'_>,
    ) -> Result<Candidates, Obstacle> {
        let (quotas, mut discounts) = (&self.quota.cache, Discounts::default());
        for member in leaving.soon.iter().filter_map(|uid| quotas.member(uid)) {
            discounts.add_leaving(&member.assignment().queue, &member.cost);
        }
        for member in leaving.slowly.iter().filter_map(|uid| quotas.member(uid)) {
            discounts.add_leaving_slowly(&member.assignment().queue, &member.cost);
        }
        let charged = |uid| quotas.member(uid).filter(|member| member.stage == Stage::Charged);
        let workloads = self.workloads.lacking_nodes().map(|(_, request, _)| (request.first(), 1));
        let classes = self.parked.firsts().filter(|first| !first.class.pod.is_gated());
        for (first, count) in workloads.chain(classes.map(|first| (first.order.uid(), first.count)))
        {
            let others =
                u32::try_from(count - usize::from(first == claim.first())).unwrap_or(u32::MAX);
            if let Some(member) = charged(first) {
                discounts.add_without_node(&member.assignment().queue, &member.cost.times(others));
            }
        }
        Candidates::new(&quotas.tree, claim.claimant.clone(), discounts)
    }
}
