//! What berth does with one pod, and why. The facts are gathered from the deciding code itself.

mod holders;
mod outline;
pub mod preview;
pub mod queues;
mod recorded;
mod simulation;
#[cfg(test)]
mod tests;

pub use holders::{Application, by_application};
use jiff::Timestamp;
pub use outline::{age, in_words};
pub use recorded::RecordedEvent;
use serde::{Deserialize, Serialize};
pub use simulation::Simulation;
use smol_str::SmolStr;

use crate::engine::{Preemption, Wait};
use crate::model::object::PodObject;
use crate::model::options::{Level, SchedulingOptions};
use crate::model::{
    GameServer, MemberRole, Namespace, NodeName, Pod, PodName, PodRef, QueuePath, Release,
    Resources, RuleName, UserName, WorkloadName, keys,
};
use crate::quota::Trial;
use crate::webhook::{Edit, Injected, Trace};

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Namespace,
    pub name: PodName,
    /// Present if the question was about a workload. The rest is then about one of its pods.
    #[serde(default)]
    pub workload: Option<Workload>,
    pub outcome: Outcome,
    pub denial: Option<String>,
    pub injected: Vec<Injected>,
    pub unmatched_rules: Vec<RuleName>,
    pub user: UserName,
    pub queue: Option<QueuePath>,
    pub placement_rules: Vec<Trial>,
    pub follows_application: bool,
    pub wait: Option<Waiting>,
    /// The largest holders of the quota or the room that it waits for.
    #[serde(default)]
    pub holders: Vec<Application>,
    #[serde(default)]
    pub gang: Option<Gang>,
    #[serde(default)]
    pub asks: Asks,
    pub preemption: Option<PreemptionPlan>,
    pub locality: Option<Locality>,
    pub node: Option<NodeName>,
    pub other_nodes: Vec<OtherNodes>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Denied,
    Waits,
    /// berth names its node.
    Placed,
    LeftToScheduler,
    /// It is past the gate, and the scheduler has failed to place it.
    Unschedulable,
    Bound,
    Ended,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    pub reason: Wait,
    pub details: Vec<String>,
    /// From 1, among the pods that wait for quota in its queue.
    pub place: Option<usize>,
    pub queue_length: Option<usize>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    #[serde(flatten)]
    pub name: WorkloadName,
    /// Both are 0 if the answer is about the pod that its template would give.
    pub pods: usize,
    pub bound: usize,
    pub idle: Option<Idle>,
}

/// Why a workload makes no pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum Idle {
    #[strum(to_string = "is complete")]
    Complete,
    #[strum(to_string = "has failed")]
    Failed,
    #[strum(to_string = "is suspended")]
    Suspended,
    #[strum(to_string = "is scaled to 0")]
    ScaledToZero,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gang {
    pub size: u32,
    /// How many of its pods exist.
    pub pods: usize,
    pub bound: usize,
    pub requests: Resources,
    /// The nodes that its pods are bound to, or have been given.
    pub nodes: Vec<NodeName>,
}

/// What decides where and when the pod runs, beside its queue.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Asks {
    pub strategy: Option<SmolStr>,
    pub spread_by: Option<SmolStr>,
    pub max_per_node: Option<SmolStr>,
    pub max_skew: Option<SmolStr>,
    pub fleet: Option<SmolStr>,
    pub reservation: Option<SmolStr>,
    pub stage: Option<SmolStr>,
}

/// What would be evicted for a pod whose queue has less than its guarantee.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PreemptionPlan {
    pub is_under_way: bool,
    pub not_before: Option<Timestamp>,
    pub victims: Vec<Victim>,
    pub nodes: Vec<NodeName>,
    /// Why there is no plan.
    pub obstacle: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Victim {
    pub namespace: Namespace,
    pub name: PodName,
    pub queue: QueuePath,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Locality {
    /// The rung of its node, or else the widest that is open.
    pub rung: Level,
    pub next_rung: Option<Level>,
    pub next_opens: Option<Timestamp>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct OtherNodes {
    pub reason: String,
    pub count: usize,
    pub examples: Vec<NodeName>,
}

impl Workload {
    /// Also returns the pod to explain: the oldest of those that are furthest from running.
    pub fn of(name: WorkloadName, pods: &[PodObject]) -> (Self, Option<&PodObject>) {
        let is_bound = |pod: &&PodObject| !pod.spec.node_name.is_empty();
        let furthest = pods.iter().min_by_key(|pod| {
            let PodObject { metadata, spec, .. } = pod;
            let is_leaving = metadata.deletion_timestamp.is_some();
            (
                is_leaving,
                is_bound(pod),
                spec.scheduling_gates.is_empty(),
                metadata.creation_timestamp,
                &metadata.name,
            )
        });
        let bound = pods.iter().filter(is_bound).count();
        (Self { name, pods: pods.len(), bound, idle: None }, furthest)
    }
}

impl Explanation {
    pub fn take_trace(&mut self, trace: Trace) {
        self.injected = trace.injected;
        self.unmatched_rules = trace.unmatched;
        self.placement_rules = trace.trials;
        self.follows_application = trace.follows;
    }

    /// Whether admitting a live pod again would give it something that a rule sets.
    pub fn lacks_any_of(&self, edits: &[Edit]) -> bool {
        edits.iter().any(|edit| match edit {
            Edit::Set(target, _) => self.injected.iter().any(|one| one.field == target.to_string()),
            other => matches!(other, Edit::Item { .. }),
        })
    }

    pub fn describe_asks(&mut self, pod: &PodObject, server: Option<&GameServer>) {
        let options = SchedulingOptions::read(&pod.metadata.annotations).unwrap_or_default();
        let strategy =
            options.spread.map(|spread| spread.strategy).or(server.map(|own| own.strategy));
        let written = |key| pod.metadata.annotations.get(key).cloned();
        self.asks = Asks {
            spread_by: written(keys::SPREAD_BY),
            max_per_node: written(keys::MAX_PER_NODE),
            max_skew: written(keys::MAX_SKEW),
            strategy: strategy.map(|strategy| strategy.as_str().into()),
            fleet: server.and_then(|server| server.fleet.clone()),
            reservation: options.reservation,
            stage: options.stage,
        };
    }

    /// `all` has to include the pods of its gang, and may have others.
    fn describe_gang<'a>(&mut self, pod: &Pod, all: impl Iterator<Item = &'a Pod>) {
        let Some(MemberRole::Gang(size)) = pod.workload_role() else { return };
        let gang = self.gang.insert(Gang { size: size.get(), ..Gang::default() });
        let is_member = |other: &&Pod| {
            other.workload_id() == pod.workload_id()
                && matches!(other.workload_role(), Some(MemberRole::Gang(_)))
                && !other.is_terminating()
        };
        for member in all.filter(is_member) {
            gang.pods += 1;
            gang.bound += usize::from(member.node.is_some());
            gang.requests.add(&member.requests);
            gang.nodes.extend(member.node.clone());
        }
        gang.nodes.sort_unstable();
        gang.nodes.dedup();
    }

    /// Explains a bound pod from the annotations that berth wrote on it.
    fn describe_bound(&mut self, PodObject { metadata, spec, .. }: &PodObject) {
        self.outcome = Outcome::Bound;
        self.node = Some(spec.node_name.clone());
        let release = Release::recorded(&metadata.annotations);
        self.notes.extend(release.as_ref().map(how_released));
        match release.as_ref().map(Release::node) {
            Some(Some(chosen)) if *chosen != spec.node_name => self.notes.push(
                "the scheduler passed over that node, for a reason that berth does not model"
                    .into(),
            ),
            None if !spec.is_marked() => self.notes.push("berth did not choose its node".into()),
            _ => {}
        }
        let recorded = metadata.annotations.get(keys::LEVEL);
        let rung = Level::ALL
            .into_iter()
            .find(|level| recorded.is_some_and(|text| text == level.as_str()));
        self.locality = rung.map(|rung| Locality { rung, next_rung: None, next_opens: None });
    }
}

impl From<Preemption> for PreemptionPlan {
    fn from(preemption: Preemption) -> Self {
        let (plan, not_before) = match preemption {
            Preemption::UnderWay(plan) => (plan, None),
            Preemption::Possible(plan, from) => (plan, Some(from)),
            Preemption::Impossible(why) => {
                return Self { obstacle: Some(why.to_string()), ..Self::default() };
            }
        };
        let victim = |(pod, queue): (PodRef, _)| Victim {
            name: pod.name(),
            namespace: pod.namespace,
            queue,
        };
        Self {
            is_under_way: not_before.is_none(),
            not_before,
            victims: plan.victims.into_iter().map(victim).collect(),
            nodes: plan.nodes,
            obstacle: None,
        }
    }
}

/// An Event's message without its opening words, which an explanation's headline has already.
fn without_gate_prefix(message: &str) -> String {
    message.replacen("waiting at the gate: ", "", 1)
}

fn other_gates(pod: &PodObject) -> impl Iterator<Item = String> {
    let others = pod.spec.scheduling_gates.iter().filter(|gate| gate.name != keys::GATE);
    others.map(|gate| format!("the gate {} is not berth's", gate.name))
}

fn how_released(release: &Release) -> String {
    match release {
        Release::Unplaced => {
            "berth let it through the gate, and left its node to the scheduler".into()
        }
        Release::Nominated(node) => format!("berth chose {node}, and nominated it"),
        Release::Pinned(node) => format!("berth chose {node}, and pinned the pod to it"),
    }
}
