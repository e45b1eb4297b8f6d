//! Real etcd, kube-apiserver, kube-scheduler and berth as local processes, all on loopback.

mod autoscaler;
mod berth;
pub mod browser;
mod chart;
mod http;
mod objects;
mod plane;
mod process;
mod replica;
mod scheduler;
pub mod spark;
mod watch;
mod webhook;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use autoscaler::{PLACEHOLDERS, WITH_PLACEHOLDERS};
pub use berth::{Berth, Outcome, berth, run};
pub use chart::{ALL_WEBHOOKS, LAST_GOOD, WEBHOOKS, helm, render};
pub use http::{Http, RUNTIME};
pub use objects::*;
pub use plane::{Plane, Version, kubeconfig};
pub use process::{Process, free_port, tool};
pub use replica::{HOME, LEASE, Replica, Service};
pub use scheduler::{Extender, Route};
pub use watch::Watch;

/// Generous, because tests share two slow cores. Nothing waits this long unless it fails.
const WAIT_TIMEOUT: Duration = Duration::from_mins(2);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Runs each of these functions as a test on the oldest and the newest Kubernetes.
#[macro_export]
macro_rules! on_each_version {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs the control plane: use tests/run"]
            fn on_1_30() {
                super::$test($crate::harness::Version::V1_30);
            }

            #[test]
            #[ignore = "needs the control plane: use tests/run"]
            fn on_1_34() {
                super::$test($crate::harness::Version::V1_34);
            }
        }
    )*};
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting for {what}");
        // An expensive probe must not starve what it waits for.
        std::thread::sleep(
            (attempt.elapsed() * 3).clamp(Duration::from_millis(30), Duration::from_secs(1)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
