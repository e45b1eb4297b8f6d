//! Who a pod belongs to, and what a user cannot get round.

use serde_json::{Value, json};

use crate::harness::{
    Berth, Object, PODS, Plane, Version, annotation, is_gated, name_of, pod, wait_for, wait_until,
};

crate::on_each_version!(
    a_workloads_pods_land_in_its_submitters_queue,
    nobody_can_forge_a_user_or_borrow_a_closed_queue
);

const QUEUES: &str = "partitions:
- placementrules:
  - {name: provided}
  - {name: user, create: true, parent: {name: fixed, value: users}}
  queues:
  - {name: closed, submitacl: ana, resources: {max: {vcore: 1}}}
  - {name: users, parent: true, submitacl: ' people'}";

fn queued(version: Version) -> (Plane, Berth) {
    let plane = Plane::start(version, []);
    plane.api.merge(
        "/api/v1/namespaces/default",
        &json!({"metadata": {"labels": {"berth.dev/enforce": "true"}}}),
    );
    plane.write("queues.yaml", QUEUES);
    let policy = "queues: {file: queues.yaml, namespaceLabels: {berth.dev/enforce: 'true'}}";
    let berth = plane.install(&["--config", &plane.write("berth.yaml", policy)]);
    (plane, berth)
}

fn identity(pod: &Value) -> [&str; 2] {
    ["user", "assigned-queue"].map(|key| annotation(pod, key).unwrap_or("none"))
}

fn template(set: &str) -> Value {
    let pod = pod("").label("set", set).ask("user", "forged").0;
    json!({"metadata": pod["metadata"], "spec": pod["spec"]})
}

fn a_workloads_pods_land_in_its_submitters_queue(version: Version) {
    let (plane, _berth) = queued(version);
    let _controllers =
        plane.controller_manager("deployment,replicaset,statefulset,job,cronjob,daemonset");
    let (apps, batch) = ("/apis/apps/v1/namespaces/default", "/apis/batch/v1/namespaces/default");
    let replicated = |set: &str| json!({"metadata": {"name": set}, "spec": {"selector": {"matchLabels": {"set": set}}, "template": template(set)}});
    let job = |set: &str| json!({"template": Object(template(set)).spec(json!({"restartPolicy": "Never"})).0});
    let ana = plane.as_user("ana");
    ana.post(&format!("{apps}/deployments"), &replicated("web")).json();
    ana.post(&format!("{apps}/statefulsets"), &replicated("db")).json();
    ana.post(&format!("{batch}/jobs"), &json!({"metadata": {"name": "job"}, "spec": job("job")}))
        .json();
    let nightly = json!({"schedule": "* * * * *", "jobTemplate": {"spec": job("cron")}});
    ana.post(&format!("{batch}/cronjobs"), &json!({"metadata": {"name": "cron"}, "spec": nightly}))
        .json();
    // A run that was missed starts at once.
    let missed = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(2)).to_string();
    plane.api.merge(
        &format!("{batch}/cronjobs/cron/status"),
        &json!({"status": {"lastScheduleTime": missed}}),
    );
    for set in ["web", "db", "job", "cron"] {
        let pod = wait_for(&format!("a pod of {set}"), || plane.pods(set).pop());
        assert_eq!(identity(&pod), ["ana", "root.users.ana"], "{set}");
    }

    let (bo, web) = (plane.as_user("bo"), format!("{apps}/deployments/web"));
    let unstamp =
        json!({"metadata": {"annotations": {"berth.dev/user": null, "berth.dev/groups": "[]"}}});
    bo.merge(&web, &json!({"spec": {"replicas": 2, "template": unstamp}}));
    let scaled =
        wait_for("a second pod", || Some(plane.pods("web")).filter(|pods| pods.len() == 2));
    assert!(scaled.iter().all(|pod| identity(pod)[0] == "ana"));
    assert_eq!(plane.items(&format!("{apps}/replicasets")).len(), 1, "scaling starts no rollout");

    bo.merge(&web, &json!({"spec": {"template": {"metadata": {"labels": {"release": "2"}}}}}));
    wait_until("bo's pod", || {
        plane.pods("web").iter().any(|pod| identity(pod) == ["bo", "root.users.bo"])
    });
    assert_eq!(plane.items(&format!("{apps}/replicasets")).len(), 2);

    plane.api.post("/api/v1/nodes", &crate::harness::node("n0", 4).0).json();
    ana.post(&format!("{apps}/daemonsets"), &replicated("logs")).json();
    let daemon = wait_for("a DaemonSet's pod", || plane.pods("logs").pop());
    assert_eq!((identity(&daemon), is_gated(&daemon)), (["none"; 2], false));
}

fn nobody_can_forge_a_user_or_borrow_a_closed_queue(version: Version) {
    let (plane, mut berth) = queued(version);
    let [ana, bo, spark] = ["ana", "bo", "spark"].map(|user| plane.as_user(user));
    let of_app = |name: &str, app: &str| {
        pod(name)
            .cpu("0")
            .label("spark-app-selector", app)
            .spec(json!({"serviceAccountName": "spark"}))
    };

    let denied = spark.post(PODS, &of_app("orphan", "none").ask("queue", "closed").0);
    let reasons = "rule 1 (provided): the user may not submit to root.closed; rule 2 (user): the user may not submit to root.users.";
    assert!(denied.status == 403 && denied.text.contains(reasons), "{denied:?}");
    for n in 0..10 {
        let app = format!("app-{n}");
        ana.post(PODS, &of_app(&format!("driver-{n}"), &app).ask("queue", "closed").0).json();
        let executor = spark.post(PODS, &of_app(&format!("executor-{n}"), &app).0).json();
        assert_eq!(identity(&executor), ["ana", "root.closed"]);
    }

    let daemon_set = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]);
    for cheat in [
        of_app("borrower", "app-0").ask("queue", "closed"),
        pod("forger").ask("user", "ana").ask("assigned-queue", "root.closed"),
        pod("recovered").ask("queue", "root.@recovery@"),
        pod("daemon").with(json!({"metadata": {"ownerReferences": daemon_set}})),
        pod("mirror")
            .on("n0")
            .with(json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}})),
    ] {
        let name = name_of(&bo.post(PODS, &cheat.0).json()).to_owned();
        wait_until("the gate to settle it", || !is_gated(&plane.pod(&name)));
        assert_eq!(identity(&plane.pod(&name)), ["bo", "root.users.bo"], "{name}");
    }

    let closed = |name: &str| pod(name).cpu("1").ask("queue", "closed");
    ana.post(PODS, &closed("bound").on("n0").0).json();
    ana.post(PODS, &closed("waits").0).json();
    plane.event("waits", "WaitingForQuota");
    let over = ana.post(PODS, &closed("jumps").on("n0").0);
    assert!(
        over.status == 403
            && over.text.contains("cannot wait for quota, and queue root.closed is 1 cpu short"),
        "{over:?}"
    );

    berth.process.kill();
    for change in [
        json!({"spec": {"schedulingGates": null}}),
        json!({"metadata": {"annotations": {"berth.dev/assigned-queue": "root.x"}}}),
    ] {
        wait_until("the guard to refuse", || {
            let headers = [("content-type", "application/merge-patch+json")];
            ana.send("PATCH", &format!("{PODS}/waits?dryRun=All"), &headers, change.to_string())
                .text
                .contains("only berth may")
        });
    }
    let binding = json!({"metadata": {"name": "waits", "annotations": {"berth.dev/user": "bo"}}, "target": {"name": "n0"}});
    let by_scheduler = plane.as_user("scheduler").post(&format!("{PODS}/waits/binding"), &binding);
    assert!(by_scheduler.text.contains("only berth may"), "{by_scheduler:?}");
    ana.merge(&format!("{PODS}/waits"), &json!({"metadata": {"labels": {"own": "label"}}}));
    assert!(ana.post(PODS, &pod("unseen").0).text.contains("enforced.berth.dev"));
    let forged = json!({"metadata": {"name": "job"}, "spec": {"template": template("job")}});
    let elsewhere = ana.post("/apis/batch/v1/namespaces/kube-public/jobs", &forged);
    assert!(
        elsewhere.text.contains("stamps.berth.dev") && elsewhere.text.contains("refused"),
        "{elsewhere:?}"
    );
}
