//! A control plane with no kubelets, and berth installed on it from the shipped manifests.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::free_port;
use super::{
    Berth, Http, NODES, Object, PODS, Process, berth, failure_of, node_of, repository, run, tool,
    wait_for, wait_until,
};

#[derive(Clone, Copy, Debug)]
pub enum Version {
    V1_30,
    V1_34,
}

/// Token, user and groups. berth gets only what the chart grants.
const USERS: &str = "admin,admin,1,system:masters
berth,system:serviceaccount:berth-system:berth,2,system:serviceaccounts
scheduler,system:kube-scheduler,3
spark,system:serviceaccount:default:spark,4,workloads
ana,ana,5,people
bo,bo,6,people
cy,cy,7,people
dee,dee,8
controllers,system:kube-controller-manager,9,system:masters
";

pub struct Plane {
    pub api: Http,
    version: Version,
    pub server: String,
    pub(super) berth_port: u32,
    api_flags: Vec<String>,
    // Dropped in this order: the files go last.
    pub api_server: Process,
    _etcd: Process,
    directory: TempDir,
}

impl Version {
    fn program(self, name: &str) -> Command {
        let version = match self {
            Self::V1_30 => "1.30",
            Self::V1_34 => "1.34",
        };
        let mut command = Command::new(tool(&format!("kubernetes-{version}/bin/{name}")));
        command.env_clear();
        command
    }
}

fn start_etcd(directory: &Path) -> (Process, String) {
    let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let process =
        Process::spawn(Command::new(tool("etcd/bin/etcd")).current_dir(directory).args([
            "--unsafe-no-fsync".to_owned(),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]));
    (process, client)
}

fn start_api_server(version: Version, directory: &Path, flags: &[String]) -> Process {
    Process::spawn((version.program("kube-apiserver").current_dir(directory)).args(flags).args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=api/tls.crt",
        "--tls-private-key-file=api/tls.key",
        "--token-auth-file=users.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=api/tls.crt",
        "--service-account-signing-key-file=api/tls.key",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        // This etcd cannot report the watch progress that streaming lists need.
        "--feature-gates=WatchList=false",
    ]))
}

pub fn kubeconfig(file: &Path, server: &str, authority: &Path, user: &Value) {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    std::fs::write(file, config.to_string()).unwrap();
}

impl Plane {
    pub fn start(version: Version, nodes: impl IntoIterator<Item = Object>) -> Self {
        Self::with_api_flags(version, nodes, &[])
    }

    pub fn with_api_flags(
        version: Version,
        nodes: impl IntoIterator<Item = Object>,
        flags: &[&str],
    ) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path();
        let (etcd, etcd_url) = start_etcd(path);
        for name in ["api", "berth", "scheduler"] {
            run(berth()
                .args(["certs", "--host=berth.berth-system.svc", "--out"])
                .arg(path.join(name)))
            .ok();
        }
        std::fs::write(path.join("users.csv"), USERS).unwrap();
        let port = free_port();
        let server = format!("https://127.0.0.1:{port}");
        for token in USERS.lines().filter_map(|line| line.split(',').next()) {
            let file = path.join(format!("{token}.kubeconfig"));
            kubeconfig(&file, &server, &path.join("api/ca.crt"), &json!({"token": token}));
        }
        let mut api_flags =
            vec![format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}")];
        api_flags.extend(flags.iter().map(ToString::to_string));
        let mut api_server = start_api_server(version, path, &api_flags);
        let api = Http::from_kubeconfig(&path.join("admin.kubeconfig"));
        wait_until("the API server", || {
            api_server.assert_running();
            ["/readyz", "/api/v1/namespaces/default"].iter().all(|path| api.get(path).is_success())
        });
        api.post_all(NODES, nodes);

        let berth_port = free_port();
        let plane = Self {
            api,
            version,
            server,
            berth_port,
            api_server,
            api_flags,
            _etcd: etcd,
            directory,
        };
        plane.apply("manifests/namespace.yaml");
        plane.apply_chart(&["rbac", "guard", "policy"], &[]);
        plane.apply("tests/fixtures/users.yaml");
        plane
    }

    pub fn restart_api_server(&mut self) {
        self.api_server.kill();
        self.api_server = start_api_server(self.version, self.directory.path(), &self.api_flags);
        wait_until("the API server", || self.api.get("/readyz").is_success());
    }

    /// Those that the test gave the API server.
    pub fn feature_gates(&self) -> impl Iterator<Item = &String> {
        self.api_flags.iter().filter(|flag| flag.starts_with("--feature-gates"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> String {
        std::fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    /// A program of this plane's version, run in its directory.
    pub fn program(&self, name: &str) -> Command {
        let mut command = self.version.program(name);
        command.current_dir(&self.directory);
        command
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Version::V1_34.program("kubectl");
        command.current_dir(&self.directory).arg("--kubeconfig=admin.kubeconfig");
        command
    }

    /// Starts berth, at the same address each time. No webhook calls it yet.
    pub fn berth(&self, arguments: &[&str]) -> Berth {
        let files = [
            ("kubeconfig", "berth.kubeconfig"),
            ("tls-cert", "berth/tls.crt"),
            ("tls-key", "berth/tls.key"),
            ("client-ca", "scheduler/ca.crt"),
        ];
        let mut all =
            Vec::from(files.map(|(flag, file)| format!("--{flag}={}", self.path(file).display())));
        all.push(format!("--tls-listen=127.0.0.1:{}", self.berth_port));
        all.extend(arguments.iter().map(ToString::to_string));
        Berth::serve(&all)
    }

    #[track_caller]
    pub fn create(&self, pod: &Object) -> Value {
        self.api.post(PODS, &pod.0).json()
    }

    pub fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}")).json()
    }

    pub fn apply(&self, manifest: &str) {
        run(self.kubectl().args(["create", "--validate=false", "-f"]).arg(repository(manifest)))
            .ok();
    }

    pub fn create_namespace(&self, name: &str, labels: &Value) {
        self.api
            .post("/api/v1/namespaces", &json!({"metadata": {"name": name, "labels": labels}}))
            .json();
    }

    pub fn as_user(&self, user: &str) -> Http {
        Http::from_kubeconfig(&self.path(&format!("{user}.kubeconfig")))
    }

    pub fn finish(&self, name: &str) {
        self.api
            .merge(&format!("{PODS}/{name}/status"), &json!({"status": {"phase": "Succeeded"}}));
    }

    pub fn delete(&self, name: &str) {
        self.api.delete(&format!("{PODS}/{name}"));
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        std::mem::take(self.api.get(path).json()["items"].as_array_mut().unwrap())
    }

    /// The pods labelled `set`.
    pub fn pods(&self, set: &str) -> Vec<Value> {
        self.items(&format!("{PODS}?labelSelector=set%3D{set}"))
    }

    /// Creates the pods of `set` in a burst, and returns them once all are bound.
    #[track_caller]
    pub fn burst(&self, set: &str, pods: Vec<Object>) -> Vec<Value> {
        self.api.post_all(PODS, pods);
        self.all_bound(set)
    }

    #[track_caller]
    pub fn all_bound(&self, set: &str) -> Vec<Value> {
        let unbound =
            format!("{PODS}?labelSelector=set%3D{set}&fieldSelector=spec.nodeName%3D&limit=1");
        wait_until(&format!("all of {set} to be bound"), || self.items(&unbound).is_empty());
        let pods = self.pods(set);
        assert!(!pods.is_empty(), "{set} has no pods");
        pods
    }

    #[track_caller]
    pub fn bound(&self, name: &str) -> String {
        wait_for(&format!("{name} to be bound"), || node_of(&self.pod(name)).map(str::to_owned))
    }

    /// The message of berth's Event with this reason.
    #[track_caller]
    pub fn event(&self, name: &str, reason: &str) -> String {
        let uid = self.pod(name)["metadata"]["uid"].take();
        let fields = format!("involvedObject.uid%3D{},reason%3D{reason}", uid.as_str().unwrap());
        let event = wait_for(&format!("a {reason} Event on {name}"), || {
            self.items(&format!("/api/v1/events?fieldSelector={fields}")).pop()
        });
        event["message"].as_str().unwrap().to_owned()
    }

    /// A namespaced custom resource that takes any fields.
    pub fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            // The API server wants this of any group under k8s.io.
            "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        self.api
            .post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition)
            .json();
        wait_until("the CRD", || {
            self.api.get(&format!("/apis/{group}/{version}/{plural}")).is_success()
        });
    }

    /// Runs only the controllers named.
    pub fn controller_manager(&self, controllers: &str) -> Process {
        let flags = [
            "--kubeconfig=admin.kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--use-service-account-credentials",
        ];
        Process::spawn(
            self.program("kube-controller-manager")
                .args(flags)
                .arg(format!("--controllers={controllers}")),
        )
    }

    /// The scheduler's message, once it has failed to place the pod.
    #[track_caller]
    pub fn unschedulable(&self, name: &str) -> String {
        wait_for(&format!("{name} to be unschedulable"), || {
            let pod = self.pod(name);
            assert_eq!(node_of(&pod), None, "{name} was bound");
            failure_of(&pod).map(str::to_owned)
        })
    }
}
