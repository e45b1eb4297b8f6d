//! What a pod has gained by waiting, as it is stored on the pod.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Labels, ResourceVersion, Resources, keys};

/// This is the stored format of `berth.dev/waiting`. A workload's record is on its first pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools, reason = "each is true or false apart from the others")]
pub struct WaitRecord {
    /// The `resourceVersion` that gives the pod its place among those of the same second. Writing this
    /// record raises the pod's own, so the record is kept for as long as the pod waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_version: Option<ResourceVersion>,
    /// The quota that it or its workload has while it waits for nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ladder_start: Option<Timestamp>,
    /// Whether enough younger work has passed it to earn it a hold.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_starved: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_hold: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_lifted_until: Option<Timestamp>,
    /// When its workload's order for nodes was placed, once its first placeholders have gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered_at: Option<Timestamp>,
    /// Whether enough of its gang has succeeded for it to go by itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_spare: bool,
    /// Whether its gang's release went on without it, so that a new leader has none to finish.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_left_behind: bool,
}

impl WaitRecord {
    pub fn recorded(annotations: &Labels) -> Option<Box<Self>> {
        serde_json::from_str(annotations.get(keys::WAITING)?).ok()
    }

    pub fn record(&self) -> SmolStr {
        serde_json::json!(self).to_string().into()
    }
}
