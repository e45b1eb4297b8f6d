//! The pods that a workload would submit next, for `berth preview` to judge.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Cluster;
use super::inventory::{Inventory, Workload};
use crate::engine::Engine;
use crate::explain::preview::{Demand, When};
use crate::model::WorkloadKind::{Deployment, ReplicaSet, ReplicationController, StatefulSet};
use crate::model::object::{Metadata, PodObject};
use crate::model::{
    AdmissionRecord, GameServer, MemberRole, Namespace, NamespaceFacts, Pod, PodField, PodUid,
    Quantity, Resources, Role, User, WorkloadKind, WorkloadName, keys,
};
use crate::policy::{Policy, Rule};
use crate::quota::Stage;
use crate::spark::{Size, Stated};
use crate::webhook::{Edit, Original, was_sent};
use crate::wire::next_pod::{NextPod, as_submitted, next_executor, remove_setting};

pub type Found<'a> = (&'a Namespace, &'a WorkloadName, &'a Workload);

/// A pod as its creator would submit it.
#[derive(Clone)]
pub struct Submission<'a> {
    pub namespace: &'a Namespace,
    pub name: &'a WorkloadName,
    workload: &'a Workload,
    pub pod: PodObject,
    pub json: String,
    pub game_server: Option<GameServer>,
    pub creator: User,
    pub is_creator_assumed: bool,
    /// How many its owner makes at once, as far as its template says.
    replicas: u32,
    surges: bool,
    /// What a driver's conf says of its executors.
    pub size: Option<Box<Size>>,
    /// For an executor that is made from its driver's conf, as the workload has none.
    pub driver: Option<Box<Self>>,
    pub occasions: &'static [Occasion],
}

/// A time at which a workload's pod could be submitted.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub when: When,
    pub is_new_application: bool,
}

impl Occasion {
    const JOINING: Self = Self { when: When::NextPod, is_new_application: false };
    const STARTING: Self = Self { when: When::NextPod, is_new_application: true };
    const STARTING_LATER: Self = Self { when: When::NextApplication, is_new_application: true };
    const STARTING_OVER: Self = Self { when: When::AfterLastPod, is_new_application: true };
}

/// An application id can join the pods of several workloads, or bare pods.
pub fn pods_that_share_an_application(engine: &Engine) -> HashSet<PodUid> {
    let mut applications = HashMap::<_, Vec<_>>::default();
    for pod in engine.cache().pods_from(0) {
        let user = pod.queue_info.as_ref().and_then(|info| info.user.as_ref());
        if let Some(user) = user {
            let key = (&pod.id.namespace, &pod.app, &user.name);
            applications.entry(key).or_default().push(pod.id.uid.clone());
        }
    }
    applications.into_values().filter(|pods| pods.len() > 1).flatten().collect()
}

impl Cluster {
    /// The pods that the workload would submit next. A built-in controller copies its template. Any
    /// other may not, so its pods are taken instead, if it has any.
    pub(super) fn submissions<'a>(
        &self,
        inventory: &Inventory,
        (namespace, name, workload): Found<'a>,
        user: Option<&User>,
        accompanied: &HashSet<PodUid>,
    ) -> Vec<Submission<'a>> {
        let (samples, kind) = (inventory.samples(namespace, workload), name.known_kind());
        let is_built_in = kind.is_some_and(WorkloadKind::is_built_in);
        let has_usable_template = !name.is_pod() && (is_built_in || samples.is_empty());
        let object = if has_usable_template { inventory.object(namespace, name) } else { None };
        let surges = kind == Some(Deployment)
            && object.as_ref().is_some_and(|own| {
                let strategy = &own["spec"]["strategy"];
                strategy["type"] != "Recreate"
                    && ![json!(0), json!("0%")].contains(&strategy["rollingUpdate"]["maxSurge"])
            });
        let from_template = object.and_then(|object| NextPod::of(object).ok());
        let has_other_pods = match &workload.pods[..] {
            [] => false,
            [(_, only)] => accompanied.contains(only),
            _ => true,
        };
        let submission = |whole: &Value, game_server: Option<GameServer>| {
            let pod = PodObject::deserialize(whole).ok()?;
            let role = Role::of(&pod.metadata.labels);
            let known = is_built_in
                .then(User::controller_manager)
                .or_else(|| User::recorded(&pod.metadata.annotations));
            let own_account = || User::service_account(namespace, pod.spec.service_account());
            // A rollout or a run has a controller of its own, whose UID is the default id.
            let controller = pod.metadata.controller().map(|owner| (*owner.uid).into());
            let keeps_its_id = match kind {
                Some(Deployment) => pod.metadata.application() != controller,
                kind => matches!(kind, Some(StatefulSet | ReplicaSet | ReplicationController)),
            };
            let occasions: &[_] = match role {
                Some(Role::Executor) => &[Occasion::JOINING],
                // An application ends with its last pod, so the replacement of an only pod begins a new one.
                _ if !has_other_pods || role.is_some() => &[Occasion::STARTING],
                _ if keeps_its_id => &[Occasion::JOINING, Occasion::STARTING_OVER],
                _ => &[Occasion::JOINING, Occasion::STARTING_LATER],
            };
            let of_owner = || {
                let objects = self.engine.admission_view().objects;
                objects.game_server(&pod.metadata.game_server()?.uid).cloned()
            };
            Some(Submission {
                namespace,
                name,
                workload,
                json: whole.to_string(),
                game_server: game_server.or_else(of_owner),
                is_creator_assumed: known.is_none() && role != Some(Role::Executor),
                // An executor comes from its driver's account, whoever submitted that.
                creator: known
                    .or_else(|| user.filter(|_| role != Some(Role::Executor)).cloned())
                    .unwrap_or_else(own_account),
                occasions,
                replicas: 1,
                surges,
                size: None,
                driver: None,
                pod,
            })
        };
        if let Some(NextPod { mut pod, game_server, replicas, executors, .. }) = from_template {
            // Its owner's UID is what makes it part of the application that runs.
            if let Some(sample) = samples.first() {
                pod["metadata"]["ownerReferences"] = sample["metadata"]["ownerReferences"].clone();
            }
            return submission(&pod, game_server)
                .map(|one| Submission { replicas, size: executors, ..one })
                .into_iter()
                .collect();
        }
        let resubmitted = |mut whole: Value| {
            let live = PodObject::deserialize(&whole).ok()?;
            as_submitted(&mut whole, &live);
            let cleared = json!({
                "metadata": {"uid": null}, "spec": {"schedulingGates": null}, "status": null,
            });
            json_patch::merge(&mut whole, &cleared);
            // A record that a client sent was copied from another pod, and says nothing of this one.
            let [has_original, has_applied] = [keys::ORIGINAL, keys::APPLIED]
                .map(|key| was_sent(&whole, &["metadata", "annotations", key]) != Some(true));
            let records = &live.metadata.annotations;
            if let Some(original) = Original::recorded(records).filter(|_| has_original) {
                original.restore(&mut whole);
            } else if let Some(applied) = records.get(keys::APPLIED).filter(|_| has_applied) {
                self.remove_settings(&submission(&whole, None)?, applied, &mut whole);
            }
            let written = json!({keys::APPLIED: null, keys::SHARED_GROUP: null});
            json_patch::merge(&mut whole, &json!({"metadata": {"annotations": written}}));
            submission(&whole, None)
        };
        samples.into_iter().filter_map(resubmitted).collect()
    }

    /// A pod of format version 1 records only which rules changed it, so this takes out what those give now.
    fn remove_settings(&self, submission: &Submission<'_>, applied: &str, whole: &mut Value) {
        let (_, trace) = self.admit_in_preview(submission, Occasion::JOINING);
        let policy = self.engine.policy();
        let was_applied = |rule: &&Rule| applied.split(',').any(|name| *name == *rule.name);
        for rule in policy.rules.iter().filter(was_applied) {
            for injected in trace.injected.iter().filter(|one| one.rule == rule.name) {
                remove_setting(whole, injected, rule);
            }
        }
    }
}

impl Submission<'_> {
    pub fn role(&self) -> Option<Role> {
        Role::of(&self.pod.metadata.labels)
    }

    /// The executor that a driver would create. With no conf, it has no settings of its own.
    pub fn executor(&self) -> Option<Self> {
        let whole = next_executor(&self.pod.metadata, &self.size.clone().unwrap_or_default());
        Some(Self {
            pod: PodObject::deserialize(&whole).ok()?,
            json: whole.to_string(),
            creator: User::service_account(self.namespace, self.pod.spec.service_account()),
            is_creator_assumed: false,
            size: None,
            driver: Some(self.clone().into()),
            occasions: &[Occasion::JOINING],
            game_server: None,
            ..*self
        })
    }

    /// The workload's pods of the same role.
    pub fn alike<'e>(&self, engine: &'e Engine) -> impl Iterator<Item = &'e Pod> {
        let role = self.role();
        let own = self.workload.pods.iter().filter(move |(own, _)| *own == role);
        own.filter_map(|(_, uid)| engine.cache().pod(uid))
    }

    /// A driver that names a Reservation has its room from that.
    pub fn is_admitted_whole(&self, policy: &Policy, namespace: &NamespaceFacts) -> bool {
        let Metadata { labels, annotations, .. } = &self.pod.metadata;
        Role::of(labels) == Some(Role::Driver)
            && !annotations.contains_key(keys::RESERVATION)
            && policy.whole_application(namespace, labels).is_some()
    }

    /// What a driver's executors request, by its conf or else by what it was admitted with. Its
    /// annotations beat both, and a rule can set those.
    fn executors(&self, edits: &[Edit]) -> Resources {
        let mut annotations = self.pod.metadata.annotations.clone();
        for edit in edits {
            if let Edit::Set(PodField::Annotation(key), value) = edit {
                annotations.insert(key.clone(), value.clone());
            }
        }
        let admitted = Pod::from(self.pod.clone()).workload.as_ref().and_then(|own| {
            let AdmissionRecord { count, each, .. } = own.admission.as_deref()?;
            Some(Size { executors: *count, each: each.clone(), ..Size::default() })
        });
        let unstated = self.size.as_deref().cloned().or(admitted).unwrap_or_default();
        let size = Stated::in_annotations(&annotations).over(unstated);
        size.each.times(size.executors)
    }

    /// `edits` are those of its admission.
    pub fn demand(&self, engine: &Engine, edits: &[Edit]) -> Demand {
        let pod = Pod::from(self.pod.clone());
        let mut each = Resources::clone(&pod.requests);
        // A LimitRange or another webhook gives a pod the requests that its template lacks.
        for (name, amount) in self.alike(engine).take(1).flat_map(|made| made.requests.iter()) {
            if each.get(name) == Quantity::ZERO {
                each.set(name, amount);
            }
        }
        let at_once =
            if let Some(MemberRole::Gang(size)) = pod.workload_role() { size.get() } else { 1 };
        let present = self.alike(engine).count().try_into().unwrap_or(u32::MAX);
        let mut members = self.alike(engine).filter_map(|pod| engine.quotas().member(&pod.id.uid));
        let charged = members.find(|member| member.stage == Stage::Charged);
        let mut least = each.times(at_once);
        let namespace = engine.cache().objects().namespace_or_name(self.namespace);
        if self.is_admitted_whole(engine.policy(), &namespace) {
            least.add(&self.executors(edits));
        }
        let mut total = each.times(present.max(self.replicas));
        total.raise_to(&least);
        Demand {
            least,
            total,
            charged_to: charged.map(|member| member.assignment().queue.clone()),
            surges: self.surges,
        }
    }
}
