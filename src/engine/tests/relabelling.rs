//! Pods and gangs that exist while their namespace gets queues, or loses them.

use super::workloads::{WHOLE, driver, gated, member, world};
use crate::model::{Quantity, keys};
use crate::samples::{Sample, compile, node, pod};
use crate::sim::World;

/// `root.q` takes every pod, and has `max` CPUs.
fn select(world: &mut World, is_selected: bool, max: u32) {
    select_with(world, is_selected, &format!("resources: {{max: {{vcore: {max}}}}}"));
}

fn select_with(world: &mut World, is_selected: bool, limit: &str) {
    let selector =
        if is_selected { "{clusterLimit: true}" } else { "{namespaceLabels: {queued: 'yes'}}" };
    let queues = format!(
        "partitions: [{{placementrules: [{{name: fixed, value: root.q}}], \
         queues: [{{name: q, submitacl: '*', {limit}}}]}}]"
    );
    let policy = format!("{WHOLE}\nqueues: {selector}");
    let compiled = compile(&[("berth.yaml", &policy), ("queues.yaml", &queues)]);
    world.reload(compiled.policy.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics)));
    world.settle(1);
}

fn unqueued(name: &str) -> Sample {
    pod(name).gated().annotate(keys::APP_ID, "g")
}

fn of_two(pod: Sample) -> Sample {
    pod.annotate(keys::GANG_SIZE, "2")
}

/// Each story has to hold whether or not a new leader takes over at `restart`.
fn with_and_without_restarts(story: impl Fn(&dyn Fn(&mut World))) {
    story(&|_| ());
    story(&World::restart);
}

#[test]
fn pods_that_wait_when_their_namespace_gets_queues_keep_to_its_limit() {
    let one_per_node = |pod: Sample| pod.annotate(keys::MAX_PER_NODE, "1").owned_by("Job", "j");
    for asks in [&one_per_node as &dyn Fn(Sample) -> Sample, &of_two] {
        with_and_without_restarts(|restart| {
            let mut world = world([], WHOLE, None);
            select(&mut world, false, 2);
            for name in ["p0", "p1"] {
                world.create(asks(unqueued(name)));
            }
            world.settle(5);
            world.create(pod("running").on("a"));
            world.create(pod("running-too").on("a"));
            select(&mut world, true, 2);
            restart(&mut world);
            for name in ["a", "b"] {
                world.put_node(node(name, 9));
            }
            world.settle(5);
            assert_eq!(gated(&world), "p0 p1");

            world.delete("running");
            world.delete("running-too");
            world.settle(5);
            assert_eq!(gated(&world), "");
            assert_eq!(world.annotation("p1", keys::ASSIGNED_QUEUE), Some("root.q"));
            restart(&mut world);
            world.create(member("next", "other"));
            world.settle(1);
            assert_eq!(gated(&world), "next", "they count before they are bound");
        });
    }
}

#[test]
fn a_waiting_pod_that_no_rule_places_still_starts() {
    let mut world = world([node("a", 2)], WHOLE, Some(1));
    for name in ["p0", "p1"] {
        world.create(of_two(unqueued(name)));
    }
    world.settle(5);
    assert_eq!(gated(&world), "");
}

#[test]
fn a_waiting_gang_is_completed_by_a_pod_from_the_other_side_of_the_change() {
    for gets_queues in [true, false] {
        with_and_without_restarts(|restart| {
            let mut world = world([node("a", 9)], WHOLE, None);
            let mut pods = [of_two(unqueued("plain")), of_two(member("queued", "g"))];
            pods.rotate_left(usize::from(!gets_queues));
            let [first, second] = pods;
            select(&mut world, !gets_queues, 1);
            world.create(first);
            world.settle(5);
            select(&mut world, gets_queues, 1);
            world.create(second);
            restart(&mut world);
            world.settle(5);
            assert_eq!(gated(&world), "plain queued", "together they are over the limit");

            select(&mut world, gets_queues, 2);
            assert_eq!(gated(&world), "");
            assert_eq!(world.annotation("plain", keys::USER), Some("ana"));
            assert_eq!(world.annotation("plain", keys::ASSIGNED_APP), Some("g"));
        });
    }
}

#[test]
fn a_replacement_joins_a_gang_that_started_on_the_other_side_of_the_change() {
    let running = |annotations: &[(&str, &str)]| {
        let own = of_two(pod("g0")).annotate(keys::APP_ID, "g").on("a");
        annotations.iter().fold(own, |pod, (key, value)| pod.annotate(key, value))
    };
    for (running, replacement, max) in [
        (running(&[]), member("replacement", "g"), Some(9)),
        (running(&[(keys::USER, "ana")]), unqueued("replacement"), None),
    ] {
        let mut world = world([node("a", 2)], WHOLE, max);
        world.create(running);
        world.create(of_two(replacement));
        world.settle(5);
        assert_eq!(gated(&world), "");
    }
}

#[test]
fn a_gang_that_waits_for_nodes_gives_its_quota_back_when_ungated_pods_exceed_the_limit() {
    let mut world = world([node("a", 2)], WHOLE, None);
    select(&mut world, true, 3);
    world.create(pod("p0").on("a"));
    for name in ["g0", "g1"] {
        world.create(of_two(member(name, "g")));
    }
    world.settle(5);
    assert_eq!(world.reasons("g0"), ["WaitingForRoom"]);
    world.create(pod("p1").on("a"));
    world.settle(0);
    world.settle(1);
    assert!(world.reasons("g0").contains(&"WaitingForQuota"));
}

#[test]
fn a_running_gang_and_its_replacement_are_one_application_of_the_replacements_user() {
    with_and_without_restarts(|restart| {
        let mut world = world([node("a", 9)], WHOLE, None);
        select_with(&mut world, true, "maxapplications: 1");
        world.create(of_two(pod("running")).annotate(keys::APP_ID, "g").on("a"));
        world.settle(1);
        world.create(of_two(member("replacement", "g")));
        restart(&mut world);
        world.settle(5);
        assert_eq!(gated(&world), "");
        assert_eq!(world.annotation("running", keys::USER), Some("ana"));
    });
}

#[test]
fn an_executor_made_while_the_label_is_off_is_charged_once_in_its_drivers_queue() {
    let mut world = world([node("a", 9)], WHOLE, None);
    select(&mut world, true, 3);
    world.create(driver("x", 1));
    world.settle(1);
    select(&mut world, false, 3);
    let executor = pod("x1").label(keys::SPARK_APP, "x").label(keys::SPARK_ROLE, "executor");
    world.create(executor.on("a"));
    for is_selected in [false, true] {
        world.settle(1);
        select(&mut world, is_selected, 3);
        let used = &world.engine.quotas().tree.get("root.q").unwrap().used;
        assert_eq!((used.resources.cpu, used.applications), (Quantity::units(2), 1));
        assert_eq!(world.annotation("x1", keys::ASSIGNED_QUEUE), Some("root.q"));
        world.restart();
    }
}

#[test]
fn a_gang_replaces_its_pod_though_its_queue_has_too_many_applications() {
    let mut world = world([node("a", 9)], WHOLE, None);
    select_with(&mut world, true, "maxapplications: 1");
    world.create(pod("other").on("a"));
    world.create(of_two(pod("running")).annotate(keys::APP_ID, "g").on("a"));
    world.create(of_two(member("replacement", "g")));
    world.deliver(usize::MAX);
    (0..50).for_each(|_| world.step());
    assert!(world.in_flight.iter().any(|(_, effect)| effect.kind.ungate().is_some()));
}

#[test]
fn a_pod_made_while_the_label_was_off_keeps_its_applications_user_when_the_others_have_gone() {
    let mut world = world([node("a", 9)], WHOLE, None);
    select(&mut world, true, 9);
    world.create(member("first", "web").owned_by("ReplicaSet", "web"));
    world.settle(1);
    world.create(pod("later").owned_by("ReplicaSet", "web").on("a"));
    world.settle(1);
    world.delete("first");
    world.restart();
    world.settle(1);
    let member = world.engine.quotas().member(&"later".into()).unwrap();
    assert_eq!(&*member.assignment().user.name, "ana");
}

fn charged(world: &World, name: &str) -> String {
    let assignment = world.engine.quotas().member(&name.into()).unwrap().assignment();
    format!("{} {}", assignment.queue, assignment.user.name)
}

/// Only ana may submit to `root.q`, which has two CPUs. Her other pod has one of them.
fn gang_from_before_the_label(other_rule: &str) -> World {
    let queues = format!(
        "partitions: [{{placementrules: [{{name: provided}}, {other_rule}], \
         queues: [{{name: old, submitacl: '*'}}, \
         {{name: q, submitacl: ana, resources: {{max: {{vcore: 2}}}}}}]}}]"
    );
    let policy = format!("{WHOLE}\nqueues: {{clusterLimit: true}}");
    let mut world = world([node("a", 9)], WHOLE, None);
    world.reload(compile(&[("berth.yaml", &policy), ("queues.yaml", &queues)]).policy.unwrap());
    world.create(member("other", "other"));
    for name in ["g0", "g1"] {
        let own = pod(name).annotate(keys::GANG_SIZE, "3").annotate(keys::APP_ID, "g");
        world.create(own.annotate(keys::QUEUE, "root.q").on("a"));
    }
    world.settle(1);
    world
}

fn replacement() -> Sample {
    member("new", "g").annotate(keys::GANG_SIZE, "3").annotate(keys::QUEUE, "root.q")
}

#[test]
fn a_running_gang_keeps_its_queue_and_takes_in_a_replacement_from_a_full_one() {
    with_and_without_restarts(|restart| {
        let mut world = gang_from_before_the_label("{name: fixed, value: old}");
        world.create(member("filler", "other"));
        world.settle(1);
        world.create(replacement());
        for _ in 0..2 {
            restart(&mut world);
            world.settle(5);
            assert_eq!(gated(&world), "");
            for name in ["g0", "g1", "new"] {
                assert_eq!(charged(&world, name), "root.old ana");
                assert_eq!(world.annotation(name, keys::ASSIGNED_QUEUE), Some("root.old"));
            }
        }
    });
}

#[test]
fn a_gang_that_runs_in_the_recovery_queue_needs_room_only_for_its_new_pod() {
    with_and_without_restarts(|restart| {
        let mut world = gang_from_before_the_label("");
        world.create(replacement());
        for _ in 0..2 {
            restart(&mut world);
            world.settle(5);
            assert_eq!(gated(&world), "");
            assert_eq!(charged(&world, "g0"), "root.@recovery@ nobody");
            assert_eq!(charged(&world, "new"), "root.q ana");
        }
    });
}

#[test]
fn a_new_leader_charges_a_pod_without_a_submitter_to_the_user_that_the_last_one_chose() {
    let mut world = world([node("a", 9)], WHOLE, None);
    select(&mut world, true, 9);
    let of_web = |pod: Sample| pod.owned_by("ReplicaSet", "web");
    world.create(of_web(pod("oldest")).on("a"));
    world.settle(1);
    let anas = pod("anas").annotate(keys::USER, "ana").annotate(keys::ASSIGNED_QUEUE, "root.q");
    world.create(of_web(anas.annotate(keys::ASSIGNED_APP, "web")).on("a"));
    world.settle(1);
    world.create(of_web(pod("newest")).on("a"));
    world.settle(1);
    world.delete("oldest");
    let before = charged(&world, "newest");
    world.restart();
    world.settle(1);
    assert_eq!(charged(&world, "newest"), before);
}

#[test]
fn an_executor_without_a_submitter_stays_its_drivers_users_when_the_driver_has_gone() {
    with_and_without_restarts(|restart| {
        let mut world = world([node("a", 9)], WHOLE, None);
        select(&mut world, true, 3);
        world.create(driver("x", 1));
        world.settle(1);
        let executor = pod("x1").label(keys::SPARK_APP, "x").label(keys::SPARK_ROLE, "executor");
        world.create(executor.on("a"));
        world.settle(1);
        world.delete("x");
        restart(&mut world);
        world.settle(1);
        assert_eq!(charged(&world, "x1"), "root.q ana");
    });
}
