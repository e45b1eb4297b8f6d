//! Stepping a copy of the engine. Its reads go to the API server, and its writes go nowhere.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::inventory::Inventory;
use super::{Cluster, LookupFailed, succeeded, volumes, workloads};
use crate::engine::{Effect, EffectId, EffectKind, Engine, Input, Outcome, Reply};
use crate::explain::Simulation;
use crate::model::{Namespace, PodUid, SizeSources};
use crate::spark::{NoSize, Size};

/// Rounds of reads that one simulation may need: a driver is sized and a gang counted, and either can
/// follow another's release.
const READS: usize = 4;
pub(super) const READS_AT_ONCE: usize = 16;

/// A copy of the engine that has done all that a leader would do now.
pub struct Settled {
    pub simulation: Simulation,
    pub effects: Vec<Effect>,
    pub unread_events: Option<LookupFailed>,
}

impl Cluster {
    pub fn simulation(&self) -> Simulation {
        Simulation::new(self.engine.read(Clone::clone), Timestamp::now())
    }

    /// What a pod waits for is not written on it, so a cluster that was read once has to work that out.
    pub async fn settled(&self) -> Settled {
        let _only_one = self.simulating.lock().await;
        let mut simulation = block_in_place(|| self.simulation());
        let unread_events = self.heed_refusals(&mut simulation).await.err();
        let effects = self.simulate(&mut simulation, None).await;
        Settled { simulation, effects, unread_events }
    }

    /// Reads the Events of each namespace that has gated pods. If some cannot be read, it takes in the
    /// others and returns one failure. A running berth has its refusals in its engine.
    pub(super) async fn heed_refusals(
        &self,
        simulation: &mut Simulation,
    ) -> Result<(), LookupFailed> {
        if self.is_live() {
            return Ok(());
        }
        let waiting = simulation.engine.waiting().map(|(pod, _)| pod.id.namespace.clone());
        let namespaces: BTreeSet<_> = waiting.collect();
        let read = async |namespace| self.berths_events(&namespace).await;
        let mut lists = stream::iter(namespaces).map(read).buffered(READS_AT_ONCE);
        let mut outcome = Ok(());
        while let Some(events) = lists.next().await {
            outcome = outcome.and(events.map(|events| simulation.heed_refusals(events)));
        }
        outcome
    }

    /// Returns the effects that the engine would have. It stops early once `subject` is released.
    pub async fn simulate(
        &self,
        simulation: &mut Simulation,
        subject: Option<&PodUid>,
    ) -> Vec<Effect> {
        let Simulation { engine, now, .. } = simulation;
        let mut all = Vec::new();
        for _ in 0..READS {
            let effects = block_in_place(|| engine.start_reads(*now));
            if !self.answer_reads(engine, effects, &mut all, *now).await {
                break;
            }
        }
        for _ in 0..READS {
            let effects = block_in_place(|| engine.simulate(subject, *now));
            let is_release = |effect: &Effect| {
                Some(&effect.pod.uid) == subject && effect.kind.ungate().is_some()
            };
            if effects.iter().any(|(_, effect)| is_release(effect)) {
                all.extend(effects.into_iter().map(|(_, effect)| effect));
                break;
            }
            if !self.answer_reads(engine, effects, &mut all, *now).await {
                break;
            }
        }
        all
    }

    /// Adds the effects to `all`, and returns whether any was a read.
    async fn answer_reads(
        &self,
        engine: &mut Engine,
        effects: Vec<(EffectId, Effect)>,
        all: &mut Vec<Effect>,
        now: Timestamp,
    ) -> bool {
        let read = async |(id, effect)| (id, self.read_for_simulation(&effect).await, effect);
        let mut answers = stream::iter(effects).map(read).buffered(READS_AT_ONCE);
        let mut has_read = false;
        while let Some((id, outcome, effect)) = answers.next().await {
            if let Some(outcome) = outcome {
                engine.apply(Input::Done(id, outcome), now);
                has_read = true;
            }
            all.push(effect);
        }
        has_read
    }

    pub(super) async fn read_size(
        &self,
        namespace: &Namespace,
        sources: &SizeSources,
    ) -> Result<Box<Size>, NoSize> {
        if let Some(client) = self.client() {
            return workloads::read_size(&client, namespace, sources).await;
        }
        let none = Inventory::default();
        workloads::size_in_snapshot(self.inventory().unwrap_or(&none), namespace, sources)
    }

    /// `None` unless the effect is a read.
    async fn read_for_simulation(&self, Effect { pod, kind }: &Effect) -> Option<Outcome> {
        let read = match (kind, self.client()) {
            (EffectKind::ReadSize(sources), _) => {
                workloads::size_reply(self.read_size(&pod.namespace, sources).await)
            }
            (EffectKind::CountFinished(gang), Some(client)) => {
                succeeded::count(&client, gang).await
            }
            (EffectKind::CountFinished(gang), None) => {
                Ok(Reply::Finished(self.inventory()?.succeeded.of(gang)))
            }
            (EffectKind::ReadVolumes(claims), Some(client)) => {
                volumes::read(&client, pod, claims).await
            }
            (EffectKind::ReadVolumes(_), None) => Ok(Reply::Volumes(Vec::new())),
            _ => return None,
        };
        Some(read.map_or_else(|failure| failure, Outcome::Ok))
    }
}
