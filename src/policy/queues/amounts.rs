//! YuniKorn's quantities, which are stricter than those of Kubernetes.

use std::num::NonZeroU64;

use serde_saphyr::Spanned;

use super::{Checker, document};
use crate::model::syntax::{self, Quoted};
use crate::model::{Quantity, Quota, ResourceLimits};
use crate::policy::document::Pairs;

const ALL_ZEROS: &str = "to YuniKorn, a max of nothing but zeros is no limit at all; put a \
                         limit on another resource beside it, such as pods: 1000";

fn quantity(name: &str, text: &str) -> Option<Quantity> {
    let text = text.trim();
    let (digits, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let suffix = suffix.trim_start();
    let is_cpu = name == "vcore";
    let known =
        ["", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].contains(&suffix);
    if digits.is_empty() || !(known || is_cpu && suffix == "m") {
        return None;
    }
    // YuniKorn keeps cores in thousandths and all else in units, each in 64 bits.
    Quantity::exact(&format!("{digits}{suffix}"))
        .filter(|amount| !is_cpu || amount.fits_in_thousandths())
}

impl Checker<'_> {
    pub(super) fn resource_limits(&mut self, pairs: &Pairs) -> ResourceLimits {
        let mut limits = Vec::new();
        for (name, amount) in &pairs.0 {
            let Some(parsed) = quantity(&name.value, &amount.value) else {
                let message = format!(
                    "{} is not a whole number with an optional suffix such as k, G or Gi \
                     (or m, for vcore)",
                    Quoted(&amount.value)
                );
                self.error(amount.referenced, message);
                continue;
            };
            match syntax::resource_name(&name.value, "vcore") {
                Err(unknown) if self.is_used => self.error(name.referenced, unknown),
                _ if name.value == "vcore" => limits.push(("cpu".into(), parsed)),
                _ => limits.push((name.value.as_str().into(), parsed)),
            }
        }
        limits.into_iter().collect()
    }

    pub(super) fn applications(&mut self, written: Option<&Spanned<u64>>) -> Option<NonZeroU64> {
        let written = written?;
        if written.value == 0 {
            self.error(
                written.referenced,
                "0 would be no limit at all; give 1 or more, or remove the key",
            );
        }
        NonZeroU64::new(written.value)
    }

    pub(super) fn quota(
        &mut self,
        resources: &document::Resources,
        applications: Option<&Spanned<u64>>,
    ) -> Quota {
        let [max, guaranteed] = [&resources.max, &resources.guaranteed]
            .map(|pairs| pairs.as_ref().map(|p| self.resource_limits(p)).unwrap_or_default());
        if max.is_all_zero()
            && let Some((name, _)) = resources.max.iter().flat_map(|pairs| &pairs.0).next()
        {
            self.error(name.referenced, ALL_ZEROS);
        }
        Quota {
            max,
            guaranteed: guaranteed.unless_all_zero(),
            max_applications: self.applications(applications),
        }
    }

    /// An error unless `inner` is within `outer` for each resource that both name.
    pub(super) fn must_fit(
        &mut self,
        at: serde_saphyr::Location,
        (inner_name, inner): (&str, &ResourceLimits),
        (outer_name, outer): (&str, &ResourceLimits),
    ) {
        for (name, amount) in inner.iter() {
            if let Some(limit) = outer.get(name).filter(|limit| amount > *limit) {
                let name = if name == "cpu" { "vcore" } else { name };
                self.error(
                    at,
                    format!("{inner_name} of {amount} {name} is more than {outer_name} of {limit}"),
                );
            }
        }
    }
}
