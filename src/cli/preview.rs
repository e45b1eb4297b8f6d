//! `berth preview`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::error::ErrorKind;

use super::flags::{ClusterFlags, SimulationFlags, accepted, namespace, warn_of_unlisted};
use super::output::{self, BAD, BOLD, eprint, plain, print};
use crate::explain::preview::{self, UnsizedDriver, WorkloadPreview};
use crate::model::Namespace;
use crate::model::syntax::Counted;
use crate::policy::{Compiled, Files, Policy};
use crate::runtime::preview::Proposal;
use crate::runtime::publish::last_good;
use crate::runtime::{Cluster, ClusterDump};

#[derive(Args)]
#[command(
    mut_arg("user", |user| user.help("Who made the pods for which nothing records that [default: each pod's ServiceAccount]")),
    after_help = "It writes nothing, and exits with 1 if any workload would be denied.

Examples:
  berth preview --config berth.yaml
  berth preview --queues queues.yaml   # with the rest of the installed policy
  berth preview --enforce etl
  berth preview --snapshot cluster.json --config berth.yaml -o json"
)]
pub struct Preview {
    /// Take this namespace to have the label berth.dev/enforce=true; repeat for more
    #[arg(long, env = "BERTH_ENFORCE", value_name = "NAMESPACE", value_delimiter = ',', value_parser = namespace)]
    enforce: Vec<Namespace>,
    #[command(flatten)]
    flags: SimulationFlags,
}

/// Both policies are taken as the cluster stores them, so that they compare alike and no secret value is printed.
fn compile(public: &Files) -> Result<Policy> {
    public.compile().policy.context("the policy has errors")
}

impl Preview {
    pub async fn run(self) -> Result<()> {
        let (given, texts) = self.flags.cluster.policy.compile();
        if texts.is_empty() && self.enforce.is_empty() && given.policy.is_some() {
            let message = "there is no change to preview; give --config, --queues, --spark-conf or --enforce\n";
            clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit();
        }
        let given = Some(accepted(given)?).filter(|_| !texts.is_empty());
        let (dump, installed) = self.read().await?;
        let installed = installed
            .map(|stored| {
                stored.policy.context("the installed policy has errors, by this version of berth")
            })
            .transpose()?;
        let given = given.as_ref().map(|policy| &policy.stored.public);
        let stored = installed.as_ref().map(|policy| &policy.stored.public);
        let policy = match (given, stored) {
            (Some(given), Some(stored)) if !given.has_config() => {
                accepted(stored.overlaid(given).compile())?
            }
            _ => compile(
                given.or(stored).context("no installed policy is known; give one with --config")?,
            )?,
        };
        let proposal =
            Proposal { policy, enforce: self.enforce, user: self.flags.submitter.user() };
        let preview = Box::pin(Cluster::preview(
            stored.map(compile).transpose()?,
            proposal,
            self.flags.via.get(),
            dump,
        ))
        .await?;
        if let Some(UnsizedDriver { namespace, workload, cause }) = preview.unsized_drivers.first()
        {
            eprint(plain(&format!(
                "warning: the executors of {} may be left out, such as {workload} in {namespace}: {cause}",
                Counted(preview.unsized_drivers.len(), "Spark driver"),
            )));
        }
        if self.flags.report.is_json() { output::json(&preview) } else { show(&preview) }?;
        let denied = preview.workloads.iter().filter(|one| one.is_denied()).count();
        ensure!(denied == 0, "the pods of {} would be denied", Counted(denied, "workload"));
        Ok(())
    }

    async fn read(&self) -> Result<(ClusterDump, Option<Compiled>)> {
        let ClusterFlags { offline, kube, .. } = &self.flags.cluster;
        if let Some(dump) = offline.snapshot()? {
            let installed = offline.installed(&dump)?;
            return Ok((dump, installed));
        }
        let clients = kube.connect_or_suggest().await?;
        let stored = last_good::read_public(&clients.retrying).await?;
        let (dump, forbidden) = ClusterDump::with_workloads(clients).await?;
        warn_of_unlisted(&dump);
        for fault in forbidden {
            eprint(format_args!("warning: {fault}. Those that have pods are judged by their pods"));
        }
        Ok((dump, stored.map(|files| files.compile())))
    }
}

fn show_workload(one: &WorkloadPreview) -> Result<()> {
    let name = plain(&format!("{} in {}", one.workload, one.namespace));
    output::styled(&format!("{BOLD}{name}{BOLD:#}, {}", Counted(one.pods, "pod")))?;
    for change in &one.changes {
        let (label, text) = change.in_words();
        let style = if label == "denied" { BAD } else { anstyle::Style::new() };
        let origin =
            change.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        output::styled(&format!("  {style}{label:8}{style:#} {}", plain(&(text + &origin))))?;
    }
    if let Some(user) = &one.assumed_user {
        print(&format!(
            "  {:8} nothing records who makes its pods, so that is taken to be {}; see --as",
            "note",
            plain(user)
        ))?;
    }
    Ok(())
}

fn show(preview: &preview::Preview) -> Result<()> {
    preview.workloads.iter().try_for_each(show_workload)?;
    let against = if preview.has_installed_policy {
        "the installed policy"
    } else {
        "no policy, as none is known to be installed"
    };
    let gap = if preview.workloads.is_empty() { "" } else { "\n" };
    print(&format!(
        "{gap}This affects {} of {}, compared with {against}.",
        preview.workloads.len(),
        Counted(preview.examined, "workload")
    ))
}
