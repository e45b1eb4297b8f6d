use serde_json::json;

use crate::model::keys;
use crate::samples::{Sample, compile, node, pod};
use crate::sim::World;

pub const WHOLE: &str = "rules: [{name: r, wholeApplication: {capacityWait: 60s, holdTime: 300s}}]";

pub fn world(nodes: impl IntoIterator<Item = Sample>, policy: &str, max: Option<u32>) -> World {
    let queues = max.map(|max| {
        format!("partitions: [{{queues: [{{name: q, resources: {{max: {{vcore: {max}}}}}}}]}}]")
    });
    let files: Vec<_> = [("berth.yaml", policy)]
        .into_iter()
        .chain(queues.as_deref().map(|text| ("queues.yaml", text)))
        .collect();
    let (mut world, compiled) = (World::new(nodes), compile(&files));
    world.reload(compiled.policy.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics)));
    world
}

pub fn member(name: &str, app: &str) -> Sample {
    let queued =
        pod(name).gated().annotate(keys::USER, "ana").annotate(keys::ASSIGNED_QUEUE, "root.q");
    queued.annotate(keys::ASSIGNED_APP, app).annotate(keys::APP_ID, app)
}

pub fn spark(name: &str, app: &str, role: &str) -> Sample {
    member(name, app).label(keys::SPARK_APP, app).label(keys::SPARK_ROLE, role)
}

/// It is named for its application. Every pod needs one CPU.
pub fn driver(app: &str, executors: u32) -> Sample {
    spark(app, app, "driver")
        .annotate(keys::EXECUTORS, &executors.to_string())
        .annotate(keys::EXECUTOR_RESOURCES, "cpu=1")
}

pub fn gated(world: &World) -> String {
    let names = world.api.pods.keys().filter(|name| world.outcome(name) == "gated");
    names.cloned().collect::<Vec<_>>().join(" ")
}

/// The same story has to hold when nodes are scarce and when quota is.
fn scarce(cpus: u32) -> Vec<World> {
    vec![world([node("a", cpus)], WHOLE, None), world([node("a", 100)], WHOLE, Some(cpus))]
}

#[test]
fn held_room_passes_to_executors_and_to_nobody_else_even_across_a_restart() {
    for mut world in scarce(3) {
        world.create(driver("x", 2));
        world.settle(0);
        world.restart();
        world.create(member("stranger", "other"));
        world.settle(1);
        assert_eq!(gated(&world), "stranger");
        for name in ["x1", "x2"] {
            world.create(spark(name, "x", "executor"));
            world.settle(1);
            assert_ne!(world.outcome(name), "gated");
        }
        assert!(!world.engine.cache().has_held_room());
    }
}

#[test]
fn held_room_is_freed_with_the_driver_or_after_its_time() {
    for by_deletion in [true, false] {
        for mut world in scarce(3) {
            world.create(driver("x", 2));
            world.settle(0);
            world.create(member("stranger", "other"));
            world.settle(299);
            assert_eq!(gated(&world), "stranger");
            if by_deletion {
                world.delete("x");
                world.settle(0);
            }
            world.settle(1);
            assert_eq!((gated(&world).as_str(), world.engine.cache().has_held_room()), ("", false));
        }
    }
}

#[test]
fn a_large_application_is_not_starved_by_small_ones() {
    for mut world in scarce(6) {
        for (app, executors) in [("first", 1), ("large", 5), ("small", 1)] {
            world.create(driver(app, executors));
            world.settle(1);
        }
        assert_eq!(
            (gated(&world).as_str(), world.reasons("small")),
            ("large small", vec!["WaitingInLine"])
        );
        world.delete("first");
        world.settle(1);
        assert_eq!(gated(&world), "small");
    }
}

#[test]
fn an_application_that_could_never_fit_holds_up_no_other() {
    for mut world in scarce(6) {
        world.create(driver("giant", 50));
        world.create(driver("small", 1));
        world.settle(1);
        assert_eq!(gated(&world), "giant");
    }
}

#[test]
fn the_driver_goes_where_it_leaves_its_executors_room() {
    let mut world = world([node("large", 4), node("small", 1)], WHOLE, None);
    world.create(driver("x", 2).annotate(keys::EXECUTOR_RESOURCES, "cpu=2"));
    world.settle(0);
    assert_eq!(world.outcome("x"), "nominated=small");
}

#[test]
fn executors_are_planned_on_the_nodes_that_rules_will_send_them_to() {
    let policy = "rules: [{name: r, wholeApplication: {}, spark: {conf: {spark.kubernetes.executor.node.selector.pool: spark}}}]";
    let mut world =
        world([node("general", 64), node("pool", 2).label("pool", "spark")], policy, None);
    world.create(driver("x", 2));
    world.create(driver("y", 1));
    world.settle(0);
    assert_eq!(gated(&world), "y");
}

#[test]
fn applications_are_levelled_across_zones_and_stay_in_theirs() {
    let nodes = [("a1", 2), ("a2", 2), ("b1", 64), ("c1", 2)]
        .map(|(name, cpus)| node(name, cpus).in_rack(&name[..1], "r"));
    let mut world =
        world(nodes, "rules: [{name: r, wholeApplication: {oneZone: true, holdTime: 5s}}]", None);
    for (app, executors) in [("x", 2), ("y", 2), ("z", 1)] {
        world.create(driver(app, executors));
    }
    world.settle(0);
    assert_eq!(["x", "y", "z"].map(|app| world.allowed(app).join(" ")), ["a1 a2", "b1", "c1"]);
    world.restart();
    for n in 0..5 {
        world.create(spark(&format!("x{n}"), "x", "executor"));
    }
    world.settle(60);
    assert!((0..5).all(|n| world.allowed(&format!("x{n}")) == ["a1", "a2"]));
}

#[test]
fn a_gang_goes_only_when_it_is_complete_and_all_of_it_fits() {
    let of_gang = |name| member(name, "gang").annotate(keys::GANG_SIZE, "3");
    for mut world in scarce(3) {
        let released = json!({"spec": {"schedulingGates": null}});
        world.create(member("filler", "other").with(released).on("a"));
        world.create(of_gang("g1"));
        world.create(of_gang("g2"));
        world.settle(0);
        world.settle(3);
        assert_eq!(world.reasons("g1"), ["GangIncomplete"]);
        world.create(of_gang("g3"));
        world.settle(1);
        assert_eq!((gated(&world).as_str(), world.engine.cache().assumed_pods()), ("g1 g2 g3", 0));
        world.delete("filler");
        world.settle(1);
        assert_eq!(gated(&world), "");

        world.delete("g1");
        world.create(of_gang("replacement"));
        world.settle(1);
        assert_eq!(gated(&world), "");
    }
}

#[test]
fn a_driver_whose_conf_never_comes_goes_on_after_the_stated_time() {
    let mut world = world([node("a", 4)], WHOLE, None);
    let volume = json!({"spec": {"volumes": [{"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}}]}});
    world.create(spark("x", "x", "driver").with(volume));
    world.settle(0);
    world.settle(29);
    assert_eq!(gated(&world), "x");
    world.settle(1);
    assert_eq!((world.outcome("x"), world.reasons("x")), ("nominated=a", vec!["SizeUnknown"]));
}

#[test]
fn steps_make_their_resources_and_a_pods_text_stays_text() {
    let policy = r#"rules:
      - name: r
        steps:
          - builtIn: coscheduling
          - builtIn: yunikorn
          - {when: "executors > 9", resource: {apiVersion: v1, kind: Never, metadata: {name: x}}}
          - resource:
              apiVersion: example.com/v1
              kind: Budget
              metadata: {name: "{{ app }}-budget"}
              spec: {count: "{{ executors }}", note: "{{ annotations.note }}", by: "by {{ user }}"}"#;
    let mut world = world([], policy, None);
    let hostile = "\"}, \"kind\": \"Secret\" {{ 7 * 7 }}\nx: y";
    world.create(driver("x", 2).annotate("note", hostile));
    world.settle(0);
    assert_eq!(world.api.created.len(), 2);
    assert_eq!(world.api.created[0]["spec"], json!({"minMember": 1, "minResources": {"cpu": "3"}}));
    assert_eq!(world.api.created[1]["spec"], json!({"count": 2, "note": hostile, "by": "by ana"}));
    let groups: serde_json::Value =
        serde_json::from_str(world.annotation("x", "yunikorn.apache.org/task-groups").unwrap())
            .unwrap();
    assert_eq!(
        groups[1],
        json!({"name": "spark-executor", "minMember": 2, "minResource": {"cpu": "1"}, "nodeSelector": {}})
    );
}

#[test]
fn an_application_larger_than_the_cluster_stops_no_queue_before_or_after_it_orders_nodes() {
    for executors in [8, 100] {
        let mut world = world([node("a", 4), node("b", 4)], WHOLE, Some(1000));
        world.create(driver("giant", executors));
        world.create(driver("before", 1));
        world.settle(1);
        assert_eq!(gated(&world), "giant");
        world.settle(60);
        world.create(driver("after", 1));
        world.create(member("plain", "other"));
        world.settle(1);
        assert_eq!(gated(&world), "giant");
    }
}

#[test]
fn an_application_too_large_for_any_zone_holds_up_no_other() {
    let nodes = ["a", "b"].map(|name| node(name, 4).in_rack(name, "r"));
    let mut world = world(nodes, "rules: [{name: r, wholeApplication: {oneZone: true}}]", None);
    world.create(driver("wide", 5));
    world.create(driver("small", 1));
    world.settle(1);
    assert_eq!(gated(&world), "wide");
}

pub fn running(name: &str, app: &str, node: &str) -> Sample {
    member(name, app).with(json!({"spec": {"schedulingGates": null}})).on(node)
}

#[test]
fn an_application_without_quota_does_not_keep_the_one_that_has_it_off_the_nodes() {
    let mut world = world([node("a", 4), node("b", 4)], WHOLE, Some(9));
    for (name, on) in [("f1", "a"), ("f2", "a"), ("f3", "b"), ("f4", "b")] {
        world.create(running(name, "f", on));
    }
    world.create(driver("charged", 1).annotate(keys::EXECUTOR_RESOURCES, "cpu=3"));
    world.settle(1);
    world.create(driver("urgent", 5).with(json!({"spec": {"priority": 9}})));
    world.settle(1);
    (1..=4).for_each(|n| world.delete(&format!("f{n}")));
    world.settle(1);
    assert_eq!(gated(&world), "urgent");
}

#[test]
fn a_gang_of_mixed_sizes_is_placed_largest_first() {
    let mut world = world([node("a", 4), node("b", 4)], WHOLE, None);
    for (name, cpu) in [("g1", "1"), ("g2", "1"), ("g3", "4")] {
        let size = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
        world.create(member(name, "gang").annotate(keys::GANG_SIZE, "3").with(size));
    }
    world.settle(1);
    assert_eq!(gated(&world), "");
}

#[test]
fn nobody_joins_another_users_gang() {
    let mut world = world([node("a", 4)], WHOLE, Some(4));
    let of_gang = |name| member(name, "gang").annotate(keys::GANG_SIZE, "2");
    world.create(of_gang("foreign").annotate(keys::USER, "bo"));
    world.create(of_gang("g1"));
    world.settle(1);
    assert_eq!(gated(&world), "foreign g1");
    world.create(of_gang("g2"));
    world.settle(1);
    assert_eq!(gated(&world), "foreign");
}

#[test]
fn a_gang_size_neither_skips_nor_repeats_whole_admission() {
    for mut world in scarce(3) {
        world.create(driver("giant", 50).annotate(keys::GANG_SIZE, "1"));
        world.create(driver("x", 2));
        world.settle(1);
        for name in ["x1", "x2"] {
            world.create(spark(name, "x", "executor").annotate(keys::GANG_SIZE, "2"));
        }
        world.settle(1);
        assert_eq!(gated(&world), "giant");
    }
}

#[test]
fn a_pod_without_room_waits_until_the_executors_nominations_are_written() {
    let mut world = world([node("a", 2)], WHOLE, None);
    world.create(driver("x", 1));
    world.settle(0);
    world.create(spark("x1", "x", "executor"));
    world.settle(0);
    world.delete("x1");
    world.api.refused_pods.insert("x2".into());
    world.create(spark("x2", "x", "executor"));
    world.settle(0);
    world.api.refused_pods.clear();
    world.create(member("stranger", "other"));
    world.settle(0);
    assert_eq!(gated(&world), "stranger x2");
    world.settle(1);
    world.settle(1);
    assert_eq!(gated(&world), "");
}

#[test]
fn a_built_in_step_with_a_condition_is_still_for_spark_alone() {
    let policy = "rules: [{name: r, steps: [{builtIn: volcano, when: 'true or false'}]}]";
    let policy = crate::samples::policy(policy);
    let (pod, user) = (pod("plain").facts(), crate::model::User::default());
    let none = crate::model::Labels::default();
    let facts = crate::policy::Facts::of(&pod, &pod.id.namespace, &user, &none, &none);
    assert!(policy.templates.run(&policy.rules[0].steps[0], None, &facts).unwrap().is_none());
}

#[test]
fn a_step_may_not_choose_the_queue_or_set_a_value_that_would_deny_every_pod() {
    for (key, value, cause) in
        [(keys::QUEUE, "root.q", "after the choice of queue"), (keys::SPREAD, "Bogus", "Bogus")]
    {
        let policy =
            format!("rules: [{{name: r, steps: [{{set: {{annotations: {{{key}: {value}}}}}}}]}}]");
        let compiled = compile(&[("berth.yaml", &policy)]);
        assert!(compiled.policy.is_none() && format!("{:?}", compiled.diagnostics).contains(cause));
    }
}

#[test]
fn a_gang_with_max_skew_starts_at_once_and_level() {
    for levels in ["node", "zone,node"] {
        let mut world = world(
            [("a", 64), ("b", 8), ("c", 8)].map(|(name, cpus)| node(name, cpus).in_rack(name, "r")),
            WHOLE,
            None,
        );
        for n in 0..6 {
            let pod = member(&format!("g{n}"), "gang").annotate(keys::GANG_SIZE, "6");
            world.create(pod.annotate(keys::MAX_SKEW, "1").annotate(keys::SPREAD_BY, levels));
        }
        world.settle(0);
        let mut outcomes: Vec<_> = (0..6).map(|n| world.outcome(&format!("g{n}"))).collect();
        outcomes.sort_unstable();
        assert_eq!(outcomes, ["a", "a", "b", "b", "c", "c"].map(|node| format!("pinned={node}")));
    }
}

#[test]
fn the_extender_gives_an_executor_any_of_its_applications_held_room() {
    let mut world = world([node("a", 1), node("b", 1), node("c", 1)], WHOLE, None);
    world.create(driver("x", 2));
    world.settle(0);
    world.create(spark("x1", "x", "executor").distributed());
    world.settle(0);
    assert_eq!((world.outcome("x"), world.outcome("x1")), ("nominated=a", "nominated=b"));
    assert_eq!(world.filter(&pod("stranger").distributed(), &["c"]), [""; 0]);
    assert_eq!(world.filter(&world.api.pods["x1"].sample.clone(), &["c"]), ["c"]);
}

#[test]
fn drivers_that_no_node_can_run_hold_back_nobody() {
    for max in [None, Some(1000)] {
        let mut world = world([node("a", 8)], WHOLE, max);
        for n in 0..40 {
            world.create(
                driver(&format!("typo{n}"), 3)
                    .with(json!({"spec": {"nodeSelector": {"pool": "sprak"}}})),
            );
        }
        world.settle(1);
        world.create(driver("later", 7));
        world.settle(1);
        assert_eq!(world.outcome("later"), "nominated=a");
    }
}

#[test]
fn applications_that_wait_for_a_full_pool_do_not_use_up_the_cluster() {
    let mut world =
        world([node("pool", 2).label("pool", "gpu"), node("other", 8)], WHOLE, Some(1000));
    world.create(running("f1", "f", "pool"));
    world.create(running("f2", "f", "pool"));
    for n in 0..20 {
        world.create(
            driver(&format!("d{n}"), 0).with(json!({"spec": {"nodeSelector": {"pool": "gpu"}}})),
        );
    }
    world.settle(1);
    world.create(member("plain", "other"));
    world.settle(1);
    assert_eq!(world.outcome("plain"), "unplaced");
}

#[test]
fn an_application_that_no_empty_node_could_run_keeps_nobody_from_quota() {
    let typo = driver("stuck", 5).with(json!({"spec": {"nodeSelector": {"pool": "sprak"}}}));
    let too_wide = driver("stuck", 1).annotate(keys::EXECUTOR_RESOURCES, "cpu=5");
    // The first limit is the cluster's, and the second the queue's.
    for (stuck, max) in
        [typo, too_wide].into_iter().flat_map(|stuck| [(stuck.clone(), 100), (stuck, 7)])
    {
        let mut world = world([node("a", 4), node("b", 4)], WHOLE, Some(max));
        (0..3).for_each(|n| world.create(running(&format!("f{n}"), "f", "a")));
        world.create(stuck);
        world.settle(1);
        world.create(driver("small", 1));
        world.settle(1);
        assert_eq!(gated(&world), "stuck");
    }
}

#[test]
fn what_waits_at_the_gate_for_a_node_or_a_correction_takes_none_of_the_clusters_limit() {
    let in_pool = json!({"spec": {"nodeSelector": {"pool": "x"}}});
    let whole_node = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "2"}}}]}});
    let lone = member("w", "w").with(whole_node);
    for waiting in [
        driver("w", 0),
        lone.clone().annotate(keys::MAX_PER_NODE, "1"),
        lone.annotate(keys::MAX_PER_NODE, "zero"),
    ] {
        let mut world = world([node("x", 2).label("pool", "x"), node("y", 2)], WHOLE, Some(100));
        (0..2).for_each(|n| world.create(running(&format!("f{n}"), "f", "x")));
        world.create(waiting.with(in_pool.clone()));
        world.settle(1);
        (0..2).for_each(|n| world.create(member(&format!("p{n}"), "other")));
        world.settle(1);
        assert_eq!(gated(&world), "w");
    }
}
