//! One tenant's waiting gang does not stop another's, and is not starved by them either.

use serde_json::json;

use super::gangs::{bind_released, gang};
use super::workloads::{gated, member};
use crate::model::keys;
use crate::samples::{Sample, compile, node, pod};
use crate::sim::World;

/// `a` and `b` share a parent. `resources` are those of `b`.
fn world(node_cpus: u32, max: u32, resources: &str) -> World {
    let children = format!("[{{name: a}}, {{name: b, {resources}}}]");
    let parent = format!("{{name: p, resources: {{max: {{vcore: {max}}}}}, queues: {children}}}");
    let queues = format!("partitions: [{{queues: [{parent}]}}]");
    let mut world = World::new([node("n", node_cpus)]);
    world.reload(compile(&[("queues.yaml", &queues)]).policy.unwrap());
    world
}

fn of(tenant: &str) -> impl Fn(Sample) -> Sample {
    move |pod| {
        let queued = pod.annotate(keys::ASSIGNED_QUEUE, &format!("root.p.{tenant}"));
        queued.with(json!({"metadata": {"namespace": tenant}}))
    }
}

fn run(world: &mut World, name: &str, tenant: &str, cpus: u32) {
    let size = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpus}}}]}});
    world.create(of(tenant)(pod(name).with(size).annotate(keys::USER, "ana").on("n")));
}

fn submit(world: &mut World, app: &str, size: u32, shape: impl Fn(Sample) -> Sample) {
    gang(world, app, size, shape);
    world.settle(1);
    world.settle(5);
}

#[test]
fn a_gang_that_lacks_nodes_holds_back_only_its_own_tenant() {
    let mut world = world(4, 100, "");
    run(&mut world, "lasting", "a", 1);
    run(&mut world, "brief", "b", 2);
    submit(&mut world, "large", 4, of("a"));
    submit(&mut world, "own", 1, of("a"));
    submit(&mut world, "first", 1, of("b"));
    submit(&mut world, "second", 2, of("b"));
    let of_a = "large0 large1 large2 large3 own0";
    assert_eq!(gated(&world), format!("{of_a} second0 second1"));
    world.delete("brief");
    world.settle(1);
    assert_eq!(gated(&world), of_a);
    world.restart();
    world.settle(5);
    assert_eq!(gated(&world), of_a);
}

#[test]
fn room_that_would_do_for_either_tenant_goes_to_the_first_in_rank() {
    for (older, younger) in [("a", "b"), ("b", "a")] {
        for (priority, waits) in [(0, "young0 young1"), (1, "old0 old1")] {
            let mut world = world(2, 100, "");
            run(&mut world, "full", "a", 2);
            submit(&mut world, "old", 2, of(older));
            submit(&mut world, "young", 2, |pod| {
                of(younger)(pod).with(json!({"spec": {"priority": priority}}))
            });
            world.delete("full");
            world.settle(0);
            world.settle(1);
            assert_eq!(gated(&world), waits, "{older} is older, against priority {priority}");
        }
    }
}

#[test]
fn room_for_both_tenants_starts_both() {
    let mut world = world(4, 100, "");
    run(&mut world, "full", "a", 4);
    submit(&mut world, "old", 2, of("a"));
    submit(&mut world, "young", 2, of("b"));
    world.delete("full");
    world.settle(0);
    world.settle(1);
    assert_eq!(gated(&world), "");
}

#[test]
fn a_stream_of_another_tenants_gangs_does_not_starve_a_large_one() {
    let mut world = world(2, 100, "");
    submit(&mut world, "s0-", 1, of("b"));
    bind_released(&mut world);
    submit(&mut world, "large", 2, of("a"));
    let started_after = (1..100).find(|n| {
        submit(&mut world, &format!("s{n}-"), 1, of("b"));
        bind_released(&mut world);
        world.delete(&format!("s{}-0", n - 1));
        world.settle(1);
        world.outcome("large0") != "gated"
    });
    assert_eq!(started_after, Some(41), "forty pods are 20 times its size");
}

#[test]
fn a_gang_that_lacks_shared_quota_holds_back_another_tenant_only_for_a_time() {
    for restarts in [false, true] {
        let mut world = world(100, 3, "");
        run(&mut world, "lasting", "a", 1);
        submit(&mut world, "large", 3, of("a"));
        submit(&mut world, "own", 1, |pod| of("a")(pod).annotate(keys::USER, "al"));
        submit(&mut world, "first", 1, of("b"));
        let of_a = "large0 large1 large2 own0";
        world.settle(14 * 60);
        if restarts {
            world.restart();
            world.settle(5);
        }
        assert_eq!(gated(&world), format!("first0 {of_a}"));
        world.settle(60);
        assert_eq!(gated(&world), of_a);

        world.settle(15 * 60);
        submit(&mut world, "second", 1, of("b"));
        assert_eq!(gated(&world), format!("{of_a} second0"), "it is the large one's turn again");
    }
}

#[test]
fn a_gang_within_its_guarantee_waits_behind_no_other_tenant_for_shared_quota() {
    let mut world = world(100, 4, "resources: {guaranteed: {vcore: 1}}");
    run(&mut world, "lasting", "a", 1);
    submit(&mut world, "large", 4, of("a"));
    submit(&mut world, "first", 1, of("b"));
    submit(&mut world, "second", 1, of("b"));
    let of_a = "large0 large1 large2 large3";
    assert_eq!(gated(&world), format!("{of_a} second0"));
    world.delete("first0");
    world.settle(0);
    world.settle(1);
    assert_eq!(gated(&world), of_a);
}

#[test]
fn a_gang_that_lacks_nodes_does_not_sit_on_shared_quota() {
    for (resources, minutes) in [("resources: {guaranteed: {vcore: 2}}", 0), ("", 15)] {
        let mut world = world(4, 5, resources);
        run(&mut world, "lasting", "a", 1);
        submit(&mut world, "large", 4, of("a"));
        submit(&mut world, "first", 2, of("b"));
        assert_eq!(gated(&world).contains("first"), minutes > 0);
        world.settle(minutes * 60);
        world.settle(1);
        assert_eq!(gated(&world), "large0 large1 large2 large3");
        for name in ["first0", "first1", "lasting"] {
            world.delete(name);
        }
        world.settle(1);
        assert_eq!(gated(&world), "");
    }
}

const NO_ORDERS: &str = "rules: [{name: r, wholeApplication: {capacityWait: 24h}}]";

fn configured(node_cpus: u32, parent: &str, preemption: &str) -> World {
    let queues = format!("partitions: [{{queues: [{{name: p, {parent}}}]}}]");
    let policy = format!("{NO_ORDERS}\nqueues: {{file: queues.yaml, preemption: {preemption}}}");
    let mut world = World::new([node("n", node_cpus)]);
    world.reload(compile(&[("berth.yaml", &policy), ("queues.yaml", &queues)]).policy.unwrap());
    world.create(pod("lasting").on("n"));
    world
}

#[test]
fn a_gang_that_lacks_nodes_gives_back_every_kind_of_shared_limit() {
    let one = "maxapplications: 1";
    let limit = |whose: &str| {
        let limits = format!("[{{{whose}, maxresources: {{vcore: 4}}}}]");
        format!("limits: {limits}, queues: [{{name: a}}, {{name: b}}]")
    };
    for (parent, queue) in [
        (format!("{one}, queues: [{{name: a, {one}}}, {{name: b, {one}}}]"), "b"),
        (limit("users: [ana]"), "b"),
        (limit("groups: [people]"), "b"),
        ("queues: [{name: a, resources: {max: {vcore: 4}}}]".into(), "a"),
    ] {
        for comes_after in [0, 16] {
            let mut world = configured(4, &parent, "Never");
            let grouped = |pod: Sample| pod.annotate(keys::GROUPS, r#"["people"]"#);
            submit(&mut world, "large", 4, |pod| of("a")(grouped(pod)));
            world.settle(comes_after * 60);
            submit(&mut world, "first", 2, |pod| {
                of(queue)(grouped(pod)).with(json!({"metadata": {"namespace": "b"}}))
            });
            if comes_after == 0 {
                assert!(gated(&world).contains("first"), "{parent}");
                world.settle(15 * 60);
            }
            world.settle(1);
            assert_eq!(gated(&world), "large0 large1 large2 large3", "{parent}");
        }
    }
}

#[test]
fn a_gang_that_could_preempt_by_its_parents_guarantee_leaves_a_sibling_its_own() {
    let parent = "resources: {guaranteed: {vcore: 4}, max: {vcore: 4}}, \
                  queues: [{name: a}, {name: b, resources: {guaranteed: {vcore: 2}}}]";
    let mut world = configured(4, parent, "Evict");
    submit(&mut world, "large", 4, of("a"));
    submit(&mut world, "first", 2, of("b"));
    assert_eq!(gated(&world), "large0 large1 large2 large3");
}

#[test]
fn a_gang_keeps_its_quota_and_its_order_for_nodes_across_a_restart() {
    let mut world = world(4, 5, "resources: {guaranteed: {vcore: 2}}");
    run(&mut world, "lasting", "a", 1);
    submit(&mut world, "large", 4, of("a"));
    world.settle(120);
    world.settle(1);
    submit(&mut world, "first", 2, of("b"));
    let state = |world: &World| (gated(world), world.api.placeholders.len());
    let before = state(&world);
    assert_eq!(before, ("first0 first1 large0 large1 large2 large3".into(), 4));
    world.restart();
    for seconds in [0, 1, 20, 1] {
        world.settle(seconds);
    }
    assert_eq!(state(&world), before);
}

#[test]
fn one_users_gangs_in_two_namespaces_are_two_tenants() {
    let mut world = world(100, 3, "");
    run(&mut world, "lasting", "a", 1);
    submit(&mut world, "large", 3, of("a"));
    submit(&mut world, "first", 1, |pod| {
        of("a")(pod).with(json!({"metadata": {"namespace": "b"}}))
    });
    world.settle(15 * 60);
    assert_eq!(gated(&world), "large0 large1 large2");
}

#[test]
fn a_new_leader_takes_equal_queues_by_age_and_not_by_name() {
    for (older, younger) in [("a", "b"), ("b", "a")] {
        let mut world = world(2, 100, "");
        run(&mut world, "full", "a", 2);
        submit(&mut world, "old", 2, of(older));
        submit(&mut world, "young", 2, of(younger));
        world.delete("full");
        world.restart();
        world.settle(5);
        assert_eq!(gated(&world), "young0 young1");
    }
}

#[test]
fn pods_that_the_scheduler_never_tries_do_not_keep_a_gang_out() {
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu"}]}});
    for size in [1, 2] {
        let mut world = world(2, 100, "");
        world.create(of("a")(member("lone", "lone").with(claims.clone())));
        world.settle(1);
        submit(&mut world, "claimant", size, |pod| of("a")(pod).with(claims.clone()));
        submit(&mut world, "first", 2, of("b"));
        assert!(gated(&world).contains("first"));
        for _ in 0..40 {
            world.settle(5);
            if !gated(&world).contains("first") {
                break;
            }
        }
        assert!(!gated(&world).contains("first"), "behind a gang of {size}");
    }
}

#[test]
fn an_application_with_only_gated_pods_left_does_not_count_as_running() {
    let queues = "partitions: [{queues: [{name: q, maxapplications: 1}]}]";
    let mut world = World::new([node("a", 9)]);
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    let gates = json!({"spec": {"schedulingGates": [{"name": keys::GATE}, {"name": "other"}]}});
    world.create(member("first", "x"));
    world.create(member("later", "x").with(gates));
    world.create(member("rival", "y"));
    world.settle(1);
    assert_eq!(gated(&world), "later rival");
    world.delete("first");
    world.settle(1);
    assert_eq!(gated(&world), "later");
}
