//! berth following a cluster at Kubernetes' limits, which a real API server could not feed it on a
//! small machine.

mod api;
mod cluster;
mod template;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use api::Api;
use axum::Router;
pub use cluster::{Cluster, PodId, Queued, SHUFFLE, node_name, queues};
use serde_json::json;
use tempfile::TempDir;
pub use template::{Kind, Phase};
use tokio::runtime::{Builder, Runtime};

use crate::harness::{Berth, kubeconfig, wait_until};
use crate::server::{self, Certificates};
use crate::usage::wait_until_idle;

const RELISTED: [&str; 2] = ["nodes", "pods"];

pub struct Feeder {
    pub berth: Berth,
    pub api: Arc<Api>,
    _runtime: Runtime,
    directory: TempDir,
}

impl Feeder {
    /// Returns once berth has taken in the whole cluster.
    pub fn start(cluster: Cluster) -> Self {
        let feeder = Self::until_ready(cluster, &[], Router::new());
        feeder.settle();
        feeder
    }

    /// berth gets `more_flags`, and the feeder also serves `more_routes`.
    pub fn until_ready(cluster: Cluster, more_flags: &[&str], more_routes: Router) -> Self {
        let directory = TempDir::new().unwrap();
        let file = |name| directory.path().join(name);
        Certificates::write(directory.path());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let api = Arc::new(Api::new(cluster));
        let tls = Certificates::read(directory.path());
        let address = server::spawn(&runtime, api.clone().routes().merge(more_routes), Some(tls));
        kubeconfig(&file("kubeconfig"), &format!("https://{address}"), &file("ca.crt"), &json!({}));

        let config = match api.cluster.queued {
            Queued::None => json!({"rules": []}),
            _ => {
                json!({"queues": {"file": "queues.yaml", "namespaceLabels": {"berth.dev/enforce": "true"}}})
            }
        };
        std::fs::write(file("berth.yaml"), config.to_string()).unwrap();
        std::fs::write(file("queues.yaml"), queues().to_string()).unwrap();
        let files = [
            ("config", "berth.yaml"),
            ("kubeconfig", "kubeconfig"),
            ("tls-cert", "tls.crt"),
            ("tls-key", "tls.key"),
            ("client-ca", "ca.crt"),
        ];
        let mut flags = vec!["--tls-listen=127.0.0.1:0".to_owned()];
        flags.extend(files.map(|(flag, name)| format!("--{flag}={}", file(name).display())));
        flags.extend(more_flags.iter().map(ToString::to_string));
        Self { berth: Berth::serve(&flags), api, _runtime: runtime, directory }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.api.cluster
    }

    /// Those of the feeder, of berth, and of berth's clients alike.
    pub fn certificates(&self) -> &Path {
        self.directory.path()
    }

    pub fn listed_pod_bytes(&self) -> usize {
        self.api.listed_pod_bytes.load(Relaxed)
    }

    pub fn wait_until_idle(&self) {
        wait_until("berth to watch", || RELISTED.iter().all(|kind| self.api.is_watched(kind)));
        wait_until_idle(&self.berth.process);
    }

    /// Waits for berth to catch up, and checks that it read the cluster as it was meant.
    pub fn settle(&self) {
        self.wait_until_idle();
        let charged = self.berth.metric(r#"berth_queue_usage{queue="root",resource="pods"}"#);
        // The pods that `/filter` was asked about are charged too.
        let listed = charged - self.berth.metric("berth_holds");
        assert_eq!(usize::try_from(listed), Ok(self.cluster().queued_pods()));
        assert_eq!(self.berth.metric("berth_write_errors_total"), 0, "berth tried to write");
    }

    /// Makes berth list again, and find a twentieth of the pods replaced.
    pub fn relist(&self) {
        for _ in 0..self.cluster().pods / 20 {
            self.api.replace_a_pod();
        }
        for resource in RELISTED {
            self.api.expire(resource);
        }
        self.settle();
    }
}
