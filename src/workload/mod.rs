//! Pods that are admitted together: a gang, or a Spark driver with its executors.
//!
//! A workload is first gathered: its members arrive, and a driver is sized. It then makes one
//! [`Request`], which gets quota and then nodes for all of it.

pub mod domains;
mod executor;
pub mod placeholder;
pub mod placement;
pub mod shortage;
mod steps;

pub use executor::denial_of_executors;
pub use steps::{StepOutputs, step_outputs};

use crate::cache::Cache;
use crate::model::{Label, Pod, PodUid, QueueOrder, Resources};
use crate::policy::WholeApplication;
use crate::spark::Size;

/// What a workload asks for as one.
#[derive(Clone)]
pub struct Request {
    /// The queue order of the first pod, which requests the quota for all.
    pub order: QueueOrder,
    /// The driver, or the gang's pods that have to go together.
    pub pods: Vec<PodUid>,
    /// A driver's executors, which do not exist yet.
    pub executors: Option<Size>,
    pub settings: WholeApplication,
    /// Set if some of the gang has started, with the domain that those pods are kept in.
    pub started: Option<Started>,
}

#[derive(Clone)]
pub struct Started {
    pub domain: Option<Label>,
}

impl Request {
    pub fn first(&self) -> &PodUid {
        self.order.uid()
    }

    /// How many pods it stands for.
    pub fn size(&self) -> usize {
        self.pods.len() + self.executors.as_ref().map_or(0, |size| size.executors as usize)
    }

    pub fn pods_in<'a>(&self, cache: &'a Cache) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter_map(|uid| cache.pod(uid))
    }

    /// The quota that the first pod needs for the others.
    pub fn cost_of_others(&self, cache: &Cache) -> Resources {
        let mut cost =
            self.executors.as_ref().map(|size| size.each.times(size.executors)).unwrap_or_default();
        for pod in self.pods_in(cache).skip(1) {
            cost.add(&pod.requests);
        }
        cost
    }
}
