//! `AdmissionReview`, in and out.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::{BadRequest, from_json, patch};
use crate::admit::{Admitted, Denial};
use crate::model::object::{PodObject, or_default};
use crate::model::{Namespace, Uid};

#[derive(Deserialize)]
#[serde(expecting = "an AdmissionReview")]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Option<Request<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: Uid,
    kind: Option<ObjectKind>,
    #[serde(default, deserialize_with = "or_default")]
    sub_resource: SmolStr,
    operation: Option<SmolStr>,
    namespace: Option<Namespace>,
    /// Not read until we know that it is a pod.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ObjectKind {
    #[serde(default)]
    group: SmolStr,
    kind: SmolStr,
}

pub struct Review {
    pub uid: Uid,
    pub namespace: Namespace,
    /// `None` unless a pod is being created: most of a pod cannot change afterwards.
    pub pod: Option<PodObject>,
}

pub fn read(body: &[u8]) -> Result<Review, BadRequest> {
    let envelope: Envelope<'_> = from_json(body, "an AdmissionReview")?;
    let request = envelope.request.ok_or(BadRequest::Missing("\"request\" field"))?;
    let creates_pod = request.operation.is_none_or(|operation| operation == "CREATE")
        && request.kind.is_none_or(|kind| kind.group.is_empty() && kind.kind == "Pod")
        && request.sub_resource.is_empty();
    let pod: Option<PodObject> = creates_pod
        .then(|| {
            let object = request.object.ok_or(BadRequest::Missing("pod in request.object"))?;
            serde_json::from_str(object.get()).map_err(BadRequest::Object)
        })
        .transpose()?;
    let namespace = request.namespace.or_else(|| Some(pod.as_ref()?.metadata.namespace.clone()));
    Ok(Review { uid: request.uid, namespace: namespace.unwrap_or_default().or_default(), pod })
}

impl Review {
    pub fn reply(&self, decision: &Result<Admitted, Denial>) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": decision.is_ok()});
        match decision {
            Err(denial) => {
                response["status"] = json!({"code": 400, "message": denial.to_string()});
            }
            Ok(Admitted { edits, warnings }) => {
                if let Some(pod) = self.pod.as_ref().filter(|_| !edits.is_empty()) {
                    let patch = Value::from(patch::for_edits(pod, edits)).to_string();
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(patch).into();
                }
                if !warnings.is_empty() {
                    response["warnings"] =
                        warnings.iter().map(|text| format!("berth: {text}")).collect();
                }
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
