//! Whose a pod is: its user, its application and its queue.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use smol_str::SmolStr;

use super::object::{Metadata, PodSpec};
use super::{AppId, GroupName, Labels, Namespace, QueuePath, Uid, UserName, keys};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename = "username")]
    pub name: UserName,
    #[serde(deserialize_with = "super::object::or_default")]
    pub groups: Vec<GroupName>,
}

/// Where berth put a pod. It is written on the pod, so that a restart finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub queue: QueuePath,
    /// If a rule made the queue: the configured one above it, with which it stands or falls.
    pub made_under: Option<QueuePath>,
    pub user: Arc<User>,
}

/// What queues need to know of a pod. The running pods of an application share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tenancy {
    pub app: AppId,
    pub requested_queue: SmolStr,
    pub service_account: SmolStr,
    pub tags: Labels,
    pub recorded_queue: Option<QueuePath>,
    pub recorded_under: Option<QueuePath>,
    /// `None` if berth never admitted the pod.
    pub user: Option<Arc<User>>,
    /// It looks like a DaemonSet's or a kubelet's. Believed only of a pod that berth did not queue.
    pub looks_exempt: bool,
    /// When its grace period ends.
    pub deleted: Option<Timestamp>,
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

impl User {
    /// Stands in for whoever made a pod that berth never admitted.
    pub fn nobody() -> Self {
        Self { name: "nobody".into(), groups: vec!["nogroup".into()] }
    }

    pub fn recorded(annotations: &Labels) -> Option<Self> {
        let groups = annotations.get(keys::GROUPS).and_then(|json| serde_json::from_str(json).ok());
        Some(Self {
            name: annotations.get(keys::USER)?.as_str().into(),
            groups: groups.unwrap_or_default(),
        })
    }

    /// Groups are JSON, since their names may hold commas.
    pub fn record(&self) -> [(&'static str, Option<SmolStr>); 2] {
        let groups = serde_json::json!(self.groups).to_string();
        [(keys::USER, Some((*self.name).into())), (keys::GROUPS, Some(groups.into()))]
    }

    pub fn is_service_account(&self, namespace: &Namespace, account: &str) -> bool {
        let rest = self.name.strip_prefix("system:serviceaccount:");
        rest.and_then(|rest| rest.split_once(':')) == Some((namespace, account))
    }

    /// Whether a pod by this user joins the application of `owner`'s pod, given the same id.
    pub fn follows(&self, owner: &Self, namespace: &Namespace, its_account: &str) -> bool {
        self.name == owner.name || self.is_service_account(namespace, its_account)
    }

    fn is_controller(&self, names: &[&str]) -> bool {
        &*self.name == "system:kube-controller-manager"
            || names.iter().any(|name| self.is_service_account(&"kube-system".into(), name))
    }

    /// One of the controllers that copy templates which berth stamps.
    pub fn copies_templates(&self) -> bool {
        self.is_controller(&[
            "cronjob-controller",
            "deployment-controller",
            "job-controller",
            "replicaset-controller",
            "replication-controller",
            "statefulset-controller",
        ])
    }

    pub fn runs_daemon_sets(&self) -> bool {
        self.is_controller(&["daemon-set-controller"])
    }

    pub fn is_kubelet(&self) -> bool {
        self.name.starts_with("system:node:")
            && self.groups.iter().any(|group| &**group == "system:nodes")
    }
}

impl Assignment {
    pub fn record_queue(&self) -> [(&'static str, Option<SmolStr>); 2] {
        [
            (keys::ASSIGNED_QUEUE, Some((*self.queue).into())),
            (keys::DYNAMIC_QUEUE, self.made_under.as_deref().map(Into::into)),
        ]
    }

    /// Annotations to set, or with `None` to remove.
    pub fn record(&self) -> impl Iterator<Item = (&'static str, Option<SmolStr>)> + use<> {
        self.record_queue().into_iter().chain(self.user.record())
    }
}

impl Tenancy {
    pub fn new(uid: &Uid, metadata: &Metadata, spec: &PodSpec) -> Self {
        let annotations = &metadata.annotations;
        let user = User::recorded(annotations);
        // Labels can change later, so the id of an admitted pod is the one recorded then.
        let app = match user {
            Some(_) => annotations.get(keys::ASSIGNED_APP).map(|id| id.as_str().into()),
            None => metadata.application(),
        };
        let mut tags = metadata.labels.clone();
        tags.retain(|key, _| !key.eq_ignore_ascii_case("imagePullSecrets"));
        if !spec.image_pull_secrets.is_empty() {
            let names: Vec<&str> =
                spec.image_pull_secrets.iter().map(|secret| secret.name.as_str()).collect();
            tags.insert("imagePullSecrets".into(), names.join(",").into());
        }
        Self {
            app: app.unwrap_or_else(|| (**uid).into()),
            requested_queue: metadata.requested_queues().next().unwrap_or_default().into(),
            service_account: match spec.service_account_name.as_str() {
                "" => "default".into(),
                name => name.into(),
            },
            tags,
            recorded_queue: annotations
                .get(keys::ASSIGNED_QUEUE)
                .and_then(|path| QueuePath::parse(path)),
            recorded_under: annotations
                .get(keys::DYNAMIC_QUEUE)
                .and_then(|path| QueuePath::parse(path)),
            user: user.map(Arc::new),
            looks_exempt: metadata.is_daemon() || annotations.contains_key(keys::MIRROR),
            deleted: metadata.deletion_timestamp,
        }
    }
}
