//! Kubeflow's `SparkApplication`, before its operator has made a conf and a driver of it.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::key::{has_placeholder, settings_for};
use super::properties;
use super::size::{BadConf, Size};
use crate::model::{PodField, Resources, Role};

type Conf = BTreeMap<String, String>;

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn spark_conf(spec: &Value) -> Conf {
    let written = spec["sparkConf"].as_object().into_iter().flatten();
    written.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
}

/// `section` is `spec.driver` or `spec.executor`, and its fields override the conf. Either way, the
/// conf must use the `spark.executor.` keys.
fn size(spec: &Value, mut conf: Conf, section: &Value) -> Result<Size, BadConf> {
    let is_jvm = !matches!(spec["type"].as_str(), Some("Python" | "R"));
    conf.entry("spark.kubernetes.memoryOverheadFactor".into())
        .or_insert(if is_jvm { "0.1" } else { "0.4" }.into());
    // spark-submit sets this, and Spark adds `spark.executor.pyspark.memory` only if it is set.
    if spec["type"] == "Python" {
        conf.insert("spark.kubernetes.resource.type".into(), "python".into());
    }
    let dynamic = &spec["dynamicAllocation"];
    for (key, value) in [
        ("spark.executor.cores", &section["cores"]),
        ("spark.kubernetes.executor.request.cores", &section["coreRequest"]),
        ("spark.executor.memory", &section["memory"]),
        ("spark.executor.memoryOverhead", &section["memoryOverhead"]),
        ("spark.executor.instances", &section["instances"]),
        ("spark.kubernetes.memoryOverheadFactor", &spec["memoryOverheadFactor"]),
        ("spark.dynamicAllocation.enabled", &dynamic["enabled"]),
        ("spark.dynamicAllocation.minExecutors", &dynamic["minExecutors"]),
    ] {
        if let Some(value) = text(value) {
            conf.insert(key.into(), value);
        }
    }
    let mut lines = String::new();
    for (key, value) in &conf {
        writeln!(lines, "{}={}", properties::escape(key), properties::escape(value)).ok();
    }
    let template = section["template"].is_object().then(|| section["template"].to_string());
    Size::read(&lines, template.as_deref(), section.is_object().then_some(section))
}

pub fn executors(spec: &Value) -> Result<Size, BadConf> {
    size(spec, spark_conf(spec), &spec["executor"])
}

/// Spark sizes a driver as it does an executor, so this renames the driver's keys to an executor's.
pub fn driver_requests(spec: &Value) -> Result<Resources, BadConf> {
    let conf = spark_conf(spec);
    let shared = conf.iter().filter(|(key, _)| {
        !key.contains(".executor.") && !key.starts_with("spark.memory.offHeap.")
    });
    let of_driver =
        shared.map(|(key, value)| (key.replacen(".driver.", ".executor.", 1), value.clone()));
    let driver = size(spec, of_driver.collect(), &spec["driver"]).map(|size| size.each);
    driver.map_err(BadConf::for_driver)
}

/// The labels, annotations and node selector that `sparkConf` gives the driver, as parts of a pod.
pub fn driver_settings(spec: &Value) -> Value {
    let (mut pod, conf) = (json!({}), spark_conf(spec));
    for (field, value) in settings_for(Role::Driver, &conf) {
        let (part, map, name) = match field {
            _ if has_placeholder(value) => continue,
            PodField::Label(name) => ("metadata", "labels", name),
            PodField::Annotation(name) => ("metadata", "annotations", name),
            PodField::NodeSelector(name) => ("spec", "nodeSelector", name),
            _ => continue,
        };
        pod[part][map][name.as_str()] = value.into();
    }
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pyspark_memory_counts_only_for_the_executors_of_a_python_application() {
        let mebibytes = |kind: &str| {
            let conf = json!({"spark.executor.pyspark.memory": "2g"});
            let sized = json!({"memory": "1g", "memoryOverhead": "1g"});
            let spec = json!({"type": kind, "sparkConf": conf, "driver": sized, "executor": sized});
            [driver_requests(&spec).unwrap(), executors(&spec).unwrap().each]
                .map(|requests| (requests.memory.thousandths() / 1000) >> 20)
        };
        assert_eq!(mebibytes("Python"), [2048, 4096]);
        assert_eq!(mebibytes("R"), [2048, 2048]);
        assert_eq!(mebibytes("Scala"), [2048, 2048]);
    }
}
