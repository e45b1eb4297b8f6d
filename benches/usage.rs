//! What a process has used, from `/proc`.

use std::time::Duration;

use crate::harness::{Process, wait_until};

/// The time that the process's threads have spent on a CPU.
pub fn cpu_time(process: &Process) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.child.id())).unwrap();
    let statistics = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.unwrap().path().join("schedstat")).ok()
    });
    Duration::from_nanos(
        statistics.map(|text| text.split(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
    )
}

/// The most that has been resident at once.
pub fn peak_mebibytes(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// For work that leaves no other sign of having ended.
pub fn wait_until_idle(process: &Process) {
    wait_until("the process to go idle", || {
        let before = cpu_time(process);
        std::thread::sleep(Duration::from_millis(200));
        cpu_time(process).saturating_sub(before) < Duration::from_millis(4)
    });
}
