//! Hard locality under the real scheduler.

use serde_json::json;

use crate::harness::{
    Extender, PODS, Plane, Version, name_of, node_of, nodes, pod, pods, wait_until,
};

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn pinned_pods_land_on_their_nodes_among_a_thousand() {
    let plane = Plane::start(Version::V1_34, nodes([4; 1000]));
    plane.create(&pod("filler").cpu("4").on("n999"));
    let (_berth, _scheduler) =
        (plane.install(&["--via=extender"]), plane.scheduler(Extender::Shipped));

    let pinned = (0..1000).step_by(10).map(|n| format!("n{n}"));
    let placed = plane
        .burst("pinned", pinned.map(|n| pod(&n).label("set", "pinned").ask("nodes", &n)).collect());
    assert_eq!(placed.len(), 100);
    for pod in &placed {
        assert_eq!(node_of(pod), Some(name_of(pod)));
    }

    plane.create(&pod("waits").ask("nodes", "n999"));
    let why = plane.unschedulable("waits");
    assert!(why.contains("1 Insufficient cpu"), "{why}");
    plane.delete("filler");
    assert_eq!(plane.bound("waits"), "n999");
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn affinity_alone_keeps_pods_to_their_racks_and_off_avoided_nodes() {
    let homes = [("a", "r1"), ("a", "r1"), ("a", "r2"), ("b", "r3")];
    let cluster = nodes([4, 64, 64, 64])
        .into_iter()
        .zip(homes)
        .map(|(node, (zone, rack))| node.in_rack(zone, rack));
    // On some clouds the hostname label is not the node's name.
    let renamed = cluster.map(|node| {
        let hostname = format!("host-{}", name_of(&node.0));
        node.label("kubernetes.io/hostname", &hostname)
    });
    let plane = Plane::start(Version::V1_34, renamed);
    let (_berth, _scheduler) =
        (plane.install(&["--via=extender"]), plane.scheduler(Extender::None));

    for (set, names, avoid) in
        [("racks", "r1", "n1"), ("zones", "a", "n1, n2"), ("nodes", "n0,n3,gone", "n3")]
    {
        let placed =
            plane.burst(set, pods(set, 5, |pod| pod.ask(set, names).ask("avoid-nodes", avoid)));
        assert_eq!(placed.iter().map(node_of).collect::<Vec<_>>(), [Some("n0"); 5], "{set}");
    }
}

/// Without the webhook no pod is marked, so the scheduler has to ask about all of them.
fn unmarked(more: &serde_json::Value) -> Extender {
    let mut patch = more.clone();
    patch["managedResources"] = json!(null);
    Extender::Changed(patch)
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn with_no_webhook_the_filter_alone_enforces_locality() {
    let cluster = nodes([4; 50]).into_iter().enumerate();
    let plane = Plane::start(
        Version::V1_34,
        cluster.map(|(n, node)| node.in_rack("z", &format!("r{}", n / 2))),
    );
    let _berth = plane.berth(&["--via=extender"]);
    for (set, cache) in [("names", true), ("whole-nodes", false)] {
        let _scheduler = plane.scheduler(unmarked(&json!({"nodeCacheCapable": cache})));
        let placed =
            plane.burst(set, pods(set, 10, |pod| pod.ask("racks", "r7").ask("avoid-nodes", "n14")));
        assert!(
            placed
                .iter()
                .all(|pod| node_of(pod) == Some("n15") && pod["spec"]["affinity"].is_null())
        );

        plane.create(&pod(set).ask("zones", "elsewhere"));
        let why = plane.unschedulable(set);
        assert!(
            why.starts_with("0/50 nodes are available: 50 node(s) not in berth.dev/zones."),
            "{why}"
        );
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn preemption_evicts_nothing_on_a_node_that_the_pod_may_not_use() {
    let plane = Plane::start(Version::V1_34, nodes([4; 50]));
    let class = json!({"metadata": {"name": "high"}, "value": 1000});
    plane.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class).json();
    let high = |name: &str| pod(name).cpu("4").spec(json!({"priorityClassName": "high"}));
    wait_until("the priority class", || {
        plane.api.post(PODS, &high("immovable").on("n0").0).is_success()
    });
    plane.api.post_all(
        PODS,
        (1..50).map(|n| pod(format!("low-{n}")).label("set", "low").cpu("4").on(&format!("n{n}"))),
    );
    let berth = plane.berth(&["--via=extender"]);

    for (evicted, cache) in [(1, true), (2, false)] {
        let _scheduler = plane.scheduler(unmarked(&json!({"nodeCacheCapable": cache})));
        let refused = berth.answered("preempt", "refused");
        plane.create(&high("blocked").ask("nodes", "n0"));
        plane.unschedulable("blocked");
        assert!(berth.answered("preempt", "refused") > refused);

        let (name, node) = (format!("preemptor-{evicted}"), format!("n{evicted}"));
        plane.create(&high(&name).ask("nodes", &node));
        assert_eq!(plane.bound(&name), node, "preemption still works where the pod may go");
        assert_eq!(plane.pods("low").len(), 49 - evicted);
        plane.delete("blocked");
    }

    let _scheduler = plane.scheduler(unmarked(&json!({"preemptVerb": null})));
    plane.create(&high("blocked").ask("nodes", "n0"));
    wait_until("evictions without preemptVerb", || plane.pods("low").len() < 47);
    assert_eq!(node_of(&plane.pod("blocked")), None);
}
