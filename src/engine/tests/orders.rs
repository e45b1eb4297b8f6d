//! Placeholders, and who has their room.

use serde_json::json;

use super::gangs::gang;
use super::workloads::{WHOLE, driver, gated, member, spark, world};
use crate::model::keys;
use crate::samples::{Sample, node, pod};
use crate::sim::World;

fn placeholders(world: &World) -> Vec<String> {
    world.api.placeholders.keys().cloned().collect()
}

/// Binds an unbound placeholder to each of these nodes.
fn bind(world: &mut World, nodes: &[&str]) {
    for node in nodes {
        let mut all = world.api.placeholders.iter();
        let name = all.find(|(_, pod)| pod.facts.node.is_none()).unwrap().0.clone();
        world.bind_placeholder(&name, node);
    }
    world.settle(1);
}

/// A gang of 4 with an order, and two of its placeholders on the node that was there.
fn ordering() -> World {
    let mut world = world([node("old", 2)], WHOLE, None);
    gang(&mut world, "g", 4, |pod| pod);
    world.settle(0);
    world.settle(59);
    assert!(placeholders(&world).is_empty());
    world.settle(1);
    assert_eq!(placeholders(&world).len(), 4);
    bind(&mut world, &["old", "old"]);
    world
}

#[test]
fn a_gang_gets_its_new_nodes_across_a_restart_and_leaves_no_placeholder() {
    let mut world = ordering();
    world.put_node(node("new1", 1).label("age", "new"));
    bind(&mut world, &["new1"]);
    let before = placeholders(&world);
    let rival =
        json!({"metadata": {"namespace": "other"}, "spec": {"nodeSelector": {"age": "new"}}});
    world.create(member("rival", "r").annotate(keys::SPREAD, "BestFit").with(rival));
    world.settle(1);
    world.restart();
    world.settle(0);
    world.settle(20);
    assert_eq!((placeholders(&world), gated(&world).as_str()), (before, "g0 g1 g2 g3 rival"));
    world.put_node(node("new2", 1).label("age", "new"));
    world.settle(1);
    assert_eq!((placeholders(&world).len(), gated(&world).as_str()), (0, "rival"));
}

#[test]
fn a_node_stays_new_across_a_restart_though_every_placeholder_is_younger() {
    let mut world = ordering();
    world.put_node(node("new", 1).label("age", "new"));
    world.settle(5);
    for name in placeholders(&world) {
        world.api.delete_placeholder(&name);
    }
    world.settle(5);
    bind(&mut world, &["new"]);
    let rival =
        json!({"metadata": {"namespace": "other"}, "spec": {"nodeSelector": {"age": "new"}}});
    world.create(member("rival", "r").annotate(keys::SPREAD, "BestFit").with(rival));
    world.restart();
    world.settle(1);
    assert_eq!(world.outcome("rival"), "gated");
}

#[test]
fn a_gang_is_not_nominated_while_a_placeholder_still_asks_for_a_node() {
    let mut world = ordering();
    world.hanging.insert(keys::PLACEHOLDER_NAMESPACE.into());
    world.put_node(node("new", 2));
    world.settle(1);
    let mut pods = world.api.pods.values();
    assert!(pods.all(|pod| pod.sample.0["status"]["nominatedNodeName"].is_null()));
    world.hanging.clear();
    world.settle(0);
    assert_eq!((placeholders(&world).len(), gated(&world).as_str()), (0, ""));
}

#[test]
fn a_placeholder_makes_way_on_an_old_node_and_not_on_a_new_one() {
    let mut world = ordering();
    world.put_node(node("new", 1));
    bind(&mut world, &["new"]);
    world.create(member("managed", "m"));
    world.create(pod("unmanaged"));
    world.fail_for("unmanaged", "Insufficient cpu");
    world.settle(1);
    assert_eq!(world.outcome("managed"), "nominated=old");
    let bound = |world: &World| -> Vec<String> {
        let nodes = world.api.placeholders.values().filter_map(|pod| pod.facts.node.as_ref());
        nodes.map(ToString::to_string).collect()
    };
    assert_eq!(bound(&world), ["new"]);
    for name in ["managed", "unmanaged"] {
        world.edit(name, |pod| pod.on("old"));
    }
    world.create(member("late", "l"));
    world.settle(15);
    assert_eq!((world.outcome("late"), placeholders(&world).len()), ("gated", 4));
    world.create(member("urgent", "u").with(json!({"spec": {"priority": 9}})));
    world.settle(1);
    assert_eq!((world.outcome("urgent"), bound(&world).len()), ("nominated=new", 0));
}

#[test]
fn an_order_that_brings_no_node_is_withdrawn_and_comes_ever_less_often() {
    let mut world = ordering();
    let mut counts = Vec::new();
    for minutes in [14, 1, 14, 1, 15, 29, 1] {
        world.settle(minutes * 60);
        world.settle(1);
        counts.push(placeholders(&world).len());
    }
    assert_eq!(counts, [4, 0, 0, 4, 0, 0, 4]);
    assert_eq!(world.reasons("g0"), ["WaitingForRoom", "NodesOrdered", "OrderWithdrawn"]);
}

#[test]
fn the_same_nodes_have_one_order_at_a_time_and_namespaces_take_turns() {
    let mut world = world([node("a", 1)], WHOLE, None);
    let elsewhere = |pod: Sample| pod.with(json!({"metadata": {"namespace": "other"}}));
    gang(&mut world, "g", 2, |pod| pod);
    gang(&mut world, "h", 3, |pod| pod);
    gang(&mut world, "i", 4, elsewhere);
    world.settle(0);
    let counts = [60, 901, 901].map(|seconds| {
        world.settle(seconds);
        world.settle(1);
        placeholders(&world).len()
    });
    assert_eq!(counts[..2], [2, 4]);
}

#[test]
fn a_mistyped_selector_gets_one_placeholder_and_a_giant_none() {
    let mut world = world([node("a", 1)], WHOLE, None);
    gang(&mut world, "typo", 5, |pod| pod.with(json!({"spec": {"nodeSelector": {"pool": "x"}}})));
    world.create(driver("giant", 150_000));
    gang(&mut world, "named", 5, |pod| pod.annotate(keys::NODES, "a"));
    gang(&mut world, "g", 2, |pod| pod);
    world.settle(0);
    world.settle(60);
    assert_eq!(placeholders(&world).len(), 3);
    assert!(world.reasons("giant").contains(&"NodesNotOrdered"));
    world.put_node(node("x", 1).label("pool", "x"));
    // Past the time for which the new node is held for a placeholder.
    for seconds in [1, 12, 1] {
        world.settle(seconds);
    }
    assert_eq!((placeholders(&world).len(), world.outcome("g0") == "gated"), (5, false));
}

#[test]
fn executors_placeholders_keep_their_nodes_until_they_come() {
    let mut world = world([node("a", 1)], WHOLE, None);
    world.create(driver("x", 1));
    world.settle(0);
    world.settle(60);
    world.settle(1);
    let shape = |name: &&String| world.api.placeholders[*name].facts.node.is_none();
    assert_eq!(world.api.placeholders.keys().filter(shape).count(), 2);
    world.put_node(node("b", 1));
    bind(&mut world, &["a", "b"]);
    assert_eq!((world.outcome("x"), placeholders(&world).len()), ("nominated=a", 1));
    world.create(spark("x1", "x", "executor"));
    world.settle(1);
    assert_eq!((world.outcome("x1"), placeholders(&world).len()), ("nominated=b", 0));
}

#[test]
fn lone_pods_order_nodes_only_within_their_quota() {
    let mut world = world([node("a", 9)], WHOLE, Some(3));
    for n in 0..6 {
        let pod = member(&format!("p{n}"), "p").owned_by("ReplicaSet", "p");
        world.create(pod.annotate(keys::MAX_PER_NODE, "1"));
    }
    world.settle(0);
    world.settle(61);
    assert_eq!(placeholders(&world).len(), 2);
    for (name, pod) in &world.api.placeholders {
        let terms = &pod.facts.unbound.as_ref().unwrap().constraints.required;
        let full = &world.api.node_facts["a"];
        assert!(!terms[0].matches(&full.name, &full.labels), "{name} could take the full node");
        assert!(pod.facts.anti_affinity().is_some() && pod.facts.priority == -10);
    }
}

#[test]
fn placeholders_make_way_for_a_pod_whose_volume_berth_cannot_see() {
    let mut world = ordering();
    world.create(pod("database"));
    world.fail_for("database", "1 Insufficient cpu, 1 node(s) had volume node affinity conflict");
    world.settle(1);
    assert!(world.api.placeholders.values().all(|pod| pod.facts.node.is_none()));
}

#[test]
fn a_new_node_is_held_before_a_placeholder_is_bound_to_it() {
    let mut world = ordering();
    for name in ["f1", "f2", "rival"] {
        world.create(member(name, name).annotate(keys::SPREAD, "BestFit"));
        world.settle(1);
    }
    world.settle(15);
    world.put_node(node("new", 1));
    world.settle(11);
    assert_eq!(world.outcome("rival"), "gated");
    world.settle(12);
    assert_eq!(world.outcome("rival"), "nominated=new");
}

#[test]
fn a_node_that_comes_in_the_same_second_as_the_placeholders_is_held() {
    let mut world = world([node("old", 1)], WHOLE, None);
    world.create(pod("resident").on("old"));
    gang(&mut world, "g", 2, |pod| pod);
    world.settle(0);
    world.settle(60);
    assert_eq!(placeholders(&world).len(), 2);
    world.put_node(node("new", 1));
    world.create(member("rival", "r").annotate(keys::SPREAD, "BestFit"));
    world.settle(0);
    assert_eq!(world.outcome("rival"), "gated");
}

#[test]
fn a_gang_that_no_nodes_could_run_has_quota_only_while_it_orders_them_all() {
    let typo = json!({"spec": {"nodeSelector": {"pool": "x"}}});
    for (more, is_charged_with_order) in [(json!({}), true), (typo, false)] {
        let mut world = world([node("a", 2)], WHOLE, Some(4));
        gang(&mut world, "g", 4, |pod| pod.with(more.clone()));
        let charged = [1, 60, 901].map(|seconds| {
            world.settle(seconds);
            world.settle(1);
            let used =
                world.engine.quotas().tree.all().map(|(_, queue)| queue.used.resources.cpu).max();
            (used > Some(crate::model::Quantity::ZERO), placeholders(&world).is_empty())
        });
        assert_eq!(charged, [(false, true), (is_charged_with_order, false), (false, true)]);
    }
}

#[test]
fn one_namespace_leaves_placeholders_for_others_and_those_who_wait_are_told() {
    let mut world = world([node("a", 1).label("pool", "a")], WHOLE, None);
    let in_pool =
        json!({"metadata": {"namespace": "other"}, "spec": {"nodeSelector": {"pool": "a"}}});
    world.create(driver("large", 799));
    world.create(driver("larger", 999));
    gang(&mut world, "behind", 2, |pod| pod);
    gang(&mut world, "other", 2, |pod| pod.with(in_pool.clone()));
    gang(&mut world, "idle", 2, |pod| pod.with(json!({"spec": {"priority": -11}})));
    for seconds in [0, 60, 1] {
        world.settle(seconds);
    }
    let last = ["large", "larger", "behind0", "other0", "idle0"]
        .map(|name| world.reasons(name).pop().unwrap());
    assert_eq!(
        last,
        [
            "NodesOrdered",
            "NodesNotOrdered",
            "WaitingToOrderNodes",
            "NodesOrdered",
            "WaitingForRoom"
        ]
    );
}

fn fits(world: &World, node: &str) -> Vec<bool> {
    let all = world.api.placeholders.values().filter_map(|pod| pod.facts.unbound.as_ref());
    all.map(|pod| pod.constraints.selects(&world.api.node_facts[node])).collect()
}

#[test]
fn placeholders_keep_off_a_node_whose_host_port_is_taken() {
    let mut world = world([node("a", 8), node("b", 8)], WHOLE, None);
    let port = json!({"spec": {"containers": [{"ports": [{"hostPort": 22}], "resources": {"requests": {"cpu": "1"}}}]}});
    world.create(pod("ssh").with(port.clone()).on("a"));
    gang(&mut world, "g", 2, |pod| pod.with(port.clone()));
    world.settle(0);
    world.settle(60);
    assert_eq!([fits(&world, "a"), fits(&world, "b")], [[false; 2], [true; 2]]);
}

#[test]
fn the_next_order_leaves_a_rack_that_did_not_grow() {
    let mut world = world([node("a", 1).in_rack("z", "small")], WHOLE, None);
    gang(&mut world, "g", 2, |pod| pod.annotate(keys::TOGETHER, "rack"));
    world.settle(0);
    world.settle(60);
    bind(&mut world, &["a"]);
    assert_eq!(fits(&world, "a"), [true]);
    for seconds in [900, 1, 900] {
        world.settle(seconds);
    }
    assert_eq!(fits(&world, "a"), [false; 2]);
}

#[test]
fn a_wait_for_quota_does_not_end_a_withdrawn_orders_backoff() {
    let mut world = world([node("a", 2)], WHOLE, Some(4));
    gang(&mut world, "g", 4, |pod| pod);
    for seconds in [0, 60, 1, 900, 1] {
        world.settle(seconds);
    }
    world.create(member("other", "o"));
    world.settle(1);
    world.edit("g0", |pod| pod.label("touched", "yes"));
    world.settle(1);
    world.delete("other");
    for _ in 0..3 {
        world.settle(1);
    }
    assert!(placeholders(&world).is_empty() && world.reasons("g0").contains(&"WaitingForQuota"));
}
