//! Reading where a gated pod's volumes are, before berth chooses its node.

use jiff::Timestamp;

use super::backoff::{self, Backoff};
use super::effect::{EffectKind, Outcome, Reply};
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::model::{MemberRole, Pod, PodUid};

/// The state of reading a pod's PersistentVolumeClaims, until they have been read.
#[derive(Clone, Default)]
pub struct UnreadVolumes {
    is_in_flight: bool,
    backoff: Option<Backoff>,
    /// The pod does not wait for the read, since one has failed or it has to wait for quota anyway.
    is_optional: bool,
}

/// Whether the pod waits for a claim that is not ready. Any other may be released, as it would
/// be without berth.
fn needs_node_from_berth(pod: &Pod) -> bool {
    let options = pod.options();
    options.is_some_and(|options| {
        options.has_limits() || options.spread.is_some() || options.locality.has_ladder()
    }) || matches!(pod.workload_role(), Some(MemberRole::Gang(_)))
}

impl Engine {
    /// Makes a new pod wait for its claims to be read. Any gated pod may need a node from berth by the
    /// time that it has quota, since room can come to be held meanwhile.
    pub(super) fn want_volumes(&mut self, uid: &PodUid) {
        if let Some(pod @ Pod { unbound: Some(unbound), .. }) = self.cache.pod(uid)
            && pod.is_gated()
            && !unbound.claims.is_empty()
            && let Some(tracked) = self.pods.get_mut(uid)
        {
            tracked.unread_volumes = Some(Box::default());
        }
    }

    pub(super) fn awaits_volumes(&self, uid: &PodUid) -> bool {
        let gated = self.pods.get(uid).filter(|pod| pod.gated().is_some());
        gated.and_then(|pod| pod.unread_volumes.as_ref()).is_some_and(|unread| !unread.is_optional)
    }

    /// Does nothing for a pod that needs its node from berth.
    fn stop_awaiting_volumes(&mut self, uid: &PodUid) {
        let may_go = self.cache.pod(uid).is_some_and(|pod| !needs_node_from_berth(pod));
        let unread = self.pods.get_mut(uid).and_then(|pod| pod.unread_volumes.as_mut());
        if let Some(unread) = unread.filter(|unread| may_go && !unread.is_optional) {
            unread.is_optional = true;
            self.cache.changes.mark_pod(uid.clone());
        }
    }

    pub(super) fn read_volumes(&mut self, uid: &PodUid, now: Timestamp) {
        // Thousands can wait for quota. They must not lose their places while a new leader reads.
        if self.awaits_volumes(uid) && self.quota.is_short(uid) {
            self.stop_awaiting_volumes(uid);
        }
        let unread = self.pods.get_mut(uid).and_then(|pod| pod.unread_volumes.as_mut());
        let Some(unread) = unread.filter(|unread| !unread.is_in_flight) else { return };
        if unread.is_optional && self.is_simulation {
            return;
        }
        if let Some(backoff) = unread.backoff.filter(|backoff| now < backoff.until) {
            return self.queue.wake_at(backoff.until, Timer::Pod(uid.clone()));
        }
        unread.is_in_flight = true;
        if let Some(Pod { id, unbound: Some(unbound), .. }) = self.cache.pod(uid) {
            self.send(id.clone(), EffectKind::ReadVolumes(unbound.claims.clone()));
        }
    }

    pub(super) fn volumes_answered(&mut self, uid: &PodUid, outcome: Outcome, now: Timestamp) {
        let Some((pod, tracked)) = self.cache.pod(uid).zip(self.pods.get_mut(uid)) else { return };
        match outcome {
            Outcome::Refused(cause) | Outcome::Unknown(cause) => {
                let Some(unread) = &mut tracked.unread_volumes else { return };
                unread.is_in_flight = false;
                unread.backoff = Some(Backoff::after(unread.backoff, backoff::LONGEST, now));
                if needs_node_from_berth(pod) {
                    self.emit(uid, PodEvent::WaitingForVolume(cause));
                }
                self.stop_awaiting_volumes(uid);
                self.activate(uid);
            }
            // The pod has gone.
            Outcome::Conflict => {}
            Outcome::Ok(reply) => {
                tracked.unread_volumes = None;
                let volumes = if let Reply::Volumes(all) = reply { all } else { Vec::new() };
                self.cache.set_volumes(uid, volumes);
            }
        }
    }
}
