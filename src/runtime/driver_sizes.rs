//! Reading the confs of the Spark drivers that `berth preview` judges, for their executors.

use futures::{StreamExt, stream};

use super::Cluster;
use super::simulate::READS_AT_ONCE;
use super::submissions::Submission;
use crate::explain::preview::UnsizedDriver;
use crate::model::{Role, SizeSources};

impl Cluster {
    /// Takes each workload's submissions. Sizes their drivers, and adds an executor where there is none.
    /// Returns the drivers whose conf could not be read.
    pub(super) async fn add_executors(
        &self,
        workloads: Vec<&mut Vec<Submission<'_>>>,
    ) -> Vec<UnsizedDriver> {
        let add = async |all: &mut Vec<Submission<'_>>| {
            let has_executor = all.iter().any(|one| one.role() == Some(Role::Executor));
            let driver = all.iter_mut().find(|one| one.role() == Some(Role::Driver))?;
            if let Some(sources) = SizeSources::of(&driver.pod.metadata, &driver.pod.spec) {
                match self.read_size(driver.namespace, &sources).await {
                    Ok(size) => driver.size = Some(size),
                    Err(cause) => {
                        let (namespace, workload) = (driver.namespace.clone(), driver.name.clone());
                        return Some(UnsizedDriver { namespace, workload, cause });
                    }
                }
            }
            let executor = driver.executor().filter(|_| !has_executor);
            all.extend(executor);
            None
        };
        let outcomes = stream::iter(workloads).map(add).buffered(READS_AT_ONCE);
        outcomes.filter_map(std::future::ready).collect().await
    }
}
