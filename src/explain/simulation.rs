//! Filling in an explanation from what a copy of the engine does.

use jiff::Timestamp;

use super::{Explanation, Locality, OtherNodes, Outcome, Waiting, holders, how_released};
use crate::engine::{Effect, EffectKind, Engine, Update, Wait};
use crate::model::object::PodObject;
use crate::model::options::Level;
use crate::model::{Assignment, MemberRole, Pod, PodRef, Release, Resources, keys};
use crate::place::Placer;
use crate::quota::LimitUse;

/// How many nodes are named for each reason.
const EXAMPLES: usize = 5;

/// A copy of the engine, free to be changed.
pub struct Simulation {
    pub engine: Engine,
    pub now: Timestamp,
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
