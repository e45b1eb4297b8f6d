//! Filling in an explanation from what a copy of the engine does.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Explanation, Locality, OtherNodes, Outcome, RecordedEvent, Waiting, holders, how_released,
    other_gates, queues, without_gate_prefix,
};
use crate::cache::Waiter;
use crate::engine::{Effect, EffectKind, Engine, PodEvent, Update, Wait};
use crate::model::object::PodObject;
use crate::model::options::Level;
use crate::model::{Assignment, MemberRole, Pod, PodRef, PodUid, Release, Resources};
use crate::place::{Placer, Snapshot};
use crate::quota::{LimitUse, Member};

/// How many nodes are named for each reason.
const EXAMPLES: usize = 5;

/// A copy of the engine, free to be changed.
pub struct Simulation {
    pub engine: Engine,
    pub now: Timestamp,
    /// For each pod or workload, the Event in which berth says that it is being refused a request.
    pub refusals: BTreeMap<Waiter, RecordedEvent>,
}

fn waiters_of(pod: &Pod) -> [Option<Waiter>; 2] {
    [Some(Waiter::Pod(pod.id.uid.clone())), pod.workload_id().cloned().map(Waiter::Workload)]
}

impl Simulation {
    pub fn new(mut engine: Engine, now: Timestamp) -> Self {
        engine.begin_simulation(now);
        Self { engine, now, refusals: BTreeMap::new() }
    }

    /// A simulation takes each of berth's requests to succeed, so only Events show one that is refused.
    /// These are one namespace's, the oldest first.
    pub fn heed_refusals(&mut self, events: Vec<RecordedEvent>) {
        let mut latest = BTreeMap::new();
        for event in events {
            let pod = self.engine.cache().pod(&event.about).filter(|pod| pod.is_gated());
            let Some((pod, wait)) = pod.zip(event.wait()) else { continue };
            // A release is refused to one pod, and anything else to its whole workload.
            let [own, workload] = waiters_of(pod);
            let (about, other) =
                if wait == Wait::Release { (own, workload) } else { (workload, own) };
            for waiter in about.iter().chain(&other) {
                latest.remove(waiter);
            }
            latest.extend(about.filter(|_| event.is_refusal()).map(|about| (about, (wait, event))));
        }
        for (waiter, (wait, event)) in latest {
            self.engine.expect_refusal(&event.about, wait, self.now);
            self.refusals.insert(waiter, event);
        }
    }

    /// Says so if a limit could never hold all of a workload's pods at once.
    pub fn warn_of_size(&self, assignment: &Assignment, total: &Resources, into: &mut Explanation) {
        let limits = self.engine.limits_over(&into.namespace, assignment);
        for (queue, LimitUse { holder, resource, max, .. }) in limits {
            let Some(name) = resource.filter(|name| total.get(name) > max) else { continue };
            return into.notes.push(format!(
                "all its pods together need {:#} {name}, and the limit of {} is {max:#}, \
                 so some will always wait",
                total.get(&name),
                holder.in_queue(&queue)
            ));
        }
    }

    /// Fills in all that follows admission, from what the engine did.
    pub fn conclude(&self, object: &PodObject, effects: Vec<Effect>, into: &mut Explanation) {
        let uid = &PodRef::of(&object.metadata).uid;
        let Some(pod) = self.engine.cache().pod(uid).filter(|pod| !pod.is_terminating()) else {
            into.outcome = Outcome::Ended;
            return;
        };
        let assignment = self.engine.quotas().member(uid).map(Member::assignment);
        into.queue = assignment.map(|own| own.queue.clone());
        if let Some(Assignment { user, .. }) = assignment {
            into.user = user.name.clone();
        }
        self.describe_gang(pod, into);
        let Some(unbound) = &pod.unbound else { return into.describe_bound(object) };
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
        let entitlement = self.engine.entitlement_of(first, self.now);
        let snapshot = Snapshot { entitlement, ..self.engine.snapshot(self.now) };
        let placer = Placer::new(snapshot, pod);
        if release.is_none() && (unbound.gated_by_us || unbound.gated_by_others) {
            messages.extend(other_gates(object));
            into.outcome = Outcome::Waits;
            into.wait =
                Some(self.waiting(self.engine.cache().pod(first).unwrap_or(pod), &messages));
        } else if let Some(failure) = &unbound.attempts.failure {
            into.outcome = Outcome::Unschedulable;
            into.notes.push(format!("the scheduler said: {failure}"));
            into.notes.extend(unbound.released.as_ref().map(how_released));
            into.notes.append(&mut messages);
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
        self.name_holders(first, placer.as_ref(), into);
        if let Some(placer) = placer {
            self.survey(&placer, into);
        }
    }

    /// Says who has the quota or the room that the pod lacks. `first` is its workload's first pod, or itself.
    fn name_holders(&self, first: &PodUid, placer: Option<&Placer<'_>>, into: &mut Explanation) {
        let wait = into.wait.as_ref().map(|wait| wait.reason);
        if wait == Some(Wait::Quota)
            && let Some(shortfall) = self.engine.shortfall_of(first)
        {
            into.holders = holders::of_quota(&self.engine, &shortfall);
        }
        let Some(placer) = placer else { return };
        let lacks_room = match wait {
            Some(Wait::Node | Wait::Preemption) => true,
            Some(Wait::Application) => self.engine.first_of_workload(&placer.pod.id.uid).is_some(),
            None => into.node.is_none() && placer.best(|_, _| true).is_none(),
            Some(_) => false,
        };
        if lacks_room {
            into.holders = holders::of_room(&self.engine, placer);
            if placer.ladder.next_opens.is_none()
                && placer.best(|_, _| true).is_none()
                && !placer.no_fit(|_| true).has_usable_node
            {
                into.notes
                    .push("no node could run the pod even with all its other pods gone".into());
            }
        }
    }

    pub fn describe_gang(&self, pod: &Pod, into: &mut Explanation) {
        let Some(id) = pod.workload_id() else { return };
        let cache = self.engine.cache();
        let members = || cache.pods_from(0).filter(|other| other.workload_id() == Some(id));
        into.describe_gang(pod, members());
        if let Some(gang) = &mut into.gang {
            let given = members().filter_map(|member| cache.position(&member.id.uid));
            gang.nodes = given.cloned().collect::<BTreeSet<_>>().into_iter().collect();
        }
    }

    fn waiting(&self, pod: &Pod, messages: &[String]) -> Waiting {
        let reason = self.engine.wait_of(pod);
        let (place, queue_length) = queues::place_in_line(&self.engine, pod).unzip();
        let mut details: Vec<_> = messages.iter().map(|text| without_gate_prefix(text)).collect();
        let refusal = waiters_of(pod).into_iter().find_map(|waiter| self.refusals.get(&waiter?));
        details.extend(refusal.map(RecordedEvent::in_words));
        if reason == Wait::Application && details.is_empty() {
            details.extend(self.wait_of_workload(pod));
        }
        if let placeholders @ 1.. = self.engine.placeholders_for(pod) {
            details.push(PodEvent::NodesOrdered(placeholders).to_string());
        }
        Waiting { reason, details, place, queue_length }
    }

    /// For a pod that has had no Event, as only those do that could go with their gang's first.
    fn wait_of_workload(&self, pod: &Pod) -> Option<String> {
        let text = match pod.workload_role()? {
            MemberRole::Executor => return None,
            MemberRole::Driver => "berth waits for the ConfigMap that gives its executors' size",
            MemberRole::Gang(_) if self.engine.first_of_workload(&pod.id.uid).is_some() => {
                "its gang has no room for all its pods, on the nodes that no older one waits for"
            }
            MemberRole::Gang(_) => match self.engine.refusal_of_gang(pod) {
                Some(refusal) => return Some(without_gate_prefix(&refusal.to_string())),
                None => "its gang is not complete; only pods of the first's queue and user count",
            },
        };
        Some(text.into())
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
