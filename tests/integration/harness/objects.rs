//! Pods and nodes to create, and ways to read them back.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const NODES: &str = "/api/v1/nodes";
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone)]
pub struct Object(pub Value);

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn node(name: impl fmt::Display, cpu: u32) -> Object {
    let (name, room) = (
        name.to_string(),
        json!({"cpu": cpu.to_string(), "memory": format!("{}Gi", cpu * 4), "pods": "250"}),
    );
    Object(json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room},
    }))
}

/// `n0`, `n1` and so on, with these numbers of CPUs.
pub fn nodes(cpus: impl IntoIterator<Item = u32>) -> Vec<Object> {
    cpus.into_iter().enumerate().map(|(n, cpu)| node(format!("n{n}"), cpu)).collect()
}

/// Sizes at which the scheduler alone piles pods on the largest nodes.
pub const UNEQUAL: [u32; 10] = [256, 64, 16, 8, 8, 4, 4, 4, 4, 4];

pub fn pod(name: impl fmt::Display) -> Object {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name.to_string()},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": "none"}]},
    });
    Object(pod).cpu("100m")
}

/// Pods labelled and named for `set`, in a spread group of that name.
pub fn pods(set: &str, count: usize, shape: impl Fn(Object) -> Object) -> Vec<Object> {
    let member = |n| pod(format!("{set}-{n}")).label("set", set).ask("spread-group", set);
    (0..count).map(member).map(shape).collect()
}

#[allow(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]
impl Object {
    pub fn with(mut self, more: Value) -> Self {
        json_patch::merge(&mut self.0, &more);
        self
    }

    pub fn spec(self, more: Value) -> Self {
        self.with(json!({"spec": more}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn ask(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {format!("berth.dev/{key}"): value}}}))
    }

    pub fn distributed(self) -> Self {
        self.ask("spread", "Distributed")
    }

    pub fn cpu(mut self, amount: &str) -> Self {
        self.0["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": amount, "memory": "64Mi"}});
        self
    }

    pub fn on(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    pub fn in_rack(self, zone: &str, rack: &str) -> Self {
        self.label(ZONE, zone).label("berth.dev/rack", rack)
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn annotation<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("berth.dev/{key}")].as_str()
}

pub fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].to_string().contains("berth.dev/wait")
}

/// What `kubectl describe` shows for a pod that the scheduler could not place.
pub fn failure_of(pod: &Value) -> Option<&str> {
    let conditions = pod["status"]["conditions"].as_array()?;
    let failed =
        conditions.iter().find(|c| c["status"] == "False" && c["reason"] != "SchedulingGated")?;
    failed["message"].as_str()
}

/// How many of `pods` are on each of `n0` to `n{nodes - 1}`.
pub fn counts(pods: &[Value], nodes: usize) -> Vec<usize> {
    let mut on = BTreeMap::<&str, usize>::new();
    for node in pods.iter().filter_map(node_of) {
        *on.entry(node).or_default() += 1;
    }
    (0..nodes).map(|n| on.get(format!("n{n}").as_str()).copied().unwrap_or(0)).collect()
}

pub fn skew(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}
