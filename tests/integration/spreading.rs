//! `Distributed` and `Packed` under the real scheduler.

use serde_json::json;

use crate::harness::{
    Extender, Object, Plane, UNEQUAL, Version, counts, nodes, pod, pods, skew, wait_until,
};

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_burst_is_level_with_berth_and_lopsided_without() {
    let plane = Plane::start(Version::V1_34, nodes(UNEQUAL));
    let scheduler = plane.scheduler(Extender::None);
    let alone = counts(&plane.burst("alone", pods("alone", 200, Object::distributed)), 10);
    assert!(skew(&alone) >= 50, "{alone:?}");
    plane.api.delete(crate::harness::PODS);
    drop(scheduler);

    let berth = plane.install(&["--via=extender"]);
    let scores_only = json!({"filterVerb": null, "prioritizeVerb": "prioritize", "weight": 100});
    for (set, count, extender) in [
        ("names", 200, Extender::Shipped),
        ("whole-nodes", 50, Extender::Changed(json!({"nodeCacheCapable": false}))),
        ("scores", 50, Extender::Changed(scores_only)),
    ] {
        let _scheduler = plane.scheduler(extender);
        let placed = counts(&plane.burst(set, pods(set, count, Object::distributed)), 10);
        println!("skew without berth {}, with {set} {}", skew(&alone), skew(&placed));
        assert!(skew(&placed) <= 1, "{set}: {placed:?}");
    }
    wait_until("every hold to end", || berth.metric("berth_holds") == 0);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_cordoned_tainted_or_full_node_blocks_nobody() {
    let mut cluster = nodes(UNEQUAL);
    cluster[0] = cluster[0].clone().spec(json!({"unschedulable": true}));
    cluster[1] =
        cluster[1].clone().spec(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}));
    let plane = Plane::start(Version::V1_34, cluster);
    plane.create(&pod("filler").cpu("16").on("n2"));
    let (_berth, _scheduler) =
        (plane.install(&["--via=extender"]), plane.scheduler(Extender::Shipped));

    let placed = counts(&plane.burst("web", pods("web", 70, Object::distributed)), 10);
    assert_eq!(placed, [0, 0, 0, 10, 10, 10, 10, 10, 10, 10]);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn packed_opens_a_node_only_when_those_of_the_group_are_full() {
    let plane = Plane::start(Version::V1_34, nodes([4; 10]));
    let (_berth, _scheduler) =
        (plane.install(&["--via=extender"]), plane.scheduler(Extender::Shipped));
    let packed = |set, count| {
        pods(set, count, |pod| pod.cpu("500m").ask("spread", "Packed").ask("spread-group", "g"))
    };

    assert_eq!(counts(&plane.burst("a", packed("a", 27)), 10), [8, 8, 8, 3, 0, 0, 0, 0, 0, 0]);
    assert_eq!(counts(&plane.burst("b", packed("b", 6)), 10), [0, 0, 0, 5, 1, 0, 0, 0, 0, 0]);
}
