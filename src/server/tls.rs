//! The TLS listener. A client certificate is optional, since the API server sends none.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::middleware::AddExtension;
use axum_server::accept::{Accept, NoDelayAcceptor};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures::future::BoxFuture;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tower::Layer;

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("{}: not a usable {what}: {cause}", file.display())]
pub struct BadTlsFile {
    file: PathBuf,
    what: &'static str,
    cause: String,
}

fn blame<E: ToString>(file: &Path, what: &'static str) -> impl Fn(E) -> BadTlsFile {
    move |cause| BadTlsFile { file: file.into(), what, cause: cause.to_string() }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, BadTlsFile> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(blame(file, "PEM certificate"))
}

pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

impl Files {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        [&self.cert, &self.key]
            .into_iter()
            .chain(&self.client_ca)
            .map(|file| std::fs::read(file).ok())
            .collect()
    }

    fn load(&self) -> Result<Arc<ServerConfig>, BadTlsFile> {
        load(&self.cert, &self.key, self.client_ca.as_deref()).map(Arc::new)
    }

    /// The configuration, and a task that keeps it equal to the last good files.
    pub fn follow(self) -> Result<(RustlsConfig, impl Future<Output = ()>), BadTlsFile> {
        let mut seen = self.contents();
        let config = RustlsConfig::from_config(self.load()?);
        Ok((config.clone(), async move {
            loop {
                tokio::time::sleep(POLL).await;
                if std::mem::replace(&mut seen, self.contents()) == seen {
                    continue;
                }
                match self.load() {
                    Ok(new) => {
                        config.reload_from_config(new);
                        tracing::info!("the certificates are reloaded");
                    }
                    Err(bad) => tracing::warn!("{bad}; the last good certificates stay in use"),
                }
            }
        }))
    }
}

fn load(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig, BadTlsFile> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and kube uses it too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(file) => {
            let mut roots = RootCertStore::empty();
            for authority in certificates(file)? {
                roots.add(authority).map_err(blame(file, "CA certificate"))?;
            }
            let builder =
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
            builder.allow_unauthenticated().build().map_err(blame(file, "CA certificate"))?
        }
    };
    let private = PrivateKeyDer::from_pem_file(key).map_err(blame(key, "PEM private key"))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(blame(cert, "certificate"))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(cert)?, private)
        .map_err(blame(key, "key for the certificate"))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

/// Whether the connection showed a certificate, which the handshake has then verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TrustedClient(pub bool);

type Handshake = RustlsAcceptor<NoDelayAcceptor>;

#[derive(Clone)]
pub struct Acceptor(Handshake);

impl Acceptor {
    pub fn new(config: RustlsConfig) -> Self {
        Self(RustlsAcceptor::new(config).acceptor(NoDelayAcceptor))
    }
}

impl<S: Send + 'static> Accept<TcpStream, S> for Acceptor {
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
