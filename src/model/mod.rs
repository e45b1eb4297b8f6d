//! Quantities, resources, selectors, and the few facts we keep of a pod or node.

pub mod ask;
pub mod keys;
mod name;
mod node;
pub mod object;
mod pod;
mod quantity;
mod resources;
mod selector;
pub mod syntax;

pub use name::{Namespace, NodeName, Revision, RuleName, SchedulerName, Uid};
pub use node::{Node, Topology};
pub use pod::{Attempts, Group, HostPort, Pending, Pod, Role};
pub use quantity::Quantity;
pub use resources::Resources;
pub use selector::{Labels, Operator, Requirement, Term};
