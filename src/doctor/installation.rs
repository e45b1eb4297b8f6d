//! berth's own objects: its certificates and its Lease.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt};

use super::{Doctor, Findings, cannot, fault, some_of};
use crate::certificates::expiries;
use crate::runtime::report::Report;
use crate::runtime::{install, labelled_as_leader};

/// Both berth and cert-manager renew a certificate before it has this little time left.
const SOON: SignedDuration = SignedDuration::from_hours(14 * 24);
const LOGS: &str = "kubectl -n berth-system logs deployment/berth";

pub struct Installation {
    pub webhooks: Option<MutatingWebhookConfiguration>,
    pub lease: Option<Lease>,
    pub report: Option<Report>,
}

impl Installation {
    pub async fn read(client: &Client) -> Result<Self> {
        let webhooks = Api::all(client.clone()).get_opt(install::NAME).await;
        let lease = Api::<Lease>::namespaced(client.clone(), install::NAMESPACE)
            .get_opt(install::NAME)
            .await;
        let lease = lease.map_err(cannot("read berth's Lease"))?;
        let report = lease.as_ref().and_then(Report::on);
        Ok(Self {
            webhooks: webhooks.map_err(cannot("read the webhook configuration"))?,
            lease,
            report,
        })
    }

    pub fn since(&self) -> Option<Timestamp> {
        Some(self.webhooks.as_ref()?.creation_timestamp()?.0)
    }

    pub fn certificates(&self) -> Findings {
        anyhow::ensure!(
            self.webhooks.is_some(),
            "there is no webhook configuration to read a CA from"
        );
        let hooks = self.webhooks.iter().flat_map(|all| all.webhooks.iter().flatten());
        let newest_of_each =
            hooks.filter_map(|hook| expiries(&hook.client_config.ca_bundle.as_ref()?.0).max());
        let serving = self.report.as_ref().and_then(|report| report.certificate_expires);
        let all =
            [("the webhooks' CA", newest_of_each.min()), ("the leader's certificate", serving)];
        let due = |(what, expiry): (&str, Option<Timestamp>)| {
            let expiry = expiry.filter(|expiry| expiry.duration_since(Timestamp::now()) < SOON)?;
            let fix =
                format!("renew it, or if berth or cert-manager should have, see why not: {LOGS}");
            Some(fault(format!("{what} is valid only until {expiry}"), fix))
        };
        Ok(all.into_iter().filter_map(due).collect())
    }
}

impl Doctor<'_> {
    pub(super) async fn leader(&self, installed: &Installation) -> Findings {
        let spec =
            installed.lease.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let lasts = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
        let is_fresh = spec
            .renew_time
            .is_some_and(|at| Timestamp::now().duration_since(at.0) < lasts + self.grace);
        let Some(holder) = spec.holder_identity.filter(|_| is_fresh) else {
            let fix = format!(
                "see that berth runs, with --leader-elect, and that this clock is right: {LOGS}"
            );
            return Ok(vec![fault("nobody is renewing the Lease berth", fix)]);
        };
        let labelled =
            labelled_as_leader(&self.client).await.map_err(cannot("list berth's pods"))?;
        let leader = holder.rsplit_once('_').map_or(holder.as_str(), |(pod, _)| pod);
        if labelled == [leader.into()] {
            return Ok(Vec::new());
        }
        let pods = if labelled.is_empty() {
            "no pod".into()
        } else {
            some_of(labelled.iter().map(ToString::to_string))
        };
        let problem =
            format!("{leader} leads, but the label {} is on {pods}", install::LEADER_LABEL);
        let fix = format!(
            "give berth its pod's name with --pod-name, and look for failed writes: {LOGS}"
        );
        Ok(vec![fault(problem, fix)])
    }
}
