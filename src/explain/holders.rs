//! Who has the quota or the room that others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cache::{UsableBy, Waiter};
use crate::engine::Engine;
use crate::model::{
    AppId, Group, Namespace, Pod, PodUid, Quantity, QueuePath, ReservationId, Resources, UserName,
    WorkloadId, syntax,
};
use crate::place::Placer;
use crate::quota::{Holder, Member, Shortfall};

/// How many an explanation names.
const LARGEST: usize = 5;

/// The pods of one application, or those that a Reservation expects. Pods that are in no queue are
/// grouped by their owner.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub namespace: Namespace,
    /// Its id if a person chose that, and otherwise what its pods' names begin with.
    pub name: String,
    pub queue: Option<QueuePath>,
    pub user: Option<UserName>,
    pub pods: usize,
    pub resources: Resources,
}

impl Application {
    fn of_reservation(id: &ReservationId, queue: Option<&QueuePath>, resources: Resources) -> Self {
        Self {
            namespace: id.namespace.clone(),
            name: format!("reservation/{}", id.name),
            queue: queue.cloned(),
            user: None,
            pods: resources.pods.holds(Quantity::ONE) as usize,
            resources,
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Queued(&'a AppId, &'a QueuePath, &'a UserName),
    Grouped(&'a Arc<Group>),
    Alone(&'a PodUid),
}

/// The start that two names share, up to a dash. With none, the first stands for both.
fn shared_stem<'a>(one: &'a str, other: &str) -> &'a str {
    let same = one.split('-').zip(other.split('-')).take_while(|(one, other)| one == other);
    let length: usize = same.map(|(word, _)| word.len() + 1).sum();
    length.checked_sub(1).map_or(one, |length| &one[..length])
}

/// What the names of a workload's pods begin with. A driver's executors may have yet to come.
fn stem_of_workload<'a>(engine: &Engine, first: &Pod, name: &'a str) -> &'a str {
    let own = name.rsplit_once('-').map_or(name, |(stem, _)| stem);
    engine.members_beside(first).fold(own, |stem, other| shared_stem(stem, &other.id.name()))
}

/// An id may also be a UID, of the pod or its owner, or one that Spark made of a UUID.
fn chosen_id<'a>(pod: &Pod, id: &'a AppId) -> Option<&'a str> {
    let is_generated =
        **id == *pod.id.whole_uid() || Uuid::try_parse(id.trim_start_matches("spark-")).is_ok();
    (!is_generated && !id.is_empty() && syntax::label_value(id).is_ok()).then_some(id)
}

/// Adds up pods, each with an amount. Every application comes with the first of its pods, in that order.
pub fn by_application<'a>(
    engine: &'a Engine,
    pods: impl Iterator<Item = (&'a Pod, &'a Resources)>,
) -> Vec<(Application, &'a Pod)> {
    let (mut places, mut all) = (BTreeMap::new(), Vec::new());
    for (pod, amount) in pods {
        let member = engine.quotas().member(&pod.id.uid);
        let assignment = member.map(Member::assignment);
        let key = match (member.zip(assignment), &pod.group) {
            (Some((member, own)), _) => {
                Key::Queued(&member.affiliation.app, &own.queue, &own.user.name)
            }
            (None, Some(group)) => Key::Grouped(group),
            (None, None) => Key::Alone(&pod.id.uid),
        };
        // The first pod of a gang that has quota is charged for all of it.
        let (whole, pods) = (pod.id.name(), amount.pods.holds(Quantity::ONE).max(1) as usize);
        let stem = if pods > 1 { stem_of_workload(engine, pod, &whole) } else { &whole };
        let name = member.and_then(|own| chosen_id(pod, &own.affiliation.app)).unwrap_or(stem);
        let at = *places.entry((&pod.id.namespace, key)).or_insert_with(|| {
            let new = Application {
                namespace: pod.id.namespace.clone(),
                name: name.to_string(),
                queue: assignment.map(|own| own.queue.clone()),
                user: assignment.map(|own| own.user.name.clone()),
                pods: 0,
                resources: Resources::default(),
            };
            all.push((new, pod));
            all.len() - 1
        });
        let (application, _) = &mut all[at];
        application.name.truncate(shared_stem(&application.name, name).len());
        application.pods += pods;
        application.resources.add(amount);
    }
    all
}

/// The Reservations that hold quota in the queue, or below it.
pub fn booked_in(engine: &Engine, queue: &QueuePath) -> Vec<Application> {
    let all = engine.booked_quota().into_iter().filter(|((_, own), _)| own.is_within(queue));
    all.map(|((id, own), amount)| Application::of_reservation(id, Some(own), amount)).collect()
}

fn largest(
    of_pods: Vec<(Application, &Pod)>,
    mut all: Vec<Application>,
    resource: &str,
) -> Vec<Application> {
    all.extend(of_pods.into_iter().map(|(application, _)| application));
    all.retain(|one| one.resources.get(resource) > Quantity::ZERO);
    all.sort_by(|one, other| {
        let by_size = other.resources.get(resource).cmp(&one.resources.get(resource));
        by_size.then_with(|| (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name)))
    });
    all.truncate(LARGEST);
    all
}

pub fn of_quota(engine: &Engine, shortfall: &Shortfall) -> Vec<Application> {
    let limit = shortfall.limit();
    let charged = engine.quotas().charged_to(&limit);
    let pods =
        charged.filter_map(|member| Some((engine.cache().pod(member.order.uid())?, &*member.cost)));
    let is_queues_own = limit.holder == Holder::Everyone && shortfall.resource().is_some();
    let booked = if is_queues_own { booked_in(engine, &limit.queue) } else { Vec::new() };
    largest(by_application(engine, pods), booked, shortfall.resource().unwrap_or("pods"))
}

/// A pod of the workload or waiter that has the hold. A Reservation has none.
fn pod_behind<'a>(
    engine: &'a Engine,
    members: &BTreeMap<&Arc<WorkloadId>, &'a Pod>,
    hold: &UsableBy,
) -> Option<&'a Pod> {
    match hold {
        UsableBy::Waiter(Waiter::Pod(uid)) | UsableBy::Preemptor(Waiter::Pod(uid), _) => {
            engine.cache().pod(uid)
        }
        UsableBy::Waiter(Waiter::Workload(id))
        | UsableBy::Preemptor(Waiter::Workload(id), _)
        | UsableBy::Workload(id)
        | UsableBy::Order(id, _) => members.get(id).copied(),
        UsableBy::Stage(_) => None,
    }
}

/// The applications that run on, or hold room on, the nodes that could take one more such pod if they
/// left. They are ranked by the resource that most of those nodes lack.
pub fn of_room(engine: &Engine, placer: &Placer<'_>) -> Vec<Application> {
    let (mut nodes, mut lacks) = (BTreeSet::new(), BTreeMap::<String, usize>::new());
    let mut holds = BTreeMap::<_, Resources>::new();
    for (node, info) in placer.nodes_lacking_only_room() {
        let free = info.free_for(&placer.access);
        let wanted = placer.pod.requests.times(placer.copies_in(&free).saturating_add(1));
        if wanted.short_of(&info.free_if_empty()).is_none()
            && let Some(resource) = wanted.short_of(&free)
        {
            nodes.insert(&node.name);
            *lacks.entry(resource.into()).or_default() += 1;
            for hold in info.holds.iter().filter(|hold| !placer.access.may_use(hold, info.id)) {
                holds.entry(&hold.usable_by).or_default().add(&hold.amount);
            }
        }
    }
    let Some((resource, _)) = lacks.into_iter().max_by_key(|(_, nodes)| *nodes) else {
        return Vec::new();
    };
    let is_in_the_way = |pod: &&Pod| {
        let node = engine.cache().position(&pod.id.uid);
        node.is_some_and(|node| nodes.contains(node)) && !pod.is_daemon() && !pod.is_placeholder()
    };
    let pods = engine.cache().pods_from(0).filter(is_in_the_way).map(|pod| (pod, &*pod.requests));
    let members = engine.cache().pods_from(0).filter_map(|pod| Some((pod.workload_id()?, pod)));
    let members = members.collect();
    let held = holds
        .iter()
        .filter_map(|(hold, amount)| Some((pod_behind(engine, &members, hold)?, amount)));
    let mut booked = BTreeMap::<_, Resources>::new();
    for (hold, amount) in &holds {
        if let UsableBy::Stage(period) = hold {
            booked.entry(&period.reservation).or_default().add(amount);
        }
    }
    let booked =
        booked.into_iter().map(|(id, amount)| Application::of_reservation(id, None, amount));
    largest(by_application(engine, pods.chain(held)), booked.collect(), &resource)
}
