//! The scheduler's extender protocol. It sends capitalised keys; people type lower-case ones at `/filter`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BadRequest, from_json};
use crate::model::object::{Metadata, NodeObject, PodObject};
use crate::model::{Node, NodeName, Pod, Uid, or_default};
use crate::place::{CandidateNode, Verdict};

/// A node's name, borrowed from the body, since a request can hold 5,000 of them.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with Pod, and NodeNames or Nodes")]
struct Args<'a> {
    #[serde(alias = "pod")]
    pod: Option<PodObject>,
    #[serde(alias = "nodes")]
    nodes: Option<NodeList>,
    #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<Name<'a>>>,
}

#[derive(Deserialize)]
struct NodeList {
    #[serde(default, alias = "Items", deserialize_with = "or_default")]
    items: Vec<NodeObject>,
}

/// A request's candidate nodes: names under `nodeCacheCapable`, or else whole objects. The reply
/// has to use the same form.
pub struct Offered<'a> {
    mode: Mode<'a>,
    /// Whether a person seems to have typed the request: a scheduler always sends the pod's UID.
    pub is_typed: bool,
}

enum Mode<'a> {
    Names(Vec<Name<'a>>),
    Whole(Vec<Node>),
}

/// Reads a request to `/filter` or `/prioritize`.
pub fn read(body: &[u8]) -> Result<(Pod, Offered<'_>), BadRequest> {
    let args: Args<'_> = from_json(body, "an extender request")?;
    let pod = args.pod.ok_or(BadRequest::Missing("Pod"))?;
    let is_typed = pod.metadata.uid.is_empty();
    let mode = match (args.node_names, args.nodes) {
        (Some(names), None) => Mode::Names(names),
        (Some(names), Some(list)) if list.items.is_empty() => Mode::Names(names),
        (_, Some(list)) => Mode::Whole(list.items.into_iter().map(Node::from).collect()),
        (None, None) => return Err(BadRequest::Missing("NodeNames or Nodes")),
    };
    Ok((pod.into(), Offered { mode, is_typed }))
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterReply<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    node_names: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<serde_json::Value>,
    /// Only when no node passes: listing the others costs the scheduler more than our whole call.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    failed_and_unresolvable_nodes: BTreeMap<&'a str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

impl<'a> FilterReply<'a> {
    /// Makes the scheduler try again after a backoff.
    pub fn error(message: &'a str) -> Self {
        Self { error: Some(message), ..Self::default() }
    }
}

impl Offered<'_> {
    pub fn candidates(&self) -> Vec<CandidateNode<'_>> {
        match &self.mode {
            Mode::Names(names) => {
                names.iter().map(|name| CandidateNode { name: &name.0, node: None }).collect()
            }
            Mode::Whole(nodes) => nodes
                .iter()
                .map(|node| CandidateNode { name: &node.name, node: Some(node) })
                .collect(),
        }
    }

    pub fn reply<'a>(&self, verdict: Verdict<'a>) -> FilterReply<'a> {
        let mut reply = FilterReply::default();
        let names = match verdict {
            Verdict::Allowed(names) => names,
            Verdict::Chosen(name) => vec![name],
            Verdict::Refused(reasons) => {
                let texts = reasons.into_iter().map(|(name, reason)| (name, reason.to_string()));
                reply.failed_and_unresolvable_nodes = texts.collect();
                Vec::new()
            }
        };
        match self.mode {
            Mode::Names(_) => reply.node_names = Some(names),
            Mode::Whole(_) => {
                // The scheduler reads only the names of the nodes it gets back.
                let stub = |name| serde_json::json!({"metadata": {"name": name}});
                reply.nodes = Some(
                    serde_json::json!({"items": names.into_iter().map(stub).collect::<Vec<_>>()}),
                );
            }
        }
        reply
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Score<'a> {
    pub host: &'a str,
    pub score: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with Pod and NodeNameToMetaVictims")]
struct PreemptArgs {
    pod: Option<PodObject>,
    node_name_to_victims: Option<BTreeMap<NodeName, Victims>>,
    node_name_to_meta_victims: Option<BTreeMap<NodeName, Victims>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Victims {
    #[serde(rename = "Pods", deserialize_with = "or_default")]
    pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations")]
    pub budget_violations: i64,
}

/// Sent whole or as a UID, and always returned as a UID.
#[derive(Deserialize, Serialize)]
#[serde(from = "SentVictim")]
struct Victim {
    #[serde(rename = "UID")]
    uid: Uid,
}

#[derive(Deserialize)]
struct SentVictim {
    #[serde(rename = "UID")]
    uid: Option<Uid>,
    #[serde(default)]
    metadata: Metadata,
}

impl From<SentVictim> for Victim {
    fn from(sent: SentVictim) -> Self {
        Self { uid: sent.uid.unwrap_or(sent.metadata.uid) }
    }
}

#[derive(Default, Serialize)]
pub struct PreemptReply<'a> {
    #[serde(rename = "NodeNameToMetaVictims")]
    pub victims: BTreeMap<&'a str, &'a Victims>,
}

pub fn read_preemption(body: &[u8]) -> Result<(Pod, BTreeMap<NodeName, Victims>), BadRequest> {
    let args: PreemptArgs = from_json(body, "a preemption request")?;
    let pod = args.pod.ok_or(BadRequest::Missing("Pod"))?.into();
    Ok((pod, args.node_name_to_meta_victims.or(args.node_name_to_victims).unwrap_or_default()))
}
