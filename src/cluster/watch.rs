//! Lists and watches, applied to the ledger.

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use tokio::sync::SetOnce;

use super::resource::{Listed, Served, Slim};
use super::{Cluster, describe};
use crate::model::object::{GameServerObject, NamespaceObject, NodeObject, PodObject};

pub async fn follow_all(cluster: Arc<Cluster>, client: Client) {
    let listed @ [nodes, pods, namespaces, game_servers] = &[const { SetOnce::const_new() }; 4];
    let ready = async {
        for list in listed {
            list.wait().await;
        }
        cluster.reservations_listed.wait().await;
        cluster.listed.set(()).ok();
        tracing::info!("ready");
    };
    let follow_pods = async {
        // A pod is grouped by its GameServer's Fleet as it arrives.
        game_servers.wait().await;
        loop {
            tokio::select! {
                biased;
                () = cluster.relist_pods.notified() => {}
                () = follow::<PodObject>(&cluster, &client, pods) => return,
            }
        }
    };
    tokio::join!(
        follow::<NodeObject>(&cluster, &client, nodes),
        follow::<NamespaceObject>(&cluster, &client, namespaces),
        follow::<GameServerObject>(&cluster, &client, game_servers),
        follow_pods,
        ready,
    );
}

async fn follow<T: Listed>(cluster: &Cluster, client: &Client, listed: &SetOnce<()>) {
    let config =
        watcher::Config { field_selector: T::FIELD_SELECTOR.map(Into::into), ..Default::default() }
            .page_size(super::pages::PAGE);
    let mut events = pin!(watcher(Api::<Slim<T>>::all(client.clone()), config).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => cluster.change(|state, _| state.ledger.begin_list(T::KIND)),
            Ok(Event::Apply(slim) | Event::InitApply(slim)) => {
                let mut facts = slim.object.into();
                cluster.change(|state, now| {
                    T::trim(&mut facts, &state.policy);
                    T::apply(facts, &mut state.ledger, now);
                });
            }
            Ok(Event::Delete(slim)) => {
                cluster.change(|state, now| slim.object.remove(&mut state.ledger, now))
            }
            Ok(Event::InitDone) => {
                cluster.change(|state, now| state.ledger.end_list(T::KIND, now));
                tracing::info!(resource = T::PLURAL, "listed");
                cluster.metrics.lists.get_or_create(&[("resource", T::PLURAL)]).inc();
                listed.set(()).ok();
            }
            Err(error) => cluster.watch_failed::<T>(&error, listed),
        }
    }
}

impl Cluster {
    pub(super) fn watch_failed<T: Served>(&self, error: &watcher::Error, listed: &SetOnce<()>) {
        if T::IS_OPTIONAL {
            listed.set(()).ok();
        }
        if !(T::IS_OPTIONAL && is_absent(error)) {
            tracing::warn!(resource = T::PLURAL, cause = describe(error), "watch failed; retrying");
            self.metrics.watch_errors.get_or_create(&[("resource", T::PLURAL)]).inc();
        }
    }
}

fn is_absent(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) if status.code == 404)
}
