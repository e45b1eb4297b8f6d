use proptest::prelude::*;

use super::Files;
use crate::policy::Policy;
use crate::samples::{compile, seeded};

fn policy_of(files: &[(&str, &str)]) -> Policy {
    let compiled = compile(files);
    compiled.policy.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics))
}

fn text_of(copy: &Files) -> String {
    copy.files.values().cloned().collect()
}

/// Everything that the policy holds, the lines of its values included.
fn description(policy: &Policy) -> String {
    let conf = policy.rules.iter().flat_map(|rule| &rule.steps).map(|step| &step.conf);
    let Policy { topology, schedulers, rules, queues, reservations, stored, .. } = policy;
    format!(
        "{:?}",
        (topology, schedulers, rules, queues, reservations, stored, conf.collect::<Vec<_>>())
    )
}

#[track_caller]
fn assert_copy_is_faithful(files: &[(&str, &str)]) -> Policy {
    let policy = policy_of(files);
    let copy = &policy.stored.private;
    let compiled = copy.compile();
    let again =
        compiled.policy.unwrap_or_else(|| panic!("{:?}\n{}", compiled.diagnostics, text_of(copy)));
    // The copy has the queues themselves, without the ConfigMap that they came in.
    let expected = description(&policy).replace(" (within its queues.yaml)", "");
    assert_eq!(description(&again), expected, "{}", text_of(copy));
    assert_eq!(text_of(&again.stored.private), text_of(copy));
    assert_eq!(policy.stored.public.compile().policy.unwrap().stored.digest, policy.stored.digest);
    policy
}

#[test]
fn a_copy_has_no_value_that_berth_does_not_read() {
    let yaml = "# hunter2
queues: {file: queues.yaml}
rules:
- name: a
  podTemplate:
    spec:
      containers: [{env: [{name: &team data, value: hunter2}]}]
      tolerations: [{key: a, operator: Exists}]
  set: {labels: {team: *team, version: 1.10, empty: }}
  spark:
    file: spark.conf
    conf: &conf
      spark.inline.password: hunter2
      spark.kubernetes.driver.annotation.note: |
        two, {lines}
        é
- name: b
  spark:
    conf:
      <<: *conf
      spark.kubernetes.executor.podTemplateFile: /opt/pod.yaml
";
    let conf = "# hunter2\nspark.hadoop.fs.s3a.secret.key hunter2\n\nspark.kubernetes.driver.annotation.a \\\n  x=y: \\\\ 😀\n";
    let template = "metadata:\n  name: hunter2\n  labels: {a: b}\nspec:\n  volumes: [hunter2]\n";
    let queues = "kind: ConfigMap\ndata:\n  ldap.password: hunter2\n  queues.yaml: |\n    partitions:\n    - queues: [{name: root, submitacl: ' a,b'}] # hunter2\n";
    let files = [
        ("berth.yaml", yaml),
        ("spark.conf", conf),
        ("pod.yaml", template),
        ("queues.yaml", queues),
    ];
    let policy = assert_copy_is_faithful(&files);
    assert!(!text_of(&policy.stored.private).contains("hunter2"));
    assert!(policy.stored.private == policy.stored.public);
}

#[test]
fn a_secret_that_a_step_reads_is_only_in_the_private_copy() {
    let with = |secret: &str| {
        let yaml = format!(
            "rules:
- name: a
  spark: {{conf: {{spark.db: {secret}1, spark.my.token: {secret}2, spark.team: data}}}}
  steps:
  - resource:
      {{apiVersion: v1, kind: Secret, metadata: {{name: a}}, type: \"{{{{ conf['spark.db'] }}}}\", stringData: {{a: {secret}3}}}}
  - when: conf['spark.my.token']
    set: {{labels: {{team: \"{{{{ conf['spark.team'] }}}}\"}}}}"
        );
        assert_copy_is_faithful(&[("berth.yaml", &yaml)]).stored
    };
    let stored = with("hunter");
    assert_eq!(text_of(&stored.private).matches("hunter").count(), 3);
    let public = text_of(&stored.public);
    assert!(!public.contains("hunter") && public.contains("data"), "{public}");
    assert_eq!(stored.digest, with("other").digest);
}

#[test]
fn tags_later_documents_and_a_conf_with_nothing_for_berth_are_copied() {
    assert_copy_is_faithful(&[("queues.yaml", "---\n---\npartitions: [{queues: [{name: root}]}]")]);
    assert_copy_is_faithful(&[("spark-defaults.conf", "spark.a b")]);
    assert_copy_is_faithful(&[(
        "berth.yaml",
        "rules: !!seq [{name: !!str 1, enforce: !!bool true}]",
    )]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_text_survives_in_yaml_and_in_conf(text in "[ -~\t\n\u{85}\u{feff}é😀]{0,12}", plain in "[!-~]{1,4}") {
        let quoted = serde_json::json!(text);
        for value in [quoted.to_string(), plain] {
            let yaml = format!("rules:\n- name: a\n  set:\n    annotations:\n      a: {value}\n");
            let conf = format!("spark.kubernetes.driver.annotation.a {text}\n");
            for files in [[("berth.yaml", &*yaml)], [("spark-defaults.conf", &*conf)]] {
                if compile(&files).policy.is_some() {
                    assert_copy_is_faithful(&files);
                }
            }
        }
    }
}
