//! Gangs start whole or not at all, under the real API server and scheduler.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{
    Extender, NODES, Object, PODS, Plane, Version, annotation, berth, is_gated, name_of, node,
    node_of, nodes, pod, pods, run, wait_until,
};

pub const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

pub fn gang(name: &str, size: usize, shape: impl Fn(Object) -> Object) -> Vec<Object> {
    pods(name, size, |pod| {
        shape(pod.cpu("1").ask("app-id", name).ask("gang-size", &size.to_string()))
    })
}

/// Its pods need one CPU each, and are labelled as the set of its name.
pub fn job(name: &str, parallelism: u32, size: u32) -> Value {
    let template = pod("").cpu("1").label("set", name).ask("gang-size", &size.to_string());
    let template = template.spec(json!({"restartPolicy": "Never"})).0;
    json!({"metadata": {"name": name}, "spec": {
        "parallelism": parallelism,
        "template": {"metadata": template["metadata"], "spec": template["spec"]},
    }})
}

fn is_nominated(pod: &Value) -> bool {
    pod["status"]["nominatedNodeName"].is_string()
}

crate::on_each_version!(
    a_leader_that_is_killed_at_any_point_leaves_no_gang_in_part,
    a_gang_with_one_refused_member_starts_nothing_and_says_why,
    gangs_with_rules_of_their_own_start_whole_or_not_at_all,
    a_jobs_pod_that_has_succeeded_counts_after_it_is_deleted,
);

/// The nodes have room for the gang or for a rival queue's older pods, and not for both.
fn a_leader_that_is_killed_at_any_point_leaves_no_gang_in_part(version: Version) {
    const SIZE: usize = 200;
    let plane = Plane::start(version, nodes([50; 4]));
    let queues = "partitions: [{placementrules: [{name: provided}], queues: [{name: root, submitacl: '*', queues: [{name: a}, {name: b}]}]}]";
    let flags = ["--queues", &plane.write("queues.yaml", queues)];
    let (mut berth, _scheduler) = (plane.install(&flags), plane.scheduler(Extender::None));
    let other_gate = json!({"schedulingGates": [{"name": "example.com/later"}]});
    for (nominated, released) in [(SIZE / 2, 0), (0, 1), (0, SIZE / 2)] {
        let rivals =
            pods("rival", 20, |pod| pod.cpu("1").ask("queue", "root.b").spec(other_gate.clone()));
        plane.api.post_all(PODS, rivals);
        let watch = plane.watch(&format!("{PODS}?"));
        let members = gang("g", SIZE, |pod| pod.ask("queue", "root.a"));
        plane.api.post_all(PODS, &members[1..]);
        plane.create(&members[0]);
        let [mut with_nominee, mut ungated, mut bound, mut rivals] =
            [(); 4].map(|()| BTreeSet::new());
        let mut take_event = || {
            let (pod, _) = watch.next();
            let name = name_of(&pod).to_owned();
            if name.starts_with("rival") {
                rivals.extend(node_of(&pod).map(|_| name));
            } else {
                with_nominee.extend(is_nominated(&pod).then(|| name.clone()));
                ungated.extend((!is_gated(&pod)).then(|| name.clone()));
                bound.extend(node_of(&pod).map(|_| name));
            }
            assert!(
                ungated.is_empty() || with_nominee.len() == SIZE,
                "a pod went before the dry run"
            );
            assert!(
                ungated.is_empty() || rivals.is_empty(),
                "the gang and its rivals share the room"
            );
            [with_nominee.len(), ungated.len(), bound.len(), rivals.len()]
        };
        while take_event()[..2].iter().zip([nominated, released]).any(|(seen, at)| *seen < at) {}
        berth.process.kill();
        assert!(plane.pods("g").iter().any(is_gated), "the leader was killed too late");
        for rival in plane.pods("rival") {
            let ours = json!({"spec": {"schedulingGates": [{"name": "berth.dev/wait"}]}});
            plane.api.merge(&format!("{PODS}/{}", name_of(&rival)), &ours);
        }
        berth = plane.berth(&flags);
        let [.., bound, rivals] = std::iter::repeat_with(take_event)
            .find(|seen| seen[2] == SIZE || seen[3] == 20)
            .unwrap();
        assert!(released == 0 || bound == SIZE, "the gang had begun to go");
        if rivals > 0 {
            wait_until("the nominations to go", || !plane.pods("g").iter().any(is_nominated));
        }
        plane.api.delete(PODS);
    }
}

fn a_gang_with_one_refused_member_starts_nothing_and_says_why(version: Version) {
    let plane = Plane::start(version, nodes([3]));
    let (_berth, _scheduler) = (plane.install(&[]), plane.scheduler(Extender::None));
    let refusal =
        json!({"allowed": false, "status": {"code": 403, "message": "frozen by finance"}});
    let _webhook = plane.webhook("freeze", "UPDATE", move || refusal.clone());
    let configuration = format!("{}/freeze", crate::harness::ALL_WEBHOOKS);
    let mut webhooks = plane.api.get(&configuration).json()["webhooks"].take();
    webhooks[0]["objectSelector"] = json!({"matchLabels": {"frozen": "yes"}});
    plane.api.merge(&configuration, &json!({"webhooks": webhooks}));
    plane.wait_for_webhook_changes();

    let mut members = gang("g", 3, |pod| pod);
    members[2] = members[2].clone().label("frozen", "yes");
    plane.api.post_all(PODS, members);
    assert!(plane.event("g-2", "GangRefused").contains("frozen by finance"));
    plane.burst("other", gang("other", 3, |pod| pod));
    assert!(plane.pods("g").iter().all(is_gated));
    wait_until("the nominations to go", || !plane.pods("g").iter().any(is_nominated));
    plane.api.post(NODES, &node("spare", 3).0).json();
    // The reason may be another for a moment, while the other gang has the room.
    wait_until("`berth explain` to give the refusal", || {
        let explain = run(berth()
            .args(["explain", "g-1", "--kubeconfig"])
            .arg(plane.path("admin.kubeconfig")));
        explain.ok().contains("frozen by finance")
    });

    plane.api.delete(&configuration);
    plane.api.delete(&format!("{PODS}?labelSelector=set%3Dother"));
    plane.all_bound("g");
}

fn gangs_with_rules_of_their_own_start_whole_or_not_at_all(version: Version) {
    let in_racks = (0..4).map(|n| node(format!("n{n}"), 2).in_rack("z", &format!("r{}", n / 2)));
    let plane = Plane::start(version, in_racks);
    let (_berth, _scheduler) = (plane.install(&[]), plane.scheduler(Extender::None));
    let with_term = |pod: Object, kind: &str, key: &str, selector: Value| {
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": selector}});
        pod.spec(
            json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
        )
    };

    let in_one_rack = |pod| with_term(pod, "podAffinity", "berth.dev/rack", json!({"set": "wide"}));
    plane.api.post_all(PODS, gang("wide", 5, in_one_rack));
    let one_a_node = |pod: Object| {
        with_term(
            pod.label("kind", "big"),
            "podAntiAffinity",
            "kubernetes.io/hostname",
            json!({"kind": "big"}),
        )
    };
    plane.burst("first", gang("first", 3, one_a_node));
    plane.api.post_all(PODS, gang("second", 3, one_a_node));
    // By the time that a younger gang has been judged, those have.
    plane.create(&gang("marker", 2, |pod| pod)[0]);
    plane.event("marker-0", "GangIncomplete");
    assert!([plane.pods("wide"), plane.pods("second")].concat().iter().all(is_gated));
    plane.api.delete(&format!("{PODS}?labelSelector=set%3Dfirst"));
    plane.all_bound("second");
    plane.api.delete(PODS);

    // Two pods on each node, so that nominations would count as skew.
    let even = json!({"topologySpreadConstraints": [{
        "maxSkew": 1, "topologyKey": "berth.dev/rack", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"set": "even"}},
    }]});
    plane.burst("even", gang("even", 8, |pod| pod.spec(even.clone())));
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_gang_stays_in_the_tightest_rack_and_widens_with_time() {
    let racks = [("z0", "small", 2), ("z0", "medium", 3), ("z1", "large", 4)];
    let plane = Plane::start(
        Version::V1_34,
        racks.map(|(zone, rack, cpus)| node(rack, cpus).in_rack(zone, rack)),
    );
    let (_berth, _scheduler) = (plane.install(&[]), plane.scheduler(Extender::None));
    let nodes_of = |pods: Vec<Value>| -> BTreeSet<String> {
        pods.iter().filter_map(node_of).map(Into::into).collect()
    };
    let together = |pod: Object| pod.ask("together", "rack");
    assert_eq!(nodes_of(plane.burst("g", gang("g", 3, together))), ["medium".into()].into());
    plane.delete("g-0");
    plane.create(&pod("intruder").cpu("1").on("medium"));
    plane.create(&gang("g", 3, together)[0]);
    plane.event("g-0", "WaitingForRoom");
    plane.delete("intruder");
    assert_eq!(plane.bound("g-0"), "medium");
    plane.api.delete(PODS);

    let widening = |pod| together(pod).ask("relax-to", "zone").ask("locality-wait", "1s");
    let bound = plane.burst("h", gang("h", 5, widening));
    assert!(annotation(&bound[0], "held").unwrap().contains("z0"));
    assert_eq!(nodes_of(bound), ["small".into(), "medium".into()].into());
    let alone = plane.api.post(PODS, &together(pod("alone")).0);
    assert!(alone.text.contains("set berth.dev/gang-size"), "{alone:?}");
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_workload_whose_gang_could_never_be_complete_is_refused_with_the_fix() {
    let plane = Plane::start(Version::V1_34, []);
    plane.api.post(JOBS, &job("from-before", 2, 4)).json();
    let _berth = plane.install(&[]);
    let refusal = |path: &str, object: &Value| {
        let reply = plane.api.post(&format!("{path}?dryRun=All"), object);
        (!reply.is_success()).then_some(reply.text)
    };
    assert!(refusal(JOBS, &job("j", 2, 4)).unwrap().contains("Set parallelism to 4"));
    let with = |object: Value, more: Value| Object(object).with(more).0;
    let short = with(job("j", 4, 4), json!({"spec": {"completions": 3}}));
    assert!(refusal(JOBS, &short).unwrap().contains("Set completions to 4"));
    let named = json!({"spec": {"template": {"metadata": {"labels": {"berth.dev/app-id": "a"}}}}});
    for fine in [job("j", 4, 4), job("j", 0, 4), with(job("j", 2, 4), named)] {
        assert_eq!(refusal(JOBS, &fine), None);
    }
    let cron = json!({"metadata": {"name": "c"}, "spec": {"schedule": "0 0 * * *", "jobTemplate": {"spec": job("c", 2, 4)["spec"]}}});
    assert!(refusal("/apis/batch/v1/namespaces/default/cronjobs", &cron).is_some());

    let sets = "/apis/apps/v1/namespaces/default/statefulsets";
    let more = json!({"parallelism": null, "replicas": 4, "selector": {"matchLabels": {"set": "s"}}, "template": {"spec": {"restartPolicy": null}}});
    let set = with(job("s", 4, 4), json!({"spec": more}));
    assert!(refusal(sets, &set).unwrap().contains("Set podManagementPolicy to Parallel"));
    assert_eq!(
        refusal(sets, &with(set, json!({"spec": {"podManagementPolicy": "Parallel"}}))),
        None
    );

    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    let deployment = with(job("s", 4, 4), json!({"spec": more}));
    plane.api.post(deployments, &deployment).json();
    let roll_out = |strategy: Value| {
        let change = json!({"spec": {"strategy": strategy, "template": {"metadata": {"labels": {"v": "2"}}}}});
        run(plane.kubectl().args([
            "patch",
            "deployment/s",
            "--type=merge",
            "-p",
            &change.to_string(),
        ]))
    };
    assert!(roll_out(json!({})).stderr.contains("makes only 2 new pod(s)"));
    roll_out(json!({"rollingUpdate": {"maxSurge": "100%"}})).ok();
    plane.api.merge(&format!("{JOBS}/from-before"), &json!({"spec": {"parallelism": 4}}));
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn the_manuals_gangs_wait_whole_and_start_whole() {
    let examples =
        crate::docs::blocks("yaml").into_iter().filter(|text| text.contains("kind: Job"));
    let examples: Vec<_> = examples.filter(|text| text.contains("gang-size")).collect();
    assert_eq!(examples.len(), 2);
    for text in examples {
        let plane = Plane::start(Version::V1_34, [node("n0", 3).in_rack("z", "r")]);
        let (_berth, _scheduler) = (plane.install(&[]), plane.scheduler(Extender::None));
        let _controllers = plane.controller_manager("job");
        let file = plane.write("example.yaml", &text);
        run(plane.kubectl().args(["create", "-f", &file])).ok();
        let waits = "/api/v1/events?fieldSelector=reason%3DWaitingForRoom";
        wait_until("the gang to wait", || !plane.items(waits).is_empty());
        assert!(plane.items(PODS).iter().all(is_gated));
        plane.api.post(NODES, &node("n1", 1).in_rack("z", "r").0).json();
        wait_until("it to start", || plane.items(PODS).iter().filter_map(node_of).count() == 4);
    }
}

/// Kubernetes deletes a finished pod when its node goes, as after a scale-down.
fn a_jobs_pod_that_has_succeeded_counts_after_it_is_deleted(version: Version) {
    let plane = Plane::start(version, nodes([4]));
    let _running =
        (plane.install(&[]), plane.scheduler(Extender::None), plane.controller_manager("job"));
    let mut job = job("train", 3, 3);
    job["spec"]["completions"] = 3.into();
    plane.api.post_all(JOBS, [job]);
    wait_until("the Job's pods", || plane.pods("train").len() == 3);
    let first = plane.all_bound("train");
    plane.finish(name_of(&first[0]));
    for pod in &first[..2] {
        plane.delete(name_of(pod));
    }
    let is_bound_replacement = |pod: &Value| {
        node_of(pod).is_some() && first.iter().all(|old| name_of(old) != name_of(pod))
    };
    wait_until("the replacement to be bound", || {
        plane.pods("train").iter().any(is_bound_replacement)
    });
}
