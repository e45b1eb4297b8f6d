//! Which pods are evicted for a Reservation, and which are spared.

use serde_json::json;

use super::booked::{book, evicted, fill, queued, replica, tainted, world};
use super::workloads::{WHOLE, driver};
use crate::model::{ReservationId, keys};
use crate::samples::{Sample, compile, node, pod};
use crate::sim::World;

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
