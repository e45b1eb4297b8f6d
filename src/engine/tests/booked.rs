//! Booked pods, and the quota and room that are held for them.

use serde_json::json;

use crate::model::{ReservationId, Resources, keys};
use crate::reservation::{BookedStage, Booking, Period, Shifts};
use crate::samples::{Sample, at, compile, node, pod};
use crate::sim::World;

pub fn world(node_cpus: u32, max: u32, settings: &str) -> World {
    let queues =
        format!("partitions: [{{queues: [{{name: q, resources: {{max: {{vcore: {max}}}}}}}]}}]");
    let policy = format!("reservations: {{{settings}}}");
    let mut world = World::new([node("a", node_cpus)]);
    world.reload(compile(&[("berth.yaml", &policy), ("queues.yaml", &queues)]).policy.unwrap());
    world
}

/// From second 100 to 1,000.
pub fn book(world: &mut World, name: &str, cpus: u32) {
    let booking = Booking {
        owner: "ana".into(),
        queue: "root.q".into(),
        accepted: at(0),
        stages: vec![BookedStage::new("s", Resources::from_pairs("cpu=1").unwrap())],
        periods: vec![Period {
            stage: 0,
            span: at(100).as_second()..at(1000).as_second(),
            count: cpus,
        }],
        shifts: Shifts::Listed(vec![0]),
        recurs: false,
    };
    let namespace = pod("").facts().id.namespace;
    world.book(ReservationId { namespace, name: name.into() }, Some(booking));
}

pub fn queued(name: &str, cpus: u32) -> Sample {
    let size = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpus}}}]}});
    pod(name).with(size).annotate(keys::USER, "ana").annotate(keys::ASSIGNED_QUEUE, "root.q")
}

/// Oldest first.
pub fn fill(world: &mut World, sizes: &[u32]) {
    for (n, cpus) in sizes.iter().enumerate() {
        world.create(queued(&format!("p{n}"), *cpus).on("a"));
        world.settle(1);
    }
}

#[test]
fn room_whose_pod_has_come_is_not_given_back() {
    let mut world = world(1, 64, "claimTime: 10s");
    fill(&mut world, &[1]);
    book(&mut world, "r", 1);
    world.create(queued("mine", 1).gated().annotate(keys::RESERVATION, "r"));
    world.settle(1);
    assert_eq!(world.outcome("mine"), "gated");
    world.settle(100);
    world.settle(100);
    assert_eq!(world.engine.shortages().count(), 1);
}

/// Its period is open, and it has quota and no node.
fn booked_pod_without_node() -> World {
    let mut world = world(2, 4, "reclaim: Never");
    fill(&mut world, &[2]);
    book(&mut world, "r", 1);
    world.create(booked("mine", 1).annotate(keys::MAX_PER_NODE, "1"));
    world.settle(100);
    assert!(world.annotation("mine", keys::WAITING).unwrap().contains("quota"));
    world
}

#[test]
fn a_booked_pod_with_no_node_gives_its_quota_back_under_a_lowered_limit() {
    let mut world = booked_pod_without_node();
    let queues = "partitions: [{queues: [{name: q, resources: {max: {vcore: 2}}}]}]";
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    world.put_node(node("b", 8));
    world.settle(1);
    assert_eq!(world.outcome("mine"), "gated");
    world.delete("p0");
    world.settle(1);
    assert_ne!(world.outcome("mine"), "gated");
}

#[test]
fn a_booked_pod_with_no_node_waits_again_once_its_reservation_is_deleted() {
    let mut world = booked_pod_without_node();
    world.book(world.api.pods["mine"].facts.reservation().unwrap(), None);
    world.put_node(node("b", 8));
    world.settle(1);
    assert_eq!(world.outcome("mine"), "gated");
    assert!(!world.annotation("mine", keys::WAITING).unwrap().contains("quota"));
}

#[test]
fn a_pod_whose_stage_is_over_has_no_quota_without_a_node_and_orders_one() {
    let mut world = booked_pod_without_node();
    world.settle(900);
    world.settle(1);
    assert!(world.reasons("mine").contains(&"ReservationOver"));
    assert!(!world.annotation("mine", keys::WAITING).unwrap().contains("quota"));
    assert_eq!(world.api.placeholders.len(), 1);
}

#[test]
fn a_booking_whose_queue_has_left_the_file_is_not_honoured() {
    let mut world = world(4, 4, "");
    book(&mut world, "r", 1);
    world.settle(101);
    assert_eq!(world.engine.shortages().count(), 0);
    let others = "partitions: [{queues: [{name: other}]}]";
    world.reload(compile(&[("queues.yaml", others)]).policy.unwrap());
    // The second is after the time to claim it.
    for seconds in [1, 400] {
        world.settle(seconds);
        let why: Vec<_> = world.engine.shortages().map(|(_, why)| why).collect();
        assert_eq!(why, ["its queue root.q is no longer a leaf queue in queues.yaml"]);
    }
}

#[test]
fn a_booking_whose_queue_has_left_the_file_gives_its_nodes_back() {
    let mut world = world(1, 4, "");
    book(&mut world, "r", 1);
    world.settle(1);
    assert!(world.engine.cache().has_held_room());
    let others = "partitions: [{queues: [{name: other}]}]";
    world.reload(compile(&[("queues.yaml", others)]).policy.unwrap());
    world.settle(1);
    assert!(!world.engine.cache().has_held_room());
}

#[test]
fn a_booking_whose_queue_has_left_the_file_keeps_no_lasting_pod_out() {
    let reload = |world: &mut World, queues: &str| {
        let queues = format!("partitions: [{{queues: [{queues}]}}]");
        let files = [("berth.yaml", "reservations: {leadTime: 60s}"), ("queues.yaml", &queues)];
        world.reload(compile(&files).policy.unwrap());
        world.settle(1);
    };
    let mut world = world(1, 4, "leadTime: 60s");
    book(&mut world, "r", 1);
    reload(&mut world, "{name: q}, {name: other}");
    world.create(queued("theirs", 1).annotate(keys::ASSIGNED_QUEUE, "root.other").gated());
    world.settle(1);
    assert_eq!(world.outcome("theirs"), "gated");
    reload(&mut world, "{name: other}");
    assert_ne!(world.outcome("theirs"), "gated");
}

#[test]
fn a_deadline_does_not_let_a_pod_jump_the_line() {
    let mut world = world(64, 3, "");
    fill(&mut world, &[2]);
    book(&mut world, "r", 1);
    world.settle(1);
    world.create(queued("first", 2).gated());
    world.create(
        queued("second", 2).gated().with(json!({"spec": {"activeDeadlineSeconds": 100_000}})),
    );
    world.settle(1);
    world.delete("p0");
    world.settle(1);
    assert_eq!(["first", "second"].map(|name| world.outcome(name) == "gated"), [false, true]);
}

pub fn booked(name: &str, cpus: u32) -> Sample {
    queued(name, cpus).gated().annotate(keys::RESERVATION, "r")
}

pub fn evicted(world: &World) -> String {
    let mut names: Vec<_> = world.api.evicted.iter().map(|pod| pod.id.name().to_string()).collect();
    names.sort_unstable();
    names.join(" ")
}

pub fn tainted(name: &str, cpus: u32) -> Sample {
    node(name, cpus).with(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}))
}

#[test]
fn an_empty_tainted_node_is_no_room_for_a_booking() {
    for is_created_early in [true, false] {
        let mut world = world(2, 64, "reclaim: Evict");
        world.put_node(tainted("t", 8));
        fill(&mut world, &[1, 1]);
        book(&mut world, "r", 2);
        if is_created_early {
            world.create(booked("mine", 2));
        }
        world.settle(90);
        assert_eq!(evicted(&world), "p0 p1");
        if !is_created_early {
            world.create(booked("mine", 2));
        }
        world.settle(10);
        assert_eq!(world.outcome("mine"), "nominated=a");
    }
}

#[test]
fn a_booking_whose_room_cannot_be_reclaimed_is_not_honoured_for_a_tainted_node() {
    let mut world = world(2, 64, "");
    world.put_node(tainted("t", 8));
    fill(&mut world, &[1, 1]);
    book(&mut world, "r", 2);
    world.settle(100);
    assert_eq!(world.engine.shortages().count(), 1);
}

#[test]
fn a_booking_for_a_tainted_pool_is_held_there() {
    let tolerant = json!({"spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}});
    // One is too large for the other nodes, and the other's pod is there to be asked.
    for (cpus, is_created_early) in [(8, false), (2, true)] {
        let mut world = world(2, 64, "reclaim: Evict");
        world.put_node(tainted("t", 8));
        fill(&mut world, &[1, 1]);
        let mine = booked("mine", cpus).with(tolerant.clone());
        if is_created_early {
            world.create(mine.clone());
        }
        book(&mut world, "r", cpus);
        world.settle(0);
        world.create(queued("rival", 8).gated().with(tolerant.clone()));
        world.settle(90);
        assert_eq!(world.outcome("rival"), "gated");
        if !is_created_early {
            world.create(mine);
        }
        world.settle(10);
        assert_eq!((world.outcome("mine"), evicted(&world).as_str()), ("nominated=t", ""));
    }
}

#[test]
fn a_hold_moves_when_its_node_is_taken_or_cordoned() {
    for by_cordon in [true, false] {
        let mut world = world(4, 64, "");
        world.put_node(node("b", 2));
        book(&mut world, "r", 2);
        world.settle(0);
        if by_cordon {
            world.put_node(node("a", 4).with(json!({"spec": {"unschedulable": true}})));
        } else {
            world.create(queued("intruder", 4).on("a"));
        }
        world.create(queued("rival", 1).gated());
        world.settle(1);
        assert_eq!(world.outcome("rival"), "gated");
        world.create(booked("mine", 2));
        world.settle(100);
        assert_eq!(world.outcome("mine"), "nominated=b");
    }
}

#[test]
fn a_deadline_lets_a_pod_into_booked_capacity_only_if_it_comes_before_the_start() {
    let mut world = world(3, 8, "leadTime: 1s");
    book(&mut world, "r", 2);
    for (name, seconds) in [("first", 5000), ("second", 5000), ("brief", 50)] {
        world.create(
            queued(name, 1).gated().with(json!({"spec": {"activeDeadlineSeconds": seconds}})),
        );
        world.settle(1);
    }
    assert_eq!(
        ["first", "second", "brief"].map(|name| world.outcome(name)),
        ["unplaced", "gated", "unplaced"]
    );
}

pub fn replica(name: &str, node: &str) -> Sample {
    queued(name, 1).owned_by("ReplicaSet", "web").label("app", "web").on(node)
}

/// One container, from second 100.
pub fn book_container(world: &mut World, cpus: u32) {
    book(world, "r", 1);
    let (id, booking) = world.bookings.pop_first().unwrap();
    let stages =
        vec![BookedStage::new("s", Resources::from_pairs(&format!("cpu={cpus}")).unwrap())];
    world.book(id, Some(Booking { stages, ..Booking::clone(&booking) }));
}
