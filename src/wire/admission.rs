//! `AdmissionReview`, in and out.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::patch::Operation;
use super::workload::{TemplateOwner, template_path};
use super::{BadRequest, from_json};
use crate::model::object::{Metadata, PodObject, PodStatus};
use crate::model::{Namespace, Pod, PodName, Resources, Uid, User, or_default};
use crate::webhook::Denial;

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
    #[serde(default, deserialize_with = "or_default")]
    dry_run: bool,
    namespace: Option<Namespace>,
    #[serde(default, deserialize_with = "or_default")]
    user_info: User,
    /// Not read until we know what it is.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ObjectKind {
    #[serde(default)]
    group: SmolStr,
    kind: SmolStr,
}

pub struct Review<'a> {
    pub uid: Uid,
    pub namespace: Namespace,
    pub user: User,
    pub is_dry_run: bool,
    pub subject: Subject<'a>,
}

pub enum Subject<'a> {
    /// A new pod, and its JSON. Updates are of no interest, as most of a pod cannot change.
    Pod(Box<PodObject>, &'a str),
    Resize(Box<Resize>),
    TemplateOwner(TemplateOwner),
    Reservation(TemplateOwner),
    Other,
}

pub struct Resize {
    pub old: Pod,
    pub requests: Resources,
}

fn parse<T: DeserializeOwned>(object: &RawValue) -> Result<T, BadRequest> {
    serde_json::from_str(object.get()).map_err(BadRequest::Object)
}

impl<'a> Request<'a> {
    fn subject(&self) -> Result<Subject<'a>, BadRequest> {
        let (group, kind) =
            self.kind.as_ref().map_or(("", "Pod"), |kind| (&kind.group, &kind.kind));
        let object = || self.object.ok_or(BadRequest::Missing("pod in request.object"));
        Ok(match (self.operation.as_deref().unwrap_or("CREATE"), template_path(group, kind)) {
            ("UPDATE", _) if (group, kind, &*self.sub_resource) == ("", "Pod", "resize") => {
                let old: PodObject =
                    parse(self.old_object.ok_or(BadRequest::Missing("pod in request.oldObject"))?)?;
                // The status is still that of the old spec, which the kubelet may have called infeasible.
                let new =
                    Pod::from(PodObject { status: PodStatus::default(), ..parse(object()?)? });
                Subject::Resize(
                    Resize { old: old.into(), requests: Resources::clone(&new.requests) }.into(),
                )
            }
            _ if !self.sub_resource.is_empty() => Subject::Other,
            ("CREATE", _) if (group, kind) == ("", "Pod") => {
                Subject::Pod(parse(object()?)?, object()?.get())
            }
            ("CREATE" | "UPDATE", _) if (group, kind) == ("berth.dev", "Reservation") => {
                let old = self.old_object.map(parse).transpose()?;
                Subject::Reservation(TemplateOwner::reservation(&parse(object()?)?, old.as_ref()))
            }
            ("CREATE" | "UPDATE", Some(path)) => {
                let old = self.old_object.map(parse).transpose()?;
                TemplateOwner::read(kind, path, &parse(object()?)?, old.as_ref())
                    .map_or(Subject::Other, Subject::TemplateOwner)
            }
            _ => Subject::Other,
        })
    }
}

pub fn read(body: &[u8]) -> Result<Review<'_>, BadRequest> {
    let envelope: Envelope<'_> = from_json(body, "an AdmissionReview")?;
    let request = envelope.request.ok_or(BadRequest::Missing("\"request\" field"))?;
    let subject = request.subject()?;
    let namespace = match (request.namespace, &subject) {
        (None, Subject::Pod(pod, _)) => pod.metadata.namespace.or_default(),
        (namespace, _) => namespace.unwrap_or_default().or_default(),
    };
    Ok(Review {
        uid: request.uid,
        namespace,
        user: request.user_info,
        is_dry_run: request.dry_run,
        subject,
    })
}

impl Review<'_> {
    /// Whether this request, if it goes through, takes quota without stopping at the gate.
    pub fn may_take_quota(&self) -> bool {
        !self.is_dry_run
            && match &self.subject {
                Subject::Pod(pod, _) => !pod.spec.node_name.is_empty(),
                Subject::Resize(resize) => resize.requests.short_of(&resize.old.requests).is_some(),
                _ => false,
            }
    }

    /// The pod's name, or one such as the API server would make from its `generateName`.
    pub fn name_for(&self, metadata: &Metadata) -> PodName {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        const LONGEST_PREFIX: usize = 58;
        if !metadata.name.is_empty() || metadata.generate_name.is_empty() {
            return metadata.name.as_str().into();
        }
        // The API server gives each call a random UID.
        let random = ring::digest::digest(&ring::digest::SHA256, self.uid.as_bytes());
        let letter = |byte: &u8| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]);
        let prefix = metadata.generate_name.chars().take(LONGEST_PREFIX);
        let name: String = prefix.chain(random.as_ref().iter().take(5).map(letter)).collect();
        name.as_str().into()
    }

    pub fn allow(&self, operations: &[Operation], warnings: &[String]) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if !operations.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(operations).to_string()).into();
        }
        if !warnings.is_empty() {
            response["warnings"] = warnings.iter().map(|text| format!("berth: {text}")).collect();
        }
        envelope(&response)
    }

    pub fn deny(&self, denial: &Denial) -> Value {
        let is_forbidden = matches!(
            denial,
            Denial::NoQueue { .. } | Denial::OverQuota(_) | Denial::ResizeOverQuota(_)
        );
        let status =
            json!({"code": if is_forbidden { 403 } else { 400 }, "message": denial.to_string()});
        envelope(&json!({"uid": self.uid, "allowed": false, "status": status}))
    }
}

fn envelope(response: &Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
