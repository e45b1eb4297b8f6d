//! Prometheus metrics. Every label comes from a fixed set of words, or from the queues that exist.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::model::{Quantity, QueuePath, Resources};

type Words<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Words<2>, Counter>,
    latency: Family<Words<1>, Histogram, fn() -> Histogram>,
    pub holds: Gauge,
    pub expired_holds: Counter,
    pub gated: Gauge,
    pub reloads: Family<Words<1>, Counter>,
    pub policy_stale: Gauge,
    queue_usage: Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>,
    queue_waiting: Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>,
    pub releases: Family<Words<1>, Counter>,
    pub bound_elsewhere: Counter,
    pub write_errors: Counter,
    pub watch_errors: Family<Words<1>, Counter>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("berth");
        let r = &mut registry;
        let latency: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_05, 3.0, 11));
        Self {
            requests: add(r, "requests", "Requests by verb and outcome", Family::default()),
            latency: add(
                r,
                "request_duration_seconds",
                "Time to answer, by verb",
                Family::new_with_constructor(latency),
            ),
            holds: add(r, "holds", "Pods given a node and not yet seen bound", Gauge::default()),
            expired_holds: add(r, "expired_holds", "Holds that no event ended", Counter::default()),
            watch_errors: add(
                r,
                "watch_errors",
                "Failed lists and watches, by resource",
                Family::default(),
            ),
            gated: add(r, "gated_pods", "Pods behind berth's gate", Gauge::default()),
            releases: add(r, "releases", "Pods let through the gate, by how", Family::default()),
            bound_elsewhere: add(
                r,
                "bound_elsewhere",
                "Pods that the scheduler bound to another node than berth's",
                Counter::default(),
            ),
            write_errors: add(
                r,
                "write_errors",
                "Failed writes, conflicts aside",
                Counter::default(),
            ),
            reloads: add(
                r,
                "policy_reloads",
                "Changes to the policy files, by outcome",
                Family::default(),
            ),
            policy_stale: add(
                r,
                "policy_stale",
                "1 while the policy files have errors",
                Gauge::default(),
            ),
            queue_usage: add(
                r,
                "queue_usage",
                "Charged to a queue and those below it",
                Family::default(),
            ),
            queue_waiting: add(
                r,
                "queue_waiting_pods",
                "Pods waiting for quota in a queue and below",
                Family::default(),
            ),
            registry,
        }
    }
}

impl Metrics {
    pub fn answered(&self, verb: &'static str, outcome: &'static str, took: Duration) {
        self.requests.get_or_create(&[("verb", verb), ("outcome", outcome)]).inc();
        self.latency.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    /// Replaces the queues' series, so that those of a queue that has gone go too.
    pub fn set_queues(&self, queues: Vec<(QueuePath, Resources, Quantity)>) {
        self.queue_usage.clear();
        self.queue_waiting.clear();
        for (path, used, waiting) in queues {
            let queue = ("queue", path.to_string());
            for (name, amount) in used.iter() {
                let labels = vec![queue.clone(), ("resource", name.escape_default().to_string())];
                self.queue_usage.get_or_create(&labels).set(amount.approximate());
            }
            self.queue_waiting.get_or_create(&vec![queue]).set(waiting.approximate());
        }
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

/// A count as a gauge's value.
pub fn level(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
