//! `berth mutate`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::Value;

use super::inputs::{OfflineFlags, PolicyFlags, ViaFlag, read_objects};
use super::print;
use crate::cluster::Cluster;
use crate::model::object::PodObject;
use crate::model::{Namespace, User};
use crate::wire::patch;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
    /// Only the JSON patch
    Patch,
}

#[derive(Args)]
pub struct Mutate {
    /// A pod in YAML or JSON; `-` is standard input
    #[arg(short = 'f', long, env = "BERTH_FILENAME", value_name = "FILE")]
    filename: PathBuf,
    /// The namespace, if the pod names none
    #[arg(short, long, env = "BERTH_NAMESPACE", default_value = "default")]
    namespace: String,
    /// The user who creates the pod
    #[arg(long = "as", env = "BERTH_AS", value_name = "USER", default_value = "nobody")]
    user: String,
    /// A group of that user; repeat for more
    #[arg(long, env = "BERTH_AS_GROUP", value_name = "GROUP", value_delimiter = ',')]
    as_group: Vec<String>,
    /// The form of the result
    #[arg(short, long, env = "BERTH_OUTPUT", value_enum, default_value = "yaml")]
    output: Format,
    /// As for `berth serve`
    #[arg(long, env = "BERTH_VIA", value_enum, default_value_t, ignore_case = true)]
    via: ViaFlag,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    offline: OfflineFlags,
}

impl Mutate {
    pub async fn run(self) -> Result<()> {
        let (policy, _) = self.policy.load(&self.offline)?;
        let (pod, mut whole) = self.read_pod()?;
        let namespace = Some(&*pod.metadata.namespace).filter(|own| !own.is_empty());
        let namespace = Namespace::from(namespace.unwrap_or(&self.namespace));
        let ledger = self.offline.ledger()?.unwrap_or_default();
        if policy.reads_namespaces() && ledger.namespace(&namespace).is_none() {
            eprintln!(
                "warning: the labels and annotations of namespace {namespace} are unknown; give them with --snapshot"
            );
        }

        let groups = self.as_group.iter().map(|group| group.as_str().into()).collect();
        let user = User { name: self.user.as_str().into(), groups };
        let cluster = Cluster::fixed(policy, self.via.into(), ledger);
        let admitted = cluster
            .admit(&pod, &whole.to_string(), &namespace, &user)
            .await?
            .context("the pod would be denied")?;
        for warning in &admitted.warnings {
            eprintln!("warning: {warning}");
        }
        let operations = patch::for_edits(&pod, &admitted.edits);
        patch::apply(&mut whole, operations.clone()).map_err(|error| anyhow!(error))?;
        print(&match self.output {
            Format::Yaml => serde_saphyr::to_string(&whole)?,
            Format::Json => format!("{whole:#}"),
            Format::Patch => format!("{:#}", Value::from(operations)),
        })
    }

    fn read_pod(&self) -> Result<(PodObject, Value)> {
        let (file, objects) = (self.filename.display(), read_objects(&self.filename)?);
        let [object] = objects.as_slice() else {
            bail!("{file} holds {} objects; give exactly one Pod", objects.len());
        };
        let kind = object.kind.as_str();
        ensure!(matches!(kind, "Pod" | ""), "{file} holds a {}; give a Pod", kind.escape_debug());
        let pod: PodObject = object.read()?;
        ensure!(!pod.spec.containers.is_empty(), "{file}: the pod has no spec.containers");
        Ok((pod, object.read()?))
    }
}
