//! Bad callers, and an API server that goes away.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::harness::{
    Berth, NODES, PODS, Plane, Version, node, nodes, pod, read, wait_for, wait_until,
};

const MEMORY_CAP_KIB: u64 = 400 << 10;

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, inner)| (key.replace('~', "~0").replace('/', "~1"), inner))
            .collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, inner)| (at.to_string(), inner)).collect()
        }
        _ => Vec::new(),
    };
    let below =
        children.into_iter().flat_map(|(key, inner)| pointers(inner, &format!("{path}/{key}")));
    below.chain([path.to_owned()]).collect()
}

fn open(berth: &Berth, start: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&berth.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    // berth may refuse and close before all of it is written.
    stream.write_all(start).ok();
    stream
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn malformed_requests_and_stalled_connections_are_refused_while_good_ones_are_answered() {
    let plane = Plane::start(Version::V1_34, [node("node-1", 64), node("node-3", 8)]);
    let berth = plane.install(&["--config=examples/berth.yaml"]);
    let head = |length: usize| {
        format!(
            "POST /mutate HTTP/1.1\r\nHost: {}\r\nContent-Length: {length}\r\n\r\n",
            berth.address
        )
    };
    let starts = [
        String::new(),
        "POST /mut".into(),
        head(100) + "{",
        head(6 << 20) + &" ".repeat(5 << 20),
        head(7 << 20),
    ];
    let stalled: Vec<_> =
        (0..500).map(|n| (n % 5, open(&berth, starts[n % 5].as_bytes()))).collect();

    let review = serde_json::from_str(&read("tests/fixtures/admission/job-pod.json")).unwrap();
    let offer = json!({"Pod": pod("p").ask("spread", "Distributed").ask("max-skew", "1").0, "NodeNames": ["node-1", "node-3"]});
    let routes = [
        ("/mutate", review),
        ("/filter?dryRun=true", offer.clone()),
        ("/prioritize?dryRun=true", offer),
    ];
    let routes = routes.map(|(route, good): (_, Value)| (route, pointers(&good, ""), good));
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    let long = format!("\"{}\"", "9".repeat(5000));
    let odd = [
        "null",
        "true",
        "-1",
        "1e999",
        "[]",
        "{}",
        "[null]",
        "\"\"",
        "\"9e99999Ei\"",
        "\"\\ud800\"",
        &deep,
        &long,
    ];

    let config = Config {
        cases: 10_000,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(any::<[Index; 3]>(), 0..20), |([route, place, with], kind)| {
        let (route, places, good) = route.get(&routes);
        let mut spoiled = good.clone();
        *spoiled.pointer_mut(&places[place.index(places.len())]).unwrap() = "HERE".into();
        let mut body =
            spoiled.to_string().replace("\"HERE\"", odd[with.index(odd.len())]).into_bytes();
        let is_cut = kind < 5;
        if is_cut {
            body = good.to_string().into_bytes();
            body.truncate(place.index(body.len()));
        }
        // A field that berth does not read may hold anything.
        let reply = berth.http.send("POST", route, &[], body);
        prop_assert!(
            reply.status == 400 && reply.text.len() > 10 || reply.status == 200 && !is_cut,
            "{reply:?}"
        );
        prop_assert!(kind > 0 || berth.http.post(route, good).is_success());
        Ok(())
    });
    outcome.unwrap();
    plane.create(&pod("good").distributed());

    for (kind, mut stream) in stalled {
        let mut answer = Vec::new();
        let ended = stream.read_to_end(&mut answer).map_err(|error| error.kind());
        assert!(
            matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)),
            "kind {kind}: {ended:?}"
        );
        let status = match kind {
            2 => "HTTP/1.1 408",
            4 => "HTTP/1.1 413",
            _ => continue,
        };
        assert!(answer.starts_with(status.as_bytes()), "{}", String::from_utf8_lossy(&answer));
    }
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", berth.process.child.id())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("peak memory: {peak} KiB");
    assert!(peak.parse::<u64>().unwrap() < MEMORY_CAP_KIB);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn what_changed_while_the_watch_expired_is_found_by_a_new_list() {
    let mut plane = Plane::start(Version::V1_34, nodes([64; 3]));
    let queues =
        plane.write("queues.yaml", "partitions: [{queues: [{name: default, submitacl: '*'}]}]");
    let berth = plane.berth(&["--queues", &queues, "--leader-elect"]);
    let charged = || berth.metric("berth_queue_usage{queue=\"root\",resource=\"cpu\"}");
    // A new leader lists again, and only a watch can expire.
    wait_until("the leader's list", || berth.metric("berth_lists_total{resource=\"pods\"}") == 2);
    let member = |name: &str, cpu, node| pod(name).distributed().cpu(cpu).on(node);
    for (name, cpu, node) in [("stays", "1", "n0"), ("deleted", "2", "n1"), ("finished", "4", "n1")]
    {
        plane.create(&member(name, cpu, node));
    }
    wait_until("the first pods", || charged() == 7);

    // The second API server's cache starts after these changes, so it cannot replay them.
    berth.process.signal("STOP");
    plane.restart_api_server();
    plane.delete("deleted");
    plane.finish("finished");
    plane.api.delete(&format!("{NODES}/n2"));
    plane.api.post(NODES, &node("n3", 16).in_rack("z", "r").0).json();
    plane.create(&member("new", "8", "n3"));
    plane.restart_api_server();
    berth.process.signal("CONT");

    wait_until("the new list", || charged() == 9 && berth.metric("berth_leader") == 1);
    assert!(berth.process.log().contains("too old resource version"), "{}", berth.process.log());
    // The page shows the nodes, the groups and the queues, and an explanation shows the room left.
    let state = |of: &Berth| {
        let page = of.http.get("/").text;
        let fits =
            ["8", "9", "63", "64"].map(|cpu| of.http.post("/explain", &pod("p").cpu(cpu).0).json());
        (page.split_once("<main>").unwrap().1.to_owned(), fits)
    };
    let has_new_nodes = |page: &str| page.contains("n3: 1") && !page.contains("n2: 0");
    wait_until("the new list of nodes", || has_new_nodes(&state(&berth).0));
    // The page tells of the outage for a few seconds after it has ended.
    let relisted = wait_for("a page with no notice", || {
        Some(state(&berth)).filter(|(page, _)| !page.contains("class=\"notice"))
    });
    drop(berth);
    let fresh = plane.berth(&["--queues", &queues, "--leader-elect"]);
    wait_until("a fresh state to equal the relisted one", || state(&fresh) == relisted);
}

#[test]
fn connections_over_the_limit_are_closed_and_counted() {
    let berth = Berth::serve(&["--demo", "--max-connections=4"]);
    let request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let is_served = |stream: &mut TcpStream| stream.read(&mut [0; 64]).is_ok_and(|read| read > 0);
    let mut streams: Vec<_> = (0..8).map(|_| open(&berth, request)).collect();
    streams.retain_mut(is_served);
    assert!((1..=4).contains(&streams.len()), "{} were served", streams.len());
    drop(streams);
    wait_until("a free place", || is_served(&mut open(&berth, request)));
    wait_until("the count", || berth.metric("berth_refused_connections_total") >= 4);
}

#[test]
#[ignore = "needs the control plane: use tests/run"]
fn a_throttled_write_waits_as_long_as_it_is_told_and_is_not_lost() {
    let plane = Plane::start(Version::V1_34, nodes([4]));
    let berth = plane.install(&[]);
    // The API server passes a webhook's status on, with its `Retry-After`.
    let (tries, status) = (
        Arc::new(Mutex::new(Vec::new())),
        json!({"code": 429, "details": {"retryAfterSeconds": 1}}),
    );
    let log = tries.clone();
    let _throttle = plane.webhook("throttle", "UPDATE", move || {
        let mut log = log.lock();
        log.push(Instant::now());
        json!({"allowed": log.len() > 4, "status": status})
    });
    plane.create(&pod("probe"));
    wait_until("the throttle", || {
        let merge = ("content-type", "application/merge-patch+json");
        plane.api.send("PATCH", &format!("{PODS}/probe"), &[merge], "{}").status == 429
    });
    tries.lock().clear();

    plane.create(&pod("p").distributed());
    wait_until("the release", || berth.metric("berth_releases_total{how=\"nominated\"}") == 1);
    assert_eq!(berth.metric("berth_wait_duration_seconds_count{reason=\"release\"}"), 1);
    assert_eq!(berth.metric("berth_write_errors_total"), 0);
    let tries = tries.lock();
    assert!(tries.len() >= 5 && tries[4] - tries[0] >= Duration::from_secs(2), "{tries:?}");
}
