//! Identities, each its own type so that one cannot stand in for another.
//!
//! Each is a single pointer to shared text, since several are kept for every pod.

use std::borrow::Borrow;
use std::fmt;

use arcstr::ArcStr;
use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(ArcStr);

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl $name {
            /// Whether this text has another owner.
            #[allow(dead_code, reason = "only some kinds of name are pooled")]
            pub fn is_shared(&self) -> bool {
                ArcStr::strong_count(&self.0).is_some_and(|owners| owners > 1)
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

names! {
    /// An application, within its namespace.
    AppId,
    /// A group of users.
    GroupName,
    Namespace,
    NodeName,
    PodName,
    QueuePath,
    UserName,
    /// A rule in `berth.yaml`.
    RuleName,
    SchedulerName,
    /// An object's `metadata.uid`.
    Uid,
}

impl Namespace {
    /// A hand-written object may leave its namespace out.
    pub fn or(&self, usual: &Self) -> Self {
        if self.is_empty() { usual } else { self }.clone()
    }

    pub fn or_default(&self) -> Self {
        if self.is_empty() { "default".into() } else { self.clone() }
    }
}

impl SchedulerName {
    pub const DEFAULT: &str = "default-scheduler";
    /// What GKE's `optimize-utilization` profile, and so Autopilot, puts in place of the default.
    const GKE_DEFAULT: &str = "gke.io/optimize-utilization-scheduler";

    /// The API server fills in the default before admission, so it cannot count as a choice.
    pub fn is_unset(&self) -> bool {
        matches!(&**self, "" | Self::DEFAULT | Self::GKE_DEFAULT)
    }
}

/// A `resourceVersion`. Those of one resource are integers that only grow; anything else reads as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceVersion(u64);

impl ResourceVersion {
    /// That of a pod which exists only in a simulation. It is newer than every other.
    pub const NOT_STORED: Self = Self(u64::MAX);
}

impl<'de> Deserialize<'de> for ResourceVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Option::<SmolStr>::deserialize(deserializer)?;
        Ok(Self(text.and_then(|text| text.parse().ok()).unwrap_or(0)))
    }
}

impl serde::Serialize for ResourceVersion {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl From<ResourceVersion> for u64 {
    fn from(version: ResourceVersion) -> Self {
        version.0
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
