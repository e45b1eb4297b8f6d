//! What the views and pages have in common.

use axum::response::{IntoResponse, Response};
use http::header;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Deserialize;

use crate::model::PodRef;
use crate::model::syntax::Counted;
use crate::runtime::Cluster;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";
const VIEWS: [&str; 6] = ["Spreading", "Queues", "Waiting", "Gangs", "Preemption", "Reservations"];

/// What the reader has chosen to see. Every link carries it on.
#[derive(Default, Deserialize)]
pub struct Choice {
    pub group: Option<String>,
}

impl Choice {
    pub fn link(&self, path: &str, query: &[(&str, &str)]) -> String {
        let all = query.iter().copied().chain(self.group.as_deref().map(|group| ("group", group)));
        let query = serde_html_form::to_string(all.collect::<Vec<_>>()).unwrap_or_default();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }

    pub fn link_to(&self, pod: &PodRef) -> String {
        self.link("/pod", &[("namespace", &pod.namespace), ("name", &pod.name())])
    }
}

pub fn frame(title: &str, aside: &str, choice: &Choice, main: &Markup) -> Response {
    let home = choice.link("/", &[]);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    a.brand href=(home) { "berth" }
                    nav aria-label="Views" {
                        @for view in VIEWS { a href={ (home) "#" (view.to_lowercase()) } { (view) } }
                    }
                    span.quiet { (aside) " as of " time { (Timestamp::now().strftime("%H:%M:%S UTC")) } }
                }
                main { (main) }
            }
        }
    };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, page.into_string()).into_response()
}

/// Warns that the page may be out of date or incomplete.
pub fn notices(cluster: &Cluster) -> Markup {
    html! {
        @if let Some(outage) = cluster.outage() {
            p.notice.bad role="alert" {
                "berth has not reached the API server since " time { (outage.since.strftime("%H:%M:%S UTC")) }
                ", so this page shows what it knew then. The last failure was: " (outage.cause)
            }
        } @else if cluster.may_admit().is_ok() && cluster.may_decide().is_err() {
            p.notice { "This replica is standing by. Only the leader knows the nodes just chosen, and why each pod waits." }
        }
    }
}

/// The form that asks for an explanation, with its two fields filled in.
pub fn form(choice: &Choice, namespace: &str, name: &str) -> Markup {
    html! {
        form action="/pod" {
            input name="namespace" value=(namespace) placeholder="namespace" aria-label="Namespace" autocapitalize="none";
            input name="name" value=(name) placeholder="pod or job/x" aria-label="Pod or workload" autocapitalize="none" required;
            @if let Some(group) = &choice.group { input type="hidden" name="group" value=(group); }
            button { "Explain" }
        }
    }
}

/// A length from a share in millionths.
pub fn percent(millionths: u32) -> String {
    format!("{}.{}%", millionths / 10_000, millionths / 1000 % 10)
}

pub fn more(total: usize, shown: usize, what: &'static str) -> Markup {
    html! { @if total > shown { p.quiet { "And " (Counted(total - shown, what)) "." } } }
}
