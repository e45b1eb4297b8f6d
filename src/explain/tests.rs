//! An explanation against what the engine then does, on random clusters.

use proptest::prelude::*;
use serde_json::json;

use super::{Explanation, Outcome, RecordedEvent, Simulation, queues};
use crate::engine::{self, EffectKind, Input, Reply, Wait};
use crate::model::{ReservationId, Resources, keys};
use crate::reservation::{BookedStage, Booking, Period, Shifts};
use crate::samples::{Sample, compile, node, pod, seeded};
use crate::sim::World;

const ASKS: [&[(&str, &str)]; 8] = [
    &[],
    &[(keys::SPREAD, "Distributed")],
    &[(keys::SPREAD, "Packed")],
    &[(keys::SPREAD_BY, "zone,node"), (keys::MAX_SKEW, "1")],
    &[(keys::MAX_PER_NODE, "1")],
    &[(keys::NODES, "n0"), (keys::RELAX_TO, "any")],
    &[(keys::RACKS, "r1"), (keys::SPREAD, "Distributed")],
    &[(keys::GANG_SIZE, "2"), (keys::APP_ID, "gang")],
];

const QUEUES: &str = "partitions: [{queues: [
    {name: q0, submitacl: '*', resources: {max: {vcore: 5}}}, {name: q1, submitacl: '*'}]}]";

fn admitted(n: usize, (asks, cpu, queue): (usize, u32, u32)) -> Sample {
    let sized = pod(&format!("p{n}"))
        .with(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}))
        .annotate(keys::USER, "ana")
        .annotate(keys::ASSIGNED_QUEUE, &format!("root.q{queue}"));
    ASKS[asks].iter().fold(sized, |pod, (key, value)| pod.annotate(key, value)).gated()
}

#[test]
fn a_pod_that_has_had_no_event_is_not_said_to_wait_for_anything_in_particular() {
    let said = Explanation::recorded(&pod("p").gated().object(), &[], &[]);
    assert_eq!(said.headline(), "default/p waits at the gate");
}

#[test]
fn an_event_gives_the_same_wait_as_the_engine() {
    use engine::PodEvent::{WaitingBehindReservation, WaitingInLine};
    for (event, wait) in [
        (WaitingInLine("nodes".into()), Wait::Application),
        (WaitingInLine("quota in root.nodes".into()), Wait::Quota),
        (WaitingBehindReservation, Wait::Node),
    ] {
        let (waiting, reason, message) =
            (pod("p").gated(), event.reason().into(), event.to_string());
        let event = RecordedEvent { about: waiting.facts().id.uid, reason, message, time: None };
        let said = Explanation::recorded(&waiting.object(), &[], &[event]);
        assert_eq!(said.wait.unwrap().reason, wait);
    }
}

/// What a copy of the engine says of a pod that has yet to be created.
fn explain(world: &World, new: &Sample) -> Explanation {
    let (facts, now) = (new.clone().version(u64::MAX).facts(), world.now);
    let uid = facts.id.uid.clone();
    let mut simulation = Simulation::new(world.engine.clone(), now);
    simulation.engine.reconsider(facts, now);
    let mut effects = simulation.engine.simulate(Some(&uid), now);
    let count =
        effects.iter().find(|(_, effect)| matches!(effect.kind, EffectKind::CountFinished(_)));
    if let Some((id, _)) = count {
        let none = engine::Outcome::Ok(Reply::Finished([].into()));
        simulation.engine.apply(Input::Done(*id, none), now);
        effects.extend(simulation.engine.simulate(Some(&uid), now));
    }
    let effects = effects.into_iter().map(|(_, effect)| effect).collect();
    let mut said = Explanation::default();
    simulation.conclude(&new.object(), effects, &mut said);
    said
}

/// Creates all of the gang but its last pod, and returns that.
fn gang(world: &mut World, name: &str, size: usize, queue: u32) -> Sample {
    let member = |n: usize| {
        let metadata = json!({"name": format!("{name}-{n}"), "uid": format!("{name}-{n}")});
        let named = admitted(n, (0, 1, queue)).with(json!({"metadata": metadata}));
        let sized = named.annotate(keys::GANG_SIZE, &size.to_string());
        sized.annotate(keys::APP_ID, name).annotate(keys::ASSIGNED_APP, name)
    };
    (1..size).for_each(|n| world.create(member(n)));
    world.settle(1);
    member(size)
}

fn beside_a_resident(queues: &str) -> World {
    let mut world = World::new([node("n", 6)]);
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    world.create(pod("resident").on("n"));
    world
}

fn holders(said: &Explanation) -> Vec<&str> {
    said.holders.iter().map(|holder| &*holder.name).collect()
}

#[test]
fn a_gang_of_which_some_pods_would_fit_is_told_who_has_the_rest_of_the_room() {
    let mut world = beside_a_resident(QUEUES);
    let last = gang(&mut world, "large", 6, 1);
    let said = explain(&world, &last);
    assert_eq!((holders(&said), &said.notes[..]), (vec!["resident"], &[][..]));
}

#[test]
fn room_that_is_held_for_a_waiting_gang_counts_as_held_by_it() {
    let mut world = beside_a_resident(&QUEUES.replace("max: {vcore: 5}", "guaranteed: {vcore: 6}"));
    let last = gang(&mut world, "large", 6, 0);
    world.create(last);
    let last = gang(&mut world, "small", 2, 1);
    assert_eq!(holders(&explain(&world, &last)), ["large", "resident"]);
}

#[test]
fn room_that_is_held_for_a_booking_counts_as_held_by_its_reservation() {
    let mut world = beside_a_resident(QUEUES);
    let booking = Booking {
        owner: "ana".into(),
        queue: "root.q0".into(),
        accepted: world.now,
        stages: vec![BookedStage::new("s", Resources::from_pairs("cpu=1").unwrap())],
        periods: vec![Period { stage: 0, span: 10..1000, count: 4 }],
        shifts: Shifts::Listed(vec![0]),
        recurs: false,
    };
    world.book(ReservationId { namespace: "default".into(), name: "r".into() }, Some(booking));
    world.settle(11);
    let said = explain(&world, &admitted(0, (0, 2, 1)));
    assert_eq!(holders(&said), ["reservation/r", "resident"]);
}

#[test]
fn a_gang_is_told_of_the_nodes_that_are_ordered_for_it() {
    let mut world = beside_a_resident(QUEUES);
    let last = gang(&mut world, "large", 8, 1);
    world.create(last);
    let is_told = |world: &World| {
        let details = explain_live(world, "large-2").wait.unwrap().details;
        details.contains(&engine::PodEvent::NodesOrdered(8).to_string())
    };
    world.settle(1);
    assert!(!is_told(&world));
    world.settle(300);
    world.settle(1);
    assert!(is_told(&world));
}

#[test]
fn a_refusal_counts_until_a_later_event_gives_another_reason() {
    use engine::PodEvent::{GangRefused, ReleaseRefused, WaitingForRoom};
    let refused = || ("g-2", GangRefused("g-2".into(), String::new()));
    for (events, left) in [
        (vec![("g-1", WaitingForRoom(2)), refused()], "g-1 g-2"),
        (vec![refused(), ("g-1", WaitingForRoom(2))], ""),
        (vec![("g-1", ReleaseRefused(String::new()))], "g-1"),
    ] {
        let mut world = beside_a_resident(QUEUES);
        let last = gang(&mut world, "g", 2, 0);
        world.create(last);
        world.deliver(usize::MAX);
        let mut simulation = Simulation::new(world.engine.clone(), world.now);
        let recorded = events.into_iter().map(|(pod, event)| RecordedEvent {
            about: pod.into(),
            reason: event.reason().into(),
            message: event.to_string(),
            time: None,
        });
        simulation.heed_refusals(recorded.collect());
        simulation.engine.simulate(None, world.now);
        let mut waiting: Vec<_> =
            simulation.engine.waiting().map(|(pod, _)| pod.id.name().to_string()).collect();
        waiting.sort();
        assert_eq!(waiting.join(" "), left);
    }
}

#[test]
fn a_gang_in_line_behind_another_waits_for_quota_and_has_a_place() {
    let mut world = beside_a_resident(QUEUES);
    world.create(admitted(9, (0, 1, 0)));
    for (name, size) in [("large", 5), ("small", 2)] {
        let last = gang(&mut world, name, size, 0);
        world.create(last);
    }
    world.settle(1);
    world.create(admitted(8, (0, 5, 0)));
    world.settle(1);
    let wait = explain_live(&world, "small-2").wait.unwrap();
    assert_eq!((wait.reason, wait.place, wait.queue_length), (Wait::Quota, Some(6), Some(8)));
    assert_eq!(queues::summaries(&world.engine)[0].pods_short_of_quota, 8);
    let line = queues::applications(&world.engine, &"root.q0".into()).line;
    let names: Vec<_> = line.iter().map(|one| &*one.application.name).collect();
    assert_eq!(names, ["large", "small", "p8"]);
}

#[test]
fn a_pod_that_has_come_to_lack_quota_as_well_as_a_node_is_said_to_wait_for_quota() {
    let mut world = beside_a_resident(QUEUES);
    let asks_for = |pod: Sample| pod.annotate(keys::MAX_PER_NODE, "1").owned_by("Job", "job");
    world.create(pod("other").on("n"));
    world.create(asks_for(admitted(0, (0, 5, 0))));
    world.settle(1);
    assert_eq!(explain_live(&world, "p0").wait.unwrap().reason, Wait::Node);
    world.create(admitted(1, (0, 1, 0)));
    world.settle(1);
    let said = explain_live(&world, "p0");
    assert_eq!((holders(&said), said.wait.as_ref().unwrap().reason), (vec!["p1"], Wait::Quota));
}

#[test]
fn pods_that_had_no_node_all_wait_for_quota_once_there_is_room() {
    let mut world = beside_a_resident(QUEUES);
    for n in 0..5 {
        world.create(pod(&format!("filler{n}")).on("n"));
        let asks = admitted(n, (0, 2, 0)).annotate(keys::MAX_PER_NODE, "9");
        world.create(asks.owned_by("Job", "job").annotate(keys::ASSIGNED_APP, "job"));
    }
    world.settle(1);
    assert_eq!(queues::summaries(&world.engine)[0].pods_short_of_quota, 0);
    world.put_node(node("new", 20));
    world.settle(1);
    assert_eq!(queues::summaries(&world.engine)[0].pods_short_of_quota, 3);
    for _ in 0..2 {
        world.apply(Input::Expire);
        world.settle(10);
    }
    assert_eq!(world.reasons("p4"), ["WaitingForNode", "WaitingForQuota"]);
}

#[test]
fn the_leader_says_that_it_is_refused_a_release() {
    let mut world = beside_a_resident(QUEUES);
    world.api.refused_pods.insert("p0".into());
    world.create(admitted(0, (0, 1, 0)));
    (0..9).for_each(|_| world.settle(1));
    let wait = explain_live(&world, "p0").wait.unwrap();
    assert!(wait.details[0].contains("cannot let the pod go"), "{wait:?}");
}

#[test]
fn the_leader_gives_a_gangs_refusal_for_each_of_its_pods() {
    let mut world = beside_a_resident(QUEUES);
    world.api.refused_pods.insert("g-1".into());
    let last = gang(&mut world, "g", 3, 0);
    world.create(last);
    world.settle(0);
    for name in ["g-1", "g-3"] {
        let details = explain_live(&world, name).wait.unwrap().details;
        assert!(details.len() == 1 && details[0].contains("will not let g-1 go"), "{details:?}");
    }
}

#[test]
fn a_gang_keeps_its_place_when_its_first_pod_is_written_to() {
    let mut world = beside_a_resident(QUEUES);
    world.create(admitted(9, (0, 4, 0)));
    let last = gang(&mut world, "g", 3, 0);
    world.create(last);
    world.settle(1);
    world.edit("g-1", |pod| pod.annotate("touched", "yes"));
    world.deliver(usize::MAX);
    assert_eq!(explain_live(&world, "g-2").wait.unwrap().place, Some(1));
}

fn racked(n: usize, cpu: u32) -> Sample {
    node(&format!("n{n}"), cpu).in_rack(&format!("z{}", n % 2), &format!("r{}", n % 4))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_pod_then_goes_where_it_was_said_to_and_asking_changes_nothing(
        sizes in prop::collection::vec(1..9_u32, 1..7),
        arrivals in prop::collection::vec(((0..ASKS.len(), 1..4_u32, 0..2_u32), 0..5_i64), 1..16),
    ) {
        let mut world = World::new(sizes.into_iter().enumerate().map(|(n, cpu)| racked(n, cpu)));
        world.reload(compile(&[("queues.yaml", QUEUES)]).policy.unwrap());
        for (n, (shape, pause)) in arrivals.into_iter().enumerate() {
            world.settle(pause);
            let (name, now) = (format!("p{n}"), world.now);
            let new = admitted(n, shape).with(json!({"metadata": {"creationTimestamp": now}}));
            let (before, uid) = (world.engine.cache().totals(), name.as_str().into());
            let said = explain(&world, &new);
            prop_assert_eq!(before, world.engine.cache().totals());

            world.create(new);
            world.settle(0);
            let outcome = world.outcome(&name);
            prop_assert_eq!(said.node.as_deref(), outcome.split_once('=').map(|(_, node)| node));
            prop_assert_eq!(said.outcome == Outcome::Waits, outcome == "gated");
            if let Some(wait) = said.wait {
                let first = world.engine.first_of_workload(&uid).unwrap_or(&uid);
                let first = world.engine.cache().pod(first).unwrap();
                prop_assert_eq!(wait.reason, world.engine.wait_of(first));
                prop_assert!(wait.reason != Wait::Release && !wait.details.is_empty(), "{wait:?}");
                prop_assert_eq!(wait.place.is_some(), wait.reason == Wait::Quota);
            }
            let counted: usize = said.other_nodes.iter().map(|nodes| nodes.count).sum();
            prop_assert_eq!(counted + usize::from(said.node.is_some()), world.api.nodes.len());
        }
    }
}

/// What a copy of the engine says of a pod that exists.
fn explain_live(world: &World, name: &str) -> Explanation {
    let (stored, now) = (&world.api.pods[name], world.now);
    let mut simulation = Simulation::new(world.engine.clone(), now);
    simulation.engine.reconsider(stored.facts.clone(), now);
    let effects = simulation.engine.simulate(Some(&stored.facts.id.uid), now);
    let mut said = Explanation::default();
    let effects = effects.into_iter().map(|(_, effect)| effect).collect();
    simulation.conclude(&stored.sample.object(), effects, &mut said);
    said
}

#[test]
fn held_room_is_mentioned_to_its_pod_and_to_one_that_it_has_since_come_to_keep_out() {
    let queues =
        "partitions: [{queues: [{name: q0}, {name: q1, resources: {guaranteed: {vcore: 4}}}]}]";
    let mut world = World::new([node("n0", 3)]);
    world.reload(compile(&[("queues.yaml", queues)]).policy.unwrap());
    let bound = |pod: Sample| pod.with(json!({"spec": {"schedulingGates": null}})).on("n0");
    (0..3).for_each(|n| world.create(bound(admitted(n, (0, 1, 0)))));
    world.create(admitted(3, (0, 1, 0)));
    world.settle(1);
    world.create(admitted(4, (0, 3, 1)));
    world.settle(1);
    world.fail_for("p4", "1 Insufficient cpu");
    world.settle(1);
    world.delete("p0");
    world.settle(2);
    let details = explain_live(&world, "p3").wait.unwrap().details.join(" ");
    assert!(details.contains("berth keeps"), "{details}");
    let notes = explain_live(&world, "p4").notes;
    assert!(notes.contains(&engine::PodEvent::GatheringRoom.to_string()), "{notes:?}");
}
