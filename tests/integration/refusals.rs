//! What `berth queues`, `explain` and `doctor` say while the API server refuses berth a request.

use serde_json::{Value, json};

use crate::applications::submit;
use crate::gangs::gang;
use crate::harness::{PODS, Plane, Version, berth, nodes, pod, run, wait_for};

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_pod_for_which_berth_is_refused_something_counts_as_waiting() {
    let plane = Plane::start(Version::V1_34, nodes([16]));
    plane.write("queues.yaml", "partitions: [{queues: [{name: default, submitacl: '*'}]}]");
    let policy = "queues: {file: queues.yaml}\nrules: [{name: whole, wholeApplication: {}}]";
    let _berth = plane.install(&["--config", &plane.write("berth.yaml", policy)]);
    let refusal = json!({"allowed": false, "status": {"message": "pods are frozen"}});
    let _refuser = plane.webhook("frozen", "UPDATE", move || refusal.clone());
    plane.wait_for_webhook_changes();

    plane.create(&pod("lone").cpu("1"));
    plane.api.post_all(PODS, gang("g", 2, |pod| pod));
    submit(&plane, "app");
    let refused = [("lone", "ReleaseRefused"), ("g-0", "GangRefused"), ("app", "SizeForbidden")];
    for (name, reason) in refused {
        plane.event(name, reason);
    }
    let ask = |line: &str| {
        run(berth().args(line.split(' ')).arg("--kubeconfig").arg(plane.path("admin.kubeconfig")))
    };

    // A lone pod keeps its quota while berth tries again. A gang or a driver has none meanwhile.
    let queue: Value = ask("queues default -o json").ok().parse().unwrap();
    assert_eq!((&queue["used"]["cpu"], &queue["waitingPods"]), (&json!("1"), &json!(4)));
    assert_eq!(queue["holders"][0]["name"], "lone");

    let doctor = ask("doctor --grace=0s").stdout;
    assert!(!doctor.contains("nothing holds back"), "{doctor}");
    for (name, cause) in [("lone", "cannot let"), ("g-1", "will not let"), ("app", "helm upgrade")]
    {
        ask(&format!("explain {name}")).assert_says(&[&format!("default/{name} waits"), cause]);
        assert!(doctor.contains(cause), "{doctor}");
    }

    // A right that only the caller lacks is not blamed on berth.
    let resources = ["pods", "nodes", "namespaces", "events", "gameservers", "reservations"];
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]});
    let reader = json!({"metadata": {"name": "reader"}, "rules": [rule]});
    plane.api.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &reader).json();
    run(plane
        .kubectl()
        .args("create clusterrolebinding dee --clusterrole reader --user dee".split(' ')))
    .ok();
    let conf = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    let driver = pod("").label("spark-role", "driver").label("spark-app-selector", "new");
    let file = plane.write(
        "driver.json",
        &driver
            .spec(json!({"volumes": [conf]}))
            .with(json!({"metadata": {"name": "new"}}))
            .0
            .to_string(),
    );
    let outcome = wait_for("dee's rights", || {
        let mut command = berth();
        command.args(["explain", "-f", &file, "--config"]).arg(plane.path("berth.yaml"));
        let outcome = run(command.arg("--kubeconfig").arg(plane.path("dee.kubeconfig")));
        Some(outcome).filter(|outcome| !outcome.stderr.contains("the whole cluster"))
    });
    for part in [
        "you may not read the ConfigMap",
        "warning: the answer takes there to be no jobs, ",
        "poddisruptionbudgets",
    ] {
        assert!(outcome.stderr.contains(part), "{}{}", outcome.stdout, outcome.stderr);
    }
}
