//! Reservations on the real control plane, and `berth plan`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{
    Berth, Extender, Object, PODS, Plane, Version, berth, failure_of, is_gated, name_of, node_of,
    nodes, pod, read, run, wait_for, wait_until,
};

const RESERVATIONS: &str = "/apis/berth.dev/v1alpha1/namespaces/default/reservations";
const QUEUES: &str = "partitions: [{placementrules: [{name: provided}], queues: [{name: root, adminacl: admin, queues: [
    {name: default, submitacl: '*'}, {name: small, submitacl: ana, resources: {max: {vcore: 2}}},
    {name: four, submitacl: '*', resources: {max: {vcore: 4}}}]}]}]";

fn cluster(version: Version, cpus: &[u32], settings: &str) -> (Plane, Berth) {
    let plane = Plane::start(version, nodes(cpus.iter().copied()));
    plane.apply("manifests/chart/crds/reservations.yaml");
    wait_until("the CRD", || plane.api.get(RESERVATIONS).is_success());
    plane.write("queues.yaml", QUEUES);
    plane.write(
        "berth.yaml",
        &format!("queues: {{file: queues.yaml}}\nreservations: {{step: 1s, {settings}}}"),
    );
    let berth = install(&plane);
    (plane, berth)
}

fn install(plane: &Plane) -> Berth {
    plane.install(&["--config", plane.path("berth.yaml").to_str().unwrap()])
}

fn stage(name: &str, cpus: u32, seconds: i64) -> Value {
    json!({"name": name, "count": cpus, "gang": cpus, "duration": format!("{seconds}s"), "resources": {"cpu": 1}})
}

fn reservation(name: &str, from: i64, seconds: i64, stages: &[Value]) -> Value {
    let [arrival, deadline] =
        [from, from + seconds].map(|second| Timestamp::from_second(second).unwrap());
    json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name},
        "spec": {"arrival": arrival, "deadline": deadline, "interpreter": "Order", "planner": "Greedy", "stages": stages},
    })
}

fn in_seconds(seconds: i64) -> i64 {
    Timestamp::now().as_second() + seconds
}

fn status(plane: &Plane, name: &str) -> Value {
    wait_for("a decision", || {
        let mut object = plane.api.get(&format!("{RESERVATIONS}/{name}")).json();
        (object["status"]["observedGeneration"] == object["metadata"]["generation"])
            .then(|| object["status"].take())
    })
}

fn book(plane: &Plane, user: &str, reservation: &Value) -> Value {
    plane.as_user(user).post(RESERVATIONS, reservation).json();
    status(plane, name_of(reservation))
}

fn condition(status: &Value, kind: &str) -> Value {
    let found =
        status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == kind);
    found.cloned().unwrap_or_default()
}

fn booked(name: &str, reservation: &str) -> Object {
    pod(name).cpu("1").ask("reservation", reservation)
}

crate::on_each_version!(two_stages_start_in_their_intervals_on_a_cluster_kept_full);
fn two_stages_start_in_their_intervals_on_a_cluster_kept_full(version: Version) {
    let (plane, _berth) = cluster(version, &[2, 2], "reclaim: Evict, reclaimTime: 2s");
    let _scheduler = plane.scheduler(Extender::None);
    for n in 0..12 {
        plane.create(&pod(format!("other{n}")).cpu("1").ask("queue", "root.four"));
    }
    wait_until("a full cluster", || plane.items(PODS).iter().filter_map(node_of).count() == 4);

    let watch = plane.watch(&format!("{PODS}?labelSelector=stage"));
    let plan = book(
        &plane,
        "admin",
        &reservation("job", in_seconds(8), 60, &[stage("map", 2, 6), stage("reduce", 3, 6)]),
    );
    for (stage, count) in [("map", 2), ("reduce", 3)] {
        for n in 0..count {
            plane.create(
                &booked(&format!("{stage}{n}"), "job").ask("stage", stage).label("stage", stage),
            );
        }
    }
    let mut delays = BTreeMap::new();
    while delays.len() < 5 {
        let ((pod, _), now) = (watch.next(), Timestamp::now());
        let mut allocations = plan["allocations"].as_array().unwrap().iter();
        let own = allocations
            .find(|allocation| allocation["stage"] == pod["metadata"]["labels"]["stage"])
            .unwrap();
        let [start, end] =
            ["start", "end"].map(|edge| own[edge].as_str().unwrap().parse::<Timestamp>().unwrap());
        assert!(is_gated(&pod) || now >= start, "{} left the gate early", name_of(&pod));
        if node_of(&pod).is_some() && !delays.contains_key(name_of(&pod)) {
            assert!(now < end, "{} missed its interval", name_of(&pod));
            delays.insert(name_of(&pod).to_owned(), now.duration_since(start));
            if own["stage"] == "map" {
                plane.finish(name_of(&pod));
            }
        }
    }
    println!("bound after the interval's start: {delays:?}");
    let others = plane.items(PODS).into_iter().filter(|pod| name_of(pod).starts_with("other"));
    assert_eq!(others.count(), 12 - 3, "only as many as the larger stage needs are evicted");
    wait_until("the end", || status(&plane, "job")["phase"] == "Finished");
    plane.create(&booked("late", "job").ask("stage", "map"));
    plane.event("late", "ReservationOver");
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn bookings_are_refused_with_a_reason_survive_a_crash_and_go_newest_first_with_their_nodes() {
    let (plane, mut berth) = cluster(Version::V1_34, &[2, 2], "capacityGrace: 1s");
    let soon = in_seconds(900);
    let ask = |name: &str, from: i64, cpus| reservation(name, from, 60, &[stage("only", cpus, 60)]);
    let kept = [("old", soon), ("new", soon), ("newest", soon + 60)]
        .map(|(name, from)| (name, book(&plane, "admin", &ask(name, from, 2))));
    assert!(kept.iter().all(|(_, status)| status["phase"] == "Accepted"), "{kept:?}");

    let over = book(&plane, "admin", &ask("over", soon, 1));
    let why = condition(&over, "Accepted")["message"].to_string();
    assert_eq!(over["phase"], "Rejected");
    assert!(
        why.contains("stage only does not fit: 0 cpu is free") && why.contains("earliest deadline"),
        "{why}"
    );
    plane.create(&booked("refused", "over"));
    plane.event("refused", "ReservationRefused");
    plane.create(&booked("lost", "nothing"));
    plane.event("lost", "ReservationMissing");
    wait_until("an Event", || {
        plane.items("/api/v1/events").iter().any(|event| event["reason"] == "NoRoom")
    });

    let mut forged = ask("forged", soon + 200, 1);
    forged["metadata"]["annotations"] = json!({"berth.dev/user": "admin"});
    assert_eq!(condition(&book(&plane, "ana", &forged), "Accepted")["reason"], "Forbidden");
    for (user, phase) in [("bo", "Rejected"), ("ana", "Accepted")] {
        let mut queued = ask(user, soon + 200, 1);
        queued["spec"]["queue"] = "root.small".into();
        assert_eq!(book(&plane, user, &queued)["phase"], phase);
    }
    let mut malformed = ask("malformed", soon, 1);
    malformed["spec"]["stages"][0]["duration"] = "a while".into();
    assert_eq!(condition(&book(&plane, "admin", &malformed), "Accepted")["reason"], "Invalid");
    assert_eq!(plane.api.post(RESERVATIONS, &ask("none", soon, 0)).status, 422);

    plane.api.merge(
        &format!("{RESERVATIONS}/old"),
        &json!({"spec": {"stages": [stage("only", 3, 60)]}}),
    );
    assert_eq!(condition(&status(&plane, "old"), "Updated")["status"], "False");
    berth.process.kill();
    let _berth = install(&plane);
    assert_eq!(book(&plane, "admin", &ask("still-over", soon, 1))["phase"], "Rejected");
    for (name, before) in &kept {
        assert_eq!(status(&plane, name)["allocations"], before["allocations"]);
    }

    plane.api.delete("/api/v1/nodes/n1");
    wait_until("a cancellation", || status(&plane, "new")["phase"] == "Cancelled");
    book(&plane, "admin", &ask("one-more-round", soon, 1));
    assert_eq!(
        ["old", "newest", "ana"].map(|name| status(&plane, name)["phase"].take()),
        ["Accepted"; 3]
    );
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn eviction_takes_the_newest_pod_that_may_go_and_a_shortage_is_reported() {
    let (plane, _berth) = cluster(Version::V1_34, &[4], "reclaim: Evict");
    let _scheduler = plane.scheduler(Extender::None);
    let budget = json!({"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"name": "budgeted"}}}});
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    plane.api.post(budgets, &budget).json();
    plane.api.merge(
        &format!("{budgets}/b/status"),
        &json!({"status": {"observedGeneration": 1, "disruptionsAllowed": 0}}),
    );
    for name in ["oldest", "newer", "unsafe", "budgeted"] {
        let safe = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": (name != "unsafe").to_string()});
        let created = plane.create(
            &pod(name)
                .cpu("1")
                .label("name", name)
                .with(json!({"metadata": {"annotations": safe}})),
        );
        plane.bound(name);
        let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        plane.api.merge(&format!("{PODS}/{name}/status"), &running);
        let second = created["metadata"]["creationTimestamp"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            .as_second();
        wait_until("the next second", || in_seconds(0) > second);
    }
    let left = || plane.items(PODS).iter().map(|pod| name_of(pod).to_owned()).collect::<Vec<_>>();

    book(&plane, "admin", &reservation("one", in_seconds(0), 600, &[stage("s", 1, 300)]));
    plane.create(&booked("mine", "one"));
    plane.bound("mine");
    assert_eq!(left(), ["budgeted", "mine", "oldest", "unsafe"]);

    // Nothing is evicted for a part of a gang, so these three can start one by one.
    let mut three = stage("s", 3, 300);
    three["gang"] = 1.into();
    book(&plane, "admin", &reservation("three", in_seconds(0), 600, &[three]));
    wait_until("a shortage", || {
        condition(&status(&plane, "three"), "Honoured")["reason"] == "NoRoom"
    });
    wait_until("the last eviction", || left() == ["budgeted", "mine", "unsafe"]);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn booked_room_is_lent_only_to_brief_pods_and_is_given_back_if_nobody_claims_it() {
    let (plane, _berth) = cluster(Version::V1_34, &[2, 2], "claimTime: 2s");
    let _scheduler = plane.scheduler(Extender::Shipped);
    let start = in_seconds(20);
    let mut unclaimed = reservation("unclaimed", start, 600, &[stage("s", 2, 600)]);
    unclaimed["spec"]["queue"] = "root.small".into();
    book(&plane, "ana", &unclaimed);
    // Its Event shows that the gate has the booking.
    plane
        .as_user("ana")
        .post(PODS, &booked("mine", "unclaimed").ask("queue", "root.small").0)
        .json();
    plane.event("mine", "WaitingForReservation");

    plane
        .as_user("ana")
        .post(PODS, &pod("same-queue").cpu("1").ask("queue", "root.small").0)
        .json();
    plane.event("same-queue", "WaitingForQuota");
    plane.create(&pod("free").cpu("2"));
    plane.bound("free");
    plane.create(&pod("brief").cpu("2").spec(json!({"activeDeadlineSeconds": 1})));
    plane.bound("brief");
    plane.finish("brief");
    plane.create(&pod("lasting").cpu("1"));
    plane.event("lasting", "WaitingBehindReservation");
    plane.delete("same-queue");
    plane.bound("mine");
    plane.bound("lasting");
    assert!(in_seconds(0) >= start + 2);
}

#[test]
fn the_shipped_definition_is_current() {
    assert_eq!(
        run(berth().arg("crd")).ok(),
        read("manifests/chart/crds/reservations.yaml"),
        "run `berth crd > manifests/chart/crds/reservations.yaml`"
    );
}

#[test]
fn plan_shows_the_example_in_every_form() {
    let plan = |output: &str, now: &str| {
        let flags = "plan -f examples/reservations.yaml --capacity cpu=100,memory=400Gi";
        run(berth().args(flags.split(' ')).args(["-o", output, "--now", now])).ok()
    };
    for now in ["2026-01-01T00:00:00Z", "2031-07-09T07:30:00Z", "2050-01-01T13:00:00Z"] {
        let list: Value = serde_json::from_str(&plan("json", now)).unwrap();
        let phases = list["items"].as_array().unwrap().iter().map(|item| &item["status"]["phase"]);
        assert_eq!(phases.collect::<Vec<_>>(), ["Accepted", "Accepted", "Rejected"], "at {now}");
    }
    for output in ["text", "svg"].map(|output| plan(output, "2027-01-01T00:00:00Z")) {
        assert!(output.contains("nightly") && output.contains("too-much"), "{output}");
    }
}

crate::on_each_version!(by_default_a_booking_starts_on_time_and_evicts_only_what_is_replaced);
fn by_default_a_booking_starts_on_time_and_evicts_only_what_is_replaced(version: Version) {
    let (plane, _berth) = cluster(version, &[4], "leadTime: 8s, reclaimTime: 2s");
    let (_scheduler, _controllers) =
        (plane.scheduler(Extender::None), plane.controller_manager("replicaset,job"));
    let template =
        |set: &str| pod("").cpu("1").label("set", set).with(json!({"metadata": {"name": null}}));
    let replicas = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"set": "web"}}, "template": template("web").0}});
    plane.api.post("/apis/apps/v1/namespaces/default/replicasets", &replicas).json();
    let ignore =
        json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    for (name, policy) in [("sturdy", ignore), ("fragile", Value::Null)] {
        let template = template(name).spec(json!({"restartPolicy": "Never"}));
        let job = json!({"metadata": {"name": name}, "spec": {"template": template.0, "podFailurePolicy": policy}});
        plane.api.post("/apis/batch/v1/namespaces/default/jobs", &job).json();
    }
    wait_until("three pods to start", || plane.items(PODS).iter().filter_map(node_of).count() == 3);
    let [web, sturdy, fragile] =
        ["web", "sturdy", "fragile"].map(|set| name_of(&plane.pods(set)[0]).to_owned());

    // Two of these find no node, and go past the gate, where the scheduler would give them freed room.
    let spare = Object(replicas).with(json!({"metadata": {"name": "spare"}, "spec": {
        "replicas": 3, "selector": {"matchLabels": {"set": "spare"}}, "template": template("spare").0,
    }}));
    plane.api.post("/apis/apps/v1/namespaces/default/replicasets", &spare.0).json();
    let pending = wait_for("two pods to be pending", || {
        let failed: Vec<_> =
            plane.pods("spare").into_iter().filter(|pod| failure_of(pod).is_some()).collect();
        (failed.len() == 2).then_some(failed)
    });

    // The fragile Job's pod is part of the plan, so the whole node cannot be booked.
    let ask = |name, cpus| reservation(name, in_seconds(14), 30, &[stage("only", cpus, 30)]);
    assert_eq!(book(&plane, "admin", &ask("whole", 4))["phase"], "Rejected");
    let plan = book(&plane, "admin", &ask("job", 3));
    plane.create(&pod("bare").cpu("1"));
    plane.event("bare", "WaitingBehindReservation");
    plane.api.post_all(
        PODS,
        (0..3).map(|n| booked(&format!("booked{n}"), "job").label("set", "booked")),
    );
    for victim in [&web, &sturdy] {
        plane.event(victim, "WillBeReclaimed");
    }

    // The Job controller keeps an evicted pod until a kubelet says that it has ended, here after the start.
    wait_until("the eviction", || plane.pod(&sturdy)["metadata"]["deletionTimestamp"].is_string());
    wait_until("the start", || condition(&status(&plane, "job"), "Honoured")["status"] == "False");
    plane.api.merge(&format!("{PODS}/{sturdy}/status"), &json!({"status": {"phase": "Failed"}}));
    plane.all_bound("booked");
    let end: Timestamp = plan["allocations"][0]["end"].as_str().unwrap().parse().unwrap();
    assert!(Timestamp::now() < end);
    assert!(node_of(&plane.pod(&fragile)).is_some() && is_gated(&plane.pod("bare")));
    assert!(pending.iter().all(|pod| node_of(&plane.pod(name_of(pod))).is_none()));
    wait_until("Honoured", || condition(&status(&plane, "job"), "Honoured")["status"] == "True");
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_stage_is_booked_on_its_own_pool_and_is_not_called_honoured_once_that_is_taken() {
    let (plane, _berth) = cluster(Version::V1_34, &[8], "reclaimTime: 1s");
    let taint = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    plane.api.post_all(
        crate::harness::NODES,
        [crate::harness::node("gpu", 2).label("pool", "gpu").spec(taint)],
    );
    let ask = |name, cpus, tolerations: Value| {
        let nodes = json!({"nodeSelector": {"pool": "gpu"}, "tolerations": tolerations});
        reservation(name, in_seconds(300), 60, &[Object(stage("only", cpus, 60)).with(nodes).0])
    };
    let tolerant = || json!([{"key": "gpu", "operator": "Exists"}]);
    wait_until("the node to be seen", || {
        plane.api.delete(RESERVATIONS);
        book(&plane, "admin", &ask("job", 2, tolerant()))["phase"] == "Accepted"
    });
    for (request, words) in [
        (ask("shy", 1, json!([])), "room for 0"),
        (ask("more", 2, tolerant()), "it needs 1 gang of 2"),
    ] {
        let refusal = condition(&book(&plane, "admin", &request), "Accepted");
        assert!(refusal["message"].as_str().unwrap().contains(words), "{refusal}");
    }

    plane.create(&pod("squatter").cpu("1").on("gpu"));
    wait_until("the column to say so", || {
        let table = run(plane.kubectl().args(["get", "reservation", "job"])).ok();
        table.contains("HONOURED")
            && table
                .split_whitespace()
                .collect::<Vec<_>>()
                .windows(2)
                .any(|pair| pair == ["Accepted", "False"])
    });
    plane.delete("squatter");
    wait_until("the condition to clear", || {
        condition(&status(&plane, "job"), "Honoured").is_null()
    });
}

#[test]
fn a_plan_lists_every_occurrence_in_its_own_time_zone() {
    let friday = "2027-03-26T00:00:00Z".parse::<Timestamp>().unwrap().as_second();
    let mut daily = reservation("daily", friday, 3600, &[stage("run", 1, 1800)]);
    daily["spec"]["repeat"] = json!({"cron": "0 9 * * *", "timeZone": "Europe/Paris"});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, daily.to_string()).unwrap();
    let flags = ["plan", "--capacity=cpu=4", "--now=2027-03-25T00:00:00Z", "-f"];
    run(berth().args(flags).arg(file.path())).assert_says(&[
        "Sat 2027-03-27 09:00:00 CET to Sat 2027-03-27 09:30:00 CET Sun 2027-03-28 09:00:00 CEST",
        "Sun 2027-04-25 09:00:00 CEST",
    ]);
}
