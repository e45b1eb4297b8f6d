//! What a waiting pod and its owner are told.

use super::gangs::gang;
use super::workloads::{WHOLE, member, world};
use crate::engine::Input;
use crate::samples::node;
use crate::sim::World;

fn wait(world: &mut World, minutes: i64) {
    for _ in 0..minutes {
        world.settle(60);
        world.apply(Input::Expire);
    }
    world.settle(0);
}

#[test]
fn a_gangs_owner_is_told_once_however_many_pods_wait() {
    let mut world = world([node("a", 8)], WHOLE, Some(4));
    world.create(member("holder", "h"));
    world.settle(0);
    gang(&mut world, "g", 4, |pod| pod);
    world.settle(5);
    assert_eq!(world.reasons("ReplicaSet/g"), ["WaitingForQuota"]);
}

#[test]
fn a_reason_is_given_again_before_its_event_expires_and_only_while_it_holds() {
    let mut world = world([node("a", 8)], WHOLE, Some(1));
    world.create(member("holder", "h"));
    world.settle(0);
    world.create(member("waiter", "w"));
    wait(&mut world, 45);
    assert_eq!(world.reasons("waiter"), ["WaitingForQuota"]);
    wait(&mut world, 14);
    assert_eq!(world.reasons("waiter"), ["WaitingForQuota"; 2]);
    world.delete("holder");
    wait(&mut world, 120);
    assert_eq!(world.reasons("waiter").len(), 2);
}
