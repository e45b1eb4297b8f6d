//! The flags that commands share.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use kube::Client;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use strum::VariantNames;

use super::demo;
use super::files::read_objects;
use super::output::{ReportFlags, eprint, plain};
use super::reload::{self, Texts};
use crate::model::{Namespace, User, WorkloadName, syntax};
use crate::policy::{Compiled, Policy, Severity, Sources};
use crate::runtime::publish::last_good;
use crate::runtime::{Clients, Cluster, ClusterDump, describe};
use crate::webhook::Via;

/// The pod or workload that a command is about.
#[derive(Args)]
#[command(group(ArgGroup::new("subject").args(["name", "filename"]).required(true)))]
pub struct SubjectFlags {
    /// A pod or workload in the cluster, as NAME or KIND/NAME
    #[arg(value_parser = workload_name)]
    pub name: Option<WorkloadName>,
    /// A pod or workload that does not exist yet, in YAML or JSON; `-` is standard input
    #[arg(short = 'f', long, env = "BERTH_FILENAME", value_name = "FILE")]
    pub filename: Option<PathBuf>,
    /// Its namespace, if the file names none [default: the context's where one is read, or else `default`]
    #[arg(short, long, env = "BERTH_NAMESPACE", value_parser = namespace)]
    pub namespace: Option<Namespace>,
}

#[derive(Args)]
pub struct SubmitterFlags {
    /// The user who creates the pod [default: nobody]
    #[arg(long = "as", env = "BERTH_AS", value_name = "USER")]
    user: Option<String>,
    /// A group of that user; repeat for more
    #[arg(
        long,
        env = "BERTH_AS_GROUP",
        value_name = "GROUP",
        value_delimiter = ',',
        requires = "user"
    )]
    as_group: Vec<String>,
}

impl SubmitterFlags {
    pub fn user(&self) -> Option<User> {
        let groups = self.as_group.iter().map(|group| group.as_str().into()).collect();
        Some(User { name: self.user.as_deref()?.into(), groups })
    }
}

/// Prints the warnings and errors, and returns the policy if it has no errors.
pub fn accepted(compiled: Compiled) -> Result<Policy> {
    for finding in compiled.diagnostics.iter().filter(|finding| finding.severity != Severity::Note)
    {
        eprint(finding);
    }
    compiled.policy.context("the policy has errors")
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// The policy file, berth.yaml
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A spark-defaults.conf for all Spark pods
    #[arg(long, env = "BERTH_SPARK_CONF", value_name = "FILE")]
    spark_conf: Option<PathBuf>,
    /// YuniKorn's queues.yaml, or the ConfigMap that holds it
    #[arg(long, env = "BERTH_QUEUES", value_name = "FILE")]
    queues: Option<PathBuf>,
}

impl PolicyFlags {
    pub fn sources(&self) -> Sources {
        Sources {
            config: self.config.clone(),
            spark_conf: self.spark_conf.clone(),
            queues: self.queues.clone(),
        }
    }

    pub fn compile(&self) -> (Compiled, Texts) {
        reload::compile(&self.sources(), &Texts::new())
    }

    /// Findings go to standard error. The demo's policy stands in when no file is given.
    pub fn load(&self, offline: &OfflineFlags) -> Result<(Policy, Texts)> {
        let (compiled, texts) = self.compile();
        let compiled = if offline.demo && texts.is_empty() { demo::policy() } else { compiled };
        Ok((accepted(compiled)?, texts))
    }

    /// The policy of the given files or, if there are none, the one that the leader has stored.
    pub async fn or_installed(&self, client: &Client) -> Result<Compiled> {
        let (compiled, texts) = self.compile();
        if !texts.is_empty() {
            return Ok(compiled);
        }
        let stored =
            last_good::read_public(client).await.context("give the policy with --config")?;
        let Some(files) = stored else {
            eprint(
                "warning: berth has stored no policy in this cluster, so no rule or queue is known; give --config",
            );
            return Ok(compiled);
        };
        Ok(files.compile())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct OfflineFlags {
    /// Read the cluster from the output of `kubectl get nodes,namespaces,pods -A -o json` (or yaml)
    #[arg(long, env = "BERTH_SNAPSHOT", value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Use a built-in sample cluster and policy
    #[arg(long, env = "BERTH_DEMO", conflicts_with = "snapshot")]
    pub demo: bool,
}

impl OfflineFlags {
    pub fn snapshot(&self) -> Result<Option<ClusterDump>> {
        let objects = match &self.snapshot {
            Some(file) => {
                let objects = read_objects(file)?;
                ensure!(
                    objects.iter().any(|object| matches!(&*object.kind, "Node" | "Namespace")),
                    "{} holds no nodes or namespaces; make it with \
                     `kubectl get nodes,namespaces,pods -A -o json`",
                    file.display()
                );
                objects
            }
            None if self.demo => demo::objects()?,
            None => return Ok(None),
        };
        let dump = ClusterDump::of_objects(objects)?;
        let kinds = dump.passed_over.iter().map(|(kind, count)| match kind.as_str() {
            "" => format!("{count} with no kind"),
            kind => format!("{count} of the kind {}", syntax::Quoted(kind)),
        });
        let kinds: Vec<_> = kinds.collect();
        if !kinds.is_empty() {
            eprint(format_args!(
                "warning: berth does not read these items of the snapshot: {}",
                kinds.join(", ")
            ));
        }
        Ok(Some(dump))
    }

    /// The policy that the snapshot's cluster runs, if the snapshot has it.
    pub fn installed(&self, dump: &ClusterDump) -> Result<Option<Compiled>> {
        let stored = dump.stored_policy.as_ref().map(last_good::public_in).transpose()?.flatten();
        Ok(stored.map(|files| files.compile()).or_else(|| self.demo.then(demo::policy)))
    }
}

/// A cluster and its policy, from wherever the user has them.
#[derive(Args)]
pub struct ClusterFlags {
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub offline: OfflineFlags,
    #[command(flatten)]
    pub kube: KubeFlags,
}

impl ClusterFlags {
    /// `None` without --snapshot or --demo.
    pub fn read_offline(&self) -> Result<Option<(Policy, ClusterDump)>> {
        let Some(dump) = self.offline.snapshot()? else { return Ok(None) };
        let (given, texts) = self.policy.compile();
        let installed = if texts.is_empty() { self.offline.installed(&dump)? } else { None };
        Ok(Some((accepted(installed.unwrap_or(given))?, dump)))
    }

    /// Reads the cluster once. Also returns the namespace that kubectl would use.
    pub async fn read(&self, via: Via) -> Result<(Cluster, Namespace)> {
        if let Some((policy, dump)) = self.read_offline()? {
            return Ok((Cluster::fixed(policy, via, dump), "default".into()));
        }
        let clients = self.kube.connect_or_suggest().await?;
        let client = clients.retrying.clone();
        let dump = ClusterDump::of_cluster(clients).await?;
        warn_of_unlisted(&dump);
        let policy = accepted(self.policy.or_installed(&client).await?)?;
        Ok((Cluster::fixed(policy, via, dump), client.default_namespace().into()))
    }
}

pub fn warn_of_unlisted(dump: &ClusterDump) {
    if let Some(first) = dump.unlisted.first() {
        let kinds: Vec<_> = dump.unlisted.iter().map(|fault| &*fault.plural).collect();
        let text =
            format!("warning: the answer takes there to be no {}: {first}", kinds.join(", "));
        eprint(plain(&text));
    }
}

/// What `explain` and `preview` need to simulate a cluster and report on it.
#[derive(Args)]
pub struct SimulationFlags {
    #[command(flatten)]
    pub via: ViaFlag,
    #[command(flatten)]
    pub submitter: SubmitterFlags,
    #[command(flatten)]
    pub report: ReportFlags,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeFlags {
    /// The cluster [default: as kubectl, or the one berth runs in]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "BERTH_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl KubeFlags {
    pub async fn connect(&self) -> Result<Clients> {
        Ok(self.config().await?.try_into()?)
    }

    /// For a command that can also do without a cluster.
    pub async fn connect_or_suggest(&self) -> Result<Clients> {
        match self.connect().await {
            Err(error) if self.kubeconfig.is_none() && self.context.is_none() => {
                Err(error.context("without --snapshot or --demo, this needs a cluster"))
            }
            outcome => outcome,
        }
    }

    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                let blame = || format!("cannot use {}", file.display());
                let kubeconfig = Kubeconfig::read_from(file)
                    .map_err(|error| anyhow!(describe(&error)))
                    .with_context(blame)?;
                Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(blame)?
            }
            (None, Some(context)) => Config::from_kubeconfig(&options)
                .await
                .with_context(|| format!("cannot use the context {context}"))?,
            (None, None) => match Config::infer().await {
                Ok(config) => config,
                // kube's own error repeats every cause, and one of them is only of use in a pod.
                Err(_) => Config::from_kubeconfig(&options)
                    .await
                    .map_err(|error| anyhow!("found no cluster; give --kubeconfig ({error})"))?,
            },
        })
    }
}

pub fn namespace(name: &str) -> Result<Namespace, syntax::Malformed> {
    syntax::namespace(name).map(|()| name.into())
}

fn workload_name(text: &str) -> Result<WorkloadName> {
    let is_manifest = Path::new(text)
        .extension()
        .is_some_and(|kind| ["yaml", "yml", "json"].map(OsStr::new).contains(&kind));
    ensure!(!(is_manifest && Path::new(text).is_file()), "this is a file; use -f");
    Ok(text.parse()?)
}

#[derive(Clone, Copy, Args)]
pub struct ViaFlag {
    /// How berth's choice of node reaches the scheduler: by its calls to /filter, by a nomination at the gate, or both
    #[arg(long, env = "BERTH_VIA", value_parser = PossibleValuesParser::new(Via::VARIANTS).try_map(|name| name.parse::<Via>()), default_value = "both", ignore_case = true)]
    via: Via,
}

impl ViaFlag {
    pub fn get(self) -> Via {
        self.via
    }
}
