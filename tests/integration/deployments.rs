//! Rollouts and scale-downs by the real controller manager.

use serde_json::{Value, json};

use crate::harness::{
    PODS, Plane, Route, UNEQUAL, Version, counts, name_of, node_of, nodes, pod, wait_for,
};

crate::on_each_version!(a_rolling_update_and_a_scale_down_both_end_level);

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

/// Does a kubelet's part until exactly `replicas` pods of `release` run and have a deletion cost.
fn rolled_out(plane: &Plane, set: &str, release: &str, replicas: usize) -> Vec<Value> {
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    wait_for(&format!("{replicas} pods of release {release}"), || {
        let pods = plane.pods(set);
        for pod in
            pods.iter().filter(|pod| node_of(pod).is_some() && pod["status"]["phase"] != "Running")
        {
            let headers = [("content-type", "application/merge-patch+json")];
            let reply = plane.api.send(
                "PATCH",
                &format!("{PODS}/{}/status", name_of(pod)),
                &headers,
                running.to_string(),
            );
            assert!(reply.is_success() || reply.status == 404, "{reply:?}");
        }
        let is_done = |pod: &Value| {
            pod["metadata"]["labels"]["release"] == release
                && pod["status"]["phase"] == "Running"
                && pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"]
                    .is_string()
        };
        (pods.len() == replicas && pods.iter().all(is_done)).then_some(pods)
    })
}

fn a_rolling_update_and_a_scale_down_both_end_level(version: Version) {
    let plane = Plane::start(version, nodes(UNEQUAL));
    let _controllers = plane.controller_manager("deployment,replicaset");
    plane.on_routes(&Route::ALL, &[], |route, _| {
        let set = format!("{route:?}").to_lowercase();
        let template = pod("")
            .label("set", &set)
            .label("release", "1")
            .distributed()
            .ask("keep-spread", "true");
        let spec = json!({
            "replicas": 30,
            "selector": {"matchLabels": {"set": set}},
            "template": {"metadata": template.0["metadata"], "spec": template.0["spec"]},
        });
        plane.api.post(DEPLOYMENTS, &json!({"metadata": {"name": set}, "spec": spec})).json();
        assert_eq!(counts(&rolled_out(&plane, &set, "1", 30), 10), [3; 10]);

        let change =
            |spec: Value| plane.api.merge(&format!("{DEPLOYMENTS}/{set}"), &json!({"spec": spec}));
        change(json!({"template": {"metadata": {"labels": {"release": "2"}}}}));
        assert_eq!(counts(&rolled_out(&plane, &set, "2", 30), 10), [3; 10]);

        change(json!({"replicas": 15}));
        let left = counts(&rolled_out(&plane, &set, "2", 15), 10);
        assert!(left.iter().all(|count| (1..=2).contains(count)), "{left:?}");
        change(json!({"replicas": 0}));
        rolled_out(&plane, &set, "2", 0);
    });
}
