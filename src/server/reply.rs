//! The ways a request can fail.

use axum::extract::rejection::QueryRejection;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};

use crate::model::PodRef;
use crate::runtime::explain::ExplainError;
use crate::runtime::{LookupFailed, NotReady};
use crate::wire::BadRequest;
use crate::wire::extender::FilterReply;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    BadRequest(#[from] BadRequest),
    #[error("{}; the only option is dryRun=true", .0.body_text())]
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
    Stalled(std::time::Duration),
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
    /// In the one form whose text the scheduler shows on the pod.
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
            Self::ExplainError(ExplainError::NotFound(..)) => StatusCode::NOT_FOUND,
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
            | Self::ExplainError(ExplainError::Lookup(_)) => StatusCode::SERVICE_UNAVAILABLE,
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
