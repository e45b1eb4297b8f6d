//! Creating a real Spark executor through the API server, with its edits made in several ways.
//!
//! Each way has a namespace, so that they can take turns request by request.

use std::time::Instant;

use serde_json::{Value, json};

use crate::constant::{Constant, UID};
use crate::figures::{Reach, Series, interleave, judge, row, table};
use crate::harness::{
    ALL_WEBHOOKS, Berth, Object, Plane, Version, WEBHOOKS, read, repository, wait_until,
};
use crate::options::Scale;

const POLICY_FLAGS: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

/// Namespace and description. The third tells the cost of berth from that of its registration.
const WAYS: [(&str, &str); 5] = [
    ("constant", "A webhook with a constant patch"),
    ("berth", "berth, `--via extender`"),
    ("registered", "The constant patch, registered as berth is"),
    ("policy", "MutatingAdmissionPolicy"),
    ("unedited", "No edits"),
];

fn pods_in(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

fn executor(review: &Value, id: usize) -> Object {
    let name = format!("etl-28c4baa2acfeaa62-exec-{id}");
    Object(review["request"]["object"].clone()).label("spark-exec-id", &id.to_string()).with(
        json!({"metadata": {"name": name, "namespace": null, "managedFields": null}, "spec": {"hostname": name}}),
    )
}

/// Answers with the very patch that berth gives the first executor.
fn constant_webhook(plane: &Plane, berth: &Berth, review: &Value) -> Constant {
    let mut reply = berth.http.post("/mutate", review).json();
    reply["response"]["uid"] = UID.into();
    Constant::start(&plane.path("berth"), &reply.to_string())
}

/// Replaces the shipped webhooks with three sets, each confined to its namespace.
fn register(plane: &Plane, constant: &Constant) {
    let shipped = plane.api.get(WEBHOOKS).json()["webhooks"].take();
    plane.api.delete(ALL_WEBHOOKS);
    let to_constant =
        json!({"clientConfig": {"url": format!("https://{}/mutate", constant.addresses.tls)}});
    let bare = Object(shipped[0].clone()).with(
        json!({"matchConditions": null, "objectSelector": null, "reinvocationPolicy": "Never"}),
    );
    for (namespace, mut webhooks, change) in [
        ("berth", shipped.clone(), &json!({})),
        ("registered", shipped, &to_constant),
        ("constant", json!([bare.0]), &to_constant),
    ] {
        for webhook in webhooks.as_array_mut().unwrap() {
            json_patch::merge(webhook, change);
            webhook["namespaceSelector"]["matchLabels"] =
                json!({"kubernetes.io/metadata.name": namespace});
        }
        let configuration = json!({"metadata": {"name": namespace}, "webhooks": webhooks});
        plane.api.post(ALL_WEBHOOKS, &configuration).json();
    }
}

fn wait_for_equal_edits(plane: &Plane, pod: &Object) {
    let admitted = |namespace| {
        let reply = plane.api.post(&format!("{}?dryRun=All", pods_in(namespace)), &pod.0);
        let pod = reply.is_success().then(|| reply.json())?;
        Some(
            ["/metadata/labels", "/metadata/annotations", "/spec"]
                .map(|at| pod.pointer(at).cloned()),
        )
    };
    wait_until("every way to make the same edits", || {
        let [edited @ .., unedited] = WAYS.map(|(namespace, _)| admitted(namespace));
        edited.iter().all(|pod| pod.is_some() && *pod == edited[0] && *pod != unedited)
    });
}

pub fn run(scale: Scale) {
    let (rounds, pods) = (scale.rounds(5), scale.of(200));
    let plane = Plane::with_api_flags(Version::V1_34, [], &POLICY_FLAGS);
    let namespaces = WAYS.map(|(namespace, _)| json!({"metadata": {"name": namespace}}));
    plane.api.post_all("/api/v1/namespaces", namespaces);
    plane.apply("benches/executor/policy.yaml");
    let conf = repository("benches/executor/spark-defaults.conf");
    let berth = plane.install(&["--via=extender", &format!("--spark-conf={}", conf.display())]);
    let review = read("tests/fixtures/admission/executor-plain.json").parse().unwrap();
    let constant = constant_webhook(&plane, &berth, &review);
    register(&plane, &constant);
    wait_for_equal_edits(&plane, &executor(&review, 1));

    let ways = WAYS.map(|(namespace, _)| (pods_in(namespace), 0));
    let times = interleave(rounds * pods, ways, |(path, made)| {
        *made += 1;
        let body = executor(&review, *made).to_string();
        let start = Instant::now();
        let reply = plane.api.send("POST", path, &[("content-type", "application/json")], body);
        let took = start.elapsed();
        assert!(reply.is_success(), "{reply:?}");
        took
    });

    let medians = times.each_ref().map(|times| Series::percentiles(times, rounds, 50));
    let caption = format!("{pods} executors a round in each way, created one at a time.");
    table(&caption, rounds, &["Edits by", "p50, ms", "Against the first", "p90, ms"]);
    for (((_, name), median), times) in WAYS.iter().zip(&medians).zip(&times) {
        let p90 = Series::percentiles(times, rounds, 90);
        row(name, &[median.show(2), median.over(&medians[0]).show(2), p90.show(2)]);
    }
    judge([("Time against the constant patch", medians[1].over(&medians[0]), Reach::AtMost(1.1))]);
}
