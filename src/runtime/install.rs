//! The names under which the chart installs berth.

pub use crate::model::keys::HOME_NAMESPACE as NAMESPACE;

/// Names the Deployment, the Lease, the webhook configuration and the service account.
pub const NAME: &str = "berth";
/// Names the second scheduler, and its Deployment and Lease.
pub const SCHEDULER: &str = "berth-scheduler";
pub const CA_SECRET: &str = "berth-ca";
pub const SCHEDULER_SECRET: &str = "berth-scheduler-tls";
/// Names both a Secret and a ConfigMap.
pub const LAST_GOOD_POLICY: &str = "berth-last-good-policy";
pub const HOSTS: [&str; 2] = ["berth.berth-system.svc", "berth-leader.berth-system.svc"];
pub const LEADER_LABEL: &str = "berth.dev/leader";
/// A label selector for berth's own pods.
pub const REPLICAS: &str = "app.kubernetes.io/name=berth";
