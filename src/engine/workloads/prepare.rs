//! What has to happen before a driver may go: learning its size, and making its steps' resources.

use jiff::{SignedDuration, Timestamp};

use super::Id;
use crate::engine::backoff::{self, Backoff, later};
use crate::engine::effect::{EffectKind, Outcome, Reply};
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{Pod, PodUid, ResourceVersion};
use crate::policy::WholeApplication;
use crate::spark::{NoSize, Size, Stated, TASK_GROUPS};
use crate::workload::{Request, StepOutputs, denial_of_executors, step_outputs};

/// The longest pause between reads of a driver's ConfigMap, which Spark creates a moment after the
/// pod.
const SLOWEST_POLL: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Default)]
pub struct Preparation {
    size: Sizing,
    has_resources: bool,
    is_in_flight: bool,
    backoff: Option<Backoff>,
    /// When to stop waiting for the ConfigMap.
    deadline: Option<Timestamp>,
}

#[derive(Clone, Default)]
enum Sizing {
    #[default]
    Unread,
    /// The ConfigMap may yet come.
    NotYet(String),
    /// It has not come in time. The driver goes on without it, and it is read again at this time if
    /// the driver still waits. `None` while that read is under way.
    Late(Option<Timestamp>),
    Unreadable(NoSize),
    Forbidden(String),
    Known(Box<Size>),
}

fn stated_by(driver: &Pod) -> Stated {
    let details = driver.workload.as_ref().and_then(|member| member.details.as_ref());
    let options = driver.options();
    let stated = options.zip(details).map(|(options, all)| Stated::of(options, &all.annotations));
    stated.unwrap_or_default()
}

impl Engine {
    /// Has the driver's workload looked at again, since a request for it was answered.
    fn preparation_after_answer(&mut self, driver: &PodUid) -> Option<&mut Preparation> {
        let id = self.cache.pod(driver)?.workload_id()?;
        self.workloads.mark_changed(id);
        let workload = self
            .workloads
            .all
            .get_mut(id)
            .filter(|workload| workload.driver.as_ref() == Some(driver))?;
        Some(&mut workload.gathering.as_mut()?.driver)
    }

    pub(in crate::engine) fn size_answered(
        &mut self,
        driver: &PodUid,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(preparation) = self.preparation_after_answer(driver) else { return };
        if let Sizing::Late(_) = preparation.size {
            preparation.size = match outcome {
                Outcome::Ok(Reply::Size(size)) => Sizing::Known(size.unwrap_or_default()),
                _ => Sizing::Late(Some(later(now, backoff::LONGEST))),
            };
            return;
        }
        preparation.is_in_flight = false;
        let last = preparation.backoff.take();
        preparation.size = match outcome {
            Outcome::Ok(Reply::Size(size)) => size.map_or_else(Sizing::Unreadable, Sizing::Known),
            Outcome::Refused(cause) => {
                preparation.backoff = Some(Backoff::after(last, backoff::LONGEST, now));
                Sizing::Forbidden(cause)
            }
            Outcome::Unknown(cause) => {
                let is_late = preparation.deadline.is_some_and(|deadline| deadline <= now);
                preparation.backoff = (!is_late).then(|| Backoff::after(last, SLOWEST_POLL, now));
                Sizing::NotYet(cause)
            }
            Outcome::Ok(_) | Outcome::Conflict => {
                Sizing::Unreadable(NoSize::Unanswered("its ConfigMap gave no size".into()))
            }
        };
    }

    pub(in crate::engine) fn creation_answered(
        &mut self,
        driver: &PodUid,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(preparation) = self.preparation_after_answer(driver) else { return };
        preparation.is_in_flight = false;
        let last = preparation.backoff.take();
        if matches!(outcome, Outcome::Ok(_)) {
            preparation.has_resources = true;
            return;
        }
        preparation.backoff = Some(Backoff::after(last, backoff::LONGEST, now));
        if let Outcome::Refused(cause) | Outcome::Unknown(cause) = outcome {
            self.emit(driver, PodEvent::ResourceNotCreated(cause));
        }
    }

    fn preparation(&mut self, id: &Id) -> Option<&mut Preparation> {
        Some(&mut self.workloads.all.get_mut(id)?.gathering.get_or_insert_default().driver)
    }

    /// What a driver and its executors ask for. `None` while the driver is being prepared, or if no
    /// rule admits its application whole.
    pub(super) fn driver_request(&mut self, id: &Id, now: Timestamp) -> Option<Request> {
        let uid = self.workloads.all.get(id)?.driver.clone();
        let uid = uid.filter(|driver| self.awaits_workload(driver))?;
        let (pod, policy) = (self.cache.pod(&uid)?.clone(), self.policy.clone());
        let details = pod.workload.as_ref()?.details.as_deref()?;
        let namespace = self.cache.objects().namespace_or_name(&id.namespace);
        // A driver that names a Reservation has its room from that.
        let whole = policy
            .whole_application(&namespace, &details.labels)
            .filter(|_| !pod.names_a_reservation());
        let steps = policy.matching(&namespace, &details.labels).flat_map(|rule| &rule.steps);
        let steps: Vec<_> = steps.filter(|step| step.needs_gate()).collect();
        if whole.is_none() && steps.is_empty() {
            self.stop_awaiting(&uid, now);
            return None;
        }

        let is_ready = !pod.has_other_gates() && !self.awaits_volumes(&uid);
        let preparation = self.preparation(id)?;
        if preparation.is_in_flight || !is_ready {
            return None;
        }
        let has_resources = preparation.has_resources;
        let forbidden = if let Sizing::Forbidden(cause) = &preparation.size {
            Some(cause.clone())
        } else {
            None
        };
        if let Some(backoff) = preparation.backoff.filter(|backoff| backoff.until > now) {
            // The driver waits for the permission, or it could start with no room for its
            // executors.
            let is_stated = stated_by(&pod).is_complete();
            if let Some(cause) = forbidden.filter(|_| whole.is_some() && !is_stated) {
                self.emit(&uid, PodEvent::SizeForbidden(cause));
            }
            self.queue.wake_at(backoff.until, Timer::Workload(id.clone()));
            return None;
        }
        let mut size = self.size(id, &pod, whole, now)?;
        if !has_resources {
            match step_outputs(&policy, &steps, &pod, details, &size) {
                Ok(outputs) => self.make_resources(id, &pod, outputs, now),
                Err(fault) => {
                    self.creation_answered(&uid, Outcome::Refused(fault.to_string()), now)
                }
            }
            return None;
        }
        let Some(settings) = whole else {
            self.stop_awaiting(&uid, now);
            return None;
        };
        if let Some(bad) = denial_of_executors(&pod, &size, &policy, self.cache.objects()) {
            self.emit(&uid, PodEvent::ExecutorsDenied(bad));
            size.executors = 0;
        }
        Some(Request {
            started: None,
            order: self.pods.get(&uid)?.order.clone(),
            pods: vec![uid],
            executors: Some(size),
            settings,
        })
    }

    fn make_resources(&mut self, id: &Id, driver: &Pod, outputs: StepOutputs, now: Timestamp) {
        let uid = &driver.id.uid;
        if let Some((gated, groups)) = self.gated_mut(uid).zip(outputs.task_groups) {
            gated.annotations = vec![(TASK_GROUPS, Some(groups.to_string().into()))];
        }
        if outputs.resources.is_empty() {
            self.creation_answered(uid, Outcome::Ok(Reply::Empty), now);
        } else {
            self.start_preparing(id, driver, EffectKind::Create(outputs.resources));
        }
    }

    fn start_preparing(&mut self, id: &Id, driver: &Pod, kind: EffectKind) {
        if let Some(preparation) = self.preparation(id) {
            preparation.is_in_flight = true;
            self.send(driver.id.clone(), kind);
        }
    }

    /// A leader allows the whole of `sizingWait`, since its first reads may fail for any reason. A simulation
    /// goes by how long the leader has waited. No ConfigMap comes for a pod that is only being explained.
    fn deadline_for_conf(
        &self,
        driver: &Pod,
        whole: WholeApplication,
        now: Timestamp,
    ) -> Timestamp {
        if driver.version == ResourceVersion::NOT_STORED {
            return now;
        }
        later(if self.is_simulation { driver.created.into() } else { now }, whole.sizing_wait)
    }

    /// The size of the driver's executors. `None` while it is being read.
    fn size(
        &mut self,
        id: &Id,
        driver: &Pod,
        whole: Option<WholeApplication>,
        now: Timestamp,
    ) -> Option<Size> {
        let (details, stated) = (driver.workload.as_ref()?.details.as_ref()?, stated_by(driver));
        let deadline = self.deadline_for_conf(driver, whole.unwrap_or_default(), now);
        let preparation = self.preparation(id)?;
        let is_late = now >= *preparation.deadline.get_or_insert(deadline);
        // Annotations that give the size say nothing of where the executors go.
        let sources = details.size_sources.as_ref().filter(|sources| {
            !stated.is_complete() || sources.template.is_some() || sources.application.is_some()
        });
        let fault = match (&preparation.size, sources) {
            (Sizing::Known(size), _) => return Some(stated.over(Size::clone(size))),
            (Sizing::Forbidden(_), _) | (_, None) if stated.is_complete() => {
                return Some(stated.over(Size::default()));
            }
            (&Sizing::Late(next_read), Some(sources)) => {
                match next_read {
                    Some(at) if at > now => self.queue.wake_at(at, Timer::Workload(id.clone())),
                    Some(_) => {
                        preparation.size = Sizing::Late(None);
                        self.send(driver.id.clone(), EffectKind::ReadSize(sources.clone()));
                    }
                    None => {}
                }
                return Some(stated.over(Size::default()));
            }
            (Sizing::Unreadable(cause), _) => cause.to_string(),
            (Sizing::Forbidden(cause), _) if whole.is_none() => cause.clone(),
            (Sizing::NotYet(cause), _) if is_late => cause.clone(),
            (_, None) => "the pod has no volume spark-conf-volume-driver".into(),
            (_, Some(sources)) => {
                self.start_preparing(id, driver, EffectKind::ReadSize(sources.clone()));
                return None;
            }
        };
        if let Sizing::NotYet(_) = preparation.size {
            let next_read = later(now, backoff::LONGEST);
            preparation.size = Sizing::Late(Some(next_read));
            self.queue.wake_at(next_read, Timer::Workload(id.clone()));
        } else {
            preparation.size = Sizing::Known(Box::default());
        }
        self.emit(&driver.id.uid, PodEvent::SizeUnknown(fault));
        Some(stated.over(Size::default()))
    }
}
