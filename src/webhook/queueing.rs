//! The queue and the user that a new pod gets. Any replica admits, so this is provisional until the
//! gate settles it.

use std::sync::Arc;

use super::{Context, Denial, Draft};
use crate::model::object::PodObject;
use crate::model::syntax::Quoted;
use crate::model::{AppId, Assignment, Pod, QueueInfo, Resources, User, keys};
use crate::quota::{Affiliation, Charge, Submission};

/// Who is really behind the pod: a controller only copies the template that berth stamped.
pub fn submitter(pod: &PodObject, Context { creator, namespace, .. }: &Context<'_>) -> User {
    if !creator.copies_templates() {
        return User::clone(creator);
    }
    User::recorded(&pod.metadata.annotations)
        .unwrap_or_else(|| User::of_unstamped_workload(&namespace.name, pod.spec.service_account()))
}

/// A DaemonSet's pod is exempt only if its controller creates it, since a pod can claim any owner.
pub fn is_queued(pod: &PodObject, context: &Context<'_>) -> bool {
    let is_daemon = context.creator.runs_daemon_sets() && pod.metadata.is_daemon();
    !is_daemon
        && context.policy.queues.as_ref().is_some_and(|queues| queues.selects(context.namespace))
}

pub fn assign(draft: &mut Draft<'_>, context: &Context<'_>) -> Result<Assignment, Denial> {
    let Context { queues, namespace, .. } = context;
    let (pod, metadata) = (draft.pod, draft.metadata());
    let queue_info = QueueInfo::new(&metadata, &pod.spec);
    let QueueInfo { requested_queue, tags, .. } = &queue_info;
    if let Some(other) =
        metadata.requested_queues().find(|other| !other.eq_ignore_ascii_case(requested_queue))
    {
        draft.warnings.push(format!(
            "the pod asks for the queues {} and {}; the first counts",
            Quoted(requested_queue),
            Quoted(other)
        ));
    }

    let (user, app) = (submitter(pod, context), metadata.application());
    let first_pod = app.as_ref().and_then(|app| (context.first_pod)(app, &user));
    // Replicas can differ on which pod of one second was the first, so all of them count as that.
    let created = metadata.creation_timestamp.into();
    let is_first = first_pod.as_ref().is_none_or(|first| first.created == created);
    let first_pod =
        first_pod.as_ref().map(|first| &first.affiliation.assignment).or(context.found_first_pod);
    let submission = Submission { user: &user, requested_queue, namespace, tags };
    context.tracer.note(|trace| {
        trace.trials = queues.trials(&submission);
        trace.follows = !is_first;
    });
    let assignment = match first_pod {
        Some(assignment) => assignment.clone(),
        // It may replace a pod that ran before berth did, so the gate decides whether it starts.
        None if user.is_unstamped() => {
            queues.place(&submission).unwrap_or_else(|_| queues.recover(&submission))
        }
        None => queues.place(&submission).map_err(|rejection| {
            let lookup = app.clone().map(|app| {
                Box::new(AppLookup {
                    app,
                    selector: metadata.application_selector(),
                    submitter: user.clone(),
                })
            });
            Denial::NoQueue { rejection, lookup }
        })?,
    };
    let is_asked_of_us = [&metadata.labels, &metadata.annotations]
        .iter()
        .any(|map| map.get(keys::QUEUE).is_some_and(|name| !name.trim().is_empty()));
    if is_asked_of_us && is_first && !assignment.queue.answers_to(requested_queue) {
        draft.warnings.push(format!(
            "the pod asks for the queue {}, and the placement rules give it {}; \
             `berth explain` says why",
            Quoted(requested_queue),
            assignment.queue
        ));
    }
    if queues.takes_namespace_quota(&assignment.queue) {
        draft.warnings.extend(namespace.faults.iter().map(ToString::to_string));
    }
    let recorded = assignment.record().chain([
        (keys::ASSIGNED_APP, app.as_deref().map(Into::into)),
        (keys::QUEUE_LIMITS, queues.record_limits(&assignment, namespace)),
    ]);
    draft.annotations.extend(recorded.filter_map(|(key, value)| Some((key.into(), value?))));
    Ok(assignment)
}

/// What to charge at once, if the pod names its node.
pub fn charge(
    draft: &Draft<'_>,
    context: &Context<'_>,
    assignment: &Assignment,
) -> Option<Box<(Charge, QueueInfo)>> {
    let pod = Some(draft.pod).filter(|pod| !pod.spec.node_name.is_empty())?;
    let metadata = draft.metadata();
    let queue_info = QueueInfo::new(&metadata, &pod.spec);
    // A new pod has no UID yet, so the id of one that is alone stays empty until it is approved.
    let affiliation = Affiliation {
        namespace: context.namespace.name.clone(),
        app: metadata.assigned_application(&pod.metadata.uid),
        assignment: assignment.clone(),
        service_account: queue_info.service_account.clone(),
    };
    let requests = Pod::from(pod.clone()).requests.clone();
    let charge = Charge {
        affiliation,
        cost: Resources::clone(&requests),
        node: Some(pod.spec.node_name.clone()),
        requests: Arc::unwrap_or_clone(requests),
    };
    Some((charge, queue_info).into())
}

/// Where to look for a first pod that our watch has not seen yet.
#[derive(Debug, PartialEq, Eq)]
pub struct AppLookup {
    pub app: AppId,
    pub selector: Option<String>,
    pub submitter: User,
}

impl AppLookup {
    pub fn first_pod_among(&self, pods: impl Iterator<Item = Pod>) -> Option<Assignment> {
        let mut pods: Vec<Pod> = pods.filter(|pod| pod.app == self.app).collect();
        pods.sort_by_key(Pod::creation_order);
        let mut users = std::collections::BTreeSet::new();
        pods.into_iter().find_map(|pod| {
            let queue_info = QueueInfo::clone(pod.queue_info.as_ref()?);
            let queue = queue_info.recorded_queue?;
            // Only each user's oldest pod counts.
            let user = queue_info.user.filter(|user| users.insert(user.name.clone()))?;
            let is_followed_by =
                self.submitter.follows(&user, &pod.id.namespace, &queue_info.service_account);
            is_followed_by.then_some(Assignment {
                queue,
                configured_parent: queue_info.recorded_under,
                user,
            })
        })
    }
}
