//! A cluster read once, from a file or from lists, instead of followed by watches.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client};
use rayon::prelude::*;
use smol_str::SmolStr;
use strum::VariantArray;

use super::inventory::Inventory;
use super::pages::{of_api, pages};
use super::resource::{ApiResource, Watched, WithText, of_workloads};
use super::{Clients, Cluster, Source, describe, install, reservations};
use crate::cache::Cache;
use crate::engine::Engine;
use crate::model::WorkloadKind;
use crate::model::object::{
    BudgetObject, DeviceClassObject, GameServerObject, JobObject, NamespaceObject, NodeObject,
    PodObject, PriorityClassObject, ResourceSliceObject,
};
use crate::policy::Policy;
use crate::reservation::{ReservationStore, resource};
use crate::webhook::Via;
use crate::wire::objects::{BadFile, Object};

/// How many of a file's pods are parsed side by side.
const PODS_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct ClusterDump {
    pub cache: Cache,
    pub(super) inventory: Inventory,
    reservations: Vec<resource::Object>,
    /// The ConfigMap with the installed policy, if a file had it.
    pub stored_policy: Option<ConfigMap>,
    /// How many objects of each kind a file had that berth does not read.
    pub passed_over: BTreeMap<SmolStr, usize>,
    /// The kinds that could not be listed, and are taken to have no objects.
    pub unlisted: Vec<CannotList>,
    /// For what a file cannot give: whole pods, and drivers' ConfigMaps.
    clients: Option<Clients>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot list {plural}: {cause}")]
pub struct CannotList {
    pub plural: String,
    cause: String,
    pub is_forbidden: bool,
}

impl CannotList {
    fn new(plural: &str, error: &kube::Error) -> Self {
        Self {
            plural: plural.into(),
            cause: describe(error),
            is_forbidden: matches!(error, kube::Error::Api(status) if status.is_forbidden()),
        }
    }
}

/// A cluster may lack an optional resource, and then has no such objects.
fn allow_absent(outcome: kube::Result<()>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other,
    }
}

impl ClusterDump {
    fn take<T: Watched>(&mut self, object: T) {
        self.cache.apply(object.applied(), Timestamp::now());
    }

    /// Objects of other kinds are passed over, so the output of `kubectl get all,nodes` loads too.
    pub fn of_objects(objects: Vec<Object<'_>>) -> Result<Self, BadFile> {
        let (pods, objects): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object.kind == "Pod");
        let mut dump = Self::default();
        for object in objects {
            match object.kind.as_str() {
                "Node" | "Namespace" if object.name.is_empty() => {
                    return Err(object.fault("it has no metadata.name"));
                }
                "Node" => dump.take::<NodeObject>(object.read()?),
                "Namespace" => dump.take::<NamespaceObject>(object.read()?),
                "GameServer" => dump.take::<GameServerObject>(object.read()?),
                "DeviceClass" => dump.take::<DeviceClassObject>(object.read()?),
                "ResourceSlice" => dump.take::<ResourceSliceObject>(object.read()?),
                "PodDisruptionBudget" => dump.take::<BudgetObject>(object.read()?),
                "PriorityClass" => dump.take::<PriorityClassObject>(object.read()?),
                resource::KIND => dump.reservations.push(object.read()?),
                "ConfigMap" if object.name == install::LAST_GOOD_POLICY => {
                    dump.stored_policy = Some(object.read()?)
                }
                "ConfigMap" => dump.inventory.add_config_map(object.read()?),
                other => match other.parse() {
                    Ok(kind) => {
                        if kind == WorkloadKind::Job {
                            dump.take::<JobObject>(object.read()?);
                            dump.inventory.succeeded.add_job(object.read()?);
                        }
                        dump.inventory.add_workload(kind, &object.read()?, object.json);
                    }
                    Err(_) => *dump.passed_over.entry(object.kind).or_default() += 1,
                },
            }
        }
        // Pods are grouped by their GameServers, so they go last.
        let mut pods = pods.into_iter().peekable();
        while pods.peek().is_some() {
            let batch: Vec<_> = pods.by_ref().take(PODS_AT_ONCE).collect();
            let read: Vec<Result<PodObject, _>> = batch.par_iter().map(Object::read).collect();
            for (pod, object) in read.into_iter().zip(batch) {
                let pod = pod?;
                dump.inventory.add_pod(&pod, dump.cache.objects(), object.json);
                dump.take(pod);
            }
        }
        Ok(dump)
    }

    /// Lists nothing, for a user who may only read single objects.
    pub fn empty(clients: Clients) -> Self {
        Self { clients: Some(clients), ..Self::default() }
    }

    pub async fn of_cluster(clients: Clients) -> Result<Self, CannotList> {
        let client = clients.retrying.clone();
        let mut all = Self::without_pods(clients).await?;
        list(&client, PodObject::FIELD_SELECTOR, |pod: PodObject| all.take(pod)).await?;
        Ok(all)
    }

    /// With every workload's template, and a whole pod of each. Also returns the kinds that it may not read.
    pub async fn with_workloads(clients: Clients) -> Result<(Self, Vec<CannotList>), CannotList> {
        let client = clients.retrying.clone();
        let mut all = Self::without_pods(clients).await?;
        let take_pod = |WithText { object, json }: WithText<PodObject>| {
            all.inventory.add_pod_as_sample(&object, all.cache.objects(), json);
            all.take(object);
        };
        list(&client, PodObject::FIELD_SELECTOR, take_pod).await?;
        let mut forbidden = Vec::new();
        for &kind in WorkloadKind::VARIANTS {
            let api = Api::<DynamicObject>::all_with(client.clone(), &of_workloads(kind));
            let listing = of_api(api, ListParams::default()).try_for_each(|object| {
                std::future::ready(
                    all.inventory.add_listed(kind, &object).map_err(kube::Error::SerdeError),
                )
            });
            match allow_absent(listing.await)
                .map_err(|error| CannotList::new(&kind.plural(), &error))
            {
                Err(fault) if fault.is_forbidden => forbidden.push(fault),
                other => other?,
            }
        }
        Ok((all, forbidden))
    }

    async fn without_pods(clients: Clients) -> Result<Self, CannotList> {
        let client = &clients.retrying.clone();
        let mut all = Self::empty(clients);
        list(client, None, |node: NodeObject| all.take(node)).await?;
        list(client, None, |namespace: NamespaceObject| all.take(namespace)).await?;
        list(client, None, |server: GameServerObject| all.take(server)).await?;
        // A user who may not list these still gets an answer.
        let outcomes = [
            list(client, None, |job: JobObject| all.take(job)).await,
            list(client, None, |class: DeviceClassObject| all.take(class)).await,
            list(client, None, |slice: ResourceSliceObject| all.take(slice)).await,
            list(client, None, |budget: BudgetObject| all.take(budget)).await,
            list(client, None, |class: PriorityClassObject| all.take(class)).await,
        ];
        all.unlisted = outcomes.into_iter().filter_map(Result::err).collect();
        list(client, None, |reservation| all.reservations.push(reservation)).await?;
        Ok(all)
    }
}

async fn list<T: ApiResource>(
    client: &Client,
    fields: Option<&str>,
    mut take: impl FnMut(T),
) -> Result<(), CannotList> {
    let selection = ListParams { field_selector: fields.map(Into::into), ..ListParams::default() };
    let outcome = pages(client, None, selection).map_ok(&mut take).try_collect::<()>().await;
    let outcome = if T::IS_OPTIONAL { allow_absent(outcome) } else { outcome };
    outcome.map_err(|error| CannotList::new(T::PLURAL, &error))
}

impl Cluster {
    /// Reservations that have no status yet are planned, after those that have one.
    pub fn fixed(policy: Policy, via: Via, dump: ClusterDump) -> Self {
        let ClusterDump { cache, inventory, mut reservations, clients, .. } = dump;
        let cluster =
            Self::new(Engine::new(policy.into(), cache), via, Source::Dump { inventory, clients });
        let mut store = ReservationStore::default();
        let (context, now) = (cluster.planning_context(), Timestamp::now());
        reservations.sort_by_key(|object| object.status.is_null());
        for mut object in reservations {
            let metadata = &mut object.metadata;
            metadata.namespace = metadata.namespace.or_default();
            let uid = format!("{}/{}", metadata.namespace, metadata.name).as_str().into();
            metadata.uid.clone_from(&uid);
            if object.status.is_null() {
                store.plan(object, &context, now);
            } else {
                store.apply(object, &context, now);
            }
            reservations::publish(&cluster, &store, &uid);
        }
        cluster.lists.all.set(()).ok();
        cluster
    }
}
