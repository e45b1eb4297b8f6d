//! `berth certs`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};

use super::output::print;
use crate::certificates::{CertifiedKey, Purpose};
use crate::model::syntax;

const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

#[derive(Args)]
#[command(after_help = "Example:
  berth certs --out certs/server --host berth.berth-system.svc")]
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
        let now = Timestamp::now();
        let until = now.checked_add(SignedDuration::from_hours(24 * i64::from(self.days)))?;
        // The CA's key is thrown away, so trusting `ca.crt` trusts this one certificate and no other.
        let authority = CertifiedKey::authority(now, until)?;
        let leaf = authority.issue(&[Purpose::Server, Purpose::Client], &self.host, now)?;
        let [ca_file, cert_file, key_file] = &paths;
        write_new(ca_file, &authority.certificate, 0o644)?;
        write_new(cert_file, &leaf.certificate, 0o644)?;
        write_new(key_file, &leaf.key, 0o600)?;
        print(&format!(
            "wrote {} in {}, valid for {} days",
            FILES.join(", "),
            self.out.display(),
            self.days
        ))
    }
}

/// Replaces any old file, so that a key cannot inherit its wider permissions.
fn write_new(path: &Path, pem: &str, mode: u32) -> Result<()> {
    fs::remove_file(path).ok();
    (OpenOptions::new().write(true).create_new(true).mode(mode).open(path))
        .and_then(|mut file| file.write_all(pem.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
