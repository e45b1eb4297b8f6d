//! `berth preview`, case by case.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::harness::{
    Object, Outcome, PODS, Plane, Version, annotation, berth, name_of, node, pod, read, run,
    wait_for, wait_until,
};

/// Runs `berth preview` in a directory that has these files.
fn preview(files: &[(&str, &str)], arguments: &str) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    run(berth().current_dir(&directory).arg("preview").args(arguments.split(' ')))
}

#[test]
fn a_new_queue_file_names_who_is_denied_moved_and_over_a_limit() {
    let queues = "partitions:
- placementrules:
  - name: provided
  - {name: fixed, value: rest, filter: {users: [bo]}}
  queues:
  - name: etl
    submitacl: ana
    resources: {max: {vcore: 50}}
  - {name: ml, submitacl: mia, resources: {max: {vcore: 100}}}
  - {name: rest, submitacl: '*'}";
    let policy = "queues: {file: queues.yaml, namespaceLabels: {berth.dev/enforce: 'true'}}";
    let files = [("queues.yaml", queues), ("berth.yaml", policy)];
    let outcome = preview(&files, "--demo --config berth.yaml");
    outcome.assert_says(&[
        "job/ingest in analytics, 12 pods limit queue root.etl uses 72 cpu and may use 50, so a new pod would wait (queues.yaml:6)",
        "job/notebook in analytics, 1 pod denied no queue",
        "root.users.bo becomes root.rest (queues.yaml:4)",
        "a new run could never start: it needs 120 cpu, and the limit of queue root.ml is 100 (queues.yaml:9)",
        "compared with the installed policy",
    ]);
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains("1 workload would be denied"),
        "{}",
        outcome.stderr
    );
    assert!(!outcome.stdout.contains("games"));
}

#[test]
fn the_installed_policy_changes_nothing_and_a_namespace_can_be_tried() {
    let same = run(berth().args(["preview", "--demo", "--config", "examples/berth.yaml"]));
    assert!(same.ok().starts_with("This affects 0 of "));
    let tried = preview(&[], "--demo --enforce games -o json").ok();
    let tried: Value = serde_json::from_str(&tried).unwrap();
    let names: Vec<_> =
        tried["workloads"].as_array().unwrap().iter().map(|one| &one["name"]).collect();
    assert_eq!(names, ["lobby", "arena"]);
    assert_eq!(tried["workloads"][0]["changes"][0]["change"], "queue");
    assert!(preview(&[], "--demo --enforce gmaes").stderr.contains("no namespace gmaes"));
    let nothing = preview(&[], "--demo");
    assert!(nothing.stderr.contains("no change to preview") && nothing.code == Some(2));
}

#[test]
fn a_snapshot_gives_templates_and_pods_and_names_what_is_not_read() {
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod("").0["spec"]});
    let job = |name: &str, status: Value| json!({"kind": "Job", "metadata": {"name": name}, "spec": {"template": template}, "status": status});
    let items = [
        node("n0", 4).0,
        json!({"kind": "CronJob", "metadata": {"name": "sync"}, "spec": {"jobTemplate": {"spec": {"template": template}}}}),
        job("open", json!({})),
        job("done", json!({"conditions": [{"type": "Complete", "status": "True"}]})),
        pod("bare").label("app", "a").on("n0").0,
        pod("other").on("n0").0,
        pod("system").label("app", "a").with(json!({"metadata": {"namespace": "kube-system"}})).0,
        json!({"kind": "Pdo", "metadata": {"name": "typo"}}),
    ];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let policy = "rules:\n- name: a\n  match: {labels: {app: a}}\n  set: {nodeSelector: {pool: a}}";
    let outcome = preview(
        &[("all.json", &snapshot), ("berth.yaml", policy)],
        "--snapshot all.json --config berth.yaml",
    );
    outcome.assert_says(&[
        "cronjob/sync",
        "job/open",
        "pod/bare",
        "pool = a (berth.yaml:4)",
        "affects 3 of 4 workloads",
    ]);
    assert!(
        outcome.code == Some(0) && outcome.stderr.contains(r#"1 of the kind "Pdo""#),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_queue_file_alone_keeps_the_rest_of_the_installed_policy() {
    let queues = read("examples/queues.yaml").replace("max: {vcore: 80", "max: {vcore: 60");
    let outcome = preview(&[("new.yaml", &queues)], "--demo --queues new.yaml");
    outcome.assert_says(&["uses 72 cpu and may use 60", "(new.yaml:11)", "This affects 2 of 10"]);
}

#[test]
fn what_a_template_does_not_show_is_taken_from_its_pods_and_its_namespace() {
    let namespace = |name: &str, quota: &str| json!({"kind": "Namespace", "metadata": {"name": name, "annotations": {"yunikorn.apache.org/namespace.quota": quota}}});
    let mut items =
        vec![namespace("small", r#"{"cpu": "50m"}"#), namespace("broken", r#"{"cpu": "lots"}"#)];
    for name in ["small", "broken", "queued"] {
        let owner = json!({"kind": "StatefulSet", "name": "db", "uid": name, "controller": true});
        let made = pod("db-0")
            .on("n0")
            .with(json!({"metadata": {"namespace": name, "ownerReferences": [owner]}}));
        items.push(
            if name == "queued" {
                made.ask("user", "ana").ask("assigned-queue", "root.queued")
            } else {
                made
            }
            .0,
        );
        let template = json!({"spec": {"containers": [{"name": "main"}]}});
        items.push(json!({"kind": "StatefulSet", "metadata": {"namespace": name, "name": "db"}, "spec": {"template": template}}));
    }
    let queues = "partitions: [{placementrules: [{name: tag, value: namespace, create: true}], queues: [{name: root, submitacl: '*'}]}]";
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    preview(&[("all.json", &snapshot), ("q.yaml", queues)], "--snapshot all.json --queues q.yaml")
        .assert_says(&[
            "a new run could never start: it needs 100m cpu, and the limit of queue root.small is 50m",
            "a new pod would wait, as the namespace's annotation",
            "This affects 2 of 3",
        ]);
}

#[test]
fn a_bare_pod_whose_application_has_other_pods_keeps_its_queue() {
    let running = |name: &str, app: &str| {
        let admitted = pod(name).ask("user", "ana").ask("assigned-queue", "root.a");
        admitted.ask("queue", "root.a").ask("app-id", app).ask("assigned-app", app).on("n0").0
    };
    let items = [node("n0", 4).0, running("x1", "x"), running("x2", "x"), running("y1", "y")];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let closed = "partitions: [{queues: [{name: a, submitacl: bo}]}]";
    let files = [("all.json", &*snapshot), ("q.yaml", closed)];
    let outcome = preview(&files, "--snapshot all.json --queues q.yaml -o json");
    let report: Value = outcome.stdout.parse().unwrap();
    let denied_at = [0, 1, 2].map(|at| &report["workloads"][at]["changes"][0]["when"]);
    assert_eq!(denied_at, ["nextApplication", "nextApplication", "nextPod"], "{report}");
}

#[test]
fn a_pod_that_names_its_node_is_not_counted_against_its_own_successor() {
    let sent =
        json!({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}});
    let own = pod("p").cpu("3").on("n0").with(sent).ask("queue", "root.a").ask("user", "ana");
    let items = [node("n0", 4).0, own.ask("assigned-queue", "root.a").0];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    for (max, code) in [(4, 0), (2, 1)] {
        let queue = format!("{{name: a, submitacl: ana, resources: {{max: {{vcore: {max}}}}}}}");
        let files =
            [("all.json", &*snapshot), ("q.yaml", &format!("partitions: [{{queues: [{queue}]}}]"))];
        let outcome = preview(&files, "--snapshot all.json --queues q.yaml");
        assert_eq!(outcome.code, Some(code), "{}", outcome.stdout);
    }
}

#[test]
fn a_limit_that_leaves_a_deployment_no_room_to_roll_out_is_reported() {
    let owner = json!({"kind": "ReplicaSet", "name": "web-1", "uid": "set", "controller": true});
    let own = pod("").cpu("1").ask("queue", "root.a").ask("user", "ana");
    let running = |name: &str| {
        let metadata = json!({"metadata": {"name": name, "uid": name, "ownerReferences": [owner]}});
        let admitted = own.clone().with(metadata).ask("assigned-queue", "root.a");
        admitted.label("pod-template-hash", "1").on("n0").0
    };
    let queues =
        "partitions: [{queues: [{name: a, submitacl: ana, resources: {max: {vcore: 2}}}]}]";
    for (strategy, waits) in [("RollingUpdate", true), ("Recreate", false)] {
        let spec = json!({"replicas": 2, "strategy": {"type": strategy}, "template": own.0});
        let deployment = json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        let items = [node("n0", 4).0, deployment, running("web-1-a"), running("web-1-b")];
        let snapshot = json!({"kind": "List", "items": items}).to_string();
        let files = [("all.json", &*snapshot), ("q.yaml", queues)];
        let said = preview(&files, "--snapshot all.json --queues q.yaml").ok();
        assert_eq!(said.contains("uses 2 cpu and may use 2, so a new pod would"), waits, "{said}");
    }
}

/// The ConfigMap in which the leader stores this policy.
fn installed(files: &Value) -> Value {
    let files = json!({"sources": {"config": "berth.yaml"}, "files": files});
    let mut zipper = GzEncoder::new(Vec::new(), Compression::default());
    serde_json::to_writer(&mut zipper, &files).unwrap();
    let data = json!({"policy.json.gz": BASE64_STANDARD.encode(zipper.finish().unwrap())});
    let metadata = json!({"name": "berth-last-good-policy"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data})
}

fn spot_policy(pool: &str) -> String {
    let tolerations = json!([{"key": "spot", "operator": "Exists"}]);
    let template = json!({"spec": {"tolerations": tolerations, "nodeSelector": {"pool": pool}}});
    json!({"rules": [{"name": "spot", "podTemplate": template}]}).to_string()
}

fn admitted_under(policy: &str, own: &Object) -> Value {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("berth.yaml"), policy).unwrap();
    std::fs::write(directory.path().join("pod.json"), own.0.to_string()).unwrap();
    let arguments = ["mutate", "--config=berth.yaml", "-fpod.json", "-ojson"];
    run(berth().current_dir(&directory).args(arguments)).ok().parse().unwrap()
}

/// The fields in which the pod's successor would differ under another policy, or "denied".
fn changed_fields(live: &Value, old: &str, new: &str) -> Vec<Value> {
    let items =
        json!([node("n0", 4).in_rack("z", "r0").0, installed(&json!({"berth.yaml": old})), live]);
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let files = [("all.json", &*snapshot), ("new.yaml", new)];
    let outcome = preview(&files, "--snapshot all.json --config new.yaml -o json");
    let report: Value = outcome.stdout.parse().expect(&outcome.stderr);
    let changes = report["workloads"][0]["changes"].as_array().into_iter().flatten();
    changes.map(|change| change.get("field").unwrap_or(&change["change"]).clone()).collect()
}

/// The fields that the pod's successor would lose if the rule that gives `pool: spot` went.
fn lost_with_the_rule(live: &Value) -> Vec<Value> {
    changed_fields(live, &spot_policy("spot"), "rules: []")
}

#[test]
fn a_pod_with_no_template_is_judged_as_its_author_wrote_it() {
    let both = ["nodeSelector pool", "tolerations"];
    let mut plain = admitted_under(&spot_policy("spot"), &pod("p"));
    assert_eq!(lost_with_the_rule(&plain), both);

    let own = pod("p").spec(json!({"tolerations": [{"key": "spot", "operator": "Exists"}]}));
    assert_eq!(lost_with_the_rule(&admitted_under(&spot_policy("spot"), &own)), both[..1]);
    assert_eq!(lost_with_the_rule(&admitted_under(&spot_policy("earlier"), &pod("p"))), both);

    // Format version 1 records only the names of the rules.
    plain["metadata"]["annotations"] = json!({"berth.dev/applied": "spot"});
    assert_eq!(lost_with_the_rule(&plain), both);
}

#[test]
fn what_berth_wrote_for_a_pods_own_options_is_not_taken_for_its_authors() {
    let (none, racked) = ("rules: []", pod("p").ask("racks", "r0"));
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let template = json!({"spec": {"affinity": {"nodeAffinity": required}}});
    let affinity = json!({"rules": [{"name": "r", "podTemplate": template}]}).to_string();
    assert_eq!(
        changed_fields(&admitted_under(none, &racked), none, &affinity),
        ["required node affinity"]
    );

    let (shared, spread) = ("rules: [{name: r, sharedGroup: g}]", pod("p").distributed());
    for (old, new) in [(none, shared), (shared, none)] {
        let changed = changed_fields(&admitted_under(old, &spread), old, new);
        assert_eq!(changed, ["annotation berth.dev/shared-group"]);
    }
}

#[test]
fn a_record_that_makes_no_pod_does_not_hide_the_pod() {
    for record in [r#"{"spec": 5}"#, r#"{"spec": null}"#] {
        let live = pod("p").ask("original", record).0;
        assert_eq!(changed_fields(&live, "rules: []", &spot_policy("spot")).len(), 2);
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_node_a_default_class_and_a_copy_are_previewed_as_admission_takes_them() {
    let plane = Plane::start(Version::V1_34, [node("n0", 4).in_rack("z", "r0")]);
    for (name, is_default) in [("usual", true), ("high", false)] {
        let class = json!({"metadata": {"name": name}, "value": 1, "globalDefault": is_default});
        plane.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class).json();
    }
    let old = "rules: [{name: r, set: {labels: {team: old}}}]";
    let _service = plane.install(&["--config", &plane.write("berth.yaml", old)]);
    let classed = wait_for("the default class", || {
        let tried = plane.api.post(&format!("{PODS}?dryRun=All"), &pod("classed").0).json();
        (tried["spec"]["priorityClassName"] == "usual").then(|| plane.create(&pod("classed")))
    });
    let high = "rules: [{name: r, set: {labels: {team: old}}, podTemplate: {spec: {priorityClassName: high}}}]";
    assert_eq!(changed_fields(&classed, old, high), ["priorityClassName"]);

    let annotations = json!({"metadata": {"annotations": classed["metadata"]["annotations"]}});
    let copy = plane.create(&pod("copy").with(annotations).label("team", "mine"));
    let new = old.replace("old", "new");
    assert_eq!(changed_fields(&classed, old, &new), ["label team"]);
    assert_eq!(changed_fields(&copy, old, &new), [""; 0]);

    let confined =
        "rules: [{name: r, enforce: true, set: {labels: {team: old}, nodeSelector: {pool: a}}}]";
    assert_eq!(changed_fields(&plane.create(&pod("own").on("n0")), old, confined), ["denied"]);
    let binding = json!({"metadata": {"name": "classed"}, "target": {"name": "n0"}});
    plane.api.post(&format!("{PODS}/classed/binding"), &binding).json();
    assert_eq!(changed_fields(&plane.pod("classed"), old, confined), ["nodeSelector pool"]);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn what_an_enforced_rule_replaces_in_a_copy_is_previewed_as_the_copys_own() {
    let plane = Plane::start(Version::V1_34, [node("n0", 4)]);
    let old = "rules: [{name: r, enforce: true, set: {labels: {team: old, tier: gold}}}]";
    let _service = plane.install(&["--config", &plane.write("berth.yaml", old)]);
    // A later webhook's change has berth called a second time, with its own record on the pod.
    let patch = json!([{"op": "add", "path": "/spec/hostname", "value": "rival"}]);
    let _rival = plane.webhook_that_patches("z-rival", &patch);
    wait_until("the other webhook", || {
        plane.api.post(&format!("{PODS}?dryRun=All"), &pod("p").0).text.contains("rival")
    });
    let first = plane.create(&pod("first").label("team", "first"));
    let copy_of = |source: &Value, name: &str, keeps_managers: bool| {
        let mut metadata = source["metadata"].clone();
        let kept = ["labels", "annotations", if keeps_managers { "managedFields" } else { "" }];
        metadata.as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
        plane.create(&pod(name).with(json!({"metadata": metadata})).label("team", name))
    };
    let second = copy_of(&first, "second", false);
    for copy in [&copy_of(&second, "third", true), &second] {
        let own = json!({"metadata": {"labels": {"team": name_of(copy)}}});
        assert_eq!(annotation(copy, "original"), Some(&*own.to_string()));
        // The label `tier` came with the copy, so it stays without the rule.
        assert_eq!(changed_fields(copy, old, "rules: []"), ["label team"]);
    }
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_rule_whose_priority_class_does_not_exist_is_previewed_and_explained_as_a_denial() {
    let plane = Plane::start(Version::V1_34, [node("n0", 4)]);
    let class = json!({"metadata": {"name": "high"}, "value": 1});
    plane.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class).json();
    plane.create(&pod("p").label("app", "a"));
    let policy = |class: &str| {
        let rule = format!("- name: r\n  podTemplate:\n    spec: {{priorityClassName: {class}}}");
        plane.write(&format!("{class}.yaml"), &format!("rules:\n{rule}"))
    };
    let with = |class: &str, arguments: &[&str]| {
        let mut command = berth();
        command.args(arguments).args(["--config", &policy(class), "--kubeconfig"]);
        run(command.arg(plane.path("admin.kubeconfig")))
    };
    with("high", &["preview"]).ok();
    let (mistyped, cause) = (with("hihg", &["preview"]), "the PriorityClass hihg does not exist");
    mistyped.assert_says(&["pod/p in default, 1 pod denied", cause, "hihg.yaml:4"]);
    assert_eq!(mistyped.code, Some(1));
    with("hihg", &["explain", "p", "--as=ana"]).assert_says(&["is denied", cause]);

    let _service = plane.install(&["--config", &policy("hihg")]);
    wait_until("the API server to refuse such a pod", || {
        let reply = plane.api.post(&format!("{PODS}?dryRun=All"), &pod("q").0);
        reply.text.contains("no PriorityClass with name hihg")
    });
}

#[test]
fn enforcing_a_namespace_says_what_becomes_of_the_pods_that_it_has() {
    let queues = "partitions:
- placementrules: [{name: provided}, {name: user, create: true}]
  queues:
  - name: root
    submitacl: '*'
    queues: [{name: small, resources: {max: {vcore: 3}}}]";
    let policy = "queues: {file: queues.yaml, namespaceLabels: {berth.dev/enforce: 'true'}}
rules: [{name: whole, wholeApplication: {}}]";
    let small = |name: &str| pod(name).cpu("2").ask("queue", "root.small");
    let volume = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    let driver = small("driver").label("spark-role", "driver").label("spark-app-selector", "x");
    let conf = json!({"spark.properties": "spark.executor.instances=2"});
    let items = [
        json!({"kind": "Namespace", "metadata": {"name": "default"}}),
        json!({"kind": "ConfigMap", "metadata": {"name": "conf"}, "data": conf}),
        installed(&json!({"berth.yaml": policy, "queues.yaml": queues})),
        pod("bare").on("n0").0,
        small("pending").0,
        driver
            .spec(json!({"volumes": [volume], "schedulingGates": [{"name": "berth.dev/wait"}]}))
            .0,
    ];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    preview(&[("all.json", &snapshot)], "--snapshot all.json --enforce default").assert_says(&[
        "queue the pods that exist: none becomes root.nobody",
        "the pods that exist: queue root.small would need 4 cpu for all that run or wait, and may use 3",
        "driver: a new run could never start: it needs 4 cpu, and the limit of queue root.small is 3",
    ]);
}

#[test]
fn new_rules_reach_a_stateful_set_only_once_its_pods_have_gone() {
    let mut items = vec![node("n0", 4).0];
    for (kind, name) in [("StatefulSet", "db"), ("Job", "run")] {
        let owner = json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
        let template = pod("").ask("user", "ana").0;
        let template = json!({"metadata": template["metadata"], "spec": template["spec"]});
        items.push(
            json!({"kind": kind, "metadata": {"name": name}, "spec": {"template": template}}),
        );
        items.extend((0..2).map(|n| {
            let own = pod(format!("{name}-{n}")).ask("user", "ana").ask("assigned-app", name);
            let own = own.ask("assigned-queue", "root.old").on("n0");
            own.with(json!({"metadata": {"ownerReferences": [owner]}})).0
        }));
    }
    let queues = "partitions: [{placementrules: [{name: fixed, value: new}],
                                queues: [{name: old}, {name: new, submitacl: '*'}]}]";
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let files = [("all.json", &*snapshot), ("queues.yaml", queues)];
    preview(&files, "--snapshot all.json --queues queues.yaml").assert_says(&[
        "job/run in default, 2 pods queue from its next rollout or run: root.old becomes root.new",
        "db in default, 2 pods queue if it starts again with no pod left: root.old becomes root.new",
    ]);
}

#[test]
fn a_new_rule_that_admits_applications_whole_is_judged_with_their_executors() {
    let queues = "partitions: [{placementrules: [{name: fixed, value: small}],
                   queues: [{name: small, submitacl: '*', resources: {max: {vcore: 3}}}]}]";
    let policy = "queues: {file: queues.yaml, clusterLimit: true}";
    let driver = |name: &str, conf: &str| {
        let own =
            pod(name).cpu("1").label("spark-role", "driver").label("spark-app-selector", name);
        let volume = json!({"name": "spark-conf-volume-driver", "configMap": {"name": conf}});
        own.ask("user", "ana").spec(json!({"volumes": [volume]})).on("n0").0
    };
    let conf = json!({"spark.properties": "spark.executor.instances=3"});
    let spec = json!({"driver": {"cores": 1}, "executor": {"instances": 4}});
    let items = [
        json!({"kind": "ConfigMap", "metadata": {"name": "conf"}, "data": conf}),
        json!({"kind": "SparkApplication", "metadata": {"name": "next"}, "spec": spec}),
        installed(&json!({"berth.yaml": policy, "queues.yaml": queues})),
        node("n0", 4).0,
        driver("runs", "conf"),
        driver("unsized", "gone"),
    ];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let whole = format!("{policy}\nrules: [{{name: whole, wholeApplication: {{}}}}]");
    let files = [("all.json", &*snapshot), ("berth.yaml", &whole), ("queues.yaml", queues)];
    let outcome = preview(&files, "--snapshot all.json --config berth.yaml");
    outcome.assert_says(&[
        "pod/runs in default, 1 pod limit driver: a new run could never start: it needs 4 cpu",
        "next in default, 0 pods limit driver: a new run could never start: it needs 5 cpu",
    ]);
    let warning =
        "1 Spark driver may be left out, such as pod/unsized in default: the snapshot lacks";
    assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
}

#[test]
fn the_next_pod_of_a_gang_from_before_the_label_stays_in_the_queue_where_it_runs() {
    let queues = "partitions: [{placementrules: [{name: provided}, {name: fixed, value: old}],
                   queues: [{name: old, submitacl: '*'}, {name: new, submitacl: ana}]}]";
    let policy = "queues: {file: queues.yaml, namespaceLabels: {berth.dev/enforce: 'true'}}";
    let owner =
        json!({"apiVersion": "v1", "kind": "MPIJob", "name": "g", "uid": "g", "controller": true});
    let mut items = vec![
        json!({"kind": "Namespace", "metadata": {"name": "default"}}),
        installed(&json!({"berth.yaml": policy, "queues.yaml": queues})),
    ];
    items.extend(["g0", "g1"].map(|name| {
        let own = pod(name).ask("gang-size", "2").ask("queue", "root.new").on("n0");
        own.with(json!({"metadata": {"ownerReferences": [owner]}})).0
    }));
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    preview(&[("all.json", &snapshot)], "--snapshot all.json --enforce default --as ana")
        .assert_says(&[
            "2 pods queue none becomes root.old",
            "queue from its next rollout or run: none becomes root.new",
        ]);
}

#[test]
fn a_driver_that_waits_for_quota_already_is_told_if_it_could_no_longer_start_at_all() {
    let queues = "partitions: [{placementrules: [{name: fixed, value: small}],
                   queues: [{name: small, submitacl: '*', resources: {max: {vcore: 4}}}]}]";
    let policy = "queues: {file: queues.yaml, clusterLimit: true}
rules: [{name: whole, wholeApplication: {}}]";
    let admitted =
        |name: &str| pod(name).cpu("1").ask("user", "ana").ask("assigned-queue", "root.small");
    let driver = admitted("driver").label("spark-role", "driver").label("spark-app-selector", "x");
    let driver = driver.ask("executor-resources", "cpu=1").ask("executors", "3");
    let items = [
        node("n0", 8).0,
        installed(&json!({"berth.yaml": policy, "queues.yaml": queues})),
        admitted("holder").on("n0").0,
        driver.spec(json!({"schedulingGates": [{"name": "berth.dev/wait"}]})).0,
    ];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let larger = policy.replace(
        "wholeApplication: {}",
        "wholeApplication: {}, enforce: true, match: {role: driver}, set: {annotations: {berth.dev/executors: '9'}}",
    );
    let files = [("all.json", &*snapshot), ("berth.yaml", &larger), ("queues.yaml", queues)];
    preview(&files, "--snapshot all.json --config berth.yaml")
        .assert_says(&["a new run could never start: it needs 10 cpu"]);
}

#[test]
fn an_application_with_no_executor_yet_shows_the_settings_that_one_would_get() {
    let volume = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    let driver = pod("runs").label("spark-role", "driver").label("spark-app-selector", "x");
    let conf = json!({"spark.properties": "spark.kubernetes.executor.node.selector.own=yes"});
    let spec = json!({"driver": {}, "executor": {"nodeSelector": {"own": "yes"}}});
    let items = [
        node("n0", 4).0,
        json!({"kind": "ConfigMap", "metadata": {"name": "conf"}, "data": conf}),
        json!({"kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt"}}),
        json!({"kind": "SparkApplication", "metadata": {"name": "next"}, "spec": spec}),
        driver.spec(json!({"volumes": [volume]})).on("n0").0,
        pod("client").label("spark-role", "driver").label("spark-app-selector", "y").on("n0").0,
    ];
    let snapshot = json!({"kind": "List", "items": items}).to_string();
    let settings = "spark.kubernetes.executor.node.selector.disk=ssd
spark.kubernetes.executor.node.selector.own=no";
    let files = [("all.json", &*snapshot), ("spark.conf", settings)];
    let outcome = preview(&files, "--snapshot all.json --spark-conf spark.conf");
    outcome.assert_says(&[
        "pod/client in default, 1 pod setting executor: nodeSelector disk = ssd (spark.conf:1)",
        "pod/runs in default, 1 pod setting executor: nodeSelector disk = ssd (spark.conf:1) sparkapp",
        "next in default, 0 pods setting executor: nodeSelector disk = ssd (spark.conf:1) This affects",
    ]);
    assert_eq!(outcome.stderr, "");
}
