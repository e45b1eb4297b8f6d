//! `berth release`.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use futures::{StreamExt, stream};

use super::flags::{KubeFlags, object_name};
use super::output::complain;
use super::print;
use crate::cluster::release::{gated_pods, remove_gate};
use crate::model::Namespace;

const WRITES: usize = 8;

#[derive(Args)]
#[command(after_help = "Examples:
  berth release --dry-run
  berth release -n etl")]
pub struct Release {
    /// Only this namespace [default: all]
    #[arg(short, long, env = "BERTH_NAMESPACE", value_parser = object_name::<Namespace>)]
    namespace: Option<Namespace>,
    /// List the pods, and change nothing
    #[arg(long, env = "BERTH_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    kube: KubeFlags,
}

impl Release {
    pub async fn run(self) -> Result<()> {
        let client = &self.kube.connect().await?.patient;
        let pods = gated_pods(client, self.namespace.as_ref())
            .await
            .map_err(|cause| anyhow!("cannot list pods: {cause}"))?;
        let (is_dry, mut failed) = (self.dry_run, 0);
        let attempt =
            async |pod| (pod, if is_dry { Ok(()) } else { remove_gate(client, pod).await });
        let mut outcomes = stream::iter(&pods).map(attempt).buffered(WRITES);
        while let Some((pod, outcome)) = outcomes.next().await {
            if let Err(cause) = outcome {
                complain(format_args!("{}/{}: {cause}", pod.namespace, pod.name));
                failed += 1;
            } else {
                print(&format!("{}/{}", pod.namespace, pod.name))?;
            }
        }
        ensure!(failed == 0, "{failed} of {} pod(s) are still gated", pods.len());
        let place = self.namespace.map(|name| format!(" in {name}")).unwrap_or_default();
        print(&format!(
            "{} pod(s) {}{place}",
            pods.len(),
            if is_dry { "would be released" } else { "released" }
        ))
    }
}
