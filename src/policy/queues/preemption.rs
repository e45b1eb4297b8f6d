//! YuniKorn's keys about preemption. A typo in one could expose pods to eviction, so it is an error
//! once preemption is on.

use serde_saphyr::{Location, Spanned};

use super::Checker;
use super::document::Preemption;
use crate::model::options;
use crate::model::syntax::Quoted;
use crate::policy::Severity;
use crate::policy::document::Pairs;
use crate::quota::{PreemptionKeys, PreemptionPolicy};

pub const PROPERTIES: [&str; 2] = [POLICY, DELAY];
const POLICY: &str = "preemption.policy";
const DELAY: &str = "preemption.delay";

impl Checker<'_> {
    fn needs_switch(&mut self, at: Location, what: &str) {
        let message = format!("{what} has no effect until berth.yaml sets queues.preemption");
        self.report(Severity::Note, at, message);
    }

    pub(super) fn forbids_preemption(&mut self, section: &Spanned<Preemption>) -> bool {
        let (forbids, at) = (section.value.enabled == Some(false), section.referenced);
        if section.value.quotapreemptionenabled {
            self.unused(at, "quotapreemptionenabled");
        }
        if self.preempts && forbids && self.is_used {
            self.warn(at, "this forbids all preemption, whatever berth.yaml says");
        } else if !self.preempts && !forbids {
            self.needs_switch(at, "preemption");
        }
        forbids
    }

    pub(super) fn preemption_keys(&mut self, properties: &Pairs) -> PreemptionKeys {
        let mut keys = PreemptionKeys::default();
        for (key, value) in &properties.0 {
            match key.value.as_str() {
                DELAY if !self.preempts => self.needs_switch(key.referenced, DELAY),
                DELAY => match options::duration(&value.value) {
                    Ok(delay) => keys.delay = Some(delay),
                    Err(bad) => self.error(value.referenced, bad),
                },
                POLICY => match policy(&value.value) {
                    // It is kept even with preemption off: `disabled` protects from Reservations too.
                    Some(policy) => {
                        if !self.preempts && policy == PreemptionPolicy::Fence {
                            self.needs_switch(key.referenced, POLICY);
                        }
                        keys.policy = Some(policy);
                    }
                    None if !self.preempts => self.needs_switch(key.referenced, POLICY),
                    None => {
                        let word = Quoted(&value.value);
                        let message =
                            format!("{word} is no policy; write default, fence or disabled");
                        self.error(value.referenced, message);
                    }
                },
                _ => {}
            }
        }
        keys
    }
}

fn policy(word: &str) -> Option<PreemptionPolicy> {
    match word.to_lowercase().as_str() {
        "default" => Some(PreemptionPolicy::Default),
        "fence" => Some(PreemptionPolicy::Fence),
        "disabled" => Some(PreemptionPolicy::Disabled),
        _ => None,
    }
}
