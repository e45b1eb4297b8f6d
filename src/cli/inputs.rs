//! The flags that commands share, and the files behind them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use super::demo;
use super::reload::{self, Texts};
use crate::admit::Via;
use crate::cluster::{self, Clients};
use crate::ledger::Ledger;
use crate::model::syntax;
use crate::policy::{Compiled, Policy, Severity, Sources};
use crate::wire::objects;

/// `-` is standard input. A byte order mark is followed, and a bad byte becomes U+FFFD as in Spark.
pub fn read_text(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(file)?;
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn read_objects(file: &Path) -> Result<Vec<objects::Object<'_>>> {
    let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(objects::read(file, &text)?)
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
        for finding in
            compiled.diagnostics.iter().filter(|finding| finding.severity != Severity::Note)
        {
            eprintln!("{finding}");
        }
        Ok((compiled.policy.context("the policy has errors")?, texts))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct OfflineFlags {
    /// Read the cluster from the output of `kubectl get nodes,namespaces,pods -A -o json` (or yaml)
    #[arg(long, env = "BERTH_SNAPSHOT", value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Use a built-in sample cluster and policy
    #[arg(long, env = "BERTH_DEMO", value_parser = clap::builder::BoolishValueParser::new(), conflicts_with = "snapshot")]
    pub demo: bool,
}

impl OfflineFlags {
    pub fn ledger(&self) -> Result<Option<Ledger>> {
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
        Ok(Some(cluster::load_snapshot(objects, Timestamp::now())?))
    }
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
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                let blame = || format!("cannot use {}", file.display());
                let kubeconfig = Kubeconfig::read_from(file).with_context(blame)?;
                Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(blame)?
            }
            (None, Some(context)) => Config::from_kubeconfig(&options)
                .await
                .with_context(|| format!("cannot use the context {context}"))?,
            (None, None) => Config::infer()
                .await
                .context("found no cluster; give --kubeconfig, --snapshot or --demo")?,
        };
        Ok(config.try_into()?)
    }
}

pub fn object_name<T: for<'a> From<&'a str>>(name: &str) -> Result<T, String> {
    syntax::name(name).map(|()| name.into()).map_err(|rule| rule.to_string())
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ViaFlag {
    /// The scheduler calls /filter
    Extender,
    /// berth nominates a node and removes its gate; the scheduler needs no configuration
    Gate,
    /// The gate chooses, and /filter enforces where it is configured
    #[default]
    Both,
}

impl From<ViaFlag> for Via {
    fn from(flag: ViaFlag) -> Self {
        match flag {
            ViaFlag::Extender => Self::Extender,
            ViaFlag::Gate => Self::Gate,
            ViaFlag::Both => Self::Both,
        }
    }
}
