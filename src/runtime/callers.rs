//! Telling a tenant's pod from the API server, by its address.
//!
//! `/mutate` believes what a request says of its user and namespace, and its answer shows rules,
//! queues and other users. Managed API servers present no certificate, and their address differs by
//! platform, but berth watches every pod. Refusing the API server would stop every pod, and addresses
//! are reused, so the watch only raises a suspicion, which a fresh read has to confirm.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::api::cannot;
use super::resource::Partial;
use crate::model::object::PodObject;
use crate::model::{Namespace, PodRef, PodUid, keys};

/// How long a fresh read stands. If the watch is stuck, this bounds a wrong refusal.
const CONFIRMED_FOR: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// However many pods call, they cause only this many reads at a time.
const READS: usize = 4;
const SWEEP_PERIOD: Duration = Duration::from_mins(10);
/// How many pods the sweep looks up each time it takes the engine's lock.
const SWEEP_STEP: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Tenant,
    /// The pod may be a tunnel's agent, through which the API server calls.
    Trusted,
}

pub(super) struct Claim {
    uid: PodUid,
    addresses: Vec<IpAddr>,
    holder: Option<Holder>,
}

/// The tenant's pod at an address, if a fresh read found one.
type Confirmation = Arc<OnceCell<Option<PodRef>>>;

pub struct Callers {
    trusted: Vec<Namespace>,
    addresses: Mutex<Addresses>,
    reads: Semaphore,
}

#[derive(Default)]
struct Addresses {
    /// Two pods can claim one address, as the kubelet of a lost node never says that a pod has ended.
    claims: BTreeSet<(AddressKey, PodUid)>,
    hasher: RandomState,
    confirmations: HashMap<IpAddr, (Instant, Confirmation)>,
}

/// A keyed hash of an address and of who holds it, in a third of their memory. A collision costs only
/// a read, since a caller is refused only once a fresh read shows the pod at its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct AddressKey(u64);

impl Addresses {
    fn key(&self, address: IpAddr, holder: Holder) -> AddressKey {
        AddressKey(self.hasher.hash_one((address, holder)))
    }

    fn claims_on(&self, address: IpAddr) -> impl Iterator<Item = (&PodUid, Holder)> {
        [Holder::Trusted, Holder::Tenant].into_iter().flat_map(move |holder| {
            let key = self.key(address, holder);
            let from_here = self.claims.range((key, PodUid::default())..);
            from_here.map_while(move |(at, uid)| (*at == key).then_some((uid, holder)))
        })
    }

    fn set(&mut self, address: IpAddr, uid: &PodUid, holder: Option<Holder>) {
        for kind in [Holder::Trusted, Holder::Tenant] {
            let claim = (self.key(address, kind), uid.clone());
            let has_changed = if holder == Some(kind) {
                self.claims.insert(claim)
            } else {
                self.claims.remove(&claim)
            };
            if has_changed {
                self.confirmations.remove(&address);
            }
        }
    }
}

fn addresses_of(pod: &PodObject) -> impl Iterator<Item = IpAddr> {
    pod.status.pod_ips.iter().filter_map(|one| one.ip.parse().ok())
}

impl Callers {
    /// `trusted` is in addition to `kube-system` and berth's own namespace.
    pub fn new(mut trusted: Vec<Namespace>) -> Self {
        trusted.extend(keys::SYSTEM_NAMESPACES.map(Namespace::from));
        Self { trusted, addresses: Mutex::default(), reads: Semaphore::new(READS) }
    }

    /// `None` if the pod has no address of its own, or may have given it up.
    fn holder(&self, PodObject { metadata, spec, status }: &PodObject) -> Option<Holder> {
        let lists = [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ];
        let runs =
            || lists.into_iter().flatten().any(|container| container.state.running.is_some());
        // A tenant can ask for a grace period of years, so a terminating pod counts while it runs.
        let has_ended = matches!(&*status.phase, "Succeeded" | "Failed")
            || metadata.deletion_timestamp.is_some_and(|end| end <= Timestamp::now() || !runs());
        let holder = if self.trusted.contains(&metadata.namespace) {
            Holder::Trusted
        } else {
            Holder::Tenant
        };
        (!spec.host_network && !has_ended).then_some(holder)
    }

    pub(super) fn claim_of(&self, pod: &PodObject) -> Claim {
        Claim {
            uid: (*pod.metadata.uid).into(),
            addresses: addresses_of(pod).collect(),
            holder: self.holder(pod),
        }
    }

    /// Comes after the cache has the pod, so that a claim with no pod there is known to be stale.
    pub(super) fn record(&self, Claim { uid, addresses, holder }: Claim) {
        for address in addresses {
            self.addresses.lock().set(address, &uid, holder);
        }
    }

    pub(super) fn forget(&self, pod: &PodObject) {
        self.record(Claim { holder: None, ..self.claim_of(pod) });
    }

    /// Whether the watch has a tenant's pod at this address.
    pub fn suspects(&self, address: IpAddr) -> bool {
        self.addresses.lock().claims_on(address).any(|(_, holder)| holder == Holder::Tenant)
    }

    fn confirmation(&self, address: IpAddr) -> Confirmation {
        let mut addresses = self.addresses.lock();
        let fresh = || (Instant::now(), Confirmation::default());
        let entry = addresses.confirmations.entry(address).or_insert_with(fresh);
        if entry.0.elapsed() > CONFIRMED_FOR {
            *entry = fresh();
        }
        entry.1.clone()
    }
}

impl Cluster {
    /// The tenant's pod that calls from this address, if it is certain that one does.
    pub async fn tenant_at(&self, address: IpAddr) -> Result<Option<PodRef>> {
        let client = self.clients().filter(|_| self.callers.suspects(address));
        let Some(client) = client.map(|clients| &clients.no_retry) else { return Ok(None) };
        let confirmation = self.callers.confirmation(address);
        let found = confirmation.get_or_try_init(|| self.confirm(client, address));
        timeout(READ_TIMEOUT, found)
            .await
            .context("the API server did not answer in time")?
            .cloned()
    }

    async fn confirm(&self, client: &Client, address: IpAddr) -> Result<Option<PodRef>> {
        let _turn = self.callers.reads.acquire().await?;
        if is_api_server(client, address).await? {
            return Ok(None);
        }
        let claimants: Vec<PodUid> =
            self.callers.addresses.lock().claims_on(address).map(|(uid, _)| uid.clone()).collect();
        let mut tenant = None;
        for uid in claimants {
            let pod = self.read_pod(client, &uid).await?;
            let here = pod.filter(|pod| addresses_of(pod).any(|own| own == address));
            match here.and_then(|pod| Some((self.callers.holder(&pod)?, pod))) {
                Some((Holder::Trusted, _)) => return Ok(None),
                Some((Holder::Tenant, pod)) => tenant = Some(PodRef::of(&pod.metadata)),
                None => self.callers.addresses.lock().set(address, &uid, None),
            }
        }
        Ok(tenant)
    }

    async fn read_pod(&self, client: &Client, uid: &PodUid) -> Result<Option<PodObject>> {
        let known = self.engine.read(|engine| engine.cache().pod(uid).map(|pod| pod.id.clone()));
        let Some(id) = known else { return Ok(None) };
        let api = Api::<Partial<PodObject>>::namespaced_with(client.clone(), &id.namespace, &());
        let found = api.get_opt(&id.name()).await.map_err(cannot("read the calling pod"))?;
        Ok(found.map(|partial| *partial.object).filter(|pod| pod.metadata.uid == id.whole_uid()))
    }

    /// Drops the claims that no event ends: a pod's earlier address, and a deletion between two
    /// watches. Never returns.
    pub(super) async fn sweep_callers(self: Arc<Self>) {
        loop {
            sleep(SWEEP_PERIOD).await;
            let claims: Vec<_> = self.callers.addresses.lock().claims.iter().cloned().collect();
            for some in claims.chunks(SWEEP_STEP) {
                self.drop_claims_of_absent_pods(some);
                tokio::task::yield_now().await;
            }
        }
    }

    fn drop_claims_of_absent_pods(&self, claims: &[(AddressKey, PodUid)]) {
        let absent: Vec<_> = self.engine.read(|engine| {
            claims.iter().filter(|(_, uid)| engine.cache().pod(uid).is_none()).collect()
        });
        let mut addresses = self.callers.addresses.lock();
        for claim in absent {
            addresses.claims.remove(claim);
        }
        addresses.confirmations.retain(|_, (since, _)| since.elapsed() <= CONFIRMED_FOR);
    }
}

/// The API server may be a pod itself, or have an address that a pod once had.
async fn is_api_server(client: &Client, address: IpAddr) -> Result<bool> {
    let slice =
        Api::<EndpointSlice>::namespaced(client.clone(), "default").get_opt("kubernetes").await;
    let slice = slice.map_err(cannot("read the API server's endpoints"))?;
    let mut addresses =
        slice.into_iter().flat_map(|slice| slice.endpoints).flat_map(|one| one.addresses);
    Ok(addresses.any(|one| one.parse() == Ok(address)))
}
