//! The queue and the user that a new pod gets. Any replica admits, so this is provisional until the
//! gate settles it.

use super::{Admitted, Context, Denial};
use crate::model::object::{Metadata, PodObject};
use crate::model::syntax::Quoted;
use crate::model::{AppId, Assignment, Labels, Pod, Tenancy, Turn, User, keys};
use crate::queue::{Member, Stage, Submission};

/// Who is really behind the pod: a controller only copies the template that berth stamped.
fn submitter(pod: &PodObject, creator: &User) -> User {
    let stamped = creator.copies_templates().then(|| User::recorded(&pod.metadata.annotations));
    stamped.flatten().unwrap_or_else(|| creator.clone())
}

/// Exemption goes by the request's user, since a pod can claim any owner.
pub fn is_queued(pod: &PodObject, context: &Context<'_>) -> bool {
    let is_daemon = context.creator.runs_daemon_sets() && pod.metadata.is_daemon();
    !is_daemon
        && context.policy.queues.as_ref().is_some_and(|queues| queues.selects(context.namespace))
}

/// `labels` and `annotations` are as the rules leave them.
pub fn assign(
    pod: &PodObject,
    labels: Labels,
    annotations: &mut Labels,
    context: &Context<'_>,
    admitted: &mut Admitted,
) -> Result<(), Denial> {
    let Context { books, namespace, .. } = context;
    let metadata = Metadata { labels, annotations: annotations.clone(), ..pod.metadata.clone() };
    let Tenancy { requested_queue, tags, service_account, .. } =
        Tenancy::new(&metadata.uid, &metadata, &pod.spec);
    if let Some(other) =
        metadata.requested_queues().find(|other| !other.eq_ignore_ascii_case(&requested_queue))
    {
        admitted.warnings.push(format!(
            "the pod asks for the queues {} and {}; the first counts",
            Quoted(&requested_queue),
            Quoted(other)
        ));
    }

    let (user, app) = (submitter(pod, context.creator), metadata.application());
    let lead = app.as_ref().and_then(|app| books.lead(&namespace.name, app, &user));
    let assignment = match lead.map(|lead| &lead.assignment).or(context.found_lead) {
        Some(assignment) => assignment.clone(),
        None => books
            .tree
            .place(&Submission {
                user: &user,
                requested_queue: &requested_queue,
                namespace,
                tags: &tags,
            })
            .map_err(|rejection| {
                let siblings = app.clone().map(|app| {
                    Box::new(Siblings {
                        app,
                        selector: metadata.application_selector(),
                        submitter: user.clone(),
                    })
                });
                Denial::NoQueue { rejection, siblings }
            })?,
    };
    let recorded =
        assignment.record().chain([(keys::ASSIGNED_APP, app.as_deref().map(Into::into))]);
    annotations.extend(recorded.filter_map(|(key, value)| Some((key.into(), value?))));

    if pod.spec.node_name.is_empty() {
        return Ok(());
    }
    let member = Member {
        namespace: namespace.name.clone(),
        app: app.unwrap_or_default(),
        assignment,
        service_account,
        turn: Turn::default(),
        cost: Pod::from(pod.clone()).requests,
        stage: Stage::Waiting,
    };
    // Whether the node has room is for its kubelet to say.
    match books.shortfall(&member, Some(namespace)).filter(|shortfall| !shortfall.is_capacity()) {
        Some(shortfall) => Err(Denial::OverQuota(Box::new(shortfall))),
        None => Ok(()),
    }
}

/// Where to look for a first pod that our watch has not seen yet.
#[derive(Debug, PartialEq, Eq)]
pub struct Siblings {
    pub app: AppId,
    pub selector: Option<String>,
    pub submitter: User,
}

impl Siblings {
    pub fn lead_among(&self, pods: impl Iterator<Item = Pod>) -> Option<Assignment> {
        let leads = pods.filter_map(|pod| {
            let (seniority, tenancy) = (pod.seniority(), pod.tenancy?);
            let (queue, user) = (tenancy.recorded_queue?, tenancy.user?);
            let leads = tenancy.app == self.app
                && self.submitter.follows(&user, &pod.id.namespace, &tenancy.service_account);
            leads.then_some((
                seniority,
                Assignment { queue, dynamic: tenancy.recorded_dynamic, user },
            ))
        });
        leads.min_by_key(|(seniority, _)| *seniority).map(|(_, assignment)| assignment)
    }
}
