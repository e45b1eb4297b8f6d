//! The pod that a workload's controller would submit next, from its template or from a pod that it has made.

use serde::Deserialize;
use serde_json::{Value, json};

use super::workload::{TemplateOwner, template_path};
use crate::model::object::PodObject;
use crate::model::options::Strategy;
use crate::model::target::{REQUIRED, canonical};
use crate::model::{
    GameServer, PodField, Quantity, TEMPLATE_HASH, User, WorkloadKind, WorkloadName, keys,
    narrowing,
};
use crate::spark::{BadConf, kubeflow};
use crate::webhook::{Denial, Injected};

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
    #[error("the SparkApplication's sizes are wrong: {0}")]
    BadSize(#[from] BadConf),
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
            WorkloadKind::SparkApplication => Self::alone(spark_driver(&object["spec"])?),
            _ => Self::of_template(kind, &object)?,
        };
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("new");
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
        let count = |key: &str| u32::deserialize(&spec[key]).ok();
        let replicas = match kind {
            WorkloadKind::Job | WorkloadKind::CronJob => {
                count("parallelism").unwrap_or(1).min(count("completions").unwrap_or(u32::MAX))
            }
            _ => count("replicas").unwrap_or(1),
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
        let (denial, warnings) = admitted.map(|own| (own.denial, own.warnings)).unwrap_or_default();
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
fn spark_driver(spec: &Value) -> Result<Value, NoPod> {
    let (mut requests, executors) = kubeflow::sizes(spec)?;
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
    Ok(merged(json!({}), &pod))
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
pub fn remove_setting(pod: &mut Value, Injected { target, value, .. }: &Injected) -> Option<()> {
    let (parent, key) = match target.as_ref()? {
        PodField::SchedulerName => ("/spec", "schedulerName"),
        PodField::PriorityClass => ("/spec", "priorityClassName"),
        PodField::Label(key) => ("/metadata/labels", key.as_str()),
        PodField::Annotation(key) => ("/metadata/annotations", key.as_str()),
        PodField::NodeSelector(key) => ("/spec/nodeSelector", key.as_str()),
        // With terms of the pod's own, the rule's were joined to each, and stay.
        PodField::RequiredNodes => {
            let affinity = pod.pointer_mut("/spec/affinity/nodeAffinity")?.as_object_mut()?;
            let terms = canonical(&affinity.get(REQUIRED)?["nodeSelectorTerms"]);
            let is_the_rules =
                serde_json::from_str::<Value>(value).is_ok_and(|own| canonical(&own) == terms);
            return is_the_rules.then(|| affinity.remove(REQUIRED))?.map(drop);
        }
        PodField::Item(list, identity) => {
            let items = pod.pointer_mut(&format!("/{}", list.path().join("/")))?.as_array_mut()?;
            items.retain(|item| list.identity(item) != *identity);
            return Some(());
        }
    };
    pod.pointer_mut(parent)?.as_object_mut()?.remove(key).map(drop)
}
