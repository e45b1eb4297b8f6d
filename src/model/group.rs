//! The pods that are counted together when one of them is placed.

use smol_str::SmolStr;

use super::object::Metadata;
use super::options::SchedulingOptions;
use super::{Namespace, Role, Uid, keys};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    /// A group that spans namespaces. Only a rule can put a pod in one.
    Shared(SmolStr),
    Named(Namespace, SmolStr),
    SparkApplication(Namespace, SmolStr),
    Owner(Uid),
    /// The pods of a namespace that ask for spreading and belong to nothing else.
    Loose(Namespace),
}

impl Group {
    /// A pod counts in its application or its owner even if it asks for no spreading, so that pods
    /// which are older than a rule are counted too. A Spark driver counts only if it asks, since it
    /// would skew the spread of its executors.
    pub(super) fn of(
        metadata: &Metadata,
        namespace: &Namespace,
        options: Option<&SchedulingOptions>,
    ) -> Option<Self> {
        let spreads = options.is_some_and(|options| options.spread.is_some());
        if let Some(name) = metadata.annotations.get(keys::SHARED_GROUP) {
            return Some(Self::Shared(name.clone()));
        }
        if let Some(name) = options.and_then(|options| options.group.clone()) {
            return Some(Self::Named(namespace.clone(), name));
        }
        if let Some(application) = metadata.labels.get(keys::SPARK_APP) {
            let counts = spreads || Role::of(&metadata.labels) != Some(Role::Driver);
            return counts.then(|| Self::SparkApplication(namespace.clone(), application.clone()));
        }
        match metadata.controller() {
            // A GameServer has one pod, so it is no group.
            Some(_) if spreads && metadata.game_server().is_some() => {
                Some(Self::Loose(namespace.clone()))
            }
            Some(owner) => Some(Self::Owner(owner.uid.clone())),
            None => spreads.then(|| Self::Loose(namespace.clone())),
        }
    }

    /// `member` is the name of any pod of the group, since berth does not keep an owner's.
    pub fn title(&self, namespace: &Namespace, member: &str) -> String {
        match self {
            Self::Shared(name) => format!("{name} (all namespaces)"),
            Self::Named(namespace, name) | Self::SparkApplication(namespace, name) => {
                format!("{namespace}/{name}")
            }
            Self::Owner(_) => {
                let stem = member.rsplit_once('-').map_or(member, |(stem, _)| stem);
                format!("{namespace}/{stem}")
            }
            Self::Loose(namespace) => format!("{namespace} (pods with no owner)"),
        }
    }
}
