//! `berth release`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use futures::{StreamExt, stream};

use super::inputs::connect;
use super::print;
use crate::cluster::release::{gated_pods, remove_gate};
use crate::model::{Namespace, syntax};

const WRITES: usize = 8;

#[derive(Args)]
pub struct Release {
    /// Only this namespace [default: all]
    #[arg(short, long, env = "BERTH_NAMESPACE", value_parser = namespace)]
    namespace: Option<Namespace>,
    /// List the pods, and change nothing
    #[arg(long, env = "BERTH_DRY_RUN")]
    dry_run: bool,
    /// The cluster [default: as kubectl, or the one berth runs in]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

fn namespace(name: &str) -> Result<Namespace, String> {
    syntax::name(name).map(|()| name.into()).map_err(|rule| rule.to_string())
}

impl Release {
    pub async fn run(self) -> Result<()> {
        let client = &connect(self.kubeconfig.as_deref()).await?;
        let pods = gated_pods(client, self.namespace.as_ref())
            .await
            .map_err(|cause| anyhow!("cannot list pods: {cause}"))?;
        let (is_dry, mut failed) = (self.dry_run, 0);
        let attempt =
            async |pod| (pod, if is_dry { Ok(()) } else { remove_gate(client, pod).await });
        let mut outcomes = stream::iter(&pods).map(attempt).buffered(WRITES);
        while let Some((pod, outcome)) = outcomes.next().await {
            if let Err(cause) = outcome {
                eprintln!("{}/{}: {cause}", pod.namespace, pod.name);
                failed += 1;
            } else {
                print(&format!("{}/{}", pod.namespace, pod.name))?;
            }
        }
        ensure!(failed == 0, "{failed} of {} pod(s) are still gated", pods.len());
        print(&format!(
            "{} pod(s) {}",
            pods.len(),
            if is_dry { "would be released" } else { "released" }
        ))
    }
}
