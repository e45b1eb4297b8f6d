//! A gang starts whole or not at all, and together if it asks.

use serde_json::json;

use super::workloads::{WHOLE, driver, gated, member, running, spark, world};
use crate::engine::Input;
use crate::model::keys;
use crate::samples::{Sample, node};
use crate::sim::World;

pub fn gang(world: &mut World, app: &str, size: u32, shape: impl Fn(Sample) -> Sample) {
    for n in 0..size {
        world.create(shape(of_gang(&format!("{app}{n}"), app, size)));
    }
}

pub fn of_gang(name: &str, app: &str, size: u32) -> Sample {
    member(name, app).annotate(keys::GANG_SIZE, &size.to_string()).owned_by("ReplicaSet", app)
}

pub fn nominee(world: &World, name: &str) -> Option<String> {
    Some(world.api.pods[name].facts.unbound.as_ref()?.nominated.as_ref()?.to_string())
}

/// Answers the effects one at a time, until `is_done`.
pub fn run_until(world: &mut World, is_done: impl Fn(&World) -> bool) {
    while !is_done(world) {
        world.deliver(usize::MAX);
        world.step();
        let (id, effect) = world.in_flight.remove(0);
        let outcome = world.api.execute(&effect, usize::MAX, world.now);
        world.apply(Input::Done(id, outcome));
    }
}

pub fn bind_released(world: &mut World) {
    for name in world.api.pods.keys().cloned().collect::<Vec<_>>() {
        if let Some(node) = nominee(world, &name).filter(|_| world.outcome(&name) != "gated") {
            world.edit(&name, |pod| pod.on(&node));
        }
    }
    world.settle(0);
}

#[test]
fn a_gang_with_a_refused_member_starts_nothing_and_keeps_nothing() {
    let mut world = world([node("a", 3)], WHOLE, Some(3));
    world.api.refused_pods.insert("g2".into());
    gang(&mut world, "g", 3, |pod| pod);
    world.settle(0);
    assert_eq!((gated(&world).as_str(), world.reasons("g2")), ("g0 g1 g2", vec!["GangRefused"]));
    assert_eq!(["g0", "g1"].map(|name| nominee(&world, name)), [None, None]);
    gang(&mut world, "rival", 3, |pod| pod);
    world.settle(0);
    assert_eq!(gated(&world), "g0 g1 g2");

    (0..3).for_each(|n| world.delete(&format!("rival{n}")));
    world.api.refused_pods.clear();
    world.settle(120);
    assert_eq!(gated(&world), "");
}

#[test]
fn a_member_that_is_refused_after_the_commit_keeps_its_room() {
    let mut world = world([node("a", 2)], WHOLE, None);
    gang(&mut world, "g", 2, |pod| pod);
    run_until(&mut world, |world| gated(world) == "g1");
    world.api.refused_pods.insert("g1".into());
    world.create(member("rival", "r"));
    world.settle(0);
    assert_eq!(gated(&world), "g1 rival");
    world.api.refused_pods.clear();
    world.settle(1);
    assert_eq!(world.outcome("g1"), "nominated=a");
}

#[test]
fn the_next_leader_finishes_a_release_before_older_pods_and_over_a_lowered_limit() {
    for (released, max) in [(1, 4), (3, 4), (1, 2)] {
        let mut world = world([node("a", 2), node("b", 2)], WHOLE, Some(4));
        gang(&mut world, "g", 4, |pod| pod);
        run_until(&mut world, |world| gated(world).split(' ').count() == 4 - released);
        let urgent = json!({"spec": {"priority": 9}});
        world.create(member("urgent", "u").with(urgent));
        let lowered = super::workloads::world([], WHOLE, Some(max)).engine.policy().clone();
        world.apply(Input::Policy(lowered));
        world.restart();
        world.settle(0);
        assert_eq!(gated(&world), "urgent");
    }
}

#[test]
fn the_next_leader_clears_the_nominations_of_a_gang_that_had_not_begun_to_go() {
    let mut world = world([node("a", 2)], WHOLE, None);
    gang(&mut world, "g", 2, |pod| pod);
    run_until(&mut world, |world| nominee(world, "g0").is_some());
    world.create(running("intruder", "i", "a"));
    world.restart();
    world.settle(0);
    assert_eq!((gated(&world).as_str(), nominee(&world, "g0")), ("g0 g1", None));
}

#[test]
fn a_draining_leader_finishes_its_gang_and_begins_no_other() {
    let mut world = world([node("a", 9)], WHOLE, None);
    gang(&mut world, "g", 3, |pod| pod);
    run_until(&mut world, |world| gated(world) == "g1 g2");
    world.apply(Input::Draining);
    gang(&mut world, "h", 2, |pod| pod);
    assert!(world.engine.has_gang_under_way());
    world.settle(0);
    assert_eq!((gated(&world).as_str(), world.engine.has_gang_under_way()), ("h0 h1", false));
}

#[test]
fn a_gang_that_stays_partly_bound_is_evicted_only_if_that_costs_its_owner_nothing() {
    for (kind, evicted, reason) in
        [("ReplicaSet", 1, "NodesOrdered"), ("Job", 0, "GangPartlyBound")]
    {
        let mut world = world([node("a", 1), node("b", 1)], WHOLE, None);
        gang(&mut world, "g", 2, |pod| pod.owned_by(kind, "g"));
        world.settle(0);
        bind_released(&mut world);
        world.remove_node("b");
        world.delete("g1");
        world.create(of_gang("again", "g", 2).owned_by(kind, "g"));
        for seconds in [0, 1, 298] {
            world.settle(seconds);
        }
        assert!(world.api.evicted.is_empty());
        world.settle(1);
        assert_eq!(world.api.evicted.len(), evicted);
        assert!(world.reasons("again").contains(&reason), "{:?}", world.reasons("again"));
    }
}

/// Racks of 2, 3, 5 and 4 nodes, the first two in one zone. A node takes one pod.
fn racks() -> Vec<Sample> {
    let racks = [("z0", "a", 2), ("z0", "b", 3), ("z1", "c", 5), ("z1", "d", 4)];
    let nodes = racks.into_iter().flat_map(|(zone, rack, count)| {
        (0..count).map(move |n| node(&format!("{rack}{n}"), 1).in_rack(zone, rack))
    });
    nodes.collect()
}

fn racks_of(world: &World, app: &str) -> String {
    let names = world.api.pods.keys().filter(|name| name.starts_with(app));
    let mut racks: Vec<_> = names.filter_map(|name| nominee(world, name)?.chars().next()).collect();
    racks.sort_unstable();
    String::from_iter(racks)
}

#[test]
fn a_gang_takes_the_tightest_rack_and_its_replacements_follow_it() {
    let mut world = world(racks(), WHOLE, None);
    let together = |pod: Sample| pod.annotate(keys::TOGETHER, "rack");
    gang(&mut world, "g", 3, together);
    gang(&mut world, "h", 3, |pod| together(pod).annotate(keys::RACKS, "a,c"));
    world.settle(0);
    assert_eq!([racks_of(&world, "g"), racks_of(&world, "h")], ["bbb", "ccc"]);
    assert_eq!(world.allowed("g0"), ["b0", "b1", "b2"]);

    world.restart();
    world.remove_node(&nominee(&world, "g0").unwrap());
    world.delete("g0");
    world.create(together(of_gang("g9", "g", 3)));
    world.settle(1);
    assert_eq!(gated(&world), "g9");
    // With none left to follow, it chooses again.
    for n in 1..3 {
        world.delete(&format!("g{n}"));
        world.create(together(of_gang(&format!("g1{n}"), "g", 3)));
    }
    world.settle(1);
    assert_eq!(racks_of(&world, "g"), "ddd");
}

#[test]
fn a_gang_widens_on_one_clock_and_takes_the_fewest_racks() {
    let cases = [
        (7, "none", 99, ""),
        (7, "zone", 3, "cccccdd"),
        (11, "zone", 99, ""),
        (11, "any", 6, "aacccccdddd"),
    ];
    for (size, relax_to, seconds, expected) in cases {
        let mut world = world(racks(), WHOLE, None);
        gang(&mut world, "g", size, |pod| {
            pod.annotate(keys::TOGETHER, "rack").annotate(keys::RELAX_TO, relax_to)
        });
        world.settle(0);
        world.settle(seconds - 1);
        assert_eq!(racks_of(&world, "g"), "");
        world.settle(1);
        assert_eq!(racks_of(&world, "g"), expected);
    }
}

#[test]
fn a_driver_keeps_its_executors_in_its_rack() {
    let mut world = world(racks(), WHOLE, None);
    world.create(driver("x", 3).annotate(keys::TOGETHER, "rack"));
    world.settle(0);
    world.create(spark("x1", "x", "executor"));
    world.settle(0);
    assert_eq!(world.allowed("x1"), ["d0", "d1", "d2", "d3"]);
}

#[test]
fn a_driver_that_cannot_start_loses_its_hold_for_good() {
    let mut world = world([node("a", 9)], WHOLE, Some(3));
    world.create(driver("x", 2));
    world.settle(0);
    let waiting = |reason: &str| json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}});
    world.edit("x", |pod| pod.on("a").with(waiting("ImagePullBackOff")));
    world.create(driver("y", 1));
    world.settle(0);
    world.settle(29);
    assert_eq!(gated(&world), "y");
    world.settle(1);
    assert_eq!((gated(&world).as_str(), world.reasons("x")), ("", vec!["DriverCannotStart"]));
    world.edit("x", |pod| pod.with(waiting("ContainerCreating")));
    world.restart();
    world.settle(0);
    assert_eq!(world.engine.cache().holds().count(), 1);
}

#[test]
fn a_gang_that_the_nodes_can_no_longer_run_keeps_no_later_one_from_quota() {
    let mut world = world([node("a", 2), node("b", 9)], WHOLE, Some(5));
    (0..2).for_each(|n| world.create(running(&format!("f{n}"), "f", "a")));
    gang(&mut world, "g", 4, |pod| pod);
    world.settle(1);
    world.put_node(node("b", 1));
    world.settle(1);
    gang(&mut world, "later", 1, |pod| pod);
    world.settle(1);
    world.settle(1);
    assert_eq!(gated(&world), "g0 g1 g2 g3");
}

#[test]
fn one_member_that_asks_keeps_the_whole_gang_together() {
    let mut world = world(racks(), WHOLE, None);
    world.create(of_gang("g-head", "g", 6));
    (0..5).for_each(|n| {
        world.create(of_gang(&format!("g{n}"), "g", 6).annotate(keys::TOGETHER, "rack"))
    });
    gang(&mut world, "typo", 2, |pod| pod.annotate(keys::TOGETHER, "rakc"));
    world.settle(0);
    assert_eq!(
        (racks_of(&world, "g").as_str(), world.reasons("typo0")),
        ("", vec!["UnknownTopology"])
    );
}

#[test]
fn succeeded_pods_count_only_for_their_own_run_whose_last_pods_stay_together() {
    for (owner, expected) in [("g", "bbb"), ("next-night", "")] {
        let mut world = world(racks(), WHOLE, None);
        let id = of_gang("done", "g", 4).facts().workload_id().cloned().unwrap();
        world.api.finished.insert(id.app.clone(), 4);
        for n in 0..3 {
            let pod = of_gang(&format!("g{n}"), "g", 4).owned_by("Job", owner);
            world.create(pod.annotate(keys::TOGETHER, "rack"));
        }
        world.settle(0);
        world.settle(3);
        assert_eq!(racks_of(&world, "g"), expected);
    }
}

#[test]
fn a_gang_with_affinity_to_itself_finds_the_rack_that_has_room() {
    let mut world = world(racks(), WHOLE, None);
    let term =
        json!({"topologyKey": "berth.dev/rack", "labelSelector": {"matchLabels": {"app": "g"}}});
    let affinity =
        json!({"spec": {"affinity": {"podAffinity": {crate::model::target::REQUIRED: [term]}}}});
    gang(&mut world, "g", 5, |pod| pod.label("app", "g").with(affinity.clone()));
    world.settle(0);
    assert_eq!(racks_of(&world, "g"), "ccccc");
}

#[test]
fn a_gang_whose_pod_waits_for_a_claim_is_not_called_incomplete() {
    let mut world = world([node("a", 2)], WHOLE, None);
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    world.create(of_gang("g0", "g", 2).with(json!({"spec": {"volumes": [claim]}})));
    world.create(of_gang("g1", "g", 2));
    world.settle(0);
    world.settle(5);
    assert_eq!(world.reasons("g1"), ["GangNotReady"]);
    assert!(world.api.events.iter().any(|event| event.0 == "g1" && event.2.contains("g0")));
}
