//! Quantities, resources, selectors, and the few facts we keep of a pod or node.

pub mod ask;
mod game_server;
pub mod keys;
mod name;
mod node;
pub mod object;
mod pending;
mod pod;
mod quantity;
mod resources;
mod selector;
pub mod syntax;

pub use game_server::GameServer;
pub use name::{Namespace, NodeName, PodName, Revision, RuleName, SchedulerName, Uid};
pub use node::{Node, Topology};
pub use pending::{Attempts, Constraints, Pending, Release};
pub use pod::{Group, HostPort, Pod, PodRef, Role};
pub use quantity::Quantity;
pub use resources::Resources;
pub use selector::{Labels, Operator, Requirement, Term};
