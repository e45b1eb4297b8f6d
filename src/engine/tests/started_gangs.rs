//! The pods that still wait once some of their gang have started.

use jiff::SignedDuration;

use super::gangs::{bind_released, gang, nominee, of_gang, run_until};
use super::workloads::{WHOLE, gated, member, running, world};
use crate::engine::{Input, Outcome, Reply};
use crate::model::keys;
use crate::samples::node;
use crate::sim::World;

/// A gang of two runs on `a`, which is full. Its third pod waits for quota.
fn gang_with_a_spare() -> World {
    let mut world = world([node("a", 2)], WHOLE, Some(3));
    gang(&mut world, "g", 2, |pod| pod);
    world.settle(0);
    bind_released(&mut world);
    world.put_node(node("b", 8));
    world.create(running("lasting", "lasting", "b"));
    world.create(of_gang("spare", "g", 2));
    world.settle(5);
    assert_eq!(gated(&world), "spare");
    world
}

#[test]
fn a_spare_pod_waits_for_a_whole_gang_once_the_running_ones_have_failed() {
    let mut world = gang_with_a_spare();
    world.delete("g0");
    world.delete("g1");
    world.settle(5);
    assert_eq!(gated(&world), "spare");
    assert!(world.reasons("spare").contains(&"GangIncomplete"));
    world.create(of_gang("replacement", "g", 2));
    world.settle(1);
    assert_eq!(gated(&world), "");
}

#[test]
fn the_last_pod_of_a_gang_goes_alone_though_those_that_succeeded_are_deleted_before_a_restart() {
    let mut world = gang_with_a_spare();
    let id = world.api.pods["spare"].facts.workload_id().unwrap().clone();
    world.api.finished.insert(id.app.clone(), 2);
    for name in ["g0", "g1"] {
        world.create(running(&format!("after-{name}"), "other", "b"));
        world.delete(name);
    }
    world.settle(5);
    assert_eq!(gated(&world), "spare");
    world.api.finished.clear();
    world.restart();
    world.delete("lasting");
    world.settle(5);
    assert_eq!(gated(&world), "");
}

#[test]
fn the_pods_that_lose_their_node_during_a_release_keep_their_quota_and_go_on_together() {
    for restarts in [false, true] {
        let mut world = world([node("a", 1), node("b", 1), node("c", 1)], WHOLE, Some(3));
        gang(&mut world, "g", 3, |pod| pod);
        run_until(&mut world, |world| gated(world).split(' ').count() == 2);
        let rest: Vec<_> = gated(&world).split(' ').map(String::from).collect();
        for name in &rest {
            world.remove_node(&nominee(&world, name).unwrap());
            // The releases that are under way conflict with this.
            world.edit(name, |pod| pod.label("edited", "yes"));
        }
        world.create(member("stranger", "other"));
        world.settle(1);
        world.settle(1);
        if restarts {
            world.restart();
        }
        world.put_node(node("d", 1));
        world.settle(20);
        assert_eq!(gated(&world), format!("{} stranger", rest.join(" ")));
        world.put_node(node("e", 1));
        world.settle(1);
        assert_eq!(gated(&world), "stranger");
    }
}

#[test]
fn a_replacement_does_not_wait_behind_an_older_gang_that_needs_its_siblings_quota() {
    let mut world = world([node("a", 8)], WHOLE, Some(3));
    gang(&mut world, "g", 2, |pod| pod);
    world.settle(0);
    bind_released(&mut world);
    gang(&mut world, "large", 3, |pod| pod);
    world.settle(1);
    world.delete("g0");
    world.create(of_gang("replacement", "g", 2));
    world.settle(1);
    assert_eq!(gated(&world), "large0 large1 large2");
}

#[test]
fn a_spare_pod_keeps_later_ones_in_its_rack_across_a_restart() {
    let in_rack = |name: &str| of_gang(name, "g", 2).annotate(keys::TOGETHER, "rack");
    let mut world = world([node("a", 3).in_rack("z", "r1")], WHOLE, None);
    for name in ["g0", "g1", "spare"] {
        world.create(in_rack(name));
        world.settle(1);
    }
    bind_released(&mut world);
    world.put_node(node("b", 8).in_rack("z", "r2"));
    world.delete("g0");
    world.delete("g1");
    world.restart();
    world.create(in_rack("later"));
    world.settle(1);
    assert_eq!(world.allowed("later"), ["a"]);
}

#[test]
fn a_spare_pod_does_not_take_the_place_of_the_first_of_several_that_fail_together() {
    for (failed, left) in [(&["g0"][..], ""), (&["g0", "g1"], "spare")] {
        let mut world = gang_with_a_spare();
        for name in failed {
            world.delete(name);
            world.settle(0);
        }
        world.settle(1);
        assert_eq!(gated(&world), left);
    }
}

#[test]
fn pods_that_succeeded_and_lost_their_owner_do_not_count_for_another_owners() {
    let mut world = world([node("a", 2)], WHOLE, None);
    world.create(of_gang("g0", "g", 2));
    world.deliver(usize::MAX);
    world.now += SignedDuration::from_secs(5);
    let (id, _) = world.engine.step(world.now).remove(0);
    world.apply(Input::Done(id, Outcome::Ok(Reply::Finished([(None, 2)].into()))));
    world.settle(1);
    assert_eq!(world.reasons("g0"), ["GangIncomplete"]);
}
