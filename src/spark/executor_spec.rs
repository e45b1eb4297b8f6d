//! What shapes an executor beside the conf: Spark's own pod template, and Kubeflow's operator.

use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use crate::model::object::{Container, PodSpec, PodStatus};
use crate::model::{Labels, Quantity, Resources, or_default, pod_requests};

/// Parts of a pod's spec, as they were written. They are known to parse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    pub tolerations: Vec<Value>,
    pub affinity: Value,
}

impl Scheduling {
    /// Reads `nodeSelector`, `tolerations` and `affinity` from any object that has those fields.
    pub(super) fn of(object: &Value) -> serde_json::Result<(Labels, Self)> {
        let [selector, tolerations, affinity] =
            ["nodeSelector", "tolerations", "affinity"].map(|key| &object[key]);
        let picked = serde_json::json!({
            "nodeSelector": selector, "tolerations": tolerations, "affinity": affinity,
        });
        let own = Self {
            tolerations: tolerations.as_array().cloned().unwrap_or_default(),
            affinity: affinity.clone(),
        };
        Ok((PodSpec::deserialize(picked)?.node_selector, own))
    }

    pub(super) fn add(&mut self, mut later: Self) {
        self.tolerations.append(&mut later.tolerations);
        if self.affinity.is_null() {
            self.affinity = later.affinity;
        }
    }
}

#[derive(Default)]
pub(super) struct ExecutorSpec {
    pub labels: Labels,
    pub annotations: Labels,
    pub node_selector: Labels,
    pub scheduling: Option<Scheduling>,
    /// The executor's own container comes first.
    pod: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KubeflowExecutor {
    gpu: Option<KubeflowGpu>,
    #[serde(deserialize_with = "or_default")]
    sidecars: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
}

#[derive(Deserialize)]
struct KubeflowGpu {
    name: SmolStr,
    quantity: Quantity,
}

/// Where a pod has a string, Spark reads a template's bare `true` or `7` as one.
fn quote_scalars(value: &mut Value, is_text: bool) {
    const TEXT: [&str; 6] =
        ["annotations", "labels", "matchLabels", "nodeSelector", "value", "values"];
    match value {
        Value::Bool(_) | Value::Number(_) if is_text => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| quote_scalars(item, is_text)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                quote_scalars(inner, is_text || TEXT.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}

impl ExecutorSpec {
    /// As in Spark, the executor is the container of this name, or else the first. It gets the
    /// requests `of_conf`.
    pub fn new(
        template: Option<&str>,
        container: Option<&str>,
        of_conf: &Resources,
    ) -> Option<Self> {
        let mut spec = Self::default();
        if let Some(text) = template {
            let mut template: Value = serde_saphyr::from_str(text).ok()?;
            quote_scalars(&mut template, false);
            let of_metadata =
                |key| Labels::deserialize(&template["metadata"][key]).unwrap_or_default();
            let (node_selector, scheduling) = Scheduling::of(&template["spec"]).ok()?;
            spec = Self {
                labels: of_metadata("labels"),
                annotations: of_metadata("annotations"),
                node_selector,
                scheduling: Some(scheduling),
                pod: or_default(&template["spec"]).ok()?,
            };
        }
        let containers = &mut spec.pod.containers;
        if containers.is_empty() {
            containers.push(Container::default());
        }
        let own = containers.iter().position(|one| Some(&*one.name) == container);
        containers.swap(0, own.unwrap_or(0));
        of_conf.iter().for_each(|(name, amount)| spec.request(name, amount));
        Some(spec)
    }

    /// Adds what Kubeflow's webhook gives each executor, none of which is in the conf.
    pub fn add_kubeflow(&mut self, executor: &Value) -> serde_json::Result<()> {
        let (mut node_selector, scheduling) = Scheduling::of(executor)?;
        self.node_selector.append(&mut node_selector);
        self.scheduling.get_or_insert_default().add(scheduling);
        let mut more: KubeflowExecutor = or_default(executor)?;
        self.pod.containers.append(&mut more.sidecars);
        self.pod.init_containers.append(&mut more.init_containers);
        if let Some(KubeflowGpu { name, quantity }) = more.gpu {
            self.request(&name, quantity);
        }
        Ok(())
    }

    fn request(&mut self, name: &str, amount: Quantity) {
        if let Some(own) = self.pod.containers.first_mut() {
            own.resources.get_or_insert_default().requests.insert(name.into(), amount);
        }
    }

    pub fn requests(&self) -> Resources {
        pod_requests(&self.pod, &PodStatus::default())
    }
}
