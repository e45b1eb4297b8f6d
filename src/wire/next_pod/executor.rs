//! The executor that a driver would create.

use serde_json::{Value, json};

use crate::model::object::Metadata;
use crate::model::{Quantity, Role, keys};
use crate::spark::Size;

/// It has only the fields that affect placement.
pub fn next_executor(driver: &Metadata, size: &Size) -> Value {
    let mut labels = size.labels.clone();
    let inherited =
        [keys::SPARK_APP, keys::KUBEFLOW_APP].map(|key| driver.labels.get_key_value(key));
    labels.extend(inherited.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())));
    labels.insert(keys::SPARK_ROLE.into(), Role::Executor.as_str().into());
    let (own, mut requests) = (size.scheduling.clone().unwrap_or_default(), size.each.clone());
    requests.pods = Quantity::ZERO;
    json!({
        "metadata": {
            "generateName": "executor-",
            "namespace": driver.namespace,
            "labels": labels,
            "annotations": size.annotations,
        },
        "spec": {
            "nodeSelector": size.node_selector,
            "tolerations": own.tolerations,
            "affinity": own.affinity,
            "containers": [{"name": "executor", "resources": {"requests": requests}}],
        },
    })
}
