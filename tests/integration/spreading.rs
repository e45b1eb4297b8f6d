//! `Distributed` and `Packed` under the real scheduler.

use serde_json::json;

use crate::harness::{
    Extender, Object, PODS, Plane, Route, UNEQUAL, Version, counts, failure_of, is_gated, name_of,
    node_of, nodes, pod, pods, skew, wait_for, wait_until,
};

crate::on_each_version!(
    a_cordoned_tainted_or_full_node_blocks_nobody,
    packed_opens_a_node_only_when_those_of_the_group_are_full,
    unequal_zones_are_level_at_both_levels_and_a_full_one_blocks_only_under_max_skew,
    a_pod_over_max_per_node_waits_until_a_peer_goes,
);

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_burst_is_level_with_berth_and_lopsided_without() {
    let plane = Plane::start(Version::V1_34, nodes(UNEQUAL));
    let scheduler = plane.scheduler(Extender::None);
    let alone = counts(&plane.burst("alone", pods("alone", 200, Object::distributed)), 10);
    assert!(skew(&alone) >= 50, "{alone:?}");
    plane.api.delete(PODS);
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

fn a_cordoned_tainted_or_full_node_blocks_nobody(version: Version) {
    let mut cluster = nodes(UNEQUAL);
    cluster[0] = cluster[0].clone().spec(json!({"unschedulable": true}));
    cluster[1] =
        cluster[1].clone().spec(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}));
    let plane = Plane::start(version, cluster);
    plane.on_routes(&Route::ALL, &[], |_, _| {
        plane.create(&pod("filler").cpu("16").on("n2"));
        let placed = counts(&plane.burst("web", pods("web", 70, Object::distributed)), 10);
        assert_eq!(placed, [0, 0, 0, 10, 10, 10, 10, 10, 10, 10]);
    });
}

fn packed_opens_a_node_only_when_those_of_the_group_are_full(version: Version) {
    let plane = Plane::start(version, nodes([4; 10]));
    let packed = |set, count| {
        pods(set, count, |pod| pod.cpu("500m").ask("spread", "Packed").ask("spread-group", "g"))
    };
    plane.on_routes(&Route::ALL, &[], |_, _| {
        assert_eq!(counts(&plane.burst("a", packed("a", 27)), 10), [8, 8, 8, 3, 0, 0, 0, 0, 0, 0]);
        assert_eq!(counts(&plane.burst("b", packed("b", 6)), 10), [0, 0, 0, 5, 1, 0, 0, 0, 0, 0]);
    });
}

/// The pods of `set` once each is bound or is waiting with a reason, and this many are bound.
fn settled(plane: &Plane, set: &str, bound: usize) -> Vec<serde_json::Value> {
    let pods = wait_for(&format!("{bound} of {set} to be bound and the rest to wait"), || {
        let pods = plane.pods(set);
        let placed = pods.iter().filter_map(node_of).count();
        assert!(placed <= bound, "{placed} are bound");
        let decided = |pod| node_of(pod).is_some() || is_gated(pod) || failure_of(pod).is_some();
        (placed == bound && pods.iter().all(decided)).then(|| pods.clone())
    });
    for pod in pods.iter().filter(|pod| node_of(pod).is_none()) {
        let why = failure_of(pod)
            .map_or_else(|| plane.event(name_of(pod), "WaitingForNode"), str::to_owned);
        assert!(why.contains("berth.dev/max-"), "{why}");
    }
    pods
}

fn unequal_zones_are_level_at_both_levels_and_a_full_one_blocks_only_under_max_skew(
    version: Version,
) {
    let zones = ["a", "a", "a", "a", "b", "b", "c"];
    let cluster = nodes([64, 8, 8, 8, 16, 8, 4])
        .into_iter()
        .zip(zones)
        .map(|(node, zone)| node.in_rack(zone, zone));
    let plane = Plane::start(version, cluster);
    let two_levels = |pod: Object| pod.distributed().ask("spread-by", "zone,node");
    plane.on_routes(&Route::ALL, &[], |_, _| {
        assert_eq!(
            counts(&plane.burst("level", pods("level", 24, two_levels)), 7),
            [2, 2, 2, 2, 4, 4, 8]
        );

        plane.create(&pod("filler").cpu("3200m").on("n6"));
        assert_eq!(
            counts(&plane.burst("soft", pods("soft", 8, two_levels)), 7),
            [1, 1, 1, 1, 2, 2, 0]
        );

        plane.api.post_all(PODS, pods("hard", 6, |pod| two_levels(pod).ask("max-skew", "1")));
        let by_zone = |on: Vec<usize>| [on[..4].iter().sum(), on[4] + on[5], on[6]];
        assert_eq!(by_zone(counts(&settled(&plane, "hard", 2), 7)), [1, 1, 0]);
        plane.delete("filler");
        let placed = counts(&plane.all_bound("hard"), 7);
        assert_eq!((placed[4], placed[5], by_zone(placed)), (1, 1, [2, 2, 2]));
    });
}

fn a_pod_over_max_per_node_waits_until_a_peer_goes(version: Version) {
    let plane = Plane::start(version, nodes([8; 3]));
    plane.api.post("/api/v1/namespaces", &json!({"metadata": {"name": "other"}})).json();
    let policy = "rules: [{name: shared, match: {labels: {set: db}}, sharedGroup: databases}]";
    plane.on_routes(&Route::ALL, &["--config", &plane.write("berth.yaml", policy)], |_, _| {
        let peer = "/api/v1/namespaces/other/pods";
        plane.api.post(peer, &pod("peer").label("set", "db").on("n1").0).json();
        plane.api.post_all(PODS, pods("db", 3, |pod| pod.ask("max-per-node", "1")));
        assert_eq!(counts(&settled(&plane, "db", 2), 3), [1, 0, 1]);

        plane.api.delete(peer);
        assert_eq!(counts(&plane.all_bound("db"), 3), [1, 1, 1]);
    });
}
