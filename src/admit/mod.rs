//! Which edits a new pod gets.
//!
//! Admission changes only the pod in hand: a call may be a dry run or a repeat, so it charges
//! nothing, and its own output needs no further edit.

mod accepted;
mod inject;
mod queueing;
mod stamp;

use inject::Marks;
pub use queueing::Siblings;
use smol_str::SmolStr;
pub use stamp::{Stamp, Template, stamp};

use crate::ledger::Ledger;
use crate::model::ask::{Ask, BadAsk};
use crate::model::object::PodObject;
use crate::model::syntax::{self, Quoted};
use crate::model::{
    Assignment, GameServer, Labels, NamespaceFacts, RuleName, SchedulerName, Term, User, keys,
};
use crate::place::Ladder;
use crate::place::affinity::{self, TooLarge};
use crate::policy::Policy;
use crate::queue::{Books, Rejection, Shortfall};
use crate::spark::Target;

/// The API server's limit on a pod's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// How berth's choice of node reaches the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Extender,
    Gate,
    Both,
}

pub struct Context<'a> {
    pub policy: &'a Policy,
    pub via: Via,
    pub ledger: &'a Ledger,
    pub books: &'a Books,
    pub namespace: &'a NamespaceFacts,
    /// The request's user.
    pub creator: &'a User,
    /// From the application's first pod, if the API server knew of one that the books lack.
    pub found_lead: Option<&'a Assignment>,
    /// The pod's owner, if that is a GameServer.
    pub game_server: Option<&'a GameServer>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Edit {
    Set(Target, SmolStr),
    RemoveAnnotation(SmolStr),
    RequiredTerms(Vec<Term>),
    /// Adds the resource that makes the scheduler call the extender.
    MarkManaged,
    AddGate,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Admitted {
    pub edits: Vec<Edit>,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    BadAsk(#[from] BadAsk),
    #[error("{0} is set as a label; make it an annotation")]
    AskedByLabel(&'static str),
    #[error("the rule {0} matches a label that the rules then change; match on another label")]
    Unsettled(RuleName),
    #[error("{rejection}")]
    NoQueue { rejection: Rejection, siblings: Option<Box<Siblings>> },
    #[error("a pod with spec.nodeName cannot wait for quota, and {0}")]
    OverQuota(Box<Shortfall>),
    #[error(transparent)]
    AffinityTooLarge(#[from] TooLarge),
    #[error(
        "with those from berth's rules, the pod's annotations come to {0} bytes, \
         and Kubernetes allows {MAX_ANNOTATION_BYTES}"
    )]
    AnnotationsTooLarge(usize),
}

pub fn admit(pod: &PodObject, context: &Context<'_>) -> Result<Admitted, Denial> {
    // A mirror pod only reports what a kubelet runs, and the API server refuses an empty pod.
    if context.creator.is_kubelet() || pod.spec.containers.is_empty() {
        return Ok(Admitted::default());
    }
    if let Some(key) = keys::ASKED.iter().find(|key| pod.metadata.labels.contains_key(**key)) {
        return Err(Denial::AskedByLabel(key));
    }

    let mut admitted = Admitted::default();
    let Marks { labels, mut annotations } = inject::apply_rules(pod, context, &mut admitted)?;
    for key in labels.keys().filter(|key| key.starts_with(keys::PREFIX)) {
        if let Some(likely) = syntax::closest(key, keys::ASKED.iter().copied()) {
            admitted.warnings.push(format!(
                "the label {} has no effect; did you mean the annotation {likely}?",
                Quoted(key)
            ));
        }
    }
    if let Some(server) = context.game_server.filter(|_| pod.spec.node_name.is_empty()) {
        follow_fleet(server, &mut annotations);
    }
    let ask = Ask::read(&annotations)?;
    let is_queued = queueing::is_queued(pod, context);
    if is_queued {
        queueing::assign(pod, labels, &mut annotations, context, &mut admitted)?;
    } else if labels.contains_key(keys::QUEUE) || annotations.contains_key(keys::QUEUE) {
        admitted.warnings.push(format!("{} has no effect: this pod is not queued", keys::QUEUE));
    }

    if pod.spec.node_name.is_empty() {
        let waits_for_node = ask.is_placed_by_us() && route(pod, &ask, context, &mut admitted)?;
        let is_gated = pod.spec.scheduling_gates.iter().any(|gate| gate.name == keys::GATE);
        if (is_queued || waits_for_node) && !is_gated {
            admitted.edits.push(Edit::AddGate);
        }
    } else if ask.is_placed_by_us() {
        admitted.warnings.push("the pod sets spec.nodeName, so berth does not place it".into());
    }
    edit_annotations(&pod.metadata.annotations, annotations, &mut admitted.edits)?;
    Ok(admitted)
}

/// Writes the pod's locality, and says whether berth has to choose its node at the gate.
fn route(
    pod: &PodObject,
    ask: &Ask,
    context: &Context<'_>,
    admitted: &mut Admitted,
) -> Result<bool, Denial> {
    let own = pod.spec.required_terms();
    let terms =
        affinity::for_locality(own, &ask.locality, &context.policy.topology, context.ledger)?;
    if terms != own {
        if terms.iter().all(Term::is_contradictory) {
            let warning = "the pod's own node affinity rules out its locality, so it will never be \
                           scheduled; if it is a copy, remove spec.affinity";
            admitted.warnings.push(warning.into());
        }
        admitted.edits.push(Edit::RequiredTerms(terms));
    }
    let marked = (pod.spec.containers.iter().filter_map(|container| container.resources.as_ref()))
        .any(|demands| demands.limits.contains_key(keys::MANAGED));
    if context.via != Via::Gate && !marked {
        admitted.edits.push(Edit::MarkManaged);
    }

    // With no nodes at all, as offline, there is nothing to compare the names with.
    if context.ledger.nodes().next().is_some() {
        let missing =
            Ladder::names_nothing(&ask.locality, &context.policy.topology, context.ledger);
        admitted.warnings.extend(missing.map(|missing| missing.to_string()));
    }
    let scheduler = scheduler_after(pod, &admitted.edits);
    let spreads = ask.spread.is_some() && context.policy.is_kube_scheduler(&scheduler);
    Ok(ask.locality.has_ladder() || spreads && context.via != Via::Extender)
}

fn scheduler_after(pod: &PodObject, edits: &[Edit]) -> SchedulerName {
    let injected = edits.iter().find_map(|edit| match edit {
        Edit::Set(Target::SchedulerName, name) => Some(name.as_str().into()),
        _ => None,
    });
    injected.unwrap_or_else(|| pod.spec.scheduler_name.clone())
}

/// Written on the pod, so that nothing later has to look the GameServer up.
fn follow_fleet(server: &GameServer, annotations: &mut Labels) {
    // `max-skew` already says Distributed, and would be denied beside Packed.
    if !annotations.contains_key(keys::MAX_SKEW) {
        annotations.entry(keys::SPREAD.into()).or_insert(server.strategy.as_str().into());
    }
    if let Some(fleet) = &server.fleet {
        annotations.entry(keys::SPREAD_GROUP.into()).or_insert(fleet.clone());
    }
}

fn edit_annotations(before: &Labels, after: Labels, edits: &mut Vec<Edit>) -> Result<(), Denial> {
    let bytes = after.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_ANNOTATION_BYTES && after != *before {
        return Err(Denial::AnnotationsTooLarge(bytes));
    }
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    edits.extend(removed.cloned().map(Edit::RemoveAnnotation));
    let changed = after.into_iter().filter(|(key, value)| before.get(key) != Some(value));
    edits.extend(changed.map(|(key, value)| Edit::Set(Target::Annotation(key), value)));
    Ok(())
}
