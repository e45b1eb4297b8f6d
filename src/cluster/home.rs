//! The names under which the chart installs berth.

pub use crate::model::keys::HOME_NAMESPACE as NAMESPACE;

/// Of the Lease, the webhook configuration and the service account.
pub const NAME: &str = "berth";
pub const CA_SECRET: &str = "berth-ca";
pub const POLICY_MAP: &str = "berth-policy";
/// Where that ConfigMap is mounted.
pub const POLICY_FOLDER: &str = "/etc/berth/policy";
pub const HOSTS: [&str; 2] = ["berth.berth-system.svc", "berth-leader.berth-system.svc"];
pub const LEADER_LABEL: &str = "berth.dev/leader";
