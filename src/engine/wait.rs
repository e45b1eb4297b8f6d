//! What a gated pod waits for, in one word.

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    serde::Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Wait {
    OtherGate,
    Volume,
    Reservation,
    Quota,
    /// The rest of its gang, its size, or room for all of it.
    Application,
    Node,
    /// The pods that are being evicted for it.
    Preemption,
    /// Nothing but its turn.
    #[default]
    Release,
}

impl Wait {
    /// Whether the pod waits for what other pods have, and not for a time or for its own author.
    pub fn is_for_others(self) -> bool {
        matches!(self, Self::Quota | Self::Application | Self::Node | Self::Preemption)
    }
}
