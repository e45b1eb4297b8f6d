//! `berth queues`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::flags::ClusterFlags;
use super::output::{self, BOLD, ReportFlags, print, table};
use crate::engine::{Effect, EffectKind, PodEvent};
use crate::explain::queues::{self, QueueApplications, QueueSummary};
use crate::explain::{Application, age, in_words};
use crate::model::Resources;
use crate::model::syntax::{self, Counted, Quoted};
use crate::quota::Standing;
use crate::webhook::Via;

#[derive(Args)]
#[command(after_help = "Examples:
  berth queues
  berth queues root.etl -o json
  berth queues --demo users.bo")]
pub struct Queues {
    /// A queue, to see the applications that hold its quota and those in line
    queue: Option<String>,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Serialize)]
struct OneQueue<'a> {
    #[serde(flatten)]
    summary: &'a QueueSummary,
    #[serde(flatten)]
    applications: QueueApplications,
}

impl Queues {
    pub async fn run(self) -> Result<()> {
        let (cluster, _) = self.cluster.read(Via::Both).await?;
        ensure!(
            cluster.has_queues(),
            "the policy has no queues; give them with --config or --queues"
        );
        let settled = cluster.settled().await;
        warn_of_unsized_drivers(&settled.effects);
        if let Some(failure) = settled.unread_events {
            output::eprint(output::plain(&format!(
                "warning: the figures take every pod that fits to start, even if berth is refused \
                 its release: {failure}"
            )));
        }
        let engine = settled.simulation.engine;
        let all = queues::summaries(&engine);
        let Some(name) = &self.queue else {
            return if self.report.is_json() {
                output::json(&json!({"queues": all}))
            } else {
                show_tree(all.iter())
            };
        };
        let summary = find(&all, name.trim())?;
        let one = OneQueue { summary, applications: queues::applications(&engine, &summary.name) };
        if self.report.is_json() {
            return output::json(&one);
        }
        show_tree(all.iter().filter(|queue| queue.name.is_within(&summary.name)))?;
        show_applications(&one)
    }
}

/// berth may know a size that this command cannot read, and then the figures differ from the leader's.
fn warn_of_unsized_drivers(effects: &[Effect]) {
    let mut drivers = effects.iter().filter_map(|Effect { pod, kind }| match kind {
        EffectKind::Event(PodEvent::SizeUnknown(cause) | PodEvent::SizeForbidden(cause)) => {
            Some((pod, cause))
        }
        _ => None,
    });
    if let Some((first, cause)) = drivers.next() {
        output::eprint(output::plain(&format!(
            "warning: the figures may lack the executors of {}, such as {}/{}: {cause}",
            Counted(1 + drivers.count(), "waiting Spark driver"),
            first.namespace,
            first.name(),
        )));
    }
}

fn find<'a>(all: &'a [QueueSummary], name: &str) -> Result<&'a QueueSummary> {
    let is_named = |queue: &&QueueSummary| {
        [&*queue.name, queue.name.trim_start_matches("root.")]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    all.iter().find(is_named).with_context(|| {
        let names = || all.iter().map(|queue| &*queue.name);
        let leaf = || names().find(|own| own.rsplit('.').next() == Some(name));
        let hint = leaf().or_else(|| syntax::closest(name, names())).map_or_else(
            || "a queue that is made on demand exists only while it has pods".into(),
            |likely| format!("did you mean {likely}?"),
        );
        format!("there is no queue {}; {hint}", Quoted(name))
    })
}

fn show_tree<'a>(queues: impl Iterator<Item = &'a QueueSummary>) -> Result<()> {
    let row = |queue: &QueueSummary| {
        let state = if queue.state == Standing::Draining { " (draining)" } else { "" };
        let limit = queue.max_applications.map(|max| format!(" of {max}")).unwrap_or_default();
        let waiting =
            format!("{}, {}", Counted(queue.waiting_pods, "pod"), queue.waiting.in_words());
        let mut used = if queue.applications == 0 { "none".into() } else { queue.used.in_words() };
        if queue.booked != Resources::default() {
            used = format!("{used} (and {} booked)", queue.booked.in_words());
        }
        [
            format!("{}{state}", queue.name),
            used,
            queue.guaranteed.in_words(),
            queue.max.in_words(),
            format!("{}{limit}", queue.applications),
            if queue.waiting_pods == 0 { "none".into() } else { waiting },
        ]
    };
    table(["QUEUE", "USED", "GUARANTEED", "MAX", "APPS", "WAITING"], queues.map(row))
}

fn heading(text: &str) -> Result<()> {
    output::styled(&format!("\n{BOLD}{text}{BOLD:#}"))
}

fn show_applications(OneQueue { summary, applications }: &OneQueue<'_>) -> Result<()> {
    let cells = |one: &Application| {
        [
            format!("{}/{}", one.namespace, one.name),
            one.queue.as_deref().unwrap_or_default().to_owned(),
            one.user.as_deref().unwrap_or_default().to_owned(),
            one.pods.to_string(),
            one.resources.in_words(),
        ]
    };
    let personal: Vec<_> = summary.limits.iter().filter(|limit| limit.holder().is_some()).collect();
    if !personal.is_empty() {
        heading("Limits on users and groups")?;
        personal.iter().try_for_each(|limit| print(&output::plain(&limit.in_words())))?;
    }
    if !applications.holders.is_empty() {
        heading("Holding quota")?;
        table(
            ["APPLICATION", "QUEUE", "USER", "PODS", "HOLDS"],
            applications.holders.iter().map(cells),
        )?;
    }
    if !applications.line.is_empty() {
        heading("In line")?;
        let rows = applications.line.iter().map(|one| {
            let [name, queue, user, pods, needs] = cells(&one.application);
            let age = one.since.map(|since| age(since, Timestamp::now())).unwrap_or_default();
            [name, queue, user, pods, needs, in_words(one.reason).into(), age]
        });
        table(["APPLICATION", "QUEUE", "USER", "PODS", "NEEDS", "WAITS FOR", "AGE"], rows)?;
    }
    Ok(())
}
