//! The TLS listener's certificates, kept current.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum_server::tls_rustls::RustlsConfig;
use tokio::time::{sleep, timeout};

use super::tls_config::{Material, Pem};
use crate::certificates::expiry;
use crate::metrics::Metrics;
use crate::runtime::authority::{ApiFault, CaRotator};
use crate::runtime::{Cluster, install};

const FILE_POLL: Duration = Duration::from_millis(500);
const API_TIMEOUT: Duration = Duration::from_secs(20);

pub enum Source {
    Files { cert: PathBuf, key: PathBuf, client_ca: Option<PathBuf> },
    Managed(Box<CaRotator>),
}

impl Source {
    /// A configuration that stays equal to the last good certificates.
    pub async fn follow(mut self, cluster: Arc<Cluster>) -> Result<RustlsConfig> {
        let first = self.read(&cluster.metrics).await?;
        let config = RustlsConfig::from_config(first.load(&cluster.metrics)?);
        tokio::spawn(self.reload(first, config.clone(), cluster));
        Ok(config)
    }

    async fn reload(mut self, first: Material, config: RustlsConfig, cluster: Arc<Cluster>) {
        let (mut seen, metrics) = (Ok(first), &cluster.metrics);
        loop {
            match &mut self {
                Self::Managed(rotator) => rotator.until_due().await,
                Self::Files { .. } => sleep(FILE_POLL).await,
            }
            let found = match self.read(metrics).await {
                Err(error) if error.is::<ApiFault>() => {
                    tracing::warn!("{error}; retrying");
                    metrics.watch_errors.get_or_create(&[("resource", "certificates")]).inc();
                    continue;
                }
                found => found.map_err(|error| format!("{error:#}")),
            };
            if found == seen {
                continue;
            }
            seen = found;
            let found = seen.as_ref().map_err(|cause| anyhow!("{cause}"));
            let outcome = match found.and_then(|material| material.load(metrics)) {
                Ok(new) => {
                    config.reload_from_config(new);
                    tracing::info!("the certificates are reloaded");
                    "applied"
                }
                Err(bad) => {
                    tracing::warn!("{bad}; the last good certificates stay in use");
                    "refused"
                }
            };
            metrics.certificate_reloads.get_or_create(&[("outcome", outcome)]).inc();
        }
    }

    async fn read(&mut self, metrics: &Metrics) -> Result<Material> {
        match self {
            Self::Files { cert, key, client_ca } => Ok(Material {
                cert: Pem::of_file(cert)?,
                key: Pem::of_file(key)?,
                client_ca: client_ca.as_deref().map(Pem::of_file).transpose()?,
            }),
            Self::Managed(rotator) => {
                let round = timeout(API_TIMEOUT, rotator.reconcile()).await;
                let (bundle, serving) = round
                    .map_err(|_| ApiFault("the CA's Secret could not be read in time".into()))??;
                for (name, pair) in
                    [("ca", Some(&bundle.signer)), ("next_ca", bundle.next.as_ref())]
                {
                    metrics.set_expiry(name, pair.and_then(|ca| expiry(ca.certificate.as_bytes())));
                }
                let pem =
                    |text: String| Pem { origin: install::CA_SECRET.into(), bytes: text.into() };
                let client_ca = Some(pem(bundle.bundle()));
                Ok(Material { cert: pem(serving.certificate), key: pem(serving.key), client_ca })
            }
        }
    }
}
