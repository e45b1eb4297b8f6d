//! `berth preview` on a snapshot at Kubernetes' limits, and at a tenth.

use std::fmt::Write;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::feeder::{Cluster, Phase, PodId, Queued, queues};
use crate::figures::{Reach, Series, interleave, judge, row, table};
use crate::harness::{Object, berth, run as output_of};
use crate::options::Scale;

/// As `kubectl get -o json` has it, but for the indentation.
fn snapshot(cluster: &Cluster) -> String {
    let mut text = String::from(r#"{"kind": "List", "items": ["#);
    for namespace in cluster.namespaces() {
        write!(text, "{},", Object(namespace).with(json!({"kind": "Namespace"}))).unwrap();
    }
    for n in 0..cluster.nodes {
        cluster.write_node(&mut text, n, 1);
        text.push(',');
    }
    for place in 0..cluster.pods {
        cluster.write_pod(&mut text, PodId { place, generation: 0 }, Phase::Running, 1);
        text.push(',');
    }
    text.pop();
    text + "]}"
}

fn prepare(nodes: usize) -> (TempDir, usize) {
    let (directory, snapshot) =
        (TempDir::new().unwrap(), snapshot(&Cluster::new(nodes, Queued::Batch)));
    let rule = json!({"name": "all", "set": {"labels": {"billing": "shared"}}});
    let policy = json!({"rules": [rule], "queues": {"file": "queues.yaml", "namespaceLabels": {"berth.dev/enforce": "true"}}});
    for (name, text) in [
        ("berth.yaml", &policy.to_string()),
        ("queues.yaml", &queues().to_string()),
        ("cluster.json", &snapshot),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    (directory, snapshot.len() >> 20)
}

pub fn run(scale: Scale) {
    let (rounds, sizes) = (scale.rounds(3), [scale.of(500), scale.of(5000)]);
    let samples = interleave(rounds, sizes.map(prepare), |(directory, mebibytes)| {
        let (start, flags) =
            (Instant::now(), "preview --snapshot cluster.json --config berth.yaml -o json");
        let outcome = output_of(berth().current_dir(&directory).args(flags.split(' ')));
        let seconds = start.elapsed().as_secs_f64();
        let preview: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        assert_eq!(preview["examined"], preview["workloads"].as_array().unwrap().len());
        (seconds, *mebibytes, preview["examined"].to_string())
    });
    let seconds = |at: usize| Series::of(&samples[at], |(seconds, ..)| *seconds);
    table(
        "The whole command, for a policy that changes every workload.",
        rounds,
        &["Pods", "Snapshot, MiB", "Workloads", "Seconds"],
    );
    for (at, nodes) in sizes.into_iter().enumerate() {
        let (_, mebibytes, workloads) = &samples[at][0];
        row(
            &(nodes * 30).to_string(),
            &[mebibytes.to_string(), workloads.clone(), seconds(at).show(1)],
        );
    }
    judge([
        ("Seconds", seconds(1), Reach::Under(30.0)),
        ("That against a tenth", seconds(1).over(&seconds(0)), Reach::AtMost(15.0)),
    ]);
}
