//! Workloads older than berth, and queues that leave the file.

use serde_json::{Value, json};

use crate::gangs::gang;
use crate::harness::{
    Berth, Extender, PODS, Plane, Version, annotation, berth, is_gated, name_of, node_of, nodes,
    pod, pods, run, wait_for, wait_until,
};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments";

fn install(plane: &Plane, partition: &str) -> Berth {
    plane.install(&[
        "--queues",
        &plane.write("queues.yaml", &format!("partitions: [{{{partition}}}]")),
    ])
}

/// Deletes one pod of the Deployment, and returns its replacement once that is bound.
fn replace_one(plane: &Plane) -> Value {
    let before: Vec<_> = plane.pods("web").iter().map(|pod| name_of(pod).to_owned()).collect();
    plane.delete(&before[0]);
    let is_new = |pod: &Value| !before.iter().any(|old| old == name_of(pod));
    wait_for("a bound replacement", || {
        plane.pods("web").into_iter().find(|pod| is_new(pod) && node_of(pod).is_some())
    })
}

fn with_older_deployment(story: impl FnOnce(&Plane)) {
    let plane = Plane::start(Version::V1_34, nodes([8]));
    let _programs =
        (plane.controller_manager("deployment,replicaset"), plane.scheduler(Extender::None));
    let template = json!({"metadata": {"labels": {"set": "web"}}, "spec": pod("p").0["spec"]});
    let spec =
        json!({"replicas": 3, "selector": {"matchLabels": {"set": "web"}}, "template": template});
    plane.api.post(DEPLOYMENT, &json!({"metadata": {"name": "web"}, "spec": spec})).json();
    wait_until("its pods", || plane.pods("web").iter().filter_map(node_of).count() == 3);
    story(&plane);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn an_older_deployment_replaces_its_pods_in_its_namespaces_queue() {
    with_older_deployment(|plane| {
        let _berth = install(
            plane,
            "placementrules: [{name: fixed, value: vip}, {name: tag, value: namespace}],
             queues: [{name: vip, submitacl: ana}, {name: default, submitacl: ' people'}]",
        );
        let replacement = replace_one(plane);
        assert_eq!(annotation(&replacement, "user"), Some("system:serviceaccount:default:default"));
        wait_until("all to be in that queue", || {
            plane
                .pods("web")
                .iter()
                .all(|pod| annotation(pod, "assigned-queue") == Some("root.default"))
        });
        // The administrator is in no ACL.
        run(plane.kubectl().args(["rollout", "restart", "deployment/web"])).ok();
        wait_until("a restarted pod to be bound", || {
            plane
                .pods("web")
                .iter()
                .any(|pod| pod.to_string().contains("restartedAt") && node_of(pod).is_some())
        });
        assert_eq!(
            plane.as_user("spark").post(PODS, &pod("new").0).status,
            403,
            "the ACL holds for a new pod"
        );
    });
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn an_older_deployment_with_no_queue_keeps_its_replicas_and_gets_no_more() {
    with_older_deployment(|plane| {
        let closed = "queues: [{name: team, submitacl: ' people'}]";
        let mut service = install(plane, closed);
        assert_eq!(annotation(&replace_one(plane), "assigned-queue"), Some("root.@recovery@"));
        wait_until("the record", || {
            plane.pods("web").iter().all(|pod| annotation(pod, "recovered-replicas") == Some("3"))
        });

        let old = plane.pods("web").remove(0);
        let app = old["metadata"]["ownerReferences"][0]["uid"].as_str().unwrap();
        let executor = pod("executor").label("spark-role", "executor").ask("app-id", app);
        run(plane.kubectl().args([
            "create",
            "rolebinding",
            "own",
            "--clusterrole=cluster-admin",
            "--serviceaccount=default:default",
        ]))
        .ok();
        let file = plane.write("executor.json", &executor.to_string());
        wait_until("the binding", || {
            run(plane.kubectl().args([
                "create",
                "--as=system:serviceaccount:default:default",
                "-f",
                &file,
            ]))
            .code
                == Some(0)
        });
        plane.event("executor", "NoQueue");
        let bigger = r#"{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}"#;
        let resized = run(plane.kubectl().args([
            "patch",
            "pod",
            name_of(&old),
            "--subresource=resize",
            "-p",
            bigger,
        ]));
        assert!(resized.stderr.contains("may only replace"), "{}", resized.stderr);

        // One goes while berth is down, and the controller is refused its replacement for that time.
        plane.api.merge(
            "/api/v1/namespaces/default",
            &json!({"metadata": {"labels": {"berth.dev/enforce": "true"}}}),
        );
        service.process.kill();
        wait_until("pods to be refused", || {
            plane.api.post(&format!("{PODS}?dryRun=All"), &pod("p").0).status == 500
        });
        plane.delete(name_of(&plane.pods("web")[0]));
        let _berth = install(plane, closed);
        plane.api.merge(&format!("{DEPLOYMENT}/web/scale"), &json!({"spec": {"replicas": 5}}));
        let waiting = wait_for("three of five to be bound", || {
            let (waiting, bound): (Vec<_>, Vec<_>) =
                plane.pods("web").into_iter().partition(is_gated);
            (waiting.len() == 2 && bound.iter().filter_map(node_of).count() == 3).then_some(waiting)
        });
        for pod in &waiting {
            plane.event(name_of(pod), "NoQueue");
        }
        assert_eq!(plane.pods("web").iter().filter(|pod| is_gated(pod)).count(), 2);
    });
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_gang_that_waits_when_its_namespace_is_labelled_keeps_to_the_limit_and_stays_whole() {
    let plane = Plane::start(Version::V1_34, nodes([8]));
    plane.write(
        "queues.yaml",
        "partitions: [{placementrules: [{name: tag, value: namespace}],
                       queues: [{name: default, submitacl: '*', resources: {max: {vcore: 3}}}]}]",
    );
    let policy = "queues: {file: queues.yaml, namespaceLabels: {berth.dev/enforce: 'true'}}";
    let _berth = plane.install(&["--config", &plane.write("berth.yaml", policy)]);
    let _scheduler = plane.scheduler(Extender::None);
    plane.burst("running", pods("running", 1, |pod| pod.cpu("1")));
    let mut members = gang("g", 3, |pod| pod);
    let last = members.pop().unwrap();
    plane.api.post_all(PODS, members);
    plane.event("g-0", "GangIncomplete");

    let label = json!({"metadata": {"labels": {"berth.dev/enforce": "true"}}});
    plane.api.merge("/api/v1/namespaces/default", &label);
    wait_until("berth to see the label", || {
        annotation(&plane.pod("running-0"), "assigned-queue").is_some()
    });
    assert!(annotation(&plane.create(&last), "user").is_some());
    wait_until("the gang to ask for quota", || {
        let events = plane.items("/api/v1/namespaces/default/events");
        events.iter().any(|event| event["reason"] == "WaitingForQuota")
    });
    assert!(plane.pods("g").iter().all(is_gated));
    plane.delete("running-0");
    for pod in plane.all_bound("g") {
        assert_eq!(annotation(&pod, "assigned-queue"), Some("root.default"));
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_queue_that_leaves_the_file_while_berth_is_down_keeps_its_limits() {
    let plane = Plane::start(Version::V1_34, nodes([64]));
    let service = install(
        &plane,
        "queues: [{name: org, resources: {max: {vcore: 4}}, queues: [{name: old, submitacl: '*'}]}]",
    );
    for pod in pods("job", 10, |pod| pod.cpu("1").ask("queue", "root.org.old")) {
        plane.create(&pod);
    }
    let released = || plane.pods("job").iter().filter(|pod| !is_gated(pod)).count();
    plane.event("job-9", "WaitingForQuota");
    wait_until("four to go", || released() == 4);
    drop(service);
    plane.api.delete("/api/v1/namespaces/default/events");

    let _berth = install(&plane, "queues: [{name: new, submitacl: '*'}]");
    let why = plane.event("job-9", "WaitingForQuota");
    assert!(why.contains("queue root.org is 1 cpu short") && released() == 4, "{why}");
    let explained =
        run(berth().args(["explain", "job-9", "--kubeconfig"]).arg(plane.path("admin.kubeconfig")))
            .ok();
    assert!(explained.contains("queue root.org is 1 cpu short"), "{explained}");
    let late = plane.api.post(PODS, &pod("late").ask("queue", "root.org.old").0);
    assert!(late.text.contains("is draining"), "{late:?}");

    plane.finish("job-0");
    wait_until("one more to go", || released() == 5);
    assert!(
        plane
            .pods("job")
            .iter()
            .all(|pod| annotation(pod, "assigned-queue") == Some("root.org.old"))
    );
}
