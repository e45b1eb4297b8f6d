//! What berth does with one pod, and why. The facts are gathered from the deciding code itself.

mod holders;
mod outline;
pub mod preview;
pub mod queues;
mod recorded;
#[cfg(test)]
mod tests;

pub use holders::{Application, by_application};
use jiff::Timestamp;
pub use outline::{age, in_words};
pub use recorded::RecordedEvent;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::engine::{Effect, EffectKind, Engine, Preemption, Update, Wait};
use crate::model::object::PodObject;
use crate::model::options::{Level, SchedulingOptions};
use crate::model::{
    Assignment, GameServer, MemberRole, Namespace, NodeName, Pod, PodName, PodRef, QueuePath,
    Release, Resources, RuleName, UserName, WorkloadName, keys,
};
use crate::place::Placer;
use crate::quota::{LimitUse, Trial};
use crate::webhook::{Edit, Injected, Trace};

/// How many nodes are named for each reason.
const EXAMPLES: usize = 5;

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
    /// Those that exist.
    pub pods: usize,
    pub bound: usize,
    pub requests: Resources,
    /// Those that its pods have, or are given.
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
    /// That of its node, or else the widest that is open.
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

/// A copy of the engine, free to be changed.
pub struct Simulation {
    pub engine: Engine,
    pub now: Timestamp,
}

impl Workload {
    /// With the pod that says most about it: the oldest of those that have come the least far.
    pub fn of(name: WorkloadName, pods: &[PodObject]) -> (Self, Option<&PodObject>) {
        let is_bound = |pod: &&PodObject| !pod.spec.node_name.is_empty();
        let telling = pods.iter().min_by_key(|pod| {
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
        (
            Self {
                name,
                pods: pods.len(),
                bound: pods.iter().filter(is_bound).count(),
                idle: None,
            },
            telling,
        )
    }
}

impl Explanation {
    pub fn take_trace(&mut self, trace: Trace) {
        (self.injected, self.unmatched_rules) = (trace.injected, trace.unmatched);
        (self.placement_rules, self.follows_application) = (trace.trials, trace.follows);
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

    /// Its gang's pods are among `all`.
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

    /// For a bound pod, from what berth wrote on it.
    fn recall(&mut self, PodObject { metadata, spec, .. }: &PodObject) {
        (self.outcome, self.node) = (Outcome::Bound, Some(spec.node_name.clone()));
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

fn how_released(release: &Release) -> String {
    match release {
        Release::Unplaced => {
            "berth let it through the gate, and left its node to the scheduler".into()
        }
        Release::Nominated(node) => format!("berth chose {node}, and nominated it"),
        Release::Pinned(node) => format!("berth chose {node}, and pinned the pod to it"),
    }
}

impl Simulation {
    pub fn new(mut engine: Engine, now: Timestamp) -> Self {
        engine.begin_simulation(now);
        Self { engine, now }
    }

    /// Quota is written on a pod only as it leaves the gate. So if one can stay there after getting
    /// it, only the leader knows who has it.
    pub fn may_lack_grants(&self) -> bool {
        self.engine.waiting().any(|(pod, _)| {
            let options = pod.unbound.as_ref().and_then(|unbound| unbound.options.as_ref().ok());
            let lingers = options
                .is_some_and(|options| options.has_limits() || options.locality.has_ladder())
                || pod.workload.is_some()
                || self.engine.cache().has_held_room();
            lingers && self.engine.quotas().member(&pod.id.uid).is_some()
        })
    }

    /// Says so if a limit could never hold all of a workload's pods at once.
    pub fn warn_of_size(&self, assignment: &Assignment, total: &Resources, into: &mut Explanation) {
        let limits = self.engine.limits_over(&into.namespace, assignment);
        let broken = limits.into_iter().find_map(|(queue, LimitUse { holder, resource, max, .. })| {
            let name = resource.filter(|name| total.get(name) > max)?;
            Some(format!(
                "all its pods together need {:#} {name}, and the limit of {} is {max:#}, so some will always wait",
                total.get(&name),
                holder.in_queue(&queue)
            ))
        });
        into.notes.extend(broken);
    }

    /// Fills in all that follows admission, from what the engine did.
    pub fn conclude(&self, object: &PodObject, effects: Vec<Effect>, into: &mut Explanation) {
        let uid = &PodRef::of(&object.metadata).uid;
        let Some(pod) = self.engine.cache().pod(uid).filter(|pod| !pod.is_terminating()) else {
            return into.outcome = Outcome::Ended;
        };
        into.queue =
            self.engine.quotas().member(uid).map(|member| member.assignment().queue.clone());
        self.describe_gang(pod, into);
        let Some(unbound) = &pod.unbound else { return into.recall(object) };
        let first = self.engine.first_of_workload(uid).unwrap_or(uid);
        let (mut messages, mut release) = (Vec::new(), None);
        for Effect { pod, kind } in effects {
            match kind {
                EffectKind::Event(event) if [uid, first].contains(&&pod.uid) => {
                    messages.push(event.to_string())
                }
                EffectKind::Update(_, Update::Ungate(ungate)) if pod.uid == *uid => {
                    release = Some(ungate.release)
                }
                _ => {}
            }
        }

        into.preemption = self.engine.preemption_for(first, self.now).map(Into::into);
        let snapshot = self.engine.snapshot(self.now);
        let placer = Placer::new(snapshot, pod);
        if release.is_none() && (unbound.gated_by_us || unbound.gated_by_others) {
            let others = object.spec.scheduling_gates.iter().filter(|gate| gate.name != keys::GATE);
            messages.extend(others.map(|gate| format!("the gate {} is not berth's", gate.name)));
            into.outcome = Outcome::Waits;
            into.wait =
                Some(self.waiting(self.engine.cache().pod(first).unwrap_or(pod), &messages));
        } else if let Some(failure) = &unbound.attempts.failure {
            into.outcome = Outcome::Unschedulable;
            into.notes.push(format!("the scheduler said: {failure}"));
            into.notes.extend(unbound.released.as_ref().map(how_released));
        } else {
            let is_asked = release.is_none()
                && object.spec.is_marked()
                && self.engine.policy().is_kube_scheduler(&unbound.scheduler);
            let chooser = placer.as_ref().filter(|placer| is_asked && placer.names_one_node());
            let given = release.as_ref().map_or(self.engine.cache().position(uid), Release::node);
            into.node = given.cloned().or_else(|| Some(chooser?.best(|_, _| true)?.node));
            into.outcome =
                if into.node.is_some() { Outcome::Placed } else { Outcome::LeftToScheduler };
            into.notes.append(&mut messages);
        }
        let wait = into.wait.as_ref().map(|wait| wait.reason);
        if let Some(shortfall) =
            self.engine.shortfall_of(first).filter(|_| wait == Some(Wait::Quota))
        {
            into.holders = holders::of_quota(&self.engine, &shortfall);
        }
        if let Some(placer) = placer {
            let is_gathered = self.engine.first_of_workload(uid).is_some();
            let lacks_room = match wait {
                Some(Wait::Node | Wait::Preemption) => true,
                Some(Wait::Application) => is_gathered,
                None => into.node.is_none() && placer.best(|_, _| true).is_none(),
                Some(_) => false,
            };
            if lacks_room {
                into.holders = holders::of_room(&self.engine, &placer);
                if placer.ladder.next_opens.is_none() && !placer.no_fit(|_| true).has_usable_node {
                    into.notes
                        .push("no node could run the pod even with all its other pods gone".into());
                }
            }
            self.survey(&placer, into);
        }
    }

    pub fn describe_gang(&self, pod: &Pod, into: &mut Explanation) {
        let (cache, Some(id)) = (self.engine.cache(), pod.workload_id()) else { return };
        let members = || cache.pods_from(0).filter(|other| other.workload_id() == Some(id));
        into.describe_gang(pod, members());
        if let Some(gang) = &mut into.gang {
            let given = members().filter_map(|member| cache.position(&member.id.uid));
            gang.nodes =
                given.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        }
    }

    fn waiting(&self, pod: &Pod, messages: &[String]) -> Waiting {
        let (uid, reason) = (&pod.id.uid, self.engine.wait_of(pod));
        let (place, queue_length) = self.engine.quotas().place_in_line(uid).unzip();
        let mut details: Vec<_> =
            messages.iter().map(|text| text.replacen("waiting at the gate: ", "", 1)).collect();
        // Only the pods that could go with the gang's first get an Event.
        let is_in_gang =
            pod.workload.as_ref().is_some_and(|member| matches!(member.role, MemberRole::Gang(_)));
        if reason == Wait::Application && is_in_gang && details.is_empty() {
            let why = match self.engine.first_of_workload(uid) {
                Some(_) => {
                    "its gang has no room for all its pods, on the nodes that no older one waits for"
                }
                None => "its gang is not complete; only pods of the first's queue and user count",
            };
            details.push(why.into());
        }
        Waiting { reason, details, place, queue_length }
    }

    fn survey(&self, placer: &Placer<'_>, into: &mut Explanation) {
        let (ladder, node) = (&placer.ladder, into.node.as_deref());
        // The ladder's clock starts once nothing else holds the pod back.
        let is_climbing = into.wait.as_ref().is_some_and(|wait| wait.reason == Wait::Node);
        let next_opens = ladder.next_opens.filter(|_| is_climbing);
        into.locality = placer.options.locality.is_named().then(|| Locality {
            rung: node
                .map_or(ladder.open, |name| ladder.level_of(name, self.engine.cache().node(name))),
            next_rung: next_opens.and(Level::ALL.into_iter().find(|rung| *rung > ladder.open)),
            next_opens,
        });
        for (reason, mut names) in placer.survey(node) {
            names.sort_unstable();
            let examples = names.iter().take(EXAMPLES).map(|name| (*name).into()).collect();
            into.other_nodes.push(OtherNodes { reason, count: names.len(), examples });
        }
    }
}
