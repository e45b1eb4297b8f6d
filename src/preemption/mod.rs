//! Which pods to evict so that others can start.
//!
//! The engine copies what matters into a [`Search`], which is then solved without its lock. The answer is
//! only a proposal: the engine checks it against the cluster as it is by then.

mod candidates;
mod finder;
mod losses;
mod obstacle;
mod room;
mod search;
mod summary;

pub use candidates::{Application, Candidates, Claimant, ClassId, Discounts, Victim};
pub use finder::{Trial, find_victims, spare_needless};
pub use losses::check;
pub use obstacle::{Obstacle, Obstacles};
pub use room::{Nodes, PodsToPlace};
pub use search::{Proposals, Search};
pub use summary::PlanSummary;
