//! The chart's Grafana dashboard, against a real Prometheus that scrapes berth.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Http, PODS, Plane, Process, Version, free_port, node, pod, render, wait_until,
};

const QUEUES: &str = "partitions: [{queues: [{name: default, submitacl: '*', maxapplications: 50,
    resources: {guaranteed: {vcore: 1}, max: {vcore: 4}}}]}]";

fn dashboard() -> Value {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&render(&["monitoring"], &["monitoring.enabled=true"]))
            .unwrap();
    let map =
        objects.iter().find(|object| object["metadata"]["labels"]["grafana_dashboard"] == "1");
    serde_json::from_str(map.unwrap()["data"]["berth.json"].as_str().unwrap()).unwrap()
}

#[test]
#[ignore = "needs the control plane and Prometheus: use tests/run"]
fn every_query_returns_data() {
    let plane = Plane::start(Version::V1_34, [node("n0", 8)]);
    plane.write("queues.yaml", QUEUES);
    let berth = plane.install(&[
        "--config",
        &plane.write("berth.yaml", "queues: {file: queues.yaml, preemption: Audit}"),
    ]);
    plane.create(&pod("runs").cpu("3"));
    plane.create(&pod("waits").cpu("3"));

    let scrape = json!({"job_name": "berth", "scrape_interval": "500ms", "static_configs": [{"targets": [berth.address]}]});
    let address = format!("127.0.0.1:{}", free_port());
    let _process = Process::spawn(Command::new("prometheus").args([
        format!(
            "--config.file={}",
            plane.write("prometheus.yaml", &json!({"scrape_configs": [scrape]}).to_string())
        ),
        format!("--storage.tsdb.path={}", plane.path("series").display()),
        format!("--web.listen-address={address}"),
    ]));
    let prometheus = Http::plain(&address);
    let has_data = |query: &str| {
        let query = query.replace("$queue", ".*").replace("$__rate_interval", "1m");
        let reply = prometheus.get(&format!(
            "/api/v1/query?{}",
            serde_html_form::to_string([("query", query)]).unwrap()
        ));
        let is_number = |series: &Value| {
            series["value"][1].as_str().unwrap().parse::<f64>().unwrap().is_finite()
        };
        reply.is_success()
            && reply.json()["data"]["result"].as_array().unwrap().iter().any(is_number)
    };

    let dashboard = dashboard();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let selector = variable
        .strip_prefix("label_values(")
        .and_then(|rest| rest.strip_suffix(", queue)"))
        .unwrap();
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap()).chain([selector]).collect();
    assert!(queries.len() > 20);
    for query in queries {
        wait_until(query, || {
            // A rate needs requests between two scrapes.
            plane.api.post(&format!("{PODS}?dryRun=All"), &pod("probe").0);
            has_data(query)
        });
    }
    assert!(has_data(r#"berth_queue_max{queue="root.default", resource="cpu"} == 4"#));
    assert!(!has_data("berth_no_such_metric"));
}
