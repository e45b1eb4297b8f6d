//! The keys and values that a rule or a step may set.

use serde_json::Value;
use smol_str::SmolStr;

use crate::model::options::{BadOption, SchedulingOptions};
use crate::model::syntax::{self, Invalid};
use crate::model::{PodField, Role, keys};
use crate::spark;

#[derive(Debug, thiserror::Error)]
pub enum BadSetting {
    #[error(transparent)]
    Syntax(#[from] Invalid),
    #[error(transparent)]
    Option(#[from] BadOption),
    #[error("the label {0} is reserved for Spark; remove it")]
    SparkLabel(SmolStr),
    #[error("{0} is an annotation, not a label")]
    OptionAsLabel(SmolStr),
    #[error("only a kubelet writes {}; remove it", keys::MIRROR)]
    Mirror,
    #[error("only berth writes {0}; remove it")]
    WrittenByBerth(SmolStr),
    #[error("Kubernetes has replaced this annotation; set {0} on the pod instead")]
    Superseded(&'static str),
    #[error("steps run after the choice of queue; set {0} with the rule's own `set`")]
    TooLate(SmolStr),
    #[error(
        "a resource needs a plain apiVersion and kind, and a metadata.name such as \
         \"{{{{ app }}}}-group\""
    )]
    Resource,
}

pub fn check_key(target: &PodField, role: Option<Role>) -> Result<(), BadSetting> {
    match target {
        PodField::Label(key) if spark::is_reserved_label(key, role) => {
            Err(BadSetting::SparkLabel(key.clone()))
        }
        PodField::Label(key) if keys::OPTIONS.contains(&key.as_str()) => {
            Err(BadSetting::OptionAsLabel(key.clone()))
        }
        PodField::Label(key) | PodField::NodeSelector(key) => {
            Ok(syntax::validate(key, syntax::label_key)?)
        }
        PodField::Annotation(key) if key == keys::MIRROR => Err(BadSetting::Mirror),
        PodField::Annotation(key) if keys::WRITTEN.contains(&key.as_str()) => {
            Err(BadSetting::WrittenByBerth(key.clone()))
        }
        PodField::Annotation(key) => match superseding_field(key) {
            Some(field) => Err(BadSetting::Superseded(field)),
            None => Ok(syntax::validate(key, syntax::annotation_key)?),
        },
        PodField::SchedulerName
        | PodField::PriorityClass
        | PodField::RequiredNodes
        | PodField::Item(..) => Ok(()),
    }
}

/// The API server refuses a pod in which one of these annotations disagrees with its field.
fn superseding_field(key: &str) -> Option<&'static str> {
    match key.split_once('/')? {
        ("container.apparmor.security.beta.kubernetes.io", _) => {
            Some("securityContext.appArmorProfile")
        }
        (
            "container.seccomp.security.alpha.kubernetes.io"
            | "seccomp.security.alpha.kubernetes.io",
            _,
        ) => Some("securityContext.seccompProfile"),
        ("scheduler.alpha.kubernetes.io", "tolerations") => Some("spec.tolerations"),
        _ => None,
    }
}

pub fn check_value(target: &PodField, value: &str) -> Result<(), BadSetting> {
    let check = match target {
        PodField::Annotation(key) => return Ok(SchedulingOptions::check(key, value)?),
        PodField::RequiredNodes | PodField::Item(..) => return Ok(()),
        PodField::SchedulerName => syntax::scheduler_name,
        PodField::PriorityClass => syntax::name,
        PodField::Label(_) | PodField::NodeSelector(_) => syntax::label_value,
    };
    Ok(syntax::validate(value, check)?)
}

pub fn check_step_key(target: &PodField) -> Result<(), BadSetting> {
    check_key(target, None)?;
    match target {
        PodField::Label(key) | PodField::Annotation(key)
            if [keys::QUEUE, keys::APP_ID].contains(&key.as_str()) =>
        {
            Err(BadSetting::TooLate(key.clone()))
        }
        _ => Ok(()),
    }
}

pub fn check_resource(resource: &Value) -> Result<(), BadSetting> {
    // These go into a URL, so no pod may have a say in them.
    let is_plain = |key: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "./-".contains(c);
        resource[key].as_str().is_some_and(|text| !text.is_empty() && text.chars().all(is_allowed))
    };
    if is_plain("apiVersion") && is_plain("kind") && resource["metadata"]["name"].is_string() {
        return Ok(());
    }
    Err(BadSetting::Resource)
}
