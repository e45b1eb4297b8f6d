//! Who holds what: `berth queues`, `explain` of workloads, and what a tenant may learn.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{
    Berth, Object, Outcome, Plane, Version, annotation, berth, is_gated, node, pod, run, wait_for,
    wait_until,
};

const UID: &str = "0b9e1c52-6f0a-4c57-9d3e-2a8f4b7c1d60";

fn demo(arguments: &str) -> Outcome {
    run(berth().args(arguments.split(' ')).arg("--demo"))
}

#[test]
fn the_queues_are_listed_and_one_queue_names_its_holders_and_its_line() {
    demo("queues").assert_says(&[
        "root.etl 72 cpu, 24Gi memory 40 cpu, 160Gi memory 80 cpu, 320Gi memory 1 2 pods, 2 cpu, 4Gi memory",
        "root.users.bo 8 cpu, 8Gi memory none 8 cpu 1 4 pods",
    ]);
    demo("queues ml").assert_says(&[
        "Holding quota APPLICATION QUEUE USER PODS HOLDS analytics/pretrain root.ml mia 3 120 cpu",
    ]);
    demo("queues etl").assert_says(&[
        "1 of 5 applications, for user ana",
        "analytics/ingest root.etl ana 12 72 cpu, 24Gi memory",
        "analytics/train root.etl ana 2 2 cpu, 4Gi memory the rest of its application",
    ]);
    let users: Value = serde_json::from_str(&demo("queues root.users -o json").ok()).unwrap();
    let names = |key: &str| {
        users[key].as_array().unwrap().iter().map(|one| one["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        (names("holders"), names("line")),
        (vec![json!("report"), json!("notebook")], vec![json!("report")])
    );
    assert!(users["used"]["cpu"] == "11" && users["line"][0]["reason"] == "quota", "{users:#}");
    assert!(demo("queues bo").stderr.contains("did you mean root.users.bo?"));
}

#[test]
fn the_page_of_a_snapshot_shows_the_use_that_the_command_does() {
    let listed: Value = demo("queues -o json").ok().parse().unwrap();
    let page = Berth::serve(&["--demo"]).http.get("/").text;
    let mut queues = listed["queues"].as_array().unwrap().iter();
    let used = &queues.find(|queue| queue["name"] == "root.ml").unwrap()["used"]["cpu"];
    let row = page.split("<wbr>ml<wbr></th>").nth(1).unwrap().split("</tr>").next().unwrap();
    assert!(row.contains(&format!("{} cpu", used.as_str().unwrap())), "{used} is not in {row}");
}

#[test]
fn an_application_is_named_by_its_id_unless_that_is_a_uid() {
    let running = |name: &str, app: &str| {
        pod(name)
            .ask("user", "ana")
            .ask("assigned-queue", "root.etl")
            .ask("assigned-app", app)
            .on("n0")
            .0
    };
    let (owner, spark) = (UID, &format!("spark-{}", UID.replace('-', "")));
    let items = [
        node("n0", 4).0,
        running("chief", "run-7"),
        running("worker", "run-7"),
        running("web-a", owner),
        running("web-b", owner),
        running("pi-driver", spark),
        running("pi-exec-1", spark),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"kind": "List", "items": items}).to_string()).unwrap();
    let arguments = ["queues", "etl", "--queues=examples/queues.yaml", "--snapshot"];
    run(berth().args(arguments).arg(file.path())).assert_says(&[
        "default/run-7 root.etl ana 2",
        "default/web root.etl ana 2",
        "default/pi root.etl ana 2",
    ]);
}

fn queue_in_snapshot(items: Vec<Value>) -> Outcome {
    in_snapshot("queues etl", items)
}

/// Runs the command on a snapshot with one node and these objects.
fn in_snapshot(command: &str, mut items: Vec<Value>) -> Outcome {
    items.push(node("n0", 64).0);
    let directory = tempfile::tempdir().unwrap();
    let write =
        |name: &str, text: String| std::fs::write(directory.path().join(name), text).unwrap();
    write("all.json", json!({"kind": "List", "items": items}).to_string());
    write("berth.yaml", "rules: [{name: whole, wholeApplication: {}}]".into());
    write(
        "queues.yaml",
        "partitions: [{queues: [{name: etl, resources: {max: {vcore: 4}}}]}]".into(),
    );
    let arguments =
        format!("{command} --config berth.yaml --queues queues.yaml --snapshot all.json");
    run(berth().args(arguments.split(' ')).current_dir(&directory))
}

fn gated_in_etl(name: &str, app: &str) -> Object {
    let queued = pod(name).ask("user", "ana").ask("assigned-queue", "root.etl").cpu("1");
    let gate = json!({"schedulingGates": [{"name": "berth.dev/wait"}]});
    let queued = queued.with(json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}}));
    queued.ask("assigned-app", app).ask("app-id", app).spec(gate)
}

#[test]
fn a_gangs_pods_that_have_succeeded_count_in_a_snapshot() {
    let member = |name| gated_in_etl(name, "run").ask("gang-size", "2");
    let ended = |phase| {
        let pod = member("run-0").spec(json!({"schedulingGates": null})).on("n0");
        pod.with(json!({"status": {"phase": phase}})).0
    };
    queue_in_snapshot(vec![ended("Succeeded"), member("run-1").0])
        .assert_says(&["HOLDS default/run root.etl ana 1 1 cpu"]);
    queue_in_snapshot(vec![ended("Failed"), member("run-1").0])
        .assert_says(&["the rest of its application"]);
}

#[test]
fn a_driver_is_sized_from_the_snapshot_or_else_the_command_warns() {
    let volume = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    let driver = gated_in_etl("pi-driver", "pi").spec(json!({"volumes": [volume]}));
    let driver = driver.label("spark-role", "driver").label("spark-app-selector", "pi").0;
    let conf = json!({
        "kind": "ConfigMap",
        "metadata": {"name": "conf", "namespace": "default"},
        "data": {"spark.properties": "spark.executor.instances=4"},
    });
    let sized = queue_in_snapshot(vec![driver.clone(), conf]);
    sized.assert_says(&["AGE default/pi root.etl ana 1 1 cpu, 64Mi memory quota"]);
    assert_eq!(sized.stderr, "");
    let warning = queue_in_snapshot(vec![driver]).stderr;
    assert!(
        warning.contains("default/pi-driver") && warning.contains("add configmaps"),
        "{warning}"
    );
}

#[test]
fn a_gang_that_waits_with_quota_has_one_name_in_both_lists() {
    let member = |name| gated_in_etl(name, UID).ask("gang-size", "2").0;
    let filler = pod("filler").cpu("63").on("n0").0;
    queue_in_snapshot(vec![filler, member("train-0-abcde"), member("train-1-fghij")])
        .assert_says(&["HOLDS default/train root.etl ana 2", "AGE default/train root.etl ana 2"]);
}

#[test]
fn a_reservation_is_named_among_the_holders_of_quota() {
    let [arrival, deadline] =
        [2, 64].map(|minutes| Timestamp::now() + SignedDuration::from_mins(minutes));
    let stage =
        json!({"name": "s", "count": 4, "gang": 4, "duration": "1h", "resources": {"cpu": 1}});
    let reservation = json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "soon"},
        "spec": {"queue": "root.etl", "arrival": arrival, "deadline": deadline, "stages": [stage]},
    });
    let items = vec![reservation, gated_in_etl("p", "p").0];
    queue_in_snapshot(items.clone()).assert_says(&[
        "root.etl none (and 4 cpu booked)",
        "HOLDS default/reservation/soon root.etl",
    ]);
    in_snapshot("explain p", items)
        .assert_says(&["4 of 4 is in use", "Held by default/reservation/soon 4 cpu"]);
}

fn with_file(command: &str, object: &Value) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, object.to_string()).unwrap();
    demo(&format!(
        "{command} -n analytics --as ana --as-group data-engineers -f {}",
        file.path().display()
    ))
}

fn job(name: &str, count: u32, pod: &Object) -> Value {
    let spec = pod.clone().spec(json!({"restartPolicy": "Never"})).0["spec"].take();
    let template =
        json!({"metadata": {"annotations": pod.0["metadata"]["annotations"]}, "spec": spec});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"parallelism": count, "completions": count, "template": template}})
}

#[test]
fn a_workload_is_explained_by_its_pods_and_a_gang_as_a_whole() {
    demo("explain -n analytics job/report").assert_says(&[
        "job/report in analytics has 4 of 8 pods bound; report-4 waits for quota",
        "Held by analytics/report 8 cpu, 8Gi memory in 4 pods; root.users.bo, user bo",
    ]);
    demo("explain -n analytics tune-0")
        .assert_says(&["would evict analytics/ingest-", "Held by analytics/ingest"]);
    demo("explain -n etl nightly-0").assert_says(&["Reservation nightly stage extract"]);
    assert!(
        demo("explain -n analytics deploy/none")
            .stderr
            .contains("no deployment none in the namespace analytics")
    );

    let member = |cpu| pod("").cpu(cpu).ask("queue", "etl").ask("gang-size", "4").distributed();
    with_file("explain", &job("fits", 4, &member("2"))).assert_says(&[
        "a new pod goes to",
        "4 of 4 exist",
        "on 4 nodes",
    ]);
    with_file("explain", &job("large", 4, &member("3"))).assert_says(&[
        "job/large in analytics: a new pod waits for quota",
        "the gang or application needs 12",
        "Held by analytics/ingest 72 cpu",
    ]);
    with_file("explain", &job("few", 3, &member("1")))
        .assert_says(&["is denied", "could never be complete"]);
}

#[test]
fn every_kind_of_workload_file_is_explained_and_its_template_mutated() {
    let template = json!({"metadata": {"labels": {"queue": "etl"}}, "spec": pod("").0["spec"]});
    let of =
        |kind: &str, spec: Value| json!({"kind": kind, "metadata": {"name": "w"}, "spec": spec});
    let plain = json!({"template": template});
    let fleet = of("Fleet", json!({"scheduling": "Distributed", "template": {"spec": plain}}));
    for workload in [
        of("Deployment", plain.clone()),
        of("StatefulSet", plain.clone()),
        of("CronJob", json!({"jobTemplate": {"spec": plain}})),
        fleet.clone(),
    ] {
        with_file("explain", &workload)
            .assert_says(&["/w in analytics: a new pod", "root.etl as user ana"]);
        with_file("mutate", &workload)
            .assert_says(&["kind: Pod", "berth.dev/assigned-queue: root.etl"]);
    }
    with_file("explain", &fleet)
        .assert_says(&["a new pod goes to", "strategy Distributed Fleet w"]);

    let spark = of(
        "SparkApplication",
        json!({"driver": {"cores": 9, "memory": "1g"}, "executor": {"instances": 2}}),
    );
    with_file("explain", &spark).assert_says(&[
        "sparkapplication/w",
        "it needs 9 cpu",
        "rule spark",
    ]);
    let sized = |driver: &str, executors: u32| {
        let driver = json!({"memory": driver, "labels": {"queue": "etl"}});
        of("SparkApplication", json!({"driver": driver, "executor": {"instances": executors}}))
    };
    with_file("explain", &sized("1g", 100))
        .assert_says(&["together need 101 cpu, and the limit of queue root.etl is 80"]);
    assert!(
        with_file("explain", &sized("lots", 1))
            .stderr
            .ends_with("spec.driver is wrong: cannot read spark.driver.memory\n")
    );
    let paused = of("Job", json!({"suspend": true, "template": template}));
    with_file("explain", &paused)
        .assert_says(&["job/w in analytics is suspended; otherwise a new pod"]);
    let quoted = of("Job", json!({"parallelism": "3", "template": template}));
    assert!(with_file("explain", &quoted).stderr.contains("parallelism is wrong"));
    assert!(with_file("mutate", &spark).stderr.contains("no pod template"));
    assert!(
        with_file("explain", &of("Service", json!({}))).stderr.contains("a Service makes no pods")
    );
    assert!(
        with_file("explain", &of("Job", json!({})))
            .stderr
            .contains("no pod template with containers at spec.template")
    );
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_user_who_may_only_view_one_namespace_learns_why_their_job_waits() {
    let plane = Plane::start(Version::V1_34, [node("n0", 16)]);
    let queues = "partitions: [{placementrules: [{name: provided}], queues: [{name: gpu, submitacl: '*', resources: {max: {vcore: 8}}}]}]";
    let mut service = plane.install(&["--queues", &plane.write("queues.yaml", queues)]);
    let _controllers =
        plane.controller_manager("job,deployment,replicaset,clusterrole-aggregation");
    for name in ["team", "rival"] {
        plane.create_namespace(name, &json!({}));
    }
    let kubectl = |arguments: &str| run(plane.kubectl().args(arguments.split(' ')));
    kubectl("create rolebinding dee -n team --clusterrole view --user dee").ok();
    let in_queue = || pod("secret-0").ask("queue", "gpu");
    plane
        .as_user("bo")
        .post("/api/v1/namespaces/rival/pods", &in_queue().cpu("6").on("n0").0)
        .json();
    let jobs = "/apis/batch/v1/namespaces/team/jobs";
    plane
        .as_user("ana")
        .post(jobs, &job("train", 3, &in_queue().cpu("1").ask("gang-size", "3")))
        .json();
    plane.as_user("ana").post(jobs, &job("lost", 1, &pod("").ask("queue", "none"))).json();

    let explain = |user: &str, arguments: &str| {
        run(berth()
            .args(["explain", "--kubeconfig"])
            .arg(plane.path(&format!("{user}.kubeconfig")))
            .args(arguments.split(' ')))
    };
    let told = |arguments: &str, part: &str| {
        wait_for(part, || {
            Some(explain("dee", arguments)).filter(|outcome| outcome.stdout.contains(part))
        })
    };
    let reason =
        "queue root.gpu is 1 cpu short: 6 of 8 is in use, and the gang or application needs 3";
    told("-n team job/train", reason).assert_says(&[
        "job/train in team has 0 of 3 pods bound",
        "waits for quota",
        "3 of 3 exist",
    ]);
    told("-n team job/lost", "is denied").assert_says(&["no queue"]);
    let describe = "describe job train -n team --kubeconfig dee.kubeconfig";
    wait_until("the Job's Event", || kubectl(describe).stdout.contains(reason));

    // A rollout that is refused is the answer, though the old pod runs. A name that looks alike is not to blame.
    kubectl("create deployment web -n team --image none --replicas 0").ok();
    told("-n team deploy/web", "deployment/web in team is scaled to 0");
    let rollout = |queue: &str| {
        let template =
            json!({"metadata": {"labels": {"queue": queue}}, "spec": {"nodeName": "n0"}});
        plane.as_user("ana").merge(
            "/apis/apps/v1/namespaces/team/deployments/web",
            &json!({"spec": {"replicas": 1, "template": template}}),
        );
    };
    rollout("gpu");
    told("-n team deploy/web", "is bound to n0");
    rollout("none");
    let refused = "has 1 of 1 pod bound; a new pod is denied";
    told("-n team deploy/web", refused);
    explain("admin", "-n team deploy/web").assert_says(&[refused]);
    kubectl("create cronjob lost -n team --image none --schedule @yearly").ok();
    plane.as_user("ana").post(jobs, &job("lost-2026", 1, &pod("").ask("queue", "none"))).json();
    told("-n team job/lost-2026", "is denied");
    told("-n team cronjob/lost", "none has been refused lately");

    // berth would admit this pod, but the API server does not.
    let classless = in_queue().spec(json!({"priorityClassName": "none"}));
    plane.as_user("ana").post(jobs, &job("classless", 1, &classless)).json();
    let refused = ["a new pod is denied", "no PriorityClass with name none"];
    told("-n team job/classless", refused[0]).assert_says(&refused);
    explain("admin", "-n team job/classless").assert_says(&refused);
    let page = service.http.get("/pod?namespace=team&name=job/classless").text;
    assert!(page.contains("job/classless has no pods in the namespace team"), "{page}");

    // Any pod of the gang has the answer, and it needs no berth to be running.
    service.process.kill();
    for member in plane.items("/api/v1/namespaces/team/pods?labelSelector=job-name%3Dtrain") {
        let answer = explain(
            "dee",
            &format!("-n team {} -o json", member["metadata"]["name"].as_str().unwrap()),
        )
        .ok();
        assert!(
            answer.contains(reason)
                && !["rival", "secret", "\"bo\""].iter().any(|word| answer.contains(word)),
            "{answer}"
        );
    }
    assert!(explain("dee", "-n rival secret-0").stderr.contains("forbidden"));
    assert!(explain("dee", "-n team -f examples/executor.yaml").code == Some(1));
    explain("admin", "-n team job/train").assert_says(&[reason, "Held by rival/secret-0 6 cpu"]);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_waiting_gang_that_has_quota_is_named_as_its_holder_and_keeps_it_across_a_restart() {
    let plane = Plane::start(Version::V1_34, [node("n0", 4)]);
    let queues = "partitions: [{placementrules: [{name: fixed, value: q}], queues: [{name: q, submitacl: '*', resources: {max: {vcore: 5}}}]}]";
    let arguments = ["--queues", &plane.write("queues.yaml", queues)];
    let mut service = plane.install(&arguments);
    let class = json!({"metadata": {"name": "high"}, "value": 1});
    plane.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class).json();
    let gang = |app: &str, size: u32, spec: &Value| {
        for n in 0..size {
            let member = pod(format!("{app}-{n}")).cpu("1").spec(spec.clone());
            plane.create(&member.ask("app-id", app).ask("gang-size", &size.to_string()));
        }
    };
    plane.create(&pod("lasting").cpu("1").on("n0"));
    gang("first", 4, &json!({}));
    wait_until("the record", || annotation(&plane.pod("first-0"), "waiting").is_some());
    // From the pods alone, this gang would come first, and there is room for it.
    gang("urgent", 2, &json!({"priorityClassName": "high"}));

    let ask = |arguments: &str| {
        let mut command = berth();
        run(command
            .args(arguments.split(' '))
            .arg("--kubeconfig")
            .arg(plane.path("admin.kubeconfig")))
    };
    let queue: Value = ask("queues q -o json").ok().parse().unwrap();
    let holders = queue["holders"].as_array().unwrap().iter().map(|holder| &holder["name"]);
    assert_eq!(holders.collect::<Vec<_>>(), ["first", "lasting"]);
    ask("explain urgent-0").assert_says(&["waits for quota", "Held by default/first 4 cpu"]);

    service.process.kill();
    let service = plane.install(&arguments);
    wait_until("the new leader's answer", || {
        service.http.get("/pod?namespace=default&name=urgent-0").text.contains("waits for quota")
    });
    assert!(is_gated(&plane.pod("urgent-0")));
    plane.delete("lasting");
    wait_until("the first gang to go", || !is_gated(&plane.pod("first-0")));
    assert_eq!(annotation(&plane.pod("first-0"), "waiting"), None);
}
