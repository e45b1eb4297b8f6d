//! A webhook that is not berth's.

use axum::Json;
use axum::routing::post;
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Plane;
use super::http::RUNTIME;
use super::process::free_port;

pub struct Webhook(tokio::task::JoinHandle<std::io::Result<()>>);

impl Drop for Webhook {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Plane {
    /// Answers every new pod with the same patch.
    pub fn webhook_that_patches(&self, name: &str, patch: &Value) -> Webhook {
        let patch = BASE64_STANDARD.encode(patch.to_string());
        let response = json!({"allowed": true, "patchType": "JSONPatch", "patch": patch});
        self.webhook(name, "CREATE", move || response.clone())
    }

    pub fn webhook(
        &self,
        name: &str,
        operation: &str,
        respond: impl Fn() -> Value + Clone + Send + Sync + 'static,
    ) -> Webhook {
        let address = format!("127.0.0.1:{}", free_port());
        let answer = move |Json(review): Json<Value>| {
            let mut response = respond();
            response["uid"] = review["request"]["uid"].clone();
            std::future::ready(Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            ))
        };
        let tls = RUNTIME.block_on(RustlsConfig::from_pem_file(
            self.path("berth/tls.crt"),
            self.path("berth/tls.key"),
        ));
        let routes = axum::Router::new().route("/", post(answer)).into_make_service();
        let socket: std::net::SocketAddr = address.parse().unwrap();
        let server = RUNTIME.spawn(axum_server::bind_rustls(socket, tls.unwrap()).serve(routes));

        let authority = BASE64_STANDARD.encode(std::fs::read(self.path("berth/ca.crt")).unwrap());
        let configuration = json!({"metadata": {"name": name}, "webhooks": [{
            "name": format!("{name}.berth.dev"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["pods"]}],
            "clientConfig": {"url": format!("https://{address}/"), "caBundle": authority},
        }]});
        self.api.post(super::ALL_WEBHOOKS, &configuration).json();
        Webhook(server)
    }
}
