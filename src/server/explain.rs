//! `POST /explain`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;

use super::body::ADMISSION;
use super::reply::Failure;
use crate::cluster::Cluster;
use crate::cluster::explain::{Question, Subject};
use crate::explain::Explanation;
use crate::model::syntax::{self, Quoted};
use crate::model::{Namespace, User};
use crate::wire::from_json;

/// The body is a new pod, unless the query names a live one.
pub fn question(uri: &Uri, body: &[u8]) -> Result<Question, Failure> {
    let (mut namespace, mut name, mut user) = (Namespace::default(), None, User::default());
    for (key, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        let checked = || {
            let bad = |rule| Failure::BadQuestion(format!("{key}: {rule}"));
            syntax::name(&value).map(|()| &*value).map_err(bad)
        };
        match &*key {
            "namespace" => namespace = checked()?.into(),
            "name" => name = Some(checked()?.into()),
            "as" => user.name = (*value).into(),
            "asGroup" => user.groups.push((*value).into()),
            _ => {
                return Err(Failure::BadQuestion(format!(
                    "{} is not namespace, name, as or asGroup",
                    Quoted(&key)
                )));
            }
        }
    }
    if user.name.is_empty() && !user.groups.is_empty() {
        return Err(Failure::BadQuestion("asGroup needs as".into()));
    }
    let subject = match name {
        Some(name) if body.is_empty() => Subject::Live(name),
        None if !body.is_empty() => Subject::New(from_json(body, "a Pod")?),
        _ => return Err(Failure::BadQuestion("send a pod, or give ?name=, but not both".into())),
    };
    let user = Some(user).filter(|user| !user.name.is_empty());
    Ok(Question { namespace: namespace.or_default(), subject, user })
}

pub async fn explain(
    State(cluster): State<Arc<Cluster>>,
    uri: Uri,
    body: Body,
) -> Result<Json<Explanation>, Failure> {
    let question = question(&uri, &ADMISSION.read(body).await?)?;
    cluster.may_admit()?;
    Ok(Json(cluster.explain(question).await?))
}
