//! A workload's pod template: the submitter's stamp, which controllers then copy to its pods, and
//! mistakes that would otherwise show only in a controller's Events.

use smol_str::SmolStr;

use crate::model::options::SchedulingOptions;
use crate::model::{Labels, User, keys};

/// The values of `berth.dev/user` and `berth.dev/groups`.
#[derive(Clone, Default)]
pub struct Stamp {
    user: Option<SmolStr>,
    groups: Option<SmolStr>,
}

impl Stamp {
    pub fn read(mut annotation: impl FnMut(&str) -> Option<SmolStr>) -> Self {
        Self { user: annotation(keys::USER), groups: annotation(keys::GROUPS) }
    }

    /// The annotations to change so that `old` becomes this stamp. `None` removes one.
    pub fn changes_from<'a>(
        &'a self,
        old: &'a Self,
    ) -> impl Iterator<Item = (&'static str, Option<&'a SmolStr>)> {
        let both = [(keys::USER, &self.user, &old.user), (keys::GROUPS, &self.groups, &old.groups)];
        both.into_iter().filter(|(_, new, old)| new != old).map(|(key, new, _)| (key, new.as_ref()))
    }
}

pub struct Template {
    pub stamp: Stamp,
    /// The stamp before this update, if nothing else in the template has changed.
    pub unchanged_from: Option<Stamp>,
}

/// The stamp that the template has to carry.
///
/// A new stamp starts a rollout, so only a change to the template earns one. A controller's copy is
/// never touched: a ReplicaSet that differed from its Deployment would be replaced without end.
pub fn stamp(template: &Template, author: &User, is_queued: bool) -> Stamp {
    if author.copies_templates() {
        template.stamp.clone()
    } else if let Some(before) = &template.unchanged_from {
        before.clone()
    } else if is_queued {
        Stamp::read(|wanted| author.record().into_iter().find(|(key, _)| *key == wanted)?.1)
    } else {
        Stamp::default()
    }
}

/// Takes the annotations of the workload itself, and those of its template.
pub fn template_warnings(own: &Labels, of_template: &Labels) -> Vec<String> {
    let misplaced = keys::OPTIONS
        .iter()
        .chain(&[keys::QUEUE, keys::APP_ID])
        .filter(|key| own.contains_key(**key) && !of_template.contains_key(**key));
    misplaced
        .map(|key| format!("{key} has no effect here; put it on the pod template"))
        .chain(
            SchedulingOptions::read(of_template)
                .err()
                .map(|bad| format!("unless a rule mends this, its pods will be denied: {bad}")),
        )
        .collect()
}
