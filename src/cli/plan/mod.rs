//! `berth plan`.

mod timeline;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::files::read_objects;
use super::flags::{OfflineFlags, PolicyFlags};
use super::output::print;
use crate::model::Resources;
use crate::reservation::resource::{self, Object};
use crate::reservation::{PlanningContext, ReservationStore, Tick, seconds};
use crate::runtime::Cluster;
use crate::webhook::Via;
use timeline::Row;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Svg,
}

#[derive(Args)]
#[command(after_help = "Example:
  berth plan -f reservations.yaml --capacity cpu=100,memory=400Gi")]
pub struct Plan {
    /// Reservations in YAML or JSON, planned in order; `-` is standard input
    #[arg(short = 'f', long, env = "BERTH_FILENAME", value_name = "FILE")]
    filename: PathBuf,
    /// What there is to book, such as cpu=100,memory=400Gi [default: the policy's, or the snapshot's]
    #[arg(long, env = "BERTH_CAPACITY", value_name = "PAIRS", value_parser = Resources::from_pairs)]
    capacity: Option<Resources>,
    /// The grid on which things start [default: the policy's, or 1m]
    #[arg(long, env = "BERTH_STEP", value_name = "TIME", value_parser = step)]
    step: Option<Tick>,
    /// Plan as if it were this time, such as 2027-01-01T00:00:00Z
    #[arg(long, env = "BERTH_NOW", value_name = "TIME")]
    now: Option<Timestamp>,
    /// The form of the result
    #[arg(short, long, env = "BERTH_OUTPUT", value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    offline: OfflineFlags,
}

fn step(text: &str) -> Result<Tick> {
    let step = seconds(text)?;
    ensure!(step > 0, "the least is 1s");
    Ok(step)
}

impl Plan {
    fn context(&self) -> Result<PlanningContext> {
        let (mut policy, _) = self.policy.load(&self.offline)?;
        let settings = &mut policy.reservations;
        if let Some(step) = self.step {
            settings.step = step;
        }
        if self.capacity.is_some() {
            settings.capacity.clone_from(&self.capacity);
        }
        let context =
            Cluster::fixed(policy, Via::Both, self.offline.snapshot()?.unwrap_or_default())
                .planning_context();
        let is_known = context.capacity != Resources::default() || context.queues.is_some();
        ensure!(
            is_known,
            "there is nothing to book; give --capacity, such as cpu=100,memory=400Gi, or --snapshot"
        );
        Ok(context)
    }

    /// A name that comes again is an update. Who may book is not checked.
    pub fn run(self) -> Result<()> {
        let context = self.context()?;
        let now = self.now.unwrap_or_else(Timestamp::now);
        let file = self.filename.display();
        let objects = read_objects(&self.filename)?;
        let mut store = ReservationStore::default();
        ensure!(!objects.is_empty(), "{file} holds no Reservation");
        let (mut items, mut rows) = (Vec::new(), Vec::<Row>::new());
        for (number, source) in (1..).zip(objects) {
            ensure!(
                source.kind == resource::KIND,
                "{file}: object {number} is a {:?}; give Reservations",
                source.kind
            );
            let (mut whole, mut object): (Value, Object) = (source.read()?, source.read()?);
            let metadata = &mut object.metadata;
            let namespace = metadata.namespace.or_default();
            let name = if metadata.name.is_empty() {
                format!("{namespace}/{number}")
            } else {
                format!("{namespace}/{}", metadata.name)
            };
            let uid = name.as_str().into();
            metadata.uid.clone_from(&uid);
            let is_update = store.get(&uid).is_some();
            let status = store.plan(object, &context, now).context("the time is out of range")?;
            whole["status"] = json!(status);
            if is_update {
                rows.retain(|row| row.name != name);
            }
            rows.push(Row {
                name,
                booking: store.get(&uid).and_then(|(_, booking)| booking.cloned()),
                status,
            });
            items.push(whole);
        }
        print(&match self.output {
            Format::Json => {
                format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}))
            }
            Format::Text => timeline::text(&rows, &context.capacity),
            Format::Svg => timeline::svg(&rows, &context.capacity),
        })
    }
}
