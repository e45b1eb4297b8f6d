//! An explanation from what berth has written in the pod's own namespace, for a user who can read nothing else.

use jiff::Timestamp;

use super::{
    Explanation, Outcome, Waiting, Workload, how_released, other_gates, without_gate_prefix,
};
use crate::engine::{PodEvent, Reason, Wait};
use crate::model::object::PodObject;
use crate::model::{Namespace, Pod, PodUid, keys};

const SOURCE: &str = "you may not read the whole cluster, \
                      so this is what berth has recorded on the pod and in Events";
const NO_REASON: &str = "berth has given no reason yet, which in a burst of pods can take 10 s. \
                         If that lasts, berth may be down; an administrator can run `berth doctor`";

/// An Event, about a pod or its owner.
pub struct RecordedEvent {
    pub about: PodUid,
    pub reason: String,
    pub message: String,
    pub time: Option<Timestamp>,
}

impl RecordedEvent {
    pub(super) fn wait(&self) -> Option<Wait> {
        // One reason serves the lines for quota and for nodes.
        if self.message == PodEvent::in_line_for_nodes().to_string() {
            return Some(Wait::Application);
        }
        self.reason.parse::<Reason>().ok()?.wait()
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.reason.parse().is_ok_and(Reason::is_refusal)
    }

    pub fn is_berths_denial(&self) -> bool {
        self.message.contains(r#".berth.dev" denied the request"#)
    }

    pub fn in_words(&self) -> String {
        let text = without_gate_prefix(&self.message);
        self.time.map_or(text.clone(), |time| format!("{text} (as of {time:.0})"))
    }
}

impl Explanation {
    pub fn without_pods(namespace: Namespace, workload: Workload) -> Self {
        Self {
            namespace,
            workload: Some(workload),
            outcome: Outcome::Ended,
            notes: vec![SOURCE.into()],
            ..Self::default()
        }
    }

    pub fn has_pods(&self) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.pods > 0)
    }

    /// Adds the latest Event in which the workload's controller failed to create a pod. That becomes the
    /// answer, unless one of its pods waits.
    pub fn with_refusal(mut self, refusal: Option<&RecordedEvent>) -> Self {
        match (refusal.map(RecordedEvent::in_words), self.outcome) {
            (None, _) | (_, Outcome::Denied) => self,
            (Some(refusal), Outcome::Waits | Outcome::Unschedulable) if self.has_pods() => {
                self.notes
                    .insert(0, format!("its controller could not create another pod: {refusal}"));
                self
            }
            (denial, _) => Self {
                namespace: self.namespace,
                workload: self.workload,
                denial,
                ..Self::default()
            },
        }
    }

    /// `neighbours` are the pods of its namespace, and `events` come oldest first.
    pub fn recorded(object: &PodObject, neighbours: &[Pod], events: &[RecordedEvent]) -> Self {
        let pod = Pod::from(object.clone());
        let info = pod.queue_info.as_ref();
        let user = info.and_then(|info| info.user.as_ref());
        let mut said = Self {
            namespace: pod.id.namespace.clone(),
            name: pod.id.name(),
            user: user.map(|user| user.name.clone()).unwrap_or_default(),
            queue: info.and_then(|info| info.recorded_queue.clone()),
            ..Self::default()
        };
        said.describe_asks(object, None);
        said.describe_gang(&pod, neighbours.iter());
        // Only one gated pod of a gang gets the Event, so the others' Events count too.
        let waits_with_it = |other: &&Pod| {
            other.is_gated() && said.gang.is_some() && other.workload_id() == pod.workload_id()
        };
        let fellows: Vec<_> =
            neighbours.iter().filter(waits_with_it).map(|one| &one.id.uid).collect();
        let mut events: Vec<_> = events
            .iter()
            .filter(|event| event.about == pod.id.uid || fellows.contains(&&event.about))
            .collect();
        let last_wait = events.iter().rposition(|event| event.wait().is_some());
        let last_wait = last_wait.map(|at| events.remove(at));

        match &pod.unbound {
            _ if pod.is_terminating() || pod.is_finished() => said.outcome = Outcome::Ended,
            None => said.describe_bound(object),
            Some(unbound) if unbound.gated_by_us || unbound.gated_by_others => {
                let known = if unbound.gated_by_others {
                    Some((Wait::OtherGate, other_gates(object).collect()))
                } else {
                    last_wait.and_then(|event| Some((event.wait()?, vec![event.in_words()])))
                };
                if known.is_none() {
                    said.notes.push(NO_REASON.into());
                }
                said.outcome = Outcome::Waits;
                said.wait = known.map(|(reason, details)| Waiting {
                    reason,
                    details,
                    place: None,
                    queue_length: None,
                });
            }
            Some(unbound) => {
                said.node = unbound.released.as_ref().and_then(|how| how.node()).cloned();
                said.outcome = match (&unbound.attempts.failure, &said.node) {
                    (Some(_), _) => Outcome::Unschedulable,
                    (None, Some(_)) => Outcome::Placed,
                    (None, None) => Outcome::LeftToScheduler,
                };
                if let Some(failure) = &unbound.attempts.failure {
                    said.notes.push(format!("the scheduler said: {failure}"));
                }
                said.notes.extend(unbound.released.as_ref().map(how_released));
            }
        }
        let others = events.iter().filter(|event| event.wait().is_none());
        said.notes.extend(others.map(|event| event.in_words()));
        if let Some(rules) = object.metadata.annotations.get(keys::APPLIED) {
            said.notes.push(format!("these rules changed it: {}", rules.replace(',', ", ")));
        }
        said.notes.push(SOURCE.into());
        said
    }
}
