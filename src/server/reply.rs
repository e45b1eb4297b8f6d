//! Answers to requests, and the ways in which a request can fail.

use std::time::{Duration, Instant};

use axum::extract::rejection::QueryRejection;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde::Serialize;

use crate::model::PodRef;
use crate::runtime::explain::ExplainError;
use crate::runtime::{Cluster, LookupFailed, NotReady};
use crate::wire::BadRequest;
use crate::wire::extender::FilterReply;

/// A response, with the outcome under which the metrics count it.
pub struct Answer {
    pub outcome: &'static str,
    pub response: Response,
}

impl Answer {
    pub fn json(outcome: &'static str, body: impl Serialize) -> Self {
        Self { outcome, response: axum::Json(body).into_response() }
    }
}

/// Runs a handler, and records its outcome and duration under `verb`.
pub async fn timed(
    cluster: &Cluster,
    verb: &'static str,
    work: impl Future<Output = Result<Answer, HttpError>>,
) -> Response {
    let start = Instant::now();
    let Answer { outcome, response } = work.await.unwrap_or_else(|failure| {
        let outcome =
            if failure.status().is_client_error() { "bad_request" } else { "unavailable" };
        Answer { outcome, response: failure.into_response() }
    });
    cluster.metrics.answered(verb, outcome, start.elapsed());
    response
}

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    BadRequest(#[from] BadRequest),
    #[error("{}", .0.body_text())]
    BadQuery(#[from] QueryRejection),
    #[error("{0}")]
    BadQuestion(String),
    #[error(transparent)]
    ExplainError(#[from] ExplainError),
    #[error("the body is over this route's limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the body could not be read: {0}")]
    Interrupted(axum::Error),
    #[error("the body did not arrive within {} s", .0.as_secs())]
    Stalled(Duration),
    #[error("berth has too many requests in hand; try again")]
    Busy,
    #[error("this route does not take that method; the Allow header names those that it does")]
    WrongMethod,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error(
        "only the API server may call this route, and this address belongs to the pod {}/{}; if the API server calls through that pod, add its namespace to the chart's value trustedNamespaces",
        .0.namespace, .0.name()
    )]
    Tenant(PodRef),
    #[error("cannot tell who is calling: {0:#}")]
    CallerUnknown(anyhow::Error),
    #[error(transparent)]
    NotReady(#[from] NotReady),
    /// Sent with status 200 as the reply's `Error`, the only text that the scheduler shows on the pod.
    #[error(transparent)]
    NotReadyToFilter(NotReady),
    #[error("berth is shutting down")]
    Draining,
    #[error(transparent)]
    Lookup(#[from] LookupFailed),
}

impl HttpError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::ExplainError(ExplainError::NotFound(..) | ExplainError::NoPodsOf(..)) => {
                StatusCode::NOT_FOUND
            }
            Self::BadRequest(_)
            | Self::BadQuery(_)
            | Self::BadQuestion(_)
            | Self::ExplainError(ExplainError::BadPod(_) | ExplainError::NoPod(_))
            | Self::Interrupted(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::Stalled(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Forbidden(_) | Self::Tenant(_) => StatusCode::FORBIDDEN,
            Self::NotReady(_)
            | Self::Draining
            | Self::Busy
            | Self::CallerUnknown(_)
            | Self::Lookup(_)
            | Self::ExplainError(ExplainError::Lookup(_) | ExplainError::ConfForbidden(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::NotReadyToFilter(_) => StatusCode::OK,
        }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let (status, message) = (self.status(), self.to_string());
        // A caller that reconnects may reach a replica that can answer.
        let close = (!status.is_client_error()).then_some([(header::CONNECTION, "close")]);
        match self {
            Self::NotReadyToFilter(_) => {
                (close, axum::Json(FilterReply::error(&message))).into_response()
            }
            _ => (status, close, message + "\n").into_response(),
        }
    }
}
