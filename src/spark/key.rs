//! The `spark.kubernetes.` keys that berth applies, and the near misses that Spark ignores.

use std::collections::BTreeMap;

use crate::model::{Labels, PodField, Role, keys, syntax};

const PREFIX: &str = "spark.kubernetes.";
const APP_ID: &str = "{{APP_ID}}";
const EXECUTOR_ID: &str = "{{EXECUTOR_ID}}";

#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    /// `None` for a generic key, which is for both roles.
    pub role: Option<Role>,
    pub target: PodField,
}

pub const TEMPLATE_FILE: &str = "podTemplateFile";
pub const FEATURE_STEPS: &str = "pod.featureSteps";
pub const POD_GROUP_TEMPLATE: &str = "spark.kubernetes.scheduler.volcano.podGroupTemplateFile";

/// Whether berth acts on this key of a conf.
pub fn is_applied(key: &str) -> bool {
    let is_of_role = |rest| Role::ALL.into_iter().any(|role| role_key(role, rest) == key);
    Key::parse(key).is_some()
        || key == POD_GROUP_TEMPLATE
        || [TEMPLATE_FILE, FEATURE_STEPS].into_iter().any(is_of_role)
}

pub fn role_key(role: Role, rest: &str) -> String {
    format!("{PREFIX}{}.{rest}", role.as_str())
}

fn split_role(key: &str) -> (Option<Role>, &str) {
    Role::ALL
        .into_iter()
        .find_map(|role| Some((Some(role), key.strip_prefix(role.as_str())?.strip_prefix('.')?)))
        .unwrap_or((None, key))
}

impl Key {
    pub fn parse(key: &str) -> Option<Self> {
        let (role, rest) = split_role(key.strip_prefix(PREFIX)?);
        let target = if rest == "scheduler.name" {
            PodField::SchedulerName
        } else if let Some(name) = rest.strip_prefix("node.selector.") {
            PodField::NodeSelector(name.into())
        } else {
            // Labels and annotations have no generic form.
            role?;
            match rest.split_once('.')? {
                ("label", name) => PodField::Label(name.into()),
                ("annotation", name) => PodField::Annotation(name.into()),
                _ => return None,
            }
        };
        Some(Self { role, target })
    }
}

/// What a conf sets on pods of this role. The role's own keys come last, so that they win.
pub(super) fn settings_for(
    role: Role,
    conf: &BTreeMap<String, String>,
) -> impl Iterator<Item = (PodField, &str)> {
    [None, Some(role)].into_iter().flat_map(move |layer| {
        conf.iter().filter_map(move |(key, value)| {
            let key = Key::parse(key).filter(|key| key.role == layer)?;
            Some((key.target, value.as_str()))
        })
    })
}

/// A warning for a key that [`Key::parse`] does not know, if its author likely expects an effect.
pub fn not_applied(key: &str) -> Option<String> {
    let (role, rest) = split_role(key.strip_prefix(PREFIX).unwrap_or_default());
    let meant = match (role, rest) {
        (_, "scheduler") => Some(format!("{key}.name")),
        (Some(_), "label" | "annotation") | (_, "node.selector") => {
            Some(format!("{key}.KEY, one line for each"))
        }
        (None, TEMPLATE_FILE | FEATURE_STEPS) => {
            Some(format!("{PREFIX}driver.{rest} and {PREFIX}executor.{rest}"))
        }
        _ => likely_meant(key),
    };
    meant.map(|meant| format!("Spark ignores this key; did you mean {meant}?"))
}

fn letters(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect()
}

/// Compares each prefix of the key with each known key, whose `kubernetes` may be `k8s` or absent.
/// Case and punctuation are ignored, and up to two typos are allowed.
fn likely_meant(key: &str) -> Option<String> {
    let cuts = key.match_indices('.').map(|(at, _)| at).chain([key.len()]).take(7);
    let mut best: Option<(usize, String)> = None;
    for (head, tail) in cuts.map(|at| key.split_at(at)) {
        let head = letters(&head[..head.floor_char_boundary(80)]);
        // Only a valid name is repeated, which also keeps the warning to one short line.
        let tail = match tail.strip_prefix('.').map(syntax::annotation_key) {
            Some(Err(_)) => ".KEY",
            _ => tail,
        };
        for role in ["", "driver.", "executor."] {
            for field in ["scheduler.name", "node.selector", "label", "annotation"] {
                if (field == "scheduler.name") != tail.is_empty() {
                    continue;
                }
                let distance = [PREFIX, "spark.", "spark.k8s."]
                    .map(|prefix| letters(&format!("{prefix}{role}{field}")))
                    .map(|form| strsim::osa_distance(&head, &form))
                    .into_iter()
                    .min()?;
                // `spark.scheduler.mode` is a real key, two typos from `spark.scheduler.name`.
                let allowed = if head.contains("kub") { 2 } else { 1 };
                if distance > allowed || best.as_ref().is_some_and(|(least, _)| *least <= distance)
                {
                    continue;
                }
                let meant = if role.is_empty() && matches!(field, "label" | "annotation") {
                    format!("{PREFIX}driver.{field}{tail} and {PREFIX}executor.{field}{tail}")
                } else {
                    format!("{PREFIX}{role}{field}{tail}")
                };
                best = Some((distance, meant));
            }
        }
    }
    best.map(|(_, meant)| meant)
}

/// Spark refuses to let a conf set these.
pub fn is_reserved_label(label: &str, role: Option<Role>) -> bool {
    matches!(label, keys::SPARK_ROLE | keys::SPARK_APP | "spark-app-name" | "spark-version")
        || role != Some(Role::Driver)
            && matches!(label, keys::SPARK_EXECUTOR | "spark-exec-resourceprofile-id")
}

pub fn has_placeholder(value: &str) -> bool {
    value.contains(APP_ID) || value.contains(EXECUTOR_ID)
}

/// Fills in Spark's two placeholders from the labels that Spark put on the pod.
pub fn expand(value: &str, labels: &Labels) -> String {
    let label = |key| labels.get(key).map_or("", |value| value.as_str());
    let executor = match Role::of(labels) {
        Some(Role::Executor) => label(keys::SPARK_EXECUTOR),
        _ => "",
    };
    value.replace(APP_ID, label(keys::SPARK_APP)).replace(EXECUTOR_ID, executor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_gets_the_key_that_was_meant() {
        let cases = [
            ("spark.kubernetes.schedulerName", "scheduler.name"),
            ("spark.kubernetes.executor.schedulerName", "executor.scheduler.name"),
            ("spark.kubernetes.driver.labels.a.b/c", "driver.label.a.b/c"),
            ("spark.kubernetes.executors.annotations.x", "executor.annotation.x"),
            ("spark.kubernetes.nodeSelector.disk", "node.selector.disk"),
            ("spark.kuberentes.driver.label.x", "driver.label.x"),
            ("spark.executor.label.x", "executor.label.x"),
            ("spark.k8s.driver.node.selector.x", "driver.node.selector.x"),
            ("Spark.Kubernetes.Driver.Label.X", "driver.label.X"),
            ("spark.kubernetes.label.x", "driver.label.x and spark.kubernetes.executor.label.x"),
        ];
        for (key, meant) in cases {
            assert_eq!(Key::parse(key), None, "{key}");
            assert_eq!(likely_meant(key), Some(format!("{PREFIX}{meant}")), "{key}");
        }
    }

    #[test]
    fn a_name_that_could_not_be_used_is_not_suggested() {
        for name in ["", "a\nb", &"a".repeat(3000)] {
            let meant = likely_meant(&format!("{PREFIX}driver.labels.{name}"));
            assert_eq!(meant, Some(format!("{PREFIX}driver.label.KEY")));
        }
    }

    #[test]
    fn a_key_that_stops_short_is_warned_of() {
        for rest in ["driver.label", "node.selector", "executor.scheduler", "podTemplateFile"] {
            assert!(
                not_applied(&format!("{PREFIX}{rest}")).unwrap().contains("did you mean"),
                "{rest}"
            );
        }
    }

    #[test]
    fn real_keys_raise_no_warning() {
        for key in [
            "spark.scheduler.mode",
            "spark.kubernetes.driver.service.label.x",
            "spark.kubernetes.driver.service.annotation.x",
            "spark.kubernetes.driver.limit.cores",
            "spark.kubernetes.allocation.batch.size",
            "spark.kubernetes.executor.decommissionLabel",
            "spark.kubernetes.executor.secrets.x",
            "spark.hadoop.fs.s3a.secret.key",
            "spark.yarn.am.nodeLabelExpression",
        ] {
            assert_eq!(not_applied(key), None, "{key}");
        }
    }
}
