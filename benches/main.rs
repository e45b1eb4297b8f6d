//! Benchmarks, most on a real control plane. Use `benches/run [plan] [spreading] [queues]`.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a benchmark fails")]

#[allow(unused, reason = "shared with the tests, which use all of it")]
#[path = "../tests/integration/harness/mod.rs"]
mod harness;
mod plan;
mod queues;
mod spreading;

use std::time::Duration;

/// The time that the process's threads have spent on a CPU.
fn cpu_time(process: &harness::Process) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.child.id())).unwrap();
    let statistics = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.unwrap().path().join("schedstat")).ok()
    });
    Duration::from_nanos(
        statistics.map(|text| text.split(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
    )
}

fn median_and_range(values: impl Iterator<Item = f64>, digits: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
    format!("{median:.digits$} ({low:.digits$}-{high:.digits$})")
}

fn main() {
    let all: [(&str, fn()); 3] =
        [("plan", plan::run), ("spreading", spreading::run), ("queues", queues::run)];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for word in &wanted {
        assert!(all.iter().any(|(name, _)| name == word), "there is no benchmark named {word}");
    }
    for (_, run) in
        all.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        run();
    }
}
