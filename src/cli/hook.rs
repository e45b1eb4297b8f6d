//! `berth hook`: what the chart's Jobs run.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::sleep;

use super::check::Check;
use super::flags::{KubeFlags, PolicyFlags, accepted};
use super::output::{eprint, print};
use super::release::Removal;
use crate::policy::{Policy, Reach};
use crate::runtime::publish::{last_good, replicas, webhooks};
use crate::runtime::{DRY_RUN, cannot, describe, install, uninstall};

const POLL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Hook {
    #[command(subcommand)]
    step: Step,
    #[command(flatten)]
    kube: KubeFlags,
}

#[derive(Subcommand)]
enum Step {
    /// Validate the policy files
    Check(Check),
    /// Return once this policy is live on every replica, and the API server reaches berth
    Wait(PolicyFlags),
    /// Release every pod and stop berth, if this Helm release is being removed
    Uninstall {
        #[arg(long)]
        release: String,
    },
}

impl Hook {
    pub async fn run(self) -> Result<()> {
        let connect = async || self.kube.connect().await.map(|clients| clients.retrying);
        match self.step {
            Step::Check(check) => check.run(),
            Step::Wait(policy) => wait(&connect().await?, &accepted(policy.compile().0)?).await,
            Step::Uninstall { release } => {
                let client = connect().await?;
                if !uninstall::is_being_removed(&client, &release).await? {
                    return print("berth is not being removed, so there is nothing to do");
                }
                Removal { client, is_dry_run: false }.stop_berth().await
            }
        }
    }
}

/// Has no timeout of its own. When Helm's runs out, Helm shows what this has printed.
async fn wait(client: &Client, policy: &Policy) -> Result<()> {
    let mut last_said = String::new();
    while let Err(obstacle) = ensure_live(client, policy).await {
        let obstacle = format!("{obstacle:#}");
        if obstacle != last_said {
            eprint(format_args!("waiting: {obstacle}"));
            last_said = obstacle;
        }
        sleep(POLL).await;
    }
    print(&format!("the policy {} is live", policy.stored.digest))
}

async fn ensure_live(client: &Client, policy: &Policy) -> Result<()> {
    ensure_rolled_out(client).await?;
    let ready = replicas::ready(client).await?;
    ensure!(!ready.is_empty(), "no replica is ready");
    // The digest leaves secrets out, so only the stored copy shows that a new password has arrived.
    let is_stored = last_good::read_private(client).await?.as_ref() == Some(&policy.stored.private);
    let behind = ready.iter().find(|replica| {
        let status = replica.policy.as_ref();
        status
            .is_none_or(|status| status.digest != policy.stored.digest || !status.errors.is_empty())
    });
    if behind.is_some() || !is_stored {
        for replica in &ready {
            replicas::refresh_files(client, &replica.name).await?;
        }
        let behind = behind.context("no leader has stored it")?;
        bail!("{} does not have it", behind.name);
    }
    let has_scope = webhooks::is_applied(client, &Reach::of(policy)).await?;
    ensure!(has_scope, "no leader has set the webhooks' scope");
    ensure_reachable(client).await
}

/// The old replicas reload the policy too, and would hide new ones that cannot start.
async fn ensure_rolled_out(client: &Client) -> Result<()> {
    // As a `DynamicObject`, since the parser of a typed Deployment is large.
    let resource = ApiResource::erase::<Deployment>(&());
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), install::NAMESPACE, &resource);
    let deployment = api.get(install::NAME).await.map_err(cannot("read the Deployment"))?;
    let status = |field: &str| deployment.data["status"][field].as_i64();
    let wanted = deployment.data["spec"]["replicas"].as_i64();
    let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(status);
    ensure!(
        status("observedGeneration") >= deployment.metadata.generation && counts == [wanted; 3],
        "the new replicas are not all ready; see `kubectl -n berth-system get pods`"
    );
    Ok(())
}

/// A Reservation is the one object that a webhook is sent even in berth's own namespace.
async fn ensure_reachable(client: &Client) -> Result<()> {
    let path = format!("/apis/berth.dev/v1alpha1/namespaces/{}/reservations", install::NAMESPACE);
    let probe = json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "probe"},
    });
    let request = kube::core::Request::new(path).create(&DRY_RUN, probe.to_string().into())?;
    client.request_text(request).await.map(drop).or_else(ensure_past_admission)
}

/// The probe is not valid, which the API server finds out only after admission. Without the CRD, which
/// berth can do without, there is no way to probe.
fn ensure_past_admission(error: kube::Error) -> Result<()> {
    let cause = describe(&error);
    match error {
        kube::Error::Api(status) if status.is_invalid() || status.is_not_found() => Ok(()),
        _ if cause.contains("failed calling webhook") => bail!(
            "the API server cannot call berth; see the values ports.https and hostNetwork: {cause}"
        ),
        _ => bail!("cannot try a Reservation, to see that the API server reaches berth: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_probe_that_failed_before_admission_does_not_show_that_berth_is_reached() {
        let is_reached = |code, reason| {
            let status = Status::failure("", reason).with_code(code);
            ensure_past_admission(kube::Error::Api(status.boxed())).is_ok()
        };
        assert!(is_reached(422, "Invalid") && is_reached(404, "NotFound"));
        for (code, reason) in [(403, "Forbidden"), (429, "TooManyRequests"), (500, "InternalError")]
        {
            assert!(!is_reached(code, reason), "{reason}");
        }
    }
}
