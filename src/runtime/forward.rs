//! Handing a review to the leader.
//!
//! Only one replica can charge a pod that names its node, or a resize: two would each approve the
//! same room. With no leader to ask, a replica judges from its own cache, so that no pod is refused
//! for a change of leader.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use http::Request;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::time::timeout;

use super::{Cluster, cannot, describe, install};

/// Leaves time to answer a webhook that fails open, which is given 2 s.
const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Leader {
    /// The leader's TLS listener, as the Lease reports it.
    address: Mutex<Option<SocketAddr>>,
    connection: Mutex<Option<(SocketAddr, Client)>>,
}

impl Leader {
    pub fn set_address(&self, address: Option<SocketAddr>) {
        *self.address.lock() = address;
    }

    async fn client(&self, address: SocketAddr, api: Client) -> Result<Client> {
        if let Some((_, client)) = self.connection.lock().as_ref().filter(|(to, _)| *to == address)
        {
            return Ok(client.clone());
        }
        // The webhooks' caBundle has the CA of berth's certificates, whoever issues them.
        let webhooks = Api::<MutatingWebhookConfiguration>::all(api).get(install::NAME).await;
        let webhooks = webhooks.map_err(cannot("read the webhook configuration"))?.webhooks;
        let bundle =
            webhooks.into_iter().flatten().find_map(|webhook| webhook.client_config.ca_bundle);
        let bundle = bundle.context("the webhooks have no caBundle")?;
        let authorities =
            CertificateDer::pem_slice_iter(&bundle.0).map(|one| one.map(|der| der.to_vec()));

        let mut config = kube::Config::new(format!("https://{address}").parse()?);
        config.root_cert = Some(authorities.collect::<Result<_, _>>()?);
        config.tls_server_name = Some(install::HOSTS[0].into());
        config.default_retry = false;
        let client = Client::try_from(config)?;
        *self.connection.lock() = Some((address, client.clone()));
        Ok(client)
    }
}

impl Cluster {
    /// The leader's answer. `None` if this replica has to judge for itself.
    pub async fn ask_leader(&self, review: &[u8]) -> Option<Bytes> {
        let leader = &self.leadership.forward;
        let address = (*leader.address.lock()).filter(|_| !self.leadership.fence.holds())?;
        let asking = async {
            let api = self.client().context("there is no cluster")?;
            let client = leader.client(address, api).await?;
            let request = Request::post("/mutate?forwarded=true").body(review.to_vec())?;
            anyhow::Ok(client.request_text(request).await?)
        };
        match timeout(TIMEOUT, asking).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(answer) => Some(answer.into()),
            Err(error) => {
                tracing::warn!(
                    cause = describe(&*error),
                    "cannot ask the leader; judging from this replica's cache"
                );
                // The CA may have changed.
                *leader.connection.lock() = None;
                None
            }
        }
    }
}
