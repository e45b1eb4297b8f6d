//! The pod that a workload's controller would submit next, from its template or from a pod that it has made.

use serde::Deserialize;
use serde_json::{Value, json};

use super::workload::{TemplateOwner, template_path};
use crate::explain::Idle;
use crate::model::object::{Metadata, PodObject};
use crate::model::options::Strategy;
use crate::model::target::REQUIRED;
use crate::model::{
    GameServer, Labels, NodeSelectorTerm, PodField, Quantity, Resources, TEMPLATE_HASH, User,
    WorkloadKind, WorkloadName, keys, narrowing,
};
use crate::spark::kubeflow;
use crate::webhook::{Denial, Injected, template_warnings};

/// Stands for the UID of an owner that does not exist yet.
const NEW_OWNER: &str = "a-new-owner";

pub struct NextPod {
    pub pod: Value,
    /// `None` for a pod that stands for itself.
    pub owner: Option<WorkloadName>,
    /// Whether the API server has its owner, whose template then has its author's stamp.
    is_stored: bool,
    /// How many its owner makes at once.
    pub replicas: u32,
    /// What a driver's executors request together.
    pub executors: Resources,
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
        "a {0} makes no pods that berth knows of; give a Pod, Job, CronJob, Deployment, StatefulSet, DaemonSet, Fleet or SparkApplication"
    )]
    UnknownKind(String),
    #[error("the {0} has no pod template with containers at {1}")]
    NoTemplate(&'static str, String),
    #[error("the {0}'s {1} is wrong: {2:.300}")]
    BadField(&'static str, String, String),
}

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |inner, key| &inner[key])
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
            executors: Resources::default(),
            idle: None,
            game_server: None,
            denial: None,
            warnings: Vec::new(),
        }
    }

    /// A Pod stands for itself.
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
        Option::<Metadata>::deserialize(&next.pod["metadata"]).map_err(|error| {
            NoPod::BadField(kind.as_str(), "pod metadata".into(), error.to_string())
        })?;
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
                json!({keys::SPARK_ROLE: "driver", keys::SPARK_APP: "spark-new", keys::KUBEFLOW_APP: name}),
            ),
            _ => (kind.api_version(), kind.as_str(), json!({})),
        };
        let owner = json!({"apiVersion": version, "kind": owner, "name": name, "uid": NEW_OWNER, "controller": true});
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
            return Err(NoPod::NoTemplate(kind.as_str(), path.join(".")));
        }
        let spec =
            if kind == WorkloadKind::CronJob { at(object, &path[..3]) } else { &object["spec"] };
        let count = |key: &str, usual: u32| {
            let read = Option::<u32>::deserialize(&spec[key]).map(|count| count.unwrap_or(usual));
            read.map_err(|_| {
                NoPod::BadField(
                    kind.as_str(),
                    key.into(),
                    "give a whole number, without quotes".into(),
                )
            })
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
            strategy: if spec["scheduling"] == "Distributed" {
                Strategy::Distributed
            } else {
                Strategy::Packed
            },
        });
        // One that is stored has been admitted.
        let stored = object["metadata"]["uid"].is_string().then_some(object);
        let admitted =
            stamped.and_then(|path| TemplateOwner::read((kind.as_str(), path), object, stored));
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

    /// Who admission sees the pod come from. A new workload gets the stamp of `author`, which is as good as its
    /// own request.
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
}

/// As far as placing it goes. Its executors are stated in annotations, since its conf does not exist yet.
fn spark_driver(spec: &Value) -> Result<NextPod, NoPod> {
    let wrong = |field: &str, cause| NoPod::BadField("SparkApplication", field.into(), cause);
    if !spec["driver"].is_object() {
        return Err(wrong("spec.driver", "it is missing".into()));
    }
    let mut requests =
        kubeflow::driver_requests(spec).map_err(|cause| wrong("spec.driver", cause))?;
    let executors =
        kubeflow::executors(spec).map_err(|cause| wrong("spec.executor", cause.to_string()))?;
    let together = executors.each.times(executors.executors);
    let (driver, template) = (&spec["driver"], &spec["driver"]["template"]);
    let mut each = executors.each;
    (each.pods, requests.pods) = (Quantity::ZERO, Quantity::ZERO);
    let pairs: Vec<_> = each.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
    let mut pod = json!({
        "metadata": {"annotations": {
            keys::EXECUTORS: executors.executors.to_string(), keys::EXECUTOR_RESOURCES: pairs.join(","),
        }},
        "spec": {"nodeSelector": spec["nodeSelector"]},
    });
    let own = json!({
        "metadata": {"labels": driver["labels"], "annotations": driver["annotations"]},
        "spec": {
            "nodeSelector": driver["nodeSelector"], "tolerations": driver["tolerations"], "affinity": driver["affinity"],
            "serviceAccountName": driver["serviceAccount"], "schedulerName": driver["schedulerName"],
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
    Ok(NextPod { executors: together, ..NextPod::alone(merged(json!({}), &pod)) })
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

/// Without the node that it got, or the pin that kept it there.
pub fn as_submitted(whole: &mut Value, live: &PodObject) {
    let record = json!({keys::RELEASED: null, keys::NARROWED: null});
    json_patch::merge(
        whole,
        &json!({"metadata": {"annotations": record}, "spec": {"nodeName": null}}),
    );
    let terms = narrowing::undone(live.spec.required_terms(), &live.metadata.annotations);
    if terms != live.spec.required_terms() {
        let required = (!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms}));
        json_patch::merge(
            whole,
            &json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: required}}}}),
        );
    }
}

/// Takes out a value that a rule gave the pod, which would otherwise count as the pod's own.
pub fn remove_setting(pod: &mut Value, injected: &Injected, is_enforced: bool) -> Option<()> {
    let Injected { target, value, overridden_by, .. } = injected;
    if *target == Some(PodField::RequiredNodes) {
        return remove_terms(pod, &serde_json::from_str::<Vec<_>>(value).ok()?, is_enforced);
    }
    overridden_by.is_none().then_some(())?;
    let (parent, key) = match target.as_ref()? {
        PodField::SchedulerName => ("/spec", "schedulerName"),
        PodField::PriorityClass => ("/spec", "priorityClassName"),
        PodField::Label(key) => ("/metadata/labels", key.as_str()),
        PodField::Annotation(key) => ("/metadata/annotations", key.as_str()),
        PodField::NodeSelector(key) => ("/spec/nodeSelector", key.as_str()),
        PodField::RequiredNodes => return None,
        PodField::Item(list, identity) => {
            let items = pod.pointer_mut(&format!("/{}", list.path().join("/")))?.as_array_mut()?;
            items.retain(|item| list.identity(item) != *identity);
            return Some(());
        }
    };
    pod.pointer_mut(parent)?.as_object_mut()?.remove(key).map(drop)
}

/// Admission has joined the rule's terms to the pod's locality, and if it enforces them, to the pod's own terms.
fn remove_terms(pod: &mut Value, of_rule: &[NodeSelectorTerm], is_enforced: bool) -> Option<()> {
    let affinity = pod.pointer_mut("/spec/affinity/nodeAffinity")?.as_object_mut()?;
    let mut terms =
        Vec::<NodeSelectorTerm>::deserialize(&affinity.get(REQUIRED)?["nodeSelectorTerms"]).ok()?;
    for term in &mut terms {
        let joined = of_rule.iter().find(|own| own.is_part_of(term))?;
        term.match_expressions.retain(|one| is_enforced && !joined.match_expressions.contains(one));
        term.match_fields.retain(|one| is_enforced && !joined.match_fields.contains(one));
    }
    terms.dedup();
    if terms.contains(&NodeSelectorTerm::default()) {
        affinity.remove(REQUIRED);
    } else {
        affinity.insert(REQUIRED.into(), json!({"nodeSelectorTerms": terms}));
    }
    Some(())
}
