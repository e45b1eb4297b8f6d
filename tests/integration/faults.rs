//! Bad callers, and an API server that goes away.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::harness::{Berth, Plane, Version, nodes, pod, read, wait_until};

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
fn malformed_requests_and_stalled_connections_are_refused_while_good_ones_are_answered() {
    let berth = Berth::serve(&["--demo"]);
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
    let mut plane = Plane::start(Version::V1_34, nodes([64]));
    let queues =
        plane.write("queues.yaml", "partitions: [{queues: [{name: default, submitacl: '*'}]}]");
    let berth = plane.berth(&["--queues", &queues]);
    let charged = || berth.metric("berth_queue_usage{queue=\"root\",resource=\"cpu\"}");
    for (name, cpu) in [("stays", "1"), ("deleted", "2"), ("finished", "4")] {
        plane.create(&pod(name).cpu(cpu).on("n0"));
    }
    wait_until("the first pods", || charged() == 7);

    // The second API server's cache starts after these changes, so it cannot replay them.
    berth.process.signal("STOP");
    plane.restart_api_server();
    plane.delete("deleted");
    plane.finish("finished");
    plane.create(&pod("new").cpu("8").on("n0"));
    plane.restart_api_server();
    berth.process.signal("CONT");

    wait_until("the new list", || charged() == 9);
    assert!(berth.process.log().contains("too old resource version"), "{}", berth.process.log());
}
