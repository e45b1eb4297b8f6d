//! Making and reading X.509 certificates, in PEM.

mod ca_bundle;

use std::time::{Duration, SystemTime};

pub use ca_bundle::{CaBundle, Schedule};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use x509_parser::pem::Pem;

/// The verifier's clock may be behind ours.
const BACKDATING: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq, Eq)]
pub struct CertifiedKey {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Server,
    Client,
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    until: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = (SystemTime::from(now) - BACKDATING).into();
    parameters.not_after = SystemTime::from(until).into();
    Ok(parameters)
}

impl CertifiedKey {
    pub fn authority(now: Timestamp, until: Timestamp) -> Result<Self, rcgen::Error> {
        let mut parameters = parameters(&format!("berth CA {now:.0}"), Vec::new(), now, until)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Whether the key is one that we can sign with, and is the certificate's own.
    fn is_matching_pair(&self) -> bool {
        let matches = || {
            let block = Pem::iter_from_buffer(self.certificate.as_bytes()).next()?.ok()?;
            let own = KeyPair::from_pem(&self.key).ok()?.subject_public_key_info();
            Some(block.parse_x509().ok()?.public_key().raw == own)
        };
        matches() == Some(true)
    }

    /// A certificate for `hosts` and loopback that lasts as long as this CA.
    pub fn issue(
        &self,
        purposes: &[Purpose],
        hosts: &[String],
        now: Timestamp,
    ) -> Result<Self, rcgen::Error> {
        let until = expiry(self.certificate.as_bytes());
        let until = until.ok_or(rcgen::Error::CouldNotParseCertificate)?;
        let hosts = ["localhost".into(), "127.0.0.1".into()].into_iter().chain(hosts.to_vec());
        let mut leaf = parameters("berth", hosts.collect(), now.min(until), until)?;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = (purposes.iter())
            .map(|purpose| match purpose {
                Purpose::Server => ExtendedKeyUsagePurpose::ServerAuth,
                Purpose::Client => ExtendedKeyUsagePurpose::ClientAuth,
            })
            .collect();
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: leaf.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

/// When each certificate in the text runs out.
pub fn expiries(pem: &[u8]) -> impl Iterator<Item = Timestamp> {
    Pem::iter_from_buffer(pem).map_while(Result::ok).filter_map(|block| {
        Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok()
    })
}

/// When a chain stops being valid.
pub fn expiry(pem: &[u8]) -> Option<Timestamp> {
    expiries(pem).min()
}
