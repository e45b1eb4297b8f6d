//! Whether a namespace's `ResourceQuota`s have room for a driver's executors.
//!
//! A driver can claim any number of executors at no cost, since they do not exist yet. So berth
//! orders nodes only for executors that the namespace could create.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::ListParams;
use kube::{Api, Client};

use super::describe;
use crate::engine::Outcome;
use crate::model::{PodRef, Quantity, Resources};

/// Quotas with a scope are left out.
pub async fn check(client: &Client, driver: &PodRef, needed: &Resources) -> Result<(), Outcome> {
    let quotas = Api::<ResourceQuota>::namespaced(client.clone(), &driver.namespace);
    let listed = quotas.list(&ListParams::default()).await;
    let listed = listed.map_err(|error| Outcome::Unknown(describe(&error)))?;
    for ResourceQuota { metadata, spec, status } in listed {
        let spec = spec.unwrap_or_default();
        if spec.scopes.is_some() || spec.scope_selector.is_some() {
            continue;
        }
        let used = status.and_then(|status| status.used).unwrap_or_default();
        for (key, hard) in spec.hard.unwrap_or_default() {
            let amount = |text: &str| text.parse::<Quantity>().unwrap_or_default();
            let name = ["requests.", "limits.", "count/"]
                .iter()
                .find_map(|prefix| key.strip_prefix(prefix));
            let wanted = needed.get(name.unwrap_or(&key));
            let taken = used.get(&key).map(|used| amount(&used.0)).unwrap_or_default();
            if wanted > Quantity::ZERO && taken + wanted > amount(&hard.0) {
                let quota = metadata.name.unwrap_or_default();
                let cause = format!(
                    "its executors need {wanted} of {key}, more than the ResourceQuota {quota} has left"
                );
                return Err(Outcome::Refused(cause));
            }
        }
    }
    Ok(())
}
