//! The scheduler: its configuration, and what the pods show of its conduct.

use jiff::SignedDuration;
use serde_json::Value;

use super::installation::Installation;
use super::survey::PodSurvey;
use super::{Doctor, Fault, fault, some_pods};
use crate::model::keys;
use crate::policy::yaml_options;
use crate::webhook::Via;

/// With fewer nominated pods than this, those bound elsewhere may be chance.
const EVIDENCE: usize = 5;
/// Conditions have whole seconds, and a call comes a moment before its binding.
const SLACK: SignedDuration = SignedDuration::from_secs(2);
const EXAMPLE: &str = "manifests/scheduler-config.yaml";

pub fn nominations(survey: &PodSurvey) -> Vec<Fault> {
    let (missed, all) = (survey.elsewhere.len(), survey.nominated);
    if all < EVIDENCE || missed * 2 <= all {
        return Vec::new();
    }
    let problem = format!(
        "{missed} of {all} pods were bound to another node than berth's: {}",
        some_pods(&survey.elsewhere)
    );
    let fix = "read their BoundElsewhere Events. If the scheduler ignores nominations, use the extender or a second scheduler, or set berth.dev/max-skew, which pins pods";
    vec![fault(problem, fix)]
}

pub fn silent(survey: &PodSurvey) -> Vec<Fault> {
    let idle =
        survey.unanswered.iter().filter(|(name, _)| !survey.active_schedulers.contains(*name));
    idle.map(|(name, pods)| {
        let fix = "start that scheduler, or correct spec.schedulerName and create the pods again";
        fault(format!("the scheduler {name} has not answered {}", some_pods(pods)), fix)
    })
    .collect()
}

impl Doctor<'_> {
    pub(super) fn extender(&self, installed: &Installation, survey: &PodSurvey) -> Vec<Fault> {
        let spec = installed.lease.as_ref().and_then(|lease| lease.spec.as_ref());
        let term = spec
            .and_then(|spec| Some((spec.acquire_time.as_ref()?.0, spec.renew_time.as_ref()?.0)));
        let Some((report, (elected, reported))) = installed.report.as_ref().zip(term) else {
            return Vec::new();
        };
        let is_expected = report.via == Via::Extender
            || self.scheduler_config.is_some()
            || self.policy.injected_scheduler.is_some();
        if is_expected && report.via == Via::Gate {
            let problem = "berth runs with --via=gate, so it marks no pod for the extender";
            return vec![fault(problem, "set the chart's value extender.enabled")];
        }
        let bindings = survey.marked_bindings.iter();
        let unasked = bindings
            .filter(|at| {
                at.duration_since(elected) >= SLACK && reported.duration_since(**at) >= SLACK
            })
            .count();
        if !is_expected || unasked == 0 || report.extender_was_called {
            return Vec::new();
        }
        let problem = format!(
            "{unasked} pod(s) were bound under this leader, and the scheduler has never called it"
        );
        let fix = format!("add the extender of {EXAMPLE} to the scheduler, and restart it");
        vec![fault(problem, fix)]
    }
}

pub fn configuration(text: &str) -> Vec<Fault> {
    let fix = |change: &str| format!("{change}, as in {EXAMPLE}");
    let config: Value = match serde_saphyr::from_str_with_options(text, yaml_options()) {
        Ok(config) => config,
        Err(error) => {
            return vec![fault(
                format!("it is not YAML: {error}"),
                "give the scheduler's --config file",
            )];
        }
    };
    let extenders = config["extenders"].as_array().map_or(&[][..], Vec::as_slice);
    let ours = extenders.iter().find(|entry| entry.to_string().contains("berth"));
    let Some(entry) = ours.or(extenders.first().filter(|_| extenders.len() == 1)) else {
        return vec![fault("it has no extender for berth", fix("add one"))];
    };
    let is_given =
        |key: &str| entry["tlsConfig"][key].as_str().is_some_and(|text| !text.is_empty());
    let is_tls = entry["enableHTTPS"] == true
        || entry["urlPrefix"].as_str().is_some_and(|url| url.starts_with("https:"));
    let mut managed = entry["managedResources"].as_array().into_iter().flatten();
    let mut faults = Vec::new();
    let mut require = |holds: bool, problem: &str, change: &str| {
        if !holds {
            faults.push(fault(problem, fix(change)));
        }
    };
    require(
        entry["filterVerb"] == "filter" || entry["prioritizeVerb"] == "prioritize",
        "berth is never asked about nodes",
        "set filterVerb: filter",
    );
    require(
        entry["preemptVerb"] == "preempt",
        "pods can be evicted from nodes that berth then refuses",
        "set preemptVerb: preempt",
    );
    require(
        entry["nodeCacheCapable"] == true,
        "every call carries whole nodes, which is many times slower",
        "set nodeCacheCapable: true",
    );
    require(
        managed.any(|resource| resource["name"] == keys::MANAGED),
        "the pods sent to berth are not those that it marks",
        "list berth.dev/managed under managedResources",
    );
    require(
        entry["ignorable"] != true,
        "pods are bound anywhere while berth is down",
        "set ignorable: false",
    );
    require(
        !is_tls
            || (is_given("caFile") || is_given("caData")) && entry["tlsConfig"]["insecure"] != true,
        "the scheduler does not verify berth's certificate",
        "set tlsConfig.caFile",
    );
    require(
        !is_tls || is_given("certFile") || is_given("certData"),
        "berth refuses a scheduler with no client certificate",
        "set tlsConfig.certFile and keyFile",
    );
    faults
}
