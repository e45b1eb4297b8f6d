//! Whether the API server would accept an injected value. Its own refusal would not name berth, and
//! Spark would retry for ever.

use crate::model::syntax::{self, Invalid, Quoted};
use crate::model::{PodField, keys};

/// The message follows "cannot set" or "left out".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    #[error("{0}, since {1}")]
    Syntax(PodField, Invalid),
    #[error("{field}, since {} is not a 32-bit integer", Quoted(value))]
    DeletionCost { field: PodField, value: String },
}

/// Keys and fixed values were checked as the policy loaded. This is for values made from the pod.
pub fn check(target: &PodField, value: &str) -> Result<(), BadValue> {
    let check = match target {
        PodField::Label(_) | PodField::NodeSelector(_) => syntax::label_value,
        PodField::SchedulerName => syntax::scheduler_name,
        PodField::Annotation(key) if key == keys::DELETION_COST && !is_deletion_cost(value) => {
            return Err(BadValue::DeletionCost { field: target.clone(), value: value.into() });
        }
        PodField::Annotation(_)
        | PodField::PriorityClass
        | PodField::RequiredNodes
        | PodField::Item(..) => return Ok(()),
    };
    syntax::validate(value, check).map_err(|invalid| BadValue::Syntax(target.clone(), invalid))
}

/// The API server takes no `+` and no leading zero.
fn is_deletion_cost(value: &str) -> bool {
    value.parse::<i32>().is_ok_and(|cost| cost.to_string() == value)
}
