//! The queues as they stand: use beside limits, who holds quota, and who is in line.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::holders::{Application, booked_in, by_application};
use crate::engine::{Engine, Wait};
use crate::model::{GroupName, Pod, Quantity, QueuePath, ResourceLimits, Resources, UserName};
use crate::quota::{Holder, LimitUse, Queue, Stage, Standing, WILDCARD};

/// Every figure covers the queue's whole subtree.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueSummary {
    pub name: QueuePath,
    pub state: Standing,
    pub used: Resources,
    /// What Reservations hold beside that, for pods that have yet to come.
    pub booked: Resources,
    pub guaranteed: ResourceLimits,
    /// How much less than its guarantee it has on nodes.
    pub deficit: ResourceLimits,
    pub max: ResourceLimits,
    pub applications: u64,
    pub max_applications: Option<NonZeroU64>,
    pub limits: Vec<Limit>,
    /// The pods at the gate, and those that the scheduler cannot place.
    pub waiting_pods: usize,
    pub waiting: Resources,
    #[serde(skip)]
    pub pods_short_of_quota: u64,
    /// The creation time of the oldest pod that waits for quota or for room.
    pub waiting_since: Option<Timestamp>,
}

#[derive(Clone, Serialize)]
pub struct Limit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// A resource's name, or `applications`.
    pub resource: SmolStr,
    pub used: Quantity,
    pub max: Quantity,
    /// How much of the limit is used, in millionths.
    #[serde(skip)]
    pub share: i128,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingApplication {
    #[serde(flatten)]
    pub application: Application,
    pub reason: Wait,
    pub since: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct QueueApplications {
    /// The largest first.
    pub holders: Vec<Application>,
    /// Queue by queue, each in its order.
    pub line: Vec<WaitingApplication>,
}

impl From<LimitUse> for Limit {
    fn from(limit: LimitUse) -> Self {
        let share = limit.share();
        let LimitUse { holder, resource, used, max } = limit;
        let (user, group) = match holder {
            Holder::Everyone => (None, None),
            Holder::User(user) => (Some(user), None),
            Holder::Group(group) => (None, Some(group)),
        };
        let resource = resource.unwrap_or(SmolStr::new_static("applications"));
        Self { user, group, resource, used, max, share }
    }
}

impl Limit {
    /// Such as "7.9 of 8 cpu, for user bo".
    pub fn in_words(&self) -> String {
        if self.user.as_deref() == Some(WILDCARD) {
            return format!("{} {} for each user", self.max.rounded(), self.resource);
        }
        let whose = self.holder().map(|holder| format!(", for {holder}")).unwrap_or_default();
        format!("{} of {} {}{whose}", self.used.rounded(), self.max.rounded(), self.resource)
    }

    /// `None` if it is the queue's own.
    pub fn holder(&self) -> Option<String> {
        match (self.user.as_deref(), self.group.as_deref()) {
            (_, Some(WILDCARD)) => Some("other groups".into()),
            (Some(user), _) => Some(format!("user {user}")),
            (_, group) => Some(format!("group {}", group?)),
        }
    }
}

impl QueueSummary {
    fn of(name: &QueuePath, queue: &Queue, booked: Option<&Resources>) -> Self {
        Self {
            name: name.clone(),
            state: queue.standing,
            used: queue.used.resources.clone(),
            booked: booked.cloned().unwrap_or_default(),
            guaranteed: queue.settings.quota.guaranteed.clone(),
            deficit: queue.deficits().map(|(name, amount)| (name.into(), amount)).collect(),
            max: queue.settings.quota.max.clone(),
            applications: queue.used.applications,
            max_applications: queue.settings.quota.max_applications,
            limits: queue.limits().into_iter().map(Into::into).collect(),
            waiting_pods: 0,
            waiting: Resources::default(),
            pods_short_of_quota: 0,
            waiting_since: None,
        }
    }

    pub fn nearest_limit(&self) -> Option<&Limit> {
        self.limits.iter().rev().max_by_key(|limit| limit.share)
    }
}

fn queue_of<'a>(engine: &'a Engine, pod: &Pod) -> Option<&'a QueuePath> {
    Some(&engine.quotas().member(&pod.id.uid)?.assignment().queue)
}

fn created(pod: &Pod) -> Option<Timestamp> {
    pod.unbound.as_ref()?.created
}

fn pending(engine: &Engine) -> impl Iterator<Item = (&Pod, Wait)> {
    engine.waiting().chain(engine.unschedulable().map(|pod| (pod, Wait::Node)))
}

/// Each queue comes before its children.
pub fn summaries(engine: &Engine) -> Vec<QueueSummary> {
    let tree = &engine.quotas().tree;
    let all = tree
        .all()
        .map(|(name, queue)| (&**name, QueueSummary::of(name, queue, tree.held_in(name))));
    let mut all: BTreeMap<_, _> = all.collect();
    for (pod, wait) in pending(engine) {
        let since = created(pod).filter(|_| wait.is_for_others());
        for name in queue_of(engine, pod).into_iter().flat_map(QueuePath::lineage) {
            let Some(queue) = all.get_mut(name) else { continue };
            queue.waiting_pods += 1;
            queue.pods_short_of_quota += u64::from(wait == Wait::Quota);
            queue.waiting.add(&pod.requests);
            queue.waiting_since = queue.waiting_since.into_iter().chain(since).min();
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by(|one, other| one.name.split('.').cmp(other.name.split('.')));
    all
}

/// The pending pods of some queues, queue by queue. One that has quota is ahead of the line, and one
/// that does not wait for any is behind it.
fn in_order(engine: &Engine, is_wanted: impl Fn(&QueuePath) -> bool) -> Vec<(&Pod, Wait)> {
    let quotas = engine.quotas();
    let is_here = |(pod, _): &(&Pod, Wait)| queue_of(engine, pod).is_some_and(&is_wanted);
    let mut waiting: Vec<_> = pending(engine).filter(is_here).collect();
    waiting.sort_by_cached_key(|&(pod, wait)| {
        let first = engine.first_of_workload(&pod.id.uid).unwrap_or(&pod.id.uid);
        let member = quotas.member(first);
        let has_quota = member.is_some_and(|own| own.stage == Stage::Charged);
        let rank = quotas.rank_of(first).filter(|_| wait == Wait::Quota);
        // A workload's pods stand together, behind its first.
        let order = (member.map(|own| &own.order), *first != pod.id.uid, pod.queue_order());
        (queue_of(engine, pod), !has_quota, rank.is_none(), rank, order)
    });
    waiting
}

/// The pod's place among those that wait for quota in its queue, from 1, and how many those are.
pub(super) fn place_in_line(engine: &Engine, pod: &Pod) -> Option<(usize, usize)> {
    let queue = queue_of(engine, pod)?;
    let mut line = in_order(engine, |other| other == queue);
    line.retain(|(_, wait)| *wait == Wait::Quota);
    Some((1 + line.iter().position(|(other, _)| other.id == pod.id)?, line.len()))
}

/// The applications of the queue, and of the queues below it.
pub fn applications(engine: &Engine, queue: &QueuePath) -> QueueApplications {
    let quotas = engine.quotas();
    let charged = quotas.members().filter(|member| {
        member.stage == Stage::Charged && member.assignment().queue.is_within(queue)
    });
    let charged =
        charged.filter_map(|member| Some((engine.cache().pod(member.order.uid())?, &*member.cost)));
    let mut holders: Vec<_> =
        by_application(engine, charged).into_iter().map(|(holder, _)| holder).collect();
    holders.extend(booked_in(engine, queue));
    holders.sort_by_cached_key(|one| {
        let share = quotas.tree.share(queue, &one.resources);
        (std::cmp::Reverse(share), one.namespace.clone(), one.name.clone())
    });

    let waiting = in_order(engine, |own| own.is_within(queue));
    let line = by_application(engine, waiting.into_iter().map(|(pod, _)| (pod, &*pod.requests)));
    let line = line.into_iter().map(|(application, first)| WaitingApplication {
        application,
        reason: if first.is_gated() { engine.wait_of(first) } else { Wait::Node },
        since: created(first),
    });
    QueueApplications { holders, line: line.collect() }
}
