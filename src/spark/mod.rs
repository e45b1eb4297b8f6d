//! Spark's configuration: the file format, and the keys that shape pods.

mod key;
pub mod properties;

pub use key::{Key, Target, expand, has_placeholder, is_reserved_label, not_applied};
