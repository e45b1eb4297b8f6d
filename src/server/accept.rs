//! What happens to a new connection: a count against the limit, and perhaps a TLS handshake.

use std::future::{Ready, ready};
use std::io;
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

#[derive(Clone)]
pub struct Capped {
    places: Arc<Semaphore>,
    refused: Counter,
}

impl Capped {
    pub fn new(limit: usize, refused: Counter) -> Self {
        Self { places: Arc::new(Semaphore::new(limit)), refused }
    }
}

impl<S> Accept<TcpStream, S> for Capped {
    type Stream = TcpStream;
    /// The service lives as long as its connection, and so does the permit in it.
    type Service = AddExtension<S, Arc<OwnedSemaphorePermit>>;
    type Future = Ready<io::Result<(TcpStream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            self.refused.inc();
            return ready(Err(io::ErrorKind::ConnectionRefused.into()));
        };
        // Nagle's delay would sit inside the scheduler's serial loop.
        ready(
            stream.set_nodelay(true).map(|()| (stream, Extension(Arc::new(place)).layer(service))),
        )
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
