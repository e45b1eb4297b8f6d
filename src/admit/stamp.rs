//! The submitter's stamp on a workload's pod template, which controllers then copy to its pods.

use smol_str::SmolStr;

use crate::model::User;

/// The values of `berth.dev/user` and `berth.dev/groups`, in that order.
pub type Stamp = [Option<SmolStr>; 2];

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
        author.record().map(|(_, value)| value)
    } else {
        Stamp::default()
    }
}
