//! A placeholder as a pod to create.

use serde_json::{Value, json};

use crate::model::target::REQUIRED;
use crate::model::{PlaceholderId, PlaceholderShape, Quantity, Siblings, keys};

/// If berth is down, a placeholder gives up its room by itself after this long.
const DEADLINE_SECONDS: u32 = 30 * 60;
/// The chart's priority classes. The first has priority 0 and the second -10, and neither preempts.
const CLASS: &str = "berth-placeholder";
const PREEMPTIBLE_CLASS: &str = "berth-placeholder-preemptible";
pub const PRIORITY_CLASSES: [&str; 2] = [CLASS, PREEMPTIBLE_CLASS];

/// The pod meets the restricted Pod Security Standard.
pub fn pod(id: PlaceholderId, shape: &PlaceholderShape, image: &str) -> Value {
    let of_order = json!({keys::PLACEHOLDER: id.order.to_string()});
    let with = |mut labels: Value, key: &str, value: String| {
        labels[key] = value.into();
        labels
    };
    let of_shape = with(of_order.clone(), keys::PLACEHOLDER_SHAPE, id.shape.to_string());
    let slot = shape.max_per_node.map_or(0, |max| id.rank % max);
    let labels = with(of_shape.clone(), keys::PLACEHOLDER_SLOT, slot.to_string());
    let among = |siblings| if siblings == Siblings::OfOrder { &of_order } else { &of_shape };
    let term =
        |key: &str, labels| json!({"topologyKey": key, "labelSelector": {"matchLabels": labels}});

    let together: Vec<_> = shape.affinity.iter().map(|key| term(key, &of_order)).collect();
    let apart = shape.anti_affinity.iter().map(|(key, siblings)| term(key, among(*siblings)));
    // A node takes one placeholder of each slot.
    let apart: Vec<_> =
        apart.chain(shape.max_per_node.map(|_| term(keys::HOSTNAME, &labels))).collect();
    let spread = shape.spread.iter().map(|(key, max_skew, siblings)| {
        let mut constraint = term(key, among(*siblings));
        json_patch::merge(
            &mut constraint,
            &json!({"maxSkew": max_skew, "whenUnsatisfiable": "DoNotSchedule"}),
        );
        constraint
    });
    let required =
        (!shape.required.is_empty()).then(|| json!({"nodeSelectorTerms": shape.required}));

    let mut requests = shape.requests.clone();
    requests.pods = Quantity::ZERO;
    // Kubernetes wants a limit equal to the request for everything else.
    let mut limits = requests.clone();
    for name in ["cpu", "memory", "ephemeral-storage"] {
        limits.set(name, Quantity::ZERO);
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": id.pod().name(),
            "namespace": keys::PLACEHOLDER_NAMESPACE,
            "labels": labels,
            "annotations": {
                keys::SAFE_TO_EVICT: "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "containers": [{
                "name": "placeholder",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "args": ["placeholder"],
                "resources": {"requests": requests, "limits": limits},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "priorityClassName": if shape.is_preemptible { PREEMPTIBLE_CLASS } else { CLASS },
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "nodeSelector": shape.node_selector,
            "tolerations": shape.tolerations,
            "affinity": {
                "nodeAffinity": {REQUIRED: required},
                "podAffinity": {REQUIRED: together},
                "podAntiAffinity": {REQUIRED: apart},
            },
            "topologySpreadConstraints": spread.collect::<Vec<_>>(),
        },
    })
}
