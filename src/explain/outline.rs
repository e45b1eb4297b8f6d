//! An explanation in words, for a terminal and a page alike.

use jiff::{SignedDuration, Timestamp};

use super::{Application, Asks, Explanation, Gang, Outcome};
use crate::engine::Wait;
use crate::model::NodeName;
use crate::model::syntax::Counted;

/// How many of a gang's nodes are named.
const NAMED_NODES: usize = 8;

pub struct Section {
    pub title: &'static str,
    /// What, and why.
    pub rows: Vec<(String, String)>,
}

pub fn in_words(wait: Wait) -> &'static str {
    match wait {
        Wait::OtherGate => "another scheduling gate",
        Wait::Reservation => "its reservation",
        Wait::Quota => "quota",
        Wait::Application => "the rest of its application, or room for it all",
        Wait::Volume => "its volumes",
        Wait::Node => "a node",
        Wait::Preemption => "other pods to leave the room that is kept for it",
        Wait::Release => "berth to remove its gate",
    }
}

/// In seconds at first, and then in whole minutes.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().max(0);
    let seconds = if seconds < 120 { seconds } else { seconds / 60 * 60 };
    format!("{:#}", SignedDuration::from_secs(seconds))
}

/// The names, followed by an ellipsis if they are only some of `total`.
fn listed(names: &[NodeName], total: usize) -> String {
    let names: Vec<&str> = names.iter().map(|name| &**name).collect();
    names.join(", ") + if total > names.len() { ", ..." } else { "" }
}

/// Refusals are worded as the scheduler's are, "3 node(s)", before their number is known.
fn with_plurals(text: &str) -> String {
    text.replace(" 1 node(s)", " 1 node").replace("node(s)", "nodes")
}

impl Explanation {
    pub fn headline(&self) -> String {
        let node = self.node.as_deref().unwrap_or_default();
        let fate = match self.outcome {
            Outcome::Denied => format!("is denied: {}", self.denial.as_deref().unwrap_or_default()),
            Outcome::Waits => match &self.wait {
                Some(wait) => format!("waits for {}", in_words(wait.reason)),
                None => "waits at the gate".into(),
            },
            Outcome::Placed => format!("goes to {node}"),
            Outcome::LeftToScheduler => "is left to the scheduler to place".into(),
            Outcome::Unschedulable => "cannot be placed by the scheduler".into(),
            Outcome::Bound => format!("is bound to {node}"),
            Outcome::Ended => "has finished or is being deleted".into(),
        };
        match &self.workload {
            Some(own) => {
                let subject = format!("{} in {}", own.name, self.namespace);
                let pod = if own.pods == 0 || self.outcome == Outcome::Denied {
                    "a new pod"
                } else {
                    &self.name
                };
                match (own.pods, own.idle, self.outcome) {
                    (0, Some(idle), Outcome::Ended) => format!("{subject} {idle}"),
                    (0, None, Outcome::Ended) => {
                        format!("{subject} has no pods, and none has been refused lately")
                    }
                    (0, Some(idle), _) => format!("{subject} {idle}; otherwise {pod} {fate}"),
                    (0, None, _) => format!("{subject}: {pod} {fate}"),
                    (pods, ..) => format!(
                        "{subject} has {} of {} bound; {pod} {fate}",
                        own.bound,
                        Counted(pods, "pod")
                    ),
                }
            }
            None => format!("{}/{} {fate}", self.namespace, self.name),
        }
    }

    /// Empty sections are left out.
    pub fn sections(&self, now: Timestamp) -> Vec<Section> {
        let notes = self.notes.iter().map(|note| (String::new(), note.clone())).collect();
        let all = [
            ("Waiting", self.waiting()),
            ("Held by", self.held_by()),
            ("Gang", self.whole_gang()),
            ("Preemption", self.preempting(now)),
            ("Notes", notes),
            ("Asks for", self.asked_for()),
            ("Queue", self.queueing()),
            ("Locality", self.ladder(now)),
            ("Nodes", self.nodes()),
            ("Injected", self.injections()),
        ];
        let said = all.into_iter().filter(|(_, rows)| !rows.is_empty());
        said.map(|(title, rows)| Section { title, rows }).collect()
    }

    fn waiting(&self) -> Vec<(String, String)> {
        let Some(wait) = &self.wait else { return Vec::new() };
        let place = wait.place.zip(wait.queue_length).map(|(place, length)| {
            ("place".into(), format!("{place} of {length} waiting for quota in its queue"))
        });
        wait.details
            .iter()
            .map(|detail| ("why".into(), with_plurals(detail)))
            .chain(place)
            .collect()
    }

    fn held_by(&self) -> Vec<(String, String)> {
        let row = |holder: &Application| {
            let queue = holder.queue.as_ref().zip(holder.user.as_ref());
            let whose =
                queue.map(|(queue, user)| format!("; {queue}, user {user}")).unwrap_or_default();
            let pods = (holder.pods > 0).then(|| format!(" in {}", Counted(holder.pods, "pod")));
            let amount =
                format!("{}{}{whose}", holder.resources.in_words(), pods.unwrap_or_default());
            (format!("{}/{}", holder.namespace, holder.name), amount)
        };
        self.holders.iter().map(row).collect()
    }

    fn whole_gang(&self) -> Vec<(String, String)> {
        let Some(gang) = &self.gang else { return Vec::new() };
        let Gang { size, pods, bound, requests, nodes } = gang;
        let mut rows = vec![
            ("pods".into(), format!("{pods} of {size} exist, and {bound} of those have a node")),
            ("together".into(), requests.in_words()),
        ];
        if !nodes.is_empty() {
            let names = listed(&nodes[..nodes.len().min(NAMED_NODES)], nodes.len());
            rows.push((format!("on {}", Counted(nodes.len(), "node")), names));
        }
        rows
    }

    fn asked_for(&self) -> Vec<(String, String)> {
        let Asks { strategy, spread_by, max_per_node, max_skew, fleet, reservation, stage } =
            &self.asks;
        let all = [
            ("strategy", strategy),
            ("spread by", spread_by),
            ("max per node", max_per_node),
            ("max skew", max_skew),
            ("Fleet", fleet),
            ("Reservation", reservation),
            ("stage", stage),
        ];
        all.into_iter()
            .filter_map(|(what, value)| Some((what.into(), value.as_ref()?.to_string())))
            .collect()
    }

    fn preempting(&self, now: Timestamp) -> Vec<(String, String)> {
        let Some(plan) = &self.preemption else { return Vec::new() };
        if let Some(obstacle) = &plan.obstacle {
            return vec![("no plan".into(), obstacle.clone())];
        }
        let verb = if plan.is_under_way { "evicts" } else { "would evict" };
        let victims = plan.victims.iter().map(|victim| {
            (verb.into(), format!("{}/{}, of {}", victim.namespace, victim.name, victim.queue))
        });
        let mut rows: Vec<_> = victims.collect();
        if rows.is_empty() {
            let why = "nothing, as the room is free or other pods are leaving it";
            rows.push((verb.into(), why.into()));
        }
        rows.push(("to run on".into(), listed(&plan.nodes, plan.nodes.len())));
        if let Some(at) = plan.not_before.filter(|at| *at > now) {
            let why = "preemption.delay, evictionsPerMinute or the backoff after a failed plan";
            rows.push(("not before".into(), format!("{at:.0}, by {why}")));
        }
        rows
    }

    fn queueing(&self) -> Vec<(String, String)> {
        let tried = self.placement_rules.iter().map(|trial| {
            let taken = || format!("gives {}", trial.queue.as_deref().unwrap_or_default());
            (trial.rule.clone(), trial.miss.clone().unwrap_or_else(taken))
        });
        let Some(queue) = &self.queue else { return tried.collect() };
        let by_rules = self.placement_rules.iter().find_map(|trial| trial.queue.as_ref());
        let is_by_rules = by_rules == Some(queue);
        let how = match (self.follows_application, is_by_rules) {
            (true, _) => ", like its application's first pod",
            (false, false) => ", since it was admitted",
            (false, true) => "",
        };
        let assigned = (queue.to_string(), format!("as user {}{how}", self.user));
        if is_by_rules {
            return tried.chain([assigned]).collect();
        }
        // The rules did not decide for this pod, so only their result is shown.
        let mut rows = vec![assigned];
        if !self.placement_rules.is_empty() {
            let result = by_rules.map_or("no queue", |queue| queue);
            let today = format!("today's placement rules would give a new application {result}");
            rows.push((String::new(), today));
        }
        rows
    }

    fn ladder(&self, now: Timestamp) -> Vec<(String, String)> {
        let Some(locality) = &self.locality else { return Vec::new() };
        let next = locality.next_rung.zip(locality.next_opens).map(|(rung, opens)| {
            let seconds = (opens.duration_since(now).as_millis().max(0) + 999) / 1000;
            ("next".into(), format!("{} opens in {seconds} s, at {opens:.0}", rung.as_str()))
        });
        [("rung".into(), locality.rung.as_str().into())].into_iter().chain(next).collect()
    }

    fn nodes(&self) -> Vec<(String, String)> {
        let chosen = self.node.iter().filter(|_| self.outcome == Outcome::Placed);
        let others = self.other_nodes.iter().map(|nodes| {
            let what = with_plurals(&format!(" {} {}", nodes.count, nodes.reason));
            (what.trim_start().into(), listed(&nodes.examples, nodes.count))
        });
        chosen.map(|node| ("chosen".into(), node.to_string())).chain(others).collect()
    }

    fn injections(&self) -> Vec<(String, String)> {
        let values = self.injected.iter().map(|one| {
            let kept =
                one.overridden_by.iter().map(|own| format!("; not applied, as the pod has {own}"));
            let source = format!("{}, rule {}", one.origin, one.rule);
            (format!("{} = {}", one.field, one.value), [source].into_iter().chain(kept).collect())
        });
        let missed = self.unmatched_rules.iter();
        values
            .chain(missed.map(|rule| (format!("rule {rule}"), "does not match the pod".into())))
            .collect()
    }
}
