//! What berth does with one pod, and why. The facts are gathered from the deciding code itself.

mod outline;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
pub use outline::in_words;
use serde::{Deserialize, Serialize};

use crate::admit::{Injected, Trace};
use crate::gate::{Action, Change, Deed, Gate, Wait};
use crate::ledger::Ledger;
use crate::model::ask::Level;
use crate::model::{
    Namespace, NodeName, Pod, PodName, QueuePath, Release, RuleName, Uid, UserName,
};
use crate::place::{Placer, Scene};
use crate::policy::Policy;
use crate::queue::Trial;

/// How many nodes are named for each reason.
const EXAMPLES: usize = 5;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Namespace,
    pub name: PodName,
    pub outcome: Outcome,
    pub denial: Option<String>,
    pub injected: Vec<Injected>,
    pub unmatched_rules: Vec<RuleName>,
    pub user: UserName,
    pub queue: Option<QueuePath>,
    pub placement_rules: Vec<Trial>,
    pub follows_application: bool,
    pub wait: Option<Waiting>,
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

/// A copy of the deciding state, free to be changed.
pub struct Rehearsal<'a> {
    pub policy: &'a Policy,
    pub ledger: Ledger,
    pub gate: Gate,
    pub now: Timestamp,
}

impl Explanation {
    pub fn take_trace(&mut self, trace: Trace) {
        (self.injected, self.unmatched_rules) = (trace.injected, trace.unmatched);
        (self.placement_rules, self.follows_application) = (trace.trials, trace.follows);
    }
}

impl Rehearsal<'_> {
    pub fn introduce(&mut self, pod: Pod) {
        let uid = pod.id.uid.clone();
        self.ledger.apply_pod(pod, self.now);
        self.gate.reconsider(&mut self.ledger, self.policy, self.now, &uid);
    }

    pub fn run(&mut self, subject: Option<&Uid>) -> Vec<Action> {
        self.gate.rehearse(&mut self.ledger, self.policy, self.now, subject)
    }

    /// Fills in all that follows admission, from what the gate did.
    pub fn conclude(&self, uid: &Uid, actions: Vec<Action>, into: &mut Explanation) {
        let Some(pod) = self.ledger.pod(uid).filter(|pod| !pod.terminating) else {
            return into.outcome = Outcome::Ended;
        };
        let assignment = self.gate.books().member(uid).map(|member| &member.assignment);
        into.queue = assignment.map(|assignment| assignment.queue.clone());
        let Some(pending) = &pod.pending else {
            return (into.outcome, into.node) = (Outcome::Bound, pod.node.clone());
        };
        let (mut notices, mut release) = (Vec::new(), None);
        for action in actions.into_iter().filter(|action| action.pod.uid == *uid) {
            match action.deed {
                Deed::Tell(notice) => notices.push(notice.to_string()),
                Deed::Change(_, Change::Ungate(ungate)) => release = Some(ungate.release),
                _ => {}
            }
        }

        let scene = Scene { ledger: &self.ledger, topology: &self.policy.topology, now: self.now };
        let placer = Placer::new(scene, pod);
        if release.is_none() && (pending.gated_by_us || pending.gated_by_others) {
            let reason = self.gate.wait_of(pod);
            let line = self.gate.books().place_in_line(uid);
            let (place, queue_length) = line.unzip();
            let details = notices.iter().map(|text| text.replacen("waiting at the gate: ", "", 1));
            into.wait = Some(Waiting { reason, details: details.collect(), place, queue_length });
            into.outcome = Outcome::Waits;
        } else {
            let by_filter = || {
                let is_ours =
                    release.is_none() && self.policy.is_kube_scheduler(&pending.scheduler);
                Some(
                    placer
                        .as_ref()
                        .filter(|placer| is_ours && placer.names_one_node())?
                        .best(|_| true)?
                        .node,
                )
            };
            let given = release.as_ref().map_or(self.ledger.position(uid), Release::node);
            into.node = given.cloned().or_else(by_filter);
            into.outcome =
                if into.node.is_some() { Outcome::Placed } else { Outcome::LeftToScheduler };
            into.notes.append(&mut notices);
            into.notes.extend(
                pending.attempts.failure.iter().map(|text| format!("the scheduler said: {text}")),
            );
        }
        if let Some(placer) = placer {
            self.survey(&placer, into);
        }
    }

    fn survey(&self, placer: &Placer<'_>, into: &mut Explanation) {
        let (ladder, node) = (&placer.ladder, into.node.as_deref());
        // The ladder's clock starts once nothing else holds the pod back.
        let is_climbing = into.wait.as_ref().is_some_and(|wait| wait.reason == Wait::Node);
        let next_opens = ladder.next_opens.filter(|_| is_climbing);
        into.locality = placer.ask.locality.is_named().then(|| Locality {
            rung: node.map_or(ladder.open, |name| ladder.level_of(name, self.ledger.node(name))),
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
