//! `berth certs`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::model::syntax;

const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

#[derive(Args)]
pub struct Certs {
    /// Where to write ca.crt, tls.crt and tls.key
    #[arg(long, env = "BERTH_OUT", value_name = "DIR")]
    out: PathBuf,
    /// A DNS name or IP address, besides localhost and 127.0.0.1; repeat for more
    #[arg(long, env = "BERTH_HOST", value_name = "NAME", value_delimiter = ',', value_parser = host)]
    host: Vec<String>,
    /// How long the certificates are valid
    #[arg(long, env = "BERTH_DAYS", default_value_t = 365, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
    /// Replace files that exist
    #[arg(long, env = "BERTH_FORCE")]
    force: bool,
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.to_ascii_lowercase();
    let valid =
        name.parse::<IpAddr>().is_ok() || syntax::name(name.trim_start_matches("*.")).is_ok();
    valid.then_some(name).ok_or("give a DNS name or an IP address, with no scheme or port")
}

impl Certs {
    pub fn run(self) -> Result<()> {
        let paths = FILES.map(|name| self.out.join(name));
        if let Some(path) = paths.iter().find(|path| !self.force && path.exists()) {
            bail!("{} exists; choose another directory, or give --force", path.display());
        }
        fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot create {}", self.out.display()))?;
        for ((path, pem), mode) in paths.iter().zip(self.issue()?).zip([0o644, 0o644, 0o600]) {
            // A new file, so that the key cannot inherit an old file's wider permissions.
            fs::remove_file(path).ok();
            (OpenOptions::new().write(true).create_new(true).mode(mode).open(path))
                .and_then(|mut file| file.write_all(pem.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        super::print(&format!(
            "wrote {} in {}, valid for {} days",
            FILES.join(", "),
            self.out.display(),
            self.days
        ))
    }

    fn parameters(&self, name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
        let now = OffsetDateTime::now_utc();
        let mut parameters = CertificateParams::new(hosts)?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        // The verifier's clock may be behind ours.
        parameters.not_before = now - Duration::hours(1);
        parameters.not_after = now + Duration::days(self.days.into());
        Ok(parameters)
    }

    /// The CA's key is thrown away, so trusting `ca.crt` trusts this one certificate and no other.
    fn issue(&self) -> Result<[String; 3]> {
        let mut authority = self.parameters("berth CA", Vec::new())?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let hosts = ["localhost".into(), "127.0.0.1".into()].into_iter().chain(self.host.clone());
        let mut leaf = self.parameters("berth", hosts.collect())?;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok([authority.pem(), leaf.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
    }
}
