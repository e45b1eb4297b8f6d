//! How many executors an application needs and how large they are, by Spark's arithmetic.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::executor_spec::{ExecutorSpec, Scheduling};
use super::key::{has_placeholder, settings_for};
use super::properties;
use crate::model::options::MAX_PODS;
use crate::model::{Labels, PodField, Quantity, Resources, Role, keys, syntax};

const MIB: u64 = 1 << 20;

/// All that is kept of a driver's conf, which may hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub executors: u32,
    pub each: Resources,
    /// What the conf says about where executors go.
    pub node_selector: Labels,
    pub annotations: Labels,
    pub labels: Labels,
    /// From a pod template, a `SparkApplication` or a task group, if there is one.
    pub scheduling: Option<Scheduling>,
}

/// A conf that cannot be read. This names the key and never the value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {0}")]
pub struct BadConf(String);

impl BadConf {
    /// A key can hold a resource's name, and so any text. It is escaped and cut short.
    fn new(key: &str) -> Self {
        Self(key.escape_debug().take(320).collect())
    }

    /// Rewords the error for a driver, which is sized through an executor's keys.
    pub(super) fn for_driver(self) -> Self {
        Self(self.0.replace("executors", "driver").replace("executor", "driver"))
    }
}

/// Why a driver's ConfigMap gives no size.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoSize {
    #[error(transparent)]
    BadConf(#[from] BadConf),
    #[error("the ConfigMap {} has no spark.properties", syntax::Quoted(.0))]
    NoProperties(SmolStr),
    #[error("the snapshot lacks the ConfigMap {}; add configmaps to `kubectl get`", syntax::Quoted(.0))]
    NotInSnapshot(SmolStr),
    /// With the API server's answer.
    #[error("{0}")]
    Forbidden(String),
    /// With the cause of the failed read, which may go better later.
    #[error("{0}")]
    Unanswered(String),
}

struct Conf(BTreeMap<String, String>);

impl Conf {
    fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, BadConf> {
        self.0.get(key).map(|value| parse(value).ok_or_else(|| BadConf::new(key))).transpose()
    }

    fn parsed<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>, BadConf> {
        self.read(key, |value| value.parse().ok())
    }

    fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// In whole MiB. `bare` is the size in bytes of a number with no suffix.
    fn mebibytes(&self, key: &str, bare: u64) -> Result<Option<u32>, BadConf> {
        self.read(key, |value| {
            let value = value.to_ascii_lowercase();
            let (number, suffix) =
                value.split_at(value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len()));
            let unit = match suffix {
                "" => bare,
                "b" => 1,
                "k" | "kb" => 1 << 10,
                "m" | "mb" => 1 << 20,
                "g" | "gb" => 1 << 30,
                "t" | "tb" => 1 << 40,
                "p" | "pb" => 1 << 50,
                _ => return None,
            };
            (number.parse::<u64>().ok()?.checked_mul(unit)? / MIB).try_into().ok()
        })
    }

    fn memory(&self) -> Result<u64, BadConf> {
        let heap = self.mebibytes("spark.executor.memory", MIB)?.unwrap_or(1024);
        // spark-submit writes 0.4 here for Python and R.
        let general = self.parsed("spark.kubernetes.memoryOverheadFactor")?;
        let factor: f64 =
            self.parsed("spark.executor.memoryOverheadFactor")?.or(general).unwrap_or(0.1);
        #[allow(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "Spark truncates this very product"
        )]
        let share = (factor * f64::from(heap)) as u32;
        let least = self.mebibytes("spark.executor.minMemoryOverhead", MIB)?.unwrap_or(384);
        let overhead =
            self.mebibytes("spark.executor.memoryOverhead", MIB)?.unwrap_or(share.max(least));
        let off_heap = self
            .mebibytes("spark.memory.offHeap.size", 1)?
            .filter(|_| self.is_on("spark.memory.offHeap.enabled"));
        let is_python =
            self.0.get("spark.kubernetes.resource.type").is_some_and(|kind| kind == "python");
        let python = self.mebibytes("spark.executor.pyspark.memory", MIB)?.filter(|_| is_python);
        Ok([Some(heap), Some(overhead), off_heap, python]
            .into_iter()
            .flatten()
            .map(u64::from)
            .sum())
    }

    fn each(&self) -> Result<Resources, BadConf> {
        let mut each = Resources::default();
        let cores = self.parsed("spark.executor.cores")?;
        each.cpu = self
            .parsed("spark.kubernetes.executor.request.cores")?
            .or(cores)
            .unwrap_or(Quantity::ONE);
        each.memory = Quantity::units(self.memory()? * MIB);
        each.pods = Quantity::ONE;
        for key in self.0.keys() {
            let Some(stem) = key.strip_suffix(".amount") else { continue };
            let Some(name) = stem.strip_prefix("spark.executor.resource.") else { continue };
            let resource = self.read(&format!("{stem}.vendor"), |vendor| {
                Some(format!("{vendor}/{name}")).filter(|resource| is_resource(resource))
            })?;
            if let Some(resource) = resource {
                each.set(&resource, self.parsed(key)?.unwrap_or_default());
            }
        }
        Ok(each)
    }
}

/// Whether a pod could request a resource of this name. Names are printed unquoted in messages, and
/// stored in `berth.dev/held`.
pub(super) fn is_resource(name: &str) -> bool {
    syntax::label_key(name).is_ok()
}

impl Size {
    /// Takes the driver's `spark.properties`, the executors' pod template, and `spec.executor` of Kubeflow's
    /// `SparkApplication`.
    pub fn read(
        text: &str,
        template: Option<&str>,
        kubeflow: Option<&serde_json::Value>,
    ) -> Result<Self, BadConf> {
        let properties = properties::parse(text).map_err(|_| BadConf::new("spark.properties"))?;
        let conf =
            Conf(properties.into_iter().map(|property| (property.key, property.value)).collect());
        // Under dynamic allocation Spark's own minimum is 0, and drivers alone could fill the queue.
        let (key, default, least) = if conf.is_on("spark.dynamicAllocation.enabled") {
            ("spark.dynamicAllocation.minExecutors", 0, 1)
        } else {
            ("spark.executor.instances", 2, 0)
        };
        let executors = conf
            .read(key, |value| value.parse().ok().filter(|count| *count <= MAX_PODS))?
            .unwrap_or(default)
            .max(least);
        let container = conf.0.get("spark.kubernetes.executor.podTemplateContainerName");
        let mut spec = ExecutorSpec::new(template, container.map(String::as_str), &conf.each()?)
            .ok_or_else(|| BadConf::new("the pod template of its executors"))?;
        let mut size = Self {
            executors,
            node_selector: std::mem::take(&mut spec.node_selector),
            annotations: std::mem::take(&mut spec.annotations),
            labels: std::mem::take(&mut spec.labels),
            ..Self::default()
        };
        for (field, value) in settings_for(Role::Executor, &conf.0) {
            let (map, name) = match field {
                PodField::NodeSelector(name) => (&mut size.node_selector, name),
                PodField::Annotation(name) => (&mut size.annotations, name),
                PodField::Label(name) => (&mut size.labels, name),
                _ => continue,
            };
            map.insert(name, value.into());
        }
        // Spark fills in a placeholder for each executor, so nothing can be said of such a value.
        size.annotations.retain(|key, value| {
            key.to_ascii_lowercase().starts_with(keys::PREFIX) && !has_placeholder(value)
        });
        if let Some(executor) = kubeflow {
            spec.add_kubeflow(executor)
                .map_err(|_| BadConf::new("spec.executor of its SparkApplication"))?;
        }
        size.node_selector.append(&mut spec.node_selector);
        size.each = spec.requests();
        if let Some((name, _)) = size.each.iter().find(|(name, _)| !is_resource(name)) {
            return Err(BadConf::new(name));
        }
        Ok(Self { scheduling: spec.scheduling, ..size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size_of(conf: &str) -> Result<Size, BadConf> {
        Size::read(conf, None, None)
    }

    #[test]
    fn dynamic_allocation_needs_at_least_one_executor() {
        for (more, expected) in [("", 1), ("minExecutors=0", 1), ("minExecutors=3", 3)] {
            let conf =
                format!("spark.dynamicAllocation.enabled=true\nspark.dynamicAllocation.{more}");
            assert_eq!(size_of(&conf).unwrap().executors, expected, "{more}");
        }
    }

    #[test]
    fn sidecars_and_devices_count_and_the_conf_beats_the_template() {
        let template = "spec:
  nodeSelector: {pool: template, disk: ssd}
  tolerations: [{key: pool, operator: Exists}]
  containers:
    - {name: proxy, resources: {requests: {cpu: 250m}}}
    - {name: main, resources: {requests: {cpu: 9}, limits: {example.com/gpu: 1}}}";
        let conf = "spark.kubernetes.executor.podTemplateContainerName=main
                    spark.kubernetes.executor.node.selector.pool=conf";
        let kubeflow = serde_json::json!({
            "gpu": {"name": "example.com/gpu", "quantity": 2},
            "sidecars": [{"resources": {"limits": {"cpu": "1"}}}],
            "nodeSelector": {"disk": "nvme"},
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
        });
        let describe = |size: Size| {
            let (gpus, own) = (size.each.get("example.com/gpu"), size.scheduling.unwrap());
            let [pool, disk] = ["pool", "disk"].map(|key| &size.node_selector[key]);
            format!("{} {gpus} {pool} {disk} {}", size.each.cpu, own.tolerations.len())
        };
        let read = |kubeflow| describe(Size::read(conf, Some(template), kubeflow).unwrap());
        assert_eq!(read(None), "1250m 1 conf ssd 1");
        assert_eq!(read(Some(&kubeflow)), "2250m 2 conf nvme 2");
        for bad in ["spec: {tolerations: hunter2}", "spec: [", "spec: {affinity: 7}"] {
            let fault = Size::read("", Some(bad), None).unwrap_err();
            assert_eq!(fault.to_string(), "cannot read the pod template of its executors");
        }
    }

    #[test]
    fn a_template_as_people_save_and_type_it_gives_the_same_size() {
        let clean =
            "spec:\n  nodeSelector: {gpu: \"true\"}\n  tolerations: [{key: tier, value: \"7\"}]\n";
        let read = |text: &str| Size::read("", Some(text), None).unwrap();
        assert_eq!(read(clean).node_selector["gpu"], "true");
        let others = [
            format!("\u{feff}{clean}"),
            format!("# executors\n---\n{clean}"),
            format!("{clean}  containers:\n"),
            clean.replace('\n', "\r\n"),
            clean.replace('"', ""),
        ];
        for text in others {
            assert_eq!(read(&text), read(clean), "{text}");
        }
    }

    #[test]
    fn only_sparks_suffixes_are_sizes() {
        let read = |value: &str| Conf([("k".into(), value.into())].into()).mebibytes("k", MIB);
        for value in
            ["1125899906842624b", "1099511627776KB", "1073741824", "1048576g", "1024t", "1pb"]
        {
            assert_eq!(read(value), Ok(Some(1 << 30)), "{value}");
        }
        for value in ["2bb", "2gbb", "1.5g", "g"] {
            assert!(read(value).is_err(), "{value}");
        }
    }

    #[test]
    fn a_resource_that_no_pod_could_request_is_refused() {
        let refusal = |name: &str, vendor: &str| {
            let stem = format!("spark.executor.resource.{name}");
            size_of(&format!("{stem}.amount=1\n{stem}.vendor={vendor}")).unwrap_err()
        };
        for vendor in ["", r"a\nb", &"a".repeat(3000)] {
            assert_eq!(refusal("gpu", vendor).0, "spark.executor.resource.gpu.vendor");
        }
        let BadConf(key) = refusal(&r"a\n".repeat(3000), "example.com");
        assert!(key.len() <= 320 && !key.contains('\n'), "{key}");
    }

    #[test]
    fn a_bad_value_is_named_by_its_key_alone() {
        for key in ["spark.executor.memory", "spark.executor.instances", "spark.executor.cores"] {
            assert_eq!(size_of(&format!("{key}=hunter2")), Err(BadConf(key.into())));
        }
    }
}
