//! `/metrics`. Levels are read from the state at each scrape, so they cannot drift from it.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use http::{StatusCode, header};
use jiff::Timestamp;
use strum::VariantNames;

use crate::engine::{Engine, Standing, Wait};
use crate::explain::queues::{self, QueueSummary};
use crate::metrics::level;
use crate::model::{Pod, Resources};
use crate::quota;
use crate::runtime::{Cluster, MEASURED_GROUPS};

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What is copied under the engine's lock.
struct Levels {
    assumed: usize,
    /// What each gated pod waits for, and its age in seconds.
    waits: Vec<(Wait, i64)>,
    unschedulable: usize,
    queues: Vec<QueueSummary>,
    pending_placeholders: usize,
    bound_placeholders: usize,
    reservations: Vec<Standing>,
    not_honoured: usize,
}

impl Levels {
    fn of(engine: &Engine, now: Timestamp) -> Self {
        let age = |pod: &Pod| Some(now.duration_since(pod.unbound.as_ref()?.created?).as_secs());
        let (mut pending_placeholders, mut bound_placeholders) = (0, 0);
        for (_, is_bound) in engine.placeholders() {
            if is_bound {
                bound_placeholders += 1;
            } else {
                pending_placeholders += 1;
            }
        }
        Self {
            assumed: engine.cache().assumed_pods(),
            waits: engine
                .waiting()
                .map(|(pod, wait)| (wait, age(pod).unwrap_or(0).max(0)))
                .collect(),
            unschedulable: engine.unschedulable().count(),
            queues: queues::summaries(engine),
            pending_placeholders,
            bound_placeholders,
            reservations: engine.reservations().map(|(_, standing)| standing.clone()).collect(),
            not_honoured: engine.shortages().count(),
        }
    }
}

fn set_reservations(cluster: &Cluster, all: &[Standing], now: Timestamp) {
    for state in Standing::VARIANTS {
        let count = all.iter().filter(|standing| <&str>::from(*standing) == *state).count();
        cluster.metrics.reservations.get_or_create(&[("state", *state)]).set(level(count));
    }
    let (mut booked, second) = (Resources::default(), now.as_second());
    for booking in all.iter().filter_map(Standing::booking) {
        booking.within(second..second + 1).for_each(|period| booked.add(&booking.amount(&period)));
    }
    cluster.metrics.set_booked(&booked);
}

pub async fn metrics(State(cluster): State<Arc<Cluster>>) -> impl IntoResponse {
    let now = Timestamp::now();
    let (levels, groups) =
        cluster.engine.read(|engine| (Levels::of(engine, now), engine.cache().spread_groups()));
    let (metrics, leads) = (&cluster.metrics, cluster.may_decide().is_ok());
    let policy = cluster.policy_status();
    metrics.set_policy(&policy.digest, !policy.errors.is_empty());
    metrics.set_queues(&levels.queues, now);
    if cluster.engine.policy().preemption().is_some() {
        let configured =
            levels.queues.iter().filter(|queue| queue.state == quota::Standing::Configured);
        configured.for_each(|queue| metrics.expect_preemption(queue));
    }
    metrics.gated_pods.set(level(levels.waits.len()));
    metrics.set_waiting(leads.then_some(&levels.waits));
    metrics.unschedulable_pods.set(level(levels.unschedulable));
    metrics.holds.set(level(levels.assumed));
    for (state, count) in
        [("pending", levels.pending_placeholders), ("bound", levels.bound_placeholders)]
    {
        metrics.placeholders.get_or_create(&[("state", state)]).set(level(count));
    }
    set_reservations(&cluster, &levels.reservations, now);
    metrics.reservations_not_honoured.set(level(levels.not_honoured));
    let skews = groups
        .iter()
        .take(MEASURED_GROUPS)
        .filter_map(|group| cluster.balance(group, |found| found.skew)?);
    metrics.worst_skew.set(skews.max().unwrap_or(0).into());
    metrics.leader.set(leads.into());
    let text = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(header::CONTENT_TYPE, FORMAT)], text))
}
