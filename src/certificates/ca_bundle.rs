//! What the CA's Secret holds, and how one CA gives way to the next.
//!
//! A new CA is trusted for one overlap before it signs, and the old one for one overlap after. The
//! Secret's keys are a stored format.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{CertifiedKey, Purpose, expiry};

#[derive(Clone, Copy)]
pub struct Schedule {
    pub lifetime: SignedDuration,
    pub overlap: SignedDuration,
}

#[derive(Clone, PartialEq, Eq)]
pub struct CaBundle {
    pub signer: CertifiedKey,
    pub next: Option<CertifiedKey>,
    previous: Option<String>,
    /// The extender's client certificate.
    pub scheduler: CertifiedKey,
    changed: Timestamp,
}

/// Why a Secret cannot be read as a [`CaBundle`].
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it has no {0}")]
    MissingKey(String),
    #[error("{0}.crt and {0}.key are not a certificate and its PKCS #8 key")]
    NotAPair(&'static str),
    #[error("`changed` is not a time")]
    BadTime,
}

impl Schedule {
    /// Short enough for both overlaps to fit in the last third of a CA's life.
    pub fn overlap(self) -> SignedDuration {
        self.overlap.min(self.lifetime / 6)
    }

    /// A CA, and a client certificate from it.
    fn begin(self, now: Timestamp) -> Result<(CertifiedKey, CertifiedKey), rcgen::Error> {
        let until = now.checked_add(self.lifetime).map_err(|_| rcgen::Error::Time)?;
        let authority = CertifiedKey::authority(now, until)?;
        let scheduler = authority.issue(&[Purpose::Client], &[], now)?;
        Ok((authority, scheduler))
    }
}

impl CaBundle {
    pub fn new(schedule: Schedule, now: Timestamp) -> Result<Self, rcgen::Error> {
        let (signer, scheduler) = schedule.begin(now)?;
        Ok(Self { signer, next: None, previous: None, scheduler, changed: now })
    }

    pub fn read(field: impl Fn(&str) -> Option<String>) -> Result<Self, Damage> {
        let required = |key: &str| field(key).ok_or_else(|| Damage::MissingKey(key.into()));
        let pair = |name: &'static str| {
            let pair = CertifiedKey {
                certificate: required(&format!("{name}.crt"))?,
                key: required(&format!("{name}.key"))?,
            };
            if pair.is_matching_pair() { Ok(pair) } else { Err(Damage::NotAPair(name)) }
        };
        Ok(Self {
            signer: pair("signer")?,
            next: field("next.crt").map(|_| pair("next")).transpose()?,
            previous: field("previous.crt"),
            scheduler: pair("scheduler")?,
            changed: required("changed")?.parse().map_err(|_| Damage::BadTime)?,
        })
    }

    pub fn fields(&self) -> BTreeMap<String, String> {
        let mut fields = BTreeMap::from([
            ("ca.crt".to_owned(), self.bundle()),
            ("changed".to_owned(), self.changed.to_string()),
        ]);
        if let Some(previous) = &self.previous {
            fields.insert("previous.crt".into(), previous.clone());
        }
        let next = self.next.as_ref().map(|next| ("next", next));
        for (name, pair) in
            [("signer", &self.signer), ("scheduler", &self.scheduler)].into_iter().chain(next)
        {
            fields.insert(format!("{name}.crt"), pair.certificate.clone());
            fields.insert(format!("{name}.key"), pair.key.clone());
        }
        fields
    }

    /// Every CA to trust, the oldest first.
    pub fn bundle(&self) -> String {
        let current = [&self.signer].into_iter().chain(&self.next).map(|pair| &pair.certificate);
        self.previous.iter().chain(current).map(String::as_str).collect()
    }

    /// The next stage, if it is due. `is_published` says that the API server has the bundle.
    pub fn advanced(
        &self,
        schedule: Schedule,
        is_published: bool,
        now: Timestamp,
    ) -> Result<Option<Self>, rcgen::Error> {
        let left = expiry(self.signer.certificate.as_bytes()).unwrap_or(now).duration_since(now);
        let has_overlapped = now.duration_since(self.changed) >= schedule.overlap();
        let mut new = Self { changed: now, ..self.clone() };
        if let Some(next) = new.next.take() {
            if !(is_published && (has_overlapped || left < schedule.overlap() / 2)) {
                return Ok(None);
            }
            new.previous = Some(std::mem::replace(&mut new.signer, next).certificate);
        } else if left < schedule.lifetime / 3 {
            let (next, scheduler) = schedule.begin(now)?;
            new.next = Some(next);
            new.scheduler = scheduler;
        } else if self.previous.is_some() && has_overlapped {
            new.previous = None;
        } else {
            return Ok(None);
        }
        Ok(Some(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::at;

    const DAY: i64 = 86_400;
    const SCHEDULE: Schedule = Schedule {
        lifetime: SignedDuration::from_secs(90 * DAY),
        overlap: SignedDuration::from_secs(10 * DAY),
    };

    fn step(ca: &CaBundle, is_published: bool, day: i64) -> Option<CaBundle> {
        ca.advanced(SCHEDULE, is_published, at(day * DAY)).unwrap()
    }

    #[test]
    fn each_signer_is_trusted_before_and_after_its_turn_and_never_expires() {
        let (mut ca, mut changes) = (CaBundle::new(SCHEDULE, at(0)).unwrap(), Vec::new());
        for day in 1..150 {
            if let Some(new) = step(&ca, true, day) {
                assert!(ca.bundle().contains(&new.signer.certificate));
                assert!(new.bundle().contains(&ca.signer.certificate));
                ca = CaBundle::read(|key| new.fields().remove(key)).unwrap();
                assert!(ca == new, "it reads back as it was stored");
                changes.push((day, ca.bundle().matches("BEGIN").count()));
            }
            assert!(expiry(ca.signer.certificate.as_bytes()) > Some(at(day * DAY)));
        }
        assert_eq!(changes, [(61, 2), (71, 2), (81, 1), (122, 2), (132, 2), (142, 1)]);
    }

    #[test]
    fn an_expired_signer_gives_way_as_soon_as_the_next_is_published_and_no_sooner() {
        let both = step(&CaBundle::new(SCHEDULE, at(0)).unwrap(), true, 200).unwrap();
        assert!(step(&both, false, 220).is_none());
        assert!(Some(step(&both, true, 200).unwrap().signer) == both.next);
    }

    #[test]
    fn the_secret_keeps_the_keys_that_users_have_stored() {
        let rotating = step(&CaBundle::new(SCHEDULE, at(0)).unwrap(), true, 61).unwrap();
        let keys = |ca: &CaBundle| ca.fields().into_keys().collect::<Vec<_>>().join(" ");
        let pairs = "scheduler.crt scheduler.key signer.crt signer.key";
        assert_eq!(keys(&rotating), format!("ca.crt changed next.crt next.key {pairs}"));
        let rotated = step(&rotating, true, 71).unwrap();
        assert_eq!(keys(&rotated), format!("ca.crt changed previous.crt {pairs}"));
    }

    #[test]
    fn a_damaged_secret_is_refused_by_the_name_of_its_key() {
        let fields = CaBundle::new(SCHEDULE, at(0)).unwrap().fields();
        let without =
            CaBundle::read(|key| fields.get(key).filter(|_| key != "signer.key").cloned());
        assert_eq!(without.err().unwrap().to_string(), "it has no signer.key");
        for wrong in ["junk", &fields["scheduler.key"]] {
            let field = |key: &str| {
                if key == "signer.key" { Some(wrong.into()) } else { fields.get(key).cloned() }
            };
            let damage = CaBundle::read(field).err().unwrap();
            assert!(damage.to_string().starts_with("signer.crt and signer.key are not"));
        }
    }
}
