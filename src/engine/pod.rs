//! What the engine remembers of a pod until it is bound.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::backoff::Backoff;
use super::effect::Annotations;
use super::equivalence::EquivalenceClass;
use super::event::{PodEvent, Reason};
use super::volumes::UnreadVolumes;
use super::wait::Wait;
use crate::model::options::Locality;
use crate::model::{
    Group, MemberRole, NodeName, Pod, PodRef, QueueOrder, Release, ResourceVersion, UnboundPod,
    keys,
};

#[derive(Clone)]
pub struct TrackedPod {
    pub id: PodRef,
    pub order: QueueOrder,
    pub state: PodState,
    pub write: WriteState,
    /// The class in which it waits for a node.
    pub parked_in: Option<Arc<EquivalenceClass>>,
    /// The reasons of the Events that it has had. Each is given once.
    pub emitted: Vec<Reason>,
    pub wait_report: Option<Box<WaitReport>>,
    /// The last `berth.dev/waiting` that was sent, with the pod's version then, so that none is sent twice.
    pub last_wait_record: Option<Box<(ResourceVersion, SmolStr)>>,
    pub chosen: Option<ChosenNode>,
    pub ladder: Option<Box<RecordedLadder>>,
    pub group: Option<Arc<Group>>,
    pub unread_volumes: Option<Box<UnreadVolumes>>,
}

/// The node that berth chose for a pod.
#[derive(Clone)]
pub struct ChosenNode {
    pub node: NodeName,
    /// When it was chosen, or first seen on the pod.
    pub at: Timestamp,
}

/// A pod's locality ladder and the level written on it, which is corrected once the pod is bound.
#[derive(Clone)]
pub struct RecordedLadder {
    pub locality: Locality,
    pub level: Option<SmolStr>,
}

/// The latest reason why a gated pod waits.
#[derive(Clone)]
pub struct WaitReport {
    pub event: PodEvent,
    /// What the pod waited for just after the Event, which is repeated until that changes.
    pub wait: Option<Wait>,
    pub last_sent: Option<SentReport>,
}

#[derive(Clone, Copy)]
pub struct SentReport {
    pub reason: Reason,
    /// Filled in at the next [`super::Input::Expire`], since emitting an Event is not given the time.
    pub at: Option<Timestamp>,
    /// The least time after that before another reason that it has had is given again.
    pub pause: SignedDuration,
}

#[derive(Clone)]
pub enum PodState {
    Gated(Gated),
    /// The pod is past the gate, and waits for the scheduler to bind it.
    Released(Released),
}

#[derive(Clone, Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is true or false apart from the others")]
pub struct Gated {
    /// It names a Reservation that has not let it go.
    pub awaits_reservation: bool,
    /// It names a Reservation whose stage has no period left, and goes as an ordinary pod.
    pub is_stage_over: bool,
    /// It is a driver or a gang's pod, and its workload has not let it go.
    pub awaits_workload: bool,
    /// The locality ladder starts when the pod first gets quota, and does not restart after that.
    pub has_had_quota: bool,
    /// It is counted on some node only to keep room for it.
    pub is_node_provisional: bool,
    /// The annotations to write as the pod is released.
    pub annotations: Annotations,
    pub last_wait: Wait,
    /// Its gang's last release went on without it.
    pub is_left_behind: bool,
    /// It had no `berth.dev/user` when it was last observed.
    pub lacks_submitter: bool,
    /// Set once its gang has let it go by itself.
    pub spare: Option<Spare>,
}

/// Why a gang's pod need not wait for others.
#[derive(Clone, Copy, PartialEq)]
pub enum Spare {
    /// That holds only while they run.
    BesideRunning,
    /// Pods that have succeeded can be deleted, so this is recorded on the pod.
    AfterSuccess,
}

impl Gated {
    /// Whether it was given a node together with the rest of its workload.
    pub fn is_admitted(&self) -> bool {
        self.annotations.iter().any(|(key, _)| *key == keys::HELD)
    }
}

#[derive(Clone, Default)]
pub struct Released {
    pub failed_at: Option<Timestamp>,
    /// The node that it is pinned to and refused on.
    pub stuck_on: Option<NodeName>,
    /// When to evict it, if it is still stuck.
    pub replace_at: Option<Timestamp>,
    /// How often berth found room for it, and the scheduler did not bind it.
    pub wrong_guesses: u8,
    /// It carries `berth.dev/waiting`, which has to go once it is bound.
    pub has_wait_record: bool,
}

#[derive(Clone, Default)]
pub struct WriteState {
    pub is_in_flight: bool,
    /// Watch events older than berth's last patch are ignored.
    pub written: ResourceVersion,
    pub backoff: Option<Backoff>,
    /// A release got no answer. The pod keeps its node until the watch or a later write settles that.
    pub may_have_landed: bool,
}

impl WriteState {
    /// Whether the pod at this version may be older than a write of berth's.
    pub fn is_pending(&self, version: ResourceVersion) -> bool {
        self.is_in_flight || self.may_have_landed || version < self.written
    }
}

impl TrackedPod {
    pub fn new(pod: &Pod) -> Self {
        let role = pod.workload_role();
        let is_spare = matches!(role, Some(MemberRole::Gang(_)))
            && pod.wait_record().is_some_and(|record| record.is_spare);
        let gated = Gated {
            awaits_reservation: pod.names_a_reservation(),
            awaits_workload: role.is_some_and(|role| role != MemberRole::Executor) && !is_spare,
            spare: is_spare.then_some(Spare::AfterSuccess),
            ..Gated::default()
        };
        Self {
            id: pod.id.clone(),
            order: pod.queue_order(),
            state: PodState::Gated(gated),
            write: WriteState::default(),
            parked_in: None,
            emitted: Vec::new(),
            wait_report: None,
            last_wait_record: None,
            chosen: None,
            ladder: None,
            group: pod.group.clone(),
            unread_volumes: None,
        }
    }

    pub fn gated(&self) -> Option<&Gated> {
        if let PodState::Gated(gated) = &self.state { Some(gated) } else { None }
    }

    pub fn gated_mut(&mut self) -> Option<&mut Gated> {
        if let PodState::Gated(gated) = &mut self.state { Some(gated) } else { None }
    }

    pub fn released_mut(&mut self) -> Option<&mut Released> {
        if let PodState::Released(released) = &mut self.state { Some(released) } else { None }
    }

    /// Takes in the watch's copy of the pod.
    pub fn update(&mut self, pod: &Pod, unbound: &UnboundPod, now: Timestamp) {
        if !unbound.gated_by_us && self.gated().is_some() {
            self.state = PodState::Released(Released::default());
        }
        if let PodState::Released(released) = &mut self.state {
            released.has_wait_record = unbound.wait_record.is_some();
            if unbound.attempts.failure.is_some() {
                released.failed_at = Some(now);
            }
        }
        // While berth's write is on its way, the watch has the older record.
        if self.ladder.is_some() && (self.write.is_in_flight || pod.version < self.write.written) {
            return;
        }
        let options = unbound.options.as_ref().ok().filter(|options| options.locality.has_ladder());
        self.ladder = options.map(|options| {
            Box::new(RecordedLadder {
                locality: options.locality.clone(),
                level: unbound.level.clone(),
            })
        });
        if self.chosen.is_none() && unbound.attempts.failure.is_none() {
            let node = unbound.released.as_ref().and_then(Release::node);
            self.chosen = node.map(|node| ChosenNode { node: node.clone(), at: now });
        }
    }
}
