//! What spreading costs the real scheduler: no constraint, its own topology spread, and berth,
//! interleaved in one run. Use `benches/run [NODES [ROUNDS]]`.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a benchmark fails")]

#[allow(unused, reason = "shared with the tests, which use all of it")]
#[path = "../tests/integration/harness/mod.rs"]
mod harness;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, TryStreamExt};
use harness::http::RUNTIME;
use harness::{
    Extender, Object, PODS, Plane, Process, Version, counts, nodes, pod, skew, wait_until,
};
use serde_json::{Value, json};

const POD_COUNT: u32 = 1000;

#[derive(Clone, Copy, Debug)]
enum Setup {
    Unconstrained,
    NativeSpread,
    Berth,
}

impl Setup {
    fn pod(self, n: u32) -> Object {
        let pod = pod(format!("p{n}")).label("set", "bench");
        match self {
            Self::Unconstrained => pod,
            Self::NativeSpread => pod.spec(json!({"topologySpreadConstraints": [{
                "maxSkew": 1, "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"set": "bench"}},
            }]})),
            Self::Berth => pod.distributed(),
        }
    }
}

struct Sample {
    pods_per_second: f64,
    cpu_ms_per_pod: f64,
    skew: usize,
}

/// User and system time from `/proc`, which counts in hundredths of a second.
fn cpu_time(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

/// The API server drops a watcher that falls behind, so the watch is resumed.
async fn each_binding(plane: &Plane, mut version: Value, mut bound: impl FnMut(u32)) {
    let (mut count, start) = (0, Instant::now());
    while start.elapsed() < Duration::from_mins(5) {
        let since = version.as_str().unwrap();
        let watch = format!(
            "{PODS}?watch=true&timeoutSeconds=60&fieldSelector=spec.nodeName!%3D&resourceVersion={since}"
        );
        let request = http::Request::get(watch).body(Vec::new()).unwrap();
        let mut events = pin!(plane.api.0.request_stream(request).await.unwrap().lines());
        while let Some(line) = events.try_next().await.unwrap() {
            let mut event: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(event["type"], "ADDED", "{event}");
            version = event["object"]["metadata"]["resourceVersion"].take();
            count += 1;
            bound(count);
            if count == POD_COUNT {
                return;
            }
        }
    }
    panic!("only {count} pods were bound");
}

/// The pods exist before the scheduler starts, and the clock runs from its first binding to its
/// last, so neither creation nor start-up is measured.
fn measure(plane: &Plane, setup: Setup, node_count: usize) -> Sample {
    plane.api.post_all(PODS, (0..POD_COUNT).map(|n| setup.pod(n)));
    let version =
        plane.api.get(&format!("{PODS}?limit=1")).json()["metadata"]["resourceVersion"].take();
    let scheduler = plane.scheduler(Extender::Shipped);
    let mut marks = Vec::new();
    RUNTIME.block_on(each_binding(plane, version, |n| {
        if n == 1 || n == POD_COUNT {
            marks.push((Instant::now(), cpu_time(&scheduler)));
        }
    }));
    let (time, cpu) = (marks[1].0 - marks[0].0, marks[1].1.saturating_sub(marks[0].1));
    drop(scheduler);
    let skew = skew(&counts(&plane.pods("bench"), node_count));
    plane.api.delete(PODS);
    wait_until("the pods to go", || plane.pods("bench").is_empty());
    let timed = f64::from(POD_COUNT - 1);
    Sample {
        pods_per_second: timed / time.as_secs_f64(),
        cpu_ms_per_pod: cpu.as_secs_f64() * 1000.0 / timed,
        skew,
    }
}

fn median_and_range(values: impl Iterator<Item = f64>, digits: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
    format!("{median:.digits$} ({low:.digits$}-{high:.digits$})")
}

fn main() {
    let mut numbers = std::env::args().skip(1).filter(|word| word != "--bench");
    let mut number =
        |default| numbers.next().map_or(default, |word| word.parse().expect("a number"));
    let (node_count, rounds): (usize, usize) = (number(1000), number(5));
    let plane =
        Plane::start(Version::V1_34, nodes([8, 16, 32, 64].into_iter().cycle().take(node_count)));
    let _berth = plane.install(&["--via=extender"]);

    let setups = [Setup::Unconstrained, Setup::NativeSpread, Setup::Berth];
    let mut samples = setups.map(|_| Vec::new());
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        // Rotated, so that no setup always runs first.
        for at in (0..setups.len()).map(|turn| (turn + round) % setups.len()) {
            samples[at].push(measure(&plane, setups[at], node_count));
        }
    }

    println!("{POD_COUNT} pods on {node_count} nodes; median (range) of {rounds} rounds\n");
    println!(
        "| Setup | Pods/s | Against native spread | Scheduler CPU, ms a pod | Worst skew |\n|---|---|---|---|---|"
    );
    for (setup, own) in setups.iter().zip(&samples) {
        let ratios = own
            .iter()
            .zip(&samples[1])
            .map(|(own, native)| own.pods_per_second / native.pods_per_second);
        println!(
            "| {setup:?} | {} | {} | {} | {} |",
            median_and_range(own.iter().map(|sample| sample.pods_per_second), 0),
            median_and_range(ratios, 2),
            median_and_range(own.iter().map(|sample| sample.cpu_ms_per_pod), 2),
            own.iter().map(|sample| sample.skew).max().unwrap(),
        );
    }
}
