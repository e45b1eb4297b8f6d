//! The explanation of one pod or workload.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::Uri;
use jiff::Timestamp;
use maud::html;
use serde::Deserialize;

use super::parts::{Choice, form, frame, notices};
use crate::explain::Explanation;
use crate::model::WorkloadName;
use crate::runtime::Cluster;
use crate::runtime::explain::Query;
use crate::server::explain::{question, read_query};
use crate::server::reply::HttpError;

/// The form, as it was filled in.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Typed {
    namespace: String,
    name: String,
    group: Option<String>,
}

impl Typed {
    /// The name may begin with its namespace, as the page itself writes pods, and with its kind, as kubectl does.
    fn query(&self) -> Query {
        let (field, text) = (self.namespace.trim(), self.name.trim());
        let is_workload = || text.parse::<WorkloadName>().is_ok();
        let parts: Vec<_> = text.splitn(3, '/').map(str::trim).collect();
        let (namespace, kind, name) = match parts[..] {
            [namespace, kind, name] => (namespace, Some(kind), name),
            [kind, name] if is_workload() && kind != field => (field, Some(kind), name),
            [namespace, name] => (namespace, None, name),
            _ => (field, None, text),
        };
        Query {
            namespace: Some(namespace.into()).filter(|_| !namespace.is_empty()),
            kind: kind.map(Into::into),
            name: Some(name.into()),
            ..Query::default()
        }
    }
}

async fn answer(cluster: &Cluster, typed: &Typed) -> Result<Explanation, HttpError> {
    cluster.may_admit()?;
    Ok(cluster.explain(question(typed.query(), &[])?).await?)
}

pub async fn pod(State(cluster): State<Arc<Cluster>>, uri: Uri) -> Response {
    let (answer, typed) = match read_query(&uri) {
        Ok(typed) => (answer(&cluster, &typed).await, typed),
        Err(cause) => (Err(cause), Typed::default()),
    };
    let choice = Choice { group: typed.group };
    match answer {
        Ok(explanation) => {
            let main = html! {
                (notices(&cluster))
                h1 { (explanation.headline()) }
                @for part in explanation.sections(Timestamp::now()) {
                    section {
                        h2 { (part.title) }
                        dl { @for (what, why) in &part.rows { dt { (what) } dd { (why) } } }
                    }
                }
                (form(&choice, &explanation.namespace, ""))
            };
            frame(&format!("{} - berth", explanation.name), "", &choice, &main)
        }
        Err(cause) => {
            let main = html! {
                (notices(&cluster))
                section { h1 { (cause) } (form(&choice, &typed.namespace, &typed.name)) }
            };
            (cause.status(), frame("berth", "", &choice, &main)).into_response()
        }
    }
}
