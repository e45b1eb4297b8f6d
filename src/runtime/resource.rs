//! Lets kube list and watch berth's partial object types, and turns them into events for the cache.

use std::borrow::Cow;
use std::fmt::Debug;

use kube::core::{DynamicResourceScope, ObjectMeta};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::cache::{Kind, WatchEvent};
use crate::model::WorkloadKind;
use crate::model::object::{
    BudgetObject, DeviceClassObject, GameServerObject, JobObject, JobProgress, Metadata,
    NamespaceObject, NodeObject, PodObject, PriorityClassObject, ResourceSliceObject,
};

pub trait ApiResource: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    const PLURAL: &'static str;
    const GROUP: &'static str = "";
    const VERSION: &'static str = "v1";
    /// berth works without it: a cluster may lack it, or get it later.
    const IS_OPTIONAL: bool = false;

    fn metadata(&self) -> &Metadata;
}

macro_rules! api_resource {
    ($type:ty, $plural:literal $(, $group:literal, $version:literal)?) => {
        impl ApiResource for $type {
            const PLURAL: &'static str = $plural;
            $(
                const GROUP: &'static str = $group;
                const VERSION: &'static str = $version;
                const IS_OPTIONAL: bool = true;
            )?

            fn metadata(&self) -> &Metadata {
                &self.metadata
            }
        }
    };
}
api_resource!(PodObject, "pods");
api_resource!(NodeObject, "nodes");
api_resource!(NamespaceObject, "namespaces");
api_resource!(GameServerObject, "gameservers", "agones.dev", "v1");
api_resource!(JobObject, "jobs", "batch", "v1");
api_resource!(JobProgress, "jobs", "batch", "v1");
api_resource!(BudgetObject, "poddisruptionbudgets", "policy", "v1");
api_resource!(PriorityClassObject, "priorityclasses", "scheduling.k8s.io", "v1");
api_resource!(DeviceClassObject, "deviceclasses", "resource.k8s.io", "v1");
api_resource!(ResourceSliceObject, "resourceslices", "resource.k8s.io", "v1");
api_resource!(crate::reservation::resource::Object, "reservations", "berth.dev", "v1alpha1");

pub trait Watched: ApiResource {
    const KIND: Kind;
    const FIELD_SELECTOR: Option<&'static str> = None;

    fn as_pod(&self) -> Option<&PodObject> {
        None
    }

    /// The object as the cache keeps it. This is worked out before the engine's lock is taken.
    fn applied(self) -> WatchEvent;

    fn deleted(&self) -> WatchEvent {
        let metadata = self.metadata();
        let key = match Self::KIND {
            Kind::Pods | Kind::GameServers | Kind::Jobs | Kind::Budgets => (*metadata.uid).into(),
            Kind::Nodes
            | Kind::Namespaces
            | Kind::DeviceClasses
            | Kind::ResourceSlices
            | Kind::PriorityClasses => metadata.name.clone(),
        };
        WatchEvent::Deleted(Self::KIND, key)
    }
}

impl Watched for PodObject {
    const KIND: Kind = Kind::Pods;
    /// A finished pod uses nothing, so it may as well arrive as a deletion.
    const FIELD_SELECTOR: Option<&'static str> =
        Some("status.phase!=Succeeded,status.phase!=Failed");

    fn as_pod(&self) -> Option<&PodObject> {
        Some(self)
    }

    fn applied(self) -> WatchEvent {
        WatchEvent::Pod(self.into())
    }
}

impl Watched for NodeObject {
    const KIND: Kind = Kind::Nodes;

    fn applied(self) -> WatchEvent {
        WatchEvent::Node(self.into())
    }
}

impl Watched for NamespaceObject {
    const KIND: Kind = Kind::Namespaces;

    fn applied(self) -> WatchEvent {
        WatchEvent::Namespace(self.into())
    }
}

impl Watched for GameServerObject {
    const KIND: Kind = Kind::GameServers;

    fn applied(self) -> WatchEvent {
        WatchEvent::GameServer(self.into())
    }
}

impl Watched for JobObject {
    const KIND: Kind = Kind::Jobs;

    fn applied(self) -> WatchEvent {
        WatchEvent::Job(self.into())
    }
}

impl Watched for BudgetObject {
    const KIND: Kind = Kind::Budgets;

    fn applied(self) -> WatchEvent {
        WatchEvent::Budget(self.into())
    }
}

impl Watched for PriorityClassObject {
    const KIND: Kind = Kind::PriorityClasses;

    fn applied(self) -> WatchEvent {
        let allows_preemption = self.metadata.allows_preemption().unwrap_or(true);
        WatchEvent::PriorityClass(self.metadata.name, allows_preemption)
    }
}

impl Watched for DeviceClassObject {
    const KIND: Kind = Kind::DeviceClasses;

    fn applied(self) -> WatchEvent {
        WatchEvent::DeviceClass(self.metadata.name, self.spec.extended_resource_name)
    }
}

impl Watched for ResourceSliceObject {
    const KIND: Kind = Kind::ResourceSlices;

    fn applied(self) -> WatchEvent {
        WatchEvent::ResourceSlice(self.metadata.name, self.spec.node_name)
    }
}

/// An object with the text that it was read from.
#[derive(Clone, Debug)]
pub struct WithText<T> {
    pub object: T,
    pub json: Box<RawValue>,
}

impl<'de, T: ApiResource> Deserialize<'de> for WithText<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self {
            object: serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?,
            json,
        })
    }
}

impl ApiResource for WithText<PodObject> {
    const PLURAL: &'static str = PodObject::PLURAL;

    fn metadata(&self) -> &Metadata {
        &self.object.metadata
    }
}

/// For a kind that berth reads whole, and only when asked about it.
pub fn of_workloads(kind: WorkloadKind) -> kube::api::ApiResource {
    kube::api::ApiResource {
        group: kind.group().into(),
        version: kind.api_version().rsplit('/').next().unwrap_or_default().into(),
        api_version: kind.api_version().into(),
        kind: kind.as_str().into(),
        plural: kind.plural(),
    }
}

/// One of berth's object types as a `kube::Resource`. That needs an `ObjectMeta`, of which kube reads
/// only the `resourceVersion`.
#[derive(Clone, Debug)]
pub struct Partial<T> {
    meta: ObjectMeta,
    /// Boxed, since kube moves each item of a list several times.
    pub object: Box<T>,
}

impl<'de, T: ApiResource> Deserialize<'de> for Partial<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Box::<T>::deserialize(deserializer)?;
        let resource_version = Some(object.metadata().resource_version.to_string());
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl<T: ApiResource> kube::Resource for Partial<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        T::GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        T::VERSION.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
