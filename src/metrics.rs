//! Prometheus metrics. Every label comes from a fixed set of words, or from the policy and its queues.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::engine::{PlanOutcome, Ungate, Wait};
use crate::explain::queues::QueueSummary;
use crate::model::{Quantity, QueuePath, Resources};
use crate::policy::Digest;

type Words<const N: usize> = [(&'static str, &'static str); N];
type ByWord<M> = Family<Words<1>, M>;
type Timings = Family<Words<1>, Histogram, fn() -> Histogram>;
type ByQueue = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;
type CountsByQueue = Family<Vec<(&'static str, String)>, Counter>;

/// Each field is registered under its own name, with its comment as its help.
macro_rules! metrics {
    ($(#[doc = $help:literal] $access:vis $name:ident: $type:ty $(= $new:expr)?,)*) => {
        pub struct Metrics {
            registry: Registry,
            $($access $name: $type,)*
        }

        impl Default for Metrics {
            fn default() -> Self {
                let mut registry = Registry::with_prefix("berth");
                $(
                    let $name: $type = metrics!(@new $($new)?);
                    let help = $help.trim().trim_end_matches('.');
                    registry.register(stringify!($name), help, $name.clone());
                )*
                Self { registry, $($name,)* }
            }
        }
    };
    (@new) => { Default::default() };
    (@new $buckets:expr) => { Timings::new_with_constructor(|| Histogram::new($buckets)) };
}

metrics! {
    /// Requests by verb and outcome.
    requests: Family<Words<2>, Counter>,
    /// Time to answer, by verb.
    request_duration_seconds: Timings = exponential_buckets(0.000_05, 3.0, 11),
    /// Connections over a listener's limit.
    pub refused_connections: Counter,
    /// Calls to /mutate from tenants' pods.
    pub refused_callers: Counter,
    /// 1 while this replica decides.
    pub leader: Gauge,
    /// Pods given a node and not yet seen bound.
    pub holds: Gauge,
    /// Holds that no event ended.
    pub expired_holds: Counter,
    /// Pods behind berth's gate.
    pub gated_pods: Gauge,
    /// Pods at the gate, by what they wait for.
    waiting_pods: ByWord<Gauge>,
    /// Age of the oldest pod at the gate, by what it waits for.
    oldest_wait_seconds: ByWord<Gauge>,
    /// Pods past the gate that the scheduler cannot place.
    pub unschedulable_pods: Gauge,
    /// Placeholder pods, by whether they have a node.
    pub placeholders: ByWord<Gauge>,
    /// Reservations, by their state.
    pub reservations: ByWord<Gauge>,
    /// Reservations that lack the room that they have booked.
    pub reservations_not_honoured: Gauge,
    /// What the open periods of all Reservations have booked.
    booked: ByQueue,
    /// Age of pods as they leave the gate, by what they waited for last.
    wait_duration_seconds: Timings = exponential_buckets(2.0, 3.0, 10),
    /// Pods let through the gate, by how.
    releases: ByWord<Counter>,
    /// Pods with a ladder that left the gate, by the rung reached.
    locality_levels: ByWord<Counter>,
    /// Pods that the scheduler bound to another node than berth's.
    pub bound_elsewhere: Counter,
    /// Times that a gang was found to have been partly bound for five minutes.
    pub partly_bound_gangs: Counter,
    /// The greatest skew among the largest Distributed groups.
    pub worst_skew: Gauge,
    /// Charged to a queue and those below it.
    queue_usage: ByQueue,
    /// A queue's own maximum.
    queue_max: ByQueue,
    /// A queue's guarantee.
    queue_guaranteed: ByQueue,
    /// Applications that run in a queue and below.
    queue_applications: ByQueue,
    /// A queue's limit on running applications.
    queue_max_applications: ByQueue,
    /// Age of the oldest pod that waits for quota or room, in a queue and below.
    queue_oldest_wait_seconds: ByQueue,
    /// Pods waiting for quota in a queue and below.
    queue_waiting_pods: ByQueue,
    /// How much less than its guarantee a queue has on nodes.
    queue_guarantee_deficit: ByQueue,
    /// Plans to preempt, by the queue that they were for and how they ended.
    preemptions: CountsByQueue,
    /// Pods evicted for another queue's guarantee, by their own queue.
    preempted_pods: CountsByQueue,
    /// Changes to the policy files, by outcome.
    pub policy_reloads: ByWord<Counter>,
    /// 1 while the policy files have errors.
    policy_stale: Gauge,
    /// 1 for the digest of the policy in force.
    policy_info: Family<[(&'static str, String); 1], Gauge>,
    /// When each certificate runs out.
    certificate_expiry_timestamp_seconds: ByWord<Gauge>,
    /// Changes to the certificates, by outcome.
    pub certificate_reloads: ByWord<Counter>,
    /// Failed writes, conflicts aside.
    pub write_errors: Counter,
    /// Complete lists, by resource.
    pub lists: ByWord<Counter>,
    /// Failed lists and watches, by resource.
    pub watch_errors: ByWord<Counter>,
}

impl Metrics {
    pub fn answered(&self, verb: &'static str, outcome: &'static str, took: Duration) {
        self.requests.get_or_create(&[("verb", verb), ("outcome", outcome)]).inc();
        self.request_duration_seconds.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub fn was_asked_for_nodes(&self) -> bool {
        ["filter", "prioritize"]
            .iter()
            .any(|verb| self.request_duration_seconds.get(&[("verb", verb)]).is_some())
    }

    pub fn released(&self, ungate: &Ungate) {
        self.releases.get_or_create(&[("how", ungate.release.kind())]).inc();
        let (wait, age) = ungate.waited;
        self.wait_duration_seconds
            .get_or_create(&[("reason", wait.into())])
            .observe(age.as_secs_f64().max(0.0));
        if let Some(level) = ungate.level {
            self.locality_levels.get_or_create(&[("level", level.as_str())]).inc();
        }
    }

    pub fn plan_ended(&self, queue: &QueuePath, outcome: PlanOutcome) {
        self.preemptions.get_or_create(&plan_labels(queue, outcome)).inc();
    }

    pub fn preempted(&self, queue: &QueuePath) {
        self.preempted_pods.get_or_create(&vec![("queue", queue.to_string())]).inc();
    }

    /// Starts the counters at 0, since Prometheus sees no increase in a series' first value.
    pub fn expect_preemption(&self, queue: &QueueSummary) {
        drop(self.preempted_pods.get_or_create(&vec![("queue", queue.name.to_string())]));
        for outcome in PlanOutcome::VARIANTS.iter().filter(|_| !queue.guaranteed.is_empty()) {
            drop(self.preemptions.get_or_create(&plan_labels(&queue.name, *outcome)));
        }
    }

    /// Takes each gated pod's wait, and its age in seconds. Only the leader knows why pods wait, so the others
    /// give `None` and have no series.
    pub fn set_waiting(&self, waits: Option<&[(Wait, i64)]>) {
        let Some(waits) = waits else {
            self.oldest_wait_seconds.clear();
            return self.waiting_pods.clear();
        };
        for reason in Wait::VARIANTS {
            let label = [("reason", reason.into())];
            let own = || waits.iter().filter(|(wait, _)| wait == reason);
            self.waiting_pods.get_or_create(&label).set(level(own().count()));
            self.oldest_wait_seconds
                .get_or_create(&label)
                .set(own().map(|(_, age)| *age).max().unwrap_or(0));
        }
    }

    pub fn set_booked(&self, booked: &Resources) {
        self.booked.clear();
        let always = ["cpu", "memory"].map(|name| (name, Quantity::ZERO));
        for (name, amount) in always.into_iter().chain(booked.iter()) {
            self.booked.get_or_create(&vec![resource_label(name)]).set(amount.approximate());
        }
    }

    pub fn set_policy(&self, digest: &Digest, is_stale: bool) {
        let label = [("digest", digest.to_string())];
        if self.policy_info.get(&label).is_none() {
            self.policy_info.clear();
        }
        self.policy_info.get_or_create(&label).set(1);
        self.policy_stale.set(is_stale.into());
    }

    pub fn set_expiry(&self, certificate: &'static str, expiry: Option<Timestamp>) {
        let label = [("certificate", certificate)];
        let expiries = &self.certificate_expiry_timestamp_seconds;
        if let Some(time) = expiry {
            expiries.get_or_create(&label).set(time.as_second());
        } else {
            expiries.remove(&label);
        }
    }

    pub fn serving_certificate_expiry(&self) -> Option<Timestamp> {
        let expiry =
            self.certificate_expiry_timestamp_seconds.get(&[("certificate", "serving")])?;
        Timestamp::from_second(expiry.get()).ok()
    }

    /// Replaces the queues' series, so that those of a queue that has gone go too.
    pub fn set_queues(&self, queues: &[QueueSummary], now: Timestamp) {
        for family in [
            &self.queue_usage,
            &self.queue_max,
            &self.queue_guaranteed,
            &self.queue_guarantee_deficit,
            &self.queue_waiting_pods,
            &self.queue_applications,
            &self.queue_max_applications,
            &self.queue_oldest_wait_seconds,
        ] {
            family.clear();
        }
        for queue in queues {
            self.set_queue(queue, now);
        }
    }

    fn set_queue(&self, queue: &QueueSummary, now: Timestamp) {
        let label = ("queue", queue.name.to_string());
        let set_each = |family: &ByQueue, amounts: &mut dyn Iterator<Item = (&str, Quantity)>| {
            for (name, amount) in amounts {
                let labels = vec![label.clone(), resource_label(name)];
                family.get_or_create(&labels).set(amount.approximate());
            }
        };
        // Every resource with a maximum or a guarantee has a usage series, even if that is 0.
        let limited = queue.max.iter().chain(queue.guaranteed.iter());
        let zeros = limited.map(|(name, _)| (name, Quantity::ZERO));
        set_each(&self.queue_usage, &mut zeros.chain(queue.used.iter()));
        set_each(&self.queue_max, &mut queue.max.iter());
        set_each(&self.queue_guaranteed, &mut queue.guaranteed.iter());
        set_each(&self.queue_guarantee_deficit, &mut queue.deficit.iter());

        let set = |family: &ByQueue, count: Quantity| {
            family.get_or_create(&vec![label.clone()]).set(count.approximate());
        };
        set(&self.queue_waiting_pods, Quantity::units(queue.pods_short_of_quota));
        set(&self.queue_applications, Quantity::units(queue.applications));
        if let Some(max) = queue.max_applications {
            set(&self.queue_max_applications, Quantity::units(max.get()));
        }
        let wait = queue.waiting_since.map_or(0, |since| now.duration_since(since).as_secs());
        set(&self.queue_oldest_wait_seconds, Quantity::units(wait.try_into().unwrap_or(0)));
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

fn plan_labels(queue: &QueuePath, outcome: PlanOutcome) -> Vec<(&'static str, String)> {
    vec![("queue", queue.to_string()), ("outcome", <&str>::from(outcome).into())]
}

fn resource_label(name: &str) -> (&'static str, String) {
    ("resource", name.escape_default().to_string())
}

/// A count as a gauge's value.
pub fn level(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
