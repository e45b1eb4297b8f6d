//! Winning back a guarantee.

use serde_json::json;

use crate::engine::{EffectKind, Input, Preemption};
use crate::model::target::REQUIRED;
use crate::model::{Quantity, Resources, keys};
use crate::samples::{Sample, compile, node, pod};
use crate::sim::World;
use crate::spark::Size;

pub const QUEUES: &str =
    "[{name: lent}, {name: other}, {name: owner, resources: {guaranteed: {vcore: 8}}}]";
/// Past the default `preemption.delay`.
pub const DELAY: i64 = 31;

pub fn configure(world: &mut World, switches: &str, queues: &str) {
    let config =
        format!("queues: {{{switches}}}\nrules: [{{name: whole, wholeApplication: {{}}}}]");
    let files =
        [("queues.yaml", &*format!("partitions: [{{queues: {queues}}}]")), ("berth.yaml", &config)];
    let compiled = compile(&files);
    world.reload(compiled.policy.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics)));
}

pub fn world(cpus: &[u32], queues: &str) -> World {
    let mut world =
        World::new(cpus.iter().enumerate().map(|(n, cpus)| node(&format!("n{n}"), *cpus)));
    configure(&mut world, "preemption: Evict, minRunTime: 0s", queues);
    world
}

/// In a namespace named for its queue.
pub fn queued(name: &str, queue: &str, cpus: u32) -> Sample {
    let containers = json!([{"resources": {"requests": {"cpu": cpus}}}]);
    pod(name)
        .with(json!({"metadata": {"namespace": queue}, "spec": {"containers": containers}}))
        .annotate(keys::USER, "ana")
        .annotate(keys::ASSIGNED_QUEUE, &format!("root.{queue}"))
}

pub fn in_gang(pod: Sample, name: &str, size: usize) -> Sample {
    let pod = pod.annotate(keys::APP_ID, name).annotate(keys::ASSIGNED_APP, name);
    pod.annotate(keys::GANG_SIZE, &size.to_string())
}

pub fn of_spark(pod: Sample, app: &str, role: &str) -> Sample {
    pod.label(keys::SPARK_APP, app).label(keys::SPARK_ROLE, role).annotate(keys::ASSIGNED_APP, app)
}

pub fn fill(world: &mut World, queue: &str, node: &str, pods: u32) {
    for n in 0..pods {
        world.create(queued(&format!("{queue}-{node}-{n}"), queue, 1).on(node));
    }
}

pub fn evicted(world: &World) -> Vec<String> {
    let mut names: Vec<_> = world.api.evicted.iter().map(|pod| pod.id.name().to_string()).collect();
    names.sort();
    names
}

pub fn claim(world: &mut World, pod: Sample) {
    world.create(pod.gated());
    world.settle(0);
    world.settle(DELAY);
}

/// Runs until the engine has started this many evictions, and leaves the last of them unanswered.
fn run_until_evictions(world: &mut World, count: usize) {
    for _ in 0..1000 {
        world.deliver(usize::MAX);
        world.step();
        for (id, effect) in std::mem::take(&mut world.in_flight) {
            if matches!(effect.kind, EffectKind::Evict(_)) && world.api.evicted.len() + 1 >= count {
                return world.in_flight.push((id, effect));
            }
            let outcome = world.api.execute(&effect, usize::MAX, world.now);
            world.apply(Input::Done(id, outcome));
        }
    }
    panic!("too few evictions: {:?}", evicted(world));
}

fn begin_claim(world: &mut World, pod: Sample, evictions: usize) {
    world.create(pod.gated());
    world.settle(0);
    world.now += jiff::SignedDuration::from_secs(DELAY);
    run_until_evictions(world, evictions);
}

pub fn why_not(world: &World, name: &str) -> String {
    match world.engine.preemption_for(&name.into(), world.now) {
        Some(Preemption::Impossible(obstacles)) => obstacles.to_string(),
        _ => panic!("{name} has a plan, or no claim"),
    }
}

#[test]
fn a_claimant_waits_out_its_delay_and_its_room_is_kept_from_replacements() {
    let mut world = world(&[4], QUEUES);
    world.api.grace_period = jiff::SignedDuration::from_secs(30);
    fill(&mut world, "lent", "n0", 4);
    world.create(queued("claimant", "owner", 2).gated());
    world.settle(DELAY - 1);
    assert_eq!((world.outcome("claimant"), evicted(&world).len()), ("gated", 0));
    world.settle(1);
    let victims = evicted(&world);
    assert_eq!(victims.len(), 2);
    assert_eq!(world.api.pods["claimant"].sample.0["status"]["nominatedNodeName"], "n0");

    world.create(queued("replacement", "lent", 1).gated().with(json!({"spec": {"priority": 100}})));
    world.delete(&victims[0]);
    world.settle(1);
    assert_eq!(["claimant", "replacement"].map(|name| world.outcome(name)), ["gated"; 2]);
    world.delete(&victims[1]);
    world.settle(0);
    assert_eq!(
        ["claimant", "replacement"].map(|name| world.outcome(name)),
        ["nominated=n0", "gated"]
    );
    assert_eq!(world.annotation("claimant", keys::PREEMPTING), None);
    assert_eq!(world.reasons(&victims[0]), ["Preempted"]);
}

#[test]
fn room_that_terminating_pods_will_free_is_used_once_and_spares_running_ones() {
    let mut world = world(&[4], QUEUES);
    world.api.grace_period = jiff::SignedDuration::from_secs(300);
    fill(&mut world, "lent", "n0", 4);
    world.api.terminate("lent-n0-0", world.now);
    claim(&mut world, queued("first", "owner", 1));
    assert_eq!(evicted(&world).len(), 0);
    claim(&mut world, queued("second", "owner", 1));
    assert_eq!(evicted(&world).len(), 1);
}

#[test]
fn a_pod_that_was_pending_before_evictions_were_turned_on_gets_its_room() {
    let mut world = world(&[2], QUEUES);
    configure(&mut world, "preemption: Audit, minRunTime: 0s", QUEUES);
    fill(&mut world, "lent", "n0", 2);
    claim(&mut world, queued("claimant", "owner", 2));
    world.settle(60);
    assert_eq!(world.outcome("claimant"), "unplaced");
    assert_eq!(world.reasons("claimant"), ["GatheringRoom", "WouldPreempt"]);
    assert_eq!(evicted(&world).len(), 0);

    configure(&mut world, "preemption: Evict, minRunTime: 0s", QUEUES);
    world.create(queued("replacement", "lent", 1).gated());
    world.settle(1);
    assert_eq!((evicted(&world).len(), world.outcome("replacement")), (2, "gated"));
}

#[test]
fn a_high_priority_does_not_get_round_guarantees_by_way_of_the_scheduler() {
    let mut world =
        world(&[2], "[{name: other}, {name: owner, resources: {guaranteed: {vcore: 2}}}]");
    fill(&mut world, "owner", "n0", 2);
    claim(&mut world, queued("urgent", "other", 1).with(json!({"spec": {"priority": 1000}})));
    claim(&mut world, queued("own", "owner", 1).with(json!({"spec": {"priority": 1000}})));
    assert_eq!(["urgent", "own"].map(|name| world.outcome(name)), ["gated", "unplaced"]);
}

#[test]
fn a_tenant_that_refuses_every_eviction_does_not_keep_the_claimant_from_others() {
    let mut world = world(&[40, 2], QUEUES);
    fill(&mut world, "other", "n1", 2);
    world.settle(1);
    fill(&mut world, "lent", "n0", 40);
    world.api.refused_pods.extend((0..40).map(|n| format!("lent-n0-{n}")));
    claim(&mut world, queued("claimant", "owner", 2));
    assert_eq!(evicted(&world), ["other-n1-0", "other-n1-1"]);
}

#[test]
fn evictions_stop_when_the_victims_queue_has_shrunk_or_the_room_is_there_anyway() {
    let queues = "[{name: lent, resources: {guaranteed: {vcore: 2}}}, {name: owner, resources: {guaranteed: {vcore: 4}}}]";
    let changes: [fn(&mut World); 3] = [
        |world| world.delete("lent-n1-0"),
        |world| world.put_node(node("new", 4)),
        |world| configure(world, "preemption: Audit", QUEUES),
    ];
    for change in changes {
        let mut world = world(&[4, 2], queues);
        fill(&mut world, "lent", "n0", 4);
        fill(&mut world, "lent", "n1", 2);
        begin_claim(&mut world, queued("claimant", "owner", 4), 1);
        change(&mut world);
        world.settle(2);
        assert_eq!(evicted(&world).len(), 1);
    }
}

#[test]
fn a_gang_that_has_lost_a_pod_is_finished_by_the_next_leader_though_one_refuses_for_a_while() {
    let mut world = world(&[3], QUEUES);
    for n in 0..3 {
        world.create(in_gang(queued(&format!("g{n}"), "lent", 1), "g", 3).on("n0"));
    }
    begin_claim(&mut world, queued("claimant", "owner", 1), 2);
    world
        .api
        .refused_pods
        .extend(world.api.pods.keys().filter(|name| name.starts_with('g')).cloned());
    world.restart();
    world.settle(1);
    assert_eq!((evicted(&world).len(), world.outcome("claimant")), (1, "gated"));
    world.delete("claimant");
    world.api.refused_pods.clear();
    world.settle(5);
    assert_eq!(evicted(&world).len(), 3);
}

#[test]
fn a_claimant_whose_room_was_taken_backs_off_even_across_a_restart() {
    let mut world = world(&[1, 1], QUEUES);
    world.api.grace_period = jiff::SignedDuration::from_secs(1);
    fill(&mut world, "lent", "n0", 1);
    fill(&mut world, "lent", "n1", 1);
    claim(&mut world, queued("claimant", "owner", 1));
    let victim = world.api.evicted[0].clone();
    world.delete(&victim.id.name());
    world.create(
        pod("unmanaged")
            .with(json!({"metadata": {"namespace": "kube-system"}}))
            .on(&victim.node.unwrap()),
    );
    world.settle(15);
    assert!(world.annotation("claimant", keys::PREEMPTING).unwrap().contains(r#""failures":1"#));
    world.restart();
    world.settle(29);
    assert_eq!(evicted(&world).len(), 1);
    world.settle(1);
    assert_eq!(evicted(&world).len(), 2);
}

#[test]
fn no_plan_starts_beyond_the_rate_and_none_is_split_by_it() {
    let mut world = world(&[6], QUEUES);
    configure(&mut world, "preemption: Evict, minRunTime: 0s, evictionsPerMinute: 3", QUEUES);
    fill(&mut world, "lent", "n0", 6);
    for n in 0..3 {
        world.create(queued(&format!("claimant{n}"), "owner", 2).gated());
    }
    world.settle(0);
    world.settle(DELAY);
    world.settle(59);
    assert_eq!(evicted(&world).len(), 4);
    world.settle(1);
    assert_eq!(evicted(&world).len(), 6);
}

#[test]
fn of_two_gangs_that_each_fit_the_guarantee_one_preempts() {
    let mut world = world(&[16], QUEUES);
    fill(&mut world, "lent", "n0", 16);
    for (gang, n) in ["a", "b"].into_iter().flat_map(|gang| [(gang, 0), (gang, 1)]) {
        world.create(in_gang(queued(&format!("{gang}{n}"), "owner", 4), gang, 2).gated());
    }
    world.settle(0);
    world.settle(DELAY);
    world.settle(DELAY);
    assert_eq!(
        (evicted(&world).len(), world.outcome("a0"), world.outcome("b0")),
        (8, "nominated=n0", "gated")
    );
}

#[test]
fn delay_and_policy_are_inherited_and_come_with_a_child_template() {
    let queues = "[{name: slow, properties: {preemption.delay: 5m}, queues: [{name: owner, resources: {guaranteed: {vcore: 3}}}]},
        {name: safe, properties: {preemption.policy: disabled}, queues: [{name: heir}, {name: open, properties: {preemption.policy: default}}]},
        {name: made, parent: true, childtemplate: {properties: {preemption.policy: disabled}}}]";
    let mut world = world(&[3], queues);
    world.create(queued("heir", "safe.heir", 1).on("n0"));
    world.create(queued("open", "safe.open", 1).on("n0"));
    world.create(
        queued("dynamic", "made.later", 1).annotate(keys::DYNAMIC_QUEUE, "root.made").on("n0"),
    );
    world.create(queued("second", "slow.owner", 1).gated());
    claim(&mut world, queued("first", "slow.owner", 1));
    assert_eq!(evicted(&world).len(), 0);
    world.settle(300);
    world.settle(300);
    assert_eq!(evicted(&world), ["open"]);
}

#[test]
fn a_new_leader_finds_the_plan_of_a_gang_whose_first_pod_now_has_the_newest_version() {
    let mut world = world(&[4], QUEUES);
    world.api.grace_period = jiff::SignedDuration::from_secs(30);
    fill(&mut world, "lent", "n0", 4);
    for n in 0..3 {
        world.create(in_gang(queued(&format!("g{n}"), "owner", 1), "g", 3).gated());
    }
    world.settle(0);
    world.settle(DELAY);
    world.restart();
    world.settle(1);
    let records = (0..3).filter_map(|n| world.annotation(&format!("g{n}"), keys::PREEMPTING));
    assert_eq!((records.count(), evicted(&world).len()), (1, 3));
    for name in evicted(&world) {
        world.delete(&name);
    }
    world.settle(0);
    assert_eq!(["g0", "g1", "g2"].map(|name| world.outcome(name)), ["nominated=n0"; 3]);
}

#[test]
fn plans_that_run_at_once_keep_their_pods_rules_about_each_other() {
    let selector = json!({"matchLabels": {"app": "own"}});
    let apart = json!({"affinity": {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": keys::HOSTNAME}]}}});
    let even = json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": keys::HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]});
    let port = json!({"containers": [{"resources": {"requests": {"cpu": 1}}, "ports": [{"hostPort": 80}]}]});
    for (spec, on_each) in [(apart, 1), (even, 2), (port, 1)] {
        let mut world = world(&[4; 3], QUEUES);
        world.api.grace_period = jiff::SignedDuration::from_secs(30);
        for node in ["n0", "n1", "n2"] {
            fill(&mut world, "lent", node, 4);
            world.settle(1);
        }
        let names = (0..6).map(|n| format!("own{n}"));
        for name in names.clone() {
            world.create(
                queued(&name, "owner", 1).label("app", "own").with(json!({"spec": spec})).gated(),
            );
        }
        world.settle(0);
        world.settle(DELAY);
        for name in evicted(&world) {
            world.delete(&name);
        }
        for name in names.clone().cycle().take(36) {
            world.settle(0);
            if let Some(node) = world.outcome(&name).strip_prefix("nominated=").map(str::to_owned) {
                world.edit(&name, |pod| pod.on(&node));
            }
        }
        world.settle(DELAY);
        let bound = names.filter(|name| world.api.pods[name].facts.node.is_some());
        assert_eq!((evicted(&world).len(), bound.count()), (3 * on_each, 3 * on_each), "{spec}");
    }
}

#[test]
fn nobody_waits_for_a_long_grace_period_while_another_pod_could_go() {
    for is_terminating in [false, true] {
        let mut world = world(&[1, 1], QUEUES);
        world.create(queued("quick", "other", 1).on("n0"));
        world.settle(1);
        world.create(
            queued("slow", "lent", 1)
                .with(json!({"spec": {"terminationGracePeriodSeconds": 86400}}))
                .on("n1"),
        );
        if is_terminating {
            let deadline = world.now + jiff::SignedDuration::from_hours(24);
            world
                .edit("slow", |pod| pod.with(json!({"metadata": {"deletionTimestamp": deadline}})));
        }
        claim(&mut world, queued("claimant", "owner", 1));
        assert_eq!(
            (evicted(&world), world.outcome("claimant")),
            (vec!["quick".into()], "nominated=n0")
        );
    }
}

#[test]
fn a_gangs_spare_pods_are_borrowers_and_do_not_protect_it() {
    let mut world = world(&[2], QUEUES);
    for n in 0..3 {
        world.create(in_gang(queued(&format!("g{n}"), "lent", 1), "g", 2).gated());
    }
    world.settle(0);
    for name in ["g0", "g1"] {
        world.edit(name, |pod| pod.on("n0"));
    }
    world
        .create(in_gang(queued("pending", "lent", 1), "g", 2).annotate(keys::RELEASED, "unplaced"));
    world.settle(1);
    assert_eq!(world.outcome("g2"), "gated");
    claim(&mut world, queued("claimant", "owner", 1));
    assert_eq!(evicted(&world), ["g0", "g1"]);
}

#[test]
fn a_cordon_does_not_let_a_high_priority_through_the_gate() {
    let mut world = world(&[], QUEUES);
    world.put_node(node("n0", 1).with(json!({"spec": {"unschedulable": true}})));
    fill(&mut world, "owner", "n0", 1);
    claim(&mut world, queued("urgent", "lent", 1).with(json!({"spec": {"priority": 100}})));
    assert_eq!(world.outcome("urgent"), "gated");
}

#[test]
fn a_gang_that_has_given_its_quota_back_still_preempts_by_its_parents_guarantee() {
    let queues = "[{name: lent}, {name: p, resources: {guaranteed: {vcore: 4}, max: {vcore: 4}}, \
                  queues: [{name: a}, {name: b, resources: {guaranteed: {vcore: 1}}}]}]";
    let mut world = world(&[2], queues);
    fill(&mut world, "lent", "n0", 2);
    for name in ["g0", "g1"] {
        let member = queued(name, "a", 1).annotate(keys::ASSIGNED_QUEUE, "root.p.a");
        world.create(in_gang(member, "g", 2).gated());
    }
    world.settle(0);
    world.settle(1);
    let used = &world.engine.quotas().tree.get("root.p").unwrap().used;
    assert_eq!(used.applications, 0);
    world.settle(DELAY);
    world.settle(1);
    assert_eq!((evicted(&world).len(), world.outcome("g0")), (2, "nominated=n0"));
}

#[test]
fn a_new_leader_keeps_a_plan_beside_pods_of_its_queue_that_have_quota_and_no_node() {
    let pending = vec![queued("large", "owner", 7).gated()];
    let member = |name| in_gang(queued(name, "owner", 4), "g", 2).owned_by("Job", "g").gated();
    let conf = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    let driver = of_spark(queued("driver", "owner", 4), "x", "driver");
    let driver = vec![driver.with(json!({"spec": {"volumes": [conf]}})).gated()];
    for others in [pending, ["g0", "g1"].map(member).into(), driver] {
        let mut world = World::new([node("n0", 8)]);
        let each = Resources::clone(&queued("", "owner", 4).facts().requests);
        world.api.sizes.insert("conf".into(), Size { executors: 1, each, ..Size::default() });
        let unguaranteed = "[{name: lent}, {name: owner}]";
        configure(&mut world, "preemption: Evict, minRunTime: 0s", unguaranteed);
        world.api.grace_period = jiff::SignedDuration::from_secs(120);
        fill(&mut world, "lent", "n0", 8);
        for pod in others {
            world.create(pod);
        }
        world.settle(1);
        world.put_node(node("elsewhere", 20).with(json!({"spec": {"unschedulable": true}})));
        let guaranteed = "[{name: lent}, {name: owner, resources: {guaranteed: {vcore: 6}}}]";
        configure(&mut world, "preemption: Evict, minRunTime: 0s", guaranteed);
        begin_claim(&mut world, queued("claimant", "owner", 2), 2);
        let used = &world.engine.quotas().tree.get("root.owner").unwrap().used;
        assert!(used.resources.cpu > Quantity::units(6));

        world.restart();
        world.settle(0);
        world.settle(1);
        let victims = evicted(&world);
        assert_eq!(victims.len(), 2);
        for victim in &victims {
            world.delete(victim);
        }
        world.settle(1);
        assert_eq!(world.outcome("claimant"), "nominated=n0");
    }
}
