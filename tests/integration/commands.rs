//! The commands that need no cluster.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{berth, read, run, tool};

const EXAMPLES: [&str; 5] =
    ["berth.yaml", "queues.yaml", "spark-defaults.conf", "executor.yaml", "cluster.yaml"];

/// Runs `berth mutate` on the examples, each saved through `save`.
fn mutate_examples(save: impl Fn(&str) -> Vec<u8>) -> String {
    let directory = tempfile::tempdir().unwrap();
    for name in EXAMPLES {
        std::fs::write(directory.path().join(name), save(&read(&format!("examples/{name}"))))
            .unwrap();
    }
    let arguments =
        ["mutate", "--config=berth.yaml", "--snapshot=cluster.yaml", "-f", "executor.yaml"];
    run(berth().current_dir(&directory).args(arguments)).ok()
}

#[test]
fn files_saved_with_a_bom_or_crlf_read_like_clean_ones() {
    let clean = mutate_examples(|text| text.into());
    assert!(clean.contains("example.com/logs: etl-1/1"), "{clean}");
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(mutate_examples(|text| windows(text).into()), clean);
    assert_eq!(
        mutate_examples(|text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        clean
    );
}

#[test]
fn mutate_reads_its_own_output_from_standard_input_and_has_nothing_to_add() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, mutate_examples(|text| text.into())).unwrap();
    let again =
        run(berth().args(["mutate", "--demo", "-opatch", "-f", "-"]).stdin(file.reopen().unwrap()));
    assert_eq!(again.ok(), "[]\n");
}

#[test]
fn mutate_reads_yaml_as_kubectl_does() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "metadata: {}\nspec: {containers: [{}], hostNetwork: yes, defaultMode: 0644}",
    )
    .unwrap();
    let pod: Value =
        serde_json::from_str(&run(berth().args(["mutate", "-ojson", "-f"]).arg(file.path())).ok())
            .unwrap();
    assert_eq!(pod["spec"], json!({"containers": [{}], "hostNetwork": true, "defaultMode": 420}));
}

#[test]
fn the_shipped_policies_have_no_findings() {
    for file in ["examples/berth.yaml", "manifests/berth.yaml"] {
        assert!(
            run(berth().args(["check", "--strict"]).env("BERTH_CONFIG", file))
                .ok()
                .starts_with("ok: ")
        );
    }
}

#[test]
fn mutate_shows_the_queue_that_a_user_would_get() {
    let pod =
        ["mutate", "--queues=examples/queues.yaml", "-f", "examples/executor.yaml", "--as=ana"];
    assert!(run(berth().args(pod)).ok().contains("berth.dev/assigned-queue: root.users.ana"));
    let checked = run(berth().args(["check", "--queues=examples/queues.yaml"])).ok();
    assert!(checked.starts_with("ok: 0 rule(s), 4 queue(s), 0 warning(s)\ndigest: "), "{checked}");
}

#[test]
fn check_warns_of_keys_that_spark_ignores() {
    let oracle = crate::harness::spark::oracle_in_utf8();
    let conf =
        &format!("--spark-conf={}", oracle.path().join("oracle-spark-defaults.conf").display());
    let report: Value =
        serde_json::from_str(&run(berth().args(["check", "-ojson", conf])).ok()).unwrap();
    let lines: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|finding| &finding["line"]).collect();
    assert_eq!(json!(lines), json!([10, 11]));
    let message = report["findings"][0]["message"].as_str().unwrap();
    assert!(
        message.contains("did you mean spark.kubernetes.driver.label.no-such-generic"),
        "{message}"
    );
    assert_eq!(run(berth().args(["check", "--strict", conf])).code, Some(1));
    for (value, code) in [("1", 1), ("yes", 1), ("true", 1), ("0", 0), ("perhaps", 2)] {
        for command in [&["check"][..], &["hook", "check"]] {
            let outcome = run(berth().env("BERTH_STRICT", value).args(command).arg(conf));
            assert_eq!(outcome.code, Some(code), "{value}");
        }
    }
}

#[test]
fn bad_input_stops_a_command_and_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("bad.yaml", "rules:\n  - name: a\n    enforced: true\n"),
        ("job.yaml", "kind: Job\nmetadata: {name: j}\n"),
        ("typo.yaml", "metadata: {annotations: {berth.dev/rack: a}}\nspec: {containers: [{}]}\n"),
        ("number.yaml", "kind: Pod\nmetadata: {name: p, labels: {version: 2}}\n"),
        ("nameless.yaml", "kind: Node\nmetadata: {}\n"),
        ("spark.conf", "spark.secret hunter2\n"),
        ("cut.json", "{\"kind\": \"List\",\n\"items\": ["),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    for (arguments, code, expected) in [
        ("serve --demo --config bad.yaml", 1, "bad.yaml:3:5: error: unknown field `enforced`"),
        ("serve --snapshot cut.json", 1, "cut.json:2:10"),
        ("serve --snapshot job.yaml", 1, "holds no nodes"),
        (
            "serve --demo --tls-listen 127.0.0.1:0 --tls-cert job.yaml --tls-key job.yaml",
            1,
            "job.yaml: not a usable",
        ),
        ("serve --kubeconfig absent", 1, "cannot use absent"),
        ("serve --demo --snapshot job.yaml", 2, "cannot be used with"),
        ("serve --demo --log warning", 2, "--log"),
        ("mutate -f spark.conf", 1, "object 1: not a Kubernetes object\n"),
        ("serve --snapshot nameless.yaml", 1, "a Node: it has no metadata.name"),
        ("mutate -f typo.yaml -n Etl", 2, "lower-case letters"),
        ("serve --listen localhost:8888", 2, "such as 127.0.0.1:8888"),
        ("serve", 1, "without --snapshot or --demo, this needs a cluster: found no cluster"),
        ("release", 1, "berth: found no cluster; give --kubeconfig ("),
        ("explain --demo job.yaml", 2, "this is a file; use -f"),
        ("check --strict --spark-conf job.yaml", 1, "the policy has warnings"),
        ("check", 2, "--config"),
        ("mutate -f job.yaml", 1, "the Job has no pod template"),
        ("mutate -f typo.yaml", 1, "did you mean berth.dev/racks?"),
        ("mutate -f number.yaml", 1, "Pod \"p\": metadata.labels.version"),
        ("certs --out . --host https://a", 2, "no scheme or port"),
    ] {
        let outcome = run(berth().current_dir(&directory).args(arguments.split(' ')));
        assert_eq!(outcome.code, Some(code), "{arguments}: {}", outcome.stderr);
        assert!(outcome.stderr.contains(expected), "{arguments}: {}", outcome.stderr);
    }
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = berth();
    command.args(["check", "--config=absent"]).stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.status().unwrap().code(), Some(1));
}

#[test]
fn a_template_named_by_its_path_in_sparks_image_is_found_beside_the_conf() {
    let directory = tempfile::tempdir().unwrap();
    let conf = directory.path().join("spark-defaults.conf");
    std::fs::write(&conf, "spark.kubernetes.executor.podTemplateFile /no/such/conf/t.yaml")
        .unwrap();
    let mutate =
        || run(berth().args(["mutate", "-f", "examples/executor.yaml", "--spark-conf"]).arg(&conf));
    assert!(mutate().stderr.contains("cannot read /no/such/conf/t.yaml"));
    std::fs::write(directory.path().join("t.yaml"), "metadata: {labels: {from: beside}}").unwrap();
    assert!(mutate().ok().contains("from: beside"));
    let both = ["driver", "executor"]
        .map(|role| format!("spark.kubernetes.{role}.podTemplateFile /{role}/t.yaml\n"));
    std::fs::write(&conf, both.concat()).unwrap();
    assert!(mutate().stderr.contains("cannot read /driver/t.yaml"), "one file cannot be both");
}

#[test]
fn an_ask_that_comes_to_nothing_gets_a_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (key, value, expected) in [
        ("queue", "root.etll", "the placement rules give it root.users.ana"),
        ("relax-to", "any", "berth.dev/relax-to has no effect"),
        ("relax-to", "none", ""),
        ("queue", "", ""),
        ("queue", "ETL", ""),
        ("queue", "root.etl", ""),
    ] {
        std::fs::write(&file, crate::harness::pod("p").ask(key, value).to_string()).unwrap();
        let arguments = "mutate --demo -n analytics --as ana --as-group data-engineers -f";
        let said = run(berth().args(arguments.split(' ')).arg(file.path())).stderr;
        assert!(said.contains(expected) && said.is_empty() == expected.is_empty(), "{said}");
    }
}

#[test]
fn a_workload_is_warned_of_a_bad_or_misplaced_annotation() {
    let template = json!({"metadata": {"annotations": {"berth.dev/spread": "Distribted"}}});
    let object = json!({"metadata": {"annotations": {"berth.dev/racks": "a"}}, "spec": {"template": template}});
    let request =
        json!({"uid": "1", "kind": {"group": "apps", "kind": "Deployment"}, "object": object});
    let service = crate::harness::Berth::serve(&["--demo"]);
    let response =
        service.http.post("/mutate", &json!({"request": request})).json()["response"].take();
    assert_eq!(response["allowed"], true);
    let warnings = response["warnings"].to_string();
    assert!(warnings.contains("berth.dev/racks has no effect here"), "{warnings}");
    assert!(warnings.contains("will be denied: annotation berth.dev/spread"), "{warnings}");
}

#[test]
fn certs_keeps_the_key_private_and_replaces_nothing_unasked() {
    let directory = tempfile::tempdir().unwrap();
    let certs =
        |more: &[&str]| run(berth().args(["certs", "--out"]).arg(directory.path()).args(more));
    let key = directory.path().join("tls.key");
    certs(&[]).ok();
    let first = std::fs::read(&key).unwrap();
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(certs(&[]).code, Some(1));
    assert_eq!(std::fs::read(&key).unwrap(), first);
    certs(&["--force"]).ok();
    assert_ne!(std::fs::read(&key).unwrap(), first);
}

#[test]
fn every_command_has_an_example_or_no_flag_and_completions_know_them() {
    let completions = run(berth().args(["completion", "bash"])).ok();
    for command in ["serve", "explain", "doctor", "check", "mutate", "plan", "release", "certs"] {
        let help = run(berth().args([command, "--help"])).ok();
        assert!(help.split_once("Example").unwrap().1.contains(&format!("berth {command}")));
        assert!(completions.contains(command));
    }
}

#[test]
#[ignore = "needs kubectl: use tests/run"]
fn it_works_as_a_kubectl_plugin() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(berth().get_program(), directory.path().join("kubectl-berth"))
        .unwrap();
    let kubectl = |arguments: &str| {
        let mut command = Command::new(tool("kubernetes-1.34/bin/kubectl"));
        run(command.env_clear().env("PATH", directory.path()).args(arguments.split(' '))).ok()
    };
    assert!(kubectl("berth explain --help").contains("Usage: kubectl berth explain"));
    assert_eq!(
        kubectl("berth explain --demo -n etl warehouse").lines().next(),
        Some("etl/warehouse is bound to node-2")
    );
}

#[test]
#[ignore = "needs check-jsonschema: use tests/run"]
fn the_schema_and_berth_agree_on_policies() {
    let directory = tempfile::tempdir().unwrap();
    let [schema, policy] = ["schema.json", "berth.yaml"].map(|name| directory.path().join(name));
    std::fs::write(&schema, run(berth().arg("schema")).ok()).unwrap();
    for name in ["queues.yaml", "spark-defaults.conf"] {
        std::fs::write(directory.path().join(name), read(&format!("examples/{name}"))).unwrap();
    }
    let reference = read("docs/reference.md");
    let documented = reference.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    for (text, is_valid) in [
        (documented, true),
        (&read("examples/berth.yaml"), true),
        ("rules:\n- name: a\n  set: {labels: {version: 2}}", true),
        ("rules: [{name: a, enforced: true}]", false),
        ("rules: [{name: a, match: {role: worker}}]", false),
        ("reservations: {reclaim: Always}", false),
        ("rules:\n- name: a\n  match:", false),
    ] {
        std::fs::write(&policy, text).unwrap();
        let mut editor = Command::new(tool("jsonschema/bin/check-jsonschema"));
        for checker in
            [editor.arg("--schemafile").arg(&schema), berth().args(["check", "--config"])]
        {
            let outcome = run(checker.arg(&policy));
            assert_eq!(outcome.code == Some(0), is_valid, "{text}\n{}", outcome.stdout);
        }
    }
}
