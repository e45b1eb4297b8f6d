//! What the engine wants done, and how that went, as values.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use smol_str::SmolStr;

use super::event::PodEvent;
use super::wait::Wait;
use crate::model::options::Level;
use crate::model::{
    NodeName, NodeSelectorTerm, OwnerReference, PlaceholderId, PlaceholderShape, PodRef, Release,
    ResourceVersion, Resources, SizeSources, Uid, WorkloadId,
};
use crate::preemption::{Proposals, Search};
use crate::spark::{NoSize, Size};

/// Ties an [`Outcome`] to its [`Effect`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EffectId(pub(super) u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub pod: PodRef,
    pub kind: EffectKind,
}

/// `None` removes the annotation.
pub type Annotations = Vec<(&'static str, Option<SmolStr>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum EffectKind {
    /// Written only if the pod is still at this version. Its reply is [`Reply::Written`].
    Update(ResourceVersion, Update),
    Annotate(Annotations),
    Event(PodEvent),
    /// An Event on the pod's controller.
    OwnerEvent(Box<OwnerReference>, PodEvent),
    /// The Event follows if the eviction is accepted.
    Evict(PodEvent),
    DryRunEviction,
    /// Solves the search, without the engine's lock. Its reply is [`Reply::Victims`].
    FindVictims(Arc<Search>),
    /// Reads the size of a driver's executors. Its reply is [`Reply::Size`], and it is refused if
    /// berth may not read one of the sources.
    ReadSize(SizeSources),
    /// Reads these PersistentVolumeClaims. Its reply is [`Reply::Volumes`], and it is refused while
    /// one is not ready.
    ReadVolumes(Vec<SmolStr>),
    /// Counts the gang's pods that have succeeded. Its reply is [`Reply::Finished`].
    CountFinished(Arc<WorkloadId>),
    /// Creates these objects, with the pod as their owner.
    Create(Vec<serde_json::Value>),
    /// It is refused unless the `ResourceQuota`s of the pod's namespace have this much left.
    CheckResourceQuota(Resources),
    CreatePlaceholder(PlaceholderId, Arc<PlaceholderShape>),
    DeletePlaceholder,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Ungate(Box<Ungate>),
    /// Writes the nomination, and has the API server judge the rest without storing it.
    DryRun(Box<Ungate>),
    /// Sets or clears the nomination of a pod that stays gated.
    Nominate(Option<NodeName>),
    /// Sets or clears `berth.dev/preempting`.
    RecordPreemption(Option<SmolStr>),
    /// Takes back berth's choice of node, and with `clear` the nomination that it left.
    Withdraw {
        clear: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ungate {
    pub release: Release,
    pub nominee: Option<NodeName>,
    /// The nomination is not the one that the pod has, so it has to be written first.
    pub renominate: bool,
    /// The pod's new required node affinity, if that changes.
    pub terms: Option<Vec<NodeSelectorTerm>>,
    pub level: Option<Level>,
    /// What the pod waited for last, and its age.
    pub waited: (Wait, SignedDuration),
    pub annotations: Annotations,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Ok(Reply),
    /// The pod has changed or gone, and the watch will say how.
    Conflict,
    /// The API server said no, so nothing was written.
    Refused(String),
    /// There was no clear answer, so a write may have landed.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Empty,
    Written(ResourceVersion),
    Size(Result<Box<Size>, NoSize>),
    /// The node affinity of the volumes.
    Volumes(Vec<Vec<NodeSelectorTerm>>),
    Victims(Proposals),
    /// How many pods have succeeded, by the UID of their controller.
    Finished(BTreeMap<Option<Uid>, usize>),
}

impl EffectKind {
    pub fn annotate(key: &'static str, value: impl std::fmt::Display) -> Self {
        Self::Annotate(vec![(key, Some(smol_str::format_smolstr!("{value}")))])
    }

    pub fn ungate(&self) -> Option<&Ungate> {
        if let Self::Update(_, Update::Ungate(ungate)) = self { Some(ungate) } else { None }
    }
}
