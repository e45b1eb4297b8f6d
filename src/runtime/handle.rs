//! The one lock on the engine, and the copy of its state that admission reads without it.
//!
//! Nothing awaits, logs or serialises under either lock.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::Notify;

use crate::cache::Objects;
use crate::engine::{Engine, Input, Publication};
use crate::model::{AppId, Namespace, Pod, User};
use crate::place::{CandidateNode, Verdict};
use crate::policy::Policy;
use crate::quota::{FirstPod, FirstPods, Tree};

/// What one admission request works with from start to end.
#[derive(Clone)]
pub struct AdmissionView {
    pub policy: Arc<Policy>,
    pub objects: Objects,
    pub queues: Arc<Tree>,
}

pub struct Handle {
    engine: Mutex<Engine>,
    published: RwLock<(AdmissionView, FirstPods)>,
    /// Tells the executor that a step may have work to do.
    changed: Notify,
}

impl Handle {
    pub fn new(mut engine: Engine) -> Self {
        engine.catch_up(Timestamp::now());
        let view = AdmissionView {
            policy: engine.policy().clone(),
            objects: Objects::default(),
            queues: Arc::default(),
        };
        let handle = Self {
            engine: Mutex::new(engine),
            published: RwLock::new((view, FirstPods::default())),
            changed: Notify::new(),
        };
        handle.step(|_, _| ());
        handle
    }

    pub fn admission_view(&self) -> AdmissionView {
        self.published.read().0.clone()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.published.read().0.policy.clone()
    }

    pub fn first_pod(
        &self,
        namespace: &Namespace,
        app: &AppId,
        creator: &User,
    ) -> Option<FirstPod> {
        self.published.read().1.get(namespace, app, creator).cloned()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        let engine = self.engine.lock();
        let result = read(&engine);
        MutexGuard::unlock_fair(engine);
        result
    }

    pub fn apply(&self, input: Input) {
        let is_watch_event = matches!(input, Input::Watch(_));
        let is_listing = self.step(|engine, now| {
            engine.apply(input, now);
            engine.cache().is_listing_pods()
        });
        // Nothing is decided until a list of pods has ended, so its pods need not wake the executor.
        if !(is_watch_event && is_listing) {
            self.changed.notify_one();
        }
    }

    /// Only a refusal gives the engine anything to do at once. Waking the executor for every call
    /// would slow the scheduler, which waits for each.
    pub fn filter<'a>(&self, pod: Pod, candidates: &[CandidateNode<'a>]) -> Verdict<'a> {
        let verdict = self.engine.lock().filter(pod, candidates, Timestamp::now());
        if matches!(verdict, Verdict::Refused(_)) {
            self.changed.notify_one();
        }
        verdict
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        let result = self.step(change);
        self.changed.notify_one();
        result
    }

    /// As [`Handle::change`], for the executor itself. The lock passes to whoever has waited longest,
    /// so `/filter` waits for one step at most.
    pub(super) fn step<T>(&self, step: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        let mut engine = self.engine.lock();
        let result = step(&mut engine, Timestamp::now());
        if let Some(publication) = engine.publish() {
            self.publish(publication);
        }
        MutexGuard::unlock_fair(engine);
        result
    }

    pub(super) async fn until_changed(&self) {
        self.changed.notified().await;
    }

    fn publish(
        &self,
        Publication { policy, objects, tree, is_complete, mut first_pods }: Publication,
    ) {
        // A whole table is built, and the old one freed, outside the lock.
        let mut whole = is_complete.then(|| {
            let mut all = FirstPods::default();
            all.update(std::mem::take(&mut first_pods));
            all
        });
        let (view, known) = &mut *self.published.write();
        (view.policy, view.objects) = (policy, objects);
        if let Some(tree) = tree {
            view.queues = tree;
        }
        match &mut whole {
            Some(whole) => std::mem::swap(known, whole),
            None => known.update(first_pods),
        }
    }
}
