//! The pod that a workload's controller would submit next, made from its template or from a live
//! pod.

mod as_submitted;
mod executor;

pub use as_submitted::{as_submitted, remove_setting};
pub use executor::next_executor;
use serde::Deserialize;
use serde_json::{Value, json};

use super::workload::{TemplateOwner, at, template_path};
use crate::explain::Idle;
use crate::model::object::{Metadata, PodObject};
use crate::model::options::Strategy;
use crate::model::{
    GameServer, Labels, Namespace, Quantity, TEMPLATE_HASH, User, WorkloadKind, WorkloadName, keys,
};
use crate::spark::{Size, kubeflow};
use crate::webhook::{Denial, template_warnings};

/// Stands for the UID of an owner that does not exist yet.
const NEW_OWNER: &str = "a-new-owner";

pub struct NextPod {
    pub pod: Value,
    /// `None` if the object that was given is itself a Pod.
    pub owner: Option<WorkloadName>,
    /// Whether the owner is stored in the cluster, in which case its template has its author's
    /// stamp.
    is_stored: bool,
    /// How many its owner makes at once.
    pub replicas: u32,
    /// A `SparkApplication`'s executors.
    pub executors: Option<Box<Size>>,
    /// Why its owner makes no pods now.
    pub idle: Option<Idle>,
    /// A Fleet's pod has a GameServer of its own, which does not exist yet either.
    pub game_server: Option<GameServer>,
    /// What admission says of the workload itself.
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoPod {
    #[error(
        "a {0} makes no pods that berth knows of; give a Pod, Job, CronJob, Deployment, \
         StatefulSet, DaemonSet, Fleet or SparkApplication"
    )]
    UnknownKind(String),
    #[error("the {kind} has no pod template with containers at {path}")]
    NoTemplate { kind: &'static str, path: String },
    #[error("the {kind}'s {field} is wrong: {cause:.300}")]
    BadField { kind: &'static str, field: &'static str, cause: String },
}

fn bad_field(kind: WorkloadKind, field: &'static str, cause: impl Into<String>) -> NoPod {
    NoPod::BadField { kind: kind.as_str(), field, cause: cause.into() }
}

fn merged(mut object: Value, more: &Value) -> Value {
    json_patch::merge(&mut object, more);
    object
}

impl NextPod {
    pub fn alone(pod: Value) -> Self {
        Self {
            pod,
            owner: None,
            is_stored: false,
            replicas: 1,
            executors: None,
            idle: None,
            game_server: None,
            denial: None,
            warnings: Vec::new(),
        }
    }

    /// The next pod of a workload. A Pod is returned as it is.
    pub fn of(object: Value) -> Result<Self, NoPod> {
        let written = object["kind"].as_str().unwrap_or_default();
        if matches!(written, "Pod" | "") {
            return Ok(Self::alone(object));
        }
        let kind: WorkloadKind = written.parse().map_err(|_| {
            NoPod::UnknownKind(format!("{:.100}", written.escape_debug().to_string()))
        })?;
        let mut next = match kind {
            WorkloadKind::SparkApplication => spark_driver(&object["spec"])?,
            _ => Self::of_template(kind, &object)?,
        };
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("new");
        Option::<Metadata>::deserialize(&next.pod["metadata"])
            .map_err(|error| bad_field(kind, "pod metadata", error.to_string()))?;
        next.idle = idle(&object);
        next.owner = Some(WorkloadName::new(kind.as_str(), name));
        let (version, owner, labels) = match kind {
            WorkloadKind::Job | WorkloadKind::CronJob => {
                ("batch/v1", "Job", json!({"job-name": name, "batch.kubernetes.io/job-name": name}))
            }
            WorkloadKind::Deployment => ("apps/v1", "ReplicaSet", json!({TEMPLATE_HASH: "new"})),
            WorkloadKind::Fleet => {
                (kind.api_version(), "GameServer", json!({"agones.dev/role": "gameserver"}))
            }
            WorkloadKind::SparkApplication => (
                kind.api_version(),
                kind.as_str(),
                json!({
                    keys::SPARK_ROLE: "driver",
                    keys::SPARK_APP: "spark-new",
                    keys::KUBEFLOW_APP: name,
                }),
            ),
            _ => (kind.api_version(), kind.as_str(), json!({})),
        };
        let owner = json!({
            "apiVersion": version, "kind": owner, "name": name, "uid": NEW_OWNER, "controller": true,
        });
        // The API server has put a stored Job's own labels in its template.
        let written = Some(&next.pod["metadata"]["labels"]).filter(|labels| labels.is_object());
        let labels = merged(labels, written.unwrap_or(&json!({})));
        let own = json!({
            "name": null, "generateName": format!("{name}-"), "namespace": metadata["namespace"],
            "creationTimestamp": null, "labels": labels, "ownerReferences": [owner],
        });
        next.pod = merged(
            json!({"apiVersion": "v1", "kind": "Pod"}),
            &merged(next.pod, &json!({"metadata": own})),
        );
        Ok(next)
    }

    fn of_template(kind: WorkloadKind, object: &Value) -> Result<Self, NoPod> {
        let stamped = template_path(kind.group(), kind.as_str());
        let path = match kind {
            WorkloadKind::Fleet => &["spec", "template", "spec", "template"],
            _ => stamped.unwrap_or(&["spec", "template"]),
        };
        let template = at(object, path);
        if template["spec"]["containers"].as_array().is_none_or(Vec::is_empty) {
            return Err(NoPod::NoTemplate { kind: kind.as_str(), path: path.join(".") });
        }
        let spec =
            if kind == WorkloadKind::CronJob { at(object, &path[..3]) } else { &object["spec"] };
        let count = |key: &'static str, usual: u32| {
            let read = Option::<u32>::deserialize(&spec[key]).map(|count| count.unwrap_or(usual));
            read.map_err(|_| bad_field(kind, key, "give a whole number, without quotes"))
        };
        let replicas = match kind {
            WorkloadKind::Job | WorkloadKind::CronJob => {
                count("parallelism", 1)?.min(count("completions", u32::MAX)?)
            }
            _ => count("replicas", 1)?,
        };
        let game_server = (kind == WorkloadKind::Fleet).then(|| GameServer {
            uid: NEW_OWNER.into(),
            fleet: object["metadata"]["name"].as_str().map(Into::into),
            strategy: Strategy::of_agones(spec["scheduling"].as_str().unwrap_or_default()),
        });
        // A stored workload has been admitted already, so it is judged as an update that changes
        // nothing.
        let stored = object["metadata"]["uid"].is_string().then_some(object);
        let admitted =
            stamped.and_then(|path| TemplateOwner::read(kind.as_str(), path, object, stored));
        let (denial, mut warnings) =
            admitted.map(|own| (own.denial, own.warnings)).unwrap_or_default();
        if kind == WorkloadKind::Fleet {
            // Agones copies neither the Fleet's annotations nor the GameServer's to the pod.
            let [mut outer, of_server, of_pod] =
                [object, &spec["template"], template].map(|part| {
                    Labels::deserialize(&part["metadata"]["annotations"]).unwrap_or_default()
                });
            outer.extend(of_server);
            warnings = template_warnings(&outer, &of_pod);
        }
        let is_stored = stored.is_some();
        Ok(Self {
            is_stored,
            replicas,
            game_server,
            denial,
            warnings,
            ..Self::alone(template.clone())
        })
    }

    /// The user that admission sees the pod come from. A new workload would be stamped with
    /// `author`, so its pod is treated as that user's own request.
    pub fn creator(&self, author: Option<User>) -> Option<User> {
        let kind = self.owner.as_ref().and_then(WorkloadName::known_kind);
        let is_stamped =
            self.is_stored && author.is_none() && kind.is_some_and(WorkloadKind::is_built_in);
        if is_stamped || kind == Some(WorkloadKind::DaemonSet) {
            Some(User::controller_manager())
        } else {
            author
        }
    }

    /// An operator's pod belongs to the operator's account, which nothing names. The pod's own is the
    /// nearest guess.
    pub fn assumed_creator(&self, default_namespace: &Namespace) -> Option<User> {
        self.owner.as_ref()?.known_kind().filter(|kind| !kind.is_built_in())?;
        let PodObject { metadata, spec, .. } = PodObject::deserialize(&self.pod).ok()?;
        Some(User::service_account(
            &metadata.namespace.or(default_namespace),
            spec.service_account(),
        ))
    }
}

/// A `SparkApplication`'s driver, with only the fields that affect placement. Its executors are
/// stated in annotations, since its conf does not exist yet.
fn spark_driver(spec: &Value) -> Result<NextPod, NoPod> {
    let wrong = |field, cause: String| bad_field(WorkloadKind::SparkApplication, field, cause);
    if !spec["driver"].is_object() {
        return Err(wrong("spec.driver", "it is missing".into()));
    }
    let mut requests =
        kubeflow::driver_requests(spec).map_err(|cause| wrong("spec.driver", cause.to_string()))?;
    let executors =
        kubeflow::executors(spec).map_err(|cause| wrong("spec.executor", cause.to_string()))?;
    let (driver, template) = (&spec["driver"], &spec["driver"]["template"]);
    let mut each = executors.each.clone();
    each.pods = Quantity::ZERO;
    requests.pods = Quantity::ZERO;
    let pairs: Vec<_> = each.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
    let mut pod = json!({
        "metadata": {"annotations": {
            keys::EXECUTORS: executors.executors.to_string(),
            keys::EXECUTOR_RESOURCES: pairs.join(","),
        }},
        "spec": {"nodeSelector": spec["nodeSelector"]},
    });
    let own = json!({
        "metadata": {"labels": driver["labels"], "annotations": driver["annotations"]},
        "spec": {
            "nodeSelector": driver["nodeSelector"],
            "tolerations": driver["tolerations"],
            "affinity": driver["affinity"],
            "serviceAccountName": driver["serviceAccount"],
            "schedulerName": driver["schedulerName"],
            "priorityClassName": driver["priorityClassName"],
        },
    });
    for layer in [template, &kubeflow::driver_settings(spec), &own]
        .into_iter()
        .filter(|layer| layer.is_object())
    {
        // A merge takes null to mean removal, so that is merged away first.
        json_patch::merge(&mut pod, &merged(json!({}), layer));
    }
    pod["spec"]["containers"] =
        json!([{"name": "spark-kubernetes-driver", "resources": {"requests": requests}}]);
    Ok(NextPod { executors: Some(executors.into()), ..NextPod::alone(merged(json!({}), &pod)) })
}

pub fn idle(workload: &Value) -> Option<Idle> {
    let (spec, conditions) = (&workload["spec"], workload["status"]["conditions"].as_array());
    let holds = |kind: &str| {
        conditions.into_iter().flatten().any(|one| one["type"] == kind && one["status"] == "True")
    };
    let states = [
        (holds("Complete"), Idle::Complete),
        (holds("Failed"), Idle::Failed),
        (spec["suspend"] == true, Idle::Suspended),
        (spec["replicas"] == 0 || spec["parallelism"] == 0, Idle::ScaledToZero),
    ];
    states.into_iter().find_map(|(holds, state)| holds.then_some(state))
}

/// Whether the controller of a stored workload may still be trying to create a pod.
pub fn may_lack_pods(workload: &Value) -> bool {
    let (spec, status) = (&workload["spec"], &workload["status"]);
    let is_short = |wanted: &str, present: &str| {
        Some(spec[wanted].as_u64()? > status[present].as_u64().unwrap_or(0))
    };
    idle(workload).is_none()
        && is_short("replicas", "replicas").or(is_short("parallelism", "active")).unwrap_or(true)
}
