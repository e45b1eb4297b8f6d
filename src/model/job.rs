//! Whether a Job's pods can be evicted at no cost to it.

use super::Uid;
use super::object::{FailureRule, JobObject};

/// The exit codes of a process that SIGKILL or SIGTERM ends.
const EVICTED_EXIT_CODES: [i32; 2] = [137, 143];

#[derive(Clone, Debug)]
pub struct Job {
    pub uid: Uid,
    /// Whether its `podFailurePolicy` keeps evictions from counting towards `backoffLimit`.
    pub ignores_disruptions: bool,
}

impl FailureRule {
    fn is_for_disruptions(&self) -> bool {
        self.on_pod_conditions
            .iter()
            .any(|one| one.kind == "DisruptionTarget" && one.status != "False")
    }

    fn matches_evicted_pod(&self) -> bool {
        let by_code = self.on_exit_codes.as_ref().is_some_and(|codes| {
            let matches = |code| codes.values.contains(code) == (codes.operator == "In");
            EVICTED_EXIT_CODES.iter().any(matches)
        });
        by_code || self.is_for_disruptions()
    }
}

impl From<JobObject> for Job {
    fn from(JobObject { metadata, spec }: JobObject) -> Self {
        // The first rule that matches a pod decides.
        let rules = spec.pod_failure_policy.rules.iter().filter(|rule| rule.matches_evicted_pod());
        let mut ignoring = rules.take_while(|rule| rule.action == "Ignore");
        Self {
            uid: metadata.uid,
            ignores_disruptions: ignoring.any(FailureRule::is_for_disruptions),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_rule_that_an_eviction_can_match_has_to_ignore_it() {
        let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        let fail = |operator, code| json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [code]}});
        let cases = [
            (json!([]), false),
            (json!([ignore]), true),
            (json!([fail("In", 42), ignore]), true),
            (json!([fail("In", 137), ignore]), false),
            (json!([fail("NotIn", 42), ignore]), false),
            (json!([ignore, fail("NotIn", 42)]), true),
        ];
        for (rules, expected) in cases {
            let job =
                JobObject::deserialize(json!({"spec": {"podFailurePolicy": {"rules": rules}}}));
            assert_eq!(Job::from(job.unwrap()).ignores_disruptions, expected, "{rules}");
        }
    }
}
