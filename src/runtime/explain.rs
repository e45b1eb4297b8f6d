//! Explaining a pod: admission with a trace, then a simulation on a copy of the engine.

use std::cell::RefCell;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;
use tokio::task::block_in_place;

use super::Cluster;
use super::subject::Found;
pub use super::subject::{ExplainError, Subject};
use crate::cache::{Kind, WatchEvent};
use crate::engine::{Effect, EffectKind, Input, PodEvent};
use crate::explain::{self, Explanation, Simulation};
use crate::model::object::PodObject;
use crate::model::{
    GroupName, MemberRole, Namespace, Pod, PodName, PodRef, QueueInfo, ResourceVersion, User,
    UserName, keys,
};
use crate::webhook::{Admitted, Denial, Trace};
use crate::wire::next_pod::NextPod;
use crate::wire::patch;

const NO_BUDGETS: &str = "the snapshot has no PodDisruptionBudget, so none protects these victims";
const NOT_ON_THE_POD: &str = "the pod lacks some of the values that the rules give now: it was not sent to berth, it set spec.nodeName, or the rules are newer";

/// A [`Question`] as the query of `/explain`. With no name, the body is the pod or workload.
#[derive(Default, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Query {
    pub namespace: Option<Namespace>,
    pub kind: Option<SmolStr>,
    pub name: Option<PodName>,
    #[serde(rename = "as")]
    pub user: Option<UserName>,
    pub as_group: Vec<GroupName>,
}

pub struct Question {
    pub namespace: Namespace,
    pub subject: Subject,
    /// With a live pod, asks about a copy that this user would submit in its place.
    pub user: Option<User>,
}

/// Parses the fields of a pod that admission reads.
pub fn narrow(whole: &Value) -> Result<PodObject, ExplainError> {
    let pod =
        PodObject::deserialize(whole).map_err(|error| ExplainError::BadPod(error.to_string()))?;
    if pod.spec.containers.is_empty() {
        return Err(ExplainError::BadPod("it has no spec.containers".into()));
    }
    Ok(pod)
}

fn forbidden_conf<'a>(effects: &'a [Effect], driver: &Pod) -> Option<&'a str> {
    effects.iter().find_map(|Effect { pod, kind }| match kind {
        EffectKind::Event(PodEvent::SizeForbidden(cause)) if *pod == driver.id => Some(&**cause),
        _ => None,
    })
}

impl Cluster {
    pub async fn explain(&self, question: Question) -> Result<Explanation, ExplainError> {
        let refusal = match &question.subject {
            Subject::Live(name) if !name.is_pod() && question.user.is_none() && !self.is_live() => {
                self.last_refusal(&question.namespace, name).await
            }
            _ => None,
        };
        let namespace = question.namespace.clone();
        let recorded = match &question.subject {
            Subject::Live(name) if question.user.is_none() => Some(name.clone()),
            _ => None,
        };
        let explanation = match (self.explain_pod(question).await, recorded) {
            (Err(fault @ ExplainError::ConfForbidden(_)), Some(name)) => {
                let mut said = self.explain_from_records(&namespace, name).await?;
                said.notes.push(fault.to_string());
                return Ok(said);
            }
            (explanation, _) => explanation?,
        };
        // A workload with no pods is explained by admitting its template, so berth's own answer is newer.
        let refusal = refusal.filter(|event| explanation.has_pods() || !event.is_berths_denial());
        Ok(explanation.with_refusal(refusal.as_ref()))
    }

    async fn explain_pod(&self, question: Question) -> Result<Explanation, ExplainError> {
        let Question { namespace, subject, user } = question;
        let Found { mut next, live, workload } = self.find(&namespace, subject).await?;
        let _only_one = self.simulating.lock().await;
        let is_copy = user.is_some();
        let recorded = || {
            let PodObject { metadata, spec, .. } = live.as_ref()?;
            User::recorded(&metadata.annotations)
                .or_else(|| metadata.is_daemon().then(User::controller_manager))
                .or_else(|| Some(QueueInfo::new(metadata, spec).stand_in(&namespace)))
        };
        let known = next.creator(user).or_else(recorded);
        let assumed = known.is_none().then(|| next.assumed_creator(&namespace)).flatten();
        let creator = known.or(assumed.clone()).unwrap_or_else(User::nobody);
        let (mut explanation, decision) = self.trace(&next, namespace, creator).await?;
        if let Some(User { name, .. }) = assumed.filter(|_| !explanation.placement_rules.is_empty())
        {
            let note = format!(
                "nothing records who makes its pods, so that is taken to be {name}; see --as"
            );
            explanation.notes.push(note);
        }
        explanation.workload = workload;
        explanation.notes.append(&mut next.warnings);

        let mut simulation = Box::new(block_in_place(|| self.simulation()));
        let object = match (live, next.denial.take().map_or(decision, Err)) {
            (Some(live), decision) if !is_copy => {
                if decision.is_ok_and(|admitted| explanation.lacks_any_of(&admitted.edits)) {
                    explanation.notes.push(NOT_ON_THE_POD.into());
                }
                live
            }
            (_, Err(denial)) => {
                return Ok(Explanation { denial: Some(denial.to_string()), ..explanation });
            }
            (original, Ok(mut admitted)) => {
                if let Some(pod) = original {
                    let deleted = WatchEvent::Deleted(
                        Kind::Pods,
                        (*PodRef::of(&pod.metadata).whole_uid()).into(),
                    );
                    simulation.engine.apply(Input::Watch(deleted), simulation.now);
                }
                explanation.notes.append(&mut admitted.warnings);
                let object =
                    as_created(next.pod, &admitted, &explanation.namespace, simulation.now)?;
                add_rest_of_gang(
                    &mut simulation,
                    &object,
                    next.idle.map_or(next.replicas, |_| u32::MAX),
                );
                let first = Pod::from(object.clone());
                let mut total = first.requests.times(next.replicas);
                if let Some(size) = &next.executors {
                    total.add(&size.each.times(size.executors));
                }
                let is_one_request = total == *first.requests
                    || matches!(first.workload_role(), Some(MemberRole::Gang(_)));
                if let Some(assignment) = admitted.assignment.filter(|_| !is_one_request) {
                    simulation.warn_of_size(&assignment, &total, &mut explanation);
                }
                object
            }
        };
        let pod = Pod::from(object.clone());
        let server = object.metadata.game_server();
        let server =
            server.and_then(|owner| simulation.engine.cache().objects().game_server(&owner.uid));
        explanation.describe_asks(&object, next.game_server.as_ref().or(server));
        block_in_place(|| simulation.engine.reconsider(pod.clone(), simulation.now));
        // The answer stands without them, for a user who may not read Events.
        self.heed_refusals(&mut simulation).await.ok();
        let effects = self.simulate(&mut simulation, Some(&pod.id.uid)).await;
        // Only berth's server reads with berth's own rights.
        if let Some(cause) = forbidden_conf(&effects, &pod).filter(|_| !self.is_live()) {
            return Err(ExplainError::ConfForbidden(cause.into()));
        }
        simulation.conclude(&object, effects, &mut explanation);
        let has_victims =
            explanation.preemption.as_ref().is_some_and(|plan| !plan.victims.is_empty());
        let is_snapshot = !self.is_live() && self.client().is_none();
        if has_victims && is_snapshot && !simulation.engine.cache().disruptions.has_budgets() {
            explanation.notes.push(NO_BUDGETS.into());
        }
        if explanation.gang.is_some() && explanation.outcome == explain::Outcome::Placed {
            self.simulate(&mut simulation, None).await;
            simulation.describe_gang(&pod, &mut explanation);
        }
        let mut told = foldhash::HashSet::default();
        explanation.notes.retain(|note| told.insert(note.clone()));
        Ok(explanation)
    }

    /// Admits the pod with a trace, unless the chart's webhooks leave out its namespace.
    async fn trace(
        &self,
        next: &NextPod,
        default_namespace: Namespace,
        creator: User,
    ) -> Result<(Explanation, Result<Admitted, Denial>), ExplainError> {
        let object = narrow(&next.pod)?;
        let metadata = &object.metadata;
        let namespace = metadata.namespace.or(&default_namespace);
        let name =
            [&metadata.name, &metadata.generate_name].into_iter().find(|name| !name.is_empty());
        let name = name.map_or("pod", SmolStr::as_str).into();
        let mut explanation =
            Explanation { namespace, name, user: creator.name.clone(), ..Explanation::default() };
        if keys::SYSTEM_NAMESPACES.contains(&&*explanation.namespace) {
            explanation.notes.push("no pod of this namespace is sent to berth".into());
            return Ok((explanation, Ok(Admitted::default())));
        }
        let lookups = self.look_up_for_next(&object, next, &explanation.namespace).await?;
        let trace = RefCell::<Trace>::default();
        let decision =
            self.decide(&object, &next.pod.to_string(), &lookups, &creator, Some(&trace));
        let decision = decision.and_then(|admitted| self.check_priority_class(admitted));
        explanation.take_trace(trace.into_inner());
        if let Ok(Admitted { assignment: Some(assignment), .. }) = &decision {
            explanation.user = assignment.user.name.clone();
        }
        Ok((explanation, decision))
    }
}

/// A controller makes the pods of a gang together, so the answer is for all of them.
fn add_rest_of_gang(simulation: &mut Simulation, first: &PodObject, replicas: u32) {
    let Some(MemberRole::Gang(size)) = Pod::from(first.clone()).workload_role() else { return };
    for number in 1..replicas.min(size.get()) {
        let mut other = first.clone();
        other.metadata.uid = format!("{}-{number}", first.metadata.uid).as_str().into();
        other.metadata.name = format!("{}{number}", first.metadata.generate_name).into();
        simulation.engine.apply(Input::Watch(WatchEvent::Pod(other.into())), simulation.now);
    }
}

/// The admitted pod with the fields that the API server would fill in, as the newest of all pods.
fn as_created(
    mut whole: Value,
    admitted: &Admitted,
    namespace: &Namespace,
    now: Timestamp,
) -> Result<PodObject, ExplainError> {
    let operations = patch::for_edits(&narrow(&whole)?, &admitted.edits);
    json_patch::patch(&mut whole, &operations)
        .map_err(|error| ExplainError::BadPod(error.to_string()))?;
    let metadata = json!({
        "namespace": namespace, "uid": "explained", "resourceVersion": ResourceVersion::NOT_STORED,
        "creationTimestamp": now, "deletionTimestamp": null,
    });
    json_patch::merge(&mut whole, &json!({"metadata": metadata, "status": null}));
    let mut pod = narrow(&whole)?;
    if pod.metadata.name.is_empty() {
        pod.metadata.name = format!("{}0", pod.metadata.generate_name).into();
    }
    Ok(pod)
}
