//! A blocking JSON client, for the API server and for berth alike.

use std::path::Path;
use std::sync::LazyLock;

use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[derive(Clone)]
pub struct Http(pub kube::Client);

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    pub text: String,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.is_success(), "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }
}

impl Http {
    fn new(mut config: kube::Config) -> Self {
        let _runtime = RUNTIME.enter();
        config.proxy_url = None;
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    pub fn plain(address: &str) -> Self {
        Self::new(kube::Config::new(format!("http://{address}").parse().unwrap()))
    }

    pub fn from_kubeconfig(file: &Path) -> Self {
        let (kubeconfig, options) =
            (Kubeconfig::read_from(file).unwrap(), KubeConfigOptions::default());
        Self::new(
            RUNTIME.block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &options)).unwrap(),
        )
    }

    async fn exchange(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Reply {
        let request = http::Request::builder().method(method).uri(path);
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let answer = async {
            let response = self.0.send(request.body(body.into()).unwrap()).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect().await?.to_bytes();
            Ok::<_, kube::Error>(Reply {
                status,
                text: String::from_utf8_lossy(&body).into_owned(),
            })
        };
        match tokio::time::timeout(super::WAIT_TIMEOUT, answer).await.expect("a request hung") {
            Ok(reply) => reply,
            Err(error) => Reply { status: 0, text: format!("{error:?}") },
        }
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Reply {
        RUNTIME.block_on(self.exchange(method, path, headers, body.into()))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, &[("content-type", "application/json")], body.to_string())
    }

    #[track_caller]
    pub fn merge(&self, path: &str, change: &Value) -> Value {
        self.send(
            "PATCH",
            path,
            &[("content-type", "application/merge-patch+json")],
            change.to_string(),
        )
        .json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        let reply = self.send("DELETE", path, &[], "");
        assert!(reply.is_success(), "{reply:?}");
    }

    /// Many at once, as a controller's burst would be.
    pub fn post_all(&self, path: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        let posts = stream::iter(bodies).for_each_concurrent(16, async |body| {
            let headers = [("content-type", "application/json")];
            let reply = self.exchange("POST", path, &headers, body.to_string().into()).await;
            assert!(reply.is_success(), "{reply:?}");
        });
        RUNTIME.block_on(posts);
    }
}
