//! Who may call each route. This matters because the extender verbs record holds, and
//! admission's answers show the policy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header;
use http::uri::Authority;

use super::accept::{Peer, TrustedClient};
use super::reply::HttpError;
use crate::runtime::Cluster;

pub async fn client_certificate(request: Request, next: Next) -> Result<Response, HttpError> {
    if request.extensions().get() != Some(&TrustedClient(true)) {
        return Err(HttpError::Forbidden(
            "this route needs a client certificate signed by --client-ca",
        ));
    }
    Ok(next.run(request).await)
}

pub async fn no_tenant(
    State(cluster): State<Arc<Cluster>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    match cluster.tenant_at(peer.address).await.map_err(HttpError::CallerUnknown)? {
        None => Ok(next.run(request).await),
        Some(pod) => {
            cluster.metrics.refused_callers.inc();
            Err(HttpError::Tenant(pod))
        }
    }
}

/// Stops DNS rebinding: a web page could reach a port-forward by pointing its own name at 127.0.0.1.
pub async fn local_host(
    State(listener): State<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let header =
        request.headers().get(header::HOST).map(|value| value.to_str().unwrap_or_default());
    let host = header.or(request.uri().authority().map(Authority::as_str));
    if listener.ip().is_loopback() && !host.is_none_or(is_local) {
        return Err(HttpError::Forbidden(
            "the Host header must be localhost or a loopback address",
        ));
    }
    Ok(next.run(request).await)
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
