//! What several matching rules come to for each field of a pod.

use std::collections::BTreeMap;

use super::{Rule, Setting};
use crate::model::{PodField, Role};

/// The last rule sets the value. The pod's own survives unless an enforcing rule disagrees with it.
pub struct MergedSetting<'a> {
    pub setting: &'a Setting,
    /// The position in the policy of the rule that it comes from.
    pub rule: usize,
    /// The setting of the last enforcing rule, if there is one.
    pub enforced: Option<&'a Setting>,
}

/// `matched` has positions in `rules`, in their order.
pub fn merge_settings(
    rules: &[Rule],
    matched: impl Iterator<Item = usize>,
    role: Option<Role>,
) -> BTreeMap<&PodField, MergedSetting<'_>> {
    let mut merged = BTreeMap::<_, MergedSetting<'_>>::new();
    for rule in matched {
        for (field, setting) in rules[rule].settings(role) {
            let earlier = merged.get(field).and_then(|earlier| earlier.enforced);
            let enforced = if rules[rule].enforce { Some(setting) } else { earlier };
            merged.insert(field, MergedSetting { setting, rule, enforced });
        }
    }
    merged
}
