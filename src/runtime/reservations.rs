//! Watches Reservations and writes their status, one at a time.
//!
//! Planning can be slow, so it has its own task and takes the engine's lock only to hand over.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use kube::api::{Api, Patch, PatchParams, PostParams};
use kube::runtime::watcher::Event;
use tokio::sync::SetOnce;
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout, timeout_at};

use super::resource::Partial;
use super::{Cluster, describe};
use crate::engine::{Input, Standing};
use crate::model::{ReservationId, Uid};
use crate::reservation::resource::{Object, Phase, Status};
use crate::reservation::{PlanningContext, ReservationStore};
use crate::wire::write;

/// How often the decided Reservations are reviewed. One that is new or edited is decided at once.
const TICK: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// For an object whose status the API server refuses.
const RETRY_AFTER: Duration = Duration::from_secs(30);

struct ReservationController<'a> {
    cluster: &'a Cluster,
    client: &'a Client,
    store: ReservationStore,
    context: PlanningContext,
    /// While a list is under way: those that it has not shown yet.
    unlisted: Option<BTreeSet<Uid>>,
    retry_at: HashMap<Uid, Instant>,
}

/// Only the leader writes.
pub async fn follow(cluster: Arc<Cluster>, client: Client, listed: Arc<SetOnce<()>>) {
    let (cluster, client, listed) = (&*cluster, &client, &*listed);
    let mut events = pin!(super::watch::events::<Object>(client, None));
    let context = cluster.planning_context();
    let mut controller = ReservationController {
        cluster,
        client,
        store: ReservationStore::default(),
        context,
        unlisted: None,
        retry_at: HashMap::new(),
    };
    // `None` until the first review as leader. That books the occurrences of older cron Reservations,
    // which go before new ones.
    let mut next_review = None;
    let mut wake = Instant::now();
    loop {
        let mut next = timeout_at(wake, events.next()).await.ok().flatten();
        while let Some(event) = next {
            match event {
                Ok(event) => controller.take(event, listed),
                // berth becomes ready without a list only if the CRD is absent.
                Err(error) if cluster.is_absent::<Object>(&error) => _ = listed.set(()),
                Err(_) => {}
            }
            next = events.next().now_or_never().flatten();
        }
        if cluster.may_decide().is_err() || controller.unlisted.is_some() {
            next_review = None;
            wake = Instant::now() + TICK;
            continue;
        }
        if next_review.is_none_or(|due| due <= Instant::now()) {
            controller.review_decided().await;
            next_review = Some(Instant::now() + TICK);
        }
        let has_decided = controller.decide_next().await;
        wake = next_review.filter(|_| !has_decided).unwrap_or_else(Instant::now);
    }
}

impl ReservationController<'_> {
    fn take(&mut self, event: Event<Partial<Object>>, listed: &SetOnce<()>) {
        match event {
            Event::Init => self.unlisted = Some(self.store.in_order().into_iter().collect()),
            Event::Apply(partial) | Event::InitApply(partial) => {
                if let Some(unlisted) = &mut self.unlisted {
                    unlisted.remove(&partial.object.metadata.uid);
                }
                self.apply(*partial.object);
            }
            Event::Delete(partial) => self.remove(&partial.object.metadata.uid),
            Event::InitDone => {
                for uid in self.unlisted.take().unwrap_or_default() {
                    self.remove(&uid);
                }
                listed.set(()).ok();
            }
        }
    }

    fn apply(&mut self, object: Object) {
        let uid = object.metadata.uid.clone();
        self.store.apply(object, &self.context, Timestamp::now());
        publish(self.cluster, &self.store, &uid);
    }

    fn remove(&mut self, uid: &Uid) {
        let Some(gone) = self.store.remove(uid) else { return };
        self.cluster.engine.apply(Input::Reservation(name_of(&gone.object), None));
        // A list may have shown a new one of the same name already.
        let is_namesake = |object: &&Object| name_of(object) == name_of(&gone.object);
        let namesake = self
            .unlisted
            .is_none()
            .then(|| self.store.objects().find(is_namesake).cloned())
            .flatten();
        if let Some(object) = namesake {
            self.apply(object);
        }
    }

    /// Returns whether there was one to decide.
    async fn decide_next(&mut self) -> bool {
        let Some(uid) = self.store.next_to_decide(|uid| !self.retry_at.contains_key(uid)) else {
            return false;
        };
        self.context = self.cluster.planning_context();
        self.review(&uid, None).await;
        if !self.is_decided(&uid) {
            // It is tried again after the next review, and not in a tight loop.
            self.retry_at.entry(uid).or_insert_with(Instant::now);
        }
        true
    }

    fn is_decided(&self, uid: &Uid) -> bool {
        self.store.get(uid).is_some_and(|(entry, _)| entry.is_decided())
    }

    async fn review_decided(&mut self) {
        self.retry_at.retain(|_, until| *until > Instant::now());
        let mut uids = self.store.in_order();
        uids.retain(|uid| self.is_decided(uid) && !self.retry_at.contains_key(uid));
        if uids.is_empty() {
            return;
        }
        self.context = self.cluster.planning_context();
        let (of_nodes, shortages): (_, HashMap<_, _>) = self.cluster.engine.read(|engine| {
            let shortages = engine.shortages().map(|(id, lack)| (id.clone(), lack.to_owned()));
            (engine.capacity_to_book(), shortages.collect())
        });
        self.store.note_capacity(&of_nodes, Timestamp::now());
        self.store.note_lasting_pods(&self.context, Timestamp::now());
        for uid in uids {
            let Some((entry, _)) = self.store.get(&uid) else { continue };
            let shortage = shortages.get(&name_of(&entry.object));
            self.review(&uid, shortage.map(String::as_str)).await;
        }
    }

    async fn review(&mut self, uid: &Uid, shortage: Option<&str>) {
        let review = || self.store.review(uid, &self.context, shortage, Timestamp::now());
        if let Some(status) = block_in_place(review) {
            self.write(uid, status).await;
        }
    }

    /// Returns only once we know what is stored, since the next decision depends on it.
    async fn write(&mut self, uid: &Uid, status: Status) {
        let Some((entry, _)) = self.store.get(uid) else { return };
        let (metadata, before) = (entry.object.metadata.clone(), entry.status.clone());
        let api =
            Api::<Partial<Object>>::namespaced_with(self.client.clone(), &metadata.namespace, &());
        let patch = Patch::Merge(write::reservation_status(
            metadata.resource_version,
            &entry.object.status,
            &status,
        ));
        let cause = match timeout(
            WRITE_TIMEOUT,
            api.patch_status(&metadata.name, &PatchParams::default(), &patch),
        )
        .await
        {
            Ok(Ok(written)) => {
                self.apply(*written.object);
                let events = Api::namespaced(self.client.clone(), &metadata.namespace);
                for event in
                    write::reservation_events(&metadata, &before, &status, Timestamp::now())
                {
                    timeout(WRITE_TIMEOUT, events.create(&PostParams::default(), &event))
                        .await
                        .ok();
                }
                return;
            }
            Ok(Err(kube::Error::Api(refusal)))
                if refusal.is_not_found() || refusal.is_conflict() =>
            {
                None
            }
            Ok(Err(error)) => Some(describe(&error)),
            Err(late) => Some(late.to_string()),
        };
        if let Some(cause) = cause {
            tracing::warn!(
                namespace = &*metadata.namespace,
                reservation = &*metadata.name,
                cause,
                "a write failed"
            );
            self.cluster.metrics.write_errors.inc();
            self.retry_at.insert(uid.clone(), Instant::now() + RETRY_AFTER);
        }
        // The write may have landed unanswered, so nothing more is planned until that is known.
        let read = async || anyhow::Ok(timeout(WRITE_TIMEOUT, api.get_opt(&metadata.name)).await??);
        let for_ever = ConstantBuilder::new().with_delay(TICK).without_max_times();
        let Ok(found) = read.retry(for_ever).await else { return };
        match found.filter(|partial| partial.object.metadata.uid == *uid) {
            Some(partial) => self.apply(*partial.object),
            None => self.remove(uid),
        }
    }
}

/// Tells the engine how a Reservation stands.
pub fn publish(cluster: &Cluster, store: &ReservationStore, uid: &Uid) {
    let Some((entry, booking)) = store.get(uid) else { return };
    let standing = match (booking, entry.status.phase) {
        (Some(booking), _) => Standing::Booked(booking.clone()),
        (None, Some(phase @ (Phase::Rejected | Phase::Cancelled))) => {
            let failed = entry.status.conditions.iter().filter(|one| one.status != "True");
            let why: Vec<_> = failed.map(|one| one.message.as_str()).collect();
            Standing::Refused { how: phase.to_string().to_lowercase(), why: why.join("; ") }
        }
        (None, _) => Standing::Undecided,
    };
    cluster.engine.apply(Input::Reservation(name_of(&entry.object), Some(standing)));
}

fn name_of(object: &Object) -> ReservationId {
    ReservationId {
        namespace: object.metadata.namespace.clone(),
        name: object.metadata.name.clone(),
    }
}
