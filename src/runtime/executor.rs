//! Steps the engine, and carries out its effects against the API server.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::api::{DRY_RUN, pod_api};
use super::{Cluster, describe, placeholders, resource_quota, succeeded, volumes, workloads};
use crate::engine::{Counts, Effect, EffectKind, Input, Outcome, PodEvent, Reply, Update};
use crate::model::{PodRef, ResourceVersion};
use crate::wire::write::{self, PodPatch, Target};

/// For all the requests of one effect. It is the longest that a webhook may take.
const EFFECT_TIMEOUT: Duration = Duration::from_secs(30);
const EXPIRY_PERIOD: Duration = Duration::from_secs(5);

impl Cluster {
    /// `client` sends only while this replica leads. Returns only if an effect has panicked.
    pub(super) async fn run_engine(self: Arc<Self>, client: Option<Client>) {
        let (mut running, mut counted) = (JoinSet::new(), Counts::default());
        let mut expiry = tokio::time::interval(EXPIRY_PERIOD);
        expiry.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let client = client.as_ref().filter(|_| self.leadership.may_step());
            let (effects, pause, counts) = self.engine.step(|engine, now| {
                let (effects, next) = match client {
                    Some(_) => (engine.step(now), engine.next_wakeup(now)),
                    None => (Vec::new(), engine.stand_by(now).then_some(now)),
                };
                for (queue, outcome) in engine.take_plan_outcomes() {
                    self.metrics.plan_ended(&queue, outcome);
                }
                let pause =
                    next.map(|next| next.duration_since(now).try_into().unwrap_or(Duration::ZERO));
                (effects, pause, engine.counts())
            });
            self.report_counts(counted, counts);
            counted = counts;
            for ((id, effect), client) in effects.into_iter().zip(client.into_iter().cycle()) {
                let (cluster, client) = (self.clone(), client.clone());
                running.spawn(async move {
                    let outcome = cluster.execute(&client, effect).await;
                    cluster.engine.apply(Input::Done(id, outcome));
                });
            }
            let until_due = async {
                match pause {
                    // A timer would round this up to a millisecond.
                    Some(Duration::ZERO) => tokio::task::yield_now().await,
                    Some(pause) => sleep(pause).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = self.engine.until_changed() => {}
                () = until_due => {}
                _ = expiry.tick() => self.engine.apply(Input::Expire),
                Some(done) = running.join_next() => if done.is_err() { return },
            }
        }
    }

    fn report_counts(&self, before: Counts, after: Counts) {
        self.metrics.bound_elsewhere.inc_by(after.bound_elsewhere - before.bound_elsewhere);
        self.metrics
            .partly_bound_gangs
            .inc_by(after.partly_bound_gangs - before.partly_bound_gangs);
        let expired = after.expired_assumptions - before.expired_assumptions;
        if expired > 0 {
            tracing::warn!(expired, "assumed pods expired without a binding or a failure");
            self.metrics.expired_holds.inc_by(expired);
        }
    }

    async fn execute(&self, client: &Client, Effect { pod, kind }: Effect) -> Outcome {
        let image = self.placeholder_image.as_deref();
        let answered = timeout(EFFECT_TIMEOUT, carry_out(client, &pod, &kind, image)).await;
        let outcome = match answered {
            Ok(Ok(reply)) => Outcome::Ok(reply),
            Ok(Err(failure)) => failure,
            Err(elapsed) => Outcome::Unknown(elapsed.to_string()),
        };
        let (namespace, pod) = (&*pod.namespace, &*pod.name());
        match (&kind, &outcome) {
            (EffectKind::Update(_, Update::Ungate(ungate)), Outcome::Ok(_)) => {
                tracing::debug!(namespace, pod, how = %ungate.release, "released");
                self.metrics.released(ungate);
            }
            (EffectKind::Evict(PodEvent::Preempted { own, .. }), Outcome::Ok(_)) => {
                self.metrics.preempted(own)
            }
            // An Event names nothing of another namespace, so the log has to.
            (EffectKind::Evict(PodEvent::Reclaimed(name)), Outcome::Ok(_)) => {
                tracing::info!(namespace, pod, reservation = %name.id, "reclaimed")
            }
            (EffectKind::Event(PodEvent::WouldPreempt(plan)), Outcome::Ok(_)) => {
                for (victim, queue) in &plan.victims {
                    let victim = format!("{}/{}", victim.namespace, victim.name());
                    tracing::info!(namespace, pod, victim, queue = &**queue, "would preempt");
                }
            }
            // The pod gets an Event if these keep failing.
            (
                EffectKind::ReadSize(_)
                | EffectKind::ReadVolumes(_)
                | EffectKind::Create(_)
                | EffectKind::CheckResourceQuota(_),
                _,
            )
            | (EffectKind::CreatePlaceholder(..), Outcome::Refused(_))
            | (_, Outcome::Ok(_) | Outcome::Conflict) => {}
            (EffectKind::Evict(_) | EffectKind::DryRunEviction, Outcome::Refused(cause)) => {
                tracing::info!(namespace, pod, cause, "eviction refused")
            }
            (_, Outcome::Refused(cause) | Outcome::Unknown(cause)) => {
                tracing::warn!(namespace, pod, cause, "a write failed");
                self.metrics.write_errors.inc();
            }
        }
        outcome
    }
}

async fn carry_out(
    client: &Client,
    pod: &PodRef,
    kind: &EffectKind,
    placeholder_image: Option<&str>,
) -> Result<Reply, Outcome> {
    match kind {
        EffectKind::Update(version, update) => {
            let mut version = *version;
            for mut one in write::patches(update) {
                one.body["metadata"]["resourceVersion"] = version.to_string().into();
                version = patch(client, pod, &one).await?;
            }
            return Ok(Reply::Written(version));
        }
        EffectKind::Annotate(pairs) => {
            _ = patch(client, pod, &write::annotations(pod, pairs)).await?
        }
        EffectKind::Event(event) => emit(client, pod, event).await?,
        EffectKind::OwnerEvent(owner, event) => {
            create_event(client, pod, &write::owner_event(pod, owner, event, Timestamp::now()))
                .await?
        }
        EffectKind::Evict(_) => evict(client, pod, PostParams::default()).await?,
        EffectKind::DryRunEviction => evict(client, pod, DRY_RUN).await?,
        EffectKind::FindVictims(search) => {
            let search = search.clone();
            let solved = tokio::task::spawn_blocking(move || search.solve()).await;
            return solved.map(Reply::Victims).map_err(|error| Outcome::Unknown(error.to_string()));
        }
        EffectKind::Create(resources) => workloads::create_all(client, pod, resources).await?,
        EffectKind::CheckResourceQuota(needed) => {
            resource_quota::check(client, pod, needed).await?
        }
        EffectKind::CreatePlaceholder(id, shape) => {
            placeholders::create(client, *id, shape, placeholder_image).await?
        }
        EffectKind::DeletePlaceholder => {
            placeholders::delete(client, pod).await.map_err(|error| outcome_of(&error))?
        }
        EffectKind::ReadSize(sources) => {
            return workloads::size_reply(
                workloads::read_size(client, &pod.namespace, sources).await,
            );
        }
        EffectKind::ReadVolumes(claims) => return volumes::read(client, pod, claims).await,
        EffectKind::CountFinished(gang) => return succeeded::count(client, gang).await,
    }
    Ok(Reply::Empty)
}

async fn patch(
    client: &Client,
    pod: &PodRef,
    patch: &PodPatch,
) -> Result<ResourceVersion, Outcome> {
    let dry_run = patch.target == Target::DryRun;
    let options =
        PatchParams { field_manager: Some("berth".into()), dry_run, ..PatchParams::default() };
    let pods = pod_api(client, &pod.namespace);
    let body = Patch::Merge(&patch.body);
    let written = if patch.target == Target::Status {
        pods.patch_status(&pod.name(), &options, &body).await
    } else {
        pods.patch(&pod.name(), &options, &body).await
    };
    Ok(written.map_err(|error| outcome_of(&error))?.object.metadata.resource_version)
}

async fn emit(client: &Client, pod: &PodRef, event: &PodEvent) -> Result<(), Outcome> {
    let (namespace, reason) = (&*pod.namespace, event.reason());
    tracing::info!(namespace, pod = &*pod.name(), reason, detail = event.to_string(), "event");
    create_event(client, pod, &write::event(pod, event, Timestamp::now())).await
}

async fn create_event(client: &Client, pod: &PodRef, event: &Event) -> Result<(), Outcome> {
    let events = Api::namespaced(client.clone(), &pod.namespace);
    events.create(&PostParams::default(), event).await.map(drop).map_err(|error| outcome_of(&error))
}

async fn evict(client: &Client, pod: &PodRef, post_options: PostParams) -> Result<(), Outcome> {
    let preconditions =
        Preconditions { uid: Some(pod.whole_uid().to_string()), resource_version: None };
    let delete_options = Some(DeleteParams::default().preconditions(preconditions));
    let options = EvictParams { delete_options, post_options };
    let evicted =
        Api::<Pod>::namespaced(client.clone(), &pod.namespace).evict(&pod.name(), &options).await;
    evicted.map(drop).map_err(|error| outcome_of(&error))
}

/// Only an answer in the 400s says for certain that nothing was written.
fn outcome_of(error: &kube::Error) -> Outcome {
    match error {
        kube::Error::Api(status) if is_conflict(status) => Outcome::Conflict,
        kube::Error::Api(status) if (400..500).contains(&status.code) => {
            Outcome::Refused(describe(error))
        }
        _ => Outcome::Unknown(describe(error)),
    }
}

fn is_conflict(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.is_not_found()
        || status.is_conflict()
        || causes
            .any(|cause| cause.field == "metadata.uid" || cause.reason == "NamespaceTerminating")
}
