//! Routes and listeners.

mod body;
mod guard;
mod reply;
pub mod tls;
mod verbs;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Router, middleware};
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use tower_http::catch_panic::CatchPanicLayer;

use crate::cluster::Cluster;
use crate::metrics;

/// Longer than Go's 90 s, so that the caller closes an idle connection first and loses no request.
const IDLE: Duration = Duration::from_mins(2);

type Routes = Router<Arc<Cluster>>;

/// What a listener serves, beside health.
pub enum Door {
    /// Everything, for callers on the same host.
    Plain,
    /// Admission, and the extender verbs to a client with a certificate.
    Tls(axum_server::tls_rustls::RustlsConfig),
    Metrics,
}

fn extender() -> Routes {
    Router::new()
        .route("/filter", post(verbs::filter))
        .route("/prioritize", post(verbs::prioritize))
        .route("/preempt", post(verbs::preempt))
}

fn routes(door: &Door, address: SocketAddr) -> Routes {
    let health = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    let admission = Router::new().route("/mutate", post(verbs::mutate));
    let metrics = Router::new().route("/metrics", get(scrape));
    match door {
        Door::Plain => (health.merge(admission).merge(extender()).merge(metrics))
            .layer(middleware::from_fn_with_state(address, guard::same_site)),
        Door::Tls(_) => health
            .merge(admission)
            .merge(extender().route_layer(middleware::from_fn(guard::client_certificate))),
        Door::Metrics => health.merge(metrics),
    }
}

pub async fn serve(
    door: Door,
    listener: TcpListener,
    cluster: Arc<Cluster>,
    handle: Handle<SocketAddr>,
) -> io::Result<()> {
    let routes = routes(&door, listener.local_addr()?).layer(CatchPanicLayer::new());
    let service = routes.with_state(cluster).into_make_service();
    listener.set_nonblocking(true)?;
    let mut server =
        axum_server::from_tcp(listener)?.handle(handle).first_request_timeout(body::PATIENCE);
    server.http_builder().http1().header_read_timeout(IDLE);
    server.http_builder().http2().keep_alive_interval(IDLE);
    // Nagle's delay would sit inside the scheduler's serial loop.
    match door {
        Door::Tls(config) => server.acceptor(tls::Acceptor::new(config)).serve(service).await,
        Door::Plain | Door::Metrics => server.acceptor(NoDelayAcceptor).serve(service).await,
    }
}

async fn readiness(State(cluster): State<Arc<Cluster>>) -> impl IntoResponse {
    if cluster.is_ready() { Ok("ok\n") } else { Err(reply::Failure::NotReady) }
}

async fn scrape(State(cluster): State<Arc<Cluster>>) -> impl IntoResponse {
    let (holds, gated, queues) = {
        let state = cluster.state.lock();
        let queues = state.gate.books().tree.all();
        let queues = queues
            .map(|(path, queue)| (path.clone(), queue.used.resources.clone(), queue.waiting.pods));
        (state.ledger.holds(), state.gate.gated(), queues.collect())
    };
    cluster.metrics.set_queues(queues);
    cluster.metrics.gated.set(metrics::level(gated));
    cluster.metrics.holds.set(metrics::level(holds));
    let format =
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    cluster
        .metrics
        .render()
        .map(|text| (format, text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
