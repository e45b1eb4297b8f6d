//! The Helm chart's own objects, applied to a control plane.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Berth, PODS, Plane, pod, repository, run, tool, wait_until};

pub const ALL_WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/berth";

pub fn helm() -> Command {
    let mut command = Command::new(tool("helm/bin/helm"));
    command.env_clear().args(["template", "berth", "-n", "berth-system", "--kube-version=1.34.3"]);
    command.arg(repository("manifests/chart"));
    command
}

/// The named templates, or all of them.
pub fn render(templates: &[&str], values: &[&str]) -> String {
    let only = templates.iter().map(|name| format!("--show-only=templates/{name}.yaml"));
    run(helm().args(only).args(values.iter().map(|value| format!("--set={value}")))).ok()
}

impl Plane {
    pub fn apply_chart(&self, templates: &[&str], values: &[&str]) {
        self.apply(&self.write("rendered.yaml", &render(templates, values)));
    }

    /// By URL, so that no Service is dialled. With no `authority`, the `caBundle` is left to berth.
    pub fn register_webhooks(&self, values: &[&str], authority: Option<&str>) {
        let mut webhooks: Value = serde_saphyr::from_str(&render(&["webhook"], values)).unwrap();
        let bundle =
            authority.map(|file| BASE64_STANDARD.encode(std::fs::read(self.path(file)).unwrap()));
        for webhook in webhooks["webhooks"].as_array_mut().unwrap() {
            let route = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
            let url = format!("https://127.0.0.1:{}{route}", self.berth_port);
            webhook["clientConfig"] = json!({"url": url, "caBundle": bundle});
        }
        let created = self.api.post(ALL_WEBHOOKS, &webhooks);
        assert!(created.is_success() || created.status == 409, "{created:?}");
    }

    pub fn wait_for_webhook(&self) {
        wait_until("the webhook to be called", || {
            let probe = pod("probe").ask("no-such-key", "");
            self.api.post(&format!("{PODS}?dryRun=All"), &probe.0).text.contains("unknown key")
        });
    }

    /// Starts berth, with every pod sent to it.
    pub fn install(&self, arguments: &[&str]) -> Berth {
        let berth = self.berth(arguments);
        self.register_webhooks(&["webhooks.allPods=true"], Some("berth/ca.crt"));
        self.wait_for_webhook();
        berth
    }
}
