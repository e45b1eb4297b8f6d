//! What happens to a new connection: a count against the limit, and perhaps a TLS handshake.

use std::future::{Ready, ready};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::middleware::AddExtension;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures::future::BoxFuture;
use prometheus_client::metrics::counter::Counter;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::Layer;

use crate::runtime::{Callers, Cluster};

/// Tenants' pods together get one in this many connections, so they cannot keep the API server out.
const TENANTS_SHARE: usize = 4;

/// Accepts connections up to a listener's limit.
#[derive(Clone)]
pub struct Capped {
    connections: Arc<Semaphore>,
    tenant_connections: Arc<Semaphore>,
    callers: Arc<Callers>,
    refused: Counter,
}

/// The caller on a connection. It holds the connection's permits until that closes.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    _permits: Arc<[OwnedSemaphorePermit]>,
}

impl Capped {
    pub fn new(limit: usize, cluster: &Cluster) -> Self {
        Self {
            connections: Semaphore::new(limit).into(),
            tenant_connections: Semaphore::new(limit.div_ceil(TENANTS_SHARE)).into(),
            callers: cluster.callers.clone(),
            refused: cluster.metrics.refused_connections.clone(),
        }
    }

    fn admit(&self, stream: &TcpStream) -> io::Result<Peer> {
        let address = stream.peer_addr()?.ip().to_canonical();
        let for_tenant = self.callers.suspects(address).then_some(&self.tenant_connections);
        let limits = for_tenant.into_iter().chain([&self.connections]);
        let Ok(permits) = limits.map(|limit| limit.clone().try_acquire_owned()).collect() else {
            self.refused.inc();
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        // Nagle's delay would sit inside the scheduler's serial loop.
        stream.set_nodelay(true)?;
        Ok(Peer { address, _permits: permits })
    }
}

impl<S> Accept<TcpStream, S> for Capped {
    type Stream = TcpStream;
    type Service = AddExtension<S, Peer>;
    type Future = Ready<io::Result<(TcpStream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(self.admit(&stream).map(|peer| (stream, Extension(peer).layer(service))))
    }
}

/// Whether the connection showed a certificate, which the handshake has then verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TrustedClient(pub bool);

type Handshake = RustlsAcceptor<Capped>;

#[derive(Clone)]
pub struct Tls(Handshake);

impl Tls {
    pub fn new(config: RustlsConfig, capped: Capped) -> Self {
        Self(RustlsAcceptor::new(config).acceptor(capped))
    }
}

impl<S: Send + 'static> Accept<TcpStream, S> for Tls {
    type Stream = <Handshake as Accept<TcpStream, S>>::Stream;
    type Service = AddExtension<<Handshake as Accept<TcpStream, S>>::Service, TrustedClient>;
    type Future = BoxFuture<'static, io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let handshake = self.0.accept(stream, service);
        Box::pin(async move {
            let (stream, service) = handshake.await?;
            let trusted = TrustedClient(stream.get_ref().1.peer_certificates().is_some());
            Ok((stream, Extension(trusted).layer(service)))
        })
    }
}
