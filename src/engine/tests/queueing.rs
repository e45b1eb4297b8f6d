use serde_json::json;

use crate::engine::Input;
use crate::model::{Quantity, keys};
use crate::samples::{Sample, at, compile, pod};
use crate::sim::World;

const SPARK: &str = "system:serviceaccount:default:spark";

fn configure(world: &mut World, queues: &str) {
    let text = format!(
        "partitions: [{{placementrules: [{{name: provided}}, {{name: tag, value: team, create: true}}],
                        queues: [{{name: root, submitacl: '*', queues: {queues}}}]}}]"
    );
    world.reload(compile(&[("queues.yaml", &text)]).policy.unwrap());
}

fn world(queues: &str) -> World {
    let mut world = World::new([]);
    configure(&mut world, queues);
    world
}

/// As admission leaves it.
fn admitted(name: &str, user: &str, queue: &str) -> Sample {
    let pod = pod(name).gated().with(json!({"spec": {"serviceAccountName": "spark"}}));
    pod.annotate(keys::USER, user).annotate(keys::ASSIGNED_QUEUE, queue)
}

fn pods_in(world: &World, queue: &str) -> Quantity {
    world.engine.quotas().tree.get(queue).map(|queue| queue.used.resources.pods).unwrap_or_default()
}

#[test]
fn the_gate_gives_an_executor_its_drivers_identity_but_not_a_borrower() {
    let mut world = world("[{name: closed}, {name: open}]");
    // Listed youngest first, and all made within one second.
    for (name, user, queue) in [
        ("a-executor", SPARK, "root.open"),
        ("b-borrower", "mallory", "root.open"),
        ("c-driver", "ana", "root.closed"),
    ] {
        world.create(admitted(name, user, queue).annotate(keys::ASSIGNED_APP, "app").with(
            json!({"spec": {"serviceAccountName": if user == "mallory" { "default" } else { "spark" }}}),
        ));
    }
    world.restart();
    world.settle(0);
    let identity =
        |name| [keys::USER, keys::ASSIGNED_QUEUE].map(|key| world.annotation(name, key).unwrap());
    assert_eq!(identity("a-executor"), ["ana", "root.closed"]);
    assert_eq!(identity("b-borrower"), ["mallory", "root.open"]);
}

#[test]
fn a_running_pod_that_follows_into_a_draining_queue_gets_both_its_queue_and_its_limits() {
    let mut world = world("[{name: old, resources: {max: {vcore: 100}}}]");
    world.create(admitted("first", "ana", "root.old").annotate(keys::ASSIGNED_APP, "app"));
    world.settle(0);
    configure(&mut world, "[]");
    world.settle(0);
    // More than can be written at once, so that some change again while their writes wait.
    let names: Vec<_> = (0..40).map(|n| format!("p{n}")).collect();
    for name in &names {
        world.create(
            pod(name).annotate(keys::USER, "ana").annotate(keys::ASSIGNED_APP, "app").on("n"),
        );
    }
    world.deliver(usize::MAX);
    world.step();
    for name in &names {
        world.edit(name, |pod| pod.label("changed", "true"));
    }
    world.settle(0);
    for name in &names {
        assert_eq!(world.annotation(name, keys::ASSIGNED_QUEUE), Some("root.old"), "{name}");
        assert!(world.annotation(name, keys::QUEUE_LIMITS).is_some(), "{name}");
    }
}

#[test]
fn an_application_leaves_the_recovery_queue_once_a_rule_places_it() {
    let mut world = world("[]");
    let member = |name: &str| {
        let member = pod(name).annotate(keys::USER, "ana").annotate(keys::ASSIGNED_APP, "web");
        member.annotate(keys::QUEUE, "late").annotate(keys::ASSIGNED_QUEUE, "root.@recovery@")
    };
    world.create(member("running").on("n"));
    world.settle(1);
    world.create(member("more").gated());
    world.settle(1);
    assert_eq!(world.reasons("more"), ["NoQueue"]);
    configure(&mut world, "[{name: late}]");
    world.settle(1);
    assert_eq!(world.outcome("more"), "unplaced");
    let queues = ["running", "more"].map(|name| world.annotation(name, keys::ASSIGNED_QUEUE));
    assert_eq!(queues, [Some("root.late"); 2]);
}

#[test]
fn a_removed_queue_drains_under_its_old_limit_even_after_a_restart() {
    let mut world = world("[{name: old, resources: {max: {vcore: 1}}}]");
    for name in ["p", "q"] {
        world.create(admitted(name, "ana", "root.old"));
    }
    world.create(admitted("dynamic", "ana", "root.made").annotate(keys::DYNAMIC_QUEUE, "root"));
    world.create(
        admitted("orphan", "ana", "root.team.ana").annotate(keys::DYNAMIC_QUEUE, "root.team"),
    );
    world.settle(0);
    assert_eq!((world.outcome("orphan"), world.reasons("orphan")), ("gated", vec!["NoQueue"]));
    configure(&mut world, "[]");
    world.settle(0);
    assert_eq!((world.outcome("q"), pods_in(&world, "root.old")), ("gated", Quantity::ONE));

    world.restart();
    world.settle(0);
    let queues =
        ["p", "q", "dynamic"].map(|name| world.annotation(name, keys::ASSIGNED_QUEUE).unwrap());
    assert_eq!((queues, world.outcome("q")), (["root.old", "root.old", "root.made"], "gated"));
    world.delete("p");
    configure(&mut world, "[{name: team, queues: [{name: ana}]}]");
    world.settle(0);
    assert_eq!(["q", "orphan"].map(|name| world.outcome(name)), ["unplaced"; 2]);
}

#[test]
fn pods_found_running_are_placed_by_the_rules_or_recovered_and_daemons_are_left_out() {
    let mut world = world("[]");
    world.create(pod("labelled").label("team", "web").on("a"));
    world.create(pod("stray").on("a"));
    world.create(pod("daemon").owned_by("DaemonSet", "logs").on("a"));
    world.create(pod("unbound"));
    world.settle(0);
    let queues = ["labelled", "stray", "daemon", "unbound"]
        .map(|name| world.annotation(name, keys::ASSIGNED_QUEUE));
    assert_eq!(queues, [Some("root.web"), Some("root.@recovery@"), None, None]);
}

#[test]
fn a_pod_stuck_terminating_holds_quota_for_five_minutes() {
    let mut world = world("[{name: q, resources: {max: {vcore: 1}}}]");
    let stuck =
        json!({"metadata": {"deletionTimestamp": at(30)}, "spec": {"schedulingGates": null}});
    world.create(admitted("stuck", "ana", "root.q").with(stuck).on("a"));
    world.create(admitted("next", "ana", "root.q"));
    world.settle(0);
    world.settle(329);
    assert_eq!((world.outcome("next"), world.reasons("next")), ("gated", vec!["WaitingForQuota"]));
    assert_eq!(world.engine.next_wakeup(at(329)), Some(at(330)));
    world.settle(1);
    assert_eq!(world.outcome("next"), "unplaced");
}

#[test]
fn a_pod_behind_another_gate_takes_no_quota() {
    let mut world = world("[{name: q, resources: {max: {vcore: 1}}}]");
    let gates = json!({"spec": {"schedulingGates": [{"name": "other"}, {"name": keys::GATE}]}});
    world.create(admitted("held", "ana", "root.q").with(gates));
    world.create(admitted("next", "ana", "root.q"));
    world.settle(0);
    assert_eq!(["held", "next"].map(|name| world.outcome(name)), ["gated", "unplaced"]);
}

#[test]
fn a_pod_that_no_node_can_run_does_not_use_up_the_cluster() {
    let mut world = World::new([crate::samples::node("a", 1)]);
    configure(&mut world, "[{name: q}]");
    world.create(
        admitted("lost", "ana", "root.q").with(json!({"spec": {"nodeSelector": {"no": "such"}}})),
    );
    world.create(admitted("next", "ana", "root.q"));
    world.settle(0);
    assert_eq!(world.outcome("next"), "unplaced");
}

#[test]
fn waiting_pods_follow_a_lowered_limit_and_go_when_queues_are_turned_off() {
    let mut world = world("[{name: q, resources: {max: {vcore: 1}}}]");
    for name in ["p", "q"] {
        world.create(admitted(name, "ana", "root.q"));
    }
    world.settle(0);
    configure(&mut world, "[{name: q, resources: {max: {vcore: 500m}}}]");
    world.settle(0);
    assert_eq!(world.reasons("q"), ["WaitingForQuota", "NeverFitsQuota"]);
    world.reload(compile(&[]).policy.unwrap());
    world.settle(0);
    assert_eq!(world.outcome("q"), "unplaced");
}

#[test]
fn a_new_leader_counts_its_predecessors_last_release_before_it_grants_quota() {
    let mut world = world("[{name: small, resources: {max: {vcore: 1}}}]");
    world.apply(Input::Leading(false));
    for name in ["older", "younger"] {
        world.create(admitted(name, "ana", "root.small"));
    }
    world.deliver(usize::MAX);
    world.edit("younger", |pod| pod.with(json!({"spec": {"schedulingGates": null}})));
    world.elect();
    world.step();
    assert!(world.in_flight.is_empty());
    world.settle(0);
    assert_eq!(world.outcome("older"), "gated");
    world.delete("younger");
    world.settle(0);
    assert_ne!(world.outcome("older"), "gated");
}

#[test]
fn a_leader_that_is_deposed_before_it_has_caught_up_goes_on_counting() {
    let mut world = world("[{name: open}]");
    world.settle(0);
    world.apply(Input::Leading(true));
    world.apply(Input::Leading(false));
    world
        .create(admitted("p", "ana", "root.open").with(json!({"spec": {"schedulingGates": null}})));
    world.deliver(usize::MAX);
    while world.engine.stand_by(world.now) {}
    assert_eq!(pods_in(&world, "root.open"), Quantity::ONE);
}
