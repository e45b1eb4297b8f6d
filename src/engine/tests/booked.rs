use serde_json::json;

use super::workloads::{WHOLE, driver};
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
fn fill(world: &mut World, sizes: &[u32]) {
    for (n, cpus) in sizes.iter().enumerate() {
        world.create(queued(&format!("p{n}"), *cpus).on("a"));
        world.settle(1);
    }
}

#[test]
fn quota_is_reclaimed_from_no_more_pods_than_are_needed() {
    for (sizes, bookings, left) in
        [(&[4, 1, 1, 1][..], &[4][..], "p1 p2 p3"), (&[1; 5], &[2, 2], "p0")]
    {
        let mut world = world(64, sizes.iter().sum(), "reclaim: Evict");
        fill(&mut world, sizes);
        for (n, cpus) in bookings.iter().enumerate() {
            book(&mut world, &format!("r{n}"), *cpus);
        }
        world.settle(1);
        assert_eq!(world.api.pods.len(), sizes.len(), "nothing goes before reclaimTime");
        world.settle(60);
        assert_eq!(world.api.pods.keys().cloned().collect::<Vec<_>>().join(" "), left);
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
fn nothing_is_evicted_for_a_booking_whose_queue_has_left_the_file() {
    let mut world = world(1, 4, "reclaim: Evict");
    fill(&mut world, &[1]);
    book(&mut world, "r", 1);
    let others = "partitions: [{queues: [{name: other}]}]";
    let files = [("berth.yaml", "reservations: {reclaim: Evict}"), ("queues.yaml", others)];
    world.reload(compile(&files).policy.unwrap());
    for _ in 0..3 {
        world.settle(50);
    }
    assert_eq!((world.api.evicted.len(), world.engine.shortages().count()), (0, 1));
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

fn tainted(name: &str, cpus: u32) -> Sample {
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
fn reclaiming_takes_low_priorities_first_and_gangs_whole_or_not_at_all() {
    let priority = |value: i32| json!({"spec": {"priority": value}});
    let of_gang =
        |name| queued(name, 1).annotate(keys::GANG_SIZE, "2").annotate(keys::APP_ID, "gang");
    let protected =
        |pod: Sample| pod.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
    let cases = [
        (vec![queued("old", 1), queued("new", 1).with(priority(10))], "old"),
        (vec![queued("high", 1).with(priority(10)), of_gang("g1"), of_gang("g2")], "g1 g2"),
        (vec![queued("lone", 1), of_gang("g1"), of_gang("g2")], "lone"),
        (
            vec![
                queued("lone", 1).with(priority(5)),
                of_gang("g1"),
                of_gang("g2").with(priority(10)),
            ],
            "lone",
        ),
        (vec![protected(of_gang("g1")), of_gang("g2")], ""),
        (vec![queued("critical", 1).with(priority(2_000_000_000))], ""),
    ];
    for (pods, victims) in cases {
        let mut world = world(pods.len().try_into().unwrap(), 64, "reclaim: Evict");
        for pod in pods {
            world.create(pod.on("a"));
            world.settle(1);
        }
        book(&mut world, "r", 1);
        world.settle(90);
        assert_eq!(evicted(&world), victims);
    }
}

#[test]
fn nothing_is_evicted_for_quota_that_no_node_could_use() {
    let mut world = world(2, 2, "reclaim: Evict");
    world.put_node(tainted("t", 8));
    world.create(pod("unmanaged").with(json!({"metadata": {"namespace": "kube-system"}, "spec": {"containers": [{"resources": {"requests": {"cpu": 2}}}]}})).on("a"));
    world.create(queued("elsewhere", 2).on("t"));
    book(&mut world, "r", 1);
    world.settle(100);
    assert_eq!((evicted(&world).as_str(), world.engine.shortages().count()), ("", 1));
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
fn booked_pods_are_nominated_before_an_eviction_frees_room_that_a_pending_pod_could_take() {
    let mut world = world(1, 8, "");
    world.create(queued("running", 1).owned_by("ReplicaSet", "web").on("a"));
    world.create(queued("pending", 1).owned_by("ReplicaSet", "web").gated());
    world.settle(1);
    world.fail_for("pending", "1 Insufficient cpu");
    book(&mut world, "r", 1);
    world.create(queued("booked", 1).gated().annotate(keys::RESERVATION, "r"));
    world.settle(1);
    assert_eq!(world.reasons("running"), ["WillBeReclaimed"]);
    let nominee =
        |world: &World| world.api.pods["booked"].sample.0["status"]["nominatedNodeName"].clone();

    world.api.refused_pods.insert("booked".into());
    world.settle(40);
    assert_eq!(evicted(&world), "");
    world.api.refused_pods.clear();
    world.settle(1);
    assert_eq!((evicted(&world).as_str(), nominee(&world)), ("running", json!("a")));

    world.book(ReservationId { namespace: "default".into(), name: "r".into() }, None);
    world.settle(1);
    assert_eq!(nominee(&world), json!(null));
}

#[test]
fn a_booking_takes_no_other_queue_below_its_guarantee_and_says_that_it_lacks_room() {
    let queues =
        "partitions: [{queues: [{name: q}, {name: other, resources: {guaranteed: {vcore: 3}}}]}]";
    let mut world = World::new([node("a", 4)]);
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    for n in 0..4 {
        let replica = queued(&format!("p{n}"), 1).owned_by("ReplicaSet", "web").on("a");
        world.create(replica.annotate(keys::ASSIGNED_QUEUE, "root.other"));
    }
    book(&mut world, "r", 2);
    world.settle(1);
    assert_eq!(world.engine.shortages().count(), 1);
    world.api.grace_period = jiff::SignedDuration::from_secs(30);
    for seconds in [60, 1, 1, 1] {
        world.settle(seconds);
    }
    assert_eq!(world.api.evicted.len(), 1);
}

#[test]
fn a_booking_evicts_no_pod_on_account_of_executors_that_have_yet_to_come() {
    let queues =
        "partitions: [{queues: [{name: q}, {name: spark, resources: {guaranteed: {vcore: 3}}}]}]";
    let mut world = World::new([node("a", 3), node("b", 2)]);
    world.reload(compile(&[("berth.yaml", WHOLE), ("queues.yaml", queues)]).policy.unwrap());
    let in_spark = |pod: Sample| pod.annotate(keys::ASSIGNED_QUEUE, "root.spark");
    for name in ["r0", "r1"] {
        world.create(in_spark(replica(name, "b")));
    }
    world.create(in_spark(driver("x", 2)));
    world.settle(1);
    world.edit("x", |pod| pod.on("a"));
    book(&mut world, "r", 2);
    for seconds in [1, 60, 1] {
        world.settle(seconds);
    }
    assert_eq!(evicted(&world), "", "only 3 CPUs run there");
}

#[test]
fn a_booking_spares_a_queue_that_has_preemption_disabled() {
    let queues = "partitions: [{queues: [{name: q}, {name: safe, properties: {preemption.policy: disabled}}]}]";
    let mut world = World::new([node("a", 2)]);
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    for queue in ["q", "safe"] {
        let replica = queued(queue, 1).owned_by("ReplicaSet", queue).on("a");
        world.create(replica.annotate(keys::ASSIGNED_QUEUE, &format!("root.{queue}")));
    }
    book(&mut world, "r", 2);
    world.settle(1);
    world.settle(60);
    assert_eq!(world.api.pods.keys().collect::<Vec<_>>(), ["safe"]);
    assert_eq!(world.engine.shortages().count(), 1);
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

#[test]
fn nothing_is_evicted_from_a_node_that_an_anti_affinity_closes_to_the_booked_pod() {
    let mut world = world(1, 8, "");
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "job"}}, "topologyKey": keys::HOSTNAME});
    let apart = json!({"spec": {"affinity": {"podAntiAffinity": {crate::model::target::REQUIRED: [term]}}}});
    world.create(queued("loner", 0).with(apart).on("a"));
    world.create(queued("replica", 1).owned_by("ReplicaSet", "web").on("a"));
    world.create(queued("booked", 1).gated().label("app", "job").annotate(keys::RESERVATION, "r"));
    book(&mut world, "r", 1);
    world.settle(50);
    assert_eq!((evicted(&world).as_str(), world.engine.shortages().count()), ("", 1));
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
