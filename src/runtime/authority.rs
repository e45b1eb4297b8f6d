//! Keeps the CA in its Secret and the webhooks' `caBundle` equal to it.
//!
//! Every replica does this, and every write is versioned, so no leader is needed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::{describe, install, store, watch};
use crate::certificates::{CaBundle, CertifiedKey, Purpose, Schedule};

/// Watches start most rounds. Only the stages of a rotation go by the clock.
const SLOWEST_ROUND: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(5);

pub struct CaRotator {
    secrets: Api<Secret>,
    webhooks: Api<MutatingWebhookConfiguration>,
    schedule: Schedule,
    changes: BoxStream<'static, ()>,
    /// Whether the last round did all that it had to.
    is_settled: bool,
    issued: Option<Issued>,
}

/// This replica's serving certificate, whose key never leaves memory, and the CA that signed it.
struct Issued {
    signer: CertifiedKey,
    serving: CertifiedKey,
}

/// An API error. The certificates may still be good.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ApiFault(pub String);

fn failed(what: &'static str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| ApiFault(format!("cannot {what}: {}", describe(&error))).into()
}

fn bundle_in(secret: &Secret) -> Result<CaBundle> {
    let field = |key: &str| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
    CaBundle::read(field).map_err(|problem| {
        anyhow!("the Secret {} is damaged: {problem}; delete it for a new CA", install::CA_SECRET)
    })
}

fn is_published(ca_bundle: &CaBundle, webhooks: Option<&MutatingWebhookConfiguration>) -> bool {
    let bundle = Some(ByteString(ca_bundle.bundle().into()));
    let mut each = webhooks.into_iter().flat_map(|all| all.webhooks.iter().flatten());
    each.all(|webhook| webhook.client_config.ca_bundle == bundle)
}

impl CaRotator {
    pub fn new(client: Client, schedule: Schedule) -> Self {
        let secrets = Api::namespaced(client.clone(), install::NAMESPACE);
        let webhooks = Api::all(client);
        let each = [
            watch::changes(secrets.clone(), install::CA_SECRET),
            watch::changes(secrets.clone(), install::SCHEDULER_SECRET),
            watch::changes(webhooks.clone(), install::NAME),
        ];
        Self {
            secrets,
            webhooks,
            schedule,
            changes: select_all(each).boxed(),
            is_settled: false,
            issued: None,
        }
    }

    /// Returns when the next round is due, which is often enough to see each stage of a rotation.
    pub async fn until_due(&mut self) {
        let longest = if self.is_settled { SLOWEST_ROUND } else { RETRY };
        let period = (self.schedule.overlap() / 6).unsigned_abs().min(longest);
        tokio::time::timeout(period, self.changes.next()).await.ok();
    }

    /// One round. Returns the CAs as they now stand, and the certificate to serve.
    pub async fn reconcile(&mut self) -> Result<(CaBundle, CertifiedKey)> {
        self.is_settled = false;
        // The webhooks are read before the Secret and written under that resourceVersion, so a slow
        // replica cannot publish an older CA.
        let webhooks = self.webhooks.get_opt(install::NAME).await;
        let webhooks = webhooks.map_err(failed("read the webhook configuration"))?;
        let ca_bundle = self.renew(webhooks.as_ref()).await?;
        if let Some(webhooks) = webhooks
            && !is_published(&ca_bundle, Some(&webhooks))
        {
            self.publish(&ca_bundle, webhooks).await?;
        }
        // berth serves without this Secret, so a failure must not stop it.
        let shared = self.share_with_scheduler(&ca_bundle).await;
        self.is_settled = shared.is_ok();
        if let Err(error) = shared {
            tracing::warn!(
                cause = describe(&error),
                "cannot write the scheduler's Secret; retrying"
            );
        }
        let serving = match self.issued.take() {
            Some(Issued { signer, serving }) if signer == ca_bundle.signer => serving,
            _ => (ca_bundle.signer)
                .issue(&[Purpose::Server], &install::HOSTS.map(Into::into), Timestamp::now())
                .with_context(|| format!("cannot sign with the Secret {}", install::CA_SECRET))?,
        };
        self.issued = Some(Issued { signer: ca_bundle.signer.clone(), serving: serving.clone() });
        Ok((ca_bundle, serving))
    }

    async fn renew(&mut self, webhooks: Option<&MutatingWebhookConfiguration>) -> Result<CaBundle> {
        let unreadable = failed("read the CA's Secret");
        let now = Timestamp::now();
        let found = self.secrets.get_opt(install::CA_SECRET).await.map_err(&unreadable)?;
        let ca_bundle = match found.as_ref().map(bundle_in).transpose()? {
            None => CaBundle::new(self.schedule, now)?,
            Some(ca_bundle) => {
                match ca_bundle.advanced(self.schedule, is_published(&ca_bundle, webhooks), now)? {
                    Some(advanced) => advanced,
                    None => return Ok(ca_bundle),
                }
            }
        };
        let data = ca_bundle.fields().into_iter().map(|(key, text)| (key, ByteString(text.into())));
        let secret = Secret { data: Some(data.collect()), ..found.unwrap_or_default() };
        let stored = store(&self.secrets, install::CA_SECRET, secret).await;
        if stored.map_err(failed("write the CA's Secret"))? {
            tracing::info!(
                next_is_trusted = ca_bundle.next.is_some(),
                "the CA's Secret is written"
            );
            return Ok(ca_bundle);
        }
        bundle_in(&self.secrets.get(install::CA_SECRET).await.map_err(unreadable)?)
    }

    /// The scheduler's key has a Secret of its own, so that its reader need not see the CA's keys.
    async fn share_with_scheduler(&mut self, ca_bundle: &CaBundle) -> kube::Result<()> {
        let CertifiedKey { certificate, key } = ca_bundle.scheduler.clone();
        let fields = [("ca.crt", ca_bundle.bundle()), ("tls.crt", certificate), ("tls.key", key)];
        let data = Some(fields.map(|(key, text)| (key.into(), ByteString(text.into()))).into());
        let found = self.secrets.get_opt(install::SCHEDULER_SECRET).await?.unwrap_or_default();
        if found.data != data {
            store(&self.secrets, install::SCHEDULER_SECRET, Secret { data, ..found }).await?;
        }
        Ok(())
    }

    async fn publish(
        &mut self,
        ca_bundle: &CaBundle,
        found: MutatingWebhookConfiguration,
    ) -> Result<()> {
        let trust = json!({"caBundle": ByteString(ca_bundle.bundle().into())});
        let each = found.webhooks.iter().flatten();
        let patch = json!({
            "metadata": {"resourceVersion": found.metadata.resource_version},
            "webhooks": each.map(|hook| json!({"name": hook.name, "clientConfig": trust})).collect::<Vec<_>>(),
        });
        let options = PatchParams { field_manager: Some("berth".into()), ..PatchParams::default() };
        match self.webhooks.patch(install::NAME, &options, &Patch::Strategic(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
            result => result.map(drop).map_err(failed("write the webhooks' caBundle")),
        }
    }
}
