//! The queues, with each limit beside its use. Those nearest a limit come first.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::parts::{more, percent};
use crate::explain::queues::{Limit, QueueSummary};
use crate::model::{Quantity, Resources};
use crate::quota::Standing;

const SHOWN: usize = 200;
/// Of one queue's limits on users and groups, the nearest are drawn.
const PERSONAL_LIMITS: usize = 8;

pub fn view(all: &[QueueSummary]) -> Markup {
    let share = |queue: &QueueSummary| queue.nearest_limit().map_or(0, |limit| limit.share);
    let mut queues: Vec<_> = all.iter().collect();
    queues.sort_by_key(|queue| Reverse((share(queue), queue.waiting_pods, queue.used.pods)));
    let Some(first) = queues.first() else {
        return html! { p.quiet { "The policy has no queues." } };
    };
    html! {
        p.lead {
            @match first.nearest_limit().filter(|limit| limit.share > 0) {
                Some(limit) => { "Nearest its limit is " strong { (first.name) } ", with " (limit.in_words()) "." }
                None => "No queue is using any of a limit.",
            }
        }
        div.scroll tabindex="0" role="region" aria-label="Queues" {
            table {
                thead { tr { th { "Queue" } th { "Use against limit" } th.number { "Waiting" } } }
                tbody {
                    @for queue in queues.iter().take(SHOWN) {
                        tr {
                            th.name scope="row" {
                                // A narrow screen breaks the name at a dot.
                                @for part in queue.name.split_inclusive('.') { (part) wbr; }
                                @if queue.state == Standing::Draining { " (draining)" }
                            }
                            td { (meters(queue)) }
                            td.number { (queue.waiting_pods) }
                        }
                    }
                }
            }
        }
        (more(all.len(), SHOWN, "emptier queue"))
    }
}

fn meters(queue: &QueueSummary) -> Markup {
    let (own, personal): (Vec<_>, Vec<_>) =
        queue.limits.iter().partition(|limit| limit.holder().is_none());
    let unlimited = ["cpu", "memory"].into_iter().filter(|name| queue.max.get(name).is_none());
    let unlimited: Vec<_> =
        unlimited.map(|name| format!("{} {name}", queue.used.get(name).rounded())).collect();
    html! {
        @for limit in own.iter().chain(personal.iter().take(PERSONAL_LIMITS)) { (meter(limit)) }
        (more(personal.len(), PERSONAL_LIMITS, "emptier limit"))
        @if !unlimited.is_empty() && queue.used.pods > Quantity::ZERO {
            div.meter.quiet { (unlimited.join(" and ")) ", with no limit" }
        }
        @if queue.booked != Resources::default() { div.meter.quiet { "and " (queue.booked.in_words()) " booked" } }
        @if !queue.guaranteed.is_empty() { div.meter.quiet { "guaranteed " (queue.guaranteed.in_words()) } }
    }
}

fn meter(limit: &Limit) -> Markup {
    html! {
        div.meter {
            span.track { span.bad[limit.used >= limit.max] style={ "width:" (percent(limit.used.share_of(limit.max))) } {} }
            span { (limit.in_words()) }
        }
    }
}
