//! Election by Lease. Expiry is judged by how long a record has gone unchanged on our own clock, so
//! the replicas' clocks need not agree.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout};

use super::fence::LeaseValidity;
use super::report::Report;
use super::{Cluster, describe, install, store};
use crate::model::PodName;

#[derive(Clone)]
pub struct Candidate {
    /// The pod to label while it leads.
    pub pod: Option<PodName>,
    pub lease_seconds: u16,
    /// Where the other replicas can reach it.
    pub address: Option<SocketAddr>,
}

pub struct Election<'a> {
    cluster: &'a Cluster,
    api: Api<Lease>,
    identity: String,
    seconds: u16,
    address: Option<SocketAddr>,
    /// The last record that we read, and since when it has been that.
    seen: Option<(LeaseSpec, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    /// Takes the Lease if it is free or has expired.
    Acquire,
    Renew,
}

#[derive(PartialEq)]
enum Outcome {
    Held,
    /// Another replica holds the Lease.
    Taken,
    Unknown,
}

impl<'a> Election<'a> {
    pub fn new(cluster: &'a Cluster, client: Client, candidate: &Candidate) -> Self {
        // A restarted container has its pod's name, but must wait out its predecessor's writes.
        let name = candidate.pod.as_deref().unwrap_or(install::NAME);
        let identity = format!("{name}_{:x}", Timestamp::now().as_nanosecond());
        let api = Api::namespaced(client, install::NAMESPACE);
        Self {
            cluster,
            api,
            identity,
            seconds: candidate.lease_seconds,
            address: candidate.address,
            seen: None,
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub async fn win(&mut self) {
        while self.claim(Attempt::Acquire).await != Outcome::Held {
            sleep(self.duration() / 15).await;
        }
    }

    /// Returns when the term is over.
    pub async fn keep(&mut self) {
        loop {
            sleep(self.duration() / 10).await;
            if !self.cluster.leadership.fence.holds()
                || self.claim(Attempt::Renew).await == Outcome::Taken
            {
                return self.cluster.leadership.fence.set(LeaseValidity::None);
            }
        }
    }

    pub async fn resign(&self) -> kube::Result<()> {
        let found = self.api.get_opt(install::NAME).await?;
        let Some(mut lease) = found.filter(|lease| lease.spec.iter().any(|s| self.is_ours(s)))
        else {
            return Ok(());
        };
        lease.spec.get_or_insert_default().holder_identity = None;
        store(&self.api, install::NAME, lease).await.map(drop)
    }

    fn is_ours(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    async fn claim(&mut self, attempt: Attempt) -> Outcome {
        // The last third of the Lease is a margin for writes in flight, and for clocks that differ in speed.
        let end = Instant::now() + self.duration() * 2 / 3;
        let limit = self.duration() / 3;
        let cause = match timeout(limit, self.write(attempt)).await {
            Ok(Ok(Outcome::Held))
                if attempt == Attempt::Acquire || self.cluster.leadership.fence.holds() =>
            {
                self.cluster.leadership.fence.set(LeaseValidity::Until(end));
                return Outcome::Held;
            }
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(error)) => describe(&error),
            Err(late) => late.to_string(),
        };
        tracing::warn!(cause, "cannot reach the Lease; retrying");
        Outcome::Unknown
    }

    async fn write(&mut self, attempt: Attempt) -> kube::Result<Outcome> {
        let mut lease = self.api.get_opt(install::NAME).await?.unwrap_or_default();
        // A Lease that was deleted leaves the last record standing: its holder may still lead.
        if let Some(spec) = lease.spec.take()
            && self.seen.as_ref().is_none_or(|(seen, _)| *seen != spec)
        {
            self.seen = Some((spec, Instant::now()));
        }
        let (mut spec, since) =
            self.seen.clone().unwrap_or_else(|| (LeaseSpec::default(), Instant::now()));
        let now = Some(MicroTime(Timestamp::now()));
        if !self.is_ours(&spec) {
            let lasts = spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into();
            let is_held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
            if attempt == Attempt::Renew || is_held && since.elapsed() < Duration::from_secs(lasts)
            {
                let address = Report::on(&lease).and_then(|report| report.address);
                self.cluster.leadership.forward.set_address(address);
                return Ok(Outcome::Taken);
            }
            self.cluster.leadership.forward.set_address(None);
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.wrapping_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.seconds.into());
        lease.spec = Some(spec);
        Report::of(self.cluster, self.address).write_on(&mut lease);
        let is_stored = store(&self.api, install::NAME, lease).await?;
        Ok(if is_stored { Outcome::Held } else { Outcome::Unknown })
    }
}
