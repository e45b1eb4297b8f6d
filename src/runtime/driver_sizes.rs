//! Sizing the Spark drivers that `berth preview` judges, whether they wait, run or are only templates.

use futures::{StreamExt, stream};

use super::Cluster;
use super::simulate::READS_AT_ONCE;
use super::submissions::Submission;
use crate::explain::preview::UnsizedDriver;
use crate::model::{Pod, SizeSources};
use crate::spark::{NoSize, Size, Stated};

impl Cluster {
    /// Returns the drivers whose size could not be read.
    pub(super) async fn size_drivers(
        &self,
        drivers: Vec<&mut Submission<'_>>,
    ) -> Vec<UnsizedDriver> {
        let size = async |driver: &mut Submission<'_>| match self.size_of(driver).await {
            Ok(size) => {
                driver.size = size;
                None
            }
            Err(cause) => {
                let (namespace, workload) = (driver.namespace.clone(), driver.name.clone());
                Some(UnsizedDriver { namespace, workload, cause })
            }
        };
        let outcomes = stream::iter(drivers).map(size).buffered(READS_AT_ONCE);
        outcomes.filter_map(std::future::ready).collect().await
    }

    /// The size in the driver's conf, or failing that the one that it was admitted with. `None` if only
    /// its annotations say anything.
    async fn size_of(&self, driver: &Submission<'_>) -> Result<Option<Box<Size>>, NoSize> {
        let (pod, metadata) = (Pod::from(driver.pod.clone()), &driver.pod.metadata);
        let is_stated = Stated::in_annotations(&metadata.annotations).is_complete();
        let Some(sources) = SizeSources::of(metadata, &driver.pod.spec).filter(|_| !is_stated)
        else {
            return Ok(None);
        };
        let size = self.read_size(driver.namespace, &sources).await.or_else(|cause| {
            let record = pod.workload.as_ref().and_then(|own| own.admission.as_ref());
            // A driver that berth could not size was admitted with no executors.
            let record = record.filter(|record| record.count > 0).ok_or(cause)?;
            let (executors, each) = (record.count, record.each.clone());
            Ok(Size { executors, each, ..Size::default() }.into())
        });
        size.map(Some)
    }
}
