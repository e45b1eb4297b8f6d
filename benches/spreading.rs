//! What spreading costs the real scheduler: no constraint, its own topology spread, and berth,
//! interleaved in one run.

use std::time::Instant;

use serde_json::json;

use crate::harness::{
    Extender, Object, PODS, Plane, Version, counts, nodes, pod, skew, wait_until,
};
use crate::{cpu_time, median_and_range};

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

/// The pods exist before the scheduler starts, and the clock runs from its first binding to its
/// last, so neither creation nor start-up is measured.
fn measure(plane: &Plane, setup: Setup, node_count: usize) -> Sample {
    plane.api.post_all(PODS, (0..POD_COUNT).map(|n| setup.pod(n)));
    let bindings = plane.watch(&format!("{PODS}?fieldSelector=spec.nodeName!%3D"));
    let scheduler = plane.scheduler(Extender::Shipped);
    let marks = [1, POD_COUNT - 1].map(|more| {
        (0..more).for_each(|_| drop(bindings.next()));
        (Instant::now(), cpu_time(&scheduler))
    });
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

pub fn run() {
    let (node_count, rounds) = (1000, 5);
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
