//! What the leader says of itself on its Lease, for `berth doctor` and the other replicas.

use std::net::SocketAddr;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::webhook::Via;

const REPORT: &str = "berth.dev/report";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub via: Via,
    pub extender_was_called: bool,
    pub certificate_expires: Option<Timestamp>,
    /// The address of the leader's TLS listener.
    pub address: Option<SocketAddr>,
}

impl Report {
    pub(super) fn of(cluster: &Cluster, address: Option<SocketAddr>) -> Self {
        Self {
            via: cluster.via,
            extender_was_called: cluster.metrics.was_asked_for_nodes(),
            certificate_expires: cluster.metrics.serving_certificate_expiry(),
            address,
        }
    }

    pub(super) fn write_on(&self, lease: &mut Lease) {
        lease.annotations_mut().insert(REPORT.into(), serde_json::json!(self).to_string());
    }

    pub fn on(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(REPORT)?).ok()
    }
}
