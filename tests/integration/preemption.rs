//! Winning back a guarantee, under the real API server and scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::gangs::gang;
use crate::harness::{
    ALL_WEBHOOKS, Extender, NODES, Object, PODS, Plane, Version, annotation, berth, name_of, node,
    node_of, nodes, pod, pods, read, run, wait_until,
};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
const QUEUES: &str = "partitions: [{placementrules: [{name: provided}], queues: [{name: root, submitacl: '*', queues: [
    {name: owner, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}}, {name: lent}]}]}]";

fn policy(plane: &Plane, switches: &Value, queues: &str) -> String {
    plane.write("queues.yaml", queues);
    let section = Object(json!({"file": "queues.yaml"})).with(switches.clone());
    format!("--config={}", plane.write("berth.yaml", &json!({"queues": section.0}).to_string()))
}

fn in_mode(plane: &Plane, mode: &str) -> String {
    policy(plane, &json!({"preemption": mode, "minRunTime": "0s"}), QUEUES)
}

/// The Eviction API ignores the budgets of pods that do not run.
fn start(plane: &Plane, pod: &Object, seconds_ago: i64) {
    wait_until("admission to know its PriorityClass", || {
        let reply = plane.api.post(PODS, &pod.0);
        assert!(reply.is_success() || reply.text.contains("no PriorityClass"), "{reply:?}");
        reply.is_success()
    });
    if node_of(&pod.0).is_some() {
        let started =
            jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - seconds_ago).unwrap();
        let status = json!({"phase": "Running", "startTime": started, "conditions": [{"type": "Ready", "status": "True"}]});
        plane.api.merge(&format!("{PODS}/{}/status", name_of(&pod.0)), &json!({"status": status}));
    }
}

fn names(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| name_of(pod).to_owned()).collect()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn pod_of_case(plane: &Plane, name: &str, given: &Value, gang_size: usize) -> Object {
    let mut pod = pod(name)
        .cpu(&given["cpu"].to_string())
        .label("berth.dev/queue", given["queue"].as_str().unwrap());
    pod = pod.label("name", name).with(json!({"metadata": {"annotations": given["annotations"]}}));
    if let Some(gang) = given["gang"].as_str() {
        pod = pod.label("berth.dev/app-id", gang).ask("gang-size", &gang_size.to_string());
    }
    let class = format!("priority{}x", given["priority"]);
    plane.api.post(CLASSES, &json!({"metadata": {"name": class}, "value": given["priority"]}));
    pod.spec(json!({"priorityClassName": class, "nodeName": given["node"]}))
}

fn put_budget(plane: &Plane, name: &str, selector: &Value, (pods, allowed): (u64, u64)) {
    let spec = json!({"selector": selector, "minAvailable": pods - allowed});
    plane.api.post(BUDGETS, &json!({"metadata": {"name": name}, "spec": spec})).json();
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": allowed,
        "currentHealthy": pods, "desiredHealthy": pods - allowed, "expectedPods": pods,
    });
    plane.api.merge(&format!("{BUDGETS}/{name}/status"), &json!({"status": status}));
}

fn check_case(plane: &Plane, case: &Value) {
    let (id, pending, expected) = (&case["id"], &case["pending"], &case["expect"]);
    let cpus = case["nodes"].as_object().unwrap().iter();
    plane.api.post_all(
        NODES,
        cpus.map(|(name, cpus)| node(name, cpus.as_u64().unwrap().try_into().unwrap())),
    );
    for budget in items(&case["pdbs"]) {
        let selector = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": budget["pods"]}]});
        let counts =
            (items(&budget["pods"]).count() as u64, budget["disruptionsAllowed"].as_u64().unwrap());
        put_budget(plane, budget["name"].as_str().unwrap(), &selector, counts);
    }
    let _berth =
        plane.install(&[&policy(plane, &case["policy"], case["queues"].as_str().unwrap())]);
    for (given, seconds_ago) in items(&case["running"]).zip((0..100).rev()) {
        let size = items(&case["running"]).filter(|other| other["gang"] == given["gang"]).count();
        start(
            plane,
            &pod_of_case(plane, given["name"].as_str().unwrap(), given, size)
                .label("set", "running"),
            seconds_ago,
        );
    }
    let count = usize::try_from(pending["count"].as_u64().unwrap()).unwrap();
    for n in 0..count {
        start(
            plane,
            &pod_of_case(plane, &format!("pending-{n}"), pending, count).label("set", "pending"),
            0,
        );
    }

    if expected["starts"] == true {
        plane.all_bound("pending");
    } else if case["policy"]["preemption"] == "Evict" {
        plane.event("pending-0", "CannotPreempt");
    } else {
        plane.unschedulable("pending-0");
    }
    assert!(
        plane.pods("pending").iter().all(|pod| node_of(pod).is_some() == expected["starts"]),
        "{id}"
    );
    let (left, mut lost, mut cpu) =
        (names(&plane.pods("running")), [BTreeMap::new(), BTreeMap::new()], 0);
    for victim in
        items(&case["running"]).filter(|pod| !left.contains(pod["name"].as_str().unwrap()))
    {
        for (counts, key) in lost.iter_mut().zip(["queue", "gang"]) {
            victim[key].as_str().inspect(|name| *counts.entry(name.to_string()).or_insert(0) += 1);
        }
        cpu += victim["cpu"].as_u64().unwrap();
    }
    let outcome = json!({"queues": lost[0], "gangs": lost[1], "cpu": cpu});
    let is_expected = items(&expected["evictions"]).any(|one| *one == outcome)
        || expected["evictions"] == "none" && cpu == 0;
    assert!(is_expected, "{id}: {outcome}");
    for path in [PODS, BUDGETS, NODES] {
        plane.api.delete(path);
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn every_worked_case_has_its_outcome() {
    let file: Value = serde_json::from_str(&read("tests/fixtures/preemption-cases.json")).unwrap();
    let plane = Plane::start(Version::V1_34, []);
    let _scheduler = plane.scheduler(Extender::None);
    assert_eq!(items(&file["cases"]).inspect(|case| check_case(&plane, case)).count(), 18);
}

crate::on_each_version!(a_leader_that_is_killed_while_it_evicts_costs_no_other_pod);

/// Each node has four lone pods and a gang of four, and the claimant needs a whole node.
fn a_leader_that_is_killed_while_it_evicts_costs_no_other_pod(version: Version) {
    const VICTIMS: usize = 8;
    let plane = Plane::start(version, nodes([8, 8]));
    let (config, _scheduler) = (in_mode(&plane, "Evict"), plane.scheduler(Extender::None));
    let (leader, calls_left) =
        (Arc::new(Mutex::new(plane.install(&[&config]))), Arc::new(AtomicUsize::new(0)));
    let (doomed, countdown) = (leader.clone(), calls_left.clone());
    let _webhook = plane.webhook("killer", "CREATE", move || {
        if countdown.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            doomed.lock().process.kill();
        }
        json!({"allowed": true})
    });
    let mut webhooks = plane.api.get(&format!("{ALL_WEBHOOKS}/killer")).json()["webhooks"].take();
    webhooks[0]["rules"][0]["resources"] = json!(["pods/eviction"]);
    plane.api.merge(&format!("{ALL_WEBHOOKS}/killer"), &json!({"webhooks": webhooks}));
    plane.wait_for_webhook_changes();

    let lent = |pod: Object| pod.cpu("1").ask("queue", "root.lent");
    for eviction in [1, 2, 6] {
        for node in ["n0", "n1"] {
            let on_node = |pod| lent(pod).on(node).label("set", node);
            plane.api.post_all(
                PODS,
                [gang(&format!("gang-{node}"), 4, on_node), pods(node, 4, on_node)].concat(),
            );
        }
        // The dry runs come first.
        calls_left.store(VICTIMS + eviction, SeqCst);
        plane.create(&pod("claimant").cpu("8").ask("queue", "root.owner"));
        wait_until("the leader to be killed", || calls_left.load(SeqCst) == 0);
        drop(leader.lock());
        let record: Value =
            serde_json::from_str(annotation(&plane.pod("claimant"), "preempting").unwrap())
                .unwrap();
        let (planned, other) =
            if record["room"][0]["nodes"]["n0"] == 1 { ("n0", "n1") } else { ("n1", "n0") };
        assert!(!plane.pods(planned).is_empty(), "the leader was killed too late");

        // A new search would now find the other node cheaper.
        let others = names(&plane.pods(other));
        others.iter().skip(1).for_each(|name| plane.delete(name));
        let gated = |pod: Object| {
            lent(pod).spec(json!({"nodeSelector": {"kubernetes.io/hostname": planned}}))
        };
        let next = plane.berth(&[&config]);
        *leader.lock() = next;
        plane.api.post_all(PODS, pods("replacement", 4, gated));
        assert_eq!(plane.bound("claimant"), planned);
        assert_eq!((plane.pods(planned).len(), plane.pods(other).len()), (0, 1));
        assert!(plane.pods("replacement").iter().all(|pod| node_of(pod).is_none()));
        assert_eq!(annotation(&plane.pod("claimant"), "preempting"), None);
        plane.api.delete(PODS);
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn an_audit_shows_the_plan_that_evictions_then_carry_out() {
    let plane = Plane::start(Version::V1_34, nodes([4]));
    let opted_out =
        json!({"name": "dear", "annotations": {"yunikorn.apache.org/allow-preemption": "false"}});
    plane.api.post(CLASSES, &json!({"metadata": opted_out, "value": 0})).json();
    put_budget(&plane, "db", &json!({"matchLabels": {"app": "db"}}), (1, 0));
    let (mut server, _scheduler) =
        (plane.install(&[&in_mode(&plane, "Audit")]), plane.scheduler(Extender::None));
    let lent = |name| pod(name).cpu("1").ask("queue", "root.lent").label("set", "lent").on("n0");
    start(&plane, &lent("oldest"), 40);
    start(&plane, &lent("victim"), 30);
    start(&plane, &lent("dear").spec(json!({"priorityClassName": "dear"})), 20);
    start(&plane, &lent("db").label("app", "db"), 10);
    let forged = r#"{"victims":[["x"]],"until":"2100-01-01T00:00:00Z"}"#;
    let created = plane
        .create(&pod("claimant").cpu("1").ask("queue", "root.owner").ask("preempting", forged));
    assert_eq!(annotation(&created, "preempting"), None);

    assert!(
        plane
            .event("claimant", "WouldPreempt")
            .ends_with("1 pod of root.lent for cpu, to run on n0")
    );
    plane.unschedulable("claimant");
    assert_eq!(
        server.metric(r#"berth_preemptions_total{queue="root.owner",outcome="audited"}"#),
        1
    );
    assert_eq!(
        server.metric(r#"berth_queue_guarantee_deficit{queue="root.owner",resource="cpu"}"#),
        8
    );
    let explained =
        run(berth().args(["explain", "claimant", &format!("--server=http://{}", server.address)]))
            .ok();
    assert!(explained.contains("default/victim, of root.lent"), "{explained}");
    assert_eq!(plane.pods("lent").len(), 4);

    server.process.kill();
    let server = plane.install(&[&in_mode(&plane, "Evict")]);
    plane.bound("claimant");
    assert_eq!(Vec::from_iter(names(&plane.pods("lent"))), ["db", "dear", "oldest"]);
    plane.event("claimant", "Preempting");
    let told = || {
        plane.items("/api/v1/events?fieldSelector=reason%3DPreempted,involvedObject.name%3Dvictim")
    };
    wait_until("the victim's Event", || {
        told().iter().any(|event| event["message"].to_string().contains("root.owner"))
    });
    assert_eq!(server.metric(r#"berth_preempted_pods_total{queue="root.lent"}"#), 1);
    wait_until("the plan to be counted", || {
        server.metric(r#"berth_preemptions_total{queue="root.owner",outcome="done"}"#) == 1
    });
    wait_until("the record to go", || annotation(&plane.pod("claimant"), "preempting").is_none());
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_pod_that_names_its_node_cannot_take_a_victims_place() {
    let plane = Plane::start(Version::V1_34, nodes([2]));
    let (_berth, _scheduler) =
        (plane.install(&[&in_mode(&plane, "Evict")]), plane.scheduler(Extender::None));
    let lent = |name| pod(name).cpu("2").ask("queue", "root.lent").on("n0");
    plane.create(&lent("victim").spec(json!({"terminationGracePeriodSeconds": 200})));
    plane.create(&pod("claimant").cpu("2").ask("queue", "root.owner"));
    wait_until("the eviction", || plane.pod("victim")["metadata"]["deletionTimestamp"].is_string());
    let reply = plane.api.post(PODS, &lent("replacement").0);
    assert!(reply.text.contains("winning back its guarantee"), "{reply:?}");
    plane.api.delete(&format!("{PODS}/victim?gracePeriodSeconds=0"));
    plane.bound("claimant");
}
