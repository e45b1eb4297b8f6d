//! `berth explain`, against what the service then does.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::harness::{
    Berth, Extender, Outcome, PODS, Plane, Version, annotation, berth, is_gated, node, pod, read,
    run, wait_for,
};

fn explain(arguments: &str) -> Outcome {
    let outcome = run(berth().arg("explain").args(arguments.split(' ')));
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    outcome
}

fn as_json(arguments: &str) -> Value {
    serde_json::from_str(&explain(&format!("{arguments} -o json")).stdout).unwrap()
}

fn explain_edited(example: &str, (from, to): (&str, &str), flags: &str) -> Outcome {
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), read(example));
    assert!(text.contains(from));
    std::fs::write(&file, text.replacen(from, to, 1)).unwrap();
    explain(&format!("{flags} -f {}", file.path().display()))
}

#[test]
fn a_fleet_counts_its_game_servers_and_is_told_of_annotations_that_miss_its_pods() {
    let fleet = |edit| explain_edited("examples/fleet.yaml", edit, "--demo");
    let limit = "metadata: {annotations: {berth.dev/max-per-node: '4'}}";
    let on_pods = format!("      template:\n        {limit}\n");
    fleet(("      template:\n", &on_pods)).assert_says(&["max per node 4", "worker-03"]);
    let on_servers = format!("  template:\n    {limit}\n");
    fleet(("  template:\n", &on_servers)).assert_says(&["max-per-node has no effect here"]);
    explain("--demo -n games fleet/lobby").assert_says(&["8 of 8 pods bound"]);
}

#[test]
fn a_gang_is_told_if_no_node_is_large_enough_for_its_pods() {
    let flags = "--snapshot examples/gpu/cluster.yaml --config examples/gpu/berth.yaml";
    for (gpus, is_too_large) in [("gpu: 8", false), ("gpu: 9", true)] {
        let said = explain_edited("examples/gpu/job.yaml", ("gpu: 8", gpus), flags).stdout;
        assert_eq!(said.contains("no node could run the pod"), is_too_large, "{said}");
    }
}

#[test]
fn a_pod_whose_next_rung_may_have_a_node_is_not_told_that_none_could_run_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let large = pod("p").cpu("20").ask("nodes", "worker-13").ask("relax-to", "any");
    std::fs::write(&file, large.ask("locality-wait", "1h").0.to_string()).unwrap();
    let said = explain(&format!("--demo -f {}", file.path().display()));
    said.assert_says(&["waits for a node"]);
    assert!(!said.stdout.contains("no node could run the pod"), "{}", said.stdout);
}

#[test]
fn a_pod_file_gets_each_value_with_its_line_and_every_node_with_a_reason() {
    let text = explain("--demo -f examples/executor.yaml");
    text.assert_says(&[
        "etl/etl-exec-1 goes to node-1",
        "annotation example.com/logs = etl-1/1 spark-defaults.conf:7, rule spark",
        "rule residency does not match",
        "rung rack",
        "50 nodes not in berth.dev/racks node-5, node-6, worker-00",
        "3 nodes as good, but behind on preference, room or name node-2, node-3, node-4",
    ]);
    assert!(!text.stdout.contains('\u{1b}'), "a pipe gets no colour");
    let forced = run(berth()
        .args(["explain", "--demo", "-n", "etl", "warehouse"])
        .env("CLICOLOR_FORCE", "1"));
    assert!(forced.ok().contains("\u{1b}[1metl/warehouse is bound to node-2"));
}

#[test]
fn each_kind_of_wait_is_given_with_its_numbers() {
    for (pod, parts) in [
        (
            "analytics pod/report-5",
            ["queue root.users.bo is 2 cpu short: 8 of 8", "2 of 4 waiting"],
        ),
        ("analytics train-1", ["waits for the rest of its application", "2 of the gang's 4 pods"]),
        ("etl nightly-0", ["waits for its reservation", "of the Reservation nightly, at 20"]),
    ] {
        explain(&format!("--demo -n {pod}")).assert_says(&parts);
    }
}

#[test]
fn another_submitter_gets_another_queue_or_a_refusal_with_each_rule_tried() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let own = pod("p").ask("queue", "etl").ask("spread", "Packed").label("spark-role", "executor");
    std::fs::write(&file, own.to_string()).unwrap();
    let asked =
        |more: &str| explain(&format!("--demo -n analytics -f {} {more}", file.path().display()));
    asked("--as ana --as-group data-engineers").assert_says(&["rule 1 (provided) gives root.etl"]);
    asked("--as eve").assert_says(&[
            "rule 1 (provided) the user may not submit to root.etl",
            "rule 2 (user) gives root.users.eve",
            "berth.dev/spread = Distributed spark-defaults.conf:8, rule spark; not applied, as the pod has Packed",
        ],
    );
    asked("--as a*b").assert_says(&["is denied", "is not a valid queue name"]);
    assert_eq!(as_json("--demo -n analytics report-5 --as dee")["outcome"], "placed");
}

#[test]
fn the_route_gives_the_same_answer_holds_nothing_and_names_bad_questions() {
    let service = Berth::serve(&["--demo"]);
    let remote = format!("--server http://{} -f examples/executor.yaml", service.address);
    assert_eq!(as_json(&remote), as_json("--demo -f examples/executor.yaml"));
    assert_eq!(service.metric("berth_holds"), 0);

    let ladder =
        pod("p").cpu("7").ask("nodes", "node-2").ask("relax-to", "zone").ask("locality-wait", "1h");
    let answer = service.http.post("/explain", &ladder.0).json();
    assert_eq!(answer["wait"]["reason"], "node");
    assert!(
        answer["locality"]["nextRung"] == "rack" && answer["locality"]["nextOpens"].is_string()
    );
    for (query, body, status, expected) in [
        ("name=none", "", 404, "no pod none in the namespace default"),
        ("name=../x", "", 400, "name: a name is"),
        ("user=ana", "{}", 400, "unknown field `user`"),
        ("", "", 400, "send a pod"),
        ("", "[", 400, "not a Pod in JSON"),
        ("", r#"{"metadata": {}}"#, 400, "no spec.containers"),
    ] {
        let reply = service.http.send("POST", &format!("/explain?{query}"), &[], body);
        assert!(reply.status == status && reply.text.contains(expected), "{reply:?}");
    }
    let fetched = service.http.get("/explain?name=p");
    assert!(fetched.status == 405 && fetched.text.contains("method"), "{fetched:?}");
}

const ASKS: [&[(&str, &str)]; 6] = [
    &[("spread", "Distributed")],
    &[("spread", "Packed")],
    &[("spread-by", "zone,node"), ("max-skew", "1")],
    &[("max-per-node", "1"), ("racks", "r1")],
    &[("nodes", "n0"), ("relax-to", "any"), ("locality-wait", "1h")],
    &[("zones", "z0"), ("spread", "Distributed")],
];

const QUEUES: &str = "partitions:
- placementrules: [{name: provided}, {name: user, create: true}]
  queues:
  - name: root
    submitacl: people
    queues: [{name: small, submitacl: ana, resources: {max: {vcore: 3}}}, {name: default, submitacl: '*'}]";

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn on_seeded_clusters_the_service_then_does_what_was_explained() {
    let plane = Plane::start(Version::V1_34, []);
    let queues = plane.write("queues.yaml", QUEUES);
    let _scheduler = plane.scheduler(Extender::None);
    let (mut seeds, mut seen) = (TestRunner::deterministic(), std::collections::BTreeSet::new());
    let cluster = (
        prop::collection::vec(4..12_u32, 5..9),
        prop::collection::vec((0..ASKS.len(), 1..3_u32, 0..3_usize), 20),
    );
    for _ in 0..3 {
        let (sizes, arrivals) = cluster.new_tree(&mut seeds).unwrap().current();
        plane.api.delete(PODS);
        plane.api.delete("/api/v1/nodes");
        let racked = |(n, cpu)| {
            node(format!("n{n}"), cpu).in_rack(&format!("z{}", n % 2), &format!("r{}", n % 4))
        };
        plane.api.post_all("/api/v1/nodes", sizes.into_iter().enumerate().map(racked));
        let service = plane.install(&["--via=gate", "--queues", &queues]);
        let server = format!("--server http://{}", service.address);
        for (n, (asks, cpu, who)) in arrivals.into_iter().enumerate() {
            let (name, user) = (format!("p{n}"), ["ana", "ana", "bo"][who]);
            let base = pod(&name)
                .cpu(&cpu.to_string())
                .ask("spread-group", &format!("g{asks}"))
                .ask("queue", ["small", "default", "small"][who]);
            let new = ASKS[asks].iter().fold(base, |pod, (key, value)| pod.ask(key, value));
            let file = plane.write("pod.json", &new.to_string());
            let said = as_json(&format!("{server} -f {file} --as {user} --as-group people"));
            plane.as_user(user).post(PODS, &new.0).json();

            let wait = said["wait"]["reason"].as_str();
            match (wait, said["node"].as_str()) {
                (Some(wait), _) => {
                    let event = plane.event(
                        &name,
                        if wait == "quota" { "WaitingForQuota" } else { "WaitingForNode" },
                    );
                    assert!(
                        event.ends_with(said["wait"]["details"][0].as_str().unwrap()),
                        "{event} {said:#}"
                    );
                    assert!(is_gated(&plane.pod(&name)));
                    assert_eq!(as_json(&format!("{server} {name}"))["wait"], said["wait"]);
                }
                (None, Some(node)) => assert_eq!(plane.bound(&name), node, "{said:#}"),
                (None, None) => drop(plane.unschedulable(&name)),
            }
            assert_eq!(annotation(&plane.pod(&name), "assigned-queue"), said["queue"].as_str());
            seen.insert(wait.or(said["outcome"].as_str()).unwrap().to_owned());
        }

        // With no service, from the cluster itself and from kubectl's own output.
        let gated = wait_for("a waiting pod", || plane.items(PODS).into_iter().find(is_gated));
        let name = gated["metadata"]["name"].as_str().unwrap();
        let expected = as_json(&format!("{server} {name}"))["wait"]["reason"].take();
        let direct =
            format!("--kubeconfig {} --context test", plane.path("admin.kubeconfig").display());
        let snapshots = ["json", "yaml"].map(|format| {
            let get = ["get", "nodes,namespaces,pods", "-A", "--show-managed-fields", "-o", format];
            format!("--snapshot {}", plane.write(format, &run(plane.kubectl().args(get)).ok()))
        });
        for source in snapshots.iter().chain([&direct]) {
            assert_eq!(
                as_json(&format!("{source} --queues {queues} {name}"))["wait"]["reason"],
                expected
            );
        }
    }
    assert!(["node", "placed", "quota"].iter().all(|kind| seen.contains(*kind)), "{}", json!(seen));
}

#[test]
fn pods_past_the_gate_and_out_of_reach_are_told_as_they_are() {
    let failed = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no volume"}]});
    let pin =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gone"]}]});
    let pin = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}});
    let gated =
        |name: &str, gate: &str| pod(name).spec(json!({"schedulingGates": [{"name": gate}]}));
    let member =
        |name| gated(name, "berth.dev/wait").cpu("3").ask("gang-size", "2").ask("app-id", "g");
    let items = [
        node("n0", 4),
        pod("moved").ask("released", "nominated=n1").ask("level", "rack").on("n0"),
        pod("refused").distributed().ask("released", "unplaced").with(json!({"status": failed})),
        pod("pinned")
            .ask("max-per-node", "1")
            .ask("released", "pinned=gone")
            .spec(json!({"affinity": pin}))
            .on("gone"),
        gated("foreign", "example.com/other"),
        member("first"),
        member("second"),
    ];
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).display().to_string()
    };
    let snapshot =
        write("all", json!({"kind": "List", "items": items.map(|one| one.0)}).to_string());
    let (plain, rule) =
        (write("plain", pod("p").to_string()), "rules: [{name: all, set: {labels: {a: b}}}]");
    let source = format!("--snapshot {snapshot} --config {}", write("berth.yaml", rule.into()));
    for (arguments, parts) in [
        ("moved", ["is bound to n0", "berth chose n1", "rung rack"]),
        ("moved", ["is bound to n0", "lacks some of the values", "label a = b"]),
        ("refused", ["cannot be placed", "the scheduler said: no volume", "left its node to"]),
        ("pinned --as ana", ["goes to n0", "chosen n0", "label a = b"]),
        ("foreign", ["waits for another", "example.com/other", "1 node open"]),
        ("second", ["waits for the rest", "room for all 2 pods", "1 node open"]),
        (&format!("-f {plain}"), ["left to the scheduler", "1 node open", "label a = b"]),
        (&format!("-f {plain} -n kube-system"), ["left to", "no pod of this namespace", "n0"]),
    ] {
        explain(&format!("{source} {arguments}")).assert_says(&parts);
    }
}

#[test]
fn which_pods_follow_the_first_does_not_depend_on_which_was_last_written_to() {
    let directory = tempfile::tempdir().unwrap();
    let queues = "partitions: [{queues: [{name: default, submitacl: '*'}]}]";
    std::fs::write(directory.path().join("queues.yaml"), queues).unwrap();
    let member = |name: &str, second: u32, version: u32| {
        let own = pod(name).ask("user", "ana").ask("app-id", "web").ask("assigned-app", "web");
        let created = format!("2026-01-01T00:00:0{second}Z");
        let stored = json!({"uid": name, "creationTimestamp": created, "resourceVersion": version.to_string()});
        own.ask("assigned-queue", "root.default").on("n0").with(json!({"metadata": stored})).0
    };
    for versions in [[1, 2], [2, 1]] {
        let items = [
            node("n0", 4).0,
            member("a", 0, versions[0]),
            member("b", 0, versions[1]),
            member("c", 1, 3),
        ];
        let snapshot = json!({"kind": "List", "items": items}).to_string();
        std::fs::write(directory.path().join("all.json"), snapshot).unwrap();
        let follows = ["a", "b", "c"].map(|name| {
            let flags = "--snapshot all.json --queues queues.yaml -o json".split(' ');
            let said = run(berth().current_dir(&directory).args(["explain", name]).args(flags));
            serde_json::from_str::<Value>(&said.stdout).unwrap()["followsApplication"] == true
        });
        assert_eq!(follows, [false, false, true]);
    }
}

#[test]
fn a_pod_that_was_never_admitted_is_explained_as_the_user_that_it_is_charged_to() {
    let directory = tempfile::tempdir().unwrap();
    let queues = "partitions: [{placementrules: [{name: user, create: true}], queues: [{name: root, submitacl: '*'}]}]";
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "old", "uid": "old", "controller": true});
    let old = pod("old-0").on("n0").with(json!({"metadata": {"ownerReferences": [owner]}}));
    let snapshot = json!({"kind": "List", "items": [node("n0", 4).0, old.0]}).to_string();
    for (name, text) in [("queues.yaml", queues), ("all.json", &snapshot)] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let flags = "explain old-0 --snapshot all.json --queues queues.yaml".split(' ');
    let user = "system:serviceaccount:default:default";
    run(berth().current_dir(&directory).args(flags))
        .assert_says(&[&format!("gives root.{user}"), &format!("as user {user}")]);
}

#[test]
fn an_operators_workload_is_taken_to_come_from_its_pods_account() {
    let directory = tempfile::tempdir().unwrap();
    let queues = "partitions: [{queues: [{name: default, submitacl: 'system:serviceaccount:default:spark'}]}]";
    let spec = json!({"driver": {"serviceAccount": "spark"}});
    let application =
        json!({"kind": "SparkApplication", "metadata": {"name": "one"}, "spec": spec});
    let snapshot = json!({"kind": "List", "items": [node("n0", 4).0, application]}).to_string();
    for (name, text) in [("queues.yaml", queues), ("all.json", &snapshot)] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let flags = "explain sparkapplication/one --snapshot all.json --queues queues.yaml".split(' ');
    run(berth().current_dir(&directory).args(flags)).assert_says(&[
        "root.default as user system:serviceaccount:default:spark",
        "taken to be system:serviceaccount:default:spark; see --as",
    ]);
}
