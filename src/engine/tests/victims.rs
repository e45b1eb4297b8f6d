//! Which pods a plan evicts, and which rules stop it.

use serde_json::json;

use super::preemption::{
    DELAY, QUEUES, claim, evicted, fill, in_gang, of_spark, queued, why_not, world,
};
use crate::cache::WatchEvent;
use crate::engine::Input;
use crate::model::keys;
use crate::model::target::REQUIRED;
use crate::samples::{Sample, node};

#[test]
fn a_spark_application_loses_spare_executors_then_its_minimum_then_its_driver() {
    let mut world = world(&[5], QUEUES);
    let driver = of_spark(queued("driver", "lent", 1), "app", "driver").gated();
    world.create(driver.annotate(keys::EXECUTORS, "2").annotate(keys::EXECUTOR_RESOURCES, "cpu=1"));
    world.settle(0);
    world.edit("driver", |pod| pod.on("n0"));
    for n in 0..3 {
        world.create(
            of_spark(queued(&format!("executor{n}"), "lent", 1), "app", "executor").on("n0"),
        );
    }
    world.settle(1);
    world.create(queued("plain", "other", 1).on("n0"));
    let mut taken = Vec::new();
    for n in 0..5 {
        let name = format!("claimant{n}");
        claim(&mut world, queued(&name, "owner", 1));
        assert_eq!(
            world.outcome(&name),
            "nominated=n0",
            "the application's own hold is in the way"
        );
        world.edit(&name, |pod| pod.on("n0"));
        taken.push(world.api.evicted[n].id.name().trim_end_matches(char::is_numeric).to_owned());
    }
    assert_eq!(taken, ["plain", "executor", "executor", "executor", "driver"]);
}

#[test]
fn a_driver_claims_with_its_executors() {
    let mut world = world(&[2, 2, 2], QUEUES);
    for node in ["n0", "n1", "n2"] {
        fill(&mut world, "lent", node, 2);
    }
    let driver = of_spark(queued("driver", "owner", 1), "app", "driver");
    claim(
        &mut world,
        driver.annotate(keys::EXECUTORS, "2").annotate(keys::EXECUTOR_RESOURCES, "cpu=2"),
    );
    world.create(queued("replacement", "lent", 1).gated());
    world.settle(1);
    assert_eq!((evicted(&world).len(), world.outcome("replacement")), (5, "gated"));
    assert_ne!(world.outcome("driver"), "gated");
}

#[test]
fn a_gang_that_has_to_be_in_one_rack_evicts_in_one_rack() {
    let mut world = world(&[], QUEUES);
    for n in 0..6 {
        world.put_node(node(&format!("n{n}"), 3).in_rack("z", &format!("r{}", n / 2)));
        // One node of each rack would be the cheapest.
        fill(&mut world, "lent", &format!("n{n}"), [1, 3, 2, 3, 2, 3][n]);
    }
    for n in 0..2 {
        world.create(
            in_gang(queued(&format!("g{n}"), "owner", 3), "g", 2)
                .annotate(keys::TOGETHER, "rack")
                .gated(),
        );
    }
    world.settle(0);
    world.settle(DELAY);
    assert_eq!(evicted(&world), ["lent-n0-0", "lent-n1-0", "lent-n1-1", "lent-n1-2"]);
    assert_ne!(world.outcome("g1"), "gated");
}

#[test]
fn a_pod_that_the_claimant_needs_beside_it_is_no_victim() {
    let mut world = world(&[2], QUEUES);
    world.create(queued("older", "lent", 1).on("n0"));
    world.settle(1);
    world.create(queued("cache", "lent", 1).label("app", "cache").on("n0"));
    let term = json!({"labelSelector": {"matchLabels": {"app": "cache"}}, "namespaces": ["lent"], "topologyKey": keys::HOSTNAME});
    claim(
        &mut world,
        queued("claimant", "owner", 1)
            .with(json!({"spec": {"affinity": {"podAffinity": {REQUIRED: [term]}}}})),
    );
    assert_eq!(evicted(&world), ["older"]);
}

#[test]
fn a_guarantee_is_kept_only_on_what_is_short() {
    let queues = "[{name: lent, resources: {guaranteed: {vcore: 8, example.com/gpu: 1}}},
        {name: owner, resources: {guaranteed: {example.com/gpu: 1}}}]";
    let with_gpu = |pod: Sample| {
        pod.with(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": 1, "example.com/gpu": 1}}}]}}))
    };
    let mut world = world(&[], queues);
    for (name, cpus) in [("n0", 1), ("n1", 8)] {
        world.put_node(
            node(name, cpus).with(json!({"status": {"allocatable": {"example.com/gpu": 1}}})),
        );
    }
    world.create(with_gpu(queued("older", "lent", 1)).on("n1"));
    world.settle(1);
    // Here the claimant would lack CPU too, of which the victim's queue has less than its guarantee.
    world.create(with_gpu(queued("younger", "lent", 1)).on("n0"));
    claim(&mut world, with_gpu(queued("claimant", "owner", 1)));
    assert_eq!(evicted(&world), ["older"]);
}

#[test]
fn a_priority_class_opts_its_pods_out_unless_they_opt_in() {
    let mut world = world(&[3], QUEUES);
    world.apply(Input::Watch(WatchEvent::PriorityClass("dear".into(), false)));
    let dear = |name| {
        queued(name, "lent", 1).with(json!({"spec": {"priorityClassName": "dear"}})).on("n0")
    };
    for pod in [
        queued("plain", "lent", 1).on("n0"),
        dear("willing").annotate(keys::ALLOW_PREEMPTION, "true"),
        dear("youngest"),
    ] {
        world.create(pod);
        world.settle(1);
    }
    claim(&mut world, queued("claimant", "owner", 2));
    assert_eq!(evicted(&world), ["plain", "willing"]);
}

#[test]
fn each_rule_that_stops_a_plan_is_named() {
    type Edit = fn(Sample) -> Sample;
    let same: Edit = |pod| pod;
    let cases: [(Edit, Edit, &str); 6] = [
        (|pod| pod.annotate(keys::SAFE_TO_EVICT, "False"), same, "not safe to evict"),
        (|pod| pod.owned_by("DaemonSet", "d"), same, "system-critical"),
        (|pod| pod.with(json!({"spec": {"priority": 1}})), same, "higher priority"),
        (|pod| pod.label("app", "strict"), same, "PodDisruptionBudget"),
        (same, |pod| pod.with(json!({"spec": {"preemptionPolicy": "Never"}})), "preemptionPolicy"),
        (
            same,
            |pod| pod.with(json!({"spec": {"resourceClaims": [{"name": "gpu"}]}})),
            "ResourceClaims",
        ),
    ];
    for (victim, claimant, words) in cases {
        let mut world = world(&[1], QUEUES);
        world.api.put_budget("lent", "strict", 0);
        world.create(victim(queued("victim", "lent", 1)).on("n0"));
        claim(&mut world, claimant(queued("claimant", "owner", 1)));
        let said = world.api.events.iter().find(|event| event.1 == "CannotPreempt");
        assert!(said.is_some_and(|event| event.2.contains(words)), "{words}: {said:?}");
        assert!(why_not(&world, "claimant").contains(words));
        assert_eq!(evicted(&world).len(), 0);
    }
}

#[test]
fn a_plan_whose_victims_are_still_leaving_takes_no_quota_from_an_admitted_application() {
    let queues = "[{name: p, resources: {max: {vcore: 7}}, queues: [{name: lent}, \
                  {name: spark, resources: {guaranteed: {vcore: 3}}}, \
                  {name: owner, resources: {guaranteed: {vcore: 2}}}]}]";
    let mut world = world(&[20], queues);
    world.api.grace_period = jiff::SignedDuration::from_secs(60);
    let under = |name: &str, queue: &str, cpus| {
        queued(name, queue, cpus).annotate(keys::ASSIGNED_QUEUE, &format!("root.p.{queue}"))
    };
    for n in 0..4 {
        world.create(under(&format!("lent{n}"), "lent", 1).on("n0"));
    }
    let driver = of_spark(under("driver", "spark", 1), "x", "driver").gated();
    world.create(driver.annotate(keys::EXECUTORS, "2").annotate(keys::EXECUTOR_RESOURCES, "cpu=1"));
    world.settle(1);
    world.create(under("claimant", "owner", 2).gated());
    for seconds in [0, DELAY, 1] {
        world.settle(seconds);
    }
    assert_eq!((evicted(&world).len(), world.outcome("claimant")), (2, "gated"));

    for name in ["x1", "x2"] {
        world.create(of_spark(under(name, "spark", 1), "x", "executor").gated());
    }
    world.settle(1);
    assert_eq!([world.outcome("x1"), world.outcome("x2")], ["nominated=n0"; 2]);
}

#[test]
fn quota_that_a_driver_holds_for_executors_does_not_make_its_queue_a_borrower() {
    let queues = "[{name: spark, resources: {guaranteed: {vcore: 3}}}, \
                  {name: owner, resources: {guaranteed: {vcore: 2}}}]";
    let mut world = world(&[5], queues);
    fill(&mut world, "spark", "n0", 2);
    let driver = of_spark(queued("driver", "spark", 1), "x", "driver").gated();
    world.create(driver.annotate(keys::EXECUTORS, "2").annotate(keys::EXECUTOR_RESOURCES, "cpu=1"));
    world.settle(1);
    world.edit("driver", |pod| pod.on("n0"));
    world.create(queued("claimant", "owner", 1).gated());
    for seconds in [0, DELAY, 1] {
        world.settle(seconds);
    }
    assert_eq!(evicted(&world), [""; 0], "only 3 CPUs run there");

    for name in ["x1", "x2"] {
        world.create(of_spark(queued(name, "spark", 1), "x", "executor").on("n0"));
    }
    for seconds in [0, DELAY, 1] {
        world.settle(seconds);
    }
    assert_eq!(evicted(&world).len(), 1);
}

#[test]
fn the_order_in_which_pods_and_nodes_were_seen_does_not_choose_among_equal_victims() {
    for (pods_per_node, are_gangs) in [(4, false), (20, false), (4, true)] {
        let victims = [false, true].map(|is_reversed| {
            let mut world = world(&[], QUEUES);
            let mut all: Vec<_> =
                (0..2 * pods_per_node).map(|n| (n, format!("n{}", n % 2))).collect();
            if is_reversed {
                all.reverse();
            }
            for (n, name) in all {
                world.put_node(node(&name, pods_per_node));
                let own = queued(&format!("p{n}"), "lent", 1).on(&name);
                world.create(if are_gangs { in_gang(own, &format!("g{}", n / 2), 2) } else { own });
            }
            claim(&mut world, queued("claimant", "owner", 1));
            evicted(&world)
        });
        assert!(!victims[0].is_empty());
        assert_eq!(victims[0], victims[1]);
    }
}

#[test]
fn a_gang_that_is_not_in_the_way_is_no_obstacle() {
    let queues = "[{name: lent}, {name: other, resources: {guaranteed: {vcore: 2}}}, \
                  {name: owner, resources: {guaranteed: {vcore: 8}}}]";
    let mut world = world(&[2], queues);
    world.put_node(node("cordoned", 2).with(json!({"spec": {"unschedulable": true}})));
    world.api.put_budget("lent", "strict", 1);
    for n in 0..2 {
        world.create(queued(&format!("p{n}"), "lent", 1).label("app", "strict").on("n0"));
        world.create(in_gang(queued(&format!("g{n}"), "other", 1), "g", 2).on("cordoned"));
    }
    claim(&mut world, queued("claimant", "owner", 2));
    assert_eq!(why_not(&world, "claimant"), "a PodDisruptionBudget forbids it");
}
