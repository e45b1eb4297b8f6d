//! Why admission did what it did, written down only when someone asks.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::model::{PodField, RuleName};
use crate::policy::{Origin, Rule};
use crate::quota::Trial;

#[derive(Default)]
pub struct Trace {
    pub injected: Vec<Injected>,
    pub unmatched: Vec<RuleName>,
    pub trials: Vec<Trial>,
    /// The pod took its queue from an earlier pod of its application.
    pub follows: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Tracer<'a>(pub Option<&'a RefCell<Trace>>);

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Injected {
    pub field: String,
    #[serde(skip)]
    pub target: Option<PodField>,
    pub value: SmolStr,
    pub rule: RuleName,
    #[serde(flatten)]
    pub origin: Origin,
    /// The value that the pod has instead.
    pub overridden_by: Option<SmolStr>,
}

impl Tracer<'_> {
    pub fn note(self, write: impl FnOnce(&mut Trace)) {
        if let Some(trace) = self.0 {
            write(&mut trace.borrow_mut());
        }
    }

    /// A later offer for the same field replaces an earlier one, as its value does.
    pub fn offered(
        self,
        rule: &Rule,
        origin: &Origin,
        target: &PodField,
        value: &SmolStr,
        kept: Option<&SmolStr>,
    ) {
        self.note(|trace| {
            let field = target.to_string();
            if kept.is_none() && !matches!(target, PodField::Item(..)) {
                trace.injected.retain(|earlier| earlier.field != field);
            }
            trace.injected.push(Injected {
                field,
                target: Some(target.clone()),
                value: value.clone(),
                rule: rule.name.clone(),
                origin: origin.clone(),
                overridden_by: kept.filter(|kept| *kept != value).cloned(),
            });
        });
    }
}
