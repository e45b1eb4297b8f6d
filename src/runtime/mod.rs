//! Connects the engine to the API server: the watches that feed it, the requests that carry out its
//! effects, and leader election.

mod admission;
pub mod alone;
mod api;
pub mod authority;
mod callers;
mod catch_up;
mod driver_sizes;
mod dump;
mod executor;
pub mod explain;
mod fence;
mod forward;
mod handle;
pub mod install;
mod inventory;
mod leader;
pub mod lease;
pub mod pages;
pub mod placeholders;
pub mod preview;
pub mod publish;
mod recorded;
pub mod release;
pub mod report;
mod reservations;
mod resource;
mod resource_quota;
mod simulate;
mod subject;
mod submissions;
mod succeeded;
pub mod uninstall;
mod volumes;
mod watch;
mod workloads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use kube::Client;
use smol_str::SmolStr;
use tokio::sync::{Notify, SetOnce};

use crate::cache::{Cache, WatchEvent};
use crate::engine::{Engine, Input};
use crate::metrics::Metrics;
use crate::model::{Group, Namespace};
use crate::place::Balance;
use crate::policy::Policy;
use crate::reservation::PlanningContext;
use crate::webhook::Via;
pub use admission::{LookupFailed, NotAdmitted};
use api::store;
pub use api::{Clients, DRY_RUN, cannot, create_pod, describe};
pub use callers::Callers;
pub use dump::{CannotList, ClusterDump};
pub use handle::Handle;
use leader::Leadership;
pub use leader::labelled_as_leader;
use lease::Candidate;
use publish::replicas::PolicyStatus;
pub use simulate::Settled;
pub use watch::Outage;

/// How many of the largest groups the page and the metrics look at.
pub const MEASURED_GROUPS: usize = 100;

/// The engine with all that it needs to follow one cluster. Every handler and command works on this.
pub struct Cluster {
    pub via: Via,
    pub engine: Handle,
    pub metrics: Metrics,
    pub callers: Arc<Callers>,
    source: Source,
    leadership: Leadership,
    lists: Lists,
    policy_status: tokio::sync::watch::Sender<PolicyStatus>,
    publishes_policy: bool,
    placeholder_image: Option<String>,
    /// Each simulation is a copy of the engine, so only one runs at a time.
    simulating: tokio::sync::Mutex<()>,
    shutdown: SetOnce<()>,
}

/// Where the objects come from.
enum Source {
    Live(Clients),
    /// The objects were read once. If they came from a cluster, `clients` reads what the dump lacks.
    Dump {
        inventory: inventory::Inventory,
        clients: Option<Clients>,
    },
}

/// How far the watches have got.
#[derive(Default)]
struct Lists {
    /// Everything has been listed once.
    all: SetOnce<()>,
    reservations: Arc<SetOnce<()>>,
    /// Asks the watches to list again.
    wanted: Notify,
    /// How often a new list of everything but pods has been asked for, and the last of those that has ended.
    others_wanted: tokio::sync::watch::Sender<u64>,
    others_listed: tokio::sync::watch::Sender<u64>,
    /// Notified whenever a list of pods is complete.
    pods_ended: Notify,
    /// The annotation `berth.dev/elected` on this replica's pod, as the watch last showed it.
    own_mark: tokio::sync::watch::Sender<SmolStr>,
    /// How many objects all lists have returned, which shows whether a list is making progress.
    objects: AtomicU64,
    outage: parking_lot::Mutex<Option<Outage>>,
}

/// How a replica takes part in a live cluster.
pub struct Membership {
    /// `None` if this is the only replica.
    pub candidate: Option<Candidate>,
    /// Whether it stores the policy, and keeps the webhooks' scope equal to it.
    pub publishes_policy: bool,
    /// Namespaces whose pods may call `/mutate`, beside `kube-system` and berth's own.
    pub trusted_namespaces: Vec<Namespace>,
    /// Without an image, berth creates no placeholders, and so asks no autoscaler for nodes.
    pub placeholder_image: Option<String>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NotReady {
    #[error("berth has not finished listing the cluster")]
    Listing,
    #[error("this replica of berth does not lead; call the Service berth-leader")]
    Following,
}

impl Cluster {
    fn new(engine: Engine, via: Via, source: Source) -> Self {
        Self {
            via,
            policy_status: tokio::sync::watch::Sender::new(PolicyStatus::of(engine.policy())),
            engine: Handle::new(engine),
            metrics: Metrics::default(),
            callers: Callers::new(Vec::new()).into(),
            source,
            leadership: Leadership::new(None),
            lists: Lists::default(),
            publishes_policy: false,
            placeholder_image: None,
            simulating: tokio::sync::Mutex::default(),
            shutdown: SetOnce::new(),
        }
    }

    pub fn live(policy: Policy, via: Via, clients: Clients, membership: Membership) -> Self {
        let Membership { candidate, publishes_policy, trusted_namespaces, placeholder_image } =
            membership;
        let mut engine = Engine::new(policy.into(), Cache::default());
        engine.apply(Input::Leading(candidate.is_none()), Timestamp::now());
        Self {
            leadership: Leadership::new(candidate),
            publishes_policy,
            placeholder_image,
            callers: Callers::new(trusted_namespaces).into(),
            ..Self::new(engine, via, Source::Live(clients))
        }
    }

    fn clients(&self) -> Option<&Clients> {
        match &self.source {
            Source::Live(clients) => Some(clients),
            Source::Dump { clients, .. } => clients.as_ref(),
        }
    }

    pub fn client(&self) -> Option<Client> {
        self.clients().map(|clients| clients.retrying.clone())
    }

    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Live(_))
    }

    pub fn may_admit(&self) -> Result<(), NotReady> {
        self.lists.all.get().copied().ok_or(NotReady::Listing)
    }

    pub fn may_decide(&self) -> Result<(), NotReady> {
        self.may_admit()?;
        self.leadership.may_answer_scheduler()
    }

    /// Keeps the cache current, and decides while this replica leads. Returns once it has shut down,
    /// or if a task has panicked.
    pub async fn run(self: Arc<Self>) {
        let mut tasks = tokio::task::JoinSet::new();
        if let Source::Live(clients) = &self.source {
            let fenced = self.leadership.fence.client(clients);
            tasks.spawn(watch::follow_all(self.clone(), clients.retrying.clone()));
            tasks.spawn(self.clone().sweep_callers());
            if let Some(pod) = self.own_pod().filter(|_| self.publishes_policy) {
                tasks.spawn(self.clone().report_policy(clients.retrying.clone(), pod.clone()));
            }
            if self.placeholder_image.is_some() {
                tasks.spawn(self.clone().sweep_placeholders(fenced.clone()));
            }
            tasks.spawn(self.clone().run_engine(Some(fenced.clone())));
            tasks.spawn(self.clone().serve_terms(clients.clone(), fenced));
        } else {
            tasks.spawn(self.clone().run_engine(None));
            tasks.spawn(async move { self.until_shutdown().await });
        }
        tasks.join_next().await;
    }

    /// Starts no more workloads, and returns once no gang is partly released.
    pub async fn finish_gangs(&self) {
        self.engine.apply(Input::Draining);
        while self.engine.read(Engine::has_gang_under_way) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    /// Asks [`Cluster::run`] to hand over and return.
    pub fn shut_down(&self) {
        self.shutdown.set(()).ok();
    }

    pub async fn until_shutdown(&self) {
        self.shutdown.wait().await;
    }

    /// Takes the lock for one group at a time, since each costs a pass over the nodes.
    pub fn balance<T>(&self, group: &Group, read: impl FnOnce(&Balance<'_>) -> T) -> Option<T> {
        self.engine
            .read(|engine| Balance::of(engine.snapshot(Timestamp::now()), group).as_ref().map(read))
    }

    pub fn planning_context(&self) -> PlanningContext {
        self.engine.read(Engine::bookable)
    }

    pub fn reload(&self, policy: Policy) {
        let status = PolicyStatus::of(&policy);
        self.engine.change(|engine, now| {
            // The cache lacks facts that the new policy reads, so decisions wait for a new list.
            if self.is_live() && policy.reads_more_than(engine.policy()) {
                engine.apply(Input::Watch(WatchEvent::PodListWanted), now);
                self.lists.wanted.notify_one();
            }
            engine.apply(Input::Policy(policy.into()), now);
        });
        self.policy_status.send_replace(status);
    }
}
