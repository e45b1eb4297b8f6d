//! Lists and watches, applied to the ledger.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use tokio::sync::SetOnce;

use super::resource::{Listed, Slim};
use super::{Cluster, describe};
use crate::model::object::{NamespaceObject, NodeObject, PodObject};

pub async fn follow_all(cluster: Arc<Cluster>, client: Client) {
    let listed @ [nodes, pods, namespaces] = &[const { SetOnce::const_new() }; 3];
    let ready = async {
        for list in listed {
            list.wait().await;
        }
        cluster.listed.store(true, Ordering::Release);
        tracing::info!("ready");
    };
    tokio::join!(
        follow::<NodeObject>(&cluster, &client, nodes),
        follow::<PodObject>(&cluster, &client, pods),
        follow::<NamespaceObject>(&cluster, &client, namespaces),
        ready,
    );
}

async fn follow<T: Listed>(cluster: &Cluster, client: &Client, listed: &SetOnce<()>) {
    let config =
        watcher::Config { field_selector: T::FIELD_SELECTOR.map(Into::into), ..Default::default() };
    let mut events = pin!(watcher(Api::<Slim<T>>::all(client.clone()), config).default_backoff());
    while let Some(event) = events.next().await {
        let now = Timestamp::now();
        match event {
            Ok(Event::Init) => cluster.ledger.lock().begin_list(T::KIND),
            Ok(Event::Apply(slim) | Event::InitApply(slim)) => {
                let facts = slim.object.into();
                T::apply(facts, &mut cluster.ledger.lock(), now);
            }
            Ok(Event::Delete(slim)) => slim.object.remove(&mut cluster.ledger.lock(), now),
            Ok(Event::InitDone) => {
                cluster.ledger.lock().end_list(T::KIND, now);
                listed.set(()).ok();
            }
            Err(error) => {
                tracing::warn!(
                    resource = T::PLURAL,
                    cause = describe(&error),
                    "watch failed; retrying"
                );
                cluster.metrics.watch_errors.get_or_create(&[("resource", T::PLURAL)]).inc();
            }
        }
    }
}
