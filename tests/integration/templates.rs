//! A pod template that the API server would refuse must not load, or it would stop every pod that its rule matches.

use serde_json::{Value, json};

use crate::harness::{Object, PODS, Plane, Version, berth, pod, run};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn spread(more: Value) -> Value {
    let base = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    json!({"topologySpreadConstraints": [Object(base).with(more).0]})
}

fn apart(more: Value) -> Value {
    let term = Object(json!({"topologyKey": "zone"})).with(more).0;
    json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
}

fn nodes(list: &str, requirement: &Value) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{list: [requirement]}]}}}})
}

fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

/// Parts of a pod's spec, both valid and not.
fn specs() -> Vec<Value> {
    let of_app = json!({"matchLabels": {"app": "a"}});
    let selectors = [
        of_app.clone(),
        json!({"matchLabels": {"app": "no spaces"}}),
        json!({"matchLabels": {"no spaces": "a"}}),
        json!({"matchExpressions": [requirement("app", "In", &["a", "b"])]}),
        json!({"matchExpressions": [requirement("app", "In", &["no spaces"])]}),
        json!({"matchExpressions": [requirement("app", "Gt", &["1"])]}),
    ];
    let mut of_both: Vec<_> = selectors.iter().map(|one| json!({"labelSelector": one})).collect();
    of_both.push(json!({"matchLabelKeys": ["tier"]}));
    for keys in [json!(["tier"]), json!(["app"]), json!(["no spaces"]), json!("tier")] {
        of_both.push(json!({"labelSelector": of_app, "matchLabelKeys": keys}));
    }
    let of_spread = [
        json!({"minDomains": 2}),
        json!({"minDomains": 0}),
        json!({"minDomains": "2"}),
        json!({"maxSkew": 1_u64 << 31}),
        json!({"nodeTaintsPolicy": "Honor", "nodeAffinityPolicy": "Ignore"}),
        json!({"nodeTaintsPolicy": "honor"}),
        json!({"nodeAffinityPolicy": "", "minDomains": ""}),
    ];
    let of_term = [
        json!({"namespaces": ["a", "b-2"]}),
        json!({"namespaces": ["a.b"]}),
        json!({"namespaces": "a"}),
        json!({"namespaces": "", "namespaceSelector": "", "matchLabelKeys": ""}),
        json!({"mismatchLabelKeys": ["tier"]}),
        json!({"labelSelector": of_app, "mismatchLabelKeys": ["app"]}),
        json!({"labelSelector": of_app, "matchLabelKeys": ["tier"], "mismatchLabelKeys": ["tier"]}),
    ];
    let of_namespaces = selectors.map(|one| json!({"namespaceSelector": one}));
    let of_nodes = [
        nodes("matchExpressions", &requirement("cores", "Gt", &["8"])),
        nodes("matchExpressions", &requirement("pool", "In", &["no spaces"])),
        nodes("matchFields", &requirement("metadata.name", "NotIn", &["n0"])),
        nodes("matchFields", &requirement("metadata.name", "In", &["n0", "n1"])),
        nodes("matchFields", &requirement("metadata.name", "In", &["N0"])),
        nodes("matchFields", &requirement("metadata.name", "Exists", &[])),
        nodes("matchFields", &requirement("spec.unschedulable", "In", &["false"])),
    ];
    let spreads = of_both.iter().cloned().chain(of_spread).map(spread);
    let terms = of_both.iter().cloned().chain(of_term).chain(of_namespaces).map(apart);
    spreads.chain(terms).chain(of_nodes).collect()
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_template_loads_only_if_the_api_server_takes_its_pods() {
    let plane = Plane::start(Version::V1_34, []);
    let plain = || pod("p").label("app", "a").label("tier", "b");
    let file = plane.write("pod.json", &plain().to_string());
    let (mut loaded, mut wrong) = (0, Vec::new());
    for spec in specs() {
        let rules = json!({"rules": [{"name": "r", "podTemplate": {"spec": spec}}]});
        let config = plane.write("berth.yaml", &rules.to_string());
        let mutated = run(berth().args(["mutate", "-ojson", "--config", &config, "-f", &file]));
        let loads = mutated.code == Some(0);
        let with_it =
            if loads { mutated.stdout.parse().unwrap() } else { plain().spec(spec.clone()).0 };
        let reply = plane.api.post(&format!("{PODS}?dryRun=All"), &with_it);
        loaded += usize::from(loads);
        if loads != reply.is_success() {
            wrong.push(format!("{spec}: {} from the API server; {}", reply.status, mutated.stderr));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(loaded, 16, "the cases no longer cover both answers");
}
