//! The status page. It has no script, and `maud` escapes every name from the cluster.
//!
//! Each view copies what it shows under the lock, and is drawn after letting go of it.

mod bookings;
mod gangs;
mod parts;
mod pod;
mod preemption;
mod queues;
mod spread;
mod waiting;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use maud::html;
use parts::{Choice, frame, notices};
pub use pod::pod;

use super::reply::HttpError;
use crate::explain::queues::summaries;
use crate::model::syntax::Counted;
use crate::runtime::{Cluster, Handle};

pub async fn overview(
    State(cluster): State<Arc<Cluster>>,
    Query(choice): Query<Choice>,
) -> Response {
    if let Err(not_ready) = cluster.may_admit() {
        let main = html! { (notices(&cluster)) section { h1 { (not_ready) } } };
        return (HttpError::from(not_ready).status(), frame("berth", "", &choice, &main))
            .into_response();
    }
    let nodes = cluster.engine.admission_view().objects.nodes().len();
    let settled = if cluster.is_live() {
        None
    } else {
        Some(Handle::new(cluster.settled().await.simulation.engine))
    };
    let engine = settled.as_ref().unwrap_or(&cluster.engine);
    let main = tokio::task::block_in_place(|| {
        let all_queues = engine.read(summaries);
        html! {
            h1.unseen { "Status" }
            (notices(&cluster))
            section #spreading tabindex="-1" { h2 { "Spreading" } (spread::view(&cluster, choice.group.as_deref())) }
            div.pair {
                section #queues tabindex="-1" { h2 { "Queues" } (queues::view(&all_queues)) }
                section #waiting tabindex="-1" { h2 { "Waiting" } (waiting::view(engine, &choice)) }
                section #gangs tabindex="-1" { h2 { "Gangs" } (gangs::view(engine, &choice)) }
                section #preemption tabindex="-1" { h2 { "Preemption" } (preemption::view(engine, &choice)) }
            }
            section #reservations tabindex="-1" { h2 { "Reservations" } (bookings::view(&cluster)) }
        }
    });
    frame("berth", &format!("{},", Counted(nodes, "node")), &choice, &main)
}
