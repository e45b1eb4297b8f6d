//! The manual's commands for a cluster, as they are written there.

use std::process::Command;

use super::cluster::{Cluster, sleeper};
use crate::docs::{blocks, is_for_a_cluster, shell};
use crate::harness::{Http, Process, annotation, read, repository, run, tool, wait_until};

struct Reader {
    cluster: Cluster,
    unread: Vec<String>,
}

/// With the test's own names, and its own folder in place of the machine's.
fn filled_in(example: &str) -> String {
    example.replace("REGISTRY", "test.invalid").replace("NAME", "etl").replace("/etc/", "etc/")
}

impl Reader {
    #[track_caller]
    fn take(&mut self, words: &str) -> String {
        let at = self.unread.iter().position(|block| block.contains(words)).expect(words);
        filled_in(&self.unread.remove(at))
    }

    fn command(&self, script: &str) -> Command {
        let mut command = shell(script, &[tool("kubernetes-1.34/bin"), tool("helm/bin")]);
        let home = self.cluster.path("");
        command.current_dir(&home).env("HOME", &home).env("KUBECONFIG", home.join("kubeconfig"));
        command
    }

    /// Runs the example that has these words.
    #[track_caller]
    fn follow(&mut self, words: &str) -> String {
        let script = self.take(words);
        run(&mut self.command(&script)).ok()
    }

    fn save_values(&self, key: &str, file: &str) {
        let values = blocks("yaml").into_iter().find(|block| block.contains(key)).unwrap();
        self.cluster.write(file, &filled_in(&values));
    }

    fn install_and_change_the_policy(&mut self) {
        self.follow("helm install");
        self.cluster.kubectl("create namespace etl").ok();
        self.follow("kubectl label namespace");
        self.follow("--server-side");
        self.save_values("# my-values.yaml", "my-values.yaml");
        self.cluster.write("spark-defaults.conf", "spark.kubernetes.driver.label.team data");
        self.follow("helm upgrade");
        let driver = self.cluster.create("etl", &sleeper("driver").label("spark-role", "driver"));
        assert_eq!(driver["metadata"]["labels"]["team"], "data");
        assert_eq!(annotation(&driver, "assigned-queue"), Some("root.etl"));

        self.follow("create rolebinding");
        let may_read =
            "auth can-i get configmaps -n etl --as system:serviceaccount:berth-system:berth";
        wait_until("the right to size drivers", || self.cluster.kubectl(may_read).code == Some(0));
        self.follow("kubectl label node");
        let racked = self.cluster.create("etl", &sleeper("racked").ask("racks", "rack-1"));
        assert!(racked["spec"]["affinity"].to_string().contains("rack-1"));
        assert_ne!(self.cluster.running("etl", "racked")["spec"]["nodeName"], "node-3");
    }

    fn look_inside(&mut self) {
        self.cluster.write("berth.yaml", "rules: [{name: new, set: {labels: {seen: 'yes'}}}]");
        let preview = self.follow("berth preview");
        assert!(preview.contains("racked") && preview.contains("seen"), "{preview}");
        let forward = self.take("port-forward");
        let _forward = Process::spawn(&mut self.command(&format!("exec {forward}")));
        let page = Http::plain("127.0.0.1:8888");
        wait_until("the leader's metrics", || page.get("/metrics").text.contains("berth_leader 1"));
    }

    fn prepare_a_scheduler(&mut self) {
        self.save_values("secondScheduler:", "second.yaml");
        let second = self.cluster.helm("template berth manifests/chart -f second.yaml").ok();
        assert!(second.contains("test.invalid/kube-scheduler:v1.34.3"));

        self.cluster
            .helm("upgrade berth manifests/chart --reuse-values --set=extender.enabled=true")
            .ok();
        self.follow("berth-scheduler-tls");
        self.follow("clusterIP");
        let saved = |name| {
            std::fs::read_to_string(self.cluster.path("etc/kubernetes/berth").join(name)).unwrap()
        };
        let config = saved("scheduler-config.yaml");
        assert!(config.contains("urlPrefix: https://10.96."), "{config}");
        for name in ["ca.crt", "scheduler.crt", "scheduler.key"] {
            assert!(config.contains(name) && saved(name).starts_with("-----BEGIN"));
        }
    }

    fn uninstall_in_both_ways(&mut self) {
        let both = self.take("helm uninstall");
        let (with_helm, with_berth) = both.split_once('\n').unwrap();
        run(&mut self.command(with_helm)).ok();
        // Or `doctor` would find that node-3 has no rack.
        self.cluster.kubectl("-n etl delete pod racked").ok();
        let kustomization = read("manifests/kustomization.yaml");
        let named = kustomization.replace("newName: berth", "newName: test.invalid/berth");
        self.cluster.write("manifests/kustomization.yaml", &named);
        // Nothing waits for the leader here, so `doctor` may come too early.
        let install = self.take("apply -k");
        wait_until("a sound installation", || {
            let outcome = run(&mut self.command(&install));
            println!("{}{}", outcome.stdout, outcome.stderr);
            outcome.code == Some(0)
        });
        run(&mut self.command(with_berth)).ok();
        self.follow("kubectl delete crd");
        wait_until("every trace to go", || self.cluster.remains().is_empty());
    }
}

#[test]
#[ignore = "needs real nodes: use tests/nodes/run"]
fn every_example_for_a_cluster_does_what_the_manual_says() {
    let unread = blocks("sh").into_iter().filter(|block| is_for_a_cluster(block)).collect();
    let mut reader = Reader { cluster: Cluster::start(&[]), unread };
    run(reader.command(r#"cp -r "$0" ."#).arg(repository("manifests"))).ok();
    reader.install_and_change_the_policy();
    reader.look_inside();
    reader.prepare_a_scheduler();
    reader.uninstall_in_both_ways();
    assert_eq!(reader.unread, [""; 0], "no test runs these examples");
}
