//! `berth serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum_server::Handle;
use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use super::inputs::{OfflineFlags, PolicyFlags, ViaFlag, connect};
use super::{demo, reload};
use crate::cluster::Cluster;
use crate::server::{self, Door, tls};

/// How long requests in flight get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Serve {
    /// How berth's choice of node reaches the scheduler
    #[arg(long, env = "BERTH_VIA", value_enum, default_value_t, ignore_case = true)]
    via: ViaFlag,
    /// Serve every route here, without TLS or authentication
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8888")]
    listen: SocketAddr,
    /// Serve /mutate and health here over TLS
    #[arg(long, env = "BERTH_TLS_LISTEN", value_name = "ADDR", requires_all = ["tls_cert", "tls_key"])]
    tls_listen: Option<SocketAddr>,
    /// The TLS listener's certificate chain, in PEM
    #[arg(long, env = "BERTH_TLS_CERT", value_name = "FILE", requires = "tls_listen")]
    tls_cert: Option<PathBuf>,
    /// The TLS listener's private key, in PEM
    #[arg(long, env = "BERTH_TLS_KEY", value_name = "FILE", requires = "tls_listen")]
    tls_key: Option<PathBuf>,
    /// Open the extender verbs on the TLS listener to clients with a certificate from this CA
    #[arg(long, env = "BERTH_CLIENT_CA", value_name = "FILE", requires = "tls_listen")]
    client_ca: Option<PathBuf>,
    /// Serve /metrics and health here
    #[arg(long, env = "BERTH_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// How much to log: error, warn, info, debug or trace
    #[arg(long, env = "BERTH_LOG", value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    /// The form of log lines
    #[arg(long, env = "BERTH_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    offline: OfflineFlags,
    /// The cluster to watch [default: as kubectl, or the one berth runs in]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE", conflicts_with_all = ["snapshot", "demo"])]
    kubeconfig: Option<PathBuf>,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        self.start_logging();
        let ((policy, texts), via) = (self.policy.load(&self.offline)?, self.via.into());
        let doors = self.doors()?;
        let cluster = Arc::new(match self.offline.ledger()? {
            Some(ledger) => Cluster::fixed(policy, via, ledger),
            None => Cluster::live(policy, via, connect(self.kubeconfig.as_deref()).await?),
        });
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

        let (mut listeners, mut handles) = (JoinSet::new(), Vec::new());
        for (flag, door, address) in doors {
            let listener = TcpListener::bind(address).with_context(|| {
                format!("cannot listen on {address}; choose another with --{flag}")
            })?;
            let address = listener.local_addr()?;
            tracing::info!(%address, flag, "listening");
            if self.offline.demo && matches!(door, Door::Plain) {
                super::print(&demo::tour(address))?;
            }
            let handle = Handle::new();
            handles.push(handle.clone());
            listeners.spawn(server::serve(door, listener, cluster.clone(), handle));
        }

        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            never = reload::follow(&cluster, self.policy.sources(), texts) => match never {},
            () = cluster.clone().run() => bail!("stopped following the cluster"),
            Some(ended) = listeners.join_next() => return ended?.context("a listener failed"),
        }
        for handle in handles {
            handle.graceful_shutdown(Some(DRAIN));
        }
        listeners.join_all().await;
        Ok(())
    }

    fn doors(&self) -> Result<Vec<(&'static str, Door, SocketAddr)>> {
        let mut doors = vec![("listen", Door::Plain, self.listen)];
        if let (Some(address), Some(cert), Some(key)) =
            (self.tls_listen, &self.tls_cert, &self.tls_key)
        {
            let files = tls::Files {
                cert: cert.clone(),
                key: key.clone(),
                client_ca: self.client_ca.clone(),
            };
            let (config, reloading) = files.follow()?;
            tokio::spawn(reloading);
            doors.push(("tls-listen", Door::Tls(config), address));
        }
        doors.extend(self.metrics_listen.map(|address| ("metrics-listen", Door::Metrics, address)));
        Ok(doors)
    }

    /// Only our own events: kube's hold whole response bodies, and so pods' environments.
    fn start_logging(&self) {
        let format = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let format = match self.log_format {
            LogFormat::Text => format.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => format.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target("berth", self.log);
        tracing_subscriber::registry().with(format).with(ours).init();
    }
}
