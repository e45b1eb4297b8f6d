//! `berth check`.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use serde_json::json;

use super::flags::PolicyFlags;
use super::output::{self, ReportFlags, print};
use crate::policy::Severity;

#[derive(Args)]
#[command(group(ArgGroup::new("files").args(["config", "spark_conf", "queues"]).required(true).multiple(true)))]
#[command(after_help = "Examples:
  berth check --config berth.yaml --strict
  berth check --queues queues.yaml -o json")]
pub struct Check {
    #[command(flatten)]
    report: ReportFlags,
    /// Fail on warnings too
    #[arg(long, env = "BERTH_STRICT")]
    strict: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let (compiled, _) = self.policy.compile();
        let findings = &compiled.diagnostics;
        let warnings =
            findings.iter().filter(|finding| finding.severity == Severity::Warning).count();
        if self.report.is_json() {
            let digest = compiled.policy.as_ref().map(|policy| &policy.stored.digest);
            output::json(
                &json!({"valid": digest.is_some(), "digest": digest, "findings": findings}),
            )?;
        } else {
            findings.iter().try_for_each(|finding| print(&finding.to_string()))?;
            if let Some(policy) = &compiled.policy {
                let rules = policy.rules.len();
                let queues = policy.queues.as_ref().map_or(0, |queues| queues.config.queues.len());
                print(&format!("ok: {rules} rule(s), {queues} queue(s), {warnings} warning(s)"))?;
                print(&format!("digest: {}", policy.stored.digest))?;
                for rule in policy.rules.iter().filter(|rule| rule.changes_plain_pods()) {
                    print(&format!(
                        "the rule {} changes plain pods too, not only Spark's",
                        rule.name
                    ))?;
                }
            }
        }
        compiled.policy.context("the policy has errors")?;
        anyhow::ensure!(!self.strict || warnings == 0, "the policy has warnings");
        Ok(())
    }
}
