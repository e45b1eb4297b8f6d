//! Whose a pod is: its user, its application and its queue.

use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::object::{Metadata, PodSpec};
use super::{AppId, Disruption, Labels, Namespace, QueuePath, Role, Uid, User, keys};

/// Where berth put a pod. It is written on the pod, so that a restart finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub queue: QueuePath,
    /// For a dynamic queue, its nearest configured ancestor.
    pub configured_parent: Option<QueuePath>,
    pub user: Arc<User>,
}

/// What queues need to know of a pod, besides its application. It holds nothing that differs between a
/// team's applications, so that they can share one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueInfo {
    pub requested_queue: SmolStr,
    pub service_account: SmolStr,
    pub tags: Labels,
    pub recorded_queue: Option<QueuePath>,
    pub recorded_under: Option<QueuePath>,
    /// The text of `berth.dev/queue-limits`.
    pub recorded_limits: Option<SmolStr>,
    /// In the recovery queue, the most pods that its application has had running.
    pub recovered_replicas: u32,
    /// Its controller is one of those whose templates berth stamps.
    pub is_from_template: bool,
    pub role: Option<Role>,
    /// `None` if berth never admitted the pod.
    pub user: Option<Arc<User>>,
    /// It looks like a DaemonSet's or a kubelet's. Believed only of a pod that berth did not queue.
    pub looks_exempt: bool,
    /// When its grace period ends.
    pub deleted: Option<Timestamp>,
    pub disruption: Disruption,
}

enum Source {
    Label,
    Annotation,
}

const YUNIKORN_APP: &str = "yunikorn.apache.org/app-id";
const YUNIKORN_QUEUE: &str = "yunikorn.apache.org/queue";

const APP_KEYS: [(Source, &str); 6] = [
    (Source::Annotation, keys::APP_ID),
    (Source::Label, keys::APP_ID),
    (Source::Label, YUNIKORN_APP),
    (Source::Annotation, YUNIKORN_APP),
    (Source::Label, "applicationId"),
    (Source::Label, keys::SPARK_APP),
];

const QUEUE_KEYS: [(Source, &str); 5] = [
    (Source::Annotation, keys::QUEUE),
    (Source::Label, keys::QUEUE),
    (Source::Label, YUNIKORN_QUEUE),
    (Source::Annotation, YUNIKORN_QUEUE),
    (Source::Label, "queue"),
];

impl Metadata {
    fn values<'a>(&'a self, keys: &'a [(Source, &str)]) -> impl Iterator<Item = &'a str> {
        let value = |(source, key): &(Source, &str)| match source {
            Source::Label => self.labels.get(*key),
            Source::Annotation => self.annotations.get(*key),
        };
        keys.iter().filter_map(value).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The id that the pod gives, or else its owner's. `None` if it is an application by itself.
    pub fn application(&self) -> Option<AppId> {
        match self.values(&APP_KEYS).next() {
            Some(id) if id.ends_with("-uniqueautogen") => None,
            Some(id) => Some(id.into()),
            None => self.controller().map(|owner| (*owner.uid).into()),
        }
    }

    /// Labels can change later, so the id of an admitted pod is the one recorded then. A pod that is an
    /// application by itself has its `uid` as the id.
    pub fn assigned_application(&self, uid: &Uid) -> AppId {
        let app = if self.annotations.contains_key(keys::USER) {
            self.annotations.get(keys::ASSIGNED_APP).map(|id| id.as_str().into())
        } else {
            self.application()
        };
        app.unwrap_or_else(|| (**uid).into())
    }

    /// A label selector for the pods of its application, if a label gives the id.
    pub fn application_selector(&self) -> Option<String> {
        let id = self.application()?;
        let mut labels = APP_KEYS.iter().filter(|(source, _)| matches!(source, Source::Label));
        let (_, key) =
            labels.find(|(_, key)| self.labels.get(*key).is_some_and(|value| **value == *id))?;
        Some(format!("{key}={id}"))
    }

    /// The queues that the pod asks for, the one that counts first.
    pub fn requested_queues(&self) -> impl Iterator<Item = &str> {
        self.values(&QUEUE_KEYS)
    }
}

impl Assignment {
    pub fn record_queue(&self) -> [(&'static str, Option<SmolStr>); 2] {
        [
            (keys::ASSIGNED_QUEUE, Some((*self.queue).into())),
            (keys::DYNAMIC_QUEUE, self.configured_parent.as_deref().map(Into::into)),
        ]
    }

    /// Annotations to set, or with `None` to remove.
    pub fn record(&self) -> impl Iterator<Item = (&'static str, Option<SmolStr>)> + use<> {
        self.record_queue().into_iter().chain(self.user.record())
    }

    /// For a pod that admission put in no queue, and that so lacks the record of its application too.
    pub fn record_with(
        &self,
        app: &AppId,
    ) -> impl Iterator<Item = (&'static str, Option<SmolStr>)> + use<> {
        self.record().chain([(keys::ASSIGNED_APP, Some((**app).into()))])
    }
}

impl QueueInfo {
    /// Stands in for the author of a pod that admission put in no queue.
    pub fn stand_in(&self, namespace: &Namespace) -> User {
        if self.is_from_template {
            User::of_unstamped_workload(namespace, &self.service_account)
        } else {
            User::nobody()
        }
    }

    pub fn new(metadata: &Metadata, spec: &PodSpec) -> Self {
        let annotations = &metadata.annotations;
        let mut tags = metadata.labels.clone();
        tags.retain(|key, _| !key.eq_ignore_ascii_case("imagePullSecrets"));
        if !spec.image_pull_secrets.is_empty() {
            let names: Vec<&str> =
                spec.image_pull_secrets.iter().map(|secret| secret.name.as_str()).collect();
            tags.insert("imagePullSecrets".into(), names.join(",").into());
        }
        Self {
            requested_queue: metadata.requested_queues().next().unwrap_or_default().into(),
            service_account: spec.service_account().into(),
            tags,
            recorded_queue: annotations
                .get(keys::ASSIGNED_QUEUE)
                .and_then(|path| QueuePath::parse(path)),
            recorded_under: annotations
                .get(keys::DYNAMIC_QUEUE)
                .and_then(|path| QueuePath::parse(path)),
            recorded_limits: annotations.get(keys::QUEUE_LIMITS).cloned(),
            recovered_replicas: annotations
                .get(keys::RECOVERED_REPLICAS)
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
            is_from_template: metadata.controller().is_some_and(|owner| {
                matches!(
                    &*owner.kind,
                    "ReplicaSet" | "StatefulSet" | "Job" | "ReplicationController"
                )
            }),
            role: Role::of(&metadata.labels),
            user: User::recorded(annotations).map(Arc::new),
            looks_exempt: metadata.is_daemon() || annotations.contains_key(keys::MIRROR),
            deleted: metadata.deletion_timestamp,
            disruption: Disruption::of(metadata, spec),
        }
    }
}
